//! Queues calls until the machine has room for them, so that none fails for lack of it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tidecell_core::limit::{HostLimits, Limit, Limits};
use tidecell_policy::Monitor;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::compiled::{Compiled, Linked};
use super::config::{Allocator, POOLED_TABLE_ELEMENTS};
use super::engine::Engines;
use super::memory::{MemoryPool, Reservation};
use super::permits::Permits;
use crate::capability::descriptors::ReservedDescriptors;

/// A burst of quick calls frees its slots in about the time that making the large pool would take.
const SMALL_POOL_WAIT: Duration = Duration::from_millis(100);

pub(super) struct Admission {
    calls: Arc<Semaphore>,
    commands: Arc<Semaphore>,
    memory: Arc<MemoryPool>,
}

/// Room for one instance in an engine, and its code as linked for that engine.
pub(super) struct Slot {
    _permit: SemaphorePermit<'static>,
    pub linked: Linked,
}

impl Admission {
    pub fn new(limits: &HostLimits) -> Self {
        Self {
            calls: Arc::new(Semaphore::new(limits.concurrency.get() as usize)),
            commands: Arc::new(Semaphore::new(limits.commands.get() as usize)),
            memory: Arc::new(MemoryPool::new(limits)),
        }
    }

    pub async fn admit(
        &self,
        engines: &'static Engines,
        compiled: &Compiled,
        monitor: &Monitor,
    ) -> Result<(Permits, Reservation, Slot)> {
        // What only commands need comes first, so that a queue of them holds nothing that other
        // calls want.
        let mut foreground = Vec::with_capacity(2);
        if monitor.may_spawn() {
            foreground.push(self.commands.clone().acquire_owned().await?);
        }
        let descriptors = ReservedDescriptors::take(monitor).await?;
        foreground.push(self.calls.clone().acquire_owned().await?);

        let limits = &monitor.scope.limits;
        let bytes = compiled.initial_memory.min(limits.amount(Limit::MemoryMb));
        let memory = self
            .memory
            .reserve(bytes, monitor.observer.is_nested())
            .await;
        let slot = take_slot(engines, compiled, limits).await?;
        Ok((
            Permits {
                foreground,
                descriptors,
            },
            memory,
            slot,
        ))
    }
}

async fn take_slot(
    engines: &'static Engines,
    compiled: &Compiled,
    limits: &Limits,
) -> Result<Slot> {
    let take = async |allocator| {
        let engine = engines.get(allocator)?;
        let permit = engine
            .slots
            .acquire_many(compiled.slots.min(engine.total_slots))
            .await?;
        anyhow::Ok(Slot {
            _permit: permit,
            linked: compiled.linked(engines, allocator)?.clone(),
        })
    };
    if compiled.is_extended {
        return take(Allocator::Extended).await;
    }
    let has_small_tables = limits.amount(Limit::TableElements) <= POOLED_TABLE_ELEMENTS as u64;
    if !has_small_tables || compiled.linked(engines, Allocator::SmallPool).is_err() {
        return take(Allocator::OnDemand).await;
    }

    let small = &engines.get(Allocator::SmallPool)?.slots;
    let mut permit = small.try_acquire_many(compiled.slots).ok();
    if permit.is_none() && !engines.is_made(Allocator::LargePool) {
        permit = tokio::time::timeout(SMALL_POOL_WAIT, small.acquire_many(compiled.slots))
            .await
            .ok()
            .transpose()?;
    }
    match permit {
        Some(permit) => Ok(Slot {
            _permit: permit,
            linked: compiled.linked(engines, Allocator::SmallPool)?.clone(),
        }),
        None if compiled.linked(engines, Allocator::LargePool).is_ok() => {
            take(Allocator::LargePool).await
        }
        None => take(Allocator::SmallPool).await,
    }
}
