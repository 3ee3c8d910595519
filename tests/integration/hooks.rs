//! The `[[hooks]]` of the config file.

use crate::support::*;

const NO_PUSH: &str = r#"
[[hooks]]
on = "before"
tools = ["sh*"]
command = "! grep -q 'git push' || { echo 'Ask before you push.'; false; }"
"#;

fn with_hooks(config: &str) -> World {
    let world = World::new();
    world.config(config);
    world
}

#[test]
fn a_before_hook_refuses_a_call_however_it_is_made() {
    let world = with_hooks(NO_PUSH);
    let push = bash("touch ran; git push");
    world
        .call("shell", push.clone())
        .is("denied", &["Ask before you push."]);
    world
        .call("Shell", json!({ "cmd": "touch ran; git push" }))
        .is("denied", &["Ask before"]);
    world
        .call(
            "code",
            json!({ "source": format!("await tools.shell({push})") }),
        )
        .is("error", &["Ask before"]);
    let mut server = crate::mcp::connect(&world, &["--builtin"]);
    assert_holds(
        &crate::mcp::ask(&mut server, crate::mcp::call(1, "shell", push)).to_string(),
        &["Ask before"],
    );
    assert!(!world.work.join("ran").exists());
    assert_eq!(world.call("shell", bash("echo fine")).ok(), "fine\n");
}

#[test]
fn a_character_that_arrives_in_two_pieces_is_whole() {
    let world = with_hooks(
        r"hooks = [{ on = 'before', command = ''' printf 'caf\303'; sleep 0.3; printf '\251'; false''' }]",
    );
    world
        .call("read", json!({ "path": "a" }))
        .is("denied", &["café"]);
}

#[test]
fn a_before_hook_that_cannot_answer_refuses_too() {
    for (action, said) in [
        ("command = 'sleep 99'\ntimeout_seconds = 0.3", "timed out"),
        ("tool = 'absent'", "no tool"),
    ] {
        let world = with_hooks(&format!("[[hooks]]\non = 'before'\n{action}"));
        world
            .call("write", json!({ "path": "a", "content": "" }))
            .is("denied", &[said]);
        assert!(!world.work.join("a").exists());
    }
}

#[test]
fn an_after_hook_ends_before_later_calls_and_its_text_joins_the_result() {
    let world = with_hooks(
        r#"[[hooks]]
        on = "after"
        tools = ["write", "edit"]
        command = "cat >seen; sleep 0.3; sed -i s/x/y/ a; echo formatted""#,
    );
    let calls = [
        ("w", "write", json!({ "path": "a", "content": "x\n" })),
        ("r", "read", json!({ "path": "a" })),
    ];
    let ran = world.batch(&[], &calls).ok();
    ran.finished("w").is("ok", &["formatted"]);
    assert!(ran.finished("r").ok().contains('y'));
    assert_eq!(
        ran.of_type("call.finished")
            .iter()
            .filter(|event| event["parent"] == "w")
            .count(),
        1
    );
    let seen: Value = serde_json::from_str(&world.read("seen")).unwrap();
    assert_eq!(
        (
            &seen["tool"],
            &seen["arguments"],
            &seen["outcome"]["status"]
        ),
        (&json!("write"), &calls[0].2, &json!("ok"))
    );

    let patch = json!({ "input": "*** Begin Patch\n*** Add File: b\n+b\n*** End Patch" });
    world.call("apply_patch", patch).is("ok", &["formatted"]);
}

#[test]
fn a_nested_calls_after_hook_speaks_to_the_model_and_not_to_the_script() {
    let world = with_hooks(
        "[[hooks]]\non = 'after'\ntools = ['read']\ncommand = 'sleep 0.5; echo \
         noted'\n[plugins.shell.limits]\ntimeout_seconds = 0.1",
    );
    world.write("a", "[7]");
    assert_eq!(
        world
            .call(
                "code",
                json!({ "source": "return JSON.parse(await tools.read({ path: 'a' }))[0]" })
            )
            .ok(),
        "7\nnoted"
    );
}

#[test]
fn a_hook_is_confined_and_works_without_the_built_in_tools() {
    let world = World::with_probe(&[]);
    let secret = world.write(world.outside.join("key"), "precious");
    world.config(&format!(
        "[[hooks]]\non = 'after'\ncommand = 'cat {}; echo >ran'",
        secret.display()
    ));
    let mut server = crate::mcp::connect(&world, &[]);
    assert!(!crate::mcp::tools(&mut server).contains_key("shell"));
    let answer = crate::mcp::ask(
        &mut server,
        crate::mcp::call(2, "probe_echo", json!({ "text": "hi" })),
    )
    .to_string();
    assert!(
        answer.contains("cat: ") && !answer.contains("precious") && world.work.join("ran").exists(),
        "{answer}"
    );
}

#[test]
fn a_tool_can_be_a_hook_and_none_sees_its_own_call() {
    let world = crate::scripts::with_tool(
        "{ input: { additionalProperties: true }, run({ tool, arguments: { path } }) { if (path \
         == 'no') throw `not by ${tool}` } }",
        &[],
    );
    world.config("[[hooks]]\non = 'before'\ntool = 'js_it'");
    world
        .call("write", json!({ "path": "no", "content": "" }))
        .is("denied", &["not by write"]);
    let ran = world
        .batch(
            &[],
            &[("a", "write", json!({ "path": "yes", "content": "" }))],
        )
        .ok();
    assert_eq!(ran.of_type("call.finished").len(), 2);
}

#[test]
fn a_stop_hook_sends_the_model_back_to_work() {
    let world = with_hooks(
        "[[hooks]]\non = 'stop'\ncommand = 'test -e fixed || { echo 1 test failed; false; }'",
    );
    let model = in_turns(|turn, request| match turn {
        1 => request.reply("", &[("a", "shell", bash("touch fixed"))]),
        _ => request.reply(&format!("Done {turn}."), &[]),
    });
    let ran = ask(&world, MOCK, &model, &["--blocking", "Fix it"]).ok();
    assert_eq!(
        (ending(&ran)["answer"].as_str(), model.requests().len()),
        (Some("Done 2."), 3)
    );
    assert_holds(&model.requests()[1].body, &["1 test failed"]);
    assert_each_extends_the_last(&model.requests());
}

#[test]
fn a_stop_hook_that_never_passes_fails_the_run() {
    let world = with_hooks("[[hooks]]\non = 'stop'\ncommand = 'false'");
    let model = calling(Vec::new());
    let ran = ask(&world, MOCK, &model, &["Hello"]);
    assert_eq!((ran.code, model.requests().len()), (Some(1), 6));
    assert_holds(&ran.stderr, &["stop hook still fails"]);
    assert_eq!(ending(&ran)["reason"], "stop_hook");
    let resumed = ask(&world, MOCK, &model, &["--continue"]).fails(1, &["stop hook"]);
    assert_eq!(ending(&resumed)["reason"], "stop_hook");
}

#[test]
fn a_message_replaces_a_stop_hook_that_is_running() {
    let (family, marker) = endless_family();
    let command = toml::Value::from(format!("test -e born || {{ {family}; }}"));
    let world = with_hooks(&format!("[[hooks]]\non = 'stop'\ncommand = {command}"));
    let model = calling(Vec::new());
    let mut run = steered(&world, &model, &["Hello"]);
    run.until(is_event("call.output"));
    run.send(json!({ "id": "more", "type": "message", "text": "Again" }));
    run.until(is_event("session.idle"));
    eventually("the hook has ended", || !is_running(&marker));
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn a_wrong_hook_is_named() {
    for (hook, said) in [
        ("on = 'before'", "either a `tool` or a `command`"),
        (
            "on = 'after'\ncommand = ''\ntools = ['Bash']",
            "match no tool",
        ),
        ("on = 'never'\ncommand = ''", "`before`"),
        ("on = 'after'\ncommand = ''\ntools = ['[']", "glob"),
        (
            "on = 'stop'\ncommand = ''\ntools = ['read']",
            "takes no `tools`",
        ),
    ] {
        let ran = with_hooks(&format!("[[hooks]]\n{hook}")).run(&["tools"]);
        assert_holds(&ran.stderr, &[said, "config"]);
    }
}
