//! Worktrees: copies of a project in which sessions work, and merging them back.
//!
//! Commands may be at work in either folder, so no file is reached through a link.

mod apply;
mod base;
mod commits;
mod copying;
mod create;
mod entry;
mod git;
mod listing;
mod merge;
mod plan;
mod relocate;
mod repository;
mod resets;
mod saved;
mod store;
mod update;

pub use apply::Journaling;
pub use create::NewWorktree;
pub use merge::{MergeOptions, Merged};
pub use plan::MergeConflict;
pub use store::{Worktree, Worktrees};
