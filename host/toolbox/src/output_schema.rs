//! The JSON Schema that a run's answer must fit.

use anyhow::{Result, ensure};
use jsonschema::Validator;
use serde_json::Value;
use tidecell_agent::AnswerFormat;
use tidecell_core::error::UsageError;
use tidecell_core::event::text::one_line;

use crate::pipeline::arguments::problems;
use crate::pipeline::schema_cost::count_steps;

/// The model is sent all of it with each message.
const MAX_BYTES: usize = 128 << 10;
/// An object with none of these accepts any answer, and is more likely an example than a schema.
const DEMANDS: [&str; 10] = [
    "type",
    "required",
    "properties",
    "items",
    "enum",
    "const",
    "$ref",
    "allOf",
    "anyOf",
    "oneOf",
];

/// A JSON Schema for the answer of a run. Tidecell checks the answer itself, so this works with any
/// provider.
pub struct OutputSchema {
    schema: Value,
    validator: Validator,
}

impl OutputSchema {
    /// It fails unless `schema` is valid and refers to nothing outside itself.
    pub fn new(schema: Value) -> Result<Self> {
        let bad = |why: &str| UsageError::new(format!("the output schema {why}"));
        ensure!(
            DEMANDS.iter().any(|key| schema.get(key).is_some()),
            bad(r#"asks for nothing. Give a JSON Schema, such as {"type": "object"}"#)
        );
        ensure!(
            schema.to_string().len() <= MAX_BYTES,
            bad(&format!("is over {} KiB. Shorten it", MAX_BYTES >> 10))
        );
        let options = jsonschema::options().should_validate_formats(true);
        let validator = options.build(&schema).map_err(|error| {
            let problem = one_line(&error.to_string(), 300);
            bad(&format!("is not a valid JSON Schema by itself: {problem}"))
        })?;
        Ok(Self { schema, validator })
    }
}

impl AnswerFormat for OutputSchema {
    fn schema(&self) -> String {
        self.schema.to_string()
    }

    fn check<'a>(&self, reply: &'a str) -> Result<&'a str, String> {
        let json = unfenced(reply.trim()).unwrap_or(reply).trim();
        let value: Value =
            serde_json::from_str(json).map_err(|error| format!("not JSON ({error})"))?;
        // Parsers differ in which of the two they keep, and only one would be checked.
        if count_keys(json) != count_keys(&value.to_string()) {
            return Err("an object has the same key twice".into());
        }
        let steps = count_steps(&self.schema, &value).ok_or("too large or deep to check")?;
        if self.validator.is_valid(&value) {
            return Ok(json);
        }
        let found = problems(&self.validator, &value, steps, json.len());
        Err(found.unwrap_or("it differs somewhere".into()))
    }
}

/// Models like to fence their JSON. With words around it, it may be an example and no answer.
fn unfenced(reply: &str) -> Option<&str> {
    let (_language, json) = reply.strip_prefix("```")?.split_once('\n')?;
    json.strip_suffix("```")
}

/// In valid JSON, each colon outside a string follows a key.
fn count_keys(json: &str) -> usize {
    let unescaped = json.replace(r"\\", "").replace(r#"\""#, "");
    let outside_strings = unescaped.split('"').step_by(2);
    outside_strings.map(|part| part.matches(':').count()).sum()
}
