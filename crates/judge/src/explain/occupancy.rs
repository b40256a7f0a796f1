//! Works out how many warps of a kernel fit on a multiprocessor, with all shared memory on offer.

use model::code::Figures;
use schemars::JsonSchema;
use serde::Serialize;

pub(super) const THREADS_PER_WARP: u32 = 32;
const REGISTERS_PER_MULTIPROCESSOR: u32 = 65_536;
/// A warp's registers are granted in multiples of this.
const REGISTER_GRAIN: u32 = 256;
/// From Ampere on, the driver takes this many bytes of shared memory from every block.
const RESERVED_SHARED_BYTES: u64 = 1024;

/// The most that one multiprocessor can hold at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Multiprocessor {
    pub warps: u32,
    blocks: u32,
    pub shared_bytes: u32,
}

/// How many warps of a kernel fit on a multiprocessor at once.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Occupancy {
    /// The number of threads in a block.
    pub threads: u32,
    pub warps: u32,
    /// The number of warps that the multiprocessor could hold at best.
    pub most_warps: u32,
    pub limited_by: Resource,
}

/// What keeps more blocks of a kernel from fitting on a multiprocessor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    BlockSize,
    Registers,
    SharedMemory,
}

/// The capacity of a multiprocessor of the architecture `sm`, such as 90, if that is a known one.
pub fn multiprocessor(sm: u32) -> Option<Multiprocessor> {
    let (warps, blocks, shared_kib) = match sm {
        50 | 53 | 60 | 62 => (64, 32, 64),
        52 | 61 | 70 | 72 => (64, 32, 96),
        75 => (32, 16, 64),
        80 => (64, 32, 164),
        86 => (48, 16, 100),
        87 => (48, 16, 164),
        89 | 120 | 121 => (48, 24, 100),
        90 | 100 | 103 => (64, 32, 228),
        101 | 110 => (48, 24, 228),
        _ => return None,
    };
    Some(Multiprocessor {
        warps,
        blocks,
        shared_bytes: shared_kib * 1024,
    })
}

/// The occupancy of a kernel on the architecture `sm`, when it is launched in blocks of so many
/// `threads`. It is `None` for an unknown architecture, or for an empty block.
pub fn occupancy(
    sm: u32,
    kernel: &Figures,
    threads: u32,
    dynamic_shared_bytes: u32,
) -> Option<Occupancy> {
    let capacity = multiprocessor(sm)?;
    if threads == 0 {
        return None;
    }
    let warps_per_block = threads.div_ceil(THREADS_PER_WARP);
    let blocks_by_size = (capacity.warps / warps_per_block).min(capacity.blocks);
    let blocks_by_registers = warps_by_registers(sm, kernel.registers) / warps_per_block;
    let shared_bytes = shared_bytes_per_block(sm, kernel.shared_bytes, dynamic_shared_bytes);
    let blocks_by_shared_memory = u64::from(capacity.shared_bytes)
        .checked_div(shared_bytes)
        .map_or(u32::MAX, |blocks| blocks as u32);

    let limits = [
        (blocks_by_size, Resource::BlockSize),
        (blocks_by_registers, Resource::Registers),
        (blocks_by_shared_memory, Resource::SharedMemory),
    ];
    let (blocks, limited_by) = limits.into_iter().min_by_key(|(blocks, _)| *blocks)?;
    Some(Occupancy {
        threads,
        warps: blocks * warps_per_block,
        most_warps: capacity.warps,
        limited_by,
    })
}

/// The number of warps that a multiprocessor has registers for. The registers are split evenly
/// among its schedulers, and a warp must fit within the part of one of them.
fn warps_by_registers(sm: u32, registers_per_thread: u32) -> u32 {
    let schedulers = if sm == 60 { 2 } else { 4 };
    let per_thread = registers_per_thread.clamp(1, REGISTERS_PER_MULTIPROCESSOR);
    let per_warp = (per_thread * THREADS_PER_WARP).next_multiple_of(REGISTER_GRAIN);
    let warps_per_scheduler = REGISTERS_PER_MULTIPROCESSOR / schedulers / per_warp;
    warps_per_scheduler * schedulers
}

/// The shared memory that one block really takes, with the driver's reserve and with rounding.
/// `static_bytes` is the figure that cuobjdump gives for the kernel.
fn shared_bytes_per_block(sm: u32, static_bytes: u32, dynamic_bytes: u32) -> u64 {
    let static_bytes = u64::from(static_bytes);
    let with_reserve = match sm {
        ..80 => static_bytes,
        80..90 => static_bytes + RESERVED_SHARED_BYTES,
        // Here cuobjdump's figure includes the reserve, if the kernel uses shared memory at all.
        _ => static_bytes.max(RESERVED_SHARED_BYTES),
    };
    let grain = if sm < 80 { 256 } else { 128 };
    (with_reserve + u64::from(dynamic_bytes)).next_multiple_of(grain)
}
