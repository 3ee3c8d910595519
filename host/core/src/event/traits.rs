//! What a host and a front end should know about a tool, beside its name and schema.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::limit::Limits;

/// How a tool wants to be treated. A plugin states it in a tool's `extra`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traits {
    /// What it is of no use without. Until that is there, no model is offered it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offered_with: Option<OfferedWith>,
    /// Its own defaults. For a plugin, one above Tidecell's takes a `limit:` grant.
    #[serde(skip_serializing_if = "Limits::is_empty")]
    pub limits: Limits,
    /// Whether it touches files. If not, a plugin's tool is given none, and no edit waits for it.
    pub files: bool,
    /// How a front end shows a call that succeeded.
    pub show: Show,
    /// The tool of its own plugin that it stands in for, when it is offered. Disabling that one
    /// disables it too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
    /// Its one argument, a string, if a model may write that bare and not as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freeform: Option<String>,
    /// Whether it starts without waiting for edits. No plugin can ask for this.
    #[serde(skip)]
    pub skips_queue: bool,
}

impl Default for Traits {
    fn default() -> Self {
        Self {
            offered_with: None,
            limits: Limits::default(),
            files: true,
            show: Show::Output,
            replaces: None,
            freeform: None,
            skips_queue: false,
        }
    }
}

/// Something that a tool needs in order to be of use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OfferedWith {
    /// A `net:` grant.
    Net,
    /// At least one Agent Skill.
    Skills,
    /// A model that [prefers patches](super::Model::prefers_patches).
    Patches,
    /// More tools than are worth declaring to a model.
    ManyTools,
}

/// How a front end shows a call that succeeded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Show {
    /// The end of its output.
    Output,
    /// Only that it ran.
    Quiet,
    /// The change between two of its arguments, and between the same two of each item of `edits`.
    Diff {
        /// The argument that holds the text before, if any does.
        old: Option<String>,
        /// The argument that holds the text after.
        new: String,
    },
    /// The patch in this argument.
    Patch(String),
}

/// One change that a call's arguments spell out.
pub struct Replacement<'a> {
    /// `None` stands for the whole file.
    pub old: Option<&'a str>,
    pub new: &'a str,
    pub is_everywhere: bool,
}

impl Show {
    /// The changes of a [`Diff`](Self::Diff), in the order in which they are made.
    #[doc(hidden)]
    pub fn replacements<'a>(&self, arguments: &'a Value) -> Vec<Replacement<'a>> {
        let Self::Diff { old, new } = self else {
            return Vec::new();
        };
        let listed = arguments["edits"].as_array().into_iter().flatten();
        let replacement = |fields: &'a Value| {
            let replacement = Replacement {
                old: old
                    .as_ref()
                    .map(|old| fields[old].as_str().unwrap_or_default()),
                new: fields[new].as_str()?,
                is_everywhere: fields["all"] == true,
            };
            let is_blank = replacement.old == Some("") && replacement.new.is_empty();
            (!is_blank).then_some(replacement)
        };
        let all = std::iter::once(arguments).chain(listed);
        all.filter_map(replacement).collect()
    }
}

impl Traits {
    /// Reads a tool's `extra`. What this version does not understand is ignored, as the contract
    /// promises.
    pub fn from_extra(extra: &str) -> Self {
        let extra: Value = serde_json::from_str(extra).unwrap_or_default();
        let mut limits = Limits::default();
        for (name, value) in extra["limits"].as_object().into_iter().flatten() {
            if let Ok(limit) = Limits::deserialize(serde_json::json!({ name: value })) {
                limits = limits.overridden_by(&limit);
            }
        }
        Self {
            offered_with: OfferedWith::deserialize(&extra["offered_with"]).ok(),
            limits,
            files: extra["files"] != false,
            show: Show::deserialize(&extra["show"]).unwrap_or(Show::Output),
            replaces: extra["replaces"].as_str().map(String::from),
            freeform: extra["freeform"].as_str().map(String::from),
            skips_queue: false,
        }
    }

    /// Whether every trait has its default value.
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}
