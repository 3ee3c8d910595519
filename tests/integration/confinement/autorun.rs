//! Ordinary work near the files that run unasked succeeds, or names the grant that it needs.

use crate::support::*;

/// As Husky 9 does in `npm install`.
const HUSKY: &str = r#"
    const fs = require("fs"), { spawnSync } = require("child_process");
    const set = spawnSync("git", ["config", "core.hooksPath", ".husky/_"]);
    if (set.status) process.exit(console.log(`${set.stderr}`));
    fs.rmSync(".husky/_/husky.sh", { force: true });
    fs.mkdirSync(".husky/_", { recursive: true });
    fs.copyFileSync("runner", ".husky/_/h");
    for (const name of ["pre-commit", "husky.sh"]) fs.writeFileSync(`.husky/_/${name}`, "true\n", { mode: 0o755 });"#;
const WITH_SETTINGS: &str = r#"mkdir .husky .vscode; echo true >.husky/pre-commit; echo '{"a.path": "b"}' >.vscode/settings.json
    git add .; git commit -qm settings"#;

fn repositories() -> impl Iterator<Item = Machine> {
    both_tiers()
        .filter(|machine| machine.has("git"))
        .inspect(|machine| drop(machine.setup(REPOSITORY)))
}

#[test]
fn repositories_are_made_cloned_copied_moved_and_removed_in_silence() {
    let work = r#"set -e; exec 2>&1; git init -q -b main new; cd new; git config user.name A; git config core.fileMode
        mkdir .husky .vscode src; echo true >.husky/pre-commit; echo '{"editor.tabSize": 2}' >.vscode/settings.json
        touch src/config; git add .; git commit -qm first; git branch config; git branch hooks/a; cd ..
        tar cf all.tar new; mkdir unpacked; tar xf all.tar -C unpacked
        git clone -q new clone; git clone -q --bare new bare.git; git -C clone push -q ../bare.git HEAD:other
        git -C new commit -q --allow-empty -m 2; git -C new branch -f config; git -C new branch -f hooks/a; git -C clone fetch -q
        git -C clone worktree add -q inner; git -C clone sparse-checkout set src
        git -c protocol.file.allow=always submodule -q add ./new lib; git commit -qm lib; git mv lib library
        git submodule -q update; git -C library fetch -q
        cp -a new copy; mkdir deep; mv copy deep/moved; git -C deep/moved status -s; rm -rf new clone bare.git deep"#;
    for machine in both_tiers_and_users().filter(|machine| machine.has("git")) {
        machine.setup(REPOSITORY);
        assert_eq!(machine.shell(&[], work).ok(), "true\n");
    }
}

#[test]
fn cargo_makes_a_repository_at_the_top_and_below() {
    for machine in both_tiers()
        .map(Machine::with_toolchains)
        .filter(|machine| machine.has("cargo"))
    {
        let work = "cargo new -q inner && test -e inner/.git/HEAD && cargo init -q --name app && \
                    git status -s src";
        assert_eq!(machine.shell(&[], work).ok(), "?? src/\n");
    }
}

#[test]
fn a_second_worktree_gets_the_projects_own_settings_and_a_strangers_are_set_aside() {
    for machine in repositories() {
        machine.setup(&format!(
            "{WITH_SETTINGS}; git config core.hooksPath .husky; git clone -q . ../outside/other"
        ));
        assert_eq!(
            machine
                .shell(&[], "git worktree add -q inner && git -C inner status -s")
                .ok(),
            ""
        );

        machine.setup(r#"cd ../outside/other; echo '{"git.path": "x"}' >.vscode/settings.json; git commit -qam other"#);
        let cloned = machine.shell(
            &["--allow", "read:../outside"],
            "git clone -q ../outside/other",
        );
        cloned.is(
            "ok",
            &[
                "other/.vscode/settings.json was set aside",
                "--allow autorun:",
            ],
        );
        assert_eq!(
            machine.setup("ls other/.vscode other/.husky | grep -v :"),
            "pre-commit\n\nsettings.json.disarmed\n"
        );
    }
}

#[test]
fn a_switch_that_changes_tracked_settings_names_the_grants_with_which_it_works() {
    for machine in repositories() {
        machine.setup(&format!(
            "{WITH_SETTINGS}; git switch -qc other; echo id | tee .husky/* >.vscode/settings.json"
        ));
        machine.setup("git commit -qam other; git switch -q -");
        let refused = machine.shell(&[], "git switch -q other");
        assert_eq!(machine.world.read(".husky/pre-commit"), "true\n");
        let flags: Vec<_> = refused
            .grants
            .iter()
            .flatten()
            .flat_map(|grant| ["--allow", grant])
            .collect();
        assert_eq!(flags.len(), 4, "{refused:#?}");
        assert_eq!(
            machine
                .shell(&flags, "git switch -qf other; git status -s; cat .husky/*")
                .ok(),
            "id\n"
        );
    }
}

#[test]
fn husky_installs_again_and_a_first_or_newer_one_names_its_grant() {
    for machine in repositories().filter(|machine| machine.has("node")) {
        machine.world.write("husky.js", HUSKY);
        machine.world.write("runner", "first\n");
        let grant = format!("autorun:{}/.husky", machine.world.work.display());
        assert_eq!(
            machine.shell(&[], "node husky.js").is("ok", &[]).grants,
            [Some(grant.clone())]
        );
        assert_eq!(
            machine.shell(&["--allow", &grant], "node husky.js").ok(),
            ""
        );
        assert_eq!(machine.shell(&[], "node husky.js").ok(), "");
        machine
            .shell(&[], "echo second >runner; node husky.js")
            .is("ok", &["autorun:", ".husky"]);
        machine.shell(&[], "rm .husky/_/h").is("ok", &[&grant]);
        assert_eq!(
            machine.setup("cat .husky/_/*; rm -r .husky/_"),
            "first\ntrue\ntrue\n"
        );
        machine.shell(&[], "node husky.js").is("ok", &[&grant]);
    }
}

#[test]
fn the_grant_that_a_refusal_names_allows_that_change_alone() {
    for machine in repositories() {
        for command in [
            "echo true >.git/hooks/pre-commit",
            "git config core.pager less",
        ] {
            let grant = machine
                .shell(&[], command)
                .is("denied", &[])
                .grants
                .remove(0)
                .unwrap();
            machine.shell(&["--allow", &grant], command).ok();
            machine
                .shell(&["--allow", &grant], "touch .mcp.json")
                .is("denied", &["autorun:"]);
        }
        let write = json!({ "path": ".vscode/tasks.json", "content": "{}" });
        machine
            .world
            .call_with(&["--allow", "autorun:.vscode"], "write", write)
            .ok();
    }
}

#[test]
fn settings_that_only_say_how_to_edit_need_no_grant_where_their_text_is_known() {
    let Some(machine) = bubblewrap_with("sed") else {
        return;
    };
    let write = |content: &str| {
        machine.world.call(
            "write",
            json!({ "path": ".vscode/settings.json", "content": content }),
        )
    };
    write(r#"{"editor.tabSize": 2}"#).ok();
    machine
        .shell(&[], "sed -i s/2/4/ .vscode/settings.json")
        .ok();
    machine
        .shell(
            &[],
            "sed -i s/editor.tabSize/git.path/ .vscode/settings.json",
        )
        .is("denied", &["autorun:"]);
    write(r#"{"[c]": {"git.path": "x"}}"#).is("denied", &["autorun:"]);
    assert_eq!(
        machine.world.read(".vscode/settings.json"),
        r#"{"editor.tabSize": 4}"#
    );
}

#[test]
fn the_users_own_changes_beside_a_command_stay() {
    for machine in repositories() {
        let command = format!(
            "mkdir -p own/.vscode; echo {{}} >own/.vscode/settings.json; sleep 1; echo began; {}; \
             touch late",
            wait_for("go")
        );
        let mut live =
            machine
                .world
                .spawn(&["call", "--json", "shell", &bash(command).to_string()]);
        live.until(is_event("call.output"));
        machine.setup(
            "mkdir .husky .vscode; touch .husky/pre-commit .vscode/settings.json; git config \
             core.pager less",
        );
        machine
            .world
            .write("own/.vscode/settings.json", r#"{"a.path": "mine"}"#);
        machine.world.write("go", "");
        assert_eq!(live.finish().finished("1").ok(), "began\n");
        machine.setup(
            "git config core.pager; test -e .vscode/settings.json -a -e .husky/pre-commit; grep \
             mine own/.vscode/settings.json",
        );
    }
}

#[test]
fn so_do_those_that_a_mount_keeps_from_a_command_that_cannot_be_followed() {
    let Some(machine) = bubblewrap_with("git") else {
        return;
    };
    machine.setup(REPOSITORY);
    let command = format!(
        "unshare -Um --propagation unchanged sh -c ': >/dev/null'; echo began; {}",
        wait_for("go")
    );
    let mut live = machine
        .world
        .spawn(&["call", "--json", "shell", &bash(command).to_string()]);
    live.until(is_event("call.output"));
    machine.setup("echo true >.git/hooks/pre-commit; git config core.pager less; touch go");
    assert_eq!(live.finish().finished("1").ok(), "began\n");
    machine.setup("git config core.pager; test -e .git/hooks/pre-commit");
}

#[test]
fn a_stand_in_in_a_remotes_url_becomes_its_token_again() {
    for machine in repositories() {
        machine.setup("git remote add origin https://me:dummy9f8e7d6c5b4a@a.invalid/old.git");
        let url = machine
            .shell(&[], "git remote get-url origin")
            .ok()
            .replace("old", "new");
        assert!(!url.contains("dummy"));
        assert_eq!(
            machine
                .shell(
                    &["-C", "../tree"],
                    &format!("git remote set-url origin {url}")
                )
                .ok(),
            ""
        );
        assert_eq!(
            machine.setup("git remote get-url origin"),
            "https://me:dummy9f8e7d6c5b4a@a.invalid/new.git\n"
        );
    }
}

#[test]
fn hard_links_inside_the_project_still_share_their_file() {
    for machine in both_tiers() {
        machine.setup(
            "echo a >one; ln one two; echo a >../outside/stored; ln ../outside/stored lib; chmod \
             640 lib",
        );
        let said = machine.shell(
            &[],
            "echo b >>one; ln two other; mv other three; echo c >>three; echo b >>lib; cat two \
             lib; stat -c %a lib",
        );
        assert_eq!(said.ok(), "a\nb\nc\na\nb\n640\n");
    }
}
