//! How many warps of a kernel fit on a multiprocessor, with all shared memory on offer.

use model::code::Figures;
use schemars::JsonSchema;
use serde::Serialize;

const WARP: u32 = 32;
const REGISTERS: u32 = 65_536;
/// A warp's registers are granted in multiples of this.
const REGISTER_GRAIN: u32 = 256;
/// From Ampere on, the driver takes this much shared memory from every block.
const RESERVED_SHARED: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Multiprocessor {
    pub warps: u32,
    blocks: u32,
    pub shared_bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Occupancy {
    /// In a block.
    pub threads: u32,
    pub warps: u32,
    pub most_warps: u32,
    pub limited_by: Resource,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    BlockSize,
    Registers,
    SharedMemory,
}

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
    Some(Multiprocessor { warps, blocks, shared_bytes: shared_kib * 1024 })
}

/// `None` for an unknown GPU, or an empty block.
pub fn occupancy(sm: u32, kernel: &Figures, threads: u32, dynamic_shared_bytes: u32) -> Option<Occupancy> {
    let most = multiprocessor(sm)?;
    let block_warps = threads.div_ceil(WARP);
    let by_size = most.warps.checked_div(block_warps)?.min(most.blocks);

    let schedulers = if sm == 60 { 2 } else { 4 };
    let warp_registers = (kernel.registers.clamp(1, REGISTERS) * WARP).next_multiple_of(REGISTER_GRAIN);
    let by_registers = REGISTERS / schedulers / warp_registers * schedulers / block_warps;

    let declared = u64::from(kernel.shared_bytes);
    let (fixed, grain) = match sm {
        ..80 => (declared, 256),
        80..90 => (declared + RESERVED_SHARED, 128),
        // Here cuobjdump's figure includes the reserve, if the kernel uses shared memory at all.
        _ => (declared.max(RESERVED_SHARED), 128),
    };
    let block_shared = (fixed + u64::from(dynamic_shared_bytes)).next_multiple_of(grain);
    let by_shared = u64::from(most.shared_bytes).checked_div(block_shared).map_or(u32::MAX, |it| it as u32);

    let limits = [
        (by_size, Resource::BlockSize),
        (by_registers, Resource::Registers),
        (by_shared, Resource::SharedMemory),
    ];
    let (blocks, limited_by) = limits.into_iter().min_by_key(|(blocks, _)| *blocks)?;
    Some(Occupancy { threads, warps: blocks * block_warps, most_warps: most.warps, limited_by })
}
