//! What each plugin may do: its grants and limits from the store, the config file and the options.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use tidecell_core::error::UsageError;
use tidecell_core::event::{Mode, OfferedWith};
use tidecell_core::grant::{Grant, Permission};
use tidecell_core::temp::LazyTempFolder;
use tidecell_plugin::agent_files::skills::Skill;
use tidecell_plugin::{Plugin, Project, same_name};
use tidecell_policy::{BasePolicy, EnvSecrets, Policy, Scrubber, Secret};

use super::options::ToolboxOptions;

/// A plugin or a host's source, as far as grants go.
#[derive(Clone, Copy)]
pub(crate) struct Grantee<'a> {
    name: &'a str,
    plugin: Option<&'a Plugin>,
}

impl<'a> Grantee<'a> {
    pub fn plugin(plugin: &'a Plugin) -> Self {
        Self {
            name: plugin.name(),
            plugin: Some(plugin),
        }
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

    fn stored_grants(self, options: &ToolboxOptions) -> Vec<Grant> {
        let mut grants = self.own_grants().to_vec();
        if self.is_builtin() {
            grants.extend_from_slice(&options.config.allow);
        }
        if let Some(settings) = options.settings(self.name) {
            grants.extend_from_slice(&settings.allow);
        }
        grants
    }

    fn kept_secrets(self, options: &ToolboxOptions) -> BTreeMap<String, String> {
        let server = self.plugin.and_then(Plugin::server);
        server
            .map(|server| server.secrets(&options.home, self.name))
            .unwrap_or_default()
    }

    fn given_grants(self, options: &ToolboxOptions) -> impl Iterator<Item = &Grant> {
        let applies = move |name: &Option<String>| match name {
            Some(name) => same_name(name, self.name),
            None => self.is_builtin(),
        };
        options
            .passing_grants()
            .filter(move |(name, _)| applies(name))
            .map(|(_, grant)| grant)
    }
}

pub(super) fn usage(error: anyhow::Error) -> UsageError {
    UsageError::new(format!("{error:#}"))
}

/// One plugin's secret is scrubbed from what all of them say, as another might find it in a file.
pub(crate) fn base_policy<'a>(
    options: &ToolboxOptions,
    project: &Project,
    grantees: impl Iterator<Item = Grantee<'a>>,
) -> Result<BasePolicy> {
    let mut secrets = Vec::new();
    for grantee in grantees {
        let kept = grantee.kept_secrets(options);
        let stored = grantee.stored_grants(options);
        for grant in stored.iter().chain(grantee.given_grants(options)) {
            secrets.extend(Secret::of(grant, &kept));
        }
    }
    let mut base = BasePolicy::new(&options.workspace, &options.home).map_err(usage)?;
    base.read_only = options.read_only || options.mode == Mode::Plan;
    base.leaves_running = options.leaves_running;
    let hidden = [&options.config.hide[..], &options.hidden].concat();
    base.hidden = project
        .hidden(&hidden, &base.workspace, &base)
        .map_err(usage)?;
    base.secrets = EnvSecrets::new(Scrubber::new(&secrets)?);
    base.secrets.add_keys(options.config.keys());
    let project = base.project().to_owned();
    if !options.config.show_env_secrets && project.parent().is_some() {
        let is_grantable = base.check_grantable(&project).is_ok();
        base.secrets
            .add_project(&project, &options.home, is_grantable);
    }
    base.hidden_variables = options
        .config
        .key_variables()
        .chain(secrets.into_iter().map(|secret| secret.name))
        .collect();
    if let Some(workers) = &options.workers {
        base.hidden_variables
            .extend(workers.secret_variables().iter().map(ToString::to_string));
    }
    Ok(base)
}

pub(crate) fn policy(
    options: &ToolboxOptions,
    grantee: Grantee,
    base: &Arc<BasePolicy>,
    tmp: Arc<LazyTempFolder>,
    skills: &[Skill],
    warnings: &mut Vec<String>,
) -> Result<Policy> {
    let mut limits = options.config.limits.clone();
    if let Some(settings) = options.settings(grantee.name) {
        limits = limits.overridden_by(&settings.limits);
    }
    let limits = limits.overridden_by(&options.limits);
    let mut policy = Policy::new(grantee.name, base.clone(), limits, tmp);
    let mut stored = grantee.stored_grants(options);
    policy.kept_secrets = grantee.kept_secrets(options);
    if let Some(plugin) = grantee.plugin
        && !plugin.is_builtin()
    {
        policy.add_data(options.home.plugin_data(grantee.name));
        policy.keeps_state = plugin.keeps_state();
        if let Some(server) = plugin.server() {
            server.add_to_policy(&mut policy);
        }
    }
    policy.add_settings(&options.variables(grantee.name));
    if grantee.is_builtin() {
        set_up_builtin(&mut policy, options, grantee, base, skills);
        for skill in skills {
            stored.extend(skill.grant(&base.workspace));
        }
    }

    let mut given: Vec<_> = grantee.given_grants(options).cloned().collect();
    let has_workers = grantee
        .plugin
        .is_some_and(|plugin| options.workers_for(plugin).is_some());
    if has_workers && !stored.iter().chain(&given).any(Grant::is_local) {
        // The values of these secrets are the worker's, and need not be set here.
        for grants in [&mut stored, &mut given] {
            policy
                .grants
                .extend(grants.extract_if(.., |grant| is_unset_secret(grant)));
        }
    }
    for grant in &given {
        policy.allow(grant).map_err(usage)?;
    }
    for grant in &stored {
        match policy.allow(grant) {
            Ok(()) => {}
            Err(error) if grantee.is_builtin() => {
                warnings.push(builtin_warning(grantee, grant, &error))
            }
            Err(error) => policy.troubles.push(format!("{}: {error:#}", grantee.name)),
        }
    }
    Ok(policy)
}

/// Adds the paths and the variables that only a built-in plugin gets.
fn set_up_builtin(
    policy: &mut Policy,
    options: &ToolboxOptions,
    grantee: Grantee,
    base: &BasePolicy,
    skills: &[Skill],
) {
    policy.is_builtin = true;
    if options.unconfined && !base.read_only {
        policy.unconfine();
    } else {
        policy.add_builtin_paths();
    }
    if grantee.loads_skills() {
        let for_model = skills.iter().filter(|skill| skill.is_for_model());
        policy.variables.extend(for_model.map(Skill::variable));
    }
    // The tools expand `~` with this. One that runs commands would pass it on to them.
    let runs_commands = grantee.own_grants().contains(&Grant(Permission::Process));
    if !runs_commands && let Some(home) = &base.user_home {
        policy
            .variables
            .push(("TIDECELL_USER_HOME".into(), home.to_string_lossy().into()));
    }
}

fn is_unset_secret(grant: &Grant) -> bool {
    matches!(grant.0, Permission::Secret { .. }) && Secret::of(grant, &BTreeMap::new()).is_none()
}

/// The warning about a stored grant that a built-in plugin cannot have.
fn builtin_warning(grantee: Grantee, grant: &Grant, error: &anyhow::Error) -> String {
    if !grantee.own_grants().contains(grant) {
        return format!("{error:#}");
    }
    let why = error.root_cause();
    format!(
        "the tools cannot use this folder, as {why}. Work in a project's folder, or name one with \
         -C"
    )
}
