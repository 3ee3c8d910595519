//! What all parts of Tidecell share: events, grants, limits and folders.

pub mod access_log;
pub mod clock;
pub mod error;
pub mod event;
pub mod grant;
pub mod home;
pub mod installation;
pub mod json_size;
pub mod limit;
pub mod line_file;
pub mod private_homes;
pub mod programs;
pub mod prompts;
pub mod raw_path;
pub mod read_ahead;
pub mod sync;
pub mod temp;
pub mod worktree;

/// The version of Tidecell.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[cfg(test)]
#[path = "../../../tests/fuzz/harness.rs"]
mod fuzz;
