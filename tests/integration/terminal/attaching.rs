//! Sessions that outlive their terminal, and terminals that join them.

use rustix::process::{Pid, Signal, kill_process};

use super::Terminal;
use crate::detached::{await_state, detach, listed, notifying};
use crate::support::*;

impl Terminal {
    fn hang_up(&mut self) {
        let pid = self.child.process_id().unwrap().cast_signed();
        kill_process(Pid::from_raw(pid).unwrap(), Signal::HUP).unwrap();
        self.child.wait().unwrap();
    }
}

fn latest(world: &World) -> String {
    listed(world, &[])[0]["id"].as_str().unwrap().into()
}

fn building(world: &World) -> String {
    let build = json!({ "text": "Building.", "calls": [call_line("slow", "shell", slow_build())] });
    scripted(
        world,
        &[build, json!({ "text": "It is built.", "after": ["slow"] })],
    )
}

#[test]
fn the_work_outlives_its_terminal_and_two_others_answer_and_see_it_end() {
    let world = World::new();
    let chart = world.write(world.outside.join("chart"), "six fathoms");
    let replies = [
        json!({ "text": "Building.", "calls": [call_line("slow", "shell", slow_build())] }),
        json!({ "calls": [call_line("asks", "read", json!({ "path": chart }))], "after": ["slow"] }),
        json!({ "text": "It is deep.", "after": ["asks"] }),
    ];
    let mut first = Terminal::open(&world, &["-m", &scripted(&world, &replies)]);
    first.press("sound the bay\r");
    first.expect("s  began");
    first.hang_up();
    let session = latest(&world);

    let mut watcher = Terminal::open(&world, &["attach"]);
    for seen in ["› sound the bay", "Building.", "s  began"] {
        watcher.expect(seen);
    }
    world.write("go", "");
    await_state(&world, &session, "asking");
    let mut answerer = Terminal::open(&world, &["attach", &session]);
    answerer.answer("files asks for read:", "1");
    for terminal in [&mut watcher, &mut answerer] {
        terminal.expect("It is deep.");
        await_state(&world, &session, "idle");
        terminal.press("\x04");
        assert_eq!(terminal.closed(), 0);
    }
    assert_eq!(listed(&world, &[])[0]["state"], "ended");
}

#[test]
fn detach_lets_the_work_go_on_and_ctrl_c_stops_it() {
    let world = World::new();
    let mut terminal = Terminal::open(&world, &["-m", &building(&world)]);
    terminal.press("build\r");
    terminal.expect("s  began");
    terminal.press("/detach\r");
    assert_eq!(terminal.closed(), 0);
    terminal.expect(&format!("tidecell attach {}", latest(&world)));
    assert_eq!(listed(&world, &[])[0]["state"], "working");

    let mut terminal = Terminal::open(&world, &["--continue"]);
    terminal.expect("s  began");
    terminal.press("\x03\x03");
    assert_eq!(terminal.closed(), 130);
    assert_eq!(listed(&world, &[])[0]["state"], "ended");
}

#[test]
fn a_session_that_has_lost_its_terminal_pauses_after_its_allowance() {
    let world = World::new();
    let prices = format!("[models.\"{MOCK}\"]\nprices = {{ input = 1000, output = 0 }}");
    let notified = notifying(&world, &format!("max_unattended_cost = 2\n{prices}"));
    let model = in_turns(|turn, request| match turn {
        0 => request.reply("", &[("slow", "shell", slow_build())]),
        1..6 => request.reply("", &[("c", "shell", bash("true"))]),
        _ => request.reply("All done.", &[]),
    });
    let mut terminal = Terminal::open(
        &world,
        &["-m", MOCK, "--base-url", &model.base_url(), "--blocking"],
    );
    terminal.press("go\r");
    terminal.expect("s  began");
    terminal.hang_up();
    // Its answer follows the news of the hang-up.
    let session = latest(&world);
    world.write("go", "");

    await_state(&world, &session, "asking");
    assert_eq!(model.requests().len(), 3);
    eventually("the user is told", || {
        world.read(&notified).contains("asking It has spent $2.00")
    });
    let mut terminal = Terminal::open(&world, &["attach"]);
    terminal.expect("Enter lets it go on");
    terminal.press("\r");
    terminal.expect("All done.");
}

#[test]
fn it_switches_among_sessions_that_are_at_work() {
    let world = World::new();
    let model = building(&world);
    let other = detach(&world, &["-m", &model, "--name", "other", "the other task"]);
    let mut terminal = Terminal::open(&world, &["-m", &model]);
    terminal.press("my task\r");
    terminal.expect("s  began");
    terminal.press("/rename mine\r/resume\r");
    terminal.expect("[mine] my task  this one · working");
    terminal.press("other\r");
    terminal.expect(&format!("Attached to session {other}"));

    world.write("go", "");
    terminal.expect("It is built.");
    eventually("the first has finished alone", || {
        world
            .run(&["session", "show", "mine"])
            .stdout
            .contains("It is built.")
    });
    world.run(&["session", "stop", "other"]).ok();
    terminal.expect("The session has ended.");
    terminal.press("again\r");
    terminal.expect(&format!("Resumed session {other}"));
}

#[test]
fn merge_hands_a_conflict_to_the_model_and_can_be_undone() {
    let world = World::new();
    world.write("tide", "low\n");
    let write = |id, text| json!({ "calls": [call_line(id, "shell", bash(format!("echo {text} > tide")))] });
    let replies = [
        write("first", "high"),
        json!({ "text": "It is high.", "after": ["first"] }),
        write("second", "both"),
        json!({ "text": "It is resolved.", "after": ["second"] }),
    ];
    let mut terminal = Terminal::open(&world, &["--worktree", "-m", &scripted(&world, &replies)]);
    terminal.expect("worktree · script/");
    terminal.press("raise it\r");
    terminal.expect("It is high.");
    let session = latest(&world);
    await_state(&world, &session, "idle");
    world.write("tide", "ebb\n");

    terminal.press("/merge\r");
    terminal.expect("these files conflict: tide");
    terminal.press("\r");
    terminal.expect("It is resolved.");
    await_state(&world, &session, "idle");
    terminal.press("/merge\r");
    terminal.expect("now works in the project itself");
    assert_eq!(world.read("tide"), "both\n");
    assert_eq!(listed(&world, &[])[0]["worktree"], Value::Null);

    terminal.press("/undo\r");
    terminal.expect("The merge is taken back");
    assert_eq!(world.read("tide"), "ebb\n");
    world.run(&["session", "merge", &session]).ok();
    assert_eq!(world.read("tide"), "both\n");
}

#[test]
fn a_sessions_limits_and_server_go_with_it_through_resume_fork_and_new() {
    let mut world = World::new();
    world.set("ANTHROPIC_API_KEY", "another-providers-key");
    world.write("secret", "hush");
    let model = Server::new(|request| {
        let news = request.prompt().last().unwrap().to_string();
        match news.split_once("peek-") {
            Some((_, rest)) => request.reply(
                &format!("Try {}.", &rest[..1]),
                &[("r", "read", json!({ "path": "secret" }))],
            ),
            None => request.reply("Done.", &[]),
        }
    });
    let session = detach(
        &world,
        &[
            "-m",
            MOCK,
            "--base-url",
            &model.base_url(),
            "--hide",
            "secret",
            "go",
        ],
    );
    await_state(&world, &session, "ended");
    let unused = Server::new(|request| request.reply("Wrong.", &[]));
    world.config("model = 'anthropic/mock'");

    let mut terminal = Terminal::open(&world, &["--base-url", &unused.base_url()]);
    for (number, command) in [&format!("/resume {session}"), "/fork", "/new"]
        .iter()
        .enumerate()
    {
        terminal.press(&format!("{command}\rpeek-{number}\r"));
        terminal.expect(&format!("Try {number}."));
        eventually("the read is refused", || {
            last_body(&model).contains("has hidden it")
        });
        await_state(&world, &latest(&world), "idle");
    }
    assert!(
        model
            .requests()
            .iter()
            .all(|request| !request.body.contains("hush"))
    );
    assert!(unused.requests().is_empty());
}
