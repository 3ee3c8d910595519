//! What goes into the coordinator, and what comes out.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tidecell_core::event::{
    Answer, Call, Effect, Effort, EventKind, Input, Mode, Model, Outcome, Prefix, ProviderError,
    Request, Response, StopReason, Time, Usage,
};

use super::answers::AnswerFormat;
use crate::clearing::ClearingRules;
use crate::record::{Record, Subagent};

/// What the current invocation decides, as opposed to what the session remembers.
#[derive(Clone)]
pub struct Setup {
    pub session: String,
    pub prefix: Arc<Prefix>,
    /// Starts a new prefix even though the model and tools are those of the log.
    pub renew_prefix: bool,
    pub model: Model,
    pub effort: Option<Effort>,
    pub blocking: bool,
    /// A user is present: a failure pauses the run instead of ending it.
    pub interactive: bool,
    /// A server's wish for a wait is met however long that is.
    pub waits_out_limits: bool,
    pub mode: Mode,
    pub has_stop_hooks: bool,
    pub answer_format: Option<Arc<dyn AnswerFormat>>,
    pub is_subagent: bool,
    pub max_turns: Option<u32>,
    pub max_cost: Option<f64>,
    /// `None` keeps every result.
    pub clearing: Option<ClearingRules>,
    /// Tidecell's own tools that read or edit files, which only a busy machine makes slow.
    pub quick_tools: HashMap<String, Effect>,
    /// Those whose results are instructions, and outlast a compaction.
    pub skill_tools: HashSet<String>,
    /// When an earlier process last heard from the model.
    pub last_response: Option<Time>,
    /// What the subagents of its open calls had done, each with that call.
    pub lost_work: Vec<(String, String)>,
}

/// What `--max-turns` and `--max-cost` count: this invocation's requests, with those of its
/// subagents.
#[derive(Clone, Copy, Default)]
pub struct Spending {
    pub(super) responses: u32,
    /// Requests that will count once they are answered.
    pub(super) in_flight: u32,
    pub(super) dollars: f64,
}

pub enum Stimulus {
    /// Always first, with the inputs that are known at the start.
    Begin(Vec<Input>),
    Input(Input),
    InputsClosed,
    Configure {
        prefix: Arc<Prefix>,
        model: Model,
        effort: Option<Effort>,
    },
    Mode(Mode),
    CallStarted(String),
    /// A call works in a folder that has instructions of its own.
    Instructions {
        folder: String,
        text: String,
    },
    CallShowed {
        call: String,
        line: String,
    },
    CallFinished {
        call: String,
        outcome: Outcome,
    },
    CallAsking(String),
    /// Its result goes to its parent alone.
    CallAnswered(String),
    CallExited {
        call: String,
        outcome: Outcome,
    },
    SubagentStarted(Subagent),
    SubagentSpent {
        call: String,
        usage: Usage,
        cost: Option<f64>,
    },
    Reply(Result<Response, ProviderError>),
    Summary(Result<Response, ProviderError>),
    /// With the text of a `stop` hook that failed.
    StopChecked(Option<String>),
    /// The time that [`deadline`](super::Coordinator::deadline) named has come.
    Tick,
    /// Ends the run, as a signal does.
    Abort,
}

/// Carried out in order. A record must be durable before a later `Start` with effects.
#[derive(Debug)]
pub enum Action {
    Log(Record),
    Emit(EventKind),
    /// Sends a request, whose text streams as `turn`.
    Ask {
        request: Request,
        turn: u32,
    },
    /// Drops the request in flight.
    Abandon,
    /// Sends a request for a summary, which may be in flight beside the other.
    Summarise(Request),
    AbandonSummary,
    Start(Vec<Call>),
    Cancel(String),
    CancelNested(String),
    /// Keeps these calls' results where `job` finds them, also after a resume.
    Store(Vec<(String, String)>),
    Answer {
        call: String,
        answer: Answer,
    },
    Reply {
        call: String,
        text: String,
    },
    /// The user has left, so no result is held for them any more.
    StopAsking,
    /// Runs the user's `stop` hooks.
    CheckStop,
    Finish(StopReason),
}

/// The warning about a `cancel` input that names no call of a model.
pub fn cannot_cancel(call: &str) -> String {
    format!(
        "there is no running call {call} to cancel. A script's or a hook's call ends with its \
         parent"
    )
}
