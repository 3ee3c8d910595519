//! A journal of what a session's work does to files, kept in Tidecell's own state, and the way back.

mod caches;
mod database;
mod disk;
mod git;
mod history;
mod plan;
mod project;
mod read;
mod recorder;
mod restore;
mod scan;
mod store;
mod summary;
mod tree;
mod undo;
mod unlock;
mod verify;

pub(crate) use history::Work;
pub(crate) use project::Checkpoints;
pub(crate) use recorder::{CallJournal, Recorder};
pub(crate) use store::Pruned;
pub(crate) use undo::Reversal;
pub use undo::{NeedsForce, Restored};
