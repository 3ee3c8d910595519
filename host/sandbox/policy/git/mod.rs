//! What the policy must know of git: where a repository keeps what, and which settings run code.

mod config;
mod folders;

pub(crate) use config::{Setting, UserGit, is_harmless, parse};
pub(crate) use folders::{is_git_folder, is_git_store, linked_folder, named_by, subfolders};
