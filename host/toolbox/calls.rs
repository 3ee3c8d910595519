//! The operation manager: queues calls in the scheduler's order, runs them, and cancels them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use tokio_util::task::TaskTracker;

use super::Toolbox;
use super::capture::{Capture, Spool};
use super::operation::Operation;
use crate::agent::Scheduler;
use crate::event::{self, Call, Effect, EventKind, EventSender, Events, Outcome, Status};
use crate::sync::lock;

/// About 8,000 tokens: enough for a compiler's errors, and for a page of `read`.
pub(super) const MODEL_BYTES: usize = 32 << 10;
const PROGRAM_BYTES: usize = 1 << 20;

pub(crate) struct Options {
    /// How much streamed output a result holds.
    pub excerpt_bytes: usize,
    /// Whether what a tool returns is cut to that size too.
    pub cuts_returned_text: bool,
    /// Whether ended calls are remembered, for `job`.
    pub remembers: bool,
    pub output_folder: Option<PathBuf>,
    /// Whether a call that finds no other running has its first time slice on the caller's thread.
    pub starts_inline: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            excerpt_bytes: MODEL_BYTES,
            cuts_returned_text: false,
            remembers: true,
            output_folder: None,
            starts_inline: false,
        }
    }
}

impl Options {
    pub(super) fn for_programs() -> Self {
        Self { excerpt_bytes: PROGRAM_BYTES, remembers: false, ..Self::default() }
    }
}

/// Runs calls, each at once unless it must wait for an edit. Dropping it cancels them all.
///
/// Every call gets one `call.started` and one `call.finished` event.
pub struct Calls(Arc<Manager>);

pub(super) struct Manager {
    pub toolbox: Toolbox,
    pub options: Options,
    pub spool: Arc<Spool>,
    events: EventSender,
    queue: Mutex<Queue>,
    /// Calls that have no result yet.
    unanswered: TaskTracker,
    running: TaskTracker,
}

#[derive(Default)]
struct Queue {
    scheduler: Scheduler<Arc<Operation>>,
    known: HashMap<String, (u64, Arc<Operation>)>,
    response: u64,
}

impl Calls {
    pub(crate) fn new(toolbox: Toolbox, options: Options) -> (Self, Events) {
        let (events, receiver) = event::channel();
        let spool = Arc::new(Spool::new(options.output_folder.clone()));
        let (unanswered, running) = (TaskTracker::new(), TaskTracker::new());
        unanswered.close();
        running.close();
        (
            Self(Arc::new(Manager { toolbox, options, spool, events, queue: Mutex::default(), unanswered, running })),
            receiver,
        )
    }

    /// Starts a call, as the next of the current response.
    pub fn start(&self, call: Call) {
        let manager = &self.0;
        let effect = manager.toolbox.find(&call.tool).map_or(Effect::Acts, |tool| tool.ordering_effect());
        let mut queue = lock(&manager.queue);
        if queue.known.contains_key(&call.id) {
            return self.refuse(&call, "An earlier call has this id. Give each call its own.");
        }
        let spool = Some(manager.spool.clone()).filter(|_| manager.options.remembers);
        let capture = Capture::new(&call.id, spool, manager.options.excerpt_bytes);
        let ground = manager.toolbox.0.ground.clone();
        let operation =
            Arc::new(Operation::new(call, capture, ground, manager.events.clone(), manager.unanswered.token()));
        let response = queue.response;
        let ticket = queue.scheduler.add(operation.clone(), effect, response);
        queue.known.insert(operation.call.id.clone(), (ticket, operation));
        if manager.options.starts_inline
            && manager.running.is_empty()
            && let Some((ticket, operation)) = queue.scheduler.start_next()
        {
            drop(queue);
            return manager.run_inline(ticket, operation);
        }
        manager.dispatch(&mut queue);
    }

    /// Reports a call as failed, without running it.
    pub fn refuse(&self, call: &Call, reason: &str) {
        self.0.events.send(EventKind::started(call));
        self.0
            .events
            .send(EventKind::CallFinished { call: call.id.clone(), outcome: Outcome::saying(Status::Error, reason) });
    }

    /// Begins another response. An edit waits for earlier reads only within its own.
    pub fn next_response(&self) {
        lock(&self.0.queue).response += 1;
    }

    /// Stops a call, if it is queued or running.
    pub fn cancel(&self, call: &str) {
        self.0.cancel(call);
    }

    /// Waits until every call so far has its result.
    pub async fn settled(&self) {
        self.0.unanswered.wait().await;
    }

    /// Cancels what is left, background calls too, and waits until all their processes are gone.
    pub async fn stop(self) {
        let running = self.0.running.clone();
        drop(self);
        running.wait().await;
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        // The queue drains by itself, as each call ends as soon as it starts.
        lock(&self.0.queue).known.values().for_each(|(_, operation)| operation.cancelled.cancel());
    }
}

impl Manager {
    fn dispatch(self: &Arc<Self>, queue: &mut Queue) {
        while let Some((ticket, operation)) = queue.scheduler.start_next() {
            self.spawn(ticket, operation);
        }
    }

    fn spawn(self: &Arc<Self>, ticket: u64, operation: Arc<Operation>) {
        self.running.spawn_on(self.clone().run(ticket, operation), self.toolbox.0.sandbox.runtime());
    }

    /// Waking another thread and being woken by it takes longer than a quick call does.
    fn run_inline(self: &Arc<Self>, ticket: u64, operation: Arc<Operation>) {
        let runtime = self.toolbox.0.sandbox.runtime();
        let _context = runtime.enter();
        let mut run = Box::pin(self.running.track_future(self.clone().run(ticket, operation)));
        if run.as_mut().now_or_never().is_none() {
            runtime.spawn(run);
        }
    }

    async fn run(self: Arc<Self>, ticket: u64, operation: Arc<Operation>) {
        let outcome = operation.run(&self).await;
        let mut queue = lock(&self.queue);
        if !self.options.remembers {
            queue.known.remove(&operation.call.id);
        }
        operation.conclude(outcome);
        queue.scheduler.remove(ticket);
        self.dispatch(&mut queue);
    }

    pub fn find(&self, call: &str) -> Option<Arc<Operation>> {
        lock(&self.queue).known.get(call).map(|(_, operation)| operation.clone())
    }

    pub fn cancel(self: &Arc<Self>, call: &str) {
        let mut queue = lock(&self.queue);
        let Some((ticket, operation)) = queue.known.get(call).cloned() else { return };
        operation.cancelled.cancel();
        if let Some(operation) = queue.scheduler.withdraw(ticket) {
            self.spawn(ticket, operation);
            self.dispatch(&mut queue);
        }
    }
}
