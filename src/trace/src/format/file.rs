//! A process's file: a header, then blocks.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Of a process's file in a recording folder.
pub const EXTENSION: &str = "ctrace";
pub const MAGIC: [u8; 8] = *b"\x89CUTRACE";
/// The newest. A file takes it only once it holds something that a reader of the first would misread.
pub const VERSION: u32 = 2;
pub const FIRST_VERSION: u32 = 1;
pub const BLOCK_MAGIC: [u8; 4] = *b"\xc7blk";

/// The room for records in a chunk. The largest record, with the shape and anchor before it, fits.
pub const CHUNK_LEN: usize = (64 << 10) - size_of::<BlockHeader>();
/// The most that any block holds, stored or unpacked.
pub const MAX_BLOCK_LEN: usize = 256 << 20;
/// The most that a block of records unpacks to. A reader holds one for every lane.
pub const MAX_PACK_LEN: usize = 8 << 20;

/// The recorder keeps this mapped, so the counts in it survive a kill and a full disk.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct FileHeader {
    pub magic: [u8; 8],
    pub version: u32,
    /// Where the first block starts.
    pub header_len: u32,
    /// Where the last finished block ends. A killed process may leave part of one beyond it.
    pub length: u64,
    /// Launches up to this id, and notes up to `evicted_ns`, may have been overwritten.
    pub evicted_id: u64,
    pub evicted_ns: u64,
    /// Launches that could not be written, and the `errno` of why; see [`DISK_FLOOR`].
    pub lost: u64,
    pub lost_errno: u64,
    /// When the process reached `exit`; 0 if it has not.
    pub ended_ns: u64,
}

/// In `lost_errno`: the disk was nearly full, so the recorder left the rest to the program.
pub const DISK_FLOOR: u64 = 1 << 32;

/// Why launches were lost, from `lost_errno`.
pub fn loss_reason(errno: u64) -> String {
    match i32::try_from(errno) {
        _ if errno == DISK_FLOOR => "less than 256 MiB of disk was free".to_owned(),
        Ok(errno @ 1..) => format!("the trace could not be written: {}", std::io::Error::from_raw_os_error(errno)),
        _ => "the trace could not be written".to_owned(),
    }
}

impl Default for FileHeader {
    fn default() -> Self {
        let len = size_of::<Self>() as u32;
        Self {
            magic: MAGIC,
            version: FIRST_VERSION,
            header_len: len,
            length: len.into(),
            ..zerocopy::FromZeros::new_zeroed()
        }
    }
}

/// Values of [`BlockHeader::kind`].
pub mod block {
    /// One [`Entry`](crate::format::Entry), as JSON.
    pub const DICTIONARY: u8 = 1;
    /// Records that a lane has finished with.
    pub const SEALED: u8 = 2;
    /// The records that a lane is writing now. It has no checksum, and `used` grows.
    pub const LANE: u8 = 3;
    /// A gap, or a sealed chunk's place while it is being overwritten.
    pub const VACANT: u8 = 4;
}

/// Bits of [`BlockHeader::flags`].
pub mod flag {
    /// The payload is a zstd frame.
    pub const ZSTD: u8 = 1;
    /// The lane holds only results that came later than their calls: GPU times and scans.
    pub const TIMES: u8 = 2;
    /// The chunk holds notes of a checkpoint.
    pub const CHECKPOINT: u8 = 4;
    /// With [`TIMES`]: the lane holds entries of the dictionary, in pieces.
    pub const DEFINITIONS: u8 = 8;
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BlockHeader {
    pub magic: [u8; 4],
    pub kind: u8,
    pub flags: u8,
    pub reserved: u16,
    /// From the header's end to the next block; a multiple of 8.
    pub span: u32,
    pub lane: u32,
    /// The payload's length.
    pub used: u64,
    /// The chunk's place in its lane, from 0.
    pub sequence: u64,
    /// With [`flag::TIMES`], no result in the chunk has a smaller id.
    pub first_id: u64,
    pub checksum: u64,
}

impl BlockHeader {
    pub fn new(kind: u8) -> Self {
        Self { magic: BLOCK_MAGIC, kind, ..zerocopy::FromZeros::new_zeroed() }
    }

    /// The header of a finished block that holds `payload`, in at least `self.span` bytes.
    pub fn covering(mut self, payload: &[u8]) -> Self {
        self.used = payload.len() as u64;
        self.span = self.span.max(payload.len().next_multiple_of(8) as u32);
        self.checksum = self.checksum_with(payload);
        self
    }

    pub fn checksum_with(&self, payload: &[u8]) -> u64 {
        let fields = &self.as_bytes()[..std::mem::offset_of!(Self, checksum)];
        twox_hash::XxHash3_64::oneshot(fields) ^ twox_hash::XxHash3_64::oneshot(payload)
    }

    /// The finished block's bytes, padding included.
    pub fn frame(self, payload: &[u8]) -> Vec<u8> {
        let header = self.covering(payload);
        let mut bytes = [header.as_bytes(), payload].concat();
        bytes.resize(size_of::<Self>() + header.span as usize, 0);
        bytes
    }
}
