//! What each plugin may do: its grants and limits from the store, the config file and the options.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::recipe::Recipe;
use super::skills::Skill;
use super::workers::SECRET_VARIABLES;
use crate::error::UsageError;
use crate::event::{Mode, OfferedWith};
use crate::grant::{Grant, Permission};
use crate::plugin::{Plugin, same_name};
use crate::sandbox::policy::{BasePolicy, EnvSecrets, Hidden, Policy, Scrubber, Secret};
use crate::temp::LazyTempFolder;

/// A plugin or a host's source, as far as grants go.
#[derive(Clone, Copy)]
pub(super) struct Grantee<'a> {
    name: &'a str,
    plugin: Option<&'a Plugin>,
}

impl<'a> Grantee<'a> {
    pub fn plugin(plugin: &'a Plugin) -> Self {
        Self { name: plugin.name(), plugin: Some(plugin) }
    }

    pub fn host(name: &'a str) -> Self {
        Self { name, plugin: None }
    }

    fn is_builtin(self) -> bool {
        self.plugin.is_some_and(Plugin::is_builtin)
    }

    fn own_grants(self) -> &'a [Grant] {
        self.plugin.map_or(&[], Plugin::grants)
    }

    fn loads_skills(self) -> bool {
        let mut exports = self.plugin.iter().flat_map(|plugin| &plugin.manifest.tools);
        exports.any(|export| export.tool.traits.offered_with == Some(OfferedWith::Skills))
    }

    fn stored_grants(self, recipe: &Recipe) -> Vec<Grant> {
        let mut grants = self.own_grants().to_vec();
        if self.is_builtin() {
            grants.extend_from_slice(&recipe.config.allow);
        }
        if let Some(settings) = recipe.settings(self.name) {
            grants.extend_from_slice(&settings.allow);
        }
        grants
    }

    fn kept_secrets(self, recipe: &Recipe) -> BTreeMap<String, String> {
        let server = self.plugin.and_then(Plugin::server);
        server.map(|server| server.secrets(&recipe.home, self.name)).unwrap_or_default()
    }

    fn given_grants(self, recipe: &Recipe) -> impl Iterator<Item = &Grant> {
        let applies = move |name: &Option<String>| match name {
            Some(name) => same_name(name, self.name),
            None => self.is_builtin(),
        };
        recipe.grants.iter().filter(move |(name, _)| applies(name)).map(|(_, grant)| grant)
    }
}

fn usage(error: anyhow::Error) -> UsageError {
    UsageError::new(format!("{error:#}"))
}

/// One plugin's secret is scrubbed from what all of them say, as another might find it in a file.
pub(super) fn base_policy<'a>(recipe: &Recipe, grantees: impl Iterator<Item = Grantee<'a>>) -> Result<BasePolicy> {
    let mut secrets = Vec::new();
    for grantee in grantees {
        let kept = grantee.kept_secrets(recipe);
        secrets.extend(grantee.stored_grants(recipe).iter().filter_map(|grant| Secret::of(grant, &kept)));
        secrets.extend(grantee.given_grants(recipe).filter_map(|grant| Secret::of(grant, &kept)));
    }
    let mut base = BasePolicy::new(&recipe.workspace, &recipe.home).map_err(usage)?;
    base.read_only = recipe.read_only || recipe.mode == Mode::Plan;
    base.leaves_running = recipe.leaves_running;
    let hidden = [&recipe.config.hide[..], &recipe.hidden].concat();
    base.hidden = Hidden::new(&hidden, &base.workspace, base.user_home.as_deref()).map_err(usage)?;
    base.secrets = EnvSecrets::new(Scrubber::new(&secrets)?);
    base.secrets.add_keys(recipe.config.keys());
    let project = base.project().to_owned();
    if !recipe.config.show_env_secrets && project.parent().is_some() {
        base.secrets.add_project(&project, &recipe.home, base.check_grantable(&project).is_ok());
    }
    base.hidden_variables =
        recipe.config.key_variables().chain(secrets.into_iter().map(|secret| secret.name)).collect();
    if recipe.workers.is_some() {
        base.hidden_variables.extend(SECRET_VARIABLES.map(String::from));
    }
    Ok(base)
}

pub(super) fn policy(
    recipe: &Recipe,
    grantee: Grantee,
    base: &Arc<BasePolicy>,
    tmp: Arc<LazyTempFolder>,
    skills: &[Skill],
    warnings: &mut Vec<String>,
) -> Result<Policy> {
    let mut limits = recipe.config.limits.clone();
    if let Some(settings) = recipe.settings(grantee.name) {
        limits = limits.overridden_by(&settings.limits);
    }
    let mut policy = Policy::new(grantee.name, base.clone(), limits.overridden_by(&recipe.limits), tmp);
    let mut stored = grantee.stored_grants(recipe);
    policy.kept_secrets = grantee.kept_secrets(recipe);
    if let Some(plugin) = grantee.plugin.filter(|plugin| !plugin.is_builtin()) {
        policy.add_data(recipe.home.plugin_data(grantee.name));
        policy.keeps_state = plugin.keeps_state();
        if let Some(server) = plugin.server() {
            server.furnish(&mut policy);
        }
    }
    policy.add_settings(&recipe.variables(grantee.name));
    if grantee.is_builtin() {
        policy.is_builtin = true;
        if recipe.unconfined && !base.read_only {
            policy.unconfine();
        } else {
            policy.add_builtin_paths();
        }
        stored.extend(skills.iter().filter_map(|skill| skill.grant(&base.workspace)));
        if grantee.loads_skills() {
            policy.variables.extend(skills.iter().map(Skill::variable));
        }
    }
    // For `~`. A plugin that runs commands would pass it on to them.
    if grantee.is_builtin()
        && !grantee.own_grants().contains(&Grant(Permission::Process))
        && let Some(home) = &base.user_home
    {
        policy.variables.push(("TIDECELL_USER_HOME".into(), home.to_string_lossy().into()));
    }
    let mut given: Vec<_> = grantee.given_grants(recipe).cloned().collect();
    if grantee.plugin.is_some_and(|plugin| recipe.workers_for(plugin).is_some())
        && !stored.iter().chain(&given).any(Grant::is_local)
    {
        // Their values are the worker's, and need not be set here.
        let is_unset = |grant: &mut Grant| {
            matches!(grant.0, Permission::Secret { .. }) && Secret::of(grant, &BTreeMap::new()).is_none()
        };
        policy.grants.extend(stored.extract_if(.., is_unset).chain(given.extract_if(.., is_unset)));
    }
    for grant in &given {
        policy.allow(grant).map_err(usage)?;
    }
    for grant in &stored {
        if !grantee.is_builtin() {
            let trouble = policy.allow_stored(grant).err().map(|error| format!("{}: {error:#}", grantee.name));
            policy.troubles.extend(trouble);
            continue;
        }
        let Err(error) = policy.allow(grant) else { continue };
        warnings.push(if grantee.own_grants().contains(grant) {
            let why = error.root_cause();
            format!("the tools cannot use this folder, as {why}. Work in a project's folder, or name one with -C")
        } else {
            format!("{error:#}")
        });
    }
    Ok(policy)
}
