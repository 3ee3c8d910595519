//! MCP servers as plugins: how one is named, installed and reached.

mod connection;
mod fetch;
mod import;
mod oauth;
pub(super) mod package;
mod placeholders;
mod relay;
mod runner;
pub(super) mod spec;
mod stdio;
mod tools;

pub(crate) use connection::Connection;
pub use import::ListedServer;
pub use oauth::{NeedsSignIn, SignInOptions};
pub use spec::McpServer;
