//! `tidecell run`, from the prompt to the answer.

use crate::support::*;

fn fixes_a_bug_while_a_slow_call_runs(model: &str) {
    let world = World::new();
    world.write("sum.sh", "echo sum=$((2 - 3))\n");
    let go = world.work.join("go");
    let server = in_turns(move |turn, request| match turn {
        0 => request.reply(
            "Looking.",
            &[
                ("slow", "shell", slow_build()),
                ("look", "read", json!({ "path": "sum.sh" })),
            ],
        ),
        1 => {
            let fix = json!({ "path": "sum.sh", "old": "2 - 3", "new": "2 + 3" });
            request.reply(
                "Fixing.",
                &[
                    ("fix", "edit", fix),
                    ("check", "shell", bash("bash sum.sh")),
                ],
            )
        }
        _ if request.body.contains(BUILT) => request.reply("Fixed.", &[]),
        _ => {
            if request.body.contains("sum=5") {
                std::fs::write(&go, "").unwrap();
            }
            request.reply("Waiting.", &[])
        }
    });

    let ran = ask(&world, model, &server, &["Fix the sum."]).ok();

    assert_eq!(world.read("sum.sh"), "echo sum=$((2 + 3))\n");
    assert_eq!(ending(&ran)["answer"], "Fixed.");
    assert!(ran.seq("call.finished", "check") < ran.seq("call.finished", "slow"));
    let requests = server.requests();
    assert_holds(&requests[1].body, &["[running as slow]", "2 - 3"]);
    let deliveries: usize = requests
        .iter()
        .map(|request| request.body.matches(BUILT).count())
        .sum();
    assert_eq!(deliveries, 1);
    assert_holds(
        &last_body(&server),
        &[r#"<late-result call=\"slow\" tool=\"shell\""#, BUILT],
    );
    assert_each_extends_the_last(&requests);
}

#[test]
fn a_bug_is_fixed_while_a_slow_call_runs_on_responses() {
    fixes_a_bug_while_a_slow_call_runs(PROVIDERS[0]);
}

#[test]
fn a_bug_is_fixed_while_a_slow_call_runs_on_messages() {
    fixes_a_bug_while_a_slow_call_runs(PROVIDERS[1]);
}

#[test]
fn a_bug_is_fixed_while_a_slow_call_runs_on_chat_completions() {
    fixes_a_bug_while_a_slow_call_runs(PROVIDERS[2]);
}

#[test]
fn blocking_sends_nothing_until_every_call_has_ended() {
    let world = World::new();
    let server = calling(vec![
        ("slow", "shell", slow_build()),
        ("quick", "search", json!({})),
    ]);
    let mut live = steered(&world, &server, &["--blocking", "Build."]);
    live.until(is_event_of("call.finished", "quick"));

    // In the default mode, a message sends a request at once.
    live.send(json!({ "id": "hurry", "type": "message", "text": "Hurry up." }));
    live.until(is_event("input.accepted"));
    world.write("go", "");
    let ran = live.finish().ok();

    assert_eq!(ran.of_type("turn.started").len(), 2);
    let body = last_body(&server);
    assert_holds(&body, &[BUILT, "Hurry up."]);
    assert!(
        !body.contains("running as") && !body.contains("late-result"),
        "{body}"
    );
}

#[test]
fn the_tour_shows_overlap_a_late_result_and_a_refusal_and_changes_nothing() {
    let world = World::new();
    let is_late = |ran: &Ran| {
        ran.of_type("turn.started")
            .iter()
            .any(|turn| turn["delivered"] == json!(["slow"]))
    };

    // A busy machine can take as long for the quick call as for the slow one.
    let mut tours = (0..3).map(|_| world.run(&["run", "--json", "--model", "script/tour"]).ok());
    let ran = tours.find(is_late).expect("no result was late");

    assert!(ran.seq("call.started", "look") < ran.seq("call.finished", "slow"));
    ran.finished("outside").is("denied", &["--allow read:"]);
    assert_holds(
        ending(&ran)["answer"].as_str().unwrap(),
        &["scripted model", "OPENAI_API_KEY"],
    );
    assert_eq!(std::fs::read_dir(&world.work).unwrap().count(), 0);
}

#[test]
fn the_prompt_and_the_default_tools_fit_in_4000_bytes() {
    let world = World::new();
    for model in PROVIDERS {
        let server = calling(Vec::new());
        ask(&world, model, &server, &["Hi."]).ok();

        let prompt = json!(server.requests()[0].prompt()).to_string();
        assert_holds(
            &prompt,
            &["never poll", r#""name":"shell""#, r#""name":"job""#],
        );
        assert!(prompt.len() <= 4000, "{model}: {} bytes", prompt.len());
    }
}

#[test]
fn the_answer_goes_to_stdout_and_progress_to_stderr_and_a_failed_call_fails_no_run() {
    let world = World::new();
    let first = json!({ "text": "Trying.", "calls": [call_line("try", "shell", bash("exit 3"))] });
    let model = scripted(&world, &[first, json!({ "text": "It fails." })]);

    let ran = world.run(&["run", "--model", &model]).ok();

    assert_eq!(ran.stdout, "It fails.\n");
    assert_holds(&ran.stderr, &["Trying.", "shell exit 3", "exit status 3"]);
}

#[test]
fn the_prompt_may_come_from_stdin() {
    let world = World::new();
    let server = calling(Vec::new());

    world
        .pipe(
            &[
                "run",
                "--model",
                MOCK,
                "--base-url",
                &server.base_url(),
                "-",
            ],
            "\u{feff}Un café.",
        )
        .ok();

    assert_eq!(
        server.requests()[0].json()["messages"][1],
        json!({ "role": "user", "content": "Un café." })
    );
}

#[test]
fn a_bad_call_tells_the_model_how_to_mend_it() {
    let server = calling(vec![
        ("a", "cat", json!({})),
        ("b", "read", json!({ "path": 7 })),
    ]);

    ask(&World::new(), MOCK, &server, &["Read."]).ok();

    assert_holds(
        &last_body(&server),
        &[
            "There is no tool `cat`. The tools are: shell",
            "{path, offset?, limit?}",
        ],
    );
}

#[test]
fn bad_options_give_one_message_with_the_cause_and_the_remedy() {
    let world = World::new();
    let refuses = |args: &[&str], code: i32, words: &[&str]| {
        let ran = world.run(&[&["run"], args].concat()).fails(code, words);
        assert_eq!(
            (ran.stdout.as_str(), ran.stderr.lines().count()),
            ("", 1),
            "{ran:#?}"
        );
    };

    refuses(&["Hi."], 1, &["no model", "OPENAI_API_KEY", "script/tour"]);
    refuses(
        &["--model", "openai/mock", "Hi."],
        1,
        &["OPENAI_API_KEY is not set"],
    );
    refuses(&["--model", "gpt", "Hi."], 2, &["`gpt`", "PROVIDER/NAME"]);
    refuses(&["--model", MOCK, "Hi."], 2, &["--base-url"]);
    refuses(
        &["--model", MOCK, "--base-url", "no URL", "Hi."],
        2,
        &["not an HTTP URL", "/v1"],
    );
    refuses(
        &["--model", "script/missing"],
        1,
        &["cannot read the script missing"],
    );
    refuses(&["--model", "script/tour", " "], 2, &["no prompt"]);
    refuses(
        &["--model", "script/tour", "-C", "missing"],
        2,
        &["missing is not a folder"],
    );
    refuses(
        &["--model", "script/tour", "--disable-tool", "cat"],
        2,
        &["no tool `cat`", "tidecell tools"],
    );
    refuses(
        &["--model", "script/tour", "--inputs", "-", "-"],
        2,
        &["not both"],
    );
    assert!(!world.state.join("sessions").exists());
}

#[test]
fn a_script_may_have_crlf_a_bom_and_blank_lines() {
    let world = World::new();
    let first = json!({ "calls": [{ "tool": "write", "arguments": { "path": "été", "content": "café" } }] });
    world.write(
        "mon scénario.jsonl",
        format!(
            "\u{feff}{first}\r\n\r\n{}\r\n \r\n",
            json!({ "text": "Voilà." })
        ),
    );

    assert_eq!(
        world
            .run(&["run", "--model", "script/mon scénario.jsonl"])
            .ok()
            .stdout,
        "Voilà.\n"
    );
    assert_eq!(world.read("été"), "café");
}

#[test]
fn a_bad_script_is_refused_before_any_of_it_runs() {
    let world = World::new();
    let first =
        json!({ "calls": [call_line("a", "write", json!({ "path": "made", "content": "" }))] });
    let model = scripted(&world, &[first, json!({ "txet": "Done." })]);

    world
        .run(&["run", "--model", &model])
        .fails(1, &["line 2", "`txet`"]);
    assert!(!world.work.join("made").exists());
    world
        .run(&["run", "--model", &scripted(&world, &[])])
        .fails(1, &["is empty"]);
}

#[test]
fn escapes_from_the_model_or_a_tool_never_reach_the_terminal() {
    let world = World::new();
    let escapes = "\x1b]0;title\x07\x1b[2J\u{9b}31m";
    world.write("noisy", format!("{escapes}from the tool"));
    let call = call_line("a", "shell", bash(format!("cat noisy; exit 1 # {escapes}")));
    let first = json!({ "text": format!("{escapes}remark"), "calls": [call] });
    let model = scripted(
        &world,
        &[first, json!({ "text": format!("{escapes}answer") })],
    );

    let ran = world
        .run(&["run", "--model", &model, &format!("{escapes}task")])
        .ok();
    let sessions = world.run(&["session", "list", "--json"]).events();
    let shown = world
        .run(&["session", "show", sessions[0][0]["id"].as_str().unwrap()])
        .ok();

    let all = [
        ran.stdout,
        ran.stderr,
        shown.stdout,
        world.run(&["session", "list"]).stdout,
    ]
    .concat();
    assert_holds(&all, &["task", "remark", "from the tool", "answer"]);
    assert!(!all.contains(['\x1b', '\x07', '\u{9b}']), "{all:?}");
}

#[test]
fn no_color_turns_colour_off() {
    let mut world = World::new();
    let is_coloured = |world: &World| {
        world
            .run(&["run", "Hi."])
            .fails(1, &["no model"])
            .stderr
            .contains('\x1b')
    };

    assert!(!is_coloured(&world), "a pipe gets plain text");
    world.set("CLICOLOR_FORCE", 1);
    assert!(is_coloured(&world));
    world.set("NO_COLOR", 1);
    assert!(!is_coloured(&world));
}

#[test]
fn each_command_has_a_man_page() {
    let world = World::new();
    world.run(&["man", "pages"]).ok();
    let page = |name: &str| std::fs::read_to_string(world.work.join("pages").join(name)).unwrap();
    assert_holds(
        &page("tidecell.1"),
        &[".TH tidecell 1", r"tidecell\-run(1)"],
    );
    assert_holds(&page("tidecell-plugin-install.1"), &[r"\-\-sha256"]);
    world
        .run(&["man", "pages/tidecell.1"])
        .fails(1, &["cannot write into pages/tidecell.1"]);
}

#[test]
fn a_listing_whose_reader_has_left_ends_quietly() {
    let world = World::new();
    let writer = std::io::pipe().unwrap().1;
    let ended = world
        .program(BINARY, &["completions", "bash"])
        .stdout(writer)
        .output()
        .unwrap();
    assert_eq!(
        (
            ended.status.code(),
            String::from_utf8_lossy(&ended.stderr).as_ref()
        ),
        (Some(1), "")
    );
}

#[test]
fn help_has_examples_and_each_shell_has_completions() {
    let world = World::new();
    assert_holds(
        &world.run(&["--help"]).ok().stdout,
        &["Examples:", "tidecell run --model script/tour"],
    );
    for shell in ["zsh", "fish", "bash"] {
        let script = world.run(&["completions", shell]).ok().stdout;
        assert_holds(&script, &["max-turns", "session"]);
        world.write(shell, script);
    }
    let complete = "source ./bash; COMP_WORDS=(tidecell ses); COMP_CWORD=1; _tidecell tidecell \
                    ses; echo $COMPREPLY";
    assert_eq!(
        Ran::from(world.program("bash", &["-c", complete]).output().unwrap())
            .ok()
            .stdout,
        "session\n"
    );
}
