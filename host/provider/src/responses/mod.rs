//! OpenAI's Responses API, without server-side state.

mod decode;
mod encode;

pub(super) use decode::ResponsesDecoder;
pub(super) use encode::encode;
