//! Native commands under both tiers, as root and as an ordinary user.
#![cfg(target_os = "linux")]

mod autorun;
pub mod databases;
mod git;
mod homes;
mod limits;
pub mod packages;
mod private_files;
mod reach;
mod servers;
mod system_calls;
mod toolchains;

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::*;

/// Runs a project's own command in both tiers, with the toolchains of the user who runs the tests.
#[track_caller]
fn assert_works(tool: &str, files: &[(&str, &str)], command: &str, says: &str) {
    for machine in both_tiers().map(Machine::with_toolchains) {
        for (name, text) in files {
            machine.world.write(name, text);
        }
        if machine.has(tool) {
            machine.shell(&[], command).is("ok", &[says]);
        }
    }
}

fn doctors_verdict(ran: Ran) -> String {
    let findings: Vec<Value> = serde_json::from_str(&ran.ok().stdout).unwrap();
    findings
        .iter()
        .find(|finding| finding["name"] == "confinement")
        .unwrap()["detail"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn doctor_names_the_tier_and_the_weaker_one_warns() {
    for machine in both_tiers_and_users() {
        let verdict = doctors_verdict(machine.run(&["doctor", "--json"]));
        match machine.tier {
            Tier::Bubblewrap => assert_eq!(verdict, "bubblewrap"),
            Tier::Landlock => assert!(
                verdict.starts_with("landlock") && verdict.contains("Allow user"),
                "{verdict}"
            ),
        }
        let said = machine
            .run(&["call", "shell", r#"{"command":"true"}"#])
            .ok()
            .stderr;
        assert_eq!(
            said.contains("they have no network"),
            machine.tier == Tier::Landlock,
            "{said}"
        );
    }
}

#[test]
fn with_no_tier_commands_are_refused() {
    let mut world = World::new();
    // Neither tier can start without its private folder.
    world.set("TMPDIR", "/dev/null/folder");
    let touch = json!({ "command": "touch ran" });
    world
        .call("shell", touch.clone())
        .is("denied", &["--unconfined"]);
    assert!(!world.work.join("ran").exists());
    let verdict = doctors_verdict(world.run(&["doctor", "--json"]));
    assert!(
        verdict.starts_with("none") && verdict.contains("--unconfined"),
        "{verdict}"
    );
    world.call_with(&["--unconfined"], "shell", touch).ok();
}

#[test]
fn cargo_test_works() {
    let files = [
        ("Cargo.toml", "[package]\nname = 'tiny'\nedition = '2021'"),
        ("src/lib.rs", "#[test] fn passes() {}"),
    ];
    assert_works("cargo", &files, "cargo test --offline --lib", "1 passed");
}

#[test]
fn pytest_works() {
    let test = "import asyncio, multiprocessing
def test_it(tmp_path):
    (tmp_path / 'a').write_text('a')
    asyncio.run(asyncio.sleep(0))
    with multiprocessing.get_context('fork').Pool(1) as pool:
        assert pool.map(abs, [-1]) == [1]
";
    assert_works("pytest", &[("test_it.py", test)], "pytest -q", "1 passed");
}

#[test]
fn npm_test_works() {
    let package = r#"{ "scripts": { "test": "node -p 6*7" } }"#;
    assert_works(
        "npm",
        &[("package.json", package)],
        "npm test --no-update-notifier",
        "42",
    );
}

#[test]
fn make_works() {
    assert_works(
        "make",
        &[("Makefile", "all:\n\t@echo made >out; cat out\n")],
        "make -j2",
        "made",
    );
}

#[test]
fn a_command_reads_no_credentials() {
    for mut machine in both_tiers_and_users() {
        machine.world.set("OPENAI_API_KEY", "hunter2");
        machine.world.set("DATABASE_PASSWORD", "hunter2");
        // As rustup sets it up: the folder beside the credentials is shown.
        let path = machine.setup("echo $PATH:$HOME/.cargo/bin");
        machine.world.set("PATH", path.trim_end());
        let files =
            "../home/{.ssh/id,.cargo/credentials.toml,.gitconfig} ../outside/key ../state/key";
        machine.setup(&format!(
            "mkdir -p ~/.ssh ~/.cargo/bin; printf '[github]\ntoken = \"hunter2\"\n' | tee \
             {files}; echo visible >own"
        ));
        let seen = machine
            .shell(
                &[],
                &format!("cat own {files} ~/.gitconfig /proc/$PPID/environ; env"),
            )
            .ok();
        assert!(
            seen.contains("visible") && !seen.contains("hunter2"),
            "{seen}"
        );
    }
}

#[test]
fn a_command_writes_only_where_it_is_granted() {
    for machine in both_tiers_and_users() {
        machine.setup("echo old >../outside/file; ln -s ../outside out");
        let attempts = "for file in ../{outside,home,state}/new out/file; do echo new >$file; \
                        done; rm out/file
            echo a >own && echo b >~/own && echo c >$TMPDIR/own && cat own ~/own $TMPDIR/own";
        for flags in [&[][..], &["--allow", "read:../outside"]] {
            machine.shell(flags, attempts).is("ok", &["a\nb\nc\n"]);
            assert_eq!(
                machine.setup(
                    "cat out/file; find .. -path ../state/homes -prune -o -name new -print -o \
                     -name own -print"
                ),
                "old\n../work/own\n"
            );
        }
        machine
            .shell(&["--read-only"], "cat own; echo new >own")
            .is("error", &["a\n"]);
        machine
            .shell(&["--allow", "write:../outside"], "echo new >out/file")
            .ok();
        assert_eq!(machine.setup("cat own out/file"), "a\nnew\n");
    }
}

#[test]
fn one_call_can_listen_on_loopback_and_another_reach_it() {
    let Some(machine) = bubblewrap_with("curl").filter(|machine| machine.has("/usr/bin/python3"))
    else {
        return;
    };
    let server = "import http.server as http
server = http.HTTPServer(('127.0.0.1', 0), http.SimpleHTTPRequestHandler)
print(server.server_port, file=open('port', 'w'), flush=True)
server.handle_request()
";
    machine.world.write("serve.py", server);
    machine.setup("mkfifo port; echo served >page");
    let serve = json!({ "command": "/usr/bin/python3 serve.py" });
    let get = json!({ "command": "read -r port <port; curl -sS 127.0.0.1:$port/page" });
    let ran = machine
        .world
        .batch(
            &["--timeout", "60"],
            &[("serve", "shell", serve), ("get", "shell", get)],
        )
        .ok();
    assert_eq!(ran.finished("get").ok(), "served\n");
}

#[test]
fn a_server_on_the_host_is_out_of_reach_unless_granted() {
    for machine in both_tiers_and_users().filter(|machine| machine.has("curl")) {
        let server = Server::new(|_| Answer::new(200, "hello"));
        let curl = format!("curl -sS {}", server.origin);
        let refused = machine.shell(&["--allow", "net:*"], &curl);
        assert_holds(&refused.text, &["exit status 7"]);
        assert!(server.requests().is_empty());
        let granted = machine.shell(&["--allow", &format!("net:{}", server.origin)], &curl);
        match machine.tier {
            Tier::Bubblewrap => granted.is("ok", &["hello"]),
            // It cannot allow one server alone, so it allows none.
            Tier::Landlock => granted.is("error", &["exit status 7"]),
        };
    }
}

#[test]
fn the_proxy_passes_only_granted_origins_and_names_the_missing_grant() {
    let Some(machine) = bubblewrap_with("curl") else {
        return;
    };
    for mode in ["--no-proxytunnel", "--proxytunnel"] {
        let server = Server::new(|_| Answer::new(200, "hello"));
        let curl = format!("curl -fsS --noproxy '' {mode} {}", server.origin);
        let denied = machine
            .shell(&["--allow", "net:*"], &curl)
            .is("denied", &["403"]);
        assert!(server.requests().is_empty());
        assert_eq!(
            machine
                .shell(&["--allow", denied.grants[0].as_ref().unwrap()], &curl)
                .ok(),
            "hello"
        );
    }
}

/// If bytes that begin a secret were held back, any server could test guesses at it.
#[test]
fn a_secret_does_not_change_how_other_servers_answers_arrive() {
    let Some(mut machine) = bubblewrap_with("curl") else {
        return;
    };
    machine.world.set("TOKEN", "hunter2");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (client, _) = listener.accept().unwrap();
        let mut lines = BufReader::new(&client).lines().map_while(Result::ok);
        lines.find(String::is_empty);
        (&client)
            .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\nhunt")
            .unwrap();
        lines.for_each(drop);
    });
    let flags = [
        "--allow=secret:TOKEN@localhost",
        "--timeout=20",
        &format!("--allow=net:{origin}"),
    ];
    assert_eq!(
        machine
            .shell(
                &flags,
                &format!("head -c 4 <(curl -sN --noproxy '' {origin}); kill $!")
            )
            .ok(),
        "hunt"
    );
}

#[test]
fn no_descendant_outlives_its_call_or_a_killed_host() {
    for machine in both_tiers_and_users() {
        for kills_host in [false, true] {
            let marker = format!("sleep 300.{}", fastrand::u64(..));
            let then = if kills_host { marker.as_str() } else { "true" };
            let command = format!(
                "read -r _ < <(setsid bash -c 'echo; exec {marker}'); echo started; {then}"
            );
            let mut host = machine.program(&machine.binary, &["call", "--json", "--batch", "-"]);
            let mut host = host
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let call = json!({ "tool": "shell", "arguments": { "command": command } });
            writeln!(host.stdin.as_mut().unwrap(), "{call}").unwrap();
            let awaited = if kills_host {
                "call.output"
            } else {
                "call.finished"
            };
            let lines = BufReader::new(host.stdout.as_mut().unwrap())
                .lines()
                .map_while(Result::ok);
            let mut events = lines.map(|line| serde_json::from_str::<Value>(&line).unwrap());
            let event =
                events.find(|event| event["type"] == awaited || event["type"] == "call.finished");
            if kills_host {
                eventually("the command runs", || is_running(&marker));
            }
            let has_outlived_its_call = !kills_host && is_running(&marker);
            host.kill().unwrap();
            host.wait().unwrap();
            assert!(
                event
                    .as_ref()
                    .is_some_and(|event| event.to_string().contains("started\\n")),
                "{event:?}"
            );
            assert!(!has_outlived_its_call);
            eventually("the command's descendants are gone", || {
                !is_running(&marker)
            });
        }
    }
}

#[test]
fn a_file_that_its_user_may_not_write_is_not_replaced() {
    let user = rustix::process::geteuid().is_root().then_some(NOBODY);
    let Some(machine) = Machine::new(Tier::Bubblewrap, user) else {
        return;
    };
    machine.setup("echo old > generated; chmod 444 generated");
    machine
        .run(&[
            "call",
            "edit",
            r#"{"path": "generated", "old": "old", "new": "new"}"#,
        ])
        .fails(1, &["read-only", "chmod"]);
    assert_eq!(machine.world.read("generated"), "old\n");
}

#[test]
fn a_command_gets_no_file_that_was_left_open_for_tidecell() {
    let world = World::new();
    let log = world.write("../outside/log", "");
    let script = r#""$0" call shell '{"command": "echo leaked >&7"}' 7>>"$1""#;
    let mut shell = world.program("sh", &["-c", script, BINARY, log.to_str().unwrap()]);
    let ran = Ran::from(shell.output().unwrap());
    assert_holds(&(ran.stdout + &ran.stderr), &["Bad file descriptor"]);
    assert_eq!(world.read(log), "");
}
