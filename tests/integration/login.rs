//! `tidecell login` and `logout`. The sign-in server here follows OpenAI's document for open-source
//! apps.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use sha2::{Digest, Sha256};

use crate::support::*;

const CLIENT: &str = "oaiapp_1";
const MODEL: &str = "chatgpt/gpt-6.2-sol";

type Form = HashMap<String, String>;

fn form(text: &str) -> Form {
    url::form_urlencoded::parse(text.as_bytes())
        .into_owned()
        .collect()
}

#[derive(Default)]
struct State {
    /// The query of the last visit to the authorize page.
    authorize: Form,
    /// Only this generation of tokens works.
    generation: u32,
    /// What to change in the next ID token.
    claims: Value,
    revoked: Vec<String>,
}

struct OpenAi {
    server: Server,
    state: Arc<Mutex<State>>,
}

fn openssl(world: &World, args: &[&str]) -> Vec<u8> {
    let output = world.program("openssl", args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

impl OpenAi {
    /// The first access token is about to expire.
    fn start(world: &World) -> Self {
        let signer = World::new();
        openssl(&signer, &["genrsa", "-out", "key", "2048"]);
        let modulus = String::from_utf8(openssl(
            &signer,
            &["rsa", "-in", "key", "-modulus", "-noout"],
        ))
        .unwrap();
        let digits = modulus.trim().trim_start_matches("Modulus=");
        let modulus: Vec<_> = (0..digits.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
            .collect();
        let state = Arc::new(Mutex::new(State {
            claims: json!({}),
            ..State::default()
        }));
        let shared = state.clone();
        let server = Server::new(move |request| {
            let (mut state, sent) = (shared.lock().unwrap(), form(&request.body));
            let origin = format!("http://{}", request.headers["host"]);
            let json = |value: Value| Answer::new(200, value.to_string());
            match &*request.path {
                "/.well-known/openid-configuration" => json(
                    json!({ "jwks_uri": format!("{origin}/keys"), "revocation_endpoint": format!("{origin}/revoke") }),
                ),
                "/keys" => json(
                    json!({ "keys": [{ "kty": "RSA", "kid": "k", "e": "AQAB", "n": BASE64.encode(&modulus) }] }),
                ),
                "/revoke" => {
                    state.revoked.push(sent["token"].clone());
                    Answer::new(200, "")
                }
                "/api/accounts/oauth/token" => state.grant(&sent, &origin, &signer),
                _ if request.headers["authorization"]
                    == format!("Bearer access-{}", state.generation) =>
                {
                    request.reply("Done.", &[])
                }
                _ => Answer::new(401, r#"{"detail": "expired"}"#),
            }
        });
        world.config(&format!(
            "[providers.chatgpt]\nissuer = \"{}\"\nbase_url = \"{}\"",
            server.origin,
            server.base_url()
        ));
        Self { server, state }
    }

    /// Plays the browser: a stray visit to the callback first, and then the real one.
    fn sign_in(&self, world: &World) -> Ran {
        let mut command = world.command(&["login", "chatgpt", "--no-browser"]);
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let mut said = String::new();
        stderr.read_line(&mut said).unwrap();
        let query = form(
            said.trim()
                .split_once("/api/accounts/authorize?")
                .unwrap()
                .1,
        );
        self.state.lock().unwrap().authorize = query.clone();
        let address = query["redirect_uri"]
            .strip_prefix("http://")
            .unwrap()
            .strip_suffix("/auth/callback")
            .unwrap();
        for (state, status) in [("stray", "400"), (&query["state"], "")] {
            let mut browser = std::net::TcpStream::connect(address).unwrap();
            let mut page = String::new();
            write!(
                browser,
                "GET /auth/callback?code=c&client_id={CLIENT}&state={state} HTTP/1.0\r\n\r\n"
            )
            .unwrap();
            let _ = browser.read_to_string(&mut page);
            assert!(page.contains(status), "{page}");
        }
        stderr.read_to_string(&mut said).unwrap();
        Ran {
            stderr: said,
            ..child.wait_with_output().unwrap().into()
        }
    }
}

impl State {
    fn grant(&mut self, sent: &Form, origin: &str, signer: &World) -> Answer {
        let is_first = sent["grant_type"] == "authorization_code";
        let is_valid = match is_first {
            true => {
                BASE64.encode(Sha256::digest(&sent["code_verifier"]))
                    == self.authorize["code_challenge"]
                    && sent["redirect_uri"] == self.authorize["redirect_uri"]
            }
            false => sent["refresh_token"] == format!("refresh-{}", self.generation),
        };
        if !is_valid
            || sent["client_id"] != CLIENT
            || sent["resource"] != "https://api.openai.com/v1"
        {
            return Answer::new(400, r#"{"error": "invalid_grant"}"#);
        }
        let mut claims = json!({ "iss": origin, "aud": CLIENT, "sub": "user", "email": "user@example.com", "exp": 1_u64 << 40, "nonce": self.authorize["nonce"] });
        claims
            .as_object_mut()
            .unwrap()
            .extend(self.claims.as_object().unwrap().clone());
        let unsigned = [json!({ "alg": "RS256", "kid": "k" }), claims]
            .map(|part| BASE64.encode(part.to_string()))
            .join(".");
        signer.write("unsigned", &unsigned);
        let signature = BASE64.encode(openssl(
            signer,
            &["dgst", "-sha256", "-sign", "key", "unsigned"],
        ));
        self.generation += 1;
        let tokens = json!({
            "access_token": format!("access-{}", self.generation),
            "refresh_token": format!("refresh-{}", self.generation),
            "id_token": format!("{unsigned}.{signature}"),
            "expires_in": if is_first { 60 } else { 3_600 },
            "scope": self.authorize["scope"],
        });
        Answer::new(200, tokens.to_string())
    }
}

#[test]
fn a_stored_key_is_private_yields_to_the_variable_and_goes_at_logout() {
    let mut world = World::new();
    let server = calling(Vec::new());
    let key = |world: &World| {
        ask(world, "anthropic/mock", &server, &["Hi."]).ok();
        server
            .requests()
            .pop()
            .unwrap()
            .headers
            .get("x-api-key")
            .cloned()
    };
    world
        .pipe(&["login", "anthropic"], "\u{feff}sk-stored\r\n")
        .ok();
    assert_eq!(
        world
            .state
            .join("credentials.json")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    assert_eq!(key(&world).as_deref(), Some("sk-stored"));
    world
        .call(
            "read",
            json!({ "path": world.state.join("credentials.json") }),
        )
        .is("denied", &[]);

    world.set("ANTHROPIC_API_KEY", "sk-exported");
    assert_eq!(key(&world).as_deref(), Some("sk-exported"));
    world.env.clear();
    world.run(&["logout", "anthropic"]).ok();
    assert_eq!(key(&world), None);
    world
        .pipe(&["login", "nobody"], "key")
        .fails(2, &["anthropic"]);
}

#[test]
fn a_sign_in_registers_once_refreshes_once_for_many_processes_and_is_revoked_at_logout() {
    let world = World::new();
    let openai = OpenAi::start(&world);
    assert_holds(&openai.sign_in(&world).ok().stdout, &["user@example.com"]);
    let first = openai.state.lock().unwrap().authorize.clone();
    assert_eq!(
        [&first["client_id"], &first["agent_name_hint"]],
        ["dynamic_agent_client", "Tidecell"]
    );

    let runs: Vec<_> = (0..4)
        .map(|_| world.spawn(&["run", "--json", "Hi."]))
        .collect();
    runs.into_iter().for_each(|run| drop(run.finish().ok()));
    assert_eq!(openai.state.lock().unwrap().generation, 2);
    let body = openai.server.requests().pop().unwrap().json();
    assert_eq!(
        (&body["tools"][0]["type"], &body["store"]),
        (&json!("namespace"), &json!(false))
    );

    world.run(&["logout", "chatgpt"]).ok();
    assert_eq!(openai.state.lock().unwrap().revoked, ["refresh-2"]);
    assert!(
        !world
            .read(world.state.join("credentials.json"))
            .contains("refresh-")
    );
    openai.sign_in(&world).ok();
    let again = openai.state.lock().unwrap().authorize.clone();
    assert_eq!(
        [&again["client_id"], &again["ext_agent_host_id"]],
        [CLIENT, &first["ext_agent_host_id"]]
    );
}

#[test]
fn a_sign_in_that_the_server_has_ended_says_how_to_go_on() {
    let world = World::new();
    let openai = OpenAi::start(&world);
    openai.sign_in(&world).ok();
    world.run(&["run", "-m", MODEL, "Hi."]).ok();
    openai.state.lock().unwrap().generation += 1;
    world
        .run(&["run", "-m", MODEL, "Hi."])
        .fails(1, &["sign-in has ended", "tidecell login chatgpt"]);
}

#[test]
fn an_id_token_for_someone_else_signs_nobody_in() {
    let world = World::new();
    let openai = OpenAi::start(&world);
    for claims in [
        json!({ "aud": "other" }),
        json!({ "iss": "other" }),
        json!({ "nonce": "other" }),
        json!({ "exp": 1 }),
    ] {
        openai.state.lock().unwrap().claims = claims;
        openai.sign_in(&world).fails(1, &["ID token is not valid"]);
        assert!(
            !world
                .read(world.state.join("credentials.json"))
                .contains("access-")
        );
    }
}
