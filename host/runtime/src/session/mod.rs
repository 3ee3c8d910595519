//! Stored sessions: the log, and what can be read from it.

mod atif;
#[cfg(test)]
mod fuzz;
mod listing;
mod log;
mod merge;
mod stats;
mod store;
mod stored;
mod timeline;
mod tokens;
mod undo;

pub use listing::SessionSummary;
pub(crate) use log::{Log, ParentSession};
pub use stats::{CallStats, Stats, SubagentStats, TurnStats};
pub(crate) use store::OpenSession;
pub use store::Sessions;
pub use stored::Session;
pub(crate) use tokens::context_shares;
pub use tokens::{ClearingStats, TokenShare};
pub use undo::Rewound;
