//! A question on the screen: about a grant, or about one call.

use std::time::{Duration, Instant};

use ratatui::style::Stylize;
use ratatui::text::Line;
use tidecell_runtime::{Answer, Question};

use super::picker::{Choice, Picker};
use super::screen::{Lines, clean, wrap};
use crate::wording::{self, OfferedAnswer};

/// A key that comes sooner after a question was meant for something else.
const READING_TIME: Duration = Duration::from_secs(1);

/// The same key means "No" in every question.
fn key_of(answer: Answer) -> char {
    match answer {
        Answer::Session | Answer::Once => '1',
        Answer::Always => '2',
        _ => '3',
    }
}

/// A question that waits for its answer.
#[derive(Clone, PartialEq)]
pub struct OpenQuestion {
    pub call: String,
    pub question: Question,
}

pub struct ShownQuestion {
    pub open: OpenQuestion,
    /// The call's tool and subject.
    label: String,
    pub picker: Picker,
    pub since: Instant,
}

impl ShownQuestion {
    pub fn new(open: OpenQuestion, label: String) -> Self {
        let choice = |offer: &OfferedAnswer| {
            let key = key_of(offer.answer);
            Choice {
                label: format!("{key}. {}", offer.label),
                ..Choice::new(key, "")
            }
        };
        let mut picker = Picker::new(wording::offers(&open.question).iter().map(choice).collect());
        // "No" comes selected, so that a stray Enter allows nothing.
        picker.step(-1);
        Self {
            open,
            label,
            picker,
            since: Instant::now(),
        }
    }

    pub fn has_been_read(&self) -> bool {
        self.since.elapsed() >= READING_TIME
    }

    /// The answer of a key, or else the selected one.
    pub fn answer(&self, key: Option<char>) -> Option<Answer> {
        let key = key.or_else(|| self.picker.chosen()?.chars().next())?;
        let offers = wording::offers(&self.open.question);
        offers
            .iter()
            .map(|offer| offer.answer)
            .find(|answer| key_of(*answer) == key)
    }

    /// Wrapped and never cut: the user must see all of what they allow.
    pub fn lines(&self, width: usize) -> Lines {
        let question = &self.open.question;
        let mut head = vec![
            "Run ".into(),
            self.label.clone().bold(),
            ", as shown above?".into(),
        ];
        let mut details = Vec::new();
        if let Some(request) = wording::request(question) {
            head = vec![
                "The plugin ".into(),
                question.plugin.clone().bold(),
                request.verb.into(),
                request.object.yellow().bold(),
                request.rest.into(),
            ];
            let command = clean(&request.command.unwrap_or_default());
            details.extend(
                command
                    .lines()
                    .map(|line| Line::from(line.to_owned()).bold()),
            );
            details.extend(
                request
                    .detail
                    .map(|detail| Line::from(clean(&detail)).dim()),
            );
        }
        if let Some(agent) = &question.agent {
            head.splice(..0, [agent.clone().cyan().bold(), ": ".into()]);
        }
        let mut lines = wrap(
            &Line::from(head),
            width,
            &"? ".yellow().bold(),
            &"  ".into(),
        );
        for detail in &details {
            lines.extend(wrap(detail, width, &"  ".into(), &"  ".into()));
        }
        lines.extend(self.picker.lines());
        lines.push(Line::default());
        lines
    }
}
