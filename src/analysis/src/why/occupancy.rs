//! How many of a launch's blocks a GPU can hold at once.

use std::fmt::{self, Display};

use cudatrace_trace::event::{Device, Dim3, Shape};

use crate::fmt::number;

const WARP: u64 = 32;
/// Registers are given out to whole warps, this many a thread at a time.
const REGISTER_STEP: u64 = 8;

pub fn volume(dims: Dim3) -> u64 {
    (dims.iter()).fold(1, |volume, &it| volume.saturating_mul(it.into()))
}

/// The registers that one block takes, where the kernel's count is known.
pub fn block_registers(shape: &Shape) -> Option<u64> {
    let each = u64::from(shape.kernel.facts.registers?).next_multiple_of(REGISTER_STEP);
    Some(each.saturating_mul(volume(shape.block).div_ceil(WARP)).saturating_mul(WARP))
}

/// The shared memory that one block asks for.
pub fn block_shared_bytes(shape: &Shape, device: &Device) -> u64 {
    let fixed = shape.kernel.facts.static_shared_bytes.unwrap_or(0);
    // From compute capability 9.0 on, a kernel's static shared memory includes the driver's own.
    let included =
        if capability(device).is_none_or(|it| it >= (9, 0)) { device.reserved_shared_bytes.unwrap_or(1024) } else { 0 };
    shape.shared_bytes.saturating_add(fixed.saturating_sub(included).into())
}

fn capability(device: &Device) -> Option<(u32, u32)> {
    let (major, minor) = device.compute_capability.as_deref()?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// A grid that is larger than the GPU can hold. Limits that the trace lacks could only make it hold less.
#[derive(Clone, Copy, Debug)]
pub struct Excess {
    blocks: u64,
    each: u64,
    multiprocessors: u64,
}

impl Excess {
    pub fn of(shape: &Shape, device: &Device) -> Option<Self> {
        // No GPU has had more than these.
        const MOST_THREADS: u32 = 2048;
        const MOST_BLOCKS: u32 = 32;
        const MOST_REGISTERS: u32 = 1 << 16;
        let threads = volume(shape.block).div_ceil(WARP).saturating_mul(WARP);
        let shared = block_shared_bytes(shape, device).saturating_add(device.reserved_shared_bytes.unwrap_or(0).into());
        let limits = [
            (device.max_threads_per_multiprocessor.or(Some(MOST_THREADS)), Some(threads)),
            (device.max_blocks_per_multiprocessor.or(Some(MOST_BLOCKS)), Some(1)),
            (device.registers_per_multiprocessor.or(Some(MOST_REGISTERS)), block_registers(shape)),
            (device.shared_bytes_per_multiprocessor, Some(shared)),
        ];
        let each = limits.into_iter().filter_map(|(has, takes)| u64::from(has?).checked_div(takes?)).min()?;
        let (blocks, multiprocessors) = (volume(shape.grid), device.multiprocessors?.into());
        (each > 0 && blocks > each * multiprocessors).then_some(Self { blocks, each, multiprocessors })
    }
}

impl Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { blocks, each, multiprocessors } = *self;
        let (blocks, resident) = (number(blocks), number(each * multiprocessors));
        write!(f, "{blocks} blocks where at most {resident} can be resident ({each} on each of {multiprocessors} SMs)")
    }
}
