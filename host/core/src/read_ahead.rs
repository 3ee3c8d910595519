//! Bounds how much input is held for work that is not done yet. Past that, the writer waits.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const BUDGET_BYTES: usize = 64 << 20;
/// About what a queued call takes beside its text. It leaves room for more calls than run at once
/// by default.
const OVERHEAD_BYTES: usize = 4 << 10;

pub struct ReadAhead(Arc<Semaphore>);

/// One message's part of the budget, given back on drop.
pub struct Reservation {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Default for ReadAhead {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET_BYTES)))
    }
}

impl ReadAhead {
    /// Waits for room. A message that is larger than the budget waits until it is alone.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let amount = (bytes + OVERHEAD_BYTES).min(BUDGET_BYTES) as u32;
        // It fails only on a closed semaphore.
        Reservation {
            _permit: self.0.clone().acquire_many_owned(amount).await.ok(),
        }
    }
}
