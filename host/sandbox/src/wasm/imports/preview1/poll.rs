//! Clocks, and waiting.

use std::sync::LazyLock;
use std::time::{Duration, Instant, UNIX_EPOCH};

use wasmtime_wasi::p1::types::{
    Clockid, Errno, Error, Event, EventFdReadwrite, Eventrwflags, Eventtype, Subclockflags,
    Subscription, SubscriptionU,
};

use crate::wasm::state::GuestState;

/// In nanoseconds. A call has one thread, so its processor time is given as the time that passes.
pub(super) fn now(clock: Clockid) -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let elapsed = match clock {
        Clockid::Realtime => UNIX_EPOCH.elapsed().unwrap_or_default(),
        // Go takes a time of zero for a broken clock.
        _ => START.elapsed() + Duration::from_nanos(1),
    };
    elapsed.as_nanos() as u64
}

impl GuestState {
    /// Waits for the first of the subscriptions. Files and the standard streams are always ready.
    pub(super) async fn poll(&mut self, wanted: &[Subscription]) -> Result<Vec<Event>, Error> {
        let mut delays = Vec::new();
        for subscription in wanted {
            delays.push(self.delay_of(subscription));
        }
        let soonest = delays.iter().map(|(nanoseconds, _)| *nanoseconds).min();
        let soonest = soonest.ok_or(Errno::Inval)?;
        if soonest > 0 {
            let _pause = self.ticking.pause();
            tokio::time::sleep(Duration::from_nanos(soonest)).await;
        }
        delays.retain(|(nanoseconds, _)| *nanoseconds == soonest);
        Ok(delays.into_iter().map(|(_, event)| event).collect())
    }

    /// In how many nanoseconds its event comes.
    fn delay_of(&mut self, subscription: &Subscription) -> (u64, Event) {
        let (delay, type_, number) = match &subscription.u {
            SubscriptionU::Clock(timer) => {
                let is_absolute = timer
                    .flags
                    .contains(Subclockflags::SUBSCRIPTION_CLOCK_ABSTIME);
                let start = if is_absolute { now(timer.id) } else { 0 };
                (timer.timeout.saturating_sub(start), Eventtype::Clock, None)
            }
            SubscriptionU::FdRead(read) => (0, Eventtype::FdRead, Some(read.file_descriptor)),
            SubscriptionU::FdWrite(write) => (0, Eventtype::FdWrite, Some(write.file_descriptor)),
        };
        let is_open = number.is_none_or(|number| self.descriptors.get(number).is_ok());
        let event = Event {
            userdata: subscription.userdata,
            error: if is_open { Errno::Success } else { Errno::Badf },
            type_,
            fd_readwrite: EventFdReadwrite {
                nbytes: number.is_some().into(),
                flags: Eventrwflags::empty(),
            },
        };
        (delay, event)
    }
}
