//! What waits to be printed into the terminal's scrollback, and how it becomes lines.

use std::path::Path;

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use tidecell_runtime::FileChange;

use super::screen::{Lines, clean, fit, indented, wrap};
use super::{diff, markdown};
use crate::changes;

const REASONING_LINES: usize = 40;

/// Something to print. It is laid out only once the terminal's width is known.
pub enum Item {
    Markdown(String),
    /// Text that is broken at words, with `mark` before its first line.
    Wrapped {
        mark: Span<'static>,
        text: String,
        style: Style,
    },
    /// Lines that are cut at the width.
    Clipped(Lines),
    /// A title that is cut at the width, and lines that are wrapped.
    Titled(Lines),
    Diff {
        change: FileChange,
        has_title: bool,
        /// `usize::MAX` shows the whole diff.
        max_lines: usize,
    },
    Reasoning(String),
}

#[derive(Default)]
pub struct Scrollback {
    pending: Vec<Item>,
    /// Whether the printed lines end in a call, so that the next one needs no gap.
    ends_in_call: bool,
}

impl Scrollback {
    pub fn push(&mut self, item: Item) {
        self.pending.push(item);
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    /// Of the pending items from `start` on, keeps only the last `count`.
    pub fn keep_last_from(&mut self, start: usize, count: usize) {
        let end = self.pending.len().saturating_sub(count).max(start);
        self.pending.drain(start..end);
    }

    /// Puts a gap before the next item that is printed, even between two calls.
    pub fn start_section(&mut self) {
        self.ends_in_call = false;
    }

    /// Lays out the pending items, and forgets them.
    pub fn take_lines(&mut self, width: usize, workspace: &Path) -> Lines {
        let mut lines = Lines::new();
        for item in std::mem::take(&mut self.pending) {
            let continues_calls = self.ends_in_call && item.is_call();
            if item.is_whole_diff() || !continues_calls {
                lines.push(Line::default());
            }
            self.ends_in_call = item.is_call();
            lines.extend(item.render(width, workspace));
        }
        lines
    }
}

impl Item {
    fn is_call(&self) -> bool {
        matches!(self, Self::Clipped(_) | Self::Titled(_) | Self::Diff { .. })
    }

    fn is_whole_diff(&self) -> bool {
        matches!(self, Self::Diff { max_lines, .. } if *max_lines == usize::MAX)
    }

    fn render(self, width: usize, workspace: &Path) -> Lines {
        match self {
            Self::Markdown(text) => markdown::render(&text, width),
            Self::Wrapped { mark, text, style } => render_wrapped(mark, &text, style, width),
            Self::Clipped(lines) => clip(lines, width),
            Self::Titled(mut lines) => {
                let body = lines.split_off(lines.len().min(1));
                let mut lines = clip(lines, width);
                lines.extend(body.iter().flat_map(|line| indented(line, width)));
                lines
            }
            Self::Diff {
                change,
                has_title,
                max_lines,
            } => {
                let title = has_title.then(|| changes::name(&change.path, workspace));
                let lines = diff::render(&change, title.as_deref(), width, max_lines);
                clip(lines, width)
            }
            Self::Reasoning(text) => {
                let mut lines = render_reasoning(&text, width);
                let hidden = lines.len().saturating_sub(REASONING_LINES);
                if hidden > 1 {
                    lines.truncate(REASONING_LINES);
                    lines.push(Line::from(format!("… {hidden} more lines")).dim());
                }
                lines
            }
        }
    }
}

pub fn render_reasoning(text: &str, width: usize) -> Lines {
    markdown::render(text, width)
        .into_iter()
        .map(|line| line.dim().italic())
        .collect()
}

fn render_wrapped(mark: Span<'static>, text: &str, style: Style, width: usize) -> Lines {
    let margin = Span::from(" ".repeat(mark.width()));
    let mut lines = Lines::new();
    for (index, line) in clean(text).lines().enumerate() {
        let first = if index == 0 { &mark } else { &margin };
        lines.extend(wrap(&Line::styled(line, style), width, first, &margin));
    }
    lines
}

fn clip(lines: Lines, width: usize) -> Lines {
    lines.into_iter().map(|line| fit(line, width)).collect()
}
