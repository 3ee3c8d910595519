//! The other end of the connection.

use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::{Client, Error, ErrorCode};

pub type Editor = ConnectionTo<Client>;

/// With its cause in the message, which is all that some editors show.
pub fn failure(code: ErrorCode, error: &anyhow::Error) -> Error {
    Error::new(code, format!("{error:#}"))
}
