//! Talks to models.

mod body;
mod catalogue;
mod chat;
mod complaint;
mod endpoint;
mod failure;
mod interface;
pub(crate) mod login;
mod messages;
mod remote;
mod responses;
mod schema;
mod script;
mod target;
#[cfg(test)]
mod tests;
mod vendor;
mod wire;
mod workaround;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
pub use catalogue::{ModelSettings, listed_models};
pub use interface::{Provider, TextStream};
pub use login::{ChatGpt, Credentials, SignIn};
use tidecell_core::error::UsageError;
pub use vendor::{VENDORS, Vendor, VendorSettings};

/// The provider of `model`, which is `PROVIDER/NAME`.
pub fn connect(
    model: &str,
    base_url: Option<&str>,
    providers: &BTreeMap<String, VendorSettings>,
    models: &BTreeMap<String, ModelSettings>,
    credentials: Option<&Credentials>,
) -> Result<Arc<dyn Provider>> {
    let (provider, name) = model
        .split_once('/')
        .filter(|(_, name)| !name.is_empty())
        .unwrap_or_default();
    let configured = catalogue::configured(model, models);
    if provider == "script" {
        let script = script::Script::load(name, configured.model(model))?;
        return Ok(Arc::new(script));
    }
    let vendor = match Vendor::named(provider) {
        Some(vendor) => vendor,
        None if providers.contains_key(provider) => &vendor::UNKNOWN,
        None => return Err(unknown_model(model, providers).into()),
    };
    let settings = providers.get(provider).cloned().unwrap_or_default();
    let endpoint = endpoint::Endpoint::new(provider, vendor, &settings, base_url, credentials)?;
    let remote = remote::Remote::new(endpoint, name, &settings, configured, base_url.is_some())?;
    Ok(Arc::new(remote))
}

fn unknown_model(model: &str, providers: &BTreeMap<String, VendorSettings>) -> UsageError {
    let defined = providers
        .keys()
        .map(String::as_str)
        .filter(|name| Vendor::named(name).is_none());
    let names: Vec<_> = VENDORS.iter().map(Vendor::name).chain(defined).collect();
    let names = names.join(", ");
    UsageError::new(format!(
        "`{model}` is not a model. Write PROVIDER/NAME, with one of {names} or script"
    ))
}

#[cfg(test)]
#[path = "../../../tests/fuzz/harness.rs"]
mod fuzz;
