//! The coordinator's dealings with calls: their start, results and recovery.

use std::time::Duration;

use tidecell_core::event::text::abridge;
use tidecell_core::event::{EventKind, Outcome, Status};
use tidecell_core::prompts::prompt;

use super::protocol::cannot_cancel;
use super::{Action, Coordinator};
use crate::history::OpenCall;
use crate::record::Record;

/// How much of its output a background call's exit notice quotes.
const EXIT_NOTICE_BYTES: usize = 2_000;

impl Coordinator {
    pub(super) fn start(&mut self, calls: Vec<OpenCall>) {
        let (waits, calls): (Vec<_>, Vec<_>) = calls.into_iter().partition(|open| open.is_wait);
        let timeout = |wait: &OpenCall| {
            Duration::try_from_secs_f64(wait.call.arguments_object()["timeout_seconds"].as_f64()?)
                .ok()
        };
        self.wait_until = waits
            .iter()
            .filter_map(timeout)
            .min()
            .map(|timeout| self.now + timeout);
        if !calls.is_empty() {
            self.actions.push(Action::Start(
                calls.into_iter().map(|open| open.call).collect(),
            ));
        }
    }

    /// Closes what an earlier process left open. Only a call that cannot have had an effect runs
    /// again.
    pub(super) fn recover(&mut self) {
        let (again, lost): (Vec<_>, Vec<_>) =
            self.history.open_in_order().into_iter().partition(|open| {
                open.is_wait
                    || [&self.history.prefix, &self.setup.prefix]
                        .iter()
                        .all(|prefix| prefix.only_reads(&open.call.tool))
            });
        for open in lost {
            let mut outcome = Outcome::saying(Status::Interrupted, prompt!("interrupted"));
            for (_, work) in self
                .setup
                .lost_work
                .iter()
                .filter(|(call, _)| *call == open.call.id)
            {
                outcome.note(work);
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
        self.start(again);
    }

    pub(super) fn cancel(&mut self, call: String) {
        if self
            .history
            .open
            .get(&call)
            .is_some_and(|open| !open.is_wait)
            || self.history.background.contains(&call)
        {
            self.actions.push(Action::Cancel(call));
        } else if !self.history.open_subagents.is_empty() {
            self.actions.push(Action::CancelNested(call));
        } else {
            self.emit(EventKind::warning(cannot_cancel(&call)));
        }
    }

    pub(super) fn conclude(&mut self, call: String, outcome: Outcome) {
        self.asking.remove(&call);
        let Some(turn) = self.history.open.get(&call).map(|open| open.turn) else {
            return;
        };
        let started = self.live.remove(&call).and_then(|live| live.started);
        self.log(Record::Result {
            call: call.clone(),
            started,
            outcome: outcome.clone(),
        });
        if self.history.running().any(|open| open.turn == turn) {
            let ran_for = self.now.since(started.unwrap_or(self.now));
            self.wake.hold(
                self.now,
                ran_for,
                outcome.status != Status::Ok,
                self.history.tokens,
            );
        } else {
            self.wake.release(self.now);
        }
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

    pub(super) fn close_waits(&mut self) {
        self.wait_until = None;
        for open in self
            .history
            .open_in_order()
            .into_iter()
            .filter(|open| open.is_wait)
        {
            let outcome = Outcome::saying(Status::Ok, prompt!("wait-over"));
            self.log(Record::Result {
                call: open.call.id,
                started: None,
                outcome,
            });
        }
    }

    /// A line for each running call.
    pub(super) fn describe_running(&self) -> String {
        let describe = |OpenCall { call, .. }: OpenCall| {
            let live = self.live.get(&call.id);
            let seconds = live
                .and_then(|live| live.started)
                .map_or(0, |started| self.now.since(started).as_secs());
            let last_line = live.map_or("", |live| &live.last_line);
            format!(
                "{} {} ({}), {seconds} s: {last_line}",
                call.id,
                call.tool,
                call.subject(80)
            )
        };
        let lines: Vec<_> = self
            .history
            .open_in_order()
            .into_iter()
            .filter(|open| !open.is_wait)
            .map(describe)
            .collect();
        lines.join("\n")
    }
}
