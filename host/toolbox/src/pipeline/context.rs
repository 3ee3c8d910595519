//! What a tool source can do while it runs a call.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;
use serde_json::Value;
use tidecell_core::event::{Ancestry, EventKind, Outcome};
use tidecell_core::sync::lock;
use tidecell_policy::{Monitor, Observer};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::approval::CallQuestions;
use super::caller::Caller;
use super::delegation::Lineage;
use super::nested::NestedCalls;
use super::operation::{Operation, lost};

/// One call's way to its output, its cancellation and other tools.
pub struct CallContext {
    pub(crate) operation: Arc<Operation>,
    #[doc(hidden)]
    pub monitor: Arc<Monitor>,
    pub(crate) caller: Arc<Caller>,
    pub(crate) questions: Arc<CallQuestions>,
    /// Cancelled when the call is, and when it ends.
    pub(crate) scope: CancellationToken,
    pub(crate) nested: Arc<NestedCalls>,
}

impl CallContext {
    /// The workspace's real path.
    pub fn workspace(&self) -> &Path {
        &self.monitor.policy.base.workspace
    }

    /// The id of the call that made this one, if it is nested.
    pub fn parent(&self) -> Option<&str> {
        self.operation.ancestry.parent()
    }

    /// Reports the call as started, and starts its time. Only a source that
    /// [queues](crate::ToolSource::queues) needs it.
    pub fn start(&self) {
        self.operation.begin();
        self.monitor.clock.start();
    }

    /// Streams text. It fails once the call is over its limit of output.
    pub fn output(&self, text: &str) -> Result<()> {
        Ok(self.monitor.output(text)?)
    }

    /// Replaces the call's status line. `fraction` runs from 0 to 1. It fails as
    /// [`output`](Self::output) does.
    pub fn progress(&self, message: &str, fraction: Option<f32>) -> Result<()> {
        Ok(self.monitor.progress(message, fraction)?)
    }

    /// Completes when the call is cancelled or has ended, for work that runs in a task or thread of
    /// its own.
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + use<> {
        self.scope.clone().cancelled_owned()
    }

    /// Runs a task that must be over before the call has its result, even if that is cancelled.
    #[doc(hidden)]
    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.monitor.tasks.spawn(task)
    }

    /// The call's output and events, for such a task.
    #[doc(hidden)]
    pub fn reporter(&self) -> Reporter {
        Reporter {
            operation: self.operation.clone(),
        }
    }

    /// Forgets what the call has streamed, as it is about to run again.
    #[doc(hidden)]
    pub fn discard_output(&self) {
        lock(&self.operation.state).capture.clear();
    }

    /// What a subagent that this call starts shares with its caller.
    pub(crate) fn subagent_lineage(&self) -> Lineage {
        self.caller
            .lineage
            .below(&self.operation.id, &self.nested.inheritance)
    }

    /// As [`call`](Self::call), for a guest: each call lasts until this one ends.
    pub(crate) fn guest_calls(
        &self,
    ) -> impl Fn(&str, &Value) -> BoxFuture<'static, Outcome> + Send + Sync + use<> {
        let nested = self.nested.clone();
        let scope = self.scope.clone();
        move |tool, arguments| {
            let result = nested.start(tool, arguments, scope.child_token());
            Box::pin(async { result.await.unwrap_or_else(|_| lost()) })
        }
    }

    /// Runs a nested call through the same pipeline, in this call's place in line.
    ///
    /// Its tool may have no wider effect than this one. Its result is not cut to a model's size.
    /// It is cancelled when this call ends, and when the future is dropped.
    pub async fn call(&self, tool: &str, arguments: Value) -> Outcome {
        let cancel = self.scope.child_token();
        let result = self.nested.start(tool, &arguments, cancel.clone());
        let on_drop = cancel.drop_guard();
        let outcome = result.await.unwrap_or_else(|_| lost());
        // One that went on in the background lasts as long as this call.
        on_drop.disarm();
        outcome
    }
}

/// Reports what happens within one call.
pub struct Reporter {
    operation: Arc<Operation>,
}

impl Reporter {
    pub fn output(&self, text: &str) {
        self.operation.output(text);
    }

    /// An event about the call itself.
    pub fn send(&self, event: EventKind) {
        self.operation.send(event);
    }

    /// A warning for the user, which is about no call.
    pub fn warn(&self, message: &str) {
        self.operation.warn(message);
    }

    /// The ancestry of the calls that this one makes.
    pub fn ancestry_below(&self) -> Ancestry {
        self.operation.ancestry.below(&self.operation.id)
    }

    /// An event about a call below this one.
    pub fn send_nested(&self, ancestry: Ancestry, event: EventKind) {
        self.operation.events.send_nested(ancestry, event);
    }
}
