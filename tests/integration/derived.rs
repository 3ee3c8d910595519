//! Components and commands that know nothing of Tidecell.

mod others;

use crate::support::*;

fn with_kinds() -> World {
    let world = World::new();
    world.run(&["plugin", "install", KINDS]).ok();
    world
}

fn with_wat(file: &str, text: &str) -> World {
    let world = World::new();
    world.write(file, wat::parse_str(text).unwrap());
    world.run(&["plugin", "install", file, "--yes"]).ok();
    world
}

/// The arguments of `same`, with the fields of `changes` replaced.
fn everything(changes: Value) -> Value {
    let mut value = json!({
        "yes": true,
        "small": [u8::MAX, i8::MIN, u16::MAX, i16::MIN, u32::MAX],
        "big": u64::MAX,
        "low": i64::MIN,
        "ratio": 0.1,
        "letter": "🌊",
        "bytes": "AP8=",
        "colours": ["sky_blue", "red"],
        "style": ["strike_through"],
        "figure": { "dot": { "x_at": -1, "y_at": 2 } },
        "outcome": { "err": "no" },
        "bare": { "ok": null },
    });
    value
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    json!({ "value": value })
}

#[test]
fn each_function_is_a_tool_unless_it_needs_a_resource() {
    let plugin = with_kinds()
        .run(&["plugin", "show", "kinds", "--json"])
        .ok()
        .events()
        .remove(0);
    let tools = plugin["manifest"]["tools"].as_array().unwrap();
    let names: Vec<_> = tools
        .iter()
        .map(|tool| tool["name"].as_str().unwrap())
        .collect();
    assert_eq!(names, ["add_up", "greet", "setting", "same"]);
    assert!(tools.iter().all(|tool| tool["effect"] == "acts"));
    assert_eq!(tools[0]["input_schema"]["required"], json!(["left"]));
    assert!(
        plugin["manifest"]["skipped"]
            .to_string()
            .contains("peek: it needs a resource"),
        "{plugin}"
    );
}

#[test]
fn every_kind_of_value_comes_back_as_it_went() {
    let world = with_kinds();
    for changes in [
        json!({}),
        json!({ "maybe": { "some": null }, "figure": { "nothing": null }, "bytes": "", "style": [] }),
        json!({ "maybe": { "some": 7 }, "figure": { "wide_circle": 1.5 }, "outcome": { "ok": 0 } }),
    ] {
        let arguments = everything(changes);
        let finished = world.call("kinds_same", arguments.clone());
        assert_eq!(
            finished.event["structured"], arguments["value"],
            "{finished:#?}"
        );
        assert_eq!(finished.ok().parse::<Value>().unwrap(), arguments["value"]);
    }
}

#[test]
fn a_string_is_plain_text_and_an_err_is_a_failure() {
    let world = with_kinds();
    assert_eq!(
        world.call("kinds_greet", json!({ "name": "\"you\"" })).ok(),
        "Hello, \"you\""
    );
    assert_eq!(
        world
            .call("kinds_add_up", json!({ "left": u64::MAX - 1 }))
            .ok(),
        u64::MAX.to_string()
    );
    assert_eq!(
        world
            .call("kinds_add_up", json!({ "left": u64::MAX }))
            .is("error", &[])
            .text,
        "too large"
    );
}

#[test]
fn a_wrong_argument_is_named() {
    let world = with_kinds();
    world
        .call("kinds_add_up", json!({}))
        .is("error", &["\"left\" is a required"]);
    world
        .call("kinds_add_up", json!({ "left": -1 }))
        .is("error", &["`left`"]);
    world
        .call("kinds_add_up", json!({ "left": 1, "other": 1 }))
        .is("error", &["'other'"]);
    for (changes, field) in [
        (json!({ "small": [256, 0, 0, 0, 0] }), "`value.small.0`"),
        (json!({ "letter": "ab" }), "`value.letter`"),
        (json!({ "bytes": "!" }), "`value.bytes`"),
        (json!({ "colours": ["green"] }), "`value.colours.0`"),
    ] {
        world
            .call("kinds_same", everything(changes))
            .is("error", &[field]);
    }
}

#[test]
fn a_mistake_inside_a_variant_names_its_field() {
    let arguments = everything(json!({ "figure": { "dot": { "x_at": "1", "y_at": 2 } } }));
    with_kinds()
        .call("kinds_same", arguments)
        .is("error", &["`value.figure.dot.x_at`"]);
}

#[test]
fn a_null_for_an_option_leaves_other_nulls_alone() {
    let finished = with_kinds().call("kinds_same", everything(json!({ "maybe": null })));
    assert_eq!(
        finished.event["structured"],
        everything(json!({}))["value"],
        "{finished:#?}"
    );
}

#[test]
fn wasi_config_holds_only_the_granted_variables() {
    let mut world = with_kinds();
    world.set("COLOUR", "teal");
    assert_eq!(
        world.call("kinds_setting", json!({ "key": "COLOUR" })).ok(),
        "null"
    );
    world.run(&["plugin", "grant", "kinds", "env:COLOUR"]).ok();
    assert_eq!(
        world.call("kinds_setting", json!({ "key": "COLOUR" })).ok(),
        "\"teal\""
    );
}

#[test]
fn doc_comments_stand_in_for_a_manifest() {
    let world = with_wat("sides.wasm", include_str!("derived/sides.wat"));
    let plugin = world
        .run(&["plugin", "show", "sides", "--json"])
        .ok()
        .events()
        .remove(0);
    assert_eq!(plugin["manifest"]["description"], "Counts.");
    assert_eq!(plugin["grants"], json!(["read:."]));
    let tools = plugin["manifest"]["tools"].as_array().unwrap();
    assert_eq!(
        tools
            .iter()
            .map(|tool| json!([tool["description"], tool["effect"]]))
            .collect::<Value>(),
        json!([
            ["Gives one.", "reads"],
            ["Picks the left.", "acts"],
            ["right pick", "acts"]
        ])
    );
}

#[test]
fn functions_of_one_name_take_their_interfaces_names() {
    let world = with_wat("sides.wasm", include_str!("derived/sides.wat"));
    assert_eq!(world.call("sides_left_pick", json!({})).ok(), "1");
    assert_eq!(world.call("sides_right_pick", json!({})).ok(), "2");
}

#[test]
fn a_preview_1_command_takes_arguments_and_input() {
    let world = with_wat("cat.v2.wasm", include_str!("derived/command.wat"));
    let arguments = json!({ "args": ["--flag", "é"], "stdin": "input" });
    assert_eq!(
        world.call("cat_v2_run", arguments).ok(),
        "cat_v2 --flag é input"
    );
    world
        .call("cat_v2_run", json!({ "args": ["printed"] }))
        .is("error", &["printed", "no input", "exited"]);
}
