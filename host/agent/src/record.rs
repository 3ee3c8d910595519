//! The lines of a session log. Their JSON form is format 1, and must stay readable.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidecell_core::event::{Input, Message, Mode, Outcome, Prefix, Response, Time, Usage};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub time: Time,
    pub record: Record,
    /// Whether a version that does not know the record must refuse the log, and not skip it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
}

impl Entry {
    pub fn new(time: Time, record: Record) -> Self {
        Self {
            time,
            required: matches!(record, Record::Cleared { .. } | Record::Rewind(_)),
            record,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// Requests start afresh: with `prefix`, and with `messages` in place of all earlier ones.
    Prefix {
        prefix: Arc<Prefix>,
        messages: Vec<Arc<Message>>,
        compaction: Option<Compaction>,
    },
    Input(Input),
    /// A request was sent. It added `message`, which holds all news so far, exactly as sent.
    Request {
        turn: u32,
        message: Option<Arc<Message>>,
    },
    /// From here on, the calls in this response may have started.
    Response {
        response: Response,
        cost: Option<f64>,
    },
    Aborted {
        reason: String,
    },
    Result {
        call: String,
        started: Option<Time>,
        outcome: Outcome,
    },
    /// The harness has something to tell the model. `ends` names a background call that is over.
    Notice {
        text: String,
        wakes: bool,
        ends: Option<String>,
    },
    /// The model is to be given a folder's instructions, which `text` frames.
    Instructions {
        folder: String,
        text: String,
    },
    /// These stubs stand in the messages from now on. The first `settled` messages are not looked
    /// at again.
    Cleared {
        stubs: Vec<Stub>,
        settled: usize,
    },
    /// A summary or a response was paid for, and was of no use.
    Discarded {
        usage: Usage,
        cost: Option<f64>,
    },
    /// The user has changed it. The model is told when planning begins or ends.
    Mode(Mode),
    Checkpoint(Checkpoint),
    Rewind(Rewind),
    Merge(Merge),
    Subagent(Subagent),
    /// What one request of a subagent's, at any depth, has cost.
    Delegated {
        call: String,
        usage: Usage,
        cost: Option<f64>,
    },
}

/// The session's worktree is about to be merged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Merge {
    /// The folder that it changes.
    pub project: PathBuf,
    /// The name of the folder, in the session's `merged`, that keeps the worktree's work.
    pub saved: String,
    /// The name of the journal of those changes.
    pub journal: String,
}

/// A call has begun a session of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subagent {
    pub call: String,
    /// The model's own call: `call` itself, or the script that made it. Older logs lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_call: Option<String>,
    pub name: String,
    pub session: String,
    pub model: String,
}

impl Subagent {
    /// The model's own call. In an older log, only the id tells which that was.
    pub fn root_call(&self) -> &str {
        self.root_call
            .as_deref()
            .or(self.call.split('.').next())
            .unwrap_or_default()
    }
}

/// Names the journal of the work on a message, or a snapshot of format 1 from before or after such
/// work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub project: PathBuf,
    /// `None` if it could not be made.
    pub name: Option<String>,
    /// The number of the message whose work it starts.
    pub starts: Option<usize>,
    #[serde(
        default,
        rename = "journal",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_journal: bool,
    /// Whether a snapshot was taken as the work before it ended. If not, that was cut short some
    /// time ago.
    pub ends: bool,
    /// What the tools could write.
    pub writable: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Rewind {
    /// The conversation goes back to before this message, counted from 1.
    Undo {
        message: usize,
        files: Option<FilePlan>,
    },
    /// The merge that followed the last message is taken back.
    Unmerge { files: Option<FilePlan> },
    /// The last undo is taken back.
    Redo { files: Option<FilePlan> },
    /// The plan of the last of those has been carried out.
    Restored,
}

impl Rewind {
    pub fn files(&self) -> Option<&FilePlan> {
        match self {
            Self::Undo { files, .. } | Self::Unmerge { files } | Self::Redo { files } => {
                files.as_ref()
            }
            Self::Restored => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FilePlan {
    pub project: PathBuf,
    pub name: String,
}

impl Record {
    /// The kinds above. A later version may write others.
    pub const KINDS: [&str; 16] = [
        "prefix",
        "input",
        "request",
        "response",
        "aborted",
        "result",
        "notice",
        "instructions",
        "cleared",
        "discarded",
        "mode",
        "checkpoint",
        "rewind",
        "merge",
        "subagent",
        "delegated",
    ];
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    pub summary: String,
    pub usage: Usage,
    pub cost: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Stub {
    Result { call: String, text: String },
    Arguments { call: String, arguments: String },
}

impl Stub {
    pub fn call(&self) -> &str {
        let (Self::Result { call, .. } | Self::Arguments { call, .. }) = self;
        call
    }
}
