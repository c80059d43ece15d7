//! What changed between two runs ([`compare`]), and which rank left the others ([`compare_ranks`]).
//!
//! A lane is the launches of one thread on one stream: the largest unit whose order does not depend
//! on scheduling. Processes are paired, then their lanes, then the launches of each pair of lanes.

mod align;
mod catalog;
mod caveats;
mod changes;
mod classify;
mod compare;
mod environment;
mod gate;
mod lanes;
mod myers;
mod pair;
mod ranks;
mod sequence;
mod spelling;
mod text;
mod time;
mod words;

use std::hash::{BuildHasher, Hash};

pub use changes::Kind;
pub use compare::{Diff, compare};
pub use gate::{Condition, Verdict};
pub use ranks::{RankDiff, compare_ranks};

/// Is told the share of the work that is done, from 0 to 1.
pub type OnProgress<'a> = &'a mut dyn FnMut(f64);

/// Launches between two reports of progress.
const PROGRESS_EVERY: u64 = 1 << 16;

/// Has a fixed seed, so that the same traces always give the same answer.
fn digest(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}
