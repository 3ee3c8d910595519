//! Standard output and error. Whatever passes through here cannot steer a terminal.

use std::io::{self, BufWriter, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use serde::Serialize;
use tidecell_runtime::text::plain;
use tidecell_runtime::{Event, EventKind};

pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const ODD: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

#[derive(Debug, thiserror::Error)]
#[error("cannot write to standard output; keep its reader open, or redirect it to a file")]
struct Unwritable(#[source] io::Error);

fn unwritable(error: io::Error) -> anyhow::Error {
    Unwritable(error).into()
}

pub fn is_reader_gone(error: &anyhow::Error) -> bool {
    error
        .downcast_ref()
        .is_some_and(|Unwritable(cause)| cause.kind() == io::ErrorKind::BrokenPipe)
}

pub struct Output {
    pub json: bool,
    stdout: BufWriter<Box<dyn Write + Send + Sync>>,
    seq: u64,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self {
            json,
            stdout: BufWriter::with_capacity(64 << 10, Box::new(io::stdout())),
            seq: 0,
        }
    }

    /// For a command that runs while standard output carries a protocol.
    pub fn discarding() -> Self {
        Self {
            json: false,
            stdout: BufWriter::new(Box::new(io::sink())),
            seq: 0,
        }
    }

    /// Writes `text`, ending in one newline.
    pub fn text(&mut self, text: &str) -> Result<()> {
        writeln!(
            self.stdout,
            "{}",
            plain(text.strip_suffix('\n').unwrap_or(text))
        )
        .map_err(unwritable)
    }

    /// Writes `text` as it is, but to a terminal with a mark for each control character.
    pub fn exact(&mut self, text: &str) -> Result<()> {
        let shown = if io::stdout().is_terminal() {
            tidecell_runtime::text::visible(text)
        } else {
            text.into()
        };
        self.stdout.write_all(shown.as_bytes()).map_err(unwritable)
    }

    /// Writes `value` on one line.
    pub fn value(&mut self, value: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        self.stdout.write_all(&line).map_err(unwritable)
    }

    /// Writes `value` under `--json`, and `text` otherwise.
    pub fn either(&mut self, value: &impl Serialize, text: &str) -> Result<()> {
        if self.json {
            self.value(value)
        } else {
            self.text(text)
        }
    }

    /// Writes an event, numbering it among those that the front end adds.
    pub fn event(&mut self, mut event: Event) -> Result<()> {
        self.seq += 1;
        event.seq = self.seq;
        self.value(&event)
    }

    pub fn emit(&mut self, kind: EventKind) -> Result<()> {
        self.event(Event::new(0, kind))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.stdout.flush().map_err(unwritable)
    }
}

/// Writes a line to standard error, with `label` in a style where that is wanted.
pub fn note(style: Style, label: &str, text: &str) {
    let line = format!("{style}{}{style:#}{}\n", plain(label), plain(text));
    // With standard error closed there is nobody to tell.
    let _ = anstream::stderr().write_all(line.as_bytes());
}

pub fn remarks(lines: &[String]) {
    for line in lines {
        note(DIM, line, "");
    }
}

/// A piece of a plugin's log.
pub fn log(text: &str) {
    let _ = write!(anstream::stderr(), "{DIM}{}{DIM:#}", plain(text));
}

pub fn warning(message: &str) {
    note(ODD.bold(), "warning: ", message);
}

pub fn error(message: &str) {
    note(BAD.bold(), "error: ", message);
}
