//! The `read`, `write`, `edit` and `search` tools.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    "\u{feff}"
        .encode_utf16()
        .chain(text.encode_utf16())
        .flat_map(order)
        .collect()
}

/// A picture of this size with one pixel set.
fn gif(width: u16, height: u16) -> Vec<u8> {
    let mut bytes = b"GIF89a".to_vec();
    bytes.extend([width, height].into_iter().flat_map(u16::to_le_bytes));
    bytes.extend(b"\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;");
    bytes
}

fn read(world: &World, path: &str) -> Finished {
    world.call("read", json!({ "path": path }))
}

/// The bytes of a file that held `before`, after a call that succeeds.
#[track_caller]
fn changed(world: &World, before: impl AsRef<[u8]>, tool: &str, mut arguments: Value) -> Vec<u8> {
    let path = world.write("file", before);
    arguments["path"] = json!("file");
    world.call(tool, arguments).ok();
    fs::read(path).unwrap()
}

#[test]
fn read_pages_and_says_where_to_go_on() {
    let world = World::new();
    world.write(
        "lines",
        (1..=2500)
            .map(|number| number.to_string() + "\n")
            .collect::<String>(),
    );
    let page = |offset: u32| {
        world.call(
            "read",
            json!({ "path": "lines", "offset": offset, "limit": 2 }),
        )
    };

    assert!(
        read(&world, "lines")
            .ok()
            .ends_with("\n2000\n[lines 1-2000 of 2500; continue with offset 2001]")
    );
    assert_eq!(
        page(7).ok(),
        "7\n8\n[lines 7-8 of 2500; continue with offset 9]"
    );
    assert_eq!(page(2499).ok(), "2499\n2500\n");
    page(2501).is("error", &["past the end", "2500 lines"]);
}

#[test]
fn read_shows_the_same_text_however_it_was_saved() {
    let world = World::new();
    let forms = [
        b"\xef\xbb\xbfcaf\xc3\xa9\r\n\xe2\x82\xac\r\n".to_vec(),
        "café\r€\r".into(),
        utf16("café\r€\r", u16::to_le_bytes),
        utf16("café\r\n€\r\n", u16::to_le_bytes),
        utf16("café\n€\n", u16::to_be_bytes),
    ];
    for form in forms {
        world.write("mes notes/été.txt", &form);
        assert_eq!(
            read(&world, "mes notes/été.txt").ok(),
            "café\n€\n",
            "{form:?}"
        );
    }
}

#[test]
fn read_explains_what_it_cannot_show() {
    let world = World::new();
    world.write("folder/binary", b"a\0b");
    world.write("empty", "");

    assert_eq!(
        read(&world, "folder/binary").ok(),
        "folder/binary is a binary file of 3 bytes."
    );
    assert_eq!(read(&world, "empty").ok(), "[empty file]");
    read(&world, "folder").is("error", &["is a folder", "`search`"]);
    read(&world, "missing").is("error", &["missing does not exist", "`search`"]);
}

#[test]
fn read_cuts_a_huge_line_between_characters() {
    let world = World::new();
    world.write("huge", format!("a{}\nnext\n", "€".repeat(13_400_000)));

    let notes =
        "[line 1 is cut after 29998 of 40200002 bytes]\n[lines 1-1 of 2; continue with offset 2]";
    assert_eq!(
        read(&world, "huge").ok(),
        format!("a{}\n{notes}", "€".repeat(9_999))
    );
}

#[test]
fn read_returns_a_small_image_as_it_is_and_refuses_a_damaged_one() {
    let world = World::new();
    world.write("small", gif(1, 1));
    world.write("damaged", &gif(1, 1)[..22]);

    let image = json!({ "type": "image", "data": BASE64_STANDARD.encode(gif(1, 1)), "mimeType": "image/gif" });
    assert_eq!(read(&world, "small").event["content"], json!([image]));
    read(&world, "damaged").is("error", &["cannot read the image damaged"]);
}

#[test]
fn read_scales_a_large_image() {
    let world = World::new();
    world.write("wide", gif(4000, 100));

    let scaled = read(&world, "wide").is("ok", &["Scaled from 4000x100 to 2000x50."]);
    let image = &scaled.event["content"][1];
    assert_eq!(image["mimeType"], "image/jpeg");
    let jpeg = BASE64_STANDARD
        .decode(image["data"].as_str().unwrap())
        .unwrap();
    let frame = jpeg
        .windows(2)
        .position(|marker| marker == b"\xff\xc0")
        .unwrap();
    let number = |at: usize| u16::from_be_bytes([jpeg[frame + at], jpeg[frame + at + 1]]);
    assert_eq!((number(7), number(5)), (2000, 50));
}

#[test]
fn an_image_reaches_the_model_on_every_api() {
    let world = World::new();
    world.write("dot.gif", gif(1, 1));
    for model in PROVIDERS {
        let server = calling(vec![("look", "read", json!({ "path": "dot.gif" }))]);
        ask(&world, model, &server, &["Look."]).ok();
        assert_holds(
            &last_body(&server),
            &["image/gif", &BASE64_STANDARD.encode(gif(1, 1))],
        );
    }
}

#[test]
fn write_creates_a_file_and_its_folders() {
    let world = World::new();
    world
        .call(
            "write",
            json!({ "path": "new folder/deep/é.txt", "content": "one\r\ntwo" }),
        )
        .ok();
    assert_eq!(world.read("new folder/deep/é.txt"), "one\r\ntwo");
}

#[test]
fn write_keeps_the_encoding_the_bom_and_the_line_endings() {
    let world = World::new();
    let write = |before: &[u8], content: &str| {
        changed(&world, before, "write", json!({ "content": content }))
    };

    assert_eq!(
        write(b"\xef\xbb\xbfa\r\n", "b\nc\n"),
        b"\xef\xbb\xbfb\r\nc\r\n"
    );
    assert_eq!(
        write(b"a\r\nb\nc\r\nd\n", "a\nB\nc\nd\n"),
        b"a\r\nB\nc\r\nd\n"
    );
    assert_eq!(write(b"a\rb\r", "a\nc\nd\n"), b"a\rc\rd\r");
    assert_eq!(
        write(&utf16("a\r\n", u16::to_be_bytes), "é\n"),
        utf16("é\r\n", u16::to_be_bytes)
    );
}

#[test]
fn edit_keeps_every_byte_outside_the_edit() {
    let world = World::new();
    let edit = |before: &[u8], old: &str, new: &str| {
        changed(&world, before, "edit", json!({ "old": old, "new": new }))
    };

    assert_eq!(
        edit(b"\xef\xbb\xbfa\r\nb\r\nc", "a\nb", "x\ny\nz"),
        b"\xef\xbb\xbfx\r\ny\r\nz\r\nc"
    );
    assert_eq!(
        edit(b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "a\nB\nc\n"),
        b"a\r\nB\nc\r\nd\n"
    );
    assert_eq!(
        edit(b"\x93caf\xe9\x94\r\n\x81 a\n", "a\n", "b\n"),
        b"\x93caf\xe9\x94\r\n\x81 b\n"
    );
    assert_eq!(edit(b"a\rb\rc", "a\nb", "x\ny\nz"), b"x\ry\rz\rc");
    assert_eq!(
        edit(&utf16("a\r\né\r\n", u16::to_le_bytes), "é", "x\ny"),
        utf16("a\r\nx\r\ny\r\n", u16::to_le_bytes)
    );
}

#[test]
fn edit_keeps_the_ending_of_the_line_that_it_appends_to() {
    let after = changed(
        &World::new(),
        "a\nb\r\n",
        "edit",
        json!({ "old": "a\nb", "new": "a\nb\nc" }),
    );
    assert_eq!(String::from_utf8(after).unwrap(), "a\nb\r\nc\r\n");
}

#[test]
fn write_and_edit_replace_a_file_whole_keeping_its_mode_and_links_to_it() {
    let changes = [
        ("write", json!({ "path": "link", "content": "new\n" })),
        (
            "edit",
            json!({ "path": "link", "old": "old", "new": "new" }),
        ),
    ];
    for (tool, arguments) in changes {
        let world = World::new();
        let target = world.write("bin/tool", "old\n");
        fs::set_permissions(&target, Permissions::from_mode(0o751)).unwrap();
        symlink("bin/tool", world.work.join("link")).unwrap();
        let mut early_reader = fs::File::open(&target).unwrap();

        world.call(tool, arguments).ok();

        assert_eq!(world.read("bin/tool"), "new\n");
        assert!(world.work.join("link").is_symlink());
        assert_eq!(
            target.metadata().unwrap().permissions().mode() & 0o7777,
            0o751
        );
        assert_eq!(
            fs::read_dir(world.work.join("bin")).unwrap().count(),
            1,
            "{tool} left a file behind"
        );
        let mut seen = String::new();
        early_reader.read_to_string(&mut seen).unwrap();
        assert_eq!(seen, "old\n", "{tool} wrote in place");
    }
}

#[test]
fn a_failed_edit_helps_the_model_retry_and_changes_nothing() {
    let world = World::new();
    let before = b"// caf\xe9\n\tlet total = 1;\nx\nx\n";
    let path = world.write("code", before);
    let edit = |old: &str, new: &str| {
        world.call("edit", json!({ "path": "code", "old": old, "new": new }))
    };

    edit("    let total = 1;", "y").is("error", &["is not in code", "line 2:\n\tlet total = 1;"]);
    edit("nothing like it", "y").is("error", &["is not in code", "Read the file again"]);
    edit("x\n", "y\n").is("error", &["2 times", "lines 3, 4", "`all`"]);
    edit("", "y").is("error", &["`old` is empty"]);
    edit("total", "合計").is("error", &["not UTF-8"]);
    assert_eq!(fs::read(path).unwrap(), before);
}

#[test]
fn read_takes_a_whole_number_written_with_a_point() {
    let world = World::new();
    world.write("file", "one\ntwo\n");
    assert_eq!(
        world
            .call("read", json!({ "path": "file", "offset": 2.0 }))
            .ok(),
        "two\n"
    );
}

#[test]
fn an_edit_of_a_missing_file_names_the_remedy() {
    let edit = World::new().call("edit", json!({ "path": "missing", "old": "a", "new": "b" }));
    edit.is("error", &["missing does not exist", "`search`"]);
}

#[test]
fn edit_replaces_every_match_when_asked() {
    assert_eq!(
        changed(
            &World::new(),
            "x x\nx",
            "edit",
            json!({ "old": "x", "new": "xx", "all": true })
        ),
        b"xx xx\nxx"
    );
}

#[test]
fn search_takes_a_regex_a_glob_and_a_path_and_honours_gitignore() {
    let world = World::new();
    world.write(".gitignore", "target/\r\n*.log\r\n");
    for path in [
        ".git/config",
        ".hidden",
        "notes.md",
        "src/debug.log",
        "target/out.rs",
    ] {
        world.write(path, "needle 1\n");
    }
    world.write("src/lib.rs", "hay\r\nneedle 22\r\nneedle\r\n");
    world.write("src/binary", "\0needle 1\n");
    let search = |arguments: Value| world.call("search", arguments).ok();

    let in_source = "src/lib.rs:2:needle 22\n";
    assert_eq!(
        search(json!({ "pattern": r"needle \d+$" })),
        format!(".hidden:1:needle 1\nnotes.md:1:needle 1\n{in_source}")
    );
    assert_eq!(
        search(json!({ "pattern": r"\d", "glob": "*.rs" })),
        in_source
    );
    assert_eq!(search(json!({ "path": "src" })), "src/binary\nsrc/lib.rs\n");
    assert_eq!(search(json!({ "pattern": "thimble" })), "No matches.");
}

#[test]
fn search_shows_a_line_as_read_does() {
    let world = World::new();
    world.write("unicode", utf16("café needle\r\n", u16::to_le_bytes));
    world.write("western", b"caf\xe9 needle\n");

    let found = world.call("search", json!({ "pattern": "needle" })).ok();
    assert_eq!(
        found,
        "unicode:1:café needle\nwestern:1:caf\u{fffd} needle [not UTF-8]\n"
    );
}

#[test]
fn search_bounds_its_result() {
    let world = World::new();
    world.write("many", format!("needle{}\n", "€".repeat(500)).repeat(500));

    let found = world
        .call("search", json!({ "pattern": "needle" }))
        .is("ok", &["€ […]\n", "narrow the pattern"]);
    assert!(found.text.len() < 25_000, "{} bytes", found.text.len());
}

#[test]
fn search_explains_bad_arguments() {
    let world = World::new();
    world
        .call("search", json!({ "pattern": "main(" }))
        .is("error", &["not a valid regex", "backslash"]);
    world
        .call("search", json!({ "glob": "{a" }))
        .is("error", &["`glob` is not valid"]);
    world
        .call("search", json!({ "path": "missing" }))
        .is("error", &["cannot search missing"]);
}

#[test]
fn several_edits_land_in_order_or_not_at_all() {
    let world = World::new();
    world.write("f", "one\r\ntwo\r\ntwo\r\n");
    let edit = |edits: Value| world.call("edit", json!({ "path": "f", "edits": edits }));
    edit(json!([{ "old": "one", "new": "1" }, { "old": "two", "new": "2" }]))
        .is("error", &["Nothing was changed. Edit 2 of 2", "2 times"]);
    edit(json!([])).is("error", &["`old` and `new`"]);
    assert_eq!(world.read("f"), "one\r\ntwo\r\ntwo\r\n");
    edit(json!([{ "old": "two", "new": "2", "all": true }, { "old": "one\n2", "new": "1\n2" }]))
        .is("ok", &["in 2 places, at line 1"]);
    assert_eq!(world.read("f"), "1\r\n2\r\n2\r\n");
}
