//! Where single servers and models differ from the rest.

use super::*;

fn kind_of(status: u16, error: Value) -> FailureKind {
    let body = json!({ "error": error }).to_string();
    failure::from_status(
        StatusCode::from_u16(status).unwrap(),
        &HeaderMap::new(),
        &body,
    )
    .error
    .kind
}

#[test]
fn an_overflow_is_known_in_each_servers_words() {
    let wordings = [
        "The input token count (9) exceeds the maximum number of tokens allowed (8)",
        "This model's maximum prompt length is 8 but the request contains 9 tokens",
        "The number of tokens to keep from the initial prompt is greater than the context length",
        "Your request exceeded model token limit: 8 (requested: 9)",
        "Prompt exceeds max length",
        "The input (9 tokens) is longer than the model's context length (8 tokens).",
        "Range of input length should be [1, 8]",
        "prompt too long; exceeded max context length by 512 tokens",
        "Please reduce the length of the messages or completion",
        "Input is too long for requested model",
        "Current length is 9 while limit is 8",
        "invalid params, context window exceeds limit",
    ];
    for message in wordings {
        assert_eq!(
            kind_of(400, json!({ "message": message })),
            FailureKind::Overflow,
            "{message}"
        );
    }
    let wrapped = json!({ "message": "Provider returned error", "metadata": { "raw": json!({ "error": { "message": wordings[0] } }).to_string() } });
    assert_eq!(kind_of(400, wrapped), FailureKind::Overflow);
}

#[test]
fn what_only_looks_like_an_overflow_or_a_bad_request_is_not_one() {
    let cases = [
        (
            413,
            json!({ "message": "Request too large on tokens per minute (TPM)", "code": "rate_limit_exceeded" }),
            RETRY,
        ),
        (
            503,
            json!({ "message": "the request exceeded our capacity" }),
            RETRY,
        ),
        (
            400,
            json!({ "message": "Invalid request: temperature exceeds 2", "type": "invalid_request_error" }),
            FailureKind::Rejected,
        ),
        (
            403,
            json!({ "message": "It requires moderation and your input was flagged" }),
            FailureKind::Filtered,
        ),
        (
            500,
            json!({ "message": "Failed to process image: invalid format" }),
            FailureKind::Rejected,
        ),
        (
            504,
            json!({ "message": "context deadline exceeded" }),
            RETRY,
        ),
        (
            400,
            json!({ "code": "tool_use_failed", "failed_generation": "prompt is too long" }),
            RETRY,
        ),
        (
            400,
            json!({ "message": "max_tokens: 9 exceeds the maximum of 8 output tokens" }),
            FailureKind::Rejected,
        ),
        (
            500,
            json!({ "message": "image input is not supported" }),
            FailureKind::Rejected,
        ),
        (
            429,
            json!({ "code": "subscription_sharing_usage_limit_exceeded" }),
            FailureKind::Fatal,
        ),
    ];
    for (status, error, kind) in cases {
        assert_eq!(kind_of(status, error.clone()), kind, "{error}");
    }
    let mut wait = HeaderMap::new();
    wait.insert("retry-after", HeaderValue::from_static("1"));
    assert!(
        failure::from_status(StatusCode::PAYMENT_REQUIRED, &wait, "{}")
            .error
            .is_transient()
    );
}

#[test]
fn a_filtered_or_malformed_response_says_why() {
    let failed = |code: &str| json!([{ "type": "response.failed", "response": { "error": { "code": code, "message": "No." } } }]);
    assert_eq!(
        play::<responses::ResponsesDecoder>(&failed("bio_policy"))
            .unwrap_err()
            .kind,
        FailureKind::Filtered
    );
    assert_eq!(
        play::<responses::ResponsesDecoder>(&failed("invalid_image"))
            .unwrap_err()
            .kind,
        FailureKind::Rejected
    );
    let incomplete = json!([{ "type": "response.incomplete", "response": { "incomplete_details": { "reason": "content_filter" } } }]);
    assert_eq!(
        play::<responses::ResponsesDecoder>(&incomplete)
            .unwrap_err()
            .kind,
        FailureKind::Filtered
    );

    assert_eq!(
        play::<chat::ChatDecoder>(&chunks(&json!([]), "content_filter"))
            .unwrap_err()
            .kind,
        FailureKind::Filtered
    );
    let malformed = json!([{ "choices": [{ "finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL" }] }]);
    assert_eq!(
        play::<chat::ChatDecoder>(&malformed).unwrap_err().kind,
        RETRY
    );

    let stop = |delta: Value| {
        play::<messages::MessagesDecoder>(&json!([{ "type": "message_delta", "delta": delta }]))
            .unwrap_err()
    };
    let details = json!({ "category": "cyber", "explanation": "Not that." });
    assert!(
        stop(json!({ "stop_reason": "refusal", "stop_details": details }))
            .message
            .contains("cyber: Not that.")
    );
    assert_eq!(
        stop(json!({ "stop_reason": "model_context_window_exceeded" })).kind,
        FailureKind::Overflow
    );
}

#[test]
fn azures_reasoning_is_completed_from_the_last_event_and_a_bare_id_is_never_replayed() {
    let item = json!({ "type": "reasoning", "id": "rs_1" });
    let whole = json!({ "type": "reasoning", "id": "rs_1", "encrypted_content": "abc" });
    let parts = |last: &Value| {
        let done = json!({ "type": "response.output_item.done", "item": item });
        decode::<responses::ResponsesDecoder>(
            &json!([done, { "type": "response.completed", "response": { "output": [last] } }]),
        )
        .parts
    };
    assert_eq!(
        (parts(&whole), parts(&item)),
        (vec![Part::replay(whole.clone())], Vec::new())
    );
}

#[test]
fn a_providers_own_cost_is_taken() {
    let cost = |usage: Value| {
        decode::<chat::ChatDecoder>(
            &json!([{ "choices": [{ "finish_reason": "stop" }], "usage": usage }]),
        )
        .cost
    };
    assert_eq!(cost(json!({ "cost": 0.25 })), Some(0.25));
    assert_eq!(
        cost(
            json!({ "cost": 0.25, "is_byok": true, "cost_details": { "upstream_inference_cost": 1 } })
        ),
        Some(1.25)
    );
    assert_eq!(
        (
            cost(json!({ "cost_in_usd_ticks": 5_000_000_000_u64 })),
            cost(json!({}))
        ),
        (Some(0.5), None)
    );
}

#[test]
fn a_history_from_another_model_gets_what_this_one_insists_on() {
    let sent = exchange(
        vec![call("call_1", "{}")],
        vec![result("call_1", None, "…"), words("And?")],
    );
    let messages = |vendor: &str, name: &str| {
        chat::encode(&sent, &target_at(vendor, name))["messages"].clone()
    };

    let kimi = messages("openrouter", "moonshotai/kimi-k2");
    assert_eq!(
        [&kimi[2]["tool_calls"][0]["id"], &kimi[3]["tool_call_id"]],
        ["functions.read:0"; 2]
    );
    let mistral = messages("mistral", "m");
    assert_eq!(
        mistral[2]["tool_calls"][0]["id"],
        mistral[3]["tool_call_id"]
    );
    assert_eq!(
        (
            mistral[3]["tool_call_id"].as_str().unwrap().len(),
            &mistral[4]["role"]
        ),
        (9, &json!("assistant"))
    );
    assert!(messages("deepseek", "m")[2]["reasoning_content"].is_string());
    assert!(
        messages("gemini", "gemini-3")[2]["tool_calls"][0]["extra_content"]["google"].is_object()
    );
}

#[test]
fn options_follow_the_model() {
    let sent = Request {
        effort: Some(Effort::Max),
        ..request(Vec::new())
    };
    let fireworks = chat::encode(&sent, &target_at("fireworks", "m"));
    assert_eq!(
        [
            &fireworks["reasoning_effort"],
            &fireworks["reasoning_history"]
        ],
        ["max", "preserved"]
    );
    assert_eq!(
        responses::encode(&sent, &target_at("openai", "gpt-5.5"))["reasoning"]["context"],
        "all_turns"
    );
    assert_eq!(
        messages::encode(&sent, &target("claude-opus-9"))["max_tokens"],
        128_000
    );
}

#[test]
fn alternatives_at_a_schemas_root_move_into_its_description() {
    let schema =
        json!({ "type": "object", "oneOf": [{ "properties": { "a": {} }, "required": ["a"] }] });
    let body = to_messages(&Request::new(
        "",
        vec![Tool::new("t", "", schema, Effect::Acts)],
        Vec::new(),
    ));
    let sent = &body["tools"][0]["input_schema"];
    assert!(
        sent["oneOf"].is_null() && sent["properties"]["a"].is_object(),
        "{sent}"
    );
    assert!(
        sent["description"]
            .as_str()
            .unwrap()
            .contains(r#""required":["a"]"#)
    );
}

#[test]
fn parallel_calls_are_told_apart_however_a_gateway_labels_their_pieces() {
    let piece = |index: Option<u32>, id: &str, name: &str, arguments: &str| json!({ "tool_calls": [{ "index": index, "id": id, "function": { "name": name, "arguments": arguments } }] });
    let a = r#"{"a":1}"#;
    let b = r#"{"b":2}"#;
    let streams = [
        json!([
            piece(Some(0), "x", "read", &a[..3]),
            piece(Some(0), "y", "read", &a[3..]),
            piece(Some(1), "z", "read", b)
        ]),
        json!([piece(Some(0), "", "read", a), piece(Some(0), "", "read", b)]),
        json!([piece(None, "x", "read", a), piece(None, "x", "read", b)]),
        json!([
            piece(None, "x", "read", ""),
            piece(None, "y", "read", ""),
            piece(None, "x", "", a),
            piece(None, "y", "", b)
        ]),
    ];
    for deltas in streams {
        let response = decode::<chat::ChatDecoder>(&chunks(&deltas, "stop"));
        assert_eq!(
            Part::calls(&response.parts)
                .map(|call| &call.arguments)
                .collect::<Vec<_>>(),
            [a, b],
            "{deltas}"
        );
    }

    let item = |id: &str| json!({ "type": "function_call", "call_id": id, "name": "read", "arguments": "{}" });
    let done = json!({ "type": "response.output_item.done", "item": item("b") });
    let last =
        json!({ "type": "response.completed", "response": { "output": [item("a"), item("b")] } });
    assert_eq!(
        decode::<responses::ResponsesDecoder>(&json!([done, last])).parts,
        [call("a", "{}"), call("b", "{}")]
    );
}

fn with_tool(tool: Tool) -> Request {
    Request::new("", vec![tool], Vec::new())
}

#[test]
fn a_schema_keeps_in_words_what_its_server_would_refuse() {
    let properties = json!({ "$top": { "type": "integer" }, "q": { "type": ["string", "null"] } });
    let schema = json!({ "type": "object", "properties": properties, "required": ["$top", "q"] });
    let request = with_tool(Tool::new("list", "", schema, Effect::Reads));

    let claude = &messages::encode(&request, &target("claude"))["tools"][0]["input_schema"];
    assert_eq!(claude["properties"], json!({ "q": properties["q"] }));
    assert_eq!(claude["required"], json!(["q"]));
    assert!(claude["description"].as_str().unwrap().contains("$top"));

    let gemini = &chat::encode(&request, &target("gemini"))["tools"][0]["function"]["parameters"];
    assert_eq!(
        gemini["properties"]["q"],
        json!({ "type": "string", "nullable": true })
    );
}

#[test]
fn an_errors_images_follow_all_results_on_messages() {
    let failed = Block::result(
        "a",
        Status::Error,
        vec![Content::text("No."), Content::image("AAAA", "image/png")],
    );
    let blocks = vec![failed, result("b", Some(Status::Ok), "Yes.")];
    let body = to_messages(&exchange(vec![call("a", "{}"), call("b", "{}")], blocks));
    let content = body["messages"][2]["content"].as_array().unwrap();
    let kinds: Vec<_> = content.iter().map(|block| &block["type"]).collect();
    assert_eq!(kinds, ["tool_result", "tool_result", "text", "image"]);
    assert!(content[0]["content"].is_string());
}

#[test]
fn a_files_text_streams_from_anthropic_and_a_patch_has_a_grammar_at_openai() {
    let mut tool = Tool::new("apply_patch", "", json!({}), Effect::Edits);
    tool.traits.freeform = Some("input".into());
    let request = with_tool(tool);
    let claude = messages::encode(&request, &target_at("anthropic", "claude"));
    assert_eq!(claude["tools"][0]["eager_input_streaming"], true);
    let gpt = responses::encode(&request, &target_at("openai", "gpt-6.2-sol"));
    assert_eq!(gpt["tools"][0]["format"]["syntax"], "lark");
}

#[test]
fn thinking_that_only_the_total_counts_is_output() {
    let usage = json!({ "prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 420 });
    let events = json!([{ "choices": [{ "delta": {}, "finish_reason": "stop" }], "usage": usage }]);
    let Usage {
        output, reasoning, ..
    } = decode::<chat::ChatDecoder>(&events).usage;
    assert_eq!((output, reasoning), (320, 300));
}

#[test]
fn reasoning_from_chat_completions_is_not_sent_to_responses() {
    let reasoning = Part::replay(json!({ "reasoning_content": "Hm." }));
    let body = to_responses(&exchange(
        vec![reasoning, Part::text("So.")],
        vec![words("And?")],
    ));
    assert!(!body.to_string().contains("Hm."));
}
