//! What `why` and `check` answer with.

mod answer;
mod caching;
mod mismatch;
pub mod nan;
mod repeats;
mod sites;
mod suspect;
mod text;

pub use answer::{Answer, Caveat, Finding, Kind, LastCall, Owner, Verdict};
pub(crate) use answer::{MAX_FINDINGS, MAX_LAUNCHES};
pub(crate) use caching::Caching;
pub use mismatch::{Mismatch, Problem, Side};
pub(crate) use repeats::Repeats;
pub(crate) use sites::{FreeSite, Sites, allocated_in_words, tensor_in_words};
pub(crate) use suspect::OwnedLaunch;
pub use suspect::Suspect;
pub use text::Detail;
pub(crate) use text::write_caveats;
