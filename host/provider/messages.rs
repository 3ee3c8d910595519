//! Anthropic's Messages API.

use serde_json::{Map, Value, json};

use super::wire::{Decoder, Target, append, count, string};
use super::{TextStream, failure};
use crate::event::{Block, Call, Content, Effort, Message, Part, ProviderError, Request, Response, Status, Usage};

/// The API needs a figure, and every model with tools takes this one.
const DEFAULT_MAX_TOKENS: u64 = 32_000;
/// Parts of the names of models that take a thinking budget instead of an effort.
const BUDGET_MODELS: [&str; 5] = ["claude-3", "-4-0", "-4-1", "-4-5", "-4-2025"];

pub(super) fn encode(request: &Request, target: &Target) -> Value {
    let declare = |tool: &crate::Tool| json!({ "name": tool.name, "description": tool.description, "input_schema": tool.input_schema });
    let mut tools: Vec<_> = request.tools().iter().map(declare).collect();
    if request.prefix.native_async {
        tools.push(json!({ "type": "wait_20261101", "name": "wait" }));
    }
    let mut system = json!({ "type": "text", "text": request.system() });
    let mut messages: Vec<_> = request.messages().map(encode_message).collect();
    if !request.is_summary {
        // The second mark sits where the last request ended, as the cache looks back only 20 blocks.
        let user_messages = messages.iter_mut().rev().filter(|message| message["role"] == "user").take(2);
        let last_blocks = user_messages.filter_map(|message| message["content"].as_array_mut()?.last_mut());
        last_blocks.chain([&mut system]).for_each(|block| block["cache_control"] = target.cache_life.marker());
    }

    let max_tokens = target.max_output.unwrap_or(DEFAULT_MAX_TOKENS);
    let mut body = json!({ "model": target.name, "max_tokens": max_tokens, "stream": true, "system": [system] });
    if !tools.is_empty() {
        body["tools"] = tools.into();
    }
    body["messages"] = messages.into();
    match request.effort() {
        Some(effort) if BUDGET_MODELS.iter().any(|part| target.name.contains(part)) => {
            body["thinking"] =
                json!({ "type": "enabled", "budget_tokens": thinking_budget(effort).min(max_tokens / 8 * 7) });
        }
        Some(effort) => {
            body["thinking"] = json!({ "type": "adaptive" });
            body["output_config"] = json!({ "effort": effort });
        }
        None => {}
    }
    body
}

fn thinking_budget(effort: Effort) -> u64 {
    match effort {
        Effort::Low => 2_000,
        Effort::Medium => 6_000,
        Effort::High => 12_000,
        Effort::Xhigh => 20_000,
        Effort::Max => 28_000,
    }
}

fn encode_message(message: &Message) -> Value {
    let encode_part = |part: &Part| match part {
        Part::Text { text } => json!({ "type": "text", "text": text }),
        Part::Call(call) => {
            json!({ "type": "tool_use", "id": call.id, "name": call.tool, "input": call.arguments_object() })
        }
        Part::Replay { data } => data.clone(),
    };
    match message {
        Message::User(blocks) => {
            json!({ "role": "user", "content": blocks.iter().flat_map(encode_block).collect::<Vec<_>>() })
        }
        Message::Assistant(parts) => {
            json!({ "role": "assistant", "content": parts.iter().map(encode_part).collect::<Vec<_>>() })
        }
    }
}

fn encode_block(block: &Block) -> Vec<Value> {
    let (call, status, content) = match block {
        Block::Text { text } => return vec![json!({ "type": "text", "text": text })],
        Block::Late { content, .. } => return content.iter().map(encode_content).collect(),
        Block::Result { call, status, content } | Block::Update { call, status, content } => (call, status, content),
    };
    let content = match &content[..] {
        [Content::Text { text }] => Value::from(&**text),
        pieces => pieces.iter().map(encode_content).collect(),
    };
    let mut result = json!({ "type": "tool_result", "tool_use_id": call, "content": content });
    match (block, status) {
        (Block::Update { .. }, None) => result["status"] = "running".into(),
        (Block::Update { .. }, Some(Status::Ok)) => result["status"] = "completed".into(),
        (Block::Update { .. }, Some(_)) => result["status"] = "failed".into(),
        (_, None | Some(Status::Ok)) => {}
        (_, Some(_)) => result["is_error"] = true.into(),
    }
    vec![result]
}

fn encode_content(piece: &Content) -> Value {
    match piece {
        Content::Image { data, media_type } => {
            json!({ "type": "image", "source": { "type": "base64", "media_type": media_type, "data": data } })
        }
        text => json!({ "type": "text", "text": Content::join(std::slice::from_ref(text)) }),
    }
}

#[derive(Default)]
pub(super) struct Assembler {
    /// Each block with its index in the stream.
    blocks: Vec<(Value, Map<String, Value>)>,
    usage: Map<String, Value>,
    stop_reason: String,
    is_complete: bool,
}

impl Assembler {
    /// Later counts replace earlier ones.
    fn count(&mut self, usage: &Value) {
        let counts = usage.as_object().into_iter().flatten().filter(|(_, count)| !count.is_null());
        self.usage.extend(counts.map(|(key, count)| (key.clone(), count.clone())));
    }

    fn extend_block(&mut self, index: &Value, delta: &Value, stream: &TextStream) {
        let key = match string(&delta["type"]) {
            "text_delta" => "text",
            "thinking_delta" => "thinking",
            "signature_delta" => "signature",
            "input_json_delta" => "partial_json",
            _ => return,
        };
        stream.push(string(&delta["text"]));
        if let Some((_, block)) = self.blocks.iter_mut().rfind(|(own, _)| own == index || index.is_null()) {
            append(block, key, string(&delta[key]));
        }
    }
}

impl Decoder for Assembler {
    fn take(&mut self, event: &Value, stream: &TextStream) -> Result<bool, ProviderError> {
        match string(&event["type"]) {
            "message_start" => self.count(&event["message"]["usage"]),
            "content_block_start" => {
                stream.push(string(&event["content_block"]["text"]));
                self.blocks
                    .push((event["index"].clone(), event["content_block"].as_object().cloned().unwrap_or_default()));
            }
            "content_block_delta" => self.extend_block(&event["index"], &event["delta"], stream),
            "message_delta" => {
                self.count(&event["usage"]);
                self.stop_reason = string(&event["delta"]["stop_reason"]).into();
                if self.stop_reason == "refusal" {
                    return Err(ProviderError::fatal(
                        "the model declined to go on. Reword the request, or use another model",
                    ));
                }
            }
            "message_stop" => self.is_complete = true,
            _ if !event["error"].is_null() => return Err(failure::from_event(&event["error"])),
            _ => {}
        }
        Ok(self.is_complete)
    }

    fn finish(&mut self) -> Option<Response> {
        let part = |block: Value| match string(&block["type"]) {
            "text" => Part::text(string(&block["text"])),
            "tool_use" => {
                let arguments = match string(&block["partial_json"]) {
                    "" if block["input"].is_object() => block["input"].to_string(),
                    streamed => streamed.into(),
                };
                Part::Call(Call::new(string(&block["id"]), string(&block["name"]), arguments))
            }
            _ => Part::replay(block),
        };
        let counts = Value::Object(std::mem::take(&mut self.usage));
        let (cached, cache_write) =
            (count(&counts["cache_read_input_tokens"]), count(&counts["cache_creation_input_tokens"]));
        let usage = Usage {
            input: count(&counts["input_tokens"]).saturating_add(cached).saturating_add(cache_write),
            cached,
            cache_write,
            output: count(&counts["output_tokens"]),
            reasoning: count(&counts["output_tokens_details"]["thinking_tokens"]),
        };
        self.is_complete.then(|| Response {
            parts: self.blocks.drain(..).map(|(_, block)| part(block.into())).collect(),
            usage,
            cut_off: matches!(&*self.stop_reason, "max_tokens" | "model_context_window_exceeded"),
        })
    }
}
