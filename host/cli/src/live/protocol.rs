//! What a session's process and its clients say to each other, as one line of JSON each.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidecell_runtime::{
    Effort, Event, Grant, GrantScope, Input, Mode, Model, NamedPrompt, Plugin, Show, TokenShare,
    Tool, Toolbox, Usage,
};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use crate::args::Allow;

/// Each gets one [`Update::Reply`], unless the connection ends first.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Asks for the conversation so far, and for all that follows. A terminal can answer questions,
    /// and keeps an idle session from ending.
    Attach {
        is_terminal: bool,
    },
    Status,
    Input(Input),
    /// A message for when the work in hand is done.
    Queue(Input),
    /// Takes all of those back.
    Unqueue,
    Type {
        call: String,
        text: String,
    },
    /// Runs a command of the user's own.
    Command(String),
    Tour,
    Model(String),
    Effort(Effort),
    Mode(Mode),
    Allow(Allow),
    Revoke(Allow),
    Grants,
    Tools,
    Prompts,
    Context,
    GitDiff(String),
    Undo {
        to: Option<usize>,
        force: bool,
    },
    Redo {
        force: bool,
    },
    Merge,
    /// Hands a merge's conflicts to the model.
    Resolve,
    /// Ends a pause for the cost.
    GoOn,
    /// Leaves, and lets the work go on.
    Detach,
    /// Leaves, and stops the work, if there is any.
    Quit,
    Stop,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    Failed {
        message: String,
        is_usage: bool,
    },
    Status(Status),
    Grants(Vec<HeldGrant>),
    Tools(Vec<Tool>),
    Prompts(Vec<NamedPrompt>),
    Context(Vec<TokenShare>),
    Diff(String),
    Unqueued(Vec<String>),
    /// With the message that was taken back, which is empty for a merge.
    Undone(String),
    /// What a merge did, in words.
    Merged(String),
    Conflict(String),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Update {
    Reply(Reply),
    Event(Box<Event>),
    /// Replaces the conversation. After an undo, the terminal has shown these events already.
    Recap {
        events: Vec<Event>,
        is_known: bool,
    },
    Settings(Box<Settings>),
    Status(Status),
    /// For the user alone.
    Notice(String),
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Working,
    Asking,
    #[default]
    Idle,
    Ended,
}

impl Activity {
    pub fn is_busy(self) -> bool {
        matches!(self, Self::Working | Self::Asking)
    }
}

impl std::fmt::Display for Activity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// `None` before the first message.
    pub session: Option<String>,
    pub activity: Activity,
    /// Why it waits for the user's word before its next request.
    pub pause: Option<String>,
    /// The start of each message that waits for the end of the work.
    pub queued: Vec<String>,
    /// Of the whole session, with what was undone.
    pub usage: Usage,
    pub spent: f64,
    pub has_unpriced_turn: bool,
}

impl Status {
    pub fn spend(&mut self, usage: Usage, cost: Option<f64>) {
        self.usage += usage;
        self.spent += cost.unwrap_or_default();
        self.has_unpriced_turn |= cost.is_none() && usage != Usage::default();
    }
}

/// What a terminal shows of how a session is set up.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    #[serde(with = "tidecell_core::raw_path")]
    pub workspace: PathBuf,
    /// The id of the worktree that holds the workspace.
    pub worktree: Option<String>,
    pub model: Option<ModelFacts>,
    pub effort: Option<Effort>,
    pub mode: Mode,
    pub is_unconfined: bool,
    pub is_touring: bool,
    /// By tool.
    pub shows: HashMap<String, Show>,
}

impl Settings {
    pub fn new(toolbox: &Toolbox, model: Option<Model>) -> Self {
        // With those that are not offered, which a stored session may have called.
        let tools = toolbox
            .plugins()
            .flat_map(Plugin::tools)
            .chain(toolbox.tools().cloned());
        Self {
            workspace: toolbox.workspace().into(),
            model: model.map(|model| ModelFacts {
                has_known_cost: model.has_known_cost(),
                context_window: model.context_window,
                name: model.name,
            }),
            mode: toolbox.mode(),
            shows: tools.map(|tool| (tool.name, tool.traits.show)).collect(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ModelFacts {
    pub name: String,
    pub context_window: Option<u64>,
    pub has_known_cost: bool,
}

#[derive(Serialize, Deserialize)]
pub struct HeldGrant {
    pub plugin: Option<String>,
    pub grant: Grant,
    pub scope: GrantScope,
}

pub fn line(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

pub struct Reader(Lines<BufReader<OwnedReadHalf>>);

pub fn split(stream: UnixStream) -> (Reader, OwnedWriteHalf) {
    let (reader, writer) = stream.into_split();
    (
        Reader(BufReader::with_capacity(64 << 10, reader).lines()),
        writer,
    )
}

impl Reader {
    /// `None` once the connection has ended. It is safe to cancel.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Option<serde_json::Result<T>> {
        Some(serde_json::from_str(&self.0.next_line().await.ok()??))
    }
}
