//! Declares the `wait` tool. An agent's coordinator answers its calls, as only that knows when the
//! model is to be woken.

use anyhow::{Result, bail};
use async_trait::async_trait;
use serde_json::json;
use tidecell_core::event::{Effect, Outcome, Show, Tool, WAIT_TOOL};
use tidecell_core::prompts::prompt;

use super::source::{ResolvedCall, Source, ToolSource};
use crate::pipeline::context::CallContext;

pub(crate) struct WaitTool;

#[async_trait]
impl ToolSource for WaitTool {
    fn tools(&self) -> Vec<Tool> {
        let schema = json!({
            "type": "object",
            "properties": { "calls": { "type": "array", "items": { "type": "string" } } },
        });
        let mut tool = Tool::new(WAIT_TOOL, prompt!("wait"), schema, Effect::Reads);
        tool.traits.files = false;
        tool.traits.show = Show::Quiet;
        vec![tool]
    }

    async fn run(&self, _: &ResolvedCall, _: &CallContext) -> Result<Outcome> {
        bail!("Only a model whose calls run in the background can wait for them.")
    }
}

impl Source for WaitTool {
    fn enforces_effects(&self) -> bool {
        true
    }
}
