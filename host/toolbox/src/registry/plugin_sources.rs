//! Makes each plugin's source. When a toolbox is built again, what has not changed goes on as it
//! is.

use std::sync::Arc;

use anyhow::Result;
use tidecell_core::temp::LazyTempFolder;
use tidecell_plugin::agent_files::skills::Skill;
use tidecell_plugin::{Loader, Plugin};
use tidecell_policy::{BasePolicy, Policy};
use tidecell_sandbox::capability::process::LazyConfiner;

use super::grants::{self, Grantee};
use super::options::ToolboxOptions;
use super::registered::RegisteredSource;
use super::toolbox::Toolbox;
use crate::pipeline::workspace::Workspace;
#[cfg(feature = "mcp")]
use crate::sources::server::ServerSource;
use crate::sources::wasm::{Remote, WasmSource};

pub(super) struct PluginSources<'a> {
    pub options: &'a ToolboxOptions,
    /// The toolbox that is being replaced.
    pub older: Option<&'a Toolbox>,
    pub base: &'a Arc<BasePolicy>,
    pub workspace: &'a Arc<Workspace>,
    pub skills: &'a [Skill],
    pub loader: Arc<Loader>,
    /// The built-in plugins share one `/tmp`.
    pub builtin_tmp: Option<Arc<LazyTempFolder>>,
}

impl PluginSources<'_> {
    pub fn make(
        &mut self,
        plugin: Plugin,
        warnings: &mut Vec<String>,
    ) -> Result<Arc<RegisteredSource>> {
        let kept = self.kept_from_older(&plugin);
        let (confiner, mut tmp) =
            kept.unwrap_or_else(|| (LazyConfiner::default(), Arc::new(LazyTempFolder::default())));
        if plugin.is_builtin() {
            tmp = self.builtin_tmp.get_or_insert(tmp).clone();
        }
        let policy = grants::policy(
            self.options,
            Grantee::plugin(&plugin),
            self.base,
            tmp,
            self.skills,
            warnings,
        )?;
        if let Some(running) = self.unchanged_server(&plugin, &policy) {
            return Ok(running);
        }
        #[cfg(feature = "mcp")]
        if let Some(server) = plugin.server().cloned() {
            let idle_seconds = self
                .options
                .settings(plugin.name())
                .and_then(|settings| settings.idle_seconds);
            let runner = Arc::new(ServerSource::new(plugin, server, &policy, idle_seconds));
            return Ok(RegisteredSource::new(runner, Arc::new(policy)));
        }
        Ok(RegisteredSource::new(
            Arc::new(self.wasm_source(plugin, confiner)),
            Arc::new(policy),
        ))
    }

    fn wasm_source(&self, plugin: Plugin, confiner: LazyConfiner) -> WasmSource {
        let remote = self.options.workers_for(&plugin).map(|runner| Remote {
            runner: runner.clone(),
            settings: self.options.variables(plugin.name()),
        });
        let source = WasmSource::new(
            plugin,
            confiner,
            self.loader.clone(),
            self.workspace.clone(),
        );
        source.with_remote(remote)
    }

    fn older_source(&self, is_same: impl Fn(&Plugin) -> bool) -> Option<&Arc<RegisteredSource>> {
        self.older
            .filter(|older| older.workspace() == self.base.workspace)?
            .registry
            .sources
            .iter()
            .find(|source| source.plugin().is_some_and(&is_same))
    }

    /// An unchanged plugin's commands keep their home, `/tmp` and network.
    fn kept_from_older(&self, plugin: &Plugin) -> Option<(LazyConfiner, Arc<LazyTempFolder>)> {
        // A read-only subagent could otherwise leave a script in the `/tmp` of its parent.
        if self.older?.options.read_only != self.options.read_only {
            return None;
        }
        let unchanged = self.older_source(|old| {
            old.name() == plugin.name()
                && old.sha256() == plugin.sha256()
                && old.grants() == plugin.grants()
        })?;
        Some((
            unchanged.runner.confiner()?.clone(),
            unchanged.policy().tmp.clone(),
        ))
    }

    /// A server goes on running, with its state, unless it or what it may do has changed.
    fn unchanged_server(&self, plugin: &Plugin, policy: &Policy) -> Option<Arc<RegisteredSource>> {
        let server = plugin.server()?;
        let source = self.older_source(|old| {
            old.name() == plugin.name()
                && old.version() == plugin.version()
                && old.sha256() == plugin.sha256()
                && old.server() == Some(server)
        })?;
        let old = source.policy();
        // One grant may cover another by its text and not on disk, where a link can lead elsewhere.
        let has_same_grants = old.grants.iter().all(|grant| policy.grants.contains(grant))
            && policy.grants.iter().all(|grant| old.grants.contains(grant));
        let is_unchanged = has_same_grants
            && old.base.read_only == policy.base.read_only
            && old.kept_secrets == policy.kept_secrets;
        is_unchanged.then(|| source.clone())
    }
}
