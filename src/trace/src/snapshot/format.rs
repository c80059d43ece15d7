//! A header, then records.

use twox_hash::XxHash3_64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const EXTENSION: &str = "cusnap";
pub const MAGIC: [u8; 8] = *b"\x89CUSNAP\n";
pub const VERSION: u32 = 1;
/// What each chunk of a blob unpacks to, but for the last.
pub const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 8],
    pub version: u32,
    pub reserved: u32,
    /// Where the last finished part ends; 0 until there is one. A killed process may leave more.
    pub length: u64,
    /// Of the fields above, so that a shorter length cannot pass for a launch that never finished.
    pub checksum: u64,
}

impl Header {
    pub fn new(length: u64) -> Self {
        let header = Self { magic: MAGIC, version: VERSION, reserved: 0, length, checksum: 0 };
        Self { checksum: header.expected_checksum(), ..header }
    }

    pub fn expected_checksum(&self) -> u64 {
        XxHash3_64::oneshot(&self.as_bytes()[..std::mem::offset_of!(Self, checksum)])
    }
}

pub mod kind {
    pub const CHUNK: u32 = 1;
    /// A [`Before`](crate::snapshot::Before), as JSON.
    pub const BEFORE: u32 = 2;
    /// An [`After`](crate::snapshot::After), as JSON.
    pub const AFTER: u32 = 3;
}

/// A zstd frame follows it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Record {
    pub kind: u32,
    pub stored: u32,
    pub unpacked: u64,
    pub checksum: u64,
}

impl Record {
    pub fn checksum_with(&self, frame: &[u8]) -> u64 {
        XxHash3_64::oneshot(&self.as_bytes()[..std::mem::offset_of!(Self, checksum)]) ^ XxHash3_64::oneshot(frame)
    }
}
