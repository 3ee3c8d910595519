//! Finds the old calls that show the files which the model is still editing.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use tidecell_core::event::{Call, Message, Part};

use super::clearing::{ClearingRules, names_tool, result_of};
use super::size::{content_tokens, text_tokens};

/// A file is being worked on if one of so many last calls has edited it.
const RECENT_CALLS: usize = 20;
/// Or a session that keeps editing one file would keep every copy that it has read.
const MAX_TOKENS: u64 = 20_000;

/// The ids of the reads and edits of those files in `messages[from..before]`, the latest first as
/// far as there is room. An edit is kept too, as the read alone would be out of date.
pub(super) fn calls_in_use<'a>(
    messages: &'a [Arc<Message>],
    from: usize,
    before: usize,
    rules: &ClearingRules,
) -> HashSet<&'a str> {
    let is_edit = |call: &Call| names_tool(&rules.edits, &call.tool);
    let edited: HashSet<_> = latest_calls(messages)
        .take(RECENT_CALLS)
        .filter(|call| is_edit(call))
        .flat_map(file_names)
        .collect();
    let old = messages.get(from..before).unwrap_or_default();
    let results = result_tokens(old);
    let mut in_use = HashSet::new();
    let mut tokens = 0;
    for call in latest_calls(old) {
        let shows_file = is_edit(call) || names_tool(&rules.repeatable, &call.tool);
        if !shows_file || !file_names(call).iter().any(|name| edited.contains(name)) {
            continue;
        }
        tokens += text_tokens(&call.arguments) + results.get(&call.id).unwrap_or(&0);
        if tokens > MAX_TOKENS {
            break;
        }
        in_use.insert(call.id.as_str());
    }
    in_use
}

fn latest_calls(messages: &[Arc<Message>]) -> impl Iterator<Item = &Call> {
    let parts = messages.iter().flat_map(|message| match &**message {
        Message::Assistant(parts) => parts.as_slice(),
        Message::User(_) => &[],
    });
    parts.rev().filter_map(|part| match part {
        Part::Call(call) => Some(call),
        _ => None,
    })
}

fn result_tokens(messages: &[Arc<Message>]) -> HashMap<&String, u64> {
    let blocks = messages.iter().flat_map(|message| match &**message {
        Message::User(blocks) => blocks.as_slice(),
        Message::Assistant(_) => &[],
    });
    let results = blocks.filter_map(result_of);
    results
        .map(|(call, content)| (call, content_tokens(content)))
        .collect()
}

/// Of its path, or of those in its patch. The folders are left out, as they have many spellings.
fn file_names(call: &Call) -> Vec<String> {
    let arguments = call.arguments_object();
    let mut paths = Vec::new();
    for (key, value) in arguments.as_object().into_iter().flatten() {
        let text = value.as_str().unwrap_or_default();
        if key.to_lowercase().ends_with("path") {
            paths.push(text);
        } else {
            paths.extend(
                text.lines()
                    .filter_map(|line| line.strip_prefix("*** Update File:")),
            );
        }
    }
    let name = |path: &str| Some(Path::new(path.trim()).file_name()?.to_str()?.to_owned());
    paths.into_iter().filter_map(name).collect()
}
