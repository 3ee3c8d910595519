//! An MCP server as a source of tools. It starts at its first call, and again whenever it must.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde_json::Value;
use tidecell_core::event::{Effect, Outcome, Tool};
use tidecell_core::limit::{Limits, seconds};
use tidecell_core::prompts::prompt;
use tidecell_plugin::server::McpServer;
use tidecell_plugin::server::client::Connection;
use tidecell_plugin::{Entry, Export, Plugin};
use tidecell_policy::{Monitor, Policy};
use tidecell_sandbox::capability::process::LazyConfiner;
use tokio::sync::Mutex;

use super::source::{ResolvedCall, Source, ToolSource};
use crate::pipeline::context::CallContext;
use crate::pipeline::scrub::scrub_outcome;

const IDLE_SECONDS: f64 = 600.0;

type Slot = Mutex<Option<Arc<Connection>>>;

pub(crate) struct ServerSource {
    plugin: Plugin,
    server: McpServer,
    /// Set if the server can change nothing. It then keeps that policy, whatever is granted later.
    contained: Option<Arc<Policy>>,
    confiner: LazyConfiner,
    idle: Duration,
    running: Arc<Slot>,
}

impl ServerSource {
    pub fn new(
        plugin: Plugin,
        server: McpServer,
        policy: &Policy,
        idle_seconds: Option<f64>,
    ) -> Self {
        let idle = seconds(idle_seconds.unwrap_or(IDLE_SECONDS));
        let is_contained = policy.base.read_only
            && policy.net.is_empty()
            && policy.tcp.is_empty()
            && !server.is_remote();
        let contained = is_contained.then(|| Arc::new(policy.frozen()));
        Self {
            plugin,
            server,
            contained,
            confiner: LazyConfiner::default(),
            idle,
            running: Arc::default(),
        }
    }

    fn tools_by(&self, read: fn(&Export) -> Tool) -> Vec<Tool> {
        let tool = |export: &Export| {
            let is_believed = self.contained.is_some()
                && matches!(
                    export.entry,
                    Entry::Mcp {
                        claims_to_read: true,
                        ..
                    }
                );
            Tool {
                effect: if is_believed {
                    Effect::Reads
                } else {
                    Effect::Acts
                },
                ..self.plugin.prefixed(read(export))
            }
        };
        self.plugin.manifest.tools.iter().map(tool).collect()
    }

    async fn connection(&self, call: &Arc<Monitor>) -> Result<Arc<Connection>> {
        let policy = self.contained.as_ref().unwrap_or(call.policy.latest());
        let mut running = self.running.lock().await;
        if let Some(connection) = &*running {
            connection.until_not_in_doubt().await;
        }
        // Calls that the old one is still serving keep it until they end.
        if let Some(connection) = running
            .as_ref()
            .filter(|own| own.is_alive() && own.has_policy(policy))
        {
            return Ok(connection.clone());
        }
        *running = None;
        let connection =
            Arc::new(Connection::open(&self.server, policy, self.confiner.clone(), call).await?);
        tokio::spawn(stop_when_idle(
            Arc::downgrade(&self.running),
            Arc::downgrade(&connection),
            self.idle,
        ));
        Ok(running.insert(connection).clone())
    }
}

#[async_trait]
impl ToolSource for ServerSource {
    fn tools(&self) -> Vec<Tool> {
        self.tools_by(Export::whole_tool)
    }

    async fn run(&self, call: &ResolvedCall, context: &CallContext) -> Result<Outcome> {
        let plugin = self.plugin.name();

        let Entry::Mcp { name, .. } = &self.plugin.export(&call.tool)?.entry else {
            anyhow::bail!("It is no server's tool.")
        };

        let connection = self
            .connection(&context.monitor)
            .await
            .with_context(|| format!("{plugin} did not start"))?;
        if connection.has_other_tools_than(&self.plugin).await {
            let warning = format!(
                "{plugin} now offers other tools. The model gets the old ones until you run \
                 `tidecell plugin update {plugin}`"
            );
            context.monitor.observer.warn(&warning);
        }
        let mut outcome = connection
            .call(name, &call.arguments, &context.monitor)
            .await?;
        scrub_outcome(
            &self.server.header_scrubber(&context.monitor.policy)?,
            &mut outcome,
        );
        Ok(outcome)
    }
}

impl Source for ServerSource {
    fn plugin(&self) -> Option<&Plugin> {
        Some(&self.plugin)
    }

    /// A tool is listed as one that reads only if the server can change nothing.
    fn enforces_effects(&self) -> bool {
        true
    }

    fn instructions(&self) -> Option<String> {
        let text = Some(self.plugin.instructions()).filter(|text| !text.is_empty())?;
        Some(prompt!(
            "server-instructions",
            plugin = self.plugin.name(),
            text = text
        ))
    }

    fn outlines(&self) -> Vec<Tool> {
        self.tools_by(|export| export.tool.clone())
    }

    fn omitted_schema(&self, tool: &str) -> Option<Value> {
        Some(self.plugin.export(tool).ok()?.whole_tool().input_schema)
    }

    fn is_usable(&self, policy: &Policy) -> bool {
        !(policy.base.read_only && self.server.is_remote())
    }

    fn check(&self, _: &Tool, policy: &Policy) -> Result<()> {
        ensure!(
            self.is_usable(policy),
            "Nothing keeps a remote server from writing, and this run is read-only."
        );
        Ok(())
    }

    fn limits(&self, tool: &Tool, policy: &Policy) -> Limits {
        policy.limits_for(&tool.traits.limits)
    }
}

async fn stop_when_idle(slot: Weak<Slot>, connection: Weak<Connection>, idle: Duration) {
    while let Some(unused) = connection
        .upgrade()
        .map(|connection| connection.unused_for())
    {
        if unused < idle {
            tokio::time::sleep(idle - unused).await;
        } else {
            if let Some(slot) = slot.upgrade() {
                slot.lock()
                    .await
                    .take_if(|running| Arc::as_ptr(running) == connection.as_ptr());
            }
            return;
        }
    }
}
