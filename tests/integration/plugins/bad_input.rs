//! What cannot be installed is refused in the user's terms, and changes nothing.

use super::guest::{DEMO, Guest};
use super::{SECOND, digest, install, stored, with_demo};
use crate::support::*;

#[track_caller]
fn assert_refused(world: &World, args: &[&str], words: &[&str]) {
    let before = stored(world);
    let ran = world
        .run(&[&["plugin", "install", "--yes"], args].concat())
        .fails(1, words);
    assert!(
        ran.stderr.lines().count() == 1 && !ran.stderr.contains('\x1b'),
        "{ran:#?}"
    );
    assert_eq!(stored(world), before);
}

/// Each file comes as a new version of an installed plugin.
#[track_caller]
fn assert_each_refused<const N: usize>(cases: [(Vec<u8>, &str); N]) {
    let world = with_demo();
    for (bytes, said) in cases {
        world.write("demo.wasm", bytes);
        assert_refused(&world, &["demo.wasm"], &[said]);
    }
}

fn wasm(text: &str) -> Vec<u8> {
    wat::parse_str(text).unwrap()
}

#[test]
fn a_file_that_is_not_whole_webassembly() {
    let whole = DEMO.wasm();
    assert_each_refused([
        (Vec::new(), "not a WebAssembly file"),
        (b"<html>".to_vec(), "not a WebAssembly file"),
        (whole[..6].to_vec(), "cut short"),
        (whole[..whole.len() - 1].to_vec(), "cut short"),
        (
            wasm(r#"(module (func (export "_start") i32.const 1))"#),
            "not valid WebAssembly",
        ),
        (
            wasm("(component (core module (func i32.const 1)))"),
            "not valid WebAssembly",
        ),
    ]);
}

#[test]
fn a_file_that_holds_no_tool() {
    let package =
        r#"(component (type $t (component (export "a:b/c" (instance)))) (export "c" (type $t)))"#;
    assert_each_refused([
        (wasm(package), "WIT package"),
        (wasm("(component)"), "no function that could be a tool"),
        (
            Guest { tools: &[], ..DEMO }.wasm(),
            "no function that could be a tool",
        ),
        (wasm("(module)"), "no `_start`"),
    ]);
}

#[test]
fn an_unknown_import_or_version() {
    let importing = |name: &str| {
        wasm(&format!(
            r#"(component (import "{name}" (instance (export "run" (func)))))"#
        ))
    };
    assert_each_refused([
        (
            importing("acme:db/query@1.0.0"),
            "imports `acme:db/query@1.0.0`, which this host does not provide",
        ),
        (importing("wasi:cli/environment@0.9.0"), "offers WASI 0.2"),
        (importing("tidecell:tool/later@1.9.0"), "newer Tidecell"),
        (
            wasm(r#"(module (import "env" "log" (global i32)) (func (export "_start")))"#),
            "`env.log`",
        ),
        (
            Guest {
                contract: "2.0.0",
                ..DEMO
            }
            .wasm(),
            "tidecell:tool@2.0.0",
        ),
    ]);
}

#[test]
fn a_describe_that_hangs_or_crashes() {
    assert_each_refused([
        (
            Guest {
                prelude: "(loop br 0)",
                ..DEMO
            }
            .wasm(),
            "`describe` did not end",
        ),
        (
            Guest {
                prelude: "unreachable",
                ..DEMO
            }
            .wasm(),
            "`describe` failed",
        ),
        (
            Guest {
                prelude: "(return (i32.const -4))",
                ..DEMO
            }
            .wasm(),
            "`describe` failed",
        ),
    ]);
}

#[test]
fn an_invalid_schema() {
    let with = |schema: &str| Guest { schema, ..DEMO }.wasm();
    assert_each_refused([
        (with("{"), "schema of `say` is not JSON"),
        (with(r#"{"type":"string"}"#), "schema of `say` is not valid"),
        (
            with(r#"{"type":"object","required":7}"#),
            "schema of `say` is not valid",
        ),
    ]);
}

#[test]
fn a_schema_cannot_make_the_host_fetch() {
    let server = Server::new(|_| Answer::new(200, "{}"));
    let schema =
        json!({ "type": "object", "$ref": format!("{}/schema.json", server.origin) }).to_string();
    assert_each_refused([(
        Guest {
            schema: &schema,
            ..DEMO
        }
        .wasm(),
        "schema of `say` is not valid",
    )]);
    assert!(server.requests().is_empty());
}

#[test]
fn a_hostile_name() {
    assert_each_refused([
        (
            Guest {
                name: "../escape",
                ..DEMO
            }
            .wasm(),
            "cannot be the name of a plugin",
        ),
        (
            Guest { name: "", ..DEMO }.wasm(),
            "cannot be the name of a plugin",
        ),
        (
            Guest {
                name: "a\x1b[2J",
                ..DEMO
            }
            .wasm(),
            "cannot be the name of a plugin",
        ),
        (
            Guest {
                tools: &["a\nb"],
                ..DEMO
            }
            .wasm(),
            "cannot be the name of a tool",
        ),
        (
            Guest {
                tools: &["a-b", "a_b"],
                ..DEMO
            }
            .wasm(),
            "two tools named",
        ),
        (
            Guest {
                tools: &[&"x".repeat(60)],
                ..DEMO
            }
            .wasm(),
            "too long",
        ),
    ]);
}

#[test]
fn a_need_that_cannot_be_granted() {
    assert_each_refused([
        (
            Guest {
                needs: &["root"],
                ..DEMO
            }
            .wasm(),
            "`root` is not a grant",
        ),
        (
            Guest {
                needs: &["read:\x1b[2J"],
                ..DEMO
            }
            .wasm(),
            "control character",
        ),
        (
            Guest {
                needs: &["write:/"],
                ..DEMO
            }
            .wasm(),
            "the whole file system",
        ),
    ]);
}

#[test]
fn a_wrong_digest() {
    let world = with_demo();
    world.write("demo.wasm", SECOND.wasm());
    assert_refused(
        &world,
        &["demo.wasm", "--sha256", &digest(DEMO)],
        &[&digest(DEMO), &digest(SECOND)],
    );
    world
        .run(&["plugin", "install", "demo.wasm", "--sha256", "abc"])
        .fails(2, &["64 hexadecimal digits"]);
}

#[test]
fn a_source_that_cannot_be_fetched() {
    let world = with_demo();
    world.config("[host]\ncomponent_mb = 1");
    let oversized = vec![0_u8; (1 << 20) + 1];
    world.write("large.wasm", &oversized);
    let server = Server::new(move |request| match &*request.path {
        "/large" => Answer::new(200, oversized.clone()),
        "/loop" => Answer::new(302, "").header("location", "/loop"),
        "/insecure" => {
            Answer::new(302, "").header("location", &format!("ftp://{}/", request.headers["host"]))
        }
        _ => Answer::new(404, ""),
    });
    let url = |path: &str| format!("{}{path}", server.origin);
    for (source, said) in [
        ("missing.wasm".to_owned(), "check the path"),
        (".".to_owned(), "give the .wasm file"),
        ("large.wasm".to_owned(), "component_mb = 1"),
        (url("/large"), "component_mb = 1"),
        (url("/missing"), "404"),
        (url("/loop"), "redirects over"),
        (url("/insecure"), "not HTTPS"),
        (server.origin.replace("http", "ftp"), "https://"),
    ] {
        assert_refused(&world, &[&source], &[said]);
    }
}

#[test]
fn a_plugins_text_cannot_steer_the_terminal() {
    let world = World::new();
    let text = "before\x1b]0;title\x07\x1b[2J\u{9b}2J\rafter";
    let schema =
        json!({ "type": "object", "properties": { text: { "type": "string" } } }).to_string();
    let guest = Guest {
        version: text,
        description: text,
        schema: &schema,
        ..DEMO
    };
    for ran in [
        install(&world, "demo.wasm", guest, &[]),
        world.run(&["plugin", "list"]),
        world.run(&["plugin", "show", "demo"]),
        world.run(&["tools"]),
        world.run(&["call", "demo_say"]),
    ] {
        let Ran { stdout, stderr, .. } = ran.ok();
        let shown = stdout + &stderr;
        assert!(
            shown.contains("after") && !shown.contains(|c: char| c.is_control() && c != '\n'),
            "{shown:?}"
        );
    }
}
