//! Readable progress on standard error: a line for each thing that happens and, on a terminal, a
//! live one below.

use std::collections::HashMap;
use std::time::Duration;

use anstyle::Style;
use indicatif::{ProgressBar, ProgressStyle};
use tidecell_runtime::text::{last_line, one_line};
use tidecell_runtime::{Event, EventKind, Outcome, Status, Time};

use crate::formatting;
use crate::nesting::Nesting;
use crate::output::{self, BAD, DIM, GOOD, ODD};

struct Running {
    label: String,
    subject: String,
    since: Time,
}

pub struct Progress {
    live: ProgressBar,
    running: HashMap<String, Running>,
    /// Calls that the model has been told are running, and whose results it will get late.
    labels: HashMap<String, String>,
    /// Whether each call gets lines of its own. A lone call's result speaks for itself.
    lists_calls: bool,
    nesting: Nesting,
}

impl Progress {
    pub fn new(lists_calls: bool) -> Self {
        let live = ProgressBar::new_spinner();
        if let Ok(style) = ProgressStyle::with_template("{spinner} {wide_msg:.dim}") {
            live.set_style(style);
        }
        if !live.is_hidden() {
            live.enable_steady_tick(Duration::from_millis(120));
        }
        Self {
            live,
            running: HashMap::new(),
            labels: HashMap::new(),
            lists_calls,
            nesting: Nesting::default(),
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }

    /// Runs `write` with the live line out of the way.
    pub fn suspend<T>(&self, write: impl FnOnce() -> T) -> T {
        self.live.suspend(write)
    }

    pub fn say(&self, style: Style, label: &str, text: &str) {
        self.suspend(|| output::note(style, label, text));
    }

    fn show_latest(&self, call: &str, text: &str) {
        if !self.live.is_hidden()
            && let Some(running) = self.running.get(call)
            && let Some(line) = last_line(text)
        {
            self.live.set_message(format!(
                "{} running · {}: {line}",
                self.running.len(),
                one_line(&running.label, 30)
            ));
        }
    }

    fn show_finished(&mut self, call: &str, outcome: &Outcome, time: Time) {
        let (label, since) = match self.running.remove(call) {
            Some(running) => (running.label, running.since),
            None => (call.to_owned(), time),
        };
        let (style, why) = match outcome.status {
            Status::Ok if outcome.background => (GOOD, ", in the background".to_owned()),
            Status::Ok => (GOOD, String::new()),
            Status::Denied => (ODD, ", denied".to_owned()),
            _ => {
                let reason = last_line(&outcome.text()).unwrap_or_default();
                (BAD, format!(": {reason}"))
            }
        };
        let mark = formatting::status_mark(outcome.status);
        let duration = formatting::duration(time.since(since));
        self.say(style, mark, &format!(" {label} ({duration}){why}"));
        self.live
            .set_message(format!("{} running", self.running.len()));
    }

    pub fn show(&mut self, event: &Event) {
        let Event {
            time,
            kind,
            ancestry,
            ..
        } = event;
        self.nesting.follow(event);
        match kind {
            EventKind::TurnStarted { delivered, .. } => {
                for label in delivered.iter().filter_map(|call| self.labels.get(call)) {
                    self.say(DIM, &format!("↩ late result to the model: {label}"), "");
                }
                self.labels = self
                    .running
                    .iter()
                    .map(|(call, running)| (call.clone(), running.label.clone()))
                    .collect();
                self.live.set_message("thinking");
            }
            EventKind::TurnAborted {
                reason,
                fatal: false,
                ..
            } => self.say(DIM, &format!("↻ {reason}"), ""),
            EventKind::CallStarted {
                call,
                tool,
                subject,
                ..
            } => {
                let tool = one_line(if tool.is_empty() { call } else { tool }, 64);
                let subject = one_line(subject, 80);
                let label = format!("{} {subject}", self.nesting.title(ancestry, &tool));
                if self.lists_calls {
                    self.say(DIM, &format!("▸ {label}"), "");
                }
                self.live.set_message(label.clone());
                self.running.insert(
                    call.clone(),
                    Running {
                        label,
                        subject,
                        since: *time,
                    },
                );
            }
            EventKind::CallOutput { call, text, .. }
            | EventKind::CallProgress {
                call,
                message: text,
                ..
            } => self.show_latest(call, text),
            EventKind::SubagentStarted { call, name, .. }
                if let Some(running) = self.running.get_mut(call) =>
            {
                running.label =
                    format!("{} {}", self.nesting.title(ancestry, name), running.subject);
            }
            EventKind::CallDenied { denial, .. } if self.lists_calls => {
                self.say(ODD, "denied: ", &denial.reason)
            }
            EventKind::CallFinished { call, outcome, .. } if self.lists_calls => {
                self.show_finished(call, outcome, *time);
            }
            EventKind::CallFinished { outcome, .. } if outcome.status == Status::Ok => {
                for denial in &outcome.denials {
                    self.say(ODD, "denied: ", &denial.reason);
                }
            }
            EventKind::CallExited { call, outcome, .. } => self.say(
                DIM,
                &format!("■ background call {call} ended ({})", outcome.status),
                "",
            ),
            EventKind::ContextCompacted {
                tokens_before,
                tokens_after,
                ..
            } => {
                let reduction = formatting::token_reduction(*tokens_before, *tokens_after);
                self.say(DIM, &format!("compacted {reduction}"), "");
            }
            EventKind::ContextCleared {
                tokens_before,
                tokens_after,
                ..
            } => {
                let reduction = formatting::token_reduction(*tokens_before, *tokens_after);
                self.say(DIM, &format!("cleared old results: {reduction}"), "");
            }
            EventKind::Warning { message, .. } => self.suspend(|| output::warning(message)),
            EventKind::Error { message, .. } => self.suspend(|| output::error(message)),
            _ => {}
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.live.finish_and_clear();
    }
}
