//! One caller's way into the pipeline: it starts calls, cancels them, and answers their questions.

use std::sync::{Arc, Mutex};

use tidecell_agent::Ticket;
use tidecell_core::event::{
    self, Ancestry, Answer, Call, EventKind, Events, Outcome, Status, Time, nested_id,
};
use tidecell_core::sync::{closed_tracker, drained, lock};
use tidecell_plugin::config::hook::HookPoint;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::approval::gives_grant;
use super::caller::{Caller, Inheritance};
use super::delegation::{Delegate, Gate, Lineage};
use super::hooks::Hooks;
use super::inline;
use super::operation::{Recipient, lost};
use super::options::CallOptions;
use super::stages::Pipeline;
use super::table::CallTable;
use crate::registry::toolbox::Toolbox;
use crate::sources::agent_tool::AGENT;

/// Runs calls, each at once unless it must wait for an edit. Dropping it cancels them all.
///
/// Every call gets one `call.started` and one `call.finished` event.
pub struct Calls {
    caller: Arc<Caller>,
    next: Mutex<NextCall>,
    /// Calls that have no result yet.
    unanswered: TaskTracker,
}

/// The tools of the next call, and the response that it belongs to.
#[derive(Clone)]
struct NextCall {
    toolbox: Toolbox,
    response: u64,
}

impl Calls {
    /// The calls of a caller that has others above it, or that can start subagents.
    #[doc(hidden)]
    pub fn new(
        toolbox: &Toolbox,
        options: CallOptions,
        lineage: Lineage,
        delegate: Option<Arc<dyn Delegate>>,
    ) -> (Self, Events) {
        let (events, receiver) = event::channel();
        let caller = Arc::new(Caller {
            table: CallTable::new(&options),
            options,
            lineage,
            delegate,
            events,
            running: closed_tracker(),
            span: tracing::Span::current(),
        });
        let next = Mutex::new(NextCall {
            toolbox: toolbox.clone(),
            response: toolbox.registry.workspace.new_response(),
        });
        (
            Self {
                caller,
                next,
                unanswered: closed_tracker(),
            },
            receiver,
        )
    }

    /// Gives the calls that are started from now on other tools. They keep their order with the
    /// earlier ones.
    pub fn use_tools(&self, toolbox: &Toolbox) {
        lock(&self.next).toolbox = toolbox.clone();
    }

    /// Starts a call, as the next of the current response.
    pub fn start(&self, call: Call) {
        let caller = &self.caller;
        let NextCall { toolbox, response } = lock(&self.next).clone();
        // No guest runs here for such a call, so it can stay on its caller's thread.
        let stays = caller.options.starts_inline && toolbox.runs_on_workers(&call.tool);
        let callers_runtime = Handle::try_current().ok().filter(|_| stays);
        let runtime = callers_runtime.unwrap_or_else(|| toolbox.runtime().clone());
        let recipient = Recipient::Caller {
            _unanswered: self.unanswered.token(),
        };
        let inherited = Inheritance::from_caller(caller, response);
        let pipeline = Pipeline::new(
            call,
            caller.clone(),
            toolbox,
            inherited,
            recipient,
            CancellationToken::new(),
        );
        if !caller.table.insert(&pipeline.operation) {
            return self.refuse(
                &pipeline.call,
                "An earlier call has this id. Give each call its own.",
            );
        }
        let is_inline = caller.options.starts_inline && caller.running.is_empty();
        inline::spawn(&runtime, is_inline, pipeline.enter(&caller.span));
    }

    /// Runs the `stop` hooks, and gives the text of one that fails. Dropping the future cancels
    /// them.
    #[doc(hidden)]
    pub fn check_stop(&self) -> impl Future<Output = Option<String>> + Send + use<> {
        let toolbox = lock(&self.next).toolbox.clone();
        let parent = format!("stop-{}", toolbox.registry.workspace.new_response());
        let ancestry = Ancestry::default().below(&parent);
        let hooks = Hooks::new(
            &self.caller,
            &toolbox,
            ancestry,
            Ticket::default(),
            CancellationToken::new(),
        );
        async move {
            hooks
                .first_failure(HookPoint::Stop, None, &serde_json::json!({}))
                .await
        }
    }

    /// Gives a task of the user's to a read-only subagent. Dropping the future cancels it.
    #[doc(hidden)]
    pub fn delegate(&self, task: &str) -> impl Future<Output = Outcome> + Send + use<> {
        let toolbox = lock(&self.next).toolbox.clone();
        let response = toolbox.registry.workspace.new_response();
        // The log keeps this id, so it must differ between the runs of a session too.
        let parent = format!("user-{}", Time::now().as_millis());
        let arguments = serde_json::json!({ "task": task, "read_only": true });
        let (result, receiver) = oneshot::channel();
        let cancel = CancellationToken::new();
        let pipeline = Pipeline::new(
            Call::new(nested_id(&parent, 1), AGENT, arguments.to_string()),
            self.caller.clone(),
            toolbox.clone(),
            Inheritance {
                ancestry: Ancestry::default().below(&parent),
                ..Inheritance::from_caller(&self.caller, response)
            },
            Recipient::Parent(result),
            cancel.clone(),
        );
        toolbox.runtime().spawn(pipeline.enter(&self.caller.span));
        let on_drop = cancel.drop_guard();
        async move {
            let _on_drop = on_drop;
            receiver.await.unwrap_or_else(|_| lost())
        }
    }

    /// Reports a call as failed, without running it.
    pub fn refuse(&self, call: &Call, reason: &str) {
        let outcome = Outcome::saying(Status::Error, reason);
        self.caller.events.send(EventKind::started(call));
        self.caller.events.send(EventKind::CallFinished {
            call: call.id.clone(),
            outcome,
        });
    }

    /// Begins another response. An edit waits for earlier reads only within its own.
    pub fn next_response(&self) {
        let mut next = lock(&self.next);
        next.response = next.toolbox.registry.workspace.new_response();
    }

    /// Makes the calls that start from now on wait until `gate` opens, unless they cannot change a
    /// file.
    #[doc(hidden)]
    pub fn hold_changes(&self, gate: Gate) {
        *lock(&self.caller.lineage.gate) = Some(gate);
    }

    /// Types into a call's latest command, if there is a [keyboard](CallOptions::keyboard). `\x04`
    /// ends its input.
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

    /// Answers a `call.asking` event, and every other that is about the same grant. A held access
    /// then goes on or fails, and a held result says what was decided. A grant that cannot be given
    /// or stored is reported as an `error` event.
    pub fn answer(&self, call: &str, answer: Answer) {
        let Some(asked) = self.caller.lineage.questions.take(call, answer) else {
            return;
        };
        if !gives_grant(answer) {
            return asked.tell(answer);
        }
        let toolbox = lock(&self.next).toolbox.clone();
        let events = self.caller.events.clone();
        let runtime = toolbox.runtime().clone();
        let report = move |error| events.send(EventKind::error(format!("{error:#}")));
        self.caller
            .running
            .spawn_blocking_on(move || asked.allow(&toolbox, answer, report), &runtime);
    }

    /// Answers a question of the `ask` tool.
    pub fn reply(&self, call: &str, text: &str) {
        self.caller.lineage.questions.reply(call, text);
    }

    /// Writes results to where `job` finds them after a resume. One that is there already is
    /// longer.
    #[doc(hidden)]
    pub async fn store(&self, results: Vec<(String, String)>) {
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
