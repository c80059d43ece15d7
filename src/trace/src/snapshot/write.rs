//! Writes a snapshot in two parts, each of which is whole once its call returns.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use twox_hash::XxHash3_64;
use zerocopy::IntoBytes;

use super::format::{CHUNK_BYTES, Header, Record, kind};
use super::manifest::{After, Before, Blob};

/// The program waits meanwhile, and tensors hardly shrink at any level.
const LEVEL: i32 = 1;

pub trait Sink {
    fn put(&mut self, bytes: &[u8], offset: u64) -> io::Result<()>;
}

impl Sink for File {
    fn put(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }
}

pub struct Writer<S> {
    sink: S,
    length: u64,
    /// By length and 128 bits of hash.
    chunks: HashMap<(usize, [u64; 2]), u32>,
    compressor: zstd::bulk::Compressor<'static>,
}

impl<S: Sink> Writer<S> {
    pub fn new(mut sink: S) -> io::Result<Self> {
        sink.put(Header::new(0).as_bytes(), 0)?;
        let compressor = zstd::bulk::Compressor::new(LEVEL)?;
        Ok(Self { sink, length: size_of::<Header>() as u64, chunks: HashMap::new(), compressor })
    }

    /// `read` fills a buffer with the bytes from an offset on.
    pub fn blob(&mut self, bytes: u64, mut read: impl FnMut(u64, &mut [u8]) -> io::Result<()>) -> io::Result<Blob> {
        let (mut buffer, mut chunks) = (vec![0; bytes.min(CHUNK_BYTES as u64) as usize], Vec::new());
        for offset in (0..bytes).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..(bytes - offset).min(CHUNK_BYTES as u64) as usize];
            read(offset, chunk)?;
            let key = (chunk.len(), [0, 1].map(|seed| XxHash3_64::oneshot_with_seed(seed, chunk)));
            let unused = self.chunks.len() as u32;
            if !self.chunks.contains_key(&key) {
                self.record(kind::CHUNK, chunk)?;
            }
            chunks.push(*self.chunks.entry(key).or_insert(unused));
        }
        Ok(Blob { bytes, chunks })
    }

    pub fn blob_of(&mut self, bytes: &[u8]) -> io::Result<Blob> {
        self.blob(bytes.len() as u64, |offset, chunk| {
            chunk.copy_from_slice(&bytes[offset as usize..][..chunk.len()]);
            Ok(())
        })
    }

    pub fn before(&mut self, before: &Before) -> io::Result<()> {
        self.end_part(kind::BEFORE, &serde_json::to_vec(before)?)
    }

    pub fn after(&mut self, after: &After) -> io::Result<()> {
        self.end_part(kind::AFTER, &serde_json::to_vec(after)?)
    }

    fn end_part(&mut self, kind: u32, json: &[u8]) -> io::Result<()> {
        self.record(kind, json)?;
        self.sink.put(Header::new(self.length).as_bytes(), 0)
    }

    fn record(&mut self, kind: u32, payload: &[u8]) -> io::Result<()> {
        let frame = self.compressor.compress(payload)?;
        let stored = frame.len().try_into().map_err(io::Error::other)?;
        let record = Record { kind, stored, unpacked: payload.len() as u64, checksum: 0 };
        let record = Record { checksum: record.checksum_with(&frame), ..record };
        self.sink.put(&[record.as_bytes(), &frame].concat(), self.length)?;
        self.length += (size_of::<Record>() + frame.len()) as u64;
        Ok(())
    }
}
