//! Replaces older turns by a summary.
//!
//! The summary is asked for in a request of its own, over an abridged transcript. That forgoes the
//! cache once, but works when the conversation itself no longer fits.

use std::sync::Arc;

use tidecell_core::event::text::{abridge, push_line};
use tidecell_core::event::{Block, Content, Message, Part, Prefix};
use tidecell_core::prompts::prompt;

use super::context::{carry_over, notice};
use super::history::History;
use super::size::estimate_tokens;

/// The share of the context window at which to compact. The rest is room for a response.
const FULL: f64 = 0.85;
/// The summariser needs the gist of a result, not all of it.
const RESULT_BYTES: usize = 2_000;
/// Keeps a short conversation from being abridged to nothing.
const MIN_TOKENS: u64 = 2_000;

pub(super) fn is_due(history: &History, staged: Option<&Message>, window: Option<u64>) -> bool {
    let tokens = history.tokens + staged.map_or(0, estimate_tokens);
    is_possible(history)
        && !history.just_compacted
        && window.is_some_and(|window| tokens as f64 > window as f64 * FULL)
}

pub(super) fn is_possible(history: &History) -> bool {
    history.messages.len() > 1
}

/// Where to cut the conversation.
pub(super) struct CompactionPlan {
    /// The first message that is kept as it is.
    kept_from: usize,
    /// A size that is known, or after an overflow suspected, to be the most that the model takes.
    tokens: u64,
}

impl CompactionPlan {
    pub fn new(history: &History, window: Option<u64>, has_overflowed: bool) -> Self {
        let tokens = window
            .unwrap_or(u64::MAX)
            .min(history.tokens.max(MIN_TOKENS));
        let mut kept_from = history.messages.len();
        let mut kept_tokens = 0;
        for (index, message) in history.messages.iter().enumerate().skip(2).rev() {
            kept_tokens += estimate_tokens(message);
            if kept_tokens > tokens / 5 {
                break;
            }
            if matches!(**message, Message::Assistant(_)) {
                kept_from = index;
            }
        }
        let tokens = match window {
            Some(window) if !has_overflowed => window,
            _ => tokens,
        };
        Self { kept_from, tokens }
    }

    /// The size of the context in bytes, divided by `divisor`.
    fn bytes(&self, divisor: u64) -> usize {
        (self.tokens * 4 / divisor) as usize
    }

    /// What the summariser reads.
    pub fn transcript(&self, history: &History) -> Message {
        let mut transcript = String::new();
        for message in &history.messages[..self.kept_from] {
            match &**message {
                Message::User(blocks) => {
                    for block in blocks {
                        transcribe_block(&mut transcript, block, &history.user_words);
                    }
                }
                Message::Assistant(parts) => {
                    for part in parts {
                        transcribe_part(&mut transcript, part);
                    }
                }
            }
        }
        Message::User(vec![Block::Text {
            text: abridge(&transcript, self.bytes(2)).into(),
        }])
    }

    /// The conversation that goes on: the user's words, the summary, the open calls and the last
    /// turns.
    pub fn messages(
        &self,
        history: &History,
        prefix: &Prefix,
        summary: &str,
        running: &str,
    ) -> Vec<Arc<Message>> {
        let kept = carry_over(history, self.kept_from, prefix);
        let is_kept = |words: &&String| {
            let block = Block::Text {
                text: (*words).clone(),
            };
            kept.iter().any(
                |message| matches!(&**message, Message::User(blocks) if blocks.contains(&block)),
            )
        };
        // The task comes first, and then as many of the latest messages as fit.
        let mut words = history
            .user_words
            .iter()
            .filter(|words| !is_kept(words))
            .map(|words| abridge(words, self.bytes(4)));
        let task = words.next();
        let mut room = self.bytes(4) + 16;
        let mut latest = Vec::new();
        for text in words.rev() {
            let Some(left) = room.checked_sub(text.len()) else {
                break;
            };
            room = left;
            latest.push(text);
        }
        latest.reverse();

        let mut blocks: Vec<_> = task
            .into_iter()
            .chain(latest)
            .map(|text| Block::Text { text: text.into() })
            .collect();
        let calls = if running.is_empty() {
            String::new()
        } else {
            prompt!("still-running", calls = running)
        };
        let compacted = prompt!("compacted", summary = summary, calls = calls);
        blocks.push(notice(&compacted));
        let mut messages = vec![Arc::new(Message::User(blocks))];
        messages.extend(kept);
        messages
    }
}

fn transcribe_block(transcript: &mut String, block: &Block, user_words: &[String]) {
    match block {
        Block::Text { text } if user_words.contains(text) => add_entry(transcript, "user", text),
        Block::Text { text } => add_entry(transcript, "harness", text),
        Block::Attached { content } => add_entry(transcript, "user", &Content::join(content)),
        Block::Result { call, content, .. }
        | Block::Late { call, content }
        | Block::Update { call, content, .. } => {
            let label = format!("result of {call}");
            let text = Content::join(content);
            add_entry(transcript, &label, &abridge(&text, RESULT_BYTES));
        }
    }
}

fn transcribe_part(transcript: &mut String, part: &Part) {
    match part {
        Part::Text { text } => add_entry(transcript, "agent", text),
        Part::Call(call) => {
            let label = format!("{} {}", call.tool, call.id);
            add_entry(transcript, &label, &abridge(&call.arguments, RESULT_BYTES));
        }
        Part::Replay { .. } => {}
    }
}

fn add_entry(transcript: &mut String, label: &str, text: &str) {
    // Indented, so that no line of a text can pass for a label.
    let indented = text.replace('\n', "\n  ");
    push_line(transcript, &format!("[{label}] {indented}"));
}
