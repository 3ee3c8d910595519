//! What is made of a stream, and how it is sent back.

use super::*;

#[test]
fn responses_replays_reasoning_ids_and_phase_exactly() {
    let items = json!([
        { "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque" },
        { "type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "phase": "commentary",
          "content": [{ "type": "output_text", "text": "On it.", "annotations": [] }] },
        { "type": "function_call", "id": "fc_1", "call_id": "a", "name": "read", "arguments": "{ }", "async": true,
          "status": "completed" },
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
    let (response, shown) = play::<responses::ResponsesDecoder>(&events).unwrap();
    let response = response.unwrap();
    assert_eq!(
        (response.usage, response.cut_off, shown.as_str()),
        (USAGE, false, "On it.")
    );
    assert_eq!(
        after(
            &to_responses(&request(vec![Message::Assistant(response.parts)]))["input"],
            1
        ),
        items
    );
}

#[test]
fn responses_falls_back_on_the_final_output_and_keeps_phase_without_ids() {
    let events = json!([{ "type": "response.completed", "response": { "output": [
        { "type": "message", "id": "msg_1", "phase": "final_answer", "content": [{ "type": "output_text", "text": "Done." }] },
    ] } }]);
    let sent = request(vec![Message::Assistant(
        decode::<responses::ResponsesDecoder>(&events).parts,
    )]);
    let expected = json!({ "type": "message", "role": "assistant", "content": "Done.", "phase": "final_answer" });
    assert_eq!(to_responses(&sent)["input"][1], expected);
}

#[test]
fn messages_replays_thinking_exactly() {
    let start = |index: u32, block: Value| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let delta = |index: u32, delta: Value| json!({ "type": "content_block_delta", "index": index, "delta": delta });
    let events = Value::Array(vec![
        json!({ "type": "message_start", "message": { "usage": {
            "input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": 1 } } }),
        start(
            0,
            json!({ "type": "thinking", "thinking": "", "signature": "" }),
        ),
        delta(
            0,
            json!({ "type": "thinking_delta", "thinking": "Let me " }),
        ),
        delta(0, json!({ "type": "thinking_delta", "thinking": "see." })),
        delta(
            0,
            json!({ "type": "signature_delta", "signature": "opaque" }),
        ),
        start(1, json!({ "type": "redacted_thinking", "data": "hidden" })),
        json!({ "type": "ping" }),
        start(2, json!({ "type": "text", "text": "On " })),
        delta(2, json!({ "type": "text_delta", "text": "it." })),
        // llama.cpp leaves out `input`.
        start(3, json!({ "type": "tool_use", "id": "a", "name": "read" })),
        delta(
            3,
            json!({ "type": "input_json_delta", "partial_json": "{\"path\":" }),
        ),
        start(
            4,
            json!({ "type": "tool_use", "id": "b", "name": "read", "input": {} }),
        ),
        delta(
            3,
            json!({ "type": "input_json_delta", "partial_json": "\"x\"}" }),
        ),
        json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": {
            "input_tokens": null, "output_tokens": 20, "output_tokens_details": { "thinking_tokens": 5 } } }),
        json!({ "type": "message_stop" }),
    ]);
    let (response, shown) = play::<messages::MessagesDecoder>(&events).unwrap();
    let response = response.unwrap();
    assert_eq!(
        (response.usage, response.cut_off, shown.as_str()),
        (USAGE, false, "On it.")
    );
    let expected = json!([
        { "type": "thinking", "thinking": "Let me see.", "signature": "opaque" },
        { "type": "redacted_thinking", "data": "hidden" },
        { "type": "text", "text": "On it." },
        { "type": "tool_use", "id": "a", "name": "read", "input": { "path": "x" } },
        { "type": "tool_use", "id": "b", "name": "read", "input": {} },
    ]);
    assert_eq!(
        to_messages(&request(vec![Message::Assistant(response.parts)]))["messages"][1]["content"],
        expected
    );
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
    let (response, shown) = play::<chat::ChatDecoder>(&chunks(&deltas, "tool_calls")).unwrap();
    assert_eq!(shown, "On it.");
    let expected = json!({ "role": "assistant", "content": "On it.", "reasoning_content": "Let me see.", "tool_calls": [
        { "id": "a", "type": "function", "function": { "name": "read", "arguments": "{ }" }, "extra_content": extra },
        { "id": "b", "type": "function", "function": { "name": "read", "arguments": "{}" } },
    ] });
    assert_eq!(
        to_chat(&request(vec![Message::Assistant(response.unwrap().parts)]))["messages"][2],
        expected
    );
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
    let sent = request(vec![Message::Assistant(
        decode::<chat::ChatDecoder>(&chunks(&deltas, "stop")).parts,
    )]);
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
    Part::calls(&decode::<chat::ChatDecoder>(&chunks(&deltas, "stop")).parts)
        .cloned()
        .map(Part::Call)
        .collect()
}

#[test]
fn chat_tells_calls_apart_without_a_useful_index() {
    for index in [None, Some(0)] {
        let pieces = [
            (index, "a", "read", "{"),
            (index, "", "", "}"),
            (index, "b", "read", "{ "),
            (index, "", "", "}"),
        ];
        assert_eq!(chat_calls(&pieces), [call("a", "{}"), call("b", "{ }")]);
    }
    assert_eq!(
        chat_calls(&[(None, "", "read", "{}"), (None, "", "read", "{ }")]),
        [call("", "{}"), call("", "{ }")]
    );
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
    let deltas = json!([{ "tool_calls": [{ "id": "a", "function": { "name": "read", "arguments": { "path": "x" } } }] }]);
    assert_eq!(
        decode::<chat::ChatDecoder>(&chunks(&deltas, "stop"))
            .parts
            .last(),
        Some(&call("a", r#"{"path":"x"}"#))
    );
}

#[test]
fn chat_usage_follows_the_finish_reason() {
    let usage = |usage: Value| {
        let events = json!([{ "choices": [{ "finish_reason": "stop" }], "usage": null }, { "choices": [], "usage": usage }]);
        decode::<chat::ChatDecoder>(&events).usage
    };
    let detailed = json!({
        "prompt_tokens": 100, "prompt_tokens_details": { "cached_tokens": 60, "cache_write_tokens": 30 },
        "completion_tokens": 20, "completion_tokens_details": { "reasoning_tokens": 5 },
    });
    assert_eq!(usage(detailed), USAGE);
    let deepseek =
        json!({ "prompt_tokens": 100, "prompt_cache_hit_tokens": 60, "completion_tokens": 20 });
    assert_eq!(
        usage(deepseek),
        Usage {
            cache_write: 0,
            reasoning: 0,
            ..USAGE
        }
    );
    assert_eq!(usage(Value::Null), Usage::default());
}

#[test]
fn the_token_limit_marks_a_response_as_cut_off() {
    assert!(
        decode::<responses::ResponsesDecoder>(
            &json!([{ "type": "response.incomplete", "response": {} }])
        )
        .cut_off
    );
    let events = json!([{ "type": "message_delta", "delta": { "stop_reason": "max_tokens" } }, { "type": "message_stop" }]);
    assert!(decode::<messages::MessagesDecoder>(&events).cut_off);
    assert!(decode::<chat::ChatDecoder>(&chunks(&json!([]), "length")).cut_off);
}

#[test]
fn a_stream_without_its_last_event_gives_no_response() {
    let events = json!([{ "type": "response.output_item.done", "item": { "type": "function_call", "call_id": "a" } }]);
    assert_eq!(
        play::<responses::ResponsesDecoder>(&events).unwrap().0,
        None
    );
    let events = json!([{ "type": "message_delta", "delta": { "stop_reason": "end_turn" } }]);
    assert_eq!(play::<messages::MessagesDecoder>(&events).unwrap().0, None);
    assert_eq!(
        play::<chat::ChatDecoder>(&chunks(&json!([{ "content": "Hal" }]), ""))
            .unwrap()
            .0,
        None
    );
}
