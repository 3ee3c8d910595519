//! Reads a file's values.

use std::path::Path;

use jaq_json::Val;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tidecell_sdk::{Result, anyhow, ensure};

type Values = Box<dyn Iterator<Item = Result<Val, String>>>;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Yaml,
    Toml,
}

impl Format {
    pub fn of(path: &str) -> Self {
        let path = path.to_lowercase();
        let name = Path::new(&path).file_name().unwrap_or_default();
        let name = name.to_str().unwrap_or_default();
        match name.rsplit('.').next() {
            Some("yaml" | "yml") => Self::Yaml,
            Some("toml") => Self::Toml,
            _ if ["cargo.lock", "poetry.lock", "uv.lock"].contains(&name) => Self::Toml,
            _ => Self::Json,
        }
    }
}

pub fn read(path: &str, format: Format) -> Result<Values> {
    // It is needed until the call ends.
    let bytes = std::fs::read(path)?.leak();
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed, "it is not UTF-8 text. Save it as UTF-8");
    let text: &str = Box::leak(Box::new(text));
    let values = match format {
        Format::Json => return Ok(json(text)),
        Format::Yaml => yaml(text)?,
        Format::Toml => vec![from_toml(toml::Value::Table(text.parse()?))],
    };
    Ok(Box::new(values.into_iter().map(Ok)))
}

/// Each value is parsed when the filter gets to it, so that JSON lines take little memory.
fn json(text: &'static str) -> Values {
    let mut values = jaq_json::read::parse_many(text.as_bytes()).peekable();
    // Settings such as `tsconfig.json` have comments and trailing commas.
    if let Some(Err(_)) = values.peek()
        && let Ok(value) = jsonc_parser::parse_to_serde_value(text, &only_comments_and_commas())
    {
        return Box::new(std::iter::once(Ok(value)));
    }
    Box::new(values.map(|value| value.map_err(|error| locate_error(text, error.to_string()))))
}

fn only_comments_and_commas() -> jsonc_parser::ParseOptions {
    jsonc_parser::ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..Default::default()
    }
}

/// jaq's own error gives no line.
fn locate_error(text: &str, error: String) -> String {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let located = values.find_map(Result::err);
    let why = located.map_or(error, |error| error.to_string());
    format!("it is not JSON: {why}. If it is YAML or TOML, say so with `format`")
}

fn yaml(text: &str) -> Result<Vec<Val>> {
    let mut options = serde_saphyr::Options::default();
    // Or the key `on` of a workflow would be `true`.
    options.strict_booleans = true;
    // As in a file's mode or a postcode.
    options.leading_zero_numbers_as_strings = true;
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
    // So `!Ref a` is `{"Ref": "a"}`, as in CloudFormation's JSON.
    options.local_tags_as_maps = true;
    // The call's own limits hold, and these would refuse large files.
    options.budget = None;
    // By way of JSON, so that a key such as 200 is a string, as a filter expects.
    let documents: Vec<serde_json::Value> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| anyhow!("{error}"))?;
    Ok(documents
        .into_iter()
        .map(Val::deserialize)
        .collect::<Result<_, _>>()?)
}

fn from_toml(value: toml::Value) -> Val {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => Val::Num(jaq_json::Num::from_integral(number)),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(from_toml).collect(),
        toml::Value::Table(table) => {
            let fields = table.into_iter();
            Val::obj(
                fields
                    .map(|(key, value)| (key.into(), from_toml(value)))
                    .collect(),
            )
        }
    }
}
