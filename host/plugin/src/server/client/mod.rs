//! The client of MCP servers.

mod connection;
mod fetch;
mod http_client;
mod large_answer;
mod listing;
mod oauth;
mod relay;
mod stdio;

pub use connection::Connection;
pub use oauth::{NeedsSignIn, SignInOptions};
