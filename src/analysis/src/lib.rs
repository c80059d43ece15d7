//! Events to answers.
#![forbid(unsafe_code)]

pub mod check;
pub mod diff;
pub mod dump;
pub mod export;
pub mod findings;
pub mod memory;
pub mod output;
pub mod pass;
pub mod report;
mod spreadsheet;
pub mod stacks;
mod timeline;
pub mod why;
