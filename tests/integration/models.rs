//! Servers and models that behave as real ones do.

use crate::support::*;

const GIF: &[u8] =
    b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";

fn refusal(message: &str) -> Answer {
    Answer::new(400, json!({ "error": { "message": message } }).to_string())
}

#[test]
fn an_empty_reply_is_asked_for_again_and_then_fails_the_run() {
    for model in PROVIDERS {
        let recovers =
            in_turns(|turn, request| request.reply(if turn == 0 { "" } else { "Here." }, &[]));
        assert_eq!(
            ending(&ask(&World::new(), model, &recovers, &["Go."]).ok())["answer"],
            "Here."
        );
        let mute = Server::new(|request| request.reply("", &[]));
        ask(&World::new(), model, &mute, &["Go."]).fails(1, &["3 empty replies"]);
    }
}

#[test]
fn an_answer_that_the_token_limit_cuts_keeps_its_start() {
    let cut_off = |text| {
        let chunk =
            json!({ "choices": [{ "delta": { "content": text }, "finish_reason": "length" }] });
        Answer::new(200, format!("data: {chunk}\n\ndata: [DONE]\n\n"))
            .header("content-type", "text/event-stream")
    };
    let server = in_turns(move |turn, request| match turn {
        0 => cut_off("Not the answer."),
        1 => request.reply("", &[("a", "search", json!({ "pattern": "x" }))]),
        2 => cut_off("One."),
        3 => cut_off("Two."),
        _ => request.reply("Three.", &[]),
    });
    assert_eq!(
        ending(&ask(&World::new(), MOCK, &server, &["Count."]).ok())["answer"],
        "One.\nTwo.\nThree."
    );
}

#[test]
fn an_image_that_the_server_refuses_spoils_neither_the_run_nor_a_resume() {
    for model in PROVIDERS {
        let world = World::new();
        world.write("dot.gif", GIF);
        let server = in_turns(|turn, request| match turn {
            _ if request.body.contains("R0lGOD") => refusal("unknown variant"),
            0 => request.reply("", &[("a", "read", json!({ "path": "dot.gif" }))]),
            _ => request.reply("Done.", &[]),
        });
        assert_holds(
            &ask(&world, model, &server, &["Look."])
                .ok()
                .of_type("warning")[0]
                .to_string(),
            &["images"],
        );
        ask(&world, model, &server, &["--continue", "Go on."]).ok();
    }
}

#[test]
fn a_model_that_is_known_to_take_no_images_is_sent_none() {
    let world = World::new();
    world.write("dot.gif", GIF);
    world.config("[models.\"compatible/mock\"]\nimages = false");
    let server = calling(vec![("a", "read", json!({ "path": "dot.gif" }))]);
    ask(&world, MOCK, &server, &["Look."]).ok();
    assert!(server.requests().len() == 2 && last_body(&server).contains("cannot be shown to you"));
}

#[test]
fn a_result_that_a_filter_refuses_fails_one_run_and_not_the_next() {
    let world = World::new();
    world.write("page", "forbidden words");
    let server = in_turns(|turn, request| match turn {
        _ if request.body.contains("forbidden words") => refusal("content_filter"),
        0 => request.reply("", &[("a", "read", json!({ "path": "page" }))]),
        _ => request.reply("Done.", &[]),
    });
    ask(&world, MOCK, &server, &["Read."]).fails(1, &["content_filter", "Reword"]);
    ask(&world, MOCK, &server, &["--continue", "Skip that."]).ok();
    ask(&world, MOCK, &server, &["--continue", "And again."]).ok();
    assert_holds(&last_body(&server), &["Read.", "Skip that."]);
}

#[test]
fn a_filter_that_objects_once_has_nothing_withheld() {
    let world = World::new();
    let seen = std::sync::atomic::AtomicUsize::new(0);
    let server =
        Server::new(
            move |request| match seen.fetch_add(1, std::sync::atomic::Ordering::SeqCst) {
                0 | 1 => refusal("content_filter"),
                _ => request.reply("Done.", &[]),
            },
        );
    ask(&world, MOCK, &server, &["The task."]).fails(1, &["content_filter"]);
    ask(&world, MOCK, &server, &["--continue", "Again."]).ok();
    assert_holds(&last_body(&server), &["The task.", "Again."]);
}

#[test]
fn a_servers_rules_for_ids_and_roles_are_learned_from_its_refusals() {
    let server = in_turns(|turn, request| {
        let messages = request.json()["messages"].as_array().unwrap().clone();
        if messages
            .iter()
            .filter_map(|message| message["tool_call_id"].as_str())
            .any(|id| id.len() != 9)
        {
            return refusal("Tool call id was a but must be a-z, A-Z, 0-9, with a length of 9.");
        }
        match turn {
            _ if messages
                .windows(2)
                .any(|pair| pair[0]["role"] == "tool" && pair[1]["role"] == "user") =>
            {
                refusal("Unexpected role 'user' after role 'tool'")
            }
            0 => request.reply("", &[("a", "read", json!({ "path": "sub/AGENTS.md" }))]),
            _ => request.reply("Done.", &[]),
        }
    });
    let world = World::new();
    world.write("sub/AGENTS.md", "Use tabs.");
    ask(&world, MOCK, &server, &["Go."]).ok();
    assert_eq!(server.requests().len(), 4);
}

#[test]
fn listed_content_and_whole_calls_with_no_finish_reason_are_taken() {
    let server = in_turns(|turn, _| {
        let call =
            |id: &str| json!({ "id": id, "function": { "name": "search", "arguments": "{}" } });
        let listed = json!([{ "type": "thinking", "thinking": [{ "text": "Hm." }] }, { "type": "text", "text": "Done." }]);
        let delta = if turn == 0 {
            json!({ "tool_calls": [call("a"), call("b")] })
        } else {
            json!({ "content": listed })
        };
        Answer::new(
            200,
            format!(
                "data: {}\n\ndata: [DONE]\n\n",
                json!({ "choices": [{ "delta": delta }] })
            ),
        )
    });
    let ran = ask(&World::new(), MOCK, &server, &["Go."]).ok();
    assert_eq!(
        (ran.of_type("call.finished").len(), &ending(&ran)["answer"]),
        (2, &json!("Done."))
    );
}

#[test]
fn a_silent_cut_is_noticed_its_response_is_not_acted_on_and_the_conversation_is_compacted() {
    let world = World::new();
    world.write("big", "some words\n".repeat(2_500));
    let server = in_turns(|turn, request| {
        let tokens = request.body.len() / 4;
        let mut events = match turn {
            0 => request.reply_events(
                "",
                &[("a", "read", json!({ "path": "big", "limit": 2_500 }))],
            ),
            _ if tokens > 4_096 => request.reply_events(
                "",
                &[("b", "write", json!({ "path": "astray", "content": "" }))],
            ),
            _ => request.reply_events("Done.", &[]),
        };
        events.last_mut().unwrap()["usage"]["prompt_tokens"] =
            json!(if tokens > 4_096 { 2_050 } else { tokens });
        sse(&events)
    });
    let ran = ask(&world, "ollama/mock", &server, &["Go."]).ok();
    assert_holds(
        &ran.of_type("warning")[0].to_string(),
        &["about 4096 tokens", "OLLAMA_CONTEXT_LENGTH"],
    );
    assert!(ran.of_type("context.compacted").len() == 1 && !world.work.join("astray").exists());
}

#[test]
fn an_honest_count_of_a_tiny_image_or_of_padding_is_no_silent_cut() {
    let world = World::new();
    world.write("dot.gif", GIF);
    world.write("table", format!("a{}b\n", " ".repeat(200)).repeat(140));
    let server = in_turns(|turn, request| {
        let calls = [
            ("a", "read", json!({ "path": "dot.gif" })),
            ("b", "read", json!({ "path": "table" })),
        ];
        let mut events = request.reply_events("Done.", if turn == 0 { &calls } else { &[] });
        events.last_mut().unwrap()["usage"]["prompt_tokens"] = json!(2_000 + 500 * turn);
        sse(&events)
    });
    assert_eq!(
        ask(&world, MOCK, &server, &["Go."])
            .ok()
            .of_type("warning")
            .len(),
        0
    );
}

#[test]
fn a_compaction_keeps_the_reasoning_that_kept_calls_need() {
    let world = World::new();
    let server = in_turns(|turn, request| {
        let mut events = match turn {
            0 => request.reply_events(&"Looking. ".repeat(2_000), &[("a", "search", json!({}))]),
            1 => request.reply_events("", &[("b", "search", json!({}))]),
            2 => return refusal("prompt is too long"),
            _ => request.reply_events("Done.", &[]),
        };
        events[0]["choices"][0]["delta"]["reasoning_content"] = json!(format!("thought {turn}"));
        sse(&events)
    });
    assert_eq!(
        ask(&world, MOCK, &server, &["Go."])
            .ok()
            .of_type("context.compacted")
            .len(),
        1
    );
    assert!(last_body(&server).contains("thought 1") && !last_body(&server).contains("thought 0"));
}

#[test]
fn the_config_defines_a_provider_with_its_headers_and_its_key_stays_from_commands() {
    let mut world = World::new();
    let server = calling(vec![("a", "shell", bash("echo [$GATE]"))]);
    let table = format!(
        "api = \"messages\"\nbase_url = \"{}\"\nkey_variable = \"GATE\"",
        server.base_url()
    );
    world.config(&format!(
        "[providers.gateway]\n{table}\nheaders = {{ anthropic-workspace-id = \"w1\" }}"
    ));
    world.set("GATE", "key-of-the-gate");
    assert_eq!(
        world
            .run(&["run", "--json", "--unconfined", "-m", "gateway/m", "Go."])
            .ok()
            .finished("a")
            .ok(),
        "[]\n"
    );
    let Received { path, headers, .. } = server.requests().remove(0);
    assert_eq!(
        [
            &path,
            &headers["x-api-key"],
            &headers["anthropic-workspace-id"]
        ],
        ["/v1/messages", "key-of-the-gate", "w1"]
    );

    world.config("[providers.gateway]\napi = \"chat\"");
    world.run(&["tools"]).fails(1, &["`base_url` and an `api`"]);
}

#[test]
fn a_reported_cost_counts_towards_the_limit() {
    let server = Server::new(|request| {
        let mut events = request.reply_events("", &[("a", "search", json!({}))]);
        events.last_mut().unwrap()["usage"]["cost"] = json!(0.75);
        sse(&events)
    });
    let ran = ask(
        &World::new(),
        "openrouter/openrouter/auto",
        &server,
        &["--max-cost", "1", "Go."],
    );
    assert_eq!(ending(&ran.fails(1, &["--max-cost"]))["cost"], 1.5);
}

#[test]
fn a_subfolders_instructions_come_once_when_the_model_first_works_there() {
    let world = World::new();
    world.write("CLAUDE.md", "Root rule.");
    world.write("api/AGENTS.md", "Api rule.");
    world.write("api/CLAUDE.md", "Shadowed rule.");
    world.write("web/CLAUDE.md", "Web rule.");
    let server = in_turns(|turn, request| match turn {
        0 | 1 => request.reply(
            "",
            &[(
                &format!("w{turn}"),
                "write",
                json!({ "path": "api/new/file", "content": "" }),
            )],
        ),
        2 => request.reply("", &[("s", "shell", bash("cd web && true"))]),
        _ => request.reply("Done.", &[]),
    });
    ask(&world, MOCK, &server, &["Go."]).ok();
    let counts = |request: &Received| {
        ["Root", "Api", "Web", "Shadowed"]
            .map(|name| request.body.matches(&format!("{name} rule.")).count())
    };
    assert_eq!(
        server.requests().iter().map(counts).collect::<Vec<_>>(),
        [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0]]
    );
}

#[test]
fn skills_are_found_from_a_subfolder_and_read_as_other_agents_read_them() {
    let world = World::new();
    world.write(".git/HEAD", "");
    world.write("sub/file", "");
    let skill = |name: &str, rest: &str| {
        world.write(
            format!(".agents/skills/{name}/SKILL.md"),
            format!("---\nname: {name}\n{rest}\n---\nBody."),
        )
    };
    skill(
        "loose",
        "description: Use when: tides turn\nargument-hint: [a] [b]",
    );
    skill(
        "manual",
        "description: Deploys\ndisable-model-invocation: true",
    );
    let server = calling(vec![("a", "skill", json!({ "name": "loose" }))]);
    ask(&world, MOCK, &server, &["-C", "sub", "Go."])
        .ok()
        .finished("a")
        .is("ok", &["Body."]);
    assert!(
        last_body(&server).contains("- loose: Use when: tides turn")
            && !last_body(&server).contains("manual")
    );
}
