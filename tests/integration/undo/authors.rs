//! An undo takes back the work, and nothing of the user's or of another session's.

use super::git::REPOSITORY;
use super::*;

const MINE: &str = "echo mine >thesis; git add thesis; git commit -qm mine; git remote add origin \
                    ../elsewhere; echo mine >run";

#[track_caller]
fn assert_users_work_is_whole(world: &World) {
    let state =
        "git fsck >/dev/null; git status -s; git log -1 --format=%s; git remote; cat thesis run";
    assert_eq!(user(world, state), " M run\nmine\norigin\nmine\nmine\n");
}

#[test]
fn what_the_user_does_while_the_model_thinks_stays() {
    for flags in [&[][..], &["--unconfined"]] {
        let world = std::sync::Arc::new(World::new());
        user(&world, REPOSITORY);
        let own = world.clone();
        let model = in_turns(move |turn, request| match turn {
            0 => request.reply(
                "",
                &[("a", "write", json!({ "path": "b", "content": "work" }))],
            ),
            1 => request.reply("", &[("b", "shell", bash("rm src/a"))]),
            2 => {
                user(&own, MINE);
                request.reply("", &[("c", "shell", bash("git status; touch new"))])
            }
            _ => request.reply("Done.", &[]),
        });
        let ran = ask(
            &world,
            MOCK,
            &model,
            &[flags, &["--blocking", "go"]].concat(),
        )
        .ok();
        assert_eq!(changed(&world, &ran), ["b", "new", "src/a"]);
        session(&world, "undo", &ran.session(), &[]).ok();
        assert_users_work_is_whole(&world);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn what_the_user_does_while_a_command_runs_stays() {
    for machine in both_tiers_and_users() {
        machine.setup(REPOSITORY);
        let command = format!(
            "echo work >b; rm src/a; echo began; {}; mkdir new",
            wait_for("thesis")
        );
        let model = scripted(
            &machine.world,
            &[json!({ "calls": [call_line("call", "shell", bash(command))] })],
        );
        let mut live = Live::start(
            &mut machine.program(&machine.binary, &["run", "--json", "--model", &model, "go"]),
        );
        live.until(is_event("call.output"));
        machine.setup(MINE);
        machine
            .run(&["session", "undo", &live.finish().ok().session()])
            .ok();
        assert_eq!(
            machine.setup("git status -s; git log -1 --format=%s; ls"),
            " M run\nmine\nb\nrun\nsrc\nthesis\n"
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_is_the_users_again_once_a_running_command_has_closed_it() {
    let world = World::new();
    user(&world, "echo old | tee closed held");
    let command = format!(
        "echo work >closed; exec 3>>held; echo began; {}; echo late >&3",
        wait_for("go")
    );
    let (live, id) = begin(&world, &[], &command);
    eventually("the first file's row is closed", || open_rows(&world) == 1);
    user(&world, "echo mine >closed; touch go");
    live.finish().ok();
    let refused = session(&world, "undo", &id, &[]).fails(1, &["changed again since: closed."]);
    assert!(!refused.stderr.contains("held"));
    session(&world, "undo", &id, &["--force"]).ok();
    assert_eq!(user(&world, "cat closed held"), "old\nold\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_a_running_command_has_only_opened_stays_the_users() {
    let world = World::new();
    world.write("opened", "old");
    let (live, id) = begin(
        &world,
        &[],
        &format!("(true <>opened); echo began; {}", wait_for("go")),
    );
    eventually("its row is closed", || open_rows(&world) == 0);
    user(&world, "echo mine >opened; touch go");
    live.finish().ok();
    session(&world, "undo", &id, &[]).ok();
    assert_eq!(world.read("opened"), "mine\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_the_users_program_has_open_too_is_in_doubt() {
    let world = World::new();
    let mut own = std::fs::File::create(world.work.join("shared")).unwrap();
    let (live, id) = begin(
        &world,
        &[],
        &format!("true <>shared; echo began; {}", wait_for("go")),
    );
    std::io::Write::write_all(&mut own, b"mine").unwrap();
    user(&world, "touch go");
    live.finish().ok();
    session(&world, "undo", &id, &[]).fails(1, &["somebody else's", ": shared."]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_commit_right_after_a_command_has_refreshed_the_index_is_the_users() {
    let world = World::new();
    user(&world, &format!("{REPOSITORY}; touch -d yesterday b"));
    let command = format!(
        "git status >/dev/null; echo began; {}; touch b; git status; touch new",
        wait_for("go")
    );
    let (live, id) = begin(&world, &[], &command);
    user(&world, &format!("{MINE}; touch go"));
    live.finish().ok();
    session(&world, "undo", &id, &[]).ok();
    user(&world, "rm go");
    assert_users_work_is_whole(&world);
}

#[cfg(target_os = "linux")]
#[test]
fn another_sessions_work_stays_and_is_in_doubt_only_if_neither_was_followed() {
    for (first, second) in [
        (&[][..], &[][..]),
        (&["--unconfined"], &[]),
        (&["--unconfined"], &["--unconfined"]),
    ] {
        let world = World::new();
        user(&world, REPOSITORY);
        let (live, id) = begin(
            &world,
            first,
            &format!("echo a >of-a; echo began; {}", wait_for("go")),
        );
        let (other, _) = begin(
            &world,
            second,
            "echo b >of-b; git add of-b; git commit -qm B; echo done",
        );
        other.finish().ok();
        user(&world, "echo go >>.git/info/exclude; touch go");
        live.finish().ok();
        if second.is_empty() {
            session(&world, "undo", &id, &[]).ok();
            assert_eq!(
                user(&world, "git status -s; git log -1 --format=%s; cat of-b"),
                "B\nb\n"
            );
            continue;
        }
        let before = tree(&world.work);
        let refused = session(&world, "undo", &id, &[])
            .fails(1, &["somebody else's", "of-b", "refs/heads/main"]);
        assert!(!refused.stderr.contains("of-a") && tree(&world.work) == before);
        let copies = displaced(&session(&world, "undo", &id, &["--force"]).ok());
        assert_eq!(world.read(copies.join("of-b")), "b\n");
        assert_holds(&user(&world, "git reflog"), &["commit: B"]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn after_a_kill_only_what_the_work_was_changing_is_in_doubt() {
    for flags in [&[][..], &["--unconfined"]] {
        let world = World::new();
        user(&world, REPOSITORY);
        let (live, id) = begin(
            &world,
            flags,
            &format!(
                "exec 3>>b; echo work >&3; echo began; {}",
                wait_for("never")
            ),
        );
        session(&world, "undo", &id, &[]).fails(1, &["in use"]);
        drop(live);
        user(&world, MINE);
        let refused = session(&world, "undo", &id, &[]).fails(1, &["cut short", ": b", "--force"]);
        assert_eq!(refused.stderr.contains("thesis"), !flags.is_empty());
        let copies = displaced(&session(&world, "undo", &id, &["--force"]).ok());
        assert_eq!(world.read("b"), "2\n");
        if flags.is_empty() {
            assert_users_work_is_whole(&world);
        } else {
            assert_eq!(world.read(copies.join("thesis")), "mine\n");
            assert_holds(
                &user(&world, "git fsck >/dev/null; git reflog"),
                &["commit: mine"],
            );
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_a_background_command_holds_open_goes_with_each_message() {
    let world = World::new();
    let serve = format!(
        "exec 3>log; echo 1 >&3; echo began; {}; echo 2 >&3",
        wait_for("second")
    );
    let model = in_turns(move |turn, request| match turn {
        0 => request.reply("", &[("slow", "shell", bash(&serve))]),
        1 => request.reply(
            "",
            &[("next", "write", json!({ "path": "second", "content": "" }))],
        ),
        _ => request.reply("Done.", &[]),
    });
    let mut live = steered(&world, &model, &["go"]);
    live.until(is_event("call.output"));
    live.send(json!({ "type": "message", "text": "also this" }));
    let id = live.finish().ok().session();
    session(&world, "undo", &id, &[]).ok();
    assert_eq!(user(&world, "ls; cat log"), "log\n1\n");
    session(&world, "undo", &id, &[]).ok();
    assert_eq!(user(&world, "ls"), "");
}

#[test]
fn every_write_of_a_plugin_is_undone() {
    let world = World::with_probe(&["write:."]);
    user(&world, "mkdir folder; echo old | tee a b c folder/d");
    let before = tree(&world.work);
    let steps = json!([
        ["write", "a", "new"],
        ["remove", "b"],
        ["rename", "folder", "moved"],
        ["mkdir", "made"],
        ["rename", "c", "made/c"],
    ]);
    let ran = ask(
        &world,
        MOCK,
        &calling(vec![("call", "probe_fs", json!({ "steps": steps }))]),
        &["go"],
    )
    .ok();
    assert_eq!(
        changed(&world, &ran),
        ["a", "b", "c", "folder/d", "made/c", "moved/d"]
    );
    session(&world, "undo", &ran.session(), &[]).ok();
    assert_eq!(tree(&world.work), before);
}

#[cfg(target_os = "linux")]
#[test]
fn a_servers_changes_are_undone_also_through_a_file_that_it_holds_open() {
    let Some(Machine { world, .. }) = Machine::new(Tier::Bubblewrap, None) else {
        return;
    };
    crate::servers::add(&world, &["--allow", "write:."]).ok();
    user(&world, "echo old | tee a log");
    let model = in_turns(|turn, request| {
        let code = |id, code| request.reply("", &[(id, "t_python", json!({ "code": code }))]);
        match turn {
            0 => code(
                "one",
                "os.remove('a'); sys.log = os.open('log', os.O_WRONLY | os.O_APPEND)",
            ),
            2 => code("two", "os.write(sys.log, b'later')"),
            _ => request.reply("Done.", &[]),
        }
    });
    let mut live = steered(&world, &model, &["--blocking", "go"]);
    live.until(is_event("session.idle"));
    live.send(json!({ "type": "message", "text": "more" }));
    let id = live.finish().ok().session();
    assert_eq!(user(&world, "cat *"), "old\nlater");
    session(&world, "undo", &id, &[]).ok();
    assert_eq!(user(&world, "cat *"), "old\n");
    session(&world, "undo", &id, &[]).ok();
    assert_eq!(user(&world, "cat *"), "old\nold\n");
}

#[test]
fn a_busy_store_holds_up_only_the_calls_that_change_files() {
    let world = World::new();
    let model = in_turns(|turn, request| match turn {
        0 => request.reply(
            "",
            &[("one", "write", json!({ "path": "one", "content": "" }))],
        ),
        2 => request.reply(
            "",
            &[("two", "write", json!({ "path": "two", "content": "" }))],
        ),
        _ => request.reply("Done.", &[]),
    });
    let mut live = steered(&world, &model, &["go"]);
    live.until(is_event("session.idle"));
    let other = store(&world);
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    live.send(json!({ "type": "message", "text": "second-words" }));
    live.until(is_event("turn.finished"));
    live.send(json!({ "type": "message", "text": "third-words" }));
    eventually("the model hears", || {
        last_body(&model).contains("third-words")
    });
    assert!(!world.work.join("two").exists());
    drop(other);
    let id = live.finish().ok().session();
    assert!(world.work.join("two").exists());
    session(&world, "undo", &id, &["--to", "2"]).ok();
    assert_eq!(user(&world, "ls"), "one\n");
}
