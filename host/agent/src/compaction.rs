//! Plans how older turns are replaced by a summary.

use std::sync::Arc;

use tidecell_core::event::text::{abridge, push_line};
use tidecell_core::event::{Block, Content, Message, Part, Prices};
use tidecell_core::prompts::prompt;

use super::clearing::first_recent;
use super::context::{carry_over, notice};
use super::coordinator::Setup;
use super::history::History;
use super::loaded_skills;
use super::payoff::{Rates, SHORT_TASK};
use super::size::{estimate_tokens, prefix_tokens};

/// The share of the context window at which the work must wait for a summary. The rest is room for
/// a response.
const FULL: f64 = 0.85;
/// From here on one is made in the background, so that the work need not wait.
const NEARLY_FULL: f64 = 0.75;
/// A summary loses detail, so a smaller conversation is kept whatever it costs.
const MIN_COSTLY_TOKENS: u64 = 80_000;
/// What a summary is presumed to take, with the reasoning before it.
const SUMMARY_TOKENS: u64 = 2_000;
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

/// Whether the conversation leaves the model room to summarise it.
pub(super) fn has_room(history: &History, window: Option<u64>) -> bool {
    window.is_none_or(|window| history.tokens + (window / 10).min(2 * SUMMARY_TOKENS) <= window)
}

/// Where to cut the conversation.
pub(super) struct CompactionPlan {
    /// The first message that is kept as it is.
    kept_from: usize,
    /// A size that is known, or after an overflow suspected, to be the most that the model takes.
    tokens: u64,
}

impl CompactionPlan {
    /// For a summary that the work waits for.
    pub fn now(history: &History, window: Option<u64>, has_overflowed: bool) -> Self {
        let tokens = window
            .unwrap_or(u64::MAX)
            .min(history.tokens.max(MIN_TOKENS));
        let kept_from = first_kept(&history.messages, tokens / 5);
        let tokens = match window {
            Some(window) if !has_overflowed => window,
            _ => tokens,
        };
        Self { kept_from, tokens }
    }

    /// For a summary in the background, if one is due. It leaves the last calls whole.
    pub fn ahead(history: &History, window: Option<u64>, prices: Option<Prices>) -> Option<Self> {
        let is_nearly_full =
            window.is_some_and(|window| history.tokens as f64 > window as f64 * NEARLY_FULL);
        let is_costly = history.tokens >= MIN_COSTLY_TOKENS && history.responses >= SHORT_TASK;
        if !is_nearly_full && !is_costly {
            return None;
        }
        let messages = &history.messages;
        let most_kept = window.map_or(u64::MAX, |window| window / 5);
        let kept_from = first_kept(messages, most_kept).max(first_recent(messages));
        let kept = messages.get(kept_from..).filter(|kept| !kept.is_empty())?;
        let turns: u64 = kept.iter().map(|message| estimate_tokens(message)).sum();
        // The first message stands for the user's words and the skills, which stay too.
        let rewritten = turns + estimate_tokens(messages.first()?);
        let saved = history
            .tokens
            .saturating_sub(prefix_tokens(&history.prefix) + rewritten);
        let is_due = saved >= history.tokens / 3
            && (is_nearly_full || pays(history, saved, rewritten, prices));
        // Without a window to keep within, nothing of the user's words need be cut.
        let tokens = window.unwrap_or(history.tokens * 4);
        is_due.then_some(Self { kept_from, tokens })
    }

    /// The conversation with the request for its summary at the end. `None` if that would leave out
    /// a response that is not kept either.
    pub fn conversation(&self, history: &History) -> Option<Vec<Arc<Message>>> {
        let mut messages = history.messages.to_vec();
        // Its calls have no results yet, without which no server takes them.
        if !history.slots.is_empty() {
            messages.pop();
        }
        if messages.len() < self.kept_from {
            return None;
        }
        let request = prompt!("summary-request", contents = prompt!("summary-contents"));
        messages.push(Arc::new(Message::User(vec![Block::text(request)])));
        Some(messages)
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

    /// The conversation that goes on: the user's words, the summary, the open calls, the loaded
    /// skills and the last turns.
    pub fn messages(
        &self,
        history: &History,
        setup: &Setup,
        summary: &str,
        running: &str,
    ) -> Vec<Arc<Message>> {
        let kept = carry_over(history, self.kept_from, &setup.prefix);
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
        let replaced = &history.messages[..self.kept_from];
        blocks.extend(loaded_skills::carry(
            replaced,
            &setup.skill_tools,
            self.tokens / 5,
        ));
        let mut messages = vec![Arc::new(Message::User(blocks))];
        messages.extend(kept);
        messages
    }
}

/// The earliest response from which on the messages take at most `tokens`.
fn first_kept(messages: &[Arc<Message>], tokens: u64) -> usize {
    let mut kept_from = messages.len();
    let mut kept_tokens = 0;
    for (index, message) in messages.iter().enumerate().skip(2).rev() {
        kept_tokens += estimate_tokens(message);
        if kept_tokens > tokens {
            break;
        }
        if matches!(**message, Message::Assistant(_)) {
            kept_from = index;
        }
    }
    kept_from
}

/// Whether a summary costs less than it saves, if the work goes on for half as long again.
fn pays(history: &History, saved: u64, rewritten: u64, prices: Option<Prices>) -> bool {
    let rates = Rates::new(prices);
    let price = rates.read * history.tokens as f64
        + rates.output * SUMMARY_TOKENS as f64
        + rates.write * (rewritten + SUMMARY_TOKENS) as f64;
    let spared = saved.saturating_sub(SUMMARY_TOKENS) * history.responses / 2;
    rates.read * spared as f64 > price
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
