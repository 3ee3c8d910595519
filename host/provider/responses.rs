//! OpenAI's Responses API, without server-side state.

use serde_json::{Value, json};

use super::wire::{Decoder, Target, annotated, annotation, arguments_text, count, data_url, items, string, with};
use super::{TextStream, failure};
use crate::event::{Block, Call, Content, Message, Part, ProviderError, Request, Response, Usage};

pub(super) fn encode(request: &Request, target: &Target) -> Value {
    let tools = request.tools().iter().map(|tool| {
        let mut declared = json!({
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.input_schema,
            "strict": false,
        });
        if request.prefix.native_async {
            declared["async"] = true.into();
        }
        declared
    });
    let mut input = Vec::new();
    for message in request.messages() {
        match message {
            Message::User(blocks) => input.extend(blocks.iter().filter_map(user_item)),
            Message::Assistant(parts) => input.extend(
                annotated(parts).map(|(part, fields)| with(assistant_item(part, fields.contains_key("id")), fields)),
            ),
        }
    }
    let mut body = json!({
        "model": target.name,
        "instructions": request.system(),
        "tools": tools.collect::<Vec<_>>(),
        "stream": true,
        "store": false,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": request.session(),
    });
    body["input"] = input.into();
    if let Some(effort) = request.effort() {
        body["reasoning"] = json!({ "effort": effort });
    }
    if let Some(tokens) = target.max_output {
        body["max_output_tokens"] = tokens.into();
    }
    body
}

fn user_item(block: &Block) -> Option<Value> {
    Some(match block {
        Block::Text { text } => json!({ "role": "user", "content": text }),
        Block::Late { content, .. } => json!({ "role": "user", "content": encode_content(content) }),
        // An async call simply has no output yet.
        Block::Update { status: None, .. } => return None,
        Block::Result { call, content, .. } | Block::Update { call, content, .. } => {
            json!({ "type": "function_call_output", "call_id": call, "output": encode_content(content) })
        }
    })
}

fn encode_content(content: &[Content]) -> Value {
    if !content.iter().any(Content::is_image) {
        return Content::join(content).into();
    }
    let encode = |piece: &Content| match piece {
        Content::Image { data, media_type } => {
            json!({ "type": "input_image", "image_url": data_url(media_type, data), "detail": "auto" })
        }
        text => json!({ "type": "input_text", "text": Content::join(std::slice::from_ref(text)) }),
    };
    content.iter().map(encode).collect()
}

fn assistant_item(part: &Part, has_id: bool) -> Value {
    match part {
        Part::Text { text } if has_id => json!({
            "type": "message",
            "role": "assistant",
            "status": "completed",
            "content": [{ "type": "output_text", "text": text, "annotations": [] }],
        }),
        Part::Text { text } => json!({ "type": "message", "role": "assistant", "content": text }),
        Part::Call(call) => {
            json!({ "type": "function_call", "call_id": call.id, "name": call.tool, "arguments": arguments_text(call) })
        }
        Part::Replay { data } => data.clone(),
    }
}

/// Takes whole items as they are done. Gateways change ids and drop indexes, so deltas only feed the display.
#[derive(Default)]
pub(super) struct Assembler {
    done: Vec<Value>,
    response: Option<Response>,
}

impl Decoder for Assembler {
    fn take(&mut self, event: &Value, stream: &TextStream) -> Result<bool, ProviderError> {
        let response = &event["response"];
        match string(&event["type"]) {
            "response.output_text.delta" | "response.refusal.delta" => stream.push(string(&event["delta"])),
            "response.output_item.done" => self.done.push(event["item"].clone()),
            "response.completed" | "response.incomplete" => {
                let output = if self.done.is_empty() { items(&response["output"]) } else { &self.done };
                let cut_off = event["type"] == "response.incomplete" || response["status"] == "incomplete";
                self.response = Some(Response { parts: parts(output), usage: usage(&response["usage"]), cut_off });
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

fn parts(output: &[Value]) -> Vec<Part> {
    // Item ids tie reasoning to what followed it. Without reasoning they are only more tokens.
    let has_reasoning = output.iter().any(|item| item["type"] == "reasoning");
    let replayed: &[&str] = if has_reasoning { &["id", "phase", "async"] } else { &["phase", "async"] };
    let mut parts = Vec::new();
    for item in output {
        match string(&item["type"]) {
            "reasoning" => parts.push(Part::replay(item.clone())),
            "message" => {
                let pieces = items(&item["content"]).iter();
                let text: String =
                    pieces.flat_map(|piece| [string(&piece["text"]), string(&piece["refusal"])]).collect();
                if !text.trim().is_empty() {
                    parts.extend(annotation(item, replayed).into_iter().chain([Part::text(text)]));
                }
            }
            "function_call" => {
                parts.extend(annotation(item, replayed));
                parts.push(Part::Call(Call::new(
                    string(&item["call_id"]),
                    string(&item["name"]),
                    string(&item["arguments"]),
                )));
            }
            _ => {}
        }
    }
    parts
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
