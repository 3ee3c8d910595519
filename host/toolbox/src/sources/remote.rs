//! How a plugin's calls leave this machine.

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;
use tidecell_plugin::Plugin;
use tidecell_policy::DATA_VARIABLE;

use super::outputs::Returned;
use super::source::ResolvedCall;
use crate::pipeline::context::CallContext;

/// Runs plugins' calls on other machines. `Workers` is the one that Tidecell has.
#[async_trait]
pub trait RemoteRunner: Send + Sync + 'static {
    /// The variables that hold its credentials, which no tool may see.
    fn secret_variables(&self) -> &[&str];

    /// Runs one call. `settings` are the plugin's, from the config file.
    async fn run(
        &self,
        plugin: &Plugin,
        settings: &BTreeMap<String, String>,
        call: &ResolvedCall,
        context: &CallContext,
    ) -> Result<Returned>;
}

/// Whether a plugin needs nothing of this machine, unless a grant gives it something.
pub(crate) fn can_run_remotely(plugin: &Plugin, settings: &BTreeMap<String, String>) -> bool {
    let names_data = settings.values().any(|value| value.contains(DATA_VARIABLE));
    !(plugin.is_builtin() || plugin.server().is_some() || plugin.keeps_state() || names_data)
}
