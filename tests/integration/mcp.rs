//! `tidecell mcp` on stdio, and what both transports share.

mod over_http;

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::support::*;

const MAX_MESSAGE_BYTES: usize = 16 << 20;

fn request(id: u64, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

pub fn call(id: u64, tool: &str, arguments: Value) -> Value {
    request(
        id,
        "tools/call",
        json!({ "name": tool, "arguments": arguments }),
    )
}

fn echo(id: u64) -> Value {
    call(id, "probe_echo", json!({ "text": format!("echo {id}") }))
}

fn cancel(id: u64) -> Value {
    json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } })
}

/// A call that asks for progress under the token "mine".
fn chatter(id: u64, text: &str) -> Value {
    let mut message = call(id, "probe_chatter", json!({ "text": text }));
    message["params"]["_meta"] = json!({ "progressToken": "mine" });
    message
}

fn text_of(answer: &Value) -> &str {
    answer["result"]["content"][0]["text"]
        .as_str()
        .unwrap_or_else(|| panic!("no text in {answer}"))
}

pub fn connect(world: &World, flags: &[&str]) -> Live {
    let mut server = world.spawn(&[&["mcp"], flags].concat());
    let client = json!({ "name": "test", "version": "1" });
    let params =
        json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
    assert_eq!(
        ask(&mut server, request(0, "initialize", params))["result"]["serverInfo"]["name"],
        "tidecell"
    );
    server.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
    server
}

pub fn ask(server: &mut Live, message: Value) -> Value {
    server.send(&message);
    server.until(|line| line["id"] == message["id"])
}

pub fn tools(server: &mut Live) -> BTreeMap<String, Value> {
    let answer = ask(server, request(1, "tools/list", json!({})));
    let tools = answer["result"]["tools"].as_array().unwrap();
    tools
        .iter()
        .map(|tool| (tool["name"].as_str().unwrap().to_owned(), tool.clone()))
        .collect()
}

/// Waits until the audit log holds `count` lines for a tool with this value under `key`.
#[track_caller]
fn await_audit(world: &World, count: usize, tool: &str, key: &str, value: &str) {
    eventually(&format!("{count} of {tool} are {value}"), || {
        let log = world.read(world.state.join("mcp-audit.jsonl"));
        let lines = log.lines().filter_map(|line| line.parse::<Value>().ok());
        lines
            .filter(|line| line["tool"] == tool && line[key] == value)
            .count()
            == count
    });
}

#[test]
fn tools_are_listed_with_schemas_and_hints() {
    let world = World::with_probe(&[]);
    let tools = tools(&mut connect(&world, &[]));
    assert_eq!(tools["probe_echo"]["description"], "Returns its text.");
    assert_eq!(
        tools["probe_echo"]["inputSchema"]["required"],
        json!(["text"])
    );
    for (tool, only_reads) in [
        ("probe_echo", true),
        ("probe_sleep_edits", false),
        ("probe_sleep", false),
    ] {
        assert_eq!(
            tools[tool]["annotations"]["readOnlyHint"], only_reads,
            "{tool}"
        );
    }
}

#[test]
fn results_carry_text_images_and_structure() {
    let world = World::with_probe(&[]);
    let mut server = connect(&world, &[]);
    let content = json!([{ "type": "text", "text": "echo 1" }]);
    assert_eq!(
        ask(&mut server, echo(1))["result"],
        json!({ "content": content, "isError": false })
    );

    let answer = ask(&mut server, call(2, "probe_picture", json!({})));
    let image = &answer["result"]["content"][0];
    assert_eq!(
        (&image["type"], &image["mimeType"]),
        (&json!("image"), &json!("image/png"))
    );
    assert!(image["data"].as_str().unwrap().starts_with("iVBORw0KGgo"));

    for (id, text, structured) in [
        (3, r#"{"a":1}"#, json!({ "a": 1 })),
        (4, "[1]", json!({ "result": [1] })),
    ] {
        let answer = ask(&mut server, call(id, "probe_json", json!({ "text": text })));
        assert_eq!(answer["result"]["structuredContent"], structured);
        assert_eq!(text_of(&answer), text);
    }
}

#[test]
fn a_failed_call_is_a_result_and_an_unknown_tool_is_an_error() {
    let world = World::with_probe(&[]);
    let mut server = connect(&world, &[]);
    for (message, said) in [
        (
            call(1, "probe_fail", json!({ "text": "out of luck" })),
            "out of luck",
        ),
        (
            call(2, "probe_panic", json!({ "text": "a bug" })),
            "crashed",
        ),
        (call(3, "probe_echo", json!({})), "Invalid arguments"),
        (
            call(4, "probe_fs", json!({ "steps": [["read", "a.txt"]] })),
            "may not read",
        ),
    ] {
        let answer = ask(&mut server, message);
        assert!(
            answer["result"]["isError"] == true && text_of(&answer).contains(said),
            "{answer}"
        );
    }
    assert_eq!(
        ask(&mut server, call(5, "probe_missing", json!({})))["error"]["code"],
        -32602
    );
}

#[test]
fn progress_rises_and_goes_only_to_a_call_that_asks() {
    let world = World::with_probe(&[]);
    let mut server = connect(&world, &[]);
    ask(
        &mut server,
        call(1, "probe_chatter", json!({ "text": "unasked" })),
    );
    ask(&mut server, chatter(2, "working"));
    let lines = server.finish().ok().events();
    let reports: Vec<_> = lines
        .iter()
        .filter(|line| line["method"] == "notifications/progress")
        .map(|line| &line["params"])
        .collect();
    assert!(!reports.is_empty(), "{lines:#?}");
    assert!(
        reports
            .iter()
            .all(|report| report["progressToken"] == "mine"),
        "{reports:#?}"
    );
    assert_eq!(reports[0]["message"], "working");
    assert!(
        reports.is_sorted_by(|a, b| a["progress"].as_f64() < b["progress"].as_f64()),
        "{reports:#?}"
    );
}

#[test]
fn a_guests_stdout_never_touches_the_protocol() {
    let world = World::with_probe(&[]);
    let mut server = connect(&world, &[]);
    let forged = json!({ "jsonrpc": "2.0", "id": 99, "result": {} }).to_string();
    assert_eq!(
        text_of(&ask(
            &mut server,
            call(1, "probe_chatter", json!({ "text": forged }))
        )),
        forged
    );
    let ids: Value = server
        .finish()
        .ok()
        .events()
        .iter()
        .map(|line| line["id"].clone())
        .collect();
    assert_eq!(ids, json!([0, 1]));
}

#[test]
fn two_spinning_guests_let_a_neighbour_answer_and_can_be_cancelled() {
    let world = World::with_probe(&[]);
    let mut server = connect(&world, &[]);
    server.send(call(1, "probe_spin", json!({})));
    server.send(call(2, "probe_spin", json!({})));
    await_audit(&world, 2, "probe_spin", "type", "call.started");
    assert_eq!(text_of(&ask(&mut server, echo(3))), "echo 3");
    for id in 1..=2 {
        server.send(cancel(id as u64));
        await_audit(&world, id, "probe_spin", "status", "cancelled");
    }
    let ids: Value = server
        .finish()
        .ok()
        .events()
        .iter()
        .map(|line| line["id"].clone())
        .collect();
    assert_eq!(ids, json!([0, 3]), "a cancelled request gets no answer");
}

#[test]
fn five_thousand_pipelined_calls_get_one_answer_each() {
    const CALLS: u64 = 5_000;
    let world = World::with_probe(&[]);
    let mut server = connect(&world, &[]);
    (1..=CALLS).for_each(|id| server.send(echo(id)));
    let mut answers = Vec::new();
    server.until(|line| {
        answers.push((line["id"].as_u64().unwrap(), text_of(line).to_owned()));
        answers.len() as u64 == CALLS
    });
    answers.sort();
    assert!(
        answers
            .into_iter()
            .eq((1..=CALLS).map(|id| (id, format!("echo {id}"))))
    );
    assert_eq!(server.finish().ok().events().len() as u64, CALLS + 1);
}

#[test]
fn a_malformed_or_oversized_message_gets_an_error_and_the_server_lives() {
    let world = World::with_probe(&[]);
    let mut server = connect(&world, &[]);
    for (message, id, code) in [
        ("{oops".to_owned(), Value::Null, -32700),
        ("[]".to_owned(), Value::Null, -32600),
        (json!({ "id": 1 }).to_string(), json!(1), -32600),
        (
            request(2, "unknown", json!({})).to_string(),
            json!(2),
            -32601,
        ),
        (
            request(3, "tools/call", json!({ "name": 7 })).to_string(),
            json!(3),
            -32602,
        ),
        (
            " ".repeat(MAX_MESSAGE_BYTES) + &echo(4).to_string(),
            Value::Null,
            -32600,
        ),
    ] {
        server.send(message);
        let answer = server.until(|_| true);
        assert_eq!(
            (&answer["id"], &answer["error"]["code"]),
            (&id, &json!(code)),
            "{answer}"
        );
    }
    server.send(echo(5));
    assert_eq!(text_of(&server.until(|_| true)), "echo 5");
}

#[test]
fn the_list_follows_installs_and_removals() {
    let world = World::new();
    let mut server = connect(&world, &[]);
    assert!(tools(&mut server).is_empty());
    world.run(&["plugin", "install", KINDS]).ok();
    server.until(|line| line["method"] == "notifications/tools/list_changed");
    assert!(tools(&mut server).contains_key("kinds_greet"));
    assert_eq!(
        text_of(&ask(
            &mut server,
            call(2, "kinds_greet", json!({ "name": "you" }))
        )),
        "Hello, you"
    );
    world.run(&["plugin", "remove", "kinds"]).ok();
    assert!(tools(&mut server).is_empty());
}

#[test]
fn a_revoked_grant_is_gone_by_the_next_call() {
    let world = World::with_probe(&["read:."]);
    world.write("a.txt", "contents");
    let mut server = connect(&world, &[]);
    let mut read = |id| {
        ask(
            &mut server,
            call(id, "probe_fs", json!({ "steps": [["read", "a.txt"]] })),
        )
    };
    assert_eq!(text_of(&read(1)), "contents");
    world.run(&["plugin", "revoke", "probe", "read:."]).ok();
    assert!(text_of(&read(2)).contains("may not read"));
}

#[test]
fn a_change_of_plugins_keeps_background_commands_and_the_order_of_edits() {
    let world = World::with_probe(&["write:."]);
    let mut server = connect(&world, &["--builtin"]);
    let (command, marker) = endless_family();
    ask(
        &mut server,
        call(
            1,
            "shell",
            json!({ "command": command, "background": true }),
        ),
    );
    eventually("the command runs", || is_running(&marker));
    server.send(call(2, "probe_sleep_edits", json!({ "ms": 25_000 })));
    await_audit(&world, 1, "probe_sleep_edits", "type", "call.started");

    world.run(&["plugin", "install", KINDS]).ok();
    server.send(call(3, "kinds_greet", json!({ "name": "you" })));
    ask(&mut server, request(4, "tools/list", json!({})));
    server.send(cancel(2));
    server.until(|line| line["id"] == 3);

    let log = world.read(world.state.join("mcp-audit.jsonl"));
    assert!(
        log.rfind("probe_sleep_edits") < log.rfind("kinds_greet"),
        "{log}"
    );
    assert!(is_running(&marker));
    server.finish().ok();
    eventually("the command is gone", || !is_running(&marker));
}

#[test]
fn removing_a_plugin_that_a_flag_names_leaves_the_others_served() {
    let world = World::with_probe(&[]);
    world.run(&["plugin", "install", KINDS]).ok();
    let mut server = connect(&world, &["--allow", "kinds=read:."]);
    world.run(&["plugin", "remove", "kinds"]).ok();
    assert_eq!(text_of(&ask(&mut server, echo(2))), "echo 2");
    assert!(!tools(&mut server).contains_key("kinds_greet"));
}

#[test]
fn a_slow_call_is_answered_after_the_end_of_input() {
    let world = World::with_probe(&[]);
    let mut server = connect(&world, &[]);
    // Longer than the SDK waits by itself.
    server.send(call(1, "probe_sleep", json!({ "ms": 6_000 })));
    assert_eq!(text_of(&server.finish().ok().events()[1]), "slept");
}

#[test]
fn a_signal_stops_the_server_while_its_client_does_not_read() {
    let world = World::with_probe(&[]);
    let mut server = connect(&world, &[]);
    server.send(call(1, "probe_big", json!({ "bytes": 500_000 })));
    await_audit(&world, 1, "probe_big", "status", "ok");
    server.signal(rustix::process::Signal::TERM);
    eventually("the server exits", || {
        server.child.try_wait().unwrap().is_some()
    });
    assert_eq!(server.child.wait().unwrap().code(), Some(130));
}

#[test]
fn built_in_tools_are_served_only_on_request() {
    let world = World::new();
    world.write("a.txt", "contents");
    let read = || call(2, "read", json!({ "path": "a.txt" }));
    assert_eq!(
        ask(&mut connect(&world, &[]), read())["error"]["code"],
        -32602
    );
    let mut server = connect(&world, &["--builtin"]);
    let tools = tools(&mut server);
    assert!(
        tools.contains_key("shell") && !tools.contains_key("job"),
        "{:?}",
        tools.keys()
    );
    assert!(text_of(&ask(&mut server, read())).contains("contents"));
}

#[test]
fn the_audit_log_holds_calls_and_denials_but_no_text() {
    let world = World::with_probe(&[]);
    let log = world.outside.join("logs/audit.jsonl");
    // The second server appends to what the first wrote.
    for message in [
        call(1, "probe_echo", json!({ "text": "private" })),
        call(1, "probe_fs", json!({ "steps": [["read", "a"]] })),
    ] {
        ask(
            &mut connect(&world, &["--audit-log", log.to_str().unwrap()]),
            message,
        );
    }
    let text = world.read(&log);
    assert!(!text.contains("private"), "{text}");
    let lines: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
    let digest = format!("{:x}", Sha256::digest(std::fs::read(PROBE).unwrap()));
    assert!(
        lines
            .iter()
            .all(|line| line["plugin"] == "probe" && line["sha256"] == digest),
        "{text}"
    );
    let brief = |line: &Value| {
        json!([
            line["type"],
            line["tool"],
            line["status"],
            line["denial"]["grant"]
        ])
    };
    assert_eq!(
        lines.iter().map(brief).collect::<Value>(),
        json!([
            ["call.started", "probe_echo", null, null],
            ["call.finished", "probe_echo", "ok", null],
            ["call.started", "probe_fs", null, null],
            ["call.denied", "probe_fs", null, "read:."],
            ["call.finished", "probe_fs", "denied", null],
        ])
    );
}

#[test]
fn a_scripts_calls_are_audited_too() {
    let world = World::with_probe(&[]);
    let mut server = connect(&world, &["--builtin"]);
    ask(
        &mut server,
        call(
            1,
            "code",
            json!({ "source": "await tools.probe_fs({steps: [['read', 'a']]})" }),
        ),
    );
    await_audit(&world, 1, "probe_fs", "type", "call.denied");
    await_audit(&world, 3, "probe_fs", "call", "1.1");
}

#[test]
fn the_server_does_not_start_without_its_audit_log() {
    World::new()
        .run(&["mcp", "--audit-log", "."])
        .fails(1, &["--audit-log"]);
}

#[test]
fn no_call_runs_without_its_line_in_the_audit_log() {
    let world = World::new();
    let mut server = connect(&world, &["--builtin", "--audit-log", "/dev/full"]);
    for id in 1..10 {
        let answer = ask(
            &mut server,
            call(id, "write", json!({ "path": "file", "content": "x" })),
        );
        assert_holds(answer["error"]["message"].as_str().unwrap(), &["audit log"]);
    }
    server.finish().ok();
    assert!(!world.work.join("file").exists());
}

#[test]
fn a_signal_logs_the_end_of_every_open_call_after_a_torn_line() {
    let world = World::with_probe(&[]);
    world.write(world.state.join("mcp-audit.jsonl"), r#"{"time":17"#);
    let mut server = connect(&world, &[]);
    (1..=20).for_each(|id| server.send(call(id, "probe_sleep", json!({ "ms": 100_000 }))));
    await_audit(&world, 20, "probe_sleep", "type", "call.started");
    server.signal(rustix::process::Signal::TERM);
    assert_eq!(server.finish().code, Some(130));
    await_audit(&world, 20, "probe_sleep", "status", "cancelled");
}
