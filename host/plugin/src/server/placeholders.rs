//! `${NAME}` in a server's settings.

use anyhow::{Context, Result};

/// Replaces each by what `value_of` gives for its name.
pub(super) fn substitute(
    text: &str,
    mut value_of: impl FnMut(&str) -> Result<String>,
) -> Result<String> {
    let mut pieces = text.split("${");
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece
            .split_once('}')
            .context("a value has a ${ without its }")?;
        filled += &value_of(name)?;
        filled += rest;
    }
    Ok(filled)
}
