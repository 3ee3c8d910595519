//! The words that the host says to a model, from `prompts/`.

use sha2::{Digest, Sha256};

/// The text of `prompts/NAME.md`, with each `{key}` filled in.
///
/// A crate that uses it has a link `prompts` to that folder, so that its package holds the files.
#[macro_export]
macro_rules! prompt {
    ($name:literal $(, $key:ident = $value:expr)* $(,)?) => {
        $crate::prompts::fill(
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/prompts/", $name, ".md")),
            &[$((stringify!($key), &$value)),*],
        )
    };
}
pub use prompt;

/// The tags that frame text from outside.
const FRAMES: [&str; 3] = ["late-result", "harness-notice", "project-notes"];

/// One pass, so that a value is never taken for a placeholder.
pub fn fill(template: &str, values: &[(&str, &dyn std::fmt::Display)]) -> String {
    let mut pieces = template.trim_end().split('{');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        if let Some((key, rest)) = piece.split_once('}')
            && let Some((_, value)) = values.iter().find(|(name, _)| *name == key)
        {
            text += &format!("{value}{rest}");
        } else {
            text += &format!("{{{piece}");
        }
    }
    text
}

/// Whether `text` could pass for the start or the end of a frame.
pub fn mentions_frame(text: &str) -> bool {
    text.split('<').skip(1).any(|tag| {
        let name = tag.trim_start_matches(|c: char| c == '/' || c.is_whitespace());
        FRAMES.iter().any(|frame| {
            name.get(..frame.len())
                .is_some_and(|name| name.eq_ignore_ascii_case(frame))
        })
    })
}

/// What both tags of a frame around `text` carry, so that the text stays as it is and still cannot
/// close the frame: no text holds its own digest. It is empty where there is no such danger.
pub fn frame_mark(text: &str) -> String {
    if mentions_frame(text) {
        format!(" ends-only-with=\"{:.16x}\"", Sha256::digest(text))
    } else {
        String::new()
    }
}
