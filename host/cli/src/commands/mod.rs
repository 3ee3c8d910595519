//! The commands that need no terminal.

pub mod call;
mod consent;
pub mod doctor;
pub mod home;
mod install;
mod lines;
pub mod login;
pub mod mcp;
pub mod plugin;
mod progress;
pub mod run;
mod servers;
pub mod session;
pub mod tools;
pub mod worker;
