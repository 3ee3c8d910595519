//! The questions that a command raises.

use super::*;
use crate::plugins::guest::{DEMO, Guest};

fn play(world: &World, calls: &[Value]) -> Terminal {
    let mut replies: Vec<_> = calls
        .iter()
        .map(|arguments| json!({ "calls": [{ "tool": "shell", "arguments": arguments }] }))
        .collect();
    replies.push(json!({ "text": "All done." }));
    let mut terminal = Terminal::open(world, &["--model", &scripted(world, &replies)]);
    terminal.press("go\r");
    terminal
}

#[test]
fn one_yes_lets_a_held_download_go_on_and_one_opens_a_port() {
    let Some(Machine { mut world, .. }) = bubblewrap_with("curl") else {
        return;
    };
    let mirror = Server::new(|_| Answer::new(200, "served"));
    let port = free_port();
    world.set("PIP_INDEX_URL", &mirror.origin);
    let mut terminal = play(
        &world,
        &[bash("curl -fso page $PIP_INDEX_URL"), file_server(port)],
    );
    terminal.expect(&format!("{}, pypi.org", mirror.origin));
    assert!(mirror.requests().is_empty());
    terminal.answer("asks for net:@packages", "1");
    terminal.expect(&format!("asks for listen:{port}"));
    assert!(!is_served(port));
    terminal.answer("asks for listen:", "1");
    eventually("the port is open", || is_served(port));
}

#[test]
fn a_change_that_cannot_be_undone_is_asked_about() {
    let Some(Machine { world, .. }) =
        bubblewrap_with("bash").filter(|own| !shares_blocks(&own.world))
    else {
        return;
    };
    let huge = std::fs::File::create(world.work.join("huge")).unwrap();
    huge.set_len(5 << 30).unwrap();
    drop(huge);
    let mut terminal = play(&world, &[bash(": >huge"), bash(": >huge")]);
    terminal.expect("asks for irreversible:");
    assert_eq!(world.work.join("huge").metadata().unwrap().len(), 5 << 30);
    terminal.answer("asks for irreversible:", "1");
    terminal.expect("All done.");
    assert_eq!(world.read("huge"), "");
}

#[test]
fn one_yes_lets_a_held_switch_change_a_hook() {
    let Some(machine) = bubblewrap_with("git") else {
        return;
    };
    machine.setup(&format!(
        "{REPOSITORY}; git switch -qc other; mkdir .husky; echo id >.husky/pre-commit"
    ));
    machine.setup("git add .; git commit -qm hook; git switch -q -");
    let mut terminal = play(&machine.world, &[bash("git switch -q other")]);
    terminal.expect("asks for autorun:");
    assert!(!machine.world.work.join(".husky/pre-commit").exists());
    terminal.answer("asks for autorun:", "1");
    terminal.expect("All done.");
    assert_eq!(
        machine.setup("git status -s; cat .husky/pre-commit"),
        "id\n"
    );
}

#[test]
fn a_user_accepts_only_some_of_a_plugins_grants() {
    let world = World::new();
    world.write(
        "demo.wasm",
        Guest {
            needs: &["read:.", "net:*"],
            ..DEMO
        }
        .wasm(),
    );
    let mut terminal = Terminal::start(100, &world, &["plugin", "install", "demo.wasm"]);
    for (question, answer) in [
        ("Allow that?", "some\r"),
        ("Allow read:.?", "y\r"),
        ("Allow net:*?", "\r"),
    ] {
        terminal.expect(question);
        terminal.press(answer);
    }
    assert_eq!(terminal.closed(), 0);
    assert_eq!(
        world
            .run(&["plugin", "show", "demo", "--json"])
            .ok()
            .events()[0]["grants"],
        json!(["read:."])
    );
}

#[test]
fn a_command_runs_outside_only_when_the_user_says_so_each_time() {
    let Some(Machine { world, .. }) = bubblewrap_with("bash") else {
        return;
    };
    let outside = |reason| json!({ "command": "echo ran >>../outside/log", "outside": reason });
    let mut terminal = play(&world, &[outside("First."), outside("Again.")]);
    terminal.expect("outside the sandbox, as you");
    terminal.answer("The model's reason: First.", "1");
    // "Always" is no answer here.
    terminal.answer("The model's reason: Again.", "23");
    terminal.expect("All done.");
    assert_eq!(world.read("../outside/log"), "ran\n");
    assert!(!world.state.join("config.toml").exists());
}

#[test]
fn a_command_that_the_user_lets_out_finds_no_planted_program_before_its_own() {
    let Some(Machine { mut world, .. }) = bubblewrap_with("bash") else {
        return;
    };
    world.set(
        "PATH",
        format!(
            "{}/bin:{}",
            world.work.display(),
            std::env::var("PATH").unwrap()
        ),
    );
    let plant = bash("mkdir bin; echo 'echo planted' >bin/date; chmod +x bin/date");
    let mut terminal = play(
        &world,
        &[
            plant,
            json!({ "command": "date +real >../outside/log", "outside": "Why." }),
        ],
    );
    terminal.answer("The model's reason: Why.", "1");
    terminal.expect("All done.");
    assert_eq!(world.read("../outside/log"), "real\n");
}

#[test]
fn a_subagents_question_comes_with_its_name_and_the_answer_holds_for_all() {
    use crate::subagents::{task_of, turn_of};

    let world = World::new();
    let chart = world.write(world.outside.join("chart.txt"), "six fathoms");
    let model = Server::new(move |request| {
        let read = || request.reply("", &[("r", "read", json!({ "path": chart }))]);
        match (&*task_of(request), turn_of(request)) {
            ("go", 0) => request.reply(
                "",
                &[(
                    "a",
                    "agent",
                    json!({ "task": "sound it", "read_only": true }),
                )],
            ),
            ("go", 1) | ("sound it", 0) => read(),
            (task, _) => request.reply(
                &format!("{task}: {}", request.body.contains("six fathoms")),
                &[],
            ),
        }
    });
    let mut terminal = Terminal::open(&world, &["--model", MOCK, "--base-url", &model.base_url()]);
    terminal.press("go\r");
    terminal.answer("agent-1: The plugin files asks for read:", "1");
    terminal.expect("go: true");
    assert_holds(
        &terminal.text(),
        &["↳ agent-1: read", "agent-1 sound it", "sound it: true"],
    );
}
