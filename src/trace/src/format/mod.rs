//! The binary format's structures; `docs/trace-format.md` gives their grammar.
//!
//! Stored traces must open in every later version: add kinds and append fields, and change nothing.

mod collective;
mod dictionary;
mod encode;
mod file;
pub mod marks;
pub mod record;
pub mod scan;

pub use collective::StoredCollective;
pub use dictionary::{Entry, GraphEntry, NodeEntry};
#[cfg(feature = "read")]
pub(crate) use encode::Checkpointed;
pub use encode::{Encoder, NotePayload, Open, Stamp};
pub use file::*;

// Structures are stored as they lie in memory.
const _: () = assert!(cfg!(target_endian = "little"));
