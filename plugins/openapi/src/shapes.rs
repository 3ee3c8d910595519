//! An operation's parameters and schemas, as briefly as TypeScript would write them.

use serde_json::Value;

use crate::body;
use crate::spec::{Operation, Spec, brief};

const MAX_DESCRIPTION_CHARS: usize = 800;
const MAX_REMARK_CHARS: usize = 160;
const MAX_CHOICES: usize = 20;
/// Schemas nest without end, and one may lead to itself.
const BODY_DEPTH: usize = 3;
const ANSWER_DEPTH: usize = 1;
pub const MAX_UNIONS: usize = 4;

pub fn describe(spec: &Spec, operation: &Operation) -> String {
    let mut lines = vec![operation.headline()];
    if operation.fields.get("summary").is_some() {
        lines.push(brief(
            &operation.fields["description"],
            MAX_DESCRIPTION_CHARS,
        ));
    }
    lines.extend(spec.server(operation).map(|url| format!("server: {url}")));

    for parameter in spec.parameters(operation) {
        let place = parameter["in"].as_str().unwrap_or_default();
        let schema = parameter.get("schema").unwrap_or(parameter);
        let Some(name) = parameter["name"].as_str() else {
            lines.push(format!(
                "[a parameter is described in another file: {}]",
                parameter["$ref"]
            ));
            continue;
        };
        if place == "body" {
            lines.extend(body(spec, "application/json", schema));
            continue;
        }
        let is_required = parameter["required"] == true;
        let field = field(spec, name, is_required, schema, 1);
        lines.push(format!("{place} {field}{}", remark(parameter)));
    }
    if let Some((kind, content)) = body::content(spec, operation) {
        lines.extend(body(spec, kind, &content["schema"]));
    }
    for (status, answer) in operation.fields["responses"]
        .as_object()
        .into_iter()
        .flatten()
    {
        let answer = spec.resolve(answer);
        let mut contents = answer["content"].as_object().into_iter().flatten();
        let content = contents.find(|(kind, _)| kind.contains("json"));
        let schema = content.map_or(answer, |(_, content)| content).get("schema");
        if status.starts_with('2') {
            let shape =
                schema.map(|schema| format!(": {}", shape(spec, schema, ANSWER_DEPTH, MAX_UNIONS)));
            lines.push(format!("answer {status}{}", shape.unwrap_or_default()));
        }
    }
    lines.retain(|line| !line.is_empty());
    lines.join("\n")
}

/// A line for each of its fields, with what the description says of it.
fn body(spec: &Spec, kind: &str, schema: &Value) -> Vec<String> {
    let fields = fields(spec, schema, MAX_UNIONS);
    if fields.is_empty() {
        return vec![format!(
            "body ({kind}): {}",
            shape(spec, schema, BODY_DEPTH, MAX_UNIONS)
        )];
    }
    let mut lines = vec![format!("body ({kind}):")];
    for (name, is_required, schema) in fields {
        let resolved = spec.resolve(schema);
        if resolved["readOnly"] != true {
            let field = field(spec, name, is_required, schema, BODY_DEPTH - 1);
            lines.push(format!("  {field}{}", remark(resolved)));
        }
    }
    lines
}

fn remark(described: &Value) -> String {
    match brief(&described["description"], MAX_REMARK_CHARS) {
        text if text.is_empty() => text,
        text => format!(" // {text}"),
    }
}

fn field(spec: &Spec, name: &str, is_required: bool, schema: &Value, depth: usize) -> String {
    let mark = if is_required { "" } else { "?" };
    let default = spec
        .resolve(schema)
        .get("default")
        .filter(|value| !value.is_null());
    let default = default
        .map(|value| format!(" = {value}"))
        .unwrap_or_default();
    format!(
        "{name}{mark}: {}{default}",
        shape(spec, schema, depth, MAX_UNIONS)
    )
}

/// An object's fields and those that it takes from others, each with whether it is required.
pub fn fields<'a>(
    spec: &'a Spec,
    schema: &'a Value,
    depth: usize,
) -> Vec<(&'a str, bool, &'a Value)> {
    let schema = spec.resolve(schema);
    let mut found = Vec::new();
    for part in schema["allOf"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|_| depth > 0)
    {
        found.extend(fields(spec, part, depth - 1));
    }
    for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
        found.push((name, false, inner));
    }
    for (name, is_required, _) in &mut found {
        let mut required = schema["required"].as_array().into_iter().flatten();
        *is_required |= required.any(|listed| listed == name);
    }
    found
}

/// `depth` counts the objects that it may still look into, and `unions` the lists and choices.
fn shape(spec: &Spec, schema: &Value, depth: usize, unions: usize) -> String {
    let own_name = schema["$ref"]
        .as_str()
        .and_then(|target| target.rsplit('/').next());
    let schema = spec.resolve(schema);
    if let Some(choices) = schema["enum"].as_array() {
        let mut shown: Vec<_> = choices
            .iter()
            .take(MAX_CHOICES)
            .map(Value::to_string)
            .collect();
        shown.extend((choices.len() > MAX_CHOICES).then(|| "…".into()));
        return shown.join("|");
    }
    let inner = |schema| shape(spec, schema, depth, unions - 1);
    let choices = schema["oneOf"].as_array().or(schema["anyOf"].as_array());
    let fields = fields(spec, schema, MAX_UNIONS);
    if !fields.is_empty() && depth > 0 {
        let shown = fields
            .iter()
            .map(|(name, is_required, schema)| field(spec, name, *is_required, schema, depth - 1));
        return format!("{{{}}}", Vec::from_iter(shown).join(", "));
    }
    if fields.is_empty() && unions > 0 {
        if let Some(choices) = choices {
            return Vec::from_iter(choices.iter().take(MAX_CHOICES).map(inner)).join(" | ");
        }
        if let Some(items) = schema.get("items") {
            return format!("[{}]", inner(items));
        }
        if let Some(only) = schema["allOf"].get(0) {
            return inner(only);
        }
    }
    match (&schema["type"], schema["format"].as_str()) {
        _ if body::is_file(schema) => "a file's path".into(),
        (Value::String(kind), Some(format)) if kind == "string" => format!("string({format})"),
        (Value::String(kind), _) if kind != "object" => kind.clone(),
        (Value::Array(kinds), _) => {
            Vec::from_iter(kinds.iter().filter_map(Value::as_str)).join("|")
        }
        (Value::Null, _) if fields.is_empty() => own_name.unwrap_or("any").into(),
        _ => own_name.unwrap_or("object").into(),
    }
}
