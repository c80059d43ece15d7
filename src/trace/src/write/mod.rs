//! Writes recordings from outside a traced process: from events, or from another recording.

mod amend;
mod writer;

pub use amend::{append_note, compact};
pub use writer::Writer;
