//! Shares out the process's file descriptors, so that calls wait for them rather than fail.

use std::sync::{Arc, LazyLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tidecell_policy::{Monitor, Stopped};
use tokio::sync::{Mutex, MutexGuard, OnceCell, Semaphore, SemaphorePermit};

/// Descriptors left to the host: logs, compiled code, connections to the model.
const HOST_DESCRIPTORS: u32 = 64;
/// Files that a call can always open. For more, it waits for spare descriptors.
const RESERVED_FILES: u32 = 2;
/// A command's pipes, its two sockets to the supervisor, its seven sockets in its network and its
/// process handle, while it starts.
pub(super) const COMMAND_DESCRIPTORS: u32 = 16;
/// Those that stay open once it runs.
const RUNNING_COMMAND_DESCRIPTORS: u32 = 12;

pub(crate) type Descriptors = SemaphorePermit<'static>;

static POOLS: LazyLock<Pools> = LazyLock::new(Pools::new);

/// Each kind of use has its own, so that none can starve another.
struct Pools {
    files: Semaphore,
    commands: Semaphore,
    /// How many background commands `commands` can bear, with room left for others.
    background: Semaphore,
    spare: Semaphore,
    /// Calls that each hold some and want more would wait for ever, so one at a time may draw on
    /// these.
    last_resort: Semaphore,
    last_resort_turn: Mutex<()>,
}

impl Pools {
    fn new() -> Self {
        let eighth = (raise_descriptor_limit().saturating_sub(HOST_DESCRIPTORS) / 8).max(7);
        let one_command = RESERVED_FILES + COMMAND_DESCRIPTORS;
        let commands = 3 * eighth;
        let background =
            (commands * 3 / 4).min(commands - one_command) / RUNNING_COMMAND_DESCRIPTORS;
        let semaphore = |permits: u32| Semaphore::new(permits as usize);
        Self {
            files: semaphore(eighth),
            commands: semaphore(commands),
            background: semaphore(background),
            spare: semaphore(eighth),
            last_resort: semaphore(3 * eighth),
            last_resort_turn: Mutex::new(()),
        }
    }
}

/// Every plugin has a private folder, and few use it. If that counted, far fewer calls could run at
/// once.
pub(crate) fn reserved_files(monitor: &Monitor) -> u32 {
    if monitor.may_spawn() || (monitor.scope.uses_files && monitor.policy.may_read()) {
        RESERVED_FILES
    } else {
        0
    }
}

/// The descriptors that a call is sure to have. They are given back on drop.
pub(crate) struct ReservedDescriptors {
    descriptors: Descriptors,
    background: Option<Descriptors>,
}

impl ReservedDescriptors {
    /// Waits until there are enough for what the call may do.
    pub async fn take(monitor: &Monitor) -> anyhow::Result<Self> {
        let (pool, count) = if monitor.may_spawn() {
            (&POOLS.commands, RESERVED_FILES + COMMAND_DESCRIPTORS)
        } else {
            (&POOLS.files, reserved_files(monitor))
        };
        Ok(Self {
            descriptors: pool.acquire_many(count).await?,
            background: None,
        })
    }

    /// Keeps only what a running command holds. It fails rather than leave later commands to wait
    /// for ever.
    pub fn move_to_background(&mut self, monitor: &Monitor) -> Result<(), Stopped> {
        const TOO_MANY: &str = "There are as many background commands as open files allow. Cancel \
                                one, or raise `ulimit -n`.";

        if self.background.is_none() {
            let Ok(permit) = POOLS.background.try_acquire() else {
                return Err(monitor.meter.stop(TOO_MANY.into()));
            };
            self.background = Some(permit);
            let unused = self
                .descriptors
                .num_permits()
                .saturating_sub(RUNNING_COMMAND_DESCRIPTORS as usize);
            drop(self.descriptors.split(unused));
        }
        Ok(())
    }
}

/// One call's way to descriptors beyond those that it reserved.
#[derive(Clone)]
pub struct SpareDescriptors {
    turn: Arc<OnceCell<MutexGuard<'static, ()>>>,
    monitor: Arc<Monitor>,
}

impl SpareDescriptors {
    pub fn new(monitor: Arc<Monitor>) -> Self {
        Self {
            turn: Arc::default(),
            monitor,
        }
    }

    pub async fn take(&self, count: u32) -> Result<Descriptors, Stopped> {
        const TOO_FEW: &str =
            "The call needs more open files than the system allows. Raise `ulimit -n`.";

        let turn = self.turn.get_or_init(|| POOLS.last_resort_turn.lock());
        let taken = tokio::select! {
            biased;
            permit = POOLS.spare.acquire_many(count) => permit.ok(),
            _ = turn => POOLS.last_resort.try_acquire_many(count).ok(),
        };
        taken.ok_or_else(|| self.monitor.meter.stop(TOO_FEW.into()))
    }
}

/// Raises the soft limit as far as it goes, and gives the result.
fn raise_descriptor_limit() -> u32 {
    /// Programs that close every possible descriptor crawl under a larger limit, and commands
    /// inherit it.
    const ENOUGH: u64 = 65_536;

    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.unwrap_or(ENOUGH);
    let wanted = maximum.unwrap_or(ENOUGH).min(ENOUGH);
    let new_limit = Rlimit {
        current: Some(wanted),
        maximum,
    };
    let raised = wanted > current && setrlimit(Resource::Nofile, new_limit).is_ok();
    let limit = if raised { wanted } else { current };
    limit.min(1 << 24) as u32
}
