//! The exit codes of failures that are cudatrace's own.

/// A wrong call or unreadable input.
pub const BAD_INPUT: u8 = 2;

// `run` and `record` use the codes of `env` and `timeout`, which leave the low ones to the program.
pub const OWN_FAILURE: u8 = 125;
pub const CANNOT_START: u8 = 126;
pub const NOT_FOUND: u8 = 127;
