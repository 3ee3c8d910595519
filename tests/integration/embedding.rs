//! A tool source, a provider and a user, all written with the public API alone.

mod approval;
mod modes;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tidecell::{
    Agent, Block, Call, CallContext, CallOptions, Calls, Config, Content, Effect, Event, EventKind,
    Events, Home, Limit, Message, Model, Outcome, Part, Provider, ProviderError, Request,
    ResolvedCall, Response, Result, Status, TextStream, Tool, ToolSource, Toolbox, ToolboxBuilder,
    async_trait,
};
use tokio::sync::Semaphore;

use crate::support::{PATIENCE, Value, World, assert_holds, eventually, json, scripted};

struct Harbour {
    /// `hold` ends when it gets a permit.
    gate: Semaphore,
    /// How many of the tasks that `hold` leaves behind have seen their call end.
    ended: Arc<AtomicUsize>,
}

#[async_trait]
impl ToolSource for Harbour {
    fn tools(&self) -> Vec<Tool> {
        let text = json!({ "type": "object", "properties": { "text": { "type": "string" } } });
        let effects = [
            ("say", Effect::Reads),
            ("plain", Effect::Acts),
            ("panic", Effect::Acts),
            ("hold", Effect::Acts),
            ("hold_edits", Effect::Edits),
            ("hold_reads", Effect::Reads),
            ("relay", Effect::Acts),
            ("relay_edits", Effect::Edits),
            ("relay_reads", Effect::Reads),
            ("recurse", Effect::Acts),
        ];
        effects
            .map(|(name, effect)| Tool::new(name, "For tests.", text.clone(), effect))
            .into()
    }

    async fn run(&self, call: &ResolvedCall, context: &CallContext) -> Result<Outcome> {
        let arguments = &call.arguments;
        match call.tool.split('_').next().unwrap() {
            "say" => {
                let text = arguments["text"].as_str().unwrap_or_default();
                context.progress(text, None)?;
                context.output(text)?;
                Ok(Outcome::saying(Status::Ok, text))
            }
            "plain" => Ok(Outcome::json(serde_json::to_value(call)?)),
            "hold" => {
                let cancelled = context.cancelled();
                let ended = self.ended.clone();
                tokio::spawn(async move {
                    cancelled.await;
                    ended.fetch_add(1, SeqCst);
                });
                context.output("holding")?;
                self.gate.acquire().await?.forget();
                Ok(Outcome::saying(Status::Ok, "released"))
            }
            "relay" => Ok(context
                .call(
                    arguments["tool"].as_str().unwrap(),
                    arguments["arguments"].clone(),
                )
                .await),
            "recurse" => Ok(context.call("recurse", json!({})).await),
            _ => panic!("as the test asked"),
        }
    }
}

struct Rig {
    world: World,
    harbour: Arc<Harbour>,
}

impl Rig {
    fn new() -> Self {
        Self {
            world: World::new(),
            harbour: Arc::new(Harbour {
                gate: Semaphore::new(0),
                ended: Arc::default(),
            }),
        }
    }

    fn builder(&self) -> ToolboxBuilder {
        let home = Home::at(&self.world.state);
        Toolbox::builder(&home, &Config::load(&home).unwrap(), &self.world.work)
            .source("harbour", self.harbour.clone())
    }

    fn toolbox(&self) -> Toolbox {
        self.builder().build().unwrap()
    }

    fn script(&self, replies: &[Value]) -> Arc<dyn Provider> {
        Config::default()
            .provider(&scripted(&self.world, replies), None)
            .unwrap()
    }
}

/// Reads events as their JSON, and keeps them.
struct Reader(Events, Vec<Value>);

impl Reader {
    async fn until(&mut self, kind: &str, call: &str) -> Value {
        let is_wanted = |event: &&Value| {
            event["type"] == kind && event["call"].as_str().unwrap_or_default() == call
        };
        while !self.1.iter().any(|event| is_wanted(&event)) {
            let event: Option<Event> = tokio::time::timeout(PATIENCE, self.0.next()).await.unwrap();
            self.1.push(json!(
                event.unwrap_or_else(|| panic!("no {kind} of {call} in {:#?}", self.1))
            ));
        }
        self.1.iter().find(is_wanted).unwrap().clone()
    }

    async fn result(&mut self, call: &str) -> (String, String) {
        let event = self.until("call.finished", call).await;
        (
            event["status"].as_str().unwrap().into(),
            event["content"][0]["text"].as_str().unwrap().into(),
        )
    }

    async fn seq(&mut self, kind: &str, call: &str) -> u64 {
        self.until(kind, call).await["seq"].as_u64().unwrap()
    }
}

fn batch(
    toolbox: &Toolbox,
    options: CallOptions,
    calls: &[(&str, &str, Value)],
) -> (Calls, Reader) {
    let (batch, events) = toolbox.calls(options);
    calls.iter().for_each(|(id, tool, arguments)| {
        batch.start(Call::new(*id, *tool, arguments.to_string()))
    });
    (batch, Reader(events, Vec::new()))
}

fn relayed(tool: &str, arguments: Value) -> Value {
    json!({ "tool": tool, "arguments": arguments })
}

#[tokio::test]
async fn an_agent_calls_a_source_whose_nested_call_stays_out_of_the_conversation() {
    let rig = Rig::new();
    rig.world.write("tides", "six");
    let call = json!({ "id": "a", "tool": "relay", "arguments": relayed("read", json!({ "path": "tides" })) });
    let provider = rig.script(&[json!({ "calls": [call] }), json!({ "text": "Done." })]);
    let (agent, events) = Agent::builder(&rig.toolbox(), provider)
        .prompt("Go.")
        .start_async()
        .await
        .unwrap();
    agent.close();

    let mut events = Reader(events, Vec::new());
    assert_eq!(
        events.until("session.finished", "").await["answer"],
        "Done."
    );
    assert_eq!(events.result("a").await, ("ok".into(), "six".into()));
    assert_eq!(events.until("call.started", "a.1").await["parent"], "a");
    assert_eq!(events.until("call.finished", "a.1").await["parent"], "a");
    let log = rig.world.read(
        rig.world
            .state
            .join(format!("sessions/{}/log.jsonl", agent.session())),
    );
    assert!(!log.contains("a.1"), "{log}");
}

#[tokio::test]
async fn a_source_is_ordered_with_every_caller_of_its_workspace() {
    let rig = Rig::new();
    let (_first, mut edit) = batch(
        &rig.toolbox(),
        CallOptions::default(),
        &[("edit", "hold_edits", json!({}))],
    );
    edit.until("call.output", "edit").await;
    let calls = [
        ("behind", "say", json!({ "text": "x" })),
        ("job", "job", json!({ "call": "behind" })),
    ];
    let (_second, mut other) = batch(&rig.toolbox(), CallOptions::default(), &calls);
    assert_eq!(other.result("job").await.1, "[behind: queued]\n");

    rig.harbour.gate.add_permits(1);
    assert_eq!(other.result("behind").await.1, "x");
    assert!(!edit.0.is_empty(), "the edit's result came first");
}

#[tokio::test]
async fn a_nested_call_runs_in_its_parents_place_in_line() {
    let rig = Rig::new();
    let write = |content: &str| json!({ "path": "f", "content": content });
    let calls = [
        ("first", "relay_edits", relayed("write", write("nested"))),
        (
            "second",
            "relay_reads",
            relayed("read", json!({ "path": "f" })),
        ),
        ("third", "write", write("last")),
    ];
    let (_calls, mut events) = batch(&rig.toolbox(), CallOptions::default(), &calls);
    assert_eq!(events.result("second").await.1, "nested");
    assert!(
        events.seq("call.finished", "second").await < events.seq("call.started", "third").await
    );
}

#[tokio::test]
async fn a_cancel_or_a_timeout_reaches_the_nested_call_and_what_it_spawned() {
    let rig = Rig::new();
    let calls = [("a", "relay", relayed("hold", json!({})))];
    let (calls, mut events) = batch(&rig.toolbox(), CallOptions::default(), &calls);
    events.until("call.output", "a.1").await;
    calls.cancel("a");
    assert_eq!(
        [events.result("a").await.0, events.result("a.1").await.0],
        ["cancelled"; 2]
    );
    assert!(events.seq("call.finished", "a.1").await < events.seq("call.finished", "a").await);

    let hasty = rig
        .builder()
        .limit(Limit::TimeoutSeconds, 0.05)
        .build()
        .unwrap();
    assert_eq!(hasty.call("hold", json!({})).await.status, Status::Timeout);
    eventually("both have seen their end", || {
        rig.harbour.ended.load(SeqCst) == 2
    });
}

#[tokio::test]
async fn a_source_is_scrubbed_in_every_event() {
    let rig = Rig::new();
    let secret = std::env::var("PATH").unwrap();
    let toolbox = rig
        .builder()
        .allow("secret:PATH@example.com".parse().unwrap())
        .build()
        .unwrap();
    let (_calls, mut events) = batch(
        &toolbox,
        CallOptions::default(),
        &[("a", "say", json!({ "text": secret }))],
    );
    assert_eq!(events.result("a").await.1, "tidecell-stand-in-PATH-0");
    assert_eq!(
        events.until("call.output", "a").await["text"],
        "tidecell-stand-in-PATH-0"
    );
    assert_eq!(
        events.until("call.progress", "a").await["message"],
        "tidecell-stand-in-PATH-0"
    );
}

#[tokio::test]
async fn what_a_source_changes_by_itself_is_undone() {
    struct Tidy;

    #[async_trait]
    impl ToolSource for Tidy {
        fn tools(&self) -> Vec<Tool> {
            vec![Tool::new(
                "tidy",
                "Removes a file.",
                json!({ "type": "object" }),
                Effect::Acts,
            )]
        }

        async fn run(&self, _: &ResolvedCall, context: &CallContext) -> Result<Outcome> {
            std::fs::remove_file(context.workspace().join("tides"))?;
            Ok(Outcome::json(json!("done")))
        }
    }

    let rig = Rig::new();
    rig.world.write("tides", "six");
    let home = Home::at(&rig.world.state);
    let toolbox = Toolbox::builder(&home, &Config::default(), &rig.world.work)
        .source("tidy", Arc::new(Tidy))
        .build();
    let provider = rig.script(&[
        json!({ "calls": [{ "id": "a", "tool": "tidy", "arguments": {} }] }),
        json!({ "text": "Done." }),
    ]);
    let (agent, events) = Agent::builder(&toolbox.unwrap(), provider)
        .prompt("Go.")
        .start()
        .unwrap();
    agent.close();
    Reader(events, Vec::new())
        .until("session.finished", "")
        .await;
    assert!(!rig.world.work.join("tides").exists());
    tidecell::Sessions::new(&home)
        .undo(agent.session(), None, false)
        .unwrap();
    assert_eq!(rig.world.read("tides"), "six");
}

#[tokio::test]
async fn only_the_result_that_a_model_gets_is_cut() {
    let rig = Rig::new();
    let long = "tide\n".repeat(20_000);
    let call =
        json!({ "id": "a", "tool": "relay", "arguments": relayed("say", json!({ "text": long })) });
    let provider = rig.script(&[json!({ "calls": [call] }), json!({ "text": "Done." })]);
    let (_agent, events) = Agent::builder(&rig.toolbox(), provider)
        .prompt("Go.")
        .start()
        .unwrap();
    let mut events = Reader(events, Vec::new());
    assert_eq!(events.result("a.1").await.1, long);
    assert_holds(&events.result("a").await.1, &["bytes left out"]);
}

#[tokio::test]
async fn a_call_is_plain_data_with_its_grants_and_limits() {
    let rig = Rig::new();
    rig.world.config(
        "[plugins.harbour]\nallow = [\"net:example.com\"]\nlimits = { timeout_seconds = 7 }",
    );
    let toolbox = rig.toolbox();
    let json = toolbox
        .call("plain", json!({ "text": "x" }))
        .await
        .structured
        .unwrap();
    let call: ResolvedCall = serde_json::from_value(json).unwrap();
    assert_eq!(
        (&*call.plugin, &call.arguments, call.sha256),
        ("harbour", &json!({ "text": "x" }), None)
    );
    assert_eq!(
        (call.grants, call.limits.get(Limit::TimeoutSeconds)),
        (vec!["net:example.com".parse().unwrap()], 7.0)
    );
    assert_eq!(toolbox.warnings(), [""; 0]);
}

#[tokio::test]
async fn what_may_not_run_fails_with_its_reason() {
    let rig = Rig::new();
    let toolbox = rig
        .builder()
        .disable("search")
        .read_only(true)
        .build()
        .unwrap();
    let cases = [
        ("say", json!({ "text": 1 }), "Invalid arguments"),
        ("panic", json!({}), "host's own code failed"),
        (
            "relay",
            relayed("search", json!({})),
            "There is no tool `search`",
        ),
        (
            "relay_reads",
            relayed("hold", json!({})),
            "only reads cannot call hold",
        ),
        ("hold_edits", json!({}), "--read-only"),
        ("recurse", json!({}), "at most 16 deep"),
    ];
    for (tool, arguments, why) in cases {
        let outcome = toolbox.call(tool, arguments).await;
        assert_eq!(outcome.status, Status::Error);
        assert_holds(&outcome.text(), &[why]);
    }
    let twice = rig.builder().source("other", rig.harbour.clone()).build();
    assert_holds(
        &twice.err().unwrap().to_string(),
        &["two tools named `say`"],
    );
}

#[tokio::test]
async fn after_a_crash_a_read_that_nothing_enforced_does_not_run_again() {
    let rig = Rig::new();
    let replies = [
        json!({ "calls": [{ "id": "a", "tool": "hold_reads", "arguments": {} }] }),
        json!({ "text": "Done." }),
    ];
    let (agent, events) = Agent::builder(&rig.toolbox(), rig.script(&replies))
        .prompt("Go.")
        .start()
        .unwrap();
    Reader(events, Vec::new()).until("call.output", "a").await;
    let crashed = tidecell::Sessions::new(&Home::at(&rig.world.state))
        .fork(agent.session())
        .unwrap();

    let (_agent, events) = Agent::builder(&rig.toolbox(), rig.script(&replies))
        .resume(crashed)
        .start()
        .unwrap();
    assert_eq!(
        Reader(events, Vec::new()).result("a").await.0,
        "interrupted"
    );
}

/// Repeats the last result, and panics if there is none.
struct Parrot;

#[async_trait]
impl Provider for Parrot {
    fn model(&self) -> Model {
        Model::new("test/parrot")
    }

    async fn respond(&self, request: &Request, _: &TextStream) -> Result<Response, ProviderError> {
        let Some(Message::User(blocks)) = request.messages().next_back() else {
            panic!("no message")
        };
        let [Block::Result { content, .. }] = &blocks[..] else {
            panic!("as the test asked")
        };
        Ok(Response::new(vec![Part::text(format!(
            "{} {}",
            request.system(),
            Content::join(content)
        ))]))
    }
}

#[tokio::test]
async fn a_provider_answers_a_request_of_ones_own() {
    let result = Message::User(vec![Block::result(
        "a",
        Status::Ok,
        vec![Content::text("tide")],
    )]);
    let request =
        Request::new("High", Vec::new(), vec![result]).with_effort(Some(tidecell::Effort::Low));
    assert_eq!(request.effort(), Some(tidecell::Effort::Low));
    let response = Parrot.respond(&request, &TextStream::new(|_| {})).await;
    assert_eq!(Part::join(&response.unwrap().parts), "High tide");
}

#[tokio::test]
async fn a_provider_that_panics_fails_the_run_and_the_run_says_so() {
    let rig = Rig::new();
    let (_agent, mut events) = Agent::builder(&rig.toolbox(), Arc::new(Parrot))
        .prompt("Go.")
        .start()
        .unwrap();
    let mut last = None;
    while let Some(event) = events.next().await {
        last = Some(event.kind);
    }
    assert!(
        matches!(
            last,
            Some(EventKind::SessionFinished {
                status: Status::Error,
                ..
            })
        ),
        "{last:?}"
    );
}
