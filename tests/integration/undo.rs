//! Checkpoints, undo and redo, through the binary.

mod authors;
mod cover;
pub mod git;
mod random;
mod release;
mod soundness;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::*;

/// Each path's mode, and its bytes or its link's target.
type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

/// Without `.git`.
fn tree(root: &Path) -> Tree {
    let mut found = Tree::new();
    let mut left = vec![root.to_owned()];
    while let Some(path) = left.pop() {
        let file = path.symlink_metadata().unwrap();
        let bytes = match path.read_link() {
            Ok(target) => target.into_os_string().into_encoded_bytes(),
            Err(_) => std::fs::read(&path).unwrap_or_default(),
        };
        if file.is_dir() {
            left.extend(
                path.read_dir()
                    .unwrap()
                    .map(|entry| entry.unwrap().path())
                    .filter(|own| !own.ends_with(".git")),
            );
        }
        found.insert(
            path.strip_prefix(root).unwrap().into(),
            (file.permissions().mode(), bytes),
        );
    }
    found
}

/// Runs a script as the user.
#[track_caller]
fn user(world: &World, script: &str) -> String {
    Ran::from(world.program("bash", &["-ec", script]).output().unwrap())
        .ok()
        .stdout
}

/// Sends a message, in the workspace's session if there is one, to a model that runs `command`.
#[track_caller]
fn work(world: &World, flags: &[&str], message: &str, command: &str) -> Ran {
    let model = calling(vec![("call", "shell", bash(command))]);
    let again = if world.state.join("sessions").exists() {
        &["--continue"][..]
    } else {
        &[]
    };
    ask(world, MOCK, &model, &[flags, again, &[message]].concat()).ok()
}

fn session(world: &World, verb: &str, id: &str, flags: &[&str]) -> Ran {
    world.run(&[&["session", verb, id], flags].concat())
}

/// Starts a session whose model runs `command`, and waits for its first output. Gives its id too.
#[cfg(target_os = "linux")]
fn begin(world: &World, flags: &[&str], command: &str) -> (Live, String) {
    let model = scripted(
        world,
        &[json!({ "calls": [call_line("call", "shell", bash(command))] })],
    );
    let mut live = world.spawn(&[&["run", "--json", "--model", &model, "go"], flags].concat());
    let id = live.until(is_event("session.started"))["session"]
        .as_str()
        .unwrap()
        .to_owned();
    live.until(is_event("call.output"));
    (live, id)
}

/// The files that a run says it has changed.
fn changed(world: &World, ran: &Ran) -> Vec<String> {
    let name = |file: &Value| {
        file["path"].as_str().unwrap()[world.work.as_os_str().len() + 1..].to_owned()
    };
    ran.of_type("files.changed")[0]["files"]
        .as_array()
        .unwrap()
        .iter()
        .map(name)
        .collect()
}

/// Where an undo says that it has put what it removed or overwrote.
fn displaced(undo: &Ran) -> PathBuf {
    undo.stdout
        .lines()
        .find_map(|line| line.split_once("overwritten are in "))
        .unwrap()
        .1
        .into()
}

fn store_file(world: &World) -> PathBuf {
    world
        .state
        .join("checkpoints")
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path()
        .with_extension("sqlite")
}

fn store(world: &World) -> rusqlite::Connection {
    rusqlite::Connection::open(store_file(world)).unwrap()
}

#[cfg(target_os = "linux")]
fn open_rows(world: &World) -> i64 {
    store(world)
        .query_row(
            "SELECT count(*) FROM journal WHERE closed IS NULL",
            [],
            |row| row.get(0),
        )
        .unwrap()
}

#[test]
fn every_kind_of_change_is_undone_and_redone_with_no_repository() {
    let world = World::new();
    user(
        &world,
        r"mkdir -p a/b empty locked; echo 1 | tee a/b/f gone kind $'odd\xff\n' locked/f run; printf 'x\r\n\0' >raw
        ln -s gone link; ln run twin; head -c 3M /dev/urandom >large; echo KEY=1 >.env; chmod 600 .env; chmod 555 locked",
    );
    let before = tree(&world.work);
    let ran = work(
        &world,
        &[],
        "wreck it",
        r"chmod 755 locked run; rm -r a gone kind odd* link empty locked/f .env; chmod 500 locked
        echo file >a; mkdir -p kind/deep new; echo 2 | tee -a kind/deep/f raw large twin; ln -s /etc link",
    );
    let after = tree(&world.work);
    let changed = ran.of_type("files.changed")[0]["files"].to_string();
    assert_holds(
        &changed,
        &["kind/deep/f", "mode 644 to 755", "binary", "\"deleted\""],
    );

    assert_holds(
        &session(&world, "undo", &ran.session(), &[]).ok().stdout,
        &["Undid “wreck it”", "A gone"],
    );
    assert_eq!(tree(&world.work), before);
    session(&world, "undo", &ran.session(), &[]).fails(1, &["no message"]);
    session(&world, "redo", &ran.session(), &[]).ok();
    assert_eq!(tree(&world.work), after);
    session(&world, "redo", &ran.session(), &[]).fails(1, &["no undo"]);
}

#[test]
fn the_conversation_goes_back_too_and_its_cost_does_not() {
    let world = World::new();
    let id = work(&world, &[], "first-words", "echo 1 >f").session();
    work(&world, &[], "second-words", "echo 2 >f");
    work(&world, &[], "third-words", "echo 3 >f");
    session(&world, "undo", &id, &["--to", "9"]).fails(1, &["from 1 to 3"]);
    session(&world, "undo", &id, &["--to", "2"]).ok();
    assert_eq!(world.read("f"), "1\n");
    assert!(
        !session(&world, "show", &id, &[])
            .ok()
            .stdout
            .contains("second-words")
    );
    session(&world, "redo", &id, &[]).ok();
    assert_holds(
        &session(&world, "show", &id, &[]).ok().stdout,
        &["> third-words"],
    );
    session(&world, "undo", &id, &[]).ok();

    let model = calling(Vec::new());
    let ran = ask(&world, MOCK, &model, &["--continue", "fourth-words"]).ok();
    let sent = last_body(&model);
    assert!(
        sent.contains("second-words") && !sent.contains("third-words") && !sent.contains("echo 3"),
        "{sent}"
    );
    assert_eq!(ending(&ran)["usage"]["input"], 7_000);
    session(&world, "redo", &id, &[]).fails(1, &["a message has followed"]);
    session(&world, "undo", &id, &[]).ok();
    assert_eq!(world.read("f"), "2\n");
    session(&world, "export", &id, &[]).ok();
}

#[test]
fn the_users_later_changes_stay_and_one_in_the_same_file_needs_force() {
    let world = World::new();
    user(&world, "echo old | tee both theirs ours");
    let id = work(
        &world,
        &[],
        "go",
        "mkdir new; echo model | tee both ours new/a",
    )
    .session();
    user(&world, "echo user | tee both theirs new/b");
    let before = tree(&world.work);
    let refused = session(&world, "undo", &id, &[]).fails(1, &["both", "--force"]);
    assert!(!refused.stderr.contains("ours") && tree(&world.work) == before);

    let copies = displaced(&session(&world, "undo", &id, &["--force"]).ok());
    assert_eq!(
        user(&world, "cat both theirs ours new/*"),
        "old\nuser\nold\nuser\n"
    );
    assert_eq!(world.read(copies.join("both")), "user\n");

    user(&world, "echo later >ours");
    session(&world, "redo", &id, &[]).fails(1, &["ours"]);
    user(&world, "echo old >ours");
    session(&world, "redo", &id, &[]).ok();
    assert_eq!(tree(&world.work), before);
}

#[cfg(target_os = "linux")]
#[test]
fn an_ordinary_user_gets_back_what_was_made_unreadable() {
    for machine in both_users() {
        machine.setup("mkdir -p a/b; echo 1 | tee a/b/f g");
        let before = tree(&machine.world.work);
        let call = call_line("call", "shell", bash("chmod 0 a/b g a; chmod 644 ."));
        let model = scripted(&machine.world, &[json!({ "calls": [call] })]);
        let id = machine
            .run(&["run", "--json", "--model", &model, "go"])
            .ok()
            .session();
        let mut undo = machine.program(&machine.binary, &["session", "undo", &id]);
        Ran::from(undo.current_dir("/").output().unwrap()).ok();
        assert_eq!(tree(&machine.world.work), before);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn what_the_user_has_made_unreadable_stays_so() {
    for machine in both_users() {
        machine.setup("echo 1 >private");
        let model = scripted(
            &machine.world,
            &[json!({ "calls": [call_line("call", "shell", bash("touch new"))] })],
        );
        let id = machine
            .run(&["run", "--json", "--model", &model, "go"])
            .ok()
            .session();
        machine.setup("chmod 0 private");
        machine.run(&["session", "undo", &id]).ok();
        assert_eq!(machine.setup("stat -c '%n %a' *"), "private 0\n");
    }
}

#[test]
fn a_pipe_in_a_files_place_holds_up_nothing_else() {
    let world = World::new();
    user(&world, "echo old | tee a b");
    let id = work(&world, &[], "go", "rm a b; mkfifo a").session();
    assert_holds(
        &session(&world, "undo", &id, &[]).ok().stdout,
        &["Not restored", "File exists"],
    );
    assert_eq!(user(&world, "ls -A; cat b"), "a\nb\nold\n");
}

#[test]
fn a_restore_follows_no_link_and_no_tool_reaches_the_checkpoints() {
    let world = World::new();
    user(
        &world,
        "mkdir folder; echo inside | tee folder/f file; echo outside >../outside/f",
    );
    let before = tree(&world.work);
    let store = world.state.join("checkpoints");
    let swap = format!(
        "rm -r folder file; ln -s ../outside folder; ln -s ../outside/f file; ls {}",
        store.display()
    );
    let ran = work(&world, &[], "go", &swap);
    ran.finished("call").is("error", &["No such file"]);
    session(&world, "undo", &ran.session(), &[]).ok();
    assert_eq!(
        (tree(&world.work), world.read("../outside/f")),
        (before, "outside\n".into())
    );
}

#[test]
fn the_diff_is_a_patch_of_the_models_work_alone() {
    let world = World::new();
    user(
        &world,
        r"seq 20 >numbers; printf 'a\r\nb' >crlf; echo 1 >gone; printf '\357\273\277a\n\357\277\275\n' >marked; cp -r . ../outside",
    );
    let id = work(
        &world,
        &[],
        "one",
        r"sed -i 's/^2$/two/; /^19$/d' numbers; printf 'a\r\nc' >crlf; rm gone; echo b >>marked",
    )
    .session();
    user(&world, "echo mine >own; sed -i 's/^10$/mine/' numbers");
    work(&world, &[], "two", "echo new >new");
    work(&world, &[], "three", "sed -i 's/^two$/2/' numbers");
    world.write("../patch", session(&world, "diff", &id, &[]).ok().stdout);
    user(
        &world,
        "rm own; sed -i s/mine/10/ numbers; cd ../outside; git apply ../patch; diff -r . ../work",
    );
    session(&world, "undo", &id, &["--force"]).ok();
    assert_eq!(
        session(&world, "diff", &id, &["--from", "2"]).ok().stdout,
        "--- /dev/null\n+++ b/new\n@@ -0,0 +1,1 @@\n+new\n"
    );
}

#[test]
fn git_applies_the_diff_whatever_the_files_are_called() {
    let world = World::new();
    let names = r#"'a b' ' c ' $'tab\t' $'line\nbreak' 'quo"te' 'back\slash' é $'raw\xff' 'x 2020-01-01 00:00:00 +0000' -- $'esc\e[m'"#;
    user(
        &world,
        &format!(
            "for name in {names}; do echo old | tee \"./$name\" \"gone$name\"; done; touch void; \
             cp -r . ../outside"
        ),
    );
    let command = format!(
        "for name in {names}; do echo new | tee \"./$name\" \"new$name\"; rm \"gone$name\"; touch \
         \"empty$name\"; done; rm void"
    );
    let id = work(&world, &[], "go", &command).session();
    world.write("../patch", session(&world, "diff", &id, &[]).ok().stdout);
    user(
        &world,
        "cd ../outside; git apply ../patch; diff -r . ../work",
    );
}

#[test]
fn work_is_undone_after_a_crash_and_after_a_resume() {
    for resumes in [false, true] {
        let world = World::new();
        world.write("f", "old");
        let model = calling(vec![(
            "call",
            "shell",
            bash(format!("echo new >f; echo done; {}", wait_for("never"))),
        )]);
        let mut live = steered(&world, &model, &["go"]);
        let id = live.until(is_event("session.started"))["session"]
            .as_str()
            .unwrap()
            .to_owned();
        live.until(is_event("call.output"));
        drop(live);
        if resumes {
            work(&world, &[], "go on", "echo newer >f");
        }
        session(&world, "undo", &id, &["--to", "1", "--force"]).ok();
        assert_eq!(world.read("f"), "old");
    }
}

#[test]
fn a_message_in_mid_work_has_a_checkpoint_of_its_own() {
    let world = World::new();
    let model = in_turns(|turn, request| match turn {
        0 => request.reply(
            "",
            &[(
                "slow",
                "shell",
                bash(format!("touch first; echo began; {}", wait_for("second"))),
            )],
        ),
        1 => request.reply(
            "",
            &[("next", "write", json!({ "path": "second", "content": "" }))],
        ),
        _ => request.reply("Done.", &[]),
    });
    let mut live = steered(&world, &model, &["go"]);
    live.until(is_event("call.output"));
    live.send(json!({ "type": "message", "text": "also this" }));
    let ran = live.finish().ok();
    session(&world, "undo", &ran.session(), &[]).ok();
    assert_eq!(user(&world, "ls"), "first\n");

    world.write("mine", "");
    session(&world, "undo", &ran.session(), &[]).ok();
    assert_eq!(user(&world, "ls"), "mine\n");
}

#[test]
fn an_undo_that_is_killed_halfway_is_finished_by_the_next() {
    let world = World::new();
    user(&world, "for n in {1000..4000}; do echo $n >$n; done");
    let before = tree(&world.work);
    let id = work(&world, &[], "go", "rm *").session();
    for _ in 0..5 {
        let mut undo = world.spawn(&["session", "undo", &id]);
        while !world.work.join("1000").exists() && undo.child.try_wait().unwrap().is_none() {}
        drop(undo);
        if !world.work.join("4000").exists() {
            assert_holds(
                &session(&world, "undo", &id, &[]).ok().stdout,
                &["finished what an earlier undo"],
            );
            assert_eq!(tree(&world.work), before);
            session(&world, "redo", &id, &[]).ok();
            return assert_eq!(user(&world, "ls -A"), "");
        }
        session(&world, "redo", &id, &[]).ok();
    }
    panic!("no kill came in time");
}

#[test]
fn a_resume_that_finishes_an_undo_says_so() {
    let world = World::new();
    world.write("f", "old");
    let id = work(&world, &[], "go", "rm f").session();
    session(&world, "undo", &id, &[]).ok();
    // As a kill before the first file would have left it.
    let log = world.state.join("sessions").join(&id).join("log.jsonl");
    let text = std::fs::read_to_string(&log).unwrap();
    world.write(
        &log,
        format!("{}\n", text.trim_end().rsplit_once('\n').unwrap().0),
    );
    user(&world, "rm f");

    let ran = work(&world, &[], "again", "true");
    assert_holds(&ran.of_type("warning")[0].to_string(), &["is now finished"]);
    assert_eq!(user(&world, "cat f"), "old");
}

#[test]
fn checkpoints_share_content_and_old_ones_are_pruned() {
    let world = World::new();
    let size = || store_file(&world).metadata().unwrap().len();
    user(
        &world,
        "head -c 4M /dev/urandom >large; truncate -s 300M larger",
    );
    let id = work(&world, &[], "one", "cp large copy").session();
    work(&world, &[], "two", "rm large larger copy");
    assert!((4 << 20..5 << 20).contains(&size()));

    store(&world)
        .execute("UPDATE roots SET time = 0", [])
        .unwrap();
    work(&world, &[], "three", "touch new");
    assert!(size() < 1 << 20 && user(&world, "ls ../state/checkpoints/*.kept").is_empty());
    session(&world, "undo", &id, &["--to", "1"]).fails(1, &["no longer kept", "--force"]);
    session(&world, "undo", &id, &[]).ok();
    assert_holds(
        &session(&world, "undo", &id, &["--force"]).ok().stdout,
        &["No file was restored"],
    );
}

#[test]
fn without_a_store_work_can_only_make_new_files_and_says_so() {
    let world = World::new();
    world.write(world.state.join("checkpoints"), "not a folder");
    world.write("old", "");
    let ran = work(&world, &[], "go", "touch new; echo 1 >new; rm old");
    ran.finished("call")
        .is("denied", &["cannot open", "--allow irreversible:"]);
    assert_eq!(user(&world, "cat new old"), "1\n");
    assert_holds(
        &ran.of_type("warning")[0].to_string(),
        &["cannot be undone"],
    );
    assert_holds(
        &session(&world, "undo", &ran.session(), &[]).ok().stdout,
        &["message 1, which has no checkpoint"],
    );

    world.config("checkpoints = false");
    assert!(
        work(&world, &[], "go", "rm new")
            .of_type("warning")
            .is_empty()
    );
    assert_holds(
        &session(&world, "undo", &ran.session(), &[]).ok().stdout,
        &["has no checkpoint"],
    );
}
