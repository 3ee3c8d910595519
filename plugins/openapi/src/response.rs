//! An answer at a size for a model.

use encoding_rs::{Encoding, UTF_8};
use serde_json::Value;
use tidecell_sdk::http::{Response, header};

use crate::Call;

const MAX_BYTES: usize = 16_000;
/// These say where to go next, or when.
const SHOWN_HEADERS: [header::HeaderName; 3] =
    [header::LINK, header::LOCATION, header::RETRY_AFTER];

/// Only if the request `can_repeat` is the model told to send it again for more.
pub fn show(response: &Response<Vec<u8>>, call: &Call, can_repeat: bool) -> String {
    let mut lines = vec![format!("HTTP {}", response.status())];
    for name in SHOWN_HEADERS {
        for value in response.headers().get_all(&name) {
            lines.push(format!(
                "{name}: {}",
                String::from_utf8_lossy(value.as_bytes())
            ));
        }
    }
    let fields = call
        .fields
        .as_deref()
        .filter(|_| response.status().is_success());
    let text = body(response, fields.unwrap_or_default());
    let start = text.floor_char_boundary(call.offset.unwrap_or(0));
    let end = text.floor_char_boundary(start + MAX_BYTES);
    lines.push(text[start..end].into());
    if end < text.len() {
        let remedy = match can_repeat {
            true => format!("ask for `fields`, or continue with offset {end}"),
            false => "the call has been made, so get the rest with another operation".into(),
        };
        lines.push(format!("[bytes {start}-{end} of {}; {remedy}]", text.len()));
    }
    lines.join("\n").trim_end().into()
}

fn body(response: &Response<Vec<u8>>, fields: &[String]) -> String {
    let bytes = response.body();
    let kind = response.headers().get(header::CONTENT_TYPE);
    let charset = kind.and_then(|kind| kind.to_str().ok()?.split_once("charset="));
    let encoding =
        charset.and_then(|(_, label)| Encoding::for_label(label.trim_matches('"').as_bytes()));
    let (text, ..) = encoding.unwrap_or(UTF_8).decode(bytes);
    if text.contains('\0') {
        return format!("[{} bytes that are no text]", bytes.len());
    }
    let Ok(mut value) = serde_json::from_str::<Value>(&text) else {
        return text.into();
    };
    if fields.is_empty() {
        return value.to_string();
    }
    let paths: Vec<Vec<_>> = fields
        .iter()
        .map(|field| {
            field
                .split(['.', '[', ']'])
                .filter(|name| !name.is_empty())
                .collect()
        })
        .collect();
    let unknown = fields
        .iter()
        .zip(&paths)
        .find(|(_, path)| !has(&value, path));
    if let Some((field, _)) = unknown {
        return format!("[the answer has no `{field}`, so this is all of it]\n{value}");
    }
    keep(&mut value, &Vec::from_iter(paths.iter().map(Vec::as_slice)));
    value.to_string()
}

/// What is empty may have any field.
fn has(value: &Value, path: &[&str]) -> bool {
    match (value, path) {
        (_, []) | (Value::Null, _) => true,
        (Value::Array(items), _) => items.is_empty() || items.iter().any(|item| has(item, path)),
        (_, [name, rest @ ..]) => value.get(name).is_some_and(|inner| has(inner, rest)),
    }
}

/// A path goes through an array to each of its items.
fn keep(value: &mut Value, paths: &[&[&str]]) {
    if paths.iter().any(|path| path.is_empty()) {
        return;
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| keep(item, paths)),
        Value::Object(fields) => fields.retain(|name, inner| {
            let rests: Vec<_> = paths
                .iter()
                .filter_map(|path| path.strip_prefix(&[&**name]))
                .collect();
            keep(inner, &rests);
            !rests.is_empty()
        }),
        _ => {}
    }
}
