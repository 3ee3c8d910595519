//! What must hold of every session, across all the processes that work on it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use tidecell_core::event::{Block, Call, Content, InputKind, Message, Part, Request, Status};

use crate::record::Stub;
use crate::{History, Record};

pub(super) fn through_json(record: &Record) -> Record {
    let json = serde_json::to_string(record).unwrap();
    assert!(
        Record::KINDS.contains(&json.split('"').nth(1).unwrap()),
        "a damaged {json} would be skipped"
    );
    serde_json::from_str(&json).unwrap()
}

/// How far a call has come. It passes each stage once.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Issued,
    Started,
    Concluded,
    Sent,
    /// A response followed the request that held its result.
    Seen,
}

#[derive(Clone, Default)]
pub(super) struct Ledger {
    pub log: Vec<Rc<Record>>,
    /// The log, folded as a resume folds it.
    pub history: History,
    calls: BTreeMap<String, Stage>,
    input_ids: BTreeSet<String>,
    unsent_words: Vec<String>,
    awaits_response: bool,
    /// The request that the next one must extend.
    last_request: Option<Request>,
}

impl Ledger {
    pub fn record(&mut self, record: Record) {
        match &record {
            Record::Prefix { messages, .. } => {
                self.last_request = None;
                assert!(
                    messages.iter().all(|message| is_portable(message)),
                    "a new prefix keeps a vendor's own data"
                );
            }
            Record::Input(input) => {
                assert!(
                    self.input_ids.insert(input.id.clone()),
                    "input {} counted twice",
                    input.id
                );
                if let InputKind::Message { text, .. } = &input.kind {
                    self.unsent_words.push(text.clone());
                }
            }
            Record::Request { message, .. } => {
                self.awaits_response = true;
                if let Some(Message::User(blocks)) = message.as_deref() {
                    blocks.iter().for_each(|block| self.send(block));
                }
                assert!(
                    self.unsent_words.is_empty(),
                    "a request left out {:?}",
                    self.unsent_words
                );
                assert!(
                    self.calls.values().all(|stage| *stage != Stage::Concluded),
                    "a request left out a result"
                );
            }
            Record::Response { response, .. } => {
                assert!(
                    std::mem::take(&mut self.awaits_response),
                    "a response to no request"
                );
                self.calls
                    .values_mut()
                    .filter(|stage| **stage == Stage::Sent)
                    .for_each(|stage| *stage = Stage::Seen);
                for call in Part::calls(&response.parts) {
                    assert!(!response.cut_off, "a cut-off response kept {}", call.id);
                    assert_eq!(
                        self.calls.insert(call.id.clone(), Stage::Issued),
                        None,
                        "{} is not a new id",
                        call.id
                    );
                }
            }
            Record::Result { call, .. } => {
                self.advance(call, &[Stage::Issued, Stage::Started], Stage::Concluded)
            }
            Record::Cleared { stubs, .. } => {
                self.last_request = None;
                for call in stubs
                    .iter()
                    .filter(|stub| matches!(stub, Stub::Result { .. }))
                    .map(Stub::call)
                {
                    assert_eq!(
                        self.calls[call],
                        Stage::Seen,
                        "the result of {call} was cleared unseen"
                    );
                }
                let responses =
                    self.history
                        .messages
                        .iter()
                        .filter_map(|message| match &**message {
                            Message::Assistant(parts) => Some(parts),
                            Message::User(_) => None,
                        });
                let calls: Vec<_> = responses.flat_map(|parts| Part::calls(parts)).collect();
                for call in calls.iter().rev().take(10) {
                    assert!(
                        stubs.iter().all(|stub| stub.call() != call.id),
                        "{} is one of the last ten",
                        call.id
                    );
                }
            }
            Record::Mode(_)
            | Record::Subagent(_)
            | Record::Delegated { .. }
            | Record::Checkpoint(_)
            | Record::Rewind(_)
            | Record::Merge(_)
            | Record::Instructions { .. }
            | Record::Aborted { .. }
            | Record::Notice { .. }
            | Record::Discarded { .. } => {}
        }
        self.history.apply(&record);
        self.log.push(Rc::new(record));
    }

    fn send(&mut self, block: &Block) {
        match block {
            Block::Text { text } => self.unsent_words.retain(|words| words != text),
            Block::Attached { .. }
            | Block::Result { status: None, .. }
            | Block::Update { status: None, .. } => {}
            Block::Result { call, .. } | Block::Update { call, .. } | Block::Late { call, .. } => {
                self.advance(call, &[Stage::Concluded], Stage::Sent);
            }
        }
    }

    /// The call must be in the log already, and only `read` may start again.
    pub fn start(&mut self, call: &Call) {
        let from: &[Stage] = if call.tool == "read" {
            &[Stage::Issued, Stage::Started]
        } else {
            &[Stage::Issued]
        };
        self.advance(&call.id, from, Stage::Started);
    }

    fn advance(&mut self, id: &str, from: &[Stage], to: Stage) {
        let Some(stage) = self.calls.get_mut(id) else {
            panic!("call {id} is not in the log")
        };
        assert!(
            from.contains(&*stage),
            "call {id} went from {stage:?} to {to:?}"
        );
        *stage = to;
    }

    pub fn request(&mut self, request: &Request) {
        assert_valid(request);
        if request.is_summary {
            return;
        }
        assert!(
            self.awaits_response,
            "a request was sent before it was logged"
        );
        if let Some(last) = self.last_request.replace(request.clone()) {
            let is_same =
                |(old, new): (&Arc<Message>, &Arc<Message>)| Arc::ptr_eq(old, new) || old == new;
            let extends = last.messages.len() <= request.messages.len()
                && last.messages.iter().zip(&*request.messages).all(is_same);
            assert!(
                extends && last.prefix == request.prefix,
                "{request:?}\ndoes not extend\n{last:?}"
            );
        }
        assert_eq!(
            request.messages.len(),
            self.history.messages.len(),
            "the log and the request differ"
        );
    }

    /// Any end leaves each call with its result. A good end leaves nothing that the model has not
    /// answered.
    pub fn finish(&self, status: Status) {
        for (id, stage) in &self.calls {
            let is_settled = match stage {
                Stage::Issued | Stage::Started => false,
                Stage::Concluded | Stage::Sent => status != Status::Ok,
                Stage::Seen => true,
            };
            assert!(
                is_settled,
                "the run ended as {status} with call {id} only {stage:?}"
            );
        }
        let is_answered = self.unsent_words.is_empty() && !self.awaits_response;
        assert!(
            is_answered || status != Status::Ok,
            "the run ended with news undelivered"
        );
    }
}

fn is_portable(message: &Message) -> bool {
    match message {
        Message::User(blocks) => !blocks
            .iter()
            .any(|block| matches!(block, Block::Update { .. })),
        Message::Assistant(parts) => !parts.iter().any(|part| matches!(part, Part::Replay { .. })),
    }
}

fn is_name(text: &str, max_bytes: usize) -> bool {
    (1..=max_bytes).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn is_blank(block: &Block) -> bool {
    match block {
        Block::Text { text } => text.trim().is_empty(),
        Block::Attached { content }
        | Block::Result { content, .. }
        | Block::Late { content, .. }
        | Block::Update { content, .. } => {
            content.is_empty()
                || content
                    .iter()
                    .any(|piece| matches!(piece, Content::Text { text } if text.trim().is_empty()))
        }
    }
}

/// What the strictest provider asks of a conversation.
fn assert_valid(request: &Request) {
    let check = |holds: bool, rule: &str| assert!(holds, "{rule}: {request:?}");
    let mut issued: Vec<&str> = Vec::new();
    let mut unpaired: Vec<&str> = Vec::new();
    let mut updatable: Vec<&str> = Vec::new();
    let mut answered: Vec<&str> = Vec::new();
    let mut follows_user = false;
    for message in request.messages() {
        let blocks = match message {
            Message::User(blocks) => blocks,
            Message::Assistant(parts) => {
                check(
                    std::mem::take(&mut follows_user),
                    "a response follows a user message",
                );
                check(
                    parts
                        .iter()
                        .any(|part| !matches!(part, Part::Replay { .. })),
                    "a response says or calls something",
                );
                check(
                    !parts
                        .iter()
                        .any(|part| matches!(part, Part::Text { text } if text.trim().is_empty())),
                    "no text is empty",
                );
                for call in Part::calls(parts) {
                    check(
                        is_name(&call.id, 40) && is_name(&call.tool, 64),
                        "ids and names are well formed",
                    );
                    check(!issued.contains(&call.id.as_str()), "ids are unique");
                    issued.push(call.id.as_str());
                    unpaired.push(call.id.as_str());
                }
                continue;
            }
        };
        follows_user = true;
        check(
            !blocks.is_empty() && !blocks.iter().any(is_blank),
            "no message or block is empty",
        );
        let mut paired: Vec<&str> = Vec::new();
        let mut has_prose = false;
        for (index, block) in blocks.iter().enumerate() {
            match block {
                Block::Text { .. } | Block::Attached { .. } | Block::Late { .. } => {
                    has_prose = true
                }
                Block::Result { call, .. }
                | Block::Update {
                    call, status: None, ..
                } => {
                    check(index == paired.len(), "results come first");
                    paired.push(call.as_str());
                }
                Block::Update { call, .. } => {
                    check(
                        !has_prose && updatable.contains(&call.as_str()),
                        "an update follows a native placeholder, before any text",
                    );
                }
            }
            match block {
                Block::Text { .. }
                | Block::Attached { .. }
                | Block::Result { status: None, .. } => {}
                Block::Update {
                    call, status: None, ..
                } => {
                    check(request.prefix.native_async, "updates need the native mode");
                    updatable.push(call.as_str());
                }
                Block::Result { call, .. }
                | Block::Update { call, .. }
                | Block::Late { call, .. } => {
                    check(
                        !answered.contains(&call.as_str()),
                        "a call has one final result",
                    );
                    answered.push(call.as_str());
                }
            }
        }
        check(
            paired == std::mem::take(&mut unpaired),
            "every call is paired directly, once and in order",
        );
    }
    check(follows_user, "a request ends with a user message");
}
