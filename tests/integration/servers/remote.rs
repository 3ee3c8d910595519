//! Servers on streamable HTTP. The conformance suite in `tests/peers` covers the sign-in.

use super::*;

fn remote() -> Server {
    Server::new(|request| {
        if request.method != "POST" {
            return Answer::new(405, "");
        }
        let message = request.json();
        let result = match message["method"].as_str().unwrap() {
            "initialize" => json!({
                "protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": { "name": "far", "version": "2" },
            }),
            "tools/list" => json!({ "tools": [
                { "name": "who", "inputSchema": { "type": "object" }, "annotations": { "readOnlyHint": true } },
            ] }),
            "tools/call" if message["params"]["arguments"]["wide"].is_string() => {
                let result =
                    json!({ "content": [], "structuredContent": { "a": vec![0; 600_000] } });
                let answer = json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
                if message["params"]["arguments"]["wide"] == "stream" {
                    return sse(&[answer]);
                }
                result
            }
            "tools/call" => {
                json!({ "content": [{ "type": "text", "text": request.headers["x-key"] }] })
            }
            _ => return Answer::new(202, ""),
        };
        let answer = json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
        Answer::new(200, answer.to_string()).header("content-type", "application/json")
    })
}

#[test]
fn its_headers_are_sent_and_shown_nowhere() {
    let mut world = World::new();
    let server = remote();
    world.set("TEAM", "tools");
    let headers = [
        "--header",
        "X-Key: precious-0123456789",
        "--header",
        "X-Team: the ${TEAM}",
    ];
    world
        .run(
            &[
                &["plugin", "add", "far", "--url", &server.origin],
                &headers[..],
            ]
            .concat(),
        )
        .ok();
    let echoed = world.call("far_who", json!({})).ok();
    let sent = server
        .requests()
        .into_iter()
        .rfind(|request| request.body.contains("tools/call"))
        .unwrap()
        .headers;
    assert_eq!(
        (&*sent["x-key"], &*sent["x-team"]),
        ("precious-0123456789", "the tools")
    );
    let shown = world.run(&["plugin", "show", "--json", "far"]).ok().stdout;
    assert!(
        !(echoed + &shown + &world.read(world.state.join("plugins/far.json"))).contains("precious")
    );

    world.run(&["plugin", "remove", "far"]).ok();
    assert!(
        !world
            .read(world.state.join("credentials.json"))
            .contains("precious")
    );
}

#[test]
fn one_that_is_down_says_so_without_its_key() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp?key=precious", port.local_addr().unwrap());
    std::thread::spawn(move || port.incoming().for_each(drop));
    let ran = World::new()
        .run(&["plugin", "add", "far", "--url", &url])
        .fails(1, &["onnection"]);
    assert!(
        !ran.stderr.contains("precious") && !ran.stderr.contains("Transport"),
        "{ran:?}"
    );
}

#[test]
fn a_read_only_run_has_no_remote_server() {
    let world = World::new();
    let server = remote();
    world
        .run(&[
            "plugin",
            "add",
            "far",
            "--url",
            &server.origin,
            "--header",
            "X-Key: a",
        ])
        .ok();
    let asked = server.requests().len();
    assert!(
        !world
            .run(&["tools", "--read-only"])
            .ok()
            .stdout
            .contains("far_who")
    );
    world
        .call_with(&["--read-only"], "far_who", json!({}))
        .is("error", &["read-only"]);
    assert_eq!(server.requests().len(), asked);
}

#[test]
fn an_answer_of_very_many_values_is_refused_in_either_form() {
    let world = World::new();
    let server = remote();
    world
        .run(&["plugin", "add", "far", "--url", &server.origin])
        .ok();
    for form in ["json", "stream"] {
        world
            .call("far_who", json!({ "wide": form }))
            .is("error", &["over 500000 values"]);
    }
}
