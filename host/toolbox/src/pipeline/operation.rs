//! What is known of one call, from the queue to its result, and the events that report it.

use std::fs::File;
use std::io::Write;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use futures_util::FutureExt;
use tidecell_core::event::text::{abridge, one_line, plain, push_line};
use tidecell_core::event::{
    Access, Ancestry, Call, Content, Denial, EventKind, EventSender, FileChange, Mistake, Outcome,
    Status, Time,
};
use tidecell_core::sync::lock;
use tidecell_policy::{BasePolicy, Observer};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::capture::Capture;
use super::options::CallOptions;
use super::scrub::StreamScrubber;

const MAX_NOTES: usize = 32;

pub(crate) struct Operation {
    pub id: String,
    pub ancestry: Ancestry,
    pub cancelled: CancellationToken,
    pub ended: CancellationToken,
    pub state: Mutex<OperationState>,
    base: Arc<BasePolicy>,
    pub events: EventSender,
}

pub(crate) struct OperationState {
    pub capture: Capture,
    pub started: Option<Time>,
    pub status: Option<Status>,
    /// The call, until it is reported as started. It is then dropped, as it may be large.
    unstarted: Option<Arc<Call>>,
    /// `None` once the result has been sent.
    recipient: Option<Recipient>,
    stream: StreamScrubber,
    log: StreamScrubber,
    /// Lines to add at the end of its next result.
    notes: Vec<String>,
    is_run_over: bool,
    /// The terminal that its latest command reads.
    keyboard: Option<File>,
}

/// Who waits for a call's result.
pub(crate) enum Recipient {
    /// It reads the event, and counts the calls that have no result yet.
    Caller {
        _unanswered: TaskTrackerToken,
    },
    Parent(oneshot::Sender<Outcome>),
}

pub fn cancelled() -> Outcome {
    Outcome::saying(Status::Cancelled, "The call was cancelled.")
}

pub(crate) fn lost() -> Outcome {
    Outcome::saying(Status::Interrupted, "The call was lost.")
}

/// The error of a call that its caller got wrong.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub(crate) struct BadCall(pub Mistake, pub String);

/// Even a bug in the host or in a source must not leave a call without its result.
pub async fn always_an_outcome(work: impl Future<Output = Result<Outcome>>) -> Outcome {
    match AssertUnwindSafe(work).catch_unwind().await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(error)) => Outcome {
            mistake: error.downcast_ref().map(|BadCall(mistake, _)| *mistake),
            ..Outcome::saying(Status::Error, format!("{error:#}"))
        },
        Err(_) => Outcome::saying(
            Status::Error,
            "The host's own code failed in this call. Please report it.",
        ),
    }
}

impl Operation {
    pub fn new(
        call: Arc<Call>,
        ancestry: Ancestry,
        recipient: Recipient,
        cancelled: CancellationToken,
        capture: Capture,
        base: Arc<BasePolicy>,
        events: EventSender,
    ) -> Arc<Self> {
        let id = call.id.clone();
        let state = Mutex::new(OperationState {
            capture,
            started: None,
            status: None,
            unstarted: Some(call),
            recipient: Some(recipient),
            stream: StreamScrubber::default(),
            log: StreamScrubber::default(),
            notes: Vec::new(),
            is_run_over: false,
            keyboard: None,
        });
        Arc::new(Self {
            id,
            ancestry,
            cancelled,
            ended: CancellationToken::new(),
            state,
            base,
            events,
        })
    }

    pub fn send(&self, event: EventKind) {
        self.events.send_nested(self.ancestry.clone(), event);
    }

    /// Has the call reported as it was understood.
    pub fn correct(&self, call: Call) {
        lock(&self.state).unstarted = Some(Arc::new(call));
    }

    /// Reports the call as started, once.
    pub fn begin(&self) {
        self.begin_locked(&mut lock(&self.state));
    }

    fn begin_locked(&self, state: &mut OperationState) {
        let Some(call) = state.unstarted.take() else {
            return;
        };
        state.started = Some(Time::now());
        tracing::debug!("started");
        self.send(EventKind::started(&call));
    }

    /// Joins what the call returned with what it streamed, and cuts that to the caller's size.
    pub fn cut(&self, mut outcome: Outcome, options: &CallOptions) -> Outcome {
        let mut state = lock(&self.state);
        let held = state.stream.finish();
        self.show(&mut state, &held);
        self.send_log(state.log.finish());
        state.capture.close();
        let (streamed, omitted) = state.capture.excerpt();

        let is_streamed =
            outcome.content.is_empty() || (outcome.status != Status::Ok && !streamed.is_empty());
        if is_streamed {
            let mut text = self.base.scrubber().scrub(&streamed).into_owned();
            push_line(&mut text, &abridge(&outcome.text(), options.excerpt_bytes));
            outcome.content = vec![Content::text(text)];
            outcome.omitted_bytes = omitted;
        } else if options.remembers {
            let (images, texts): (Vec<_>, Vec<_>) =
                outcome.content.iter().cloned().partition(Content::is_image);
            state.capture.clear();
            state.capture.keep(&Content::join(&texts));
            state.capture.close();
            if options.cuts_returned_text
                && let (text, omitted @ Some(_)) = state.capture.excerpt()
            {
                outcome.content = [Content::text(text)].into_iter().chain(images).collect();
                outcome.structured = None;
                outcome.omitted_bytes = omitted;
            }
        }
        add_notes(&mut state, &mut outcome);
        outcome
    }

    /// It never blocks: what a command leaves unread for too long is dropped.
    pub fn type_in(&self, text: &str) {
        if let Some(terminal) = &mut lock(&self.state).keyboard {
            let _ = terminal.write_all(text.as_bytes());
        }
    }

    /// Cancels it because its caller has gone.
    pub fn end_with_run(&self) {
        lock(&self.state).is_run_over = !self.cancelled.is_cancelled();
        self.cancelled.cancel();
    }

    fn show(&self, state: &mut OperationState, text: &str) {
        if !text.is_empty() {
            self.begin_locked(state);
            state.capture.stream(text);
            self.send(EventKind::CallOutput {
                call: self.id.clone(),
                text: text.into(),
            });
        }
    }

    /// A tool's text as one plain line without secrets.
    fn clean_line(&self, text: &str, max_bytes: usize) -> String {
        one_line(&self.base.scrubber().scrub(&plain(text)), max_bytes)
    }

    fn send_log(&self, text: String) {
        if !text.is_empty() {
            self.send(EventKind::CallLog {
                call: self.id.clone(),
                text,
            });
        }
    }

    pub fn conclude(&self, outcome: Outcome) {
        let mut state = lock(&self.state);
        state.status = Some(outcome.status);
        state.keyboard = None;
        match state.recipient.take() {
            Some(recipient) => self.answer(recipient, outcome),
            None => self.send(EventKind::CallExited {
                call: self.id.clone(),
                outcome,
            }),
        }
        self.ended.cancel();
    }

    fn answer(&self, recipient: Recipient, outcome: Outcome) {
        let call = self.id.clone();
        match recipient {
            Recipient::Caller { .. } => self.send(EventKind::CallFinished { call, outcome }),
            Recipient::Parent(result) => {
                self.send(EventKind::CallFinished {
                    call,
                    outcome: outcome.clone(),
                });
                // The parent may have stopped waiting.
                let _ = result.send(outcome);
            }
        }
    }
}

impl Observer for Operation {
    fn output(&self, text: &str) {
        let mut state = lock(&self.state);
        let scrubber = self.base.scrubber();
        if scrubber.is_empty() {
            self.show(&mut state, text);
        } else {
            let clean = state.stream.take(&scrubber, text);
            self.show(&mut state, &clean);
        }
    }

    fn log(&self, text: &str) {
        self.send_log(lock(&self.state).log.take(&self.base.scrubber(), text));
    }

    fn progress(&self, message: &str, fraction: Option<f32>) {
        self.begin();
        let message = self.clean_line(message, 300);
        self.send(EventKind::CallProgress {
            call: self.id.clone(),
            message,
            fraction,
        });
    }

    fn edited(&self, change: FileChange) {
        self.begin();
        self.send(EventKind::CallEdited {
            call: self.id.clone(),
            change,
        });
    }

    fn accessed(&self, access: &Access) {
        self.begin();
        self.send(EventKind::CallAccessed {
            call: self.id.clone(),
            access: access.clone(),
        });
    }

    fn takes_typing(&self, terminal: File) {
        lock(&self.state).keyboard = Some(terminal);
    }

    fn denied(&self, denial: &Denial) {
        tracing::debug!(grant = denial.grant, "denied");
        self.send(EventKind::CallDenied {
            call: self.id.clone(),
            denial: denial.clone(),
        });
    }

    fn warn(&self, message: &str) {
        self.events.send(EventKind::warning(message));
    }

    fn detach(&self, note: &str) {
        let mut state = lock(&self.state);
        let Some(recipient) = state.recipient.take() else {
            return;
        };
        let (mut text, omitted_bytes) = state.capture.excerpt();
        push_line(&mut text, &self.clean_line(note, 300));
        let text = self.base.scrubber().scrub(&text).into_owned();
        let mut outcome = Outcome {
            background: true,
            omitted_bytes,
            ..Outcome::saying(Status::Ok, text)
        };
        add_notes(&mut state, &mut outcome);
        self.answer(recipient, outcome);
    }

    fn note(&self, line: &str) {
        let line = self.clean_line(line, 2_000);
        let notes = &mut lock(&self.state).notes;
        if notes.len() < MAX_NOTES && !notes.contains(&line) {
            notes.push(line);
        }
    }

    fn is_nested(&self) -> bool {
        !self.ancestry.is_empty()
    }

    fn is_detached(&self) -> bool {
        lock(&self.state).recipient.is_none()
    }

    fn is_run_over(&self) -> bool {
        lock(&self.state).is_run_over
    }
}

fn add_notes(state: &mut OperationState, outcome: &mut Outcome) {
    if state.notes.is_empty() {
        return;
    }
    let text = outcome.text();
    for note in state.notes.drain(..) {
        if !text.contains(&note) {
            outcome.note(&note);
        }
    }
}
