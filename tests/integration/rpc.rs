//! `tidecell rpc`, as a client in another language sees it. `tests/packages` tests the libraries.

use serde_json::{Value, json};

use crate::support::*;

fn reply_to(server: &mut Live, request: Value) -> Value {
    server.send(&request);
    server.until(|line| line["id"] == request["id"])
}

fn shell(id: &str, command: &str) -> Value {
    json!({ "id": id, "type": "call", "tool": "shell", "arguments": bash(command), "events": true })
}

#[test]
fn a_bad_line_fails_alone() {
    let world = World::new();
    let mut server = world.spawn(&["rpc"]);
    for (line, id) in [
        ("not JSON", Value::Null),
        (r#"{"type": "tools"}"#, Value::Null),
        (r#"{"id": "cut", "type": "to"#, json!("cut")),
    ] {
        server.send(line);
        assert_eq!(server.until(|it| it["kind"] == "usage")["id"], id);
    }
    for (request, said) in [
        (json!({ "id": "a", "type": "dance" }), "unknown variant"),
        (
            json!({ "id": "b", "type": "run", "max_turn": 1 }),
            "max_turn",
        ),
        (json!({ "id": "c", "type": "run" }), "prompt is empty"),
        (
            json!({ "id": "d", "type": "allow", "grant": "nett:x" }),
            "nett",
        ),
        (
            json!({ "id": "e", "type": "send", "run": "c", "text": "hi" }),
            "has ended",
        ),
    ] {
        let reply = reply_to(&mut server, request);
        assert_eq!(reply["kind"], "usage");
        assert_holds(reply["message"].as_str().unwrap(), &[said]);
    }
    let version = reply_to(&mut server, json!({ "id": "a", "type": "version" }));
    assert_eq!(version["value"], env!("CARGO_PKG_VERSION"));
    server.finish().ok();
}

#[test]
fn an_open_id_is_refused_and_its_call_goes_on() {
    let world = World::new();
    let mut server = world.spawn(&["rpc"]);
    server.send(shell("a", &format!("{}; echo first", wait_for("go"))));
    server.send(shell("a", "echo second"));
    assert_eq!(
        server.until(|line| line["type"] == "error")["kind"],
        "usage"
    );
    world.write("go", "");
    let result = server.until(|line| line["type"] == "result");
    assert_eq!(result["value"]["content"][0]["text"], "first\n");
}

#[test]
fn the_end_of_its_input_stops_calls_and_runs() {
    let world = World::new();
    let (family, marker) = endless_family();
    let model = scripted(
        &world,
        &[json!({ "calls": [call_line("a", "shell", bash(&family))] })],
    );
    let mut server = world.spawn(&["rpc"]);
    for request in [
        shell("call", &family),
        json!({ "id": "run", "type": "run", "prompt": "Go", "model": model }),
    ] {
        server.send(&request);
        server.until(|line| line["id"] == request["id"] && line["event"]["type"] == "call.output");
    }
    server.finish().ok();
    assert!(!is_running(&marker));
}
