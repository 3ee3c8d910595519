//! What is known about models: `catalogue.jsonl`, which `refresh_catalogue.py` writes, and the
//! config file.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value};
use tidecell_core::event::{Effort, Model, Prices};

/// Each line starts with its name, so that start-up parses only one.
const LINES: &str = include_str!("catalogue.jsonl");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelSettings {
    pub context_window: Option<u64>,
    pub max_output: Option<u64>,
    pub images: Option<bool>,
    pub efforts: Option<Vec<Effort>>,
    pub prices: Option<Prices>,
    pub apply_patch: Option<bool>,
}

impl ModelSettings {
    pub(super) fn model(&self, name: &str) -> Model {
        Model {
            context_window: self.context_window,
            prices: self.prices,
            ..Model::new(name)
        }
    }

    /// With `other` where this says nothing.
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            context_window: self.context_window.or(other.context_window),
            max_output: self.max_output.or(other.max_output),
            images: self.images.or(other.images),
            efforts: self.efforts.or(other.efforts),
            prices: self.prices.or(other.prices),
            apply_patch: self.apply_patch.or(other.apply_patch),
        }
    }
}

fn name_of(line: &str) -> &str {
    line.split('"').nth(3).unwrap_or_default()
}

pub fn listed_models() -> impl Iterator<Item = &'static str> {
    LINES.lines().map(name_of)
}

pub(super) fn listed(model: &str) -> Result<ModelSettings> {
    let Some(line) = LINES.lines().find(|line| name_of(line) == model) else {
        return Ok(ModelSettings::default());
    };
    let mut fields: Map<String, Value> = serde_json::from_str(line)?;
    fields.remove("name");
    Ok(serde_json::from_value(fields.into())?)
}

pub(super) fn configured(model: &str, models: &BTreeMap<String, ModelSettings>) -> ModelSettings {
    models.get(model).cloned().unwrap_or_default()
}
