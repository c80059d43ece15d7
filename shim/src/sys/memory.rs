//! Reads the program's memory.

use std::ffi::CStr;
use std::fs::File;
use std::os::unix::fs::FileExt;

use super::mapping::PAGE;

/// An address that the program passed to a hooked call, of memory that the call itself reads or
/// fills. Only [`Call`](crate::hook::Call) and other `Pointer`s give these out.
///
/// Reading through one is as sound as the real call: a null pointer gives `None`, and callers read
/// only what that call's documentation says is there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Pointer(usize);

/// Types for which any bytes are a value.
pub trait Plain: Copy {}
impl Plain for u32 {}
impl Plain for u64 {}
impl Plain for usize {}
impl Plain for Pointer {}
impl<T: Plain, const N: usize> Plain for [T; N] {}

impl Pointer {
    pub const NULL: Self = Self(0);

    /// # Safety
    /// `address` is null, or was given by the program or the driver as described above.
    #[inline(always)]
    pub unsafe fn new(address: usize) -> Self {
        Self(address)
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.0
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Null stays null.
    #[inline(always)]
    pub fn plus(self, offset: usize) -> Self {
        if self.is_null() { self } else { Self(self.0 + offset) }
    }

    #[inline(always)]
    pub fn read<T: Plain>(self, offset: usize) -> Option<T> {
        // SAFETY: see the type; any bytes are a `T`.
        (!self.is_null()).then(|| unsafe { ((self.0 + offset) as *const T).read_unaligned() })
    }

    /// The `index`th of an array.
    #[inline(always)]
    pub fn at<T: Plain>(self, index: usize) -> Option<T> {
        self.read(index * size_of::<T>())
    }

    /// Replaces what the real call wrote to an output parameter.
    pub fn write(self, value: usize) {
        if !self.is_null() {
            // SAFETY: see the type.
            unsafe { (self.0 as *mut usize).write_unaligned(value) };
        }
    }

    /// Fills `out`; false for a null pointer.
    #[inline(always)]
    pub fn copy_to(self, out: &mut [u8]) -> bool {
        // The usual sizes are worth not calling `memcpy` for.
        match out.len() {
            _ if self.is_null() => return false,
            8 => out.copy_from_slice(&self.read::<u64>(0).unwrap_or(0).to_ne_bytes()),
            4 => out.copy_from_slice(&self.read::<u32>(0).unwrap_or(0).to_ne_bytes()),
            // SAFETY: see the type; `out` is the shim's own memory, so the two do not overlap.
            len => unsafe { std::ptr::copy_nonoverlapping(self.0 as *const u8, out.as_mut_ptr(), len) },
        }
        true
    }

    /// A C string, for the length of the hooked call.
    pub fn c_str(&self) -> Option<&CStr> {
        // SAFETY: see the type.
        (!self.is_null()).then(|| unsafe { CStr::from_ptr(self.0 as *const _) })
    }

    pub fn text(self) -> Option<String> {
        self.c_str().map(|text| text.to_string_lossy().into_owned())
    }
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
    super::uncancelled(|| File::open("/proc/self/mem").and_then(|mem| mem.read_at(out, address as u64)).unwrap_or(0))
}
