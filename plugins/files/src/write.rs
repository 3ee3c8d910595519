//! Creates a file, or rewrites one in the form that it had.

use common::lines::{ending_near, with_endings_of};
use common::marks::Copied;
use common::paths;
use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Result, anyhow, files};

use crate::document::Document;
use crate::haystack::Haystack;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    path: String,
    content: String,
}

pub fn run(Args { path, content }: Args) -> Result<String> {
    let path = paths::expand(&path);
    let lines = match content.lines().count() {
        1 => "1 line".into(),
        count => format!("{count} lines"),
    };
    if !std::fs::exists(&path).unwrap_or(false) {
        files::replace(&path, content.as_bytes(), None).map_err(|why| anyhow!(why))?;
        return Ok(format!("Created {path} ({lines})."));
    }
    Document::change(&path, |document| {
        let text = content
            .strip_prefix('\u{feff}')
            .filter(|_| document.has_bom())
            .unwrap_or(&content);
        // A model that spells out a CR has chosen its endings.
        let has_own_endings =
            text.contains("\r\n") || (document.has_cr_endings && text.contains('\r'));
        let copied = Copied::new(text, Haystack::new(&document.body).text.as_bytes());
        document.check_can_hold(&copied.restore(text), &path)?;
        let note = if document.is_utf8() {
            ""
        } else {
            " What it held was not UTF-8."
        };
        document.has_cr_endings &= !has_own_endings;
        let with_endings = match ending_near(&document.body, 0) {
            Some(ending) if !has_own_endings => {
                String::from_utf8(with_endings_of(&document.body, text.as_bytes(), ending))?
            }
            _ => text.into(),
        };
        document.body = copied.restore(&with_endings).into();
        Ok(format!(
            "Wrote {path} ({lines}).{note}{}",
            copied.note(text)
        ))
    })
}
