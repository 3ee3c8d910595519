//! Each limit ends one call and names itself; what the host has no room for waits.

use crate::support::*;

const MIB: usize = 1 << 20;

/// Makes a call under `setting`. A call beside it, and one to the same plugin after it, must both
/// succeed.
#[track_caller]
fn assert_breaks(world: &World, setting: &str, tool: &str, arguments: Value) {
    world.config(&format!("[plugins.probe.limits]\n{setting}"));
    world.write("neighbour", "well");
    let mut live = world.spawn(&["call", "--json", "--batch", "-"]);
    live.send(json!({ "id": "greedy", "tool": tool, "arguments": arguments }));
    live.send(json!({ "id": "beside", "tool": "read", "arguments": { "path": "neighbour" } }));
    live.until(|event| event["type"] == "call.finished" && event["call"] == "greedy");
    // Under a short deadline, a busy machine could fail an honest call too.
    let is_deadline = setting.contains("timeout");
    if !is_deadline {
        live.send(json!({ "id": "after", "tool": "probe_echo", "arguments": { "text": "well" } }));
    }
    let ran = live.finish();
    ran.finished("greedy").is(
        if is_deadline { "timeout" } else { "error" },
        &[setting, "[plugins.probe.limits]"],
    );
    assert_eq!(ran.finished("beside").ok(), "well");
    if !is_deadline {
        assert_eq!(ran.finished("after").ok(), "well");
    }
}

/// Writes `NAME.wasm`: a component with these module fields, whose one function `go` runs `body`.
fn component(world: &World, name: &str, fields: &str, body: &str) -> String {
    let text = format!(
        r#"(component
            (core module $m {fields} (func (export "go") {body}))
            (core instance $i (instantiate $m))
            (func (export "go") (canon lift (core func $i "go"))))"#
    );
    let file = format!("{name}.wasm");
    world.write(&file, wat::parse_str(text).unwrap());
    file
}

/// Runs a call `count` times in one batch, with at most `descriptors` open files.
fn crowd(world: &World, descriptors: u32, count: usize, tool: &str, arguments: Value) -> Ran {
    let line = |id: usize| {
        format!(
            "{}\n",
            json!({ "id": id.to_string(), "tool": tool, "arguments": arguments })
        )
    };
    world.write("../batch", (0..count).map(line).collect::<String>());
    let script = format!(
        r#"ulimit -n {descriptors} && exec "$0" call --json --timeout 20 --batch ../batch"#
    );
    let ran = Ran::from(
        world
            .program("sh", &["-c", &script, BINARY])
            .output()
            .unwrap(),
    );
    assert_eq!(ran.of_type("call.finished").len(), count, "{ran:#?}");
    ran
}

fn most_at_once(ran: &Ran) -> i32 {
    let mut running = 0_i32;
    let mut most = 0_i32;
    for event in ran.events() {
        running += i32::from(event["type"] == "call.started")
            - i32::from(event["type"] == "call.finished");
        most = most.max(running);
    }
    most
}

#[test]
fn time() {
    let world = World::with_probe(&["write:."]);
    assert_breaks(&world, "timeout_seconds = 0.2", "probe_spin", json!({}));
    assert_breaks(
        &world,
        "timeout_seconds = 0.2",
        "probe_sleep",
        json!({ "ms": 60_000 }),
    );
    assert_breaks(
        &world,
        "edit_timeout_seconds = 0.2",
        "probe_sleep_edits",
        json!({ "ms": 60_000 }),
    );
}

#[test]
fn spinning_guests_leave_room_for_a_neighbour() {
    let world = World::with_probe(&[]);
    let mut live = world.spawn(&["call", "--json", "--batch", "-", "--timeout", "60"]);
    for id in 0..8 {
        live.send(json!({ "id": id.to_string(), "tool": "probe_spin" }));
        live.until(|event| event["type"] == "call.started");
    }
    live.send(json!({ "id": "neighbour", "tool": "probe_echo", "arguments": { "text": "well" } }));
    let first = live.until(|event| event["type"] == "call.finished");
    assert_eq!(
        (&first["call"], &first["status"]),
        (&json!("neighbour"), &json!("ok"))
    );
}

#[test]
fn memory() {
    assert_breaks(
        &World::with_probe(&[]),
        "memory_mb = 8",
        "probe_hoard",
        json!({ "bytes": 16 * MIB }),
    );
}

#[test]
fn memories_and_tables_are_summed_and_their_limits_can_be_raised() {
    let world = World::new();
    let memories = "(drop (memory.grow 0 (i32.const 96))) (drop (memory.grow 1 (i32.const 96)))";
    let tables = "(drop (table.grow 0 (ref.null func) (i32.const 150000)))
                  (drop (table.grow 1 (ref.null func) (i32.const 150000)))";
    world
        .run(&[
            "plugin",
            "install",
            &component(&world, "memories", "(memory 1) (memory 1)", memories),
        ])
        .ok();
    world
        .run(&[
            "plugin",
            "install",
            &component(
                &world,
                "tables",
                "(table 1 funcref) (table 1 funcref)",
                tables,
            ),
        ])
        .ok();
    let run = || {
        world.batch(
            &[],
            &[
                ("memories", "memories_go", json!({})),
                ("tables", "tables_go", json!({})),
            ],
        )
    };

    world.config("[limits]\nmemory_mb = 8");
    let ran = run();
    ran.finished("memories")
        .is("error", &["memory_mb = 8", "[plugins.memories.limits]"]);
    ran.finished("tables").is(
        "error",
        &["table_elements = 200000", "[plugins.tables.limits]"],
    );

    world.config(
        "limits.memory_mb = 8\nplugins.memories.limits.memory_mb = \
         16\nplugins.tables.limits.table_elements = 400000",
    );
    run().ok();
}

#[test]
fn handles() {
    let world = World::with_probe(&["read:."]);
    assert_breaks(&world, "handles = 50", "probe_handles", json!({}));
    assert_breaks(
        &world,
        "handles = 50",
        "probe_fs",
        json!({ "steps": [["keep-open", "neighbour"]], "times": 100 }),
    );
}

#[test]
fn output_and_results() {
    let world = World::with_probe(&[]);
    assert_breaks(
        &world,
        "output_mb = 1",
        "probe_flood",
        json!({ "bytes": 2 * MIB }),
    );
    // The larger one is stopped before the host has copied it.
    for bytes in [2 * MIB, 20 * MIB] {
        assert_breaks(
            &world,
            "result_mb = 1",
            "probe_big",
            json!({ "bytes": bytes }),
        );
    }
}

#[test]
fn bytes_and_files_written() {
    let world = World::with_probe(&["write:."]);
    let text = "x".repeat(4000);
    for step in [
        ["resize", "file", "1099511627776"],
        ["append", "file", text.as_str()],
        ["replace", "file", text.as_str()],
    ] {
        assert_breaks(
            &world,
            "write_mb = 0.01",
            "probe_fs",
            json!({ "steps": [step], "times": 10 }),
        );
        assert!(std::fs::metadata(world.work.join("file")).unwrap().len() <= MIB as u64 / 100);
    }
    let steps = ["a", "b", "c"].map(|name| ["write", name, "x"]);
    assert_breaks(
        &world,
        "files_written = 2",
        "probe_fs",
        json!({ "steps": steps }),
    );
    assert_eq!(
        ["a", "b", "c"].map(|name| world.work.join(name).exists()),
        [true, true, false]
    );
}

#[test]
fn http_requests_and_bytes() {
    let server = Server::new(|request| {
        Answer::new(
            200,
            "x".repeat(if request.path == "/big" { 20_000 } else { 1 }),
        )
    });
    let world = World::with_probe(&[&format!("net:{}", server.origin)]);
    let url = &server.origin;
    assert_breaks(
        &world,
        "http_requests = 2",
        "probe_http",
        json!({ "url": url, "times": 3 }),
    );
    assert_eq!(server.requests().len(), 2);
    assert_breaks(
        &world,
        "http_mb = 0.01",
        "probe_http",
        json!({ "url": format!("{url}/big") }),
    );
    assert_breaks(
        &world,
        "http_mb = 0.01",
        "probe_http",
        json!({ "url": url, "body": "x".repeat(20_000) }),
    );
}

#[test]
fn a_trap_is_explained() {
    let world = World::with_probe(&[]);
    world
        .run(&[
            "plugin",
            "install",
            &component(
                &world,
                "wild",
                "(memory 1)",
                "(drop (i32.load (i32.const 70000)))",
            ),
        ])
        .ok();
    let ran = world.batch(
        &[],
        &[
            ("panic", "probe_panic", json!({ "text": "the tide is out" })),
            ("recurse", "probe_recurse", json!({})),
            ("wild", "wild_go", json!({})),
            ("beside", "probe_echo", json!({ "text": "well" })),
        ],
    );
    ran.finished("panic")
        .is("error", &["probe crashed", "panicked", "the tide is out"]);
    ran.finished("recurse")
        .is("error", &["probe crashed", "recursed too deeply"]);
    ran.finished("wild")
        .is("error", &["wild crashed", "out of bounds"]);
    assert_eq!(ran.finished("beside").ok(), "well");
}

#[test]
fn total_memory_ends_a_call_that_grows_and_queues_those_that_start() {
    let world = World::with_probe(&[]);
    world.config("[host]\ntotal_memory_mb = 16");
    world
        .call("probe_hoard", json!({ "bytes": 32 * MIB }))
        .is("error", &["total_memory_mb = 16", "[host]"]);
    crowd(&world, 1024, 60, "probe_sleep", json!({ "ms": 20 })).ok();
}

#[test]
fn a_nested_call_does_not_wait_for_its_parents_memory() {
    let world = World::new();
    world.config("[host]\ntotal_memory_mb = 40");
    world.write("a", "text");
    let source =
        "const held = new Uint8Array(33 << 20); return await tools.read({ path: 'a' }) + held[0]";
    world
        .call_with(&["--timeout", "60"], "code", json!({ "source": source }))
        .is("ok", &["text"]);
}

#[test]
fn component_size_and_compile_time() {
    let world = World::new();
    let large = component(
        &world,
        "large",
        &format!(r#"(memory 32) (data (i32.const 0) "{}")"#, "x".repeat(MIB)),
        "",
    );
    for setting in ["component_mb = 1", "compile_seconds = 0"] {
        world.config(&format!("[host]\n{setting}"));
        world
            .run(&["plugin", "install", &large])
            .fails(1, &[setting, "[host]"]);
    }
    world.config("");
    world.run(&["plugin", "install", &large]).ok();
}

#[test]
fn a_mistaken_limit_is_refused() {
    let world = World::new();
    for (config, words) in [
        ("limits.memory_mb = 0", "above 0"),
        ("limits.memroy_mb = 1", "`memory_mb`"),
        ("host.concurrency = 0", "nonzero"),
    ] {
        world.config(config);
        world.run(&["tools"]).fails(1, &["config.toml", words]);
    }
}

#[test]
fn calls_and_commands_beyond_the_hosts_limit_queue() {
    let world = World::with_probe(&["process"]);
    for setting in ["concurrency", "commands"] {
        world.config(&format!("host.{setting} = 2"));
        let ran = crowd(&world, 1024, 16, "probe_sleep", json!({ "ms": 50 })).ok();
        // A call gives up its place just before it is reported as finished.
        assert!(most_at_once(&ran) <= 4, "{ran:#?}");
    }
}

#[test]
fn calls_queue_under_a_low_descriptor_limit() {
    let server = Server::new(|_| Answer::new(200, "hello"));
    let world = World::with_probe(&["read:.", &format!("net:{}", server.origin)]);
    world.write("file", "text");
    crowd(
        &world,
        128,
        150,
        "probe_fs",
        json!({ "steps": [["keep-open", "file"], ["read", "file"]] }),
    )
    .ok();
    crowd(
        &world,
        128,
        150,
        "probe_http",
        json!({ "url": server.origin }),
    )
    .ok();
}

#[test]
fn calls_that_each_open_many_files_do_not_block_each_other() {
    let world = World::with_probe(&["read:."]);
    world.write("file", "text");
    // The reads between the opens let the calls take turns.
    let steps = [vec![["keep-open", "file"]], vec![["read", "file"]; 10]].concat();
    crowd(
        &world,
        128,
        16,
        "probe_fs",
        json!({ "steps": steps, "times": 10 }),
    )
    .ok();
}

#[test]
fn a_call_that_needs_more_descriptors_than_there_are_is_told_so() {
    let world = World::with_probe(&["read:."]);
    world.write("file", "text");
    let ran = crowd(
        &world,
        128,
        1,
        "probe_fs",
        json!({ "steps": [["keep-open", "file"]], "times": 500 }),
    );
    ran.finished("0").is("error", &["ulimit -n"]);
}
