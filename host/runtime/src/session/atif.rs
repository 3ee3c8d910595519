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
use tidecell_core::event::{Content, Outcome, Part, Prefix, Response, Time, Usage};

use super::stats::Stats;
use super::stored::Session;

impl Session {
    /// Its trajectory in Harbor's Agent Trajectory Interchange Format.
    /// The format refers to images by path, so they are written into the folder `images`.
    pub fn to_atif(&self, images: &Path) -> Result<Value> {
        export(self, images)
    }
}

/// Turns a log's records into steps, one after another.
struct StepBuilder<'a> {
    /// The folder that takes the images.
    images: &'a Path,
    steps: Vec<Value>,
    step_of_call: HashMap<&'a str, usize>,
    /// The step and place of each result that no answered request has carried yet.
    unseen: Vec<(usize, usize)>,
    /// How many of those the latest request carries.
    in_flight: usize,
    prefix: &'a Prefix,
    turn: u32,
}

impl<'a> StepBuilder<'a> {
    fn add(&mut self, sequence: u64, entry: &'a Entry) -> Result<()> {
        let mut step = match &entry.record {
            Record::Prefix {
                prefix, compaction, ..
            } => {
                self.prefix = prefix;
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
                    return Ok(());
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
            Record::Request { turn, .. } => {
                self.turn = *turn;
                self.in_flight = self.unseen.len();
                return Ok(());
            }
            Record::Response { response, cost } => self.response_step(response, *cost),
            Record::Result {
                call,
                started,
                outcome,
            } => {
                return self.add_result(sequence, entry.time, call, *started, outcome);
            }
            Record::Rewind(Rewind::Undo { message, .. }) => {
                let text = format!("The user undid everything from message {message} on.");
                json!({ "source": "system", "message": text })
            }
            Record::Merge(_) => {
                json!({ "source": "system", "message": "The user merged the worktree." })
            }
            Record::Rewind(Rewind::Unmerge { .. }) => {
                json!({ "source": "system", "message": "The user undid the merge." })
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
            | Record::Rewind(Rewind::Restored) => return Ok(()),
        };
        step["timestamp"] = entry.time.to_string().into();
        step["extra"]["sequence"] = sequence.into();
        self.steps.push(step);
        Ok(())
    }

    /// It also marks the results that this turn was the first to see.
    fn response_step(&mut self, response: &'a Response, cost: Option<f64>) -> Value {
        let seen = std::mem::take(&mut self.in_flight);
        for (step, place) in self.unseen.drain(..seen) {
            let result = &mut self.steps[step]["observation"]["results"][place];
            result["extra"]["available_before_turn"] = self.turn.into();
        }
        let mut calls = Vec::new();
        for call in Part::calls(&response.parts) {
            self.step_of_call.insert(call.id.as_str(), self.steps.len());
            calls.push(json!({
                "tool_call_id": call.id,
                "function_name": call.tool,
                "arguments": call.arguments_object(),
            }));
        }
        json!({
            "source": "agent",
            "model_name": self.prefix.model,
            "message": Part::join(&response.parts),
            "tool_calls": calls,
            "observation": { "results": [] },
            "metrics": metrics(response.usage, cost),
            "llm_call_count": 1,
            "extra": { "turn": self.turn },
        })
    }

    fn add_result(
        &mut self,
        sequence: u64,
        time: Time,
        call: &str,
        started: Option<Time>,
        outcome: &Outcome,
    ) -> Result<()> {
        let Some(&step) = self.step_of_call.get(call) else {
            return Ok(());
        };
        let Some(results) = self.steps[step]["observation"]["results"].as_array_mut() else {
            return Ok(());
        };
        self.unseen.push((step, results.len()));
        results.push(json!({
            "source_call_id": call,
            "content": content(&outcome.content, self.images)?,
            "extra": {
                "status": outcome.status,
                "sequence": sequence,
                "started": started.as_ref().map(Time::to_string),
                "timestamp": time.to_string(),
                "available_before_turn": null,
            },
        }));
        Ok(())
    }
}

fn export(session: &Session, images: &Path) -> Result<Value> {
    let no_prefix = Prefix::default();
    let mut builder = StepBuilder {
        images,
        steps: Vec::new(),
        step_of_call: HashMap::new(),
        unseen: Vec::new(),
        in_flight: 0,
        prefix: &no_prefix,
        turn: 0,
    };
    for (sequence, entry) in (1u64..).zip(&session.entries) {
        builder.add(sequence, entry)?;
    }
    let mut steps = builder.steps;

    let mut subagents = Vec::new();
    for (link, child) in session.subagents() {
        let call = link.root_call().to_owned();
        if let Some(&step) = builder.step_of_call.get(call.as_str()) {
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
    for (number, step) in (1u64..).zip(&mut steps) {
        step["step_id"] = number.into();
    }

    let mut trajectory = trajectory_of(session, builder.prefix, &steps);
    if !subagents.is_empty() {
        trajectory["subagent_trajectories"] = subagents.into();
    }
    Ok(trajectory)
}

/// `prefix` is the last one that the session used.
fn trajectory_of(session: &Session, prefix: &Prefix, steps: &[Value]) -> Value {
    let stats = Stats::of(&session.entries);
    let tools = prefix.tools.iter().map(|tool| {
        json!({
            "type": "function",
            "function": {
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.input_schema,
            },
        })
    });
    json!({
        "schema_version": "ATIF-v1.7",
        "session_id": session.id(),
        "agent": {
            "name": "tidecell",
            "version": session.header.version,
            "model_name": prefix.model,
            "tool_definitions": tools.collect::<Vec<_>>(),
        },
        "final_metrics": {
            "total_prompt_tokens": stats.usage.input,
            "total_completion_tokens": stats.usage.output,
            "total_cached_tokens": stats.usage.cached,
            "total_cost_usd": stats.cost,
            "total_steps": steps.len(),
            "extra": {
                "total_cache_write_tokens": stats.usage.cache_write,
                "total_reasoning_tokens": stats.usage.reasoning,
            },
        },
        "steps": steps,
    })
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
