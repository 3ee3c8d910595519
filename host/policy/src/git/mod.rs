//! What the policy must know of git: where a repository keeps what, and which settings run code.

mod config;
mod folders;

pub use config::{Setting, is_harmless};
pub(crate) use config::{UserGit, parse};
pub use folders::{is_git_folder, is_git_store, linked_folder, named_by, subfolders, work_tree_of};
