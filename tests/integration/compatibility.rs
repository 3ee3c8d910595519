//! What release 4f396d2 stored still opens. The fixture is a state folder of that release: never
//! regenerate it.
//!
//! Its session was killed in mid-run, with these calls:
//!
//! | Call | At the kill |
//! |---|---|
//! | `mend` | an edit that had ended |
//! | `gauge` | a command that ran in the background |
//! | `survey` | a command whose result had come late |
//! | `dump` | a command whose long output is in `output/`, and whose result the model had not yet seen |
//! | `publish` | an open command, which appends to `published` |
//! | `look` | an open search |

use std::path::Path;

use crate::support::*;

const FIXTURE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/release-4f396d2"
);
const ID: &str = "c7428146c9a2";
const TASK: &str = "Mend the tide table and publish it.";

/// A world whose state is a copy of the fixture.
fn upgraded() -> World {
    fn copy(world: &World, from: &Path, to: &Path) {
        for entry in from.read_dir().unwrap().map(Result::unwrap) {
            match entry.path().is_dir() {
                true => copy(world, &entry.path(), &to.join(entry.file_name())),
                false => drop(world.write(
                    to.join(entry.file_name()),
                    std::fs::read(entry.path()).unwrap(),
                )),
            }
        }
    }
    let mut world = World::new();
    copy(&world, Path::new(FIXTURE), &world.state);
    world.set("TOKEN", "the-secret-of-demo");
    world
}

/// The one JSON value that a command prints.
fn printed(world: &World, args: &[&str]) -> Value {
    let ran = world.run(&[args, &["--json"]].concat()).ok();
    assert_eq!(ran.stderr, "");
    serde_json::from_str(&ran.stdout).unwrap()
}

/// One field of each item of a list.
fn each(list: &Value, key: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[key].clone())
        .collect()
}

#[test]
fn its_config_loads_without_a_warning_and_chooses_the_tools() {
    let names = each(&printed(&upgraded(), &["tools"]), "name");
    let is_offered = |tool: &str| names.as_array().unwrap().contains(&json!(tool));

    assert!(
        ["shell", "demo_say", "sides_right_pick"]
            .into_iter()
            .all(is_offered),
        "{names}"
    );
    assert!(!is_offered("sides_left_pick"), "it is in `disabled_tools`");
    assert!(
        !is_offered("fetch"),
        "there is a net grant, but its plugin is not enabled"
    );
}

#[test]
fn its_config_gives_grants_and_sets_limits() {
    let mut world = upgraded();
    world.set("HARBOUR", "Brest");
    world.set("DATUM", "chart");
    world.set("OTHER", "hidden");

    assert_eq!(
        world
            .call("shell", bash("echo $HARBOUR/$DATUM/$OTHER"))
            .ok(),
        "Brest/chart/\n"
    );
    world
        .call("shell", bash("seq 300000"))
        .is("error", &["output_mb"]);
    world
        .call(
            "write",
            json!({ "path": "big", "content": "x".repeat(2 << 20) }),
        )
        .is("error", &["write_mb"]);
    world.write("big.wasm", vec![0; 9 << 20]);
    world
        .run(&["plugin", "install", "big.wasm"])
        .fails(1, &["component_mb"]);
}

#[test]
fn its_config_chooses_the_model_and_how_it_is_asked() {
    let mut world = upgraded();
    let server = calling(Vec::new());
    let config = world.read(world.state.join("config.toml"));
    world.config(&config.replace("https://gateway.invalid/v1", &server.base_url()));
    world.set("GATEWAY_KEY", "key-of-the-gateway");

    let ran = world.run(&["run", "--json", "Hi."]).ok();

    assert!(ran.of_type("warning").is_empty(), "{ran:#?}");
    let request = server.requests().remove(0);
    assert_eq!(
        (&*request.path, &*request.headers["x-api-key"]),
        ("/v1/messages", "key-of-the-gateway")
    );
    let body = request.json();
    assert_eq!(body["model"], "claude-sonnet-5-6");
    assert_eq!(body["output_config"]["effort"], "high");
    assert_holds(&body["system"].to_string(), &["Give heights in metres."]);
    assert_eq!(
        body["system"][0]["cache_control"],
        json!({ "type": "ephemeral", "ttl": "5m" })
    );
    assert!(
        each(&body["tools"], "name")
            .as_array()
            .unwrap()
            .contains(&json!("wait")),
        "native async"
    );
}

#[test]
fn its_config_describes_a_model() {
    let server = Server::new(|request| {
        let mut events = request.reply_events("Done.", &[]);
        events.last_mut().unwrap()["usage"] = json!({
            "prompt_tokens": 104_000,
            "prompt_tokens_details": { "cached_tokens": 100_000 },
            "completion_tokens": 1_000,
        });
        sse(&events)
    });

    let ran = ask(&upgraded(), "compatible/my-model", &server, &["Hi."]).ok();

    assert_eq!(server.requests()[0].json()["max_tokens"], 16_000);
    // At the prices of a long context: (4,000 × 1 + 100,000 × 0.1) × 2 + 1,000 × 4 × 1.5 millionths
    // of a dollar.
    assert_eq!(ending(&ran)["cost"], 0.034);
}

#[test]
fn its_plugins_keep_their_grants_and_run() {
    let world = upgraded();

    let list = printed(&world, &["plugin", "list"]);

    assert_eq!(each(&list, "name"), json!(["demo", "sides"]));
    assert_eq!(
        each(&list, "source"),
        json!(["/tmp/plugins/demo.wasm", "/tmp/plugins/sides.wasm"])
    );
    assert_eq!(each(&list, "pinned"), json!([true, false]));
    let grants = json!([
        [
            "env:COLOUR",
            "read:.",
            "secret:TOKEN@tides.invalid",
            "net:tides.invalid"
        ],
        ["read:."]
    ]);
    assert_eq!(each(&list, "grants"), grants);
    assert_eq!(world.call("demo_say", json!({})).ok(), "1.0");
    assert_eq!(world.call("sides_right_pick", json!({})).ok(), "2");
}

#[test]
fn its_session_is_listed_and_shown() {
    let world = upgraded();

    let list = printed(&world, &["session", "list", "--all"]);
    assert_eq!(
        ["id", "workspace", "title"].map(|key| each(&list, key)),
        [ID, "/tmp/project", TASK].map(|one| json!([one]))
    );

    assert_holds(
        &world.run(&["session", "show", ID]).ok().stdout,
        &[TASK, "Waiting for the survey.", "depth 42"],
    );
    let shown = world.run(&["session", "show", "--json", ID]).ok();
    assert_eq!(
        each(&shown.of_type("call.finished").into(), "call"),
        json!(["mend", "gauge", "survey", "dump"])
    );
    assert_eq!(shown.finished("mend").ok(), "Edited tides.txt at line 1.");
    assert_eq!(
        shown.finished("gauge").is("ok", &["gauge is up"]).event["background"],
        true
    );
    assert_eq!(shown.finished("survey").ok(), "depth 42\n");
    assert_eq!(
        shown.finished("dump").is("ok", &["offset 5507"]).event["omitted_bytes"],
        16_511
    );
}

#[test]
fn its_session_gives_stats_and_exports() {
    let world = upgraded();

    let stats = printed(&world, &["session", "stats", ID]);
    assert_eq!(
        (each(&stats["turns"], "turn"), &stats["cost"]),
        (json!([1, 2, 3, 4]), &json!(0.0))
    );
    let calls = &stats["calls"];
    assert_eq!(
        each(calls, "call"),
        json!(["mend", "gauge", "survey", "dump", "publish", "look"])
    );
    assert_eq!(each(calls, "turn"), json!([1, 1, 1, 4, 4, 4]));
    assert_eq!(
        each(calls, "status"),
        json!(["ok", "ok", "ok", "ok", null, null])
    );
    assert_eq!(
        [&calls[2]["started"], &calls[2]["finished"]],
        [1_798_321_353_432_u64, 1_798_321_357_480]
    );

    let trajectory = printed(&world, &["session", "export", ID]);
    assert_eq!(
        [
            &trajectory["session_id"],
            &trajectory["agent"]["model_name"]
        ],
        [ID, "script/replies.jsonl"]
    );
    let steps = &trajectory["steps"];
    assert_eq!(
        each(steps, "source"),
        json!(["system", "user", "agent", "agent", "agent", "agent"])
    );
    assert_holds(
        &steps[0]["message"].to_string(),
        &[
            "Give heights in metres.",
            "Name the harbour in each answer.",
        ],
    );
    assert_eq!(
        [&steps[1]["message"], &steps[5]["message"]],
        [TASK, "Publishing."]
    );
    assert_eq!(
        each(&steps[5]["tool_calls"], "tool_call_id"),
        json!(["dump", "publish", "look"])
    );
    assert_holds(
        &steps.to_string(),
        &["Edited tides.txt at line 1.", "depth 42"],
    );
}

#[test]
fn its_killed_session_resumes_and_repeats_no_effect() {
    let world = upgraded();
    let server = calling(vec![(
        "page",
        "job",
        json!({ "call": "dump", "offset": 5507 }),
    )]);
    let log = session_folder(&world, ID).join("log.jsonl");
    let before = world.read(&log);
    world.write("tides.txt", "High water is at ten again.\n");

    let ran = ask(&world, MOCK, &server, &["--resume", ID]).ok();

    assert_eq!(
        (ran.session(), &ending(&ran)["answer"]),
        (ID.into(), &json!("Done."))
    );
    ran.finished("publish").is("interrupted", &[]);
    assert!(!world.work.join("published").exists());
    assert_eq!(world.read("tides.txt"), "High water is at ten again.\n");
    ran.finished("look")
        .is("ok", &["High water is at ten again."]);
    ran.finished("page").is(
        "ok",
        &[&format!("middle-42 {:016500}\nlast {:011000}\n", 2, 3)],
    );

    let first = server.requests().remove(0).body;
    let conversation = [
        TASK,
        "Mending the table.",
        "Edited tides.txt at line 1.",
        "[running as survey]",
        r"gauge is up\n[still running in the background]\n</late-result>",
        "Waiting for the survey.",
        r"depth 42\n</late-result>",
        "Publishing.",
        "echo once >> published",
        "16511 bytes left out",
    ];
    let places = conversation.map(|words| {
        first
            .find(words)
            .unwrap_or_else(|| panic!("{words:?} is not in:\n{first}"))
    });
    assert!(places.is_sorted(), "{places:?} in:\n{first}");
    assert_holds(
        &last_body(&server),
        &[
            "check before you repeat it",
            "Background call gauge was stopped",
        ],
    );
    assert_each_extends_the_last(&server.requests());

    let after = world.read(&log);
    assert!(after.starts_with(&before) && after.len() > before.len());
    world
        .run(&["session", "show", "--json", ID])
        .ok()
        .finished("publish")
        .is("interrupted", &[]);
}
