//! The page of shared memory in which the GPU marks finished launches: a magic number, then a slot
//! for each stream.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::event::StreamMark;

pub const MAGIC: [u8; 8] = *b"\x89CUMARK1";
/// The file's length.
pub const LEN: usize = 64 << 10;
/// The file is this, followed by the process's key.
pub const PATH_PREFIX: &str = "/dev/shm/cudatrace-marks-";

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Slot {
    /// 0 in a slot that is not in use.
    pub stream: u64,
    /// Written by the GPU.
    pub finished_id: u64,
    pub marked_id: u64,
}

/// `None` unless `bytes` is such a page.
pub fn read(bytes: &[u8]) -> Option<Vec<StreamMark>> {
    let slots = bytes.strip_prefix(&MAGIC)?.chunks_exact(size_of::<Slot>());
    let used = slots.filter_map(|slot| Slot::read_from_bytes(slot).ok()).filter(|slot| slot.stream != 0);
    let mark = |Slot { stream, finished_id, marked_id }| StreamMark { stream: stream as u32, finished_id, marked_id };
    Some(used.map(mark).collect())
}
