//! What all sandboxes of a process share: wasmtime's engines, and the guests' threads.

use std::sync::{LazyLock, OnceLock};

use anyhow::{Result, anyhow};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use wasmtime::Engine;
use wasmtime::component::Linker;

use super::config::{self, Allocator};
use super::imports;
use super::state::GuestState;
use super::ticker::Ticker;

pub(super) struct LinkedEngine {
    pub engine: Engine,
    pub linker: Linker<GuestState>,
    /// A permit for each memory that can exist at once.
    pub slots: Semaphore,
    pub total_slots: u32,
}

pub(super) struct Engines {
    pub runtime: Runtime,
    pub ticker: Ticker,
    by_allocator: [OnceLock<Result<LinkedEngine>>; 4],
}

impl Engines {
    pub fn shared() -> Result<&'static Self> {
        static SHARED: LazyLock<Result<Engines>> = LazyLock::new(Engines::new);
        SHARED
            .as_ref()
            .map_err(|error| anyhow!("cannot start the sandbox: {error:#}"))
    }

    fn new() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .thread_name("guest")
            // A spinning guest yields only once a millisecond, so timers and new calls are looked
            // at every time.
            .global_queue_interval(2)
            // Each takes memory maps, which the large pool leaves few of.
            .max_blocking_threads(64)
            .enable_all()
            .build()?;
        Ok(Self {
            runtime,
            ticker: Ticker::spawn()?,
            by_allocator: Default::default(),
        })
    }

    /// It is made on first use.
    pub fn get(&self, allocator: Allocator) -> Result<&LinkedEngine> {
        let made = self.by_allocator[allocator as usize].get_or_init(|| self.make(allocator));
        made.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    pub fn is_made(&self, allocator: Allocator) -> bool {
        self.by_allocator[allocator as usize].get().is_some()
    }

    fn make(&self, allocator: Allocator) -> Result<LinkedEngine> {
        let (config, total_slots) = config::for_running(allocator)?;
        let engine = Engine::new(&config)?;
        self.ticker.add(&engine);
        let slots = Semaphore::new(total_slots as usize);
        Ok(LinkedEngine {
            linker: imports::for_components(&engine)?,
            engine,
            slots,
            total_slots,
        })
    }
}
