//! Reading a loaded object: its segments, its build id, and the symbols that it does not export.

use std::fs::File;
use std::path::Path;

use libc::Elf64_Phdr;
use object::read::elf::ElfFile64;
use object::{NativeEndian, Object as _, ObjectSymbol, ReadCache};

use super::objects::Object;

const NT_GNU_BUILD_ID: usize = 3;

/// From `address` to the end of its segment, if that can be read.
pub fn bytes_from(object: Object<'_>, address: usize) -> Option<&[u8]> {
    let segment = object.segment_at(address)?;
    let length = object.range_of(segment).end - address;
    // SAFETY: the loader mapped the whole segment readable, and keeps it while `object` lives.
    (segment.p_flags & libc::PF_R != 0).then(|| unsafe { std::slice::from_raw_parts(address as *const u8, length) })
}

pub fn headers(object: Object<'_>, kind: u32) -> impl Iterator<Item = &Elf64_Phdr> {
    let all = object.headers().iter();
    all.filter(move |header| header.p_type == kind)
}

pub fn contents<'a>(object: Object<'a>, header: &Elf64_Phdr) -> Option<&'a [u8]> {
    let range = object.range_of(header);
    bytes_from(object, range.start)?.get(..range.len())
}

/// In hex.
pub fn build_id(object: Object<'_>) -> Option<String> {
    let id = headers(object, libc::PT_NOTE).find_map(|header| {
        let align = if header.p_align == 8 { 8 } else { 4 };
        let mut notes = contents(object, header)?;
        loop {
            let field = |index: usize| Some(u32::from_ne_bytes(*notes.as_chunks().0.get(index)?) as usize);
            let name_end = 12 + field(0)?;
            let start = name_end.next_multiple_of(align);
            let end = start + field(1)?;
            if field(2)? == NT_GNU_BUILD_ID && notes.get(12..name_end)? == b"GNU\0" {
                return notes.get(start..end);
            }
            notes = notes.get(end.next_multiple_of(align)..)?;
        }
    })?;
    Some(id.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// The address, before any load bias, of a symbol in a file's full table. A stripped file has none.
pub fn hidden_symbol(path: &Path, name: &str) -> Option<usize> {
    let cache = ReadCache::new(File::open(path).ok()?);
    let file = ElfFile64::<NativeEndian, _>::parse(&cache).ok()?;
    // Only data is looked at by name, since each name is a read of its own.
    let mut data = file.symbols().filter(|symbol| symbol.kind() == object::SymbolKind::Data && symbol.size() == 8);
    data.find(|symbol| symbol.is_definition() && symbol.name() == Ok(name)).map(|symbol| symbol.address() as usize)
}
