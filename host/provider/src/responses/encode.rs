//! The body of a request.

use std::collections::HashSet;

use serde_json::{Map, Value, json};
use tidecell_core::event::{Block, Call, Content, Message, Part, Request, Tool, WAIT_TOOL};
use tidecell_core::prompts::prompt;

use crate::schema::schema;
use crate::target::Target;
use crate::vendor::Dialect;
use crate::wire::{annotated, arguments_text, data_url, string, with_fields};

/// A ChatGPT plan takes tools only in a namespace.
const NAMESPACE: &str = "tidecell";

pub(crate) fn encode(request: &Request, target: &Target) -> Value {
    let mut tools: Vec<_> = request
        .tools()
        .iter()
        .map(|tool| declare(tool, request, target))
        .collect();
    if target.dialect == Dialect::ChatGpt && !tools.is_empty() {
        tools = vec![json!({
            "type": "namespace",
            "name": NAMESPACE,
            "description": "Your tools.",
            "tools": tools,
        })];
    }
    let mut body = json!({
        "model": target.name,
        "instructions": request.system(),
        "tools": tools,
        "stream": true,
        "store": false,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": request.session(),
    });
    body["input"] = input(request, target).into();
    if let Some(effort) = target.effort(request.effort()) {
        body["reasoning"]["effort"] = json!(effort);
    }
    let reasons = body.get("reasoning").is_some() || target.gpt_generation() >= Some(5);
    if request.shows_reasoning && target.summarises_reasoning && reasons {
        body["reasoning"]["summary"] = "auto".into();
    }
    if target.preserves_reasoning {
        body["reasoning"]["context"] = "all_turns".into();
    }
    if let Some(tokens) = target.max_output
        && target.dialect != Dialect::ChatGpt
    {
        body["max_output_tokens"] = tokens.into();
    }
    body
}

/// The argument that the model writes bare, if it can.
fn freeform<'a>(tool: &'a Tool, target: &Target) -> Option<&'a str> {
    let has_custom_tools = target.dialect != Dialect::Plain && target.gpt_generation() >= Some(5);
    if !has_custom_tools {
        return None;
    }
    tool.traits.freeform.as_deref()
}

fn declare(tool: &Tool, request: &Request, target: &Target) -> Value {
    let mut declared =
        json!({ "type": "custom", "name": tool.name, "description": tool.description });
    if freeform(tool, target).is_none() {
        declared["type"] = "function".into();
        declared["parameters"] = schema(tool, target);
        declared["strict"] = false.into();
    } else if tool.name == "apply_patch" {
        let grammar = prompt!("patch-grammar");
        declared["format"] = json!({ "type": "grammar", "syntax": "lark", "definition": grammar });
    }
    let is_wait = request.prefix.has_wait && tool.name == WAIT_TOOL;
    if request.prefix.native_async && !is_wait {
        declared["async"] = true.into();
    }
    declared
}

fn input(request: &Request, target: &Target) -> Vec<Value> {
    let mut input = Vec::new();
    let mut custom_calls = HashSet::new();
    for message in request.messages() {
        let parts = match message {
            Message::Assistant(parts) => parts,
            Message::User(blocks) => {
                input.extend(
                    blocks
                        .iter()
                        .filter_map(|block| user_item(block, &custom_calls)),
                );
                continue;
            }
        };
        for (part, fields) in annotated(parts) {
            input.push(match part {
                Part::Text { text } => {
                    with_fields(text_item(text, fields.contains_key("id")), fields)
                }
                // A session that began on Chat Completions has that API's reasoning.
                Part::Replay { data, .. } if data["type"].is_null() => continue,
                Part::Replay { data, .. } => data.clone(),
                Part::Call(call) => {
                    let tool = request.tools().iter().find(|tool| tool.name == call.tool);
                    let bare = tool.and_then(|tool| freeform(tool, target));
                    if bare.is_some() {
                        custom_calls.insert(&*call.id);
                    }
                    call_item(call, bare, fields, target)
                }
            });
        }
    }
    input
}

fn user_item(block: &Block, custom_calls: &HashSet<&str>) -> Option<Value> {
    Some(match block {
        Block::Text { text } => json!({ "role": "user", "content": text }),
        Block::Late { content, .. } | Block::Attached { content } => {
            json!({ "role": "user", "content": encode_content(content) })
        }
        // An async call simply has no output yet.
        Block::Update { status: None, .. } => return None,
        Block::Result { call, content, .. } | Block::Update { call, content, .. } => {
            let kind = if custom_calls.contains(&**call) {
                "custom_tool_call_output"
            } else {
                "function_call_output"
            };
            json!({ "type": kind, "call_id": call, "output": encode_content(content) })
        }
    })
}

fn encode_content(content: &[Content]) -> Value {
    if !content.iter().any(Content::is_image) {
        return Content::join(content).into();
    }
    content.iter().map(encode_piece).collect()
}

fn encode_piece(piece: &Content) -> Value {
    match piece {
        Content::Image { data, media_type } => json!({
            "type": "input_image",
            "image_url": data_url(media_type, data),
            "detail": "auto",
        }),
        text => json!({ "type": "input_text", "text": Content::join(std::slice::from_ref(text)) }),
    }
}

fn text_item(text: &str, has_id: bool) -> Value {
    if !has_id {
        return json!({ "type": "message", "role": "assistant", "content": text });
    }
    let content = [json!({ "type": "output_text", "text": text, "annotations": [] })];
    json!({ "type": "message", "role": "assistant", "status": "completed", "content": content })
}

fn call_item(
    call: &Call,
    bare: Option<&str>,
    mut fields: Map<String, Value>,
    target: &Target,
) -> Value {
    let mut item = json!({ "type": "function_call", "call_id": call.id, "name": call.tool });
    match bare {
        None => item["arguments"] = arguments_text(call).into(),
        Some(argument) => {
            item["type"] = "custom_tool_call".into();
            item["input"] = call.arguments_object()[argument]
                .as_str()
                .unwrap_or(&call.arguments)
                .into();
            // The id of a function call is refused on this kind of item.
            fields.retain(|key, value| key != "id" || !string(value).starts_with("fc_"));
        }
    }
    // Or OpenAI takes the call for another than it made, and drops the reasoning after it.
    // Only a call that came with reasoning has kept its id.
    if fields.contains_key("id") {
        item["status"] = "completed".into();
    }
    if target.dialect == Dialect::ChatGpt {
        item["namespace"] = NAMESPACE.into();
    }
    with_fields(item, fields)
}
