//! The debugger interface's exception codes, in words.

const DEVICE_STACK_OVERFLOW: u32 = 3;
const DEVICE_ILLEGAL_ADDRESS: u32 = 10;
const UNKNOWN: u32 = u32::MAX;

/// Whether the warp that reports the exception is the one that caused it. One of the whole device
/// is reported by whichever warps were running.
pub fn is_precise(code: u32) -> bool {
    !matches!(code, DEVICE_STACK_OVERFLOW | DEVICE_ILLEGAL_ADDRESS | UNKNOWN)
}

pub fn name(code: u32) -> Option<String> {
    let name = match code {
        0 | UNKNOWN => return None,
        1 | DEVICE_ILLEGAL_ADDRESS | 14 => "illegal address",
        2 | DEVICE_STACK_OVERFLOW | 9 | 33 | 35 => "stack overflow",
        4 | 26 | 27 => "illegal instruction",
        5 => "shared or local address out of range",
        6 | 11 => "misaligned address",
        7 => "invalid address space",
        8 | 23 | 24 => "invalid program counter",
        12 => "failed assert",
        13 => "failed system call",
        15 | 16 => "invalid system-wide atomic",
        17 => "cluster address out of range",
        18 | 34 => "block not present in the cluster",
        19 => "overwritten stack canary",
        20 => "invalid tensor memory access",
        21 => "leaked tensor memory",
        22 => "call that needs a newer driver",
        25 | 28 => "invalid register",
        29 => "invalid constant address",
        30 => "access to unmapped memory",
        31 => "barrier arrival mismatch",
        32 => "uncorrectable error in cluster memory",
        _ => return Some(format!("exception {code}")),
    };
    Some(name.to_owned())
}
