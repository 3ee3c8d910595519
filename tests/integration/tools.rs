//! Tidecell's own WebAssembly tools.

mod ast;
mod csv;
mod documents;
mod jq;
mod openapi;
mod sqlite;
mod websearch;

use crate::support::*;

/// The same text, as editors and spreadsheets save it.
fn as_saved(text: &str) -> [Vec<u8>; 4] {
    let crlf = text.replace('\n', "\r\n");
    let utf16 = format!("\u{feff}{crlf}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    [
        text.into(),
        format!("\u{feff}{crlf}").into(),
        format!("\n{text}\n\n").into(),
        utf16,
    ]
}

#[test]
fn the_index_says_what_each_asks_for_and_they_stay_small() {
    let world = World::new();
    let index = world
        .run(&["plugin", "search", "--json", "bundled:"])
        .ok()
        .events()
        .remove(0);
    assert_eq!(index.as_array().unwrap().len(), 5);
    for entry in index.as_array().unwrap() {
        let name = entry["name"].as_str().unwrap();
        world.run(&["plugin", "install", name, "--yes"]).ok();
        world.run(&["plugin", "update", name]).ok();
        let shown = world
            .run(&["plugin", "show", "--json", name])
            .events()
            .remove(0);
        assert_eq!(shown["grants"], entry["allow"]);
        assert_eq!(
            shown["manifest"]["description"].as_str().unwrap(),
            entry["description"]
        );
    }
    let dist = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/plugins/dist")).unwrap();
    let compressed = dist
        .flatten()
        .filter(|file| file.path().extension().is_some_and(|ending| ending == "gz"));
    let bytes: u64 = compressed.map(|file| file.metadata().unwrap().len()).sum();
    assert!((1..=10_000_000).contains(&bytes), "{bytes}");
}

#[test]
fn none_gets_a_grant_without_consent() {
    let world = World::new();
    world.run(&["plugin", "install", "jq"]).fails(1, &["--yes"]);
    world
        .run(&[
            "plugin",
            "install",
            "sqlite",
            "--yes",
            "--without",
            "write:.",
        ])
        .ok();
    let create = json!({ "path": "a.db", "sql": "CREATE TABLE t (a)" });
    world
        .call("sqlite_execute", create)
        .is("denied", &["write:."]);
}
