//! A subagent's events, as events of the call that started it. Its calls become nested ones, and
//! its findings the call's result.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tidecell_core::event::{Ancestry, Event, EventKind, Outcome, Status, WAIT_TOOL, nested_id};
use tidecell_core::sync::lock;
use tidecell_toolbox::Reporter;

use super::agent::Agent;

/// The running calls of an agent's subagents, by the ids that its events give them. Each has its
/// subagent, and that subagent's own id for it.
pub(super) type SubagentCalls = HashMap<String, (Agent, String)>;

/// Anything shorter that leads to more work only says what comes next.
const MIN_REPORT_BYTES: usize = 400;

pub(super) struct Relay {
    reporter: Reporter,
    /// The call that started the subagent.
    call: String,
    name: String,
    depth: u32,
    agent: Agent,
    calls: Arc<Mutex<SubagentCalls>>,
    /// The last that it reported.
    error: Option<String>,
    /// What it has said that may be findings, which its last reply often only points back to.
    remarks: Vec<String>,
}

impl Relay {
    pub fn new(
        reporter: Reporter,
        call: String,
        name: String,
        depth: u32,
        agent: Agent,
        calls: Arc<Mutex<SubagentCalls>>,
    ) -> Self {
        Self {
            reporter,
            call,
            name,
            depth,
            agent,
            calls,
            error: None,
            remarks: Vec::new(),
        }
    }

    /// Gives the call's result, once the subagent has finished.
    pub fn take(&mut self, event: Event) -> Option<Outcome> {
        self.note_remarks(&event);
        let Self {
            reporter,
            call,
            name,
            ..
        } = self;
        match event.kind {
            EventKind::SessionStarted { session, model, .. } => {
                reporter.output(&format!("{name} works in session {session}\n"));
                reporter.send(EventKind::SubagentStarted {
                    call: call.clone(),
                    name: name.clone(),
                    session,
                    model: model.unwrap_or_default(),
                    depth: self.depth,
                });
            }
            EventKind::TurnFinished { usage, cost, .. }
            | EventKind::ContextCompacted { usage, cost, .. }
            | EventKind::SummaryRejected { usage, cost } => {
                reporter.send(EventKind::SubagentSpent {
                    call: call.clone(),
                    usage,
                    cost,
                });
            }
            EventKind::Warning { message } => reporter.warn(&format!("{name}: {message}")),
            EventKind::Error { message, .. } => self.error = Some(message),
            EventKind::SessionFinished { status, answer, .. } => {
                return Some(self.outcome(status, answer.is_some()));
            }
            kind => self.pass_on(&event.ancestry, kind),
        }
        None
    }

    fn note_remarks(&mut self, event: &Event) {
        match &event.kind {
            EventKind::TurnFinished { text, .. } if !text.is_empty() => {
                self.remarks.push(text.clone())
            }
            EventKind::CallStarted { tool, .. } if event.parent.is_none() && tool != WAIT_TOOL => {
                self.remarks.retain(|text| text.len() >= MIN_REPORT_BYTES)
            }
            _ => {}
        }
    }

    fn pass_on(&self, ancestry: &Ancestry, mut kind: EventKind) {
        let whole_id = |call: &str| nested_id(&self.call, call);
        match &mut kind {
            EventKind::CallStarted {
                call,
                tool,
                subject,
                ..
            } => {
                lock(&self.calls).insert(whole_id(call), (self.agent.clone(), call.clone()));
                // What `job` and a status line show of it.
                if ancestry.is_empty() {
                    self.reporter.output(&format!("{tool} {subject}\n"));
                }
            }
            EventKind::CallFinished { call, outcome } | EventKind::CallExited { call, outcome }
                if !outcome.background =>
            {
                lock(&self.calls).remove(&whole_id(call));
            }
            EventKind::CallAsking { question, .. } => {
                question.agent.get_or_insert_with(|| self.name.clone());
            }
            EventKind::CallDenied { denial, .. } => {
                denial.agent.get_or_insert_with(|| self.name.clone());
            }
            _ => {}
        }
        if let Some(call) = kind.call_mut() {
            *call = whole_id(call);
            let above = self.reporter.ancestry_below();
            let whole = above
                .iter()
                .map(String::from)
                .chain(ancestry.iter().map(whole_id));
            self.reporter.send_nested(whole.collect(), kind);
        }
    }

    /// What it had found is given also when it failed.
    fn outcome(&self, status: Status, has_answer: bool) -> Outcome {
        let report = self.remarks.join("\n\n");
        let failure = match status {
            Status::Ok if has_answer => return Outcome::saying(Status::Ok, report),
            Status::Ok => "The subagent ended with no answer.".into(),
            _ => {
                let why = self.error.as_deref().unwrap_or("it was stopped");
                format!("The subagent failed: {why}")
            }
        };
        let mut outcome = Outcome::saying(Status::Error, failure);
        if !report.is_empty() {
            outcome.note(&format!("It had said:\n{report}"));
        }
        outcome
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        lock(&self.calls).retain(|_, (agent, _)| agent.session() != self.agent.session());
    }
}
