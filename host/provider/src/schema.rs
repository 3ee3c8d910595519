//! A tool's schema as a server takes it. What it would refuse the whole request for moves into the
//! description: the model still reads that, and the host still checks it.

use serde_json::{Map, Value, json};
use tidecell_core::event::Tool;

use super::target::Target;
use super::wire::{items, string};

pub(super) fn schema(tool: &Tool, target: &Target) -> Value {
    let mut schema = tool.input_schema.clone();
    describe_root_alternatives(&mut schema);
    if target.needs_plain_properties {
        visit(&mut schema, describe_odd_properties);
    }
    if target.needs_single_types {
        visit(&mut schema, split_types);
    }
    schema
}

/// Changes a schema, and then each one inside it.
fn visit(schema: &mut Value, change: fn(&mut Value)) {
    if !schema.is_object() {
        return;
    }
    change(schema);
    for (key, value) in schema.as_object_mut().into_iter().flatten() {
        match (&**key, value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(|inner| visit(inner, change))
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(list)) => {
                list.iter_mut().for_each(|inner| visit(inner, change))
            }
            ("items" | "additionalProperties", inner) => visit(inner, change),
            _ => {}
        }
    }
}

fn describe(schema: &mut Value, rule: Value) {
    let described = format!("{} {rule}", string(&schema["description"]));
    schema["description"] = described.trim_start().into();
}

fn describe_root_alternatives(schema: &mut Value) {
    for keyword in ["allOf", "anyOf", "oneOf", "not"] {
        let Some(rule) = schema
            .as_object_mut()
            .and_then(|root| root.shift_remove(keyword))
        else {
            continue;
        };
        let mut properties = schema["properties"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        let cases = items(&rule).iter();
        for (name, property) in cases
            .filter_map(|case| case["properties"].as_object())
            .flatten()
        {
            properties.entry(name).or_insert_with(|| property.clone());
        }
        schema["properties"] = properties.into();
        describe(schema, json!({ keyword: rule }));
    }
}

fn describe_odd_properties(schema: &mut Value) {
    let is_plain = |name: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        (1..=64).contains(&name.len()) && name.bytes().all(is_allowed)
    };
    let Some(Value::Object(properties)) = schema.get_mut("properties") else {
        return;
    };
    let (plain, odd): (Map<_, _>, Map<_, _>) = std::mem::take(properties)
        .into_iter()
        .partition(|(name, _)| is_plain(name));
    *properties = plain;
    if odd.is_empty() {
        return;
    }
    let mut rule = json!({ "further properties": odd });
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        let odd: Vec<_> = required
            .extract_if(.., |name| !is_plain(string(name)))
            .collect();
        rule["required"] = odd.into();
    }
    schema["additionalProperties"] = true.into();
    describe(schema, rule);
}

/// Gemini takes one type, beside which `null` is a flag.
fn split_types(schema: &mut Value) {
    let Some(Value::Array(types)) = schema.get_mut("type") else {
        return;
    };
    let is_nullable = types.extract_if(.., |kind| kind == "null").count() > 0;
    let types = std::mem::take(types);
    schema["type"] = types.first().cloned().unwrap_or("string".into());
    if is_nullable {
        schema["nullable"] = true.into();
    }
    if types.len() > 1 {
        describe(schema, json!({ "type": types }));
    }
}
