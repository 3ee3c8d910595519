//! Converts between JSON and WIT values, in the forms of [`super::schema`].

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use serde_json::{Value, json};
use wasmtime::component::{Type, Val};

use super::schema::key;

/// As lenient about the last character as the schema's pattern is.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

pub(super) fn from_fields<'a>(
    fields: impl Iterator<Item = (&'a str, Type)>,
    json: &Value,
) -> Result<Vec<(String, Val)>> {
    let object = json.as_object().context("expected an object")?;
    let fields: Vec<_> = fields.collect();
    if let Some(unknown) = object
        .keys()
        .find(|given| !fields.iter().any(|(name, _)| key(name) == **given))
    {
        bail!("there is no field `{unknown}`");
    }
    let convert = |(name, kind): (&str, Type)| {
        let value = match (&kind, object.get(&key(name))) {
            (Type::Option(_), None) => Ok(Val::Option(None)),
            (Type::Option(option), Some(json)) => from_some(&option.ty(), json),
            (_, json) => json
                .context("it is missing")
                .and_then(|json| from_json(&kind, json)),
        };
        Ok((
            name.to_owned(),
            value.with_context(|| format!("`{}`", key(name)))?,
        ))
    };
    fields.into_iter().map(convert).collect()
}

fn from_some(inner: &Type, json: &Value) -> Result<Val> {
    Ok(Val::Option(match inner {
        Type::Option(_) => from_case([("some", Some(inner.clone()))].into_iter(), json)?.1,
        _ => Some(Box::new(from_json(inner, json)?)),
    }))
}

fn from_case<'a>(
    mut cases: impl Iterator<Item = (&'a str, Option<Type>)>,
    json: &Value,
) -> Result<(String, Option<Box<Val>>)> {
    let only = json
        .as_object()
        .filter(|object| object.len() == 1)
        .and_then(|object| object.iter().next());
    let (given, payload) = only.context("expected an object with one case")?;
    let (name, kind) = cases
        .find(|(name, _)| key(name) == *given)
        .with_context(|| format!("there is no case `{given}`"))?;
    ensure!(
        kind.is_some() || payload.is_null(),
        "the case `{given}` takes null"
    );
    let value = match kind {
        Some(kind) => Some(Box::new(from_json(&kind, payload)?)),
        None => None,
    };
    Ok((name.into(), value))
}

/// JSON Schema counts `2.0` as an integer.
fn integer<T: TryFrom<i128>>(json: &Value) -> Result<T> {
    let whole = |number: f64| (number.fract() == 0.0).then_some(number as i128);
    let number = json
        .as_number()
        .and_then(|number| number.as_i128().or_else(|| whole(number.as_f64()?)));
    number
        .and_then(|number| number.try_into().ok())
        .context("expected an integer in range")
}

pub(super) fn from_json(kind: &Type, json: &Value) -> Result<Val> {
    let string = || json.as_str().context("expected a string");
    let array = || json.as_array().context("expected an array");
    let named = |names: &mut dyn Iterator<Item = &str>, json: &Value| {
        let name = names.map(String::from).find(|name| *json == key(name));
        name.with_context(|| format!("{json} is not one of the choices"))
    };
    Ok(match kind {
        Type::Bool => Val::Bool(json.as_bool().context("expected true or false")?),
        Type::U8 => Val::U8(integer(json)?),
        Type::S8 => Val::S8(integer(json)?),
        Type::U16 => Val::U16(integer(json)?),
        Type::S16 => Val::S16(integer(json)?),
        Type::U32 => Val::U32(integer(json)?),
        Type::S32 => Val::S32(integer(json)?),
        Type::U64 => Val::U64(integer(json)?),
        Type::S64 => Val::S64(integer(json)?),
        Type::Float32 => Val::Float32(json.as_f64().context("expected a number")? as f32),
        Type::Float64 => Val::Float64(json.as_f64().context("expected a number")?),
        Type::Char => Val::Char(string()?.parse().context("expected one character")?),
        Type::String => Val::String(string()?.into()),
        Type::List(list) if list.ty() == Type::U8 => {
            Val::List(BASE64.decode(string()?)?.into_iter().map(Val::U8).collect())
        }
        Type::List(list) => Val::List(
            array()?
                .iter()
                .map(|item| from_json(&list.ty(), item))
                .collect::<Result<_>>()?,
        ),
        Type::Tuple(tuple) => {
            ensure!(
                array()?.len() == tuple.types().len(),
                "expected {} items",
                tuple.types().len()
            );
            Val::Tuple(
                tuple
                    .types()
                    .zip(array()?)
                    .map(|(kind, item)| from_json(&kind, item))
                    .collect::<Result<_>>()?,
            )
        }
        Type::Record(record) => Val::Record(from_fields(
            record.fields().map(|field| (field.name, field.ty)),
            json,
        )?),
        Type::Enum(cases) => Val::Enum(named(&mut cases.names(), json)?),
        Type::Flags(flags) => Val::Flags(
            array()?
                .iter()
                .map(|flag| named(&mut flags.names(), flag))
                .collect::<Result<_>>()?,
        ),
        Type::Option(_) if json.is_null() => Val::Option(None),
        Type::Option(option) => from_some(&option.ty(), json)?,
        Type::Result(result) => {
            let (case, payload) = from_case(
                [("ok", result.ok()), ("err", result.err())].into_iter(),
                json,
            )?;
            Val::Result(if case == "ok" {
                Ok(payload)
            } else {
                Err(payload)
            })
        }
        Type::Variant(variant) => {
            let (case, payload) =
                from_case(variant.cases().map(|case| (case.name, case.ty)), json)?;
            Val::Variant(case, payload)
        }
        _ => bail!("this type has no JSON form"),
    })
}

/// One case of a variant, as an object with one field.
fn case_to_json(name: &str, kind: Option<Type>, payload: Option<&Val>) -> Value {
    let payload = kind
        .zip(payload)
        .map(|(kind, payload)| to_json(&kind, payload));
    json!({ key(name): payload })
}

/// A number that JSON cannot hold, such as NaN, becomes null.
pub(super) fn to_json(kind: &Type, value: &Val) -> Value {
    match (kind, value) {
        (_, Val::Bool(value)) => json!(value),
        (_, Val::U8(value)) => json!(value),
        (_, Val::S8(value)) => json!(value),
        (_, Val::U16(value)) => json!(value),
        (_, Val::S16(value)) => json!(value),
        (_, Val::U32(value)) => json!(value),
        (_, Val::S32(value)) => json!(value),
        (_, Val::U64(value)) => json!(value),
        (_, Val::S64(value)) => json!(value),
        // By way of text, so that 0.1 does not gain the digits of a wider type.
        (_, Val::Float32(value)) => json!(value.to_string().parse::<f64>().ok()),
        (_, Val::Float64(value)) => json!(value),
        (_, Val::Char(value)) => json!(value),
        (_, Val::String(value)) => json!(value),
        (_, Val::Enum(name)) => json!(key(name)),
        (_, Val::Flags(names)) => names.iter().map(|name| key(name)).collect(),
        (Type::List(list), Val::List(items)) if list.ty() == Type::U8 => {
            let bytes: Vec<_> = items
                .iter()
                .filter_map(|item| match item {
                    Val::U8(byte) => Some(*byte),
                    _ => None,
                })
                .collect();
            BASE64.encode(bytes).into()
        }
        (Type::List(list), Val::List(items)) => {
            items.iter().map(|item| to_json(&list.ty(), item)).collect()
        }
        (Type::Tuple(tuple), Val::Tuple(items)) => tuple
            .types()
            .zip(items)
            .map(|(kind, item)| to_json(&kind, item))
            .collect(),
        (Type::Record(record), Val::Record(fields)) => {
            let present = record
                .fields()
                .zip(fields)
                .filter(|(_, (_, value))| *value != Val::Option(None));
            present
                .map(|(field, (name, value))| (key(name), to_json(&field.ty, value)))
                .collect()
        }
        (Type::Option(option), Val::Option(Some(value))) => match option.ty() {
            nested @ Type::Option(_) => case_to_json("some", Some(nested), Some(&**value)),
            kind => to_json(&kind, value),
        },
        (Type::Result(result), Val::Result(Ok(payload))) => {
            case_to_json("ok", result.ok(), payload.as_deref())
        }
        (Type::Result(result), Val::Result(Err(payload))) => {
            case_to_json("err", result.err(), payload.as_deref())
        }
        (Type::Variant(variant), Val::Variant(name, payload)) => {
            let case = variant.cases().find(|case| case.name == name);
            case_to_json(name, case.and_then(|case| case.ty), payload.as_deref())
        }
        _ => Value::Null,
    }
}
