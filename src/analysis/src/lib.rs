//! Events to answers.
#![forbid(unsafe_code)]

pub mod diff;
pub mod pass;
pub mod report;
mod spreadsheet;
pub mod stacks;
