//! Everything that a session remembers. It changes only by applying records, live and on resume
//! alike.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use tidecell_core::event::{
    Block, Call, Content, Input, InputKind, Message, Messages, Mode, Outcome, Part, Prefix,
    Response, Usage, WAIT_TOOL,
};

use super::clearing::{self, MIN_ITEM_TOKENS};
use super::open_calls::{OpenCall, OpenCalls};
use super::record::{Compaction, Record, Stub};
use super::size::{estimate_tokens, least_tokens, prefix_tokens};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub prefix: Arc<Prefix>,
    /// The committed conversation: what has been sent, and the responses to it.
    pub messages: Messages,
    /// What has happened since the last request.
    pub(super) news: Vec<News>,
    /// Whether the user said any of that.
    pub(super) has_user_message: bool,
    /// Whether any of that is worth a request, apart from results.
    pub(super) has_other_news_than_results: bool,
    /// The calls of the last response, if no request has followed it.
    pub(super) slots: Vec<String>,
    pub(super) open: OpenCalls,
    /// Open calls whose placeholder was an [`Block::Update`], so that their result must be one too.
    pub(super) native: HashSet<String>,
    pub(super) background: BTreeSet<String>,
    /// The inbox: every input id that has been seen.
    pub(super) input_ids: HashSet<String>,
    pub(super) call_ids: HashSet<String>,
    /// The user's messages that have been sent.
    pub(super) user_words: Vec<String>,
    pub(super) turn: u32,
    /// How many responses there have been since the last compaction.
    pub(super) responses: u64,
    /// Whether calls were running when the last request was sent, for all that the model knows.
    was_running: bool,
    /// Whether the model gave its answer while calls ran, so that it may only have said "waiting".
    is_answer_early: bool,
    /// Whether the last request still lacks a response.
    pub(super) unanswered: bool,
    pub(super) cut_off_in_a_row: u32,
    /// What those responses said. An answer that follows them continues it.
    cut_off_text: String,
    pub(super) just_compacted: bool,
    /// The size of the committed conversation: as the provider last counted it, plus an estimate
    /// since.
    pub(super) tokens: u64,
    /// The provider's last count, if the conversation has only grown since.
    pub(super) counted: Option<Count>,
    /// At most how much reasoning the messages hold.
    pub(super) reasoning_tokens: u64,
    /// How many messages the last clearing has dealt with.
    pub(super) settled: usize,
    /// The size of the later ones that are not tiny. While it is small, no clearing need be
    /// planned.
    pub(super) bulk: u64,
    /// The folders whose instructions the conversation holds.
    pub(super) instructed: HashSet<String>,
    pub(super) empty_in_a_row: u32,
    pub(super) mode: Mode,
    /// As far as the model has been told.
    was_planning: bool,
    /// How many messages the user has sent.
    pub user_messages: usize,
    /// The open calls that have started a subagent, each with its session.
    pub open_subagents: Vec<(String, String)>,
    pub answer: Option<String>,
    pub usage: Usage,
    spent: f64,
    has_unpriced_turn: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Count {
    pub input: u64,
    /// The least that the messages since have added.
    pub added_since: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum News {
    Message(String),
    Images(Vec<Content>),
    Result(Call, Outcome),
    Notice { text: String, wakes: bool },
    Instructions(String),
    Planning(bool),
    CutOff,
}

impl History {
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Prefix {
                prefix,
                messages,
                compaction,
            } => self.restart(prefix, messages, compaction.as_ref()),
            Record::Input(input) => self.add_input(input),
            Record::Request { turn, message } => self.commit(*turn, message.as_ref()),
            Record::Response { response, cost } => {
                self.spend(response.usage, *cost);
                self.accept(response);
            }
            Record::Mode(mode) => {
                self.mode = *mode;
                self.news.retain(|news| !matches!(news, News::Planning(_)));
                if (*mode == Mode::Plan) != self.was_planning {
                    self.add_news(News::Planning(*mode == Mode::Plan));
                }
            }
            Record::Aborted { .. }
            | Record::Checkpoint(_)
            | Record::Rewind(_)
            | Record::Merge(_) => {}
            Record::Subagent(subagent) => self
                .open_subagents
                .push((subagent.root_call().into(), subagent.session.clone())),
            Record::Instructions { folder, text } => {
                self.instructed.insert(folder.clone());
                self.add_news(News::Instructions(text.clone()));
            }
            Record::Cleared { stubs, settled } => self.clear(stubs, *settled),
            Record::Discarded { usage, cost } | Record::Delegated { usage, cost, .. } => {
                self.spend(*usage, *cost)
            }
            Record::Result { call, outcome, .. } => {
                self.open_subagents
                    .retain(|(root_call, _)| root_call != call);
                if let Some(open) = self.open.remove(call) {
                    if outcome.background {
                        self.background.insert(call.clone());
                    }
                    self.add_news(News::Result(open.call, outcome.clone()));
                }
            }
            Record::Notice { text, wakes, ends } => {
                if let Some(call) = ends {
                    self.background.remove(call);
                }
                self.add_news(News::Notice {
                    text: text.clone(),
                    wakes: *wakes,
                });
            }
        }
    }

    /// Takes in a record that was undone: what it cost stays spent, and its ids stay taken.
    pub fn remember(&mut self, record: &Record) {
        match record {
            Record::Input(input) => {
                self.input_ids.insert(input.id.clone());
            }
            Record::Request { turn, .. } => self.turn = self.turn.max(*turn),
            Record::Response { response, cost } => {
                self.spend(response.usage, *cost);
                self.call_ids
                    .extend(Part::calls(&response.parts).map(|call| call.id.clone()));
            }
            Record::Prefix {
                compaction: Some(compaction),
                ..
            } => self.spend(compaction.usage, compaction.cost),
            Record::Discarded { usage, cost } | Record::Delegated { usage, cost, .. } => {
                self.spend(*usage, *cost)
            }
            _ => {}
        }
    }

    /// Starts the conversation afresh, with `messages` in place of all earlier ones.
    fn restart(
        &mut self,
        prefix: &Arc<Prefix>,
        messages: &[Arc<Message>],
        compaction: Option<&Compaction>,
    ) {
        self.prefix = prefix.clone();
        self.messages = Arc::new(messages.to_vec());
        self.native.clear();
        let last = messages.last().map(|last| &**last);
        if !matches!(last, Some(Message::Assistant(_))) {
            self.slots.clear();
        }
        self.tokens = prefix_tokens(prefix) + total_tokens(messages);
        self.reasoning_tokens = 0;
        self.settle(0);
        if let Some(compaction) = compaction {
            self.responses = 0;
            self.instructed.clear();
            if self.was_planning && self.mode == Mode::Plan {
                self.was_planning = false;
                self.add_news(News::Planning(true));
            }
            self.just_compacted = true;
            self.spend(compaction.usage, compaction.cost);
        }
    }

    fn add_input(&mut self, input: &Input) {
        self.input_ids.insert(input.id.clone());
        match &input.kind {
            InputKind::Note { text } => self.add_news(News::Notice {
                text: text.clone(),
                wakes: false,
            }),
            InputKind::Message { text, images } => self.add_user_message(text, images),
            _ => {}
        }
    }

    fn add_user_message(&mut self, text: &str, attached: &[Content]) {
        self.user_messages += 1;
        self.add_news(News::Message(text.to_owned()));
        let images: Vec<_> = attached
            .iter()
            .filter(|piece| piece.is_image())
            .cloned()
            .collect();
        if !images.is_empty() {
            self.add_news(News::Images(images));
        }
        self.has_user_message = true;
        self.cut_off_in_a_row = 0;
        self.cut_off_text.clear();
        self.empty_in_a_row = 0;
        self.answer = None;
    }

    fn commit(&mut self, turn: u32, message: Option<&Arc<Message>>) {
        self.turn = turn;
        self.unanswered = true;
        self.was_running = !self.open.is_empty();
        self.was_planning = self.mode == Mode::Plan;
        self.has_user_message = false;
        self.has_other_news_than_results = false;
        self.slots.clear();
        for news in self.news.drain(..) {
            if let News::Message(text) = news {
                self.user_words.push(text);
            }
        }
        let Some(message) = message else { return };
        if let Message::User(blocks) = &**message {
            for block in blocks {
                let Block::Update { call, status, .. } = block else {
                    continue;
                };
                if status.is_none() {
                    self.native.insert(call.clone());
                } else {
                    self.native.remove(call);
                }
            }
        }
        self.push(message.clone());
    }

    fn push(&mut self, message: Arc<Message>) {
        let tokens = estimate_tokens(&message);
        self.tokens += tokens;
        if tokens >= MIN_ITEM_TOKENS {
            self.bulk += tokens;
        }
        if let Some(count) = &mut self.counted {
            count.added_since += least_tokens(&message);
        }
        Arc::make_mut(&mut self.messages).push(message);
    }

    fn clear(&mut self, stubs: &[Stub], settled: usize) {
        let Some(messages) = Arc::make_mut(&mut self.messages).get_mut(self.settled..) else {
            return;
        };
        let before = total_tokens(messages);
        clearing::apply(messages, stubs);
        let saved = before.saturating_sub(total_tokens(messages));
        self.tokens = self.tokens.saturating_sub(saved);
        self.settle(settled);
    }

    /// Follows a change to messages that were sent before.
    fn settle(&mut self, messages: usize) {
        self.settled = messages;
        self.counted = None;
        let sizes = self
            .messages
            .iter()
            .skip(messages)
            .map(|message| estimate_tokens(message));
        self.bulk = sizes.filter(|tokens| *tokens >= MIN_ITEM_TOKENS).sum();
    }

    fn accept(&mut self, response: &Response) {
        self.unanswered = false;
        self.just_compacted = false;
        self.responses += 1;
        for call in Part::calls(&response.parts) {
            self.open_call(call);
        }
        let mut text = std::mem::take(&mut self.cut_off_text);
        let rest = Part::join(&response.parts);
        if !text.is_empty() && !rest.is_empty() {
            text.push('\n');
        }
        text.push_str(&rest);
        if response.cut_off {
            self.cut_off_text.clone_from(&text);
            self.cut_off_in_a_row += 1;
            self.add_news(News::CutOff);
        } else {
            self.cut_off_in_a_row = 0;
        }
        if response.usage.input > 0 {
            self.counted = Some(Count {
                input: response.usage.input.min(u32::MAX.into()),
                added_since: 0,
            });
        }
        if response
            .parts
            .iter()
            .any(|part| matches!(part, Part::Replay { .. }))
        {
            self.reasoning_tokens = self.reasoning_tokens.saturating_add(response.usage.output);
        }
        // Silence is a wait while calls run, and says enough after an answer.
        let is_empty = response.parts.is_empty()
            && !response.cut_off
            && !self.was_running
            && !self.has_answered();
        self.empty_in_a_row = if is_empty { self.empty_in_a_row + 1 } else { 0 };
        if !response.parts.is_empty() {
            self.push(Arc::new(Message::Assistant(response.parts.clone())));
        }
        if response.usage.input > 0 {
            let total = response.usage.input.saturating_add(response.usage.output);
            self.tokens = total.min(u32::MAX.into());
        }
        if self.slots.is_empty() && !text.is_empty() {
            self.answer = Some(text);
            self.is_answer_early = self.was_running;
        }
    }

    fn open_call(&mut self, call: &Call) {
        let open = OpenCall {
            call: call.clone(),
            turn: self.turn,
            order: self.call_ids.len(),
            is_wait: self.prefix.has_wait && call.tool.eq_ignore_ascii_case(WAIT_TOOL),
        };
        self.open.insert(open);
        self.call_ids.insert(call.id.clone());
        self.slots.push(call.id.clone());
    }

    /// Whether the model's last words were an answer to the last message, and not a step on the
    /// way.
    fn has_answered(&self) -> bool {
        let last = self
            .messages
            .iter()
            .rev()
            .find_map(|message| match &**message {
                Message::Assistant(parts) => Some(parts),
                Message::User(_) => None,
            });
        self.answer.is_some()
            && !self.is_answer_early
            && last.is_some_and(|parts| Part::calls(parts).next().is_none())
    }

    pub(super) fn has_early_answer(&self) -> bool {
        self.answer.is_some() && self.is_answer_early
    }

    fn spend(&mut self, usage: Usage, cost: Option<f64>) {
        self.usage += usage;
        self.spent += cost.unwrap_or_default();
        self.has_unpriced_turn |= cost.is_none();
    }

    /// The whole session's cost, unless a price was unknown.
    pub fn cost(&self) -> Option<f64> {
        (!self.has_unpriced_turn).then_some(self.spent)
    }

    pub(super) fn has_news(&self) -> bool {
        self.unanswered || self.news.iter().any(News::wakes)
    }

    fn add_news(&mut self, news: News) {
        self.has_other_news_than_results |= news.wakes() && !matches!(news, News::Result(..));
        self.news.push(news);
    }
}

impl News {
    /// Whether it is worth a request of its own.
    fn wakes(&self) -> bool {
        match self {
            Self::Notice { wakes, .. } => *wakes,
            Self::Instructions(_) | Self::Planning(_) => false,
            Self::Message(_) | Self::Images(_) | Self::Result(..) | Self::CutOff => true,
        }
    }
}

fn total_tokens(messages: &[Arc<Message>]) -> u64 {
    messages
        .iter()
        .map(|message| estimate_tokens(message))
        .sum()
}
