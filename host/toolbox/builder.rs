//! Decides which tools there are. It compiles and runs nothing.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};

use super::{Loaded, Registered, Registry, Toolbox, job, skills};
use crate::plugin::{Plugin, Plugins, builtin, check_name, fold_name, same_name};
use crate::sandbox::{Limit, Limits, Sandbox};
use crate::{Config, Grant, Home, UsageError};

/// Builds a [`Toolbox`].
#[derive(Clone)]
pub struct ToolboxBuilder {
    pub(super) home: Home,
    pub(super) config: Config,
    pub(super) workspace: PathBuf,
    has_builtins: bool,
    has_installed: bool,
    added: Vec<Plugin>,
    /// With the plugin's name, unless they are for the built-in tools.
    pub(super) grants: Vec<(Option<String>, Grant)>,
    pub(super) limits: Limits,
    disabled: Vec<String>,
    pub(super) read_only: bool,
    pub(super) unconfined: bool,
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
    pub fn build(self) -> Result<Toolbox> {
        if self.read_only && self.unconfined {
            bail!(UsageError::new(
                "nothing keeps an unconfined command from writing. Use --read-only or --unconfined, not both"
            ));
        }
        self.assemble(None)
    }

    /// `older` is what it replaces.
    pub(super) fn assemble(self, older: Option<&Registry>) -> Result<Toolbox> {
        let installed = Plugins::new(&self.home, &self.config);
        let revision = installed.revision();
        let mut warnings = Vec::new();
        let plugins = self.gather(&installed, &mut warnings)?;
        let ground = Arc::new(self.ground(&plugins)?);
        let skills = if self.has_builtins { skills::find(&ground, &mut warnings) } else { Vec::new() };

        let mut loaded = Vec::new();
        let mut tools = Vec::new();
        for plugin in plugins {
            let mut access = self.access(&plugin, &ground, &skills, &mut warnings)?;
            let is_unchanged = |old: &&Arc<Loaded>| {
                (old.plugin.name(), old.plugin.sha256(), old.plugin.grants())
                    == (plugin.name(), plugin.sha256(), plugin.grants())
            };
            if let Some(old) = older.and_then(|older| older.plugins.iter().find(is_unchanged)) {
                access.take_over_from(&old.access());
            }
            let own = Arc::new(Loaded { plugin, access: Mutex::new(Arc::new(access)), program: Default::default() });
            tools.extend(own.plugin.manifest.tools.iter().map(|export| {
                let tool = own.plugin.tool(export);
                let is_offered = match &*tool.name {
                    "fetch" => self.has_net(&own.plugin),
                    "skill" => !skills.is_empty(),
                    _ => true,
                };
                let component = Some((own.clone(), export.clone()));
                Registered { tool, component, is_offered, validator: Default::default() }
            }));
            loaded.push(own);
        }
        tools.extend(self.has_builtins.then(|| Registered {
            tool: job::tool(),
            component: None,
            is_offered: true,
            validator: Default::default(),
        }));

        let mut misnamed = self.misnamed(&loaded, &tools);
        if older.is_none() && !misnamed.is_empty() {
            bail!(UsageError::new(misnamed.remove(0)));
        }
        warnings.extend(misnamed);
        if self.has_builtins && self.has_installed {
            let unknown = self.config.disabled_tools.iter().filter(|name| !has_tool(&tools, name));
            warnings.extend(
                unknown.map(|name| format!("disabled_tools in the config file names `{name}`, which is no tool")),
            );
        }
        let disabled = || self.disabled.iter().chain(&self.config.disabled_tools);
        tools.retain(|own| !disabled().any(|name| same_name(name, &own.tool.name)));
        warnings.sort();
        warnings.dedup();

        let index = tools.iter().enumerate().rev().map(|(at, own)| (fold_name(&own.tool.name), at)).collect();
        let sandbox = match older {
            Some(older) => older.sandbox.clone(),
            None => Arc::new(Sandbox::new(self.home.cache(), &self.config.host)?),
        };
        let registry = Registry {
            recipe: self,
            installed,
            revision,
            sandbox,
            ground,
            plugins: loaded,
            tools,
            index,
            skills,
            warnings,
        };
        Ok(Toolbox(Arc::new(registry)))
    }

    fn gather(&self, installed: &Plugins, warnings: &mut Vec<String>) -> Result<Vec<Plugin>> {
        let mut plugins = if self.has_builtins { builtin::all()? } else { Vec::new() };
        if self.has_installed {
            for plugin in installed.list() {
                match plugin.and_then(|plugin| plugin.check_present().map(|()| plugin)) {
                    Ok(plugin) => plugins.push(plugin),
                    Err(error) => warnings.push(format!("{error:#}")),
                }
            }
            let is_known = |name: &str| {
                builtin::has(name) || plugins.iter().chain(&self.added).any(|plugin| same_name(plugin.name(), name))
            };
            let unknown = self.config.plugins.keys().filter(|name| !is_known(name));
            warnings.extend(
                unknown.map(|name| format!("the config file has [plugins.{name}], and no such plugin is installed")),
            );
        }
        plugins.retain(|plugin| self.settings(plugin).is_none_or(|settings| settings.enabled != Some(false)));
        for plugin in &self.added {
            check_name(plugin.name(), "a plugin")?;
            if plugins.iter().any(|other| same_name(other.name(), plugin.name())) {
                bail!(UsageError::new(format!("there are two plugins named `{}`. Rename one", plugin.name())));
            }
            plugins.push(plugin.clone());
        }
        Ok(plugins)
    }

    /// What the options name that is not there.
    fn misnamed(&self, plugins: &[Arc<Loaded>], tools: &[Registered]) -> Vec<String> {
        let allowed = self.grants.iter().filter_map(|(name, _)| name.as_ref());
        let allowed = allowed.filter(|name| !plugins.iter().any(|own| same_name(own.plugin.name(), name)));
        let disabled = self.disabled.iter().filter(|name| !has_tool(tools, name));
        allowed
            .map(|name| format!("--allow names `{name}`, and no such plugin is enabled. See `tidecell plugin list`"))
            .chain(disabled.map(|name| format!("there is no tool `{name}` to disable. `tidecell tools` lists them")))
            .collect()
    }
}

fn has_tool(tools: &[Registered], name: &str) -> bool {
    tools.iter().any(|own| same_name(&own.tool.name, name))
}
