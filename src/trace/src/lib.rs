//! Trace events; their binary format, written and read; their text and JSON forms.
//!
//! To read a trace, open it with [`read::Trace::open`] and walk each process's [`read::Events`].
#![forbid(unsafe_code)]

#[cfg(feature = "read")]
pub mod amend;
mod digits;
pub mod event;
pub mod format;
pub mod json;
pub mod launcher;
#[cfg(feature = "read")]
pub mod read;
pub mod settings;
pub mod snapshot;
pub mod status;
pub mod text;
pub mod wanted;
#[cfg(feature = "read")]
pub mod write;

pub use cudatrace_image::names;
