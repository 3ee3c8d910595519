//! `search` beside ripgrep, and the limits of the host's `scan`.

use crate::support::*;

/// A repository with nested ones, ignore files of every kind, and files of many sizes.
fn random_tree(world: &World, rng: &mut fastrand::Rng) {
    let names = ["a", "b", "a.log", "c.rs", ".d", "é"];
    let rules = [
        "*.log",
        "!a.log",
        "/a",
        "b/",
        "!b",
        "**/b/c.rs",
        "# a",
        "é\r\n",
    ];
    world.write(".git/info/exclude", rng.choice(rules).unwrap());
    for number in 0..150 {
        let folder: Vec<_> = (0..rng.usize(..4))
            .map(|_| rng.choice(names).unwrap())
            .collect();
        let (name, contents) = match rng.u8(..12) {
            0 => (
                rng.choice([".gitignore", ".ignore", ".rgignore", ".git/info/exclude"])
                    .unwrap(),
                rng.choice(rules).unwrap().into(),
            ),
            1 => ("binary", "\0\ntide\n".into()),
            2 => ("long", "ebb\n".repeat(40_000) + "Tide 1\r\n"),
            _ => (
                rng.choice(names).unwrap(),
                format!("ebb\ntide {number}\nflow\nslack\ntide"),
            ),
        };
        // A name may already be a file's, or a folder's.
        let path = world.work.join(folder.join("/")).join(name);
        let _ = std::fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| std::fs::write(path, contents));
    }
    std::os::unix::fs::symlink(".", world.work.join("loop")).unwrap();
}

#[test]
fn random_trees_give_ripgreps_lines_in_ripgreps_order() {
    if which::which("rg").is_err() {
        return skip("ripgrep is not on PATH");
    }
    let queries = [
        (json!({ "pattern": r"tide \d+" }), &[r"tide \d+"][..]),
        (
            json!({ "pattern": "tide 1|slack", "ignore_case": true, "context": 1 }),
            &["-i", "-C1", "tide 1|slack"],
        ),
        (
            json!({ "pattern": "^flow$", "files_only": true }),
            &["-l", "^flow$"],
        ),
        (json!({}), &["--files"]),
    ];
    for seed in 0..8 {
        let world = World::new();
        random_tree(&world, &mut fastrand::Rng::with_seed(seed));
        for (arguments, flags) in &queries {
            let flags = [
                &["-n", "--hidden", "--sort=path", "--glob=!.git"][..],
                flags,
            ]
            .concat();
            let expected = Ran::from(world.program("rg", &flags).output().unwrap())
                .stdout
                .replace('\r', "");
            let found = world.call("search", arguments.clone()).ok();
            assert_eq!(
                found.replace("loop -> .\n", "").replace("No matches.", ""),
                expected,
                "seed {seed}: {arguments}"
            );
        }
    }
}

#[test]
fn a_result_that_is_cut_is_the_same_every_time() {
    let world = World::new();
    (0..600).for_each(|number| {
        drop(world.write(
            format!("{:02}/{number:03}", number / 20),
            "tide\n".repeat(9),
        ))
    });
    let first = world.call("search", json!({ "pattern": "tide" })).ok();
    let (lines, note) = first.rsplit_once('\n').unwrap();
    assert_holds(note, &["stopped here"]);
    let expected =
        (0..).map(|place| format!("{:02}/{:03}:{}:tide", place / 180, place / 9, place % 9 + 1));
    assert!(
        lines
            .lines()
            .zip(expected)
            .all(|(line, expected)| line == expected),
        "{lines}"
    );
    (0..5).for_each(|_| {
        assert_eq!(
            world.call("search", json!({ "pattern": "tide" })).ok(),
            first
        )
    });
}

#[test]
fn what_could_take_the_host_for_ever_is_refused() {
    let world = World::new();
    world.write("wide", "a".repeat(1 << 20));
    world.write(format!("{}deep", "d/".repeat(200)), "a");
    world
        .call("search", json!({ "pattern": "(a{1000}){1000}" }))
        .is("error", &["8192 steps"]);
    world
        .call("search", json!({ "pattern": "a{4000}b" }))
        .is("ok", &["[wide was skipped", "over 128 folders deep"]);
}

#[test]
fn no_text_is_passed_over_for_a_stray_zero_or_its_name() {
    let world = World::new();
    world.write("keys.ts", "const separator = '\0'; // tide\n");
    world.write("late.log", "ebb\n".repeat(40_000) + "\0\0\ntide\n");
    world.write("a.bin", "\0tide");
    let search = |path: &str| world.call("search", json!({ "pattern": "tide", "path": path }));
    let found = search(".").is("ok", &["keys.ts:1:", "late.log:40002:tide"]);
    assert!(!found.text.contains("a.bin"));
    search("a.bin").is("ok", &["skipped: it is binary"]);
    world
        .call("read", json!({ "path": "keys.ts" }))
        .is("ok", &["separator"]);
    if cfg!(target_os = "linux") {
        let name: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(b"men\xfa");
        world.write(name, "tide\n");
        search(".").is("ok", &["men\u{fffd}:1:tide"]);
    }
}
