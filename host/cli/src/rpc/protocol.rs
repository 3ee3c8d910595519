//! The lines of `tidecell rpc`. `docs/reference/protocol.md` describes them, and they are stable.

use anyhow::Error;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidecell_runtime::{Effect, Effort, Event, Grant, Outcome, Question, Tool, UsageError};

use crate::commands::consent::NeedsConsent;

/// What a client's line says, beside its `id`.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    Version {},
    Tools {},
    Allow {
        grant: String,
    },
    Install(InstallRequest),
    Call {
        tool: String,
        arguments: Option<Value>,
        #[serde(default)]
        events: bool,
    },
    Run(Box<RunRequest>),
    Send {
        run: String,
        text: String,
    },
    /// Its `id` is that of the request to stop, whose reply is the only one.
    Cancel {},
    /// Its `id` is that of a callback. It has no reply.
    Return {
        #[serde(default)]
        value: Value,
        error: Option<String>,
    },
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InstallRequest {
    pub source: String,
    pub name: Option<String>,
    pub allow: Vec<Grant>,
    pub accept: bool,
    pub without: Vec<Grant>,
    pub sha256: Option<String>,
    pub key: Option<String>,
    pub args: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunRequest {
    pub prompt: String,
    pub session: Option<String>,
    /// The id of a run that may still be open.
    pub replaces: Option<String>,
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub effort: Option<Effort>,
    pub instructions: Option<String>,
    pub max_turns: Option<i64>,
    pub max_cost: Option<f64>,
    pub output_schema: Option<Value>,
    pub functions: Vec<Tool>,
    pub questions: bool,
}

/// A line for the client.
#[derive(Serialize)]
pub struct Line {
    /// Of the request that it is about.
    pub id: Option<String>,
    #[serde(flatten)]
    pub message: Message,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Message {
    Result {
        value: Reply,
    },
    Error {
        kind: ErrorKind,
        message: String,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        needs: Vec<String>,
    },
    Event {
        event: Box<Event>,
    },
    Function {
        callback: String,
        name: String,
        arguments: Value,
    },
    Question {
        callback: String,
        kind: &'static str,
        question: Question,
    },
    /// Nothing waits for that callback any more.
    Withdrawn {
        callback: String,
    },
    Warning {
        message: String,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Reply {
    Nothing,
    Tools(Vec<ListedTool>),
    Outcome(Outcome),
    Other(Value),
}

#[derive(Serialize)]
pub struct ListedTool {
    pub name: String,
    pub description: String,
    pub input_schema: Value,
    pub effect: Effect,
    pub plugin: String,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    Usage,
    Consent,
    Failed,
}

impl Message {
    /// The one line that ends a request.
    pub fn ending(result: Result<Reply, Error>) -> Self {
        let error = match result {
            Ok(value) => return Self::Result { value },
            Err(error) => error,
        };
        if let Some(NeedsConsent(needs)) = error.downcast_ref() {
            return Self::Error {
                kind: ErrorKind::Consent,
                message: format!(
                    "the plugin needs {}. Nothing changed. Give it that with `allow`, or agree to \
                     all that it asks for with `accept`",
                    needs.join(", ")
                ),
                needs: needs.clone(),
            };
        }
        Self::Error {
            kind: if error.is::<UsageError>() {
                ErrorKind::Usage
            } else {
                ErrorKind::Failed
            },
            message: format!("{error:#}"),
            needs: Vec::new(),
        }
    }
}

/// Marks an error as the client's mistake.
pub fn usage(error: impl Into<Error>) -> Error {
    UsageError::new(format!("{:#}", error.into())).into()
}
