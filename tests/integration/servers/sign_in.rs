//! OAuth with a remote server whose clients have secrets, and whose refresh tokens work once.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

fn answer(body: Value) -> Answer {
    Answer::new(200, body.to_string()).header("content-type", "application/json")
}

fn fields(query: &str) -> HashMap<String, String> {
    url::form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .collect()
}

/// Each of its access tokens has expired already, so that every request renews it.
fn guarded() -> Server {
    let issued = Mutex::new(0);
    Server::new(move |request| {
        let origin = format!("http://{}", request.headers["host"]);
        let login = request.headers.get("authorization");
        match &*request.path {
            "/.well-known/oauth-authorization-server" => answer(json!({
                "issuer": origin,
                "authorization_endpoint": format!("{origin}/authorize"),
                "token_endpoint": format!("{origin}/token"),
                "registration_endpoint": format!("{origin}/register"),
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
            })),
            "/register" => answer(
                json!({ "client_id": "id", "client_secret": "pearl", "redirect_uris": request.json()["redirect_uris"] }),
            ),
            "/token" => {
                let given = fields(&request.body);
                let has_secret =
                    login == Some(&format!("Basic {}", BASE64_STANDARD.encode("id:pearl")));
                // Long enough for two processes to meet here.
                std::thread::sleep(std::time::Duration::from_millis(200));
                let mut issued = issued.lock().unwrap();
                let is_current = given
                    .get("refresh_token")
                    .is_none_or(|token| *token == format!("r{issued}"));
                if !has_secret || !is_current {
                    return Answer::new(400, r#"{"error": "invalid_grant"}"#);
                }
                *issued += 1;
                answer(
                    json!({ "access_token": "a", "token_type": "bearer", "expires_in": 0, "refresh_token": format!("r{issued}") }),
                )
            }
            "/mcp" if login.is_none() => Answer::new(401, "").header("www-authenticate", "Bearer"),
            "/mcp" if request.method == "POST" => {
                let message = request.json();
                let result = match message["method"].as_str().unwrap() {
                    "initialize" => {
                        json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": { "name": "far", "version": "2" } })
                    }
                    "tools/list" => json!({ "tools": [{ "name": "who", "inputSchema": {} }] }),
                    "tools/call" => json!({ "content": [{ "type": "text", "text": "you" }] }),
                    _ => return Answer::new(202, ""),
                };
                answer(json!({ "jsonrpc": "2.0", "id": message["id"], "result": result }))
            }
            "/mcp" => Answer::new(405, ""),
            _ => Answer::new(404, ""),
        }
    })
}

/// Plays the browser, and gives the address that it was sent back to.
fn sign_in(world: &World, args: &[&str]) -> String {
    let mut command = world.command(args);
    command
        .arg("--no-browser")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let page = said.find(|line| line.contains("/authorize?")).unwrap();
    let query = fields(page.split_once('?').unwrap().1);
    let address = format!("{}?code=c&state={}", query["redirect_uri"], query["state"]);
    writeln!(child.stdin.as_mut().unwrap(), "{address}").unwrap();
    let rest: Vec<_> = said.collect();
    assert!(child.wait().unwrap().success(), "{rest:?}");
    address
}

#[test]
fn a_sign_in_keeps_its_secret_and_its_port_and_renews_in_turns() {
    let world = World::new();
    let server = guarded();
    let url = format!("{}/mcp", server.origin);
    let port = free_port().to_string();
    sign_in(
        &world,
        &[
            "plugin",
            "add",
            "far",
            "--url",
            &url,
            "--callback-port",
            &port,
        ],
    );
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(world.call("far_who", json!({})).ok(), "you"));
        }
    });
    assert!(
        server
            .requests()
            .iter()
            .any(|request| request.body.contains("refresh_token=r2"))
    );
    assert_holds(&sign_in(&world, &["login", "far"]), &[&format!(":{port}/")]);
}
