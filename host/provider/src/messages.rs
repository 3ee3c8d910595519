//! Anthropic's Messages API.

use crate::failure::Failure;
use serde_json::{Map, Value, json};
use tidecell_core::event::{
    Block, Call, Content, Effort, Message, Part, ProviderError, Request, Response, Status, Usage,
};

use super::failure;
use super::interface::TextStream;
use super::target::{MODEST_MAX_TOKENS, Target};
use super::wire::{Decoder, append, cache_mark, count, schema, string};

pub(super) fn encode(request: &Request, target: &Target) -> Value {
    let declare = |tool: &tidecell_core::event::Tool| json!({ "name": tool.name, "description": tool.description, "input_schema": schema(tool) });
    let mut tools: Vec<_> = request.tools().iter().map(declare).collect();
    if request.prefix.native_async {
        tools.push(json!({ "type": "wait_20261101", "name": "wait" }));
    }
    let mut system = json!({ "type": "text", "text": request.system() });
    let mut messages: Vec<_> = request.messages().map(encode_message).collect();
    if !request.is_summary {
        system["cache_control"] = cache_mark(request);
        // The second mark sits where the last request ended, as the cache looks back only 20
        // blocks.
        mark_last_user_messages(&mut messages, 2, request);
        // This one keeps alive what the next clearing will leave as it is.
        mark_last_user_messages(
            messages.get_mut(..request.settled).unwrap_or_default(),
            1,
            request,
        );
    }

    let max_tokens = target.max_output.unwrap_or(MODEST_MAX_TOKENS);
    let mut body = json!({ "model": target.name, "max_tokens": max_tokens, "stream": true, "system": [system] });
    if !tools.is_empty() {
        body["tools"] = tools.into();
    }
    body["messages"] = messages.into();
    match request.effort() {
        Some(effort) if target.takes_budget => {
            body["thinking"] = json!({ "type": "enabled", "budget_tokens": thinking_budget(effort).min(max_tokens / 8 * 7) });
        }
        Some(_) => {
            body["thinking"] = json!({ "type": "adaptive" });
            if request.shows_reasoning && target.summarises_reasoning {
                body["thinking"]["display"] = "summarized".into();
            }
            body["output_config"] = json!({ "effort": target.effort(request.effort()) });
        }
        None => {}
    }
    body
}

fn mark_last_user_messages(messages: &mut [Value], count: usize, request: &Request) {
    for message in messages
        .iter_mut()
        .rev()
        .filter(|message| message["role"] == "user")
        .take(count)
    {
        if let Some(block) = message["content"]
            .as_array_mut()
            .and_then(|blocks| blocks.last_mut())
        {
            block["cache_control"] = cache_mark(request);
        }
    }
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
        Part::Replay { data, .. } => data.clone(),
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
        Block::Late { content, .. } | Block::Attached { content } => {
            return content.iter().map(encode_content).collect();
        }
        Block::Result {
            call,
            status,
            content,
        }
        | Block::Update {
            call,
            status,
            content,
        } => (call, status, content),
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
        let counts = usage
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, count)| !count.is_null());
        self.usage
            .extend(counts.map(|(key, count)| (key.clone(), count.clone())));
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
        stream.push_reasoning(string(&delta["thinking"]));
        if let Some((_, block)) = self
            .blocks
            .iter_mut()
            .rfind(|(own, _)| own == index || index.is_null())
        {
            append(block, key, string(&delta[key]));
        }
    }
}

fn check_stop_reason(reason: &str, details: &Value) -> Result<(), Failure> {
    match reason {
        "refusal" => {
            let known = [
                string(&details["category"]),
                string(&details["explanation"]),
            ];
            let parts: Vec<_> = ["the model declined"]
                .into_iter()
                .chain(known)
                .filter(|part| !part.is_empty())
                .collect();
            Err(failure::filtered(&parts.join(": ")))
        }
        "model_context_window_exceeded" => {
            Err(ProviderError::overflow("the response ran into the end of the context").into())
        }
        "schema_enforcement_failed" => Err(failure::bad_generation(reason)),
        _ => Ok(()),
    }
}

impl Decoder for Assembler {
    fn take(&mut self, event: &Value, stream: &TextStream) -> Result<bool, Failure> {
        match string(&event["type"]) {
            "message_start" => self.count(&event["message"]["usage"]),
            "content_block_start" => {
                stream.push(string(&event["content_block"]["text"]));
                self.blocks.push((
                    event["index"].clone(),
                    event["content_block"]
                        .as_object()
                        .cloned()
                        .unwrap_or_default(),
                ));
            }
            "content_block_delta" => self.extend_block(&event["index"], &event["delta"], stream),
            "message_delta" => {
                self.count(&event["usage"]);
                self.stop_reason = string(&event["delta"]["stop_reason"]).into();
                check_stop_reason(&self.stop_reason, &event["delta"]["stop_details"])?;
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
                Part::Call(Call::new(
                    string(&block["id"]),
                    string(&block["name"]),
                    arguments,
                ))
            }
            _ => Part::replay(block),
        };
        let counts = Value::Object(std::mem::take(&mut self.usage));
        let cached = count(&counts["cache_read_input_tokens"]);
        let cache_write = count(&counts["cache_creation_input_tokens"]);
        let usage = Usage {
            input: count(&counts["input_tokens"])
                .saturating_add(cached)
                .saturating_add(cache_write),
            cached,
            cache_write,
            output: count(&counts["output_tokens"]),
            reasoning: count(&counts["output_tokens_details"]["thinking_tokens"]),
        };
        self.is_complete.then(|| Response {
            parts: self
                .blocks
                .drain(..)
                .map(|(_, block)| part(block.into()))
                .collect(),
            usage,
            cut_off: self.stop_reason == "max_tokens",
            cost: None,
        })
    }
}
