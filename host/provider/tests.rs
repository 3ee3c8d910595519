use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};

use super::catalogue::{self, ModelSettings};
use super::vendor::{CacheLife, Dialect, VENDORS};
use super::wire::{Decoder, Target};
use super::{TextStream, chat, failure, messages, responses};
use crate::agent::prompts::prompt;
use crate::event::{
    Block, Call, Content, Effect, Effort, FailureKind, Message, Part, Prefix, Prices, ProviderError, Request, Response,
    Status, Tool, Usage,
};

const RETRY: FailureKind = FailureKind::Transient { retry_after: None };
const USAGE: Usage = Usage { input: 100, cached: 60, cache_write: 30, output: 20, reasoning: 5 };
const IMAGE_URL: &str = "data:image/png;base64,AAAA";

fn target(name: &str) -> Target {
    Target { name: name.into(), max_output: None, cache_life: CacheLife::OneHour }
}

/// A request in which `rest` follows the user's "Go.".
fn request(rest: Vec<Message>) -> Request {
    let tool = Tool {
        name: "read".into(),
        description: "Reads.".into(),
        input_schema: json!({ "type": "object" }),
        effect: Effect::Reads,
    };
    let prefix = Prefix { model: "m".into(), system: "Be brief.".into(), tools: vec![tool], native_async: false };
    let messages = [Message::User(vec![words("Go.")])].into_iter().chain(rest).map(Arc::new).collect();
    Request { session: "s".into(), prefix: Arc::new(prefix), messages, effort: None, is_summary: false }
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
    Block::Result { call: id.into(), status, content: vec![Content::text(text)] }
}

fn to_responses(request: &Request) -> Value {
    responses::encode(request, &target("m"))
}

/// Without cache marks, which have a test of their own.
fn to_messages(request: &Request) -> Value {
    messages::encode(&Request { is_summary: true, ..request.clone() }, &target("m"))
}

fn to_chat(request: &Request) -> Value {
    chat::encode(request, &target("m"), Dialect::Plain)
}

fn after(list: &Value, skipped: usize) -> Value {
    Value::Array(list.as_array().unwrap()[skipped..].to_vec())
}

/// What comes of a list of events, and the text that was shown meanwhile.
fn play<D: Decoder + Default>(events: &Value) -> Result<(Option<Response>, String), ProviderError> {
    let shown = Arc::new(Mutex::new(String::new()));
    let sink = shown.clone();
    let stream = TextStream(Box::new(move |text: &str| sink.lock().unwrap().push_str(text)));
    let mut decoder = D::default();
    for event in events.as_array().unwrap() {
        if decoder.take(event, &stream)? {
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
    chunks.chain([json!({ "choices": [{ "delta": {}, "finish_reason": finish_reason }] })]).collect()
}

fn refusal(status: u16, headers: &[(&'static str, &str)], body: &str) -> ProviderError {
    let mut map = HeaderMap::new();
    for &(name, value) in headers {
        map.insert(name, HeaderValue::from_str(value).unwrap());
    }
    failure::from_status(StatusCode::from_u16(status).unwrap(), &map, body)
}

#[test]
fn first_requests() {
    let first = request(Vec::new());
    let schema = json!({ "type": "object" });
    let expected = json!({
        "model": "m", "instructions": "Be brief.", "stream": true, "store": false, "prompt_cache_key": "s",
        "include": ["reasoning.encrypted_content"],
        "tools": [{ "type": "function", "name": "read", "description": "Reads.", "parameters": schema, "strict": false }],
        "input": [{ "role": "user", "content": "Go." }],
    });
    assert_eq!(to_responses(&first), expected);
    let expected = json!({
        "model": "m", "max_tokens": 32_000, "stream": true, "system": [{ "type": "text", "text": "Be brief." }],
        "tools": [{ "name": "read", "description": "Reads.", "input_schema": schema }],
        "messages": [{ "role": "user", "content": [{ "type": "text", "text": "Go." }] }],
    });
    assert_eq!(to_messages(&first), expected);
    let expected = json!({
        "model": "m", "stream": true, "stream_options": { "include_usage": true },
        "tools": [{ "type": "function", "function": { "name": "read", "description": "Reads.", "parameters": schema } }],
        "messages": [{ "role": "system", "content": "Be brief." }, { "role": "user", "content": "Go." }],
    });
    assert_eq!(to_chat(&first), expected);
}

#[test]
fn placeholders_errors_and_late_results() {
    let late = Block::Late { call: "z".into(), content: vec![Content::text("late")] };
    let blocks = vec![result("a", None, "running"), result("b", Some(Status::Timeout), "slow"), late, words("And?")];
    let sent = exchange(vec![call("a", "{}"), call("b", "{}")], blocks);
    let expected = json!([
        { "type": "function_call_output", "call_id": "a", "output": "running" },
        { "type": "function_call_output", "call_id": "b", "output": "slow" },
        { "role": "user", "content": "late" },
        { "role": "user", "content": "And?" },
    ]);
    assert_eq!(after(&to_responses(&sent)["input"], 3), expected);
    let expected = json!([
        { "type": "tool_result", "tool_use_id": "a", "content": "running" },
        { "type": "tool_result", "tool_use_id": "b", "content": "slow", "is_error": true },
        { "type": "text", "text": "late" },
        { "type": "text", "text": "And?" },
    ]);
    assert_eq!(to_messages(&sent)["messages"][2]["content"], expected);
    let expected = json!([
        { "role": "tool", "tool_call_id": "a", "content": "running" },
        { "role": "tool", "tool_call_id": "b", "content": "slow" },
        { "role": "user", "content": "late\nAnd?" },
    ]);
    assert_eq!(after(&to_chat(&sent)["messages"], 3), expected);
}

#[test]
fn images_go_inside_results_or_after_all_of_them() {
    let content = vec![Content::text("see"), Content::Image { data: "AAAA".into(), media_type: "image/png".into() }];
    let blocks = vec![
        Block::Result { call: "a".into(), status: Some(Status::Ok), content },
        result("b", Some(Status::Ok), "ok"),
    ];
    let sent = exchange(vec![call("a", "{}"), call("b", "{}")], blocks);
    let expected = json!([{ "type": "input_text", "text": "see" }, { "type": "input_image", "image_url": IMAGE_URL, "detail": "auto" }]);
    assert_eq!(to_responses(&sent)["input"][3]["output"], expected);
    let source = json!({ "type": "base64", "media_type": "image/png", "data": "AAAA" });
    let expected = json!([{ "type": "text", "text": "see" }, { "type": "image", "source": source }]);
    assert_eq!(to_messages(&sent)["messages"][2]["content"][0]["content"], expected);
    let label = prompt!("image-of", call = "a");
    let expected = json!([
        { "role": "tool", "tool_call_id": "a", "content": "see\n[image/png]" },
        { "role": "tool", "tool_call_id": "b", "content": "ok" },
        { "role": "user", "content": [{ "type": "text", "text": label }, { "type": "image_url", "image_url": { "url": IMAGE_URL } }] },
    ]);
    assert_eq!(after(&to_chat(&sent)["messages"], 3), expected);
}

#[test]
fn valid_arguments_are_replayed_as_written_and_others_wrapped() {
    let cases = [
        (r#"{ "b": 1,  "a": 2 }"#, r#"{ "b": 1,  "a": 2 }"#),
        ("{half", r#"{"invalid_arguments":"{half"}"#),
        ("[1]", r#"{"invalid_arguments":"[1]"}"#),
    ];
    for (written, replayed) in cases {
        let sent = exchange(vec![call("a", written)], vec![result("a", Some(Status::Ok), "ok")]);
        assert_eq!(to_responses(&sent)["input"][1]["arguments"], replayed);
        assert_eq!(to_chat(&sent)["messages"][2]["tool_calls"][0]["function"]["arguments"], replayed);
        assert_eq!(
            to_messages(&sent)["messages"][1]["content"][0]["input"],
            serde_json::from_str::<Value>(replayed).unwrap()
        );
    }
}

#[test]
fn every_effort_is_mapped_for_every_api() {
    let mut last_budget = 1_023;
    for (name, of_three) in [("low", "low"), ("medium", "medium"), ("high", "high"), ("xhigh", "high"), ("max", "high")]
    {
        let sent = Request { effort: Some(name.parse::<Effort>().unwrap()), ..request(Vec::new()) };
        let effort = json!({ "effort": name });
        assert_eq!(to_responses(&sent)["reasoning"], effort);
        assert_eq!(to_chat(&sent)["reasoning_effort"], name);
        assert_eq!(chat::encode(&sent, &target("m"), Dialect::OpenRouter)["reasoning"], effort);
        assert_eq!(chat::encode(&sent, &target("m"), Dialect::ThreeEfforts)["reasoning_effort"], of_three);

        let recent = messages::encode(&sent, &target("claude-opus-5-6"));
        assert_eq!((&recent["thinking"], &recent["output_config"]), (&json!({ "type": "adaptive" }), &effort));
        let older = messages::encode(&sent, &target("claude-sonnet-4-5"));
        let budget = older["thinking"]["budget_tokens"].as_u64().unwrap();
        assert!(
            last_budget < budget && budget < older["max_tokens"].as_u64().unwrap() && older["output_config"].is_null()
        );
        last_budget = budget;
    }
}

#[test]
fn cache_marks_sit_on_the_system_prompt_and_the_last_two_user_messages() {
    let turn = |id: &str| {
        [Message::Assistant(vec![call(id, "{}")]), Message::User(vec![result(id, None, "…"), words("And?")])]
    };
    let sent = request([turn("a"), turn("b")].concat());
    for (cache_life, ttl) in [(CacheLife::OneHour, "1h"), (CacheLife::FiveMinutes, "5m")] {
        let mut expected = to_messages(&sent);
        assert!(!expected.to_string().contains("cache_control"));
        for place in ["/system/0", "/messages/2/content/1", "/messages/4/content/1"] {
            expected.pointer_mut(place).unwrap()["cache_control"] = json!({ "type": "ephemeral", "ttl": ttl });
        }
        assert_eq!(messages::encode(&sent, &Target { cache_life, ..target("m") }), expected);
    }
}

#[test]
fn in_chat_only_claude_on_openrouter_is_marked() {
    let mark = |name: &str, dialect: Dialect| {
        chat::encode(&request(Vec::new()), &target(name), dialect)["cache_control"].clone()
    };
    assert_eq!(mark("anthropic/claude-opus-5-6", Dialect::OpenRouter), json!({ "type": "ephemeral", "ttl": "1h" }));
    assert!(mark("openai/gpt-6.2-sol", Dialect::OpenRouter).is_null() && mark("claude", Dialect::Plain).is_null());
}

#[test]
fn native_async_forms() {
    let update =
        |id: &str, status: Option<Status>| Block::Update { call: id.into(), status, content: vec![Content::text("x")] };
    let blocks = vec![update("a", None), update("y", Some(Status::Ok)), update("z", Some(Status::Denied))];
    let mut sent = exchange(vec![call("a", "{}")], blocks);
    Arc::make_mut(&mut sent.prefix).native_async = true;

    let body = to_messages(&sent);
    assert_eq!(body["tools"][1], json!({ "type": "wait_20261101", "name": "wait" }));
    let form =
        |id: &str, status: &str| json!({ "type": "tool_result", "tool_use_id": id, "content": "x", "status": status });
    assert_eq!(
        body["messages"][2]["content"],
        Value::Array(vec![form("a", "running"), form("y", "completed"), form("z", "failed")])
    );

    let body = to_responses(&sent);
    assert_eq!(body["tools"][0]["async"], json!(true));
    let form = |id: &str| json!({ "type": "function_call_output", "call_id": id, "output": "x" });
    assert_eq!(after(&body["input"], 2), Value::Array(vec![form("y"), form("z")]));
}

#[test]
fn responses_replays_reasoning_ids_and_phase_exactly() {
    let items = json!([
        { "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque" },
        { "type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "phase": "commentary",
          "content": [{ "type": "output_text", "text": "On it.", "annotations": [] }] },
        { "type": "function_call", "id": "fc_1", "call_id": "a", "name": "read", "arguments": "{ }", "async": true },
    ]);
    // No event has an index, and the id of the message changes on the way.
    let events = json!([
        { "type": "response.output_item.added", "item": { "type": "reasoning", "id": "rs_1", "encrypted_content": "op" } },
        { "type": "response.output_item.done", "item": items[0] },
        { "type": "response.output_text.delta", "item_id": "other", "delta": "On it." },
        { "type": "response.something_new" },
        { "type": "response.output_item.done", "item": items[1] },
        { "type": "response.output_item.done", "item": items[2] },
        { "type": "response.completed", "response": { "output": [], "error": null, "usage": {
            "input_tokens": 100, "input_tokens_details": { "cached_tokens": 60, "cache_write_tokens": 30 },
            "output_tokens": 20, "output_tokens_details": { "reasoning_tokens": 5 } } } },
    ]);
    let (response, shown) = play::<responses::Assembler>(&events).unwrap();
    let response = response.unwrap();
    assert_eq!((response.usage, response.cut_off, shown.as_str()), (USAGE, false, "On it."));
    assert_eq!(after(&to_responses(&request(vec![Message::Assistant(response.parts)]))["input"], 1), items);
}

#[test]
fn responses_falls_back_on_the_final_output_and_keeps_phase_without_ids() {
    let events = json!([{ "type": "response.completed", "response": { "output": [
        { "type": "message", "id": "msg_1", "phase": "final_answer", "content": [{ "type": "output_text", "text": "Done." }] },
    ] } }]);
    let sent = request(vec![Message::Assistant(decode::<responses::Assembler>(&events).parts)]);
    let expected = json!({ "type": "message", "role": "assistant", "content": "Done.", "phase": "final_answer" });
    assert_eq!(to_responses(&sent)["input"][1], expected);
}

#[test]
fn messages_replays_thinking_exactly() {
    let start =
        |index: u32, block: Value| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let delta = |index: u32, delta: Value| json!({ "type": "content_block_delta", "index": index, "delta": delta });
    let events = Value::Array(vec![
        json!({ "type": "message_start", "message": { "usage": {
            "input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": 1 } } }),
        start(0, json!({ "type": "thinking", "thinking": "", "signature": "" })),
        delta(0, json!({ "type": "thinking_delta", "thinking": "Let me " })),
        delta(0, json!({ "type": "thinking_delta", "thinking": "see." })),
        delta(0, json!({ "type": "signature_delta", "signature": "opaque" })),
        start(1, json!({ "type": "redacted_thinking", "data": "hidden" })),
        json!({ "type": "ping" }),
        start(2, json!({ "type": "text", "text": "On " })),
        delta(2, json!({ "type": "text_delta", "text": "it." })),
        // llama.cpp leaves out `input`.
        start(3, json!({ "type": "tool_use", "id": "a", "name": "read" })),
        delta(3, json!({ "type": "input_json_delta", "partial_json": "{\"path\":" })),
        start(4, json!({ "type": "tool_use", "id": "b", "name": "read", "input": {} })),
        delta(3, json!({ "type": "input_json_delta", "partial_json": "\"x\"}" })),
        json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": {
            "input_tokens": null, "output_tokens": 20, "output_tokens_details": { "thinking_tokens": 5 } } }),
        json!({ "type": "message_stop" }),
    ]);
    let (response, shown) = play::<messages::Assembler>(&events).unwrap();
    let response = response.unwrap();
    assert_eq!((response.usage, response.cut_off, shown.as_str()), (USAGE, false, "On it."));
    let expected = json!([
        { "type": "thinking", "thinking": "Let me see.", "signature": "opaque" },
        { "type": "redacted_thinking", "data": "hidden" },
        { "type": "text", "text": "On it." },
        { "type": "tool_use", "id": "a", "name": "read", "input": { "path": "x" } },
        { "type": "tool_use", "id": "b", "name": "read", "input": {} },
    ]);
    assert_eq!(to_messages(&request(vec![Message::Assistant(response.parts)]))["messages"][1]["content"], expected);
}

#[test]
fn chat_replays_reasoning_content_and_extra_content_exactly() {
    let extra = json!({ "google": { "thought_signature": "opaque" } });
    let deltas = json!([
        { "role": "assistant", "content": null, "reasoning_content": "Let me " },
        { "reasoning_content": "see." },
        { "content": "On it." },
        { "tool_calls": [{ "index": 0, "id": "a", "function": { "name": "read", "arguments": "{" }, "extra_content": extra }] },
        { "tool_calls": [{ "index": 1, "id": "b", "function": { "name": "read", "arguments": "{}" } }] },
        { "tool_calls": [{ "index": 0, "function": { "arguments": " }" } }] },
    ]);
    let (response, shown) = play::<chat::Assembler>(&chunks(&deltas, "tool_calls")).unwrap();
    assert_eq!(shown, "On it.");
    let expected = json!({ "role": "assistant", "content": "On it.", "reasoning_content": "Let me see.", "tool_calls": [
        { "id": "a", "type": "function", "function": { "name": "read", "arguments": "{ }" }, "extra_content": extra },
        { "id": "b", "type": "function", "function": { "name": "read", "arguments": "{}" } },
    ] });
    assert_eq!(to_chat(&request(vec![Message::Assistant(response.unwrap().parts)]))["messages"][2], expected);
}

#[test]
fn chat_joins_the_pieces_of_reasoning_details() {
    let deltas = json!([
        { "reasoning": "Let me ", "reasoning_details": [{ "type": "reasoning.text", "index": 0, "text": "Let me ", "signature": null }] },
        { "reasoning": "see.", "reasoning_details": [{ "type": "reasoning.text", "index": 0, "text": "see.", "signature": "opaque" }] },
        { "reasoning_details": [{ "type": "reasoning.encrypted", "index": 0, "data": "one" }] },
        { "reasoning_details": [{ "type": "reasoning.encrypted", "index": 0, "data": "two" }] },
        { "content": "Done." },
    ]);
    let sent = request(vec![Message::Assistant(decode::<chat::Assembler>(&chunks(&deltas, "stop")).parts)]);
    let expected = json!({ "role": "assistant", "content": "Done.", "reasoning_details": [
        { "type": "reasoning.text", "index": 0, "text": "Let me see.", "signature": "opaque" },
        { "type": "reasoning.encrypted", "index": 0, "data": "one" },
        { "type": "reasoning.encrypted", "index": 0, "data": "two" },
    ] });
    assert_eq!(to_chat(&sent)["messages"][2], expected);
}

/// The calls in a stream of one piece a chunk, from a gateway that says `stop` despite them.
fn chat_calls(pieces: &[(Option<u32>, &str, &str, &str)]) -> Vec<Part> {
    let deltas: Value = pieces
        .iter()
        .map(|(index, id, name, text)| json!({ "tool_calls": [{ "index": index, "id": id, "function": { "name": name, "arguments": text } }] }))
        .collect();
    Part::calls(&decode::<chat::Assembler>(&chunks(&deltas, "stop")).parts).cloned().map(Part::Call).collect()
}

#[test]
fn chat_tells_calls_apart_without_a_useful_index() {
    for index in [None, Some(0)] {
        let pieces =
            [(index, "a", "read", "{"), (index, "", "", "}"), (index, "b", "read", "{ "), (index, "", "", "}")];
        assert_eq!(chat_calls(&pieces), [call("a", "{}"), call("b", "{ }")]);
    }
    assert_eq!(chat_calls(&[(None, "", "read", "{}"), (None, "", "read", "{ }")]), [call("", "{}"), call("", "{ }")]);
}

#[test]
fn chat_keeps_a_call_whole_whatever_its_later_pieces_repeat() {
    for (id, name) in [("changed", ""), ("a", "read"), ("", "read")] {
        assert_eq!(
            chat_calls(&[(Some(0), "a", "read", "{"), (Some(0), id, name, "}")]),
            [call("a", "{}")],
            "{id:?} {name:?}"
        );
    }
}

#[test]
fn chat_takes_arguments_as_an_object() {
    let deltas =
        json!([{ "tool_calls": [{ "id": "a", "function": { "name": "read", "arguments": { "path": "x" } } }] }]);
    assert_eq!(decode::<chat::Assembler>(&chunks(&deltas, "stop")).parts.last(), Some(&call("a", r#"{"path":"x"}"#)));
}

#[test]
fn chat_usage_follows_the_finish_reason() {
    let usage = |usage: Value| {
        let events =
            json!([{ "choices": [{ "finish_reason": "stop" }], "usage": null }, { "choices": [], "usage": usage }]);
        decode::<chat::Assembler>(&events).usage
    };
    let detailed = json!({
        "prompt_tokens": 100, "prompt_tokens_details": { "cached_tokens": 60, "cache_write_tokens": 30 },
        "completion_tokens": 20, "completion_tokens_details": { "reasoning_tokens": 5 },
    });
    assert_eq!(usage(detailed), USAGE);
    let deepseek = json!({ "prompt_tokens": 100, "prompt_cache_hit_tokens": 60, "completion_tokens": 20 });
    assert_eq!(usage(deepseek), Usage { cache_write: 0, reasoning: 0, ..USAGE });
    assert_eq!(usage(Value::Null), Usage::default());
}

#[test]
fn the_token_limit_marks_a_response_as_cut_off() {
    assert!(decode::<responses::Assembler>(&json!([{ "type": "response.incomplete", "response": {} }])).cut_off);
    let events =
        json!([{ "type": "message_delta", "delta": { "stop_reason": "max_tokens" } }, { "type": "message_stop" }]);
    assert!(decode::<messages::Assembler>(&events).cut_off);
    assert!(decode::<chat::Assembler>(&chunks(&json!([]), "length")).cut_off);
}

#[test]
fn a_stream_without_its_last_event_gives_no_response() {
    let events = json!([{ "type": "response.output_item.done", "item": { "type": "function_call", "call_id": "a" } }]);
    assert_eq!(play::<responses::Assembler>(&events).unwrap().0, None);
    let events = json!([{ "type": "message_delta", "delta": { "stop_reason": "end_turn" } }]);
    assert_eq!(play::<messages::Assembler>(&events).unwrap().0, None);
    assert_eq!(play::<chat::Assembler>(&chunks(&json!([{ "content": "Hal" }]), "")).unwrap().0, None);
}

#[test]
fn errors_inside_a_stream_are_classified() {
    fn kind<D: Decoder + Default>(event: Value) -> FailureKind {
        play::<D>(&Value::Array(vec![event])).unwrap_err().kind
    }
    let failed =
        |code: &str| json!({ "type": "response.failed", "response": { "error": { "code": code, "message": "No." } } });
    assert_eq!(kind::<responses::Assembler>(failed("server_error")), RETRY);
    assert_eq!(kind::<responses::Assembler>(failed("context_length_exceeded")), FailureKind::Overflow);
    assert_eq!(
        kind::<responses::Assembler>(json!({ "type": "error", "code": "insufficient_quota" })),
        FailureKind::Fatal
    );
    let error = |name: &str| json!({ "type": "error", "error": { "type": name, "message": "No." } });
    assert_eq!(kind::<messages::Assembler>(error("overloaded_error")), RETRY);
    assert_eq!(kind::<messages::Assembler>(error("invalid_request_error")), FailureKind::Fatal);
    assert_eq!(
        kind::<messages::Assembler>(json!({ "type": "message_delta", "delta": { "stop_reason": "refusal" } })),
        FailureKind::Fatal
    );
    assert_eq!(kind::<chat::Assembler>(json!({ "error": { "code": 502, "message": "No." } })), RETRY);
    assert_eq!(kind::<chat::Assembler>(json!({ "choices": [{ "error": { "code": 400 } }] })), FailureKind::Fatal);
    assert_eq!(kind::<chat::Assembler>(json!({ "choices": [{ "finish_reason": "error" }] })), RETRY);
}

#[test]
fn failures_are_classified_by_status_and_body() {
    let cases = [
        (RETRY, vec![(408, ""), (409, ""), (429, "Slow down"), (500, ""), (502, "<html>"), (529, "overloaded_error")]),
        (FailureKind::Fatal, vec![(400, ""), (401, ""), (402, ""), (403, ""), (404, ""), (200, "<html>")]),
        (
            FailureKind::Fatal,
            vec![(429, "insufficient_quota"), (429, "Spend limit reached"), (500, "authentication_error")],
        ),
        (FailureKind::Overflow, vec![(413, ""), (400, "prompt is too long: 9 > 8"), (400, "context_length_exceeded")]),
        (FailureKind::Overflow, vec![(400, "the maximum context length is 8"), (500, "exceed_context_size_error")]),
    ];
    for (kind, answers) in cases {
        for (status, body) in answers {
            assert_eq!(refusal(status, &[], body).kind, kind, "{status} {body}");
        }
    }
}

#[test]
fn an_error_in_the_body_of_a_200_is_classified_by_its_own_code() {
    assert_eq!(refusal(200, &[], r#"{"error":{"code":502,"message":"The upstream is down"}}"#).kind, RETRY);
}

#[test]
fn a_failure_quotes_the_server_on_one_clean_line() {
    let body = r#"{"error":{"message":"Bad\n\u001b[31mrequest."}}"#;
    assert_eq!(refusal(400, &[], body), ProviderError::fatal("HTTP 400: Bad request"));
    assert!(refusal(401, &[], "{}").message.ends_with(failure::CHECK_KEY));
    assert!(refusal(404, &[], "Not found").message.contains("--base-url"));
}

#[test]
fn the_advice_of_the_server_is_obeyed() {
    let delay = |headers: &[(&'static str, &str)]| match refusal(429, headers, "").kind {
        FailureKind::Transient { retry_after } => retry_after,
        other => panic!("{other:?} is not retried"),
    };
    assert_eq!(delay(&[("retry-after", "2")]), Some(Duration::from_secs(2)));
    assert_eq!(delay(&[("retry-after", "2"), ("retry-after-ms", "1500")]), Some(Duration::from_millis(1500)));
    assert_eq!(delay(&[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")]), Some(Duration::ZERO));
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    assert!((3000..=3600).contains(&delay(&[("retry-after", in_an_hour.as_str())]).unwrap().as_secs()));
    for nonsense in ["soon", "-1", "NaN", "1e300"] {
        assert_eq!(delay(&[("retry-after", nonsense)]), None, "{nonsense}");
    }
    assert_eq!(refusal(500, &[("x-should-retry", "false")], "").kind, FailureKind::Fatal);
    assert_eq!(refusal(400, &[("x-should-retry", "true")], "").kind, RETRY);
    assert_eq!(refusal(429, &[("x-should-retry", "true")], "insufficient_quota").kind, FailureKind::Fatal);
}

#[test]
fn every_catalogue_entry_parses_and_is_plausible() {
    let entries: BTreeMap<String, ModelSettings> = toml::from_str(include_str!("catalogue.toml")).unwrap();
    assert!(!entries.is_empty());
    for (name, entry) in entries {
        assert!(VENDORS.iter().any(|vendor| name.starts_with(&format!("{}/", vendor.name))), "{name}");
        assert!(entry.context_window > entry.max_output, "{name}");
        let is_plausible =
            |prices: Prices| prices.cached.unwrap_or(0.0) < prices.input && prices.input <= prices.output;
        assert!(entry.prices.is_none_or(is_plausible), "{name}");
    }
}

#[test]
fn the_config_overrides_the_catalogue_field_by_field() {
    let name = "anthropic/claude-sonnet-5-6";
    let listed = catalogue::lookup(name, &BTreeMap::new()).unwrap();
    let configured =
        BTreeMap::from([(name.to_owned(), ModelSettings { context_window: Some(9), ..ModelSettings::default() })]);
    let merged = catalogue::lookup(name, &configured).unwrap();
    assert!(listed.prices.is_some());
    assert_eq!((merged.context_window, merged.prices), (Some(9), listed.prices));
    assert_eq!(catalogue::lookup("ollama/unknown", &configured).unwrap().prices, None);
}
