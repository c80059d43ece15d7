//! Memory mappings that are released when dropped.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::signals;
use crate::arch::PAGE;

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// The pages of a file mapping, in a list that only grows and so can be read without a lock.
struct FilePages {
    start: usize,
    len: usize,
    next: *const FilePages,
}

static FILE_PAGES: AtomicPtr<FilePages> = AtomicPtr::new(null_mut());

#[derive(Debug)]
pub struct Mapping {
    start: *mut u8,
    /// How many mapped bytes lie before `start`.
    lead: usize,
    len: usize,
}

// SAFETY: it owns its pages, which belong to no thread.
unsafe impl Send for Mapping {}
// SAFETY: through a shared reference it gives out only raw pointers and shared slices.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn anonymous(len: usize) -> io::Result<Self> {
        Self::new(len, ANONYMOUS, -1, 0)
    }

    /// The file must already have room for these bytes, or touching them raises SIGBUS. A forked
    /// child does not inherit the mapping, and so cannot write to its parent's trace.
    pub fn of_file(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        // A signal handler that forked between these steps would give its child the mapping.
        signals::held_back(|| Self::of_file_unforked(file, offset, len))
    }

    fn of_file_unforked(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        let mapping = Self::new(len, libc::MAP_SHARED | libc::MAP_POPULATE, file.as_raw_fd(), offset)?;
        let (start, len) = (mapping.start as usize - mapping.lead, mapping.lead + len);
        let pages = Box::leak(Box::new(FilePages { start, len, next: null_mut() }));
        let _ = FILE_PAGES.fetch_update(AcqRel, Acquire, |next| {
            pages.next = next;
            Some(&raw mut *pages)
        });
        mapping.advise(libc::MADV_DONTFORK);
        Ok(mapping)
    }

    /// A stack of `len` bytes, which starts at [`as_ptr`](Self::as_ptr). To run off it faults, and does
    /// not write over whatever lies below.
    pub fn stack(len: usize) -> io::Result<Self> {
        let mut mapping = Self::anonymous(PAGE + len)?;
        // SAFETY: the page is this mapping's own, and is not handed out.
        if unsafe { libc::mprotect(mapping.start.cast(), PAGE, libc::PROT_NONE) } != 0 {
            return Err(io::Error::last_os_error());
        }
        (mapping.start, mapping.lead, mapping.len) = (mapping.start.wrapping_add(PAGE), PAGE, len);
        Ok(mapping)
    }

    fn new(len: usize, flags: i32, fd: i32, offset: u64) -> io::Result<Self> {
        let lead = offset as usize % PAGE;
        // SAFETY: without MAP_FIXED the kernel picks addresses that nothing uses.
        let start = unsafe { libc::mmap(null_mut(), lead + len, READ_WRITE, flags, fd, offset as i64 - lead as i64) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { start: start.cast::<u8>().wrapping_add(lead), lead, len })
    }

    /// Advice that an old kernel does not know is simply not taken.
    pub fn advise(&self, advice: i32) {
        // SAFETY: the range is this mapping's own, and no advice used here changes it for this process.
        unsafe { libc::madvise(self.start.sub(self.lead).cast(), self.lead + self.len, advice) };
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }
}

impl AsRef<[u8]> for Mapping {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the bytes are mapped until the drop, and other processes only read them.
        unsafe { std::slice::from_raw_parts(self.as_ptr(), self.len) }
    }
}

impl AsMut<[u8]> for Mapping {
    #[inline]
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `as_ref`, and `&mut self` makes the borrow unique.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.start.sub(self.lead).cast(), self.lead + self.len) };
    }
}

/// In a forked child, which lacks the file mappings: forgets them. With `fill`, scratch memory takes their
/// places, for code that was in the middle of writing to one.
pub fn forget_file_mappings(fill: bool) {
    let mut next = FILE_PAGES.swap(null_mut(), AcqRel).cast_const();
    // SAFETY: the list's items are leaked, and do not change once they are in it.
    while let Some(pages) = unsafe { next.as_ref() }.filter(|_| fill) {
        // SAFETY: without MAP_FIXED the address is taken only if nothing uses it.
        unsafe { libc::mmap(pages.start as *mut _, pages.len, READ_WRITE, ANONYMOUS, -1, 0) };
        next = pages.next;
    }
}
