//! Bounds guest memory: for each call, and for all together.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use tidecell_core::limit::{HostLimits, Limit, MIB, RAISE_HOST_LIMIT, machine_memory};
use tidecell_policy::Monitor;
use tokio::sync::{Notify, Semaphore};
use wasmtime::ResourceLimiter;

use super::config::{MAX_INSTANCES, POOLED_TABLE_ELEMENTS};

const MAX_MEMORIES: usize = 16;

pub(super) struct MemoryPool {
    total: u64,
    used: AtomicU64,
    /// The reservations that will be freed without another call's having to start.
    independent: AtomicU64,
    /// For calls, and for nested calls.
    queues: [Queue; 2],
}

struct Queue {
    /// Its one permit is that of the call that waits for memory.
    front: Semaphore,
    freed: Notify,
}

impl MemoryPool {
    pub fn new(limits: &HostLimits) -> Self {
        let total = limits
            .total_memory_mb
            .map_or(machine_memory() / 4 * 3, |mb| u64::from(mb.get()) * MIB);
        Self {
            total,
            used: AtomicU64::new(0),
            independent: AtomicU64::new(0),
            queues: [(); 2].map(|()| Queue {
                front: Semaphore::new(1),
                freed: Notify::new(),
            }),
        }
    }

    fn take(&self, bytes: u64, fits: impl Fn(u64) -> bool) -> bool {
        self.used
            .fetch_update(SeqCst, SeqCst, |used| fits(used).then_some(used + bytes))
            .is_ok()
    }

    /// Waits until a new instance fits, with an eighth left for running ones to grow into.
    ///
    /// A nested call has a queue of its own and may use half of that eighth, as its parent holds
    /// memory until it ends.
    pub async fn reserve(self: &Arc<Self>, bytes: u64, is_nested: bool) -> Reservation {
        let bytes = bytes.min(self.total);
        let fits = |used| {
            if is_nested {
                used + bytes <= self.total / 16 * 15 || self.independent.load(SeqCst) == 0
            } else {
                used + bytes <= self.total / 8 * 7 || used == 0
            }
        };
        let queue = &self.queues[usize::from(is_nested)];
        // A queue moves on only as fast as its tasks are scheduled, so none forms while there is
        // room.
        if queue.front.available_permits() == 0 || !self.take(bytes, fits) {
            let _first_in_queue = queue.front.acquire().await;
            while !self.take(bytes, fits) {
                queue.freed.notified().await;
            }
        }
        self.independent.fetch_add(1, SeqCst);
        Reservation {
            pool: self.clone(),
            bytes,
            is_independent: true,
        }
    }
}

pub(super) struct Reservation {
    pool: Arc<MemoryPool>,
    bytes: u64,
    is_independent: bool,
}

impl Reservation {
    /// From now on, no nested call waits for this memory to be freed.
    fn end_independence(&mut self) {
        if std::mem::take(&mut self.is_independent) {
            self.pool.independent.fetch_sub(1, SeqCst);
        }
        for queue in &self.pool.queues {
            queue.freed.notify_one();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.pool.used.fetch_sub(self.bytes, SeqCst);
        self.end_independence();
    }
}

/// Sums a call's memories and tables; wasmtime's own limiter looks at each alone.
pub(super) struct Limiter {
    monitor: Arc<Monitor>,
    reservation: Reservation,
    bytes: u64,
}

impl Limiter {
    pub fn new(monitor: Arc<Monitor>, reservation: Reservation) -> Self {
        Self {
            monitor,
            reservation,
            bytes: 0,
        }
    }

    /// Says that the call waits for others, which therefore must not wait for its memory.
    pub fn note_nested_call(&mut self) {
        self.reservation.end_independence();
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        let growth = desired.saturating_sub(current) as u64;
        self.monitor.meter.charge(Limit::MemoryMb, growth)?;
        self.bytes += growth;
        let pool = &self.reservation.pool;
        let more = self.bytes.saturating_sub(self.reservation.bytes);
        if !pool.take(more, |used| used + more <= pool.total) {
            let message = format!(
                "All calls together broke the limit total_memory_mb = {}. {RAISE_HOST_LIMIT}.",
                pool.total / MIB
            );
            return Err(self.monitor.meter.stop(message).into());
        }
        self.reservation.bytes += more;
        Ok(true)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        // The pool's own capacity shows up as a maximum too, and that one should name the limit.
        if maximum.is_some_and(|maximum| desired > maximum && maximum != POOLED_TABLE_ELEMENTS) {
            return Ok(false);
        }
        self.monitor
            .meter
            .charge(Limit::TableElements, desired.saturating_sub(current) as u64)?;
        Ok(true)
    }

    fn instances(&self) -> usize {
        MAX_INSTANCES
    }

    fn tables(&self) -> usize {
        MAX_INSTANCES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}
