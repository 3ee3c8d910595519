//! One project's store: an SQLite file with its journal and objects, and a folder of large files.

mod journal;
mod kept;
mod objects;
mod prune;
mod trees;

pub(super) use journal::{Row, RowKind, Signature};
pub use objects::Pruned;
pub(super) use objects::{LockWait, Store};
pub(super) use prune::remove_unused_stores;
