//! The time that a call has used. Its waits in queues do not count, nor does the time that the user
//! takes to answer.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidecell_core::clock::Stopwatch;
use tidecell_core::limit::seconds;
use tidecell_core::sync::lock;
use tokio::sync::Notify;

#[derive(Default)]
pub struct CallClock {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// Runs from when the call leaves its last queue.
    stopwatch: Option<Stopwatch>,
    /// Several of its nested calls may ask at once.
    pauses: usize,
    /// The stopwatch's reading when the first of those began.
    paused_at: Duration,
    paused_for: Duration,
    own_timeout: Option<f64>,
}

/// Which time has run out.
pub(crate) enum Timeout {
    Limit,
    /// What the call asked for itself, in seconds.
    Own(f64),
}

struct Deadline {
    stopwatch: Stopwatch,
    /// What the stopwatch will show when the time is up.
    reading: Duration,
    timeout: Timeout,
}

/// Keeps a clock stopped until it is dropped.
pub struct Pause(Arc<CallClock>);

impl CallClock {
    /// Starts the call's time, unless it runs already.
    pub fn start(&self) {
        self.change(|state| {
            state.stopwatch.get_or_insert_with(Stopwatch::start);
        });
    }

    /// It counts only if it is shorter than the limit.
    pub fn set_timeout(&self, seconds: f64) {
        self.change(|state| state.own_timeout = Some(seconds.max(0.0)));
    }

    pub fn pause(self: &Arc<Self>) -> Pause {
        self.change(|state| {
            if state.pauses == 0 {
                state.paused_at = state.reading();
            }
            state.pauses += 1;
        });
        Pause(self.clone())
    }

    /// Waits until the call has used `limit` seconds, or its own timeout.
    pub(crate) async fn timed_out(&self, limit: f64) -> Timeout {
        loop {
            let deadline = lock(&self.state).deadline(limit);
            let Some(deadline) = deadline else {
                self.changed.notified().await;
                continue;
            };
            tokio::select! {
                biased;
                () = self.changed.notified() => {}
                () = deadline.stopwatch.until(deadline.reading) => return deadline.timeout,
            }
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_one();
    }
}

impl State {
    fn reading(&self) -> Duration {
        self.stopwatch
            .as_ref()
            .map_or(Duration::ZERO, Stopwatch::elapsed)
    }

    /// `None` while the clock stands still.
    fn deadline(&self, limit: f64) -> Option<Deadline> {
        if self.pauses > 0 {
            return None;
        }
        let stopwatch = self.stopwatch.clone()?;
        let (allowed, timeout) = match self.own_timeout {
            Some(asked) if asked < limit => (asked, Timeout::Own(asked)),
            _ => (limit, Timeout::Limit),
        };
        Some(Deadline {
            stopwatch,
            reading: seconds(allowed).saturating_add(self.paused_for),
            timeout,
        })
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.change(|state| {
            state.pauses -= 1;
            if state.pauses == 0 {
                state.paused_for += state.reading().saturating_sub(state.paused_at);
            }
        });
    }
}
