//! Makes a result safe to pass on: no secret in it, and nothing that steers a terminal.

use serde_json::Value;
use tidecell_core::event::text::{plain, visible};
use tidecell_core::event::{Content, Outcome};
use tidecell_policy::Scrubber;

use super::terminal_text::{unfinished_style, without_styles};

/// Scrubs a call's output piece by piece.
#[derive(Default)]
pub(crate) struct StreamScrubber {
    /// The end of the last piece, if it may be the start of an escape, or of a secret.
    escape: String,
    secret: Vec<u8>,
}

impl StreamScrubber {
    pub fn take(&mut self, scrubber: &Scrubber, piece: &str) -> String {
        let mut text = std::mem::take(&mut self.escape) + piece;
        self.escape = text.split_off(text.len() - unfinished_style(&text).len());
        // Carriage returns stay, as what follows them is not known yet.
        let parts: Vec<_> = without_styles(&text)
            .split('\r')
            .map(|part| scrub_text(scrubber, part))
            .collect();
        String::from_utf8_lossy(
            &scrubber.scrub_chunk(&mut self.secret, parts.join("\r").as_bytes()),
        )
        .into()
    }

    /// What is still held when the output ends.
    pub fn finish(&mut self) -> String {
        let Self { escape, secret } = std::mem::take(self);
        String::from_utf8_lossy(&secret).into_owned() + &escape
    }
}

pub fn scrub_outcome(scrubber: &Scrubber, outcome: &mut Outcome) {
    for piece in &mut outcome.content {
        match piece {
            Content::Text { text } => *text = scrub_text(scrubber, text),
            Content::Other(block) => {
                *block = scrub_json(scrubber, block.take()).unwrap_or_default()
            }
            Content::Image { .. } => {}
        }
    }
    outcome.structured = outcome
        .structured
        .take()
        .and_then(|value| scrub_json(scrubber, value));
}

fn scrub_text(scrubber: &Scrubber, text: &str) -> String {
    if scrubber.is_empty() {
        return visible(text).into();
    }
    let mut clean = String::new();
    for line in scrubber.scrub(text).split_inclusive('\n') {
        // An escape inside a secret, such as grep's highlighting, hides it from the scrubber alone.
        let bare = plain(line);
        let scrubbed = scrubber.scrub(&bare);
        clean += &if scrubbed == bare {
            visible(line)
        } else {
            scrubbed
        };
    }
    clean
}

fn scrub_json(scrubber: &Scrubber, value: Value) -> Option<Value> {
    if scrubber.is_empty() {
        Some(value)
    } else {
        serde_json::from_str(&scrubber.scrub(&value.to_string())).ok()
    }
}
