//! What every kind of event counts by.

/// From 1 in each process, in launch order.
pub type LaunchId = u64;
