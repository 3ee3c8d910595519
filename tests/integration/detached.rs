//! Sessions that go on without a terminal, and listing, steering and stopping them.

#[cfg(target_os = "linux")]
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

#[track_caller]
pub fn detach(world: &World, args: &[&str]) -> String {
    let ran = world.run(&[&["run", "--detach"], args].concat()).ok();
    ran.stdout.trim().into()
}

pub fn listed(world: &World, args: &[&str]) -> Vec<Value> {
    let ran = world.run(&[&["session", "list", "--json"], args].concat());
    serde_json::from_str(&ran.ok().stdout).unwrap()
}

#[track_caller]
pub fn await_state(world: &World, session: &str, state: &str) {
    eventually(&format!("the session is {state}"), || {
        let is_so = |row: &Value| row["id"] == session && row["state"] == state;
        listed(world, &[]).iter().any(is_so)
    });
}

/// The folders of the running sessions' sockets.
fn socket_folders(world: &World) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(world.state.join("running")).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// Has `notify` add a line to a file, which it gives.
pub fn notifying(world: &World, more_config: &str) -> PathBuf {
    let file = world.write(world.outside.join("notified"), "");
    world.config(&format!(
        "notify = 'echo \"$TIDECELL_STATE $TIDECELL_MESSAGE\" >> {}'\n{more_config}",
        file.display()
    ));
    file
}

fn shown(world: &World, session: &str) -> String {
    world.run(&["session", "show", session]).ok().stdout
}

#[test]
fn a_question_waits_while_other_calls_go_on_and_several_can_attach() {
    let world = World::new();
    let notified = notifying(&world, "");
    let chart = world.write(world.root.join("charts/chart"), "six fathoms");
    let calls = [
        call_line("asks", "read", json!({ "path": chart })),
        call_line("slow", "shell", slow_build()),
    ];
    let last = json!({ "text": "All $(done).", "after": ["asks", "slow"] });
    let model = scripted(&world, &[json!({ "calls": calls }), last]);
    let session = detach(&world, &["-m", &model, "sound the bay"]);
    await_state(&world, &session, "asking");

    let mut watcher = world.spawn(&["attach", "--json"]);
    assert_eq!(
        watcher.until(is_event("input.accepted"))["text"],
        "sound the bay"
    );
    watcher.until(is_event_of("call.asking", "asks"));
    world.write("go", "");
    watcher.until(is_event_of("call.finished", "slow"));

    let mut answerer = world.spawn(&["attach", &session, "--json", "--inputs", "-"]);
    answerer.until(is_event_of("call.finished", "slow"));
    answerer.until(is_event_of("call.asking", "asks"));
    answerer.send(json!({ "type": "answer", "call": "asks", "answer": "session" }));
    assert_holds(
        &watcher.finish().ok().finished("asks").ok(),
        &["six fathoms"],
    );
    answerer.finish().ok();

    await_state(&world, &session, "ended");
    eventually("the user is told", || {
        world.read(&notified).contains("done")
    });
    assert_holds(
        &world.read(&notified),
        &[
            "asking The plugin files asks for read:",
            "\ndone All $(done).\n",
        ],
    );
    assert_eq!(world.read(&notified).lines().count(), 2);
    assert!(socket_folders(&world).is_empty());
}

#[test]
fn a_message_reaches_a_running_session_or_resumes_one_with_its_limits() {
    let world = World::new();
    world.write("secret", "hush");
    let model = Server::new(|request| {
        let news = request.prompt().last().unwrap().to_string();
        match () {
            () if news.contains("start") => request.reply("", &[("slow", "shell", slow_build())]),
            () if news.contains("peek") => {
                request.reply("", &[("r", "read", json!({ "path": "secret" }))])
            }
            () => request.reply("Heard.", &[]),
        }
    });
    let url = model.base_url();
    let session = detach(
        &world,
        &[
            "-m",
            MOCK,
            "--base-url",
            &url,
            "--hide",
            "secret",
            "--name",
            "Bay",
            "start",
        ],
    );
    await_state(&world, &session, "working");

    assert_holds(
        &world
            .run(&["session", "send", "bay", "meanwhile"])
            .ok()
            .stdout,
        &["has the message"],
    );
    eventually("the model hears", || {
        last_body(&model).contains("meanwhile")
    });
    world.write("go", "");
    await_state(&world, &session, "ended");

    assert_holds(
        &world.run(&["session", "send", "bay", "peek"]).ok().stdout,
        &["goes on, detached"],
    );
    await_state(&world, &session, "ended");
    assert_holds(&shown(&world, &session), &[BUILT, "the user has hidden it"]);
    world
        .run(&["session", "send", "bay", " "])
        .fails(2, &["empty"]);
}

#[test]
fn a_stop_or_a_kill_leaves_no_process_and_no_socket_and_keeps_the_work() {
    for is_killed in [false, true] {
        let world = World::new();
        let (family, marker) = endless_family();
        let call = call_line("c", "shell", bash(format!("echo kept > work; {family}")));
        let session = detach(
            &world,
            &[
                "--worktree",
                "-m",
                &scripted(&world, &[json!({ "calls": [call] })]),
            ],
        );
        let copy = world
            .run(&["session", "open", &session, "--print"])
            .ok()
            .stdout;
        eventually("it has begun", || {
            PathBuf::from(copy.trim()).join("born").exists()
        });
        world
            .run(&["session", "merge", &session])
            .fails(1, &["at work"]);
        world
            .run(&["session", "discard", &session, "--force"])
            .fails(1, &["at work"]);

        if is_killed {
            let folder = &socket_folders(&world)[0];
            let pid = folder
                .extension()
                .unwrap()
                .to_str()
                .unwrap()
                .parse()
                .unwrap();
            kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
            eventually("all has gone", || {
                socket_folders(&world).is_empty() && !is_running(&marker)
            });
        } else {
            world.run(&["session", "stop", &session]).ok();
            assert!(socket_folders(&world).is_empty() && !is_running(&marker));
        }
        assert_eq!(listed(&world, &[])[0]["state"], "ended");
        world.run(&["session", "merge", &session]).ok();
        assert_eq!(world.read("work"), "kept\n");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn only_its_user_reaches_the_socket_and_no_tool_does() {
    for machine in both_tiers() {
        let mut machine = machine.with_toolchains();
        // Longer than a socket's address can be.
        let state = machine.world.state.clone();
        let long = state.join("long".repeat(30));
        std::fs::create_dir(&long).unwrap();
        std::fs::rename(state.join("cache"), long.join("cache")).unwrap();
        machine.world.state = long;
        let world = &machine.world;
        let session = detach(
            world,
            &["-m", &scripted(world, &[json!({ "delay_ms": 600_000 })])],
        );
        let folder = &socket_folders(world)[0];
        let mode = |path: &PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!([mode(folder), mode(&folder.join("socket"))], [0o700, 0o600]);

        let connect = format!(
            "cd {} && python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"socket\")'",
            folder.display()
        );
        assert!(machine.can(&connect));
        assert_ne!(machine.shell(&[], &connect).status, "ok");
        let grant = format!("write:{}", folder.display());
        machine
            .run(&["tools", "--allow", &grant])
            .fails(2, &["own state"]);
        machine.run(&["session", "stop", &session]).ok();
    }
}

#[test]
fn a_run_under_nohup_outlives_a_hang_up_and_others_can_stop_it() {
    let world = World::new();
    let endless = call_line("second", "shell", bash(wait_for("never")));
    let replies = [
        json!({ "calls": [call_line("first", "shell", slow_build())] }),
        json!({ "calls": [endless], "after": ["first"] }),
    ];
    let args = [BINARY, "run", "--json", "-m", &scripted(&world, &replies)];
    let mut run = Live::start(&mut world.program("nohup", &args));
    let session = run.until(is_event("session.started"))["session"].clone();
    run.until(is_event_of("call.output", "first"));
    run.signal(Signal::HUP);
    world.write("go", "");
    run.until(is_event_of("call.started", "second"));

    assert_eq!(listed(&world, &[])[0]["state"], "working");
    world
        .run(&["session", "stop", session.as_str().unwrap()])
        .ok();
    assert_eq!(run.finish().code, Some(130));
}

#[test]
fn max_cost_ends_a_detached_session() {
    let world = World::new();
    let prices = format!("[models.\"{MOCK}\"]\nprices = {{ input = 1000, output = 0 }}");
    let notified = notifying(&world, &prices);
    let model = Server::new(|request| request.reply("", &[("c", "shell", bash("true"))]));
    let session = detach(
        &world,
        &[
            "-m",
            MOCK,
            "--base-url",
            &model.base_url(),
            "--max-cost",
            "2",
            "go",
        ],
    );

    eventually("the user is told", || {
        world
            .read(&notified)
            .contains("failed the run reached its limit")
    });
    let row = &listed(&world, &[])[0];
    assert_eq!(
        [&row["id"], &row["state"], &row["cost"]],
        [&json!(session), &json!("ended"), &json!(2.0)]
    );
}

#[test]
fn a_limit_with_a_known_end_is_waited_out() {
    let error = |resets| {
        let code = "subscription_sharing_usage_limit_exceeded";
        json!({ "error": { "code": code, "message": "Limit", "resets_in_seconds": resets } })
    };
    for resets in [1, 7_200] {
        let world = World::new();
        let model = in_turns(move |turn, request| match turn {
            0 => Answer::new(429, error(resets).to_string()),
            _ => request.reply("At last.", &[]),
        });
        let session = detach(&world, &["-m", MOCK, "--base-url", &model.base_url(), "go"]);
        if resets == 1 {
            await_state(&world, &session, "ended");
            assert_holds(&shown(&world, &session), &["At last."]);
            continue;
        }
        let mut watcher = world.spawn(&["attach", "--json"]);
        assert_holds(
            &watcher.until(is_event("warning")).to_string(),
            &["when the limit ends"],
        );
        assert_eq!(listed(&world, &[])[0]["state"], "working");
        world.run(&["session", "stop", &session]).ok();
    }
}

#[test]
fn the_list_is_of_this_project_and_finds_sessions_by_name_and_by_words() {
    let world = World::new();
    world.write(".git/HEAD", "");
    world.write("deep/file", "");
    let model = scripted(&world, &[json!({ "text": "The Tide is high." })]);
    let run = |folder, prompt| {
        world
            .run(&["run", "--json", "-C", folder, "-m", &model, prompt])
            .ok()
            .session()
    };
    let sessions = [
        run("../outside", "far"),
        run("deep", "sound the bay"),
        run(".", "near"),
    ];
    let ids = |args: &[&str]| -> Vec<_> {
        listed(&world, args)
            .iter()
            .map(|row| row["id"].clone())
            .collect()
    };

    assert_eq!(ids(&["-C", "deep"]), [&*sessions[2], &sessions[1]]);
    assert_eq!(ids(&["--all"]).len(), 3);
    assert_eq!(ids(&["BAY", "tide"]), [&*sessions[1]]);
    assert!(ids(&["bay", "moon"]).is_empty());

    world
        .run(&["session", "rename", &sessions[2], "Harbour work"])
        .ok();
    assert_eq!(ids(&["harbour"]), [&*sessions[2]]);
    assert_holds(&shown(&world, "harbour work"), &["near"]);
    world
        .run(&["session", "rename", &sessions[1], "harbour WORK"])
        .fails(1, &["has that name"]);
    world
        .run(&["run", "-m", &model, "--name", "a\nb"])
        .fails(2, &["one line"]);
}

#[test]
fn a_detached_run_that_cannot_start_says_why_here() {
    let world = World::new();
    let args = [
        "run",
        "--detach",
        "-m",
        "script/tour",
        "--allow",
        "read:missing",
    ];
    world
        .run(&args)
        .fails(2, &["read:missing cannot be granted"]);
    assert!(listed(&world, &[]).is_empty());
}

#[test]
fn messages_that_are_sent_at_once_or_as_a_run_ends_all_arrive() {
    let world = World::new();
    let model = scripted(
        &world,
        &vec![json!({ "text": "Heard.", "delay_ms": 30 }); 40],
    );
    let mut run = world.spawn(&["run", "--json", "-m", &model]);
    let started = run.until(is_event("session.started"));
    let session = started["session"].as_str().unwrap();
    let send = |text: String| world.run(&["session", "send", session, &text]).ok();
    for number in 0..5 {
        send(format!("in turn {number}"));
    }
    run.finish();
    await_state(&world, session, "ended");
    std::thread::scope(|scope| {
        for number in 0..3 {
            scope.spawn(move || send(format!("at once {number}")));
        }
    });
    await_state(&world, session, "ended");

    let shown = shown(&world, session);
    assert_eq!(
        [
            shown.matches("in turn").count(),
            shown.matches("at once").count()
        ],
        [5, 3]
    );
}

#[test]
fn a_limit_that_a_running_session_lacks_is_refused() {
    let world = World::new();
    let model = scripted(&world, &[json!({ "delay_ms": 600_000 })]);
    let session = detach(&world, &["-m", &model, "--hide", "secret"]);
    let send =
        |flags: &[&str]| world.run(&[&["session", "send", &session, "more"], flags].concat());

    send(&["--read-only"]).fails(2, &["without your --read-only"]);
    send(&["--hide", "other"]).fails(2, &["without your --hide"]);
    send(&["--hide", "secret"]).ok();
    world.run(&["session", "stop", &session]).ok();
}
