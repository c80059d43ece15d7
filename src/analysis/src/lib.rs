//! Events to answers.
#![forbid(unsafe_code)]
