//! The grants that the user has given: listing them, storing one, and taking one back.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tidecell_core::event::Answer;
use tidecell_core::grant::Grant;
use tidecell_plugin::config::Config;

use super::options::{PluginGrant, ToolboxOptions};
use super::toolbox::{Registry, Toolbox};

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
    /// Where it holds.
    pub scope: GrantScope,
}

/// Where a [`GivenGrant`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum GrantScope {
    /// In this toolbox.
    Session,
    /// In this project, as the user has stored.
    Project,
    /// In this project, as its trusted `.tidecell/config.toml` asks.
    ProjectFile,
    /// In every project.
    Everywhere,
}

pub(super) fn given_grants(toolbox: &Toolbox) -> Vec<GivenGrant> {
    let mut given: Vec<GivenGrant> = Vec::new();
    let mut add = |plugin: Option<&str>, grant: &Grant, scope| {
        if !given
            .iter()
            .any(|other| other.plugin.as_deref() == plugin && other.grant == *grant)
        {
            given.push(GivenGrant {
                plugin: plugin.map(String::from),
                grant: grant.clone(),
                is_stored: scope != GrantScope::Session,
                scope,
            });
        }
    };
    // An answer may have been stored since the toolbox was built.
    let config = Config::load(toolbox.home());
    let config = config.as_ref().unwrap_or(&toolbox.options.user_config);
    for grant in &config.allow {
        add(None, grant, GrantScope::Everywhere);
    }
    for (name, settings) in &config.plugins {
        for grant in &settings.allow {
            add(Some(name), grant, GrantScope::Everywhere);
        }
    }
    for plugin in toolbox.plugins().filter(|plugin| !plugin.is_builtin()) {
        let stored = toolbox
            .registry
            .installed
            .get(plugin.name())
            .unwrap_or_else(|_| plugin.clone());
        for grant in stored.grants() {
            add(Some(plugin.name()), grant, GrantScope::Everywhere);
        }
    }
    let project = &toolbox.registry.project;
    for (plugin, grant) in project.trusted_grants() {
        add(plugin, grant, GrantScope::ProjectFile);
    }
    for (plugin, grant) in project.stored_grants(config) {
        add(plugin.as_deref(), &grant, GrantScope::Project);
    }
    for (plugin, grant) in toolbox.current_options().passing_grants() {
        add(plugin.as_deref(), grant, GrantScope::Session);
    }
    given
}

/// Keeps a grant for later runs, as `answer` asks.
pub(crate) fn store(toolbox: &Toolbox, plugin: &str, grant: &Grant, answer: Answer) -> Result<()> {
    let Registry {
        installed, project, ..
    } = &*toolbox.registry;
    let is_builtin = toolbox
        .plugins()
        .any(|known| known.name() == plugin && known.is_builtin());
    match answer {
        Answer::Always if is_builtin => project.save_grant(None, grant),
        Answer::Always => project.save_grant(Some(installed.get(plugin)?.name()), grant),
        Answer::Everywhere if is_builtin => Config::save_grant(toolbox.home(), grant),
        Answer::Everywhere => installed
            .change(plugin, |plugin| {
                plugin.grant(grant.clone());
                Ok(())
            })
            .map(drop),
        _ => Ok(()),
    }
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

    Config::remove_grant(
        toolbox.home(),
        toolbox.registry.project.root(),
        plugin,
        grant,
    )?;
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
            .user_config
            .plugins
            .get_mut(name)
            .map(|settings| &mut settings.allow),
        None => Some(&mut options.user_config.allow),
    };
    if let Some(grants) = configured {
        grants.retain(|other| other != grant);
    }
    if let Some(project) = &mut options.project {
        project.drop_grant(plugin, grant);
    }
    let revoked: PluginGrant = (plugin.map(String::from), grant.clone());
    options.grants.retain(|other| *other != revoked);
    options.session_grants.retain(|other| *other != revoked);
    Ok(options)
}
