//! One caller's way into the pipeline: it starts calls, cancels them, and answers their questions.

use std::sync::{Arc, Mutex};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::delegation::{Delegate, Gate, Lineage};
use super::inline;
use super::operation::{Recipient, lost};
use super::options::CallOptions;
use super::pipeline::{Ancestry, Caller, Pipeline};
use super::registry::Toolbox;
use super::table::CallTable;
use crate::agent::Ticket;
use crate::event::{self, Answer, Call, Event, EventKind, Events, Outcome, Status};
use crate::hook::HookPoint;
use crate::sync::{drained, lock};

/// Runs calls, each at once unless it must wait for an edit. Dropping it cancels them all.
///
/// Every call gets one `call.started` and one `call.finished` event.
pub struct Calls {
    caller: Arc<Caller>,
    /// The tools and the response of the next call.
    next: Mutex<(Toolbox, u64)>,
    /// Calls that have no result yet.
    unanswered: TaskTracker,
}

impl Toolbox {
    /// Starts an operation manager. Its events end when it is dropped and its calls have stopped.
    pub fn calls(&self, options: CallOptions) -> (Calls, Events) {
        let lineage = Lineage::new(&options);
        self.calls_of(options, lineage, None)
    }

    pub(crate) fn calls_of(
        &self,
        options: CallOptions,
        lineage: Lineage,
        delegate: Option<Arc<dyn Delegate>>,
    ) -> (Calls, Events) {
        let (events, receiver) = event::channel();
        let (unanswered, running) = (TaskTracker::new(), TaskTracker::new());
        unanswered.close();
        running.close();
        let table = Arc::new(CallTable::new(&options));
        let caller =
            Arc::new(Caller { options, table, lineage, delegate, events, running, span: tracing::Span::current() });
        let next = Mutex::new((self.clone(), self.0.workspace.new_response()));
        (Calls { caller, next, unanswered }, receiver)
    }

    /// Runs one call to its end. Dropping the future cancels it.
    pub async fn call(&self, tool: &str, arguments: serde_json::Value) -> Outcome {
        let (calls, mut events) = self.calls(CallOptions::for_programs());
        calls.start(Call::new("call", tool, arguments.to_string()));
        while let Some(event) = events.next().await {
            if let Event { parent: None, kind: EventKind::CallFinished { outcome, .. }, .. } = event {
                return outcome;
            }
        }
        lost()
    }
}

impl Calls {
    /// Gives the calls that are started from now on other tools. They keep their order with the earlier ones.
    pub fn use_tools(&self, toolbox: &Toolbox) {
        lock(&self.next).0 = toolbox.clone();
    }

    /// Starts a call, as the next of the current response.
    pub fn start(&self, call: Call) {
        let (caller, (toolbox, response)) = (&self.caller, lock(&self.next).clone());
        // No guest runs here for such a call, so it can stay on its caller's thread.
        let stays = caller.options.starts_inline && toolbox.runs_on_workers(&call.tool);
        let callers_runtime = Handle::try_current().ok().filter(|_| stays);
        let runtime = callers_runtime.as_ref().unwrap_or(toolbox.runtime());
        let recipient = Recipient::Caller { _unanswered: self.unanswered.token() };
        let ancestry = Ancestry::none(response, &caller.lineage.place);
        let pipeline = Pipeline::new(call, caller.clone(), toolbox, ancestry, recipient, CancellationToken::new());
        if !caller.table.insert(&pipeline.operation) {
            return self.refuse(&pipeline.call, "An earlier call has this id. Give each call its own.");
        }
        let is_inline = caller.options.starts_inline && caller.running.is_empty();
        inline::spawn(runtime, is_inline, pipeline.enter(&caller.span));
    }

    /// Runs the `stop` hooks, and gives the text of one that fails. Dropping the future cancels them.
    pub(crate) fn check_stop(&self) -> impl Future<Output = Option<String>> + Send + use<> {
        let toolbox = lock(&self.next).0.clone();
        let parent = format!("stop-{}", toolbox.0.workspace.new_response());
        let hooks = self.caller.hooks(&toolbox, &parent, &Ticket::default(), CancellationToken::new());
        async move { hooks.first_failure(HookPoint::Stop, None, &serde_json::json!({})).await }
    }

    /// Reports a call as failed, without running it.
    pub fn refuse(&self, call: &Call, reason: &str) {
        let outcome = Outcome::saying(Status::Error, reason);
        self.caller.events.send(EventKind::started(call));
        self.caller.events.send(EventKind::CallFinished { call: call.id.clone(), outcome });
    }

    /// Begins another response. An edit waits for earlier reads only within its own.
    pub fn next_response(&self) {
        let (toolbox, response) = &mut *lock(&self.next);
        *response = toolbox.0.workspace.new_response();
    }

    /// Makes the calls that start from now on wait until `gate` opens, unless they cannot change a file.
    pub(crate) fn hold_changes(&self, gate: Gate) {
        *lock(&self.caller.lineage.gate) = Some(gate);
    }

    /// Types into a call's latest command, if there is a [keyboard](CallOptions::keyboard). `\x04` ends its input.
    pub fn type_into(&self, call: &str, text: &str) {
        if let Some(operation) = self.caller.table.find(call) {
            operation.type_in(text);
        }
    }

    /// Stops a call, if it is queued or running.
    pub fn cancel(&self, call: &str) {
        if let Some(operation) = self.caller.table.find(call) {
            operation.cancelled.cancel();
        }
    }

    /// Answers a `call.asking` event, and every other that is about the same grant. A held access then
    /// goes on or fails, and a held result says what was decided.
    /// A grant that cannot be given or stored is reported as an `error` event.
    pub fn answer(&self, call: &str, answer: Answer) {
        let Some(asked) = self.caller.lineage.questions.take(call, answer) else { return };
        if !matches!(answer, Answer::Session | Answer::Always) {
            return asked.tell(false);
        }
        let (toolbox, events) = (lock(&self.next).0.clone(), self.caller.events.clone());
        let runtime = toolbox.runtime();
        let report = move |error| events.send(EventKind::error(format!("{error:#}")));
        self.caller.running.spawn_blocking_on(move || asked.allow(&toolbox, answer, report), runtime);
    }

    /// As [`answer`](Self::answer), for a caller that has given any grant itself.
    pub(crate) fn release(&self, call: &str, is_allowed: bool) {
        if let Some(asked) =
            self.caller.lineage.questions.take(call, if is_allowed { Answer::Session } else { Answer::No })
        {
            asked.tell(is_allowed);
        }
    }

    /// Writes results to where `job` finds them after a resume. One that is there already is longer.
    pub(crate) async fn store(&self, results: Vec<(String, String)>) {
        let spool = self.caller.table.spool.clone();
        let write = move || {
            for (call, text) in results {
                if spool.path(&call).is_none_or(|path| !path.exists())
                    && let Some(mut file) = spool.create(&call)
                {
                    spool.append(&mut file, text.as_bytes());
                }
            }
        };
        let _ = tokio::task::spawn_blocking(write).await;
    }

    /// Says that the user has left: held results go out, and nothing more is asked.
    pub fn stop_asking(&self) {
        self.caller.lineage.questions.close();
    }

    /// Waits until every call so far has its result.
    pub async fn settled(&self) {
        drained(&self.unanswered).await;
    }

    /// Cancels what is left, background calls too, and waits until all their processes are gone.
    pub async fn stop(self) {
        let running = self.caller.running.clone();
        drop(self);
        drained(&running).await;
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        self.caller.table.cancel_all();
    }
}
