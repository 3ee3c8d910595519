//! Checks a call's arguments before anything runs, and says how to mend them.

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

use super::Registered;
use crate::event::text::one_line;

const MAX_PROBLEMS: usize = 5;

impl Registered {
    pub(super) fn check(&self, arguments: &str) -> Result<Value> {
        let schema = &self.tool.input_schema;
        let mut arguments: Value = serde_json::from_str(arguments)
            .map_err(|error| anyhow!("The arguments are not valid JSON: {error}. {}", self.usage()))?;
        let Some(validator) = self.validator.get_or_init(|| jsonschema::validator_for(schema).ok()) else {
            bail!("The stored schema of {} is not valid. Install its plugin again.", self.tool.name);
        };
        if !validator.is_valid(&arguments) {
            // Many models write null for an argument that they mean to leave out.
            drop_optional_nulls(&mut arguments, schema);
            let describe = |error: jsonschema::ValidationError| {
                let field = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
                let problem =
                    one_line(&error.masked_with(one_line(&error.instance().to_string(), 60)).to_string(), 300);
                if field.is_empty() { problem } else { format!("`{field}`: {problem}") }
            };
            let problems: Vec<_> = validator.iter_errors(&arguments).take(MAX_PROBLEMS).map(describe).collect();
            if !problems.is_empty() {
                bail!("Invalid arguments: {}. {}", problems.join("; "), self.usage());
            }
        }
        Ok(arguments)
    }

    fn usage(&self) -> String {
        format!("{} takes a JSON object with {}.", self.tool.name, self.tool.signature())
    }
}

fn drop_optional_nulls(value: &mut Value, schema: &Value) {
    match value {
        Value::Object(fields) => {
            let is_required =
                |key: &str| schema["required"].as_array().is_some_and(|keys| keys.iter().any(|own| own == key));
            fields.retain(|key, field| !field.is_null() || is_required(key));
            fields.iter_mut().for_each(|(key, field)| drop_optional_nulls(field, &schema["properties"][key]));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| drop_optional_nulls(item, &schema["items"])),
        _ => {}
    }
}
