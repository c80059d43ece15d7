//! The record of a [`Scan`]: its head, then each buffer, with its counts unless all are zero.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::event::{Buffer, Contents, Dtype, MAX_BUFFERS, Scan, Skipped};

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Head {
    id: U64,
    /// 0 for a launch, and else the copy's number plus one.
    copy: U64,
    buffers: u32,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct StoredBuffer {
    address: U64,
    bytes: U64,
    /// Before and after.
    hashes: [U64; 2],
    flags: u16,
    argument: u16,
    /// Its number plus one, or 0.
    dtype: u16,
    /// Its place in [`SKIPS`] plus one, or 0.
    skipped: u16,
}

const TENSOR: u16 = 1;
const NEW: u16 = 2;
const CARRIED: u16 = 4;
const READ_ONLY: u16 = 8;
/// Of the side before; the side after has the next bit of each.
const IS_READ: u16 = 16;
const HAS_COUNTS: u16 = 64;

const SKIPS: [Skipped; 5] = [Skipped::Unknown, Skipped::TooLarge, Skipped::Foreign, Skipped::Freed, Skipped::Workspace];

/// Everything after the record's first word.
pub fn encode(scan: &Scan, out: &mut Vec<u8>) {
    let buffers = &scan.buffers[..scan.buffers.len().min(MAX_BUFFERS)];
    let copy = scan.copy.map_or(0, |number| number.saturating_add(1));
    out.extend(Head { id: scan.id.into(), copy: copy.into(), buffers: buffers.len() as u32 }.as_bytes());
    for buffer in buffers {
        let sides = [buffer.before, buffer.after];
        let counts = sides.map(|side| side.map(|it| it.words()).filter(|words| *words != [0; 8]));
        let flags = [
            (buffer.tensor, TENSOR),
            (buffer.new, NEW),
            (buffer.carried, CARRIED),
            (buffer.read_only, READ_ONLY),
            (sides[0].is_some(), IS_READ),
            (sides[1].is_some(), IS_READ << 1),
            (counts[0].is_some(), HAS_COUNTS),
            (counts[1].is_some(), HAS_COUNTS << 1),
        ];
        let stored = StoredBuffer {
            address: buffer.address.into(),
            bytes: buffer.bytes.into(),
            hashes: sides.map(|side| side.map_or(0, |it| it.hash).into()),
            flags: flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum(),
            argument: buffer.argument,
            dtype: buffer.dtype.map_or(0, |dtype| u16::from(dtype.0) + 1),
            skipped: SKIPS.iter().position(|it| Some(*it) == buffer.skipped).map_or(0, |at| at as u16 + 1),
        };
        out.extend(stored.as_bytes());
        counts.iter().flatten().for_each(|words| out.extend(words.as_bytes()));
    }
}

/// `None` if it is cut short.
pub fn decode(mut bytes: &[u8]) -> Option<Scan> {
    fn take<T: FromBytes>(bytes: &mut &[u8]) -> Option<T> {
        let value;
        (value, *bytes) = T::read_from_prefix(bytes).ok()?;
        Some(value)
    }
    let head: Head = take(&mut bytes)?;
    let buffer = |_| {
        let stored: StoredBuffer = take(&mut bytes)?;
        let has = |flag: u16| stored.flags & flag != 0;
        let dtype = stored.dtype.checked_sub(1).map(|number| number.try_into().map_or(Dtype::UNKNOWN, Dtype));
        let mut sides = [None; 2];
        for (at, side) in sides.iter_mut().enumerate() {
            let words = if has(HAS_COUNTS << at) { take(&mut bytes)? } else { [0; 8] };
            *side = has(IS_READ << at).then(|| Contents::of_words(stored.hashes[at].get(), words, dtype.is_some()));
        }
        Some(Buffer {
            address: stored.address.get(),
            bytes: stored.bytes.get(),
            argument: stored.argument,
            tensor: has(TENSOR),
            dtype,
            new: has(NEW),
            carried: has(CARRIED),
            read_only: has(READ_ONLY),
            skipped: stored.skipped.checked_sub(1).map(|at| *SKIPS.get(at as usize).unwrap_or(&Skipped::Unknown)),
            before: sides[0],
            after: sides[1],
        })
    };
    let buffers = (0..head.buffers).map(buffer).collect::<Option<_>>()?;
    Some(Scan { id: head.id.get(), copy: head.copy.get().checked_sub(1), buffers })
}

const _: () = assert!(size_of::<Head>() + MAX_BUFFERS * (size_of::<StoredBuffer>() + 64) <= 48 << 10);
