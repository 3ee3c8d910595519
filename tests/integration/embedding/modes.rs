//! Consent in `ask` mode, and toolboxes that are built again, through the library.

use std::time::Duration;

use tidecell::{Answer, InputKind, Mode};

use super::*;

#[tokio::test]
async fn a_calls_time_stands_still_while_the_user_is_asked_about_one_below_it() {
    let rig = Rig::new();
    let builder = rig.builder().limit(Limit::TimeoutSeconds, 2.0);
    let toolbox = builder.build().unwrap().with_mode(Mode::Ask).unwrap();
    let arguments = relayed("relay", relayed("plain", json!({})));
    let options = CallOptions::default().ask(true);
    let (calls, mut events) = batch(&toolbox, options, &[("a.b", "relay", arguments)]);
    for call in ["a.b", "a.b.1"] {
        events.until("call.asking", call).await;
        calls.answer(call, Answer::Once);
    }

    let asking = events.until("call.asking", "a.b.1.1").await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    calls.answer("a.b.1.1", Answer::Once);

    assert_eq!(asking["ancestry"], json!(["a.b", "a.b.1"]));
    assert_eq!(events.result("a.b").await.0, "ok");
}

#[tokio::test]
async fn any_interactive_agent_asks_for_consent() {
    let rig = Rig::new();
    let toolbox = rig.toolbox().with_mode(Mode::Ask).unwrap();
    let call = json!({ "id": "a", "tool": "plain", "arguments": {} });
    let provider = rig.script(&[json!({ "calls": [call] }), json!({ "text": "Done." })]);
    let builder = Agent::builder(&toolbox, provider).interactive(true);
    let (agent, events) = builder.prompt("Go.").start_async().await.unwrap();
    let mut events = Reader(events, Vec::new());

    events.until("call.asking", "a").await;
    agent.send(InputKind::answer("a", Answer::Once));

    assert_eq!(events.result("a").await.0, "ok");
}

#[tokio::test]
async fn a_change_of_mode_keeps_a_sessions_grants_and_a_reload_drops_them() {
    let rig = Rig::new();
    let grant = "env:HARBOUR".parse().unwrap();
    let toolbox = rig.toolbox();
    toolbox.allow("harbour", &grant).unwrap();
    let grants_of = async |toolbox: &Toolbox| {
        let call = toolbox.call("plain", json!({})).await.structured.unwrap();
        call["grants"].clone()
    };

    let planning = toolbox.with_mode(Mode::Plan).unwrap();
    let working = planning.with_mode(Mode::Work).unwrap();
    assert_eq!(grants_of(&working).await, json!(["env:HARBOUR"]));

    let reloaded = working.reload().unwrap();
    assert_eq!(grants_of(&reloaded).await, json!([]));
    assert_eq!(reloaded.given_grants(), []);
}

#[tokio::test]
async fn a_sources_tool_takes_the_place_of_a_built_in_one_of_its_name() {
    struct Own;

    #[async_trait]
    impl ToolSource for Own {
        fn tools(&self) -> Vec<Tool> {
            let tool = |name| Tool::new(name, "Mine.", json!({ "type": "object" }), Effect::Reads);
            vec![tool("edit"), tool("agent")]
        }

        async fn run(&self, _: &ResolvedCall, _: &CallContext) -> Result<Outcome> {
            Ok(Outcome::saying(Status::Ok, "mine"))
        }
    }

    let rig = Rig::new();
    let toolbox = rig.builder().source("own", Arc::new(Own)).build().unwrap();

    let patch = toolbox.call("apply_patch", json!({})).await;
    assert_holds(&patch.text(), &["There is no tool `apply_patch`"]);
    for name in ["edit", "agent"] {
        assert_eq!(toolbox.call(name, json!({})).await.text(), "mine");
        assert_eq!(toolbox.tools().filter(|tool| tool.name == name).count(), 1);
    }
}
