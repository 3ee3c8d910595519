//! When news should reach the model. Every request costs the whole context again, so results that
//! end close together share one.

use std::time::Duration;

use tidecell_core::event::Time;

/// Long enough for the quick calls of one response to end together.
pub(super) const MIN_WAIT: Duration = Duration::from_millis(500);
/// The longest that a result is held back.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(30);
/// Calls issued together tend to take similar times, so the wait is a share of the call's own. That
/// grows with the context, as what a request costs does, and is largest from `LARGE_CONTEXT` tokens
/// on.
const LEAST_SHARE: f64 = 0.15;
const MOST_SHARE: f64 = 0.75;
const LARGE_CONTEXT: f64 = 50_000.0;

#[derive(Default)]
pub(super) struct Wake {
    until: Time,
    /// The latest that `until` may slide to.
    limit: Option<Time>,
}

impl Wake {
    /// A call ended while others of its response still run.
    pub fn hold(&mut self, now: Time, ran_for: Duration, failed: bool, context_tokens: u64) {
        let share =
            (MOST_SHARE * context_tokens as f64 / LARGE_CONTEXT).clamp(LEAST_SHARE, MOST_SHARE);
        let longest = if failed { MIN_WAIT } else { MAX_WAIT };
        let limit = self.limit.unwrap_or(now + MAX_WAIT).min(now + longest);
        let wait = ran_for.mul_f64(share).max(MIN_WAIT);
        self.limit = Some(limit);
        self.until = self.until.max(now + wait).min(limit);
    }

    /// The last call of a response ended: the model can now act on all of them.
    pub fn release(&mut self, now: Time) {
        self.until = now;
        self.limit = Some(now);
    }

    pub fn due(&self) -> Time {
        self.until
    }
}
