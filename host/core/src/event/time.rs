use std::ops::Add;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch. Within one process it never goes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(u64);

impl Time {
    /// The present.
    pub fn now() -> Self {
        static ORIGIN: LazyLock<(Instant, Duration)> = LazyLock::new(|| {
            (
                Instant::now(),
                SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            )
        });
        let (started, since_epoch) = *ORIGIN;
        Self::default() + (since_epoch + started.elapsed())
    }

    /// The present by the system's clock, which also runs while the machine sleeps. Files and
    /// tokens go by that.
    pub fn of_system() -> Self {
        Self::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    /// Milliseconds since the Unix epoch.
    pub fn as_millis(self) -> u64 {
        self.0
    }

    /// The day in UTC, as in `2027-01-31`.
    pub fn date(self) -> String {
        self.to_string().chars().take("YYYY-MM-DD".len()).collect()
    }

    /// How long after `earlier` this is, or zero.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let millis = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(millis))
    }
}

/// RFC 3339, in UTC.
impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        /// The end of the year 9999, after which RFC 3339 has no spelling.
        const LAST_MILLIS: u64 = 253_402_300_799_999;

        let time = std::time::UNIX_EPOCH + Duration::from_millis(self.0.min(LAST_MILLIS));
        humantime::format_rfc3339_millis(time).fmt(f)
    }
}
