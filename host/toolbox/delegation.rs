//! What joins a subagent's calls to its parent's.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::approval::Questions;
use super::context::CallContext;
use super::options::CallOptions;
use super::source::ResolvedCall;
use crate::agent::Ticket;
use crate::checkpoint::Recorder;
use crate::event::Outcome;

/// Runs one agent's calls of the `agent` tool.
#[async_trait]
pub(crate) trait Delegate: Send + Sync {
    /// The subagent's own calls must be made with `lineage`.
    async fn run(&self, call: &ResolvedCall, context: &CallContext, lineage: Lineage) -> Result<Outcome>;
}

/// What the calls that could change a file pass.
#[derive(Clone)]
pub(crate) struct Gate {
    /// Cancelled once their message's journal has begun.
    pub opened: CancellationToken,
    pub recorder: Arc<Recorder>,
}

/// What a caller shares with those above it.
pub(crate) struct Lineage {
    pub(super) questions: Arc<Questions>,
    /// `None` if changes are not recorded.
    pub(super) gate: Arc<Mutex<Option<Gate>>>,
    /// Its calls stand in line right behind this.
    pub(super) place: Ticket,
}

impl Lineage {
    /// Of a caller that has none above it.
    pub fn new(options: &CallOptions) -> Self {
        Self { questions: Arc::new(Questions::new(options)), gate: Arc::default(), place: Ticket::default() }
    }

    /// Of the subagent that `call` starts.
    pub(super) fn below(&self, call: &str, place: Ticket) -> Self {
        Self { questions: Arc::new(self.questions.below(call)), gate: self.gate.clone(), place }
    }
}
