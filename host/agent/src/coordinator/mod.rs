//! The state machine at the centre: a stimulus and the time go in, actions come out.

mod answers;
mod cache;
mod calls;
mod protocol;
mod replies;
mod stopping;
mod summaries;
mod turns;
mod waits;
pub(super) mod waking;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use tidecell_core::event::{EventKind, Input, InputKind, Mode, Prices, StopReason, Time};
use tidecell_core::prompts::prompt;

pub use self::answers::AnswerFormat;
pub use self::protocol::{Action, Setup, Spending, Stimulus, cannot_cancel};
use self::summaries::Summaries;
use super::compaction;
use super::history::History;
use super::record::Record;
use super::wake::{Latency, Wake};

/// The request that the model has yet to answer.
struct InFlight {
    sent_at: Time,
    prices: Option<Prices>,
}

/// The last use of the provider's cache.
#[derive(Clone, Copy)]
struct CacheUse {
    at: Time,
    /// For how long that keeps the cache, if it is known.
    lifetime: Option<Duration>,
}

#[derive(Default)]
struct CallProgress {
    started: Option<Time>,
    last_line: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Working,
    /// No request goes out until the user speaks. If no user can, the run ends for this reason.
    Paused(StopReason),
    /// Waiting for cancelled calls to end.
    Ending(StopReason),
    Finished,
}

#[derive(Clone, Copy, PartialEq)]
enum StopCheck {
    Done,
    /// The model has been asked since the last check.
    Due,
    Running,
}

pub struct Coordinator {
    setup: Setup,
    history: History,
    now: Time,
    actions: Vec<Action>,
    deadline: Option<Time>,
    phase: Phase,
    inputs_open: bool,
    reported_idle: bool,
    /// Whether it waits for the calls that the user has halted.
    is_halting: bool,
    stop_check: StopCheck,
    stop_refusals: u32,
    /// The answers in a row that have missed their format.
    misfits: u32,
    /// The date as the model knows it.
    told_date: Option<String>,

    flight: Option<InFlight>,
    responded_at: Time,
    failures: u32,
    retry_at: Time,
    text_calls_in_a_row: u32,
    summaries: Summaries,
    cached: Option<CacheUse>,
    /// Whether this run has waited for longer than a short cache lasts.
    has_paused: bool,
    spending: Spending,

    wake: Wake,
    progress: HashMap<String, CallProgress>,
    latency: Latency,
    /// The last turn whose response edited a file.
    last_edit_turn: Option<u32>,
    /// The last response's reads and edits that have yet to end.
    quick_calls: BTreeSet<String>,
    /// The calls, nested ones too, that await the user's answer.
    asking: HashSet<String>,
}

impl Coordinator {
    pub fn new(setup: Setup, history: History) -> Self {
        Self {
            phase: if setup.interactive {
                Phase::Paused(StopReason::Completed)
            } else {
                Phase::Working
            },
            cached: setup
                .last_response
                .map(|at| CacheUse { at, lifetime: None }),
            told_date: setup.last_response.map(Time::date),
            has_paused: false,
            setup,
            history,
            now: Time::default(),
            actions: Vec::new(),
            deadline: None,
            inputs_open: true,
            reported_idle: false,
            is_halting: false,
            stop_check: StopCheck::Done,
            stop_refusals: 0,
            misfits: 0,
            flight: None,
            responded_at: Time::default(),
            failures: 0,
            retry_at: Time::default(),
            text_calls_in_a_row: 0,
            summaries: Summaries::default(),
            spending: Spending::default(),
            wake: Wake::default(),
            progress: HashMap::new(),
            latency: Latency::default(),
            last_edit_turn: None,
            quick_calls: BTreeSet::new(),
            asking: HashSet::new(),
        }
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// Whether the model is silent, and only background calls run.
    pub fn is_at_rest(&self) -> bool {
        self.reported_idle && !self.history.open.has_running()
    }

    /// Whether it is too late for a message to reach the model in this run.
    pub fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::Ending(_) | Phase::Finished)
    }

    /// When to send a [`Stimulus::Tick`], if nothing else happens first.
    pub fn deadline(&self) -> Option<Time> {
        self.deadline
    }

    /// As [`step`](Self::step), for one of several agents that count towards the same limits.
    pub fn step_sharing(
        &mut self,
        spending: &mut Spending,
        now: Time,
        stimulus: Stimulus,
    ) -> Vec<Action> {
        self.spending = *spending;
        let actions = self.step(now, stimulus);
        *spending = self.spending;
        actions
    }

    pub fn step(&mut self, now: Time, stimulus: Stimulus) -> Vec<Action> {
        self.now = now;
        match stimulus {
            _ if self.phase == Phase::Finished => {}
            Stimulus::Begin(inputs) => {
                self.responded_at = now;
                self.recover();
                self.set_mode(self.setup.mode);
                // Resuming must not turn work that never passed its hooks into a success.
                if self.history.turn > 0 && self.phase == Phase::Working {
                    self.require_stop_check();
                }
                for input in inputs {
                    self.take_input(input);
                }
            }
            Stimulus::Input(input) => self.take_input(input),
            Stimulus::InputsClosed => {
                self.inputs_open = false;
                self.actions.push(Action::StopAsking);
            }
            Stimulus::Configure {
                prefix,
                model,
                effort,
            } => {
                // Another model need not wait for this one's limit.
                if model.name != self.setup.model.name {
                    self.retry_at = now;
                }
                self.setup.prefix = prefix;
                self.setup.model = model;
                self.setup.effort = effort;
            }
            Stimulus::Mode(mode) => self.set_mode(mode),
            Stimulus::CallStarted(call) => {
                self.progress.entry(call).or_default().started = Some(now)
            }
            Stimulus::Instructions { folder, .. } if self.history.instructed.contains(&folder) => {}
            Stimulus::Instructions { folder, text } => {
                self.log(Record::Instructions { folder, text })
            }
            Stimulus::CallShowed { call, line } => {
                if let Some(progress) = self.progress.get_mut(&call) {
                    progress.last_line = line;
                }
            }
            Stimulus::CallFinished { call, outcome } => self.conclude(call, outcome),
            Stimulus::CallAsking(call) => {
                self.asking.insert(call);
            }
            Stimulus::CallAnswered(call) => {
                self.asking.remove(&call);
            }
            Stimulus::CallExited { call, outcome } => self.take_exit(call, outcome),
            Stimulus::SubagentStarted(subagent) => self.log(Record::Subagent(subagent)),
            Stimulus::SubagentSpent { call, usage, cost } => {
                self.log(Record::Delegated { call, usage, cost })
            }
            Stimulus::Reply(reply) => self.take_reply(reply),
            Stimulus::Summary(reply) => self.take_summary(reply),
            Stimulus::StopChecked(failure) => self.take_stop_check(failure),
            Stimulus::Tick => {}
            Stimulus::Abort => self.end(StopReason::Interrupted),
        }
        self.deadline = self.advance();
        std::mem::take(&mut self.actions)
    }

    fn set_mode(&mut self, mode: Mode) {
        if mode != self.history.mode {
            self.log(Record::Mode(mode));
        }
    }

    fn take_input(&mut self, input: Input) {
        if self.history.input_ids.contains(&input.id) {
            return;
        }
        if matches!(&input.kind, InputKind::Message { text, .. } if text.trim().is_empty()) {
            let warning = format!("input {} is an empty message, and was left out", input.id);
            self.emit(EventKind::warning(warning));
            return;
        }
        if matches!(input.kind, InputKind::Message { .. }) {
            self.tell_new_date();
            self.tell_answer_format();
        }
        self.log(Record::Input(input.clone()));
        self.emit(EventKind::accepted(input.clone()));
        match input.kind {
            _ if matches!(self.phase, Phase::Ending(_)) => {}
            InputKind::Message { .. } => {
                self.phase = Phase::Working;
                self.is_halting = false;
                self.stop_refusals = 0;
                self.misfits = 0;
                self.abandon("replaced by a new message");
            }
            InputKind::Cancel { call } => self.cancel(call),
            InputKind::Answer { call, answer } => {
                self.actions.push(Action::Answer { call, answer })
            }
            InputKind::Reply { call, text } => self.actions.push(Action::Reply { call, text }),
            InputKind::Interrupt => {
                self.abandon("interrupted");
                self.pause(StopReason::Cancelled);
            }
            InputKind::Halt => {
                self.abandon("interrupted");
                self.pause(StopReason::Cancelled);
                self.is_halting = true;
                self.cancel_open_calls();
            }
            InputKind::Note { .. } => {}
            InputKind::Compact => {
                // Whoever asked for it waits to hear that it is over.
                self.reported_idle = false;
                if compaction::is_possible(&self.history) {
                    self.summaries.is_required = true;
                } else {
                    self.emit(EventKind::warning("there is nothing to compact yet"));
                }
            }
            InputKind::Stop => self.end(StopReason::Cancelled),
        }
    }

    /// Does whatever is due, and says when something next will be.
    fn advance(&mut self) -> Option<Time> {
        loop {
            match self.phase {
                Phase::Ending(reason) if self.history.open.is_empty() => {
                    self.phase = Phase::Finished;
                    self.actions.push(Action::Finish(reason));
                }
                Phase::Ending(_) | Phase::Finished => return None,
                _ if self.flight.is_some() => return None,
                _ if self.summaries.is_written() => self.compact(),
                _ if self.now < self.retry_at => return Some(self.retry_at),
                _ if self.summaries.is_required && self.summaries.is_pending() => return None,
                _ if self.summaries.is_required => self.summarise_now(),
                Phase::Paused(reason) if !self.inputs_open => self.end(reason),
                Phase::Paused(_) if self.is_halting && !self.history.open.is_empty() => {
                    return None;
                }
                Phase::Paused(_) => return self.idle(),
                Phase::Working => match self.next_request() {
                    Some(due) if due > self.now => return Some(due),
                    Some(_) => self.ask(),
                    None if !self.history.open.is_empty() => return None,
                    None if let Some(problem) = self.answer_problem() => {
                        self.send_answer_back(&problem)
                    }
                    None if self.stop_check != StopCheck::Done => {
                        self.check_stop();
                        return None;
                    }
                    None if self.inputs_open => return self.idle(),
                    None => self.end(StopReason::Completed),
                },
            }
        }
    }

    /// The system prompt has the date on which the session began, and must stay as it is.
    fn tell_new_date(&mut self) {
        let today = self.now.date();
        if self
            .told_date
            .replace(today.clone())
            .is_some_and(|told| told != today)
        {
            self.log(Record::Notice {
                text: prompt!("new-date", date = today),
                wakes: false,
                ends: None,
            });
        }
    }

    fn idle(&mut self) -> Option<Time> {
        if !self.reported_idle {
            self.reported_idle = true;
            self.emit(EventKind::SessionIdle {});
        }
        None
    }

    fn pause(&mut self, reason: StopReason) {
        self.phase = Phase::Paused(reason);
        self.reported_idle = false;
        self.abandon_summary();
        self.summaries.is_required = false;
        self.summaries.has_overflowed = false;
        self.failures = 0;
        self.retry_at = self.now;
    }

    fn fail(&mut self, message: String) {
        self.stop(StopReason::Error, message);
    }

    fn stop(&mut self, reason: StopReason, message: String) {
        self.emit(EventKind::Error {
            message,
            reason: (reason != StopReason::Error).then_some(reason),
        });
        if self.setup.interactive {
            self.pause(reason)
        } else {
            self.end(reason)
        }
    }

    fn end(&mut self, reason: StopReason) {
        if matches!(self.phase, Phase::Ending(_)) {
            return;
        }
        self.phase = Phase::Ending(reason);
        self.abandon("the run ended");
        self.abandon_summary();
        self.cancel_open_calls();
    }

    fn cancel_open_calls(&mut self) {
        self.close_waits();
        for open in self.history.open.in_order() {
            self.actions.push(Action::Cancel(open.call.id));
        }
    }

    /// Tells the model something that is worth a request.
    fn wake_with(&mut self, text: String) {
        self.log(Record::Notice {
            text,
            wakes: true,
            ends: None,
        });
    }

    fn log(&mut self, record: Record) {
        self.history.apply(&record);
        self.actions.push(Action::Log(record));
    }

    fn emit(&mut self, event: EventKind) {
        self.actions.push(Action::Emit(event));
    }
}
