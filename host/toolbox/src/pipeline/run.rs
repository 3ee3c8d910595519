//! The heart of the *run* stage, which a worker shares.

use anyhow::Result;
use tidecell_core::event::{Outcome, Status};
use tidecell_policy::Monitor;
use tokio_util::sync::CancellationToken;

use super::operation::{always_an_outcome, cancelled};

/// Runs `work` until it ends, breaks a limit or `running` is cancelled. It then cancels that token
/// itself, and waits for the call's tasks.
pub async fn run_within_limits(
    monitor: &Monitor,
    running: &CancellationToken,
    work: impl Future<Output = Result<Outcome>>,
) -> Outcome {
    let outcome = tokio::select! {
        biased;
        () = running.cancelled() => stopped(monitor),
        // Before the deadline, so that a quick call never sets a timer.
        returned = always_an_outcome(work) => monitor.meter.check_result(returned),
        expired = monitor.expired() => expired,
    };
    running.cancel();
    monitor.wind_down().await;
    outcome
}

fn stopped(monitor: &Monitor) -> Outcome {
    if monitor.is_left_running() {
        Outcome::saying(Status::Ok, "[left running]")
    } else {
        cancelled()
    }
}
