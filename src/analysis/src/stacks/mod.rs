//! Recorded stacks to files, lines and functions.
//!
//! Python frames are recorded as text. Native frames are addresses, which are looked up in the
//! binaries if those are still there. All results are raw text from the traced program.

mod binary;
mod operator;
mod origin;
mod packages;
mod symbolizer;

pub use operator::called_operator;
pub(crate) use origin::is_cuda_library;
pub use packages::Package;
pub(crate) use packages::library_below;
pub use symbolizer::{Pass, Site, Symbolizer, python_frames};
