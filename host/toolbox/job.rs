//! The `job` tool: another call's state and output, and its cancellation.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::calls::{MODEL_BYTES, Manager};
use super::capture::Capture;
use crate::agent::prompts::prompt;
use crate::event::{Effect, Outcome, Status, Time, Tool};
use crate::sync::lock;

/// Leaves room for the lines around it, so that a page is never cut in turn.
const PAGE_BYTES: usize = MODEL_BYTES - 1024;

pub(super) fn tool() -> Tool {
    let input_schema = json!({
        "type": "object",
        "properties": { "call": { "type": "string" }, "cancel": { "type": "boolean" }, "offset": { "type": "integer", "minimum": 0 } },
        "required": ["call"],
        "additionalProperties": false,
    });
    Tool { name: "job".into(), description: prompt!("job"), input_schema, effect: Effect::Reads }
}

pub(super) async fn run(manager: &Arc<Manager>, arguments: &Value) -> Result<Outcome> {
    let call = arguments["call"].as_str().unwrap_or_default();
    let offset = arguments["offset"].as_f64().map(|offset| offset as u64);
    let Some(operation) = manager.find(call) else {
        let earlier = Capture::recover(call, &manager.spool, MODEL_BYTES);
        let earlier = earlier.with_context(|| {
            format!("This run has no call `{call}`. Give a call's id, as its placeholder shows it.")
        })?;
        return Ok(Outcome::saying(
            Status::Ok,
            format!("[{call}: ended]\n{}", earlier.page(offset.unwrap_or(0), PAGE_BYTES)),
        ));
    };
    if arguments["cancel"] == true {
        manager.cancel(call);
        operation.ended.cancelled().await;
    }
    let state = lock(&operation.state);
    let standing = match (state.status, state.started) {
        (Some(status), _) => status.to_string(),
        (None, Some(started)) => format!("running for {} s", Time::now().since(started).as_secs()),
        (None, None) => "queued".into(),
    };
    let output = match offset {
        // The cancelled call's own result brings its output.
        None if arguments["cancel"] == true => String::new(),
        None if state.status.is_none() => state.capture.latest(PAGE_BYTES / 4),
        offset => state.capture.page(offset.unwrap_or(0), PAGE_BYTES),
    };
    Ok(Outcome::saying(Status::Ok, format!("[{call}: {standing}]\n{output}")))
}
