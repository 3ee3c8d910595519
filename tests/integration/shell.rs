//! The `shell` and `job` tools.

use crate::support::*;

fn batch(world: &World) -> Live {
    world.spawn(&["call", "--json", "--batch", "-"])
}

#[test]
fn output_streams_while_the_command_runs() {
    let world = World::new();
    let mut live = batch(&world);
    live.send(call_line("slow", "shell", slow_build()));

    assert_eq!(
        live.until(is_event_of("call.output", "slow"))["text"],
        "began\n"
    );
    world.write("go", "");
    assert_eq!(
        live.finish().ok().finished("slow").ok(),
        format!("began\n{BUILT}\n")
    );
}

#[test]
fn a_command_runs_in_the_workspace_with_no_input() {
    let world = World::new();
    let mut live = batch(&world);
    live.send(call_line("here", "shell", bash("cat; pwd")));

    live.until(is_event_of("call.finished", "here"));
    assert_eq!(
        live.finish().finished("here").ok(),
        format!("{}\n", world.work.display())
    );
}

#[test]
fn a_failed_command_is_an_error_with_both_streams_and_its_status() {
    let failed = World::new()
        .call("shell", bash("echo out; echo err >&2; exit 3"))
        .is("error", &[]);
    assert_eq!(failed.text, "out\nerr\nexit status 3");
}

#[test]
fn a_command_gets_no_api_key() {
    let mut world = World::new();
    world.config("[providers.ollama]\nkey_variable = 'HOUSE_PASS'");
    for vendor in [
        "ANTHROPIC",
        "OPENAI",
        "OPENROUTER",
        "FIREWORKS",
        "COMPATIBLE",
    ] {
        world.set(&format!("{vendor}_API_KEY"), "sk-not-for-commands");
    }
    world.set("HOUSE_PASS", "sk-not-for-commands");

    for flags in [&[][..], &["--unconfined"]] {
        let variables = world
            .call_with(flags, "shell", bash("env"))
            .is("ok", &["PATH="])
            .text;
        assert!(
            !variables.contains("sk-not-for-commands"),
            "{flags:?}: {variables}"
        );
    }
}

#[test]
fn a_call_ends_with_its_command_though_a_grandchild_holds_the_pipe() {
    let command = format!(
        "({}; echo late) & echo done",
        wait_for("never").replace("exit 99", "break")
    );
    let output = World::new().call("shell", bash(command)).ok();
    assert!(output.starts_with("done\n") && !output.contains("late"));
}

#[test]
fn a_timeout_keeps_the_output_so_far_and_stops_every_process() {
    let has_output = |seconds: u32| {
        let (command, marker) = endless_family();
        let ended = World::new().call("shell", json!({ "command": command, "timeout": seconds }));
        assert!(!is_running(&marker));
        ended
            .is("timeout", &[&format!("Timed out after {seconds} s")])
            .text
            .contains("up\n")
    };
    // On a busy machine, the command may not have begun by then.
    assert!([3, 10, 30].into_iter().any(has_output));
}

#[test]
fn the_timeout_option_limits_a_command_and_says_how_to_raise_it() {
    World::new()
        .call_with(&["--timeout", "0.2"], "shell", bash(wait_for("never")))
        .is("timeout", &["--timeout"]);
}

#[test]
fn a_result_has_no_escapes_and_no_overwritten_progress() {
    let command = r"printf '\033[31mred\033[0m\n10%%\r50%%\r100%%\r\n\377'";
    assert_eq!(
        World::new().call("shell", bash(command)).ok(),
        "red\n100%\n\u{fffd}"
    );
}

#[test]
fn a_background_command_holds_no_run_open_and_is_stopped_with_it() {
    let world = World::new();
    let (command, marker) = endless_family();
    let server = calling(vec![(
        "serve",
        "shell",
        json!({ "command": command, "background": true }),
    )]);
    let mut live = steered(&world, &server, &["Serve."]);

    live.until(is_event("session.idle"));
    eventually("the server is up", || world.work.join("born").exists());
    assert!(is_running(&marker));
    let ran = live.finish().ok();

    ran.finished("serve")
        .is("ok", &["still running in the background"]);
    assert_eq!(server.requests().len(), 2);
    assert!(!is_running(&marker));
}

#[test]
fn the_exit_of_a_background_command_is_a_notice() {
    let world = World::new();
    let command = format!(
        "{}; echo port-$((8000 + 80)) is taken; exit 1",
        wait_for("go")
    );
    let server = calling(vec![(
        "serve",
        "shell",
        json!({ "command": command, "background": true }),
    )]);
    let mut live = steered(&world, &server, &["Serve."]);

    live.until(is_event("session.idle"));
    world.write("go", "");
    live.until(is_event_of("call.exited", "serve"));
    live.finish().ok();

    assert_holds(
        &last_body(&server),
        &["Background call serve ended (error)", "port-8080 is taken"],
    );
}

#[test]
fn long_output_keeps_its_head_and_tail_and_job_pages_through_the_rest() {
    let world = World::new();
    let whole: String = (1..=20_000)
        .map(|number| number.to_string() + "\n")
        .collect();
    let number_after = |text: &str, words: &str| -> Option<usize> {
        text.split_once(words)?
            .1
            .split(|letter: char| !letter.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    };
    let mut live = batch(&world);
    let mut result = |id: &str, tool: &str, arguments: Value| {
        live.send(call_line(id, tool, arguments));
        live.until(is_event("call.finished"))["content"][0]["text"]
            .as_str()
            .unwrap()
            .to_owned()
    };

    let excerpt = result("long", "shell", bash("seq 20000"));
    assert!(
        excerpt.len() < 33_000 && excerpt.ends_with("\n19999\n20000\n"),
        "{excerpt}"
    );
    let mut next = number_after(&excerpt, "`job` with call \"long\" and offset ");
    let mut seen = excerpt[..next.unwrap()].to_owned();
    while let Some(offset) = next {
        assert_eq!(offset, seen.len());
        let page = result(
            &format!("page-{offset}"),
            "job",
            json!({ "call": "long", "offset": offset }),
        );
        next = number_after(&page, "more bytes, from offset ");
        let text = page.strip_prefix("[long: ok]\n").unwrap();
        seen += &text[..next.map_or(text.len(), |end| end - offset)];
    }
    assert_eq!(seen, whole);
}

#[test]
fn job_shows_a_running_call_and_cancels_it_alone() {
    let world = World::new();
    let (command, marker) = endless_family();
    let mut live = batch(&world);
    live.send(call_line("other", "shell", slow_build()));
    live.send(call_line("stuck", "shell", bash(command)));
    live.until(is_event_of("call.output", "stuck"));

    live.send(call_line("peek", "job", json!({ "call": "stuck" })));
    live.until(is_event_of("call.finished", "peek"));
    live.send(call_line(
        "stop",
        "job",
        json!({ "call": "stuck", "cancel": true }),
    ));
    live.until(is_event_of("call.finished", "stop"));
    assert!(!is_running(&marker));
    live.send(call_line("typo", "job", json!({ "call": "stuk" })));
    world.write("go", "");
    let ran = live.finish();

    ran.finished("peek")
        .is("ok", &["[stuck: running for ", "up\n"]);
    ran.finished("stop").is("ok", &["[stuck: cancelled]"]);
    ran.finished("stuck").is("cancelled", &["up\n"]);
    ran.finished("typo").is("error", &["no call `stuk`"]);
    ran.finished("other").is("ok", &[BUILT]);
}

#[test]
fn output_on_disk_has_a_cap_and_the_tail_survives_it() {
    const CAP: u64 = 32 << 20;
    let world = World::new();
    let flood = bash(format!(
        "yes {} | head -c {}; echo; echo the end",
        "x".repeat(999),
        CAP + 500_000
    ));
    let beyond = call_line("beyond", "job", json!({ "call": "flood", "offset": CAP }));
    let model = scripted(
        &world,
        &[
            json!({ "calls": [call_line("flood", "shell", flood)] }),
            json!({ "after": ["flood"], "calls": [beyond] }),
        ],
    );

    world.run(&["run", "--model", &model]).ok();

    let sessions = world.run(&["session", "list", "--json"]).events();
    let id = sessions[0][0]["id"].as_str().unwrap();
    let shown = world.run(&["session", "show", "--json", id]);
    assert!(shown.finished("flood").ok().ends_with("\nthe end\n"));
    shown.finished("beyond").is("ok", &["bytes were not kept"]);
    let files = std::fs::read_dir(session_folder(&world, id).join("output")).unwrap();
    assert_eq!(
        files
            .map(|file| file.unwrap().metadata().unwrap().len())
            .sum::<u64>(),
        CAP
    );
}

#[test]
fn a_projects_own_tests_of_colour_see_no_wish_against_it() {
    let world = World::new();
    assert_eq!(
        world.call("shell", bash("echo \"[$NO_COLOR]\"")).ok(),
        "[]\n"
    );
}
