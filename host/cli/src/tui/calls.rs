//! How a call looks: while it runs, once it has ended, and when it is opened.

use std::time::Duration;

use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use serde_json::Value;
use tidecell_runtime::text::{last_line, one_line, plain, visible};
use tidecell_runtime::{FileChange, Outcome, Show, Status, Time};

use super::pager::as_left_by_terminal;
use super::screen::{Lines, clean};
use crate::formatting;
use crate::live::ID_PREFIX;

/// How much of its output a call keeps for being opened.
const KEPT_BYTES: usize = 64 << 10;
const RESULT_LINES: usize = 4;
/// The user runs a command in order to see its output.
const OWN_RESULT_LINES: usize = 50;
const LINE_BYTES: usize = 300;
pub const LONG_LINE_BYTES: usize = 4_000;
const PATCH_LINES: usize = 40;
/// A command that is silent for this long after what looks like a question is probably waiting.
const PROMPT_SILENCE: Duration = Duration::from_secs(1);

pub struct CallView {
    pub id: String,
    /// Or the name of its subagent.
    pub tool: String,
    show: Show,
    subject: String,
    arguments: Value,
    started: Time,
    output: String,
    last_output: Time,
    progress: Option<String>,
    /// The files that it has replaced.
    pub edits: Vec<FileChange>,
    pub has_rung: bool,
    pub status: Option<Status>,
    pub in_background: bool,
    /// Whether its result lacks the middle of its output.
    pub is_cut: bool,
}

pub fn spinner(now: Time) -> &'static str {
    const FRAMES: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
    FRAMES[(now.as_millis() / 100) as usize % FRAMES.len()]
}

impl CallView {
    pub fn new(
        id: String,
        tool: &str,
        show: Show,
        subject: String,
        arguments: Value,
        started: Time,
    ) -> Self {
        let tool = one_line(tool, 64);
        Self {
            id,
            tool,
            show,
            subject,
            arguments,
            started,
            output: String::new(),
            last_output: started,
            progress: None,
            edits: Vec::new(),
            has_rung: false,
            status: None,
            in_background: false,
            is_cut: false,
        }
    }

    pub fn is_running(&self) -> bool {
        self.status.is_none()
    }

    pub fn label(&self) -> String {
        format!("{} {}", self.tool, self.subject)
    }

    pub fn seems_to_ask(&self, now: Time) -> bool {
        let line = plain(
            self.output
                .trim_end_matches('\n')
                .rsplit(['\n', '\r'])
                .next()
                .unwrap_or_default(),
        );
        let is_open =
            !self.output.ends_with('\n') && line.trim_end().ends_with([':', '?', '>', ']', ')']);
        let is_question = is_open || line.trim_end().ends_with('?');
        is_question && !self.in_background && now.since(self.last_output) >= PROMPT_SILENCE
    }

    /// In full, for the user who is asked to consent to it.
    pub fn spelled_arguments(&self) -> String {
        let fields: Vec<_> = self.arguments.as_object().into_iter().flatten().collect();
        let spell = |(name, value): &(&String, &Value)| match value.as_str() {
            Some(text) if fields.len() == 1 => text.into(),
            Some(text) => format!("{name}: {text}"),
            None => format!("{name}: {value}"),
        };
        visible(&fields.iter().map(spell).collect::<Vec<_>>().join("\n")).into()
    }

    pub fn add_output(&mut self, text: &str, time: Time) {
        self.progress = None;
        self.last_output = time;
        self.output += text;
        if self.output.len() > 2 * KEPT_BYTES {
            let excess = self.output.len() - KEPT_BYTES;
            let start = self.output.ceil_char_boundary(excess);
            self.output.drain(..start);
        }
    }

    pub fn set_progress(&mut self, message: String, fraction: Option<f32>) {
        self.progress = Some(match fraction {
            Some(fraction) => format!("{:.0}% {message}", fraction * 100.0),
            None => message,
        });
    }

    pub fn output(&self) -> &str {
        &self.output
    }

    /// The last `most` lines of its output, each with at most so many bytes.
    pub fn tail(&self, most: usize, bytes: usize) -> Lines {
        let lines = self.output.trim_end().lines().rev().take(most);
        let line = |line| detail(as_left_by_terminal(line), bytes);
        let mut lines: Lines = lines.map(line).collect();
        lines.reverse();
        lines
    }

    pub fn running_line(&self, now: Time, width: usize) -> Line<'static> {
        let mark = if self.in_background {
            "◦"
        } else {
            spinner(now)
        };
        let latest = self.progress.clone().or_else(|| last_line(&self.output));
        let subject = one_line(
            &self.subject,
            if latest.is_some() {
                width / 3
            } else {
                width.saturating_sub(self.tool.len() + 12)
            },
        );
        let clock = format!(" {}  ", formatting::duration(now.since(self.started)));
        let hint = if self.seems_to_ask(now) {
            "ctrl+o answers: "
        } else {
            ""
        };
        let title = [
            mark.cyan(),
            " ".into(),
            self.tool.clone().bold(),
            format!(" {subject}").into(),
        ];
        title
            .into_iter()
            .chain([clock.dim(), hint.yellow(), latest.unwrap_or_default().dim()])
            .collect()
    }

    /// Notes the result, and gives the lines for the scrollback.
    pub fn end(&mut self, outcome: &Outcome, time: Time) -> Lines {
        self.in_background = outcome.background;
        self.status = if outcome.background {
            None
        } else {
            Some(outcome.status)
        };
        let (colour, remark) = match outcome.status {
            Status::Ok if outcome.background => (Color::Cyan, "goes on in the background".into()),
            Status::Ok => (Color::Green, formatting::duration(time.since(self.started))),
            Status::Error => (Color::Red, formatting::duration(time.since(self.started))),
            status => (Color::Yellow, status.to_string()),
        };
        let title = vec![
            formatting::status_mark(outcome.status).fg(colour),
            " ".into(),
            self.tool.clone().bold(),
            format!(" {}", one_line(&self.subject, 100)).into(),
            format!(" {remark}").dim(),
        ];
        let mut lines = vec![Line::from(title)];
        if !outcome.background {
            self.output = outcome.text();
            self.is_cut = outcome.omitted_bytes.is_some();
        }
        let arguments = std::mem::take(&mut self.arguments);
        let text = |key: &str| arguments[key].as_str().unwrap_or_default();
        match (&self.show, outcome.status) {
            (Show::Diff { .. }, Status::Ok) if !self.edits.is_empty() => {}
            // A stored session has only the arguments, and so no line numbers.
            (Show::Diff { .. }, Status::Ok) => {
                let mut hunks = Vec::new();
                for change in self.show.replacements(&arguments) {
                    let old = change.old.map(str::as_bytes);
                    hunks.extend(FileChange::new("", old, Some(change.new.as_bytes())).hunks);
                }
                let body: Vec<_> = hunks
                    .iter()
                    .flat_map(|hunk| &hunk.lines)
                    .map(|line| line.trim_end())
                    .collect();
                lines.extend(patch(&body.join("\n")));
            }
            (Show::Patch(argument), Status::Ok) if self.edits.is_empty() => {
                lines.extend(patch(text(argument).trim()))
            }
            (Show::Quiet, Status::Ok) => {}
            _ => {
                let (most, bytes) = if self.id.starts_with(ID_PREFIX) {
                    (OWN_RESULT_LINES, LONG_LINE_BYTES)
                } else {
                    (RESULT_LINES, LINE_BYTES)
                };
                let hidden = self.output.trim_end().lines().count().saturating_sub(most);
                if hidden > 0 {
                    let over = if self.is_cut { "over " } else { "" };
                    lines.push(Line::from(format!("… {over}{hidden} more lines (ctrl+o)")).dim());
                }
                lines.extend(self.tail(most, bytes));
            }
        }
        lines
    }
}

fn detail(text: &str, max_bytes: usize) -> Line<'static> {
    let shown = &text[..text.floor_char_boundary(max_bytes)];
    let mark = if shown.len() < text.len() {
        "… (ctrl+o)"
    } else {
        ""
    };
    Line::from(clean(shown) + mark).dim()
}

/// A line of a patch, in the colour of its sign.
pub fn coloured(line: &str) -> Line<'static> {
    let shown = Line::from(visible(line).replace('\t', "    "));
    match line.chars().next() {
        Some('-') => shown.red(),
        Some('+') => shown.green(),
        _ => shown.dim(),
    }
}

fn patch(text: &str) -> Lines {
    let mut body = text
        .lines()
        .filter(|line| !matches!(*line, "*** Begin Patch" | "*** End Patch"));
    let mut lines: Lines = body.by_ref().take(PATCH_LINES).map(coloured).collect();
    if let rest @ 1.. = body.count() {
        lines.push(Line::from(format!("… {rest} more lines")).dim());
    }
    lines
}
