//! Commands and servers use a secret over TLS, and never hold it.

use std::io::Write;
use std::process::{Command, Stdio};

use super::*;

const TOKEN: &str = "real-0123456789abcdef";
/// Of `x-access-token:` and the token.
const BASIC: &str = "eC1hY2Nlc3MtdG9rZW46cmVhbC0wMTIzNDU2Nzg5YWJjZGVm";

/// A server for `localhost` that Tidecell trusts, and the flags that give the secret for it.
fn secure(
    world: &mut World,
    answer: impl Fn(&Received) -> Answer + Send + Sync + 'static,
) -> (Server, Vec<String>) {
    let (server, certificate) = Server::with_tls(answer);
    world.set(
        "SSL_CERT_FILE",
        world
            .write(world.root.join("ca.pem"), certificate)
            .display(),
    );
    world.set("TOKEN", TOKEN);
    let secret = format!(
        "secret:TOKEN@{}",
        server.origin.trim_start_matches("https://")
    );
    let flags = [
        "--allow",
        &format!("net:{}", server.origin),
        "--allow",
        &secret,
    ]
    .map(String::from)
    .into();
    (server, flags)
}

fn words(flags: &[String]) -> Vec<&str> {
    flags.iter().map(String::as_str).collect()
}

fn echo(request: &Received) -> Answer {
    Answer::new(200, format!("{}\n", request.headers["authorization"]))
}

#[test]
fn the_api_receives_the_secret_and_the_server_never_sees_it() {
    let Some(Machine { mut world, .. }) = bubblewrap_with("node") else {
        return;
    };
    let (api, flags) = secure(&mut world, echo);
    let other = Server::new(echo);
    add(
        &world,
        &[
            &words(&flags)[..],
            &["--allow", &format!("net:{}", other.origin)],
        ]
        .concat(),
    )
    .ok();
    let clients = [
        r#"curl -sS -H "Authorization: Bearer $TOKEN" $URL"#,
        r#"curl -sS -u "x-access-token:$TOKEN" $URL"#,
        r#"node -e 'fetch(process.env.URL, {headers: {authorization: `Bearer ${process.env.TOKEN}`}}).then(it => it.text()).then(console.log)'"#,
        r#"/usr/bin/python3 -c 'import os, urllib.request as u; print(u.urlopen(u.Request(os.environ["URL"], headers={"Authorization": "Bearer " + os.environ["TOKEN"]})).read())'"#,
    ];
    // Reversed, so that the scrubbing of a tool's output hides nothing.
    let command = format!(
        "set -eo pipefail; export URL={}; {{ {}; env; }} | rev",
        api.origin,
        clients.join("; ")
    );
    let seen: String = world
        .call("t_sh", bash(command))
        .ok()
        .chars()
        .rev()
        .collect();
    assert!(
        seen.contains("Bearer ") && !seen.contains(TOKEN) && !seen.contains(BASIC),
        "{seen}"
    );
    let received: Vec<_> = api
        .requests()
        .iter()
        .map(|request| request.headers["authorization"].clone())
        .collect();
    let bearer = format!("Bearer {TOKEN}");
    assert_eq!(
        received,
        [&*bearer, &format!("Basic {BASIC}"), &bearer, &bearer]
    );

    world
        .call(
            "t_sh",
            bash(format!(
                "curl -s --noproxy '' -H \"Authorization: $TOKEN\" {}",
                other.origin
            )),
        )
        .ok();
    assert!(!other.requests()[0].headers["authorization"].contains(TOKEN));
}

#[test]
fn tls_to_any_other_host_is_left_closed() {
    let Some(mut machine) = bubblewrap_with("curl") else {
        return;
    };
    let (_api, flags) = secure(&mut machine.world, echo);
    let (other, certificate) = Server::with_tls(|_| Answer::new(200, "itself"));
    machine.world.write("other.pem", certificate);
    let net = format!("net:{}", other.origin);
    let flags = [&words(&flags)[..], &["--allow", &net]].concat();
    assert_eq!(
        machine
            .shell(
                &flags,
                &format!("curl -sS --cacert other.pem {}", other.origin)
            )
            .ok(),
        "itself"
    );
}

#[test]
fn git_pushes_to_a_server_that_needs_a_login() {
    let Some(mut machine) = bubblewrap_with("git") else {
        return;
    };
    machine.setup(&format!(
        "{REPOSITORY}; git init -q --bare ../outside/far.git"
    ));
    let folder = machine.world.outside.clone();
    let (server, flags) = secure(&mut machine.world, move |request| {
        if request.headers.get("authorization") != Some(&format!("Basic {BASIC}")) {
            return Answer::new(401, "").header("www-authenticate", "Basic");
        }
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let mut backend = Command::new("git")
            .arg("http-backend")
            .envs([
                ("GIT_HTTP_EXPORT_ALL", "1"),
                ("REMOTE_USER", "me"),
                ("REQUEST_METHOD", &request.method),
            ])
            .envs([
                ("PATH_INFO", path),
                ("QUERY_STRING", query),
                ("GIT_PROJECT_ROOT", folder.to_str().unwrap()),
            ])
            .envs(
                request
                    .headers
                    .get("content-type")
                    .map(|kind| ("CONTENT_TYPE", kind)),
            )
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        backend
            .stdin
            .take()
            .unwrap()
            .write_all(&request.bytes)
            .unwrap();
        let output = String::from_utf8(backend.wait_with_output().unwrap().stdout).unwrap();
        let (head, body) = output.split_once("\r\n\r\n").unwrap();
        let fields = head.lines().filter_map(|line| line.split_once(": "));
        fields.fold(Answer::new(200, body), |answer, (name, value)| {
            answer.header(name, value)
        })
    });
    let push = format!(
        "git remote add origin {}/far.git; git push -u origin HEAD:pushed",
        server.origin
    );
    machine.shell(&words(&flags)[..2], &push).is("error", &[]);
    machine
        .shell(&words(&flags), &push)
        .is("ok", &["new branch"]);
    assert_eq!(
        machine.setup("git -C ../outside/far.git log --format=%s pushed"),
        "first\n"
    );
}
