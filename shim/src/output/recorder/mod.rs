//! The recorder.
//!
//! Each thread writes records into its lane: one chunk of the file that stays mapped, so its pages
//! are warm and a killed process leaves them behind. A full lane is copied to the end of the file
//! (under `--keep`, over the oldest copy) with one write, and starts again. [`sealer`] does that for a
//! busy one.

mod definitions;
mod file;
mod lane;
mod live_set;
mod output;
mod region;
mod ring;
mod sealer;
mod shared_store;
mod store;
mod warm;
mod writer;

pub use output::Recorder;
pub use warm::{WarmRecord, WarmWriter};
pub use writer::RecordWriter;
