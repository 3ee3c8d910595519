//! Replaces old results, and the text of old edits, by stubs.
//!
//! They are most of a long session's bill, as every request repeats them. But a clearing breaks the
//! cache from the first change on, so it waits until that is the smaller cost.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;
use tidecell_core::event::{Block, Call, Content, Message, Part, Prices};
use tidecell_core::prompts::prompt;

use super::payoff::Rates;
use super::record::Stub;
use super::size::{content_tokens, estimate_tokens, text_tokens};
use super::working_set::calls_in_use;

const KEPT_CALLS: usize = 10;
/// Anything smaller would save little more than its stub takes.
pub(super) const MIN_ITEM_TOKENS: u64 = 40;
/// Even a clearing that is free costs the model its reasoning.
pub(super) const MIN_FREE_TOKENS: u64 = 1_000;
const MIN_PAID_TOKENS: u64 = 6_000;
/// How many more requests a session that has come this far is presumed to make, at least.
const REQUESTS_TO_COME: u64 = 4;

/// What may be cleared, by the names of tools.
#[derive(Clone, Default)]
pub struct ClearingRules {
    /// Calling these again gets a result back. For the others, `job` does.
    pub repeatable: HashSet<String>,
    pub has_job: bool,
    /// Their arguments hold text that is now in a file.
    pub edits: HashSet<String>,
    /// Their results are instructions.
    pub kept: HashSet<String>,
}

#[derive(Default)]
pub(super) struct ClearingPlan {
    pub stubs: Vec<Stub>,
    /// The results that `job` must be able to show.
    pub stored: Vec<(String, String)>,
    /// The first message that a later clearing must look at again.
    pub settled: usize,
    pub saved: u64,
    /// How many of those tokens earlier requests have repeated, since they could have been cleared.
    carried: u64,
    /// What stays, and has to be cached anew.
    rewritten: u64,
}

impl ClearingPlan {
    /// Looks at `messages[from..]`. Only what a later response has seen counts as old.
    pub fn new(messages: &[Arc<Message>], from: usize, rules: &ClearingRules) -> Self {
        let recent = first_recent(messages).max(from);
        let in_use = calls_in_use(messages, from, recent, rules);
        let mut plan = Self {
            settled: recent,
            ..Self::default()
        };
        let mut tools = HashMap::new();
        // A late result may answer a call from before the last clearing.
        if messages
            .iter()
            .skip(from)
            .any(|message| has_late_result(message))
        {
            for message in &messages[..from] {
                if let Message::Assistant(parts) = &**message {
                    tools.extend(Part::calls(parts).map(|call| (&call.id, &call.tool)));
                }
            }
        }
        let mut from_first_change = 0;
        for (index, message) in messages.iter().enumerate().skip(from) {
            match &**message {
                // The first holds only what a compaction has chosen to keep.
                _ if index == 0 || index >= recent => {}
                Message::Assistant(parts) => {
                    plan.carried += plan.saved;
                    for call in Part::calls(parts) {
                        tools.insert(&call.id, &call.tool);
                        if in_use.contains(&*call.id) {
                            plan.settled = plan.settled.min(index);
                        } else if names_tool(&rules.edits, &call.tool) {
                            plan.clear_arguments(call);
                        }
                    }
                }
                Message::User(blocks) => {
                    let is_in_use = |block: &Block| {
                        result_of(block).is_some_and(|(call, _)| in_use.contains(&**call))
                    };
                    for block in blocks.iter().filter(|block| !is_in_use(block)) {
                        plan.clear_result(block, &tools, rules);
                    }
                }
            }
            if plan.saved > 0 {
                from_first_change += estimate_tokens(message);
            }
        }
        plan.rewritten = from_first_change.saturating_sub(plan.saved);
        plan
    }

    /// The long values go altogether: a model would copy a placeholder into its next edit.
    fn clear_arguments(&mut self, call: &Call) {
        let Ok(Value::Object(mut fields)) = serde_json::from_str(&call.arguments) else {
            return;
        };
        let is_long = |value: &Value| text_tokens(&value.to_string()) >= MIN_ITEM_TOKENS / 2;
        let patch = fields
            .iter()
            .find_map(|(key, value)| Some((key.clone(), outline(value)?)));
        fields.retain(|key, value| key.to_lowercase().ends_with("path") || !is_long(value));
        let (key, text) = patch.unwrap_or(("cleared".into(), prompt!("cleared-edit")));
        fields.insert(key, text.into());
        let arguments = Value::Object(fields).to_string();
        let saved = text_tokens(&call.arguments).saturating_sub(text_tokens(&arguments));
        if saved >= MIN_ITEM_TOKENS {
            self.saved += saved;
            self.stubs.push(Stub::Arguments {
                call: call.id.clone(),
                arguments,
            });
        }
    }

    fn clear_result(
        &mut self,
        block: &Block,
        tools: &HashMap<&String, &String>,
        rules: &ClearingRules,
    ) {
        let Some((call, content)) = result_of(block) else {
            return;
        };
        let is_one_of = |names| tools.get(call).is_some_and(|tool| names_tool(names, tool));
        let is_late = matches!(block, Block::Late { .. });
        let is_repeatable = is_one_of(&rules.repeatable) && !is_late;
        let has_image = content.iter().any(Content::is_image);
        // `job` shows only text.
        let can_return = is_repeatable || (rules.has_job && !has_image);
        if content_tokens(content) < MIN_ITEM_TOKENS || is_one_of(&rules.kept) || !can_return {
            return;
        }
        let text = if is_repeatable {
            prompt!("cleared-read")
        } else {
            self.stored.push((call.clone(), Content::join(content)));
            if is_late {
                prompt!("cleared-late", call = call)
            } else {
                prompt!("cleared-result")
            }
        };
        self.saved += content_tokens(content).saturating_sub(text_tokens(&text));
        self.stubs.push(Stub::Result {
            call: call.clone(),
            text,
        });
    }

    /// Whether carrying the old text, so far and for a few requests more, costs more than breaking
    /// the cache. As with renting or buying, that is never far from the best choice, however long
    /// the session goes on.
    pub fn pays(&self, prices: Option<Prices>) -> bool {
        let Rates { read, write, .. } = Rates::new(prices);
        let carrying = read * (self.carried + self.saved * REQUESTS_TO_COME) as f64;
        let is_batch = self.saved >= MIN_PAID_TOKENS.max(self.rewritten / 4);
        is_batch && carrying > (write - read) * self.rewritten as f64
    }
}

/// A patch without its hunks. It must stay a patch, as some models write that bare and not as JSON.
fn outline(value: &Value) -> Option<String> {
    let patch = value
        .as_str()?
        .trim_start()
        .strip_prefix("*** Begin Patch")?;
    let is_heading = |line: &&str| line.starts_with("*** ") && !line.starts_with("*** End");
    let headings: Vec<_> = patch.lines().filter(is_heading).collect();
    Some(prompt!("cleared-patch", headings = headings.join("\n")))
}

/// A model may write a name in another case.
pub(super) fn names_tool(names: &HashSet<String>, tool: &str) -> bool {
    names.contains(tool) || names.contains(&tool.to_lowercase())
}

fn has_late_result(message: &Message) -> bool {
    let is_late = |block: &Block| matches!(block, Block::Late { .. } | Block::Update { .. });
    matches!(message, Message::User(blocks) if blocks.iter().any(is_late))
}

pub(super) fn result_of(block: &Block) -> Option<(&String, &Vec<Content>)> {
    match block {
        Block::Late { call, content }
        | Block::Result {
            call,
            status: Some(_),
            content,
        }
        | Block::Update {
            call,
            status: Some(_),
            content,
        } => Some((call, content)),
        _ => None,
    }
}

/// The response that made the oldest of the calls that stay whole.
pub(super) fn first_recent(messages: &[Arc<Message>]) -> usize {
    let mut calls = 0;
    for (index, message) in messages.iter().enumerate().rev() {
        if let Message::Assistant(parts) = &**message {
            calls += Part::calls(parts).count();
        }
        if calls >= KEPT_CALLS {
            return index;
        }
    }
    0
}

/// Whether it is reasoning that a change to an earlier message makes invalid.
fn depends_on_earlier(part: &Part) -> bool {
    matches!(part, Part::Replay { standalone, .. } if !standalone)
}

/// Puts the stubs in. Reasoning may be signed together with all before it, so it goes from the
/// first change on.
pub(super) fn apply(messages: &mut [Arc<Message>], stubs: &[Stub]) {
    let mut results = HashMap::new();
    let mut edits = HashMap::new();
    for stub in stubs {
        match stub {
            Stub::Result { call, text } => results.insert(call, text),
            Stub::Arguments { call, arguments } => edits.insert(call, arguments),
        };
    }
    let result_stub = |block: &Block| results.get(result_of(block)?.0).copied();
    let has_stub = |message: &Arc<Message>| match &**message {
        Message::User(blocks) => blocks.iter().any(|block| result_stub(block).is_some()),
        Message::Assistant(parts) => Part::calls(parts).any(|call| edits.contains_key(&call.id)),
    };
    let Some(first) = messages.iter().position(has_stub) else {
        return;
    };
    for message in &mut messages[first..] {
        match Arc::make_mut(message) {
            Message::User(blocks) => {
                for block in blocks {
                    if let Some(stub) = result_stub(block)
                        && let Block::Result { content, .. }
                        | Block::Late { content, .. }
                        | Block::Update { content, .. } = block
                    {
                        *content = vec![Content::text(stub)];
                    }
                }
            }
            Message::Assistant(parts) => {
                parts.retain(|part| !depends_on_earlier(part));
                for part in parts {
                    if let Part::Call(call) = part
                        && let Some(stub) = edits.get(&call.id)
                    {
                        call.arguments.clone_from(stub);
                    }
                }
            }
        }
    }
}
