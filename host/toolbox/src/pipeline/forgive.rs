//! Corrects what a model's arguments plainly mean. What could mean two things is left for the
//! schema to refuse.

use serde_json::{Map, Value};
use tidecell_core::event::is_required;

/// What other harnesses call an argument.
const ALIASES: [(&str, &[&str]); 13] = [
    (
        "path",
        &[
            "file_path",
            "filename",
            "target_file",
            "absolute_path",
            "dir_path",
        ],
    ),
    ("old", &["old_string", "old_str", "old_text"]),
    ("new", &["new_string", "new_str", "new_text"]),
    ("all", &["replace_all"]),
    ("content", &["contents", "file_text"]),
    ("command", &["cmd"]),
    ("background", &["run_in_background", "is_background"]),
    ("pattern", &["regex"]),
    ("glob", &["include"]),
    ("context", &["context_lines"]),
    ("ignore_case", &["case_insensitive"]),
    ("input", &["patch", "patch_text"]),
    ("name", &["skill"]),
];
/// Case tells these from grep's other flags.
const FLAGS: [(&str, &str); 2] = [("context", "-C"), ("ignore_case", "-i")];
/// Words about a call, which no tool acts on.
const REMARKS: [&str; 5] = [
    "description",
    "explanation",
    "justification",
    "reason",
    "rationale",
];
/// Beyond this, a float is no longer exact.
const MAX_WHOLE: f64 = (1u64 << 53) as f64;

#[derive(Default)]
pub(crate) struct Corrections {
    pub has_changed_keys: bool,
    pub dropped: Vec<String>,
}

/// Renames and drops keys that the schema would refuse.
fn correct_keys(fields: &mut Map<String, Value>, schema: &Value, corrections: &mut Corrections) {
    let Some(known) = schema["properties"].as_object() else {
        return;
    };
    if schema["additionalProperties"] != false || schema.get("patternProperties").is_some() {
        return;
    }
    let unknown: Vec<_> = fields
        .keys()
        .filter(|key| !known.contains_key(*key))
        .cloned()
        .collect();
    for key in unknown {
        let meant = meant_by(&key, known).filter(|meant| {
            fields
                .get(*meant)
                .is_none_or(|given| *given == fields[&key])
        });
        if meant.is_none() && !REMARKS.contains(&&*key) {
            continue;
        }
        if let (Some(value), Some(meant)) = (fields.shift_remove(&key), meant) {
            fields.insert(meant.clone(), value);
        } else {
            corrections.dropped.push(key);
        }
        corrections.has_changed_keys = true;
    }
}

fn meant_by<'a>(key: &str, known: &'a Map<String, Value>) -> Option<&'a String> {
    let mut candidates = known.keys().filter(|name| stands_for(key, name));
    let first = candidates.next()?;
    candidates.next().is_none().then_some(first)
}

/// Whether `key` is another name for the schema's `property`.
fn stands_for(key: &str, property: &str) -> bool {
    if FLAGS.contains(&(property, key)) {
        return true;
    }
    let fold = |name: &str| name.replace('_', "").to_lowercase();
    let aliases = ALIASES
        .iter()
        .filter(|(name, _)| *name == property)
        .flat_map(|(_, aliases)| aliases.iter().copied());
    aliases
        .chain([property])
        .any(|name| fold(name) == fold(key))
}

/// Forgives other names for keys, null for an argument that is meant to be left out, `2.0` for an
/// integer, and JSON inside a string.
pub(crate) fn correct(value: &mut Value, schema: &Value, corrections: &mut Corrections) {
    if let Some(meant) = value.as_str().and_then(|text| unquoted(text, schema)) {
        *value = meant;
    }
    match value {
        Value::Object(fields) => {
            correct_keys(fields, schema, corrections);
            let properties = &schema["properties"];
            fields.retain(|key, field| {
                !field.is_null() || is_required(schema, key) || !refuses_null(&properties[key])
            });
            for (key, field) in fields {
                correct(field, &properties[key], corrections);
            }
        }
        Value::Array(items) => {
            for item in items {
                correct(item, &schema["items"], corrections);
            }
        }
        Value::Number(number) if number.is_f64() && schema["type"] == "integer" => {
            if let Some(whole) = number
                .as_f64()
                .filter(|float| float.fract() == 0.0 && float.abs() <= MAX_WHOLE)
            {
                *number = (whole as i64).into();
            }
        }
        _ => {}
    }
}

fn refuses_null(schema: &Value) -> bool {
    let has_other_type = schema["type"].as_str().is_some_and(|kind| kind != "null");
    has_other_type
        || schema["anyOf"]
            .as_array()
            .is_some_and(|cases| cases.iter().all(|case| case["type"] == "object"))
}

/// The value that `text` spells, if the schema wants that kind and no string.
fn unquoted(text: &str, schema: &Value) -> Option<Value> {
    let takes = |kind: &str| {
        schema["type"] == kind
            || schema["type"]
                .as_array()
                .is_some_and(|kinds| kinds.contains(&kind.into()))
    };
    if takes("string") || schema["type"].is_null() {
        return None;
    }
    let value: Value = text.parse().ok()?;
    let fits = match value {
        Value::Number(_) => takes("number") || takes("integer"),
        Value::Bool(_) => takes("boolean"),
        Value::Array(_) => takes("array"),
        Value::Object(_) => takes("object"),
        Value::Null | Value::String(_) => false,
    };
    fits.then_some(value)
}
