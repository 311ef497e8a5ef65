//! Two engines that run the same compiled code.
//!
//! Most decisions need little memory, and get a small slot of a pool: no system call to map it,
//! and no page faults. The rest get a mapping of their own. Neither reserves wasmtime's usual
//! 4 GiB for each instance, so the runner starts under a modest `ulimit -v`.

use std::sync::LazyLock;

use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig, WasmBacktraceDetails};

use crate::policy::fault::MEMORY_BYTES;

pub const TABLE_ELEMENTS: usize = 1 << 20;

const SLOTS: u32 = 64;
const SLOT_BYTES: usize = 8 << 20;

/// Where an instance's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Pooled,
    Roomy,
}

static POOLED: LazyLock<Result<Engine, String>> = LazyLock::new(|| {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(SLOTS)
        .total_core_instances(SLOTS * 8)
        .total_stacks(0)
        .total_memories(SLOTS)
        .max_memory_size(SLOT_BYTES)
        .total_tables(SLOTS * 2)
        .table_elements(2048)
        .max_unused_warm_slots(16)
        .linear_memory_keep_resident(256 << 10)
        .table_keep_resident(16 << 10)
        .pagemap_scan(Enabled::Auto);
    start(config().allocation_strategy(pool))
});

static ROOMY: LazyLock<Result<Engine, String>> = LazyLock::new(|| start(&config()));

impl Lane {
    /// The pooled engine is missing where its address space cannot be had.
    pub fn engine(self) -> Result<&'static Engine, &'static str> {
        let engine = match self {
            Self::Pooled => &*POOLED,
            Self::Roomy => &*ROOMY,
        };
        engine.as_ref().map_err(String::as_str)
    }

    pub fn memory_bytes(self) -> usize {
        match self {
            Self::Pooled => SLOT_BYTES,
            Self::Roomy => MEMORY_BYTES,
        }
    }
}

/// An engine keeps its compiler's buffers, as large as the largest function needed. So compiling
/// is done by one that is then dropped.
pub fn compiler() -> Result<Engine, String> {
    start(&config())
}

fn start(config: &Config) -> Result<Engine, String> {
    Engine::new(config).map_err(|error| format!("{error:#}"))
}

fn config() -> Config {
    let mut config = Config::new();
    // Fuel, unlike a timer, needs no thread and stops a policy at the same point every time.
    config.consume_fuel(true);
    config.cranelift_nan_canonicalization(true).relaxed_simd_deterministic(true);
    config.memory_reservation(SLOT_BYTES as u64).memory_guard_size(64 << 10);
    config.memory_reservation_for_growth(64 << 20);
    // Faults are reported without backtraces, and their tables would slow every start.
    config.wasm_backtrace_max_frames(None).wasm_backtrace_details(WasmBacktraceDetails::Disable);
    config.generate_address_map(false).native_unwind_info(cfg!(windows));
    config
}
