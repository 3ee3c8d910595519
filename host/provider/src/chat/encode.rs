//! The body of a request.

use std::collections::HashMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tidecell_core::event::{Block, Call, Content, Message, Part, Request, Tool};
use tidecell_core::prompts::prompt;

use crate::schema::schema;
use crate::target::{CallIds, Target};
use crate::vendor::Dialect;
use crate::wire::{annotated, arguments_text, cache_mark, data_url, with_fields};

/// What Google documents for a call that its model did not make.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub(crate) fn encode(request: &Request, target: &Target) -> Value {
    let mut body = json!({ "model": target.name, "stream": true });
    // Mistral refuses the option, and sends usage anyway.
    if target.dialect != Dialect::Mistral {
        body["stream_options"] = json!({ "include_usage": true });
    }
    if !request.tools().is_empty() {
        body["tools"] = request
            .tools()
            .iter()
            .map(|tool| declare(tool, target))
            .collect();
    }
    body["messages"] = Transcript::of(request, target).into();
    match target.effort(request.effort()) {
        Some(effort) if target.dialect == Dialect::OpenRouter => {
            body["reasoning"] = json!({ "effort": effort })
        }
        Some(effort) => body["reasoning_effort"] = json!(effort),
        None => {}
    }
    if target.caches_on_request() && request.is_cached {
        body["cache_control"] = cache_mark(request);
    }
    if target.dialect == Dialect::Fireworks && target.preserves_reasoning {
        body["reasoning_history"] = "preserved".into();
    }
    if let Some(tokens) = target.max_output {
        let key = match target.dialect {
            Dialect::Groq => "max_completion_tokens",
            _ => "max_tokens",
        };
        body[key] = tokens.into();
    }
    body
}

fn declare(tool: &Tool, target: &Target) -> Value {
    let parameters = schema(tool, target);
    let function =
        json!({ "name": tool.name, "description": tool.description, "parameters": parameters });
    json!({ "type": "function", "function": function })
}

struct Transcript<'a> {
    target: &'a Target,
    messages: Vec<Value>,
    /// What each call is named on the wire.
    ids: HashMap<&'a str, String>,
}

impl<'a> Transcript<'a> {
    fn of(request: &'a Request, target: &'a Target) -> Vec<Value> {
        let messages = vec![json!({ "role": "system", "content": request.system() })];
        let mut transcript = Self {
            target,
            messages,
            ids: HashMap::new(),
        };
        for message in request.messages() {
            match message {
                Message::User(blocks) => transcript.add_blocks(blocks),
                Message::Assistant(parts) => transcript.add_parts(parts),
            }
        }
        transcript.messages
    }

    /// Tool messages hold only text, so their images follow in the one user message.
    fn add_blocks(&mut self, blocks: &[Block]) {
        let mut rest = Vec::new();
        for block in blocks {
            match block {
                Block::Text { text } => rest.push(Content::text(text)),
                Block::Late { content, .. } | Block::Attached { content } => {
                    rest.extend_from_slice(content)
                }
                Block::Result { call, content, .. } | Block::Update { call, content, .. } => {
                    let id = self.ids.get(&**call).unwrap_or(call);
                    self.messages.push(json!({
                        "role": "tool",
                        "tool_call_id": id,
                        "content": Content::join(content),
                    }));
                    for image in content.iter().filter(|piece| piece.is_image()) {
                        rest.extend([
                            Content::text(prompt!("image-of", call = call)),
                            image.clone(),
                        ]);
                    }
                }
            }
        }
        if rest.is_empty() {
            return;
        }
        if self.target.alternates
            && let Some(last) = self.messages.last()
            && (last["role"] == "tool" || last["role"] == "user")
        {
            self.messages
                .push(json!({ "role": "assistant", "content": prompt!("acknowledged") }));
        }
        let has_images = rest.iter().any(Content::is_image);
        let content: Value = if has_images {
            rest.iter().map(encode_content).collect()
        } else {
            Content::join(&rest).into()
        };
        self.messages
            .push(json!({ "role": "user", "content": content }));
    }

    fn add_parts(&mut self, parts: &'a [Part]) {
        let text = Some(Part::join(parts)).filter(|text| !text.is_empty());
        let mut message = json!({ "role": "assistant", "content": text });
        let mut calls = Vec::new();
        for (part, fields) in annotated(parts) {
            match part {
                Part::Call(call) => {
                    let function = json!({ "name": call.tool, "arguments": arguments_text(call) });
                    let id = self.wire_id(call);
                    let item = json!({ "id": id, "type": "function", "function": function });
                    calls.push(with_fields(item, fields));
                }
                // These two refuse fields that they do not know.
                Part::Replay { .. }
                    if matches!(self.target.dialect, Dialect::Groq | Dialect::Mistral) => {}
                Part::Replay { data, .. } => {
                    message = with_fields(message, data.as_object().cloned().unwrap_or_default())
                }
                Part::Text { .. } => {}
            }
        }
        if self.target.needs_reasoning && message["reasoning_content"].is_null() {
            message["reasoning_content"] = " ".into();
        }
        if let Some(first) = calls.first_mut() {
            if self.target.needs_signature && first["extra_content"].is_null() {
                first["extra_content"] = json!({ "google": { "thought_signature": NO_SIGNATURE } });
            }
            message["tool_calls"] = calls.into();
        }
        self.messages.push(message);
    }

    fn wire_id(&mut self, call: &'a Call) -> String {
        let is_nine =
            call.id.len() == 9 && call.id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let id = match self.target.ids {
            CallIds::Numbered => format!("functions.{}:{}", call.tool, self.ids.len()),
            CallIds::NineCharacters if !is_nine => format!("{:.9x}", Sha256::digest(&call.id)),
            CallIds::NineCharacters | CallIds::AsTheyAre => return call.id.clone(),
        };
        self.ids.insert(&call.id, id.clone());
        id
    }
}

fn encode_content(piece: &Content) -> Value {
    match piece {
        Content::Image { data, media_type } => {
            json!({ "type": "image_url", "image_url": { "url": data_url(media_type, data) } })
        }
        text => json!({ "type": "text", "text": Content::join(std::slice::from_ref(text)) }),
    }
}
