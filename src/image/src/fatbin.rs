//! The fatbin container, and the wrapper through which programs register one.

use crate::Error;
use crate::arch::{Arch, Form, Reach};
use crate::bytes::{span, u16_at, u32_at, u64_at};
use crate::entry::{Codec, Entry, Listing, Member};

pub const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
const HEADER_LEN: usize = 16;
const WRAPPER_MAGIC: u32 = 0x4662_43b1;

const KIND_PTX: u16 = 1;
const KIND_CUBIN: u16 = 2;
const KIND_LTO_IR: u16 = 8;
const KIND_TILE_IR: u16 = 0x80;
const KIND_GROUP: u16 = 0x100;

const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
const FLAG_EXACT: u64 = 0x10_0000;
const FLAG_FAMILY: u64 = 0x20_0000;

/// What a program passes to `__cudaRegisterFatBinary`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wrapper {
    /// The address of the fatbin.
    pub fatbin: u64,
    /// The address of a null-terminated array of further fatbins' addresses; 0 for version 1.
    pub list: u64,
}

impl Wrapper {
    pub const LEN: usize = 24;

    /// The wrapper that `bytes` start with, if they do.
    pub fn parse(bytes: &[u8]) -> Option<Wrapper> {
        let (fatbin, last) = (u64_at(bytes, 8)?, u64_at(bytes, 16)?);
        match (u32_at(bytes, 0)?, u32_at(bytes, 4)?) {
            (WRAPPER_MAGIC, 1) => Some(Wrapper { fatbin, list: 0 }),
            (WRAPPER_MAGIC, 2) => Some(Wrapper { fatbin, list: last }),
            _ => None,
        }
    }
}

/// Where the entries start and end, according to the fatbin's header.
pub fn extent(fatbin: &[u8]) -> Result<std::ops::Range<usize>, Error> {
    let fields = || Some((u16_at(fatbin, 4)?, u16_at(fatbin, 6)?, u64_at(fatbin, 8)?));
    let (version, start, length) = fields().ok_or(Error::Truncated("fatbin"))?;
    if version != 1 {
        return Err(damaged(format_args!("unknown version {version}")));
    }
    span(start.into(), length, usize::MAX)
        .filter(|entries| entries.start >= HEADER_LEN)
        .ok_or_else(|| damaged("impossible lengths in its header"))
}

/// Lists entries up to the first that is damaged or cut short.
pub fn list(fatbin: &[u8]) -> Listing {
    let extent = match extent(fatbin) {
        Ok(extent) => extent,
        Err(error) => return Listing::failed(error),
    };
    let cut_short = extent.end > fatbin.len();
    let fatbin = &fatbin[..extent.end.min(fatbin.len())];
    let mut listing = Listing { length: extent.start.min(fatbin.len()), ..Listing::default() };
    while listing.length < extent.end {
        let number = listing.entries.len() + 1;
        let Some((entry, end)) = entry_at(fatbin, listing.length, number) else {
            listing.error = Some(if cut_short {
                Error::Truncated("fatbin")
            } else {
                damaged(format_args!("impossible lengths in entry {number}"))
            });
            break;
        };
        listing.entries.push(entry);
        listing.length = end;
    }
    listing
}

fn damaged(why: impl ToString) -> Error {
    Error::damaged("fatbin", why)
}

/// The fixed part of the header of an entry, or of a group's member.
struct Header {
    kind: u16,
    /// From the header to the payload; for a member, its offset in the group's payload.
    payload_offset: usize,
    stored_size: u64,
    compressed_size: u32,
    /// Locates the options, or a group's table of members.
    extra_offset: usize,
    arch: u32,
    identifier_end: usize,
    flags: u64,
    decompressed_size: u64,
}

impl Header {
    const LEN: usize = 64;

    fn parse(bytes: &[u8]) -> Option<Header> {
        Some(Header {
            kind: u16_at(bytes, 0)?,
            payload_offset: u32_at(bytes, 4)? as usize,
            stored_size: u64_at(bytes, 8)?,
            compressed_size: u32_at(bytes, 16)?,
            extra_offset: u32_at(bytes, 20)? as usize,
            arch: u32_at(bytes, 28)?,
            identifier_end: string_end(bytes, 32)?,
            flags: u64_at(bytes, 40)?,
            decompressed_size: u64_at(bytes, 56)?,
        })
    }

    fn arch(&self) -> Result<Arch, Error> {
        let form = match self.kind {
            KIND_PTX => Form::Ptx,
            KIND_CUBIN => Form::Cubin,
            KIND_LTO_IR => return Err(Error::Unsupported("LTO IR")),
            KIND_TILE_IR => return Err(Error::Unsupported("Tile IR")),
            _ => return Err(Error::Unsupported("an unknown kind of entry")),
        };
        let reach = if self.flags & FLAG_EXACT != 0 {
            Reach::Exact
        } else if self.flags & FLAG_FAMILY != 0 {
            Reach::Family
        } else {
            Reach::Usual
        };
        Ok(Arch { form, number: self.arch, reach })
    }

    fn codec(&self) -> Codec {
        if self.flags & FLAG_ZSTD != 0 {
            Codec::Zstd
        } else if self.flags & FLAG_LZ4 != 0 {
            Codec::Lz4
        } else {
            Codec::Plain
        }
    }
}

/// The end, NUL included, of the string that the offset and length at `at` locate.
fn string_end(header: &[u8], at: usize) -> Option<usize> {
    Some(u32_at(header, at)? as usize + u32_at(header, at + 4)? as usize + 1)
}

/// The entry at `at` and the offset of the next.
fn entry_at(fatbin: &[u8], at: usize, number: usize) -> Option<(Entry, usize)> {
    let header = Header::parse(fatbin.get(at..)?).filter(|h| h.payload_offset >= Header::LEN)?;
    let stored = span(at + header.payload_offset, header.stored_size, fatbin.len())?;
    let codec = header.codec();
    let (payload, size) = match codec {
        Codec::Plain => (stored.clone(), header.stored_size),
        // Neither decoder takes the padding that follows.
        Codec::Lz4 | Codec::Zstd => {
            (span(stored.start, header.compressed_size.into(), stored.end)?, header.decompressed_size)
        }
    };
    let members = if header.kind == KIND_GROUP {
        group_members(fatbin[at..stored.start].get(header.extra_offset..)?, size)?
    } else {
        vec![Member { arch: header.arch(), offset: 0, size }]
    };
    let entry = Entry { number, payload, codec, size, members };
    Some((entry, stored.end))
}

/// Reads a group's table. Together the members must fit in its `size` decompressed bytes.
fn group_members(table: &[u8], mut size: u64) -> Option<Vec<Member>> {
    let count = u32_at(table, 0)?;
    let mut rest = table.get(8..)?;
    let mut members = Vec::new();
    for _ in 0..count {
        let header = Header::parse(rest)?;
        size = size.checked_sub(header.stored_size)?;
        members.push(Member { arch: header.arch(), offset: header.payload_offset, size: header.stored_size });
        // No field holds a member header's length: it ends with the last thing that it locates.
        let options_end = match header.extra_offset {
            0 => 0,
            at => string_end(rest, at)?,
        };
        let length = Header::LEN.max(header.identifier_end).max(options_end);
        rest = rest.get(length.next_multiple_of(8)..).unwrap_or_default();
    }
    Some(members)
}
