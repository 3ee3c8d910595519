//! Queues calls until the machine has room for them, so that none fails for lack of it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Mutex, OnceCell, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use wasmtime::component::InstancePre;

use super::cell::State;
use super::engine::{Allocator, Engines, POOLED_TABLE_ELEMENTS};
use super::limits::HostLimits;
use super::memory::{MemoryPool, Reservation};
use super::monitor::Stopped;
use super::{Access, Limit, Monitor, Program};

/// Descriptors left to the host: logs, compiled code, connections to the model.
const HOST_DESCRIPTORS: u64 = 64;
/// Files that a call can always open. For more, it waits for spare descriptors.
pub(super) const RESERVED_FILES: u32 = 2;
/// A command's pipes, its lifeline, its proxy and its process handle.
pub(super) const COMMAND_DESCRIPTORS: u32 = 8;

/// A burst of quick calls frees its slots in about the time that making the large pool would take.
const PATIENCE: Duration = Duration::from_millis(100);

pub(super) struct Admission {
    calls: Arc<Semaphore>,
    commands: Arc<Semaphore>,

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
pub(super) struct Share {
    _permits: Vec<OwnedSemaphorePermit>,
    _slots: SemaphorePermit<'static>,
    pub linked: InstancePre<State>,
}

impl Admission {
    pub fn new(limits: &HostLimits) -> Self {
        let semaphore = |permits: u64| Arc::new(Semaphore::new(permits.min(u32::MAX.into()) as usize));
        let half_of_descriptors = (raise_descriptor_limit().saturating_sub(HOST_DESCRIPTORS) / 2).max(16);
        Self {
            calls: semaphore(limits.concurrency.get().into()),
            commands: semaphore(limits.commands.get().into()),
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
        engines: &'static Engines,
    ) -> Result<(Share, Reservation)> {
        let files = if access.places.is_empty() { 0 } else { RESERVED_FILES };

        let wanted = [
            (&self.commands, may_spawn.into()),
            (&self.reserved, files + if may_spawn { COMMAND_DESCRIPTORS } else { 0 }),
            (&self.calls, 1),
        ];
        let mut permits = Vec::with_capacity(wanted.len());
        for (semaphore, count) in wanted {
            permits.push(semaphore.clone().acquire_many_owned(count).await?);
        }
        let memory = self.memory.reserve(program.initial_memory.min(access.limits.amount(Limit::MemoryMb))).await;
        let (slots, linked) = take_slots(engines, program, access).await?;
        Ok((Share { _permits: permits, _slots: slots, linked }, memory))
    }
}

async fn take_slots(
    engines: &'static Engines,
    program: &Program,
    access: &Access,
) -> Result<(SemaphorePermit<'static>, InstancePre<State>)> {
    let fits = |pool| {
        access.limits.amount(Limit::TableElements) <= POOLED_TABLE_ELEMENTS as u64
            && program.linked(engines, pool).is_ok()
    };
    let mut allocator = Allocator::OnDemand;
    if fits(Allocator::SmallPool) {
        let small = &engines.host(Allocator::SmallPool)?.slots;
        let slots = match small.try_acquire_many(program.slots) {
            Err(_) if !engines.is_made(Allocator::LargePool) => {
                tokio::time::timeout(PATIENCE, small.acquire_many(program.slots)).await.ok().transpose()?
            }
            slots => slots.ok(),
        };
        if let Some(slots) = slots {
            return Ok((slots, program.linked(engines, Allocator::SmallPool)?.clone()));
        }
        allocator = if fits(Allocator::LargePool) { Allocator::LargePool } else { Allocator::SmallPool };
    }
    Ok((engines.host(allocator)?.slots.acquire_many(program.slots).await?, program.linked(engines, allocator)?.clone()))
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
