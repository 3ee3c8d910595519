//! The `job` tool: another call's state and output, and its cancellation.

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde_json::json;
use tidecell_core::event::{Effect, Outcome, Show, Status, Time, Tool};
use tidecell_core::prompts::prompt;
use tidecell_core::sync::lock;

use super::source::{ResolvedCall, Source, ToolSource};
use crate::pipeline::capture::Capture;
use crate::pipeline::context::CallContext;
use crate::pipeline::options::MODEL_BYTES;

/// Leaves room for the lines around it, so that a page is never cut in turn.
const PAGE_BYTES: usize = MODEL_BYTES - 1024;

pub(crate) const JOB: &str = "job";

pub(crate) struct Jobs;

#[async_trait]
impl ToolSource for Jobs {
    fn tools(&self) -> Vec<Tool> {
        let schema = json!({
            "type": "object",
            "properties": {
                "call": { "type": "string" },
                "cancel": { "type": "boolean" },
                "offset": { "type": "integer", "minimum": 0 },
            },
            "required": ["call"],
            "additionalProperties": false,
        });
        let mut tool = Tool::new(JOB, prompt!("job"), schema, Effect::Reads);
        // It may be there to cancel what holds the others up.
        tool.traits.skips_queue = true;
        tool.traits.show = Show::Quiet;
        vec![tool]
    }

    async fn run(
        &self,
        ResolvedCall { arguments, .. }: &ResolvedCall,
        context: &CallContext,
    ) -> Result<Outcome> {
        let call = arguments["call"].as_str().unwrap_or_default();
        let offset = arguments["offset"].as_f64().map(|offset| offset as u64);
        let cancels = arguments["cancel"] == true;
        let Some(operation) = context.caller.table.find(call) else {
            let earlier = Capture::recover(call, &context.caller.table.spool, MODEL_BYTES)
                .with_context(|| {
                    format!(
                        "This run has no call `{call}`. Give a call's id, as its placeholder \
                         shows it."
                    )
                })?;
            let page = earlier.page(offset.unwrap_or(0), PAGE_BYTES);
            return Ok(Outcome::saying(
                Status::Ok,
                format!("[{call}: ended]\n{page}"),
            ));
        };
        if cancels {
            operation.cancelled.cancel();
            operation.ended.cancelled().await;
        }
        let state = lock(&operation.state);
        let standing = match (state.status, state.started) {
            (Some(status), _) => status.to_string(),
            (None, Some(started)) => {
                format!("running for {} s", Time::now().since(started).as_secs())
            }
            (None, None) => "queued".into(),
        };
        let output = match offset {
            // The cancelled call's own result brings its output.
            None if cancels => String::new(),
            None if state.status.is_none() => state.capture.latest(PAGE_BYTES / 4),
            offset => state.capture.page(offset.unwrap_or(0), PAGE_BYTES),
        };
        Ok(Outcome::saying(
            Status::Ok,
            format!("[{call}: {standing}]\n{output}"),
        ))
    }
}

impl Source for Jobs {
    fn enforces_effects(&self) -> bool {
        true
    }
}
