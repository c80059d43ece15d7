//! Reads memory that belongs to the program or to a library.
//!
//! A null pointer reads as `None`. Beyond that, a read is as sound as the hooked call that was given the
//! pointer, provided that it reads only what that call's documentation says is there.

use std::ffi::{CStr, c_char};
use std::fs::File;
use std::os::unix::fs::FileExt;

use super::guard::without_cancellation;
use crate::arch::PAGE;

/// # Safety
/// `pointer` is null or points to a `T`, which need not be aligned.
#[inline(always)]
pub unsafe fn read<T: Copy>(pointer: *const T) -> Option<T> {
    // SAFETY: the caller's promise.
    unsafe { read_at(pointer, 0) }
}

/// # Safety
/// `array` is null or has an `index`th item.
#[inline(always)]
pub unsafe fn read_at<T: Copy>(array: *const T, index: usize) -> Option<T> {
    // SAFETY: the caller's promise.
    (!array.is_null()).then(|| unsafe { array.add(index).read_unaligned() })
}

/// Fills `out`; false for a null pointer.
///
/// # Safety
/// `source` is null or points to that many bytes outside `out`.
#[inline(always)]
pub unsafe fn copy(source: *const u8, out: &mut [u8]) -> bool {
    if source.is_null() {
        return false;
    }
    // SAFETY: the caller's promise. The usual sizes are worth not calling `memcpy` for.
    unsafe {
        match out.len() {
            8 => out.copy_from_slice(&source.cast::<u64>().read_unaligned().to_ne_bytes()),
            4 => out.copy_from_slice(&source.cast::<u32>().read_unaligned().to_ne_bytes()),
            len => std::ptr::copy_nonoverlapping(source, out.as_mut_ptr(), len),
        }
    }
    true
}

/// # Safety
/// `string` is null or a C string that lasts for `'a`.
pub unsafe fn c_str<'a>(string: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) })
}

/// # Safety
/// `string` is null or a C string.
pub unsafe fn text(string: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    unsafe { c_str(string) }.map(|text| text.to_string_lossy().into_owned())
}

/// Copies memory whose extent is not known, through the kernel, so that an unreadable page ends the
/// copy and not the program. Returns how many bytes there were.
pub fn read_unsure(address: usize, out: &mut [u8]) -> usize {
    let mut filled = 0;
    let mut step = out.len();
    while filled < out.len() {
        let at = address.wrapping_add(filled);
        let end = out.len().min(filled + step - if step == PAGE { at % PAGE } else { 0 });
        match read_once(at, &mut out[filled..end]) {
            // A kernel may refuse a whole range for its last page.
            0 if step != PAGE => step = PAGE,
            0 => break,
            len => filled += len,
        }
    }
    filled
}

fn read_once(address: usize, out: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: out.as_mut_ptr().cast(), iov_len: out.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: out.len() };
    // SAFETY: the kernel writes only to `out`, and checks the source itself.
    let len = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
    if len >= 0 || std::io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT) {
        return len.max(0) as usize;
    }
    // Some containers forbid that call.
    without_cancellation(|| File::open("/proc/self/mem").and_then(|mem| mem.read_at(out, address as u64)).unwrap_or(0))
}
