use std::sync::atomic::{AtomicBool, Ordering};

use rusqlite::Connection;

use crate::support::*;

fn query(world: &World, sql: &str) -> Finished {
    world.call("sqlite_query", json!({ "path": "a.db", "sql": sql }))
}

fn execute(world: &World, sql: &str) -> Finished {
    world.call("sqlite_execute", json!({ "path": "a.db", "sql": sql }))
}

/// And a native connection, to a database whose table `t` holds a 1.
fn with_database(journal_mode: &str) -> (World, Connection) {
    let world = World::with_plugin("sqlite");
    let native = Connection::open(world.work.join("a.db")).unwrap();
    native
        .pragma_update(None, "journal_mode", journal_mode)
        .unwrap();
    native
        .execute_batch("PRAGMA synchronous = OFF; CREATE TABLE t (a); INSERT INTO t VALUES (1)")
        .unwrap();
    (world, native)
}

fn files(world: &World) -> Vec<String> {
    let entries = world.work.read_dir().unwrap().flatten();
    let mut names: Vec<_> = entries
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn it_makes_shows_and_queries_a_database() {
    let world = World::with_plugin("sqlite");
    let create = "CREATE TABLE t (a, b); CREATE INDEX i ON t (a); INSERT INTO t VALUES (0.1 + 0.2, NULL), ('x\ty', x'00')";
    assert_eq!(execute(&world, create).ok(), "[rows changed: 2]");
    assert_eq!(
        world.call("sqlite_schema", json!({ "path": "a.db" })).ok(),
        "-- 2 rows\nCREATE TABLE t (a, b);\nCREATE INDEX i ON t (a);"
    );
    assert_eq!(
        query(&world, "SELECT * FROM t").ok(),
        "a\tb\n0.3\tNULL\nx\\ty\t[1 bytes; see hex()]"
    );
    let endless =
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n";
    query(&world, endless).is("ok", &["continue with offset"]);
    assert_eq!(files(&world), ["a.db"]);
}

#[test]
fn a_failure_names_its_cause_and_changes_nothing() {
    let (world, _) = with_database("delete");
    query(&world, "SELEC 1").is("error", &["syntax error"]);
    query(&world, "SELECT * FROM u").is("error", &["The tables are: t"]);
    query(&world, "DELETE FROM t").is("error", &["only reads"]);
    execute(&world, "DELETE FROM t; DELETE FROM u").is("error", &["Nothing was changed"]);
    query(&world, r#"SELECT "b" FROM t"#).is("error", &["no such column"]);
    execute(
        &world,
        "PRAGMA foreign_keys = ON; DELETE FROM t; DELETE FROM u",
    )
    .is("error", &["Nothing was changed"]);
    execute(
        &world,
        "CREATE TABLE v (a); COMMIT; DELETE FROM t; DELETE FROM u",
    )
    .is("error", &["stays"]);
    execute(&world, "/* why */ BEGIN; DROP TABLE v; COMMIT; VACUUM").ok();
    for script in [
        "BEGIN; PRAGMA user_version = 7; DROP TABLE u",
        "PRAGMA user_version = 7; DROP TABLE u",
        "BEGIN; DELETE FROM t; VACUUM",
    ] {
        execute(&world, script).is("error", &["Nothing was changed"]);
    }
    assert_eq!(query(&world, "PRAGMA user_version").ok(), "user_version\n0");
    assert_eq!(
        execute(&world, "UPDATE t SET a = 1; BEGIN; DELETE FROM t; ROLLBACK").ok(),
        "[rows changed: 1]"
    );
    world
        .call(
            "sqlite_execute",
            json!({ "path": "typo.db", "sql": "DELETE FROM t" }),
        )
        .is("error", &[]);
    execute(&world, "BEGIN; DELETE FROM t").is("error", &["rolled back"]);
    execute(&world, "PRAGMA cache_size = 9; ATTACH 'b' || '.db' AS b")
        .is("error", &["another file"]);
    assert_eq!(query(&world, "SELECT a FROM t").ok(), "a\n1");
    assert_eq!(files(&world), ["a.db"]);
    world.write("a.db", "anything else");
    query(&world, "SELECT 1").is("error", &["no SQLite database"]);
    execute(&world, "CREATE TABLE t (a)").is("error", &["no SQLite database"]);
}

#[test]
fn a_native_transaction_is_neither_seen_nor_written_over() {
    for (mode, refusal) in [("delete", "locked"), ("wal", "WAL mode")] {
        let (world, native) = with_database(mode);
        native
            .execute_batch("BEGIN; INSERT INTO t VALUES (2)")
            .unwrap();
        assert_eq!(query(&world, "SELECT sum(a) AS s FROM t").ok(), "s\n1");
        execute(&world, "INSERT INTO t VALUES (4)").is("error", &[refusal]);
        native.execute_batch("COMMIT").unwrap();
        assert_eq!(query(&world, "SELECT sum(a) AS s FROM t").ok(), "s\n3");
        drop(native);
        execute(&world, "INSERT INTO t VALUES (4)").ok();
        assert_eq!(query(&world, "SELECT sum(a) AS s FROM t").ok(), "s\n7");
        assert_eq!(files(&world), ["a.db"]);
    }
}

#[test]
fn every_read_is_whole_while_a_native_program_commits_and_checkpoints() {
    let (world, native) = with_database("wal");
    let fill = "PRAGMA wal_autocheckpoint = 10; CREATE TABLE accounts (id INTEGER PRIMARY KEY, cents, filler);
        WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1000)
        INSERT INTO accounts SELECT i, 100, zeroblob(500) FROM n";
    native.execute_batch(fill).unwrap();
    let is_over = &AtomicBool::new(false);
    let (sums, native) = std::thread::scope(|scope| {
        let writer = scope.spawn(move || {
            let mut random = fastrand::Rng::with_seed(1);
            while !is_over.load(Ordering::SeqCst) {
                let [from, to] = [(); 2].map(|()| random.u32(1..=1000));
                let transfer = format!(
                    "BEGIN; UPDATE accounts SET cents = cents - 1 WHERE id = {from};
                     UPDATE accounts SET cents = cents + 1 WHERE id = {to}; COMMIT"
                );
                native.execute_batch(&transfer).unwrap();
                std::thread::sleep(std::time::Duration::from_micros(200));
            }
            native
        });
        let sums = Vec::from_iter(
            (0..15).map(|_| query(&world, "SELECT sum(cents) AS s FROM accounts").text),
        );
        is_over.store(true, Ordering::SeqCst);
        (sums, writer.join().unwrap())
    });
    assert_eq!(sums, ["s\n100000"; 15]);
    let verdict: String = native
        .query_one("PRAGMA integrity_check", [], |row| row.get(0))
        .unwrap();
    assert_eq!(verdict, "ok");
}

#[test]
fn what_a_dead_writer_left_is_read_as_it_would_be_recovered() {
    let spill = "PRAGMA cache_size = 1; BEGIN; UPDATE t SET a = 9;
        WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 20000) INSERT INTO t SELECT i FROM n";
    for (mode, log) in [("delete", "a.db-journal"), ("wal", "a.db-wal")] {
        let (world, native) = with_database(mode);
        native.execute_batch(spill).unwrap();
        let left = ["a.db", log].map(|name| (name, std::fs::read(world.work.join(name)).unwrap()));
        drop(native);
        for (name, bytes) in &left {
            world.write(name, bytes);
        }
        assert_eq!(query(&world, "SELECT sum(a) AS s FROM t").ok(), "s\n1");
        for (name, bytes) in &left {
            assert_eq!(std::fs::read(world.work.join(name)).unwrap(), *bytes);
        }
    }
}
