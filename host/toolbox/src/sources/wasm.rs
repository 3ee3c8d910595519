//! A WebAssembly plugin as a source of tools.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use tidecell_core::event::{Effect, Outcome, Tool};
use tidecell_core::grant::Grant;
use tidecell_core::limit::Limits;
use tidecell_plugin::{Export, Loaded, Loader, Plugin, contract};
use tidecell_policy::{Monitor, Policy};
use tidecell_sandbox::capability::process::LazyConfiner;
use tidecell_sandbox::wasm::{Cell, Compiled, Invocation};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::outputs::{self, Returned};
use super::remote::RemoteRunner;
use super::source::{ResolvedCall, Source, ToolSource};
use crate::pipeline::context::CallContext;
use crate::pipeline::workspace::Workspace;

pub struct WasmSource {
    pub plugin: Plugin,
    confiner: LazyConfiner,
    loader: Arc<Loader>,
    loaded: OnceCell<Loaded>,
    /// What a built-in tool can hand its call over to.
    document_reader: OnceCell<Compiled>,
    /// Cancelled once the component is needed, which must not wait for spare time.
    needed: CancellationToken,
    prepared: OnceCell<()>,
    workspace: Arc<Workspace>,
    remote: Option<Remote>,
}

/// Where a plugin's calls run, until the user grants it something of this machine.
pub(crate) struct Remote {
    pub runner: Arc<dyn RemoteRunner>,
    pub settings: BTreeMap<String, String>,
}

impl WasmSource {
    pub fn new(
        plugin: Plugin,
        confiner: LazyConfiner,
        loader: Arc<Loader>,
        workspace: Arc<Workspace>,
    ) -> Self {
        Self {
            plugin,
            confiner,
            loader,
            loaded: OnceCell::new(),
            document_reader: OnceCell::new(),
            needed: CancellationToken::new(),
            prepared: OnceCell::new(),
            workspace,
            remote: None,
        }
    }

    pub(crate) fn with_remote(self, remote: Option<Remote>) -> Self {
        Self { remote, ..self }
    }

    fn remote_under(&self, grants: &[Grant]) -> Option<&Remote> {
        self.remote
            .as_ref()
            .filter(|_| !grants.iter().any(Grant::is_local))
    }

    /// It is loaded, and if need be compiled, on first use.
    pub async fn loaded(&self) -> Result<&Loaded> {
        let load = || {
            self.needed.cancel();
            self.loader.load(&self.plugin)
        };
        let loaded = self.loaded.get_or_try_init(load).await;
        loaded.with_context(|| format!("The plugin {} cannot be loaded", self.plugin.name()))
    }

    fn check_features(&self, monitor: &Monitor) -> Result<()> {
        match self
            .plugin
            .manifest
            .features
            .iter()
            .find(|need| !monitor.policy.has(need))
        {
            Some(need) => bail!(monitor.refusals.deny("run", Ok(need.clone()))),
            None => Ok(()),
        }
    }

    /// Runs a call in a fresh instance. `start` gets that once it has left the last queue.
    pub async fn execute(
        &self,
        export: &Export,
        call: &ResolvedCall,
        monitor: &Arc<Monitor>,
        start: impl FnOnce(&mut Cell),
    ) -> Result<Returned> {
        self.check_features(monitor)?;
        let Loaded { compiled, script } = self.loaded().await?;
        if !self.plugin.is_builtin() {
            monitor.named_paths.learn(&call.arguments);
        }
        let invocation = match script {
            Some(_) => Invocation::of_script(script.clone(), self.plugin.file_name()),
            None => contract::invocation(&call.plugin, export, &call.arguments),
        };
        let mut cell = self.admit(compiled, monitor, invocation).await?;
        start(&mut cell);
        let outcome = contract::call(&mut cell, export, &call.arguments).await;
        if !cell.store.data().is_handed_over {
            return Ok((outcome, cell.take_binary_output()));
        }
        drop(cell);
        let reader = self.document_reader(monitor).await?;
        let mut cell = self.admit(reader, monitor, Invocation::default()).await?;
        Ok((
            contract::call(&mut cell, export, &call.arguments).await,
            None,
        ))
    }

    async fn admit(
        &self,
        compiled: &Compiled,
        monitor: &Arc<Monitor>,
        invocation: Invocation,
    ) -> Result<Cell> {
        let sandbox = &self.workspace.sandbox;
        let confiner = self.confiner.clone();
        sandbox.admit(compiled, monitor, confiner, invocation).await
    }

    /// The call's time stands still while that is compiled.
    async fn document_reader(&self, monitor: &Monitor) -> Result<&Compiled> {
        let _pause = monitor.clock.pause();
        let load = async || {
            monitor.progress("Loading the reader of documents", None)?;
            self.loader.load_document_reader().await
        };
        let loaded = self.document_reader.get_or_try_init(load).await;
        loaded.context("The reader of documents cannot be loaded")
    }

    async fn run_here(&self, call: &ResolvedCall, context: &CallContext) -> Result<Returned> {
        let start = |cell: &mut Cell| {
            if self.plugin.is_builtin() {
                cell.store
                    .data_mut()
                    .allow_calls(Box::new(context.guest_calls()));
            }
            context.start();
        };
        self.execute(
            self.plugin.export(&call.tool)?,
            call,
            &context.monitor,
            start,
        )
        .await
    }
}

#[async_trait]
impl ToolSource for WasmSource {
    fn tools(&self) -> Vec<Tool> {
        self.plugin.tools()
    }

    async fn run(&self, call: &ResolvedCall, context: &CallContext) -> Result<Outcome> {
        let returned = match self.remote_under(&call.grants) {
            Some(Remote { runner, settings }) => {
                self.check_features(&context.monitor)?;
                runner.run(&self.plugin, settings, call, context).await?
            }
            None => self.run_here(call, context).await?,
        };
        outputs::join(returned, &context.monitor.policy.base.outputs).await
    }

    fn queues(&self) -> bool {
        true
    }
}

#[async_trait]
impl Source for WasmSource {
    fn plugin(&self) -> Option<&Plugin> {
        Some(&self.plugin)
    }

    fn enforces_effects(&self) -> bool {
        true
    }

    /// Nothing waits for a call that cannot touch a file.
    fn ordering(&self, tool: &Tool, policy: &Policy) -> Effect {
        match tool.effect {
            Effect::Edits if !policy.may_write() => Effect::Acts,
            Effect::Reads if !policy.may_read() => Effect::Acts,
            effect => effect,
        }
    }

    fn limits(&self, tool: &Tool, policy: &Policy) -> Limits {
        policy.limits_for(&tool.traits.limits)
    }

    fn runs_on_workers(&self, policy: &Policy) -> bool {
        self.remote_under(&policy.grants).is_some()
    }

    fn confiner(&self) -> Option<&LazyConfiner> {
        Some(&self.confiner)
    }

    async fn warm(&self) {
        let _ = self.loaded().await;
    }

    async fn warm_in_spare_time(&self) {
        let prepare = self.loader.prepare(&self.plugin);
        let once = async || drop(self.needed.run_until_cancelled(prepare).await);
        self.prepared.get_or_init(once).await;
    }
}
