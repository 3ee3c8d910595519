//! wasmtime's settings, and how many instances this machine has room for.

use anyhow::{Result, ensure};
use rustix::process::{Resource, getrlimit};
use tidecell_core::limit::{DEFAULT_TABLE_ELEMENTS, MIB};
use wasmtime::{Config, Enabled, PoolingAllocationConfig};

/// Python, the most demanding language, makes 16 core instances and one memory.
pub(super) const MAX_INSTANCES: usize = 256;
pub(super) const POOLED_TABLES_PER_SLOT: u32 = 4;
pub(super) const POOLED_TABLE_ELEMENTS: usize = DEFAULT_TABLE_ELEMENTS;

/// Enough for everyday use. Each slot adds to start-up, so the large pool is made only when these
/// are taken.
const SMALL_POOL_SLOTS: u32 = 128;
const MAX_POOL_SLOTS: u32 = 16_000;
const ON_DEMAND_SLOTS: u32 = 256;
/// Linux limits a process's memory maps. A slot takes two for its stack, and four for its memory
/// and guards.
const MAPS_PER_SLOT: u32 = 6;
/// For the host itself, the small pool and the on-demand instances.
const OTHER_MAPS: u32 = 5_000;
/// What the small pool and the on-demand instances reserve, at over 4 GiB each.
const ROOMY_ADDRESS_SPACE: u64 = 2 << 40;

/// Where an instance's memory comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Allocator {
    SmallPool,
    LargePool,
    /// Twice as slow. It serves what fits no slot, and machines with no address space for a pool.
    OnDemand,
    /// As `OnDemand`, in the one engine that has exceptions and garbage collection.
    Extended,
}

/// The limit of `ulimit -v`, if it is too low for memories that need no bounds checks.
fn tight_address_space() -> Option<u64> {
    getrlimit(Resource::As)
        .current
        .filter(|bytes| *bytes < ROOMY_ADDRESS_SPACE)
}

/// Compiled code depends on these settings, and on nothing about the pools.
pub(super) fn for_compiling(is_extended: bool) -> Config {
    let mut config = Config::new();
    config.gc_support(is_extended).wasm_exceptions(is_extended);
    config.epoch_interruption(true);
    config
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false)
        .native_unwind_info(false);
    // No supported language needs these, and each is more to attack.
    config
        .wasm_memory64(false)
        .wasm_stack_switching(false)
        .wasm_custom_page_sizes(false);
    if tight_address_space().is_some() {
        config
            .memory_reservation(0)
            .memory_reservation_for_growth(16 * MIB)
            .memory_guard_size(64 << 10);
    }
    config
}

/// The settings of an engine, and how many memories can exist in it at once.
pub(super) fn for_running(allocator: Allocator) -> Result<(Config, u32)> {
    let mut config = for_compiling(allocator == Allocator::Extended);
    if let Some(bytes) = tight_address_space() {
        ensure!(
            matches!(allocator, Allocator::OnDemand | Allocator::Extended),
            "`ulimit -v` leaves no room for a pool"
        );
        return Ok((
            config,
            (bytes / (128 * MIB)).clamp(2, ON_DEMAND_SLOTS.into()) as u32,
        ));
    }
    let slots = match allocator {
        Allocator::OnDemand | Allocator::Extended => return Ok((config, ON_DEMAND_SLOTS)),
        Allocator::SmallPool => SMALL_POOL_SLOTS,
        Allocator::LargePool => large_pool_slots(),
    };
    config.allocation_strategy(pool(slots));
    Ok((config, slots))
}

fn large_pool_slots() -> u32 {
    let setting = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
    let maps = setting.trim().parse().unwrap_or(u32::MAX);
    (maps.saturating_sub(OTHER_MAPS) / MAPS_PER_SLOT).clamp(SMALL_POOL_SLOTS, MAX_POOL_SLOTS)
}

fn pool(slots: u32) -> PoolingAllocationConfig {
    /// Resetting this much by hand is cheaper than faulting it in again.
    const KEEP_RESIDENT: usize = 2 << 20;

    let mut pool = PoolingAllocationConfig::new();
    pool.total_memories(slots)
        .total_stacks(slots)
        .total_tables(slots * POOLED_TABLES_PER_SLOT)
        .total_core_instances(slots * MAX_INSTANCES as u32)
        .total_component_instances(slots)
        .table_elements(POOLED_TABLE_ELEMENTS)
        .max_unused_warm_slots(16);
    // Without the scan for dirty pages, a reset would touch all that is kept. A large pool would
    // keep too much.
    if slots == SMALL_POOL_SLOTS && PoolingAllocationConfig::is_pagemap_scan_available() {
        pool.pagemap_scan(Enabled::Auto)
            .linear_memory_keep_resident(KEEP_RESIDENT)
            .table_keep_resident(KEEP_RESIDENT);
    }
    pool
}
