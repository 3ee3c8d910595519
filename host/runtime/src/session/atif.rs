//! Exports a session in the Agent Trajectory Interchange Format.
//!
//! ATIF keeps a result in the step that made the call. So each result says in `extra` when it
//! arrived, and which turn was the first to see it.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tidecell_agent::{Entry, Record, Rewind};
use tidecell_core::event::{Content, Part, Prefix, Time, Usage};

use super::stats::Stats;
use super::stored::Session;

impl Session {
    /// Its trajectory in Harbor's Agent Trajectory Interchange Format.
    /// The format refers to images by path, so they are written into the folder `images`.
    pub fn to_atif(&self, images: &Path) -> Result<Value> {
        export(self, images)
    }
}

fn export(session: &Session, images: &Path) -> Result<Value> {
    let mut steps: Vec<Value> = Vec::new();
    let mut step_of_call = HashMap::new();
    // The step and place of each result that no answered request has carried yet, and how many are
    // on their way.
    let mut unseen = Vec::new();
    let mut in_flight = 0;
    let mut current = &Prefix::default();
    let mut turn = 0;
    for (sequence, entry @ Entry { time, record, .. }) in (1u64..).zip(&session.entries) {
        let mut step = match record {
            Record::Prefix {
                prefix, compaction, ..
            } => {
                current = prefix;
                match compaction {
                    None => json!({ "source": "system", "message": prefix.system }),
                    Some(made) => json!({
                        "source": "system",
                        "message": made.summary,
                        "extra": {
                            "context_management": { "type": "compaction", "boundary": "replace" },
                            "metrics": metrics(made.usage, made.cost),
                        },
                    }),
                }
            }
            Record::Input(_) => {
                let Some(text) = super::timeline::message(entry) else {
                    continue;
                };
                json!({ "source": "user", "message": text })
            }
            Record::Notice { text, .. } | Record::Instructions { text, .. } => {
                json!({ "source": "system", "message": text })
            }
            Record::Cleared { stubs, .. } => json!({
                "source": "system",
                "message": "Old results and edits were replaced by stubs.",
                "extra": { "cleared": stubs },
            }),
            Record::Request { turn: sent, .. } => {
                turn = *sent;
                in_flight = unseen.len();
                continue;
            }
            Record::Response { response, cost } => {
                for (step, place) in unseen.drain(..std::mem::take(&mut in_flight)) {
                    let step: &mut Value = &mut steps[step];
                    step["observation"]["results"][place]["extra"]["available_before_turn"] =
                        turn.into();
                }
                step_of_call
                    .extend(Part::calls(&response.parts).map(|call| (&call.id, steps.len())));
                let calls = Part::calls(&response.parts).map(|call| {
                    json!({ "tool_call_id": call.id, "function_name": call.tool, "arguments": call.arguments_object() })
                });
                json!({
                    "source": "agent",
                    "model_name": current.model,
                    "message": Part::join(&response.parts),
                    "tool_calls": calls.collect::<Vec<_>>(),
                    "observation": { "results": [] },
                    "metrics": metrics(response.usage, *cost),
                    "llm_call_count": 1,
                    "extra": { "turn": turn },
                })
            }
            Record::Result {
                call,
                started,
                outcome,
            } => {
                let Some(&step) = step_of_call.get(call) else {
                    continue;
                };
                let Some(results) = steps[step]["observation"]["results"].as_array_mut() else {
                    continue;
                };
                unseen.push((step, results.len()));
                results.push(json!({
                    "source_call_id": call,
                    "content": content(&outcome.content, images)?,
                    "extra": {
                        "status": outcome.status,
                        "sequence": sequence,
                        "started": started.as_ref().map(Time::to_string),
                        "timestamp": time.to_string(),
                        "available_before_turn": null,
                    },
                }));
                continue;
            }
            Record::Rewind(Rewind::Undo { message, .. }) => {
                json!({ "source": "system", "message": format!("The user undid everything from message {message} on.") })
            }
            Record::Rewind(Rewind::Redo { .. }) => {
                json!({ "source": "system", "message": "The user redid that." })
            }
            Record::Aborted { .. }
            | Record::Discarded { .. }
            | Record::Subagent(_)
            | Record::Delegated { .. }
            | Record::Mode(_)
            | Record::Checkpoint(_)
            | Record::Rewind(Rewind::Restored) => continue,
        };

        step["timestamp"] = time.to_string().into();
        step["extra"]["sequence"] = sequence.into();
        steps.push(step);
    }

    let mut subagents = Vec::new();
    for (link, child) in session.subagents() {
        let call = link.root_call().to_owned();
        if let Some(&step) = step_of_call.get(&call) {
            refer_to_subagent(&mut steps[step], &call, child.id(), &link.name);
        }
        let mut trajectory = export(&child, images)?;
        trajectory["trajectory_id"] = child.id().into();
        subagents.push(trajectory);
    }

    // The first message is logged before the system prompt that the model reads ahead of it.
    if let Some(prompt) = steps.iter().position(|step| step["source"] == "system") {
        steps[..=prompt].rotate_right(1);
    }
    (1u64..)
        .zip(&mut steps)
        .for_each(|(number, step)| step["step_id"] = number.into());

    let stats = Stats::of(&session.entries);
    let tools = current.tools.iter().map(|tool| {
        json!({
            "type": "function",
            "function": { "name": tool.name, "description": tool.description, "parameters": tool.input_schema },
        })
    });
    let mut trajectory = json!({
        "schema_version": "ATIF-v1.7",
        "session_id": session.id(),
        "agent": {
            "name": "tidecell",
            "version": session.header.version,
            "model_name": current.model,
            "tool_definitions": tools.collect::<Vec<_>>(),
        },
        "final_metrics": {
            "total_prompt_tokens": stats.usage.input,
            "total_completion_tokens": stats.usage.output,
            "total_cached_tokens": stats.usage.cached,
            "total_cost_usd": stats.cost,
            "total_steps": steps.len(),
            "extra": { "total_cache_write_tokens": stats.usage.cache_write, "total_reasoning_tokens": stats.usage.reasoning },
        },
        "steps": steps,
    });
    if !subagents.is_empty() {
        trajectory["subagent_trajectories"] = subagents.into();
    }
    Ok(trajectory)
}

/// A call that is still open gets a result with nothing else in it.
fn refer_to_subagent(step: &mut Value, call: &str, session: &str, name: &str) {
    let Some(results) = step["observation"]["results"].as_array_mut() else {
        return;
    };
    let place = results
        .iter()
        .position(|result| result["source_call_id"] == call)
        .unwrap_or_else(|| {
            results.push(json!({ "source_call_id": call }));
            results.len() - 1
        });
    let references = &mut results[place]["subagent_trajectory_ref"];
    let mut all = references.as_array().cloned().unwrap_or_default();
    all.push(json!({ "trajectory_id": session, "session_id": session, "extra": { "name": name } }));
    *references = all.into();
}

fn metrics(usage: Usage, cost: Option<f64>) -> Value {
    json!({
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "cached_tokens": usage.cached,
        "cost_usd": cost,
        "extra": { "cache_write_tokens": usage.cache_write, "reasoning_tokens": usage.reasoning },
    })
}

fn content(content: &[Content], images: &Path) -> Result<Value> {
    if !content.iter().any(Content::is_image) {
        return Ok(Content::join(content).into());
    }
    let part = |piece: &Content| {
        let Content::Image { data, media_type } = piece else {
            return Ok(
                json!({ "type": "text", "text": Content::join(std::slice::from_ref(piece)) }),
            );
        };
        let bytes = BASE64_STANDARD
            .decode(data)
            .context("the log holds a damaged image")?;
        let extension = media_type.rsplit('/').next().unwrap_or_default();
        let path = images.join(format!("{:.16x}.{extension}", Sha256::digest(&bytes)));
        tidecell_core::home::write_atomically(&path, &bytes)?;
        Ok(json!({ "type": "image", "source": { "media_type": media_type, "path": path } }))
    };
    content.iter().map(part).collect()
}
