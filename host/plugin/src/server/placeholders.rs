//! `${NAME}` and `${NAME:-fallback}` in a server's settings.

use anyhow::{Context, Result, ensure};

const MAX_PLACEHOLDERS: usize = 100;

/// Replaces each by what `value_of` gives for its name. If that fails or is empty, a fallback
/// counts, which may hold placeholders too.
pub(super) fn substitute(
    text: &str,
    value_of: &mut dyn FnMut(&str) -> Result<String>,
) -> Result<String> {
    ensure!(
        text.matches("${").count() <= MAX_PLACEHOLDERS,
        "a value has over {MAX_PLACEHOLDERS} placeholders"
    );
    let mut filled = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        let end = closing_brace(after).context("a value has a ${ without its }")?;
        filled += before;
        filled += &match after[..end].split_once(":-") {
            None => value_of(&after[..end])?,
            Some((name, fallback)) => match value_of(name) {
                Ok(value) if !value.is_empty() => value,
                _ => substitute(fallback, value_of)?,
            },
        };
        rest = &after[end + 1..];
    }
    Ok(filled + rest)
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
}
