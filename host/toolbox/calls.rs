//! The operation manager: queues calls in the scheduler's order, runs them, and cancels them.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use tokio_util::task::TaskTracker;

use super::Toolbox;
use super::capture::{Capture, Spool};
use super::operation::Operation;
use crate::agent::{Scheduler, Ticket};
use crate::event::{self, Call, Effect, EventKind, EventSender, Events, Outcome, Status};
use crate::sync::lock;

/// About 8,000 tokens: enough for a compiler's errors, and for a page of `read`.
pub(super) const MODEL_BYTES: usize = 32 << 10;
const PROGRAM_BYTES: usize = 1 << 20;

/// How many ended calls `job` can show. Of older ones, it still finds long output on disk.
const REMEMBERED: usize = 1_000;

/// How [`Calls`] runs calls, and what it keeps of them. The default suits a model that has the `job` tool.
#[derive(Clone, Debug)]
pub struct CallOptions {
    /// How much streamed output a result holds.
    pub(crate) excerpt_bytes: usize,
    /// Whether what a tool returns is cut to that size too.
    pub(crate) cuts_returned_text: bool,
    pub(crate) remembers: bool,
    pub(crate) output_folder: Option<PathBuf>,
    pub(crate) starts_inline: bool,
}

impl Default for CallOptions {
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

impl CallOptions {
    /// For a caller that cannot use `job`: a result holds far more of a long output.
    pub fn for_programs() -> Self {
        Self { excerpt_bytes: PROGRAM_BYTES, ..Self::default().remember(false) }
    }

    /// Whether ended calls and their whole output are kept for `job`.
    pub fn remember(self, remembers: bool) -> Self {
        Self { remembers, ..self }
    }

    /// Whether [`Calls::start`] may spend a moment on the call itself, which answers a quick one sooner.
    pub fn start_inline(self, starts_inline: bool) -> Self {
        Self { starts_inline, ..self }
    }
}

/// Runs calls, each at once unless it must wait for an edit. Dropping it cancels them all.
///
/// Every call gets one `call.started` and one `call.finished` event.
pub struct Calls(Arc<Manager>);

pub(super) struct Manager {
    toolbox: Mutex<Toolbox>,
    pub options: CallOptions,
    pub spool: Arc<Spool>,
    events: EventSender,
    queue: Mutex<Queue>,
    /// Calls that have no result yet.
    unanswered: TaskTracker,
    running: TaskTracker,
}

/// A call that is yet to run. Its arguments may be large, so they go when it has ended.
type Pending = (Arc<Operation>, Call);

#[derive(Default)]
struct Queue {
    scheduler: Scheduler<Pending>,
    /// With the ticket, unless it never queued.
    known: HashMap<String, (Option<Ticket>, Arc<Operation>)>,
    ended: VecDeque<String>,
    response: u64,
}

impl Calls {
    pub(super) fn new(toolbox: Toolbox, options: CallOptions) -> (Self, Events) {
        let (events, receiver) = event::channel();
        let spool = Arc::new(Spool::new(options.output_folder.clone()));
        let (unanswered, running) = (TaskTracker::new(), TaskTracker::new());
        unanswered.close();
        running.close();
        let (toolbox, queue) = (Mutex::new(toolbox), Mutex::default());
        (Self(Arc::new(Manager { toolbox, options, spool, events, queue, unanswered, running })), receiver)
    }

    /// Gives the calls that are started from now on other tools. They keep their order with the earlier ones.
    pub fn use_tools(&self, toolbox: &Toolbox) {
        *lock(&self.0.toolbox) = toolbox.clone();
    }

    /// Starts a call, as the next of the current response.
    pub fn start(&self, call: Call) {
        let manager = &self.0;
        let toolbox = lock(&manager.toolbox).clone();
        let effect = toolbox.find(&call.tool).map_or(Some(Effect::Acts), |tool| tool.ordering());
        let mut queue = lock(&manager.queue);
        if queue.known.contains_key(&call.id) {
            return self.refuse(&call, "An earlier call has this id. Give each call its own.");
        }
        let spool = Some(manager.spool.clone()).filter(|_| manager.options.remembers);
        let capture = Capture::new(&call.id, spool, manager.options.excerpt_bytes);
        let operation = Operation::new(&call.id, toolbox, capture, manager.events.clone(), manager.unanswered.token());
        let Some(effect) = effect else {
            queue.known.insert(call.id.clone(), (None, operation.clone()));
            return manager.spawn(None, (operation, call));
        };
        let response = queue.response;
        let ticket = queue.scheduler.add((operation.clone(), call), effect, response);
        queue.known.insert(operation.id.clone(), (Some(ticket), operation));
        if manager.options.starts_inline
            && manager.running.is_empty()
            && let Some((ticket, pending)) = queue.scheduler.start_next()
        {
            drop(queue);
            return manager.run_inline(ticket, pending);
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
        while let Some((ticket, pending)) = queue.scheduler.start_next() {
            self.spawn(Some(ticket), pending);
        }
    }

    fn spawn(self: &Arc<Self>, ticket: Option<Ticket>, pending: Pending) {
        let runtime = pending.0.toolbox.0.sandbox.runtime();
        self.running.spawn_on(self.clone().run(ticket, pending), runtime);
    }

    /// Waking another thread and being woken by it takes longer than a quick call does.
    fn run_inline(self: &Arc<Self>, ticket: Ticket, pending: Pending) {
        let runtime = pending.0.toolbox.0.sandbox.runtime();
        let _context = runtime.enter();
        let mut run = Box::pin(self.running.track_future(self.clone().run(Some(ticket), pending)));
        if run.as_mut().now_or_never().is_none() {
            runtime.spawn(run);
        }
    }

    async fn run(self: Arc<Self>, ticket: Option<Ticket>, (operation, call): Pending) {
        let outcome = operation.run(&call, &self).await;
        let mut queue = lock(&self.queue);
        queue.ended.push_back(call.id);
        if queue.ended.len() > if self.options.remembers { REMEMBERED } else { 0 }
            && let Some(oldest) = queue.ended.pop_front()
        {
            queue.known.remove(&oldest);
        }
        operation.conclude(outcome);
        if let Some(ticket) = ticket {
            queue.scheduler.remove(ticket);
            self.dispatch(&mut queue);
        }
    }

    pub fn find(&self, call: &str) -> Option<Arc<Operation>> {
        lock(&self.queue).known.get(call).map(|(_, operation)| operation.clone())
    }

    pub fn cancel(self: &Arc<Self>, call: &str) {
        let mut queue = lock(&self.queue);
        let Some((ticket, operation)) = queue.known.get(call).cloned() else { return };
        operation.cancelled.cancel();
        if let Some(pending) = ticket.and_then(|ticket| queue.scheduler.withdraw(ticket)) {
            self.spawn(ticket, pending);
            self.dispatch(&mut queue);
        }
    }
}
