//! The tools, as models really call them, on files as they really are.

use std::os::unix::fs::symlink;

use crate::support::*;

#[test]
fn what_is_unambiguous_is_forgiven_and_what_could_matter_is_refused_by_name() {
    let world = World::new();
    world.write("f", "a\nb\nc\n");
    world
        .call(
            "Read",
            json!({ "file_path": "f", "offset": "2", "limit": "1" }),
        )
        .is("ok", &["b\n[lines 2-2"]);
    world
        .call(
            "edit",
            json!({ "filePath": "f", "old_string": "b", "new_string": "7", "replace_all": "true" }),
        )
        .ok();
    assert_eq!(
        world
            .call("shell", json!({ "cmd": "cat f", "description": "Show it" }))
            .ok(),
        "a\n7\nc\n"
    );
    world
        .call("shell", json!({ "command": "true", "cwd": "/" }))
        .is("error", &["cwd"]);
    world
        .call(
            "write",
            json!({ "path": "f", "content": "", "dry_run": true }),
        )
        .is("error", &["dry_run"]);
    world
        .call("read", json!({ "path": "f", "file_path": "g" }))
        .is("error", &["file_path"]);
}

#[test]
fn a_tilde_is_the_home_folder_and_grants_nothing() {
    let mut world = World::new();
    world.work = world.home.join("project");
    world.write("a", "needle");
    world.write("../private", "x");
    world
        .call("write", json!({ "path": "~/project/b", "content": "x" }))
        .ok();
    world
        .call(
            "search",
            json!({ "path": "~/project", "pattern": "needle" }),
        )
        .is("ok", &["project/a:1:"]);
    world
        .call("read", json!({ "path": "~/private" }))
        .is("denied", &[]);
    assert!(world.work.join("b").exists() && !world.work.join("~").exists());
}

#[test]
fn a_near_miss_shows_the_real_text_and_changes_nothing() {
    let world = World::new();
    let text = format!(
        "all:\n\techo one\n{}say “hello”\u{a0}now\n",
        "x".repeat(5_000)
    );
    world.write("Shot 9.41\u{202f}AM.txt", &text);
    world
        .call("read", json!({ "path": "shot 9.41 AM.txt" }))
        .is("error", &["Shot 9.41\u{202f}AM.txt", "\\u{202f}"]);
    let edit = |old: &str| {
        world.call(
            "edit",
            json!({ "path": "Shot 9.41\u{202f}AM.txt", "old": old, "new": "y" }),
        )
    };
    edit("    echo one").is("error", &["line 2:\n\techo one"]);
    edit("say \"hello\" now").is("error", &["say “hello”\u{a0}now", "\\u{a0}"]);
    assert_eq!(world.read("Shot 9.41\u{202f}AM.txt"), text);
}

#[test]
fn search_gives_context_any_case_or_only_names() {
    let world = World::new();
    world.write("a", "1\nTide\n3\n4\n5\ntide\n");
    world.write("b", "tide\n");
    let search = |arguments: Value| world.call("search", arguments).ok();
    assert_eq!(
        search(json!({ "pattern": "tide", "ignore_case": true, "context": 1 })),
        "a-1-1\na:2:Tide\na-3-3\n--\na-5-5\na:6:tide\n--\nb:1:tide\n"
    );
    assert_eq!(
        search(json!({ "pattern": "ide", "files_only": true })),
        "a\nb\n"
    );
}

#[test]
fn search_lists_links_takes_brackets_as_written_and_skips_a_giant_line() {
    let world = World::new();
    world.write("web/[shop]/view.tsx", "needle");
    symlink("web", world.work.join("link")).unwrap();
    assert_eq!(
        world.call("search", json!({})).ok(),
        "link -> web\nweb/[shop]/view.tsx\n"
    );
    assert_eq!(
        world
            .call("search", json!({ "glob": "web/[shop]/*.tsx" }))
            .ok(),
        "web/[shop]/view.tsx\n"
    );
    world.write("dump", vec![b'x'; 70 << 20]);
    world
        .call("search", json!({ "pattern": "needle" }))
        .is("ok", &["[dump was skipped", "view.tsx:1:needle"]);
}

/// Quadratic work would run into the edit's deadline.
#[test]
fn edits_of_a_long_line_or_a_repetitive_text_end() {
    let world = World::new();
    world.write("f", "{},".repeat(700_000));
    let edit = |old: &str, all: bool| {
        world.call(
            "edit",
            json!({ "path": "f", "old": old, "new": "},\n", "all": all }),
        )
    };
    edit(&"{},".repeat(100_000), false).is("error", &["occurs"]);
    edit("},", true).is("ok", &["700000 places"]);
}

#[test]
fn fetch_takes_deep_nesting_and_the_charset_that_a_page_declares() {
    let page = [
        b"<meta charset=\"shift_jis\">",
        &b"<div>".repeat(300_000)[..],
        b"\x93\x8c\x8b\x9e <a href='/x'>link</a>",
    ]
    .concat();
    let server =
        Server::new(move |_| Answer::new(200, page.clone()).header("content-type", "text/html"));
    let flags = [
        "--timeout",
        "60",
        "--allow",
        &format!("net:{}", server.origin),
    ];
    assert_eq!(
        World::new()
            .call_with(&flags, "fetch", json!({ "url": server.origin }))
            .ok(),
        "東京 link </x>\n"
    );
}

#[test]
fn a_remark_that_a_strangers_tool_does_not_take_is_said_to_be_left_out() {
    let world = World::new();
    world.run(&["plugin", "new", "hello", "--lang", "js"]).ok();
    world
        .run(&["plugin", "install", "hello/plugin.js", "--yes"])
        .ok();
    world.write("a", "one two");
    world
        .call(
            "hello_words",
            json!({ "path": "a", "description": "The steps." }),
        )
        .is("ok", &["`description` was left out"]);
}
