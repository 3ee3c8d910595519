//! The grants that the user has given: listing them, storing one, and taking one back.

use anyhow::{Result, ensure};
use tidecell_core::grant::Grant;
use tidecell_plugin::config::Config;

use super::options::{PluginGrant, ToolboxOptions};
use super::toolbox::Toolbox;

/// A grant that the user has given.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GivenGrant {
    /// `None` for the built-in tools, which share theirs.
    pub plugin: Option<String>,
    /// What it allows.
    pub grant: Grant,
    /// Whether later runs have it too.
    pub is_stored: bool,
}

pub(super) fn given_grants(toolbox: &Toolbox) -> Vec<GivenGrant> {
    let mut given: Vec<GivenGrant> = Vec::new();
    let mut add = |plugin: Option<&str>, grant: &Grant, is_stored| {
        if !given
            .iter()
            .any(|other| other.plugin.as_deref() == plugin && other.grant == *grant)
        {
            given.push(GivenGrant {
                plugin: plugin.map(String::from),
                grant: grant.clone(),
                is_stored,
            });
        }
    };
    // An answer may have been stored since the toolbox was built.
    let config = Config::load(toolbox.home()).unwrap_or_else(|_| toolbox.config().clone());
    for grant in &config.allow {
        add(None, grant, true);
    }
    for (name, settings) in &config.plugins {
        for grant in &settings.allow {
            add(Some(name), grant, true);
        }
    }
    for plugin in toolbox.plugins().filter(|plugin| !plugin.is_builtin()) {
        let stored = toolbox
            .registry
            .installed
            .get(plugin.name())
            .unwrap_or_else(|_| plugin.clone());
        for grant in stored.grants() {
            add(Some(plugin.name()), grant, true);
        }
    }
    for (plugin, grant) in toolbox.current_options().passing_grants() {
        add(plugin.as_deref(), grant, false);
    }
    given
}

/// Keeps a grant for later runs: in the config file for a built-in plugin, and else with the
/// plugin.
pub(crate) fn store(toolbox: &Toolbox, plugin: &str, grant: &Grant) -> Result<()> {
    if toolbox
        .plugins()
        .any(|known| known.name() == plugin && known.is_builtin())
    {
        return Config::save_grant(toolbox.home(), grant);
    }
    toolbox.registry.installed.change(plugin, |plugin| {
        plugin.grant(grant.clone());
        Ok(())
    })?;
    Ok(())
}

/// Removes a grant from where it is stored, and gives the toolbox's options without it.
pub(super) fn revoke(
    toolbox: &Toolbox,
    plugin: Option<&str>,
    grant: &Grant,
) -> Result<ToolboxOptions> {
    let is_given = given_grants(toolbox)
        .iter()
        .any(|given| given.plugin.as_deref() == plugin && given.grant == *grant);
    ensure!(
        is_given,
        "{grant} has not been given to {}",
        plugin.unwrap_or("the built-in tools")
    );

    Config::remove_grant(toolbox.home(), plugin, grant)?;
    let installed = &toolbox.registry.installed;
    if let Some(name) = plugin
        && installed.get(name).is_ok_and(|plugin| !plugin.is_builtin())
    {
        installed.change(name, |plugin| {
            plugin.revoke(grant);
            Ok(())
        })?;
    }

    let mut options = toolbox.current_options();
    let configured = match plugin {
        Some(name) => options
            .config
            .plugins
            .get_mut(name)
            .map(|settings| &mut settings.allow),
        None => Some(&mut options.config.allow),
    };
    if let Some(grants) = configured {
        grants.retain(|other| other != grant);
    }
    let revoked: PluginGrant = (plugin.map(String::from), grant.clone());
    options.grants.retain(|other| *other != revoked);
    options.session_grants.retain(|other| *other != revoked);
    Ok(options)
}
