//! Opens a snapshot, which may come from anyone. It holds no more than a chunk of the memory at a time.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::de::DeserializeOwned;
use zerocopy::{FromBytes, IntoBytes};

use super::format::{CHUNK_BYTES, Header, MAGIC, Record, VERSION, kind};
use super::manifest::{After, Before, Blob};
use crate::event::MAX_ARGUMENT_BYTES;
use crate::text::Bytes;

/// The most JSON in one record, and the longest image.
const MAX_MANIFEST_BYTES: u64 = 16 << 20;
const MAX_IMAGE_BYTES: u64 = 512 << 20;
const MAX_CHUNKS: usize = 1 << 22;
/// A process's addresses are below this.
const ADDRESS_END: u64 = 1 << 57;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a snapshot; `cudatrace record --snapshot WHICH` takes one")]
    NotASnapshot,
    #[error("it is a snapshot of version {0}, and this cudatrace reads up to version {VERSION}; upgrade it")]
    Newer(u32),
    #[error("it is cut short: it has {has} of its {whole} bytes")]
    Cut { has: u64, whole: u64 },
    #[error("it is cut short: its process ended while it was being written")]
    Unfinished,
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it is too large: {what} takes {}, and the limit is {}", Bytes(*bytes), Bytes(*limit))]
    TooLarge { what: &'static str, bytes: u64, limit: u64 },
}

fn damaged<T>(what: impl Into<String>) -> Result<T, Error> {
    Err(Error::Damaged(what.into()))
}

fn at_most(what: &'static str, bytes: u64, limit: u64) -> Result<(), Error> {
    if bytes > limit { Err(Error::TooLarge { what, bytes, limit }) } else { Ok(()) }
}

#[derive(Debug)]
pub struct Snapshot {
    pub before: Before,
    /// `None` if the launch was not seen to end.
    pub after: Option<After>,
    pub file_bytes: u64,
    file: File,
    /// Each with where its frame is.
    chunks: Vec<(u64, Record)>,
}

impl Snapshot {
    /// Checks all of the file. `limit` is the most memory that it may hold.
    pub fn open(path: &Path, limit: u64) -> Result<Self, Error> {
        // Opening a pipe could block.
        if !path.metadata()?.is_file() {
            return Err(Error::NotASnapshot);
        }
        let file = File::open(path)?;
        let (file_bytes, mut frame) = (file.metadata()?.len(), Vec::new());
        let length = read_header(&file, file_bytes)?;
        let (mut offset, mut chunks, mut before, mut after) = (size_of::<Header>() as u64, Vec::new(), None, None);
        while offset < length {
            let record: Record = read_at(&file, offset).or_else(|_| damaged("its last record runs past its end"))?;
            offset += size_of::<Record>() as u64;
            if u64::from(record.stored) > length.saturating_sub(offset).min(2 * MAX_MANIFEST_BYTES) {
                return damaged(format!("the record before byte {offset} runs past its end"));
            }
            read_frame(&file, offset, &record, &mut frame)?;
            match record.kind {
                kind::CHUNK if chunks.len() == MAX_CHUNKS => return damaged("it has too many chunks"),
                kind::CHUNK => chunks.push((offset, record)),
                kind::BEFORE => before = Some(manifest(&record, &frame)?),
                kind::AFTER => after = Some(manifest(&record, &frame)?),
                _ => {}
            }
            offset += u64::from(record.stored);
        }
        let Some(before) = before else { return damaged("it does not describe a launch") };
        let snapshot = Self { before, after, file_bytes, file, chunks };
        snapshot.check(limit).map(|()| snapshot)
    }

    fn check(&self, limit: u64) -> Result<(), Error> {
        let before = &self.before;
        let blobs =
            || before.variables.iter().map(|it| &it.contents).chain(before.regions.iter().map(|it| &it.contents));
        at_most("its memory", blobs().fold(0, |sum, blob| blob.bytes.saturating_add(sum)), limit)?;
        at_most("its image", before.image.as_ref().map_or(0, |image| image.bytes), MAX_IMAGE_BYTES)?;
        let params = before.kernel.layout.iter().flat_map(|layout| &layout.params);
        let fits = params.clone().all(|it| u64::from(it.offset) + u64::from(it.size) <= MAX_ARGUMENT_BYTES as u64);
        if !fits || params.map(|it| it.size as usize).sum::<usize>() != before.args.len() {
            return damaged("its arguments do not fit its kernel's parameters");
        }
        let ends = [0].into_iter().chain(before.regions.iter().map(|region| region.end()));
        if before
            .regions
            .iter()
            .zip(ends)
            .any(|(it, last)| it.address < last.max(1) || it.end() > ADDRESS_END || it.contents.bytes == 0)
        {
            return damaged("its buffers overlap, or lie outside any process's addresses");
        }
        let left = Vec::from_iter(self.after.iter().flat_map(|after| after.variables.iter().chain(&after.regions)));
        let counts = |after: &After| (after.variables.len(), after.regions.len());
        let is_whole = self.result().is_none_or(|it| counts(it) == (before.variables.len(), before.regions.len()));
        if !is_whole || blobs().zip(&left).any(|(found, left)| found.bytes != left.bytes) {
            return damaged("what the launch left does not fit what it found");
        }
        blobs().chain(&before.image).chain(left).try_for_each(|blob| self.check_blob(blob))
    }

    fn check_blob(&self, blob: &Blob) -> Result<(), Error> {
        let lengths =
            (0..blob.bytes).step_by(CHUNK_BYTES).map(|offset| Some((blob.bytes - offset).min(CHUNK_BYTES as u64)));
        let stored =
            blob.chunks.iter().map(|&number| self.chunks.get(number as usize).map(|(_, record)| record.unpacked));
        if lengths.eq(stored) { Ok(()) } else { damaged("a buffer's chunks are missing, or of the wrong length") }
    }

    /// What the launch left, if it ran to its end.
    pub fn result(&self) -> Option<&After> {
        self.after.as_ref().filter(|after| after.status == 0)
    }

    /// The bytes of its buffers and variables.
    pub fn memory_bytes(&self) -> u64 {
        let variables = self.before.variables.iter().map(|it| it.contents.bytes);
        variables.chain(self.before.regions.iter().map(|it| it.contents.bytes)).sum()
    }

    /// Each chunk of one of its own blobs, with its offset in that.
    pub fn chunks<'a>(&'a self, blob: &'a Blob) -> impl Iterator<Item = Result<(u64, Vec<u8>), Error>> {
        let mut frame = Vec::new();
        (0..).step_by(CHUNK_BYTES).zip(&blob.chunks).map(move |(offset, &number)| {
            let (place, record) = &self.chunks[number as usize];
            read_frame(&self.file, *place, record, &mut frame)?;
            Ok((offset, unpack(record, &frame)?))
        })
    }

    pub fn image(&self) -> Result<Option<Vec<u8>>, Error> {
        let Some(image) = &self.before.image else { return Ok(None) };
        let mut bytes = Vec::new();
        self.chunks(image).try_for_each(|chunk| chunk.map(|(_, chunk)| bytes.extend(chunk)))?;
        Ok(Some(bytes))
    }
}

fn read_at<T: FromBytes + IntoBytes>(file: &File, offset: u64) -> io::Result<T> {
    let mut value = T::new_zeroed();
    file.read_exact_at(value.as_mut_bytes(), offset).map(|()| value)
}

/// Returns where the snapshot ends.
fn read_header(file: &File, has: u64) -> Result<u64, Error> {
    let mut start = vec![0; has.min(MAGIC.len() as u64) as usize];
    file.read_exact_at(&mut start, 0)?;
    if start.is_empty() || !MAGIC.starts_with(&start) {
        return Err(Error::NotASnapshot);
    }
    let header: Header = read_at(file, 0).map_err(|_| Error::Cut { has, whole: size_of::<Header>() as u64 })?;
    match header.length {
        _ if header.version > VERSION => Err(Error::Newer(header.version)),
        _ if header.checksum != header.expected_checksum() => damaged("its header's checksum is wrong"),
        0 => Err(Error::Unfinished),
        whole if whole > has => Err(Error::Cut { has, whole }),
        whole => Ok(whole),
    }
}

fn read_frame(file: &File, offset: u64, record: &Record, frame: &mut Vec<u8>) -> Result<(), Error> {
    frame.resize(record.stored as usize, 0);
    file.read_exact_at(frame, offset)?;
    if record.checksum == record.checksum_with(frame) {
        Ok(())
    } else {
        damaged(format!("the checksum of the record at byte {offset} is wrong"))
    }
}

/// Callers have bounded the record's unpacked length.
fn unpack(record: &Record, frame: &[u8]) -> Result<Vec<u8>, Error> {
    let unpacked = zstd::bulk::decompress(frame, record.unpacked as usize).ok();
    unpacked
        .filter(|it| it.len() as u64 == record.unpacked)
        .map_or_else(|| damaged("a record does not unpack to its length"), Ok)
}

fn manifest<T: DeserializeOwned>(record: &Record, frame: &[u8]) -> Result<T, Error> {
    at_most("its description", record.unpacked, MAX_MANIFEST_BYTES)?;
    serde_json::from_slice(&unpack(record, frame)?)
        .or_else(|error| damaged(format!("its description cannot be read: {error}")))
}
