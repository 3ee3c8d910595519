//! Where tools come from. `source.rs` has the traits. `outputs.rs` and `remote.rs` serve the source
//! of a WebAssembly plugin, and each other file is one kind of source.

pub(crate) mod agent_tool;
pub(crate) mod ask;
pub(crate) mod embedded;
pub(crate) mod find_tools;
pub(crate) mod hook_command;
pub(crate) mod job;
pub(crate) mod outputs;
pub(crate) mod remote;
#[cfg(feature = "mcp")]
pub(crate) mod server;
pub(crate) mod source;
pub(crate) mod wait;
pub(crate) mod wasm;
