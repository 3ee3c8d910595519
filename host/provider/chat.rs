//! The Chat Completions API, which most servers speak.

use serde_json::{Map, Value, json};

use super::vendor::Dialect;
use super::wire::{
    Decoder, Target, annotated, annotation, append, arguments_text, count, data_url, items, string, with,
};
use super::{TextStream, failure};
use crate::event::{Block, Call, Content, Effort, Message, Part, ProviderError, Request, Response, Usage};

pub(super) fn encode(request: &Request, target: &Target, dialect: Dialect) -> Value {
    let mut messages = vec![json!({ "role": "system", "content": request.system() })];
    for message in request.messages() {
        match message {
            Message::User(blocks) => encode_blocks(blocks, &mut messages),
            Message::Assistant(parts) => messages.push(encode_parts(parts)),
        }
    }
    let mut body = json!({ "model": target.name, "stream": true, "stream_options": { "include_usage": true } });
    if !request.tools().is_empty() {
        let declare = |tool: &crate::Tool| {
            json!({
                "type": "function",
                "function": { "name": tool.name, "description": tool.description, "parameters": tool.input_schema },
            })
        };
        body["tools"] = request.tools().iter().map(declare).collect();
    }
    body["messages"] = messages.into();
    match (dialect, request.effort()) {
        (_, None) => {}
        (Dialect::OpenRouter, Some(effort)) => body["reasoning"] = json!({ "effort": effort }),
        (Dialect::ThreeEfforts, Some(Effort::Xhigh | Effort::Max)) => body["reasoning_effort"] = json!(Effort::High),
        (_, Some(effort)) => body["reasoning_effort"] = json!(effort),
    }
    if dialect == Dialect::OpenRouter && target.name.contains("claude") && !request.is_summary {
        body["cache_control"] = target.cache_life.marker();
    }
    if let Some(tokens) = target.max_output {
        body["max_tokens"] = tokens.into();
    }
    body
}

/// Tool messages hold only text, so their images follow in the one user message.
fn encode_blocks(blocks: &[Block], messages: &mut Vec<Value>) {
    let mut rest = Vec::new();
    for block in blocks {
        match block {
            Block::Text { text } => rest.push(Content::text(text)),
            Block::Late { content, .. } => rest.extend_from_slice(content),
            Block::Result { call, content, .. } | Block::Update { call, content, .. } => {
                messages.push(json!({ "role": "tool", "tool_call_id": call, "content": Content::join(content) }));
                for image in content.iter().filter(|piece| piece.is_image()) {
                    rest.extend([
                        Content::text(crate::agent::prompts::prompt!("image-of", call = call)),
                        image.clone(),
                    ]);
                }
            }
        }
    }
    let encode = |piece: &Content| match piece {
        Content::Image { data, media_type } => {
            json!({ "type": "image_url", "image_url": { "url": data_url(media_type, data) } })
        }
        text => json!({ "type": "text", "text": Content::join(std::slice::from_ref(text)) }),
    };
    if rest.iter().any(Content::is_image) {
        messages.push(json!({ "role": "user", "content": rest.iter().map(encode).collect::<Vec<_>>() }));
    } else if !rest.is_empty() {
        messages.push(json!({ "role": "user", "content": Content::join(&rest) }));
    }
}

fn encode_parts(parts: &[Part]) -> Value {
    let text = Some(Part::join(parts)).filter(|text| !text.is_empty());
    let mut message = json!({ "role": "assistant", "content": text });
    let mut calls = Vec::new();
    for (part, fields) in annotated(parts) {
        match part {
            Part::Call(call) => {
                let function = json!({ "name": call.tool, "arguments": arguments_text(call) });
                calls.push(with(json!({ "id": call.id, "type": "function", "function": function }), fields));
            }
            Part::Replay { data } => message = with(message, data.as_object().cloned().unwrap_or_default()),
            Part::Text { .. } => {}
        }
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}

#[derive(Default)]
pub(super) struct Assembler {
    text: String,
    reasoning: Map<String, Value>,
    details: Vec<Map<String, Value>>,
    calls: Vec<PartialCall>,
    usage: Usage,
    finish_reason: Option<String>,
}

struct PartialCall {
    index: Value,
    call: Call,
    annotation: Option<Part>,
}

impl Assembler {
    /// Some gateways omit `index` or never raise it, so a new id also starts a new call.
    fn extend_call(&mut self, delta: &Value) {
        let (index, id, name) = (&delta["index"], string(&delta["id"]), string(&delta["function"]["name"]));
        let place = self.calls.iter().rposition(|own| index.is_null() || own.index == *index).filter(|&place| {
            let own = &self.calls[place].call;
            name.is_empty() || own.tool.is_empty() || if id.is_empty() { !index.is_null() } else { own.id == id }
        });
        let place = place.unwrap_or_else(|| {
            self.calls.push(PartialCall { index: index.clone(), call: Call::new(id, "", ""), annotation: None });
            self.calls.len() - 1
        });
        let own = &mut self.calls[place];
        if own.call.tool.is_empty() {
            own.call.tool = name.into();
        }
        match &delta["function"]["arguments"] {
            whole @ Value::Object(_) => own.call.arguments = whole.to_string(),
            piece => own.call.arguments += string(piece),
        }
        own.annotation = annotation(delta, &["extra_content"]).or(own.annotation.take());
    }

    /// OpenRouter streams each block of reasoning in pieces, and wants it back whole.
    fn extend_details(&mut self, piece: &Map<String, Value>) {
        let is_same_block = |last: &&mut Map<_, _>| {
            !piece.contains_key("data") && ["type", "index"].iter().all(|key| last.get(*key) == piece.get(*key))
        };
        let Some(last) = self.details.last_mut().filter(is_same_block) else { return self.details.push(piece.clone()) };
        for (key, value) in piece.iter().filter(|(_, value)| !value.is_null() && *value != "") {
            match &**key {
                "text" | "summary" => append(last, key, string(value)),
                _ => _ = last.insert(key.clone(), value.clone()),
            }
        }
    }
}

impl Decoder for Assembler {
    fn take(&mut self, event: &Value, stream: &TextStream) -> Result<bool, ProviderError> {
        let choice = &event["choices"][0];
        if let Some(error) = [&event["error"], &choice["error"]].into_iter().find(|error| !error.is_null()) {
            return Err(failure::from_event(error));
        }
        let delta = &choice["delta"];
        for text in [string(&delta["content"]), string(&delta["refusal"])] {
            stream.push(text);
            self.text += text;
        }
        for key in ["reasoning_content", "reasoning"] {
            if let Some(text) = delta[key].as_str() {
                append(&mut self.reasoning, key, text);
            }
        }
        items(&delta["reasoning_details"])
            .iter()
            .filter_map(Value::as_object)
            .for_each(|piece| self.extend_details(piece));
        items(&delta["tool_calls"]).iter().for_each(|call| self.extend_call(call));
        match string(&choice["finish_reason"]) {
            "" => {}
            "error" => return Err(failure::from_event(&"the response ended in an error".into())),
            reason => self.finish_reason = Some(reason.into()),
        }
        if event["usage"].is_object() {
            self.usage = usage(&event["usage"]);
        }
        // Usage follows the finish reason, so the stream is read to its end.
        Ok(false)
    }

    fn finish(&mut self) -> Option<Response> {
        let Self { text, mut reasoning, details, calls, usage, finish_reason } = std::mem::take(self);
        let cut_off = finish_reason? == "length";
        if !details.is_empty() {
            reasoning.remove("reasoning");
            reasoning.insert("reasoning_details".into(), details.into());
        }
        let reasoning = (!reasoning.is_empty()).then(|| Part::replay(reasoning.into()));
        let calls = calls.into_iter().flat_map(|own| own.annotation.into_iter().chain([Part::Call(own.call)]));
        let parts = reasoning.into_iter().chain([Part::text(text)]).chain(calls).collect();
        Some(Response { parts, usage, cut_off })
    }
}

fn usage(usage: &Value) -> Usage {
    Usage {
        input: count(&usage["prompt_tokens"]),
        cached: count(&usage["prompt_tokens_details"]["cached_tokens"]).max(count(&usage["prompt_cache_hit_tokens"])),
        cache_write: count(&usage["prompt_tokens_details"]["cache_write_tokens"]),
        output: count(&usage["completion_tokens"]),
        reasoning: count(&usage["completion_tokens_details"]["reasoning_tokens"]),
    }
}
