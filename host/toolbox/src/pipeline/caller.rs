//! What the calls of one agent, batch or client share, and what a nested call inherits.

use std::sync::Arc;

use tidecell_agent::Ticket;
use tidecell_core::event::{Ancestry, Effect, EventSender};
use tidecell_policy::CallClock;
use tokio_util::task::TaskTracker;
use tracing::Span;

use super::delegation::{Delegate, Lineage};
use super::operation::Operation;
use super::options::CallOptions;
use super::table::CallTable;

pub(crate) struct Caller {
    pub options: CallOptions,
    pub table: CallTable,
    pub lineage: Lineage,
    /// Only an agent has one.
    pub delegate: Option<Arc<dyn Delegate>>,
    pub events: EventSender,
    pub running: TaskTracker,
    /// What was current when the caller was made, such as an agent's run.
    pub span: Span,
}

/// What a call inherits from the one that made it.
#[derive(Clone)]
pub(crate) struct Inheritance {
    pub ancestry: Ancestry,
    /// It stands in line right behind this.
    pub place: Ticket,
    /// The widest that its tool may have.
    pub effect: Effect,
    /// The number of the calls that are made together with it.
    pub response: u64,
    /// Hooks do not apply to a hook's calls, and nobody is asked about them.
    pub is_hook: bool,
    /// The first of its ancestors, whose result a model reads.
    pub root: Option<Arc<Operation>>,
    /// The clocks of the calls that wait for it. They stand still while the user is asked about it.
    pub clocks: Vec<Arc<CallClock>>,
}

impl Inheritance {
    /// Of a call that `caller` makes itself.
    pub fn from_caller(caller: &Caller, response: u64) -> Self {
        Self {
            ancestry: Ancestry::default(),
            place: caller.lineage.place.clone(),
            effect: Effect::Acts,
            response,
            is_hook: false,
            root: None,
            clocks: caller.lineage.clocks.clone(),
        }
    }

    pub fn is_nested(&self) -> bool {
        !self.ancestry.is_empty()
    }
}
