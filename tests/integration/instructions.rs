//! What the user adds to the system prompt and takes from the tools: `AGENTS.md`, skills, options
//! and the config.

use crate::support::*;

/// What a run first sent, and what it warned of.
struct Opening {
    system: String,
    tools: Vec<String>,
    warnings: String,
}

fn opening(world: &World, flags: &[&str]) -> Opening {
    let server = calling(Vec::new());
    let ran = ask(world, MOCK, &server, &[flags, &["Hi."]].concat()).ok();
    let body = server.requests()[0].json();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    Opening {
        system: text(&body["messages"][0]["content"]),
        tools: body["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| text(&tool["function"]["name"]))
            .collect(),
        warnings: ran
            .of_type("warning")
            .iter()
            .map(|warning| text(&warning["message"]))
            .collect(),
    }
}

fn skill(name: &str, description: &str, body: &str) -> String {
    format!("---\nname: {name}\ndescription: {description}\n---\n\n{body}\n")
}

#[test]
fn agents_md_is_read_from_the_repository_root_down_to_the_workspace() {
    let world = World::new();
    world.write("AGENTS.md", "Unrelated, above.");
    world.write("repo/.git/HEAD", "");
    world.write("repo/AGENTS.md", "\u{feff}Root rule.\r\n\r\nVoilà.\r\n");
    world.write("repo/my app/AGENTS.md", "App rule.");
    world.write("repo/my app/deeper/AGENTS.md", "Unrelated, below.");
    world.write("repo/other/AGENTS.md", "Unrelated, beside.");

    let system = opening(&world, &["-C", "repo/my app"]).system;

    let (root, app) = system.split_once("my app/AGENTS.md").unwrap();
    assert_holds(root, &["\nRoot rule.\n\nVoilà.\n"]);
    assert_holds(app, &["App rule."]);
    assert!(!system.contains("Unrelated"), "{system}");
}

#[test]
fn an_agents_md_that_links_out_of_the_repository_is_left_out_with_a_warning() {
    let world = World::new();
    let private = world.write(world.outside.join("diary"), "Dear diary.");
    std::os::unix::fs::symlink(private, world.work.join("AGENTS.md")).unwrap();

    let Opening {
        system, warnings, ..
    } = opening(&world, &[]);

    assert!(!system.contains("Dear diary"), "{system}");
    assert_holds(&warnings, &["AGENTS.md is left out"]);
}

#[test]
fn skills_are_listed_briefly_and_loaded_on_demand() {
    let world = World::new();
    let release = skill("release", "Cut a release", "Tag it.\nVoilà.").replace('\n', "\r\n");
    world.write(
        ".agents/skills/release/SKILL.md",
        format!("\u{feff}{release}"),
    );
    world.write(
        world.home.join(".agents/skills/release/SKILL.md"),
        skill("release", "Shadowed", "Shadowed."),
    );
    world.write(
        world.home.join(".agents/skills/my notes/SKILL.md"),
        skill("notes", ">\n  Take\n  notes", "Be brief."),
    );
    let load = |name: &str| world.call("skill", json!({ "name": name }));

    let Opening {
        system,
        tools,
        warnings,
    } = opening(&world, &[]);

    assert_holds(
        &system,
        &["- release: Cut a release", "- notes: Take notes"],
    );
    assert!(
        !system.contains("Shadowed") && !system.contains("Tag it"),
        "{system}"
    );
    assert!(tools.iter().any(|tool| tool == "skill"), "{tools:?}");
    assert_eq!(warnings, "");
    assert!(
        load("release")
            .ok()
            .ends_with("skills/release\n\nTag it.\nVoilà.")
    );
    load("notes").is("ok", &["Be brief."]);
    load("deploy").is("error", &["no skill `deploy`", "release", "notes"]);
}

#[test]
fn a_malformed_skill_is_a_warning() {
    let world = World::new();
    world.write(".agents/skills/bare/SKILL.md", "# No front matter\n");
    world.write(
        ".agents/skills/good/SKILL.md",
        skill("good", "Works", "Body."),
    );
    world.write(".agents/skills/terse/SKILL.md", "---\nname: terse\n---\n");

    let Opening {
        system, warnings, ..
    } = opening(&world, &[]);

    assert_holds(
        &warnings,
        &[
            "bare/SKILL.md is left out",
            "terse/SKILL.md is left out",
            "description",
        ],
    );
    assert!(system.contains(":\n- good: Works\n\nStarted: "), "{system}");
}

#[test]
fn options_and_the_config_add_to_the_prompt_and_disable_tools() {
    let world = World::new();
    world.config(
        "\u{feff}instructions = 'Réponds en français.'\r\n\r\ndisabled_tools = ['search']\r\n",
    );

    let Opening { system, tools, .. } = opening(
        &world,
        &[
            "--append-system-prompt",
            "Be terse.",
            "--disable-tool",
            "shell",
        ],
    );

    assert!(
        system.contains("\n\nRéponds en français.\n\nBe terse.\n\nStarted: "),
        "{system}"
    );
    assert_eq!(
        tools,
        ["read", "write", "edit", "job", "wait", "agent", "merge"]
    );
}

#[test]
fn a_disabled_tool_cannot_be_called() {
    World::new()
        .call_with(&["--disable-tool", "shell"], "shell", bash("true"))
        .is("error", &["no tool `shell`"]);
}

#[test]
fn an_unknown_config_key_is_an_error_that_names_its_place() {
    let world = World::new();
    world.config("# Mine\nmodle = 'script/tour'\n");
    world
        .run(&["run"])
        .fails(1, &["config.toml", "line 2", "`modle`", "`model`"]);
}

#[test]
fn nothing_is_read_beside_another_users_repository() {
    if !rustix::process::geteuid().is_root() {
        return skip("it needs root");
    }
    let world = World::new();
    world.write("shared/.git/HEAD", "");
    world.write("shared/AGENTS.md", "STRANGERS");
    world.write(
        "shared/.agents/skills/s/SKILL.md",
        skill("s", "STRANGERS", ""),
    );
    world.write("shared/mine/AGENTS.md", "My own rule.");
    assert_eq!(
        opening(&world, &["-C", "shared/mine"])
            .system
            .matches("STRANGERS")
            .count(),
        2
    );
    std::os::unix::fs::chown(world.work.join("shared/.git"), Some(65_534), None).unwrap();
    let system = opening(&world, &["-C", "shared/mine"]).system;
    assert!(
        system.contains("My own rule.") && !system.contains("STRANGERS"),
        "{system}"
    );
}
