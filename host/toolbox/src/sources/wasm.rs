//! A WebAssembly plugin as a source of tools.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use bytes::Bytes;
use tidecell_core::event::{Effect, Outcome, Tool};
use tidecell_core::grant::Grant;
use tidecell_core::limit::Limits;
use tidecell_plugin::{Export, Plugin, contract};
use tidecell_policy::{Monitor, Policy};
use tidecell_sandbox::capability::process::LazyConfiner;
use tidecell_sandbox::wasm::{Cell, CompiledComponent, Compiler, Invocation};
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
    compiler: Arc<Compiler>,
    component: OnceCell<(CompiledComponent, Option<Bytes>)>,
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
        compiler: Arc<Compiler>,
        workspace: Arc<Workspace>,
    ) -> Self {
        Self {
            plugin,
            confiner,
            compiler,
            component: OnceCell::new(),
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
    pub async fn component(&self) -> Result<&(CompiledComponent, Option<Bytes>)> {
        let load = || {
            self.needed.cancel();
            self.plugin.load(&self.compiler)
        };
        let loaded = self.component.get_or_try_init(load).await;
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
        let (component, script) = self.component().await?;
        let invocation = match script {
            Some(_) => Invocation::of_script(script.clone(), self.plugin.file_name()),
            None => contract::invocation(&call.plugin, export, &call.arguments),
        };
        let mut cell = self
            .workspace
            .sandbox
            .admit(component, monitor, self.confiner.clone(), invocation)
            .await?;
        start(&mut cell);
        let outcome =
            contract::call(&mut cell, &self.plugin.manifest, export, &call.arguments).await;
        Ok((outcome, cell.take_binary_output()))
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
        let _ = self.component().await;
    }

    async fn warm_in_spare_time(&self) {
        let prepare = self.plugin.prepare(&self.compiler);
        let once = async || drop(self.needed.run_until_cancelled(prepare).await);
        self.prepared.get_or_init(once).await;
    }
}
