//! How an embedder sets the options of a toolbox.

use std::sync::Arc;

use anyhow::{Result, bail};
use tidecell_core::error::UsageError;
use tidecell_core::grant::Grant;
use tidecell_core::limit::Limit;
use tidecell_plugin::Plugin;

use super::assemble::assemble;
use super::options::ToolboxOptions;
use super::toolbox::Toolbox;
use crate::sources::remote::RemoteRunner;
use crate::sources::source::ToolSource;

/// Builds a [`Toolbox`].
#[derive(Clone)]
pub struct ToolboxBuilder(pub(crate) ToolboxOptions);

impl ToolboxBuilder {
    /// Whether to include the built-in tools.
    pub fn builtins(mut self, included: bool) -> Self {
        self.0.has_builtins = included;
        self
    }

    /// Whether to include the installed plugins.
    pub fn installed(mut self, included: bool) -> Self {
        self.0.has_installed = included;
        self
    }

    /// Adds a plugin that need not be installed, with the grants that it has.
    pub fn plugin(mut self, plugin: Plugin) -> Self {
        self.0.plugins.push(plugin);
        self
    }

    /// Adds tools that your own code runs. `name` stands where a plugin's would, as in
    /// `[plugins.NAME]`.
    pub fn source(mut self, name: impl Into<String>, source: Arc<dyn ToolSource>) -> Self {
        self.0.sources.push((name.into(), source));
        self
    }

    /// Adds a grant for the built-in tools.
    pub fn allow(mut self, grant: Grant) -> Self {
        self.0.grants.push((None, grant));
        self
    }

    /// Adds a grant for one plugin.
    pub fn allow_plugin(mut self, plugin: impl Into<String>, grant: Grant) -> Self {
        self.0.grants.push((Some(plugin.into()), grant));
        self
    }

    /// Sets a limit for every plugin, over the config file's.
    pub fn limit(mut self, limit: Limit, value: f64) -> Self {
        self.0.limits = self.0.limits.with(limit, value);
        self
    }

    /// Leaves a tool out.
    pub fn disable(mut self, tool: impl Into<String>) -> Self {
        self.0.disabled.push(tool.into());
        self
    }

    /// Whether no tool may change any file.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.0.read_only = read_only;
        self
    }

    /// Whether the built-in tools get the whole machine. It is meant for disposable containers.
    pub fn unconfined(mut self, unconfined: bool) -> Self {
        self.0.unconfined = unconfined;
        self
    }

    /// Makes the files that match a glob unreadable to every guest and command.
    pub fn hide(mut self, glob: impl Into<String>) -> Self {
        self.0.hidden.push(glob.into());
        self
    }

    /// Whether background commands, and what any command has started, go on after the run. It needs
    /// [`unconfined`](Self::unconfined).
    pub fn leave_running(mut self, leaves_running: bool) -> Self {
        self.0.leaves_running = leaves_running;
        self
    }

    /// Sends the calls of plugins that need nothing of this machine to workers, such as
    /// `Workers::new(urls)?`.
    pub fn workers(mut self, workers: impl RemoteRunner) -> Self {
        self.0.workers = Some(Arc::new(workers));
        self
    }

    /// Fails if something that was asked for here cannot be done. What is merely stored becomes a
    /// [warning](Toolbox::warnings) instead.
    pub fn build(self) -> Result<Toolbox> {
        if self.0.read_only && self.0.unconfined {
            bail!(UsageError::new(
                "nothing keeps an unconfined command from writing. Use --read-only or \
                 --unconfined, not both"
            ));
        }
        if self.0.leaves_running && !self.0.unconfined {
            bail!(UsageError::new(
                "a sandbox ends with its run. Use --leave-running with --unconfined"
            ));
        }

        assemble(self.0, None)
    }
}
