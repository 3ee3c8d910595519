//! Tools as MCP lists them, made into what every provider takes. Servers and Extism plugins both
//! list theirs so.

use serde_json::{Map, Value, json};
use tidecell_core::event::text::{abridge, one_line, plain};
use tidecell_core::event::{Effect, Tool};

use crate::manifest::{
    Entry, Export, MAX_DESCRIPTION_BYTES, MAX_NAME_BYTES, MAX_TOOLS, check_name, check_schema,
    same_name,
};

/// Keywords whose value is a schema or a list of them, and those that map names to schemas.
const HOLD_SCHEMAS: [&str; 13] = [
    "items",
    "prefixItems",
    "additionalProperties",
    "propertyNames",
    "contains",
    "not",
    "if",
    "then",
    "else",
    "allOf",
    "anyOf",
    "oneOf",
    "unevaluatedProperties",
];
const MAP_SCHEMAS: [&str; 4] = ["properties", "patternProperties", "definitions", "$defs"];

pub(crate) struct ListedTool {
    pub name: String,
    pub description: String,
    pub input_schema: Map<String, Value>,
    pub entry: Entry,
}

/// Gives the tools, and for each that is left out the reason.
pub(crate) fn convert(
    plugin: &str,
    listed: impl IntoIterator<Item = ListedTool>,
) -> (Vec<Export>, Vec<String>) {
    let mut tools = Vec::<Export>::new();
    let mut skipped = Vec::new();
    for listed in listed {
        let name: String = listed
            .name
            .replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let name = name.trim_start_matches(['_', '-']);
        let schema = input_schema(listed.input_schema);
        if let Some(problem) = why_unusable(plugin, name, &schema, &tools) {
            skipped.push(format!("{}: {problem}", one_line(&listed.name, 80)));
            continue;
        }
        let description = plain(&listed.description);
        let description = abridge(description.trim(), MAX_DESCRIPTION_BYTES);
        let tool = Tool::new(name, description, schema, Effect::Acts);
        tools.push(Export::new(tool, listed.entry));
    }
    (tools, skipped)
}

fn input_schema(listed: Map<String, Value>) -> Value {
    let mut schema = Value::Object(listed);
    modernise(&mut schema);
    if let Some(root) = schema.as_object_mut() {
        root.entry("type").or_insert("object".into());
        root.entry("properties").or_insert(json!({}));
    }
    schema
}

/// Why a tool cannot join those that are `accepted`, if it cannot.
fn why_unusable(plugin: &str, name: &str, schema: &Value, accepted: &[Export]) -> Option<String> {
    if accepted.len() >= MAX_TOOLS {
        return Some(format!("a plugin has at most {MAX_TOOLS} tools"));
    }
    if plugin.len() + 1 + name.len() > MAX_NAME_BYTES || check_name(name, "a tool").is_err() {
        return Some(format!(
            "with the plugin's, its name is not 1 to {MAX_NAME_BYTES} letters and digits"
        ));
    }
    if accepted
        .iter()
        .any(|other| same_name(&other.tool.name, name))
    {
        return Some("another tool has its name".into());
    }
    let error = check_schema(schema).err()?;
    Some(format!("its schema cannot be used: {error}"))
}

/// Rewrites the older dialects as that of 2020, and fills in what some provider insists on.
fn modernise(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    schema.retain(|key, value| match &**key {
        "$schema" | "$id" => false,
        "id" => !value.is_string(),
        "required" => value.is_array(),
        _ => true,
    });
    if schema.get("items").is_some_and(Value::is_array) {
        rename(schema, "items", "prefixItems");
        rename(schema, "additionalItems", "items");
    }
    for (flag, bound) in [
        ("exclusiveMinimum", "minimum"),
        ("exclusiveMaximum", "maximum"),
    ] {
        if let Some(is_exclusive) = schema.get(flag).and_then(Value::as_bool) {
            schema.shift_remove(flag);
            if is_exclusive {
                rename(schema, bound, flag);
            }
        }
    }
    if schema.shift_remove("nullable") == Some(true.into())
        && let Some(kind) = schema.get_mut("type").filter(|kind| kind.is_string())
    {
        *kind = json!([kind.take(), "null"]);
    }
    if schema.get("type").is_some_and(|kind| kind == "array") {
        schema.entry("items").or_insert(json!({}));
    }
    for (key, value) in schema {
        match value {
            Value::Array(list) if HOLD_SCHEMAS.contains(&&**key) => {
                list.iter_mut().for_each(modernise)
            }
            Value::Object(named) if MAP_SCHEMAS.contains(&&**key) => {
                named.values_mut().for_each(modernise)
            }
            inner if HOLD_SCHEMAS.contains(&&**key) => modernise(inner),
            _ => {}
        }
    }
}

fn rename(schema: &mut Map<String, Value>, from: &str, to: &str) {
    if let Some(value) = schema.shift_remove(from) {
        schema.insert(to.into(), value);
    }
}
