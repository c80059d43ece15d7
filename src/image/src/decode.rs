//! Decompresses an entry and reads its kernels.

use zstd::zstd_safe::{self, DCtx};

use crate::bytes::span;
use crate::entry::{Codec, Entry, Member};
use crate::kernel::{Budget, Depth, Kernel, Table};
use crate::{Error, MAX_ENTRY_BYTES, cubin, ptx};

/// The most that a byte of each format can stand for. A header that claims more is wrong, and
/// nothing is allocated on its word.
const LZ4_MAX_RATIO: usize = 255;
const ZSTD_MAX_RATIO: usize = 32 << 10;
/// A larger buffer is freed after use.
const MAX_KEPT_BYTES: usize = 20 << 20;

/// Reads entries. Keep one for many: fresh pages cost as much as the decompression itself.
#[derive(Default)]
pub struct Decoder {
    buffer: Vec<u8>,
    zstd: Option<DCtx<'static>>,
}

impl Decoder {
    /// One table for each cubin or PTX text in `entry`, which is an entry of `image`.
    pub fn read(&mut self, image: &[u8], entry: &Entry) -> Vec<Table> {
        self.tables(image, entry, Depth::Declarations, &mut Budget::default())
    }

    pub(crate) fn tables(&mut self, image: &[u8], entry: &Entry, depth: Depth, budget: &mut Budget) -> Vec<Table> {
        let payload = match entry.architectures().next() {
            Some(_) => self.decompress(image, entry),
            None => Ok(&[][..]),
        };
        let table = |member: &Member| {
            let mut kernels = Vec::new();
            let outcome = read_member(member, payload.clone(), depth, budget, &mut kernels);
            Table { arch: member.arch.clone().ok(), kernels, error: outcome.err() }
        };
        let tables = entry.members.iter().map(table).collect();
        if self.buffer.capacity() > MAX_KEPT_BYTES {
            self.buffer = Vec::new();
        }
        tables
    }

    pub(crate) fn member(&mut self, image: &[u8], entry: &Entry, member: usize) -> Result<Vec<u8>, Error> {
        code_of(&entry.members[member], self.decompress(image, entry)?).map(Vec::from)
    }

    fn decompress<'a>(&'a mut self, image: &'a [u8], entry: &Entry) -> Result<&'a [u8], Error> {
        let stored = image.get(entry.payload.clone());
        let stored = stored.ok_or(Error::Truncated("image"))?;
        let size = usize::try_from(entry.size).ok();
        let size = size.filter(|&size| size <= MAX_ENTRY_BYTES);
        let size = size.ok_or(Error::TooLarge(entry.size));
        match entry.codec {
            Codec::Plain => Ok(stored),
            Codec::Lz4 => self.lz4(stored, size?),
            Codec::Zstd => self.zstd(stored, size?),
        }
    }

    fn lz4(&mut self, stored: &[u8], size: usize) -> Result<&[u8], Error> {
        const WHAT: &str = "LZ4 data";
        if size / LZ4_MAX_RATIO > stored.len() {
            return Err(wrong_size(WHAT, size));
        }
        self.reserve(size)?;
        self.buffer.resize(size, 0);
        match lz4_flex::block::decompress_into(stored, &mut self.buffer) {
            Ok(written) if written == size => Ok(&self.buffer),
            Ok(_) => Err(wrong_size(WHAT, size)),
            Err(error) => Err(Error::damaged(WHAT, error)),
        }
    }

    fn zstd(&mut self, stored: &[u8], size: usize) -> Result<&[u8], Error> {
        const WHAT: &str = "zstd data";
        let declared =
            zstd_safe::get_frame_content_size(stored).map_err(|_| Error::damaged(WHAT, "it has no frame header"))?;
        if size / ZSTD_MAX_RATIO > stored.len() || declared.is_some_and(|n| n > size as u64) {
            return Err(wrong_size(WHAT, size));
        }
        self.reserve(size)?;
        self.buffer.clear();
        self.zstd = self.zstd.take().or_else(DCtx::try_create);
        let context = self.zstd.as_mut().ok_or(Error::OutOfMemory(size))?;
        match context.decompress(&mut self.buffer, stored) {
            Ok(written) if written == size => Ok(&self.buffer),
            Ok(_) => Err(wrong_size(WHAT, size)),
            Err(code) => Err(Error::damaged(WHAT, zstd_safe::get_error_name(code))),
        }
    }

    /// Failing to allocate must not abort: this runs inside the traced program.
    fn reserve(&mut self, size: usize) -> Result<(), Error> {
        let more = size.saturating_sub(self.buffer.len());
        let reserved = self.buffer.try_reserve_exact(more);
        reserved.map_err(|_| Error::OutOfMemory(size))
    }
}

fn wrong_size(what: &'static str, size: usize) -> Error {
    let why = format_args!("it does not hold the {size} bytes that its header gives");
    Error::damaged(what, why)
}

fn code_of<'a>(member: &Member, payload: &'a [u8]) -> Result<&'a [u8], Error> {
    let code = span(member.offset, member.size, payload.len());
    code.map(|code| &payload[code]).ok_or_else(|| Error::damaged("fatbin", "a member lies outside its group"))
}

fn read_member(
    member: &Member,
    payload: Result<&[u8], Error>,
    depth: Depth,
    budget: &mut Budget,
    kernels: &mut Vec<Kernel>,
) -> Result<(), Error> {
    let (arch, code) = (member.arch.clone()?, code_of(member, payload?)?);
    if arch.is_ptx() {
        ptx::read(code, arch, depth, budget, kernels)
    } else {
        *kernels = cubin::read(code, arch, depth, budget)?;
        if depth == Depth::Code && kernels.iter().any(Kernel::is_unmangled) {
            cubin::source_ptx(code).inspect(|text| ptx::give_types(text, arch, budget, kernels));
        }
        Ok(())
    }
}
