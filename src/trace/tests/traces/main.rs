//! The trace crate on traces that the tests write themselves, and on stored samples.

mod damage;
mod excerpts;
mod exercise;
mod folding;
mod graphs;
mod logs;
mod model;
mod round_trips;
mod samples;
mod snapshots;
mod strategies;
