//! What the event stream has shown so far.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::time::Duration;

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use tidecell_runtime::{
    Ancestry, ChangeKind, Event, EventKind, FileChange, Outcome, QuestionKind, Show, Time,
};

use super::calls::{CallView, spinner};
use super::markdown;
use super::question::OpenQuestion;
use super::screen::Lines;
use super::scrollback::{Item, Scrollback, render_reasoning};
use crate::live::Settings;
use crate::nesting::Nesting;
use crate::{changes, formatting};

/// Ended calls that can still be opened.
const KEPT_CALLS: usize = 50;
const MESSAGE_LINES: usize = 20;
const DIFF_LINES: usize = 40;
const NEW_FILE_LINES: usize = 8;
/// The end of the reasoning that is shown while it streams.
const LIVE_REASONING_LINES: usize = 4;
const LIVE_REASONING_BYTES: usize = 2_000;
/// After work of this length, the user has probably looked away.
const LONG_WORK: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Conversation {
    /// By tool.
    shows: HashMap<String, Show>,
    workspace: PathBuf,
    scrollback: Scrollback,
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
    pub context_tokens: u64,
    pub last_reply: String,
    /// Whether that is the last thing that has happened.
    pub ends_in_reply: bool,
    /// Whether a subagent answers the last message, as for `/review`.
    is_delegated: bool,
}

impl Conversation {
    pub fn set_tools(&mut self, settings: &Settings) {
        self.shows.clone_from(&settings.shows);
        self.workspace.clone_from(&settings.workspace);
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
            mut scrollback,
            ..
        } = std::mem::take(self);
        scrollback.start_section();
        *self = Self {
            shows,
            workspace,
            scrollback,
            ..Self::default()
        };
    }

    pub fn say(&mut self, text: impl Into<String>) {
        self.add(Span::default(), text.into(), Style::new().dim());
    }

    pub fn warn(&mut self, message: String) {
        self.add("! ".yellow(), message, Style::new().yellow());
    }

    pub fn complain(&mut self, text: impl Into<String>) {
        self.add("✗ ".red(), text.into(), Style::new().red());
    }

    pub fn show(&mut self, lines: Lines) {
        self.scrollback.push(Item::Clipped(lines));
    }

    /// The lines after the first are wrapped.
    pub fn show_titled(&mut self, lines: Lines) {
        self.scrollback.start_section();
        self.scrollback.push(Item::Titled(lines));
    }

    pub fn show_markdown(&mut self, text: impl Into<String>) {
        self.scrollback.push(Item::Markdown(text.into()));
    }

    pub fn show_whole(&mut self, files: Vec<FileChange>) {
        for change in files {
            self.scrollback.push(Item::Diff {
                change,
                has_title: true,
                max_lines: usize::MAX,
            });
        }
    }

    /// Whether something has come up since the last time, for which the user should come back.
    pub fn take_bell(&mut self, now: Time) -> bool {
        for call in &mut self.calls {
            if call.is_running() && !call.has_rung {
                call.has_rung = call.seems_to_ask(now);
                self.wants_bell |= call.has_rung;
            }
        }
        std::mem::take(&mut self.wants_bell)
    }

    fn add(&mut self, mark: Span<'static>, text: String, style: Style) {
        self.scrollback.push(Item::Wrapped { mark, text, style });
    }

    pub fn take(&mut self, event: Event) {
        self.nesting.follow(&event);
        let Event {
            time,
            kind,
            ancestry,
            ..
        } = event;
        match &kind {
            EventKind::TurnFinished { text, .. } if !text.trim().is_empty() => {
                self.last_reply.clone_from(text);
                self.ends_in_reply = !self.is_delegated;
            }
            EventKind::InputAccepted { text: Some(_), .. } | EventKind::Error { .. } => {
                self.ends_in_reply = false;
                self.is_delegated = false;
            }
            EventKind::CallStarted { .. } if ancestry.is_empty() => self.ends_in_reply = false,
            EventKind::CallStarted { .. } => self.is_delegated |= is_users(&ancestry),
            _ => {}
        }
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
            EventKind::TurnFinished { text, usage, .. } => {
                self.end_reasoning();
                self.end_reply(&text);
                self.end_turn();
                // A review's reply took no request.
                if usage.input > 0 {
                    self.context_tokens = usage.input.saturating_add(usage.output);
                }
            }
            EventKind::ContextCompacted {
                tokens_before,
                tokens_after,
                ..
            } => {
                self.end_turn();
                self.context_tokens = tokens_after;
                let reduction = formatting::token_reduction(tokens_before, tokens_after);
                self.say(format!("Compacted {reduction}."));
            }
            EventKind::ContextCleared {
                tokens_before,
                tokens_after,
                ..
            } => {
                let reduction = formatting::token_reduction(tokens_before, tokens_after);
                self.say(format!("Cleared old results: {reduction}."));
            }
            EventKind::SubagentStarted { call, name, .. } if let Some(call) = self.call(&call) => {
                call.tool = name
            }
            EventKind::CallStarted {
                call,
                tool,
                subject,
                arguments,
                ..
            } => {
                let mut show = self.shows.get(&tool).cloned().unwrap_or(Show::Output);
                // Its result comes again as the reply.
                if is_users(&ancestry) {
                    show = Show::Quiet;
                }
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
                if let Some(since) = self.working_since.take() {
                    self.wants_bell |= time.since(since) >= LONG_WORK;
                }
            }
            EventKind::Warning { message, .. } => self.warn(message),
            EventKind::Error { message, .. } => self.complain(message),
            _ => {}
        }
    }

    /// Starts afresh from these events, and prints only their end.
    pub fn replay(&mut self, events: Vec<Event>, shown: usize) {
        self.reset();
        let start = self.scrollback.pending_count();
        for event in events {
            self.take(event);
        }
        self.scrollback.keep_last_from(start, shown);
    }

    /// Prints the rest of the reply from its whole text, in case deltas were lost.
    fn end_reply(&mut self, text: &str) {
        let mut visible = text.char_indices().filter(|(_, c)| !c.is_whitespace());
        if let Some((start, _)) = visible.nth(self.settled) {
            self.show_markdown(&text[start..]);
        }
    }

    fn end_reasoning(&mut self) {
        let text = std::mem::take(&mut self.reasoning);
        if !text.trim().is_empty() {
            self.scrollback.push(Item::Reasoning(text));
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
            QuestionKind::Ask { .. } => Some(open.question.reason),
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
        self.scrollback.push(Item::Titled(lines));
        for change in edits.iter().cloned() {
            let has_title =
                edits.len() > 1 || !label.ends_with(&changes::name(&change.path, &self.workspace));
            let max_lines = if change.kind == ChangeKind::Added {
                NEW_FILE_LINES
            } else {
                DIFF_LINES
            };
            self.scrollback.push(Item::Diff {
                change,
                has_title,
                max_lines,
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

    /// The lines that are ready for the scrollback.
    pub fn take_finished(&mut self, width: usize) -> Lines {
        self.introduce_question();
        let settled: String = self.draft.drain(..markdown::settled(&self.draft)).collect();
        self.settled += settled.chars().filter(|c| !c.is_whitespace()).count();
        if !settled.trim().is_empty() {
            self.show_markdown(settled);
        }
        self.scrollback.take_lines(width, &self.workspace)
    }

    /// The reply in the making and the calls at work, in at most `height` lines.
    pub fn live(&self, width: usize, height: usize, now: Time) -> Lines {
        let parts = [
            self.live_reasoning(width),
            markdown::render(&self.draft, width),
            self.live_status(width, height, now),
        ];
        let mut lines = Lines::new();
        for part in parts {
            if !part.is_empty() {
                lines.push(Line::default());
                lines.extend(part);
            }
        }
        lines.split_off(lines.len().saturating_sub(height))
    }

    fn live_reasoning(&self, width: usize) -> Lines {
        let start = self.reasoning.len().saturating_sub(LIVE_REASONING_BYTES);
        let start = self.reasoning.ceil_char_boundary(start);
        let mut lines = render_reasoning(&self.reasoning[start..], width);
        lines.drain(..lines.len().saturating_sub(LIVE_REASONING_LINES));
        lines
    }

    /// A line for each running call, and one for what the model is doing.
    fn live_status(&self, width: usize, height: usize, now: Time) -> Lines {
        let mut lines: Lines = self
            .running()
            .map(|call| call.running_line(now, width))
            .collect();
        let max_lines = (height / 2).max(2);
        if lines.len() > max_lines {
            let rest = lines.split_off(max_lines - 1).len();
            lines.push(Line::from(format!("  … and {rest} more (ctrl+o)")).dim());
        }
        if let Some((activity, since)) = self.activity {
            let clock = format!(" {} · esc stops", formatting::duration(now.since(since)));
            lines.push(Line::from(vec![
                spinner(now).magenta(),
                " ".into(),
                activity.into(),
                clock.dim(),
            ]));
        }
        lines
    }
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

/// Whether this is the ancestry of the subagent that answers a message of the user's.
fn is_users(ancestry: &Ancestry) -> bool {
    ancestry.parent() == ancestry.root()
        && ancestry.root().is_some_and(|it| it.starts_with("user-"))
}
