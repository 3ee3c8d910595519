//! The tools `agent` and `merge`. They hand each call to its caller's run, which has the subagents.

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde_json::json;
use tidecell_core::event::{Effect, Outcome, Tool};
use tidecell_core::limit::Limit;
use tidecell_core::prompts::prompt;
use tidecell_plugin::agent_files::named_agents::NamedAgent;

use super::source::{ResolvedCall, Source, ToolSource};
use crate::pipeline::context::CallContext;

pub(crate) const AGENT: &str = "agent";
pub(crate) const MERGE: &str = "merge";

pub(crate) struct AgentTool(Tool);

impl AgentTool {
    pub fn new(named: &[NamedAgent]) -> Self {
        let mut description = prompt!("agent");
        let mut schema = json!({
            "type": "object",
            "properties": {
                "task": { "type": "string" },
                "read_only": { "type": "boolean" },
                "worktree": { "type": "boolean" },
            },
            "required": ["task"],
            "additionalProperties": false,
        });
        if !named.is_empty() {
            let lines: Vec<_> = named
                .iter()
                .map(|agent| format!("- {}: {}", agent.name, agent.description))
                .collect();
            description += &format!(" {}", prompt!("named-agents", agents = lines.join("\n")));
            let names: Vec<_> = named.iter().map(|agent| &agent.name).collect();
            schema["properties"]["name"] = json!({ "type": "string", "enum": names });
        }
        let mut tool = Tool::new(AGENT, description, schema, Effect::Acts);
        // Each of its own calls has a deadline.
        tool.traits.limits = tool.traits.limits.with(Limit::TimeoutSeconds, 86_400.0);
        Self(tool)
    }
}

fn merge_tool() -> Tool {
    let schema = json!({
        "type": "object",
        "properties": { "worktree": { "type": "string" }, "markers": { "type": "boolean" } },
        "required": ["worktree"],
        "additionalProperties": false,
    });
    let mut tool = Tool::new(MERGE, prompt!("merge"), schema, Effect::Edits);
    // It deletes a copy with all of its dependencies.
    tool.traits.limits = tool.traits.limits.with(Limit::TimeoutSeconds, 3_600.0);
    tool
}

#[async_trait]
impl ToolSource for AgentTool {
    fn tools(&self) -> Vec<Tool> {
        vec![self.0.clone(), merge_tool()]
    }

    async fn run(&self, call: &ResolvedCall, context: &CallContext) -> Result<Outcome> {
        let delegate = context.caller.delegate.as_ref();
        let delegate = delegate.context(
            "Only an agent can start a subagent. To give a model a task, use `tidecell run`.",
        )?;
        if call.tool == MERGE {
            context.start();
            return delegate.merge(call, context).await;
        }
        delegate
            .run(call, context, context.subagent_lineage())
            .await
    }

    fn queues(&self) -> bool {
        true
    }
}

impl Source for AgentTool {
    fn starts_subagents(&self) -> bool {
        true
    }
}
