//! What a run reports.

use serde::{Deserialize, Serialize};

use super::access::Access;
use super::ancestry::Ancestry;
use super::call::{Call, Denial, Outcome, Status, subject_of};
use super::change::FileChange;
use super::input::Input;
use super::question::Question;
use super::time::Time;
use super::usage::Usage;

/// Something that happened in a run. Its JSON form is what `--json` prints.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// Counts the events of one stream, from 1.
    pub seq: u64,
    /// When it happened.
    pub time: Time,
    /// For an event about a nested call, the call that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// For an event about a nested call, all the calls above it.
    #[serde(default, skip_serializing_if = "Ancestry::is_empty")]
    pub ancestry: Ancestry,
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
}

/// What an [`Event`] reports. `docs/reference/events.md` describes every field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are described with the JSON format")]
pub enum EventKind {
    /// Always first.
    #[serde(rename = "session.started")]
    SessionStarted {
        session: String,
        version: String,
        model: Option<String>,
    },
    /// An input is in the log, and will count once however often it is sent. A message has `text`.
    #[serde(rename = "input.accepted")]
    InputAccepted { id: String, text: Option<String> },
    /// A request went to the model. `delivered` names the calls whose late results it carries.
    #[serde(rename = "turn.started")]
    TurnStarted { turn: u32, delivered: Vec<String> },
    /// A piece of the model's reply.
    #[serde(rename = "text.delta")]
    TextDelta { turn: u32, text: String },
    /// A piece of the model's reasoning, or of the provider's summary of it.
    #[serde(rename = "reasoning.delta")]
    ReasoningDelta { turn: u32, text: String },
    /// The request failed or was replaced; its deltas are void. If it is `fatal`, an `error`
    /// follows.
    #[serde(rename = "turn.aborted")]
    TurnAborted {
        turn: u32,
        reason: String,
        fatal: bool,
    },
    /// The model replied. `text` is the whole reply, for a reader that lost deltas.
    #[serde(rename = "turn.finished")]
    TurnFinished {
        turn: u32,
        text: String,
        usage: Usage,
        cost: Option<f64>,
    },
    /// A call left the queue. `subject` is its command, path or the like, on one line.
    #[serde(rename = "call.started")]
    CallStarted {
        call: String,
        tool: String,
        arguments: serde_json::Value,
        subject: String,
    },
    /// What a call streamed, as it wrote it: it may hold terminal escapes.
    #[serde(rename = "call.output")]
    CallOutput { call: String, text: String },
    /// What a plugin wrote to standard error, for its author. A model does not get it.
    #[serde(rename = "call.log")]
    CallLog { call: String, text: String },
    /// A call's status line.
    #[serde(rename = "call.progress")]
    CallProgress {
        call: String,
        message: String,
        fraction: Option<f32>,
    },
    /// A call has replaced a file. It is reported only where a user is present.
    #[serde(rename = "call.edited")]
    CallEdited {
        call: String,
        #[serde(flatten)]
        change: FileChange,
    },
    /// A call has sent a request, or a plugin that is not built in has read or changed a file.
    #[serde(rename = "call.accessed")]
    CallAccessed {
        call: String,
        #[serde(flatten)]
        access: Access,
    },
    /// The sandbox refused something.
    #[serde(rename = "call.denied")]
    CallDenied {
        call: String,
        #[serde(flatten)]
        denial: Denial,
    },
    /// A call, a refused access or a denied result is held until the user answers. An
    /// [`Answer`](super::Answer) ends that.
    #[serde(rename = "call.asking")]
    CallAsking {
        call: String,
        #[serde(flatten)]
        question: Question,
    },
    /// A question is over: it was answered, or nothing waits for it any more.
    #[serde(rename = "call.answered")]
    CallAnswered { call: String, allowed: bool },
    /// A call's one result.
    #[serde(rename = "call.finished")]
    CallFinished {
        call: String,
        #[serde(flatten)]
        outcome: Outcome,
    },
    /// A call that went on in the background after its result has ended.
    #[serde(rename = "call.exited")]
    CallExited {
        call: String,
        #[serde(flatten)]
        outcome: Outcome,
    },
    /// A call of `agent` has begun a session of its own. The agent that the user talks to has
    /// `depth` 0.
    #[serde(rename = "subagent.started")]
    SubagentStarted {
        call: String,
        name: String,
        session: String,
        model: String,
        depth: u32,
    },
    /// A subagent's request was answered. It counts towards the totals of the run.
    #[serde(rename = "subagent.spent")]
    SubagentSpent {
        call: String,
        usage: Usage,
        cost: Option<f64>,
    },
    /// The model was asked to summarise the conversation.
    #[serde(rename = "context.compacting")]
    ContextCompacting {},
    /// Older turns were replaced by their summary. The token counts are estimates.
    #[serde(rename = "context.compacted")]
    ContextCompacted {
        tokens_before: u64,
        tokens_after: u64,
        usage: Usage,
        cost: Option<f64>,
    },
    /// Old results, and the text of old edits, gave way to stubs. The token counts are estimates.
    #[serde(rename = "context.cleared")]
    ContextCleared {
        calls: Vec<String>,
        tokens_before: u64,
        tokens_after: u64,
    },
    /// A summary was empty or cut off. It was paid for, and replaced nothing.
    #[serde(rename = "context.summary_rejected")]
    SummaryRejected { usage: Usage, cost: Option<f64> },
    /// The work on a message has ended, and these files differ. `more` counts those that are not
    /// listed.
    #[serde(rename = "files.changed")]
    FilesChanged {
        files: Vec<FileChange>,
        more: usize,
        repository: bool,
    },
    /// Nothing more goes to the model until an input arrives.
    #[serde(rename = "session.idle")]
    SessionIdle {},
    /// Always last.
    #[serde(rename = "session.finished")]
    SessionFinished {
        status: Status,
        reason: StopReason,
        answer: Option<String>,
        usage: Usage,
        cost: Option<f64>,
    },
    /// Something is amiss, and the run goes on.
    #[serde(rename = "warning")]
    Warning { message: String },
    /// Something failed.
    #[serde(rename = "error")]
    Error {
        message: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<StopReason>,
    },
}

/// Why the work has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopReason {
    /// The model has given its answer.
    Completed,
    /// An input has stopped the run.
    Cancelled,
    /// A signal has ended the run.
    Interrupted,
    /// The run has made as many requests as it may.
    MaxTurns,
    /// It has cost as much as it may.
    MaxCost,
    /// The model's responses keep hitting its token limit.
    MaxTokens,
    /// The model or a safety filter has refused.
    Refusal,
    /// A `stop` hook keeps failing.
    StopHook,
    /// The model's answers keep missing the output schema.
    OutputSchema,
    /// Anything else has failed. An `error` event says what.
    Error,
}

impl StopReason {
    /// The status of a run that ends for this reason.
    pub fn status(self) -> Status {
        match self {
            Self::Completed => Status::Ok,
            Self::Cancelled => Status::Cancelled,
            Self::Interrupted => Status::Interrupted,
            _ => Status::Error,
        }
    }
}

impl EventKind {
    /// The [`InputAccepted`](Self::InputAccepted) that reports an input.
    pub fn accepted(input: Input) -> Self {
        let text = input.shown_text().map(String::from);
        Self::InputAccepted { id: input.id, text }
    }

    /// The [`CallStarted`](Self::CallStarted) that reports a call.
    pub fn started(call: &Call) -> Self {
        let arguments = call.arguments_object();
        Self::CallStarted {
            call: call.id.clone(),
            tool: call.tool.clone(),
            subject: subject_of(&arguments, 200),
            arguments,
        }
    }

    /// The id of the call that it is about.
    pub fn call_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::CallStarted { call, .. }
            | Self::CallOutput { call, .. }
            | Self::CallLog { call, .. }
            | Self::CallProgress { call, .. }
            | Self::CallEdited { call, .. }
            | Self::CallAccessed { call, .. }
            | Self::CallDenied { call, .. }
            | Self::CallAsking { call, .. }
            | Self::CallAnswered { call, .. }
            | Self::CallFinished { call, .. }
            | Self::CallExited { call, .. }
            | Self::SubagentStarted { call, .. }
            | Self::SubagentSpent { call, .. } => Some(call),
            _ => None,
        }
    }

    /// A [`Warning`](Self::Warning), for a front end to report through the same stream.
    pub fn warning(message: impl Into<String>) -> Self {
        Self::Warning {
            message: message.into(),
        }
    }

    /// An [`Error`](Self::Error), for a front end to report through the same stream.
    pub fn error(message: impl Into<String>) -> Self {
        Self::Error {
            message: message.into(),
            reason: None,
        }
    }
}

impl Event {
    /// An event that happens now.
    pub fn new(seq: u64, kind: EventKind) -> Self {
        Self {
            seq,
            time: Time::now(),
            parent: None,
            ancestry: Ancestry::default(),
            kind,
        }
    }

    /// The same event, about a call that has these calls above it.
    pub fn nested_in(self, ancestry: Ancestry) -> Self {
        Self {
            parent: ancestry.parent().map(String::from),
            ancestry,
            ..self
        }
    }
}
