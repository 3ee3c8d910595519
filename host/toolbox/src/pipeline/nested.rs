//! Starts the calls that another call makes.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::Value;
use tidecell_core::event::{Call, Outcome, nested_id};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Span;

use super::caller::{Caller, Inheritance};
use super::operation::{Operation, Recipient};
use super::stages::Pipeline;
use crate::registry::toolbox::Toolbox;

pub(crate) struct NestedCalls {
    pub caller: Arc<Caller>,
    pub toolbox: Toolbox,
    pub parent: Arc<Operation>,
    pub inheritance: Inheritance,
    /// The parent has no result before these have ended.
    pub tasks: TaskTracker,
    pub span: Span,
    pub count: AtomicU64,
}

impl NestedCalls {
    /// Puts a call into the pipeline, and gives its result to come.
    pub fn start(
        &self,
        tool: &str,
        arguments: &Value,
        cancel: CancellationToken,
    ) -> oneshot::Receiver<Outcome> {
        self.parent.begin();
        let id = nested_id(&self.parent.id, self.count.fetch_add(1, Relaxed) + 1);
        let (result, receiver) = oneshot::channel();
        let pipeline = Pipeline::new(
            Call::new(id, tool, arguments.to_string()),
            self.caller.clone(),
            self.toolbox.clone(),
            self.inheritance.clone(),
            Recipient::Parent(result),
            cancel,
        );
        self.tasks
            .spawn_on(pipeline.enter(&self.span), self.toolbox.runtime());
        receiver
    }
}
