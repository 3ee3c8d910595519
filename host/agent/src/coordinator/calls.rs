//! The coordinator's dealings with calls: their start, results and recovery.

use tidecell_core::event::text::abridge;
use tidecell_core::event::{Call, Effect, EventKind, Outcome, Status};
use tidecell_core::prompts::prompt;

use super::protocol::cannot_cancel;
use super::{Action, Coordinator};
use crate::open_calls::OpenCall;
use crate::record::Record;

/// How much of its output a background call's exit notice quotes.
const EXIT_NOTICE_BYTES: usize = 2_000;

impl Coordinator {
    pub(super) fn start(&mut self, calls: Vec<OpenCall>) {
        let (waits, calls): (Vec<_>, Vec<_>) = calls.into_iter().partition(|open| open.is_wait);
        let is_edit = |open: &&OpenCall| self.quick_effect(open) == Some(Effect::Edits);
        if let Some(edit) = calls.iter().find(is_edit) {
            self.last_edit_turn = Some(edit.turn);
        }
        let is_quick =
            |open: &&OpenCall| open.turn == self.history.turn && self.quick_effect(open).is_some();
        let quick = calls.iter().filter(is_quick);
        self.quick_calls = quick.map(|open| open.call.id.clone()).collect();
        if !calls.is_empty() {
            let calls = calls.into_iter().map(|open| open.call).collect();
            self.actions.push(Action::Start(calls));
        }
        for wait in waits {
            self.start_wait(&wait.call);
        }
    }

    /// Closes what an earlier process left open. Only a call that cannot have had an effect runs
    /// again.
    pub(super) fn recover(&mut self) {
        let open_calls = self.history.open.in_order();
        let (repeatable, lost): (Vec<_>, Vec<_>) = open_calls
            .into_iter()
            .partition(|open| self.is_repeatable(open));
        for open in lost {
            let mut outcome = Outcome::saying(Status::Interrupted, prompt!("interrupted"));
            for (call, work) in &self.setup.lost_work {
                if *call == open.call.id {
                    outcome.note(work);
                }
            }
            self.conclude(open.call.id, outcome);
        }
        for call in self.history.background.clone() {
            self.log(Record::Notice {
                text: prompt!("background-stopped", call = call),
                wakes: false,
                ends: Some(call),
            });
        }
        self.start(repeatable);
    }

    /// Whether a call has no effect, both as its tool was logged and as that is now.
    fn is_repeatable(&self, open: &OpenCall) -> bool {
        let tool = &open.call.tool;
        open.is_wait || (self.history.prefix.only_reads(tool) && self.setup.prefix.only_reads(tool))
    }

    pub(super) fn cancel(&mut self, call: String) {
        let open = self.history.open.get(&call);
        if open.is_some_and(|open| open.is_wait) {
            self.close_waits();
            self.wake.release(self.now);
        } else if open.is_some() || self.history.background.contains(&call) {
            self.actions.push(Action::Cancel(call));
        } else if !self.history.open_subagents.is_empty() {
            self.actions.push(Action::CancelNested(call));
        } else {
            self.emit(EventKind::warning(cannot_cancel(&call)));
        }
    }

    pub(super) fn conclude(&mut self, call: String, outcome: Outcome) {
        self.asking.remove(&call);
        self.quick_calls.remove(&call);
        let Some(ended) = self.history.open.get(&call).cloned() else {
            return;
        };
        let started = self
            .progress
            .remove(&call)
            .and_then(|progress| progress.started);
        self.log(Record::Result {
            call: call.clone(),
            started,
            outcome: outcome.clone(),
        });
        let ran_for = self.now.since(started.unwrap_or(self.now));
        self.schedule_result(&ended, outcome.status, ran_for);
        self.emit(EventKind::CallFinished { call, outcome });
    }

    pub(super) fn take_exit(&mut self, call: String, outcome: Outcome) {
        let text = prompt!(
            "exited",
            call = call,
            status = outcome.status,
            text = abridge(&outcome.text(), EXIT_NOTICE_BYTES)
        );
        // Whoever cancelled it knows, so that alone is not worth a request.
        self.log(Record::Notice {
            text,
            wakes: outcome.status != Status::Cancelled,
            ends: Some(call.clone()),
        });
        self.emit(EventKind::CallExited { call, outcome });
    }

    /// A line for each running call.
    pub(super) fn describe_running(&self) -> String {
        let mut lines = Vec::new();
        for open in self.history.open.in_order() {
            if !open.is_wait {
                lines.push(self.describe_call(&open.call));
            }
        }
        lines.join("\n")
    }

    fn describe_call(&self, call: &Call) -> String {
        let progress = self.progress.get(&call.id);
        let started = progress.and_then(|progress| progress.started);
        let seconds = started.map_or(0, |started| self.now.since(started).as_secs());
        let last_line = progress.map_or("", |progress| &progress.last_line);
        let subject = call.subject(80);
        format!(
            "{} {} ({subject}), {seconds} s: {last_line}",
            call.id, call.tool
        )
    }
}
