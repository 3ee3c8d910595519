//! Long output, which wraps, scrolls and can be searched.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::keys::is_control;
use super::screen::{Lines, clean, indented};

/// A longer line is taken in pieces, so that only what is on the screen is ever laid out.
const MAX_LINE_BYTES: usize = 8 << 10;

pub struct Pager {
    title: String,
    lines: Vec<String>,
    /// The first row on the screen: its line, and its place among that line's rows.
    top: (usize, usize),
    /// As last drawn.
    width: usize,
    height: usize,
    query: String,
    is_typing: bool,
    /// The line of the match at which it stands.
    found: Option<usize>,
}

impl Pager {
    pub fn new(title: String, text: &str) -> Self {
        let mut lines = Vec::new();
        for line in text.trim_end().lines() {
            let line = clean(as_left_by_terminal(line));
            let mut rest = &*line;
            while rest.len() > MAX_LINE_BYTES {
                let (piece, later) = rest.split_at(rest.floor_char_boundary(MAX_LINE_BYTES));
                lines.push(piece.into());
                rest = later;
            }
            lines.push(rest.into());
        }
        Self {
            title,
            lines,
            top: (0, 0),
            width: 80,
            height: 20,
            query: String::new(),
            is_typing: false,
            found: None,
        }
    }

    pub fn lines(&mut self, width: usize, height: usize) -> Lines {
        self.width = width;
        self.height = height.saturating_sub(2).max(1);
        self.top = self.top.min(self.last_top());
        let (line, skipped) = self.top;
        let rows = (line..self.lines.len())
            .flat_map(|line| self.rows(line).into_iter().map(move |row| (line, row)));
        let (numbers, rows): (Vec<_>, Lines) = rows.skip(skipped).take(self.height).unzip();

        let last = numbers.last().map_or(0, |line| line + 1);
        let place = format!("{}–{last} of {}", last.min(line + 1), self.lines.len());
        let footer = if self.is_typing {
            Line::from(format!("/{}", self.query)).cyan()
        } else if !self.query.is_empty() && self.found.is_none() {
            Line::from(format!("{place} · no line has “{}”", self.query)).yellow()
        } else {
            let keys = "↑ ↓ pgup pgdn scroll · / searches, n next · esc closes";
            Line::from(format!("{place} · {keys}")).dim()
        };
        let title = Line::from(self.title.clone()).bold();
        [title].into_iter().chain(rows).chain([footer]).collect()
    }

    /// Says whether it stays open.
    pub fn take_key(&mut self, key: KeyEvent) -> bool {
        if is_control(key, 'c') || is_control(key, 'o') {
            return false;
        }
        if self.is_typing {
            self.edit_query(key);
            return true;
        }
        let page = self.height.saturating_sub(1).max(1).cast_signed();
        match key.code {
            _ if is_control(key, 'f') => self.start_search(),
            KeyCode::Char('/') => self.start_search(),
            KeyCode::Esc | KeyCode::Enter | KeyCode::Char('q') => return false,
            KeyCode::Up | KeyCode::Char('k') => self.scroll(-1),
            KeyCode::Down | KeyCode::Char('j') => self.scroll(1),
            KeyCode::PageUp | KeyCode::Char('b') => self.scroll(-page),
            KeyCode::PageDown | KeyCode::Char(' ') => self.scroll(page),
            KeyCode::Home | KeyCode::Char('g') => self.top = (0, 0),
            KeyCode::End | KeyCode::Char('G') => self.top = self.last_top(),
            KeyCode::Char('n') => self.step_to_match(1),
            KeyCode::Char('N') => self.step_to_match(-1),
            _ => {}
        }
        true
    }

    pub fn go_to_end(&mut self) {
        self.top = self.last_top();
    }

    pub fn paste(&mut self, text: &str) {
        if self.is_typing {
            self.query += clean(text).lines().next().unwrap_or_default();
        }
    }

    fn start_search(&mut self) {
        self.query.clear();
        self.is_typing = true;
    }

    fn edit_query(&mut self, key: KeyEvent) {
        match key.code {
            KeyCode::Char(letter) if !key.modifiers.contains(KeyModifiers::CONTROL) => {
                self.query.push(letter)
            }
            KeyCode::Backspace => drop(self.query.pop()),
            KeyCode::Enter => {
                self.is_typing = false;
                self.find(self.top.0, 1);
            }
            KeyCode::Esc => {
                self.is_typing = false;
                self.query.clear();
            }
            _ => {}
        }
    }

    fn step_to_match(&mut self, step: isize) {
        if let Some(line) = self.found {
            self.find(self.around(line, step), step);
        }
    }

    fn around(&self, line: usize, step: isize) -> usize {
        let count = self.lines.len().max(1).cast_signed();
        (line.cast_signed() + step)
            .rem_euclid(count)
            .cast_unsigned()
    }

    /// Goes to the first match from a line on, around the ends.
    fn find(&mut self, from: usize, step: isize) {
        let query = self.query.to_ascii_lowercase();
        let count = self.lines.len().cast_signed();
        let mut order = (0..count).map(|distance| self.around(from, distance * step));
        let has_match = |line: &usize| self.lines[*line].to_ascii_lowercase().contains(&query);
        self.found = order.find(has_match).filter(|_| !query.is_empty());
        if let Some(line) = self.found {
            let is_marked = |row: &Line| row.spans.iter().any(|it| it.style != Default::default());
            let row = self.rows(line).iter().position(is_marked);
            self.top = (line, row.unwrap_or(0));
            self.scroll(-2.min(self.height.cast_signed() - 1));
        }
    }

    fn rows(&self, line: usize) -> Lines {
        let text = self.lines.get(line).map_or("", String::as_str);
        let query = self.query.to_ascii_lowercase();
        let mut spans = Vec::new();
        let mut end = 0;
        if !query.is_empty() {
            for (start, _) in text.to_ascii_lowercase().match_indices(&query) {
                spans.push(Span::from(&text[end..start]));
                end = start + query.len();
                spans.push(text[start..end].reversed());
            }
        }
        spans.push(text[end..].into());
        indented(&spans.into(), self.width)
    }

    fn scroll(&mut self, rows: isize) {
        self.top = self.moved(self.top, rows).min(self.last_top());
    }

    /// Where the last page starts.
    fn last_top(&self) -> (usize, usize) {
        self.moved((self.lines.len(), 0), -self.height.cast_signed())
    }

    fn moved(&self, (mut line, row): (usize, usize), by: isize) -> (usize, usize) {
        let count = |line| self.rows(line).len().cast_signed();
        let mut row = row.cast_signed() + by;
        while row < 0 && line > 0 {
            line -= 1;
            row += count(line);
        }
        while line < self.lines.len() && row >= count(line) {
            row -= count(line);
            line += 1;
        }
        (line, row.max(0).cast_unsigned())
    }
}

/// The last state of a line that was redrawn.
pub fn as_left_by_terminal(line: &str) -> &str {
    let mut states = line.trim_end_matches('\r').rsplit('\r');
    states.next().unwrap_or_default()
}
