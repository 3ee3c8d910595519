//! What all sandboxes of a process share: wasmtime's engines, the guests' threads, and the clock
//! that makes guests take turns.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::Semaphore;
use wasmtime::component::Linker;
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use super::cell::{self, State};

/// Enough for everyday use. Each slot adds to start-up, so the large pool is made only when these are taken.
const SMALL_POOL_SLOTS: u32 = 128;
const MAX_POOL_SLOTS: u32 = 16_000;
/// Linux limits a process's memory maps. A slot takes two for its stack, and four for its memory and guards.
const MAPS_PER_SLOT: u32 = 6;
/// For the host itself, the small pool and the on-demand instances.
const OTHER_MAPS: u32 = 5_000;
const ON_DEMAND_SLOTS: u32 = 256;
pub(super) const POOLED_TABLES_PER_SLOT: u32 = 4;
pub(super) const POOLED_TABLE_ELEMENTS: usize = 200_000;
/// How long a guest runs before its neighbours get a turn.
const TIME_SLICE: Duration = Duration::from_millis(1);

/// The clock runs on for a while after the last call, so that a series of quick calls need not wake it for each.
const LINGER_TICKS: u32 = 50;

/// Compiled code depends on these settings, and on nothing about the allocator.
pub(super) fn config() -> Config {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false)
        .native_unwind_info(false);
    // No supported language needs these, and each is more to attack.
    config.wasm_memory64(false).wasm_stack_switching(false).wasm_custom_page_sizes(false);
    config
}

/// Where an instance's memory comes from.
#[derive(Clone, Copy)]
pub(super) enum Allocator {
    SmallPool,
    LargePool,
    /// Twice as slow. It serves what fits no slot, and machines with no address space for a pool.
    OnDemand,
}

pub(super) struct Host {
    pub engine: Engine,
    pub linker: Linker<State>,
    /// A permit for each memory that can exist at once.
    pub slots: Semaphore,
}

impl Host {
    fn new(allocator: Allocator) -> Result<Self> {
        let mut config = config();
        let slots = match allocator {
            Allocator::SmallPool => SMALL_POOL_SLOTS,
            Allocator::LargePool => {
                let maps = std::fs::read_to_string("/proc/sys/vm/max_map_count")
                    .ok()
                    .and_then(|text| text.trim().parse().ok());
                (maps.unwrap_or(u32::MAX).saturating_sub(OTHER_MAPS) / MAPS_PER_SLOT)
                    .clamp(SMALL_POOL_SLOTS, MAX_POOL_SLOTS)
            }
            Allocator::OnDemand => ON_DEMAND_SLOTS,
        };
        if !matches!(allocator, Allocator::OnDemand) {
            config.allocation_strategy(pool(slots));
        }
        let engine = Engine::new(&config)?;
        Ok(Self { linker: cell::linker(&engine)?, engine, slots: Semaphore::new(slots as usize) })
    }
}

pub(super) struct Engines {
    pub runtime: tokio::runtime::Runtime,
    hosts: [OnceLock<Result<Host>>; 3],
    running: Arc<AtomicUsize>,
    ticker: Thread,
}

impl Engines {
    pub fn shared() -> Result<&'static Self> {
        static SHARED: LazyLock<Result<Engines>> = LazyLock::new(Engines::new);
        SHARED.as_ref().map_err(|error| anyhow!("cannot start the sandbox: {error:#}"))
    }

    fn new() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .thread_name("guest")
            // A spinning guest yields only once a millisecond, so timers and new calls are looked at every time.
            .global_queue_interval(2)
            .enable_all()
            .build()?;
        let running = Arc::new(AtomicUsize::new(0));
        let watched = running.clone();
        let ticker = std::thread::Builder::new().name("epoch".into()).spawn(move || tick(&watched))?;
        Ok(Self { runtime, hosts: Default::default(), running, ticker: ticker.thread().clone() })
    }

    pub fn host(&self, allocator: Allocator) -> Result<&Host> {
        self.hosts[allocator as usize]
            .get_or_init(|| Host::new(allocator))
            .as_ref()
            .map_err(|error| anyhow!("{error:#}"))
    }

    pub fn is_made(&self, allocator: Allocator) -> bool {
        self.hosts[allocator as usize].get().is_some()
    }

    /// Keeps the clock ticking until the guard is dropped.
    pub fn keep_ticking(&'static self) -> Ticking {
        self.start_ticking();
        Ticking(self)
    }

    fn start_ticking(&self) {
        if self.running.fetch_add(1, Ordering::SeqCst) == 0 {
            self.ticker.unpark();
        }
    }

    fn stop_ticking(&self) {
        self.running.fetch_sub(1, Ordering::SeqCst);
    }
}

pub(super) struct Ticking(&'static Engines);

impl Ticking {
    /// Lets the clock rest until the guard is dropped. The guest must not run meanwhile.
    pub fn pause(&mut self) -> Pause<'_> {
        self.0.stop_ticking();
        Pause(self.0)
    }
}

impl Drop for Ticking {
    fn drop(&mut self) {
        self.0.stop_ticking();
    }
}

pub(super) struct Pause<'a>(&'a Engines);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.0.start_ticking();
    }
}

fn tick(running: &AtomicUsize) {
    let Ok(engines) = Engines::shared() else { return };
    let mut idle_ticks = 0;
    loop {
        idle_ticks = if running.load(Ordering::SeqCst) == 0 { idle_ticks + 1 } else { 0 };
        if idle_ticks > LINGER_TICKS {
            std::thread::park();
            idle_ticks = 0;
        }
        std::thread::sleep(TIME_SLICE);
        let hosts = engines.hosts.iter().filter_map(OnceLock::get).flatten();
        hosts.for_each(|host| host.engine.increment_epoch());
    }
}

fn pool(slots: u32) -> PoolingAllocationConfig {
    /// Resetting this much by hand is cheaper than faulting it in again.
    const KEEP_RESIDENT: usize = 2 << 20;

    let mut pool = PoolingAllocationConfig::new();
    pool.total_memories(slots)
        .total_stacks(slots)
        .total_tables(slots * POOLED_TABLES_PER_SLOT)
        .total_core_instances(slots * super::memory::MAX_INSTANCES as u32)
        .total_component_instances(slots)
        .table_elements(POOLED_TABLE_ELEMENTS)
        .max_unused_warm_slots(16);
    // Without the scan for dirty pages, a reset would touch all that is kept. A large pool would keep too much.
    if slots == SMALL_POOL_SLOTS && PoolingAllocationConfig::is_pagemap_scan_available() {
        pool.pagemap_scan(Enabled::Auto).linear_memory_keep_resident(KEEP_RESIDENT).table_keep_resident(KEEP_RESIDENT);
    }
    pool
}
