//! Queues calls until the machine has room for them, so that none fails for lack of it.

use std::sync::Arc;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Mutex, OnceCell, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

use super::engine::{POOLED_SLOTS, POOLED_TABLES_PER_SLOT};
use super::limits::HostLimits;
use super::memory::{MAX_MEMORIES, MemoryPool, Reservation};
use super::monitor::Stopped;
use super::{Access, Monitor, Program};

/// Descriptors left to the host: logs, compiled code, connections to the model.
const HOST_DESCRIPTORS: u64 = 64;
/// Files that a call can always open. For more, it waits for spare descriptors.
pub(super) const RESERVED_FILES: u32 = 2;
/// A command's pipes, its lifeline, its proxy and its process handle.
pub(super) const COMMAND_DESCRIPTORS: u32 = 8;
/// Measured: two for the stack, and four for a memory with its guards.
const MAPS_PER_CALL: u64 = 6;
const HOST_MAPS: u64 = 4_000;

/// The engine is shared by the whole process, and so are its slots.
static SLOTS: Semaphore = Semaphore::const_new(POOLED_SLOTS as usize);

pub(super) struct Admission {
    calls: Arc<Semaphore>,
    commands: Arc<Semaphore>,
    maps: Arc<Semaphore>,
    reserved: Arc<Semaphore>,
    spare: Arc<SparePool>,
    memory: Arc<MemoryPool>,
}

/// Descriptors for what calls open beyond their reservations.
struct SparePool {
    shared: Arc<Semaphore>,
    /// Calls that each hold some and want more would wait for ever, so one at a time may draw on these.
    last_resort: Arc<Semaphore>,
    turn: Arc<Mutex<()>>,
}

/// One call's access to the spare descriptors.
#[derive(Clone)]
pub(super) struct Spare {
    pool: Arc<SparePool>,
    turn: Arc<OnceCell<OwnedMutexGuard<()>>>,
    monitor: Arc<Monitor>,
}

impl Spare {
    pub async fn take(&self, count: u32) -> Result<OwnedSemaphorePermit, Stopped> {
        let SparePool { shared, last_resort, turn } = &*self.pool;
        let taken = tokio::select! {
            biased;
            permit = shared.clone().acquire_many_owned(count) => permit.ok(),
            _ = self.turn.get_or_init(|| turn.clone().lock_owned()) => last_resort.clone().try_acquire_many_owned(count).ok(),
        };
        taken.ok_or_else(|| {
            self.monitor.stop("The call needs more open files than the system allows. Raise `ulimit -n`.".into())
        })
    }
}

/// A call's share of the machine, given back on drop.
pub(super) struct Ticket {
    _permits: Vec<OwnedSemaphorePermit>,
    pub slot: Option<tokio::sync::SemaphorePermit<'static>>,
}

impl Admission {
    pub fn new(limits: &HostLimits) -> Self {
        let semaphore = |permits: u64| Arc::new(Semaphore::new(permits.min(u32::MAX.into()) as usize));
        let half_of_descriptors = (raise_descriptor_limit().saturating_sub(HOST_DESCRIPTORS) / 2).max(16);
        let max_maps =
            std::fs::read_to_string("/proc/sys/vm/max_map_count").ok().and_then(|text| text.trim().parse().ok());
        Self {
            calls: semaphore(limits.concurrency.get().into()),
            commands: semaphore(limits.commands.get().into()),
            maps: semaphore(
                (max_maps.unwrap_or(u64::MAX).saturating_sub(HOST_MAPS) / MAPS_PER_CALL).max(MAX_MEMORIES.into()),
            ),
            reserved: semaphore(half_of_descriptors),
            spare: Arc::new(SparePool {
                shared: semaphore(half_of_descriptors / 4),
                last_resort: semaphore(half_of_descriptors * 3 / 4),
                turn: Arc::default(),
            }),
            memory: Arc::new(MemoryPool::new(limits)),
        }
    }

    pub fn spare(&self, monitor: &Arc<Monitor>) -> Spare {
        Spare { pool: self.spare.clone(), turn: Arc::default(), monitor: monitor.clone() }
    }

    pub async fn admit(
        &self,
        program: &Program,
        access: &Access,
        may_spawn: bool,
        may_pool: bool,
    ) -> Result<(Ticket, Reservation)> {
        let files = if access.places.is_empty() { 0 } else { RESERVED_FILES };
        let memories = program.memories.clamp(1, MAX_MEMORIES);
        let wanted = [
            (&self.commands, may_spawn.into()),
            (&self.reserved, files + if may_spawn { COMMAND_DESCRIPTORS } else { 0 }),
            (&self.calls, 1),
            (&self.maps, memories),
        ];
        let mut permits = Vec::with_capacity(wanted.len());
        for (semaphore, count) in wanted {
            permits.push(semaphore.clone().acquire_many_owned(count).await?);
        }
        let memory =
            self.memory.reserve(program.initial_memory.min(access.limits.amount(super::Limit::MemoryMb))).await;
        let slots = program.memories.max(program.tables.div_ceil(POOLED_TABLES_PER_SLOT)).max(1);
        let slot = may_pool.then(|| SLOTS.try_acquire_many(slots).ok()).flatten();
        Ok((Ticket { _permits: permits, slot }, memory))
    }
}

/// Raises the soft limit as far as it goes, and gives the result.
fn raise_descriptor_limit() -> u64 {
    /// Programs that close every possible descriptor crawl under a larger limit, and commands inherit it.
    const ENOUGH: u64 = 65_536;

    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let (current, wanted) = (current.unwrap_or(ENOUGH), maximum.unwrap_or(ENOUGH).min(ENOUGH));
    let raised = wanted > current && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
    if raised { wanted } else { current }
}
