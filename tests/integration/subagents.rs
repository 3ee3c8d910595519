//! The `agent` tool.

mod named;

use std::sync::Barrier;

use crate::support::*;

type Calls = Vec<(&'static str, &'static str, Value)>;

/// The first message of the conversation: the user's prompt, or a subagent's task.
pub fn task_of(request: &Received) -> String {
    let first = &request.json()["messages"][1]["content"];
    first.as_str().or(first[0]["text"].as_str()).unwrap().into()
}

/// How many replies the conversation has had.
pub fn turn_of(request: &Received) -> usize {
    request
        .prompt()
        .iter()
        .filter(|message| message["role"] == "assistant")
        .count()
}

fn tools_of(request: &Received) -> Vec<String> {
    let tools = request.json()["tools"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    tools
        .iter()
        .map(|tool| tool["function"]["name"].as_str().unwrap().into())
        .collect()
}

/// A model that starts each conversation with the calls for its task, and then says that this is
/// done.
pub fn team(plan: impl Fn(&str) -> Calls + Send + Sync + 'static) -> Server {
    Server::new(move |request| match (task_of(request), turn_of(request)) {
        (task, 0) if !plan(&task).is_empty() => request.reply("", &plan(&task)),
        (task, _) => request.reply(&format!("done with {task}"), &[]),
    })
}

fn requests_of(model: &Server, task: &str) -> Vec<Received> {
    model
        .requests()
        .into_iter()
        .filter(|request| task_of(request) == task)
        .collect()
}

pub fn task(text: &str) -> Value {
    json!({ "task": text })
}

#[test]
fn three_run_at_once_and_only_their_answers_reach_the_parent() {
    let world = World::new();
    world.write("deep/chart.txt", "six fathoms");
    world.write("deep/AGENTS.md", "Mind the reef.");
    let together = Barrier::new(3);
    let model = Server::new(
        move |request| match (&*task_of(request), turn_of(request)) {
            ("go", 0) => request.reply("", &["a", "b", "c"].map(|id| (id, "agent", task(id)))),
            ("go", _) => request.reply("All back.", &[]),
            (_, 0) => {
                together.wait();
                request.reply(
                    "Looking.",
                    &[("r", "read", json!({ "path": "deep/chart.txt" }))],
                )
            }
            (task, _) => request.reply(&format!("answer of {task}"), &[]),
        },
    );
    let ran = ask(&world, MOCK, &model, &["go"]).ok();

    let parents = requests_of(&model, "go");
    assert_each_extends_the_last(&parents);
    let last = &parents.last().unwrap().body;
    assert_holds(last, &["answer of a", "answer of b", "answer of c"]);
    assert!(
        ["six fathoms", "Looking.", "reef", "chart.txt"]
            .iter()
            .all(|words| !last.contains(words)),
        "{last}"
    );
    assert_holds(
        &requests_of(&model, "a")[1].body,
        &["six fathoms", "Mind the reef.", "You are a subagent"],
    );
    assert_eq!(ran.finished("b.r").event["parent"], "b");
    assert_eq!(
        ending(&ran)["usage"]["input"],
        1000 * model.requests().len()
    );
    assert_eq!(ran.of_type("turn.finished").len(), parents.len());

    // Each has a log of its own, which is not what --continue means.
    let child = ran
        .of_type("subagent.started")
        .into_iter()
        .find(|event| event["call"] == "a")
        .unwrap();
    let (session, child) = (ran.session(), child["session"].as_str().unwrap().to_owned());
    assert_holds(
        &world.run(&["session", "show", &child]).ok().stdout,
        &["six fathoms"],
    );
    assert_holds(
        &world.run(&["session", "show", &session]).ok().stdout,
        &[&child],
    );
    assert_eq!(
        world.run(&["session", "list"]).ok().stdout.lines().count(),
        1
    );
    assert_holds(
        &world.run(&["session", "stats", &session]).ok().stdout,
        &[&child, "↳ read deep/chart.txt"],
    );
    let stats = &world
        .run(&["session", "stats", &session, "--json"])
        .ok()
        .events()[0];
    assert_eq!(stats["usage"], ending(&ran)["usage"]);
    assert_eq!(stats["subagents"][2]["usage"]["input"], 2000);

    let atif = &world.run(&["session", "export", &session]).ok().events()[0];
    let results = atif["steps"][2]["observation"]["results"]
        .as_array()
        .unwrap();
    let of_a = results
        .iter()
        .find(|result| result["source_call_id"] == "a")
        .unwrap();
    assert_eq!(of_a["subagent_trajectory_ref"][0]["trajectory_id"], *child);
    let embedded = atif["subagent_trajectories"].as_array().unwrap();
    assert_holds(
        &embedded
            .iter()
            .find(|own| own["trajectory_id"] == *child)
            .unwrap()
            .to_string(),
        &["six fathoms"],
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_read_only_child_writes_by_no_tool_while_its_parent_does() {
    let Some(Machine { world, .. }) = bubblewrap_with("bash") else {
        return;
    };
    world
        .run(&[
            "plugin", "install", PROBE, "--allow", "write:.", "--allow", "process",
        ])
        .ok();
    crate::servers::add(&world, &["--allow", "write:."]).ok();
    let attempts = |name: &str| -> Calls {
        let file = format!("{name}-by");
        let work = world.work.display();
        vec![
            (
                "1",
                "write",
                json!({ "path": format!("{file}-write"), "content": "x" }),
            ),
            ("2", "shell", bash(format!("echo x >{file}-shell"))),
            (
                "3",
                "probe_fs",
                json!({ "steps": [["write", format!("{file}-plugin"), "x"]] }),
            ),
            (
                "4",
                "probe_run",
                json!({ "text": format!("echo x >{file}-command") }),
            ),
            ("5", "t_python", bash(format!("touch {work}/{file}-server"))),
            (
                "6",
                "code",
                json!({ "source": format!("await tools.write({{path: '{file}-code', content: 'x'}})") }),
            ),
        ]
    };
    let mut of_reader = attempts("reader");
    let of_writer = attempts("writer");
    let of_inner = attempts("inner");
    of_reader.push(("7", "agent", json!({ "task": "inner", "read_only": false })));
    of_reader.push((
        "8",
        "shell",
        json!({ "command": "touch reader-outside", "outside": "Please." }),
    ));
    let model = team(move |name| match name {
        "go" => vec![
            ("r", "agent", json!({ "task": "reader", "read_only": true })),
            ("w", "agent", task("writer")),
        ],
        "reader" => of_reader.clone(),
        "writer" => of_writer.clone(),
        "inner" => of_inner.clone(),
        _ => Vec::new(),
    });
    for flags in [&["go"][..], &["go", "--unconfined"]] {
        let ran = ask(&world, MOCK, &model, flags).ok();
        let names = world
            .work
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let (allowed, others): (Vec<_>, Vec<_>) =
            names.partition(|name| name.starts_with("writer"));
        assert_eq!((allowed.len(), others), (6, Vec::new()), "{ran:#?}");
        ran.finished("r.1").is("denied", &["read-only"]);
        ran.finished("r.7.1").is("denied", &["read-only"]);
    }
}

#[test]
fn children_count_towards_the_limits_of_the_run() {
    let world = World::new();
    world.config("[models.\"compatible/mock\"]\nprices = { input = 1000, output = 0 }");
    for (flags, most) in [(["--max-turns", "6"], 6), (["--max-cost", "5.5"], 8)] {
        let model = Server::new(|request| match (&*task_of(request), turn_of(request)) {
            ("go", 0) => request.reply("", &["a", "b", "c"].map(|id| (id, "agent", task(id)))),
            _ => request.reply("", &[("", "read", json!({ "path": "." }))]),
        });
        let ran = ask(
            &world,
            MOCK,
            &model,
            &[&["go", "--blocking"], &flags[..]].concat(),
        );
        // Requests that are on their way when the money runs out are still paid for.
        assert!(
            (6..=most).contains(&model.requests().len()),
            "{}",
            model.requests().len()
        );
        let resume = format!("--resume {}", ran.session());
        ran.fails(1, &[flags[0], &resume]);
    }
}

#[test]
fn depth_and_number_are_bounded() {
    let world = World::new();
    let model = team(|name| vec![("a", "agent", task(&format!("{name}+")))]);
    let ran = ask(&world, MOCK, &model, &["go"]).ok();
    ran.finished("a.a.a")
        .is("error", &["There is no tool `agent`"]);
    assert!(!tools_of(&requests_of(&model, "go++")[0]).contains(&"agent".into()));
    let stats = &world
        .run(&["session", "stats", &ran.session(), "--json"])
        .ok()
        .events()[0];
    assert_eq!(stats["subagents"].as_array().unwrap().len(), 1);
    assert_eq!(stats["subagents"][0]["subagents"][0]["name"], "agent-2");

    let gate = world.work.join("go");
    let model = Server::new(
        move |request| match (&*task_of(request), turn_of(request)) {
            ("go", 0) => request.reply("", &vec![("", "agent", task("wait")); 70]),
            ("go", _) => request.reply("Done.", &[]),
            _ => {
                eventually("the test has counted", || gate.exists());
                request.reply("Waited.", &[])
            }
        },
    );
    let mut run = steered(&world, &model, &["go"]);
    for _ in 0..6 {
        assert_holds(
            &run.until(is_event("call.finished")).to_string(),
            &["64 subagents"],
        );
    }
    eventually("eight have asked", || {
        requests_of(&model, "wait").len() >= 8
    });
    assert_eq!(requests_of(&model, "wait").len(), 8);
    world.write("go", "");
    run.finish().ok();
    assert_eq!(requests_of(&model, "wait").len(), 64);
}

#[test]
#[cfg(target_os = "linux")]
fn job_shows_a_child_and_a_cancel_reaches_its_commands() {
    let world = World::new();
    let (command, marker) = endless_family();
    let model = Server::new(
        move |request| match (&*task_of(request), turn_of(request)) {
            ("go", 0) => request.reply("", &[("a", "agent", task("work"))]),
            ("go", 1) => request.reply("", &[("look", "job", json!({ "call": "a" }))]),
            ("go", 2) => request.reply(
                "",
                &[("stop", "job", json!({ "call": "a", "cancel": true }))],
            ),
            ("go", _) => request.reply("Stopped.", &[]),
            _ => request.reply("", &[("s", "shell", bash(&command))]),
        },
    );
    let mut run = steered(&world, &model, &["go"]);
    run.until(is_event_of("call.output", "a.s"));
    assert!(is_running(&marker));
    run.send(json!({ "type": "message", "text": "Look, and stop it." }));
    run.until(is_event_of("call.finished", "a"));
    assert!(!is_running(&marker));
    let ran = run.finish().ok();
    ran.finished("look").is(
        "ok",
        &["running for", "agent-1 works in session", "shell setsid"],
    );
    ran.finished("a.s").is("cancelled", &[]);
    ran.finished("a").is("cancelled", &[]);
}

#[test]
fn a_crash_repeats_nothing_that_a_child_did_and_undo_takes_that_back() {
    let world = World::new();
    let model = team(|name| {
        if name == "go" {
            vec![("a", "agent", task("build"))]
        } else {
            vec![("s", "shell", slow_build())]
        }
    });
    let mut run = steered(&world, &model, &["go"]);
    let session = run.until(is_event("session.started"))["session"]
        .as_str()
        .unwrap()
        .to_owned();
    let child = run.until(is_event("subagent.started"))["session"]
        .as_str()
        .unwrap()
        .to_owned();
    run.until(is_event_of("call.output", "a.s"));
    drop(run);
    ask(&world, MOCK, &model, &["--resume", &child]).fails(1, &["is a subagent's", &session]);

    let ran = ask(&world, MOCK, &model, &["--continue"]).ok();
    assert_eq!(ran.session(), session);
    ran.finished("a")
        .is("interrupted", &["had made these calls:\nshell echo once"]);
    assert_eq!(
        (world.read("builds"), requests_of(&model, "build").len()),
        ("once\n".into(), 1)
    );
    assert_eq!(ending(&ran)["usage"]["input"], 3000);
    world.run(&["session", "undo", &session, "--force"]).ok();
    assert!(!world.work.join("builds").exists());
}

#[test]
fn one_call_of_a_child_can_be_cancelled_and_the_configs_timeout_is_for_each() {
    let world = World::new();
    world.config("[limits]\ntimeout_seconds = 0.2\n[plugins.shell.limits]\ntimeout_seconds = 600");
    let model = team(|name| {
        if name == "go" {
            vec![("a", "agent", task("build"))]
        } else {
            vec![("s", "shell", slow_build())]
        }
    });
    let mut run = steered(&world, &model, &["go"]);
    run.until(is_event_of("call.output", "a.s"));
    std::thread::sleep(std::time::Duration::from_millis(400));
    run.send(json!({ "type": "cancel", "call": "a.s" }));
    let ran = run.finish().ok();
    ran.finished("a.s").is("cancelled", &[]);
    assert_eq!(ran.finished("a").ok(), "done with build");
}

#[test]
fn hooks_see_a_childs_calls_and_its_failure_is_one_result() {
    let world = World::new();
    world.config("[[hooks]]\non = 'before'\ntools = ['write']\ncommand = 'echo Not here.; false'");
    let model = Server::new(|request| match (&*task_of(request), turn_of(request)) {
        ("go", 0) => request.reply(
            "",
            &[("a", "agent", task("write")), ("b", "agent", task(" "))],
        ),
        ("go", _) => request.reply("Done.", &[]),
        (_, 0) => request.reply("", &[("w", "write", json!({ "path": "a", "content": "" }))]),
        _ => Answer::new(400, r#"{"error": {"message": "no such model"}}"#),
    });
    let ran = ask(&world, MOCK, &model, &["go"]).ok();
    ran.finished("a.w").is("denied", &["Not here."]);
    ran.finished("a")
        .is("error", &["The subagent failed", "no such model"]);
    ran.finished("b").is("error", &["empty"]);
    world
        .call("agent", task("x"))
        .is("error", &["tidecell run"]);
}

#[test]
fn findings_reach_the_parent_although_the_last_reply_only_points_to_them() {
    let model = Server::new(|request| match (&*task_of(request), turn_of(request)) {
        ("go", 0) => request.reply("", &[("helper", "agent", task("review"))]),
        ("review", 0) => request.reply("I will look.", &[("tests", "shell", bash("true"))]),
        ("review", 1) => request.reply("It overflows.", &[("rest", "wait", json!({}))]),
        _ => request.reply("See above.", &[]),
    });
    let ran = ask(&World::new(), MOCK, &model, &["go"]).ok();
    assert_eq!(ran.finished("helper").ok(), "It overflows.\n\nSee above.");
}
