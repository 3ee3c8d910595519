//! Answers the model's `wait` calls. They run nothing: each holds the next request back, and ends
//! with it.

use std::time::Duration;

use serde::Deserialize;
use tidecell_core::event::text::one_line;
use tidecell_core::event::{Call, EventKind, Outcome, Status, Time};
use tidecell_core::prompts::prompt;

use super::Coordinator;
use crate::record::Record;

#[derive(Default, Deserialize)]
struct Arguments {
    calls: Option<Ids>,
    /// Anthropic's own `wait` has it.
    timeout_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Ids {
    One(String),
    Many(Vec<String>),
}

impl Arguments {
    fn of(wait: &Call) -> Result<Self, String> {
        serde_json::from_str(&wait.arguments).map_err(|_| prompt!("wait-usage"))
    }

    fn calls(&self) -> &[String] {
        match &self.calls {
            None => &[],
            Some(Ids::One(id)) => std::slice::from_ref(id),
            Some(Ids::Many(ids)) => ids,
        }
    }
}

impl Coordinator {
    pub(super) fn start_wait(&mut self, wait: &Call) {
        self.emit(EventKind::started(wait));
        if let Err(problem) = self.check_wait(wait) {
            self.conclude(wait.id.clone(), Outcome::saying(Status::Error, problem));
        }
    }

    fn check_wait(&self, wait: &Call) -> Result<(), String> {
        let arguments = Arguments::of(wait)?;
        let is_unknown = |id: &&String| !self.history.call_ids.contains(*id);
        match arguments.calls().iter().find(is_unknown) {
            Some(id) => Err(prompt!("wait-unknown", call = one_line(id, 60))),
            None => Ok(()),
        }
    }

    fn wait_arguments(&self) -> impl Iterator<Item = Arguments> {
        let waits = self.history.open.waits().iter();
        waits.map(|open| Arguments::of(&open.call).unwrap_or_default())
    }

    /// Whether all that the model waits for has ended. A background call counts only if it is
    /// named, as a server never ends.
    pub(super) fn is_wait_over(&self) -> bool {
        let history = &self.history;
        let is_running =
            |id: &String| history.background.contains(id) || history.open.is_running(id);
        self.wait_arguments().all(|wait| match wait.calls() {
            [] => !history.open.has_running(),
            named => !named.iter().any(is_running),
        })
    }

    pub(super) fn wait_timeout(&self) -> Option<Time> {
        let timeout = |wait: Arguments| Duration::try_from_secs_f64(wait.timeout_seconds?).ok();
        let shortest = self.wait_arguments().filter_map(timeout).min()?;
        Some(self.responded_at + shortest)
    }

    pub(super) fn close_waits(&mut self) {
        for open in self.history.open.waits().to_vec() {
            let call = open.call.id;
            let outcome = Outcome::saying(Status::Ok, self.after_wait());
            self.log(Record::Result {
                call: call.clone(),
                started: None,
                outcome: outcome.clone(),
            });
            self.emit(EventKind::CallFinished { call, outcome });
        }
    }

    /// What is left to wait for.
    pub(super) fn after_wait(&self) -> String {
        let open_calls = self.history.open.in_order();
        let running = open_calls.iter().filter(|open| !open.is_wait);
        let mut calls: Vec<_> = running.map(|open| open.call.id.clone()).collect();
        let background = self.history.background.iter();
        calls.extend(background.map(|call| prompt!("wait-background", call = call)));
        if calls.is_empty() {
            prompt!("wait-over")
        } else {
            prompt!("wait-running", calls = calls.join(", "))
        }
    }
}
