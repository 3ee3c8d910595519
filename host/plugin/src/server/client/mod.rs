//! The client of MCP servers.

mod connection;
mod fetch;
mod oauth;
mod relay;
mod stdio;
mod tools;

pub use connection::Connection;
pub use oauth::{NeedsSignIn, SignInOptions};
