//! What a command can reach around its workspace, and what it is told of the rest.

use crate::support::*;

const MONOREPO: &str = r#"mkdir -p packages/app node_modules/tide; echo root >README
    echo 'module.exports = 42' >node_modules/tide/index.js
    echo '{"scripts": {"test": "node -p \"require(`tide`)\""}}' | tr '`' "'" >packages/app/package.json"#;
const IN_PACKAGE: [&str; 2] = ["-C", "packages/app"];

#[test]
fn from_a_subfolder_the_repository_is_read_and_committed_to_but_not_changed() {
    for machine in both_tiers_and_users().filter(|machine| machine.has("git") && machine.has("npm"))
    {
        machine.setup(&format!(
            "{REPOSITORY}; {MONOREPO}; git add .; git commit -qm all"
        ));
        let work = "set -e; npm test --no-update-notifier; echo a >a; git add a; git status -s; \
                    git diff --cached
            git commit -qm a";
        machine
            .shell(&IN_PACKAGE, work)
            .is("ok", &["42", "A  a", "+a"]);
        let read = machine.run(
            &[
                &["call", "read", r#"{"path": "../../README"}"#][..],
                &IN_PACKAGE,
            ]
            .concat(),
        );
        assert_holds(&read.ok().stdout, &["root"]);

        let change = "echo changed >../../README";
        let grant = format!("write:{}", machine.world.work.display());
        assert_holds(&machine.shell(&IN_PACKAGE, change).text, &[&grant]);
        assert_eq!(machine.world.read("README"), "root\n");
        machine
            .shell(&["-C", "packages/app", "--allow", &grant], change)
            .ok();
    }
}

#[test]
fn a_plugin_and_a_repository_in_the_home_folder_get_no_more_than_before() {
    let world = World::with_probe(&["read:."]);
    world.write(".git/HEAD", "");
    let readme = world.write("README", "root");
    world.write("app/a", "");
    let steps = json!({ "steps": [["read", readme]] });
    assert!(
        !world
            .call_with(&["-C", "app"], "probe_fs", steps)
            .grants
            .is_empty()
    );

    for machine in both_tiers().filter(|machine| machine.has("git")) {
        machine.setup("cd; git init -q; mkdir project; echo hunter2 >key");
        assert!(
            !machine
                .shell(&["-C", "../home/project"], "cat ../key")
                .text
                .contains("hunter2")
        );
        machine
            .run(&[
                "call",
                "-C",
                "../home/project",
                "read",
                r#"{"path": "../key"}"#,
            ])
            .fails(1, &["may not"]);
    }
}

#[test]
fn a_write_beside_the_workspace_fails_and_names_its_grant() {
    for machine in both_tiers_and_users().filter(|machine| machine.has("git")) {
        machine.setup(&format!("mkdir -p ~/code/app; cd ~/code/app; {REPOSITORY}"));
        let grant = format!("write:{}/code", machine.world.home.display());
        for command in ["mkdir ../new", "git worktree add -q ../other"] {
            let failed = machine.shell(&["-C", "../home/code/app"], command);
            assert!(
                failed.status != "ok" && failed.text.contains(&grant),
                "{failed:#?}"
            );
        }
        machine
            .shell(
                &["-C", "../home/code/app", "--allow", &grant],
                "mkdir ../new",
            )
            .ok();
        assert!(machine.world.home.join("code/new").exists());
    }
}

#[test]
fn a_granted_folder_and_a_program_on_the_path_may_be_links() {
    for mut machine in both_tiers() {
        let path = machine.setup(
            "mkdir -p ~/.brew/{bin,Cellar/greet/1/{bin,share}}; cd ~/.brew/Cellar/greet/1; echo \
             hello >share/text
            echo 'cat $(dirname $(realpath $0))/../share/text' >bin/greet; chmod +x bin/greet; cd \
             ~/.brew
            ln -s ../Cellar/greet/1/bin/greet bin; ln -s .brew/bin ~/programs; ln -s ../outside \
             ~/data
            echo $HOME/programs:$PATH",
        );
        machine.world.set("PATH", path.trim_end());
        let data = machine.world.home.join("data").display().to_string();
        machine
            .shell(
                &["--allow", &format!("write:{data}")],
                &format!("greet >{data}/said"),
            )
            .ok();
        assert_eq!(machine.world.read("../outside/said"), "hello\n");
    }
}

#[test]
fn a_link_that_a_command_puts_on_the_path_shows_nothing() {
    for mut machine in both_tiers() {
        let path = machine.setup(
            "mkdir bin; echo hunter2 >../outside/key; chmod +x ../outside/key; echo \
             $PATH:$PWD/bin:$PWD/more",
        );
        machine.world.set("PATH", path.trim_end());
        machine
            .shell(
                &[],
                "ln -s ../../outside/key bin/key; ln -s ../outside more",
            )
            .ok();
        assert!(
            !machine
                .shell(&[], "cat bin/key more/key")
                .text
                .contains("hunter2")
        );
    }
}

#[test]
fn the_built_in_tools_share_a_private_tmp() {
    for machine in both_tiers() {
        let name = format!("note-{:x}", fastrand::u64(..));
        let path = format!("/tmp/{name}");
        let mut live = machine.world.spawn(&["call", "--json", "--batch", "-"]);
        live.send(call_line(
            "write",
            "write",
            json!({ "path": path, "content": "one\n" }),
        ));
        live.send(call_line(
            "shell",
            "shell",
            bash(format!("echo two >>$TMPDIR/{name}")),
        ));
        live.until(is_event_of("call.finished", "shell"));
        live.send(call_line("read", "read", json!({ "path": path })));
        live.finish().finished("read").is("ok", &["one", "two"]);
        assert!(!std::path::Path::new(&path).exists());
    }
}

#[test]
fn a_plugins_variables_reach_its_commands_and_not_bubblewrap() {
    let Some(machine) = Machine::new(Tier::Bubblewrap, None) else {
        return;
    };
    // The loader then names each program that it starts.
    machine
        .world
        .config("[plugins.shell]\nsettings = { LD_DEBUG = 'files' }");
    let said = machine.shell(&[], "true").ok();
    assert!(
        said.contains("needed by bash") && !said.contains("bwrap"),
        "{said}"
    );

    machine
        .world
        .config(r#"plugins.shell.settings = { A = "\u0000--bind\u0000/\u0000/" }"#);
    machine
        .shell(&[], "true")
        .is("error", &["the variable A holds a zero byte"]);
}

#[test]
fn outside_is_refused_when_nobody_can_be_asked() {
    let world = World::new();
    let arguments = json!({ "command": "touch ran", "outside": "It must." });
    world
        .call("shell", arguments)
        .is("denied", &["nobody can be asked"]);
    assert!(!world.work.join("ran").exists());
}

#[test]
fn where_apparmor_stops_bubblewrap_the_remedy_is_printed() {
    let Some(machine) = Machine::new(Tier::Landlock, None) else {
        return;
    };
    machine.setup(
        "cd ../broken; rm bwrap; printf '#!/bin/sh\necho bwrap: setting up uid map: Permission \
         denied >&2; exit 1' >bwrap
        chmod +x bwrap",
    );
    let remedy = ["AppArmor stops bubblewrap", "userns,", "apparmor_parser"];
    assert_holds(&machine.run(&["doctor"]).ok().stdout, &remedy);
    assert_holds(
        &machine
            .run(&["call", "shell", r#"{"command":"true"}"#])
            .ok()
            .stderr,
        &remedy,
    );
}
