//! Files as other people build them.

use super::with_wat;
use crate::support::*;

/// A command that prints `bytes`, after `more` of the module.
fn printing(bytes: &[u8], more: &str) -> String {
    let data: String = bytes.iter().map(|byte| format!("\\{byte:02x}")).collect();
    format!(
        r#"(module (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32))) {more}
          (memory (export "memory") 1) (data (i32.const 16) "{data}")
          (func (export "_start") (i32.store (i32.const 0) (i32.const 16)) (i32.store (i32.const 4) (i32.const {}))
            (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))"#,
        bytes.len()
    )
}

fn install(world: &World, text: &str, flags: &[&str]) -> Ran {
    world.write("it.wasm", wat::parse_str(text).unwrap());
    world.run(&[&["plugin", "install", "it.wasm", "--yes"], flags].concat())
}

fn kept_file(text: &str) -> &str {
    text.rsplit_once("kept in ")
        .unwrap()
        .1
        .trim_end_matches(']')
}

#[test]
fn a_printed_image_reaches_the_model_even_after_a_warning() {
    for warning in ["", "Warning: no fonts\n"] {
        let world = with_wat(
            "it.wasm",
            &printing(&[warning.as_bytes(), &picture()].concat(), ""),
        );
        let model = calling(vec![("a", "it_run", json!({}))]);
        let text = ask(&world, MOCK, &model, &["--blocking", "Draw"])
            .ok()
            .finished("a")
            .ok();
        assert_holds(
            &last_body(&model),
            &["data:image/png;base64,iVBOR", warning.trim()],
        );
        assert_eq!(std::fs::read(kept_file(&text)).unwrap(), picture());
    }
}

#[test]
fn other_bytes_arrive_whole_in_a_file_that_the_tools_can_read() {
    for bytes in [&b"PK\x03\x04\0\xff\r\n"[..], b"caf\xe9"] {
        let world = with_wat("it.wasm", &printing(bytes, ""));
        let text = world.call("it_run", json!({})).ok();
        world
            .call(
                "shell",
                bash(format!("cp {0} copy && ! echo >{0}", kept_file(&text))),
            )
            .ok();
        assert_eq!(std::fs::read(world.work.join("copy")).unwrap(), bytes);
    }
}

#[test]
fn unknown_imports_are_named_and_trap() {
    let world = World::new();
    let import = r#"(import "env" "log" (func $log (param i64) (result f32)))"#;
    assert_holds(
        &install(&world, &printing(b"hi", import), &[]).ok().stdout,
        &["stubbed to trap", "env.log"],
    );
    assert_eq!(world.call("it_run", json!({})).ok(), "hi");
    install(
        &world,
        &printing(b"", import).replace(
            "(drop (call $write",
            "(drop (call $log (i64.const 0))) (drop (call $write",
        ),
        &[],
    )
    .ok();
    world
        .call("it_run", json!({}))
        .is("error", &["`env.log`, which Tidecell lacks"]);
}

#[test]
fn a_library_is_refused_and_a_program_with_exports_is_not() {
    let world = World::new();
    let export = r#"(func (export "render") (param i32))"#;
    let empty_main =
        format!(r#"(module (memory (export "memory") 1) (func (export "_start")) {export})"#);
    install(&world, &empty_main, &[]).fails(1, &["it is a library"]);
    install(&world, &printing(b"hi", export), &[]).ok();
}

#[test]
fn exceptions_and_gc_need_their_grants_at_install_and_at_each_call() {
    let throws = "(tag $tag) (func (block $caught (try_table (catch $tag $caught) (throw $tag))))";
    let collects =
        "(type $pair (struct (field i32))) (global (ref $pair) (struct.new $pair (i32.const 1)))";
    for (code, grant, other) in [
        (throws, "wasm:exceptions", "wasm:gc"),
        (collects, "wasm:gc", "wasm:exceptions"),
    ] {
        let world = World::new();
        let module = printing(b"hi", code);
        install(&world, &module, &["--allow", other]).fails(1, &[&format!("--allow {grant}")]);
        install(&world, &module, &["--allow", grant]).ok();
        world.run(&["plugin", "update", "it"]).ok();
        assert_eq!(world.call("it_run", json!({})).ok(), "hi");
        world.run(&["plugin", "revoke", "it", grant]).ok();
        world.call("it_run", json!({})).is("denied", &[grant]);
    }
}

#[test]
fn a_feature_that_cannot_run_is_named_with_its_remedy() {
    let world = World::new();
    for (text, words) in [
        (
            printing(b"", "(func try catch_all end)"),
            ["legacy exception", "wasm-opt"],
        ),
        (printing(b"", "(func atomic.fence)"), ["threads", "without"]),
        (printing(b"", "(table i64 1 funcref)"), ["64-bit", "wasm32"]),
        (
            r#"(component (import "a" (func async)))"#.into(),
            ["WASI 0.3", "wasip2"],
        ),
        (
            r#"(component (import "wasi:cli/exit@0.3.0" (instance (export "exit" (func)))))"#
                .into(),
            ["WASI 0.3", "wasip2"],
        ),
    ] {
        install(&world, &text, &[]).fails(1, &words);
    }
}

#[test]
fn a_programs_exit_status_reaches_the_caller() {
    for status in [1, 42, 200] {
        let exit = r#"(import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))"#;
        let program = printing(b"so far", exit).replace(
            "(i32.const 8)))))",
            &format!("(i32.const 8))) (call $exit (i32.const {status}))))"),
        );
        with_wat("it.wasm", &program)
            .call("it_run", json!({}))
            .is("error", &["so far", &format!("status {status}.")]);
    }
}

/// Go's runtime does so.
#[test]
fn a_program_may_take_all_of_its_memory_for_its_own() {
    let print = "(drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))";
    let clear = "(drop (memory.grow (i32.const 8))) (memory.fill (i32.const 32) (i32.const 0) \
                 (i32.sub (i32.shl (memory.size) (i32.const 16)) (i32.const 32)))";
    let program = printing(b"ok", "").replace(print, &format!("{print} {clear} {print}"));
    assert_eq!(
        with_wat("it.wasm", &program).call("it_run", json!({})).ok(),
        "okok"
    );
}

#[test]
fn a_pointer_out_of_its_memory_ends_only_the_call() {
    let program = printing(b"hi", "").replace(
        "(i32.const 0) (i32.const 16))",
        "(i32.const 0) (i32.const -2))",
    );
    with_wat("it.wasm", &program)
        .call("it_run", json!({}))
        .is("error", &["crashed"]);
}
