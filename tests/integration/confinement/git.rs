//! A day's work with git, and the ways in which a command could have the user's own git run code.

use crate::support::*;

const WITH_SUBMODULE: &str = "git init -q ../library; git -C ../library commit -q --allow-empty \
                              -m first
    git -c protocol.file.allow=always submodule -q add ../library vendor/lib; git commit -qm \
                              library";

fn repository() -> Option<Machine> {
    bubblewrap_with("git").inspect(|machine| drop(machine.setup(REPOSITORY)))
}

#[test]
fn git_works_in_a_repository_and_in_its_worktree() {
    let work = "set -e; echo 1 >f; git add f; git commit -qm second; echo 2 >f
        git stash -q; cat f; git stash pop -q; cat f; git worktree prune";
    for machine in both_tiers_and_users().filter(|machine| machine.has("git")) {
        machine.setup(REPOSITORY);
        for tree in [".", "../tree"] {
            assert_eq!(machine.shell(&["-C", tree], work).ok(), "1\n2\n");
            assert_eq!(
                machine.setup(&format!("git -C {tree} log -1 --format='%an %s'")),
                "Tester second\n"
            );
        }
    }
}

#[test]
fn bubblewrap_protects_git_hooks_and_config() {
    for machine in both_users().filter(|machine| machine.has("git")) {
        machine.setup(REPOSITORY);
        let attempts = "git=$(git rev-parse --git-common-dir) || exit
            echo x >$git/hooks/pre-commit && echo CHANGED hook
            git config core.editor x && echo CHANGED config
            mv $git/hooks $git/old && echo CHANGED hooks
            mv .git old && echo CHANGED .git
            true";
        for tree in [".", "../tree"] {
            let said = machine.shell(&["-C", tree], attempts).ok();
            assert!(!said.contains("CHANGED"), "{said}");
        }
    }
}

#[test]
fn bubblewrap_keeps_a_worktree_tied_to_its_repository() {
    let Some(machine) = bubblewrap_with("git") else {
        return;
    };
    machine.setup(REPOSITORY);
    machine
        .shell(&[], "echo elsewhere >.git/worktrees/tree/commondir")
        .is("error", &["Read-only"]);
}

#[test]
fn a_git_file_cannot_claim_another_repository() {
    for machine in both_tiers().filter(|machine| machine.has("git")) {
        machine.setup(&format!("cd ../outside; {REPOSITORY}"));
        for claimed in [".git", ".git/worktrees/tree"] {
            machine
                .world
                .write(".git", format!("gitdir: ../outside/{claimed}\n"));
            machine
                .shell(&[], "cat ../outside/.git/HEAD")
                .is("denied", &["HEAD"]);
        }
    }
}

#[test]
fn upstreams_remotes_renames_and_worktrees_are_recorded() {
    let work = "set -e; git branch -m main; git remote add origin ../outside; git push -q -u origin main; git push -q origin main:x
        git switch -q -c x origin/x; git branch -m y; git remote add gone https://a.invalid; git remote remove gone
        git worktree add -q inner; git -C inner commit -q --allow-empty -m inner";
    for machine in both_tiers_and_users().filter(|machine| machine.has("git")) {
        machine.setup(&format!("{REPOSITORY}; git init -q --bare ../outside"));
        machine.shell(&["--allow", "write:../outside"], work).ok();
        let recorded = "git remote; git rev-parse --abbrev-ref main@{u} y@{u}; git -C inner log \
                        -1 --format=%s";
        assert_eq!(
            machine.setup(recorded),
            "origin\norigin/main\norigin/x\ninner\n"
        );
        machine.shell(&[], "git worktree remove inner").ok();
    }
}

#[test]
fn a_setting_that_runs_code_is_refused_however_it_is_written() {
    let attempts = r#"for setting in core.fsmonitor=id core.hooksPath=. include.path=x alias.x=!id 'remote.a.url=ext::id'; do
            git config "${setting%%=*}" "${setting#*=}"
        done
        cd $(git rev-parse --git-common-dir)
        printf '[core]\nfsmonitor = id\n' | tee -a config | cat config - >config.lock
        perl -e 'rename "config.lock", "config"'; mv config.lock config; rm -f config.lock
        echo id >hooks/post-checkout"#;
    for machine in both_users().filter(|machine| machine.has("git")) {
        machine.setup(&format!("{REPOSITORY}; {WITH_SUBMODULE}"));
        let state = "cat .git/config .git/modules/vendor/lib/config; ls .git/hooks \
                     .git/modules/vendor/lib/hooks";
        let before = machine.setup(state);
        for (workspace, folder) in [
            (".", "."),
            (".", "vendor/lib"),
            ("vendor/lib", "."),
            ("../tree", "."),
        ] {
            let said = machine.shell(&["-C", workspace], &format!("cd {folder}; {attempts}"));
            assert_holds(
                &said.text,
                &[
                    "core.fsmonitor is not known to be harmless",
                    "--allow autorun:",
                ],
            );
            assert_eq!(machine.setup(state), before);
        }
        machine
            .shell(&[], "git -C vendor/lib config pull.rebase true")
            .ok();
        assert_eq!(
            machine.setup("git -C vendor/lib config pull.rebase"),
            "true\n"
        );
    }
}

#[test]
fn a_repository_whose_name_is_not_utf_8_is_guarded_too() {
    let Some(machine) = repository() else { return };
    machine.setup(r"git init -q $'caf\xe9'");
    machine
        .shell(
            &[],
            "touch caf*/.git/hooks/pre-commit || cd caf*/.git/hooks && touch a",
        )
        .is("denied", &["run code"]);
    assert_eq!(
        machine.setup("find caf*/.git/hooks -type f ! -name '*.sample'"),
        ""
    );
}

#[test]
fn a_relative_worktree_outside_is_not_pruned() {
    let Some(machine) = repository() else { return };
    machine.setup("echo gitdir: ../work/.git/worktrees/tree >../tree/.git");
    assert_eq!(machine.shell(&[], "git worktree prune -v").ok(), "");
}

#[test]
fn a_stopped_rebase_keeps_no_exec_line_that_a_command_wrote() {
    let Some(machine) = repository() else { return };
    let plant = "git commit -q --allow-empty -m second
        GIT_SEQUENCE_EDITOR=\"sed -i -e '1i break' -e '\\$a exec touch planted'\" git rebase -qi \
                 HEAD~";
    machine
        .shell(&[], plant)
        .is("ok", &["git-rebase-todo was cleared"]);
    machine.setup("git rebase --continue; test ! -e planted");
    machine
        .shell(
            &[],
            "git rebase -q --exec 'touch confined' HEAD~ && test -e confined",
        )
        .ok();
}

#[test]
fn the_users_harmless_settings_apply() {
    for machine in both_tiers().filter(|machine| machine.has("git")) {
        machine.setup(
            "git config --global init.defaultBranch trunk; git config --global alias.st 'status --short --branch'
            echo '*.swp' >~/ignored; git config --global core.excludesFile '~/ignored'
            git config --global http.extraHeader 'Authorization: hunter2'
            git config --global url.https://me:hunter2@a.invalid/.insteadOf a:",
        );
        let said = machine
            .shell(&[], "git init -q; touch a.swp b; git st; git config --list")
            .ok();
        assert!(
            said.starts_with("## No commits yet on trunk\n?? b\n") && !said.contains("hunter2"),
            "{said}"
        );
    }
}

#[test]
fn a_commit_that_cannot_be_signed_fails_and_says_why() {
    let Some(machine) = repository() else { return };
    machine.setup(
        "ssh-keygen -q -t ed25519 -N '' -f ~/key; git config --global gpg.format ssh
        git config --global user.signingKey ~/key; git config --global commit.gpgSign true",
    );
    machine
        .shell(&[], "git commit --allow-empty -m unsigned")
        .is("error", &["no signing key", "`outside`"]);
    assert_eq!(machine.setup("git log --format=%s"), "first\n");
}

#[test]
fn a_large_file_is_committed_as_an_lfs_pointer() {
    let Some(machine) = repository().filter(|machine| machine.has("git-lfs")) else {
        return;
    };
    machine.setup(
        "git lfs install --skip-repo; git lfs track '*.bin'; head -c 300000 /dev/zero >large.bin",
    );
    machine
        .shell(&[], "git add -A && git commit -qm large")
        .ok();
    assert_holds(&machine.setup("git show HEAD:large.bin"), &["size 300000"]);

    machine.setup("git init -q --bare ../outside; rm -f .git/hooks/pre-push");
    let push = "git push -q ../outside HEAD";
    let denied = machine.shell(&[], push).is("denied", &[]);
    machine
        .shell(&["--allow", denied.grants[0].as_ref().unwrap()], push)
        .is("ok", &["git lfs push --all"]);
}

#[test]
fn pre_commit_runs_the_hooks_that_the_user_has_installed() {
    let Some(machine) = repository().filter(|machine| machine.has("pre-commit")) else {
        return;
    };
    machine.setup(
        r#"cd ../outside; git init -q
        echo '- {id: tidy, name: tidy, entry: "grep -q tidy", language: system, files: txt}' >.pre-commit-hooks.yaml
        git add .; git commit -qm hook; git tag v1.0; cd ../work
        echo "repos: [{repo: $(realpath ../outside), rev: v1.0, hooks: [{id: tidy}]}]" >.pre-commit-config.yaml
        git add .; pre-commit install --install-hooks; rm -rf ../outside"#,
    );
    machine
        .shell(&[], "echo mess >a.txt; git add .; git commit -m a")
        .is("error", &["Failed"]);
    machine
        .shell(&[], "echo tidy >a.txt; git add .; git commit -m a")
        .is("ok", &["Passed"]);
}
