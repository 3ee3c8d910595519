//! A journal of what a session's work does to files, kept in Tidecell's own state, and the way
//! back.

mod caches;
mod checkpoints;
mod database;
mod disk;
mod episodes;
mod git;
mod plan;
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

pub use checkpoints::Checkpoints;
pub use episodes::Work;
pub use recorder::{CallJournal, Recorder};
pub use store::Pruned;
pub use undo::{NeedsForce, Restored, Reversal};
