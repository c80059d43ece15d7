//! Reading a loaded object in place: its segments, build id and exported symbols.

use libc::{Elf64_Phdr, Elf64_Sym};

use super::objects::Object;

const NT_GNU_BUILD_ID: u32 = 3;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;

/// The loaded segment that holds `address`.
pub fn segment_at<'a>(object: &Object<'a>, address: u64) -> Option<&'a Elf64_Phdr> {
    let offset = address.wrapping_sub(object.bias);
    headers(object, libc::PT_LOAD).find(|load| offset.wrapping_sub(load.p_vaddr) < load.p_memsz)
}

/// From `address` to the end of its segment, if that can be read.
pub fn bytes_from<'a>(object: &Object<'a>, address: u64) -> Option<&'a [u8]> {
    let load = segment_at(object, address).filter(|load| load.p_flags & libc::PF_R != 0)?;
    let end = object.bias.wrapping_add(load.p_vaddr) + load.p_memsz;
    // SAFETY: the loader mapped the whole segment readable, and keeps it while `object` is borrowed.
    Some(unsafe { std::slice::from_raw_parts(address as *const u8, (end - address) as usize) })
}

pub fn headers<'a>(object: &Object<'a>, kind: u32) -> impl Iterator<Item = &'a Elf64_Phdr> {
    let all = object.headers.iter();
    all.filter(move |header| header.p_type == kind)
}

pub fn contents<'a>(object: &Object<'a>, header: &Elf64_Phdr) -> Option<&'a [u8]> {
    bytes_from(object, object.bias.wrapping_add(header.p_vaddr))?.get(..header.p_memsz as usize)
}

/// In hex.
pub fn build_id(object: &Object<'_>) -> Option<String> {
    let id = headers(object, libc::PT_NOTE).find_map(|header| {
        let align = if header.p_align == 8 { 8 } else { 4 };
        let mut notes = contents(object, header)?;
        loop {
            let name_end = 12 + u32_at(notes, 0)? as usize;
            let start = name_end.next_multiple_of(align);
            let end = start + u32_at(notes, 4)? as usize;
            if u32_at(notes, 8)? == NT_GNU_BUILD_ID && notes.get(12..name_end)? == b"GNU\0" {
                return notes.get(start..end);
            }
            notes = notes.get(end.next_multiple_of(align)..)?;
        }
    })?;
    Some(id.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// The address at which this very object exports `name`.
///
/// `dlsym` would miss a library that was opened locally, change what `dlerror` says, and wait for
/// any constructor that another thread is running.
pub fn export(object: &Object<'_>, name: &str) -> Option<u64> {
    let table = dynamic_table(object, DT_GNU_HASH)?;
    let hash = name.bytes().fold(5381_u32, |hash, byte| {
        hash.wrapping_mul(33).wrapping_add(byte.into())
    });
    let field = |index: usize| u32_at(table, 4 * index).map(|value| value as usize);
    let (buckets, first_symbol, filter_words) = (field(0)?, field(1)?, field(2)?);
    let buckets_at = 4 + 2 * filter_words;
    let mut index = field(buckets_at + (hash as usize).checked_rem(buckets)?)?;
    loop {
        // An empty bucket holds 0, which is below the first symbol.
        let link = field(buckets_at + buckets + index.checked_sub(first_symbol)?)?;
        if link | 1 == hash as usize | 1 {
            let symbol = dynamic_table(object, DT_SYMTAB)?.get(index * size_of::<Elf64_Sym>()..)?;
            let text = dynamic_table(object, DT_STRTAB)?.get(u32_at(symbol, 0)? as usize..)?;
            let defined = u32_at(symbol, 4)? >> 16 != 0;
            if defined && text.strip_prefix(name.as_bytes())?.first() == Some(&0) {
                return Some(object.bias.wrapping_add(u64_at(symbol, 8)?));
            }
        }
        if link & 1 == 1 {
            return None;
        }
        index += 1;
    }
}

fn dynamic_table<'a>(object: &Object<'a>, tag: u64) -> Option<&'a [u8]> {
    let entries = contents(object, headers(object, libc::PT_DYNAMIC).next()?)?;
    let entry = entries.chunks(16).find(|it| u64_at(it, 0) == Some(tag))?;
    let address = u64_at(entry, 8)?;
    // The loader adds the bias in place, except where the entries are read-only.
    bytes_from(object, address).or_else(|| bytes_from(object, object.bias.wrapping_add(address)))
}

pub fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}
