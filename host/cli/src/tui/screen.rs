//! The terminal: its modes, and drawing below the scrollback.
//!
//! Between draws the cursor waits, hidden, at the start of the live lines. However the terminal
//! rewraps them on a resize, clearing from there removes them all.

use std::io::{Write, stdout};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use crossterm::event::{
    DisableBracketedPaste, EnableBracketedPaste, KeyboardEnhancementFlags,
    PopKeyboardEnhancementFlags, PushKeyboardEnhancementFlags,
};
use crossterm::style::{ContentStyle, Print, PrintStyledContent};
use crossterm::terminal::{
    self, BeginSynchronizedUpdate, Clear, ClearType, DisableLineWrap, EnableLineWrap,
    EndSynchronizedUpdate,
};
use crossterm::{cursor, execute, queue};
use ratatui::backend::IntoCrossterm;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use tidecell_runtime::text::{one_line, plain};

pub type Lines = Vec<Line<'static>>;

pub struct Screen {
    has_colour: bool,
}

impl Screen {
    pub fn open() -> Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            // A call that panics is reported as failed, and the UI goes on.
            if std::thread::current().name() == Some("main") {
                restore();
            }
            report(panic);
        }));
        let screen = Self {
            has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        };
        screen.take_terminal()?;
        Ok(screen)
    }

    /// Also after a [`restore`].
    pub fn take_terminal(&self) -> Result<()> {
        terminal::enable_raw_mode()?;
        // The last lets a terminal tell Shift+Enter from Enter. Others ignore it.
        Ok(execute!(
            stdout(),
            cursor::Hide,
            EnableBracketedPaste,
            PushKeyboardEnhancementFlags(KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES)
        )?)
    }

    pub fn size(&self) -> (usize, usize) {
        let (width, height) = terminal::size()
            .ok()
            .filter(|size| size.0 > 0)
            .unwrap_or((80, 24));
        (width.max(10).into(), height.max(2).into())
    }

    /// Adds `finished` to the scrollback, and replaces the live lines.
    pub fn draw(&mut self, finished: &[Line], live: &[Line]) -> Result<()> {
        let mut frame = Vec::new();
        queue!(
            frame,
            BeginSynchronizedUpdate,
            cursor::MoveToColumn(0),
            Clear(ClearType::CurrentLine)
        )?;
        // Clearing down from the very top makes some terminals copy the screen into the scrollback.
        queue!(
            frame,
            cursor::MoveToColumn(1),
            Clear(ClearType::FromCursorDown),
            cursor::MoveToColumn(0)
        )?;
        for line in finished {
            self.write(&mut frame, line)?;
            frame.extend(b"\r\n");
        }
        queue!(frame, DisableLineWrap)?;
        for (row, line) in live.iter().enumerate() {
            if row > 0 {
                frame.extend(b"\r\n");
            }
            self.write(&mut frame, line)?;
        }
        if live.len() > 1 {
            queue!(frame, cursor::MoveUp(live.len() as u16 - 1))?;
        }
        queue!(
            frame,
            cursor::MoveToColumn(0),
            EnableLineWrap,
            EndSynchronizedUpdate
        )?;
        stdout().write_all(&frame)?;
        Ok(stdout().flush()?)
    }

    /// So that the window can be told from others.
    pub fn set_title(&mut self, folder: &str) -> Result<()> {
        // The first saves the old one.
        Ok(execute!(
            stdout(),
            Print("\x1b[22;2t"),
            Print(format!("\x1b]2;{} · tidecell\x1b\\", one_line(folder, 60)))
        )?)
    }

    pub fn ring(&mut self) -> Result<()> {
        Ok(execute!(stdout(), Print('\x07'))?)
    }

    /// All text reaches the terminal here, so here it loses any escapes that it still has.
    fn write(&self, frame: &mut Vec<u8>, line: &Line) -> std::io::Result<()> {
        for span in &line.spans {
            let mut style = line.style.patch(span.style);
            if !self.has_colour {
                style.fg = None;
                style.bg = None;
            }
            let style: ContentStyle = style.into_crossterm();
            let text = plain(&span.content).replace(['\n', '\t'], " ");
            queue!(frame, PrintStyledContent(style.apply(text)))?;
        }
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

pub fn restore() {
    if terminal::is_raw_mode_enabled().unwrap_or(false) {
        // The terminal may be gone.
        let _ = terminal::disable_raw_mode();
        let _ = execute!(
            stdout(),
            PopKeyboardEnhancementFlags,
            DisableBracketedPaste,
            EnableLineWrap,
            cursor::Show,
            Print("\x1b[23;2t")
        );
    }
}

/// By OSC 52, which a terminal may ignore.
pub fn set_clipboard(text: &str) -> Result<()> {
    let sequence = format!("\x1b]52;c;{}\x1b\\", BASE64_STANDARD.encode(text));
    Ok(execute!(stdout(), Print(sequence))?)
}

/// Wrapped, with a margin.
pub fn indented(line: &Line, width: usize) -> Lines {
    wrap(line, width, &"  ".into(), &"  ".into())
}

/// Text from outside, ready to be measured and drawn.
pub fn clean(text: &str) -> String {
    plain(text).replace('\t', "    ")
}

/// Cuts a line to `width` columns, marking the cut.
pub fn fit(line: Line<'static>, width: usize) -> Line<'static> {
    if line.width() <= width {
        return line;
    }
    let mut room = width.saturating_sub(1);
    let fits = |span: &Span| {
        room.checked_sub(span.width())
            .map(|left| room = left)
            .is_some()
    };
    let graphemes = line
        .styled_graphemes(Style::new())
        .map(|grapheme| Span::styled(grapheme.symbol.to_owned(), grapheme.style));
    merge(
        graphemes
            .take_while(fits)
            .chain([Span::styled("…", Style::new().dim())]),
    )
}

/// Joins neighbours of one style.
pub fn merge(spans: impl Iterator<Item = Span<'static>>) -> Line<'static> {
    let mut line = Line::default();
    for span in spans {
        match line.spans.last_mut() {
            Some(last) if last.style == span.style => last.content.to_mut().push_str(&span.content),
            _ => line.spans.push(span),
        }
    }
    line
}

/// Breaks a line at words. The first row starts with `first`, and the others with `rest`.
pub fn wrap(line: &Line, width: usize, first: &Span<'static>, rest: &Span<'static>) -> Lines {
    let text: String = line.spans.iter().map(|span| &*span.content).collect();
    let options = textwrap::Options::new(width.saturating_sub(rest.width()).max(4))
        .wrap_algorithm(textwrap::WrapAlgorithm::FirstFit)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let mut rows = Lines::new();
    let mut end = 0;
    for row in textwrap::wrap(&text, options) {
        let start = end + text[end..].find(&*row).unwrap_or(0);
        end = start + row.len();
        let margin = if rows.is_empty() { first } else { rest };
        let mut spans = vec![margin.clone()];
        let mut at = 0;
        for span in &line.spans {
            let range = start.max(at)..end.min(at + span.content.len());
            at += span.content.len();
            if let Some(piece) = text.get(range)
                && !piece.is_empty()
            {
                spans.push(Span::styled(piece.to_owned(), line.style.patch(span.style)));
            }
        }
        rows.push(Line::from(spans));
    }
    rows
}
