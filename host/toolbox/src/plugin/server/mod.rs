//! MCP servers as plugins: how one is named, installed and reached.

#[cfg(feature = "mcp")]
pub(crate) mod client;
mod import;
pub(super) mod package;
mod placeholders;
mod runner;
pub(super) mod spec;

pub use import::ListedServer;
pub use spec::McpServer;
