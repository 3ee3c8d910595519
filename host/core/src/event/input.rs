//! What the user tells a running agent.

use serde::{Deserialize, Serialize};

use super::call::Content;

/// Something that the user tells a running agent. Its JSON form is a line of `--inputs`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Input {
    /// An input whose id the session has seen is dropped, so sending one again is safe.
    pub id: String,
    /// What it says.
    #[serde(flatten)]
    pub kind: InputKind,
    /// What the user typed, if a message's text was made from that, as a named prompt's is. Front
    /// ends show it, and the model never sees it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub typed: Option<String>,
    /// The task of a read-only subagent that answers the message, in place of the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delegated: Option<String>,
}

impl Input {
    /// An input with the sender's own id.
    pub fn new(id: impl Into<String>, kind: InputKind) -> Self {
        Self {
            id: id.into(),
            kind,
            typed: None,
            delegated: None,
        }
    }

    /// A message as the user knows it.
    pub fn shown_text(&self) -> Option<&str> {
        match &self.kind {
            InputKind::Message { text, .. } => Some(self.typed.as_ref().unwrap_or(text)),
            _ => None,
        }
    }
}

/// An input with a fresh id.
impl From<InputKind> for Input {
    fn from(kind: InputKind) -> Self {
        Self::new(format!("{:016x}", fastrand::u64(..)), kind)
    }
}

/// What an [`Input`] says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum InputKind {
    /// Words for the model. They replace a request in flight; calls keep running.
    Message {
        /// The words.
        text: String,
        /// The images that come with them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Content>,
    },
    /// Something for the model to know, which it reads with its next request.
    Note {
        /// The words.
        text: String,
    },
    /// Stops one call.
    Cancel {
        /// The call's id.
        call: String,
    },
    /// Silences the model until the next message. Calls keep running.
    Interrupt,
    /// Does the same, and cancels every call but those in the background.
    Halt,
    /// Summarises the conversation now.
    Compact,
    /// Cancels every call, and ends the run.
    Stop,
    /// Answers a `call.asking` event, and every other that is about the same grant.
    Answer {
        /// The call's id.
        call: String,
        /// What the user decided.
        answer: Answer,
    },
    /// Answers a question of the `ask` tool.
    Reply {
        /// The call's id.
        call: String,
        /// One of its options, or the user's own words.
        text: String,
    },
}

/// A message of text alone.
impl<T: Into<String>> From<T> for InputKind {
    fn from(text: T) -> Self {
        Self::message(text)
    }
}

/// What the user decided about a grant that a call was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Answer {
    /// The plugin has it for as long as its toolbox lasts. In [`Mode::Ask`](super::Mode::Ask), the
    /// call runs, and the same one is not asked about again in this run.
    Session,
    /// It is also stored for this project, in the user's config file.
    Always,
    /// It is also stored for every project: in the config file for a built-in plugin, and else with
    /// the plugin.
    Everywhere,
    /// The model is told to do without it, and the user is not asked about it again.
    No,
    /// The call that a question without a grant is about may run.
    Once,
}

impl InputKind {
    /// An [`Answer`](Self::Answer).
    pub fn answer(call: impl Into<String>, answer: Answer) -> Self {
        Self::Answer {
            call: call.into(),
            answer,
        }
    }

    /// A [`Reply`](Self::Reply).
    pub fn reply(call: impl Into<String>, text: impl Into<String>) -> Self {
        Self::Reply {
            call: call.into(),
            text: text.into(),
        }
    }

    /// A [`Message`](Self::Message).
    pub fn message(text: impl Into<String>) -> Self {
        Self::message_with_images(text, Vec::new())
    }

    /// A [`Message`](Self::Message) with images.
    pub fn message_with_images(text: impl Into<String>, images: Vec<Content>) -> Self {
        Self::Message {
            text: text.into(),
            images,
        }
    }

    /// A [`Note`](Self::Note).
    pub fn note(text: impl Into<String>) -> Self {
        Self::Note { text: text.into() }
    }

    /// A [`Cancel`](Self::Cancel).
    pub fn cancel(call: impl Into<String>) -> Self {
        Self::Cancel { call: call.into() }
    }
}
