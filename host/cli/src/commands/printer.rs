//! Prints a run's events, as JSON or for a person.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tidecell_runtime::{Event, EventKind, Status};

use super::progress::Progress;
use crate::output::{self, DIM, ODD, Output};
use crate::{changes, formatting, wording};

pub enum Printer {
    Json,
    Text(Box<TextPrinter>),
}

impl Printer {
    pub fn new(session: &str, workspace: &Path, output: &Output) -> Self {
        if output.json {
            return Self::Json;
        }
        Self::Text(Box::new(TextPrinter {
            session: session.into(),
            progress: Progress::new(true),
            workspace: workspace.into(),
            reply: String::new(),
            printed: None,
            expects_json: false,
        }))
    }

    /// Keeps standard output for the one answer that has fitted the output schema.
    pub fn expect_json_answer(&mut self) {
        if let Self::Text(printer) = self {
            printer.expects_json = true;
        }
    }

    pub fn print(&mut self, event: Event, output: &mut Output) -> Result<()> {
        match (self, &event.kind) {
            (Self::Text(printer), _) => return printer.print(event, output),
            (Self::Json, EventKind::Error { message, .. }) => output::error(message),
            _ => {}
        }
        output.event(event)
    }
}

/// Sends answers to standard output, and all else to standard error.
pub struct TextPrinter {
    session: String,
    progress: Progress,
    workspace: PathBuf,
    /// A reply that may yet turn out to be the answer.
    reply: String,
    printed: Option<String>,
    expects_json: bool,
}

impl TextPrinter {
    fn print(&mut self, event: Event, output: &mut Output) -> Result<()> {
        let reply = std::mem::take(&mut self.reply);
        match &event.kind {
            EventKind::TurnFinished { text, .. } if self.progress.is_busy() => self.remark(text),
            EventKind::TurnFinished { text, .. } => self.reply = text.clone(),
            EventKind::SessionIdle { .. } if self.expects_json => self.remark(&reply),
            EventKind::SessionIdle { .. } => self.answer(reply, output)?,
            EventKind::CallExited { .. } | EventKind::FilesChanged { .. } => self.reply = reply,
            // A `stop` hook may be deciding whether it is the answer.
            _ if event.parent.is_some() => self.reply = reply,
            EventKind::SessionFinished {
                status,
                answer,
                usage,
                cost,
                ..
            } => {
                let answer = answer.clone().filter(|answer| {
                    *status == Status::Ok && self.printed.as_ref() != Some(answer)
                });
                match answer {
                    Some(json) if self.expects_json => self.answer_exactly(&json, output)?,
                    None if self.expects_json => self.remark(&reply),
                    answer => self.answer(answer.unwrap_or(reply), output)?,
                }
                let spent = if usage.input > 0 {
                    format!(" · {}", formatting::usage(*usage, *cost))
                } else {
                    String::new()
                };
                let session = &self.session;
                self.progress
                    .say(DIM, &format!("session {session} · {status}{spent}"), "");
            }
            _ => self.remark(&reply),
        }
        if let EventKind::FilesChanged {
            files,
            more,
            repository,
            ..
        } = &event.kind
        {
            self.progress.say(
                DIM,
                &changes::summary("Changed", files, *more, *repository, &self.workspace),
                "",
            );
        }
        if let EventKind::CallAsking { question, .. } = &event.kind {
            let summary = wording::summary(question);
            let remedy = format!(
                "{summary}. To answer, run `tidecell attach {}` in a terminal",
                self.session
            );
            self.progress.say(ODD, "asking: ", &remedy);
        }
        self.progress.show(&event);
        Ok(())
    }

    fn remark(&self, text: &str) {
        if !text.is_empty() {
            self.progress.say(DIM, "", text.trim());
        }
    }

    fn answer_exactly(&self, text: &str, output: &mut Output) -> Result<()> {
        let line = format!("{text}\n");
        self.progress
            .suspend(|| output.exact(&line).and_then(|()| output.flush()))
    }

    fn answer(&mut self, text: String, output: &mut Output) -> Result<()> {
        if !text.is_empty() {
            self.progress
                .suspend(|| output.text(&text).and_then(|()| output.flush()))?;
            self.printed = Some(text);
        }
        Ok(())
    }
}
