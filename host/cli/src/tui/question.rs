//! A question on the screen: about a grant, about one call, the model's own, or after a plan.

use std::time::{Duration, Instant};

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use tidecell_runtime::{Answer, Mode, Question, QuestionKind};

use super::screen::{Lines, clean, indented, wrap};
use crate::wording::{self, OfferedAnswer};

/// A key that comes sooner after a question was meant for something else.
const READING_TIME: Duration = Duration::from_secs(1);
const AFTER_PLAN: [(Mode, &str); 3] = [
    (Mode::Work, "Go ahead"),
    (Mode::Ask, "Go ahead, and ask before each change"),
    (Mode::Plan, "Keep planning"),
];

/// The same key means "No" in every question.
fn key_of(answer: Answer, question: &Question) -> char {
    match answer {
        Answer::Once => '1',
        Answer::Session if question.grant().is_some() => '1',
        Answer::Session | Answer::Always => '2',
        Answer::Everywhere => '4',
        _ => '3',
    }
}

/// A question that waits for its answer.
#[derive(Clone, PartialEq)]
pub struct OpenQuestion {
    pub call: String,
    pub question: Question,
}

#[derive(Clone, PartialEq)]
pub enum Topic {
    Call(OpenQuestion),
    Plan,
}

#[derive(Clone)]
pub enum Decision {
    Answer(OfferedAnswer),
    Mode(Mode),
}

pub struct ShownQuestion {
    pub topic: Topic,
    /// The call's tool and subject.
    label: String,
    /// Each with its key and its words.
    choices: Vec<(char, String, Decision)>,
    selected: Option<usize>,
    pub since: Instant,
    /// Whether the composer still holds a message from before the question, which is no answer.
    pub has_older_draft: bool,
}

impl ShownQuestion {
    pub fn new(topic: Topic, label: String) -> Self {
        let mut choices = Vec::new();
        match &topic {
            Topic::Call(OpenQuestion { question, .. }) => {
                let offers = wording::offers(question);
                let is_number = |offer: &OfferedAnswer| offer.label.starts_with(char::is_numeric);
                let first = if offers.iter().any(is_number) {
                    'a'
                } else {
                    '1'
                };
                for (digit, offer) in (first..).zip(offers) {
                    let key = offer.answer.map_or(digit, |it| key_of(it, question));
                    choices.push((key, clean(&offer.label), Decision::Answer(offer)));
                }
            }
            Topic::Plan => {
                for (key, (mode, words)) in ('1'..).zip(AFTER_PLAN) {
                    choices.push((key, words.into(), Decision::Mode(mode)));
                }
            }
        }
        // "No" comes selected, so that a stray Enter allows nothing.
        let allows_nothing = |(.., decision): &(char, String, Decision)| match decision {
            Decision::Answer(offer) => offer.answer == Some(Answer::No),
            Decision::Mode(mode) => *mode == Mode::Plan,
        };
        Self {
            topic,
            label,
            selected: choices.iter().position(allows_nothing),
            choices,
            has_older_draft: true,
            since: Instant::now(),
        }
    }

    pub fn has_been_read(&self) -> bool {
        self.since.elapsed() >= READING_TIME
    }

    /// Whether the user may answer in their own words, which can start with a digit.
    pub fn takes_words(&self) -> bool {
        match &self.topic {
            Topic::Call(open) => matches!(open.question.kind, QuestionKind::Ask { .. }),
            Topic::Plan => true,
        }
    }

    /// The call of `ask` that a message would answer.
    pub fn awaits_reply(&self) -> Option<&str> {
        match &self.topic {
            Topic::Call(open) if self.takes_words() && !self.has_older_draft => Some(&open.call),
            _ => None,
        }
    }

    pub fn step(&mut self, by: isize) {
        let count = self.choices.len().max(1).cast_signed();
        let place = self.selected.map_or(by.min(0), |it| it.cast_signed() + by);
        self.selected = Some(place.rem_euclid(count).cast_unsigned());
    }

    /// That of a key, or else the selected one.
    pub fn decision(&self, key: Option<char>) -> Option<Decision> {
        let choice = match key {
            Some(key) => self.choices.iter().find(|(own, ..)| *own == key),
            None => self.choices.get(self.selected?),
        };
        choice.map(|(.., decision)| decision.clone())
    }

    /// Wrapped and never cut: the user must see all of what they allow.
    pub fn lines(&self, width: usize) -> Lines {
        let (head, details) = self.words();
        let margin = Span::from("  ");
        let mut lines = wrap(&Line::from(head), width, &"? ".yellow().bold(), &margin);
        for detail in &details {
            lines.extend(indented(detail, width));
        }
        for (place, (key, words, _)) in self.choices.iter().enumerate() {
            let mut line = Line::from(words.clone());
            let mut mark = Span::from(format!("  {key}. "));
            if Some(place) == self.selected {
                line = line.cyan().bold();
                mark = format!("❯ {key}. ").cyan().bold();
            }
            lines.extend(wrap(&line, width, &mark, &"     ".into()));
        }
        lines.push(Line::default());
        lines
    }

    /// Its first sentence, and the lines below that.
    fn words(&self) -> (Vec<Span<'static>>, Lines) {
        let Topic::Call(OpenQuestion { question, .. }) = &self.topic else {
            let hint = " Send a number, or say what to change.";
            return (vec!["Go ahead with this plan?".bold(), hint.dim()], vec![]);
        };
        let mut details = Vec::new();
        let mut head = match wording::request(question) {
            Some(request) => {
                let command = clean(&request.command.unwrap_or_default());
                details.extend(command.lines().map(|it| Line::from(it.to_owned()).bold()));
                details.extend(request.detail.map(|it| Line::from(clean(&it)).dim()));
                vec![
                    "The plugin ".into(),
                    question.plugin.clone().bold(),
                    request.verb.into(),
                    request.object.yellow().bold(),
                    request.rest.into(),
                ]
            }
            None if self.takes_words() => {
                let hint = match self.choices.first() {
                    None => " Type your answer.",
                    Some(('1', ..)) => " Send a number, or your own answer.",
                    Some(_) => " Send a letter, or your own answer.",
                };
                vec!["The model asks you.".bold(), hint.dim()]
            }
            None => vec![
                "Run ".into(),
                self.label.clone().bold(),
                ", as shown above?".into(),
            ],
        };
        if let Some(agent) = &question.agent {
            head.splice(..0, [agent.clone().cyan().bold(), ": ".into()]);
        }
        (head, details)
    }
}
