//! Addresses among a launch's arguments, which differ between any two runs.

use std::ops::Range;

use crate::model::AddressSpace;

/// Stands for any address that was passed as an integer.
pub const ADDRESS: u64 = USER_MAPPINGS.start;
/// Where Linux puts heaps, maps and stacks, and so the driver its handles and most device memory.
const USER_MAPPINGS: Range<u64> = 0x5500_0000_0000..0x8000_0000_0000;

pub fn is_user_mapping(bits: u64) -> bool {
    USER_MAPPINGS.contains(&bits)
}

/// Little-endian, from up to 8 bytes.
#[inline]
pub fn bits_of(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// The same, or [`ADDRESS`] for any address.
#[inline]
pub fn comparable_bits(bytes: &[u8], memory: &AddressSpace) -> u64 {
    let bits = bits_of(bytes);
    let is_address = bits > u64::from(u32::MAX) && (is_user_mapping(bits) || memory.number_at(bits).is_some());
    if is_address { ADDRESS } else { bits }
}
