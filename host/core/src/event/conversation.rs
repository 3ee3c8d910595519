//! What is sent to a model, and what comes back.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cache::CacheLife;
use super::call::{Call, Content, Effect, Status, Tool};
use super::usage::Usage;

/// One side's turn in the conversation. Two user messages may follow each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// Results for the calls of the message before, in their order, and then all other news.
    User(Vec<Block>),
    /// A response of the model.
    Assistant(Vec<Part>),
}

/// A piece of a user message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    /// The user's words, or a notice from the harness.
    Text {
        /// The text.
        text: String,
    },
    /// The images that the user sent with their words.
    Attached {
        /// The images.
        content: Vec<Content>,
    },
    /// The one tool result that a call gets.
    Result {
        /// The call's id.
        call: String,
        /// `None` for a placeholder: the call still runs.
        status: Option<Status>,
        /// Text and images.
        content: Vec<Content>,
    },
    /// The result of a call that was given a placeholder. It is sent as user content.
    Late {
        /// The call's id.
        call: String,
        /// Text and images, already framed.
        content: Vec<Content>,
    },
    /// A placeholder or late result in a vendor's own async mode. Only a provider whose
    /// [`Model`](super::Model) asks for that mode is sent one.
    Update {
        /// The call's id.
        call: String,
        /// `None` while the call still runs.
        status: Option<Status>,
        /// Text and images.
        content: Vec<Content>,
    },
}

impl Block {
    /// The user's words.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }

    /// The result of a call.
    pub fn result(call: impl Into<String>, status: Status, content: Vec<Content>) -> Self {
        Self::Result {
            call: call.into(),
            status: Some(status),
            content,
        }
    }
}

/// A piece of a model's response.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    /// Words for the user.
    Text {
        /// The text.
        text: String,
    },
    /// A tool call.
    Call(Call),
    /// Reasoning, or other data that the provider must send back exactly as it came.
    /// It is dropped when the model changes, or anything before it does.
    Replay {
        /// In the provider's own format.
        data: Value,
        /// Whether it stays valid when earlier messages change, and so goes only when the model
        /// does.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        standalone: bool,
    },
}

impl Part {
    /// Words for the user.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }

    /// Data that later requests give back to the provider.
    pub fn replay(data: Value) -> Self {
        Self::Replay {
            data,
            standalone: false,
        }
    }

    /// As [`replay`](Self::replay), for data that a clearing or a compaction must keep.
    pub fn standalone_replay(data: Value) -> Self {
        Self::Replay {
            data,
            standalone: true,
        }
    }

    /// The text of `parts`, a paragraph each.
    pub fn join(parts: &[Self]) -> String {
        let texts = parts.iter().filter_map(|part| match part {
            Self::Text { text } => Some(text.as_str()),
            _ => None,
        });
        texts.collect::<Vec<_>>().join("\n\n")
    }

    /// The calls among `parts`.
    pub fn calls(parts: &[Self]) -> impl Iterator<Item = &Call> {
        parts.iter().filter_map(|part| match part {
            Self::Call(call) => Some(call),
            _ => None,
        })
    }
}

/// How hard a model should think.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names are the scale")]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl std::fmt::Display for Effort {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::str::FromStr for Effort {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        serde_json::from_value(text.into())
            .map_err(|_| anyhow::anyhow!("use low, medium, high, xhigh or max"))
    }
}

/// The tool by which a model waits for its calls.
pub const WAIT_TOOL: &str = "wait";

/// What every request starts with. A change to any of it makes the provider's cache cold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prefix {
    pub model: String,
    pub system: String,
    pub tools: Vec<Tool>,
    pub native_async: bool,
    /// Whether the tool named [`WAIT_TOOL`] is Tidecell's own, which the coordinator answers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_wait: bool,
    /// Logs of the first release lack them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub facts: Option<PromptFacts>,
}

/// What a system prompt was made for. A resume keeps the logged prompt while these hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PromptFacts {
    pub workspace: PathBuf,
    pub blocking: bool,
    /// The digest of what was added for this session, which may quote a secret.
    pub instructions: Option<String>,
}

impl Prefix {
    pub fn only_reads(&self, tool: &str) -> bool {
        self.tools
            .iter()
            .any(|known| known.name == tool && known.effect == Effect::Reads)
    }
}

/// A conversation that a request shares with the history, so that a turn costs the same however
/// many came before.
pub type Messages = Arc<Vec<Arc<Message>>>;

/// A request to a model. Its messages extend those of the request before, except after a clearing
/// or a compaction.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    #[doc(hidden)]
    pub session: String,
    #[doc(hidden)]
    pub prefix: Arc<Prefix>,
    #[doc(hidden)]
    pub messages: Messages,
    #[doc(hidden)]
    pub effort: Option<Effort>,
    #[doc(hidden)]
    pub is_summary: bool,
    /// Whether it shares its start with other requests.
    #[doc(hidden)]
    pub is_cached: bool,
    /// Whether a user is there to read the reasoning.
    #[doc(hidden)]
    pub shows_reasoning: bool,
    #[doc(hidden)]
    pub cache_life: CacheLife,
    /// How many messages the next clearing will leave as they are.
    #[doc(hidden)]
    pub settled: usize,
}

impl Request {
    /// A request of your own, to try a `Provider` or to use one without an
    /// agent.
    pub fn new(system: impl Into<String>, tools: Vec<Tool>, messages: Vec<Message>) -> Self {
        Self {
            session: format!("{:012x}", fastrand::u64(..1 << 48)),
            prefix: Arc::new(Prefix {
                system: system.into(),
                tools,
                ..Prefix::default()
            }),
            messages: Arc::new(messages.into_iter().map(Arc::new).collect()),
            effort: None,
            is_summary: false,
            is_cached: true,
            shows_reasoning: false,
            cache_life: CacheLife::FiveMinutes,
            settled: 0,
        }
    }

    /// Sets the [effort](Self::effort).
    pub fn with_effort(self, effort: Option<Effort>) -> Self {
        Self { effort, ..self }
    }

    /// The session's id, for use as a cache key.
    pub fn session(&self) -> &str {
        &self.session
    }

    /// The system prompt.
    pub fn system(&self) -> &str {
        &self.prefix.system
    }

    /// The tools that the model may call.
    pub fn tools(&self) -> &[Tool] {
        &self.prefix.tools
    }

    /// The conversation, oldest first.
    pub fn messages(&self) -> impl DoubleEndedIterator<Item = &Message> {
        self.messages.iter().map(|message| &**message)
    }

    /// The effort that the user chose, if any.
    pub fn effort(&self) -> Option<Effort> {
        self.effort
    }
}

/// A model's complete response.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Response {
    /// What it said and called, in order.
    pub parts: Vec<Part>,
    /// The tokens that it used.
    pub usage: Usage,
    /// Whether the token limit cut it off. Its calls then never run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut_off: bool,
    /// In US dollars, if the provider says so itself. It wins over the model's prices.
    #[serde(skip)]
    pub cost: Option<f64>,
}

impl Response {
    /// A response that used no tokens and was not cut off.
    pub fn new(parts: Vec<Part>) -> Self {
        Self {
            parts,
            ..Self::default()
        }
    }
}

/// Why a request failed, which decides what the agent does next.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ProviderError {
    #[doc(hidden)]
    pub kind: FailureKind,
    #[doc(hidden)]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    Transient {
        retry_after: Option<Duration>,
    },
    Overflow,
    /// Fatal too. Only the provider knows where the key came from.
    KeyRefused,
    /// Fatal too, unless the provider can leave out what the server objects to.
    Rejected,
    /// Fatal too. A safety filter stopped the request or the response.
    Filtered,
    Fatal,
}

impl FailureKind {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Transient { .. } | Self::Overflow)
    }
}

impl ProviderError {
    /// The request is tried again, after `retry_after` or else with backoff.
    pub fn transient(message: impl Into<String>, retry_after: Option<Duration>) -> Self {
        Self {
            kind: FailureKind::Transient { retry_after },
            message: message.into(),
        }
    }

    /// The conversation is too long. It is compacted, and the request tried once more.
    pub fn overflow(message: impl Into<String>) -> Self {
        Self {
            kind: FailureKind::Overflow,
            message: message.into(),
        }
    }

    /// The run fails.
    pub fn fatal(message: impl Into<String>) -> Self {
        Self {
            kind: FailureKind::Fatal,
            message: message.into(),
        }
    }

    /// Whether the same request might succeed later, or elsewhere.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, FailureKind::Transient { .. })
    }
}
