//! Undo in a repository.

use super::*;

pub const REPOSITORY: &str = "git config --global user.name Tester; git config --global \
                              user.email tester@example.com
    git init -q -b main; mkdir src; echo 1 | tee src/a b run; chmod +x run; echo .env >.gitignore; \
                              git add .; git commit -qm one
    git gc -q; echo 2 >b; git commit -qam two; git tag v1; git branch other";
const IN_PROGRESS: &str = "echo stashed >b; git stash -q; echo staged >src/a; git add src/a; echo \
                           more >>src/a
    echo KEY=1 >.env; chmod 600 .env; echo new >untracked";
const STATE: &str = "git fsck --full >/dev/null 2>&1; git status -sb; git log --all --format='%H \
                     %d %s'; git diff --cached; git stash list";

/// The ways to keep refs that this git knows.
pub fn ref_formats() -> Vec<&'static str> {
    let world = World::new();
    if world
        .program("git", &["init", "--ref-format=reftable"])
        .output()
        .unwrap()
        .status
        .success()
    {
        return vec!["files", "reftable"];
    }
    skip("a part of it needs git 2.45, for reftable");
    vec!["files"]
}

#[test]
fn a_wrecked_repository_comes_back_whole() {
    for (flags, format) in ref_formats()
        .into_iter()
        .flat_map(|format| [(&[][..], format), (&["--unconfined"], format)])
    {
        let world = World::new();
        user(
            &world,
            &format!("export GIT_DEFAULT_REF_FORMAT={format}; {REPOSITORY}; {IN_PROGRESS}"),
        );
        let before = (user(&world, STATE), tree(&world.work));
        let shell =
            |command: &str| json!({ "calls": [{ "tool": "shell", "arguments": bash(command) }] });
        let replies = [
            json!({ "calls": [{ "tool": "edit", "arguments": { "path": "b", "old": "2", "new": "3" } }] }),
            shell("rm run; git commit -qam three; git branch -D other; git stash drop"),
            shell(
                "echo 4 >b; git reset --hard HEAD~2; git clean -fdx; git reflog expire \
                 --expire=now --all; git gc -q --prune=now",
            ),
            shell("rm -rf .git"),
            json!({ "text": "Done." }),
        ];
        let ran = world
            .run(
                &[
                    &[
                        "run",
                        "--json",
                        "--model",
                        &scripted(&world, &replies),
                        "go",
                    ],
                    flags,
                ]
                .concat(),
            )
            .ok();
        assert!(!world.work.join(".git/objects").exists() && !world.work.join(".env").exists());
        session(&world, "undo", &ran.session(), &[]).ok();
        assert_eq!((user(&world, STATE), tree(&world.work)), before);
    }
}

#[test]
fn looking_at_the_repository_is_no_conflict_and_the_users_later_branch_survives() {
    let world = World::new();
    user(&world, REPOSITORY);
    let id = work(
        &world,
        &["-C", "src"],
        "go",
        "echo 3 >a; git commit -qam three",
    )
    .session();
    user(
        &world,
        "touch b src/a; git status; git branch mine; git fetch -q . other",
    );
    assert_holds(
        &session(&world, "undo", &id, &[]).ok().stdout,
        &["and the repository"],
    );
    assert_eq!(
        user(
            &world,
            "git fsck >/dev/null; git status -s; git log -1 --format=%s; git show mine:src/a"
        ),
        "two\n3\n"
    );
}

#[test]
fn a_later_commit_on_the_same_branch_needs_force() {
    let world = World::new();
    user(&world, REPOSITORY);
    let id = work(&world, &[], "go", "echo 3 >b; git commit -qam three").session();
    user(&world, "git commit -q --allow-empty -m mine");
    let before = user(&world, STATE);
    session(&world, "undo", &id, &[]).fails(1, &[".git/refs/heads/main"]);
    session(&world, "undo", &id, &["--force"]).ok();
    assert_eq!(
        user(&world, "git status -s; git log -1 --format=%s"),
        "two\n"
    );
    session(&world, "redo", &id, &[]).ok();
    assert_eq!(user(&world, STATE), before);
}

#[test]
fn a_repository_that_the_model_made_goes_whole_or_not_at_all() {
    let world = World::new();
    user(&world, &format!("cd ../outside; {REPOSITORY}"));
    let id = work(
        &world,
        &[],
        "go",
        "git init -q; touch a; git add a; git commit -qm a",
    )
    .session();
    user(&world, "git branch mine");
    session(&world, "undo", &id, &[]).fails(1, &["since: .git."]);
    user(
        &world,
        "git branch -D mine; rm -f .git/packed-refs; touch -d yesterday a; git status",
    );
    session(&world, "undo", &id, &[]).ok();
    assert_eq!(user(&world, "ls -A"), "");
}

#[test]
fn work_in_another_worktree_meanwhile_is_left_alone() {
    for (own, other) in [(".", "../tree"), ("../tree", ".")] {
        let world = World::new();
        user(
            &world,
            &format!("{REPOSITORY}; git worktree add -q ../tree other"),
        );
        let commit =
            |tree, text| format!("echo {text} >{tree}/b; git -C {tree} commit -qam {text}");
        let both = format!(
            "{}; {}; git branch meanwhile",
            commit(".", "model"),
            commit(world.work.join(other).to_str().unwrap(), "theirs")
        );
        let id = work(&world, &["--unconfined", "-C", own], "go", &both).session();
        assert_holds(
            &session(&world, "undo", &id, &[]).ok().stdout,
            &["meanwhile, which is perhaps another"],
        );
        let state = |tree| {
            user(
                &world,
                &format!("cd {tree}; git status -s; git log -1 --format=%s"),
            )
        };
        assert_eq!([state(own), state(other)], ["two\n", "theirs\n"]);
    }
}

#[test]
fn no_filter_or_hook_of_the_repository_runs() {
    let world = World::new();
    let trap = "git config filter.x.clean 'touch ../ran'; git config filter.x.smudge 'touch \
                ../ran'
        git config core.fsmonitor 'touch ../ran'; echo '* filter=x eol=crlf' >.gitattributes";
    user(&world, &format!("{REPOSITORY}; {trap}"));
    let before = tree(&world.work);
    let id = work(&world, &[], "go", "rm b").session();
    session(&world, "undo", &id, &[]).ok();
    assert!(tree(&world.work) == before && !world.root.join("ran").exists());
}

#[test]
fn the_repository_stays_whole_whatever_the_user_does_in_between() {
    let commit = "echo 3 >b; git commit -qam three";
    // The work, what the user does next, and what must then hold.
    let cases = [
        (commit, "git gc -q", "[ $(git log -1 --format=%s) = two ]"),
        (
            "git branch new; git tag v2",
            "git gc -q",
            "! git show-ref new v2",
        ),
        (
            "git gc -q; echo 3 >b",
            "git commit -q --allow-empty -m mine",
            "[ $(git log -1 --format=%s) = mine ]",
        ),
        ("git branch -D lone", "git prune", "git log lone"),
        ("git branch new", "git checkout -q new", "git log new"),
        (
            "find . -type f ! -name config ! -path '*/hooks/*' -exec sed -i s/a/X/g {} +",
            ":",
            "git log other",
        ),
        (
            "git update-index --skip-worktree b",
            "git status",
            "[ \"$(git ls-files -t b)\" = 'H b' ]",
        ),
        (
            "git worktree add -q ignored/tree",
            ":",
            "[ $(git worktree list | wc -l) = 1 -a ! -e ignored/tree ]",
        ),
        (
            "git checkout -qb new; git commit -q --allow-empty -m new",
            "git gc -q",
            "[ $(git branch --show-current) = main ]",
        ),
        (
            "touch .git/index.lock .git/HEAD.lock",
            ":",
            "git commit -q --allow-empty -m mine",
        ),
        ("git clone -q --bare . copy.git", ":", "[ ! -e copy.git ]"),
        ("git branch -m other other/inner", ":", "git log other"),
        (
            "git update-index --split-index; touch {1..20}; git add .; git commit -qm many",
            "touch b; git status",
            "git log",
        ),
        ("rm ignored/tracked", ":", "cat ignored/tracked"),
    ];
    for ((command, later, holds), format) in ref_formats()
        .into_iter()
        .flat_map(|format| cases.map(|case| (case, format)))
    {
        println!("{format}: {command}");
        let world = World::new();
        user(
            &world,
            &format!(
                "export GIT_DEFAULT_REF_FORMAT={format}; {REPOSITORY}
            git branch lone $(git commit-tree -m lone HEAD^{{tree}}); git reflog expire \
                 --expire=now lone
            echo ignored >>.git/info/exclude; mkdir ignored; echo 1 >ignored/tracked; git add -f \
                 ignored; git commit -q --amend -m two"
            ),
        );
        let id = work(&world, &[], "go", command).session();
        user(&world, later);
        session(&world, "undo", &id, &[]).ok();
        assert_eq!(
            user(
                &world,
                &format!("git fsck >/dev/null; {holds} >/dev/null; git status -s")
            ),
            ""
        );
    }
}

#[test]
fn no_reflog_entry_is_removed_and_those_that_the_work_removed_come_back() {
    for format in ref_formats() {
        let world = World::new();
        user(
            &world,
            &format!(
                "export GIT_DEFAULT_REF_FORMAT={format}; {REPOSITORY}; echo 3 >b; git stash -q"
            ),
        );
        let logs = "git reflog --format=%gs main; git stash list";
        let before = user(&world, logs);
        let command = "git stash drop; git reflog expire --expire=now --all; git commit -q \
                       --allow-empty -m three
            git branch side $(git commit-tree -m side HEAD^{tree}); echo 4 >b; git stash -qm newer";
        let id = work(&world, &[], "go", command).session();
        session(&world, "undo", &id, &[]).ok();
        assert_eq!(
            user(&world, logs),
            format!("tidecell: restored\ncommit: three\n{before}")
        );
        assert_holds(
            &user(
                &world,
                "git gc -q --prune=now; git fsck; git log --reflog --format=%s",
            ),
            &["side\n", "newer\n"],
        );
    }
}

#[test]
fn a_reftable_of_many_blocks_is_read_and_a_tag_comes_back_peeled() {
    if !ref_formats().contains(&"reftable") {
        return;
    }
    let world = World::new();
    let many = "seq -f 'create refs/heads/many/%g HEAD' 2000 | git update-ref --stdin; git tag \
                -am v2 v2; git gc -q";
    user(
        &world,
        &format!("export GIT_DEFAULT_REF_FORMAT=reftable; {REPOSITORY}; {many}"),
    );
    let before = user(&world, "git show-ref -d");
    let id = work(
        &world,
        &[],
        "go",
        "git tag -d v2; git branch -q -D $(seq -f many/%g 500 900)",
    )
    .session();
    user(&world, "git gc -q");
    session(&world, "undo", &id, &[]).ok();
    assert_eq!(
        user(&world, "git fsck >/dev/null; git gc -q; git show-ref -d"),
        before
    );
}

#[test]
fn a_branch_does_not_come_back_beside_one_in_a_folder_of_its_name() {
    for format in ref_formats() {
        let world = World::new();
        user(
            &world,
            &format!("export GIT_DEFAULT_REF_FORMAT={format}; {REPOSITORY}"),
        );
        let id = work(&world, &[], "go", "git branch -D other").session();
        user(&world, "git branch other/mine; git pack-refs --all");
        session(&world, "undo", &id, &[]).fails(1, &["other/mine"]);
        session(&world, "undo", &id, &["--force"]).ok();
        assert_eq!(
            user(&world, "git gc -q; git fsck >/dev/null; git branch"),
            "* main\n  other\n"
        );
    }
}

#[test]
fn the_commits_of_a_shallow_fetch_stay_listed_as_shallow() {
    let world = World::new();
    user(
        &world,
        &format!(
            "(cd ../outside; {REPOSITORY}; git commit -q --amend -m far; git commit -q \
             --allow-empty -m further); {REPOSITORY}"
        ),
    );
    let fetch = format!(
        "git fetch -q --depth 1 file://{} main:far",
        world.outside.display()
    );
    let id = work(&world, &["--allow", "read:../outside"], "go", &fetch).session();
    user(&world, "git branch mine far");
    session(&world, "undo", &id, &[]).ok();
    assert_eq!(
        user(
            &world,
            "git fsck >/dev/null; git log --format=%s mine; git branch --list far"
        ),
        "further\n"
    );
}

#[test]
fn a_redo_brings_back_pruned_objects_in_every_format() {
    for format in ["sha1", "sha256"] {
        let world = World::new();
        user(
            &world,
            &format!("export GIT_DEFAULT_HASH={format}; {REPOSITORY}"),
        );
        let id = work(&world, &[], "go", "echo 3 >b; git commit -qam three").session();
        user(&world, "touch -d yesterday run; git status");
        session(&world, "undo", &id, &[]).ok();
        user(
            &world,
            "git reflog expire --expire=now --all; git gc -q --prune=now",
        );
        session(&world, "redo", &id, &[]).ok();
        assert_eq!(
            user(
                &world,
                "git fsck >/dev/null; git status -s; git log -1 --format=%s"
            ),
            "three\n"
        );
    }
}

#[test]
fn a_submodule_or_a_branch_may_have_any_name_and_a_stash_is_data() {
    let world = World::new();
    user(
        &world,
        &format!(
            "(cd ../outside; {REPOSITORY}); {REPOSITORY}; git -c protocol.file.allow=always \
             submodule -q add ../outside a/logs
        git commit -qm module; for n in 3 4; do echo $n >b; git stash -q; done"
        ),
    );
    let id = work(
        &world,
        &[],
        "go",
        "git stash drop -q stash@{1}; git -C a/logs commit -q --allow-empty -m model",
    )
    .session();
    user(
        &world,
        "git -C a/logs commit -q --allow-empty -m mine; echo 5 >b; git stash -q",
    );
    session(&world, "undo", &id, &[]).fails(1, &["a/logs/refs/heads/main", "refs/stash"]);
    session(&world, "undo", &id, &["--force"]).ok();
    assert_eq!(
        user(
            &world,
            "git -C a/logs fsck >/dev/null; git status -s; git show stash:b stash@{1}:b"
        ),
        "4\n3\n"
    );
}

#[test]
fn what_the_tools_could_not_write_stays_and_an_ignored_workspace_is_covered() {
    let world = World::new();
    user(
        &world,
        &format!("{REPOSITORY}; echo scratch >>.gitignore; mkdir scratch; echo 1 >scratch/a"),
    );
    let model = calling(vec![(
        "call",
        "shell",
        bash(format!("rm a; echo began; {}", wait_for("../go"))),
    )]);
    let mut live = steered(&world, &model, &["-C", "scratch", "go"]);
    live.until(is_event("call.output"));
    user(&world, "echo mine >b; touch go");
    session(&world, "undo", &live.finish().ok().session(), &[]).ok();
    assert_eq!(user(&world, "cat scratch/a b go"), "1\nmine\n");
}
