//! An embedder's own code as a source of tools. No sandbox surrounds it, so nothing that it claims
//! is relied on.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use tidecell_core::event::{Effect, Outcome, Tool};
use tidecell_plugin::{check_name, check_schema};
use tidecell_policy::Policy;

use super::source::{ResolvedCall, Source, ToolSource};
use crate::pipeline::context::CallContext;

pub(crate) struct EmbeddedSource {
    source: Arc<dyn ToolSource>,
    tools: Vec<Tool>,
}

impl EmbeddedSource {
    /// Checks its tools, as a plugin's are checked when it is installed.
    pub fn new(source: Arc<dyn ToolSource>) -> Result<Self> {
        let tools = source.tools();
        for tool in &tools {
            check_name(&tool.name, "a tool")?;
            check_schema(&tool.input_schema)
                .with_context(|| format!("the input schema of `{}` is not valid", tool.name))?;
        }
        Ok(Self { source, tools })
    }
}

#[async_trait]
impl ToolSource for EmbeddedSource {
    fn tools(&self) -> Vec<Tool> {
        self.tools.clone()
    }

    async fn run(&self, call: &ResolvedCall, context: &CallContext) -> Result<Outcome> {
        // Host code announces no change, so all that it could change is recorded beforehand.
        if context.monitor.recording().journal().is_some() {
            let monitor = context.monitor.clone();
            context
                .monitor
                .tasks
                .spawn_blocking(move || monitor.recording().record_all(&[], false))
                .await??;
        }
        self.source.run(call, context).await
    }

    fn queues(&self) -> bool {
        self.source.queues()
    }
}

impl Source for EmbeddedSource {
    fn is_third_party(&self) -> bool {
        true
    }

    fn check(&self, tool: &Tool, policy: &Policy) -> Result<()> {
        let is_forbidden = tool.effect == Effect::Edits && policy.base.read_only;
        ensure!(
            !is_forbidden,
            "{} changes files, and this run is --read-only or planning.",
            tool.name
        );
        Ok(())
    }
}
