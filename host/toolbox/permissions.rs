//! What a user can change while a session runs: the mode, and the grants.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::assemble::assemble;
use super::recipe::{PluginGrant, Recipe};
use super::registry::Toolbox;
use crate::config::Config;
use crate::event::Mode;
use crate::grant::Grant;
use crate::plugin::Plugin;
use crate::sandbox::policy::git::linked_folder;
use crate::sync::lock;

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

impl Toolbox {
    /// How freely its tools change files.
    pub fn mode(&self) -> Mode {
        self.0.recipe.mode
    }

    /// The same tools and grants, in another mode.
    pub fn with_mode(&self, mode: Mode) -> Result<Self> {
        self.rebuild(Recipe { mode, ..self.0.recipe.clone() }, lock(&self.0.allowed).clone())
    }

    /// What the user has given in the config file, at a plugin's install, as an option or as an answer.
    pub fn given_grants(&self) -> Vec<GivenGrant> {
        let Recipe { home, config, grants, .. } = &self.0.recipe;
        // An answer may have been stored since.
        let config = Config::load(home).unwrap_or_else(|_| config.clone());
        let mut all: Vec<_> = config.allow.iter().map(|grant| (None, grant.clone(), true)).collect();
        for (name, settings) in &config.plugins {
            all.extend(settings.allow.iter().map(|grant| (Some(name.clone()), grant.clone(), true)));
        }
        for plugin in self.plugins().filter(|plugin| !plugin.is_builtin()) {
            let stored = self.0.installed.get(plugin.name()).unwrap_or_else(|_| plugin.clone());
            all.extend(stored.grants().iter().map(|grant| (Some(plugin.name().into()), grant.clone(), true)));
        }
        let passing = grants.iter().cloned().chain(lock(&self.0.allowed).clone());
        all.extend(passing.map(|(plugin, grant)| (plugin, grant, false)));

        let mut given: Vec<GivenGrant> = Vec::new();
        for (plugin, grant, is_stored) in all {
            if !given.iter().any(|other| other.plugin == plugin && other.grant == grant) {
                given.push(GivenGrant { plugin, grant, is_stored });
            }
        }
        given
    }

    /// The same tools without a given grant, which is also removed from where it is stored.
    /// Calls that are running keep it.
    pub fn revoke(&self, plugin: Option<&str>, grant: &Grant) -> Result<Self> {
        let is_it = |own: &Option<String>, other: &Grant| own.as_deref() == plugin && other == grant;
        let is_given = self.given_grants().iter().any(|given| is_it(&given.plugin, &given.grant));
        ensure!(is_given, "{grant} has not been given to {}", plugin.unwrap_or("the built-in tools"));

        let (mut recipe, mut allowed) = (self.0.recipe.clone(), lock(&self.0.allowed).clone());
        Config::remove_grant(&recipe.home, plugin, grant)?;
        let configured = match plugin {
            Some(name) => recipe.config.plugins.get_mut(name).map(|settings| &mut settings.allow),
            None => Some(&mut recipe.config.allow),
        };
        if let Some(grants) = configured {
            grants.retain(|other| other != grant);
        }
        if let Some(name) = plugin.filter(|name| self.0.installed.get(name).is_ok_and(|own| !own.is_builtin())) {
            let revoke = |plugin: &mut Plugin| {
                plugin.revoke(grant);
                Ok(())
            };
            self.0.installed.change(name, revoke)?;
        }
        recipe.grants.retain(|(own, other)| !is_it(own, other));
        allowed.retain(|(own, other)| !is_it(own, other));
        self.rebuild(recipe, allowed)
    }

    fn rebuild(&self, mut recipe: Recipe, allowed: Vec<PluginGrant>) -> Result<Self> {
        recipe.grants.extend(allowed);
        assemble(recipe, Some(&self.0))
    }

    /// The project, and its repository's folder if that is elsewhere. `None` if changes are not recorded.
    pub(crate) fn checkpointed_folders(&self) -> Option<(PathBuf, Option<PathBuf>)> {
        let (recipe, project) = (&self.0.recipe, self.0.base.project());
        let is_wanted = recipe.config.checkpoints != Some(false) && !recipe.read_only;
        let git = linked_folder(project).filter(|git| !git.starts_with(project));
        is_wanted.then(|| (project.into(), git))
    }

    pub(crate) fn writable_paths(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for policy in self.0.sources.iter().map(|source| source.policy()) {
            paths.extend(policy.host_paths().filter(|own| own.writable).map(|own| own.path.clone()));
        }
        paths.retain(|path| path.to_str().is_some());
        paths.sort();
        paths.dedup();
        paths
    }
}
