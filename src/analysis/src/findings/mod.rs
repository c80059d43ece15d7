//! What `why` and `check` answer with.

mod answer;
mod suspect;
mod text;

pub(crate) use answer::MAX_LAUNCHES;
pub use answer::{Answer, Caveat, Finding, Kind, LastCall, Owner, Verdict};
pub(crate) use suspect::OwnedLaunch;
pub use suspect::Suspect;
pub use text::Detail;
