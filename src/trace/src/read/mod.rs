//! Reads recordings and JSON Lines logs, loose or packed, as streams of events.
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

mod chunk;
mod cursor;
mod declared;
mod decode;
mod definitions;
mod dictionary;
mod error;
mod events;
mod excerpt;
mod files;
pub(crate) mod index;
mod job;
mod jsonl;
mod losses;
mod open;
pub(crate) mod outline;
pub(crate) mod parallel;
mod ranges;
mod replayed;
mod selection;
mod settled;
mod slots;
mod source;
mod spool;
mod starting;
mod survey;
mod times;
mod unsealed;
pub(crate) mod writers;

pub use error::{Cause, Error};
pub use events::Events;
pub use excerpt::Excerpt;
pub use files::holds_recording;
pub use open::Trace;
pub use selection::{RunChoice, Selection};
pub use source::Source;
pub use survey::Survey;
