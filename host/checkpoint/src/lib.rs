//! A journal of what a session's work does to files, kept in Tidecell's own state, and the way
//! back. Also the copies of a project in which sessions work, and their way back into it.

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
pub mod worktree;

pub use checkpoints::Checkpoints;
pub use episodes::Work;
pub use recorder::{CallJournal, Recorder};
pub use store::Pruned;
pub use undo::{NeedsForce, Restored, Reversal};
