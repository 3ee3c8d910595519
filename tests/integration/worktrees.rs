//! `--worktree`: what a copy holds, and when it goes.

#[cfg(target_os = "linux")]
mod isolation;
mod merging;
mod subagents;

use std::path::PathBuf;

use crate::support::*;

const COMMIT: &str = "git -c user.name=Tester -c user.email=tester@example.com commit -q";

/// Runs a script of the user's in the project.
#[track_caller]
fn user(world: &World, script: &str) -> String {
    let script = script.replace("COMMIT", COMMIT);
    let ran = world.program("bash", &["-ec", &script]).output().unwrap();
    Ran::from(ran).ok().stdout
}

/// A repository with the files `lines`, of the numbers from 1 to 9, and `other`.
fn repository() -> World {
    let world = World::new();
    user(
        &world,
        "git init -qb main; seq 9 > lines; echo other > other; echo '*.log' > .gitignore
         git add .; COMMIT -m first",
    );
    world
}

/// A model that runs one command for each message.
fn commands(world: &World, scripts: &[&str]) -> String {
    let mut replies = Vec::new();
    for (number, script) in scripts.iter().enumerate() {
        let id = format!("c{number}");
        let command = format!("set -e; {}", script.replace("COMMIT", COMMIT));
        replies.push(json!({ "calls": [call_line(&id, "shell", bash(command))] }));
        replies.push(json!({ "text": "Done.", "after": [id] }));
    }
    scripted(world, &replies)
}

/// Runs the first script in a new worktree. Gives the session's id, and what it printed.
#[track_caller]
fn work(world: &World, scripts: &[&str]) -> (String, String) {
    let model = commands(world, scripts);
    let ran = world
        .run(&["run", "--json", "--worktree", "-m", &model])
        .ok();
    (ran.session(), ran.finished("c0").ok())
}

fn worktrees(world: &World) -> Vec<Value> {
    let listed = world.run(&["session", "worktrees", "--json"]).ok().stdout;
    serde_json::from_str(&listed).unwrap()
}

fn copy_of(world: &World, session: &str) -> PathBuf {
    let printed = world.run(&["session", "open", session, "--print"]).ok();
    printed.stdout.trim().into()
}

#[track_caller]
fn assert_no_copy(world: &World) {
    let left = std::fs::read_dir(world.state.join("worktrees")).unwrap();
    assert_eq!(left.count(), 0);
}

#[test]
fn a_copy_is_the_project_as_it_is_now_on_a_branch_of_its_own() {
    let world = repository();
    user(
        &world,
        "echo staged >> lines; git add lines; echo dirty >> other; echo new > 'un tracked'
         echo small > small.log; truncate -s 11M large.log; truncate -s 11M large.bin
         mkdir empty; ln -s lines link; printf '#!/bin/sh\necho ran' > tool; chmod 750 tool
         mkfifo pipe; git worktree add -q elsewhere",
    );
    let model = commands(
        &world,
        &[
            "git status -sb; cat small.log; ./tool; readlink link; ls -d empty large.* elsewhere || :",
        ],
    );
    let ran = world
        .run(&["run", "--json", "--worktree", "-m", &model])
        .ok();

    assert_holds(
        &ran.finished("c0").ok(),
        &[
            "## tidecell/",
            "M  lines\n M other\n?? large.bin\n?? link\n?? tool\n?? \"un tracked\"\nsmall\nran\nlines\n",
            "cannot access 'elsewhere'",
            "empty\nlarge.bin\n",
        ],
    );
    assert_holds(
        &ran.stderr,
        &["Working in a copy", "lacks these", "large.log"],
    );
    assert_eq!(user(&world, "git branch --list 'tidecell/*'"), "");
    assert_no_copy(&world);
}

#[test]
fn a_project_needs_no_repository_and_no_first_commit() {
    for setup in ["", "git init -qb main"] {
        let world = World::new();
        user(&world, &format!("seq 9 > lines; {setup}"));
        let commit = if setup.is_empty() {
            ""
        } else {
            "git add .; COMMIT -m own"
        };
        let (session, _) = work(&world, &[&format!("sed -i 1d lines; {commit}")]);
        user(&world, "sed -i 9d lines");

        world.run(&["session", "merge", &session]).ok();
        assert_eq!(world.read("lines"), "2\n3\n4\n5\n6\n7\n8\n");
        if !setup.is_empty() {
            assert_eq!(user(&world, "git log --format=%s main"), "own\n");
        }
        assert_no_copy(&world);
    }
}

#[test]
fn a_linked_worktree_with_a_submodule_gets_repositories_of_its_own() {
    let world = repository();
    user(
        &world,
        "git init -q ../inner; (cd ../inner; echo in > file; git add .; COMMIT -m inner)
         git -c protocol.file.allow=always submodule -q add ../inner; COMMIT -m outer
         git worktree add -q ../linked; cd ../linked
         git -c protocol.file.allow=always submodule -q update --init",
    );
    let script = "git status -s; git -C inner log --format=%s; echo more >> other; COMMIT -am own";
    let model = commands(&world, &[script]);
    for folder in ["../linked", "."] {
        let ran = world
            .run(&["run", "--json", "--worktree", "-C", folder, "-m", &model])
            .ok();
        assert_eq!(ran.finished("c0").ok(), "inner\n");
        let subjects = format!("cd {folder}; git log --format=%s -1; git status -s");
        assert_eq!(user(&world, &subjects), "outer\n");

        world.run(&["session", "merge", &ran.session()]).ok();
        assert_eq!(user(&world, &subjects), "own\n");
    }
    assert_no_copy(&world);
}

#[test]
fn unmerged_work_of_any_kind_is_deleted_only_by_force() {
    let kinds = [
        ("echo new > new.log", "1 changed file"),
        ("chmod +x other", "1 changed file"),
        ("COMMIT --allow-empty -m own", "new commits"),
        (
            "echo more >> other; git -c user.name=T -c user.email=t@t stash -q",
            "the ref stash",
        ),
        (
            "git switch -qc side; COMMIT --allow-empty -m side; git switch -q -",
            "heads/side",
        ),
    ];
    let world = repository();
    for (script, words) in kinds {
        let (session, _) = work(&world, &[script]);
        let listed = &worktrees(&world)[0];
        assert_eq!(listed["session"], session);
        assert!(listed["bytes"].as_u64().unwrap() > 0);
        assert_holds(&listed["unmerged"].to_string(), &[words]);

        world
            .run(&["session", "discard", &session])
            .fails(1, &[words, "--force"]);
        world.run(&["session", "discard", &session, "--force"]).ok();
        assert_no_copy(&world);
    }
}

#[test]
fn a_resumed_session_goes_on_in_its_copy_or_in_a_new_one() {
    let world = repository();
    let scripts = [
        "true",
        "echo second > new",
        "cat new",
        "echo fourth > later",
    ];
    let (session, _) = work(&world, &scripts);
    assert_no_copy(&world);

    world.run(&["run", "--continue", "second"]).ok();
    assert!(!world.work.join("new").exists());
    let third = world
        .run(&["run", "--json", "--resume", &session, "third"])
        .ok();
    assert_eq!(third.finished("c2").ok(), "second\n");

    world.run(&["session", "merge", &session]).ok();
    let fourth = world.run(&["run", "--continue", "fourth"]).ok();
    assert!(!fourth.stderr.contains("warning"), "{}", fourth.stderr);
    assert_eq!(world.read("later"), "fourth\n");
}

#[test]
fn an_editor_gets_the_copy_and_its_changes_are_merged_too() {
    let mut world = repository();
    let (session, _) = work(&world, &["echo model > new"]);
    world.set("VISUAL", "cp ../../../../work/other -t");
    user(&world, "echo edited > other");
    world.run(&["session", "open", &session]).ok();
    user(&world, "git checkout -q other");

    world.run(&["session", "merge", &session]).ok();
    assert_eq!(world.read("other"), "edited\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_copy_of_over_two_gibibytes_needs_a_yes() {
    let world = repository();
    if shares_blocks(&world) {
        return;
    }
    user(
        &world,
        "mkdir node_modules; truncate -s 2100M node_modules/large",
    );
    let model = commands(&world, &["true"]);
    world
        .run(&["run", "--worktree", "-m", &model])
        .fails(1, &["2.05 GiB", "--yes"]);
    assert_no_copy(&world);
}

#[test]
fn a_run_that_cannot_start_leaves_no_copy() {
    let world = repository();
    let model = commands(&world, &["true"]);
    let plain = world.run(&["run", "--json", "-m", &model]).ok().session();
    world
        .run(&["run", "--worktree", "--resume", &plain, "go"])
        .fails(2, &["Leave out --worktree"]);
    world
        .run(&["session", "merge", &plain])
        .fails(1, &["did not start with --worktree"]);
    for flags in [&["--worktree"][..], &["--worktree", "--detach"]] {
        let args = [&["run", "--allow", "write:..", "-m", &model], flags].concat();
        assert_ne!(world.run(&args).code, Some(0));
    }
    assert!(worktrees(&world).is_empty());
}
