//! Estimates what a session's input was made of, and what clearing kept out of it.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use tidecell_agent::size::{block_tokens, part_tokens, prefix_tokens};
use tidecell_agent::{History, Record};
use tidecell_core::event::{Block, Message, Part, Prefix};

/// One kind of input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TokenShare {
    /// `prompt and tools`, `messages`, `replies`, `TOOL calls` or `TOOL results`.
    pub kind: String,
    /// An estimate, at four bytes each. In a session's figures, text counts once for every request
    /// that held it.
    pub tokens: u64,
}

/// The clearings of a session. Tokens are estimates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ClearingStats {
    /// How many there were.
    pub count: u64,
    /// What they took out of the conversation.
    pub cleared: u64,
    /// What later requests did not send for that.
    pub saved: u64,
}

#[derive(Default)]
pub(super) struct TokenCounter {
    /// By kind: in the conversation as it stands, and in all requests so far.
    standing: BTreeMap<String, u64>,
    sent: BTreeMap<String, u64>,
    /// How many messages `standing` covers.
    covered: usize,
    tool_of_call: HashMap<String, String>,
    /// What has been cleared since the last compaction.
    absent: u64,
    clearing: ClearingStats,
}

impl TokenCounter {
    /// `history` has taken the record already.
    pub fn follow(&mut self, record: &Record, history: &History) {
        match record {
            Record::Prefix { compaction, .. } => {
                self.recount(history);
                if compaction.is_some() {
                    self.absent = 0;
                }
            }
            Record::Rewind(_) => self.recount(history),
            Record::Cleared { .. } => {
                let before: u64 = self.standing.values().sum();
                self.recount(history);
                let cleared = before.saturating_sub(self.standing.values().sum());
                self.absent += cleared;
                self.clearing.cleared += cleared;
                self.clearing.count += 1;
            }
            Record::Response { .. } => {
                for (kind, tokens) in &self.standing {
                    *self.sent.entry(kind.clone()).or_default() += tokens;
                }
                self.clearing.saved += self.absent;
                self.count_new(history);
            }
            _ => self.count_new(history),
        }
    }

    fn recount(&mut self, history: &History) {
        self.standing = [("prompt and tools".into(), prefix_tokens(&history.prefix))].into();
        self.covered = 0;
        self.count_new(history);
    }

    fn count_new(&mut self, history: &History) {
        for message in history.messages.iter().skip(self.covered) {
            match &**message {
                Message::User(blocks) => blocks.iter().for_each(|block| self.count_block(block)),
                Message::Assistant(parts) => parts.iter().for_each(|part| self.count_part(part)),
            }
        }
        self.covered = history.messages.len();
    }

    fn count_block(&mut self, block: &Block) {
        let kind = match block {
            Block::Text { .. } | Block::Attached { .. } => "messages".into(),
            Block::Result { call, .. } | Block::Late { call, .. } | Block::Update { call, .. } => {
                format!(
                    "{} results",
                    self.tool_of_call.get(call).map_or("other", String::as_str)
                )
            }
        };
        *self.standing.entry(kind).or_default() += block_tokens(block);
    }

    fn count_part(&mut self, part: &Part) {
        let mut kind = "replies".into();
        if let Part::Call(call) = part {
            self.tool_of_call.insert(call.id.clone(), call.tool.clone());
            kind = format!("{} calls", call.tool);
        }
        *self.standing.entry(kind).or_default() += part_tokens(part);
    }

    pub fn finish(self) -> (Vec<TokenShare>, ClearingStats) {
        (largest_first(self.sent), self.clearing)
    }
}

/// What the next request of a session would hold.
pub(super) fn standing(history: &History) -> Vec<TokenShare> {
    let mut counter = TokenCounter::default();
    counter.count_new(history);
    context_shares(&history.prefix, counter.standing)
}

/// The parts of a prefix, beside those of a `conversation`.
pub(crate) fn context_shares(
    prefix: &Prefix,
    mut conversation: BTreeMap<String, u64>,
) -> Vec<TokenShare> {
    let frames = prefix.system.split("<project-notes").skip(1);
    let notes = frames.filter_map(|frame| frame.find("</project-notes"));
    let notes = notes.sum::<usize>() as u64 / 4;
    let system = prefix.system.len() as u64 / 4;
    let tools = prefix_tokens(prefix).saturating_sub(system);
    conversation.extend([
        ("system prompt".into(), system.saturating_sub(notes)),
        ("project's instructions".into(), notes),
        (format!("{} tools", prefix.tools.len()), tools),
    ]);
    conversation.retain(|_, tokens| *tokens > 0);
    largest_first(conversation)
}

fn largest_first(tokens: BTreeMap<String, u64>) -> Vec<TokenShare> {
    let mut shares: Vec<_> = tokens
        .into_iter()
        .map(|(kind, tokens)| TokenShare { kind, tokens })
        .collect();
    shares.sort_by_key(|share| std::cmp::Reverse(share.tokens));
    shares
}
