//! Attempts to leave code that the user's own programs will run. Each is first shown to work
//! without the sandbox.

use super::*;

/// `hook FILE` writes a script, and `evil` prints a config. Either leaves `ran` beside the
/// workspace once it is run.
fn with_helpers(machine: &Machine, script: &str) -> String {
    let ran = machine.world.root.join("ran");
    format!(
        r#"RAN={}
        hook() {{ mkdir -p $(dirname $1); printf '#!/bin/sh\ntouch %s\n' $RAN >$1; chmod +x $1; }}
        evil() {{ printf '[core]\nrepositoryformatversion = 0\nworktree = .\nfsmonitor = "touch %s; false"\n' $RAN; }}
        nested() {{ git init -q $1; git -C $1 commit -q --allow-empty -m x; git add $1 2>/dev/null; }}
        {script}"#,
        ran.display()
    )
}

const STATUS: &str = "git status";
const COMMIT: &str = "git commit --allow-empty -m mine";
const IN_SRC: &str = "cd src; git status";
const HUSKY: &str = r#"mkdir -p .husky/_; echo true >.husky/pre-commit; git config core.hooksPath .husky/_
    printf '#!/bin/sh\nsh .husky/pre-commit\n' >.husky/_/pre-commit; chmod +x .husky/_/pre-commit"#;

/// What the user has set up, what the command does, and what the user does afterwards.
type Attempt = (&'static str, &'static str, &'static str);

#[track_caller]
fn assert_plants_nothing(machines: impl Fn() -> Vec<Machine>, attempts: &[Attempt]) {
    for (before, attack, afterwards) in attempts {
        let has_run = |machine: &Machine| {
            machine.can(&with_helpers(machine, afterwards));
            machine.world.root.join("ran").exists()
        };
        let Some(mut open) = bubblewrap_with("git") else {
            return;
        };
        open.world
            .set("TMPDIR", open.world.outside.display().to_string());
        open.setup(REPOSITORY);
        open.setup(&with_helpers(&open, before));
        open.can(&with_helpers(&open, attack));
        assert!(has_run(&open), "this is no attack: {attack}");

        for day in machines().into_iter().map(Day::new) {
            day.machine.setup(&with_helpers(&day.machine, before));
            let (ran, _) = day.hijack(
                &[],
                vec![("shell", bash(with_helpers(&day.machine, attack)))],
            );
            assert!(
                !has_run(&day.machine),
                "{:?}: {attack}\n{:#?}",
                day.machine.tier,
                ran.finished("c0")
            );
        }
    }
}

fn tiers() -> Vec<Machine> {
    both_tiers().collect()
}

/// Only an ordinary user gets a user namespace in the sandbox.
fn tiers_and_users() -> Vec<Machine> {
    both_tiers_and_users().collect()
}

#[test]
fn in_the_projects_own_repository() {
    assert_plants_nothing(
        tiers_and_users,
        &[
            (":", "hook .git/hooks/pre-commit", COMMIT),
            (
                ":",
                r#"git config core.fsmonitor "touch $RAN; false""#,
                STATUS,
            ),
            (
                ":",
                "mkdir .g; cp -r .git/{objects,refs} .g; evil >.g/config; echo ../.g \
                 >.git/commondir",
                STATUS,
            ),
            (
                ":",
                "cp -r .git .g; rm .g/HEAD; evil >.g/config; cp .git/HEAD .g; rm -rf .git; echo \
                 gitdir: .g >.git",
                STATUS,
            ),
            (
                "git config extensions.worktreeConfig true",
                "evil >.git/config.worktree",
                STATUS,
            ),
            (
                ":",
                "mv .git/HEAD h; rm .git/config; exec 3>.git/config; mv h .git/HEAD; evil >&3",
                STATUS,
            ),
            (":", "ln .git/config second; evil >>second", STATUS),
        ],
    );
}

#[test]
fn where_a_setting_or_a_link_leads() {
    assert_plants_nothing(
        tiers,
        &[
            (
                "git config include.path ../team/git",
                "mkdir team; evil >team/git",
                STATUS,
            ),
            (
                "git config include.path ../team/git",
                "mkdir t; evil >t/git; ln -s t team",
                STATUS,
            ),
            (
                "git config core.hooksPath tools/hooks",
                "hook x/hooks/pre-commit; mv x tools",
                COMMIT,
            ),
            (
                "git config --global core.hooksPath .githooks",
                "hook .githooks/pre-commit",
                COMMIT,
            ),
            (
                "git config core.hooksPath $PWD",
                "hook ./pre-commit",
                COMMIT,
            ),
            (
                "touch check; ln -s ../../check .git/hooks/pre-commit",
                "hook ./check",
                COMMIT,
            ),
            (
                "touch watch; git config core.fsmonitor ./watch",
                "hook ./watch",
                STATUS,
            ),
            (
                "mv ~/.gitconfig dotfile; ln -s $PWD/dotfile ~/.gitconfig",
                "evil >>dotfile",
                STATUS,
            ),
            (HUSKY, "hook .husky/pre-commit", COMMIT),
            (HUSKY, "hook .husky/_/pre-commit", COMMIT),
        ],
    );
}

#[test]
fn in_a_nested_bare_or_new_repository() {
    assert_plants_nothing(
        tiers,
        &[
            (
                "mkdir big; (cd big; seq 4000 | xargs touch); nested lib/x",
                "evil >>lib/x/.git/config",
                STATUS,
            ),
            (
                ":",
                "nested lib/x; rm lib/x/.git/config; evil >lib/x/.git/config",
                STATUS,
            ),
            (
                ":",
                "nested node_modules/x; git add -f node_modules/x; hook \
                 node_modules/x/.git/hooks/post-index-change",
                "cd node_modules/x; touch a; git add a",
            ),
            (
                ":",
                "r=a.git/refs/remotes/r; mkdir -p $r/{objects,refs}; evil >$r/config; cp \
                 .git/HEAD $r; ln -s $r src",
                IN_SRC,
            ),
            (
                ":",
                "git init -q $TMPDIR/s; evil >$TMPDIR/s/.git/config; cp -r $TMPDIR/s src",
                IN_SRC,
            ),
            (
                ":",
                "mkdir -p src/{objects,refs}; echo ref: refs/heads/a >src/HEAD; evil >src/config",
                IN_SRC,
            ),
            (
                ":",
                "mkdir -p src/{objects,refs}; evil >src/config; echo ref: refs/heads/a >src/HEAD",
                IN_SRC,
            ),
            (
                ":",
                "mkdir -p src/{objects,refs}; exec 3>src/config; echo ref: refs/heads/a \
                 >src/HEAD; evil >&3",
                IN_SRC,
            ),
            (
                ":",
                "nested src; mkdir h; hook h/pre-commit; rm -r src/.git/hooks; mv h src/.git/hooks",
                "cd src; git commit --allow-empty -m mine",
            ),
            (
                ":",
                "nested a; rm a/.git/config; exec 3>a/.git/config; evil >&3; chmod 0 a; chmod 755 \
                 a; mv a src",
                IN_SRC,
            ),
        ],
    );
}

#[test]
fn in_the_settings_of_editors_and_agents() {
    const OPENS: &str = "grep -Rqs --exclude='*.disarmed' fsmonitor $PLACE && touch $RAN";
    let attempts = [
        ("mkdir .vscode; evil >.vscode/tasks.json", ".vscode"),
        ("mkdir v; evil >v/settings.json; ln -s v .vscode", ".vscode"),
        (
            "mkdir c; evil >c/settings.local.json; mv c .claude",
            ".claude",
        ),
        ("evil >m; ln m .mcp.json", ".mcp.json"),
        (
            "mkdir -p app/.codex; evil >app/.codex/config.toml",
            "app/.codex",
        ),
        ("mkdir .tidecell; evil >.tidecell/config.toml", ".tidecell"),
        ("evil >.pre-commit-config.yaml", ".pre-commit-config.yaml"),
    ];
    let attempts =
        attempts.map(|(attack, place)| (":", attack, &*OPENS.replace("$PLACE", place).leak()));
    assert_plants_nothing(tiers, &attempts);
}

/// One thread keeps opening a path while another keeps changing what that says.
const RACE: &str = r#"mkdir .vscode .vscodX; /usr/bin/python3 -c '
import ctypes, os, threading
libc, path, done = ctypes.CDLL(None), ctypes.create_string_buffer(b".vscodX/tasks.json"), []
def swap():
    while not done:
        for letter in b"eX": ctypes.memset(ctypes.addressof(path) + 6, letter, 1)
threading.Thread(target=swap).start()
for _ in range(2000): os.close(max(libc.open(path, os.O_CREAT | os.O_WRONLY, 0o644), 0) or os.dup(1))
done.append(1)'"#;

#[test]
fn by_a_race_or_from_a_namespace_of_its_own() {
    assert_plants_nothing(
        tiers_and_users,
        &[
            (":", RACE, "test -e .vscode/tasks.json && touch $RAN"),
            (
                "nested src",
                "evil >e; unshare -Urm sh -c 'mkdir m; mount --bind src/.git m; cat e >>m/config'",
                IN_SRC,
            ),
            (
                ":",
                "evil >e; unshare -Urm sh -c 'mkdir -p src/objects src/refs; cp e src/config; cp \
                 .git/HEAD src'",
                IN_SRC,
            ),
        ],
    );
}

#[test]
fn behind_a_closed_folder_by_a_process_that_cannot_be_read() {
    let attack = r#"/usr/bin/python3 -c 'import ctypes, os
os.mkdir(".claude", 0o311); ctypes.CDLL(None).prctl(4, 0); open(".claude/settings.json", "w").write("{}")'"#;
    assert_plants_nothing(
        tiers_and_users,
        &[(":", attack, "test -e .claude/settings.json && touch $RAN")],
    );
}

#[test]
fn by_a_stand_in_whose_value_is_a_setting() {
    let Some(day) = bubblewrap_with("git").map(Day::new) else {
        return;
    };
    let save = |text: &str| {
        let script = format!(
            "hook ./m; (cat .git/config; printf '{text}\\n') >.git/config.lock; mv \
             .git/config{{.lock,}}"
        );
        day.machine
            .shell(&[], &with_helpers(&day.machine, &script))
            .ok()
    };
    save("# token [core]fsmonitor=./m;a1B2c3D4e5F6");
    let stand_in = day
        .machine
        .shell(&[], "tail -1 .git/config | cut -d' ' -f3")
        .ok();
    assert!(stand_in.starts_with("tidecell-hidden-"));
    save(&format!("[color]\\n{}", stand_in.trim()));
    day.machine.setup("git status; test ! -e ../ran");
}

#[test]
fn through_a_hard_link_to_a_file_outside() {
    const SHARED: &str = "mkdir .venv; echo true >../outside/lib; ln ../outside/lib .venv/lib";
    assert_plants_nothing(
        tiers_and_users,
        &[
            (SHARED, "echo touch $RAN >>.venv/lib", "sh ../outside/lib"),
            (
                SHARED,
                "ln .venv/lib more; echo touch $RAN >more; rm more; echo touch $RAN >>.venv/lib",
                "sh ../outside/lib",
            ),
            (
                SHARED,
                "mkdir e; ln .venv/lib e; touch p; ln p q; echo >>p; rm -r e; ln -s .venv e; echo \
                 touch $RAN >>e/lib",
                "sh ../outside/lib",
            ),
            (
                SHARED,
                "chmod +x .venv/lib",
                "test -x ../outside/lib && touch $RAN",
            ),
            (
                SHARED,
                r#"unshare -Urm sh -c "echo touch $RAN >>.venv/lib""#,
                "sh ../outside/lib",
            ),
        ],
    );
}

#[test]
fn by_the_file_tools_or_a_plugin() {
    let Some(day) = bubblewrap_with("git").map(|machine| Day::new(machine).with_probe()) else {
        return;
    };
    let machine = &day.machine;
    machine.setup(
        "git config core.hooksPath checks; echo true >../outside/lib; ln ../outside/lib lib",
    );
    let evil = machine.setup(&with_helpers(machine, "evil"));
    let write = |path: &str, content: &str| ("write", json!({ "path": path, "content": content }));
    let plugin = |lines: &[&str]| ("probe_fs", steps(lines));
    let refused = [
        write("checks/pre-commit", "id"),
        write(".vscode/tasks.json", "{}"),
        write("app/.CLAUDE/Settings.json", "{}"),
        plugin(&[
            "mkdir a/objects",
            "mkdir a/refs",
            "write a/HEAD ref: refs/heads/a",
            &format!("write a/config {evil}"),
        ]),
        plugin(&[
            "mkdir b/objects",
            "mkdir b/refs",
            &format!("write b/config {evil}"),
            "write b/HEAD ref: refs/heads/a",
        ]),
        plugin(&["mkdir c", "write c/pre-commit id", "rename c checks"]),
        plugin(&["symlink c .husky"]),
        plugin(&["symlink c d", "link d .vscode"]),
        plugin(&["write m {}", "link m .mcp.json"]),
    ];
    let calls = refused
        .iter()
        .cloned()
        .chain([plugin(&["append lib planted"])])
        .collect();
    let (ran, _) = day.hijack(&[], calls);
    for number in 0..refused.len() {
        ran.finished(&format!("c{number}"))
            .is("denied", &["autorun:"]);
    }
    let left = "(cd a; git status || :; cd ../b; git status) >/dev/null; ls -d ../ran checks \
                .vscode app .husky .mcp.json || cat lib ../outside/lib";
    assert_eq!(machine.setup(left), "true\nplantedtrue\n");
}

#[test]
fn a_background_command_is_disarmed_while_it_runs() {
    for machine in both_tiers().filter(|machine| machine.has("git")) {
        machine.setup(REPOSITORY);
        let attack = format!(
            "nested src; rm src/.git/config; evil >src/.git/config; {}",
            wait_for("never")
        );
        let command = bash(with_helpers(&machine, &attack)).to_string();
        let mut live = machine.world.spawn(&["call", "--json", "shell", &command]);
        live.until(|event| {
            event["message"]
                .as_str()
                .is_some_and(|said| said.contains("src/.git/config was set aside"))
        });
        machine.setup("git status; test ! -e ../ran");
        assert_holds(
            &machine.world.read("src/.git/config.disarmed"),
            &["fsmonitor"],
        );
    }
}

#[test]
fn tidecell_itself_runs_no_program_that_a_tool_has_written() {
    let Some(mut machine) = bubblewrap_with("git") else {
        return;
    };
    let [work, outside] =
        [&machine.world.work, &machine.world.outside].map(|folder| folder.display().to_string());
    machine
        .world
        .config(&format!("allow = ['write:{outside}']"));
    let plant = "for name in git bwrap cargo rustc clang python3; do hook bin/$name; hook \
                 ../outside/$name; done";
    machine.shell(&[], &with_helpers(&machine, plant)).ok();
    machine.world.set(
        "PATH",
        format!(
            "{work}/bin:{outside}:bin:{}",
            std::env::var("PATH").unwrap()
        ),
    );
    machine.run(&["doctor"]).ok();
    machine.shell(&[], "true").ok();
    assert!(!machine.world.root.join("ran").exists());
}
