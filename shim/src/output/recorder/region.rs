//! A part of the file that is written as memory.

use std::io;
use std::ops::Range;

use crate::sys::descriptor::Checked;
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
        if may_map && let Ok(bytes) = Mapping::of_file(file.file(), offset, initial.len()) {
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

    /// Copies a change to the file, unless mapping has done so.
    pub fn sync(&self, file: &Checked, changed: Range<usize>) -> io::Result<()> {
        self.copy_to.map_or(Ok(()), |offset| {
            file.write_at(&self.bytes.as_ref()[changed.clone()], offset + changed.start as u64)
        })
    }
}
