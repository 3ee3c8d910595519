//! Decides which tools there are, and what each may do. It compiles and runs nothing.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};

use super::{Loaded, Registered, Registry, Toolbox, job, skills};
use crate::config::PluginSettings;
use crate::grant::Permission;
use crate::plugin::{Plugin, Plugins, builtin, check_name, same_name};
use crate::sandbox::{Access, Ground, Limit, Limits, Sandbox, Scrubber, Secret};
use crate::{Config, Grant, Home, UsageError, Vendor};

/// Builds a [`Toolbox`].
pub struct ToolboxBuilder {
    home: Home,
    config: Config,
    workspace: PathBuf,
    has_builtins: bool,
    has_installed: bool,
    added: Vec<Plugin>,
    /// With the plugin's name, unless they are for the built-in tools.
    grants: Vec<(Option<String>, Grant)>,
    limits: Limits,
    disabled: Vec<String>,
    read_only: bool,
    unconfined: bool,
}

impl ToolboxBuilder {
    pub(super) fn new(home: &Home, config: &Config, workspace: &Path) -> Self {
        Self {
            home: home.clone(),
            config: config.clone(),
            workspace: workspace.into(),
            has_builtins: true,
            has_installed: true,
            added: Vec::new(),
            grants: Vec::new(),
            limits: Limits::default(),
            disabled: Vec::new(),
            read_only: false,
            unconfined: false,
        }
    }

    /// Whether to include the built-in tools.
    pub fn builtins(mut self, included: bool) -> Self {
        self.has_builtins = included;
        self
    }

    /// Whether to include the installed plugins.
    pub fn installed(mut self, included: bool) -> Self {
        self.has_installed = included;
        self
    }

    /// Adds a plugin that need not be installed, with the grants that it has.
    pub fn plugin(mut self, plugin: Plugin) -> Self {
        self.added.push(plugin);
        self
    }

    /// Adds a grant for the built-in tools.
    pub fn allow(mut self, grant: Grant) -> Self {
        self.grants.push((None, grant));
        self
    }

    /// Adds a grant for one plugin.
    pub fn allow_plugin(mut self, plugin: impl Into<String>, grant: Grant) -> Self {
        self.grants.push((Some(plugin.into()), grant));
        self
    }

    /// Sets a limit for every plugin, over the config file's.
    pub fn limit(mut self, limit: Limit, value: f64) -> Self {
        self.limits = self.limits.with(limit, value);
        self
    }

    /// Leaves a tool out.
    pub fn disable(mut self, tool: impl Into<String>) -> Self {
        self.disabled.push(tool.into());
        self
    }

    /// Whether no tool may change any file.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    /// Whether the built-in tools get the whole machine. It is meant for disposable containers.
    pub fn unconfined(mut self, unconfined: bool) -> Self {
        self.unconfined = unconfined;
        self
    }

    /// Fails if something that was asked for here cannot be done. What is merely stored becomes a
    /// [warning](Toolbox::warnings) instead.
    pub fn build(mut self) -> Result<Toolbox> {
        if self.read_only && self.unconfined {
            bail!(UsageError::new(
                "nothing keeps an unconfined command from writing. Use --read-only or --unconfined, not both"
            ));
        }
        let mut warnings = Vec::new();
        let plugins = self.gather(&mut warnings)?;
        let ground = Arc::new(self.ground(&plugins)?);
        let skills = if self.has_builtins { skills::find(&ground, &mut warnings) } else { Vec::new() };

        let mut loaded = Vec::new();
        let mut tools: Vec<Registered> = Vec::new();
        for plugin in plugins {
            let access = self.access(&plugin, &ground, &skills, &mut warnings)?;
            let has_net = self
                .stored_grants(&plugin)
                .chain(self.given_grants(&plugin))
                .any(|grant| matches!(grant.0, Permission::Net(_)));
            let own = Arc::new(Loaded { plugin, access: Mutex::new(Arc::new(access)), program: Default::default() });
            for export in &own.plugin.manifest.tools {
                let tool = own.plugin.tool(export);
                let is_offered = match &*tool.name {
                    "fetch" => has_net,
                    "skill" => !skills.is_empty(),
                    _ => true,
                };
                tools.push(Registered {
                    tool,
                    component: Some((own.clone(), export.clone())),
                    is_offered,
                    validator: Default::default(),
                });
            }
            loaded.push(own);
        }
        tools.extend(self.has_builtins.then(|| Registered {
            tool: job::tool(),
            component: None,
            is_offered: true,
            validator: Default::default(),
        }));

        let is_named = |name: &String, registered: &Registered| same_name(name, &registered.tool.name);
        if let Some(unknown) = self.disabled.iter().find(|name| !tools.iter().any(|tool| is_named(name, tool))) {
            bail!(UsageError::new(format!("there is no tool `{unknown}` to disable. `tidecell tools` lists them")));
        }
        if self.has_builtins && self.has_installed {
            let unknown =
                self.config.disabled_tools.iter().filter(|name| !tools.iter().any(|tool| is_named(name, tool)));
            warnings.extend(
                unknown.map(|name| format!("disabled_tools in the config file names `{name}`, which is no tool")),
            );
        }
        tools.retain(|tool| !self.disabled.iter().chain(&self.config.disabled_tools).any(|name| is_named(name, tool)));
        warnings.sort();
        warnings.dedup();
        let sandbox = Sandbox::new(self.home.cache(), &self.config.host)?;
        let instructions = self.config.instructions;
        Ok(Toolbox(Arc::new(Registry {
            home: self.home,
            instructions,
            sandbox,
            ground,
            plugins: loaded,
            tools,
            skills,
            warnings,
        })))
    }

    fn gather(&mut self, warnings: &mut Vec<String>) -> Result<Vec<Plugin>> {
        let mut plugins = if self.has_builtins { builtin::all()? } else { Vec::new() };
        let installed = if self.has_installed { Plugins::new(&self.home, &self.config).list() } else { Vec::new() };
        for plugin in installed {
            match plugin.and_then(|plugin| plugin.check_present().map(|()| plugin)) {
                Ok(plugin) => plugins.push(plugin),
                Err(error) => warnings.push(format!("{error:#}")),
            }
        }
        if self.has_installed {
            let is_known = |name: &str| {
                builtin::has(name) || plugins.iter().chain(&self.added).any(|plugin| same_name(plugin.name(), name))
            };
            let unknown = self.config.plugins.keys().filter(|name| !is_known(name));
            warnings.extend(
                unknown.map(|name| format!("the config file has [plugins.{name}], and no such plugin is installed")),
            );
        }
        plugins.retain(|plugin| self.settings(plugin).is_none_or(|settings| settings.enabled != Some(false)));
        for plugin in std::mem::take(&mut self.added) {
            check_name(plugin.name(), "a plugin")?;
            if plugins.iter().any(|other| same_name(other.name(), plugin.name())) {
                bail!(UsageError::new(format!("there are two plugins named `{}`. Rename one", plugin.name())));
            }
            plugins.push(plugin);
        }
        let mut named = self.grants.iter().filter_map(|(name, _)| name.as_ref());
        if let Some(unknown) = named.find(|name| !plugins.iter().any(|plugin| same_name(plugin.name(), name))) {
            bail!(UsageError::new(format!(
                "--allow names `{unknown}`, and no such plugin is enabled. See `tidecell plugin list`"
            )));
        }
        Ok(plugins)
    }

    fn settings(&self, plugin: &Plugin) -> Option<&PluginSettings> {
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

    /// One plugin's secret is scrubbed from what all of them say, as another might find it in a file.
    fn ground(&self, plugins: &[Plugin]) -> Result<Ground> {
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

    fn access(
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
