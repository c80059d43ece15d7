//! One launch, with all that it takes to run it alone. `docs/snapshots.md` gives the format.
//!
//! Stored snapshots must open in every later version: add fields and kinds of record, and change nothing.

mod format;
mod manifest;
#[cfg(feature = "read")]
mod read;
mod write;

pub use format::{CHUNK_BYTES, EXTENSION, Header, MAGIC, Record};
pub use manifest::{After, Before, Blob, NodePlace, Region, Variable};
#[cfg(feature = "read")]
pub use read::{Error, Snapshot};
pub use write::{Sink, Writer};

/// The status of a launch whose own call failed.
pub const REFUSED: i32 = -1;
/// The most memory that one snapshot holds, unless the user sets another.
pub const DEFAULT_LIMIT: u64 = 16 << 30;
