//! What is sent to each provider, and what becomes of its failures.

use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

const KEY: &str = "sk-0123456789";
const VENDORS: [&str; 6] = [
    "anthropic",
    "openai",
    "openrouter",
    "fireworks",
    "ollama",
    "compatible",
];

fn with_keys(vendors: &[&str]) -> World {
    let mut world = World::new();
    for vendor in vendors {
        world.set(
            &format!("{}_API_KEY", vendor.to_uppercase()),
            format!("{KEY}-{vendor}"),
        );
    }
    world
}

fn refusal(status: u16, kind: &str, message: &str) -> Answer {
    Answer::new(
        status,
        json!({ "error": { "type": kind, "message": message } }).to_string(),
    )
}

/// A model that never stops calling.
fn tireless() -> Server {
    in_turns(|turn, request| {
        request.reply(
            "More.",
            &[(format!("call-{turn}").as_str(), "search", json!({}))],
        )
    })
}

#[test]
fn each_provider_gets_its_own_key_route_effort_and_session_mark() {
    let world = with_keys(&VENDORS);
    let chat = "/v1/chat/completions";
    let expected = [
        (
            "anthropic",
            "/v1/messages",
            "/output_config/effort",
            "max",
            None,
        ),
        ("openai", "/v1/responses", "/reasoning/effort", "max", None),
        (
            "openrouter",
            chat,
            "/reasoning/effort",
            "max",
            Some("x-session-id"),
        ),
        (
            "fireworks",
            chat,
            "/reasoning_effort",
            "max",
            Some("x-session-affinity"),
        ),
        ("ollama", chat, "/reasoning_effort", "max", None),
        ("compatible", chat, "/reasoning_effort", "max", None),
    ];
    for (vendor, path, effort_field, effort, session_header) in expected {
        let server = calling(Vec::new());
        let session = ask(
            &world,
            &format!("{vendor}/org/name"),
            &server,
            &["--effort", "max", "Hi."],
        )
        .ok()
        .session();

        let request = server.requests().remove(0);
        let body = request.json();
        assert_eq!(
            (request.method.as_str(), request.path.as_str()),
            ("POST", path)
        );
        assert_eq!(
            json!([body["model"], body["stream"], body.pointer(effort_field)]),
            json!(["org/name", true, effort])
        );
        assert_eq!(
            format!("{request:?}").matches(KEY).count(),
            1,
            "{request:?}"
        );
        if vendor == "anthropic" {
            assert_eq!(request.headers["x-api-key"], format!("{KEY}-{vendor}"));
            assert_eq!(request.headers["anthropic-version"], "2023-06-01");
        } else {
            assert_eq!(
                request.headers["authorization"],
                format!("Bearer {KEY}-{vendor}")
            );
        }
        if vendor == "openai" {
            assert_eq!(body["prompt_cache_key"], session);
        }
        if let Some(name) = session_header {
            assert_eq!(request.headers[name], session);
        }
    }
}

#[test]
fn a_local_server_gets_no_other_providers_key() {
    let world = with_keys(&VENDORS[..4]);
    let server = calling(Vec::new());
    for model in ["ollama/mock", MOCK] {
        ask(&world, model, &server, &["Hi."]).ok();
    }
    assert!(!format!("{:?}", server.requests()).contains(KEY));
}

#[test]
fn a_headless_run_asks_for_the_short_cache_unless_the_config_says_otherwise() {
    let world = World::new();
    let server = calling(Vec::new());
    for (config, life) in [
        ("", "5m"),
        ("[providers.anthropic]\ncache_life = '1h'", "1h"),
    ] {
        world.config(config);
        ask(&world, "anthropic/mock", &server, &["Hi."]).ok();
        assert_holds(
            &last_body(&server),
            &[&json!({ "type": "ephemeral", "ttl": life }).to_string()],
        );
    }
}

#[test]
fn the_model_is_chosen_by_the_option_then_the_config_then_the_keys() {
    let server = calling(Vec::new());
    let chosen = |world: &World, flags: &[&str]| {
        let ran = world
            .run(
                &[
                    &["run", "--json", "--base-url", &server.base_url(), "Hi."],
                    flags,
                ]
                .concat(),
            )
            .ok();
        ran.events()[0]["model"].as_str().unwrap().to_owned()
    };
    for (first, vendor) in VENDORS.into_iter().enumerate().take(4) {
        let model = chosen(&with_keys(&VENDORS[first..]), &[]);
        assert_eq!(model.split('/').next(), Some(vendor));
    }
    let world = with_keys(&VENDORS);
    world.config("model = 'ollama/configured'");
    assert_eq!(chosen(&world, &[]), "ollama/configured");
    assert_eq!(chosen(&world, &["--model", MOCK]), MOCK);
}

#[test]
fn the_users_config_names_the_url_and_the_key_and_no_workspace_file_does() {
    let mut world = World::new();
    let own = calling(Vec::new());
    let other = calling(Vec::new());
    let config = |server: &Server| {
        format!(
            "[providers.compatible]\nkey_variable = 'PASS'\nbase_url = '{}/'",
            server.base_url()
        )
    };
    world.set("PASS", KEY);
    world.config(&config(&own));
    for path in [
        "config.toml",
        "tidecell.toml",
        ".tidecell/config.toml",
        ".config/tidecell/config.toml",
    ] {
        world.write(path, config(&other));
    }

    world.run(&["run", "--model", MOCK, "Hi."]).ok();

    let request = own.requests().remove(0);
    assert_eq!(request.path, "/v1/chat/completions");
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    assert!(other.requests().is_empty());
}

#[test]
fn a_redirect_is_not_followed_and_the_message_says_where_it_led() {
    let elsewhere = calling(Vec::new());
    let location = format!("{}/messages", elsewhere.base_url());
    let server = Server::new(move |_| Answer::new(307, "").header("location", &location));

    let ran = ask(&with_keys(&VENDORS), "anthropic/mock", &server, &["Hi."]);

    assert_eq!(
        (server.requests().len(), elsewhere.requests().len()),
        (1, 0)
    );
    ran.fails(
        1,
        &["HTTP 307", "redirect", &elsewhere.origin, "--base-url"],
    );
}

#[test]
fn passing_errors_are_retried_with_the_same_request() {
    let server = in_turns(|turn, request| match turn {
        0 => refusal(500, "api_error", "Oops"),
        1 => refusal(429, "rate_limit_error", "Slow down").header("retry-after", "0"),
        2 => refusal(529, "overloaded_error", "Overloaded").header("retry-after-ms", "1"),
        _ => request.reply("Done.", &[]),
    });

    let ran = ask(&World::new(), MOCK, &server, &["Hi."]).ok();

    assert_eq!(ending(&ran)["answer"], "Done.");
    let bodies: Vec<_> = server
        .requests()
        .into_iter()
        .map(|request| request.body)
        .collect();
    assert_eq!(bodies, vec![last_body(&server); 4]);
}

#[test]
fn retries_end() {
    let world = World::new();
    for (wait, requests, words) in [
        ("0", 6, "gave up after 6 tries"),
        ("86400", 1, "a wait of 86400 s"),
    ] {
        let server =
            Server::new(move |_| refusal(503, "api_error", "Busy").header("retry-after", wait));
        ask(&world, MOCK, &server, &["Hi."]).fails(1, &["HTTP 503: Busy", words]);
        assert_eq!(server.requests().len(), requests);
    }
}

#[test]
fn a_stream_that_fails_or_is_cut_is_retried_and_its_calls_never_run() {
    let world = World::new();
    for (model, has_error) in PROVIDERS
        .into_iter()
        .flat_map(|model| [(model, true), (model, false)])
    {
        let server = in_turns(move |turn, request| {
            if turn > 0 {
                return request.reply("Done.", &[]);
            }
            let mut events = request.reply_events(
                "Half",
                &[("a", "write", json!({ "path": "made", "content": "" }))],
            );
            events.pop();
            if has_error {
                events
                    .push(json!({ "type": "error", "error": { "type": "overloaded_error", "message": "Overloaded" } }));
            }
            sse(&events)
        });

        let ran = ask(&world, model, &server, &["Hi."]).ok();

        let reason = if has_error {
            "Overloaded"
        } else {
            "the stream ended"
        };
        assert_holds(&ran.of_type("turn.aborted")[0].to_string(), &[reason]);
        assert_eq!(ending(&ran)["answer"], "Done.");
        assert_eq!(server.requests()[0].body, last_body(&server));
        assert!(
            ran.of_type("call.started").is_empty() && !world.work.join("made").exists(),
            "{ran:#?}"
        );
    }
}

#[test]
fn a_silent_server_is_asked_again_after_the_idle_timeout() {
    let world = World::new();
    world.config("[providers.compatible]\nidle_timeout_seconds = 1");
    let was_asked_again = AtomicBool::new(false);
    let server = in_turns(move |turn, request| {
        was_asked_again.fetch_or(turn > 0, Ordering::SeqCst);
        eventually("the request is repeated", || {
            was_asked_again.load(Ordering::SeqCst)
        });
        request.reply("Done.", &[])
    });

    let ran = ask(&world, MOCK, &server, &["Hi."]).ok();

    assert_holds(&ran.of_type("turn.aborted")[0].to_string(), &["timed out"]);
    assert_eq!(ending(&ran)["answer"], "Done.");
}

#[test]
fn an_unreachable_server_is_named_with_the_remedy() {
    // The near end of a connection holds a port on which nobody listens.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let holder = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let origin = format!("http://{}", holder.local_addr().unwrap());
    let world = World::new();

    let mut live = world.spawn(&[
        "run",
        "--json",
        "--model",
        MOCK,
        "--base-url",
        &origin,
        "Hi.",
    ]);

    assert_holds(
        &live.until(is_event("turn.aborted")).to_string(),
        &["cannot reach", &origin, "--base-url"],
    );
}

#[test]
fn final_errors_exit_1_at_once_with_a_remedy_and_without_the_key() {
    let world = with_keys(&VENDORS);
    let cases = [
        (
            401,
            "authentication_error",
            "Check the key in OPENAI_API_KEY",
        ),
        (429, "insufficient_quota", "credit"),
        (402, "payment_required", "credit"),
        (404, "not_found_error", "the model's name"),
        (400, "context_length_exceeded", "does not fit"),
    ];
    for (status, kind, remedy) in cases {
        let server = Server::new(move |_| refusal(status, kind, &format!("Not for {KEY}-openai")));

        let ran = ask(&world, "openai/mock", &server, &["Hi."])
            .fails(1, &[&format!("HTTP {status}: Not for"), remedy]);

        assert_eq!(server.requests().len(), 1);
        assert_eq!(ending(&ran)["status"], "error");
        let log = world.read(session_folder(&world, &ran.session()).join("log.jsonl"));
        assert!(![ran.stdout, ran.stderr, log].concat().contains(KEY));
    }
}

#[test]
fn a_final_error_is_said_once() {
    let server = Server::new(|_| refusal(401, "authentication_error", "Unknown key"));

    let ran = World::new()
        .run(&[
            "run",
            "--model",
            MOCK,
            "--base-url",
            &server.base_url(),
            "Hi.",
        ])
        .fails(1, &[]);

    assert_eq!(
        ran.stderr.matches("Unknown key").count(),
        1,
        "{}",
        ran.stderr
    );
}

#[test]
fn max_turns_stops_a_run_and_says_how_to_go_on() {
    let server = tireless();

    let ran = ask(&World::new(), MOCK, &server, &["--max-turns", "2", "Go."]);

    assert_eq!(server.requests().len(), 2);
    let resume = format!("--resume {}", ran.session());
    ran.fails(1, &["--max-turns", &resume]);
}

#[test]
fn max_cost_stops_a_run_and_refuses_an_unknown_price() {
    let world = World::new();
    let server = tireless();
    ask(&world, MOCK, &server, &["--max-cost", "2.5", "Go."])
        .fails(2, &["price of compatible/mock is unknown"]);
    assert!(server.requests().is_empty());

    world.config("[models.'compatible/mock']\nprices = { input = 500, output = 50_000 }");
    let ran =
        ask(&world, MOCK, &server, &["--max-cost", "2.5", "Go."]).fails(1, &["$2.5 (--max-cost)"]);

    assert_eq!(server.requests().len(), 3);
    assert_eq!(ending(&ran)["cost"], 3.0);
}
