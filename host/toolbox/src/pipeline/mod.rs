//! The way of a call from its caller to its result. `stages.rs` is the place to start.

pub(crate) mod approval;
pub(crate) mod arguments;
pub(crate) mod caller;
pub(crate) mod calls;
pub(crate) mod capture;
pub(crate) mod context;
pub(crate) mod delegation;
pub(crate) mod forgive;
pub(crate) mod hooks;
pub mod inline;
mod nested;
pub(crate) mod operation;
pub(crate) mod options;
pub(crate) mod preview;
pub(crate) mod run;
pub(crate) mod schema_cost;
pub(crate) mod scrub;
#[cfg(test)]
mod simulation;
pub(crate) mod spool;
pub(crate) mod stages;
pub(crate) mod table;
pub(crate) mod terminal_text;
pub(crate) mod workspace;
