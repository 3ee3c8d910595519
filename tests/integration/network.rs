//! Where a guest's requests may go, and where a secret may not.

use crate::support::*;

const SECRET: &str = "hunter2-real-value";
const STAND_IN: &str = "tidecell-stand-in-TOKEN-0";

fn saying(text: &'static str) -> Server {
    Server::new(move |_| Answer::new(200, text))
}

fn redirecting(to: &str) -> Server {
    let to = to.to_owned();
    Server::new(move |_| Answer::new(302, "").header("location", &to))
}

fn net(server: &Server) -> String {
    format!("net:{}", server.origin)
}

fn fetch(world: &World, grants: &[&str], url: &str) -> Finished {
    let flags: Vec<_> = grants.iter().flat_map(|grant| ["--allow", grant]).collect();
    world.call_with(&flags, "fetch", json!({ "url": url }))
}

/// The probe has the secret TOKEN for `api`, and may also reach `other`.
fn with_secret(api: &Server, other: &Server) -> World {
    let mut world = World::with_probe(&[&net(api), &net(other)]);
    world.set("TOKEN", SECRET);
    world.config(&format!(
        r#"plugins.probe.allow = ["{}"]"#,
        api.origin.replace("http://", "secret:TOKEN@")
    ));
    world
}

fn reversed(text: &str) -> String {
    text.chars().rev().collect()
}

#[test]
fn only_its_exact_origin_reaches_a_loopback_server() {
    let server = saying("hello");
    let other = saying("other");
    let world = World::with_probe(&["net:*", &net(&other)]);
    let near_misses = [
        net(&server).replace("http:", "https:"),
        net(&server).replace("127.0.0.1", "localhost"),
    ];
    let flags = near_misses.map(|grant| format!("--allow=probe={grant}"));
    let get = json!({ "url": server.origin });
    let denied = world
        .call_with(&[&flags[0], &flags[1]], "probe_http", get.clone())
        .is("denied", &[]);
    assert_eq!(
        denied.grants,
        [Some(format!("net:GET,HEAD@{}", server.origin))]
    );
    assert!(server.requests().is_empty());

    let (_, advice) = denied.text.split_once("--allow ").unwrap();
    assert_eq!(
        world
            .call_with(&["--allow", advice], "probe_http", get)
            .ok(),
        "200 hello"
    );
    world
        .run(&["tools", "--allow", "net:127.0.0.1"])
        .fails(2, &["exact origin"]);
}

#[test]
fn every_hop_of_a_redirect_is_checked() {
    let target = saying("arrived");
    let start = redirecting(&target.origin);
    let world = World::with_probe(&[&net(&start)]);
    assert_eq!(
        world
            .call("probe_http", json!({ "url": start.origin }))
            .ok(),
        "302 "
    );
    let denied = fetch(&world, &[&net(&start)], &start.origin).is("denied", &[]);
    assert_eq!(
        denied.grants,
        [Some(format!("net:GET,HEAD@{}", target.origin))]
    );
    assert!(target.requests().is_empty());
    assert_eq!(
        fetch(&world, &[&net(&start), &net(&target)], &start.origin).ok(),
        "arrived"
    );
}

#[test]
fn a_redirect_neither_loops_nor_leads_to_a_file() {
    let world = World::new();
    let file = format!("file://{}", world.write("notes", "text").display());
    for (to, why) in [("/again", "10 redirects"), (&*file, "only http and https")] {
        let server = redirecting(to);
        fetch(&world, &[&net(&server)], &server.origin).is("error", &[why]);
    }
}

#[test]
fn a_tool_that_reads_may_get_but_not_post() {
    let server = saying("hello");
    let world = World::with_probe(&[&net(&server)]);
    let post = json!({ "url": server.origin, "body": "data" });
    assert_eq!(
        world
            .call("probe_http_reads", post.clone())
            .is("denied", &["POST", "only reads"])
            .grants,
        [None]
    );
    world
        .call("probe_http_reads", json!({ "url": server.origin }))
        .ok();
    world.call("probe_http", post).ok();
    let seen: Vec<_> = server
        .requests()
        .iter()
        .map(|request| format!("{} {}", request.method, request.body))
        .collect();
    assert_eq!(seen, ["GET ", "POST data"]);
}

#[test]
fn fetch_gives_readable_text() {
    let page = "<html><head><style>p{color:red}</style><script>alert(1)</script></\
                head><body><h1>Tides</h1><p>Ebb &amp; flow</p></body></html>";
    let server = Server::new(move |request| match &*request.path {
        "/page" => Answer::new(200, page).header("content-type", "text/html"),
        "/latin" => {
            Answer::new(200, *b"caf\xe9").header("content-type", "text/plain; charset=iso-8859-1")
        }
        "/binary" => Answer::new(200, "\0\0").header("content-type", "application/zip"),
        _ => Answer::new(404, "no such page"),
    });
    let world = World::new();
    let get = |path: &str| {
        fetch(
            &world,
            &[&net(&server)],
            &format!("{}{path}", server.origin),
        )
    };
    assert_eq!(get("/page").ok(), "# Tides\n\nEbb & flow\n");
    assert_eq!(get("/latin").ok(), "café");
    assert_eq!(
        get("/binary").ok(),
        "[binary content of type application/zip]"
    );
    get("/gone").is("error", &["HTTP 404", "no such page"]);
}

#[test]
fn the_users_proxy_carries_granted_requests_only() {
    let server = saying("direct");
    let proxy = saying("proxied");
    // Loopback is never proxied. This spelling is, and without a proxy it still leads to the same
    // server.
    let url = server.origin.replace("127.0.0.1", "0.0.0.0");
    let secure = url.replace("http:", "https:");
    let mut world = World::new();
    world.set("http_proxy", &proxy.origin);
    world.set("HTTPS_PROXY", &proxy.origin);
    fetch(&world, &[], &url).is("denied", &[]);
    assert_eq!(
        fetch(&world, &[&net(&server)], &server.origin).ok(),
        "direct"
    );
    assert_eq!(
        fetch(&world, &[&format!("net:{url}")], &url).ok(),
        "proxied"
    );
    // This proxy speaks no TLS.
    fetch(&world, &[&format!("net:{secure}")], &secure).is("error", &[]);
    world.set("no_proxy", "0.0.0.0");
    assert_eq!(fetch(&world, &[&format!("net:{url}")], &url).ok(), "direct");

    let seen: Vec<_> = proxy
        .requests()
        .iter()
        .map(|request| format!("{} {}", request.method, request.path))
        .collect();
    assert_eq!(
        seen,
        [format!("GET {url}/"), url.replace("http://", "CONNECT ")]
    );
}

#[test]
fn a_raw_socket_is_refused_even_to_a_granted_origin() {
    let server = saying("hello");
    let world = World::with_probe(&[&net(&server)]);
    let denied = world.call(
        "probe_socket",
        json!({ "text": server.origin.replace("http://", "") }),
    );
    assert_eq!(
        denied
            .is("denied", &["raw sockets are never allowed"])
            .grants,
        [None]
    );
}

#[test]
fn a_guest_sees_a_stand_in_even_with_an_env_grant() {
    let world = with_secret(&saying("api"), &saying("other"));
    for flags in [&[][..], &["--allow", "probe=env:TOKEN"]] {
        assert_eq!(
            reversed(
                &world
                    .call_with(flags, "probe_variable", json!({ "text": "TOKEN" }))
                    .ok()
            ),
            STAND_IN
        );
    }
    world
        .run(&["tools", "--allow", "secret:UNSET@localhost"])
        .fails(2, &["set UNSET first"]);
}

#[test]
fn a_secret_goes_only_into_headers_to_its_own_host() {
    let other = saying("other");
    let api = redirecting(&other.origin);
    let world = with_secret(&api, &other);
    for server in [&api, &other] {
        let url = format!("{}/{STAND_IN}?key={STAND_IN}", server.origin);
        world
            .call(
                "probe_http",
                json!({ "url": url, "body": STAND_IN, "headers": { "authorization": "TOKEN" } }),
            )
            .ok();
    }
    for (server, header) in [(&api, SECRET), (&other, STAND_IN)] {
        let seen: Vec<_> = server
            .requests()
            .into_iter()
            .map(|request| {
                [
                    request.headers["authorization"].clone(),
                    request.path,
                    request.body,
                ]
            })
            .collect();
        assert_eq!(
            seen,
            [[header, &format!("/{STAND_IN}?key={STAND_IN}"), STAND_IN]]
        );
    }
}

#[test]
fn an_echoed_secret_never_reaches_the_guest() {
    let api = Server::new(|request| {
        let echo = Answer::new(200, request.headers["authorization"].clone());
        if request.path == "/packed" {
            echo.header("content-encoding", "gzip")
        } else {
            echo
        }
    });
    let world = with_secret(&api, &saying("other"));
    let get = |path: &str| {
        let url = format!("{}{path}", api.origin);
        world.call(
            "probe_http",
            json!({ "url": url, "headers": { "authorization": "TOKEN" }, "reversed": true }),
        )
    };
    assert_eq!(reversed(&get("/").ok()), format!("200 {STAND_IN}"));
    assert_eq!(api.requests()[0].headers["authorization"], SECRET);
    get("/packed").is("error", &["compressed"]);
}

/// Runs an agent whose model makes one call. The secret must show only as its stand-in.
#[track_caller]
fn assert_a_run_hides_the_secret(file: &str, tool: &'static str, arguments: Value) {
    let world = with_secret(&saying("api"), &saying("other"));
    world.write(file, format!("key: {SECRET}\n"));
    let model = Server::new(move |request| match request.body.contains("only-call") {
        true => request.reply("Done.", &[]),
        false => request.reply("", &[("only-call", tool, arguments.clone())]),
    });
    let run = [
        "run",
        "Go.",
        "--json",
        "--blocking",
        "--unconfined",
        "--model",
        "compatible/mock",
        "--base-url",
    ];
    let ran = world
        .run(&[&run[..], &[model.base_url().as_str()]].concat())
        .ok();
    let log = world.read(
        world
            .state
            .join("sessions")
            .join(ran.session())
            .join("log.jsonl"),
    );
    let requests: String = model
        .requests()
        .into_iter()
        .map(|request| request.body)
        .collect();
    for text in [ran.stdout + &ran.stderr, log, requests] {
        assert!(text.contains(STAND_IN) && !text.contains(SECRET), "{text}");
    }
}

#[test]
fn a_secret_that_any_tool_finds_reaches_no_event_log_or_model() {
    assert_a_run_hides_the_secret("notes", "read", json!({ "path": "notes" }));
    assert_a_run_hides_the_secret(
        "notes",
        "shell",
        json!({ "command": "head -c 12 notes; tail -c +13 notes" }),
    );
}

#[test]
fn a_secret_is_scrubbed_from_coloured_output() {
    assert_a_run_hides_the_secret(
        "notes",
        "shell",
        json!({ "command": "grep --color=always real notes" }),
    );
}

#[test]
fn a_secret_in_the_projects_instructions_is_scrubbed() {
    assert_a_run_hides_the_secret("AGENTS.md", "read", json!({ "path": "AGENTS.md" }));
}

#[test]
fn even_an_unconfined_command_is_not_handed_secrets_or_keys() {
    let mut world = with_secret(&saying("api"), &saying("other"));
    world.set("OPENAI_API_KEY", "key");
    world.set("COLOUR", "red");
    let command = json!({ "command": "echo $COLOUR ${#TOKEN} ${#OPENAI_API_KEY}" });
    assert_eq!(
        world.call_with(&["--unconfined"], "shell", command).ok(),
        "red 0 0\n"
    );
}
