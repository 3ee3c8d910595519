//! The JSON Schema of a WIT type. It must accept exactly what [`super::values`] converts.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};
use wasmtime::component::Type;
use wasmtime::component::types::ComponentFunc;

const BASE64: &str = "^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$";

/// A WIT name as it is written in JSON.
pub(super) fn key(name: &str) -> String {
    name.replace('-', "_")
}

/// The schema of a function's arguments, or why it cannot be a tool.
pub(super) fn of_function(function: &ComponentFunc) -> Result<Value> {
    ensure!(
        !function.async_(),
        "it is asynchronous, which needs WASI 0.3"
    );
    function
        .results()
        .try_for_each(|kind| of(&kind).map(drop))?;
    of_fields(function.params())
}

fn of_fields<'a>(fields: impl Iterator<Item = (&'a str, Type)>) -> Result<Value> {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for (name, kind) in fields {
        let schema = match &kind {
            // Leaving the field out says `none`, in fewer tokens than a schema that also allows
            // null.
            Type::Option(option) => of_some(&option.ty())?,
            _ => {
                required.push(key(name));
                of(&kind)?
            }
        };
        properties.insert(key(name), schema);
    }
    Ok(
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false }),
    )
}

/// Null cannot stand for two levels of `none`, so an option in an option is wrapped.
fn of_some(inner: &Type) -> Result<Value> {
    if matches!(inner, Type::Option(_)) {
        of_case("some", Some(inner.clone()))
    } else {
        of(inner)
    }
}

fn of_case(name: &str, payload: Option<Type>) -> Result<Value> {
    let payload = payload.map_or(Ok(json!({ "type": "null" })), |kind| of(&kind))?;
    Ok(
        json!({ "type": "object", "properties": { key(name): payload }, "required": [key(name)], "additionalProperties": false }),
    )
}

fn integer(minimum: impl Into<Value>, maximum: impl Into<Value>) -> Value {
    json!({ "type": "integer", "minimum": minimum.into(), "maximum": maximum.into() })
}

pub(super) fn of(kind: &Type) -> Result<Value> {
    let one_of = |names: &mut dyn Iterator<Item = &str>| json!({ "type": "string", "enum": names.map(key).collect::<Vec<_>>() });
    Ok(match kind {
        Type::Bool => json!({ "type": "boolean" }),
        Type::U8 => integer(u8::MIN, u8::MAX),
        Type::S8 => integer(i8::MIN, i8::MAX),
        Type::U16 => integer(u16::MIN, u16::MAX),
        Type::S16 => integer(i16::MIN, i16::MAX),
        Type::U32 => integer(u32::MIN, u32::MAX),
        Type::S32 => integer(i32::MIN, i32::MAX),
        Type::U64 => integer(u64::MIN, u64::MAX),
        Type::S64 => integer(i64::MIN, i64::MAX),
        Type::Float32 | Type::Float64 => json!({ "type": "number" }),
        Type::Char => json!({ "type": "string", "minLength": 1, "maxLength": 1 }),
        Type::String => json!({ "type": "string" }),
        Type::List(list) if list.ty() == Type::U8 => {
            json!({ "type": "string", "description": "base64", "pattern": BASE64 })
        }
        Type::List(list) => json!({ "type": "array", "items": of(&list.ty())? }),
        Type::Tuple(tuple) => {
            let items = tuple
                .types()
                .map(|kind| of(&kind))
                .collect::<Result<Vec<_>>>()?;
            // Some providers refuse an array without `items`.
            json!({ "type": "array", "minItems": items.len(), "maxItems": items.len(), "prefixItems": items, "items": {} })
        }
        Type::Record(record) => of_fields(record.fields().map(|field| (field.name, field.ty)))?,
        Type::Enum(cases) => one_of(&mut cases.names()),
        Type::Flags(flags) => json!({ "type": "array", "items": one_of(&mut flags.names()) }),
        Type::Option(option) => json!({ "anyOf": [of_some(&option.ty())?, { "type": "null" }] }),
        Type::Result(result) => {
            json!({ "anyOf": [of_case("ok", result.ok())?, of_case("err", result.err())?] })
        }
        Type::Variant(variant) => {
            json!({ "anyOf": variant.cases().map(|case| of_case(case.name, case.ty)).collect::<Result<Vec<_>>>()? })
        }
        Type::Own(_) | Type::Borrow(_) => bail!("it needs a resource, which cannot outlive a call"),
        Type::Future(_)
        | Type::Stream(_)
        | Type::ErrorContext
        | Type::Map(_)
        | Type::FixedLengthList(_) => {
            bail!("it uses a type that WASI 0.2 lacks")
        }
    })
}
