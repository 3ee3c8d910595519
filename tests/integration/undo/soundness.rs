//! An undo loses nothing, keeps together what belongs together, and checks what it writes.

use super::*;

const ROWS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)
    INSERT INTO t SELECT hex(randomblob(40)) FROM n";

/// A program that ends without closing its database, and so leaves the write-ahead log.
fn killed_after(sql: &str) -> String {
    format!(
        "python3 -c \"import os, sqlite3; db = sqlite3.connect('dev.db'); \
         db.executescript('''{sql}'''); os._exit(0)\""
    )
}

fn with_database() -> World {
    let world = World::new();
    let start = "PRAGMA journal_mode = wal; CREATE TABLE t(v); CREATE INDEX i ON t(v)";
    user(
        &world,
        &killed_after(&format!(
            "{start}; {ROWS}; PRAGMA wal_checkpoint(truncate); INSERT INTO t VALUES (1)"
        )),
    );
    world
}

#[track_caller]
fn rows(world: &World) -> i64 {
    let database = rusqlite::Connection::open(world.work.join("dev.db")).unwrap();
    assert_eq!(
        database.query_row("PRAGMA integrity_check", [], |row| row.get(0)),
        Ok("ok".to_owned())
    );
    database
        .query_row("SELECT count(*) FROM t", [], |row| row.get(0))
        .unwrap()
}

#[test]
fn a_database_goes_back_with_its_journal() {
    for flags in [&[][..], &["--unconfined"]] {
        for sql in [
            ROWS.to_owned(),
            format!("{ROWS}; PRAGMA journal_mode = delete"),
        ] {
            let world = with_database();
            let id = work(&world, flags, "go", &killed_after(&sql)).session();
            session(&world, "undo", &id, &[]).ok();
            assert_eq!(rows(&world), 3001);
        }
    }
}

#[test]
fn a_later_change_to_only_the_journal_is_a_conflict_for_the_whole_database() {
    let world = with_database();
    let id = work(
        &world,
        &[],
        "go",
        &killed_after(&format!(
            "{ROWS}; PRAGMA journal_mode = delete; PRAGMA journal_mode = wal"
        )),
    )
    .session();
    user(&world, &killed_after("INSERT INTO t VALUES (2)"));
    session(&world, "undo", &id, &[]).fails(1, &[": dev.db."]);
    session(&world, "undo", &id, &["--force"]).ok();
    assert_eq!(rows(&world), 3001);
}

#[cfg(target_os = "linux")]
#[test]
fn a_database_that_a_program_has_open_is_not_replaced_unasked() {
    let world = with_database();
    let id = work(&world, &[], "go", &killed_after(ROWS)).session();
    let _open = std::fs::File::options()
        .write(true)
        .open(world.work.join("dev.db"))
        .unwrap();
    session(&world, "undo", &id, &[]).fails(1, &["open: dev.db."]);
}

#[test]
fn what_an_undo_removes_can_be_had_back_after_later_messages() {
    let world = World::new();
    user(&world, "echo old >edited; echo only >../outside/letter");
    let id = work(
        &world,
        &["--unconfined"],
        "go",
        "mv ../outside/letter .; echo work >edited; truncate -s 17M large",
    )
    .session();
    let copies = displaced(&session(&world, "undo", &id, &[]).ok());
    store(&world)
        .execute("UPDATE roots SET time = 0", [])
        .unwrap();
    work(
        &world,
        &[],
        "more",
        "echo other | tee -a edited letter large",
    );
    assert_eq!(
        user(
            &world,
            &format!("cd {}; cat letter edited; wc -c <large", copies.display())
        ),
        "only\nwork\n17825792\n"
    );
}

#[test]
fn damaged_bytes_are_never_restored() {
    for damages_large in [false, true] {
        let world = World::new();
        user(
            &world,
            "echo precious >small; truncate -s 300M large; echo sound >other",
        );
        let id = work(&world, &[], "go", "rm small large other").session();
        if damages_large {
            user(
                &world,
                "echo x | dd of=$(echo ../state/checkpoints/*.kept/*) conv=notrunc",
            );
        } else {
            store(&world)
                .execute(
                    "UPDATE objects SET data = ? WHERE data = ?",
                    [b"previous\n", b"precious\n"],
                )
                .unwrap();
        }
        let (lost, whole) = if damages_large {
            ("large", "small")
        } else {
            ("small", "large")
        };
        session(&world, "undo", &id, &[]).fails(1, &[&format!("damaged: {lost}.")]);
        assert_eq!(user(&world, "ls -A"), "");
        assert_holds(
            &session(&world, "undo", &id, &["--force"]).ok().stdout,
            &[&format!("{lost}, which is damaged")],
        );
        assert!(
            !world.work.join(lost).exists()
                && world.work.join(whole).exists()
                && world.read("other") == "sound\n"
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_refusal_changes_not_even_a_mode() {
    for machine in both_users() {
        machine.setup("mkdir folder; echo old | tee folder/a b");
        let call = call_line(
            "call",
            "shell",
            bash("echo work | tee folder/a b; chmod 0 folder/a folder"),
        );
        let id = machine
            .run(&[
                "run",
                "--json",
                "--model",
                &scripted(&machine.world, &[json!({ "calls": [call] })]),
                "go",
            ])
            .session();
        machine.setup("echo mine >b");
        let before = tree(&machine.world.work);
        machine
            .run(&["session", "undo", &id])
            .fails(1, &["nothing was done"]);
        assert_eq!(tree(&machine.world.work), before);
        machine.run(&["session", "undo", &id, "--force"]).ok();
        assert_eq!(machine.setup("cat folder/a b"), "old\nold\n");
    }
}

#[test]
fn a_folder_with_a_long_name_is_moved_out_of_the_way() {
    let world = World::new();
    let name = "é".repeat(125);
    world.write(&name, "old");
    let id = work(
        &world,
        &[],
        "go",
        &format!("rm {name}; mkdir {name}; mkfifo {name}/pipe"),
    )
    .session();
    assert_holds(
        &session(&world, "undo", &id, &[]).ok().stdout,
        &["in the way is now"],
    );
    assert_eq!(
        user(&world, &format!("cat {name}; ls *.kept-*")),
        "oldpipe\n"
    );
}

#[test]
fn a_save_in_mid_undo_stays_and_no_draft_does() {
    let world = World::new();
    user(&world, "for n in {1000..2500}; do echo old >$n; done");
    let id = work(&world, &[], "go", "for n in *; do echo work >$n; done").session();
    let undo = world.spawn(&["session", "undo", &id]);
    eventually("the undo has begun", || world.read("1000") == "old\n");
    world.write("2500", "mine\n");
    undo.finish().ok();
    assert_eq!(
        user(&world, "ls -A | wc -l; cat 2499 2500"),
        "1501\nold\nmine\n"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn an_undo_does_not_bring_back_what_the_supervisor_would_disarm() {
    let world = World::new();
    user(&world, "git init -q");
    let plant = "mkdir -p app/.vscode .git/rebase-merge; echo runOn >app/.vscode/tasks.json
        echo 'exec true' >.git/rebase-merge/git-rebase-todo; echo began";
    let hide = "rm -r app .git/rebase-merge; touch go";
    let model = in_turns(move |turn, request| match turn {
        0 => request.reply(
            "",
            &[(
                "plant",
                "shell",
                bash(format!("{plant}; {}", wait_for("go"))),
            )],
        ),
        1 => request.reply("", &[("hide", "shell", bash(hide))]),
        _ => request.reply("Done.", &[]),
    });
    let mut live = steered(&world, &model, &["go"]);
    live.until(is_event("call.output"));
    live.send(json!({ "type": "message", "text": "tidy up" }));
    session(&world, "undo", &live.finish().ok().session(), &[]).ok();
    assert_eq!(
        user(&world, "find . -name tasks.json -o -name git-rebase-todo"),
        ""
    );
}
