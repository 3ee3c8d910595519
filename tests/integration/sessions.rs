//! Resuming, forking, inspecting, steering and compacting a session.

use crate::support::*;

fn message(id: &str, text: &str) -> Value {
    json!({ "id": id, "type": "message", "text": text })
}

fn is_summary(request: &Received) -> bool {
    request.body.contains("handover note")
}

/// A finished session, in which the model read one file.
fn reading(world: &World, model: &str) -> (Server, String) {
    world.write("notes", "High tide at noon.");
    let server = calling(vec![("look", "read", json!({ "path": "notes" }))]);
    let id = ask(world, model, &server, &["When is high tide?"])
        .ok()
        .session();
    (server, id)
}

#[test]
fn a_resumed_session_extends_its_last_request_though_the_workspace_changed() {
    for model in PROVIDERS {
        let world = World::new();
        let (server, id) = reading(&world, model);
        world.write("notes", "Changed.");
        world.write("AGENTS.md", "A new rule.");

        let ran = world
            .run(&[
                "run",
                "--json",
                "--resume",
                &id[..6],
                "--base-url",
                &server.base_url(),
                "And low?",
            ])
            .ok();

        assert_eq!(ran.session(), id);
        assert_holds(&last_body(&server), &["High tide at noon.", "And low?"]);
        assert_each_extends_the_last(&server.requests());
    }
}

#[test]
fn a_session_may_go_on_with_another_provider() {
    let world = World::new();
    let (server, id) = reading(&world, "anthropic/mock");

    ask(
        &world,
        "openai/mock",
        &server,
        &["--resume", &id, "And low?"],
    )
    .ok();

    assert_holds(
        &last_body(&server),
        &["function_call_output", "High tide at noon.", "And low?"],
    );
}

#[test]
fn continue_takes_the_latest_session_of_this_workspace() {
    let world = World::new();
    let server = calling(Vec::new());
    ask(&world, MOCK, &server, &["--continue", "Hi."]).fails(1, &["no session", "--continue"]);
    let [_, latest] =
        ["First.", "Second."].map(|prompt| ask(&world, MOCK, &server, &[prompt]).ok().session());
    ask(
        &world,
        MOCK,
        &server,
        &["-C", world.outside.to_str().unwrap(), "Elsewhere."],
    )
    .ok();

    assert_eq!(
        ask(&world, MOCK, &server, &["--continue", "More."])
            .ok()
            .session(),
        latest
    );

    let list = world
        .run(&["session", "list", "--all", "--json"])
        .ok()
        .events()
        .remove(0);
    let titles: Vec<_> = list
        .as_array()
        .unwrap()
        .iter()
        .map(|session| session["title"].as_str().unwrap())
        .collect();
    assert_eq!(titles, ["Second.", "Elsewhere.", "First."]);
    assert_holds(
        &world.run(&["session", "list", "--all"]).ok().stdout,
        &[&latest, "Second.", world.work.to_str().unwrap()],
    );
}

#[test]
fn a_session_resumed_in_the_parent_folder_is_told_its_new_workspace() {
    let world = World::new();
    let server = calling(Vec::new());
    world.write("inner/file", "");
    let id = ask(&world, MOCK, &server, &["-C", "inner", "Hi."])
        .ok()
        .session();
    assert_holds(&last_body(&server), &["work/inner"]);

    ask(&world, MOCK, &server, &["--resume", &id, "More."]).ok();

    assert!(!last_body(&server).contains("work/inner"));
}

#[test]
fn a_resumed_run_reads_a_piped_prompt_only_with_a_dash_and_says_so() {
    let world = World::new();
    let server = calling(Vec::new());
    ask(&world, MOCK, &server, &["Hi."]).ok();
    let url = server.base_url();

    assert_holds(
        &world
            .pipe(&["run", "--continue", "--base-url", &url], "Unread.")
            .stderr,
        &["add -"],
    );
    world
        .pipe(&["run", "--continue", "--base-url", &url, "-"], "Piped.")
        .ok();

    assert_holds(&last_body(&server), &["Piped."]);
}

#[test]
fn an_unknown_session_is_a_clear_error() {
    let world = World::new();
    for args in [
        ["run", "--resume", "nothing"],
        ["session", "show", "nothing"],
        ["session", "fork", "nothing"],
    ] {
        world
            .run(&args)
            .fails(1, &["no session `nothing`", "tidecell session list"]);
    }
}

#[test]
fn a_fork_goes_its_own_way_and_closes_the_calls_that_it_inherits() {
    let world = World::new();
    let server = calling(vec![("slow", "shell", slow_build())]);
    let mut live = steered(&world, &server, &["Build."]);
    let id = live.until(is_event("session.started"))["session"]
        .as_str()
        .unwrap()
        .to_owned();
    live.until(is_event_of("call.output", "slow"));

    let copy = world.run(&["session", "fork", &id]).ok().stdout;
    let forked = ask(
        &world,
        MOCK,
        &server,
        &["--resume", copy.trim(), "Try another way."],
    )
    .ok();

    forked
        .finished("slow")
        .is("interrupted", &["check before you repeat it"]);
    assert_each_extends_the_last(&server.requests());
    world.write("go", "");
    live.finish().ok().finished("slow").is("ok", &[BUILT]);
    assert!(!last_body(&server).contains("another way"));
    assert_eq!(world.read("builds"), "once\n");
}

#[test]
fn show_stats_and_export_describe_a_session() {
    let world = World::new();
    let (_, id) = reading(&world, MOCK);
    let session = |args: &[&str]| {
        world
            .run(&[&["session"], args, &[id.as_str()]].concat())
            .ok()
    };

    let shown = "\n> When is high tide?\n\nWorking.\n▸ look: read notes\n✓ look: ok\n    High \
                 tide at noon.\nDone.\n";
    assert_eq!(session(&["show"]).stdout, shown);

    assert_holds(
        &session(&["stats"]).stdout,
        &["cached", "total  2000", "unknown", "timeline", "read notes"],
    );
    let stats = session(&["stats", "--json"]).events().remove(0);
    assert_eq!(
        stats["usage"],
        json!({ "input": 2000, "cached": 0, "cache_write": 0, "output": 20, "reasoning": 0 })
    );
    assert_eq!(
        json!([
            stats["cost"],
            stats["turns"][1]["turn"],
            stats["calls"][0]["status"]
        ]),
        json!([null, 2, "ok"])
    );

    let trajectory = session(&["export", "--format", "atif"]).events().remove(0);
    assert_eq!(trajectory["session_id"], id);
    assert_holds(
        &trajectory["steps"].to_string(),
        &["When is high tide?", "High tide at noon.", "Done."],
    );
    session(&["export", "--output", "out.json"]);
    assert_eq!(
        serde_json::from_str::<Value>(&world.read("out.json")).unwrap(),
        trajectory
    );
}

#[test]
fn job_pages_through_output_from_before_a_resume_or_a_fork() {
    let world = World::new();
    let id = ask(
        &world,
        MOCK,
        &calling(vec![("long", "shell", bash("seq 20000"))]),
        &["Count."],
    )
    .ok()
    .session();
    let copy = world.run(&["session", "fork", &id]).ok().stdout;

    for id in [id.as_str(), copy.trim()] {
        let server = calling(vec![(
            "page",
            "job",
            json!({ "call": "long", "offset": 48_888 }),
        )]);
        ask(&world, MOCK, &server, &["--resume", id, "More."])
            .ok()
            .finished("page")
            .is("ok", &["]\n10000\n10001\n"]);
    }
}

#[test]
fn inputs_steer_cancel_and_stop_a_run() {
    let world = World::new();
    let server = calling(vec![
        ("first", "shell", slow_build()),
        ("second", "shell", bash(wait_for("never"))),
    ]);
    let mut live = steered(&world, &server, &["Build."]);
    live.until(is_event_of("call.output", "first"));

    live.send(message("steer", "Use the cache."));
    live.until(is_event("turn.finished"));
    assert_holds(
        &last_body(&server),
        &[
            "Use the cache.",
            "[running as first]",
            "[running as second]",
        ],
    );
    live.send(json!({ "id": "cancel", "type": "cancel", "call": "first" }));
    assert_eq!(live.until(is_event("call.finished"))["call"], "first");
    live.send(json!({ "id": "stop", "type": "stop" }));
    assert_eq!(
        live.until(is_event("session.finished"))["status"],
        "cancelled"
    );

    let ran = live.finish().ok();
    ran.finished("first").is("cancelled", &["began"]);
    ran.finished("second").is("cancelled", &[]);
}

#[test]
fn a_message_replaces_the_request_in_flight() {
    let world = World::new();
    let released = world.work.join("released");
    let server = in_turns(move |turn, request| match turn {
        0 => {
            eventually("the stale reply may go", || released.exists());
            request.reply("Stale.", &[("stale", "search", json!({}))])
        }
        _ => request.reply("Fresh.", &[]),
    });
    let mut live = steered(&world, &server, &["Go left."]);
    eventually("the model is asked", || server.requests().len() == 1);

    live.send(message("correction", "No, go right."));
    live.until(is_event("turn.aborted"));
    world.write("released", "");
    let ran = live.finish().ok();

    assert_eq!(ending(&ran)["answer"], "Fresh.");
    assert!(ran.of_type("call.started").is_empty());
    assert_holds(&last_body(&server), &["Go left.", "No, go right."]);
}

#[test]
fn a_redelivered_input_counts_once_also_after_resume() {
    let world = World::new();
    let server = calling(Vec::new());
    let accepted = |ran: &Ran| {
        json!(
            ran.of_type("input.accepted")
                .iter()
                .map(|input| &input["id"])
                .collect::<Vec<_>>()
        )
    };
    let one = message("1", "Buy milk.");
    let two = message("2", "Buy eggs.");

    world.write("inputs", format!("{one}\n{one}\n"));
    let first = ask(&world, MOCK, &server, &["--inputs", "inputs"]).ok();
    world.write("inputs", format!("{one}\n{two}\n{two}\n"));
    let second = ask(&world, MOCK, &server, &["--inputs", "inputs", "--continue"]).ok();

    assert_eq!(
        [accepted(&first), accepted(&second)],
        [json!(["1"]), json!(["2"])]
    );
    assert_eq!(
        ["Buy milk.", "Buy eggs."].map(|words| last_body(&server).matches(words).count()),
        [1, 1]
    );
}

#[test]
fn a_bad_input_line_is_reported_and_the_run_goes_on() {
    let world = World::new();
    let server = calling(Vec::new());
    world.write(
        "inputs",
        format!(
            "\u{feff}{{\"type\": \"dance\"}}\r\n\r\n{}\r\n",
            message("1", "Hello.")
        ),
    );

    let ran = ask(&world, MOCK, &server, &["--inputs", "inputs"]).ok();

    assert_holds(&ran.stderr, &["line 1 of --inputs is left out", "dance"]);
    assert_holds(&last_body(&server), &["Hello."]);
}

#[test]
fn a_call_runs_on_through_a_compaction_and_its_result_arrives_once() {
    let world = World::new();
    world.config("[models.'compatible/mock']\ncontext_window = 4000");
    world.write("bulky", "ballast\n".repeat(2000));
    let go = world.work.join("go");
    let server = in_turns(move |turn, request| match turn {
        0 => request.reply(
            "Working.",
            &[
                ("slow", "shell", slow_build()),
                ("big", "read", json!({ "path": "bulky" })),
            ],
        ),
        _ if is_summary(request) => request.reply("A build is under way.", &[]),
        _ if request.body.contains("A build is under way.") => {
            std::fs::write(&go, "").unwrap();
            request.reply("Waiting.", &[])
        }
        _ => Answer::new(400, "the conversation should have been compacted"),
    });

    let ran = ask(&world, MOCK, &server, &["Build the thing, my way."]).ok();

    assert!(
        ran.of_type("context.compacted")[0]["seq"].as_u64().unwrap()
            < ran.seq("call.finished", "slow")
    );
    let body = last_body(&server);
    assert_holds(
        &body,
        &[
            "Build the thing, my way.",
            "A build is under way.",
            "still running",
        ],
    );
    assert_eq!(body.matches(BUILT).count(), 1);
    assert_eq!(world.read("builds"), "once\n");

    ask(&world, MOCK, &server, &["--continue", "Thanks."]).ok();
    assert_each_extends_the_last(&server.requests()[2..]);
}

#[test]
fn an_overflow_compacts_once_and_then_fails() {
    let server = in_turns(|turn, request| match turn {
        0 => request.reply("Working.", &[("look", "search", json!({}))]),
        _ if is_summary(request) => request.reply("Nothing was found.", &[]),
        _ => Answer::new(
            400,
            json!({ "error": { "message": "prompt is too long" } }).to_string(),
        ),
    });

    ask(&World::new(), MOCK, &server, &["Look."]).fails(1, &["does not fit", "larger context"]);

    assert_eq!(
        server.requests().iter().map(is_summary).collect::<Vec<_>>(),
        [false, false, true, false]
    );
}

#[test]
fn a_config_file_of_format_1_still_loads() {
    let world = World::new();
    world.config(include_str!("../fixtures/format-1/config.toml"));
    let tools = world.run(&["tools"]).ok().stdout;
    assert!(
        tools.contains("shell") && !tools.contains("fetch"),
        "it has a net grant, and disables fetch: {tools}"
    );
}

#[test]
fn a_session_of_a_local_server_is_not_resumed_at_the_vendors() {
    let world = World::new();
    let server = Server::new(|request| request.reply("Done.", &[]));
    world
        .run(&[
            "run",
            "--model",
            "openai/mock",
            "--base-url",
            &server.base_url(),
            "Hi.",
        ])
        .ok();
    world
        .run(&["run", "--continue", "More."])
        .fails(2, &["--base-url"]);
    world
        .run(&[
            "run",
            "--continue",
            "--base-url",
            &server.base_url(),
            "More.",
        ])
        .ok();
    assert_eq!(server.requests().len(), 2);
}
