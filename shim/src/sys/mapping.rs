//! Memory mappings that are released when dropped.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

pub const PAGE: usize = 4096;

#[derive(Debug)]
pub struct Mapping {
    start: *mut u8,
    /// How far into its page `start` is.
    lead: usize,
    len: usize,
}

// SAFETY: it owns its pages, which belong to no thread.
unsafe impl Send for Mapping {}
// SAFETY: through a shared reference it gives out only raw pointers and shared slices.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn anonymous(len: usize) -> io::Result<Self> {
        Self::new(len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1, 0)
    }

    /// The file must already have room for these bytes, or touching them raises SIGBUS. A forked
    /// child does not inherit the mapping, and so cannot write to its parent's trace.
    pub fn of_file(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        let mapping = Self::new(len, libc::MAP_SHARED | libc::MAP_POPULATE, file.as_raw_fd(), offset)?;
        mapping.advise(libc::MADV_DONTFORK);
        Ok(mapping)
    }

    fn new(len: usize, flags: i32, fd: i32, offset: u64) -> io::Result<Self> {
        let lead = offset as usize % PAGE;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: without MAP_FIXED the kernel picks addresses that nothing uses.
        let start = unsafe { libc::mmap(null_mut(), lead + len, access, flags, fd, offset as i64 - lead as i64) };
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
