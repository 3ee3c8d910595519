//! Decides when the model is asked next: only once there is something that it can act on.

use std::time::Duration;

use tidecell_core::event::{Effect, Status, Time};
use tidecell_core::prompts::prompt;

use super::Coordinator;
use crate::open_calls::OpenCall;
use crate::wake::{self, MAX_WAIT, MIN_WAIT};

/// How long the model is left waiting on calls before it is told how they are doing.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(10 * 60);
/// A read or an edit that takes longer than this is stuck, and gets a placeholder after all.
pub(crate) const QUICK_CALL_LIMIT: Duration = Duration::from_secs(60);
const QUICK_CALL_LIMIT_AFTER_FAILURE: Duration = Duration::from_secs(10);

impl Coordinator {
    /// When the model should next be asked, as things stand.
    pub(super) fn next_request(&self) -> Option<Time> {
        let history = &self.history;
        if !history.open.has_running() && self.is_wait_over() {
            return (history.has_news() || !history.open.is_empty()).then_some(self.now);
        }
        if self.setup.blocking && history.open.has_running() {
            return None;
        }
        if history.unanswered || history.has_user_message {
            return Some(self.now);
        }
        let due = match self.news_due() {
            Some(due) => Some(due.max(self.fresh_calls_due())),
            None if self.asking.is_empty() => Some(self.responded_at + HEARTBEAT),
            None => None,
        };
        due.into_iter().chain(self.wait_timeout()).min()
    }

    /// When the news so far is worth a request, if it is.
    fn news_due(&self) -> Option<Time> {
        if self.history.has_other_news_than_results {
            Some(self.now)
        } else if self.history.open.waits().is_empty() {
            self.wake.due()
        } else if self.is_wait_over() {
            Some(self.now)
        } else {
            self.wake.failure_due()
        }
    }

    /// Calls that have only just started may be quick, and would then need no placeholder.
    fn fresh_calls_due(&self) -> Time {
        let has_fresh = self.history.open.has_running_from(self.history.turn);
        let has_quick = self.quick_calls.iter().any(|id| !self.asking.contains(id));
        let has_failure = self.wake.failure_due().is_some();
        let wait = match (has_fresh, has_quick, has_failure) {
            (false, ..) => Duration::ZERO,
            (_, true, true) => QUICK_CALL_LIMIT_AFTER_FAILURE,
            (_, true, false) => QUICK_CALL_LIMIT,
            (_, false, true) => MIN_WAIT,
            (_, false, false) => self.latency.patience(),
        };
        self.responded_at + wait
    }

    /// The effect of a call that is one of Tidecell's own reads or edits.
    pub(super) fn quick_effect(&self, open: &OpenCall) -> Option<Effect> {
        let tool = open.call.tool.to_lowercase();
        self.setup.quick_tools.get(&tool).copied()
    }

    /// Sets the time by which the model hears of a call's result.
    pub(super) fn schedule_result(&mut self, ended: &OpenCall, status: Status, ran_for: Duration) {
        let has_failed = !matches!(status, Status::Ok | Status::Cancelled);
        if has_failed {
            self.wake.note_failure(self.now);
        }
        if !self.history.open.has_running_from(ended.turn) {
            return self.wake.release(self.now);
        }
        let wait = match self.quick_effect(ended) {
            _ if has_failed => return,
            _ if status == Status::Cancelled => MIN_WAIT,
            // The model has taken it for granted, and asked for what comes next.
            Some(Effect::Edits) => return,
            // It checks that edit, and so do the others: a pass tells the model only to wait.
            None if self.last_edit_turn == Some(ended.turn) => MAX_WAIT,
            _ => wake::window(ran_for, self.history.tokens).max(self.latency.patience()),
        };
        self.wake.hold(self.now, wait);
    }

    /// Lists the running calls, if the model is woken only because they take so long.
    pub(super) fn heartbeat_if_due(&mut self) {
        let is_due = self.now >= self.responded_at + HEARTBEAT
            && self.news_due().is_none()
            && !self.history.unanswered
            && self.history.open.has_running();
        if is_due {
            self.wake_with(prompt!("heartbeat", calls = self.describe_running()));
        }
    }
}
