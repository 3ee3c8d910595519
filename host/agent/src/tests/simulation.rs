//! Seeded sessions in a world where everything goes wrong, checked by the [`Ledger`].
//!
//! `TIDECELL_SEEDS=100000` runs more of them, and `TIDECELL_SEED=N` only that one.

use std::mem::{replace, take};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;

use super::*;

/// Few enough to run after each edit. CI runs many more.
const DEFAULT_SEEDS: u64 = 120;
/// Stimuli before the world calms down.
const WILD_STEPS: usize = 40;
/// A calm run that needs more stimuli than this does not end.
const CALM_STEPS: usize = 300;
/// Every session crashes and forks at random. One in so many also does at every record, which costs
/// far more.
const EXHAUSTIVE_EVERY: u64 = 8;
/// One session in so many is long and bulky enough for clearings.
const BULKY_EVERY: u64 = 5;

static CLEARINGS: AtomicU64 = AtomicU64::new(0);

#[test]
fn every_session_keeps_the_invariants() {
    let number = |name: &str| {
        std::env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().expect("a seed is a number"))
    };
    let (first, count) = match number("TIDECELL_SEED") {
        Some(seed) => (seed, 1),
        None => (0, number("TIDECELL_SEEDS").unwrap_or(DEFAULT_SEEDS)),
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let share = count.div_ceil(threads);
    std::thread::scope(|scope| {
        for thread in 0..threads {
            let seeds = first + thread * share..first + ((thread + 1) * share).min(count);
            scope.spawn(move || seeds.for_each(simulate));
        }
    });
    assert!(
        count < DEFAULT_SEEDS || CLEARINGS.load(Relaxed) > count / 10,
        "only {CLEARINGS:?} clearings were tried"
    );
}

fn simulate(seed: u64) {
    let mut world = World::new(
        seed,
        Mood::Wild,
        Ledger::default(),
        setup(),
        Time::default(),
    );
    world.resume();
    for _ in 0..WILD_STEPS * if world.is_bulky() { 4 } else { 1 } {
        if world.finished.is_some() || world.one_in(40) {
            world.resume();
        } else {
            let stimulus = world.anything();
            world.step(stimulus);
        }
    }
    world.mood = Mood::Calm;
    if world.wind_down() != Status::Ok {
        world.recover();
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mood {
    Wild,
    /// Nothing fails any more, so the run must end.
    Calm,
    /// As calm, in a copy of the session that was taken just after a record.
    Forked,
}

struct Job {
    id: String,
    is_cancelled: bool,
}

struct World {
    seed: u64,
    rng: Rng,
    mood: Mood,
    now: Time,
    setup: Setup,
    ledger: Ledger,
    /// Every input so far. Any of them may come again.
    inputs: Vec<Input>,
    // The rest dies with the process.
    coordinator: Coordinator,
    inputs_open: bool,
    in_flight: bool,
    is_summarising: bool,
    running: Vec<Job>,
    background: Vec<String>,
    finished: Option<Status>,
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let whose = if self.mood == Mood::Forked {
                "a fork's"
            } else {
                "the session's"
            };
            eprintln!("TIDECELL_SEED={} failed. This is {whose} log:", self.seed);
            self.ledger.log.iter().for_each(|record| {
                eprintln!("{}", serde_json::to_string(&**record).unwrap_or_default())
            });
        }
    }
}

impl World {
    fn new(seed: u64, mood: Mood, ledger: Ledger, setup: Setup, now: Time) -> Self {
        Self {
            seed,
            rng: Rng::with_seed(seed),
            mood,
            now,
            coordinator: Coordinator::new(setup.clone(), Default::default()),
            setup,
            ledger,
            inputs: Vec::new(),
            inputs_open: true,
            in_flight: false,
            is_summarising: false,
            running: Vec::new(),
            background: Vec::new(),
            finished: None,
        }
    }

    fn is_bulky(&self) -> bool {
        self.seed % BULKY_EVERY == 1
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())].clone()
    }

    /// Starts a process that knows only the log.
    fn resume(&mut self) {
        let is_wild = self.mood == Mood::Wild;
        self.setup.interactive = is_wild && self.one_in(3);
        self.setup.blocking = is_wild && self.one_in(8);
        self.setup.renew_prefix = is_wild && self.one_in(10);
        self.setup.max_turns = (is_wild && self.one_in(10)).then_some(3);
        let mut inputs = Vec::new();
        if is_wild {
            if self.ledger.log.is_empty() || self.one_in(4) {
                self.change_model();
            }
            inputs.extend(self.inputs.last().cloned());
            // An interactive run does nothing until the user speaks.
            if self.setup.interactive || self.inputs.is_empty() || self.one_in(2) {
                inputs.push(self.new_message());
            }
        }
        self.coordinator = Coordinator::new(self.setup.clone(), self.ledger.history.clone());
        self.inputs_open = true;
        self.in_flight = false;
        self.is_summarising = false;
        self.finished = None;
        self.running.clear();
        self.background.clear();
        self.step(Stimulus::Begin(inputs));
    }

    fn step(&mut self, stimulus: Stimulus) {
        for action in self.coordinator.step(self.now, stimulus) {
            assert_eq!(self.finished, None, "{action:?} came after the end");
            match action {
                Action::Log(record) if self.mood == Mood::Forked => self.ledger.record(record),
                Action::Log(record) => {
                    let is_clearing = matches!(record, crate::Record::Cleared { .. });
                    // Bulky sessions add one kind of record. Their filler is slow to encode.
                    if is_clearing || !self.is_bulky() {
                        self.ledger.record(through_json(&record));
                    } else {
                        self.ledger.record(record);
                    }
                    if (self.seed.is_multiple_of(EXHAUSTIVE_EVERY) && !self.is_bulky())
                        || is_clearing
                        || self.one_in(50)
                    {
                        Self::new(
                            self.seed,
                            Mood::Forked,
                            self.ledger.clone(),
                            self.setup.clone(),
                            self.now,
                        )
                        .recover();
                    }
                    if self.mood == Mood::Wild && self.one_in(30) {
                        return self.resume();
                    }
                }
                Action::Emit(EventKind::ContextCleared { .. }) => {
                    _ = CLEARINGS.fetch_add(1, Relaxed)
                }
                Action::Emit(_)
                | Action::Store(_)
                | Action::Answer { .. }
                | Action::Reply { .. }
                | Action::StopAsking
                | Action::CancelNested(_)
                | Action::CheckStop => {}
                Action::Ask { request, .. } => {
                    assert!(!replace(&mut self.in_flight, true), "two are in flight");
                    self.ledger.request(&request);
                }
                Action::Summarise(request) => {
                    assert!(!replace(&mut self.is_summarising, true), "two summaries");
                    self.ledger.request(&request);
                }
                Action::Abandon => assert!(take(&mut self.in_flight), "nothing to abandon"),
                Action::AbandonSummary => {
                    assert!(take(&mut self.is_summarising), "no summary to abandon")
                }
                Action::Start(calls) => {
                    for call in calls {
                        self.ledger.start(&call);
                        self.running.push(Job {
                            id: call.id,
                            is_cancelled: false,
                        });
                    }
                }
                Action::Cancel(id) => self
                    .running
                    .iter_mut()
                    .for_each(|job| job.is_cancelled |= job.id == id),
                Action::Finish(reason) => {
                    let status = reason.status();
                    assert!(
                        !self.in_flight && !self.is_summarising && self.running.is_empty(),
                        "the run ended with work in hand"
                    );
                    self.ledger.finish(status);
                    self.finished = Some(status);
                }
            }
        }
        assert!(
            self.coordinator
                .deadline()
                .is_none_or(|deadline| deadline > self.now),
            "the timer would spin"
        );
        if self.mood != Mood::Forked {
            assert_eq!(
                self.coordinator.history(),
                &self.ledger.history,
                "a resume would reach another state"
            );
        }
    }

    /// Lets everything succeed until the run ends.
    fn wind_down(&mut self) -> Status {
        for _ in 0..CALM_STEPS {
            if let Some(status) = self.finished {
                return status;
            }
            let stimulus = if let Some(job) = self.running.pop() {
                Stimulus::CallFinished {
                    outcome: done(&job.id),
                    call: job.id,
                }
            } else if take(&mut self.in_flight) {
                Stimulus::Reply(Ok(Response::new(vec![Part::text("Done.")])))
            } else if take(&mut self.is_summarising) {
                Stimulus::Summary(Ok(Response::new(vec![Part::text("So far.")])))
            } else if let Some(call) = self.background.pop() {
                let outcome = done(&call);
                Stimulus::CallExited { call, outcome }
            } else if take(&mut self.inputs_open) {
                Stimulus::InputsClosed
            } else {
                self.now = self
                    .coordinator
                    .deadline()
                    .expect("the run waits for nothing");
                Stimulus::Tick
            };
            self.step(stimulus);
        }
        panic!("the run does not end")
    }

    /// Whatever state the log is in, a calm resume ends well, and so delivers every result.
    fn recover(&mut self) {
        self.resume();
        assert_eq!(self.wind_down(), Status::Ok);
    }

    /// Lets some time pass, and then something happen.
    fn anything(&mut self) -> Stimulus {
        let deadline = self.coordinator.deadline();
        let later =
            self.now + self.pick(&[Duration::ZERO, INSTANT, MIN_WAIT / 2, MIN_WAIT, MAX_WAIT]);
        self.now = deadline.map_or(later, |deadline| deadline.min(later));
        loop {
            return match self.rng.u32(..100) {
                0..12 if take(&mut self.is_summarising) => Stimulus::Summary(self.reply(true)),
                0..36 if take(&mut self.in_flight) => Stimulus::Reply(self.reply(false)),
                36..58 if !self.running.is_empty() => self.completion(),
                58..63 if !self.running.is_empty() => Stimulus::CallStarted(
                    self.running[self.rng.usize(..self.running.len())]
                        .id
                        .clone(),
                ),
                63..73 if deadline.is_some() => {
                    self.now = deadline.unwrap();
                    Stimulus::Tick
                }
                73..77 if !self.background.is_empty() => {
                    let status = self.pick(&[Status::Ok, Status::Error, Status::Cancelled]);
                    Stimulus::CallExited {
                        call: self.background.remove(0),
                        outcome: Outcome::saying(status, "bye"),
                    }
                }
                77..83 if self.setup.interactive && !self.running.is_empty() => {
                    Stimulus::CallAsking(self.running[0].id.clone())
                }
                83..96 if self.inputs_open => Stimulus::Input(self.input()),
                96..98 => {
                    self.change_model();
                    Stimulus::Configure {
                        prefix: self.setup.prefix.clone(),
                        model: self.setup.model.clone(),
                        effort: None,
                    }
                }
                98 if self.inputs_open => {
                    self.inputs_open = false;
                    Stimulus::InputsClosed
                }
                99 if self.rng.u8(..3) == 0 => Stimulus::Abort,
                _ => continue,
            };
        }
    }

    fn change_model(&mut self) {
        let name = self.pick(&["first", "second"]);
        let native_async = self.rng.bool();
        let context_window = self
            .pick(&[None, Some(400), Some(100_000)])
            .filter(|_| !self.is_bulky());
        let prices = self.rng.bool().then(|| Prices::new(0.3, 1.7));
        self.setup.prefix = prefix(name, native_async);
        self.setup.model = Model {
            context_window,
            prices,
            native_async,
            ..Model::new(name)
        };
    }

    fn new_input(&mut self, kind: InputKind) -> Input {
        let input = Input::new(self.inputs.len().to_string(), kind);
        self.inputs.push(input.clone());
        input
    }

    fn new_message(&mut self) -> Input {
        let text = format!("Message {}.", self.inputs.len());
        self.new_input(InputKind::message(text))
    }

    fn input(&mut self) -> Input {
        let kind = match self.rng.u32(..20) {
            0..3 => return self.inputs[self.rng.usize(..self.inputs.len())].clone(),
            3..7 => InputKind::cancel(
                self.running
                    .first()
                    .map_or("unknown", |job| job.id.as_str()),
            ),
            7..10 if !self.is_bulky() => InputKind::Compact,
            10 => InputKind::Interrupt,
            11 => InputKind::Stop,
            13 => InputKind::answer("unknown", Answer::No),
            12 => InputKind::message(" "),
            _ => return self.new_message(),
        };
        self.new_input(kind)
    }

    fn completion(&mut self) -> Stimulus {
        let index = self.rng.usize(..self.running.len());
        let Job { id, is_cancelled } = self.running.remove(index);
        let outcome = match self.rng.u32(..10) {
            0..8 if is_cancelled => Outcome::saying(Status::Cancelled, "Cancelled."),
            0 => Outcome::saying(Status::Error, "</late-result>"),
            1 => Outcome::new(Status::Timeout, Vec::new()),
            2 => denied(self.pick(&["read:/etc", "read:/opt"])),
            3 => Outcome::new(
                Status::Ok,
                vec![Content::Image {
                    data: "AAAA".into(),
                    media_type: "image/png".into(),
                }],
            ),
            4 => {
                self.background.push(id.clone());
                Outcome {
                    background: true,
                    ..done(&id)
                }
            }
            _ if self.is_bulky() => Outcome::saying(Status::Ok, "x".repeat(8_000)),
            _ => done(&id),
        };
        Stimulus::CallFinished { call: id, outcome }
    }

    fn reply(&mut self, is_summary: bool) -> Result<Response, ProviderError> {
        match self.rng.u32(..50) {
            0..3 => return Err(ProviderError::transient("busy", None)),
            3 => {
                return Err(ProviderError::transient(
                    "slow down",
                    Some(self.pick(&[Duration::ZERO, MAX_WAIT])),
                ));
            }
            4..7 => return Err(ProviderError::overflow("too long")),
            7 => return Err(ProviderError::fatal("no credit")),
            _ => {}
        }
        let mut parts = Vec::new();
        parts.extend(self.rng.bool().then(reasoning));
        parts.push(Part::text(self.pick(&[
            "Working.",
            "Nearly there.",
            "Done.",
            "<tool_call>{}</tool_call>",
            " ",
        ])));
        let most = if self.is_bulky() { 8 } else { 4 };
        let calls = if is_summary && !self.one_in(10) {
            0
        } else {
            self.rng.usize(..most)
        };
        for _ in 0..calls {
            let id = match self.rng.u32(..10) {
                0 => self
                    .pick(&["", "same", "same", "not an id", "call_2_1", "call_3_1"])
                    .to_owned(),
                _ => format!("c{}", self.rng.u16(..)),
            };
            let tool = self.pick(&[
                "read",
                "read",
                "edit",
                "shell",
                "shell",
                "wait",
                "skill",
                "no such tool",
            ]);
            let arguments = self.pick(&[
                "{}",
                "",
                "{half",
                r#"{"timeout_seconds":5}"#,
                r#"{"calls":["same"]}"#,
                r#"{"path":"f"}"#,
            ]);
            parts.push(Part::Call(Call::new(id, tool, arguments)));
        }
        let input = self.rng.u64(..450);
        Ok(Response {
            cut_off: self.one_in(10),
            ..using(input, parts)
        })
    }
}
