//! What each plugin may do: its grants and limits from the store, the config file and the options.

use std::sync::Arc;

use anyhow::Result;

use super::{ToolboxBuilder, skills};
use crate::config::PluginSettings;
use crate::grant::Permission;
use crate::plugin::{Plugin, same_name};
use crate::sandbox::{Access, Ground, Limit, Limits, Scrubber, Secret};
use crate::{Grant, UsageError, Vendor};

impl ToolboxBuilder {
    pub(super) fn settings(&self, plugin: &Plugin) -> Option<&PluginSettings> {
        self.config.plugins.iter().find(|(name, _)| same_name(name, plugin.name())).map(|(_, settings)| settings)
    }

    fn stored_grants<'a>(&'a self, plugin: &'a Plugin) -> impl Iterator<Item = &'a Grant> {
        let shared = self.config.allow.iter().filter(|_| plugin.is_builtin());
        plugin
            .grants()
            .iter()
            .chain(shared)
            .chain(self.settings(plugin).into_iter().flat_map(|settings| &settings.allow))
    }

    fn given_grants<'a>(&'a self, plugin: &'a Plugin) -> impl Iterator<Item = &'a Grant> {
        let applies =
            |name: &Option<String>| name.as_ref().map_or(plugin.is_builtin(), |name| same_name(name, plugin.name()));
        self.grants.iter().filter(move |(name, _)| applies(name)).map(|(_, grant)| grant)
    }

    pub(super) fn has_net(&self, plugin: &Plugin) -> bool {
        self.stored_grants(plugin).chain(self.given_grants(plugin)).any(|grant| matches!(grant.0, Permission::Net(_)))
    }

    /// One plugin's secret is scrubbed from what all of them say, as another might find it in a file.
    pub(super) fn ground(&self, plugins: &[Plugin]) -> Result<Ground> {
        let grants = plugins.iter().flat_map(|plugin| self.stored_grants(plugin).chain(self.given_grants(plugin)));
        let secrets: Vec<_> = grants.filter_map(Secret::of).collect();
        let keys = Vendor::all().iter().map(|vendor| self.config.key_variable(vendor).to_owned());
        let mut ground =
            Ground::new(&self.workspace, &self.home).map_err(|error| UsageError::new(format!("{error:#}")))?;
        ground.read_only = self.read_only;
        ground.scrubber = Scrubber::new(&secrets)?;
        ground.hidden_variables = keys.chain(secrets.into_iter().map(|secret| secret.name)).collect();
        Ok(ground)
    }

    pub(super) fn access(
        &self,
        plugin: &Plugin,
        ground: &Arc<Ground>,
        skills: &[skills::Skill],
        warnings: &mut Vec<String>,
    ) -> Result<Access> {
        let mut limits = Limits::default();
        if plugin.is_builtin() && plugin.name() == "shell" {
            // Builds and servers run for hours, and the heartbeat lets the model end one that is stuck.
            limits = limits.with(Limit::TimeoutSeconds, 86_400.0).with(Limit::OutputMb, 1024.0);
        }
        let own = self.settings(plugin).map(|settings| &settings.limits);
        let limits = [Some(&self.config.limits), own, Some(&self.limits)]
            .into_iter()
            .flatten()
            .fold(limits, Limits::overridden_by);

        let mut access = Access::new(plugin.name(), ground.clone(), limits);
        access.is_builtin = plugin.is_builtin();
        if plugin.is_builtin() && self.unconfined {
            access.unconfine()?;
        }
        for grant in self.given_grants(plugin) {
            access.allow(grant).map_err(|error| UsageError::new(format!("{error:#}")))?;
        }
        let skills = if plugin.is_builtin() { skills } else { &[] };
        let skill_folders: Vec<_> = skills.iter().filter_map(|skill| skill.grant(&ground.workspace)).collect();
        for grant in self.stored_grants(plugin).chain(&skill_folders) {
            match access.allow(grant) {
                Ok(()) => {}
                Err(error) if plugin.is_builtin() && plugin.grants().contains(grant) => {
                    warnings.push(format!(
                        "the tools cannot use this folder, as {}. Work in a project's folder, or name one with -C",
                        error.root_cause()
                    ));
                }
                Err(error) if plugin.is_builtin() => warnings.push(format!("{error:#}")),
                Err(error) => warnings.push(format!("{}: {error:#}", plugin.name())),
            }
        }
        if plugin.name() == "files" {
            access.variables.extend(skills.iter().map(skills::Skill::variable));
        }
        Ok(access)
    }
}
