//! What the scans of a process say about its buffers. `why` and `diff` ask it.

mod coverage;
mod extents;
pub(crate) mod nan;
mod types;
mod users;
mod work;

pub(crate) use coverage::Coverage;
pub(crate) use extents::Extents;
pub(crate) use types::{Types, describe_buffer};
pub(crate) use users::{User, is_unordered, user_of};
pub(crate) use work::{Calls, Work};
