//! What a plugin says of its tools in `extra`, and what their schemas may cost.

use crate::plugins::guest::{DEMO, Guest};
use crate::support::*;

fn install(world: &World, guest: Guest, flags: &[&str]) -> Ran {
    world.write("demo.wasm", guest.wasm());
    world.run(&[&["plugin", "install", "demo.wasm"], flags].concat())
}

fn offered(world: &World, flags: &[&str]) -> Option<Value> {
    let tools = world
        .run(&[&["tools", "--json"], flags].concat())
        .ok()
        .events()
        .remove(0);
    tools
        .as_array()
        .unwrap()
        .iter()
        .find(|tool| tool["name"] == "demo_say")
        .cloned()
}

#[test]
fn a_higher_limit_is_a_need_and_a_lower_one_just_holds() {
    let world = World::new();
    let extra = r#"{"limits": {"memory_mb": 2000, "result_mb": 0.000001, "later": 1}, "skips_queue": true}"#;
    install(&world, Guest { extra, ..DEMO }, &[]).fails(1, &["limit:memory_mb=2000"]);
    install(&world, Guest { extra, ..DEMO }, &["--yes"]).ok();

    let plugin = world
        .run(&["plugin", "show", "--json", "demo"])
        .ok()
        .events()
        .remove(0);
    assert_eq!(plugin["grants"], json!(["limit:memory_mb=2000"]));
    world
        .call("demo_say", json!({}))
        .is("error", &["result_mb = 0.000001"]);
    world.config("[plugins.demo.limits]\nresult_mb = 1");
    world.call("demo_say", json!({})).ok();
}

#[test]
fn a_tool_is_offered_only_with_what_it_says_that_it_needs() {
    let world = World::new();
    install(
        &world,
        Guest {
            extra: r#"{"offered_with": "net", "show": "later"}"#,
            ..DEMO
        },
        &[],
    )
    .ok();
    assert_eq!(offered(&world, &[]), None);
    assert_eq!(
        offered(&world, &["--allow", "demo=net:example.com"]).unwrap()["traits"]["show"],
        "output"
    );
}

#[test]
fn a_slow_fetch_holds_up_no_write_and_no_command() {
    let world = World::new();
    let gate = world.work.join("ran");
    let server = Server::new(move |_| {
        eventually("the command has run", || gate.exists());
        Answer::new(200, "at last")
    });
    let calls = [
        ("slow", "fetch", json!({ "url": server.origin })),
        ("write", "write", json!({ "path": "a", "content": "x" })),
        ("command", "shell", bash("cp a ran")),
    ];
    let grant = format!("net:{}", server.origin);
    assert_eq!(
        world
            .batch(&["--allow", &grant, "--allow", "read:."], &calls)
            .ok()
            .finished("slow")
            .ok(),
        "at last"
    );
}

#[test]
fn arguments_whose_check_would_multiply_are_refused_and_honest_recursion_is_not() {
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!({ "a": inner }));
    let branch = |target: &str| json!({ "properties": { "a": { "$ref": target } } });
    let doubling = [
        json!({ "type": "object", "allOf": [branch("#"), branch("#")] }),
        json!({ "type": "object", "$anchor": "top", "anyOf": [branch("#top"), branch("#top")] }),
        json!({ "type": "object", "$ref": "#/$defs/a%20b", "$defs": { "a b": { "oneOf": [branch("#"), branch("#")] } } }),
    ];
    for schema in doubling {
        let world = World::new();
        install(
            &world,
            Guest {
                schema: &schema.to_string(),
                ..DEMO
            },
            &[],
        )
        .ok();
        world
            .call("demo_say", nested(60))
            .is("error", &["would take too long"]);
        let padded = json!({ "a": nested(21), "padding": "x".repeat(4 << 20) });
        world
            .call("demo_say", padded)
            .is("error", &["would take too long"]);
        world
            .call("demo_say", nested(3))
            .is("error", &["Invalid arguments"]);
    }

    let world = World::new();
    let tree = json!({ "type": "object", "properties": { "a": { "anyOf": [{ "$ref": "#" }, { "type": "integer" }] } } });
    install(
        &world,
        Guest {
            schema: &tree.to_string(),
            ..DEMO
        },
        &[],
    )
    .ok();
    world.call("demo_say", nested(100)).ok();

    let cases: Vec<_> = (0..30).map(|number| json!({ "const": number })).collect();
    let flat = json!({ "type": "object", "properties": { "a": { "items": { "oneOf": cases } } } });
    install(
        &world,
        Guest {
            schema: &flat.to_string(),
            ..DEMO
        },
        &["--yes"],
    )
    .ok();
    world.call("demo_say", json!({ "a": vec![7; 4_000] })).ok();
}
