//! Events to answers.
//!
//! A [`pass`] feeds each process's events to its [`model`]. Each verb is a module that asks that model
//! questions, and words its answer with [`fmt`].
#![forbid(unsafe_code)]

mod activity;
pub mod check;
mod collectives;
pub mod diff;
pub mod dump;
pub mod export;
pub mod fields;
pub mod findings;
pub mod fmt;
pub mod memory;
pub mod model;
pub mod output;
pub mod pass;
mod period;
pub mod report;
pub mod snapshot;
mod spreadsheet;
pub mod stacks;
mod timeline;
pub mod top;
pub mod usage;
pub mod values;
pub mod why;
