//! MCP servers as plugins: how one is named, installed and reached.

#[cfg(feature = "mcp")]
pub mod client;
#[cfg(feature = "mcp")]
mod import;
pub(super) mod package;
mod placeholders;
mod runner;
pub(super) mod spec;
mod tool_switches;

#[cfg(feature = "mcp")]
pub use import::ListedServer;
pub use spec::McpServer;
