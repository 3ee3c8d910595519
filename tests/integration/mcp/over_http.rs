//! `tidecell mcp --http`. No test here initialises, as no request may depend on an earlier one.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Child;

use super::{MAX_MESSAGE_BYTES, await_audit, call, chatter, echo, request, text_of};
use crate::support::*;

/// A server on a free port. It is killed on drop.
struct Replica {
    child: Child,
    address: String,
    token: String,
}

#[derive(Debug)]
struct Response {
    status: u16,
    body: String,
}

impl Replica {
    fn start(world: &World, flags: &[&str]) -> Self {
        let log = tempfile::NamedTempFile::new_in(&world.root).unwrap();
        let mut command = world.command(&[&["mcp", "--http", "0"], flags].concat());
        let child = command
            .stderr(File::create(log.path()).unwrap())
            .spawn()
            .unwrap();
        let mut replica = Self {
            child,
            address: String::new(),
            token: String::new(),
        };
        eventually("the server listens", || {
            world.read(log.path()).contains("/mcp\n")
        });
        let said = world.read(log.path());
        let between =
            |start: &str, end: &str| Some(said.split_once(start)?.1.split_once(end)?.0.to_owned());
        replica.address = between("http://", "/mcp").unwrap();
        replica.token = between("bearer token is ", "\n").unwrap_or_default();
        replica
    }

    /// `changes` replace headers, and an empty value leaves one out. HTTP/1.0 keeps the answer from
    /// being chunked.
    fn send(&self, changes: &[(&str, &str)], body: &str) -> TcpStream {
        let bearer = format!("Bearer {}", self.token);
        let length = body.len().to_string();
        let mut headers = BTreeMap::from([
            ("host", self.address.as_str()),
            ("authorization", bearer.as_str()),
            ("accept", "application/json, text/event-stream"),
            ("content-type", "application/json"),
            ("content-length", length.as_str()),
        ]);
        headers.extend(changes.iter().copied());
        headers.retain(|_, value| !value.is_empty());
        let lines: Vec<_> = headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        // A refusal may come, and end the connection, before all of the body is sent.
        let _ = stream
            .write_all(format!("POST /mcp HTTP/1.0\r\n{}\r\n{body}", lines.concat()).as_bytes());
        stream
    }

    fn post(&self, changes: &[(&str, &str)], body: &str) -> Response {
        let mut bytes = Vec::new();
        let ended = self.send(changes, body).read_to_end(&mut bytes);
        let text = String::from_utf8(bytes).unwrap();
        let (head, body) = text
            .split_once("\r\n\r\n")
            .unwrap_or_else(|| panic!("{ended:?} after {text:?}"));
        Response {
            status: head.split(' ').nth(1).unwrap().parse().unwrap(),
            body: body.into(),
        }
    }

    /// Every message of the answer's stream. The last is the response.
    fn messages(&self, message: Value) -> Vec<Value> {
        let response = self.post(&[], &message.to_string());
        assert_eq!(response.status, 200, "{response:?}");
        response
            .body
            .lines()
            .filter_map(|line| line.strip_prefix("data: "))
            .map(|json| json.parse().unwrap())
            .collect()
    }

    fn ask(&self, message: Value) -> Value {
        self.messages(message).pop().unwrap()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

#[test]
fn a_call_streams_its_progress_and_then_its_result() {
    let world = World::with_probe(&[]);
    let replica = Replica::start(&world, &[]);
    let messages = replica.messages(chatter(1, "working"));
    assert_eq!(messages[0]["params"]["progressToken"], "mine");
    assert_eq!(text_of(messages.last().unwrap()), "working");
    assert_eq!(
        replica.ask(call(2, "probe_fail", json!({ "text": "no" })))["result"]["isError"],
        true
    );
    assert_eq!(
        replica.ask(call(3, "probe_picture", json!({})))["result"]["content"][0]["type"],
        "image"
    );
}

#[test]
fn it_listens_on_loopback_and_requires_its_token() {
    let world = World::with_probe(&[]);
    let replica = Replica::start(&world, &[]);
    let another = Replica::start(&world, &[]);
    assert!(
        replica.address.starts_with("127.0.0.1:"),
        "{}",
        replica.address
    );
    for header in [
        "",
        "Bearer",
        &format!("Bearer {}", another.token),
        &format!("Basic {}", replica.token),
    ] {
        assert_eq!(
            replica
                .post(&[("authorization", header)], &echo(1).to_string())
                .status,
            401,
            "{header}"
        );
    }
    assert_eq!(world.read(world.state.join("mcp-audit.jsonl")), "");
    assert_eq!(text_of(&replica.ask(echo(1))), "echo 1");
}

#[test]
fn replicas_share_a_token_and_follow_installs() {
    let mut world = World::new();
    world.set("TIDECELL_MCP_TOKEN", "shared");
    let mut replicas = [Replica::start(&world, &[]), Replica::start(&world, &[])];
    for replica in &mut replicas {
        assert_eq!(replica.token, "", "a token that was given is not printed");
        replica.token = "shared".into();
        assert_eq!(
            replica.ask(request(1, "tools/list", json!({})))["result"]["tools"],
            json!([])
        );
    }
    world.run(&["plugin", "install", PROBE]).ok();
    for replica in &replicas {
        assert_eq!(text_of(&replica.ask(echo(1))), "echo 1");
    }
    await_audit(&world, 2, "probe_echo", "status", "ok");
}

#[test]
fn a_foreign_origin_or_host_is_refused() {
    let world = World::with_probe(&[]);
    let replica = Replica::start(&world, &["--allow-origin", "https://app.example"]);
    let own = format!("http://{}", replica.address);
    for (header, value, status) in [
        ("origin", "https://other.example", 403),
        ("origin", "null", 403),
        ("host", "other.example", 403),
        ("origin", "https://app.example", 200),
        ("origin", own.as_str(), 200),
    ] {
        assert_eq!(
            replica
                .post(&[(header, value)], &echo(1).to_string())
                .status,
            status,
            "{header}: {value}"
        );
    }
}

#[test]
fn a_malformed_or_oversized_request_gets_an_error_and_the_server_lives() {
    let world = World::with_probe(&[]);
    let replica = Replica::start(&world, &[]);
    for (body, code) in [("{oops", -32700), (r#"{"id": 1}"#, -32600)] {
        let response = replica.post(&[], body);
        assert_eq!(response.status, 400);
        assert_eq!(
            response.body.parse::<Value>().unwrap()["error"]["code"],
            code
        );
    }
    assert_eq!(
        replica.post(&[], &" ".repeat(MAX_MESSAGE_BYTES + 1)).status,
        413
    );
    assert_eq!(text_of(&replica.ask(echo(1))), "echo 1");
}

#[test]
fn spinning_guests_let_another_client_through_and_end_with_their_connections() {
    let world = World::with_probe(&[]);
    let replica = Replica::start(&world, &[]);
    let spin = call(1, "probe_spin", json!({})).to_string();
    let clients = [replica.send(&[], &spin), replica.send(&[], &spin)];
    await_audit(&world, 2, "probe_spin", "type", "call.started");
    assert_eq!(text_of(&replica.ask(echo(1))), "echo 1");
    drop(clients);
    await_audit(&world, 2, "probe_spin", "status", "cancelled");
}

#[test]
fn a_request_whose_body_never_ends_is_given_up() {
    let replica = Replica::start(&World::new(), &[]);
    assert_eq!(replica.post(&[("content-length", "1000")], "{").status, 408);
}
