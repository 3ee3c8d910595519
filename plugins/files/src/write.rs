//! Creates a file, or rewrites one in the form that it had.

use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Result, anyhow, files};

use crate::document::{Document, ending_near, with_endings_of};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    path: String,
    content: String,
}

pub fn run(Args { path, content }: Args) -> Result<String> {
    let lines = content.lines().count();
    if !std::fs::exists(&path).unwrap_or(false) {
        files::replace(&path, content.as_bytes(), None).map_err(|why| anyhow!(why))?;
        return Ok(format!("Created {path} ({lines} lines)."));
    }
    let mut document = Document::open(&path)?;
    let text = content.strip_prefix('\u{feff}').filter(|_| document.has_bom()).unwrap_or(&content);
    let encoded = document.encode(text);
    let note = if encoded.is_none() { " It is now UTF-8: its old encoding lacks some characters." } else { "" };
    let bytes = encoded.unwrap_or(text.as_bytes().into());
    document.body = match ending_near(&document.body, 0) {
        // A model that spells out CRLF has chosen its endings.
        Some(ending) if !text.contains("\r\n") => with_endings_of(&document.body, &bytes, ending),
        _ => bytes.into_owned(),
    };
    document.save(&path)?;
    Ok(format!("Wrote {path} ({lines} lines).{note}"))
}
