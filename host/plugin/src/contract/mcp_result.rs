//! An MCP tool's result as a model reads it. Servers and Extism plugins both answer so.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tidecell_core::event::{Content, Outcome, Status};

use super::native;

/// It takes plain JSON, since a block of an unknown kind keeps the whole from having a type.
/// `sender` starts an error.
pub(crate) fn outcome(result: Value, sender: &str) -> Result<Outcome> {
    let Value::Object(mut fields) = result else {
        bail!("{sender} answered with something else than a tool's result.");
    };
    let structured = fields
        .shift_remove("structuredContent")
        .filter(|value| !value.is_null());
    let blocks = match fields.shift_remove("content") {
        Some(Value::Array(blocks)) => blocks,
        None if structured.is_some() => Vec::new(),
        _ => bail!("{sender} answered with something else than a tool's result."),
    };
    let has_failed = fields.get("isError").is_some_and(|flag| flag == true);
    let status = if has_failed {
        Status::Error
    } else {
        Status::Ok
    };
    let mut outcome = Outcome::new(status, blocks.into_iter().map(content).collect());
    outcome.structured = structured
        .map(native::shallow)
        .transpose()
        .with_context(|| format!("{sender} returned"))?;
    if let Some(value) = &outcome.structured
        && !repeats(&outcome.content, value)
    {
        outcome.content.push(Content::text(value.to_string()));
    }
    Ok(outcome)
}

/// A file that is embedded in a result becomes its text or its image. One bad block does not spoil
/// the others.
fn content(mut block: Value) -> Content {
    let resource = &block["resource"];
    if let Some(text) = resource["text"].as_str() {
        return Content::text(format!(
            "{}:\n{text}",
            resource["uri"].as_str().unwrap_or_default()
        ));
    }
    if resource["mimeType"]
        .as_str()
        .is_some_and(|kind| kind.starts_with("image/"))
    {
        block =
            json!({ "type": "image", "data": resource["blob"], "mimeType": resource["mimeType"] });
    }
    native::block(block).unwrap_or_else(|error| Content::text(format!("[Left out: {error}]")))
}

/// Whether `content` is `value` over again. It should be, but is often only a summary.
fn repeats(content: &[Content], value: &Value) -> bool {
    let spells = |piece: &Content, value: &Value| match piece {
        Content::Text { text }
            if value == text || *value == json!({ "type": "text", "text": text }) =>
        {
            true
        }
        Content::Text { text } => {
            serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == *value)
        }
        other => serde_json::to_value(other).is_ok_and(|block| block == *value),
    };
    // What is no object comes under a key of its own, and a list's items each as a block.
    let only_field = value.as_object().filter(|fields| fields.len() == 1);
    let inner = only_field
        .and_then(|fields| fields.values().next())
        .unwrap_or(value);
    let items = inner
        .as_array()
        .filter(|items| !items.is_empty() && items.len() == content.len());
    content
        .iter()
        .any(|piece| spells(piece, value) || spells(piece, inner))
        || items.is_some_and(|items| {
            content
                .iter()
                .zip(items)
                .all(|(piece, item)| spells(piece, item))
        })
}
