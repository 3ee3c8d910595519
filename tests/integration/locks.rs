//! A guest's locks, against those of native programs.

use std::fs::File;

use rusqlite::Connection;
use rustix::fs::{FlockOperation, fcntl_lock};

use crate::scripts::{run, with_eval};
use crate::support::*;

/// Says whether the lock came before a short wait was over.
const TRY: &str =
    "const soon = new Promise((resolve) => setTimeout(resolve, 300, 'held elsewhere'));
    return Promise.race([sdk.withLock('a', () => 'taken'), soon])";

#[test]
fn a_native_lock_of_either_kind_holds_against_a_guest() {
    let world = with_eval(&["--allow", "write:."]);
    let open = || File::create(world.work.join("a")).unwrap();
    let file = open();
    file.lock().unwrap();
    assert_eq!(run(&world, TRY).ok(), "held elsewhere");
    file.unlock().unwrap();
    fcntl_lock(&file, FlockOperation::LockExclusive).unwrap();
    assert_eq!(run(&world, TRY).ok(), "held elsewhere");
    drop(file);
    assert_eq!(run(&world, TRY).ok(), "taken");
}

#[test]
fn a_guests_lock_holds_against_native_programs_until_its_call_ends() {
    let world = with_eval(&["--allow", "write:."]);
    let file = File::create(world.work.join("a")).unwrap();
    let code = "await sdk.withLock('a', async () => { sdk.progress('locked');
        while (!fs.existsSync('done')) await new Promise((resolve) => setTimeout(resolve, 10)) })";
    let mut live = world.spawn(&["call", "--json", "--batch", "-"]);
    live.send(json!({ "id": "a", "tool": "js_it", "arguments": { "code": code } }));
    live.until(|event| event["type"] == "call.progress");
    assert!(file.try_lock_shared().is_err());
    assert!(fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).is_err());
    world.write("done", "");
    live.until(|event| event["type"] == "call.finished");
    file.try_lock().unwrap();
}

#[test]
fn an_exclusive_lock_takes_the_right_to_write() {
    let world = with_eval(&["--allow", "read:."]);
    world.write("a", "");
    run(&world, "return sdk.withLock('a', () => 1)").is("denied", &["write:."]);
    assert_eq!(
        run(
            &world,
            "return sdk.withLock('a', () => 1, { shared: true })"
        )
        .ok(),
        "1"
    );
}

#[test]
fn the_folder_by_which_sqlite_for_wasi_locks_is_a_native_lock() {
    let world = with_eval(&["--allow", "write:."]);
    let native = Connection::open(world.work.join("a.db")).unwrap();
    native
        .execute_batch("CREATE TABLE t (a); BEGIN IMMEDIATE")
        .unwrap();
    let lock = "fs.mkdirSync('a.db.lock'); fs.rmdirSync('a.db.lock'); fs.mkdirSync('a.db.lock')";
    run(&world, lock).is("error", &["EEXIST"]);
    native.execute_batch("COMMIT").unwrap();
    run(&world, lock).ok();
    assert!(!world.work.join("a.db.lock").exists());

    world.write("notes", "no database");
    run(&world, "fs.mkdirSync('notes.lock')").ok();
    assert!(world.work.join("notes.lock").is_dir());
}
