//! Finds the length of an image that came as a bare address.

use object::elf;
use object::read::elf::{FileHeader, SectionHeader};

use crate::cubin::{self, Header, LE, Section};
use crate::{Error, MAX_ENTRY_BYTES, fatbin};

type Read<'a> = &'a mut dyn FnMut(usize, &mut [u8]) -> usize;

const CHUNK_BYTES: usize = 16 << 10;

/// The length of the fatbin, cubin or PTX text, with its NUL, that `read` gives access to.
///
/// `read(offset, buffer)` fills `buffer` from the image and returns how many bytes were readable.
/// It may be asked for bytes past the image's end.
pub fn measure(read: &mut dyn FnMut(usize, &mut [u8]) -> usize) -> Result<usize, Error> {
    let mut start = [0; size_of::<Header>()];
    let start = fill(read, 0, &mut start);
    let (what, length) = if start.starts_with(&fatbin::MAGIC) {
        ("fatbin", Some(fatbin::extent(start)?.end))
    } else if cubin::is_cubin(start) {
        ("cubin", cubin_length(cubin::header(start)?, read))
    } else {
        return text_length(read);
    };
    length
        .filter(|&length| isize::try_from(length).is_ok() && read(length - 1, &mut [0]) == 1)
        .ok_or(Error::Truncated(what))
}

fn fill<'a>(read: Read, offset: usize, buffer: &'a mut [u8]) -> &'a [u8] {
    let readable = read(offset, buffer).min(buffer.len());
    &buffer[..readable]
}

fn cubin_length(header: &Header, read: Read) -> Option<usize> {
    let end_of = |offset: u64, size: u64| {
        let end = usize::try_from(offset.checked_add(size)?).ok();
        end.filter(|&end| end <= MAX_ENTRY_BYTES)
    };
    let mut chunk = vec![0; CHUNK_BYTES];
    let sections_start = end_of(header.e_shoff(LE), 0)?;
    let section_count = match header.e_shnum(LE) {
        // A count too large for the header is kept in the first section.
        0 if sections_start != 0 => {
            let first = fill(read, sections_start, &mut chunk[..size_of::<Section>()]);
            object::from_bytes::<Section>(first).ok()?.0.sh_size(LE)
        }
        count => count.into(),
    };
    let sections_size = section_count.checked_mul(size_of::<Section>() as u64)?;
    let sections_end = end_of(header.e_shoff(LE), sections_size)?;
    let segments_size = u64::from(header.e_phnum(LE)) * u64::from(header.e_phentsize(LE));
    let tables_end = end_of(header.e_phoff(LE), segments_size)?.max(sections_end);

    // NVIDIA's tools write the tables last. Only a section that starts after them adds to the
    // length: several CUDA section types have a size and yet no bytes in the file.
    let mut end = tables_end.max(size_of::<Header>());
    for at in (sections_start..sections_end).step_by(CHUNK_BYTES) {
        let wanted = CHUNK_BYTES.min(sections_end - at);
        let bytes = fill(read, at, &mut chunk[..wanted]);
        let count = wanted / size_of::<Section>();
        for section in object::slice_from_bytes::<Section>(bytes, count).ok()?.0 {
            if section.sh_type(LE) != elf::SHT_NOBITS && section.sh_offset(LE) >= tables_end as u64 {
                end = end.max(end_of(section.sh_offset(LE), section.sh_size(LE))?);
            }
        }
    }
    Some(end)
}

fn text_length(read: Read) -> Result<usize, Error> {
    let mut chunk = vec![0; CHUNK_BYTES];
    let mut began = false;
    for at in (0..MAX_ENTRY_BYTES).step_by(CHUNK_BYTES) {
        let bytes = fill(read, at, &mut chunk);
        if !began {
            // PTX starts with `.version`, or with a comment.
            match bytes.trim_ascii_start().first() {
                Some(b'.' | b'/') => began = true,
                None if bytes.len() == CHUNK_BYTES => {}
                _ => return Err(Error::NotAnImage),
            }
        }
        if let Some(nul) = memchr::memchr(0, bytes) {
            return Ok(at + nul + 1);
        }
        if bytes.len() < CHUNK_BYTES {
            return Err(Error::Truncated("PTX"));
        }
    }
    Err(Error::damaged("PTX", "it does not end within 1 GiB"))
}
