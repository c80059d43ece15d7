//! The hash by which launches are compared.

use std::hash::{BuildHasher, Hash};

/// Has a fixed seed, so that the same traces always give the same answer.
#[inline]
pub fn digest(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}
