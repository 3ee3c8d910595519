//! An answer that is too large to parse.

use rmcp::model::{ErrorData, JsonRpcMessage, RequestId, ServerJsonRpcMessage};
use serde::Deserialize;
use tidecell_core::json_size::MAX_VALUES;

/// An error in place of an answer that is too large to parse, so that only its own call fails.
pub(super) fn refuse_answer(json: &[u8]) -> Option<ServerJsonRpcMessage> {
    #[derive(Deserialize)]
    struct Answer {
        id: RequestId,
    }

    let Answer { id } = serde_json::from_slice(json).ok()?;
    let why = format!("The server's answer holds over {MAX_VALUES} values. Ask it for less.");
    Some(JsonRpcMessage::error(
        ErrorData::internal_error(why, None),
        Some(id),
    ))
}
