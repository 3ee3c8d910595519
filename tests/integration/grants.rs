//! What a guest can do to files, and how each refusal is explained.

use std::os::unix::fs::symlink;
use std::path::Path;

use crate::support::*;

/// The probe's file operations, each written as its words.
fn steps(steps: &[&str]) -> Value {
    json!({ "steps": steps.iter().map(|step| step.split(' ').collect::<Vec<_>>()).collect::<Vec<_>>() })
}

/// Runs each step as a call of its own, and asserts that all are denied with `words`.
#[track_caller]
fn assert_denied(
    world: &World,
    flags: &[&str],
    tool: &str,
    each: &[&str],
    words: &[&str],
) -> Vec<Finished> {
    let calls: Vec<_> = each
        .iter()
        .map(|&step| (step, tool, steps(&[step])))
        .collect();
    let ran = world.batch(flags, &calls);
    each.iter()
        .map(|step| ran.finished(step).is("denied", words))
        .collect()
}

fn names(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

/// The workspace holds the file `a` and a link `out` to the outside folder, which holds `key`.
fn furnished(grants: &[&str]) -> World {
    let world = World::with_probe(grants);
    world.write("a", "inside");
    world.write(world.outside.join("key"), "private");
    symlink("../outside", world.work.join("out")).unwrap();
    world
}

#[track_caller]
fn assert_outside_is_untouched(world: &World) {
    assert_eq!(names(&world.outside), ["key"]);
    assert_eq!(world.read("../outside/key"), "private");
}

const CHANGES: [&str; 9] = [
    "write a x",
    "append a x",
    "replace a x",
    "resize a 0",
    "remove a",
    "rename a b",
    "link a b",
    "symlink a b",
    "mkdir b",
];

#[track_caller]
fn assert_nothing_changes(world: &World, flags: &[&str], tool: &str, why: &str) {
    assert_denied(world, flags, tool, &CHANGES, &[why]);
    assert_eq!(names(&world.work), ["a", "out"]);
    assert_eq!(
        world.call_with(flags, tool, steps(&["read a"])).ok(),
        "inside"
    );
}

#[test]
fn a_plugin_has_nothing_by_default() {
    let mut world = furnished(&[]);
    world.set("COLOUR", "red");
    assert_denied(
        &world,
        &[],
        "probe_fs",
        &["read a", "size a", "list ."],
        &["--allow probe=read:."],
    );
    world
        .call("probe_run", json!({ "text": "true" }))
        .is("denied", &["--allow probe=process"]);
    let colour = json!({ "text": "COLOUR" });
    world
        .call("probe_variable", colour.clone())
        .is("error", &["not found"]);
    assert_eq!(
        world
            .call_with(&["--allow", "probe=env:COLOUR"], "probe_variable", colour)
            .ok(),
        "der"
    );
}

#[test]
fn a_write_grant_allows_everything_inside_its_folder() {
    let world = furnished(&["write:."]);
    symlink(world.work.join("a"), world.work.join("absolute")).unwrap();
    let work = [
        "mkdir d/e",
        "write d/f 1",
        "append d/e/../f 2",
        "rename d/f g",
        "link g h",
        "symlink h i",
        "remove g",
    ];
    world.call("probe_fs", steps(&work)).ok();
    assert_eq!(
        world
            .call("probe_fs", steps(&["read i", "read ../work/absolute"]))
            .ok(),
        "12inside"
    );
}

#[test]
fn a_grant_ends_at_its_folder_or_file() {
    let world = World::with_probe(&["write:src", "read:notes"]);
    for file in ["src/a", "src-old/a", "notes", "other"] {
        world.write(file, "text");
    }
    assert_eq!(
        world
            .call(
                "probe_fs",
                steps(&["write src/a x", "read src/a", "read notes"])
            )
            .ok(),
        "xtext"
    );
    let beyond = [
        "read src-old/a",
        "read other",
        "read src/../other",
        "write notes x",
        "rename src moved",
    ];
    assert_denied(&world, &[], "probe_fs", &beyond, &["may not"]);
}

#[test]
fn no_path_or_link_leads_out() {
    let world = furnished(&["write:."]);
    symlink(&world.outside, world.work.join("absolute")).unwrap();
    world
        .call("probe_fs", steps(&["symlink ../outside own"]))
        .ok();
    let attempts = [
        "read OUT/key",
        "size OUT/key",
        "list OUT",
        "write OUT/new x",
        "replace OUT/key x",
        "resize OUT/key 0",
        "remove OUT/key",
        "mkdir OUT/new",
        "rename OUT/key b",
        "rename a OUT/new",
        "link OUT/key b",
    ];
    let outside = world.outside.to_str().unwrap();
    for way in ["../outside", outside, "out", "absolute", "own"] {
        let attempts = attempts.map(|step| step.replace("OUT", way));
        assert_denied(
            &world,
            &[],
            "probe_fs",
            &attempts.each_ref().map(String::as_str),
            &[outside],
        );
    }
    assert_outside_is_untouched(&world);
    assert_eq!(
        world.call("search", json!({ "pattern": "private" })).ok(),
        "No matches."
    );
}

#[test]
fn a_refusal_does_not_tell_whether_a_file_exists() {
    let world = furnished(&["write:."]);
    let said = assert_denied(
        &world,
        &[],
        "probe_fs",
        &["size out/key", "size out/none"],
        &[],
    );
    assert_eq!(said[0].text.replace("/key", "/none"), said[1].text);
}

#[test]
fn a_readable_file_cannot_be_linked_or_moved_into_a_writable_folder() {
    let world = furnished(&["write:.", "read:../outside"]);
    assert_eq!(
        world.call("probe_fs", steps(&["read out/key"])).ok(),
        "private"
    );
    assert_denied(
        &world,
        &[],
        "probe_fs",
        &["link out/key b", "rename out/key b"],
        &["probe=write:"],
    );
    assert_outside_is_untouched(&world);
}

#[test]
fn swapping_a_folder_for_a_link_under_another_guest_gains_nothing() {
    let world = furnished(&["write:."]);
    world.write("d/key", ".");
    let mut swap = steps(&["rename d x", "rename out d", "rename d out", "rename x d"]);
    let mut visit = steps(&["read d/key", "write d/new x"]);
    swap["times"] = json!(1000);
    visit["times"] = json!(1000);
    eventually("one guest has met both the folder and the link", || {
        let ran = world.batch(
            &[],
            &[
                ("swap", "probe_fs", swap.clone()),
                ("visit", "probe_fs", visit.clone()),
            ],
        );
        let visited = ran.finished("visit").is("ok", &[]);
        assert!(!visited.text.contains("private"));
        assert_outside_is_untouched(&world);
        visited.text.contains('.') && !visited.grants.is_empty()
    });
}

#[test]
fn nothing_is_written_inside_any_git_folder() {
    let world = furnished(&["write:."]);
    world.write(".git/config", "settings");
    world.write("sub/.git/config", "settings");
    symlink(".git", world.work.join("alias")).unwrap();
    let attempts = [
        "write .git/config x",
        "write alias/config x",
        "replace sub/../.git/config x",
        "write sub/.git/config x",
        "rename .git b",
        "rename a .git/config",
        "link .git/config b",
        "symlink ../a .git/hook",
        "remove-all .git",
        "mkdir new/.GIT",
    ];
    for denied in assert_denied(&world, &[], "probe_fs", &attempts, &["inside .git"]) {
        assert_eq!(denied.grants, [None]);
    }
    world
        .call(
            "write",
            json!({ "path": ".git/hooks/pre-commit", "content": "x" }),
        )
        .is("denied", &["inside .git"]);
    assert_eq!(names(&world.work.join(".git")), ["config"]);
    let allowed = [
        "write .gitignore x",
        "mkdir .github",
        "read .git/config",
        "read sub/.git/config",
    ];
    assert_eq!(
        world.call("probe_fs", steps(&allowed)).ok(),
        "settingssettings"
    );
}

#[test]
fn a_git_folder_behind_a_link_is_protected_too() {
    let world = World::with_probe(&["write:."]);
    world.write("store/config", "settings");
    symlink("store", world.work.join(".git")).unwrap();
    assert_denied(
        &world,
        &[],
        "probe_fs",
        &["write .git/config x", "replace store/config x"],
        &["inside .git"],
    );
}

#[test]
fn a_pipe_is_refused_without_blocking() {
    let world = World::with_probe(&["write:."]);
    assert!(
        world
            .program("mkfifo", &["pipe"])
            .status()
            .unwrap()
            .success()
    );
    assert_denied(
        &world,
        &[],
        "probe_fs",
        &["read pipe", "replace pipe x"],
        &["pipe, socket or device"],
    );
    world
        .call("read", json!({ "path": "pipe" }))
        .is("denied", &["pipe, socket or device"]);
    assert_eq!(
        world.call("search", json!({ "pattern": "x" })).ok(),
        "No matches."
    );
}

#[test]
fn a_special_file_that_cannot_be_opened_is_explained_too() {
    let world = World::with_probe(&["write:."]);
    assert!(
        world
            .program("mkfifo", &["pipe"])
            .status()
            .unwrap()
            .success()
    );
    let _socket = std::os::unix::net::UnixListener::bind(world.work.join("socket")).unwrap();
    assert_denied(
        &world,
        &[],
        "probe_fs",
        &["write pipe x", "read socket"],
        &["pipe, socket or device"],
    );
}

#[test]
fn a_read_grant_changes_nothing() {
    assert_nothing_changes(
        &furnished(&["read:."]),
        &[],
        "probe_fs",
        "--allow probe=write:.",
    );
}

#[test]
fn a_tool_that_declares_that_it_reads_is_held_to_that() {
    let world = furnished(&["write:.", "process"]);
    assert_nothing_changes(&world, &[], "probe_fs_reads", "only reads");
    world
        .call("probe_run_reads", json!({ "text": "true" }))
        .is("denied", &["only reads"]);
}

#[test]
fn read_only_overrides_every_grant() {
    let world = furnished(&["write:."]);
    assert_nothing_changes(&world, &["--read-only"], "probe_fs", "--read-only");
    world
        .call_with(
            &["--read-only"],
            "write",
            json!({ "path": "a", "content": "x" }),
        )
        .is("denied", &["--read-only"]);
    world
        .run(&["tools", "--read-only", "--unconfined"])
        .fails(2, &["not both"]);
}

#[test]
fn what_the_built_in_tools_are_given_reaches_no_other_plugin() {
    let world = furnished(&["write:."]);
    for flags in [&["--unconfined"][..], &["--allow", "read:../outside"]] {
        assert_eq!(
            world
                .call_with(flags, "read", json!({ "path": "out/key" }))
                .ok(),
            "private"
        );
        assert_denied(
            &world,
            flags,
            "probe_fs",
            &["read out/key"],
            &["may not read"],
        );
    }
    let flags = ["--allow", "probe=read:../outside"];
    world
        .call_with(&flags, "read", json!({ "path": "out/key" }))
        .is("denied", &["may not read"]);
}

#[test]
fn some_folders_can_never_be_granted() {
    let world = furnished(&[]);
    symlink(&world.home, world.outside.join("home")).unwrap();
    for (grant, why) in [
        ("read:/", "whole file system"),
        ("read:~", "whole home folder"),
        ("read:..", "whole home folder"),
        ("read:../outside/home", "whole home folder"),
        ("write:../state", "Tidecell's own state"),
        ("read:../state/cache", "Tidecell's own state"),
        ("read:/dev", "processes or devices"),
        ("read:out", "a link leads it out"),
    ] {
        world
            .run(&["tools", "--allow", grant])
            .fails(2, &[grant, why]);
    }
    world
        .run(&["plugin", "grant", "probe", "read:~"])
        .fails(1, &["whole home folder"]);
    let attempts = ["list /proc", "list ../home", "list ../state"];
    for denied in assert_denied(&world, &[], "probe_fs", &attempts, &["cannot be granted"]) {
        assert_eq!(denied.grants, [None]);
    }
}

#[test]
fn the_home_folder_is_not_granted_by_working_in_it() {
    let world = World::new();
    world.write(world.home.join("notes"), "private");
    world
        .run(&["call", "read", r#"{"path":"notes"}"#, "-C", "../home"])
        .fails(1, &["whole home folder", "may not"]);
}

#[test]
fn pasting_a_denials_grant_allows_the_call() {
    let world = furnished(&[]);
    world.write("../home/notes", "text");
    world.write("../outside/it's a=b $c/file", "text");
    for (tool, arguments) in [
        ("read", json!({ "path": "out/key" })),
        ("read", json!({ "path": "../outside/it's a=b $c/file" })),
        (
            "search",
            json!({ "path": world.outside, "pattern": "private" }),
        ),
        (
            "edit",
            json!({ "path": "../outside/key", "old": "private", "new": "public" }),
        ),
        (
            "write",
            json!({ "path": "../outside/new/folder/file", "content": "x" }),
        ),
        ("write", json!({ "path": "../home/notes", "content": "x" })),
        ("probe_fs", steps(&["read a"])),
        ("probe_fs", steps(&["write b x"])),
        ("probe_fs", steps(&["size out/key"])),
        ("probe_fs", steps(&["mkdir out/d/e"])),
        ("probe_fs", steps(&["remove out/key"])),
    ] {
        let denied = world.call(tool, arguments.clone()).is("denied", &[]);
        assert!(matches!(denied.grants[..], [Some(_)]), "{denied:#?}");
        let (_, advice) = denied.text.split_once("To allow it, add: ").unwrap();
        let pasted = format!(r#""$0" call "$1" "$2" {advice}"#);
        Ran::from(
            world
                .program("sh", &["-c", &pasted, BINARY, tool, &arguments.to_string()])
                .output()
                .unwrap(),
        )
        .ok();
    }
}

#[test]
fn no_escape_inside_a_secret_hides_it_from_the_scrubber() {
    let mut world = World::new();
    world.set("K", "sk-live-ABCDEF");
    world.write(
        "file",
        "sk-live-\x1b(B\x1b[mABCDEF\nsk-live-\x1b]8;;\x07ABCDEF\n\x1b]evil()\n",
    );
    let expected = "tidecell-stand-in-K-0\ntidecell-stand-in-K-0\n␛]evil()\n";
    let flags = ["--allow", "secret:K@example.com"];
    assert_eq!(
        world
            .call_with(&flags, "read", json!({ "path": "file" }))
            .ok(),
        expected
    );
    assert_eq!(
        world.call_with(&flags, "shell", bash("cat file")).ok(),
        expected
    );

    let split = bash("head -c 13 file; sleep 0.2; head -n 1 file | tail -c +14");
    assert_eq!(
        world.call_with(&flags, "shell", split).ok(),
        "tidecell-stand-in-K-0\n"
    );
}
