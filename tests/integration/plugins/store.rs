//! The store of installed plugins, and the cache of their machine code.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::guest::{DEMO, Guest};
use super::{
    SECOND, assert_holds, digest, files_under, install, installed, say, show, stored, with_demo,
};
use crate::support::*;

const OTHER: Guest = Guest {
    name: "other",
    ..DEMO
};

fn compiled(world: &World, guest: Guest) -> Option<PathBuf> {
    let name = format!("{}.cwasm", digest(guest));
    files_under(&world.state.join("cache"))
        .into_iter()
        .find(|path| path.ends_with(&name))
}

fn stored_file(world: &World, guest: Guest) -> PathBuf {
    world.state.join(format!("plugins/{}.wasm", digest(guest)))
}

#[test]
fn start_up_neither_reads_nor_compiles_a_plugin() {
    let world = with_demo();
    install(&world, "other.wasm", OTHER, &[]).ok();
    assert!(compiled(&world, OTHER).is_some());
    let cache = world.state.join("cache");
    std::fs::remove_dir_all(&cache).unwrap();
    world.write(stored_file(&world, OTHER), "this could not be run");

    let tools = world.run(&["tools"]).ok();
    assert_holds(&tools.stdout, &["demo_say", "other_say"]);
    assert_eq!(tools.stderr, "");
    assert!(files_under(&cache).is_empty());
    assert_eq!(say(&world, "demo"), "1.0");
    assert_eq!(files_under(&cache), [compiled(&world, DEMO).unwrap()]);
}

#[test]
fn a_call_uses_the_code_compiled_at_install() {
    let world = with_demo();
    let modified = || {
        compiled(&world, DEMO)
            .unwrap()
            .metadata()
            .unwrap()
            .modified()
            .unwrap()
    };
    let before = modified();
    assert_eq!(say(&world, "demo"), "1.0");
    assert_eq!(modified(), before);
}

#[test]
fn stale_or_damaged_machine_code_is_rebuilt() {
    let world = with_demo();
    let file = compiled(&world, DEMO).unwrap();
    let whole = std::fs::read(&file).unwrap();
    // Wasmtime writes its major version just before the target's name and that name's length.
    let target = std::env::consts::ARCH.as_bytes();
    let mut stale = whole.clone();
    stale[whole
        .windows(target.len())
        .position(|bytes| bytes == target)
        .unwrap()
        - 2] ^= 1;

    for bytes in [&stale[..], &whole[..whole.len() / 2], &[]] {
        std::fs::remove_file(&file).unwrap();
        world.write(&file, bytes);
        assert_eq!(say(&world, "demo"), "1.0");
        assert!(
            std::fs::read(&file).unwrap() != bytes,
            "it was not replaced"
        );
    }
}

#[test]
fn a_stored_file_that_has_changed_is_not_run() {
    let world = with_demo();
    world.write(stored_file(&world, DEMO), SECOND.wasm());
    world.call("demo_say", json!({})).is(
        "error",
        &["does not match its digest", "plugin update demo"],
    );
    world.run(&["plugin", "update", "demo"]).ok();
    assert_eq!(say(&world, "demo"), "1.0");
}

#[test]
fn a_broken_plugin_gives_a_warning_and_the_rest_work() {
    let world = with_demo();
    install(&world, "other.wasm", OTHER, &[]).ok();
    let assert_warns = |words: &[&str]| {
        let ran = world.run(&["call", "other_say"]).ok();
        assert_eq!(ran.stdout, "1.0\n");
        assert_holds(&ran.stderr, words);
    };
    std::fs::remove_file(stored_file(&world, DEMO)).unwrap();
    assert_warns(&["warning", "plugin update demo"]);
    world.write(world.state.join("plugins/demo.json"), r#"{"format": 99}"#);
    assert_warns(&["warning", "demo", "newer Tidecell"]);
    world.write(world.state.join("plugins/demo.json"), "{");
    assert_warns(&["warning", "plugin remove demo"]);

    world.run(&["plugin", "remove", "demo"]).ok();
    assert_eq!(world.run(&["tools"]).ok().stderr, "");
}

#[test]
fn a_file_is_kept_for_as_long_as_a_plugin_names_it() {
    let world = with_demo();
    install(&world, "demo.wasm", DEMO, &["--name", "twin"]).ok();
    install(&world, "demo.wasm", SECOND, &[]).ok();
    assert_eq!(say(&world, "twin"), "1.0");
    world.run(&["plugin", "remove", "twin"]).ok();
    assert!(!stored_file(&world, DEMO).exists() && compiled(&world, DEMO).is_none());
    assert_eq!(say(&world, "demo"), "2.0");
}

#[test]
fn an_interrupted_install_has_not_happened() {
    let world = with_demo();
    let before = stored(&world);
    world.write(stored_file(&world, SECOND), SECOND.wasm());
    world.write(
        world.state.join("plugins/.tmpAb12Cd"),
        r#"{"format": 1, "name": "de"#,
    );
    let ran = world.run(&["call", "demo_say"]).ok();
    assert_eq!((&*ran.stdout, &*ran.stderr), ("1.0\n", ""));
    world.run(&["plugin", "update"]).ok();
    assert_eq!(stored(&world), before);
}

/// Starts every command, and then gives how many succeeded.
fn at_once(world: &World, commands: &[Vec<&str>]) -> usize {
    let children: Vec<_> = commands
        .iter()
        .map(|args| {
            world
                .command(args)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
        })
        .collect();
    children
        .into_iter()
        .filter_map(|child| child.unwrap().wait().unwrap().success().then_some(()))
        .count()
}

#[test]
fn installs_at_once_leave_one_whole_plugin_for_each_name() {
    let world = World::new();
    let files = ["a1", "a2", "b1", "b2", "c1", "c2"];
    for file in files {
        world.write(
            file,
            Guest {
                name: &file[..1],
                version: file,
                ..DEMO
            }
            .wasm(),
        );
    }
    assert_eq!(
        at_once(&world, &files.map(|file| vec!["plugin", "install", file])),
        3
    );
    assert_eq!(installed(&world), ["a", "b", "c"]);
    for name in installed(&world) {
        assert_eq!(
            show(&world, &name)["source"],
            json!(world.work.join(say(&world, &name)))
        );
    }
    assert_eq!(
        stored(&world).len(),
        7,
        "three records, three files and the lock"
    );
}

#[test]
fn grants_at_once_are_all_kept() {
    let world = with_demo();
    let grants = ["env:A", "env:B", "env:C", "env:D", "env:E", "env:F"];
    assert_eq!(
        at_once(
            &world,
            &grants.map(|grant| vec!["plugin", "grant", "demo", grant])
        ),
        grants.len()
    );
    assert_eq!(
        show(&world, "demo")["grants"].as_array().unwrap().len(),
        grants.len()
    );
}

#[test]
fn a_store_of_format_1_still_opens() {
    let world = World::new();
    for file in
        files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1/plugins"))
    {
        world.write(
            world.state.join("plugins").join(file.file_name().unwrap()),
            std::fs::read(&file).unwrap(),
        );
    }
    assert_eq!(installed(&world), ["command", "demo", "sides"]);
    let demo = show(&world, "demo");
    assert_eq!(
        (&demo["pinned"], &demo["grants"]),
        (&json!(true), &json!(["env:COLOUR", "read:."]))
    );
    assert_eq!(say(&world, "demo"), "1.0");
    assert_eq!(world.call("sides_right_pick", json!({})).ok(), "2");
    assert_eq!(
        world.call("command_run", json!({ "stdin": "input" })).ok(),
        "command input"
    );
}
