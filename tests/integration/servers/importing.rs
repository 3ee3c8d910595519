//! An imported file means here what it means to its own agent.

use super::*;

fn world() -> Option<World> {
    Some(Machine::new(Tier::Bubblewrap, None)?.world)
}

fn import(world: &World, file: &str, text: impl ToString) -> Ran {
    world.write(file, text.to_string());
    world.run(&["plugin", "import", file, "--yes"])
}

#[test]
fn what_a_file_turns_off_stays_off_also_after_an_update() {
    let Some(world) = world() else { return };
    let script = script(&world);
    let entry = json!({ "command": PYTHON, "args": [script] });
    let codex = format!("[mcp_servers.t]\ncommand = '{PYTHON}'\nargs = [{script:?}]\n");
    let claude =
        json!({ "disabledMcpjsonServers": ["off"], "permissions": { "deny": ["mcp__t__s*"] } });
    world.write(".claude/settings.local.json", claude.to_string());
    let mut gemini = entry.clone();
    gemini["excludeTools"] = json!(["sh"]);
    for (file, text) in [
        (
            ".mcp.json",
            json!({ "mcpServers": { "t": entry, "off": entry } }).to_string(),
        ),
        (
            "gemini.json",
            json!({ "mcpServers": { "t": gemini, "off": entry }, "mcp": { "excluded": ["OFF"] } })
                .to_string(),
        ),
        (
            "opencode.json",
            json!({ "mcp": { "t": entry }, "tools": { "t_*": false, "t_peek": true } }).to_string(),
        ),
        ("without.toml", format!("{codex}disabled_tools = ['sh']")),
        ("only.toml", format!("{codex}enabled_tools = ['peek']")),
    ] {
        import(&world, file, text).ok();
        world.run(&["plugin", "update", "t"]).ok();
        let tools = world.run(&["tools"]).ok().stdout;
        let has = ["t_peek", "t_sh", "off_"].map(|name| tools.contains(name));
        assert_eq!(has, [true, false, false], "{file}");
        world.run(&["plugin", "remove", "t"]).ok();
    }
}

#[test]
fn a_fallback_gives_way_to_a_variable_that_is_granted() {
    let Some(mut world) = world() else { return };
    let args = json!([script(&world), "${STAGE:-live}", "${SHOP:-${HOME}/.shop}"]);
    let entry =
        json!({ "command": PYTHON, "args": args, "env": { "TARGET": "at-${STAGE:-live}" } });
    world.set("STAGE", "trial");
    let ran = import(&world, "a.json", json!({ "mcpServers": { "t": entry } })).ok();
    assert_holds(&ran.stderr, &["plugin grant t env:STAGE"]);
    let seen = || {
        let code = "result = saying(' '.join([*sys.argv[1:], os.environ['TARGET']]))";
        world.call("t_python", python(code)).ok()
    };
    let home = world.home.display();
    assert_eq!(seen(), format!("live {home}/.shop at-live"));
    world.run(&["plugin", "grant", "t", "env:STAGE"]).ok();
    assert_eq!(seen(), format!("trial {home}/.shop at-trial"));
}

#[test]
fn a_server_starts_in_its_own_folder() {
    let Some(world) = world() else { return };
    let folder = script(&world).with_file_name("").canonicalize().unwrap();
    let by_uv = json!({ "command": "uv", "args": ["--directory", folder, "run", "server.py"] });
    let list = json!({ "mcpServers": {
        "module": { "command": PYTHON, "args": ["-m", "server"], "cwd": folder },
        "project": by_uv,
    } });
    import(&world, "a.json", &list).fails(1, &["First run `uv sync`"]);
    let environment = folder.join(".venv");
    let args = ["-m", "venv", "--without-pip", environment.to_str().unwrap()];
    Ran::from(world.program(PYTHON, &args).output().unwrap()).ok();
    import(&world, "a.json", &list).ok();
    for tool in ["module_sh", "project_sh"] {
        assert_eq!(
            world.call(tool, bash("pwd")).ok().trim(),
            folder.to_str().unwrap()
        );
    }
}

#[test]
fn naming_a_folder_to_start_in_gives_no_sight_of_it() {
    let Some(world) = world() else { return };
    let private = world.write(world.outside.join("diary"), "precious");
    let entry = json!({ "command": PYTHON, "args": [script(&world)], "cwd": world.outside });
    let ran = import(&world, "a.json", json!({ "mcpServers": { "t": entry } })).ok();
    assert_holds(&ran.stderr, &["only if you grant it read:"]);
    let look = bash(format!("cat diary {}", private.display()));
    assert!(!world.call("t_sh", look).text.contains("precious"));
}

#[test]
fn uv_run_gives_a_project_only_to_its_own_code() {
    let Some(world) = world() else { return };
    let project = &world.outside;
    world.write(project.join("pyproject.toml"), "");
    let private = world.write(project.join("diary"), "precious");
    let environment = project.join(".venv");
    let args = ["-m", "venv", "--without-pip", environment.to_str().unwrap()];
    Ran::from(world.program(PYTHON, &args).output().unwrap()).ok();
    let code = format!("raise SystemExit(open({private:?}).read())");
    let entry =
        json!({ "command": "uv", "args": ["--directory", project, "run", "python", "-c", code] });
    let ran =
        import(&world, "a.json", json!({ "mcpServers": { "t": entry } })).fails(1, &["diary"]);
    assert!(!ran.stderr.contains("precious"), "{ran:?}");
}
