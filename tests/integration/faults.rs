//! Other processes, signals, cleaned folders and tight system limits lose nothing.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::Signal;

use crate::plugins::guest::{DEMO, Guest};
use crate::support::*;

const BATCH: [&str; 4] = ["call", "--json", "--batch", "-"];

/// Runs one call in a running batch.
fn call_in(batch: &mut Live, tool: &str, arguments: Value) -> Finished {
    let id = format!("{:x}", fastrand::u64(..));
    batch.send(call_line(&id, tool, arguments));
    let event = batch.until(|event| event["type"] == "call.finished" && event["call"] == id);
    Ran {
        code: None,
        stdout: event.to_string(),
        stderr: String::new(),
    }
    .finished(&id)
}

/// A batch under `ulimit`.
fn limited(world: &World, limit: &str, lines: &[Value]) -> Ran {
    let lines: Vec<_> = lines.iter().map(Value::to_string).collect();
    let file = world.write(world.root.join("batch"), lines.join("\n"));
    let script = format!(
        "ulimit {limit}; exec {BINARY} call --json --batch {}",
        file.display()
    );
    world
        .program("bash", &["-ec", &script])
        .output()
        .unwrap()
        .into()
}

fn names_in(folder: &std::path::Path) -> Vec<String> {
    let mut names: Vec<_> = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn edits_of_one_file_by_several_processes_all_land() {
    let world = World::new();
    world.write(
        "f",
        (0..200)
            .map(|line| format!("<{line}>\n"))
            .collect::<String>(),
    );
    let mut batches: Vec<_> = (0..4).map(|_| world.spawn(&BATCH)).collect();
    for line in 0..200 {
        let arguments =
            json!({ "path": "f", "old": format!("<{line}>"), "new": format!("[{line}]") });
        batches[line % 4].send(call_line(&line.to_string(), "edit", arguments));
    }
    batches
        .into_iter()
        .for_each(|batch| drop(batch.finish().ok()));
    assert_eq!(
        world.read("f"),
        (0..200)
            .map(|line| format!("[{line}]\n"))
            .collect::<String>()
    );
    assert_eq!(names_in(&world.work), ["f"]);
}

#[test]
fn the_next_write_removes_the_draft_of_a_killed_one() {
    let world = World::new();
    world.write(".tidecell-draft.tmp", "half");
    world
        .call("write", json!({ "path": "f", "content": "x" }))
        .ok();
    assert_eq!(names_in(&world.work), ["f"]);
}

#[test]
fn no_temporary_folder_outlives_a_quick_run_or_a_kill() {
    let mut world = World::new();
    world.set("TMPDIR", world.outside.display().to_string());
    world
        .run(&[
            "run",
            "--model",
            &scripted(&world, &[json!({ "text": "Done." })]),
        ])
        .ok();
    let mut batch = world.spawn(&BATCH);
    call_in(&mut batch, "shell", bash("seq 100000")).ok();
    assert!(!names_in(&world.outside).is_empty());
    batch.signal(Signal::KILL);
    eventually("the temporary folders are gone", || {
        names_in(&world.outside).is_empty()
    });
}

#[test]
fn time_spent_suspended_does_not_count_towards_a_timeout() {
    let world = World::new();
    let mut batch = world.spawn(&BATCH);
    call_in(&mut batch, "shell", bash("true")).ok();
    let command = format!("echo began; {}; echo finished", wait_for("go"));
    batch.send(call_line(
        "a",
        "shell",
        json!({ "command": command, "timeout": 5 }),
    ));
    batch.until(is_event_of("call.output", "a"));
    batch.signal(Signal::STOP);
    std::thread::sleep(std::time::Duration::from_millis(5_500));
    batch.signal(Signal::CONT);
    world.write("go", "");
    assert_eq!(batch.finish().finished("a").ok(), "began\nfinished\n");
}

#[test]
fn commands_and_long_output_survive_a_cleaned_temporary_folder() {
    let mut world = World::new();
    world.set("TMPDIR", world.outside.display().to_string());
    let mut batch = world.spawn(&BATCH);
    call_in(&mut batch, "shell", bash("seq 100000")).ok();
    std::fs::remove_dir_all(&world.outside).unwrap();

    batch.send(call_line(
        "long",
        "shell",
        bash("touch ~/a /tmp/b && seq 100000"),
    ));
    assert_eq!(
        batch.until(is_event_of("call.finished", "long"))["status"],
        "ok"
    );
    call_in(
        &mut batch,
        "job",
        json!({ "call": "long", "offset": 288_888 }),
    )
    .is("ok", &["50000\n50001\n"]);
}

#[test]
fn a_deleted_cache_does_not_cap_the_calls_at_once() {
    const CALLS: usize = 400;
    let world = World::with_probe(&[]);
    let mut batch = world.spawn(&BATCH);
    call_in(&mut batch, "probe_echo", json!({ "text": "loaded" })).ok();
    std::fs::remove_dir_all(world.state.join("cache")).unwrap();
    for call in 0..CALLS {
        batch.send(call_line(
            &call.to_string(),
            "probe_sleep",
            json!({ "ms": PATIENCE.as_millis() as u64 }),
        ));
    }
    for _ in 0..CALLS {
        assert_eq!(batch.until(|_| true)["type"], "call.started");
    }
}

#[test]
fn file_tools_follow_a_workspace_that_was_made_anew() {
    let world = World::new();
    let mut batch = world.spawn(&[&BATCH[..], &["-C", world.work.to_str().unwrap()]].concat());
    call_in(
        &mut batch,
        "write",
        json!({ "path": "old", "content": "x" }),
    )
    .ok();
    std::fs::rename(&world.work, world.root.join("aside")).unwrap();
    world.write("fresh", "needle");

    call_in(
        &mut batch,
        "write",
        json!({ "path": "new", "content": "x" }),
    )
    .ok();
    assert_eq!(
        call_in(&mut batch, "search", json!({ "pattern": "needle" })).ok(),
        "fresh:1:needle\n"
    );
    assert_eq!(
        (names_in(&world.work), names_in(&world.root.join("aside"))),
        (vec!["fresh".into(), "new".into()], vec!["old".into()])
    );
}

#[test]
fn background_commands_give_back_their_permits() {
    let world = World::new();
    world.config("[host]\nconcurrency = 1\ncommands = 1");
    let server = json!({ "command": wait_for("never"), "background": true });
    let ran = world
        .batch(
            &[],
            &[
                ("server", "shell", server),
                ("next", "shell", bash("echo next")),
            ],
        )
        .ok();
    assert!(ran.seq("call.finished", "next") < ran.seq("call.exited", "server"));
}

#[test]
fn commands_that_want_every_descriptor_leave_the_file_tools_theirs() {
    let world = World::new();
    let mut lines: Vec<_> = (0..12)
        .map(|id| call_line(&id.to_string(), "shell", bash(wait_for("written"))))
        .collect();
    lines.push(call_line(
        "write",
        "write",
        json!({ "path": "written", "content": "" }),
    ));
    limited(&world, "-n 160", &lines).ok();
}

#[test]
fn with_little_address_space_calls_queue_and_do_not_crash() {
    let world = World::new();
    let lines: Vec<_> = (0..8)
        .map(|id| call_line(&id.to_string(), "shell", bash("sleep 0.1")))
        .collect();
    assert_eq!(
        limited(&world, &format!("-v {}", 16 << 20), &lines)
            .ok()
            .of_type("call.finished")
            .len(),
        8
    );
}

#[test]
fn a_process_keeps_its_version_of_a_plugin_that_is_updated() {
    let world = World::new();
    world.write("demo.wasm", DEMO.wasm());
    world.run(&["plugin", "install", "demo.wasm"]).ok();
    let mut batch = world.spawn(&BATCH);
    call_in(&mut batch, "read", json!({ "path": "demo.wasm" })).ok();

    world.write(
        "demo.wasm",
        Guest {
            version: "2.0",
            ..DEMO
        }
        .wasm(),
    );
    world.run(&["plugin", "update", "demo", "--yes"]).ok();

    assert_eq!(call_in(&mut batch, "demo_say", json!({})).ok(), "1.0");
    assert_eq!(world.call("demo_say", json!({})).ok(), "2.0");
}

#[test]
fn a_batch_and_an_mcp_server_stop_reading_while_their_calls_wait() {
    const MIB_SENT: usize = 200;
    let world = World::with_probe(&["write:."]);
    let line = |is_mcp: bool, id: usize, tool: &str, arguments: &str| match is_mcp {
        true => format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{tool}","arguments":{arguments}}}}}"#
        ),
        false => format!(r#"{{"id":"{id}","tool":"{tool}","arguments":{arguments}}}"#),
    };
    for args in [&BATCH[..], &["mcp"]] {
        let is_mcp = args == ["mcp"];
        let mut child = world
            .command(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let mut input = child.stdin.take().unwrap();
        if is_mcp {
            let client = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } });
            writeln!(
                input,
                "{}",
                json!({ "jsonrpc": "2.0", "id": "first", "method": "initialize", "params": client })
            )
            .unwrap();
        }
        writeln!(
            input,
            "{}",
            line(is_mcp, 0, "probe_sleep_edits", r#"{"ms":29000}"#)
        )
        .unwrap();
        let (sent, progress) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            // Blanks are quick to parse, and count as much as any other text.
            let arguments = format!(r#"{{"text":"x"{}}}"#, " ".repeat(1 << 20));
            for id in 1..=MIB_SENT {
                writeln!(input, "{}", line(is_mcp, id, "probe_echo", &arguments)).ok()?;
                sent.send(id).ok()?;
            }
            Some(())
        });
        let patience = |taken| {
            if taken < 60 {
                PATIENCE
            } else {
                std::time::Duration::from_secs(1)
            }
        };
        let mut taken = 0;
        while let Ok(id) = progress.recv_timeout(patience(taken)) {
            taken = id;
        }
        child.kill().unwrap();
        child.wait().unwrap();
        assert!((60..70).contains(&taken), "{args:?} took {taken} MiB");
    }
}

#[test]
fn a_stream_without_an_end_fails_the_run() {
    let comment = format!(": {}\n", "x".repeat(1 << 20));
    let cases = [
        ("x".repeat(1 << 20), "one event is over 16 MiB"),
        (comment + "data: {}\n\n", "the response is over 128 MiB"),
    ];
    for (piece, why) in cases {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut client, _) = listener.accept().unwrap();
            client.read_exact(&mut [0]).unwrap();
            client
                .write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
                .unwrap();
            while client.write_all(piece.as_bytes()).is_ok() {}
        });
        World::new()
            .run(&["run", "--model", MOCK, "--base-url", &url, "Go."])
            .fails(1, &[why]);
    }
}

#[test]
fn a_record_of_a_later_version_is_skipped_and_kept_unless_it_is_required() {
    let world = World::new();
    let server = calling(Vec::new());
    let id = ask(&world, MOCK, &server, &["Hello."]).ok().session();
    let log = session_folder(&world, &id).join("log.jsonl");
    let later = r#"{"time":1,"record":{"bookmark":{"tree":"abc"}}}"#;
    world.write(&log, format!("{}{later}\n", world.read(&log)));

    ask(&world, MOCK, &server, &["--resume", &id, "Again."]).ok();
    assert_each_extends_the_last(&server.requests());
    let fork = world.run(&["session", "fork", &id]).ok().stdout;
    assert_holds(
        &world.read(session_folder(&world, fork.trim()).join("log.jsonl")),
        &[later, "Again."],
    );

    let required = world
        .read(&log)
        .replace(r#"{"time":1,"#, r#"{"time":1,"required":true,"#);
    world.write(&log, &required);
    let ran = ask(&world, MOCK, &server, &["--resume", &id, "Again."])
        .fails(1, &["`bookmark`", "Upgrade"]);
    assert!(!ran.stderr.contains("delete") && world.read(&log) == required);
}
