//! What a terminal that attaches must be told: the end of the conversation, the calls that are
//! running, and their questions.

use std::collections::{HashSet, VecDeque};

use tidecell_runtime::{Event, EventKind};

/// Of the events that are over.
const KEPT_EVENTS: usize = 400;
const KEPT_BYTES: usize = 1 << 20;
/// Of each running call's output.
const KEPT_OUTPUT_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Recap {
    /// Each with its size.
    past: VecDeque<(Event, usize)>,
    past_bytes: usize,
    calls: Vec<OpenCall>,
    questions: Vec<(String, Event)>,
    /// The request in flight, with its deltas.
    turn: Vec<Event>,
    inputs: HashSet<String>,
    /// The messages that have been sent to the run, and that it has not yet reported.
    unaccepted: HashSet<String>,
    is_working: bool,
}

struct OpenCall {
    id: String,
    events: Vec<Event>,
    output: Option<Event>,
    progress: Option<Event>,
    is_background: bool,
}

impl Recap {
    /// Background calls ended with their run, and the log has no event for that.
    pub fn of_stored(events: Vec<Event>) -> Self {
        let mut recap = Self::default();
        for mut event in events {
            if let EventKind::CallFinished { outcome, .. } = &mut event.kind {
                outcome.background = false;
            }
            recap.add(&event);
        }
        recap.is_working = false;
        recap
    }

    /// The session counts as working until the run has dealt with this message.
    pub fn expect_message(&mut self, id: &str) {
        if !self.inputs.contains(id) {
            self.unaccepted.insert(id.into());
        }
    }

    pub fn is_run_working(&self) -> bool {
        self.is_working || !self.unaccepted.is_empty()
    }

    pub fn is_working(&self) -> bool {
        self.is_run_working() || self.calls.iter().any(|call| !call.is_background)
    }

    /// The `call.asking` events that wait for their answers.
    pub fn questions(&self) -> impl Iterator<Item = &Event> {
        self.questions.iter().map(|(_, event)| event)
    }

    pub fn events(&self) -> Vec<Event> {
        let of_calls = self
            .calls
            .iter()
            .flat_map(|call| call.events.iter().chain(&call.output).chain(&call.progress));
        let past = self.past.iter().map(|(event, _)| event);
        let all = past
            .chain(of_calls)
            .chain(self.questions())
            .chain(&self.turn);
        all.cloned().collect()
    }

    pub fn add(&mut self, event: &Event) {
        match &event.kind {
            EventKind::InputAccepted { id, text } => {
                self.unaccepted.remove(id);
                self.inputs.insert(id.clone());
                if text.is_some() {
                    self.is_working = true;
                    self.keep(event.clone());
                }
            }
            EventKind::TurnStarted { .. } | EventKind::ContextCompacting { .. } => {
                self.is_working = true;
                self.turn.push(event.clone());
            }
            EventKind::TextDelta { .. } | EventKind::ReasoningDelta { .. } => {
                self.turn.push(event.clone())
            }
            EventKind::TurnFinished { .. }
            | EventKind::TurnAborted { .. }
            | EventKind::ContextCompacted { .. } => {
                self.turn.clear();
                self.keep(event.clone());
            }
            EventKind::SessionIdle { .. } | EventKind::SessionFinished { .. } => {
                self.is_working = false;
                self.turn.clear();
            }
            EventKind::CallStarted { call, .. } => {
                // One that a crash cut short may run again.
                self.calls.retain(|open| open.id != *call);
                self.calls.push(OpenCall {
                    id: call.clone(),
                    events: vec![event.clone()],
                    output: None,
                    progress: None,
                    is_background: false,
                });
            }
            EventKind::CallAsking { call, .. } => {
                self.questions.push((call.clone(), event.clone()))
            }
            EventKind::CallAnswered { call, .. } => self.questions.retain(|(open, _)| open != call),
            EventKind::CallFinished { call, outcome } | EventKind::CallExited { call, outcome }
                if !outcome.background =>
            {
                self.end_call(call, event)
            }
            EventKind::CallOutput { call, .. }
            | EventKind::CallProgress { call, .. }
            | EventKind::CallEdited { call, .. }
            | EventKind::CallFinished { call, .. }
            | EventKind::SubagentStarted { call, .. } => {
                if let Some(open) = self.calls.iter_mut().rfind(|open| open.id == *call) {
                    open.add(event);
                }
            }
            EventKind::FilesChanged { .. }
            | EventKind::Warning { .. }
            | EventKind::Error { .. } => self.keep(event.clone()),
            _ => {}
        }
    }

    fn end_call(&mut self, call: &str, end: &Event) {
        self.questions.retain(|(open, _)| open != call);
        if let Some(place) = self.calls.iter().position(|open| open.id == call) {
            for event in self.calls.remove(place).events {
                self.keep(event);
            }
            self.keep(end.clone());
        }
    }

    fn keep(&mut self, event: Event) {
        let bytes = serde_json::to_vec(&event).map_or(0, |json| json.len());
        self.past_bytes += bytes;
        self.past.push_back((event, bytes));
        while (self.past.len() > KEPT_EVENTS
            || (self.past_bytes > KEPT_BYTES && self.past.len() > 2))
            && let Some((_, bytes)) = self.past.pop_front()
        {
            self.past_bytes -= bytes;
        }
    }
}

impl OpenCall {
    fn add(&mut self, event: &Event) {
        match (
            &event.kind,
            self.output.as_mut().map(|output| &mut output.kind),
        ) {
            (
                EventKind::CallOutput { text, .. },
                Some(EventKind::CallOutput { text: tail, .. }),
            ) => {
                *tail += text;
                let start = tail.len().saturating_sub(KEPT_OUTPUT_BYTES);
                tail.drain(..tail.ceil_char_boundary(start));
            }
            (EventKind::CallOutput { .. }, _) => self.output = Some(event.clone()),
            (EventKind::CallProgress { .. }, _) => self.progress = Some(event.clone()),
            (kind, _) => {
                self.is_background |= matches!(kind, EventKind::CallFinished { .. });
                self.events.push(event.clone());
            }
        }
    }
}
