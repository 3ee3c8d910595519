//! Checks a call's arguments before anything runs, and says how to mend them.

use std::sync::OnceLock;

use anyhow::{Result, anyhow, bail};
use jsonschema::error::ValidationErrorKind;
use jsonschema::{ValidationError, Validator};
use serde_json::Value;
use tidecell_core::event::Tool;
use tidecell_core::event::text::one_line;

use super::forgive::{self, Corrections};
use super::schema_cost::count_steps;

const MAX_PROBLEMS: usize = 5;
/// The validator collects an error for each step before it gives the first, and each may copy the
/// arguments.
const MAX_ERROR_BYTES: usize = 64 << 20;
const ERROR_OVERHEAD_BYTES: usize = 1 << 10;

#[derive(Default)]
pub(crate) struct ArgumentChecker(OnceLock<Option<Validator>>);

impl ArgumentChecker {
    /// Gives the arguments as they were meant, and what that did to their keys.
    pub fn check(&self, tool: &Tool, json: &str) -> Result<(Value, Corrections)> {
        let Tool {
            name,
            input_schema: schema,
            ..
        } = tool;
        let usage = || format!("{name} takes a JSON object with {}.", tool.signature());
        let mut arguments: Value = serde_json::from_str(json)
            .map_err(|error| anyhow!("The arguments are not valid JSON: {error}. {}", usage()))?;
        let Some(validator) = self
            .0
            .get_or_init(|| jsonschema::validator_for(schema).ok())
        else {
            bail!("The stored schema of {name} is not valid. Install its plugin again.");
        };
        let mut corrections = Corrections::default();
        forgive::correct(&mut arguments, schema, &mut corrections);
        let Some(steps) = count_steps(schema, &arguments) else {
            bail!(
                "Checking these arguments against the schema of {name} would take too long. Make \
                 them smaller or flatter."
            );
        };
        if validator.is_valid(&arguments) {
            return Ok((arguments, corrections));
        }
        match problems(validator, &arguments, steps, json.len()) {
            Some(problems) => bail!("Invalid arguments: {problems}. {}", usage()),
            None => bail!("Invalid arguments. {}", usage()),
        }
    }
}

/// The first few ways in which a value of so many bytes misses its schema. `None` if finding them
/// would take too much memory.
pub(crate) fn problems(
    validator: &Validator,
    value: &Value,
    steps: usize,
    bytes: usize,
) -> Option<String> {
    if steps.saturating_mul(bytes + ERROR_OVERHEAD_BYTES) > MAX_ERROR_BYTES {
        return None;
    }
    let errors = validator.iter_errors(value).take(MAX_PROBLEMS);
    let problems: Vec<_> = errors.map(|error| describe(&error)).collect();
    Some(problems.join("; "))
}

fn describe(error: &ValidationError) -> String {
    // Of several alternatives, the one that got furthest is the one that was meant.
    if let ValidationErrorKind::AnyOf { context } = error.kind()
        && let Some(inner) = context
            .iter()
            .flatten()
            .max_by_key(|inner| inner.instance_path().as_str().len())
        && inner.instance_path().as_str().len() > error.instance_path().as_str().len()
    {
        return describe(inner);
    }
    let field = error
        .instance_path()
        .as_str()
        .trim_start_matches('/')
        .replace('/', ".");
    let problem = one_line(
        &error
            .masked_with(one_line(&error.instance().to_string(), 60))
            .to_string(),
        300,
    );
    if field.is_empty() {
        problem
    } else {
        format!("`{field}`: {problem}")
    }
}
