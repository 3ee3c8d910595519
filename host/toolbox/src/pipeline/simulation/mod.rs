//! Seeded runs of the real pipeline on one thread. A seed decides which calls come, and when each
//! tool, hook and user acts. `rules.rs` then checks what has happened.

mod puppets;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use puppets::{Move, Puppets, Stage, Step};
use tidecell_core::event::{Answer, Call, EventKind, Mode};
use tidecell_core::home::Home;
use tidecell_core::sync::lock;
use tokio::runtime::Handle;

use super::workspace::Workspace;
use crate::{CallOptions, Calls, Config, Toolbox};

const HOOKS: &str = r#"
    [[hooks]]
    on = "before"
    tools = ["change", "act"]
    tool = "hook"

    [[hooks]]
    on = "after"
    tools = ["change", "look"]
    tool = "hook"
"#;
const TOOLS: [&str; 7] = ["look", "look", "change", "change", "act", "act", "missing"];
/// More turns of the runtime than any chain of wake-ups takes.
const TURNS_TO_SETTLE: usize = 60;

struct Simulation {
    rng: Rng,
    calls: Calls,
    stage: Arc<Mutex<Stage>>,
    started: Vec<String>,
    response: u32,
}

impl Simulation {
    fn act(&mut self) {
        match self.rng.u32(..100) {
            0..25 => self.start_call(),
            25..70 => self.move_a_tool(),
            70..90 => self.answer_a_question(),
            90..99 => self.cancel_a_call(),
            _ => {
                lock(&self.stage).note(Step::UserGone);
                self.calls.stop_asking();
            }
        }
    }

    fn start_call(&mut self) {
        if self.rng.u32(..3) == 0 {
            self.calls.next_response();
            self.response += 1;
        }
        let call = format!("c{}", self.started.len());
        let tool = self.rng.choice(TOOLS).unwrap();
        lock(&self.stage).note(Step::Submitted {
            call: call.clone(),
            response: self.response,
        });
        self.calls.start(Call::new(&call, tool, "{}"));
        self.started.push(call);
    }

    fn move_a_tool(&mut self) {
        let next = match self.rng.u32(..20) {
            0..12 => Move::Succeed,
            12..14 => Move::Fail,
            14..16 => Move::BeDenied,
            _ => Move::Call(self.rng.choice(TOOLS).unwrap()),
        };
        let stage = lock(&self.stage);
        if let Some(tool) = self.rng.choice(stage.running.values()) {
            tool.send(next).unwrap();
        }
    }

    fn answer_a_question(&mut self) {
        let mut stage = lock(&self.stage);
        stage.take_events();
        let Some((call, is_consent)) = self.rng.choice(open_questions(&stage.trace)) else {
            return;
        };
        let is_yes = is_consent && self.rng.u32(..4) > 0;
        if is_yes {
            stage.note(Step::Consented(call.clone()));
        }
        drop(stage);
        self.calls
            .answer(&call, if is_yes { Answer::Once } else { Answer::No });
    }

    fn cancel_a_call(&mut self) {
        if let Some(call) = self.rng.choice(&self.started) {
            lock(&self.stage).note(Step::Cancelled(call.clone()));
            self.calls.cancel(call);
        }
    }

    /// Moves tools and answers questions until nothing waits for either.
    async fn play_out(&mut self) {
        loop {
            take_turns(TURNS_TO_SETTLE).await;
            let mut stage = lock(&self.stage);
            stage.note(Step::Settled);
            if stage.running.is_empty() && open_questions(&stage.trace).is_empty() {
                return;
            }
            drop(stage);
            self.move_a_tool();
            self.answer_a_question();
        }
    }
}

/// By call, whether it asks for consent.
fn open_questions(trace: &[Step]) -> BTreeMap<String, bool> {
    let mut open = BTreeMap::new();
    for step in trace {
        match step {
            Step::Event(_, EventKind::CallAsking { call, question }) => {
                open.insert(call.clone(), question.grant().is_none());
            }
            Step::Event(_, EventKind::CallAnswered { call, .. }) => {
                open.remove(call);
            }
            _ => {}
        }
    }
    open
}

async fn take_turns(count: usize) {
    for _ in 0..count {
        tokio::task::yield_now().await;
    }
}

/// Gives all that has happened.
async fn simulate(toolbox: &Toolbox, stage: &Arc<Mutex<Stage>>, seed: u64) -> Vec<Step> {
    let (calls, events) = toolbox.calls(CallOptions::for_programs().ask(true));
    lock(stage).events = Some(events);
    let mut simulation = Simulation {
        rng: Rng::with_seed(seed),
        calls,
        stage: stage.clone(),
        started: Vec::new(),
        response: 0,
    };
    for _ in 0..simulation.rng.usize(10..90) {
        simulation.act();
        // Too few turns leave the pipeline halfway when the next thing happens.
        take_turns(simulation.rng.usize(..8)).await;
    }
    if simulation.rng.bool() {
        simulation.play_out().await;
    } else {
        lock(stage).note(Step::CallerGone);
        drop(simulation);
        take_turns(TURNS_TO_SETTLE).await;
    }
    lock(stage).finish()
}

struct Rig {
    /// One in each mode that lets tools change files.
    toolboxes: [Toolbox; 2],
    stage: Arc<Mutex<Stage>>,
    _folders: [tempfile::TempDir; 2],
}

impl Rig {
    fn new() -> Self {
        let state = tempfile::tempdir().unwrap();
        let work = tempfile::tempdir().unwrap();
        let config: Config = HOOKS.parse().unwrap();
        // The toolbox finds this open, and so runs its calls on the test's own thread.
        let real = work.path().canonicalize().unwrap();
        let _workspace = Workspace::open_on(&real, &config.host, Some(Handle::current())).unwrap();
        let stage = Arc::<Mutex<Stage>>::default();
        let toolbox = Toolbox::builder(&Home::at(state.path()), &config, &real)
            .builtins(false)
            .source("puppets", Arc::new(Puppets(stage.clone())))
            .build()
            .unwrap();
        Self {
            toolboxes: [toolbox.with_mode(Mode::Ask).unwrap(), toolbox],
            stage,
            _folders: [state, work],
        }
    }

    async fn run(&self, seed: u64) -> (Mode, Vec<Step>) {
        let toolbox = &self.toolboxes[(seed % 2) as usize];
        (toolbox.mode(), simulate(toolbox, &self.stage, seed).await)
    }
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

#[tokio::test]
async fn hooks_questions_order_and_cancellation_hold_in_any_interleaving() {
    let seeds = match setting("TIDECELL_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("TIDECELL_SEEDS").unwrap_or(300),
    };
    let is_thorough = seeds.end - seeds.start >= 300;
    let rig = Rig::new();
    let mut met = BTreeSet::new();
    for seed in seeds {
        let (mode, trace) = rig.run(seed).await;
        match rules::check(mode, &trace) {
            Ok(situations) => met.extend(situations),
            Err(broken) => panic!("{trace:#?}\nTIDECELL_SEED={seed}: {broken:#}"),
        }
    }
    if is_thorough {
        assert_eq!(met, BTreeSet::from(rules::SITUATIONS));
    }
}

#[tokio::test]
async fn a_seed_gives_the_same_run_again() {
    let rig = Rig::new();
    for seed in 0..20 {
        let mut runs = Vec::new();
        for _ in 0..2 {
            let (_, mut trace) = rig.run(seed).await;
            // What is left when the user or the caller goes is ended in no particular order.
            let end = trace
                .iter()
                .position(|step| matches!(step, Step::CallerGone | Step::UserGone));
            trace.truncate(end.unwrap_or(trace.len()));
            runs.push(trace);
        }
        assert_eq!(runs[0], runs[1], "seed {seed}");
    }
}
