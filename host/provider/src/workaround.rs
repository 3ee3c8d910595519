//! Gets a session past something in its history that a server will never take.
//!
//! Every request repeats that history, so one such image or signature would end the session for
//! good. The request is tried again without it, and only a change that works is kept. The log stays
//! as it is.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use tidecell_core::event::{Block, Content, FailureKind, Message, Part, Request};
use tidecell_core::prompts::prompt;

use super::failure::Failure;
use super::target::Target;

#[derive(Clone, PartialEq)]
pub(super) struct Workarounds {
    pub target: Target,
    /// The fingerprints of the tools, images, reasoning and blocks that are not sent.
    withheld: HashSet<u64>,
}

fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn content_of(block: &Block) -> &[Content] {
    match block {
        Block::Text { .. } => &[],
        Block::Attached { content }
        | Block::Result { content, .. }
        | Block::Late { content, .. }
        | Block::Update { content, .. } => content,
    }
}

fn block_fingerprint(block: &Block) -> u64 {
    fingerprint(serde_json::to_string(block).ok())
}

fn blocks<'a>(messages: impl Iterator<Item = &'a Message>) -> impl Iterator<Item = &'a Block> {
    messages.flat_map(|message| {
        if let Message::User(blocks) = message {
            &blocks[..]
        } else {
            &[]
        }
    })
}

impl Workarounds {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            withheld: HashSet::new(),
        }
    }

    /// What else might get `request` past `failure`, each with a warning if the model then sees
    /// less.
    pub fn alternatives(
        &self,
        request: &Request,
        failure: &Failure,
    ) -> Vec<(Self, Option<String>)> {
        let mut found = Vec::new();
        if let Some(complaint) = &failure.complaint
            && let Some(rate) = complaint.exceeded_rate()
        {
            // The output limit counts against the rate, and most of that is needed for the input.
            let tokens = if complaint.is_about_output_rate() {
                rate
            } else {
                rate / 4
            };
            let loss = format!("room for more than {tokens} tokens of output");
            found.push((
                self.aimed_at(self.target.with_output_of(tokens)),
                Some(loss),
            ));
        }
        if failure.error.kind == FailureKind::Rejected
            && let Some(complaint) = &failure.complaint
        {
            found.push((self.aimed_at(self.target.adapted_to(complaint)), None));
            if complaint.refuses_effort() {
                let candidate = self.aimed_at(self.target.without_effort());
                found.push((candidate, Some("an effort".into())));
            }
            found.extend(self.without_refused_tool(request, failure));
            if complaint.is_about_reasoning() {
                let candidate = self.without(reasoning(request));
                found.push((candidate, Some("its earlier reasoning".into())));
            }
            if self.target.takes_images {
                found.push((
                    self.without(images(request)),
                    Some("the images so far".into()),
                ));
            }
        }
        if matches!(
            failure.error.kind,
            FailureKind::Rejected | FailureKind::Filtered
        ) {
            // Results first: the user's words, and a summary, are given up last.
            for with_words in [false, true] {
                let candidate = self.without(refused_before(request, with_words));
                found.push((candidate, Some("what it had refused before".into())));
            }
        }
        found.dedup();
        found.retain(|(other, _)| other != self);
        found
    }

    /// The last tool is never given up: a server that refuses them all needs its error seen.
    pub fn without_refused_tool(
        &self,
        request: &Request,
        failure: &Failure,
    ) -> Option<(Self, Option<String>)> {
        let place = failure.complaint.as_ref()?.refused_tool()?;
        let sent = self.apply(request);
        let may_drop = failure.error.kind == FailureKind::Rejected && sent.tools().len() > 1;
        let name = &sent.tools().get(place).filter(|_| may_drop)?.name;
        let candidate = self.without([fingerprint(name)].into_iter());
        Some((candidate, Some(format!("the tool {name}"))))
    }

    fn aimed_at(&self, target: Target) -> Self {
        Self {
            target,
            ..self.clone()
        }
    }

    fn without(&self, fingerprints: impl Iterator<Item = u64>) -> Self {
        let mut other = self.clone();
        other.withheld.extend(fingerprints);
        other
    }

    /// The request as it is to be sent.
    pub fn apply(&self, request: &Request) -> Request {
        let mut request = request.clone();
        let has_images = || {
            blocks(request.messages())
                .flat_map(content_of)
                .any(Content::is_image)
        };
        if self.withheld.is_empty() && (self.target.takes_images || !has_images()) {
            return request;
        }
        let tools = &mut Arc::make_mut(&mut request.prefix).tools;
        tools.retain(|tool| !self.withheld.contains(&fingerprint(&tool.name)));
        for message in Arc::make_mut(&mut request.messages) {
            match Arc::make_mut(message) {
                Message::User(blocks) => {
                    for block in blocks {
                        self.apply_to_block(block);
                    }
                }
                Message::Assistant(parts) => parts.retain(|part| match part {
                    Part::Replay { data, .. } => !self.withheld.contains(&fingerprint(data)),
                    _ => true,
                }),
            }
        }
        request
    }

    fn apply_to_block(&self, block: &mut Block) {
        let is_withheld = self.withheld.contains(&block_fingerprint(block));
        let content = match block {
            Block::Text { text } if is_withheld => {
                *text = prompt!("withheld");
                return;
            }
            Block::Text { .. } => return,
            Block::Attached { content }
            | Block::Result { content, .. }
            | Block::Late { content, .. }
            | Block::Update { content, .. } => content,
        };
        if is_withheld {
            *content = vec![Content::text(prompt!("withheld"))];
        }
        for piece in content {
            if let Content::Image { data, .. } = &*piece
                && (!self.target.takes_images || self.withheld.contains(&fingerprint(data)))
            {
                *piece = Content::text(prompt!("image-withheld"));
            }
        }
    }
}

fn images(request: &Request) -> impl Iterator<Item = u64> {
    let pieces = blocks(request.messages()).flat_map(content_of);
    pieces.filter_map(|piece| {
        if let Content::Image { data, .. } = piece {
            Some(fingerprint(data))
        } else {
            None
        }
    })
}

fn reasoning(request: &Request) -> impl Iterator<Item = u64> {
    let parts = request.messages().flat_map(|message| {
        if let Message::Assistant(parts) = message {
            &parts[..]
        } else {
            &[]
        }
    });
    parts.filter_map(|part| {
        if let Part::Replay { data, .. } = part {
            Some(fingerprint(data))
        } else {
            None
        }
    })
}

/// What the model never answered, as the user moved on from it. After a resume, that may be long
/// ago.
fn refused_before(request: &Request, with_words: bool) -> impl Iterator<Item = u64> {
    let pairs = request.messages().zip(request.messages().skip(1));
    let unanswered = pairs
        .filter(|(_, next)| matches!(next, Message::User(_)))
        .map(|(message, _)| message);
    blocks(unanswered)
        .filter(move |block| with_words || !matches!(block, Block::Text { .. }))
        .map(block_fingerprint)
}
