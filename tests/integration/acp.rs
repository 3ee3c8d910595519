//! `tidecell acp`, as an editor meets it.

mod editor;

use editor::{Editor, load_params, new_params, prompt_params};

use crate::subagents::{task, team};
use crate::support::*;

const AUTH_REQUIRED: i64 = -32000;
const NOT_FOUND: i64 = -32002;
const INVALID_PARAMS: i64 = -32602;

/// One text field of each item in a list.
fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    let items = list.as_array().unwrap();
    items
        .iter()
        .map(|item| item[field].as_str().unwrap())
        .collect()
}

/// Asserts a call's status, and that what it shows holds `words`.
#[track_caller]
fn assert_ended(call: &Value, status: &str, words: &str) {
    assert_eq!(call["status"], status, "{call}");
    assert_holds(&call["content"].to_string(), &[words]);
}

/// The arguments of a `read` call that needs a grant.
fn chart_outside(world: &World) -> Value {
    let chart = world.write(world.outside.join("chart"), "six fathoms");
    json!({ "path": chart })
}

/// The arguments of a `write` call.
fn new_file(path: &str) -> Value {
    json!({ "path": path, "content": "new\n" })
}

/// A model that edits the file `notes`, in the call `mend`.
fn mending(world: &World) -> Server {
    world.write("notes", "low\nwater\n");
    let edit = json!({ "path": "notes", "old": "low", "new": "high" });
    calling(vec![("mend", "edit", edit)])
}

/// A model that, told "go", has a subagent read a file in the call `peek`.
fn delegating(id: &'static str, file: Value) -> Server {
    team(move |told| match told {
        "go" => vec![(id, "agent", task("look"))],
        "look" => vec![("peek", "read", file.clone())],
        _ => Vec::new(),
    })
}

#[test]
fn initialize_names_the_agent_and_what_it_can_do_even_with_no_model() {
    let world = World::new();
    let mut editor = Editor::start(&world, &[]);

    let agent = editor.initialize();

    assert_eq!(agent["protocolVersion"], 1);
    assert_eq!(agent["agentInfo"]["name"], "tidecell");
    assert_eq!(agent["agentInfo"]["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(each(&agent["authMethods"], "id"), ["login"]);
    let can = &agent["agentCapabilities"];
    assert_eq!(can["loadSession"], true);
    assert_eq!(can["promptCapabilities"]["image"], true);
    assert_eq!(can["promptCapabilities"]["embeddedContext"], true);
    assert!(can["sessionCapabilities"]["list"].is_object());
    assert!(can["sessionCapabilities"]["close"].is_object());
    editor.quit();
}

#[test]
fn a_prompt_sends_its_text_once_and_shows_an_edit_as_a_diff() {
    let world = World::new();
    let model = mending(&world);
    let mut editor = Editor::connect(&world, &model);
    let session = editor.open(&world.work);

    editor.prompt(&session, "Mend it.");

    assert_eq!(world.read("notes"), "high\nwater\n");
    let said = editor.said(&session);
    assert!(said.starts_with("Working.Done."), "{said}");
    assert_holds(&said, &["Changed 1 file", "M notes"]);
    let updates = editor.updates(&session);
    assert_eq!(updates[1]["content"]["text"], "Working.");
    assert_eq!(updates[2]["sessionUpdate"], "tool_call");
    assert_eq!(updates[2]["status"], "in_progress");

    let notes = world.work.join("notes");
    let call = editor.call(&session, "mend");
    assert_eq!(call["title"], "edit notes");
    assert_eq!(call["kind"], "edit");
    assert_eq!(call["status"], "completed");
    assert_eq!(call["locations"], json!([{ "path": notes, "line": 1 }]));
    let diff = json!({
        "type": "diff",
        "path": notes,
        "oldText": "low\nwater\n",
        "newText": "high\nwater\n",
    });
    assert_eq!(call["content"][0], diff);
}

#[test]
fn a_grant_for_the_session_lets_the_call_go_on_and_is_not_asked_for_again() {
    let world = World::new();
    let chart = chart_outside(&world);
    let model = in_turns(move |turn, request| match turn {
        0 => request.reply("", &[("first", "read", chart.clone())]),
        1 => request.reply("", &[("second", "read", chart.clone())]),
        _ => request.reply("Done.", &[]),
    });
    let mut editor = Editor::connect(&world, &model);
    let session = editor.open(&world.work);

    let prompt = editor.start_prompt(&session, "Read it twice.");
    let question = editor.choose("session");
    editor.assert_stops(prompt, "end_turn");

    assert_eq!(question["sessionId"], session);
    let offered = each(&question["options"], "optionId");
    assert_eq!(offered, ["session", "always", "no", "everywhere"]);
    let shown = &question["toolCall"];
    assert_eq!(shown["toolCallId"], "first");
    assert_eq!(shown["status"], "pending");
    let grant = format!("read:{}", world.outside.display());
    assert_holds(shown["title"].as_str().unwrap(), &[&grant]);
    assert_ended(&editor.call(&session, "first"), "completed", "six fathoms");
    assert_ended(&editor.call(&session, "second"), "completed", "six fathoms");
    assert_eq!(editor.questions().len(), 1);
}

#[test]
fn a_refused_grant_fails_the_call_and_the_model_is_told() {
    let world = World::new();
    let model = calling(vec![("peek", "read", chart_outside(&world))]);
    let mut editor = Editor::connect(&world, &model);
    let session = editor.open(&world.work);

    let prompt = editor.start_prompt(&session, "Read it.");
    editor.choose("no");
    editor.assert_stops(prompt, "end_turn");

    let refusal = format!("The user refused read:{}", world.outside.display());
    assert_ended(&editor.call(&session, "peek"), "failed", &refusal);
    let told = last_body(&model);
    assert_holds(&told, &[&refusal]);
    assert!(!told.contains("six fathoms"), "{told}");
}

#[test]
fn ask_mode_shows_each_change_and_makes_only_the_one_that_is_allowed() {
    let world = World::new();
    let model = in_turns(|turn, request| match turn {
        0 => request.reply("", &[("first", "write", new_file("wanted"))]),
        1 => request.reply("", &[("second", "write", new_file("unwanted"))]),
        _ => request.reply("Done.", &[]),
    });
    let mut editor = Editor::connect(&world, &model);
    let session = editor.open(&world.work);
    let mode = json!({ "sessionId": session, "modeId": "ask" });
    editor.request("session/set_mode", mode);

    let prompt = editor.start_prompt(&session, "Write both.");
    let allowed = editor.choose("once");
    let declined = editor.choose("no");
    editor.assert_stops(prompt, "end_turn");

    assert_eq!(each(&allowed["options"], "optionId"), ["once", "no"]);
    let diff = json!({ "type": "diff", "path": world.work.join("wanted"), "newText": "new\n" });
    assert_eq!(allowed["toolCall"]["content"][0], diff);
    assert_eq!(editor.call(&session, "first")["status"], "completed");
    assert_eq!(world.read("wanted"), "new\n");

    assert_eq!(declined["toolCall"]["title"], "write unwanted");
    assert_ended(&editor.call(&session, "second"), "failed", "declined");
    assert!(!world.work.join("unwanted").exists());
}

#[test]
fn a_cancelled_question_of_a_subagent_cancels_the_outer_call_though_its_id_had_a_dot() {
    let world = World::new();
    let model = delegating("functions.agent:0", chart_outside(&world));
    let mut editor = Editor::connect(&world, &model);
    let session = editor.open(&world.work);

    let prompt = editor.start_prompt(&session, "go");
    let question = editor.dismiss();
    editor.assert_stops(prompt, "end_turn");

    let shown = &question["toolCall"];
    assert_holds(shown["title"].as_str().unwrap(), &["agent-1: files asks"]);
    let inner = editor.call(&session, shown["toolCallId"].as_str().unwrap());
    assert_ended(&inner, "failed", "cancelled");
    // The agent may replace an id that not every provider would take.
    let outer = editor.call(&session, inner["_meta"]["parent"].as_str().unwrap());
    assert_eq!(outer["rawInput"], task("look"));
    assert_ended(&outer, "failed", "cancelled");
    let told = last_body(&model);
    assert_holds(&told, &["The call was cancelled."]);
    assert!(!told.contains("done with look"), "{told}");
}

#[test]
fn a_subagent_and_its_calls_have_its_name_in_their_titles() {
    let world = World::new();
    world.write("chart", "six fathoms");
    let model = delegating("scout", json!({ "path": "chart" }));
    let mut editor = Editor::connect(&world, &model);
    let session = editor.open(&world.work);

    editor.prompt(&session, "go");

    let outer = editor.call(&session, "scout");
    assert_eq!(outer["title"], "agent-1 look");
    assert_ended(&outer, "completed", "done with look");
    let inner = editor.call(&session, "scout.peek");
    assert_eq!(inner["title"], "↳ agent-1: read chart");
    assert_eq!(inner["_meta"]["parent"], "scout");
    assert_ended(&inner, "completed", "six fathoms");
    assert_eq!(editor.said(&session), "done with go");
}

#[test]
fn text_streams_while_the_model_still_replies_and_a_cancel_stops_the_model() {
    let world = World::new();
    let endless = json!({ "text": "Thinking aloud", "delay_ms": 3_600_000 });
    let model = scripted(&world, &[endless]);
    let mut editor = Editor::start(&world, &["--model", &model]);
    editor.initialize();
    let session = editor.open(&world.work);

    let prompt = editor.start_prompt(&session, "Think.");
    editor.hear(&session, "Thinking aloud");
    editor.cancel(&session);

    editor.assert_stops(prompt, "cancelled");
}

#[test]
fn a_cancel_stops_the_command_and_the_session_takes_another_prompt() {
    let world = World::new();
    let model = calling(vec![("build", "shell", slow_build())]);
    let mut editor = Editor::connect(&world, &model);
    let session = editor.open(&world.work);
    let prompt = editor.start_prompt(&session, "Build it.");
    eventually("the build begins", || world.work.join("builds").exists());

    editor.cancel(&session);
    editor.assert_stops(prompt, "cancelled");

    let call = editor.call(&session, "build");
    assert_eq!(call["kind"], "execute");
    assert_ended(&call, "failed", "cancelled");
    assert_eq!(model.requests().len(), 1);

    editor.prompt(&session, "Never mind.");
    assert_holds(&editor.said(&session), &["Done."]);
    assert_holds(&last_body(&model), &["was cancelled", "Never mind."]);
}

#[test]
fn a_load_replays_a_stored_session_before_it_answers_and_the_session_goes_on() {
    let world = World::new();
    let model = mending(&world);
    let mut earlier = Editor::connect(&world, &model);
    let session = earlier.open(&world.work);
    earlier.prompt(&session, "Mend it.");
    earlier.quit();
    let requests = model.requests().len();

    let mut editor = Editor::connect(&world, &model);
    let loaded = editor.request("session/load", load_params(&world.work, &session));

    assert_eq!(loaded["modes"]["currentModeId"], "work");
    let updates = editor.updates(&session);
    assert_eq!(updates[0]["sessionUpdate"], "user_message_chunk");
    assert_eq!(updates[0]["content"]["text"], "Mend it.");
    assert_eq!(editor.said(&session), "Working.Done.");
    let call = editor.call(&session, "mend");
    assert_eq!(call["status"], "completed");
    assert_eq!(call["content"][0]["oldText"], "low");
    assert_eq!(call["content"][0]["newText"], "high");
    assert_eq!(model.requests().len(), requests);

    editor.prompt(&session, "Go on.");
    assert_holds(&last_body(&model), &["Mend it.", "Edited notes", "Go on."]);
}

#[test]
fn a_closed_session_is_listed_for_its_folder_and_takes_no_prompt_until_it_is_loaded() {
    let world = World::new();
    let model = calling(Vec::new());
    let mut editor = Editor::connect(&world, &model);
    let here = editor.open(&world.work);
    editor.prompt(&here, "Sound the bay.");
    let elsewhere = editor.open(&world.outside);
    editor.prompt(&elsewhere, "Sound the strait.");
    // One with no prompt is not listed.
    editor.open(&world.work);

    editor.request("session/close", json!({ "sessionId": here }));

    let own = editor.request("session/list", json!({ "cwd": world.work }));
    assert_eq!(each(&own["sessions"], "sessionId"), [here.as_str()]);
    assert_eq!(own["sessions"][0]["cwd"], world.work.to_str().unwrap());
    let all = editor.request("session/list", json!({}));
    let mut titles = each(&all["sessions"], "title");
    titles.sort_unstable();
    assert_eq!(titles, ["Sound the bay.", "Sound the strait."]);

    let again = prompt_params(&here, "Again.");
    editor.assert_refuses("session/prompt", again, NOT_FOUND, "Load it first");
    editor.request("session/load", load_params(&world.work, &here));
    editor.prompt(&here, "Again.");
}

#[test]
fn the_chosen_mode_model_and_effort_hold_for_the_next_prompt() {
    let world = World::new();
    let model = calling(vec![("jot", "write", new_file("plan"))]);
    let mut editor = Editor::connect(&world, &model);
    let opened = editor.request("session/new", new_params(&world.work));
    let session = opened["sessionId"].as_str().unwrap();
    let options = &opened["configOptions"];
    assert_eq!(each(options, "id"), ["mode", "model", "effort"]);
    assert_eq!(each(options, "currentValue"), ["work", MOCK, "default"]);
    let mode = |id: &str| json!({ "sessionId": session, "modeId": id });
    let option =
        |id: &str, value: &str| json!({ "sessionId": session, "configId": id, "value": value });
    let set_mode = "session/set_mode";
    let set_option = "session/set_config_option";

    editor.request(set_mode, mode("plan"));
    editor.request(set_option, option("model", "compatible/other"));
    let chosen = editor.request(set_option, option("effort", "high"));
    editor.assert_refuses(set_mode, mode("sail"), INVALID_PARAMS, "work, ask and plan");
    let unknown = option("colour", "blue");
    editor.assert_refuses(
        set_option,
        unknown,
        INVALID_PARAMS,
        "mode, model and effort",
    );
    editor.prompt(session, "Plan it.");

    let values = each(&chosen["configOptions"], "currentValue");
    assert_eq!(values, ["plan", "compatible/other", "high"]);
    let request = model.requests()[0].json();
    assert_eq!(request["model"], "other");
    assert_eq!(request["reasoning_effort"], "high");
    assert_eq!(editor.call(session, "jot")["status"], "failed");
    assert!(!world.work.join("plan").exists());
}

#[test]
fn a_bad_request_is_an_error_that_names_its_cause_and_harms_no_session() {
    let world = World::new();
    let model = calling(Vec::new());
    let mut editor = Editor::connect(&world, &model);
    let session = editor.open(&world.work);

    let unopened = prompt_params("missing", "Go.");
    editor.assert_refuses("session/prompt", unopened, NOT_FOUND, "not open");
    let unstored = load_params(&world.work, "missing");
    editor.assert_refuses(
        "session/load",
        unstored,
        INVALID_PARAMS,
        "no session `missing`",
    );
    let nowhere = new_params(&world.root.join("nowhere"));
    editor.assert_refuses(
        "session/new",
        nowhere,
        INVALID_PARAMS,
        "nowhere is not a folder",
    );
    let blank = prompt_params(&session, " \n");
    editor.assert_refuses(
        "session/prompt",
        blank,
        INVALID_PARAMS,
        "the prompt is empty",
    );
    assert!(model.requests().is_empty());

    editor.prompt(&session, "Go.");
    assert_eq!(editor.said(&session), "Working.");
}

#[test]
fn a_session_with_no_model_asks_for_a_login() {
    let world = World::new();
    let mut editor = Editor::start(&world, &[]);
    editor.initialize();

    let params = new_params(&world.work);
    editor.assert_refuses("session/new", params, AUTH_REQUIRED, "tidecell login");
}

#[test]
fn two_sessions_work_at_once_each_in_its_own_folder_and_with_its_own_updates() {
    let world = World::new();
    let model = team(|told| match told {
        "build" => vec![("slow", "shell", slow_build())],
        "jot" => vec![("quick", "write", new_file("note"))],
        _ => Vec::new(),
    });
    let mut editor = Editor::connect(&world, &model);
    let builder = editor.open(&world.work);
    let writer = editor.open(&world.outside);
    let building = editor.start_prompt(&builder, "build");
    eventually("the build begins", || world.work.join("builds").exists());

    editor.prompt(&writer, "jot");
    world.write("go", "");
    editor.assert_stops(building, "end_turn");

    assert_ended(&editor.call(&builder, "slow"), "completed", BUILT);
    assert_eq!(editor.call(&writer, "quick")["status"], "completed");
    assert_eq!(world.read(world.outside.join("note")), "new\n");
    assert!(!world.work.join("note").exists());
    let built = editor.said(&builder);
    assert!(built.starts_with("done with build"), "{built}");
    let written = editor.said(&writer);
    assert!(written.starts_with("done with jot"), "{written}");
    assert!(!written.contains("done with build"), "{written}");
}

#[test]
fn a_hooks_time_does_not_run_while_an_edit_before_it_awaits_the_user() {
    let world = World::new();
    world.config(
        "[[hooks]]\non = 'before'\ntools = ['shell']\ncommand = 'true'\ntimeout_seconds = 3",
    );
    let model = calling(vec![
        ("run", "shell", bash("touch ran")),
        ("save", "write", new_file("n")),
    ]);
    let mut editor = Editor::connect(&world, &model);
    let session = editor.open(&world.work);
    editor.request(
        "session/set_mode",
        json!({ "sessionId": session, "modeId": "ask" }),
    );
    let prompt = editor.start_prompt(&session, "go");
    std::thread::sleep(std::time::Duration::from_secs(4));
    editor.choose("once");
    editor.choose("once");
    editor.assert_stops(prompt, "end_turn");
    assert!(world.work.join("ran").exists());
}

#[test]
fn an_embedded_blob_reaches_the_model_or_is_refused() {
    let world = World::new();
    let model = calling(vec![]);
    let mut editor = Editor::connect(&world, &model);
    let session = editor.open(&world.work);
    let with_blob = |blob: &str| {
        let resource = json!({ "uri": "attachment:///sales", "blob": blob });
        json!({ "sessionId": session, "prompt": [{ "type": "resource", "resource": resource }] })
    };
    editor.request("session/prompt", with_blob("d2FsbnV0cyw3"));
    assert_holds(&last_body(&model), &["walnuts,7"]);
    editor.assert_refuses(
        "session/prompt",
        with_blob("AAAA"),
        INVALID_PARAMS,
        "neither text",
    );
}

#[test]
fn a_bad_line_ends_no_session() {
    let mut input = b"\xff\xfe\n".to_vec();
    input.extend(format!("{}\n[{}0]\n", "x".repeat(65 << 20), "0,".repeat(600_000)).bytes());
    let params =
        json!({ "protocolVersion": 1, "clientCapabilities": { "auth": { "terminal": true } } });
    let request = json!({ "jsonrpc": "2.0", "id": 7, "method": "initialize", "params": params });
    input.extend(format!("\u{feff}{request}\r\n").bytes());
    let answers = World::new().pipe(&["acp"], input).ok().events();
    assert_eq!(
        answers
            .iter()
            .filter(|answer| answer["error"].is_object())
            .count(),
        3
    );
    let hello = answers.iter().find(|answer| answer["id"] == 7).unwrap();
    assert_eq!(
        hello["result"]["authMethods"][0]["args"],
        json!(["--login"])
    );
}

#[test]
fn compact_is_advertised_and_a_limit_is_a_reason_to_stop() {
    let world = World::new();
    let model = calling(vec![("look", "search", json!({}))]);
    let flags = [
        "--model",
        MOCK,
        "--base-url",
        &model.base_url(),
        "--max-turns",
        "1",
    ];
    let mut editor = Editor::start(&world, &flags);
    editor.initialize();
    let session = editor.open(&world.work);
    editor.prompt(&session, "/compact");
    assert_eq!(
        each(&editor.updates(&session)[0]["availableCommands"], "name"),
        ["compact", "review", "init"]
    );
    let prompt = editor.start_prompt(&session, "go");
    editor.assert_stops(prompt, "max_turn_requests");
    editor.prompt(&session, "/compact");
    assert_holds(
        &editor.said(&session),
        &["nothing to compact", "--max-turns"],
    );
    assert_holds(&last_body(&model), &["handover note"]);
}

#[test]
fn named_prompts_are_advertised_and_run_and_the_models_question_offers_its_options() {
    let world = World::new();
    world.write(".agents/commands/sail.md", "Sail to $ARGUMENTS.");
    let question = json!({ "question": "When?", "options": ["Now", "At noon"] });
    let model = calling(vec![("q", "ask", question)]);
    let mut editor = Editor::connect(&world, &model);
    let session = editor.open(&world.work);
    let prompt = editor.start_prompt(&session, "/sail Brest");
    assert_eq!(editor.choose("option-2")["toolCall"]["title"], "When?");
    editor.assert_stops(prompt, "end_turn");
    assert_holds(
        &last_body(&model),
        &["Sail to Brest.", r#""content":"At noon""#],
    );
    assert_holds(
        &json!(editor.updates(&session)).to_string(),
        &[r#""name":"sail""#],
    );
}
