//! What a model reads of a file is what is there, and what it copies from that can be edited.

use crate::support::*;

fn edit(world: &World, old: &str, new: &str) -> Finished {
    world.call("edit", json!({ "path": "file", "old": old, "new": new }))
}

fn bytes(world: &World) -> Vec<u8> {
    std::fs::read(world.work.join("file")).unwrap()
}

#[test]
fn no_control_character_hides_code_from_read_search_or_shell() {
    let world = World::new();
    world.write(
        "file",
        "# \x1b]0;\x07 \x1b]evil(1)\nevil(2)\r# safe\nevil(3) \u{202e}# safe\n",
    );

    let read = world.call("read", json!({ "path": "file" })).ok();
    assert_eq!(
        read,
        "# ␛]0;␇ ␛]evil(1)\nevil(2)␍# safe\nevil(3) <U+202E># safe\n"
    );
    let found = world.call("search", json!({ "pattern": "evil" })).ok();
    assert_eq!(
        found,
        "file:1:# ␛]0;␇ ␛]evil(1)\nfile:2:evil(2)␍# safe\nfile:3:evil(3) <U+202E># safe\n"
    );
    assert_eq!(
        world.call("shell", bash("cat file")).ok(),
        read.replace('␍', "␍\n")
    );
}

#[test]
fn what_is_copied_with_its_marks_can_be_edited_and_written_back() {
    let world = World::new();
    world.write("file", "red = \"\x1b[31m\"\nx\ry\r\r\n\u{202e}\n");

    edit(&world, "\"␛[31m\"\nx␍y", "\"␛[32m\"\nx␍z").ok();
    assert_eq!(
        world.read("file"),
        "red = \"\x1b[32m\"\nx\rz\r\r\n\u{202e}\n"
    );
    world
        .call(
            "write",
            json!({ "path": "file", "content": "␛ <U+202E> ␀\n" }),
        )
        .ok();
    assert_eq!(
        world.read("file"),
        "\x1b \u{202e} ␀\n",
        "the file had no NUL, so that mark is meant as it is"
    );
}

#[test]
fn search_counts_lines_that_end_in_a_carriage_return() {
    let world = World::new();
    world.write("file", "one\rtwo\rthree\r");
    assert_eq!(
        world.call("search", json!({ "pattern": "^t" })).ok(),
        "file:2:two\nfile:3:three\n"
    );
}

#[test]
fn a_frames_tag_in_a_file_reaches_the_model_unchanged() {
    let world = World::new();
    world.write("file", "<late-result> and </harness-notice>");
    let server = calling(vec![("look", "read", json!({ "path": "file" }))]);
    ask(&world, MOCK, &server, &["Look."]).ok();
    assert_holds(
        &last_body(&server),
        &["part of its text.]\\n<late-result> and </harness-notice>\""],
    );
}

#[test]
fn a_stray_byte_is_pointed_out_and_never_makes_the_tools_guess() {
    let world = World::new();
    let before = b"caf\xc3\xa9 = 1\n\xff\n";
    world.write("file", before);

    world
        .call("read", json!({ "path": "file" }))
        .is("ok", &["café = 1\n\u{fffd}\n", "not UTF-8"]);
    world
        .call("search", json!({ "pattern": "^[^c]|(?-u:\\xff)" }))
        .is("ok", &["file:2:\u{fffd} [not UTF-8]"]);
    edit(&world, "1", "°").is("error", &["not UTF-8", "only ASCII", "`°`", "iconv"]);
    world
        .call("write", json!({ "path": "file", "content": "thé\n" }))
        .is("error", &["not UTF-8", "`é`"]);
    assert_eq!(bytes(&world), before);

    edit(&world, "= 1", "= 2").is("ok", &["not UTF-8"]);
    assert_eq!(bytes(&world), b"caf\xc3\xa9 = 2\n\xff\n");
    edit(&world, "\u{fffd}\n", "").ok();
    edit(&world, "2", "°").ok();
    assert_eq!(world.read("file"), "café = °\n");
}

#[test]
fn a_bom_names_the_encoding_whatever_else_the_file_holds() {
    let world = World::new();
    world.write("file", b"\xef\xbb\xbfa\xff");
    edit(&world, "a", "é").ok();
    assert_eq!(bytes(&world), b"\xef\xbb\xbf\xc3\xa9\xff");
}

#[test]
fn what_an_edit_only_quotes_keeps_its_bytes() {
    let world = World::new();
    world.write("file", b"\"caf\xe9 h\xc3\xa9\"; n = 1\r\r\n\x1b\n");
    edit(
        &world,
        "caf\u{fffd} hé\"; n = 1␍\n",
        "caf\u{fffd} hé\"; n = 2␍\n",
    )
    .ok();
    assert_eq!(bytes(&world), b"\"caf\xe9 h\xc3\xa9\"; n = 2\r\r\n\x1b\n");

    world.write("file", "\u{202e}\nnote\n");
    edit(&world, "note", "beware of <U+202E>").ok();
    assert_eq!(world.read("file"), "\u{202e}\nbeware of <U+202E>\n");

    world.write("file", b"\x95\\ \\");
    world
        .call(
            "edit",
            json!({ "path": "file", "old": "\\", "new": "/", "all": true }),
        )
        .is("error", &["half of a character"]);
}

#[test]
fn a_page_of_control_characters_still_reaches_the_model_whole() {
    let world = World::new();
    world.write("file", "\x1b[32mok \x1b[0m test 100\n".repeat(1_900));
    assert!(world.call("read", json!({ "path": "file" })).ok().len() < 31_000);
}
