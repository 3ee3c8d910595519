//! `tidecell run`: one task, with nobody to ask.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tidecell_runtime::{Agent, Event, EventKind, Events, Input, InputKind, Status, UsageError};
use tokio::sync::mpsc;

use super::lines::{self, Line};
use super::progress::Progress;
use crate::args::RunArgs;
use crate::exit::Exit;
use crate::output::{self, DIM, Output};
use crate::setup::{Setup, TOUR, TOUR_PROMPT, warm_builtins};
use crate::{attachments, changes, formatting, signals};

pub async fn run(setup: &Setup, args: RunArgs, output: &mut Output) -> Result<Exit> {
    let toolbox = setup.toolbox()?.build()?;
    let session = setup.resumed(&args.agent, &toolbox)?;
    let model = setup
        .model(&args.agent, session.as_deref())?
        .ok_or_else(|| setup.no_model())?;
    let provider = setup
        .config
        .provider(&model, args.agent.base_url.as_deref())?;
    let prompt = prompt(&args, &model, session.is_some())?;
    let inputs = args.inputs.map(lines::json_lines).transpose()?;

    if model == TOUR {
        warm_builtins(&toolbox).await;
    }

    let signalled = signals::watch(|| {})?;
    let mut builder = setup.agent(&args.agent, &toolbox, provider, session);
    if let Some(prompt) = prompt {
        builder = builder.prompt(InputKind::message_with_images(
            prompt,
            attachments::load(setup, &args.image).await?,
        ));
    }
    let (agent, mut events) = builder.start_async().await?;
    let (bad_lines, problems) = mpsc::unbounded_channel();
    tokio::spawn(forward_inputs(agent.clone(), inputs, bad_lines));
    let aborter = agent.clone();
    tokio::spawn(async move {
        signalled.cancelled().await;
        aborter.abort();
    });

    let reported = report(&agent, toolbox.workspace(), &mut events, problems, output).await;
    // If nobody reads any more, the calls must still be stopped and logged.
    agent.abort();
    while events.next().await.is_some() {}
    reported
}

fn prompt(args: &RunArgs, model: &str, is_resumed: bool) -> Result<Option<String>> {
    if args.prompt.as_deref() == Some("-") && args.inputs.as_deref() == Some(Path::new("-")) {
        bail!(UsageError::new(
            "standard input can hold the prompt or --inputs, not both"
        ));
    }
    let prompt = match &args.prompt {
        Some(prompt) => lines::text_or_stdin(prompt.clone())?,
        None if args.inputs.is_some() => return Ok(None),
        // A supervisor may resume a run with a pipe that it never closes, so that is not waited
        // for.
        None if is_resumed => {
            if lines::is_stdin_piped() {
                output::warning(
                    "the session goes on with no new prompt. To read one from standard input, add \
                     -",
                );
            }
            return Ok(None);
        }
        None if model == TOUR => TOUR_PROMPT.into(),
        None if model.starts_with("script/") => "Play the script.".into(),
        None if std::io::stdin().is_terminal() => String::new(),
        None => lines::text_or_stdin("-".into())?,
    };
    if prompt.trim().is_empty() {
        bail!(UsageError::new(
            r#"there is no prompt. Give the task, as in: tidecell run "fix the failing test""#
        ));
    }
    Ok(Some(prompt))
}

async fn forward_inputs(
    agent: Agent,
    mut inputs: Option<mpsc::Receiver<Line>>,
    bad_lines: mpsc::UnboundedSender<String>,
) {
    while let Some(lines) = &mut inputs
        && let Some(Line { number, object, .. }) = lines.recv().await
    {
        let input = object.and_then(|line| match line.contains_key("id") {
            true => Ok(serde_json::from_value::<Input>(line.into())?),
            false => Ok(serde_json::from_value::<InputKind>(line.into())?.into()),
        });
        let example = r#"{"id": "1", "type": "message", "text": "…"}"#;
        match input.with_context(|| {
            format!("line {number} of --inputs is left out, as it is not like {example}")
        }) {
            Ok(input) => agent.send(input),
            Err(error) => drop(bad_lines.send(format!("{error:#}"))),
        }
    }
    agent.close();
}

async fn report(
    agent: &Agent,
    workspace: &Path,
    events: &mut Events,
    mut problems: mpsc::UnboundedReceiver<String>,
    output: &mut Output,
) -> Result<Exit> {
    let mut printer = (!output.json).then(|| Printer {
        progress: Progress::new(true),
        workspace: workspace.into(),
        reply: String::new(),
        printed: None,
    });
    let mut exit = Exit::Failure;
    let mut has_begun = false;
    loop {
        let event = tokio::select! {
            biased;
            Some(problem) = problems.recv(), if has_begun => {
                Event::new(0, EventKind::error(problem))
            }
            event = events.next() => match event {
                Some(event) => event,
                None => return Ok(exit),
            },
        };
        has_begun = true;
        match &event.kind {
            EventKind::SessionFinished {
                status: Status::Ok | Status::Cancelled,
                ..
            } => exit = Exit::Success,
            EventKind::SessionFinished {
                status: Status::Interrupted,
                ..
            } => exit = Exit::Interrupted,
            EventKind::Error { message, .. } if output.json => output::error(message),
            _ => {}
        }
        match &mut printer {
            Some(printer) => printer.print(event, agent.session(), output)?,
            None => output.event(event)?,
        }
        if events.is_empty() {
            output.flush()?;
        }
    }
}

/// Sends answers to standard output, and all else to standard error.
struct Printer {
    progress: Progress,
    workspace: PathBuf,
    /// A reply that may yet turn out to be the answer.
    reply: String,
    printed: Option<String>,
}

impl Printer {
    fn print(&mut self, event: Event, session: &str, output: &mut Output) -> Result<()> {
        let reply = std::mem::take(&mut self.reply);
        match &event.kind {
            EventKind::TurnFinished { text, .. } if self.progress.is_busy() => self.remark(text),
            EventKind::TurnFinished { text, .. } => self.reply = text.clone(),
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
                self.answer(answer.unwrap_or(reply), output)?;
                let spent = if usage.input > 0 {
                    format!(" · {}", formatting::usage(*usage, *cost))
                } else {
                    String::new()
                };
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
        self.progress.show(&event);
        Ok(())
    }

    fn remark(&self, text: &str) {
        if !text.is_empty() {
            self.progress.say(DIM, "", text.trim());
        }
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
