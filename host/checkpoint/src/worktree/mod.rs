//! Worktrees: copies of a project in which sessions work, and merging them back.
//!
//! Commands may be at work in either folder, so no file is reached through a link.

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
mod store;
mod update;

pub use create::NewWorktree;
pub use merge::{Journaling, Merged};
pub use plan::MergeConflict;
pub use store::{Worktree, Worktrees};
