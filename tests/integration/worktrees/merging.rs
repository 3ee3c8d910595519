//! `session merge`.

use std::time::Duration;

use super::*;

/// All that a merge or its undo could change.
const STATE: &str = "git log --format='%s %H'; git status -s; git diff HEAD; git diff --cached
    find . -path ./.git -prune -o -type f -exec sha1sum {} + -o -printf '%p %l\\n' | sort | cat -v";

fn merge(world: &World, session: &str) -> Ran {
    world.run(&["session", "merge", session])
}

#[test]
fn both_sides_changes_and_commits_are_kept_and_no_identity_is_needed() {
    for format in crate::undo::git::ref_formats() {
        let world = repository();
        if format == "reftable" {
            // Git before 2.48 migrates no reflogs.
            user(
                &world,
                "rm -r .git/logs; git refs migrate --ref-format=reftable; test -d .git/reftable",
            );
        }
        user(
            &world,
            "mkdir -p old/deep; echo x > old/deep/file; echo y > turned; touch .kept",
        );
        let (session, _) = work(
            &world,
            &["sed -i s/1/one/ lines; COMMIT -m own lines; sed -i s/5/five/ lines; chmod +x other
               rm -r old turned; mkdir -p turned empty __pycache__; echo z > turned/file
               ln -s lines link; head -c 5000000 /dev/zero > large; touch __pycache__/built $'\\xff'"],
        );
        user(
            &world,
            "sed -i s/9/nine/ lines; COMMIT -m theirs lines; echo more >> other; git add other
             echo mine > old/mine",
        );
        let before = user(&world, STATE);

        assert_holds(
            &merge(&world, &session).ok().stdout,
            &["Merged 1 commit and 8 files"],
        );
        assert_eq!(world.read("lines"), "one\n2\n3\n4\nfive\n6\n7\n8\nnine\n");
        assert_eq!(
            user(
                &world,
                "git status -s lines other; git show HEAD:lines | xargs; ls -Fb . old"
            ),
            " M lines\nMM other\none 2 3 4 5 6 7 8 nine\n\
             .:\nempty/\nlarge\nlines\nlink@\nold/\nother*\nturned/\n\\377\n\nold:\nmine\n"
        );
        assert_holds(
            &user(&world, "git log --format=%s"),
            &["Merge branch 'tidecell/", "own", "theirs"],
        );
        assert_no_copy(&world);
        let merged = user(&world, "git status -s; git diff HEAD");

        world.run(&["session", "undo", &session]).ok();
        assert_eq!(user(&world, STATE), before);
        merge(&world, &session).ok();
        assert_eq!(user(&world, "git status -s; git diff HEAD"), merged);
        world.run(&["session", "undo", &session]).ok();
        world.run(&["session", "redo", &session]).ok();
        assert_eq!(user(&world, "git status -s; git diff HEAD"), merged);
        assert_no_copy(&world);
    }
}

#[test]
fn commits_follow_a_branch_that_the_user_has_rewritten() {
    let world = repository();
    user(&world, "echo draft > draft; git add draft; COMMIT -m draft");
    let (session, _) = work(
        &world,
        &["for n in 1 2; do echo $n >> other; COMMIT -am own$n; done"],
    );
    user(&world, "git reset -q --hard HEAD^");

    merge(&world, &session).ok();
    assert_eq!(
        user(&world, "git log --format='%s %an'; git status -s; ls"),
        "own2 Tester\nown1 Tester\nfirst Tester\nlines\nother\n"
    );
}

#[test]
fn a_conflict_names_its_files_and_changes_nothing() {
    let conflicts = [
        ("sed -i s/1/one/ lines", "sed -i s/1/uno/ lines", "lines"),
        ("echo more >> other", "rm other", "other"),
        ("rm other", "echo more >> other", "other"),
        ("printf 'a\\0' > new", "printf 'b\\0' > new", "new"),
        ("mkdir new; touch new/file", "ln -s ../outside new", "new"),
        ("rm -r folder; touch folder", "touch folder/mine", "folder"),
    ];
    for (models, users, name) in conflicts {
        let world = repository();
        world.write("folder/file", "");
        let (session, _) = work(
            &world,
            &[&format!("{models}; touch clean; git add .; COMMIT -m own")],
        );
        user(&world, users);
        let before = user(&world, STATE);

        merge(&world, &session).fails(1, &[&format!("conflict: {name}"), "--resolve"]);
        assert_eq!(user(&world, STATE), before);
        assert_eq!(user(&world, "ls ../outside"), "");
        assert!(copy_of(&world, &session).join("clean").exists());
    }
}

#[test]
fn the_model_resolves_a_conflict_and_markers_never_reach_the_project() {
    let world = repository();
    let scripts = [
        "sed -i s/1/one/ lines; COMMIT -am own",
        "grep -c '^<<<<<<< worktree' lines; cat theirs",
        "(echo both; seq 2 9) > lines",
    ];
    let (session, _) = work(&world, &scripts);
    user(
        &world,
        "sed -i s/1/uno/ lines; COMMIT -am theirs; echo also > theirs",
    );
    let before = user(&world, STATE);

    let args = ["session", "merge", &session, "--resolve"];
    world.run(&args).fails(1, &["conflict: lines"]);
    assert_eq!(user(&world, STATE), before);
    let shown = world.run(&["session", "show", &session]).ok().stdout;
    assert_holds(&shown, &["lines has conflict markers", "    1\n    also"]);

    world.run(&args).ok();
    assert_eq!(
        user(
            &world,
            "git status -s; git show HEAD:lines | xargs; git log --format=%s | wc -l"
        ),
        "?? theirs\nboth 2 3 4 5 6 7 8 9\n4\n"
    );
    assert_no_copy(&world);
}

#[test]
fn an_ignored_file_that_both_have_changed_is_kept_aside() {
    let world = repository();
    world.write("test.log", "old\n");
    let (session, _) = work(&world, &["echo copy > test.log; echo new > new.log"]);
    world.write("test.log", "project\n");

    let printed = merge(&world, &session).ok().stdout;
    let aside = printed
        .split_once("the other is in ")
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap();
    assert_eq!(
        [
            world.read("test.log"),
            world.read(aside),
            world.read("new.log")
        ],
        ["project\n", "copy\n", "new\n"]
    );
}

#[test]
fn what_a_merge_cannot_bring_back_keeps_the_copy() {
    let world = repository();
    let (session, _) = work(&world, &["git tag v1; echo more >> other; COMMIT -am own"]);
    let (uncommitted, _) = work(&world, &["touch new"]);
    user(&world, "touch .git/MERGE_HEAD");
    for id in [&session, &uncommitted] {
        merge(&world, id).fails(1, &["in the middle of a merge"]);
    }
    user(&world, "rm .git/MERGE_HEAD");

    assert_holds(
        &merge(&world, &session).ok().stdout,
        &["stays", "the ref tags/v1"],
    );
    assert_holds(&merge(&world, &session).ok().stdout, &["Merged no file"]);
    assert_eq!(user(&world, "git log --format=%s"), "own\nfirst\n");
}

#[test]
fn a_merge_that_is_killed_at_any_moment_loses_nothing() {
    let mut random = fastrand::Rng::with_seed(7);
    let world = repository();
    user(
        &world,
        "mkdir many; for n in {1..60}; do seq 9 > many/$n; done; git add .; COMMIT -m many",
    );
    for round in 1..=6 {
        let script = format!("sed -i '1s/.*/copy{round}/' many/*; COMMIT -am own{round}");
        let (session, _) = work(&world, &[&script]);
        user(
            &world,
            &format!("sed -i '9s/.*/user{round}/' many/1?; COMMIT -am theirs{round}"),
        );

        let mut killed = world.spawn(&["session", "merge", &session]);
        let first = world.work.join("many/1");
        eventually("the merge has begun", || {
            world.read(&first).starts_with(&format!("copy{round}"))
        });
        std::thread::sleep(Duration::from_millis(random.u64(..400)));
        killed.child.kill().unwrap();
        killed.child.wait().unwrap();
        // Its git outlives it, so as to leave no lock.
        eventually("git has ended", || {
            user(&world, "find .git -name '*.lock'").is_empty()
        });
        if !worktrees(&world).is_empty() {
            merge(&world, &session).ok();
        }

        let counts = format!(
            "git status -s; grep -lx copy{round} many/* | wc -l; grep -lx user{round} many/* | wc -l
             git log --format=%s | grep -cx own{round}"
        );
        assert_eq!(user(&world, &counts), "60\n10\n1\n");
        assert_no_copy(&world);
    }
}

#[test]
fn an_undo_gives_all_of_the_work_back_whatever_the_project_holds_by_then() {
    let world = repository();
    let script = "echo more >> other; truncate -s 12M large.log; mkdir -m 700 private
                  git init -q inner; cd inner; touch file; git add .; COMMIT -m inner";
    let (session, _) = work(&world, &[script]);
    merge(&world, &session).ok();
    user(&world, "git checkout -q .");

    world.run(&["session", "undo", &session]).ok();
    assert_eq!(
        user(&world, "git status -s --ignored | grep -v inner || :"),
        ""
    );
    merge(&world, &session).ok();
    assert_eq!(
        user(
            &world,
            "cat other; ls large.log; ls -ld private | cut -c-10; git -C inner log --format=%s"
        ),
        "other\nmore\nlarge.log\ndrwx------\ninner\n"
    );
}

#[test]
fn a_copy_that_stays_is_merged_again_from_where_it_was() {
    let world = repository();
    world.write("notes", "mine");
    let scripts = [
        "git tag v1; sed -i s/1/one/ lines; COMMIT -am own; touch new",
        "git tag -d v1; sed -i s/one/uno/ lines; rm new",
    ];
    let (session, _) = work(&world, &scripts);
    merge(&world, &session).ok();
    world.run(&["session", "undo", &session]).ok();
    assert_holds(
        &merge(&world, &session).ok().stdout,
        &["Merged 1 commit and 2 files"],
    );

    world.run(&["run", "--continue", "next"]).ok();
    merge(&world, &session).ok();
    assert_eq!(
        user(&world, "git status -s; head -1 lines"),
        " M lines\n?? notes\nuno\n"
    );
    assert_no_copy(&world);
}

#[test]
fn tidying_up_in_the_copy_leaves_the_users_uncommitted_work_alone() {
    for tidying in [
        "git checkout -q .; git clean -qfdX",
        "git checkout -q .; git clean -qfd",
        "git -c user.name=T -c user.email=t@t stash -qu; git clean -qfdx",
    ] {
        let world = repository();
        user(
            &world,
            "echo mine >> other; echo mine > notes; echo mine > own.log",
        );
        let (session, _) = work(&world, &[&format!("{tidying}; sed -i 1d lines")]);

        assert_holds(
            &merge(&world, &session).ok().stdout,
            &["Merged 1 file", "keeps its own", "other"],
        );
        assert_eq!(
            user(&world, "cat other notes own.log"),
            "other\nmine\nmine\nmine\n"
        );
    }
}

#[test]
fn an_untracked_file_goes_if_the_work_has_moved_it_or_picked_it_out() {
    for (script, left) in [
        ("rm one", "?? two\n"),
        ("cat one > new; rm one two", "?? new\n?? two\n"),
    ] {
        let world = repository();
        user(&world, "echo 1 > one; echo 2 > two");
        let (session, _) = work(&world, &[script]);

        merge(&world, &session).ok();
        assert_eq!(user(&world, "git status -s"), left);
    }
}

#[test]
fn work_that_has_left_its_branch_or_reaches_into_another_checkout_is_refused() {
    let refusals = [
        ("git checkout -q HEAD^", "another branch"),
        ("git switch -q side", "another branch"),
        ("COMMIT --amend -m changed", "rewritten"),
        (
            "mkdir -p elsewhere/hooks; touch elsewhere/hooks/post-commit",
            "another checkout",
        ),
    ];
    let world = repository();
    user(
        &world,
        "seq 3 > lines; COMMIT -am second; git worktree add -q elsewhere -b unused
         git switch -qc side; seq 4 > lines; COMMIT -am side; git switch -q main",
    );
    let before = user(&world, STATE);
    for (script, words) in refusals {
        let (session, _) = work(&world, &[script]);
        merge(&world, &session).fails(1, &["nothing was merged", words]);
        assert_eq!(user(&world, STATE), before);
    }
}

#[test]
fn what_the_user_has_staged_or_not_committed_stays_so() {
    let world = repository();
    let scripts = [
        "sed -i s/1/one/ lines; COMMIT -am own",
        "sed -i '/^[<|=>]/d; /^1/d; /^uno/d' lines",
    ];
    let (session, _) = work(&world, &scripts);
    user(
        &world,
        "sed -i s/1/uno/ lines; COMMIT -am theirs; sed -i s/5/five/ lines; git add lines; sed -i s/9/nine/ lines",
    );

    world.run(&["session", "merge", &session, "--resolve"]).ok();
    assert_eq!(
        user(
            &world,
            "git show HEAD:lines | xargs; git show :lines | xargs; xargs < lines"
        ),
        "one 2 3 4 5 6 7 8 9\none 2 3 4 five 6 7 8 9\none 2 3 4 five 6 7 8 nine\n"
    );
}

#[test]
fn a_file_tools_work_in_a_cache_is_merged_and_new_packages_are_named() {
    let world = repository();
    world.write("node_modules/old/index.js", "");
    let calls = [
        call_line(
            "w",
            "write",
            json!({ "path": "node_modules/old/patch.js", "content": "kept" }),
        ),
        call_line("c", "shell", bash("mkdir node_modules/new")),
    ];
    let model = scripted(&world, &[json!({ "calls": calls })]);
    let session = world
        .run(&["run", "--json", "--worktree", "-m", &model])
        .ok()
        .session();

    assert_holds(
        &merge(&world, &session).ok().stdout,
        &["node_modules had packages"],
    );
    assert_eq!(world.read("node_modules/old/patch.js"), "kept");
}
