//! Tools, their calls, and what comes of a call.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::text;
use super::traits::Traits;

/// What a tool may do. The sandbox enforces it, and calls are ordered by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Changes nothing, so it may run again after a crash.
    Reads,
    /// Changes files quickly. Later calls wait for it.
    Edits,
    /// Anything that its plugin was granted. Nothing waits for it.
    Acts,
}

impl Effect {
    /// Whether a tool of this effect may do all that one of `other` may.
    pub fn covers(self, other: Self) -> bool {
        self == other || self == Self::Acts || other == Self::Reads
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A tool as a model sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    /// The name to call it by.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub input_schema: Value,
    /// What it may do.
    pub effect: Effect,
    /// How it wants to be treated. Models are not told.
    #[serde(default, skip_serializing_if = "Traits::is_default")]
    pub traits: Traits,
}

impl Tool {
    /// A tool with the default [`Traits`]. The root of `input_schema` has `"type": "object"`.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
        effect: Effect,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            input_schema,
            effect,
            traits: Traits::default(),
        }
    }

    /// The names of its arguments, as in `{path, offset?}`.
    pub fn signature(&self) -> String {
        let mut names = Vec::new();
        if let Some(properties) = self.input_schema["properties"].as_object() {
            for key in properties.keys() {
                let mut name = text::one_line(key, 60);
                if !is_required(&self.input_schema, key) {
                    name.push('?');
                }
                names.push(name);
            }
        }
        format!("{{{}}}", names.join(", "))
    }
}

pub fn is_required(schema: &Value, key: &str) -> bool {
    schema["required"]
        .as_array()
        .is_some_and(|keys| keys.iter().any(|required| required == key))
}

/// A request to run a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Call {
    /// Names the call in events and results.
    pub id: String,
    /// The tool's name.
    pub tool: String,
    /// JSON text, as written: a model's may be invalid.
    pub arguments: String,
}

impl Call {
    /// A call of `tool`, with `arguments` as JSON text.
    pub fn new(
        id: impl Into<String>,
        tool: impl Into<String>,
        arguments: impl Into<String>,
    ) -> Self {
        Self {
            id: id.into(),
            tool: tool.into(),
            arguments: arguments.into(),
        }
    }

    /// The arguments as an object. Text that is not one is wrapped, as servers refuse to replay it.
    pub fn arguments_object(&self) -> Value {
        match serde_json::from_str(&self.arguments) {
            Ok(object @ Value::Object(_)) => object,
            _ => serde_json::json!({ "invalid_arguments": self.arguments }),
        }
    }

    /// The command, path or the like that tells this call from others of its tool, on one line.
    pub fn subject(&self, max_bytes: usize) -> String {
        subject_of(&self.arguments_object(), max_bytes)
    }
}

/// [`Call::subject`], for arguments that are parsed already.
pub(super) fn subject_of(arguments: &Value, max_bytes: usize) -> String {
    let Some(object) = arguments.as_object().filter(|object| !object.is_empty()) else {
        return String::new();
    };
    let preferred = ["command", "pattern", "url", "path", "task"]
        .into_iter()
        .filter_map(|key| object.get(key));
    match preferred.chain(object.values()).find_map(Value::as_str) {
        Some(subject) => text::one_line(subject, max_bytes),
        None => text::one_line(&arguments.to_string(), max_bytes),
    }
}

/// How a call or a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It succeeded.
    Ok,
    /// It failed, trapped or broke a limit.
    Error,
    /// It failed after the sandbox refused it something.
    Denied,
    /// It ran out of time.
    Timeout,
    /// It was stopped on request.
    Cancelled,
    /// A signal or a crash ended it.
    Interrupted,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A piece of a result. Its JSON form is an MCP content block.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Content {
    /// Plain text.
    Text {
        /// The text.
        text: String,
    },
    /// A PNG, JPEG, GIF or WebP image.
    Image {
        /// The file, in base64.
        data: String,
        /// Its media type.
        #[serde(rename = "mimeType")]
        media_type: String,
    },
    /// Any other MCP content block.
    #[serde(untagged)]
    Other(Value),
}

impl Content {
    /// Plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }

    /// An image, from its file in base64.
    pub fn image(data: impl Into<String>, media_type: impl Into<String>) -> Self {
        Self::Image {
            data: data.into(),
            media_type: media_type.into(),
        }
    }

    /// All of `content` as text, with a mark in place of each image.
    pub fn join(content: &[Self]) -> String {
        let mut joined = String::new();
        for piece in content {
            match piece {
                Self::Text { text } => text::push_line(&mut joined, text),
                Self::Image { media_type, .. } => {
                    text::push_line(&mut joined, &format!("[{media_type}]"))
                }
                Self::Other(block) => text::push_line(&mut joined, &block.to_string()),
            }
        }
        joined
    }

    /// Whether it is an [`Image`](Self::Image).
    pub fn is_image(&self) -> bool {
        matches!(self, Self::Image { .. })
    }
}

/// Something that the sandbox refused a plugin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Denial {
    /// The plugin that was refused.
    pub plugin: String,
    /// The grant that would allow it, unless none can.
    pub grant: Option<String>,
    /// What was refused, and how to allow it.
    pub reason: String,
    /// The origins that the grant stands for, if it names a set of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<String>,
    /// The subagent whose call it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
}

impl Denial {
    /// A refusal of `plugin`, with the grant that would allow it, if any can.
    pub fn new(plugin: &str, grant: Option<String>, reason: String) -> Self {
        Self {
            plugin: plugin.into(),
            grant,
            reason,
            origins: Vec::new(),
            agent: None,
        }
    }
}

/// The result of a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// How it ended.
    pub status: Status,
    /// What it returned, or why it failed.
    pub content: Vec<Content>,
    /// The JSON value that it returned, which `content` also holds as text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub structured: Option<Value>,
    /// What it was refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denials: Vec<Denial>,
    /// How much of the middle of its text was left out. The `job` tool pages through it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub omitted_bytes: Option<u64>,
    /// Whether it goes on in the background.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub background: bool,
    /// What was wrong with the call itself, if that kept it from running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mistake: Option<Mistake>,
}

/// A caller's mistake, for which no tool has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mistake {
    /// There is no tool of that name.
    UnknownTool,
    /// The arguments do not fit the tool's schema.
    InvalidArguments,
}

impl Outcome {
    /// A result with this content.
    pub fn new(status: Status, content: Vec<Content>) -> Self {
        Self {
            status,
            content,
            structured: None,
            denials: Vec::new(),
            omitted_bytes: None,
            background: false,
            mistake: None,
        }
    }

    /// A result that is one text.
    pub fn saying(status: Status, text: impl Into<String>) -> Self {
        Self::new(status, vec![Content::text(text)])
    }

    /// A success that is a JSON value.
    pub fn json(value: Value) -> Self {
        let content = vec![Content::text(value.to_string())];
        Self {
            structured: Some(value),
            ..Self::new(Status::Ok, content)
        }
    }

    /// The content as text.
    pub fn text(&self) -> String {
        Content::join(&self.content)
    }

    /// Adds a line after the content.
    pub fn note(&mut self, line: &str) {
        match self.content.last_mut() {
            Some(Content::Text { text }) if self.structured.is_none() => {
                text::push_line(text, line)
            }
            _ => self.content.push(Content::text(line)),
        }
    }
}
