//! One call, from the queue to its result.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::calls::Manager;
use super::capture::Capture;
use super::{Loaded, Toolbox, job};
use crate::event::text::{one_line, plain, push_line};
use crate::event::{Call, Content, Denial, EventKind, EventSender, Outcome, Status, Time};
use crate::plugin::{Export, contract};
use crate::sandbox::{Monitor, Observer, Scrubber};
use crate::sync::lock;

pub(super) struct Operation {
    pub id: String,
    pub toolbox: Toolbox,
    pub cancelled: CancellationToken,
    pub ended: CancellationToken,
    pub state: Mutex<State>,
    events: EventSender,
}

pub(super) struct State {
    pub capture: Capture,
    pub started: Option<Time>,
    pub status: Option<Status>,
    /// Held until the result is out.
    unanswered: Option<TaskTrackerToken>,
    /// The end of the output, if it may be the start of a secret.
    held: Vec<u8>,
}

impl Operation {
    pub fn new(
        id: &str,
        toolbox: Toolbox,
        capture: Capture,
        events: EventSender,
        unanswered: TaskTrackerToken,
    ) -> Arc<Self> {
        let state =
            Mutex::new(State { capture, started: None, status: None, unanswered: Some(unanswered), held: Vec::new() });
        let (cancelled, ended) = (CancellationToken::new(), CancellationToken::new());
        Arc::new(Self { id: id.into(), toolbox, cancelled, ended, state, events })
    }

    fn scrubber(&self) -> &Scrubber {
        &self.toolbox.0.ground.scrubber
    }

    pub async fn run(self: &Arc<Self>, call: &Call, manager: &Arc<Manager>) -> Outcome {
        // Even a bug in the host must not leave a call without its result.
        let attempt = AssertUnwindSafe(self.attempt(call, manager)).catch_unwind().await;
        let attempt =
            attempt.unwrap_or_else(|_| Err(anyhow!("Tidecell itself failed in this call. Please report it.")));
        let outcome = attempt.unwrap_or_else(|error| Outcome::saying(Status::Error, format!("{error:#}")));
        self.begin(call);
        self.compose(outcome, manager)
    }

    fn begin(&self, call: &Call) {
        let mut state = lock(&self.state);
        if state.started.is_none() {
            state.started = Some(Time::now());
            self.events.send(EventKind::started(call));
        }
    }

    async fn attempt(self: &Arc<Self>, call: &Call, manager: &Arc<Manager>) -> Result<Outcome> {
        if self.cancelled.is_cancelled() {
            return Ok(cancelled());
        }
        let tool = self.toolbox.find(&call.tool).ok_or_else(|| {
            let names: Vec<_> = self.toolbox.tools().map(|tool| &*tool.name).collect();
            anyhow!("There is no tool `{}`. The tools are: {}.", one_line(&call.tool, 80), names.join(", "))
        })?;
        let arguments = tool.check(&call.arguments)?;
        match &tool.component {
            Some((loaded, export)) => self.run_guest(call, loaded, export, &arguments).await,
            None => {
                self.begin(call);
                self.cancelled
                    .run_until_cancelled(job::run(manager, &arguments))
                    .await
                    .unwrap_or_else(|| Ok(cancelled()))
            }
        }
    }

    async fn run_guest(
        self: &Arc<Self>,
        call: &Call,
        loaded: &Loaded,
        export: &Export,
        arguments: &Value,
    ) -> Result<Outcome> {
        let sandbox = &self.toolbox.0.sandbox;
        let monitor = Monitor::new(loaded.access(), export.tool.effect, self.clone());
        let admit = async {
            let invocation = contract::invocation(loaded.plugin.name(), export, arguments);
            sandbox.admit(loaded.program(sandbox).await?, &monitor, invocation).await
        };
        let Some(mut cell) = self.cancelled.run_until_cancelled(admit).await.transpose()? else {
            return Ok(cancelled());
        };
        self.begin(call);
        let mut outcome = tokio::select! {
            biased;
            () = self.cancelled.cancelled() => cancelled(),
            // First, so that a quick call never sets a timer.
            returned = contract::call(&mut cell, export, arguments) => returned,
            expired = monitor.expired() => expired,
        };
        cell.close().await;
        monitor.explain_denials(&mut outcome);
        Ok(outcome)
    }

    /// Joins what the call returned with what it streamed, and makes it safe to pass on.
    fn compose(&self, mut outcome: Outcome, manager: &Manager) -> Outcome {
        let mut state = lock(&self.state);
        let held = std::mem::take(&mut state.held);
        self.show(&mut state, &String::from_utf8_lossy(&held));
        state.capture.close();
        let (streamed, omitted) = state.capture.excerpt();
        outcome.content.iter_mut().for_each(|piece| self.clean(piece));
        outcome.structured = outcome.structured.take().and_then(|value| self.clean_json(value));

        let is_streamed = outcome.content.is_empty() || (outcome.status != Status::Ok && !streamed.is_empty());
        if is_streamed {
            let mut text = self.scrubber().scrub(&streamed).into_owned();
            push_line(&mut text, &crate::event::text::abridge(&outcome.text(), manager.options.excerpt_bytes));
            (outcome.content, outcome.omitted_bytes) = (vec![Content::text(text)], omitted);
        } else if manager.options.remembers {
            let (images, texts): (Vec<_>, Vec<_>) = outcome.content.iter().cloned().partition(Content::is_image);
            state.capture.clear();
            state.capture.keep(&Content::join(&texts));
            state.capture.close();
            if let (true, (text, omitted @ Some(_))) = (manager.options.cuts_returned_text, state.capture.excerpt()) {
                outcome.content = [Content::text(text)].into_iter().chain(images).collect();
                (outcome.structured, outcome.omitted_bytes) = (None, omitted);
            }
        }
        outcome
    }

    /// Scrubs last, as removing an escape could put a secret together.
    fn clean(&self, piece: &mut Content) {
        match piece {
            Content::Text { text } => *text = self.scrubber().scrub(&plain(text)).into(),
            Content::Other(block) => *block = self.clean_json(block.take()).unwrap_or_default(),
            Content::Image { .. } => {}
        }
    }

    fn clean_json(&self, value: Value) -> Option<Value> {
        let scrubber = self.scrubber();
        if scrubber.is_empty() { Some(value) } else { serde_json::from_str(&scrubber.scrub(&value.to_string())).ok() }
    }

    fn show(&self, state: &mut State, text: &str) {
        if !text.is_empty() {
            state.capture.stream(text);
            self.events.send(EventKind::CallOutput { call: self.id.clone(), text: text.into() });
        }
    }

    pub fn conclude(&self, outcome: Outcome) {
        let mut state = lock(&self.state);
        state.status = Some(outcome.status);
        let call = self.id.clone();
        self.events.send(match state.unanswered {
            Some(_) => EventKind::CallFinished { call, outcome },
            None => EventKind::CallExited { call, outcome },
        });
        state.unanswered = None;
        self.ended.cancel();
    }
}

fn cancelled() -> Outcome {
    Outcome::saying(Status::Cancelled, "The call was cancelled.")
}

impl Observer for Operation {
    fn output(&self, text: &str) {
        let mut state = lock(&self.state);
        if self.scrubber().is_empty() {
            return self.show(&mut state, text);
        }
        // An escape inside a secret, such as grep's highlighting, would hide it from the scrubber.
        let text = text.split('\r').map(plain).collect::<Vec<_>>().join("\r");
        let clean = self.scrubber().scrub_chunk(&mut state.held, text.as_bytes());
        self.show(&mut state, &String::from_utf8_lossy(&clean));
    }

    fn progress(&self, message: &str, fraction: Option<f32>) {
        let message = one_line(&self.scrubber().scrub(&plain(message)), 300);
        self.events.send(EventKind::CallProgress { call: self.id.clone(), message, fraction });
    }

    fn denied(&self, denial: &Denial) {
        self.events.send(EventKind::CallDenied { call: self.id.clone(), denial: denial.clone() });
    }

    fn warn(&self, message: &str) {
        self.events.send(EventKind::warning(message));
    }

    fn detach(&self, note: &str) {
        let mut state = lock(&self.state);
        let Some(_unanswered) = state.unanswered.take() else { return };
        let (mut text, omitted_bytes) = state.capture.excerpt();
        push_line(&mut text, &one_line(&self.scrubber().scrub(note), 300));
        let outcome = Outcome { background: true, omitted_bytes, ..Outcome::saying(Status::Ok, text) };
        self.events.send(EventKind::CallFinished { call: self.id.clone(), outcome });
    }
}
