//! The Chat Completions API, which most servers speak.

mod decode;
mod encode;

pub(super) use decode::Assembler;
pub(super) use encode::encode;
