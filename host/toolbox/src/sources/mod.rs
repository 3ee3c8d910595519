//! Where tools come from. `source.rs` has the traits, and each other file one kind of source.

pub(crate) mod agent_tool;
pub(crate) mod embedded;
pub(crate) mod find_tools;
pub(crate) mod hook_command;
pub(crate) mod job;
pub(crate) mod outputs;
pub(crate) mod remote;
#[cfg(feature = "mcp")]
pub(crate) mod server;
pub(crate) mod source;
pub(crate) mod wasm;
