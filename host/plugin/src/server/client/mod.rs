//! The client of MCP servers.

mod connection;
mod fetch;
mod http_client;
mod listing;
mod oauth;
mod relay;
mod results;
mod stdio;
mod tools;

pub use connection::Connection;
pub use oauth::{NeedsSignIn, SignInOptions};
