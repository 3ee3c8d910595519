//! The stream of a response.

use serde_json::{Value, json};
use tidecell_core::event::{Call, Part, Request, Response, Usage};

use crate::failure::{self, Failure};
use crate::interface::TextStream;
use crate::wire::{Decoder, annotation, count, items, reported_cost, string};

/// Takes whole items as they are done. Gateways change ids and drop indexes, so deltas only feed
/// the display.
#[derive(Default)]
pub(crate) struct ResponsesDecoder {
    /// Each freeform tool, with its argument.
    freeform: Vec<(String, String)>,
    done: Vec<Value>,
    response: Option<Response>,
}

impl ResponsesDecoder {
    pub fn new(request: &Request) -> Self {
        let freeform = request
            .tools()
            .iter()
            .filter_map(|tool| Some((tool.name.clone(), tool.traits.freeform.clone()?)));
        Self {
            freeform: freeform.collect(),
            ..Self::default()
        }
    }

    fn complete(&mut self, response: &Value, is_incomplete: bool) -> Result<Response, Failure> {
        let reason = string(&response["incomplete_details"]["reason"]);
        if reason == "content_filter" {
            return Err(failure::filtered(reason));
        }
        let listed = items(&response["output"]);
        let mut output = if self.done.is_empty() {
            listed.to_vec()
        } else {
            std::mem::take(&mut self.done)
        };
        let is_call = |item: &&Value| item["call_id"].is_string();
        if listed.iter().filter(is_call).count() > output.iter().filter(is_call).count() {
            output = listed.to_vec();
        }
        copy_encrypted_reasoning(listed, &mut output);
        // A server that stores nothing cannot look up a bare id.
        let is_bare = |item: &Value| {
            string(&item["encrypted_content"]).is_empty() && items(&item["content"]).is_empty()
        };
        output.retain(|item| !(is_reasoning(item) && is_bare(item)));
        let parts = self.parts(&output);
        let counts = &response["usage"];
        Ok(Response {
            parts,
            usage: usage(counts),
            cut_off: is_incomplete,
            cost: reported_cost(counts),
        })
    }

    fn parts(&self, output: &[Value]) -> Vec<Part> {
        // Item ids tie reasoning to what followed it. Without reasoning they are only more tokens.
        let replayed: &[&str] = if output.iter().any(is_reasoning) {
            &["id", "phase", "async"]
        } else {
            &["phase", "async"]
        };
        let mut parts = Vec::new();
        for item in output {
            let call = |arguments: String| {
                Part::Call(Call::new(
                    string(&item["call_id"]),
                    string(&item["name"]),
                    arguments,
                ))
            };
            let part = match string(&item["type"]) {
                "reasoning" => {
                    parts.push(Part::replay(item.clone()));
                    continue;
                }
                "message" => {
                    let pieces = items(&item["content"]).iter();
                    let text: String = pieces
                        .flat_map(|piece| [string(&piece["text"]), string(&piece["refusal"])])
                        .collect();
                    if text.trim().is_empty() {
                        continue;
                    }
                    Part::text(text)
                }
                "function_call" if item["arguments"].is_object() => {
                    call(item["arguments"].to_string())
                }
                "function_call" => call(string(&item["arguments"]).into()),
                "custom_tool_call" => {
                    let declared = self
                        .freeform
                        .iter()
                        .find(|(tool, _)| item["name"] == **tool);
                    let argument = declared.map_or("input", |(_, argument)| argument);
                    call(json!({ argument: item["input"] }).to_string())
                }
                _ => continue,
            };
            parts.extend(annotation(item, replayed).map(Part::replay));
            parts.push(part);
        }
        parts
    }
}

/// Azure may give the reasoning's content only in the final list of items.
fn copy_encrypted_reasoning(listed: &[Value], output: &mut [Value]) {
    let sources = listed.iter().filter(|item| is_reasoning(item));
    let targets = output.iter_mut().filter(|item| is_reasoning(item));
    for (target, source) in targets.zip(sources) {
        let content = &source["encrypted_content"];
        if string(&target["encrypted_content"]).is_empty() && content.is_string() {
            target["encrypted_content"] = content.clone();
        }
    }
}

fn is_reasoning(item: &Value) -> bool {
    item["type"] == "reasoning"
}

impl Decoder for ResponsesDecoder {
    fn take(&mut self, event: &Value, stream: &TextStream) -> Result<bool, Failure> {
        let response = &event["response"];
        match string(&event["type"]) {
            "response.output_text.delta" | "response.refusal.delta" => {
                stream.push(string(&event["delta"]))
            }
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                stream.push_reasoning(string(&event["delta"]))
            }
            "response.reasoning_summary_part.done" => stream.push_reasoning("\n\n"),
            "response.output_item.done" => self.done.push(event["item"].clone()),
            "response.completed" if response["status"] == "failed" => {
                return Err(failure::from_event(&response["error"]));
            }
            "response.completed" | "response.incomplete" => {
                let is_incomplete =
                    event["type"] == "response.incomplete" || response["status"] == "incomplete";
                self.response = Some(self.complete(response, is_incomplete)?);
            }
            "response.failed" => return Err(failure::from_event(&response["error"])),
            _ if !event["error"].is_null() => return Err(failure::from_event(&event["error"])),
            "error" => return Err(failure::from_event(event)),
            _ => {}
        }
        Ok(self.response.is_some())
    }

    fn finish(&mut self) -> Option<Response> {
        self.response.take()
    }
}

fn usage(usage: &Value) -> Usage {
    Usage {
        input: count(&usage["input_tokens"]),
        cached: count(&usage["input_tokens_details"]["cached_tokens"]),
        cache_write: count(&usage["input_tokens_details"]["cache_write_tokens"]),
        output: count(&usage["output_tokens"]),
        reasoning: count(&usage["output_tokens_details"]["reasoning_tokens"]),
    }
}
