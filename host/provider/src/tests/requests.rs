//! What is sent.

use super::*;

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
    let late = Block::Late {
        call: "z".into(),
        content: vec![Content::text("late")],
    };
    let blocks = vec![
        result("a", None, "running"),
        result("b", Some(Status::Timeout), "slow"),
        late,
        words("And?"),
    ];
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
    let content = vec![
        Content::text("see"),
        Content::Image {
            data: "AAAA".into(),
            media_type: "image/png".into(),
        },
    ];
    let blocks = vec![
        Block::Result {
            call: "a".into(),
            status: Some(Status::Ok),
            content,
        },
        result("b", Some(Status::Ok), "ok"),
    ];
    let sent = exchange(vec![call("a", "{}"), call("b", "{}")], blocks);
    let expected = json!([{ "type": "input_text", "text": "see" }, { "type": "input_image", "image_url": IMAGE_URL, "detail": "auto" }]);
    assert_eq!(to_responses(&sent)["input"][3]["output"], expected);
    let source = json!({ "type": "base64", "media_type": "image/png", "data": "AAAA" });
    let expected =
        json!([{ "type": "text", "text": "see" }, { "type": "image", "source": source }]);
    assert_eq!(
        to_messages(&sent)["messages"][2]["content"][0]["content"],
        expected
    );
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
        let sent = exchange(
            vec![call("a", written)],
            vec![result("a", Some(Status::Ok), "ok")],
        );
        assert_eq!(to_responses(&sent)["input"][1]["arguments"], replayed);
        assert_eq!(
            to_chat(&sent)["messages"][2]["tool_calls"][0]["function"]["arguments"],
            replayed
        );
        assert_eq!(
            to_messages(&sent)["messages"][1]["content"][0]["input"],
            serde_json::from_str::<Value>(replayed).unwrap()
        );
    }
}

#[test]
fn every_effort_is_mapped_for_every_api() {
    let mut last_budget = 1_023;
    for (name, of_three) in [
        ("low", "low"),
        ("medium", "medium"),
        ("high", "high"),
        ("xhigh", "high"),
        ("max", "high"),
    ] {
        let sent = Request {
            effort: Some(name.parse::<Effort>().unwrap()),
            ..request(Vec::new())
        };
        let effort = json!({ "effort": name });
        assert_eq!(to_responses(&sent)["reasoning"], effort);
        assert_eq!(to_chat(&sent)["reasoning_effort"], name);
        assert_eq!(
            chat::encode(&sent, &target_at("openrouter", "m"))["reasoning"],
            effort
        );
        assert_eq!(
            chat::encode(&sent, &target_at("groq", "m"))["reasoning_effort"],
            of_three
        );

        let recent = messages::encode(&sent, &target("claude-opus-5-6"));
        assert_eq!(
            (&recent["thinking"], &recent["output_config"]),
            (&json!({ "type": "adaptive" }), &effort)
        );
        let older = messages::encode(&sent, &target("claude-sonnet-4-5"));
        let budget = older["thinking"]["budget_tokens"].as_u64().unwrap();
        assert!(
            last_budget < budget
                && budget < older["max_tokens"].as_u64().unwrap()
                && older["output_config"].is_null()
        );
        last_budget = budget;
    }
}

#[test]
fn cache_marks_sit_on_the_system_prompt_and_the_last_two_user_messages() {
    let turn = |id: &str| {
        [
            Message::Assistant(vec![call(id, "{}")]),
            Message::User(vec![result(id, None, "…"), words("And?")]),
        ]
    };
    let sent = request([turn("a"), turn("b")].concat());
    for (cache_life, ttl) in [(CacheLife::OneHour, "1h"), (CacheLife::FiveMinutes, "5m")] {
        let mut expected = to_messages(&sent);
        assert!(!expected.to_string().contains("cache_control"));
        for place in [
            "/system/0",
            "/messages/2/content/1",
            "/messages/4/content/1",
        ] {
            expected.pointer_mut(place).unwrap()["cache_control"] =
                json!({ "type": "ephemeral", "ttl": ttl });
        }
        assert_eq!(
            messages::encode(
                &Request {
                    cache_life,
                    ..sent.clone()
                },
                &target("m")
            ),
            expected
        );
    }
}

#[test]
fn in_chat_only_claude_on_openrouter_is_marked() {
    let mark = |name: &str, vendor: &str| {
        chat::encode(&request(Vec::new()), &target_at(vendor, name))["cache_control"].clone()
    };
    assert_eq!(
        mark("anthropic/claude-opus-5-6", "openrouter"),
        json!({ "type": "ephemeral", "ttl": "5m" })
    );
    assert!(mark("openrouter/auto", "openrouter").is_object());
    assert!(
        mark("openai/gpt-6.2-sol", "openrouter").is_null()
            && mark("claude", "compatible").is_null()
    );
}

#[test]
fn native_async_forms() {
    let update = |id: &str, status: Option<Status>| Block::Update {
        call: id.into(),
        status,
        content: vec![Content::text("x")],
    };
    let blocks = vec![
        update("a", None),
        update("y", Some(Status::Ok)),
        update("z", Some(Status::Denied)),
    ];
    let mut sent = exchange(vec![call("a", "{}")], blocks);
    Arc::make_mut(&mut sent.prefix).native_async = true;

    let body = to_messages(&sent);
    assert_eq!(
        body["tools"][1],
        json!({ "type": "wait_20261101", "name": "wait" })
    );
    let form = |id: &str, status: &str| json!({ "type": "tool_result", "tool_use_id": id, "content": "x", "status": status });
    assert_eq!(
        body["messages"][2]["content"],
        Value::Array(vec![
            form("a", "running"),
            form("y", "completed"),
            form("z", "failed")
        ])
    );

    let body = to_responses(&sent);
    assert_eq!(body["tools"][0]["async"], json!(true));
    let form = |id: &str| json!({ "type": "function_call_output", "call_id": id, "output": "x" });
    assert_eq!(
        after(&body["input"], 2),
        Value::Array(vec![form("y"), form("z")])
    );
}
