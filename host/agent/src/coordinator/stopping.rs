//! Has the user's `stop` hooks look at the work before the model may stop.

use tidecell_core::event::{Mode, StopReason};
use tidecell_core::prompts::prompt;

use super::{Action, Coordinator, Phase, StopCheck};

/// How often the hooks may send the model back to work, for each message of the user's.
const MAX_REFUSALS: u32 = 5;

impl Coordinator {
    /// Whether it still waits for the answer to [`Action::CheckStop`].
    pub fn is_checking_stop(&self) -> bool {
        self.stop_check == StopCheck::Running && self.phase == Phase::Working
    }

    pub(super) fn require_stop_check(&mut self) {
        let is_checked = self.setup.has_stop_hooks && self.history.mode != Mode::Plan;
        self.stop_check = if is_checked {
            StopCheck::Due
        } else {
            StopCheck::Done
        };
    }

    pub(super) fn check_stop(&mut self) {
        if self.stop_check == StopCheck::Due {
            self.actions.push(Action::CheckStop);
        }
        self.stop_check = StopCheck::Running;
    }

    pub(super) fn take_stop_check(&mut self, failure: Option<String>) {
        if !self.is_checking_stop() {
            return;
        }
        self.stop_check = StopCheck::Done;
        let Some(text) = failure else { return };
        self.stop_refusals += 1;
        if self.stop_refusals > MAX_REFUSALS {
            let message = format!("a stop hook still fails after {MAX_REFUSALS} more tries");
            return self.stop(StopReason::StopHook, message);
        }
        self.misfits = 0;
        self.wake_with(prompt!("stop-hook", text = text));
    }
}
