//! Builds what the model reads next. What was sent before is never touched.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tidecell_core::event::{Block, Call, Content, Message, Part, Prefix, Response, Status, text};
use tidecell_core::prompts::{frame_mark, mentions_frame, prompt};

use super::grep_lines;
use super::history::{History, News};

/// Providers refuse longer call ids.
const MAX_ID_BYTES: usize = 40;

/// The message that carries all news: a result or placeholder for each slot, and then the rest.
pub(super) fn stage(history: &History) -> Option<Message> {
    let slots: HashSet<&str> = history.slots.iter().map(String::as_str).collect();
    let mut in_time = HashMap::new();
    let mut updates = Vec::new();
    let mut rest = Vec::new();
    for news in &history.news {
        match news {
            News::Result(call, outcome) => {
                let id = call.id.clone();
                let status = Some(outcome.status);
                let content = readable(call, &outcome.content);
                if slots.contains(&*id) {
                    in_time.insert(
                        &call.id,
                        Block::Result {
                            call: id,
                            status,
                            content,
                        },
                    );
                } else if history.native.contains(&id) {
                    updates.push(Block::Update {
                        call: id,
                        status,
                        content,
                    });
                } else {
                    rest.push(late(call, outcome.status, &content));
                }
            }
            News::Message(text) => rest.push(Block::Text { text: text.clone() }),
            News::Images(images) => rest.push(Block::Attached {
                content: images.clone(),
            }),
            News::Notice { text, .. } => rest.push(notice(text)),
            News::Instructions(text) => rest.push(Block::text(text)),
            News::Planning(true) => rest.push(notice(&prompt!("planning"))),
            News::Planning(false) => rest.push(notice(&prompt!("planning-over"))),
            News::CutOff => rest.push(notice(&prompt!("cut-off"))),
        }
    }
    let mut blocks = Vec::new();
    for id in &history.slots {
        let result = in_time.remove(id);
        blocks.push(result.unwrap_or_else(|| placeholder(id, history.prefix.native_async)));
    }
    blocks.extend(updates);
    blocks.extend(rest);
    (!blocks.is_empty()).then_some(Message::User(blocks))
}

/// Stands in for the result of a call that still runs.
fn placeholder(id: &str, native_async: bool) -> Block {
    let call = id.to_owned();
    let content = vec![Content::text(prompt!("placeholder", call = id))];
    if native_async {
        Block::Update {
            call,
            status: None,
            content,
        }
    } else {
        Block::Result {
            call,
            status: None,
            content,
        }
    }
}

/// A result as every provider takes it: one text that is not empty, and then its images.
fn readable(call: &Call, content: &[Content]) -> Vec<Content> {
    let (images, rest): (Vec<_>, Vec<_>) = content.iter().cloned().partition(Content::is_image);
    let mut joined = Content::join(&rest);
    if grep_lines::come_from(call) {
        joined = grep_lines::fold(&joined).into();
    }
    let text = match joined.trim_end() {
        "" if images.is_empty() => Some(prompt!("no-output")),
        "" => None,
        text if mentions_frame(text) => Some(prompt!("quoted-tags", text = text)),
        text => Some(text.into()),
    };
    text.map(Content::text).into_iter().chain(images).collect()
}

pub(super) fn late(call: &Call, status: Status, content: &[Content]) -> Block {
    let text = Content::join(content);
    let framed = prompt!(
        "late-result",
        call = call.id,
        tool = attribute(&call.tool),
        subject = attribute(&call.subject(60)),
        status = status,
        mark = frame_mark(&text),
        text = text,
    );
    let images = content.iter().filter(|piece| piece.is_image()).cloned();
    Block::Late {
        call: call.id.clone(),
        content: [Content::text(framed)].into_iter().chain(images).collect(),
    }
}

/// A value that cannot end its quotes or pass for a tag, and otherwise reads as it was written.
fn attribute(value: &str) -> String {
    let escaped = text::one_line(value, 60)
        .replace('\\', r"\\")
        .replace('"', "\\\"");
    if mentions_frame(&escaped) {
        escaped.replace('<', "&lt;")
    } else {
        escaped
    }
}

pub(super) fn notice(text: &str) -> Block {
    let text = text.trim_end();
    Block::text(prompt!("notice", mark = frame_mark(text), text = text))
}

/// `history.messages[from..]`, fit to follow a new prefix: without the reasoning that it
/// invalidates, and without native updates.
pub(super) fn carry_over(history: &History, from: usize, prefix: &Prefix) -> Vec<Arc<Message>> {
    let is_same_model = history.prefix.model == prefix.model;
    let is_kept = |part: &&Part| match part {
        Part::Replay { standalone, .. } => *standalone && is_same_model,
        _ => true,
    };
    let mut calls: HashMap<&String, &Call> = HashMap::new();
    for message in history.messages.iter() {
        if let Message::Assistant(parts) = &**message {
            calls.extend(Part::calls(parts).map(|call| (&call.id, call)));
        }
    }
    let portable = |block: &Block| match block.clone() {
        Block::Update {
            call,
            status: None,
            content,
        } => Some(Block::Result {
            call,
            status: None,
            content,
        }),
        Block::Update {
            call,
            status: Some(status),
            content,
        } => Some(late(calls.get(&call)?, status, &content)),
        block => Some(block),
    };
    let carried = history.messages[from..]
        .iter()
        .map(|message| match &**message {
            Message::User(blocks) => Message::User(blocks.iter().filter_map(portable).collect()),
            Message::Assistant(parts) => {
                Message::Assistant(parts.iter().filter(is_kept).cloned().collect())
            }
        });
    carried.map(Arc::new).collect()
}

/// Makes a response safe to send back: no empty text, no half-written call, and ids that are valid
/// and new.
pub(super) fn normalise(history: &History, response: &mut Response) {
    let cut_off = response.cut_off;
    response.parts.retain(|part| match part {
        Part::Text { text } => !text.trim().is_empty(),
        Part::Call(_) | Part::Replay { .. } => !cut_off,
    });
    if response
        .parts
        .iter()
        .all(|part| matches!(part, Part::Replay { .. }))
    {
        response.parts.clear();
    }
    let is_name_char = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let mut taken = HashSet::new();
    let mut spare = 0;
    for part in &mut response.parts {
        let Part::Call(call) = part else { continue };
        while !(1..=MAX_ID_BYTES).contains(&call.id.len())
            || !call.id.chars().all(is_name_char)
            || history.call_ids.contains(&call.id)
            || !taken.insert(call.id.clone())
        {
            spare += 1;
            call.id = format!("call_{}_{spare}", history.turn);
        }
        call.tool = call
            .tool
            .chars()
            .take(64)
            .map(|c| if is_name_char(c) { c } else { '_' })
            .collect();
        if call.tool.is_empty() {
            call.tool = "unnamed".into();
        }
        if call.arguments.trim().is_empty() {
            call.arguments = "{}".into();
        }
    }
}
