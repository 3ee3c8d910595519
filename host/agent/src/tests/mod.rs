//! The coordinator on a virtual clock. Every test also answers to the [`Ledger`]'s invariants.

mod clearing_rules;
mod context_rules;
mod coordinator_rules;
mod ledger;
mod modes;
mod ordering;
mod simulation;
mod summary_rules;
mod wake_rules;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tidecell_core::event::{
    Answer, Block, Call, Content, Denial, Effect, EventKind, Input, InputKind, Message, Model,
    Outcome, Part, Prefix, Prices, ProviderError, Request, Response, Status, Time, Tool, Usage,
};
use tidecell_core::prompts::prompt;

use self::ledger::{Ledger, through_json};
use super::context::notice;
use super::coordinator::waking::HEARTBEAT;
use super::wake::{MAX_WAIT, MIN_WAIT};
use super::{Action, ClearingRules, Coordinator, Setup, Stimulus};

const TASK: &str = "Fix the failing test.";
/// The clock's smallest step.
const INSTANT: Duration = Duration::from_millis(1);

fn prefix(model: &str, native_async: bool) -> Arc<Prefix> {
    let tool = |name: &str, effect| Tool::new(name, "", json!({}), effect);
    let tools = vec![
        tool("read", Effect::Reads),
        tool("edit", Effect::Edits),
        tool("shell", Effect::Acts),
    ];
    Arc::new(Prefix {
        model: model.into(),
        system: "Be brief.".into(),
        tools,
        native_async,
        has_wait: true,
        facts: None,
    })
}

fn setup() -> Setup {
    Setup {
        has_stop_hooks: false,
        answer_format: None,
        is_subagent: false,
        lost_work: Vec::new(),
        session: "session".into(),
        prefix: prefix("first", false),
        renew_prefix: false,
        model: Model::new("first"),
        effort: None,
        blocking: false,
        waits_out_limits: false,
        interactive: false,
        mode: tidecell_core::event::Mode::Work,
        max_turns: None,
        max_cost: None,
        clearing: Some(ClearingRules {
            repeatable: ["read".into()].into(),
            has_job: true,
            edits: ["edit".into()].into(),
            kept: ["skill".into()].into(),
        }),
        quick_tools: [
            ("read".into(), Effect::Reads),
            ("edit".into(), Effect::Edits),
        ]
        .into(),
        skill_tools: ["skill".into()].into(),
        last_response: None,
    }
}

fn message(id: &str, text: &str) -> Input {
    Input::new(id, InputKind::message(text))
}

fn call(tool: &str, id: &str) -> Part {
    Part::Call(Call::new(id, tool, "{}"))
}

fn reasoning() -> Part {
    Part::replay(json!({ "signature": "opaque" }))
}

fn using(input: u64, parts: Vec<Part>) -> Response {
    Response {
        usage: Usage {
            input,
            ..Usage::default()
        },
        ..Response::new(parts)
    }
}

fn done(id: &str) -> Outcome {
    Outcome::saying(Status::Ok, format!("{id} is done"))
}

fn denied(grant: &str) -> Outcome {
    let denial = Denial::new("files", Some(grant.into()), "not granted".into());
    Outcome {
        denials: vec![denial],
        ..Outcome::saying(Status::Denied, "Denied.")
    }
}

fn words(text: &str) -> Block {
    Block::Text { text: text.into() }
}

fn result_saying(id: &str, status: Status, text: &str) -> Block {
    Block::Result {
        call: id.into(),
        status: Some(status),
        content: vec![Content::text(text)],
    }
}

fn result(id: &str) -> Block {
    result_saying(id, Status::Ok, &done(id).text())
}

fn wait_over(id: &str) -> Block {
    result_saying(id, Status::Ok, &prompt!("wait-over"))
}

fn still_running(id: &str, calls: &str) -> Block {
    result_saying(id, Status::Ok, &prompt!("wait-running", calls = calls))
}

fn text_of(block: &Block) -> String {
    match block {
        Block::Text { text } => text.clone(),
        Block::Attached { content }
        | Block::Result { content, .. }
        | Block::Late { content, .. }
        | Block::Update { content, .. } => Content::join(content),
    }
}

fn placeholder(id: &str) -> Block {
    Block::Result {
        call: id.into(),
        status: None,
        content: vec![Content::text(prompt!("placeholder", call = id))],
    }
}

fn late(tool: &str, id: &str) -> Block {
    let text = done(id).text();
    let framed = prompt!(
        "late-result",
        call = id,
        tool = tool,
        subject = "",
        status = "ok",
        mark = "",
        text = text
    );
    Block::Late {
        call: id.into(),
        content: vec![Content::text(framed)],
    }
}

/// Stands in for the runtime. Calls start as soon as they are handed over.
struct Rig {
    coordinator: Coordinator,
    setup: Setup,
    now: Time,
    ledger: Ledger,
    events: Vec<EventKind>,
    requests: Vec<Request>,
    in_flight: bool,
    /// The request for a summary that is in flight.
    summary: Option<Request>,
    started: Vec<String>,
    cancelled: Vec<String>,
    answers: Vec<(String, Answer)>,
    has_user: bool,
    finished: Option<Status>,
}

impl Rig {
    /// A new session whose request for [`TASK`] is in flight, and whose inputs are open.
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn with(adjust: impl FnOnce(&mut Setup)) -> Self {
        let mut setup = setup();
        adjust(&mut setup);
        Self::begin(
            setup,
            Ledger::default(),
            Time::default(),
            vec![message("task", TASK)],
        )
    }

    /// Another process, which knows only the log.
    fn resume(&self, inputs: Vec<Input>) -> Self {
        Self::begin(self.setup.clone(), self.ledger.clone(), self.now, inputs)
    }

    fn begin(setup: Setup, ledger: Ledger, now: Time, inputs: Vec<Input>) -> Self {
        let mut rig = Self {
            coordinator: Coordinator::new(setup.clone(), ledger.history.clone()),
            setup,
            now,
            ledger,
            events: Vec::new(),
            requests: Vec::new(),
            in_flight: false,
            summary: None,
            started: Vec::new(),
            cancelled: Vec::new(),
            answers: Vec::new(),
            has_user: true,
            finished: None,
        };
        rig.step(Stimulus::Begin(inputs));
        rig
    }

    fn step(&mut self, stimulus: Stimulus) {
        let mut starting = Vec::new();
        for action in self.coordinator.step(self.now, stimulus) {
            match action {
                Action::Log(record) => self.ledger.record(through_json(&record)),
                Action::Emit(event) => self.events.push(event),
                Action::Ask { request, .. } => {
                    assert!(
                        !std::mem::replace(&mut self.in_flight, true),
                        "two requests are in flight"
                    );
                    self.ledger.request(&request);
                    self.requests.push(request);
                }
                Action::Abandon => assert!(
                    std::mem::take(&mut self.in_flight),
                    "there is no request to abandon"
                ),
                Action::Summarise(request) => {
                    self.ledger.request(&request);
                    assert_eq!(self.summary.replace(request), None);
                }
                Action::AbandonSummary => assert!(self.summary.take().is_some()),
                Action::Start(calls) => {
                    calls.iter().for_each(|call| self.ledger.start(call));
                    starting.extend(calls.into_iter().map(|call| call.id));
                }
                Action::Cancel(id) => self.cancelled.push(id),
                Action::Answer { call, answer } => self.answers.push((call, answer)),
                Action::Store(_) | Action::Reply { .. } => {}
                Action::CheckStop => assert!(self.setup.has_stop_hooks),
                Action::StopAsking => self.has_user = false,
                Action::CancelNested(call) => panic!("no call here makes {call}"),
                Action::Finish(reason) => {
                    let status = reason.status();
                    self.ledger.finish(status);
                    self.finished = Some(status);
                }
            }
        }
        assert_eq!(self.coordinator.history(), &self.ledger.history);
        for id in starting {
            self.started.push(id.clone());
            self.step(Stimulus::CallStarted(id));
        }
    }

    fn deadline(&self) -> Option<Time> {
        self.coordinator.deadline()
    }

    /// Moves the clock, and fires the timers on the way.
    fn pass(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.deadline().is_some_and(|deadline| deadline <= end) {
            self.tick();
        }
        self.now = end;
    }

    /// Jumps to the next timer.
    fn tick(&mut self) {
        let deadline = self.deadline().expect("no timer is set");
        assert!(deadline > self.now, "the timer would spin");
        self.now = deadline;
        self.step(Stimulus::Tick);
    }

    fn input(&mut self, kind: InputKind) {
        self.step(Stimulus::Input(Input::new(
            format!("input-{}", self.ledger.log.len()),
            kind,
        )));
    }

    fn answer(&mut self, reply: Result<Response, ProviderError>) {
        assert!(
            std::mem::take(&mut self.in_flight),
            "no request is in flight"
        );
        self.step(Stimulus::Reply(reply));
    }

    fn answer_summary(&mut self, reply: Result<Response, ProviderError>) {
        assert!(self.summary.take().is_some(), "no summary is asked for");
        self.step(Stimulus::Summary(reply));
    }

    fn summarise(&mut self, text: &str) {
        self.answer_summary(Ok(Response::new(vec![Part::text(text)])));
    }

    fn reply(&mut self, parts: Vec<Part>) {
        self.answer(Ok(Response::new(parts)));
    }

    fn say(&mut self, text: &str) {
        self.reply(vec![Part::text(text)]);
    }

    fn finish(&mut self, id: &str) {
        self.finish_with(id, done(id));
    }

    fn finish_with(&mut self, id: &str, outcome: Outcome) {
        self.step(Stimulus::CallFinished {
            call: id.into(),
            outcome,
        });
    }

    /// Leaves `slow` running, and in flight the request with its placeholder and the result of
    /// `quick`.
    fn outrun_a_slow_call(&mut self) {
        self.reply(vec![call("shell", "slow"), call("read", "quick")]);
        self.finish("quick");
        self.tick();
    }

    fn request(&self) -> &Request {
        assert!(self.in_flight, "no request is in flight");
        self.requests.last().unwrap()
    }

    /// The messages of the request in flight.
    fn conversation(&self) -> Vec<Message> {
        self.request().messages().cloned().collect()
    }

    /// The last message of the request in flight.
    fn sent(&self) -> Vec<Block> {
        match self.conversation().pop() {
            Some(Message::User(blocks)) => blocks,
            other => panic!("the request ends with {other:?}"),
        }
    }

    fn count(&self, is_wanted: impl Fn(&EventKind) -> bool) -> usize {
        self.events.iter().filter(|event| is_wanted(event)).count()
    }

    fn has_error(&self, phrase: &str) -> bool {
        self.count(
            |event| matches!(event, EventKind::Error { message, .. } if message.contains(phrase)),
        ) == 1
    }
}
