//! Anthropic's Messages API.

use serde_json::{Map, Value, json};
use tidecell_core::event::{
    Block, Call, Content, Effect, Effort, Message, Part, ProviderError, Request, Response, Status,
    Tool, Usage, WAIT_TOOL,
};
use tidecell_core::prompts::prompt;

use super::failure::{self, Failure};
use super::interface::TextStream;
use super::schema::schema;
use super::target::{MODEST_MAX_TOKENS, Target};
use super::wire::{Decoder, append, cache_mark, count, string};

pub(super) fn encode(request: &Request, target: &Target) -> Value {
    let mut tools: Vec<_> = request
        .tools()
        .iter()
        .map(|tool| declare(tool, target))
        .collect();
    if request.prefix.native_async {
        // The async mode needs the API's own, and no other tool may have that name.
        tools.retain(|tool| tool["name"] != WAIT_TOOL);
        tools.push(json!({ "type": "wait_20261101", "name": WAIT_TOOL }));
    }
    let mut system = json!({ "type": "text", "text": request.system() });
    let mut messages: Vec<_> = request.messages().map(encode_message).collect();
    if request.is_cached {
        system["cache_control"] = cache_mark(request);
        // The second mark sits where the last request ended, as the cache looks back only 20
        // blocks.
        mark_last_user_messages(&mut messages, 2, request);
        // This one keeps alive what the next clearing will leave as it is.
        let settled = messages.get_mut(..request.settled).unwrap_or_default();
        mark_last_user_messages(settled, 1, request);
    }

    let max_tokens = target.max_output.unwrap_or(MODEST_MAX_TOKENS);
    let mut body = json!({
        "model": target.name,
        "max_tokens": max_tokens,
        "stream": true,
        "system": [system],
    });
    if !tools.is_empty() {
        body["tools"] = tools.into();
    }
    body["messages"] = messages.into();
    match request.effort() {
        Some(effort) if target.takes_budget => {
            let budget = thinking_budget(effort).min(max_tokens / 8 * 7);
            body["thinking"] = json!({ "type": "enabled", "budget_tokens": budget });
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

fn declare(tool: &Tool, target: &Target) -> Value {
    let schema = schema(tool, target);
    let mut declared =
        json!({ "name": tool.name, "description": tool.description, "input_schema": schema });
    // Only a file's text takes so long to write that its silence passes for a dead connection.
    if target.streams_arguments && tool.effect == Effect::Edits {
        declared["eager_input_streaming"] = true.into();
    }
    declared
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
    match message {
        Message::User(blocks) => {
            let mut content: Vec<_> = blocks.iter().flat_map(encode_block).collect();
            // Nothing may stand before a result, and an error's images follow it.
            content.sort_by_key(|block| block["type"] != "tool_result");
            json!({ "role": "user", "content": content })
        }
        Message::Assistant(parts) => {
            let content: Vec<_> = parts.iter().map(encode_part).collect();
            json!({ "role": "assistant", "content": content })
        }
    }
}

fn encode_part(part: &Part) -> Value {
    match part {
        Part::Text { text } => json!({ "type": "text", "text": text }),
        Part::Call(call) => json!({
            "type": "tool_use",
            "id": call.id,
            "name": call.tool,
            "input": call.arguments_object(),
        }),
        Part::Replay { data, .. } => data.clone(),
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
    let is_error = status.is_some_and(|status| status != Status::Ok);
    let (images, content) = if is_error && content.iter().any(Content::is_image) {
        let images = content.iter().filter(|piece| piece.is_image());
        (
            images.collect(),
            &[Content::text(Content::join(content))][..],
        )
    } else {
        (Vec::new(), &content[..])
    };
    let content = match content {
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
    let mut blocks = vec![result];
    for image in images {
        let label = Content::text(prompt!("image-of", call = call));
        blocks.extend([&label, image].map(encode_content));
    }
    blocks
}

fn encode_content(piece: &Content) -> Value {
    match piece {
        Content::Image { data, media_type } => json!({
            "type": "image",
            "source": { "type": "base64", "media_type": media_type, "data": data },
        }),
        text => json!({ "type": "text", "text": Content::join(std::slice::from_ref(text)) }),
    }
}

#[derive(Default)]
pub(super) struct MessagesDecoder {
    /// Each block with its index in the stream.
    blocks: Vec<(Value, Map<String, Value>)>,
    usage: Map<String, Value>,
    stop_reason: String,
    is_complete: bool,
}

impl MessagesDecoder {
    /// Later counts replace earlier ones.
    fn update_usage(&mut self, usage: &Value) {
        let Some(counts) = usage.as_object() else {
            return;
        };
        for (key, count) in counts {
            if !count.is_null() {
                self.usage.insert(key.clone(), count.clone());
            }
        }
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
            .rfind(|(block_index, _)| block_index == index || index.is_null())
        {
            append(block, key, string(&delta[key]));
        }
    }
}

fn check_stop_reason(reason: &str, details: &Value) -> Result<(), Failure> {
    match reason {
        "refusal" => {
            let mut parts = vec![
                "the model declined",
                string(&details["category"]),
                string(&details["explanation"]),
            ];
            parts.retain(|part| !part.is_empty());
            Err(failure::filtered(&parts.join(": ")))
        }
        "model_context_window_exceeded" => {
            Err(ProviderError::overflow("the response ran into the end of the context").into())
        }
        "schema_enforcement_failed" => Err(failure::bad_generation(reason)),
        _ => Ok(()),
    }
}

impl Decoder for MessagesDecoder {
    fn take(&mut self, event: &Value, stream: &TextStream) -> Result<bool, Failure> {
        match string(&event["type"]) {
            "message_start" => self.update_usage(&event["message"]["usage"]),
            "content_block_start" => {
                let block = &event["content_block"];
                stream.push(string(&block["text"]));
                let fields = block.as_object().cloned().unwrap_or_default();
                self.blocks.push((event["index"].clone(), fields));
            }
            "content_block_delta" => self.extend_block(&event["index"], &event["delta"], stream),
            "message_delta" => {
                self.update_usage(&event["usage"]);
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
        let counts = Value::Object(std::mem::take(&mut self.usage));
        if !self.is_complete {
            return None;
        }
        let blocks = self.blocks.drain(..);
        let parts = blocks.map(|(_, block)| decode_part(block.into())).collect();
        Some(Response {
            parts,
            usage: usage(&counts),
            cut_off: self.stop_reason == "max_tokens",
            cost: None,
        })
    }
}

fn decode_part(block: Value) -> Part {
    match string(&block["type"]) {
        "text" => Part::text(string(&block["text"])),
        "tool_use" => {
            let arguments = match string(&block["partial_json"]) {
                "" if block["input"].is_object() => block["input"].to_string(),
                streamed => streamed.into(),
            };
            let call = Call::new(string(&block["id"]), string(&block["name"]), arguments);
            Part::Call(call)
        }
        _ => Part::replay(block),
    }
}

fn usage(counts: &Value) -> Usage {
    let fresh = count(&counts["input_tokens"]);
    let cached = count(&counts["cache_read_input_tokens"]);
    let cache_write = count(&counts["cache_creation_input_tokens"]);
    Usage {
        input: fresh.saturating_add(cached).saturating_add(cache_write),
        cached,
        cache_write,
        output: count(&counts["output_tokens"]),
        reasoning: count(&counts["output_tokens_details"]["thinking_tokens"]),
    }
}
