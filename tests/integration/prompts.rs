//! What becomes a run's first message: piped input, named prompts and skills.

use std::io::Write;
use std::process::Stdio;

use crate::subagents::task_of;
use crate::support::*;

fn agreeing() -> Server {
    Server::new(|request| request.reply("Fine.", &[]))
}

/// The message that the model gets for this prompt.
fn sent(world: &World, prompt: &str) -> String {
    let model = agreeing();
    ask(world, MOCK, &model, &[prompt]).ok();
    task_of(&model.requests()[0])
}

#[test]
fn piped_input_follows_the_prompt_with_or_without_run() {
    let world = World::new();
    for start in [&["run"][..], &[]] {
        let model = agreeing();
        let args = ["review this", "-m", MOCK, "--base-url", &model.base_url()];
        world
            .pipe(&[start, &args].concat(), "\u{feff}+a ``` b\n")
            .ok();
        let message = task_of(&model.requests()[0]);
        assert_eq!(message, "review this\n\n````\n+a ``` b\n````");
    }
    let binary = world.pipe(&["run", "-m", "script/tour", "look"], b"\x89PNG\0\0");
    binary.fails(2, &["not text", "--image"]);
}

#[test]
fn a_silent_pipe_is_given_up_unless_a_dash_waits_for_it() {
    let world = World::new();
    let model = agreeing();
    let start = |more: &[&str]| {
        let mut command = world.command(&["run", "-m", MOCK, "--base-url", &model.base_url()]);
        let command = command.args(more).stdin(Stdio::piped());
        command
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut patient = start(&["patient", "-"]);
    let mut hasty = start(&["hasty"]);
    let _open = hasty.stdin.take();
    let hasty = Ran::from(hasty.wait_with_output().unwrap()).ok();
    assert_holds(&hasty.stderr, &["warning", "standard input", "3 s"]);
    patient.stdin.take().unwrap().write_all(b"late").unwrap();
    Ran::from(patient.wait_with_output().unwrap()).ok();
    let messages: Vec<_> = model.requests().iter().map(task_of).collect();
    assert_eq!(messages, ["hasty", "patient\n\n```\nlate\n```"]);
}

#[test]
fn a_mistyped_command_is_no_prompt_and_a_bare_resume_needs_a_terminal() {
    let world = World::new();
    world.run(&["doctr"]).fails(2, &["Did you mean `doctor`"]);
    world
        .run(&["sesion", "list"])
        .fails(2, &["Did you mean `session`"]);
    world.run(&["resume"]).fails(2, &["`--resume`"]);
    world.run(&["mend", "the", "bug"]).fails(2, &["in quotes"]);
    world.run(&["run", "--resume"]).fails(2, &["session list"]);
}

#[test]
fn named_prompts_take_their_arguments_wherever_they_are_kept() {
    let world = World::new();
    world.write(".agents/commands/fix.md", "Fix $ARGUMENTS, for $5.");
    world.write("../home/.agents/commands/fix.md", "The user's own.");
    let claude = "\u{feff}---\r\nargument-hint: [a] [b]\r\n---\r\nMove $1 to $2.\r\n";
    world.write(".claude/commands/files/Move.md", claude);
    world.write("../home/.claude/commands/brief.md", "Be brief.\n");
    for (typed, message) in [
        ("/fix the $1 bug", "Fix the $1 bug, for $5."),
        ("/files:move 'a b' c", "Move a b to c."),
        (
            r"/files:move #12 a\b don't test",
            "Move #12 to a\\b.\n\ndon't test",
        ),
        ("/brief about\ntides", "Be brief.\n\nabout\ntides"),
        ("/tmp is full", "/tmp is full"),
    ] {
        assert_eq!(sent(&world, typed), message);
    }
    assert_holds(&sent(&world, "/init"), &["AGENTS.md"]);
    assert_holds(
        &world.run(&["session", "list"]).ok().stdout,
        &["/fix the $1 bug"],
    );
}

#[test]
fn a_skill_runs_by_its_name_also_if_the_model_is_not_offered_it() {
    let world = World::new();
    let skill = "---\ndescription: Ships\ndisable-model-invocation: true\n---\nShip $ARGUMENTS $1.";
    world.write("../home/.claude/skills/ship/SKILL.md", skill);
    let model = agreeing();
    ask(&world, MOCK, &model, &["/ship v2"]).ok();
    assert_holds(&last_body(&model), &["Ship v2 $1.", ".claude/skills/ship"]);
    assert!(!last_body(&model).contains("Ships"));

    world.write(".agents/commands/ship.md", "The prompt.");
    assert_eq!(sent(&world, "/ship"), "The prompt.");
    assert_holds(&sent(&world, "/skill:ship v3"), &["Ship v3"]);
}

#[test]
fn a_prompts_link_out_of_the_project_is_not_followed() {
    let world = World::new();
    let secret = world.write("../outside/secret", "six fathoms");
    let link = world
        .write(".agents/commands/a.md", "")
        .with_file_name("leak.md");
    std::os::unix::fs::symlink(secret, link).unwrap();
    let model = agreeing();
    ask(&world, MOCK, &model, &["/leak"]).fails(1, &["leak.md", "link"]);
    assert!(model.requests().is_empty());
}

#[test]
fn a_review_is_a_read_only_subagents_answer_which_the_model_reads_later() {
    let world = World::new();
    world.config("[[hooks]]\non = 'stop'\ncommand = 'test -e mended'");
    let model = in_turns(|turn, request| match turn {
        0 => request.reply("", &[("w", "write", json!({ "path": "a", "content": "" }))]),
        _ => request.reply("Line 3 is wrong.", &[]),
    });
    let ran = ask(&world, MOCK, &model, &["/review main"]).ok();
    assert_eq!(ending(&ran)["answer"], "Line 3 is wrong.");
    assert_eq!(ending(&ran)["usage"]["input"], 2_000);
    assert!(!world.work.join("a").exists());
    for request in model.requests() {
        assert_holds(
            &request.body,
            &["You are a subagent", "read-only", "\\n\\nmain"],
        );
    }

    world.write("mended", "");
    ask(&world, MOCK, &model, &["--continue", "Mend that."]).ok();
    assert_holds(&last_body(&model), &["Line 3 is wrong.", "Mend that."]);
    assert!(!last_body(&model).contains("Change nothing"));
}

#[test]
fn with_nobody_there_the_model_is_offered_no_question_and_cannot_wait_for_one() {
    let model = calling(vec![("q", "ask", json!({ "question": "Which?" }))]);
    let ran = ask(&World::new(), MOCK, &model, &["Go."]).ok();
    ran.finished("q").is("error", &["Nobody can be asked"]);
    let tools = model.requests()[0].json()["tools"].to_string();
    assert!(!tools.contains("\"ask\"") && !tools.contains("\"fetch\""));
}
