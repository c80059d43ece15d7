//! A dump's tables. Each is a section of rows, whose link and info name a row of its parent table.
//! Newer drivers lengthen the rows, so a field may be absent.

use cudatrace_trace::event::Dim3;
use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, ReadRef};

use super::error::Error;

const MACHINE_CUDA: u16 = 190;
const TYPE_CORE: u16 = 4;
/// No GPU has nearly this many threads resident, so a dump with more rows is damaged.
const MAX_ROWS: usize = 1 << 22;
/// Of one section that is read.
const MAX_SECTION_BYTES: u64 = 1 << 30;

/// Section types.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Table {
    RelocatedCubin = 0x8000_0007,
    Calls = 0x8000_0008,
    Multiprocessors = 0x8000_000b,
    Grids = 0x8000_000c,
    Warps = 0x8000_000e,
    Threads = 0x8000_000f,
    Params = 0x8000_0012,
    Metadata = 0x8000_0016,
}

// The offsets of the fields that are used, by table.

pub mod grid {
    pub const ID: usize = 0;
    pub const ENTRY: usize = 24;
    pub const MODULE: usize = 32;
    pub const GRID: usize = 72;
    pub const BLOCK: usize = 84;
}

pub mod multiprocessor {
    pub const EXCEPTION: usize = 8;
    pub const ERROR_PC_VALID: usize = 12;
    pub const ERROR_PC: usize = 16;
}

pub mod block {
    pub const GRID_ID: usize = 0;
    pub const INDEX: usize = 8;
}

pub mod warp {
    pub const ERROR_PC: usize = 0;
    pub const ERROR_PC_VALID: usize = 24;
}

pub mod thread {
    pub const PC: usize = 0;
    pub const INDEX: usize = 20;
    pub const EXCEPTION: usize = 32;
    pub const SYSCALL_DEPTH: usize = 40;
}

mod call {
    pub const RETURN_ADDRESS: usize = 8;
    pub const LEVEL: usize = 16;
}

pub mod metadata {
    pub const FLAGS: usize = 24;
    pub const TIMESTAMP: usize = 28;
}

mod module {
    pub const HANDLE: usize = 0;
}

/// A section's index, and a row's index in it.
type Place = (usize, usize);

#[derive(Clone, Copy)]
pub struct Row<'a> {
    bytes: &'a [u8],
    place: Place,
    pub parent: Place,
}

impl Row<'_> {
    pub fn u32(&self, at: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }

    pub fn u64(&self, at: usize) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }

    /// A field that counts only where the flag at `valid` is set.
    pub fn valid_u64(&self, at: usize, valid: usize) -> Option<u64> {
        self.u64(at).filter(|_| self.u32(valid).unwrap_or(0) != 0)
    }

    pub fn dim3(&self, at: usize) -> Option<Dim3> {
        Some([self.u32(at)?, self.u32(at + 4)?, self.u32(at + 8)?])
    }
}

pub struct Dump<'a, R> {
    data: R,
    sections: &'a [SectionHeader64<LE>],
}

impl<'a, R: ReadRef<'a>> Dump<'a, R> {
    pub fn parse(data: R) -> Result<Self, Error> {
        let header: &FileHeader64<LE> = data.read_at(0).map_err(|()| Error::NotADump)?;
        if header.e_ident.magic != object::elf::ELFMAG
            || header.e_machine(LE).0 != MACHINE_CUDA
            || header.e_type(LE).0 != TYPE_CORE
        {
            return Err(Error::NotADump);
        }
        let sections = header.section_headers(LE, data).unwrap_or_default();
        if sections.is_empty() {
            return Err(Error::Damaged);
        }
        Ok(Self { data, sections })
    }

    /// The rows of every table of one type.
    pub fn rows(&self, table: Table) -> Result<Vec<Row<'a>>, Error> {
        let (mut rows, mut bytes) = (Vec::new(), 0u64);
        for index in self.of_type(table) {
            // Sections can overlap, so the file's size does not bound their sum.
            bytes = bytes.saturating_add(self.sections[index].sh_size(LE));
            if bytes > MAX_SECTION_BYTES || self.bytes(index).is_none() {
                return Err(Error::Damaged);
            }
            rows.extend(self.rows_of(index).take(MAX_ROWS));
            if rows.len() >= MAX_ROWS {
                return Err(Error::Damaged);
            }
        }
        Ok(rows)
    }

    pub fn parent(&self, row: &Row<'a>) -> Option<Row<'a>> {
        self.row(row.parent)
    }

    /// A field of the one row, whose length is not declared.
    pub fn metadata(&self, at: usize) -> Option<u32> {
        let bytes = self.bytes(self.of_type(Table::Metadata).next()?)?;
        Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
    }

    /// A grid's parameter block.
    pub fn params(&self, grid: &Row<'a>) -> Option<&'a [u8]> {
        self.bytes(self.child(Table::Params, grid)?)
    }

    /// Where a thread goes on when the call at `level` returns; the innermost is 0.
    pub fn return_address(&self, thread: &Row<'a>, level: u32) -> Option<u64> {
        let mut calls = self.rows_of(self.child(Table::Calls, thread)?);
        calls.find(|row| row.u32(call::LEVEL) == Some(level))?.u64(call::RETURN_ADDRESS)
    }

    /// The cubins as loaded, of one module or of all.
    pub fn cubins(&self, handle: Option<u64>) -> impl Iterator<Item = &'a [u8]> {
        let handle_of = |index| self.row(self.parent_of(index))?.u64(module::HANDLE);
        let mut room = MAX_SECTION_BYTES;
        self.of_type(Table::RelocatedCubin)
            .filter(move |&index| handle.is_none() || handle_of(index) == handle)
            .map_while(move |index| {
                room = room.checked_sub(self.sections[index].sh_size(LE))?;
                self.bytes(index)
            })
    }

    fn of_type(&self, table: Table) -> impl Iterator<Item = usize> {
        let indices = 0..self.sections.len();
        indices.filter(move |&index| self.sections[index].sh_type(LE).0 == table as u32)
    }

    fn child(&self, table: Table, row: &Row<'a>) -> Option<usize> {
        self.of_type(table).find(|&index| self.parent_of(index) == row.place)
    }

    fn parent_of(&self, index: usize) -> Place {
        let section = &self.sections[index];
        (section.sh_link(LE) as usize, section.sh_info(LE) as usize)
    }

    fn rows_of(&self, index: usize) -> impl Iterator<Item = Row<'a>> {
        (0..).map_while(move |at| self.row((index, at)))
    }

    fn row(&self, place @ (index, at): Place) -> Option<Row<'a>> {
        let size = usize::try_from(self.sections.get(index)?.sh_entsize(LE)).ok();
        let mut rows = self.bytes(index)?.chunks_exact(size.filter(|&it| it > 0)?);
        Some(Row { bytes: rows.nth(at)?, place, parent: self.parent_of(index) })
    }

    fn bytes(&self, index: usize) -> Option<&'a [u8]> {
        let section = self.sections.get(index)?;
        let size = Some(section.sh_size(LE)).filter(|&size| size <= MAX_SECTION_BYTES)?;
        self.data.read_bytes_at(section.sh_offset(LE), size).ok()
    }
}
