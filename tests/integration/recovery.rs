//! Sessions after a crash, damage, a full disk or an upgrade.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::*;

/// A finished session's id and log.
fn finished_session(world: &World, server: &Server) -> (String, PathBuf) {
    let id = ask(world, MOCK, server, &["Go."]).ok().session();
    let log = session_folder(world, &id).join("log.jsonl");
    (id, log)
}

#[test]
fn a_command_that_was_killed_with_its_run_is_interrupted_and_never_rerun() {
    let world = World::new();
    let (command, marker) = endless_family();
    let server = calling(vec![(
        "stuck",
        "shell",
        bash(format!("echo once >> effects; {command}")),
    )]);
    let mut live = steered(&world, &server, &["Go."]);
    live.until(is_event_of("call.output", "stuck"));

    drop(live);

    eventually("the command dies with its host", || !is_running(&marker));
    ask(&world, MOCK, &server, &["--continue"])
        .ok()
        .finished("stuck")
        .is("interrupted", &[]);
    assert_holds(&last_body(&server), &["check before you repeat it"]);
    assert_eq!(world.read("effects"), "once\n");
}

#[test]
fn a_torn_last_record_is_dropped_and_only_reads_run_again() {
    let world = World::new();
    world.write("notes", "old");
    let write = json!({ "path": "made", "content": "by the call" });
    let server = calling(vec![
        ("look", "read", json!({ "path": "notes" })),
        ("make", "write", write),
    ]);
    let (id, log) = finished_session(&world, &server);
    let whole = world.read(&log);
    world.write(&log, &whole[..whole.find(r#""record":{"result""#).unwrap()]);
    world.write("notes", "new");
    world.write("made", "by the user");

    let ran = ask(&world, MOCK, &server, &["--resume", &id]).ok();

    assert_eq!(ran.finished("look").ok(), "new");
    ran.finished("make").is("interrupted", &[]);
    assert_eq!(world.read("made"), "by the user");
    world.run(&["session", "show", &id]).ok();
}

#[test]
fn a_damaged_or_newer_log_is_refused_and_left_untouched() {
    let world = World::new();
    let server = calling(Vec::new());
    let (id, log) = finished_session(&world, &server);
    let whole = world.read(&log) + r#"{"torn"#;
    let cases = [
        (
            whole.replacen(r#"{"input":"#, r#"{"input"#, 1),
            "damaged at line 2",
        ),
        (
            whole.replacen(r#""format":1"#, r#""format":2"#, 1),
            "newer Tidecell",
        ),
        (String::new(), "damaged at line 1"),
    ];
    for (contents, words) in cases {
        world.write(&log, &contents);

        ask(&world, MOCK, &server, &["--resume", &id, "More."]).fails(1, &["log.jsonl", words]);
        world.run(&["session", "fork", &id]).fails(1, &[words]);
        assert_holds(&world.run(&["session", "list"]).ok().stdout, &[&id]);

        assert_eq!(world.read(&log), contents);
    }
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_full_disk_stops_the_run_before_an_unlogged_call_and_it_resumes() {
    let world = World::new();
    let bulky = bash(format!("echo once >> effects # {}", "x".repeat(40_000)));
    let model = scripted(
        &world,
        &[
            json!({ "calls": [call_line("a", "shell", bulky)] }),
            json!({ "text": "Done." }),
        ],
    );
    let limited = r#"trap "" XFSZ; ulimit -f 32; exec "$0" "$@""#;

    let output = world
        .program(
            "bash",
            &["-c", limited, BINARY, "run", "--json", "--model", &model],
        )
        .output();

    let ran = Ran::from(output.unwrap()).fails(1, &["cannot write", "Free some space", "--resume"]);
    assert_eq!(ending(&ran)["status"], "error");
    assert!(!world.work.join("effects").exists());
    assert_eq!(
        world.run(&["run", "--resume", &ran.session()]).ok().stdout,
        "Done.\n"
    );
    assert_eq!(world.read("effects"), "once\n");
}

#[test]
fn a_second_process_on_one_session_is_refused() {
    let world = World::new();
    let server = calling(Vec::new());
    let mut live = steered(&world, &server, &["Hi."]);
    live.until(is_event("session.idle"));

    ask(&world, MOCK, &server, &["--continue", "Me too."])
        .fails(1, &["in use by another process", "session fork"]);

    live.finish().ok();
    ask(&world, MOCK, &server, &["--continue", "My turn."]).ok();
    assert!(!last_body(&server).contains("Me too."));
}

#[test]
fn a_lock_that_briefly_outlives_its_run_does_not_refuse_a_resume() {
    let world = World::new();
    let server = calling(Vec::new());
    let (id, log) = finished_session(&world, &server);
    let straggler = std::fs::File::open(log).unwrap();

    eventually("the lock has been held only briefly", || {
        straggler.lock().unwrap();
        let started = std::time::Instant::now();
        let live = steered(&world, &server, &["--resume", &id, "More."]);
        std::thread::sleep(std::time::Duration::from_millis(400));
        straggler.unlock().unwrap();
        let was_brief = started.elapsed().as_secs() < 1;
        let ran = live.finish();
        assert!(ran.code == Some(0) || !was_brief, "{ran:#?}");
        ran.code == Some(0)
    });
    assert_holds(&last_body(&server), &["More."]);
}

#[test]
fn sessions_are_private_to_their_user() {
    /// Checks the modes of all at and below `path`, and counts the files.
    fn private_files(path: &Path) -> usize {
        assert_eq!(
            path.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{}",
            path.display()
        );
        std::fs::read_dir(path).map_or(1, |entries| {
            entries
                .map(|entry| private_files(&entry.unwrap().path()))
                .sum()
        })
    }
    let world = World::new();
    let model = scripted(
        &world,
        &[json!({ "calls": [call_line("long", "shell", bash("seq 20000"))] })],
    );
    let run = |args: &[&str]| {
        let mut command = world.program("bash", &["-c", r#"umask 0; exec "$0" "$@""#, BINARY]);
        Ran::from(command.args(args).output().unwrap()).ok()
    };

    let id = run(&["run", "--json", "--model", &model]).session();
    run(&["session", "fork", &id]);

    assert_eq!(private_files(&world.state.join("sessions")), 5);
}

const STEPS: usize = 6;

/// A model that takes the first step that the conversation lacks.
fn stepping() -> Server {
    Server::new(|request| {
        match (0..STEPS).find(|step| !request.body.contains(&format!("act-{step}"))) {
            Some(step) => {
                let act = format!("act-{step}");
                let look = format!("look-{step}");
                let command = bash(format!("echo {step} >> effects; echo acted"));
                request.reply(
                    "Next.",
                    &[
                        (act.as_str(), "shell", command),
                        (look.as_str(), "read", json!({ "path": "inputs" })),
                    ],
                )
            }
            None => request.reply("Done.", &[]),
        }
    })
}

#[test]
fn a_run_killed_at_random_moments_ends_with_no_effect_run_twice() {
    for seed in 0..3 {
        let mut random = fastrand::Rng::with_seed(seed);
        let world = World::new();
        let server = stepping();
        world.write("effects", "");
        world.write(
            "inputs",
            json!({ "id": "task", "type": "message", "text": "Take every step." }).to_string(),
        );
        let url = server.base_url();
        let args = [
            "run",
            "--json",
            "--model",
            MOCK,
            "--base-url",
            &url,
            "--inputs",
            "inputs",
            "--continue",
        ];

        for life in 0..6 {
            let mut live = world.spawn(if life == 0 {
                &args[..args.len() - 1]
            } else {
                &args[..]
            });
            let moment = random.u64(1..12);
            live.until(|event| event["seq"] == moment || event["type"] == "session.finished");
        }
        let ran = world.run(&args).ok();

        assert_eq!(ending(&ran)["answer"], "Done.", "seed {seed}");
        let shown = world
            .run(&["session", "show", "--json", &ran.session()])
            .ok();
        let effects = world.read("effects");
        for step in 0..STEPS {
            shown.finished(&format!("look-{step}")).ok();
            let status = shown.finished(&format!("act-{step}")).status;
            let times = effects.matches(&step.to_string()).count();
            let is_sound = matches!((status.as_str(), times), ("ok", 1) | ("interrupted", 0 | 1));
            assert!(
                is_sound,
                "seed {seed}: step {step} is {status}, and ran {times} times"
            );
        }
        assert_eq!(shown.of_type("input.accepted").len(), 1, "seed {seed}");
        assert_each_extends_the_last(&server.requests());
    }
}

#[test]
fn a_log_of_format_1_still_opens_and_resumes() {
    const ID: &str = "cce220129ac8";
    const LOG: &str = include_str!("../fixtures/format-1/sessions/cce220129ac8/log.jsonl");
    let world = World::new();
    let server = calling(Vec::new());
    let log = world.write(session_folder(&world, ID).join("log.jsonl"), LOG);

    assert_holds(
        &world.run(&["session", "list", "--all"]).ok().stdout,
        &[ID, "/project", "Find out when the tide turns."],
    );
    let shown = world.run(&["session", "show", "--json", ID]).ok();
    assert_eq!(shown.finished("notes").ok(), "The tide turns at noon.\n");
    shown.finished("outside").is("denied", &["read:/elsewhere"]);
    assert_eq!(
        world.run(&["session", "stats", "--json", ID]).ok().events()[0]["usage"]["input"],
        6000
    );
    world.run(&["session", "export", ID]).ok();

    let redelivered = json!({ "id": "deploy", "type": "message", "text": "Now deploy." });
    let args = [
        "run",
        "--json",
        "--resume",
        ID,
        "--base-url",
        &server.base_url(),
        "--inputs",
        "-",
    ];
    let ran = world.pipe(&args, redelivered.to_string()).ok();

    ran.finished("deploy").is("interrupted", &[]);
    assert!(
        ran.of_type("input.accepted").is_empty() && !world.work.join("deployed").exists(),
        "{ran:#?}"
    );
    assert_holds(
        &ran.of_type("warning")[0].to_string(),
        &["started in /project"],
    );
    let remembered = [
        "Find out when the tide turns.",
        "The notes say that",
        "Background call server ended",
        "Deploying.",
    ];
    assert_holds(&last_body(&server), &remembered);
    assert!(world.read(log).starts_with(LOG));
}
