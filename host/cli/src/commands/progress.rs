//! Readable progress on standard error: a line for each thing that happens and, on a terminal, a
//! live one below.

use std::collections::HashMap;
use std::time::Duration;

use anstyle::Style;
use indicatif::{ProgressBar, ProgressStyle};
use tidecell_runtime::text::{last_line, one_line};
use tidecell_runtime::{Event, EventKind, Status, Time};

use crate::look;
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
        if let (false, Some(running), Some(line)) = (
            self.live.is_hidden(),
            self.running.get(call),
            last_line(text),
        ) {
            self.live.set_message(format!(
                "{} running · {}: {line}",
                self.running.len(),
                one_line(&running.label, 30)
            ));
        }
    }

    pub fn show(
        &mut self,
        event @ Event {
            time,
            kind,
            ancestry,
            ..
        }: &Event,
    ) {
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
                let running = self.running.remove(call);
                let since = running.as_ref().map_or(*time, |running| running.since);
                let label = running.map_or(call.clone(), |running| running.label);
                let (style, why) = match outcome.status {
                    Status::Ok => (
                        GOOD,
                        if outcome.background {
                            ", in the background".into()
                        } else {
                            String::new()
                        },
                    ),
                    Status::Denied => (ODD, ", denied".into()),
                    _ => (
                        BAD,
                        format!(": {}", last_line(&outcome.text()).unwrap_or_default()),
                    ),
                };
                self.say(
                    style,
                    look::mark(outcome.status),
                    &format!(" {label} ({}){why}", look::duration(time.since(since))),
                );
                self.live
                    .set_message(format!("{} running", self.running.len()));
            }
            EventKind::CallFinished { outcome, .. } if outcome.status == Status::Ok => {
                outcome
                    .denials
                    .iter()
                    .for_each(|denial| self.say(ODD, "denied: ", &denial.reason));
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
                self.say(
                    DIM,
                    &format!(
                        "compacted {}",
                        look::shrinking(*tokens_before, *tokens_after)
                    ),
                    "",
                );
            }
            EventKind::ContextCleared {
                tokens_before,
                tokens_after,
                ..
            } => {
                self.say(
                    DIM,
                    &format!(
                        "cleared old results: {}",
                        look::shrinking(*tokens_before, *tokens_after)
                    ),
                    "",
                );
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
