//! The words that the host says to a model, from `prompts/`.

/// The text of `prompts/NAME.md`, with each `{key}` filled in.
macro_rules! prompt {
    ($name:literal $(, $key:ident = $value:expr)* $(,)?) => {
        $crate::agent::prompts::fill(
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/prompts/", $name, ".md")),
            &[$((stringify!($key), &$value)),*],
        )
    };
}
pub(crate) use prompt;

/// The tags that frame text from outside.
const FRAMES: [&str; 3] = ["late-result", "harness-notice", "project-notes"];

/// One pass, so that a value is never taken for a placeholder.
pub(crate) fn fill(template: &str, values: &[(&str, &dyn std::fmt::Display)]) -> String {
    let mut pieces = template.trim_end().split('{');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let filled = piece.split_once('}').and_then(|(key, rest)| {
            values.iter().find(|(name, _)| *name == key).map(|(_, value)| format!("{value}{rest}"))
        });
        text += &filled.unwrap_or_else(|| format!("{{{piece}"));
    }
    text
}

/// `text`, unable to open or close a frame.
pub(crate) fn inert(text: &str) -> String {
    let mut pieces = text.split('<');
    let mut inert = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let name = piece.trim_start_matches(|c: char| c == '/' || c.is_whitespace());
        let is_frame =
            FRAMES.iter().any(|tag| name.get(..tag.len()).is_some_and(|name| name.eq_ignore_ascii_case(tag)));
        inert += if is_frame { "&lt;" } else { "<" };
        inert += piece;
    }
    inert
}
