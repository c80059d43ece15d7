//! Reads a recording folder, one file of it, or a JSON Lines log, as streams of events.
//!
//! ```no_run
//! use cudatrace_trace::{event::Event, read::{Selection, Trace}};
//!
//! let selection = Selection::default();
//! let trace = Trace::open("recording".as_ref(), &selection)?;
//! for source in &trace.sources {
//!     let mut events = source.events(&selection)?;
//!     while let Some(launched) = events.next(|event| matches!(event, Event::Launch(_))) {
//!         println!("{launched}");
//!     }
//!     println!("{:?}", source.losses());
//! }
//! # Ok::<(), cudatrace_trace::read::Error>(())
//! ```

mod declared;
mod decode;
mod dictionary;
mod events;
pub(crate) mod index;
mod jsonl;
mod lane;
mod open;
mod ranges;
mod selection;
mod slots;
mod source;
mod times;

use std::path::PathBuf;

pub use events::Events;
pub use open::Trace;
pub use selection::{RunChoice, Selection};
pub use source::Source;

/// A trace that cannot be read at all. Damage inside one is reported as a loss instead.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", crate::text::Escaped(&path.to_string_lossy()))]
pub struct Error {
    pub path: PathBuf,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(
        "it is in trace format version {0}, and this cudatrace reads up to version {newest}; upgrade cudatrace",
        newest = crate::format::VERSION
    )]
    NewerVersion(u32),
    #[error("the recording is cut off inside its header")]
    CutHeader,
    #[error("not a cudatrace recording or JSON Lines log")]
    NotATrace,
    #[error("this is a text log, which is for people; trace again with `cudatrace record`, or into a .jsonl file")]
    TextLog,
    #[error("the folder holds no recording (no *.{} file); did the program use CUDA?", crate::format::EXTENSION)]
    EmptyFolder,
    #[error("line {line}: {}", crate::text::Escaped(reason))]
    Line { line: u64, reason: String },
    /// The selection names a run or a process that the trace lacks.
    #[error("{}", crate::text::Escaped(.0))]
    NoMatch(String),
}

impl Cause {
    fn at(self, path: impl Into<PathBuf>) -> Error {
        Error { path: path.into(), cause: self }
    }
}
