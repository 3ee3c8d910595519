//! Denials that are put to a user, through the library.

use tidecell::{Answer, InputKind};

use super::*;

/// Arguments for `read`, of a file in a folder of its own that is not granted.
fn forbidden(rig: &Rig, folder: &str) -> Value {
    json!({ "path": rig.world.write(rig.world.outside.join(folder).join("chart"), "deep") })
}

fn asking() -> CallOptions {
    CallOptions::default().ask(true)
}

#[tokio::test]
async fn one_answer_lets_every_call_that_lacked_the_grant_go_on() {
    let rig = Rig::new();
    let toolbox = rig.toolbox();
    let chart = forbidden(&rig, "one");
    let calls = [
        ("a", "read", chart.clone()),
        ("c", "relay", relayed("read", chart.clone())),
        (
            "other",
            "relay_reads",
            relayed("read", forbidden(&rig, "two")),
        ),
    ];
    let (calls, mut events) = batch(&toolbox, asking(), &calls);
    events.until("call.asking", "a").await;
    assert_eq!(events.until("call.asking", "c.1").await["parent"], "c");

    calls.answer("a", Answer::Session);
    for call in ["a", "c"] {
        assert_eq!(events.result(call).await, ("ok".into(), "deep".into()));
    }
    assert_eq!(events.until("call.answered", "a").await["allowed"], true);
    assert_eq!(toolbox.call("read", chart).await.text(), "deep");
    assert!(!rig.world.state.join("config.toml").exists());

    events.until("call.asking", "other.1").await;
    calls.cancel("other");
    assert_eq!(events.result("other").await.0, "cancelled");
}

#[tokio::test]
async fn a_refused_grant_is_not_asked_for_again_and_a_user_who_left_is_not_asked() {
    let rig = Rig::new();
    let calls = [
        ("a", "read", forbidden(&rig, "one")),
        ("held", "read", forbidden(&rig, "two")),
    ];
    let (batch, mut events) = batch(&rig.toolbox(), asking(), &calls);
    events.until("call.asking", "a").await;
    batch.answer("a", Answer::No);
    assert_holds(&events.result("a").await.1, &["The user refused"]);

    batch.start(Call::new("again", "read", calls[0].2.to_string()));
    assert_eq!(events.result("again").await.0, "denied");
    events.until("call.asking", "held").await;
    batch.stop_asking();
    assert_eq!(events.result("held").await.0, "denied");
}

#[tokio::test]
async fn an_agents_answer_is_an_input_and_always_stores_the_grant() {
    let rig = Rig::new();
    let read = |id: &str| json!({ "calls": [{ "id": id, "tool": "read", "arguments": forbidden(&rig, "one") }] });
    let provider = rig.script(&[read("a"), read("b"), json!({ "text": "Done." })]);
    let (agent, events) = Agent::builder(&rig.toolbox(), provider)
        .interactive(true)
        .prompt("Go.")
        .start()
        .unwrap();
    let mut events = Reader(events, Vec::new());
    let grant = events.until("call.asking", "a").await["grant"].clone();

    agent.send(InputKind::answer("a", Answer::Always));
    assert_eq!(events.result("b").await.1, "deep");
    assert_eq!(
        rig.world.read(rig.world.state.join("config.toml")),
        format!("[projects.{:?}]\nallow = [{grant}]\n", rig.world.work)
    );
}

#[test]
fn answers_that_come_together_are_all_stored() {
    let rig = Rig::new();
    let home = &Home::at(&rig.world.state);
    std::thread::scope(|scope| {
        for number in 0..16 {
            scope.spawn(move || {
                Config::save_grant(home, &format!("read:/{number}").parse().unwrap()).unwrap()
            });
        }
    });
    assert_eq!(
        rig.world.read(home.config_file()).matches("read:").count(),
        16
    );
}

#[tokio::test]
async fn a_question_shows_the_real_change_and_nothing_that_the_call_could_not_read() {
    let rig = Rig::new();
    rig.world.config("hide = ['*.pem']");
    rig.world.write("real", "precious\n");
    rig.world.write("key.pem", "dummy\n");
    rig.world.write("../outside/own", "dummy\n");
    rig.world.write(".env", "API_KEY=dummy9f8e7d6c5b4a\n");
    std::os::unix::fs::symlink("real", rig.world.work.join("soft")).unwrap();
    let toolbox = rig.toolbox().with_mode(tidecell::Mode::Ask).unwrap();
    let mut shown = Vec::new();
    for path in ["soft", ".env", "key.pem", "../outside/own"] {
        let (calls, mut events) = batch(
            &toolbox,
            asking(),
            &[("a", "write", json!({ "path": path, "content": "" }))],
        );
        shown.push(events.until("call.asking", "a").await["change"].take());
        calls.answer("a", Answer::No);
    }
    assert_eq!(shown[0]["path"], json!(rig.world.work.join("real")));
    assert_eq!(shown[0]["hunks"][0]["lines"], json!(["-precious\n"]));
    assert_holds(&shown[1].to_string(), &["-API_KEY=tidecell-hidden-"]);
    assert_eq!(shown[2..], [Value::Null, Value::Null]);
}

#[tokio::test]
async fn a_grant_that_cannot_be_stored_holds_for_the_session_and_the_user_is_told() {
    let rig = Rig::new();
    let toolbox = rig.toolbox();
    let chart = forbidden(&rig, "one");
    rig.world.config("allow = 1");
    let (calls, mut events) = batch(&toolbox, asking(), &[("a", "read", chart.clone())]);
    events.until("call.asking", "a").await;
    calls.answer("a", Answer::Everywhere);
    assert_holds(
        &events.until("error", "").await.to_string(),
        &["for this session only", "not a list"],
    );
    assert_eq!(toolbox.call("read", chart).await.text(), "deep");
}

#[tokio::test]
async fn a_held_call_does_not_time_out_and_a_held_write_lands() {
    let rig = Rig::new();
    rig.world.config("[limits]\nedit_timeout_seconds = 3");
    let path = rig.world.outside.join("new");
    let (calls, mut events) = batch(
        &rig.toolbox(),
        asking(),
        &[("a", "write", json!({ "path": path, "content": "a" }))],
    );
    events.until("call.asking", "a").await;
    tokio::time::sleep(std::time::Duration::from_secs(4)).await;
    calls.answer("a", Answer::Session);
    assert_eq!(
        (events.result("a").await.0, rig.world.read(path)),
        ("ok".into(), "a".into())
    );
}

#[tokio::test]
async fn an_answer_reaches_a_call_that_began_with_earlier_tools() {
    let rig = Rig::new();
    let toolbox = rig.toolbox();
    let (calls, mut events) = batch(&toolbox, asking(), &[("a", "read", forbidden(&rig, "one"))]);
    events.until("call.asking", "a").await;
    calls.use_tools(&toolbox.with_mode(tidecell::Mode::Plan).unwrap());
    calls.answer("a", Answer::Session);
    assert_eq!(events.result("a").await, ("ok".into(), "deep".into()));
}
