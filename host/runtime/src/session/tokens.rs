//! Estimates what a session's input was made of, and what clearing kept out of it.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use tidecell_agent::size::{block_tokens, part_tokens, prefix_tokens};
use tidecell_agent::{History, Record};
use tidecell_core::event::{Block, Message, Part};

/// One kind of input, over all turns.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TokenShare {
    /// `prompt and tools`, `messages`, `replies`, `TOOL calls` or `TOOL results`.
    pub kind: String,
    /// An estimate, at four bytes each. Text counts once for every request that held it.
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
        let mut shares: Vec<_> = self
            .sent
            .into_iter()
            .map(|(kind, tokens)| TokenShare { kind, tokens })
            .collect();
        shares.sort_by_key(|share| std::cmp::Reverse(share.tokens));
        (shares, self.clearing)
    }
}
