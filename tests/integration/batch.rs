//! `tidecell call`, alone and in batches.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn an_edit_waits_for_earlier_reads_and_later_calls_wait_for_it() {
    let world = World::new();
    world.write("file", "one");
    let edit = |old: &str, new: &str| json!({ "path": "file", "old": old, "new": new });
    let calls = [
        ("before", "read", json!({ "path": "file" })),
        ("first", "edit", edit("one", "two")),
        ("second", "edit", edit("two", "three")),
        ("after", "read", json!({ "path": "file" })),
        ("test", "shell", bash("cat file")),
    ];

    let ran = world.batch(&[], &calls).ok();

    assert_eq!(
        ["before", "after", "test"].map(|call| ran.finished(call).ok()),
        ["one", "three", "three"]
    );
    for (earlier, later) in [
        ("before", "first"),
        ("first", "second"),
        ("second", "after"),
        ("second", "test"),
    ] {
        assert!(
            ran.seq("call.finished", earlier) < ran.seq("call.started", later),
            "{earlier}, {later}: {ran:#?}"
        );
    }
}

#[test]
fn nothing_waits_for_a_command() {
    let calls = [
        (
            "waits",
            "shell",
            bash(format!("{}; {}", wait_for("written"), wait_for("touched"))),
        ),
        (
            "write",
            "write",
            json!({ "path": "written", "content": "" }),
        ),
        ("touch", "shell", bash("touch touched")),
    ];
    World::new().batch(&[], &calls).ok().finished("waits").ok();
}

#[test]
fn job_does_not_wait_for_the_edit_that_it_cancels() {
    let calls = [
        ("stuck", "probe_sleep_edits", json!({ "ms": 25_000 })),
        ("stop", "job", json!({ "call": "stuck", "cancel": true })),
    ];
    World::with_probe(&["write:."])
        .batch(&[], &calls)
        .finished("stuck")
        .is("cancelled", &[]);
}

#[test]
fn repeated_flags_add_up_on_both_sides_of_the_command() {
    let world = World::new();
    world.write(world.outside.join("a"), "text");
    let read = json!({ "path": "../outside/a" }).to_string();
    assert_eq!(
        world
            .run(&[
                "--allow",
                "read:../outside",
                "call",
                "--allow",
                "env:A",
                "read",
                &read
            ])
            .ok()
            .stdout,
        "text\n"
    );

    let tools = world
        .run(&[
            "--disable-tool",
            "shell",
            "tools",
            "--json",
            "--disable-tool",
            "edit",
        ])
        .ok()
        .stdout;
    assert_eq!(
        ["shell", "edit", "write"].map(|tool| tools.contains(&format!(r#""name":"{tool}""#))),
        [false, false, true]
    );
}

#[test]
fn forty_edits_of_one_file_all_land() {
    let world = World::new();
    let ids: Vec<_> = (0..40).map(|number| number.to_string()).collect();
    let file = |word: &str| {
        ids.iter()
            .map(|id| format!("{word} {id};"))
            .collect::<Vec<_>>()
            .join("\r\n")
    };
    world.write("file", file("old"));
    let edit = |id: &str| json!({ "path": "file", "old": format!("old {id};"), "new": format!("new {id};") });
    let calls: Vec<_> = ids
        .iter()
        .map(|id| (id.as_str(), "edit", edit(id)))
        .collect();

    world.batch(&[], &calls).ok();

    assert_eq!(world.read("file"), file("new"));
}

#[test]
fn a_bad_line_fails_that_line_only() {
    let world = World::new();
    world.write("file", "text");
    let lines = [
        "not JSON",
        r#"{"id": "no-tool"}"#,
        r#"{"id": "unknown", "tool": "cat"}"#,
        r#"{"id": "mismatch", "tool": "read", "arguments": {"file": "file"}}"#,
        r#"{"id": "typo", "tool": "read", "args": {"path": "file"}}"#,
        r#"{"id": 6, "tool": "read", "arguments": {"path": "file", "limit": null}}"#,
        r#"{"tool": "read", "arguments": "{\"path\": \"file\"}"}"#,
    ];

    let ran = world
        .pipe(&["call", "--json", "--batch", "-"], lines.join("\n"))
        .fails(1, &[]);

    ran.finished("line-1")
        .is("error", &["Line 1 is not like", "not a JSON object"]);
    ran.finished("no-tool").is("error", &["Line 2", "`tool`"]);
    ran.finished("unknown")
        .is("error", &["no tool `cat`", "shell, read"]);
    ran.finished("mismatch").is(
        "error",
        &["'file' was unexpected", "{path, offset?, limit?}"],
    );
    ran.finished("typo").is("error", &["Line 5", "`args`"]);
    assert_eq!(
        ["6", "line-7"].map(|call| ran.finished(call).ok()),
        ["text", "text"]
    );
}

#[test]
fn a_repeated_id_is_refused() {
    let world = World::new();
    let write = |path: &str| ("same", "write", json!({ "path": path, "content": "" }));

    let ran = world
        .batch(&[], &[write("first"), write("second")])
        .fails(1, &[]);

    assert_holds(&ran.stdout, &["An earlier call has this id"]);
    assert_eq!(
        ["first", "second"].map(|file| world.work.join(file).exists()),
        [true, false]
    );
}

#[test]
fn a_batch_file_may_have_crlf_a_bom_and_blank_lines() {
    let world = World::new();
    let write = call_line("w", "write", json!({ "path": "été", "content": "café" }));
    let text = format!(
        "\u{feff}{write}\r\n\r\n  \r\n{}\r\n",
        call_line("r", "read", json!({ "path": "été" }))
    );
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();

    for form in [text.into_bytes(), utf16] {
        world.write("mes appels.jsonl", form);
        assert_holds(
            &world
                .run(&["call", "--batch", "mes appels.jsonl"])
                .ok()
                .stdout,
            &["[r: ok]\ncafé\n"],
        );
    }
}

#[test]
fn events_are_numbered_and_dated() {
    let events = World::new()
        .batch(&[], &[("a", "shell", bash("echo hello"))])
        .ok()
        .events();

    let kinds: Vec<_> = events
        .iter()
        .map(|event| json!([event["seq"], event["type"], event["call"]]))
        .collect();
    assert_eq!(
        json!(kinds),
        json!([
            [1, "call.started", "a"],
            [2, "call.output", "a"],
            [3, "call.finished", "a"]
        ])
    );
    assert!(
        events.iter().all(|event| event["time"].is_u64()),
        "{events:?}"
    );
}

#[test]
fn a_lone_call_prints_its_result_or_one_clear_error() {
    let world = World::new();
    world.write("file", "text\n");

    let ran = world.run(&["call", "read", r#"{"path": "file"}"#]).ok();
    assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("text\n", ""));
    let failed = world
        .run(&["call", "read", "{"])
        .fails(1, &["not valid JSON", "{path, offset?, limit?}"]);
    assert_eq!(
        (failed.stdout.as_str(), failed.stderr.lines().count()),
        ("", 1)
    );
    world
        .run(&["call", "cat"])
        .fails(1, &["no tool `cat`", "read"]);
    world
        .run(&["call", "--batch", "missing"])
        .fails(1, &["missing is not a file"]);
    world.run(&["call"]).fails(2, &["<TOOL>"]);
}

#[test]
fn a_closed_stdout_stops_the_calls_with_one_clear_message() {
    let world = World::new();
    let (command, marker) = endless_family();
    let call = call_line("stuck", "shell", bash(command));
    world.write("batch", call.to_string());
    let model = scripted(&world, &[json!({ "calls": [call] })]);

    for args in [
        ["call", "--json", "--batch", "batch"],
        ["run", "--json", "--model", &model],
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = Ran::from(world.command(&args).stdout(writer).output().unwrap());
        assert_eq!(
            ran.fails(1, &["cannot write to standard output"])
                .stderr
                .lines()
                .count(),
            1
        );
        assert!(!is_running(&marker));
    }
}

#[test]
fn ctrl_c_stops_every_process_and_exits_130() {
    for is_batch in [true, false] {
        let world = World::new();
        let (command, marker) = endless_family();
        let call = call_line("stuck", "shell", bash(command));
        world.write("batch", call.to_string());
        let model = scripted(&world, &[json!({ "calls": [call] })]);
        let args = if is_batch {
            ["call", "--json", "--batch", "batch"]
        } else {
            ["run", "--json", "--model", &model]
        };
        let mut live = world.spawn(&args);
        live.until(is_event_of("call.output", "stuck"));
        assert!(is_running(&marker));

        live.signal(Signal::INT);

        live.finish()
            .fails(130, &[])
            .finished("stuck")
            .is("cancelled", &["up\n"]);
        assert!(!is_running(&marker));
    }
}

#[test]
fn calls_that_have_only_a_private_folder_need_no_descriptor_to_start() {
    let world = World::with_probe(&[]);
    let lines: String = (0..100)
        .map(|n| {
            format!(
                "{}\n",
                call_line(&n.to_string(), "probe_sleep", json!({ "ms": 100_000 }))
            )
        })
        .collect();
    world.write("batch", lines);
    let script = "ulimit -n 256 && exec $0 call --json --batch batch";
    let mut live = Live::start(&mut world.program("sh", &["-c", script, BINARY]));
    for _ in 0..100 {
        assert_eq!(live.until(|_| true)["type"], "call.started");
    }
}
