//! Named agents, and the models that subagents get.

use super::*;

fn calling_agent(name: &'static str) -> Server {
    team(move |own| match own {
        "go" => vec![("a", "agent", json!({ "task": "review", "name": name }))],
        _ => vec![
            ("s", "shell", bash("true")),
            ("w", "write", json!({ "path": "a", "content": "" })),
            ("p", "apply_patch", json!({ "patch": "" })),
        ],
    })
}

#[test]
fn a_file_gives_instructions_and_can_only_narrow_the_tools() {
    let clean = "---\ndescription: Finds bugs: all of them\ntools: Read, Grep, Bash, \
                 unheard_of\n---\nBe strict.\n";
    let listed = clean.replace(
        "Read, Grep, Bash, unheard_of",
        "\n  - read\n  - search\n  - shell",
    );
    let with_example = clean.replace(
        "\ntools:",
        "\n\n<example>\nuser: \"Look\" again\nIt looks.\n</example>\n\ntools:",
    );
    for file in [
        clean.into(),
        listed,
        with_example,
        format!("\u{feff}\r\n{}", clean.replace('\n', "\r\n")),
    ] {
        let world = World::new();
        let model = calling_agent("reviewer");
        world.write(".agents/agents/reviewer.md", &file);
        let ran = ask(&world, MOCK, &model, &["go", "--disable-tool", "shell"]).ok();
        assert_holds(
            &model.requests()[0].body,
            &["reviewer: Finds bugs: all of them"],
        );
        assert!(!model.requests()[0].body.contains("Be strict."));
        let child = &requests_of(&model, "review")[0];
        assert_holds(&child.body, &["Be strict."]);
        assert_eq!(tools_of(child), ["read", "search"], "{file}");
        for call in ["a.s", "a.w", "a.p"] {
            ran.finished(call).is("error", &["There is no tool"]);
        }
        assert_eq!(ran.of_type("subagent.started")[0]["name"], "reviewer-1");
    }
}

#[test]
fn files_in_subfolders_are_found() {
    let world = World::new();
    world.write(
        ".agents/agents/quality/reviewer.md",
        "---\ndescription: x\n---\n",
    );
    let ran = ask(&world, MOCK, &calling_agent("reviewer"), &["go"]).ok();
    assert_eq!(ran.of_type("subagent.started")[0]["name"], "reviewer-1");
}

#[test]
fn a_file_that_cannot_be_understood_gives_no_agent() {
    let world = World::new();
    let model = calling_agent("loose");
    world.write(
        ".agents/agents/loose.md",
        "---\ndescription: x\ntools: 3\n---\n",
    );
    world.write(".agents/agents/bare.md", "Just words.");
    world.write(
        ".agents/agents/careful.md",
        "---\ndescription: x\nread_only: true\ndisallowedTools: Bash\n---\n",
    );
    let target = world.write(
        world.outside.join("linked.md"),
        "---\ndescription: x\n---\n",
    );
    std::os::unix::fs::symlink(target, world.work.join(".agents/agents/linked.md")).unwrap();
    let ran = ask(&world, MOCK, &model, &["go"]).ok();
    let warnings = json!(ran.of_type("warning")).to_string();
    assert_holds(
        &warnings,
        &[
            "loose.md is left out",
            "tools as a list",
            "bare.md is left out",
            "a link leads it out",
        ],
    );
    ran.finished("a").is("error", &["careful"]);

    let ran = ask(&world, MOCK, &calling_agent("careful"), &["go"]).ok();
    ran.finished("a.s").is("error", &["There is no tool"]);
    ran.finished("a.w").is("denied", &["read-only"]);
}

#[test]
fn other_agents_rules_are_kept_or_made_stricter_and_the_rest_is_named() {
    let all = "shell read write edit search job wait agent merge";
    let cases = [
        (
            "tools: Read, Bash(git * main), Bash(gh pr edit *)",
            "read",
            "Bash(git * main), Bash(gh pr edit *) gives no tool",
        ),
        (
            "tools: Read Bash\ndisallowedTools: Bash(git push *)",
            "read",
            "",
        ),
        (
            "allowed-tools: [raed, code]\nmaxTurns: 3",
            "code",
            "match no tool of its parent: raed",
        ),
        (
            "tools:\n  write: false\n  bash: false\n  read: true\nmaxTurns: 3",
            "read edit search job wait agent merge",
            "ignored: maxTurns",
        ),
        (
            "permission:\n  edit: deny\n  bash:\n    '*': ask",
            "read write search job wait agent merge",
            "",
        ),
        ("permissionMode: plan\ncolor: red", all, ""),
    ];
    for (rules, tools, warning) in cases {
        let world = World::new();
        let model = calling_agent("other");
        world.write(
            ".agents/agents/other.md",
            format!("---\ndescription: x\n{rules}\n---\n"),
        );
        let ran = ask(&world, MOCK, &model, &["go"]).ok();
        assert_eq!(
            tools_of(&requests_of(&model, "review")[0]).join(" "),
            tools,
            "{rules}"
        );
        assert_eq!(
            ran.of_type("warning").is_empty(),
            warning.is_empty(),
            "{ran:#?}"
        );
        assert_holds(&json!(ran.of_type("warning")).to_string(), &[warning]);
        assert!(!world.work.join("a").exists(), "{rules}");
    }
}

#[test]
fn many_listed_tools_are_still_found_on_demand() {
    let world = World::with_probe(&[]);
    let model = calling_agent("wide");
    world.config("declared_tool_tokens = 100");
    world.write(
        ".agents/agents/wide.md",
        "---\ndescription: x\ntools: read, probe_*\n---\n",
    );
    ask(&world, MOCK, &model, &["go"]).ok();
    assert_eq!(
        tools_of(&requests_of(&model, "review")[0]),
        ["read", "find_tools"]
    );
}

#[test]
fn the_model_is_the_files_or_the_configs_and_a_project_cannot_choose_a_vendor() {
    let world = World::new();
    let vendor = team(|_| Vec::new());
    let other = format!(
        "[providers.other]\nbase_url = '{}'\napi = 'chat'",
        vendor.base_url()
    );
    world.config(&format!("subagent_model = 'compatible/cheap'\n{other}"));
    let define = |folder: &std::path::Path, name: &str, model: &str| {
        world.write(
            folder.join(format!(".agents/agents/{name}.md")),
            format!("---\ndescription: x\nmodel: {model}\n---\n"),
        )
    };
    let cases = [
        (&world.work, "own", "compatible/wise", "wise", ""),
        (&world.work, "same", "inherit", "mock", ""),
        (&world.work, "foreign", "sonnet", "cheap", "PROVIDER/NAME"),
        (
            &world.work,
            "leaky",
            "other/big",
            "cheap",
            "cannot choose another provider",
        ),
    ];
    for (folder, name, written, used, warning) in cases {
        define(folder, name, written);
        let model = calling_agent(name);
        let ran = ask(&world, MOCK, &model, &["go"]).ok();
        assert_eq!(requests_of(&model, "review")[0].json()["model"], used);
        assert_eq!(ran.of_type("warning").is_empty(), warning.is_empty());
        assert_holds(&json!(ran.of_type("warning")).to_string(), &[warning]);
    }
    assert!(vendor.requests().is_empty());
    define(&world.home, "users", "other/big");
    ask(&world, MOCK, &calling_agent("users"), &["go"]).ok();
    assert_eq!(vendor.requests()[0].json()["model"], "big");
}
