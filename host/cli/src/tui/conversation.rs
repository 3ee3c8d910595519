//! What the event stream has shown so far.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::time::Duration;

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use tidecell_runtime::{
    ChangeKind, Event, EventKind, FileChange, Outcome, Plugin, QuestionKind, Show, Time, Toolbox,
    Usage,
};

use super::calls::{CallView, spinner};
use super::question::OpenQuestion;
use super::screen::{Lines, clean, fit, wrap};
use super::{diff, markdown};
use crate::nesting::Nesting;
use crate::{changes, look};

/// Ended calls that can still be opened.
const KEPT_CALLS: usize = 50;
const MESSAGE_LINES: usize = 20;
const DIFF_LINES: usize = 40;
const NEW_FILE_LINES: usize = 8;
const REASONING_LINES: usize = 40;
/// After work of this length, the user has probably looked away.
const LONG_WORK: Duration = Duration::from_secs(15);

/// Something for the scrollback, whose shape waits for the width.
enum Item {
    Markdown(String),
    Wrapped {
        mark: Span<'static>,
        text: String,
        style: Style,
    },
    Cut(Lines),
    Diff {
        change: FileChange,
        has_title: bool,
        most: usize,
    },
    Reasoning(String),
}

#[derive(Default)]
pub struct Conversation {
    /// By tool.
    shows: HashMap<String, Show>,
    workspace: PathBuf,
    finished: Vec<Item>,
    /// Whether the scrollback ends in a call, so that the next one needs no gap.
    ends_in_call: bool,
    /// The part of the reply that may still change.
    draft: String,
    /// Until the reply begins.
    reasoning: String,
    /// When the work that is going on began.
    working_since: Option<Time>,
    wants_bell: bool,
    /// Of the last call that made any, until the work ends.
    pub latest_edits: Vec<FileChange>,
    /// How many of the reply's visible characters have left the draft.
    settled: usize,
    /// What the model is doing, and since when.
    activity: Option<(&'static str, Time)>,
    pub calls: VecDeque<CallView>,
    nesting: Nesting,
    pub questions: VecDeque<OpenQuestion>,
    introduced: Option<OpenQuestion>,
    pub usage: Usage,
    pub spent: f64,
    pub has_unpriced_turn: bool,
    pub context_tokens: u64,
}

impl Conversation {
    pub fn new(toolbox: &Toolbox) -> Self {
        // With those that are not offered, which a stored session may have called.
        let tools = toolbox
            .plugins()
            .flat_map(Plugin::tools)
            .chain(toolbox.tools().cloned());
        let shows = tools.map(|tool| (tool.name, tool.traits.show)).collect();
        Self {
            shows,
            workspace: toolbox.workspace().into(),
            ..Self::default()
        }
    }

    pub fn is_thinking(&self) -> bool {
        self.activity.is_some()
    }

    pub fn running(&self) -> impl Iterator<Item = &CallView> {
        self.calls.iter().filter(|call| call.is_running())
    }

    pub fn call(&mut self, id: &str) -> Option<&mut CallView> {
        self.calls.iter_mut().rfind(|call| call.id == id)
    }

    /// Forgets the session, but not what is still to be printed.
    pub fn reset(&mut self) {
        let Self {
            shows,
            workspace,
            finished,
            ..
        } = std::mem::take(self);
        *self = Self {
            shows,
            workspace,
            finished,
            ..Self::default()
        };
    }

    pub fn say(&mut self, text: impl Into<String>) {
        self.add(Span::default(), text.into(), Style::new().dim());
    }

    pub fn complain(&mut self, text: impl Into<String>) {
        self.add("✗ ".red(), text.into(), Style::new().red());
    }

    pub fn show(&mut self, lines: Lines) {
        self.finished.push(Item::Cut(lines));
    }

    pub fn show_markdown(&mut self, text: impl Into<String>) {
        self.finished.push(Item::Markdown(text.into()));
    }

    pub fn show_whole(&mut self, files: Vec<FileChange>) {
        self.finished
            .extend(files.into_iter().map(|change| Item::Diff {
                change,
                has_title: true,
                most: usize::MAX,
            }));
    }

    /// Whether something has come up since the last time, for which the user should come back.
    pub fn take_bell(&mut self, now: Time) -> bool {
        for call in self
            .calls
            .iter_mut()
            .filter(|call| call.is_running() && !call.has_rung)
        {
            call.has_rung = call.seems_to_ask(now);
            self.wants_bell |= call.has_rung;
        }
        std::mem::take(&mut self.wants_bell)
    }

    fn add(&mut self, mark: Span<'static>, text: String, style: Style) {
        self.finished.push(Item::Wrapped { mark, text, style });
    }

    pub fn take(&mut self, event: Event) {
        self.nesting.follow(&event);
        let Event {
            time,
            kind,
            ancestry,
            ..
        } = event;
        match kind {
            EventKind::InputAccepted {
                text: Some(text), ..
            } => self.add("› ".cyan().bold(), abridged(&text), Style::new().bold()),
            EventKind::TurnStarted { .. } => {
                self.activity = Some(("Thinking", time));
                self.working_since.get_or_insert(time);
            }
            EventKind::ReasoningDelta { text, .. } => self.reasoning += &text,
            EventKind::ContextCompacting { .. } => self.activity = Some(("Compacting", time)),
            EventKind::TextDelta { text, .. } => {
                self.end_reasoning();
                self.draft += &text;
            }
            EventKind::TurnAborted {
                reason,
                fatal: false,
                ..
            } => {
                self.end_turn();
                self.say(format!("({reason})"));
            }
            EventKind::TurnFinished {
                text, usage, cost, ..
            } => {
                self.end_reasoning();
                // From the whole text, in case deltas were lost.
                let rest = text
                    .char_indices()
                    .filter(|(_, c)| !c.is_whitespace())
                    .nth(self.settled);
                self.finished
                    .extend(rest.map(|(at, _)| Item::Markdown(text[at..].into())));
                self.end_turn();
                self.spend(usage, cost, usage.input.saturating_add(usage.output));
            }
            EventKind::ContextCompacted {
                tokens_before,
                tokens_after,
                usage,
                cost,
                ..
            } => {
                self.end_turn();
                self.spend(usage, cost, tokens_after);
                self.say(format!(
                    "Compacted {}.",
                    look::shrinking(tokens_before, tokens_after)
                ));
            }
            EventKind::ContextCleared {
                tokens_before,
                tokens_after,
                ..
            } => {
                self.say(format!(
                    "Cleared old results: {}.",
                    look::shrinking(tokens_before, tokens_after)
                ));
            }
            EventKind::SubagentStarted { call, name, .. } if let Some(call) = self.call(&call) => {
                call.tool = name
            }
            EventKind::SummaryRejected { usage, cost, .. }
            | EventKind::SubagentSpent { usage, cost, .. } => {
                self.spend(usage, cost, self.context_tokens)
            }
            EventKind::CallStarted {
                call,
                tool,
                subject,
                arguments,
                ..
            } => {
                let show = self.shows.get(&tool).cloned().unwrap_or(Show::Output);
                let subject = changes::patched_files(&show, &arguments).unwrap_or(subject);
                let tool = self.nesting.title(&ancestry, &tool);
                self.calls
                    .push_back(CallView::new(call, &tool, show, subject, arguments, time))
            }
            EventKind::CallOutput { call, text, .. } => {
                if let Some(call) = self.call(&call) {
                    call.add_output(&text, time);
                }
            }
            EventKind::CallProgress {
                call,
                message,
                fraction,
                ..
            } => {
                if let Some(call) = self.call(&call) {
                    call.set_progress(message, fraction);
                }
            }
            EventKind::CallEdited { call, change, .. } if let Some(call) = self.call(&call) => {
                call.edits.push(change)
            }
            EventKind::CallAsking { call, question } => {
                self.questions.push_back(OpenQuestion { call, question });
                self.wants_bell = true;
            }
            EventKind::CallAnswered { call, .. } => self.questions.retain(|open| open.call != call),
            EventKind::CallFinished { call, outcome, .. }
            | EventKind::CallExited { call, outcome, .. } => self.end_call(&call, &outcome, time),
            EventKind::FilesChanged {
                files,
                more,
                repository,
                ..
            } => {
                let summary =
                    changes::summary("Changed", &files, more, repository, &self.workspace);
                let (heading, list) = summary.split_once('\n').unwrap_or((&summary, ""));
                self.say(format!(
                    "{heading} · ctrl+g shows it · /undo takes it back\n{list}"
                ));
                self.latest_edits.clear();
            }
            EventKind::SessionIdle { .. } | EventKind::SessionFinished { .. } => {
                self.end_turn();
                self.wants_bell |= self
                    .working_since
                    .take()
                    .is_some_and(|since| time.since(since) >= LONG_WORK);
            }
            EventKind::Warning { message, .. } => self.warn(message),
            EventKind::Error { message, .. } => self.complain(message),
            _ => {}
        }
    }

    pub fn warn(&mut self, message: String) {
        self.add("! ".yellow(), message, Style::new().yellow());
    }

    /// Shows the end of a stored session, and counts all of it.
    pub fn replay(&mut self, events: Vec<Event>, shown: usize) {
        let start = self.finished.len();
        events.into_iter().for_each(|event| self.take(event));
        // They ended with their run, and the log has no event for that.
        self.calls.retain(|call| !call.in_background);
        self.finished
            .drain(start..self.finished.len().saturating_sub(shown).max(start));
    }

    fn end_reasoning(&mut self) {
        let text = std::mem::take(&mut self.reasoning);
        if !text.trim().is_empty() {
            self.finished.push(Item::Reasoning(text));
        }
    }

    /// Prints all that the next question is about, once: that may be taller than the screen.
    fn introduce_question(&mut self) {
        let Some(open) = self.questions.front().cloned() else {
            return;
        };
        if self.introduced.replace(open.clone()).as_ref() == Some(&open) {
            return;
        }
        let text = match open.question.kind {
            QuestionKind::Grant { .. } => None,
            QuestionKind::Outside { command } => Some(command),
            QuestionKind::Consent {
                change: Some(change),
            } => return self.show_whole(vec![*change]),
            QuestionKind::Consent { change: None } => {
                self.call(&open.call).map(|call| call.spelled_arguments())
            }
        };
        if let Some(text) = text {
            self.add("▸ ".yellow(), text, Style::new().bold());
        }
    }

    fn end_call(&mut self, id: &str, outcome: &Outcome, time: Time) {
        let Some(call) = self.call(id) else { return };
        let lines = call.end(outcome, time);
        let edits = std::mem::take(&mut call.edits);
        let label = call.label();
        self.finished.push(Item::Cut(lines));
        for change in edits.iter().cloned() {
            let has_title =
                edits.len() > 1 || !label.ends_with(&changes::name(&change.path, &self.workspace));
            let most = if change.kind == ChangeKind::Added {
                NEW_FILE_LINES
            } else {
                DIFF_LINES
            };
            self.finished.push(Item::Diff {
                change,
                has_title,
                most,
            });
        }
        if !edits.is_empty() {
            self.latest_edits = edits;
        }
        if let Some(oldest) = self.calls.iter().position(|call| !call.is_running())
            && self.calls.len() > KEPT_CALLS
        {
            self.calls.remove(oldest);
        }
    }

    fn end_turn(&mut self) {
        self.reasoning.clear();
        self.draft = String::new();
        self.settled = 0;
        self.activity = None;
    }

    fn spend(&mut self, usage: Usage, cost: Option<f64>, context_tokens: u64) {
        self.usage += usage;
        self.spent += cost.unwrap_or_default();
        self.has_unpriced_turn |= cost.is_none();
        self.context_tokens = context_tokens;
    }

    /// The lines that are ready for the scrollback.
    pub fn take_finished(&mut self, width: usize) -> Lines {
        self.introduce_question();
        let settled: String = self.draft.drain(..markdown::settled(&self.draft)).collect();
        self.settled += settled.chars().filter(|c| !c.is_whitespace()).count();
        self.finished.extend(
            Some(settled)
                .filter(|text| !text.trim().is_empty())
                .map(Item::Markdown),
        );
        let mut lines = Lines::new();
        for item in std::mem::take(&mut self.finished) {
            let is_call = matches!(item, Item::Cut(_) | Item::Diff { .. });
            let is_whole = matches!(
                item,
                Item::Diff {
                    most: usize::MAX,
                    ..
                }
            );
            if is_whole || !(is_call && self.ends_in_call) {
                lines.push(Line::default());
            }
            self.ends_in_call = is_call;
            match item {
                Item::Markdown(text) => lines.extend(markdown::render(&text, width)),
                Item::Cut(cut) => lines.extend(cut.into_iter().map(|line| fit(line, width))),
                Item::Diff {
                    change,
                    has_title,
                    most,
                } => {
                    let title = has_title.then(|| changes::name(&change.path, &self.workspace));
                    lines.extend(
                        diff::render(&change, title.as_deref(), width, most)
                            .into_iter()
                            .map(|line| fit(line, width)),
                    );
                }
                Item::Reasoning(text) => {
                    let mut shown = reasoning(&text, width);
                    if let rest @ 2.. = shown.len().saturating_sub(REASONING_LINES) {
                        shown.splice(
                            REASONING_LINES..,
                            [Line::from(format!("… {rest} more lines")).dim()],
                        );
                    }
                    lines.extend(shown);
                }
                Item::Wrapped {
                    mut mark,
                    text,
                    style,
                } => {
                    let margin = Span::from(" ".repeat(mark.width()));
                    for line in clean(&text).lines() {
                        lines.extend(wrap(
                            &Line::styled(line, style),
                            width,
                            &std::mem::replace(&mut mark, margin.clone()),
                            &margin,
                        ));
                    }
                }
            }
        }
        lines
    }

    /// The reply in the making and the calls at work, in at most `height` lines.
    pub fn live(&self, width: usize, height: usize, now: Time) -> Lines {
        let mut status: Lines = self
            .running()
            .map(|call| call.running_line(now, width))
            .collect();
        let most = (height / 2).max(2);
        if status.len() > most {
            let rest = status.split_off(most - 1).len();
            status.push(Line::from(format!("  … and {rest} more (ctrl+o)")).dim());
        }
        status.extend(self.activity.map(|(activity, since)| {
            let clock = format!(" {} · esc stops", look::duration(now.since(since)));
            Line::from(vec![
                spinner(now).magenta(),
                " ".into(),
                activity.into(),
                clock.dim(),
            ])
        }));
        let mut lines = Lines::new();
        let mut thoughts = reasoning(
            &self.reasoning[self
                .reasoning
                .ceil_char_boundary(self.reasoning.len().saturating_sub(2_000))..],
            width,
        );
        thoughts.drain(..thoughts.len().saturating_sub(REASONING_LINES / 10));
        for part in [thoughts, markdown::render(&self.draft, width), status]
            .into_iter()
            .filter(|part| !part.is_empty())
        {
            lines.push(Line::default());
            lines.extend(part);
        }
        lines.split_off(lines.len().saturating_sub(height))
    }
}

fn reasoning(text: &str, width: usize) -> Lines {
    markdown::render(text, width)
        .into_iter()
        .map(|line| line.dim().italic())
        .collect()
}

/// The start of a long message: the user knows the rest.
fn abridged(text: &str) -> String {
    let start: String = text[..text.floor_char_boundary(2_000)]
        .split_inclusive('\n')
        .take(MESSAGE_LINES)
        .collect();
    match text.len() - start.len() {
        0 => start,
        rest => format!("{}\n… {rest} more bytes", start.trim_end()),
    }
}
