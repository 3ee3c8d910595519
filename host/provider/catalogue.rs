//! What is known about models: `catalogue.toml`, extended by the config file.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;

use crate::event::{Model, Prices};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ModelSettings {
    pub context_window: Option<u64>,
    pub max_output: Option<u64>,
    pub prices: Option<Prices>,
}

impl ModelSettings {
    pub(super) fn model(&self, name: &str) -> Model {
        Model { context_window: self.context_window, prices: self.prices, ..Model::new(name) }
    }
}

pub(crate) fn catalogue() -> Result<BTreeMap<String, ModelSettings>> {
    Ok(toml::from_str(include_str!("catalogue.toml"))?)
}

pub(super) fn lookup(model: &str, configured: &BTreeMap<String, ModelSettings>) -> Result<ModelSettings> {
    let listed = catalogue()?.remove(model).unwrap_or_default();
    let own = configured.get(model).cloned().unwrap_or_default();
    Ok(ModelSettings {
        context_window: own.context_window.or(listed.context_window),
        max_output: own.max_output.or(listed.max_output),
        prices: own.prices.or(listed.prices),
    })
}
