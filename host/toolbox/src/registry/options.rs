//! What a toolbox is built from. It is kept, so that the toolbox can be built again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tidecell_core::event::Mode;
use tidecell_core::grant::Grant;
use tidecell_core::home::Home;
use tidecell_core::limit::Limits;
use tidecell_plugin::config::{Config, PluginSettings};
use tidecell_plugin::{Plugin, Project, same_name};

use crate::sources::remote::{RemoteRunner, can_run_remotely};
use crate::sources::source::ToolSource;

/// With the plugin's name, unless it is for the built-in tools.
pub(crate) type PluginGrant = (Option<String>, Grant);

#[derive(Clone)]
pub(crate) struct ToolboxOptions {
    pub home: Home,
    pub user_config: Config,
    /// It is read once, so that no change to its files can widen a toolbox that is at work.
    pub project: Option<Project>,
    /// Those two together.
    pub config: Config,
    pub workspace: PathBuf,
    pub has_builtins: bool,
    pub has_installed: bool,
    pub plugins: Vec<Plugin>,
    pub sources: Vec<(String, Arc<dyn ToolSource>)>,
    pub grants: Vec<PluginGrant>,
    /// What `Toolbox::allow` had given before the toolbox was built again.
    pub session_grants: Vec<PluginGrant>,
    pub limits: Limits,
    pub disabled: Vec<String>,
    pub hidden: Vec<String>,
    pub leaves_running: bool,
    pub read_only: bool,
    pub unconfined: bool,
    pub mode: Mode,
    pub workers: Option<Arc<dyn RemoteRunner>>,
}

impl ToolboxOptions {
    pub fn new(home: &Home, config: &Config, workspace: &Path) -> Self {
        Self {
            home: home.clone(),
            user_config: config.clone(),
            project: None,
            config: config.clone(),
            workspace: workspace.into(),
            has_builtins: true,
            has_installed: true,
            plugins: Vec::new(),
            sources: Vec::new(),
            grants: Vec::new(),
            session_grants: Vec::new(),
            limits: Limits::default(),
            disabled: Vec::new(),
            hidden: Vec::new(),
            leaves_running: false,
            read_only: false,
            unconfined: false,
            mode: Mode::Work,
            workers: None,
        }
    }

    /// The grants that are not stored anywhere.
    pub fn passing_grants(&self) -> impl Iterator<Item = &PluginGrant> {
        self.grants.iter().chain(&self.session_grants)
    }

    /// The config file's `[plugins.NAME]`.
    pub fn settings(&self, plugin: &str) -> Option<&PluginSettings> {
        self.config
            .plugins
            .iter()
            .find(|(name, _)| same_name(name, plugin))
            .map(|(_, settings)| settings)
    }

    /// Its `settings` there.
    pub fn variables(&self, plugin: &str) -> BTreeMap<String, String> {
        self.settings(plugin)
            .map(|own| own.settings.clone())
            .unwrap_or_default()
    }

    /// Those that run a plugin's calls, unless it has a grant that keeps it here.
    pub fn workers_for(&self, plugin: &Plugin) -> Option<&Arc<dyn RemoteRunner>> {
        self.workers
            .as_ref()
            .filter(|_| can_run_remotely(plugin, &self.variables(plugin.name())))
    }

    pub fn is_enabled(&self, plugin: &str) -> bool {
        self.settings(plugin)
            .is_none_or(|settings| settings.enabled != Some(false))
    }
}
