//! What all sandboxes of a process share: wasmtime's engines, the guests' threads, and the clock
//! that makes guests take turns.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use wasmtime::component::Linker;
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use super::cell::{self, State};

/// A slot halves the cost of an instance, but each adds to start-up. Calls beyond them get their own memory.
pub(super) const POOLED_SLOTS: u32 = 128;
pub(super) const POOLED_TABLES_PER_SLOT: u32 = 4;
pub(super) const POOLED_TABLE_ELEMENTS: usize = 200_000;
/// How long a guest runs before its neighbours get a turn.
const TIME_SLICE: Duration = Duration::from_millis(1);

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

pub(super) struct Host {
    pub engine: Engine,
    pub linker: Linker<State>,
}

impl Host {
    fn new(config: &Config) -> Result<Self> {
        let engine = Engine::new(config)?;
        Ok(Self { linker: cell::linker(&engine)?, engine })
    }
}

pub(super) struct Engines {
    pub runtime: tokio::runtime::Runtime,
    /// Absent where the address space is too small for a pool.
    pooled: OnceLock<Option<Host>>,
    on_demand: OnceLock<Result<Host>>,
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
        Ok(Self {
            runtime,
            pooled: OnceLock::new(),
            on_demand: OnceLock::new(),
            running,
            ticker: ticker.thread().clone(),
        })
    }

    pub fn pooled(&self) -> Option<&Host> {
        self.pooled.get_or_init(|| Host::new(config().allocation_strategy(pool())).ok()).as_ref()
    }

    pub fn on_demand(&self) -> Result<&Host> {
        self.on_demand.get_or_init(|| Host::new(&config())).as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// Keeps the clock ticking until the guard is dropped.
    pub fn keep_ticking(&'static self) -> Ticking {
        if self.running.fetch_add(1, Ordering::SeqCst) == 0 {
            self.ticker.unpark();
        }
        Ticking(&self.running)
    }
}

pub(super) struct Ticking(&'static AtomicUsize);

impl Drop for Ticking {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

fn tick(running: &AtomicUsize) {
    let Ok(engines) = Engines::shared() else { return };
    loop {
        if running.load(Ordering::SeqCst) == 0 {
            std::thread::park();
        }
        std::thread::sleep(TIME_SLICE);
        let hosts = engines.pooled.get().into_iter().flatten().chain(engines.on_demand.get().into_iter().flatten());
        hosts.for_each(|host| host.engine.increment_epoch());
    }
}

fn pool() -> PoolingAllocationConfig {
    /// Resetting this much by hand is cheaper than faulting it in again.
    const KEEP_RESIDENT: usize = 2 << 20;

    let mut pool = PoolingAllocationConfig::new();
    pool.total_memories(POOLED_SLOTS)
        .total_stacks(POOLED_SLOTS)
        .total_tables(POOLED_SLOTS * POOLED_TABLES_PER_SLOT)
        .total_core_instances(POOLED_SLOTS * super::memory::MAX_INSTANCES as u32)
        .table_elements(POOLED_TABLE_ELEMENTS)
        .max_unused_warm_slots(16);
    // Without the scan for dirty pages, a reset would touch all that is kept.
    if PoolingAllocationConfig::is_pagemap_scan_available() {
        pool.pagemap_scan(Enabled::Auto).linear_memory_keep_resident(KEEP_RESIDENT).table_keep_resident(KEEP_RESIDENT);
    }
    pool
}
