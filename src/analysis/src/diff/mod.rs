//! What changed between two runs ([`compare()`]), and which rank left the others ([`compare_ranks`]).
//!
//! A sequence is the launches of one thread on one stream: the largest unit whose order does not depend
//! on scheduling. Processes are paired, then their sequences, then the launches of each pair of those.

mod address;
mod align;
mod catalog;
mod changes;
mod classify;
mod compare;
mod data;
mod data_comparison;
mod digest;
mod environment;
mod gate;
mod kernel_names;
#[cfg(test)]
mod long_tests;
mod moves;
mod myers;
mod origin;
mod pair;
mod pairing;
mod process;
mod ranks;
mod reorder;
mod schema;
mod sequence;
mod spool;
mod stretch;
mod structs;
mod text;
mod time;
mod time_change;
mod trust;
mod verdict;
mod window;

pub use changes::Kind;
pub use compare::{Question, compare};
pub use gate::Condition;
pub use ranks::{RankDiff, compare_ranks};
pub use schema::Diff;
pub use verdict::Verdict;
