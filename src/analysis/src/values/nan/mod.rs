//! Follows NaN and Inf from buffer to buffer, to tell where each NaN began and what became of it.
//!
//! A launch that writes NaN passes on the [`Outbreak`]s of its inputs, or else begins one.

mod flow;
mod held;
mod operators;
mod outbreak;
mod scaler;
mod tracker;

pub use outbreak::{Cause, InfInput, Outbreak, Summary};
pub use tracker::Tracker;
