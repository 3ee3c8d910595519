//! What joins a subagent's calls to its parent's.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use async_trait::async_trait;
use tidecell_agent::Ticket;
use tidecell_checkpoint::Recorder;
use tidecell_core::event::Outcome;
use tidecell_policy::CallClock;
use tokio_util::sync::CancellationToken;

use super::approval::Questions;
use super::caller::Inheritance;
use super::context::CallContext;
use super::options::CallOptions;
use crate::sources::source::ResolvedCall;

/// Runs one agent's calls of the tools `agent` and `merge`.
#[async_trait]
pub trait Delegate: Send + Sync {
    /// The subagent's own calls must be made with `lineage`.
    async fn run(
        &self,
        call: &ResolvedCall,
        context: &CallContext,
        lineage: Lineage,
    ) -> Result<Outcome>;

    async fn merge(&self, call: &ResolvedCall, context: &CallContext) -> Result<Outcome>;
}

/// What the calls that could change a file pass.
#[derive(Clone)]
pub struct Gate {
    /// Cancelled once their message's journal has begun.
    pub opened: CancellationToken,
    pub recorder: Arc<Recorder>,
}

/// What a caller shares with those above it.
pub struct Lineage {
    pub questions: Arc<Questions>,
    /// `None` if changes are not recorded.
    pub gate: Arc<Mutex<Option<Gate>>>,
    /// Its calls stand in line right behind this.
    pub(crate) place: Ticket,
    /// The clocks of the calls that wait for it.
    pub(crate) clocks: Vec<Arc<CallClock>>,
}

impl Lineage {
    /// Of a caller that has none above it.
    pub fn new(options: &CallOptions) -> Self {
        Self {
            questions: Arc::new(Questions::new(options)),
            gate: Arc::default(),
            place: Ticket::default(),
            clocks: Vec::new(),
        }
    }

    /// For a subagent in a worktree. Its calls have a line and a journal of their own.
    pub fn in_worktree(self) -> Self {
        Self {
            gate: Arc::default(),
            place: Ticket::default(),
            ..self
        }
    }

    /// Of the subagent that `call` starts. `inherited` is what that call's nested calls get.
    pub(crate) fn below(&self, call: &str, inherited: &Inheritance) -> Self {
        Self {
            questions: Arc::new(self.questions.below(call)),
            gate: self.gate.clone(),
            place: inherited.place.clone(),
            clocks: inherited.clocks.clone(),
        }
    }
}
