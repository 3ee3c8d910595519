//! How long to keep trying a provider.

use std::time::Duration;

const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// About eight seconds: a server that has never answered is more likely mistyped than busy.
const RETRIES_AT_START: u32 = 5;
/// About five minutes, so that a long run outlasts a short outage.
const RETRIES: u32 = 16;
/// A server that asks for more patience than this has in effect said no.
pub(super) const MAX_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);
/// No plan's limit lasts longer.
pub(super) const MAX_LIMIT_WAIT: Duration = Duration::from_secs(31 * 24 * 60 * 60);

/// The wait after `failures` failures in a row, or `None` to give up. `noise` spreads clients
/// apart.
pub(super) fn delay(
    failures: u32,
    has_answered: bool,
    retry_after: Option<Duration>,
    noise: u64,
) -> Option<Duration> {
    let retries = if has_answered {
        RETRIES
    } else {
        RETRIES_AT_START
    };
    if failures > retries {
        return None;
    }
    let backoff = (FIRST_DELAY * (1 << (failures - 1))).min(MAX_DELAY);
    let jitter = 1.0 + (noise % 16) as f64 / 64.0;
    let delay = retry_after.unwrap_or(backoff.mul_f64(jitter));
    (delay <= MAX_RETRY_AFTER).then_some(delay)
}
