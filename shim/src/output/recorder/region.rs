//! A part of the file that is written as memory.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU64;

use crate::sys::descriptor::Checked;
use crate::sys::fork::with_fork_lock;
use crate::sys::mapping::Mapping;

pub struct Region {
    pub bytes: Mapping,
    /// Where the file system cannot map: the place that changes must be copied to.
    copy_to: Option<u64>,
}

impl Region {
    /// Writing `initial` first reserves the space, so a full disk is an error here and no SIGBUS later.
    pub fn new(file: &Checked, offset: u64, initial: &[u8], may_map: bool) -> io::Result<Self> {
        file.write_at(initial, offset)?;
        Self::over(file, offset, initial, may_map)
    }

    /// For a place that already holds `initial`.
    pub fn over(file: &Checked, offset: u64, initial: &[u8], may_map: bool) -> io::Result<Self> {
        // A child that another thread forked meanwhile would have the mapping, and with it the file's lock.
        if may_map && let Ok(bytes) = with_fork_lock(|| Mapping::of_file(file.file(), offset, initial.len())) {
            return Ok(Self { bytes, copy_to: None });
        }
        let mut bytes = Mapping::anonymous(initial.len())?;
        bytes.as_mut().copy_from_slice(initial);
        Ok(Self { bytes, copy_to: Some(offset) })
    }

    #[inline]
    pub fn is_mapped(&self) -> bool {
        self.copy_to.is_none()
    }

    /// `offset` is that of a word of a header.
    #[inline(always)]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: regions and their headers' words are 8-byte aligned, and the mapping outlives the borrow.
        unsafe { AtomicU64::from_ptr(self.bytes.as_ptr().add(offset).cast()) }
    }

    /// Copies a change to the file, unless mapping has done so.
    pub fn sync(&self, file: &Checked, changed: Range<usize>) -> io::Result<()> {
        self.copy_to.map_or(Ok(()), |offset| {
            file.write_at(&self.bytes.as_ref()[changed.clone()], offset + changed.start as u64)
        })
    }
}
