//! A request's body, in the form that its operation takes.

use std::path::Path;

use serde_json::{Map, Value};
use tidecell_sdk::{Context, Result, ensure};
use url::form_urlencoded;

use crate::request::Pairs;
use crate::shapes::{self, MAX_UNIONS};
use crate::spec::{Operation, Spec, plain};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";

pub struct Body {
    pub content_type: String,
    pub bytes: Vec<u8>,
}

/// Of the kinds of body that it takes, the simplest.
pub fn content<'a>(spec: &'a Spec, operation: &Operation<'a>) -> Option<(&'a str, &'a Value)> {
    let contents = spec.resolve(&operation.fields["requestBody"])["content"].as_object()?;
    let rank = |kind: &str| (kind != JSON, !kind.contains("json"), kind != FORM);
    let simplest = contents.iter().min_by_key(|(kind, _)| rank(kind));
    simplest.map(|(kind, content)| (&**kind, content))
}

/// A model gives the path of such a value, and its contents are sent.
pub fn is_file(schema: &Value) -> bool {
    schema["format"] == "binary"
        || schema["type"] == "file"
        || schema["contentMediaType"] == "application/octet-stream"
}

/// `form` holds the parameters that Swagger 2 sends as a form.
pub fn encode(
    spec: &Spec,
    operation: &Operation,
    given: Option<&Value>,
    form: Map<String, Value>,
) -> Result<Option<Body>> {
    if !form.is_empty() {
        let parameters = spec
            .parameters(operation)
            .into_iter()
            .filter(|parameter| is_file(parameter));
        let files: Vec<_> = parameters
            .filter_map(|parameter| parameter["name"].as_str())
            .collect();
        return if files.is_empty() {
            Ok(Some(urlencoded(&form)))
        } else {
            multipart(&form, &files).map(Some)
        };
    }
    let Some(given) = given else {
        let is_required = spec.resolve(&operation.fields["requestBody"])["required"] == true;
        ensure!(
            !is_required,
            "this operation needs a `body`. `describe` shows it"
        );
        return Ok(None);
    };
    let (kind, content) = content(spec, operation).unwrap_or((JSON, &Value::Null));
    let schema = spec.resolve(&content["schema"]);
    // Models often write a body's JSON as a string.
    let parsed = given
        .as_str()
        .and_then(|text| serde_json::from_str::<Value>(text).ok());
    let value = parsed
        .as_ref()
        .filter(|value| value.is_object() || value.is_array());
    let value = value.unwrap_or(given);
    let fields = || {
        value
            .as_object()
            .context("the `body` of a form must be an object")
    };
    let body = |kind: &str, bytes| Body {
        content_type: kind.into(),
        bytes,
    };
    Ok(Some(match kind {
        FORM => urlencoded(fields()?),
        MULTIPART => {
            let mut described = shapes::fields(spec, schema, MAX_UNIONS);
            described
                .retain(|(_, _, field)| is_file(spec.resolve(field)) || is_file(&field["items"]));
            multipart(
                fields()?,
                &Vec::from_iter(described.iter().map(|(name, ..)| *name)),
            )?
        }
        _ if is_file(schema) => body(kind, read(given)?),
        _ if kind.contains('*') => body(JSON, value.to_string().into()),
        _ if kind.contains("json") => body(kind, value.to_string().into()),
        _ => body(kind, plain(given).into()),
    }))
}

fn read(path: &Value) -> Result<Vec<u8>> {
    std::fs::read(plain(path)).with_context(|| format!("cannot read the file {path}"))
}

/// As in `card[number]=1` and `items[0][price]=2`.
pub fn bracketed(name: &str, value: &Value) -> Pairs {
    match value {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, item)| bracketed(&format!("{name}[{key}]"), item))
            .collect(),
        Value::Array(items) => (0..)
            .zip(items)
            .flat_map(|(index, item): (usize, _)| bracketed(&format!("{name}[{index}]"), item))
            .collect(),
        other => vec![(name.into(), plain(other))],
    }
}

fn urlencoded(fields: &Map<String, Value>) -> Body {
    let mut form = form_urlencoded::Serializer::new(String::new());
    for (name, value) in fields {
        match value {
            Value::Array(items) if !items.iter().any(Value::is_object) => {
                form.extend_pairs(items.iter().map(|item| (name, plain(item))))
            }
            _ => form.extend_pairs(bracketed(name, value)),
        };
    }
    Body {
        content_type: FORM.into(),
        bytes: form.finish().into(),
    }
}

/// `files` names the fields that are paths.
fn multipart(fields: &Map<String, Value>, files: &[&str]) -> Result<Body> {
    let quoted = |name: &str| name.replace(['"', '\r', '\n'], "_");
    let mut parts = Vec::new();
    for (name, value) in fields {
        for item in value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
        {
            let mut head = format!("Content-Disposition: form-data; name=\"{}\"", quoted(name));
            let mut bytes = plain(item).into_bytes();
            if files.contains(&&**name) {
                let path = plain(item);
                let file_name = Path::new(&path)
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy();
                head += &format!(
                    "; filename=\"{}\"\r\nContent-Type: application/octet-stream",
                    quoted(&file_name)
                );
                bytes = read(item)?;
            }
            parts.push([head.as_bytes(), b"\r\n\r\n", &bytes].concat());
        }
    }
    let mut boundary = String::from("tidecell-part");
    while parts.iter().any(|part| {
        part.windows(boundary.len())
            .any(|bytes| bytes == boundary.as_bytes())
    }) {
        boundary.push('x');
    }
    let mut bytes = Vec::new();
    for part in parts {
        bytes.extend([b"--", boundary.as_bytes(), b"\r\n", &part, b"\r\n"].concat());
    }
    bytes.extend(format!("--{boundary}--\r\n").bytes());
    Ok(Body {
        content_type: format!("{MULTIPART}; boundary={boundary}"),
        bytes,
    })
}
