//! The message being typed: editing, pastes, history, and completion of commands and files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::Span;
use ratatui::widgets::Widget;
use ratatui_textarea::{CursorMove, TextArea, WrapMode};
use tidecell_core::line_file::LineFile;
use tidecell_runtime::text::{plain, unix_newlines};

use super::picker::{Choice, Picker};
use super::screen::{Lines, merge};
use super::slash;

const MAX_ROWS: usize = 8;
/// A larger paste is shown as a mark, which keeps editing quick.
const INLINE_PASTE_BYTES: usize = 2_000;
const MAX_FILES: usize = 300_000;
const MAX_HISTORY: usize = 1_000;
/// A longer message keeps the marks of its pastes.
const MAX_HISTORY_BYTES: usize = 16 << 10;

pub struct Composer {
    area: TextArea<'static>,
    /// Each mark, and the text that it stands for.
    pastes: Vec<(String, String)>,
    workspace: PathBuf,
    /// What `/` lists.
    pub commands: Vec<Choice>,
    history_file: PathBuf,
    history: Vec<String>,
    /// While an old message is shown: its place, and what was being typed.
    recalled: Option<(usize, String)>,
    /// With the character that began the word which it completes.
    completion: Option<(char, Picker)>,
}

impl Composer {
    pub fn new(history_file: PathBuf) -> Self {
        let stored = std::fs::read(&history_file).unwrap_or_default();
        let stored = String::from_utf8_lossy(&stored);
        let mut history: Vec<String> = stored
            .lines()
            .rev()
            .take(MAX_HISTORY)
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect();
        history.reverse();
        let mut area = TextArea::default();
        area.set_cursor_line_style(Style::new());
        area.set_wrap_mode(WrapMode::WordOrGlyph);
        area.set_placeholder_text("Type a task · / commands · @ files · ! shell");
        area.set_placeholder_style(Style::new().dim());
        Self {
            area,
            pastes: Vec::new(),
            workspace: PathBuf::new(),
            commands: slash::choices(&[]),
            history_file,
            history,
            recalled: None,
            completion: None,
        }
    }

    /// The folder whose files `@` lists.
    pub fn set_workspace(&mut self, workspace: &Path) {
        self.workspace = workspace.into();
    }

    pub fn is_empty(&self) -> bool {
        self.area.is_empty()
    }

    fn text(&self) -> String {
        self.area.lines().join("\n")
    }

    /// What is typed, with each paste in the place of its mark.
    pub fn message(&self) -> String {
        let typed = self.text().trim().to_owned();
        let pastes = self.pastes.iter();
        pastes.fold(typed, |message, (mark, text)| message.replace(mark, text))
    }

    /// The earlier messages, the latest first and each once.
    pub fn history(&self) -> Vec<Choice> {
        let mut seen = HashSet::new();
        let texts = self.history.iter().rev().filter(|text| seen.insert(*text));
        texts.map(|text| Choice::new(text, "")).collect()
    }

    /// Empties it. ↑ brings the text back, until the program ends.
    pub fn clear(&mut self) {
        self.history
            .extend(Some(self.text()).filter(|it| !it.is_empty()));
        self.recalled = None;
        self.set("");
    }

    pub fn is_completing(&self) -> bool {
        let completion = self.completion.as_ref();
        completion.is_some_and(|(_, picker)| picker.chosen().is_some())
    }

    pub fn set(&mut self, text: &str) {
        self.area.clear();
        self.area.insert_str(text);
        self.completion = None;
    }

    pub fn paste(&mut self, text: &str) {
        let text = plain(&unix_newlines(text)).into_owned();
        if text.len() <= INLINE_PASTE_BYTES {
            self.area.insert_str(text);
        } else {
            let mark = format!(
                "[paste {}: {} lines, {} bytes]",
                self.pastes.len() + 1,
                text.lines().count(),
                text.len()
            );
            self.area.insert_str(&mark);
            self.pastes.push((mark, text));
        }
        if self.completion.is_some() {
            self.complete();
        }
    }

    /// Puts a message back, to be changed and sent again.
    pub fn restore(&mut self, text: &str) {
        self.set("");
        self.paste(text);
    }

    /// Closes the list of completions, and says whether there was one.
    pub fn dismiss(&mut self) -> bool {
        self.completion.take().is_some()
    }

    /// Gives the message, if the key sends it.
    pub fn take_key(&mut self, key: KeyEvent) -> Option<String> {
        if let Some((sign, picker)) = self
            .completion
            .as_mut()
            .filter(|(_, picker)| picker.chosen().is_some())
        {
            match key.code {
                KeyCode::Up | KeyCode::Down => {
                    picker.step(if key.code == KeyCode::Up { -1 } else { 1 });
                    return None;
                }
                KeyCode::Tab | KeyCode::Enter => {
                    let is_command = *sign == '/';
                    let typed = picker.query.chars().count() + 1;
                    let chosen = picker.chosen()?.to_owned();
                    for _ in 0..typed {
                        self.area.delete_char();
                    }
                    self.area.insert_str(chosen + " ");
                    self.completion = None;
                    return if is_command && key.code == KeyCode::Enter {
                        self.submit()
                    } else {
                        None
                    };
                }
                _ => {}
            }
        }
        let before = self.area.cursor();
        match (key.code, key.modifiers) {
            (KeyCode::Enter, KeyModifiers::NONE) if self.before_cursor().ends_with('\\') => {
                self.area.delete_char();
                self.area.insert_newline();
            }
            (KeyCode::Enter, KeyModifiers::NONE) => return self.submit(),
            (KeyCode::Enter, _) | (KeyCode::Char('j'), KeyModifiers::CONTROL) => {
                self.area.insert_newline()
            }
            (KeyCode::Char('u'), KeyModifiers::CONTROL) => {
                self.area.delete_line_by_head();
            }
            (KeyCode::Char('z'), KeyModifiers::CONTROL) => {
                self.area.undo();
            }
            (KeyCode::Up | KeyCode::Down, _) => {
                self.area.move_cursor(if key.code == KeyCode::Up {
                    CursorMove::Up
                } else {
                    CursorMove::Down
                });
                if self.area.cursor() == before {
                    self.recall(key.code == KeyCode::Up);
                }
                return None;
            }
            _ => {
                self.area.input(key);
            }
        }
        self.complete();
        None
    }

    fn before_cursor(&self) -> String {
        let cursor = self.area.cursor();
        self.area.lines()[cursor.0].chars().take(cursor.1).collect()
    }

    fn complete(&mut self) {
        let before = self.before_cursor();
        let word = before.rsplit(' ').next().unwrap_or_default();
        let Some(sign) = word
            .chars()
            .next()
            .filter(|&sign| sign == '@' || (sign == '/' && word == self.text()))
        else {
            self.completion = None;
            return;
        };
        let (_, picker) = self.completion.get_or_insert_with(|| {
            (
                sign,
                if sign == '/' {
                    Picker::new(self.commands.clone())
                } else {
                    files(&self.workspace)
                },
            )
        });
        picker.search(&word[1..]);
    }

    fn recall(&mut self, older: bool) {
        let (place, typed) = self
            .recalled
            .take()
            .unwrap_or_else(|| (self.history.len(), self.text()));
        let place = if older {
            place.saturating_sub(1)
        } else {
            place + 1
        };
        match self.history.get(place).cloned() {
            Some(old) => {
                self.set(&old);
                self.recalled = Some((place, typed));
            }
            None => self.set(&typed),
        }
    }

    pub fn submit(&mut self) -> Option<String> {
        let typed = Some(self.text().trim().to_owned()).filter(|text| !text.is_empty())?;
        let message = self.message();
        self.set("");
        self.recalled = None;
        let kept = if message.len() <= MAX_HISTORY_BYTES {
            message.clone()
        } else {
            typed
        };
        if self.history.last() != Some(&kept) {
            // History is a convenience, and a mark means nothing to a later run.
            if message == kept
                && let Ok(file) = LineFile::open(&self.history_file)
            {
                let _ = file.append(&serde_json::Value::from(&*kept).to_string());
            }
            self.history.push(kept);
        }
        Some(message)
    }

    pub fn lines(&self, width: usize) -> Lines {
        let area = Rect::new(
            0,
            0,
            width.saturating_sub(2).min(1_000) as u16,
            MAX_ROWS as u16,
        );
        let mut buffer = Buffer::empty(area);
        (&self.area).render(area, &mut buffer);
        let row = |y: u16| {
            let mut covered = 0;
            let cells = (0..area.width).map(|x| &buffer[(x, y)]).filter_map(|cell| {
                let span = Span::styled(cell.symbol().to_owned(), cell.modifier);
                // A wide character covers the cell after it.
                let is_shown = covered == 0;
                covered = if is_shown {
                    span.width().saturating_sub(1)
                } else {
                    covered - 1
                };
                is_shown.then_some(span)
            });
            let mut cells: Vec<_> = cells.collect();
            while cells
                .pop_if(|cell| cell.content == " " && cell.style.add_modifier.is_empty())
                .is_some()
            {}
            merge(
                [if y == 0 {
                    "› ".cyan().bold()
                } else {
                    "  ".into()
                }]
                .into_iter()
                .chain(cells),
            )
        };
        let mut lines: Lines = (0..area.height).map(row).collect();
        while lines.len() > 1 && lines.pop_if(|line| line.width() <= 2).is_some() {}
        lines.extend(
            self.completion
                .iter()
                .flat_map(|(_, picker)| picker.lines()),
        );
        lines
    }
}

fn files(workspace: &Path) -> Picker {
    let walk = ignore::WalkBuilder::new(workspace)
        .require_git(false)
        .sort_by_file_name(Ord::cmp)
        .build();
    let files = walk
        .flatten()
        .filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
    let mut names = files.filter_map(|entry| {
        Some(
            entry
                .path()
                .strip_prefix(workspace)
                .ok()?
                .to_str()?
                .to_owned(),
        )
    });
    let mut picker = Picker::new(
        names
            .by_ref()
            .take(MAX_FILES)
            .map(|name| Choice::new(name, ""))
            .collect(),
    );
    picker.note = names
        .next()
        .map(|_| "Only the first 300,000 files are listed. Type any other's path.");
    picker
}
