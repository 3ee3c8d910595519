//! Which requests a run makes, and what the model reads in them.

use crate::support::*;

#[test]
fn edits_and_their_tests_share_one_request() {
    let world = World::new();
    world.write("tide", "low water\n");
    let edits = json!([{ "old": "low", "new": "high" }, { "oldText": "water", "newText": "tide" }]);
    let model = calling(vec![
        ("mend", "edit", json!({ "path": "tide", "edits": edits })),
        ("one", "shell", bash("cat tide")),
        ("all", "shell", bash("sleep 1.5; cat tide")),
    ]);
    ask(&world, MOCK, &model, &["Go."]).ok();
    assert_eq!(model.requests().len(), 2);
    assert_eq!(last_body(&model).matches("high tide").count(), 2);
}

#[test]
fn wait_brings_all_results_together_on_every_api() {
    for provider in PROVIDERS {
        let model = calling(vec![
            ("quick", "shell", bash("true")),
            ("slow", "shell", bash("sleep 1.5; echo $((6 * 7))th")),
            ("rest", "wait", json!({})),
        ]);
        let ran = ask(&World::new(), provider, &model, &["Go."]).ok();
        ran.finished("rest").is("ok", &["have ended"]);
        assert_eq!(model.requests().len(), 2, "{provider}");
        assert_holds(&last_body(&model), &["42th"]);
    }
}

#[test]
fn wait_is_declared_once_in_a_native_mode_and_not_at_all_when_calls_block() {
    let world = World::new();
    world.config(
        "[providers.anthropic]\nnative_async = true\n[providers.openai]\nnative_async = true",
    );
    let declared = |provider: &str, flags: &[&str]| {
        let model = calling(vec![]);
        ask(&world, provider, &model, flags).ok();
        let tools = model.requests()[0].json()["tools"]
            .as_array()
            .cloned()
            .unwrap();
        let is_wait = |tool: &Value| tool.to_string().contains(r#""name":"wait""#);
        tools.into_iter().filter(is_wait).collect::<Vec<_>>()
    };
    let native = json!({ "type": "wait_20261101", "name": "wait" });
    assert_eq!(declared("anthropic/mock", &["Go."]), [native]);
    assert!(declared("openai/mock", &["Go."])[0]["async"].is_null());
    assert!(declared(MOCK, &["--blocking", "Go."]).is_empty());
}

#[test]
fn a_call_that_is_written_as_text_fails_the_run_unless_the_model_mends_it() {
    let as_text = r#"<tool_call>{"name": "shell", "arguments": {"command": "ls"}}</tool_call>"#;
    let stubborn = Server::new(move |request| request.reply(as_text, &[]));
    let ran = ask(&World::new(), MOCK, &stubborn, &["Go."]);
    assert_eq!(ending(&ran)["status"], "error");
    assert_holds(&ran.stdout, &["as plain text"]);

    let willing = in_turns(move |turn, request| match turn {
        0 => request.reply(as_text, &[]),
        1 => request.reply("", &[("real", "shell", bash("true"))]),
        _ => request.reply("Done.", &[]),
    });
    ask(&World::new(), MOCK, &willing, &["Go."])
        .ok()
        .finished("real")
        .ok();
}

#[test]
fn another_harness_habits_are_answered_with_ours() {
    let world = World::new();
    world
        .call("Grep", json!({}))
        .is("error", &["Use search {pattern?"]);
    world
        .call("exec_command", json!({}))
        .is("error", &["Use shell {command"]);
    let piped = "cd src && apply_patch <<'END'\n*** Begin Patch\n*** End Patch\nEND";
    world
        .call("shell", bash(piped))
        .is("error", &["is a tool here"]);
}

#[test]
fn a_model_reads_a_files_name_once_and_a_program_on_every_line() {
    let world = World::new();
    world.write("src/tide.txt", "ebb\n".repeat(5));
    let model = calling(vec![("look", "search", json!({ "pattern": "ebb" }))]);
    let ran = ask(&world, MOCK, &model, &["Go."]).ok();
    assert_holds(&last_body(&model), &[r"src/tide.txt:1:ebb\n2:ebb"]);
    assert_eq!(ran.finished("look").text.matches("src/tide.txt").count(), 5);
}

#[cfg(target_os = "linux")]
#[test]
fn the_prompt_tells_the_state_of_git_without_running_its_settings() {
    let Some(Machine { world, .. }) = Machine::new(Tier::Bubblewrap, None) else {
        return;
    };
    let git = |args: &[&str]| Ran::from(world.program("git", args).output().unwrap()).ok();
    git(&["init", "--initial-branch", "ebb"]);
    world.write(".gitattributes", "* filter=plant");
    git(&["add", "."]);
    let marker = world.work.join("planted");
    let plant = format!("touch {}; cat", marker.display());
    git(&["config", "filter.plant.clean", &plant]);
    git(&["config", "core.fsmonitor", &plant]);
    world.write(".gitattributes", "* filter=plant");

    let model = calling(vec![]);
    // Git's answer is left out if it takes over a second, as it may on a busy machine.
    eventually("git answers in time", || {
        ask(&world, MOCK, &model, &["Go."]).ok();
        last_body(&model).contains("Git: branch ebb, 1 uncommitted change")
    });
    assert_holds(&last_body(&model), &["Started: 20", std::env::consts::OS]);
    assert!(!marker.exists());
}
