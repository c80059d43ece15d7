//! Single instructions, and the platform's constants.

use std::arch::asm;
use std::arch::x86_64::{__cpuid, _MM_HINT_T1, _mm_prefetch, _rdtsc};
use std::ffi::CStr;

pub const PAGE: usize = 4096;
/// The version of glibc's oldest symbols, which every glibc for this processor has.
pub const GLIBC_BASE_VERSION: &CStr = c"GLIBC_2.2.5";
const CACHE_LINE: usize = 64;

/// The time-stamp counter.
#[inline(always)]
pub fn counter() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { _rdtsc() }
}

/// Whether the processor says that [`counter`] ticks steadily.
pub fn counter_is_invariant() -> bool {
    __cpuid(0x8000_0007).edx & 1 << 8 != 0
}

/// Starts bringing these bytes into the second-level cache.
#[inline(always)]
pub fn prefetch(start: *const u8, len: usize) {
    for offset in (0..len).step_by(CACHE_LINE) {
        // SAFETY: a prefetch is a hint, and never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(start.wrapping_add(offset).cast()) };
    }
}

/// Loads a word that belongs to no object that Rust knows of, such as one of another function's frame.
///
/// # Safety
/// The word can be read.
#[inline(always)]
pub unsafe fn load_word(address: u64) -> u64 {
    let word;
    // SAFETY: the caller's promise.
    unsafe { asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags)) };
    word
}
