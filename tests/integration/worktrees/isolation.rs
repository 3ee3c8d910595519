//! What keeps a copy's tools from the project, and its installs on its own sources.

use super::*;

fn in_copy(machine: &Machine, flags: &[&str], calls: &[Value]) -> Ran {
    let ids: Vec<_> = calls.iter().map(|call| &call["id"]).collect();
    let replies = [
        json!({ "calls": calls }),
        json!({ "text": "Done.", "after": ids }),
    ];
    let model = scripted(&machine.world, &replies);
    machine
        .run(&[&["run", "--json", "--worktree", "-m", &model], flags].concat())
        .ok()
}

fn shell(machine: &Machine, script: &str) -> String {
    let calls = [call_line("c", "shell", bash(script))];
    in_copy(machine, &[], &calls).finished("c").ok()
}

#[test]
fn its_tools_change_neither_the_project_nor_another_copy() {
    for machine in both_tiers_and_users() {
        machine.setup(&format!(
            "{REPOSITORY}; echo old > file; git add .; git commit -qm file"
        ));
        let world = &machine.world;
        let state = || machine.setup("git for-each-ref; git fsck; cat file .git/config; ls -A");
        let before = state();
        shell(&machine, "echo first > file");
        let first = worktrees(world)[0]["path"].as_str().unwrap().to_owned();

        let project = world.work.display();
        let script = format!(
            "echo new > {project}/file; echo new > {first}/file; git commit -qam own; git tag v1
             git -C {project} branch side; git push -q {project} HEAD:pushed; git branch -D master
             chmod -R u+w .git/objects; for object in .git/objects/??/*; do echo > $object; done"
        );
        let write = |path: String| json!({ "path": path, "content": "tool" });
        let calls = [
            call_line("own", "write", write(format!("{project}/written"))),
            call_line("other", "write", write(format!("{first}/file"))),
            call_line("command", "shell", bash(script)),
        ];
        let ran = in_copy(&machine, &[], &calls);

        ran.finished("own").ok();
        ran.finished("other").is("denied", &["own state"]);
        assert_eq!(state(), before);
        assert_eq!(world.read(format!("{first}/file")), "first\n");
        let copy = machine
            .run(&["session", "open", &ran.session(), "--print"])
            .ok()
            .stdout;
        assert_eq!(world.read(format!("{}/written", copy.trim())), "tool");
    }
}

#[test]
fn grants_and_guards_are_about_the_project() {
    let machine = Machine::new(Tier::Bubblewrap, None).unwrap();
    let world = &machine.world;
    let project = world.outside.join("app");
    machine.setup(
        "cd ../outside; mkdir app lib; echo beside > lib/file; cd app; git init -q
         echo hush > secret; ln secret alias; mkdir hooks dotfiles
         git config core.hooksPath $PWD/hooks; ln -s $PWD/dotfiles/rc ~/.bashrc",
    );
    world.config(&format!("hide = ['{}/secret']", project.display()));
    let script = "cat ../lib/file secret alias; touch made; ls made
                  echo x > hooks/pre-commit; echo x > dotfiles/rc; echo x > .git/hooks/pre-push
                  ls hooks dotfiles; pwd";
    let calls = [
        call_line("beside", "read", json!({ "path": "../lib/file" })),
        call_line("hidden", "read", json!({ "path": "secret" })),
        call_line("command", "shell", bash(script)),
    ];
    let folder = project.to_str().unwrap();
    let ran = in_copy(&machine, &["-C", folder, "--allow", "read:.."], &calls);

    assert_holds(&ran.finished("beside").ok(), &["beside"]);
    ran.finished("hidden").is("denied", &["hidden"]);
    let printed = ran.finished("command").text;
    assert_holds(
        &printed,
        &[
            "beside\n",
            "made\n",
            &format!("dotfiles:\n\nhooks:\n{folder}\n"),
        ],
    );
    assert!(
        !printed.contains("hush") && !project.join("made").exists(),
        "{printed}"
    );

    let refused = machine.run(&[
        "run",
        "--worktree",
        "-C",
        folder,
        "--allow",
        "write:..",
        "-m",
        "script/tour",
    ]);
    refused.fails(2, &["which a worktree leaves alone"]);
}

#[test]
fn the_work_in_a_copy_can_be_undone_there() {
    let world = repository();
    let (session, _) = work(
        &world,
        &[
            "echo kept > new",
            "mv lines moved; rm other; COMMIT -am own",
        ],
    );
    world.run(&["run", "--continue", "next"]).ok();
    world.run(&["session", "undo", &session]).ok();

    let status = format!(
        "cd {}; git status -s; git log --format=%s",
        copy_of(&world, &session).display()
    );
    assert_eq!(user(&world, &status), "?? new\nfirst\n");
}

#[test]
fn an_editable_install_and_node_modules_use_the_copys_sources() {
    for machine in both_tiers() {
        let mut machine = machine.with_toolchains();
        if !machine.has("python3") || !machine.has("node") {
            continue;
        }
        machine.setup(
            r#"git init -q; echo '.venv' > .gitignore; mkdir -p src packages/tide node_modules
            python3 -m venv --without-pip .venv; echo 'where = "project"' > src/tide.py
            echo $PWD/src > $(echo .venv/lib/*/site-packages)/__editable__.tide.pth
            printf '#!%s\nimport tide; print(tide.where)' $PWD/.venv/bin/python > .venv/bin/tide
            chmod +x .venv/bin/tide; echo 'console.log("project")' > packages/tide/index.js
            ln -s ../packages/tide node_modules/relative; ln -s $PWD/packages/tide node_modules/absolute"#,
        );
        let path = machine.setup("echo -n $PWD/.venv/bin:$PATH");
        machine.world.set("PATH", path);
        let checks = "tide; node -r relative -e ''; node -r absolute -e ''";
        let printed = shell(
            &machine,
            &format!("sed -i s/project/copy/ src/* packages/*/*; {checks}"),
        );
        assert_eq!(printed, "copy\ncopy\ncopy\n");

        // As the user would, in a shell of their own.
        let copy = worktrees(&machine.world)[0]["path"].clone();
        assert_eq!(
            machine.setup(&format!("cd {copy}; .venv/bin/{checks}")),
            printed
        );
        assert_eq!(machine.setup(checks), "project\nproject\nproject\n");
    }
}

#[test]
fn cargo_builds_only_what_the_copy_has_changed() {
    for machine in both_tiers() {
        let machine = machine.with_toolchains();
        machine.setup(
            r#"cargo new -q --vcs none --lib moon; cargo init -q --name tide; cargo add -q --path moon
            echo 'fn main() { print!("{}", std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/data")).unwrap()) }' > src/main.rs
            echo project > data; cargo build -q"#,
        );
        let printed = shell(&machine, "echo copy > data; cargo run --offline");
        assert!(
            printed.ends_with("copy\n") && !printed.contains("Compiling moon"),
            "{printed}"
        );
    }
}

#[test]
fn a_copy_starts_with_what_commands_have_downloaded_and_keeps_its_own_apart() {
    let machine = Machine::new(Tier::Bubblewrap, None).unwrap();
    machine.shell(&[], "echo project > ~/.download").ok();
    assert_eq!(
        shell(&machine, "cat ~/.download; echo copy > ~/.download"),
        "project\n"
    );
    assert_eq!(machine.shell(&[], "cat ~/.download").ok(), "project\n");
    assert_eq!(
        machine.run(&["home", "list"]).ok().stdout.lines().count(),
        1
    );
}

#[test]
fn links_mean_what_they_do_in_the_project_and_what_is_hidden_stays_so_after_a_hand_over() {
    let world = repository();
    user(
        &world,
        "echo hush > real; ln -s $PWD/real linked; echo hush > secret; ln secret alias
         ln -s $PWD/other absolute; echo beside > ../outside/file; ln -s ../outside/file climbing",
    );
    let read = |id, path| call_line(id, "read", json!({ "path": path }));
    let peek = |id| {
        call_line(
            id,
            "shell",
            bash("cat linked real secret alias; sed -i s/1/one/ lines"),
        )
    };
    let calls = [
        read("absolute", "absolute"),
        read("climbing", "climbing"),
        read("real", "real"),
        peek("first"),
    ];
    let replies = [
        json!({ "calls": calls }),
        json!({ "text": "Done.", "after": ["first"] }),
        json!({ "calls": [peek("second")] }),
    ];
    let flags = [
        "--hide",
        "linked",
        "--hide",
        "secret",
        "--allow",
        "read:../outside",
    ];
    let model = scripted(&world, &replies);
    let ran = world
        .run(&[&["run", "--json", "--worktree", "-m", &model][..], &flags].concat())
        .ok();
    assert_holds(&ran.finished("absolute").ok(), &["other"]);
    assert_holds(&ran.finished("climbing").ok(), &["beside"]);
    ran.finished("real").is("denied", &["hidden"]);

    user(&world, "sed -i s/1/uno/ lines");
    world
        .run(&["session", "merge", &ran.session(), "--resolve"])
        .fails(1, &["conflict"]);
    let shown = world.run(&["session", "show", &ran.session()]).ok().stdout;
    assert!(
        shown.contains("second") && !shown.contains("hush"),
        "{shown}"
    );
}
