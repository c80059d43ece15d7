//! Finds the repeating step in a window of launches. `report` and `top` ask it.

mod find;
mod pattern;

pub use pattern::{Launched, Pattern, SHORTEST_SEEN_TWICE, Threads};

/// A step must repeat three times within this many launches to be found.
pub const WINDOW: usize = 1 << 18;
pub const FEWEST_REPEATS: u64 = 3;
/// A period that covers less than one launch in this many is a detail, not the job's step.
pub const LEAST_COVER: u64 = 5;
