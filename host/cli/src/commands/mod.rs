//! The commands that need no terminal.

pub mod attach;
pub mod call;
pub mod consent;
pub mod doctor;
pub mod home;
pub mod install;
pub mod lines;
pub mod login;
pub mod mcp;
pub mod plugin;
mod printer;
mod progress;
pub mod project;
pub mod prompt;
pub mod run;
mod servers;
pub mod session;
pub mod session_list;
mod session_stats;
pub mod tools;
pub mod worker;
mod worktree;
