//! Requests and responses that the tests of each API share.

mod failures;
mod fuzz;
mod models;
mod quirks;
mod requests;
mod streams;

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};
use tidecell_core::event::{
    Block, CacheLife, Call, Content, Effect, Effort, FailureKind, Message, Part, Prices,
    ProviderError, Request, Response, Status, Tool, Usage,
};
use tidecell_core::prompts::prompt;

use super::catalogue::{self, ModelSettings};
use super::target::Target;
use super::vendor::{Api, Vendor};
use super::wire::Decoder;
use super::{TextStream, chat, failure, messages, responses};

const RETRY: FailureKind = FailureKind::Transient { retry_after: None };
const USAGE: Usage = Usage {
    input: 100,
    cached: 60,
    cache_write: 30,
    output: 20,
    reasoning: 5,
};
const IMAGE_URL: &str = "data:image/png;base64,AAAA";

fn target(name: &str) -> Target {
    target_at("compatible", name)
}

fn target_at(vendor: &str, name: &str) -> Target {
    let api = if name.starts_with("claude") {
        Api::Messages
    } else {
        Api::Chat
    };
    Target::new(
        name,
        Vendor::named(vendor).unwrap(),
        api,
        &ModelSettings::default(),
        &ModelSettings::default(),
    )
}

/// A request in which `rest` follows the user's "Go.".
fn request(rest: Vec<Message>) -> Request {
    let tool = Tool::new("read", "Reads.", json!({ "type": "object" }), Effect::Reads);
    let messages = [Message::User(vec![words("Go.")])]
        .into_iter()
        .chain(rest)
        .collect();
    Request {
        session: "s".into(),
        ..Request::new("Be brief.", vec![tool], messages)
    }
}

/// A request with one response and what followed it.
fn exchange(parts: Vec<Part>, blocks: Vec<Block>) -> Request {
    request(vec![Message::Assistant(parts), Message::User(blocks)])
}

fn words(text: &str) -> Block {
    Block::Text { text: text.into() }
}

fn call(id: &str, arguments: &str) -> Part {
    Part::Call(Call::new(id, "read", arguments))
}

fn result(id: &str, status: Option<Status>, text: &str) -> Block {
    Block::Result {
        call: id.into(),
        status,
        content: vec![Content::text(text)],
    }
}

fn to_responses(request: &Request) -> Value {
    responses::encode(request, &target("m"))
}

/// Without cache marks, which have a test of their own.
fn to_messages(request: &Request) -> Value {
    messages::encode(
        &Request {
            is_summary: true,
            is_cached: false,
            ..request.clone()
        },
        &target("m"),
    )
}

fn to_chat(request: &Request) -> Value {
    chat::encode(request, &target("m"))
}

fn after(list: &Value, skipped: usize) -> Value {
    Value::Array(list.as_array().unwrap()[skipped..].to_vec())
}

/// What comes of a list of events, and the text that was shown meanwhile.
fn play<D: Decoder + Default>(events: &Value) -> Result<(Option<Response>, String), ProviderError> {
    let shown = Arc::new(Mutex::new(String::new()));
    let sink = shown.clone();
    let stream = TextStream::new(move |text| sink.lock().unwrap().push_str(text));
    let mut decoder = D::default();
    for event in events.as_array().unwrap() {
        if decoder
            .take(event, &stream)
            .map_err(|failure| failure.error)?
        {
            break;
        }
    }
    let text = shown.lock().unwrap().clone();
    Ok((decoder.finish(), text))
}

fn decode<D: Decoder + Default>(events: &Value) -> Response {
    play::<D>(events).unwrap().0.unwrap()
}

/// A Chat Completions stream of these deltas.
fn chunks(deltas: &Value, finish_reason: &str) -> Value {
    let chunks = deltas
        .as_array()
        .unwrap()
        .iter()
        .map(|delta| json!({ "choices": [{ "delta": delta, "finish_reason": null }] }));
    chunks
        .chain([json!({ "choices": [{ "delta": {}, "finish_reason": finish_reason }] })])
        .collect()
}
