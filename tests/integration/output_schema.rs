//! `run --output-schema`, and the `reason` for which a run ends.

use serde_json::json;

use crate::support::*;

const SCHEMA: &str = r#"{
  "type": "object",
  "properties": { "size": { "type": "integer" }, "day": { "type": "string", "format": "date" } },
  "required": ["size"]
}"#;
const FLAGS: [&str; 3] = ["--output-schema", "../schema.json", "How big?"];

fn with_schema(schema: impl AsRef<[u8]>) -> World {
    let world = World::new();
    world.write("../schema.json", schema);
    world
}

fn play(world: &World, replies: &[&str], flags: &[&str]) -> Ran {
    let replies: Vec<_> = replies.iter().map(|text| json!({ "text": text })).collect();
    let model = scripted(world, &replies);
    world.run(&[&["run", "--model", &model], flags].concat())
}

#[test]
fn a_misfit_is_sent_back_on_every_api() {
    for provider in PROVIDERS {
        let model = in_turns(|turn, request| match turn {
            0 => request.reply("Looking.", &[("a", "shell", bash("true"))]),
            1 => request.reply(r#"{"size": "big"}"#, &[]),
            _ => request.reply(r#"{"size": 3}"#, &[]),
        });
        let ended = ending(&ask(&with_schema(SCHEMA), provider, &model, &FLAGS).ok());
        assert_eq!(ended["answer"], r#"{"size": 3}"#);
        assert_eq!(ended["reason"], "completed");
        let requests = model.requests();
        assert_eq!(requests.len(), 3);
        assert_holds(&requests[0].body, &["JSON Schema", "integer"]);
        assert_holds(&requests[2].body, &["`size`", "is not of type"]);
        assert_each_extends_the_last(&requests);
    }
}

#[test]
fn standard_output_holds_only_the_json_as_it_was_written() {
    let json = "{\"size\": 123456789012345678901234567890, \"note\": \"``` \\\": \\u003a \u{202e}\u{7f}\"}";
    let fenced = format!("```json\r\n{json}\r\n```\r\n");
    let call_like = r#"{"name": "read", "arguments": {"path": "a"}, "size": 1}"#;
    let misfits = [
        r#"{"size": "big", "size": 3}"#,
        r#"{"size": 3, "day": "soon"}"#,
        "I do not know. It would look like:\n```\n{\"size\": 1}\n```",
    ];
    for (reply, printed) in [(json, json), (&fenced, json), (call_like, call_like)] {
        let replies = [&misfits[..], &[reply]].concat();
        let ran = play(&with_schema(SCHEMA), &replies, &FLAGS).ok();
        assert_eq!(ran.stdout, format!("{printed}\n"));
    }
}

#[test]
fn with_more_messages_only_the_last_answer_is_printed() {
    let world = with_schema(SCHEMA);
    let model = in_turns(|turn, request| request.reply(&format!(r#"{{"size": {turn}}}"#), &[]));
    let url = model.base_url();
    let args = ["run", "--model", MOCK, "--base-url", &url, "--inputs", "-"];
    let mut run = world.spawn(&[&args[..], &FLAGS].concat());
    eventually("the model has been asked", || model.requests().len() == 1);
    run.send(json!({ "type": "message", "text": "And now?" }));
    assert_eq!(run.finish().ok().stdout, "{\"size\": 1}\n");
}

#[test]
fn an_answer_that_never_fits_fails_the_run_and_prints_nothing() {
    let world = with_schema(SCHEMA);
    let model = in_turns(|_, request| request.reply("It is big.", &[]));
    let ran = ask(&world, MOCK, &model, &FLAGS).fails(1, &["does not fit"]);
    let ended = ending(&ran);
    assert_eq!(ended["reason"], "output_schema");
    assert_eq!(ended["answer"], json!(null));
    assert_eq!(model.requests().len(), 4);
    let ran = play(&world, &["No."; 4], &FLAGS).fails(1, &["not JSON"]);
    assert_eq!(ran.stdout, "");
}

#[test]
fn a_run_that_fails_after_a_fitting_answer_prints_nothing() {
    let world = with_schema(SCHEMA);
    world.config("[[hooks]]\non = 'stop'\ncommand = 'false'");
    let ran = play(&world, &[r#"{"size": 3}"#; 6], &FLAGS).fails(1, &["stop hook"]);
    assert_eq!(ran.stdout, "");
}

#[test]
fn a_resumed_answer_is_checked_too() {
    let world = with_schema(SCHEMA);
    let replies = ["It is 3.", r#"{"size": 3}"#];
    assert_eq!(
        play(&world, &replies, &["How big?"]).ok().stdout,
        "It is 3.\n"
    );
    let ran = world.run(&["run", "--continue", FLAGS[0], FLAGS[1]]).ok();
    assert_eq!(ran.stdout, "{\"size\": 3}\n");
}

#[test]
fn a_schema_is_read_as_editors_save_it() {
    let crlf = format!("\u{feff}\r\n{}\r\n", SCHEMA.replace('\n', "\r\n"));
    let utf16: Vec<_> = crlf.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [crlf.as_bytes(), &utf16] {
        let ran = play(&with_schema(file), &["{}", r#"{"size": 3}"#], &FLAGS).ok();
        assert_eq!(ran.stdout, "{\"size\": 3}\n");
    }
}

#[test]
fn a_bad_schema_is_refused_before_any_request() {
    let model = calling(Vec::new());
    let remote = json!({ "$ref": format!("{}/schema.json", model.origin) }).to_string();
    let large = json!({ "const": "x".repeat(200_000) }).to_string();
    for (schema, said) in [
        ("", "is not JSON"),
        (r#"{"size": 3}"#, "asks for nothing"),
        (r#"{"type": "number!"}"#, "not a valid JSON Schema"),
        (&remote, "not a valid JSON Schema"),
        (&large, "over 128 KiB"),
    ] {
        ask(&with_schema(schema), MOCK, &model, &FLAGS).fails(2, &[said]);
    }
    ask(&World::new(), MOCK, &model, &FLAGS).fails(2, &["cannot read ../schema.json"]);
    assert!(model.requests().is_empty());
}

#[test]
fn each_ending_has_its_reason() {
    let world = World::new();
    world.config("[models.\"compatible/mock\"]\nprices = { input = 1000.0, output = 1.0 }");
    let busy = Server::new(|request| request.reply("", &[("a", "shell", bash("true"))]));
    let refusing = Server::new(|_| Answer::new(401, "no"));
    world.write("../stop", r#"{"type": "stop"}"#);
    for (model, flags, reason, code) in [
        (&busy, &["--max-turns", "2"], "max_turns", 1),
        (&busy, &["--max-cost", "0.5"], "max_cost", 1),
        (&refusing, &["--max-turns", "9"], "error", 1),
        (&busy, &["--inputs", "../stop"], "cancelled", 0),
    ] {
        let ran = ask(&world, MOCK, model, &[&flags[..], &["Go"]].concat());
        assert_eq!(ending(&ran)["reason"], reason);
        assert_eq!(ran.code, Some(code));
    }
}
