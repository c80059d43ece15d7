//! Reads CUPTI's activity records.

use cudatrace_image::abi::cupti::{Activity, CopyActivity, KernelActivity, MemsetActivity, PeerCopyActivity, kind};

use super::copies::{Extent, Queue};
use super::join::{Place, Signature};
use crate::knowledge::kernels::symbol_hash;
use crate::sys::foreign;

pub struct Record {
    pub of: Work,
    pub correlation: u32,
    pub start: u64,
    pub end: u64,
}

pub enum Work {
    Kernel(Signature),
    Copy(Queue, Extent),
}

impl Record {
    /// `None` for a record of anything else, such as a graph's copy, which the trace does not have.
    ///
    /// # Safety
    /// `record` is one of CUPTI's.
    pub unsafe fn read(record: *const Activity, thread: usize) -> Option<Self> {
        macro_rules! copy {
            ($activity:ty, $is_memset:expr) => {
                foreign::read(record.cast::<$activity>()).filter(|it| it.graph == 0).map(|it| {
                    let of = Work::Copy((it.stream, thread), Extent { is_memset: $is_memset, bytes: it.bytes });
                    Self { of, correlation: it.correlation, start: it.start, end: it.end }
                })
            };
        }
        // SAFETY: a record's kind says what it is, and CUPTI keeps a kernel's name for good.
        unsafe {
            match foreign::read(record)?.kind {
                kind::CONCURRENT_KERNEL => foreign::read(record.cast::<KernelActivity>()).map(|kernel| {
                    Self::of_kernel(&kernel, foreign::c_str(kernel.name).unwrap_or_default().to_bytes(), thread)
                }),
                kind::COPY => copy!(CopyActivity, false),
                kind::PEER_COPY => copy!(PeerCopyActivity, false),
                kind::MEMSET => copy!(MemsetActivity, true),
                _ => None,
            }
        }
    }

    fn of_kernel(kernel: &KernelActivity, name: &[u8], thread: usize) -> Self {
        let (place, thread) =
            if kernel.graph == 0 { (Place::Stream(kernel.stream), thread) } else { (Place::Graph(kernel.device), 0) };
        let (symbol_hash, grid, block) = (symbol_hash(name), kernel.grid, kernel.block);
        let of = Work::Kernel(Signature { place, thread, symbol_hash, grid, block });
        Self { of, correlation: kernel.correlation, start: kernel.start, end: kernel.end }
    }
}
