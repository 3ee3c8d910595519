//! What a call asks the user.

use serde::{Deserialize, Serialize};

use super::call::Denial;
use super::change::FileChange;

/// Something that a call waits for the user to allow. An [`Answer`](super::Answer) ends the wait.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "FlatQuestion", into = "FlatQuestion")]
#[non_exhaustive]
pub struct Question {
    /// The plugin whose call asks.
    pub plugin: String,
    /// The subagent whose call it is.
    pub agent: Option<String>,
    /// Why it asks. For a command outside the sandbox, these are the model's words.
    pub reason: String,
    /// What it asks for.
    pub kind: QuestionKind,
}

/// What a [`Question`] asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QuestionKind {
    /// A grant that the plugin lacks. [`Session`](super::Answer::Session),
    /// [`Always`](super::Answer::Always) and [`Everywhere`](super::Answer::Everywhere) give it.
    Grant {
        /// The grant, as `--allow` spells it.
        grant: String,
        /// The origins that it stands for, if it names a set of them.
        origins: Vec<String>,
    },
    /// To run one command outside the sandbox. Only [`Once`](super::Answer::Once) allows that.
    Outside {
        /// The whole command.
        command: String,
    },
    /// To run at all, in [`Mode::Ask`](super::Mode::Ask). [`Once`](super::Answer::Once) and
    /// [`Session`](super::Answer::Session) allow that.
    Consent {
        /// What the call would do, if it is a built-in edit.
        change: Option<Box<FileChange>>,
    },
    /// The model's own question, which is in `reason`. A [`Reply`](super::InputKind::Reply) answers
    /// it, and any [`Answer`](super::Answer) declines to.
    Ask {
        /// The answers that it suggests.
        options: Vec<String>,
    },
}

impl Question {
    /// A question of a call that is no subagent's.
    pub fn new(plugin: impl Into<String>, reason: impl Into<String>, kind: QuestionKind) -> Self {
        Self {
            plugin: plugin.into(),
            agent: None,
            reason: reason.into(),
            kind,
        }
    }

    /// Asks for the grant that would lift a denial. `None` if no grant can.
    pub fn to_lift(denial: &Denial) -> Option<Self> {
        let kind = QuestionKind::Grant {
            grant: denial.grant.clone()?,
            origins: denial.origins.clone(),
        };
        Some(Self {
            agent: denial.agent.clone(),
            ..Self::new(&denial.plugin, &denial.reason, kind)
        })
    }

    /// The grant that it asks for. Without one, it is about its own call alone.
    pub fn grant(&self) -> Option<&str> {
        match &self.kind {
            QuestionKind::Grant { grant, .. } => Some(grant),
            _ => None,
        }
    }
}

/// The JSON form: a denial's fields, and those of the kinds that have no grant.
#[derive(Serialize, Deserialize)]
struct FlatQuestion {
    #[serde(flatten)]
    denial: Denial,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    outside: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    change: Option<Box<FileChange>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    options: Option<Vec<String>>,
}

impl From<Question> for FlatQuestion {
    fn from(question: Question) -> Self {
        let mut denial = Denial::new(&question.plugin, None, question.reason);
        denial.agent = question.agent;
        let mut flat = Self {
            denial,
            outside: None,
            change: None,
            options: None,
        };
        match question.kind {
            QuestionKind::Grant { grant, origins } => {
                flat.denial.grant = Some(grant);
                flat.denial.origins = origins;
            }
            QuestionKind::Outside { command } => flat.outside = Some(command),
            QuestionKind::Consent { change } => flat.change = change,
            QuestionKind::Ask { options } => flat.options = Some(options),
        }
        flat
    }
}

impl From<FlatQuestion> for Question {
    fn from(flat: FlatQuestion) -> Self {
        let Denial {
            plugin,
            grant,
            reason,
            origins,
            agent,
        } = flat.denial;
        let kind = match (grant, flat.outside, flat.options) {
            (Some(grant), ..) => QuestionKind::Grant { grant, origins },
            (None, Some(command), _) => QuestionKind::Outside { command },
            (None, None, Some(options)) => QuestionKind::Ask { options },
            (None, None, None) => QuestionKind::Consent {
                change: flat.change,
            },
        };
        Self {
            plugin,
            agent,
            reason,
            kind,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_has_the_documented_json_form() {
        let grant = QuestionKind::Grant {
            grant: "net:@packages".into(),
            origins: vec!["https://pypi.org".into()],
        };
        let outside = QuestionKind::Outside {
            command: "make".into(),
        };
        let forms = [
            (
                grant,
                json!({
                    "plugin": "shell",
                    "grant": "net:@packages",
                    "reason": "why",
                    "origins": ["https://pypi.org"],
                }),
            ),
            (
                outside,
                json!({ "plugin": "shell", "grant": null, "reason": "why", "outside": "make" }),
            ),
            (
                QuestionKind::Consent { change: None },
                json!({ "plugin": "shell", "grant": null, "reason": "why" }),
            ),
        ];
        for (kind, form) in forms {
            let question = Question::new("shell", "why", kind);
            assert_eq!(serde_json::to_value(&question).unwrap(), form);
            assert_eq!(serde_json::from_value::<Question>(form).unwrap(), question);
        }
    }
}
