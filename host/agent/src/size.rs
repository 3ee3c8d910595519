//! Estimates how many tokens things take: one for four bytes.

use tidecell_core::event::{Block, Content, Message, Part, Prefix};

/// About what providers charge for an image of the largest size that `read` returns.
const IMAGE_TOKENS: u64 = 2_000;
/// What an API adds around a message.
const FRAME_TOKENS: u64 = 8;

pub fn text_tokens(text: &str) -> u64 {
    text.len() as u64 / 4
}

pub(crate) fn content_tokens(content: &[Content]) -> u64 {
    let tokens = |piece: &Content| {
        if let Content::Text { text } = piece {
            text_tokens(text)
        } else {
            IMAGE_TOKENS
        }
    };
    content.iter().map(tokens).sum()
}

pub fn block_tokens(block: &Block) -> u64 {
    match block {
        Block::Text { text } => text_tokens(text),
        Block::Attached { content }
        | Block::Result { content, .. }
        | Block::Late { content, .. }
        | Block::Update { content, .. } => content_tokens(content),
    }
}

/// Reasoning counts as nothing, as its stored size says little about its tokens.
pub fn part_tokens(part: &Part) -> u64 {
    match part {
        Part::Text { text } => text_tokens(text),
        Part::Call(call) => text_tokens(&call.arguments),
        Part::Replay { .. } => 0,
    }
}

pub(crate) fn estimate_tokens(message: &Message) -> u64 {
    let tokens: u64 = match message {
        Message::User(blocks) => blocks.iter().map(block_tokens).sum(),
        Message::Assistant(parts) => parts.iter().map(part_tokens).sum(),
    };
    tokens + FRAME_TOKENS
}

/// Fewer than any tokenizer counts. An image may be tiny, and a run of one byte may be one token.
pub(crate) fn least_tokens(message: &Message) -> u64 {
    let of_text = |text: &str| text.as_bytes().chunk_by(u8::eq).count() as u64 / 10;
    let of_content = |piece: &Content| {
        if let Content::Text { text } = piece {
            of_text(text)
        } else {
            0
        }
    };
    let of_block = |block: &Block| match block {
        Block::Text { text } => of_text(text),
        Block::Attached { content }
        | Block::Result { content, .. }
        | Block::Late { content, .. }
        | Block::Update { content, .. } => content.iter().map(of_content).sum(),
    };
    match message {
        Message::User(blocks) => blocks.iter().map(of_block).sum(),
        Message::Assistant(parts) => {
            of_text(&Part::join(parts))
                + Part::calls(parts)
                    .map(|call| of_text(&call.arguments))
                    .sum::<u64>()
        }
    }
}

pub fn prefix_tokens(prefix: &Prefix) -> u64 {
    let tools = prefix
        .tools
        .iter()
        .map(|tool| tool.description.len() + tool.input_schema.to_string().len());
    (prefix.system.len() + tools.sum::<usize>()) as u64 / 4
}
