//! Carries the skills that a model has loaded over a compaction. They are instructions, which a
//! summary would only paraphrase.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tidecell_core::event::{Block, Content, Message, Part, Status};
use tidecell_core::prompts::prompt;

use super::clearing::{names_tool, result_of};
use super::context::{late, notice};
use super::size::block_tokens;

/// The skills in `replaced`, as late results. The latest come first in taking the `room`, and the
/// model is told to load the others again.
pub(super) fn carry(
    replaced: &[Arc<Message>],
    tools: &HashSet<String>,
    mut room: u64,
) -> Vec<Block> {
    let mut carried = Vec::new();
    let mut has_left_out = false;
    let mut seen = HashSet::new();
    for block in loaded(replaced, tools).into_iter().rev() {
        if !seen.insert(body(&block)) {
            continue;
        }
        match room.checked_sub(block_tokens(&block)) {
            Some(left) => {
                room = left;
                carried.push(block);
            }
            None => has_left_out = true,
        }
    }
    carried.reverse();
    if has_left_out {
        carried.push(notice(&prompt!("skills-left-out")));
    }
    carried
}

fn loaded(messages: &[Arc<Message>], tools: &HashSet<String>) -> Vec<Block> {
    let mut calls = HashMap::new();
    let mut skills = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        let blocks = match &**message {
            Message::User(blocks) => blocks,
            Message::Assistant(parts) => {
                let loads = Part::calls(parts).filter(|call| names_tool(tools, &call.tool));
                calls.extend(loads.map(|call| (&call.id, call)));
                continue;
            }
        };
        for block in blocks {
            let Some((id, content)) = result_of(block) else {
                continue;
            };
            match (block, calls.get(id)) {
                // The first message has those that an earlier compaction carried.
                (Block::Late { .. }, call) if call.is_some() || index == 0 => {
                    skills.push(block.clone())
                }
                (Block::Result { status, .. } | Block::Update { status, .. }, Some(call))
                    if *status == Some(Status::Ok) =>
                {
                    skills.push(late(call, Status::Ok, content))
                }
                _ => {}
            }
        }
    }
    skills
}

/// A late result without the line that names its call.
fn body(block: &Block) -> Option<String> {
    let text = Content::join(result_of(block)?.1);
    Some(text.split_once('\n')?.1.to_owned())
}
