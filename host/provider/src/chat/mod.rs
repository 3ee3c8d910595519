//! The Chat Completions API, which most servers speak.

mod decode;
mod encode;

pub(super) use decode::ChatDecoder;
pub(super) use encode::encode;
