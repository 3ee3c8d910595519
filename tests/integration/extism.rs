//! The functions that an Extism plugin imports. `tests/toolchains.sh` has plugins built on its PDK.

use crate::support::*;

/// With the tool `it_go`, whose function has this body and then succeeds.
fn with_function(body: &str) -> World {
    let import = |name: &str, kind: &str| {
        format!(r#"(import "extism:host/env" "{name}" (func ${name} {kind}))"#)
    };
    let imports = [
        import("alloc", "(param i64) (result i64)"),
        import("free", "(param i64)"),
        import("length", "(param i64) (result i64)"),
        import("input_offset", "(result i64)"),
        import("store_u64", "(param i64 i64)"),
        import("output_set", "(param i64 i64)"),
        import("error_set", "(param i64)"),
        import("config_get", "(param i64) (result i64)"),
        import("var_get", "(param i64) (result i64)"),
        import("var_set", "(param i64 i64)"),
        import("http_request", "(param i64 i64) (result i64)"),
    ];
    let module = format!(
        r#"(module {} (func $give (param i64) (call $output_set (local.get 0) (call $length (local.get 0))))
            (func (export "go") (result i32) {body} (i32.const 0)))"#,
        imports.concat()
    );
    let world = World::new();
    world.write("it.wasm", wat::parse_str(module).unwrap());
    world.run(&["plugin", "install", "it.wasm", "--yes"]).ok();
    world
}

fn go(world: &World, input: impl ToString) -> Finished {
    world.call("it_go", json!({ "input": input.to_string() }))
}

#[test]
fn its_output_is_the_result_and_its_error_a_failure() {
    assert_eq!(
        go(&with_function("(call $give (call $input_offset))"), "é").ok(),
        "é"
    );
    go(
        &with_function("(call $error_set (call $input_offset))"),
        "why",
    )
    .is("error", &["why"]);
    go(&with_function("(return (i32.const 3))"), "").is("error", &["status 3"]);
}

#[test]
fn its_blocks_count_as_its_memory_and_have_bounds() {
    let block = "(call $alloc (i64.const 3000000))";
    for (body, status) in [
        (format!("(call $free {block})"), "ok"),
        (format!("(drop {block})"), "error"),
    ] {
        let world = with_function(&body.repeat(3));
        world.config("[plugins.it]\nlimits = { memory_mb = 4 }");
        go(&world, "").is(status, &[]);
    }
    go(&with_function("(drop (call $alloc (i64.const -1)))"), "").is("error", &["memory_mb"]);
    let overrun = "(call $store_u64 (call $alloc (i64.const 7)) (i64.const 0))";
    go(&with_function(overrun), "").is("error", &["outside the blocks"]);
}

#[test]
fn its_config_holds_settings_and_only_the_stand_ins_of_secrets() {
    let mut world = with_function("(call $give (call $config_get (call $input_offset)))");
    world.set("API_KEY", "real-0123456789");
    assert_eq!(go(&world, "api-key").text, "");
    world
        .run(&["plugin", "grant", "it", "secret:API_KEY@example.com"])
        .ok();
    world.config("[plugins.it]\nsettings = { region = 'north' }");
    assert_eq!(go(&world, "region").ok(), "north");
    let stand_in = go(&world, "api-key").ok();
    assert!(
        !stand_in.is_empty() && !stand_in.contains("real-"),
        "{stand_in}"
    );

    let failing =
        with_function("(drop (call $config_get (call $input_offset))) (return (i32.const 1))");
    go(&failing, "token").is("error", &["settings that it does not have: token"]);
}

#[test]
fn its_variables_outlive_a_call() {
    let world = with_function(
        "(call $give (call $var_get (call $input_offset))) (call $var_set (call $input_offset) (call $input_offset))",
    );
    world
        .call_with(&["--read-only"], "it_go", json!({ "input": "key" }))
        .is("ok", &[]);
    assert_eq!(go(&world, "key").text, "");
    assert_eq!(go(&world, "key").ok(), "key");
}

#[test]
fn each_request_and_redirect_needs_its_grant() {
    let elsewhere = Server::new(|request| {
        Answer::new(200, format!("{:?}", request.headers.get("authorization")))
    });
    let target = elsewhere.origin.clone();
    let first = Server::new(move |_| Answer::new(302, "").header("location", &target));
    let world =
        with_function("(call $give (call $http_request (call $input_offset) (i64.const 0)))");
    let request =
        json!({ "url": first.origin, "method": null, "headers": { "Authorization": "mine" } });
    for server in [&first, &elsewhere] {
        go(&world, &request).is("denied", &[&server.origin]);
        assert!(server.requests().is_empty());
        world
            .run(&["plugin", "grant", "it", &format!("net:{}", server.origin)])
            .ok();
    }
    assert_eq!(go(&world, &request).ok(), "None");
}
