//! Events to answers.
#![forbid(unsafe_code)]

pub mod stacks;
