//! When results should reach the model. Every request costs the whole context again, so those that
//! end close together share one.

use std::time::Duration;

use tidecell_core::event::Time;

/// Long enough for the quick calls of one response to end together.
pub(super) const MIN_WAIT: Duration = Duration::from_millis(500);
/// The longest that a result is held back.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(30);
const MAX_PATIENCE: Duration = Duration::from_secs(10);
/// Calls issued together tend to take similar times, so the wait is a share of the call's own. That
/// grows with the context, as what a request costs does, and is largest from `LARGE_CONTEXT` tokens
/// on.
const LEAST_SHARE: f64 = 0.15;
const MOST_SHARE: f64 = 0.75;
const LARGE_CONTEXT: f64 = 50_000.0;

/// The results since the last request.
#[derive(Default)]
pub(super) struct Wake {
    until: Option<Time>,
    /// The latest that `until` may slide to.
    limit: Option<Time>,
    failed_at: Option<Time>,
}

impl Wake {
    /// A result can wait this long for others.
    pub fn hold(&mut self, now: Time, wait: Duration) {
        let limit = *self.limit.get_or_insert(now + MAX_WAIT);
        self.until = self.until.max(Some(now + wait)).min(Some(limit));
    }

    /// The last call of a response ended: the model can now act on all of them.
    pub fn release(&mut self, now: Time) {
        self.until = Some(now);
        self.limit = Some(now);
    }

    pub fn note_failure(&mut self, now: Time) {
        self.failed_at.get_or_insert(now);
    }

    pub fn failure_due(&self) -> Option<Time> {
        self.failed_at.map(|failed_at| failed_at + MIN_WAIT)
    }

    pub fn due(&self) -> Option<Time> {
        self.until.into_iter().chain(self.failure_due()).min()
    }
}

/// How long the others are waited for after a call that ran this long.
pub(super) fn window(ran_for: Duration, context_tokens: u64) -> Duration {
    let share = MOST_SHARE * context_tokens as f64 / LARGE_CONTEXT;
    ran_for.mul_f64(share.clamp(LEAST_SHARE, MOST_SHARE))
}

/// How long the model takes to answer.
#[derive(Default)]
pub(super) struct Latency {
    total: Duration,
    responses: u32,
}

impl Latency {
    pub fn add(&mut self, took: Duration) {
        self.total += took;
        self.responses += 1;
    }

    /// The least that a success waits for other calls. A model that is woken too early loses a
    /// whole request, so half of that time is worth spending to avoid it.
    pub fn patience(&self) -> Duration {
        (self.total / self.responses.max(1) / 2).clamp(MIN_WAIT, MAX_PATIENCE)
    }
}
