//! A cubin as the driver loaded it, so that its symbols and lines hold the GPU's addresses.

use addr2line::gimli::{DebugLine, DebugLineOffset, EndianSlice, LineProgramHeader, LittleEndian};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym};

/// In a symbol's `st_other`: a kernel, as against a device function.
const ENTRY_POINT: u8 = 0x10;

type Slice<'a> = EndianSlice<'a, LittleEndian>;

pub struct Cubin<'a> {
    bytes: &'a [u8],
    sections: SectionTable<'a, FileHeader64<LE>>,
}

impl<'a> Cubin<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let sections = FileHeader64::<LE>::parse(bytes).ok()?.sections(LE, bytes);
        Some(Self { bytes, sections: sections.ok()? })
    }

    pub fn kernel_at(&self, pc: u64) -> Option<String> {
        let symbols = self.sections.symbols(LE, self.bytes, elf::SHT_SYMTAB).ok()?;
        let kernel = symbols.iter().find(|symbol| {
            let offset = pc.checked_sub(symbol.st_value(LE));
            symbol.st_type() == elf::STT_FUNC
                && symbol.st_other().0 & ENTRY_POINT != 0
                && offset.is_some_and(|offset| offset < symbol.st_size(LE))
        })?;
        let name = symbols.symbol_name(LE, kernel).ok()?;
        Some(String::from_utf8_lossy(name).into_owned())
    }

    /// The file and line of an instruction. A `-lineinfo` build has line programs and no
    /// compilation units, so the programs are walked one after another.
    pub fn line_at(&self, pc: u64) -> Option<(String, u32)> {
        let (_, section) = self.sections.section_by_name(LE, b".debug_line")?;
        let programs = DebugLine::new(section.data(LE, self.bytes).ok()?, LittleEndian);
        let mut offset = 0;
        loop {
            let program = programs.program(DebugLineOffset(offset), 8, None, None);
            let mut rows = program.ok()?.rows();
            let header = rows.header();
            offset += header.unit_length() + usize::from(header.format().initial_length_size());
            let mut before = None;
            while let Ok(Some((header, row))) = rows.next_row() {
                if let Some((start, file, line)) = before
                    && (start..row.address()).contains(&pc)
                {
                    return Some((path(header, file)?, u32::try_from(line).ok()?));
                }
                let line = row.line().filter(|_| !row.end_sequence());
                before = line.map(|line| (row.address(), row.file_index(), line.get()));
            }
        }
    }
}

fn path(header: &LineProgramHeader<Slice<'_>>, file: u64) -> Option<String> {
    let text = |value| match value {
        addr2line::gimli::AttributeValue::String(text) => Some(Slice::to_string_lossy(&text)),
        _ => None,
    };
    let file = header.file(file)?;
    let folder = file.directory(header).and_then(text).unwrap_or_default();
    let path = std::path::Path::new(&*folder).join(&*text(file.path_name())?);
    Some(path.to_string_lossy().into_owned())
}
