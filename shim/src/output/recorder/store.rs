//! The process's file. Blocks are added one at a time, so a kill can tear only the last.

use std::fs::{DirBuilder, OpenOptions};
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use cudatrace_trace::event::Process;
use cudatrace_trace::format::{
    BlockHeader, CHUNK_LEN, DISK_FLOOR, EXTENSION, Entry, FileHeader, VERSION, block, flag, loss_reason,
};
use zerocopy::IntoBytes;

use super::region::Region;
use super::ring::{Contents, Horizon, Ring, SPARE_BLOCKS};
use crate::output::interface::Keeper;
use crate::output::timeline::Timeline;
use crate::sys;
use crate::sys::descriptor::{Checked, Descriptor, Reopen};

pub const BLOCK_HEADER_LEN: usize = size_of::<BlockHeader>();
pub const BLOCK_LEN: usize = BLOCK_HEADER_LEN + CHUNK_LEN;
/// A lane cannot be evicted. With this many more than fit, a recording is 1 MiB over its size.
const OVERDRAFT_BLOCKS: usize = (1 << 20) / BLOCK_LEN - SPARE_BLOCKS;

/// Once a file is this long, its disk space is taken this much at a time, which makes writes cheaper.
const RESERVE_LEN: u64 = 4 << 20;

/// In chunks of one lane.
const DELETION_CHECK_INTERVAL: u64 = 16;

pub struct FullChunk {
    pub header: BlockHeader,
    pub launches: u64,
    pub contents: Contents,
}

pub struct Store {
    path: PathBuf,
    pub descriptor: &'static Descriptor,
    timeline: &'static Timeline,
    /// Writing to a mapped page cannot raise SIGBUS on a full disk.
    may_map: bool,
    is_deleted: bool,
    header: FileHeader,
    stored_header: Region,
    lane_count: u32,
    /// The blocks that lanes have.
    unsealed_count: usize,
    /// They wait for a thread that has the program's stderr.
    pub warnings: Vec<String>,
    /// The sealing thread has descriptors of its own.
    pub sealers_descriptor: Option<Descriptor>,
    pub is_sealers_turn: bool,
    reserved_to: u64,
    /// Only under `--keep`.
    ring: Option<Ring>,
}

impl Store {
    pub fn create(folder: &Path, process: &Process, timeline: &'static Timeline) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let path = folder.join(format!("{}.{EXTENSION}", process.key));
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        // Readers take the lock to mean that the process lives. A mapping holds it even if the
        // program closes our descriptor.
        let _ = file.try_lock();
        let first = Entry::Process(process.clone()).to_block();
        let header = FileHeader { length: (size_of::<FileHeader>() + first.len()) as u64, ..FileHeader::default() };
        let begun = Descriptor::new(file, Reopen::Random(path.clone())).and_then(|descriptor| {
            let file = descriptor.check()?;
            let may_map = file.rewrites_in_place();
            file.write_at(&[header.as_bytes(), &first].concat(), 0).inspect_err(|_| descriptor.close())?;
            Ok((Region::over(&file, 0, header.as_bytes(), may_map)?, sys::leak(descriptor), may_map))
        });
        let (stored_header, descriptor, may_map) = begun.inspect_err(|_| drop(std::fs::remove_file(&path)))?;
        Ok(Self {
            path,
            descriptor,
            timeline,
            may_map,
            is_deleted: false,
            header,
            stored_header,
            lane_count: 0,
            unsealed_count: 0,
            warnings: Vec::new(),
            sealers_descriptor: None,
            is_sealers_turn: false,
            reserved_to: 0,
            ring: process.modes.keep.map(|keep| Ring::new(keep as usize / BLOCK_LEN)),
        })
    }

    pub fn set_keeper(&mut self, keeper: &'static dyn Keeper) {
        self.ring.iter_mut().for_each(|ring| ring.keeper = Some(keeper));
    }

    /// Names are written even when the disk is low, since launches in the lanes still need them.
    pub fn define(&mut self, block: &[u8]) {
        let at = self.header.length;
        match self.file().and_then(|file| file.write_at(block, at)) {
            Ok(()) => self.extend_to(at + block.len() as u64),
            Err(error) => self.fail(&error),
        }
    }

    /// A new lane and its header.
    pub fn add_lane(&mut self, flags: u8) -> Option<(Region, BlockHeader)> {
        let header =
            BlockHeader { flags, span: CHUNK_LEN as u32, lane: self.lane_count + 1, ..BlockHeader::new(block::LANE) };
        if flags & flag::DEFINITIONS != 0 {
            self.header.version = VERSION;
        }
        let region = self.add_unsealed(&header).inspect_err(|error| self.fail(error)).ok()?;
        self.lane_count += 1;
        let taken = self.unsealed_count + SPARE_BLOCKS;
        if self.ring.as_ref().is_some_and(|ring| taken == ring.budget + OVERDRAFT_BLOCKS) {
            let lanes = self.lane_count;
            self.warn(format!(
                ": {lanes} threads use CUDA at once and each needs 64 KiB, so the recording outgrows --keep; raise it"
            ));
        }
        Some((region, header))
    }

    /// A second block for a lane, unless `--keep` has better use for it.
    pub fn add_spare(&mut self, header: &BlockHeader) -> Option<Region> {
        if self.header.lost_errno != 0 || self.ring.as_ref().is_some_and(|ring| self.unsealed_count * 8 >= ring.budget)
        {
            return None;
        }
        self.header.version = VERSION;
        self.add_unsealed(header).ok().filter(Region::is_mapped)
    }

    fn add_unsealed(&mut self, header: &BlockHeader) -> io::Result<Region> {
        let mut initial = vec![0; BLOCK_LEN];
        initial[..BLOCK_HEADER_LEN].copy_from_slice(header.as_bytes());
        let at = self.vacate()?.unwrap_or(self.header.length);
        let region = Region::new(&self.file()?, at, &initial, self.may_map)?;
        self.unsealed_count += 1;
        self.extend_to(self.header.length.max(at + BLOCK_LEN as u64));
        Ok(region)
    }

    /// The chunk's header is the sealed one. Its launches are counted as lost if it cannot be stored.
    pub fn add_sealed(&mut self, FullChunk { header, launches, contents }: FullChunk, records: &[u8]) {
        if header.sequence.is_multiple_of(DELETION_CHECK_INTERVAL) {
            self.warn_if_deleted();
        }
        let stored = self.vacate().and_then(|place| match place {
            Some(at) => self.overwrite(at, &header, records),
            None => self.append(&header, records),
        });
        match (stored, &mut self.ring) {
            (Ok(offset), Some(ring)) => ring.add(offset, contents, || Horizon::now(self.timeline)),
            (Ok(_), None) => {}
            (Err(error), _) => {
                self.fail(&error);
                self.count_lost(launches);
            }
        }
    }

    fn file(&self) -> io::Result<Checked> {
        self.sealers_descriptor.as_ref().filter(|_| self.is_sealers_turn).unwrap_or(self.descriptor).check()
    }

    /// `text` follows the file's path.
    fn warn(&mut self, text: String) {
        self.warnings.push(format!("{}{text}", self.path.display()));
    }

    fn append(&mut self, header: &BlockHeader, records: &[u8]) -> io::Result<u64> {
        let (file, mut at) = (self.file()?, self.header.length);
        if file.is_disk_low() {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        // The kernel takes a third less time over a write that is aligned to its own length. Under
        // `--keep` the gaps would count against the size, and places are written in again anyway.
        if self.ring.is_none() && !at.is_multiple_of(BLOCK_LEN as u64) {
            let aligned = (at + BLOCK_HEADER_LEN as u64).next_multiple_of(BLOCK_LEN as u64);
            let span = (aligned - at) as u32 - BLOCK_HEADER_LEN as u32;
            file.write_at(BlockHeader { span, ..BlockHeader::new(block::VACANT) }.covering(&[]).as_bytes(), at)?;
            at = aligned;
        }
        if self.ring.is_none() && at >= self.reserved_to.max(RESERVE_LEN) {
            self.reserved_to = at + RESERVE_LEN;
            file.reserve(at, RESERVE_LEN);
        }
        let padding = vec![0; CHUNK_LEN - records.len()];
        file.write_parts_at([header.as_bytes(), records, &padding], at)?;
        self.extend_to(at + BLOCK_LEN as u64);
        Ok(at)
    }

    /// The header goes last, so that a kill leaves a vacant place and not a damaged chunk.
    fn overwrite(&mut self, at: u64, header: &BlockHeader, records: &[u8]) -> io::Result<u64> {
        let file = self.file()?;
        file.write_at(records, at + BLOCK_HEADER_LEN as u64)?;
        file.write_at(header.as_bytes(), at).map(|()| at)
    }

    /// Evicts a chunk if `--keep` has no room for another block, and returns its place.
    fn vacate(&mut self) -> io::Result<Option<u64>> {
        let Some(ring) = &mut self.ring else { return Ok(None) };
        let (place, horizon) = ring.take_place(self.unsealed_count);
        if let Some(Horizon { last_id, time_ns }) = horizon {
            // A chunk that is held back leaves a gap in its lane.
            if place.is_none() {
                self.header.version = VERSION;
            }
            self.header.evicted_id = self.header.evicted_id.max(last_id);
            self.header.evicted_ns = self.header.evicted_ns.max(time_ns);
            self.publish_header();
        }
        let Some(offset) = place else { return Ok(None) };
        let vacant = BlockHeader { span: CHUNK_LEN as u32, ..BlockHeader::new(block::VACANT) };
        self.file()?.write_at(vacant.as_bytes(), offset).map(|()| place)
    }

    /// Copies a change to a lane that could not be mapped.
    pub fn sync(&mut self, region: &Region, changed: Range<usize>) {
        let copied = self.file().and_then(|file| {
            region.sync(&file, changed)?;
            region.sync(&file, 0..BLOCK_HEADER_LEN)
        });
        copied.unwrap_or_else(|error| self.fail(&error));
    }

    pub fn count_lost(&mut self, launches: u64) {
        self.header.lost += launches;
        self.publish_header();
    }

    /// The stored header's count of lost launches. It is worked out anew whenever the header changes.
    pub fn lost_count(&self) -> &'static AtomicU64 {
        // SAFETY: the field is aligned, and a store that has been created is never dropped.
        unsafe { AtomicU64::from_ptr(self.stored_header.bytes.as_ptr().add(offset_of!(FileHeader, lost)).cast()) }
    }

    /// What is written to a deleted file is lost, and so would be a loss that said so.
    fn warn_if_deleted(&mut self) {
        if !self.is_deleted && self.file().is_ok_and(|file| file.extent.is_deleted) {
            self.is_deleted = true;
            self.warn(" was deleted, so this process's trace is lost; the program goes on".to_owned());
        }
    }

    pub fn mark_end(&mut self) {
        self.warn_if_deleted();
        self.header.ended_ns = self.timeline.clock.now_ns().max(1);
        self.publish_header();
        if self.reserved_to > self.header.length {
            // Gives back the rest of the reservation.
            let _ = self.file().and_then(|file| file.file().set_len(file.extent.len));
        }
    }

    fn fail(&mut self, error: &io::Error) {
        if self.header.lost_errno == 0 {
            let own = if error.kind() == io::ErrorKind::QuotaExceeded { DISK_FLOOR } else { libc::EIO as u64 };
            self.header.lost_errno = error.raw_os_error().map_or(own, |errno| errno as u64);
            self.publish_header();
            let reason = loss_reason(self.header.lost_errno);
            self.warn(format!(": {reason}; the recording counts the launches that it lacks, and the program goes on"));
        }
    }

    fn extend_to(&mut self, length: u64) {
        self.header.length = length;
        self.publish_header();
    }

    fn publish_header(&mut self) {
        let header = FileHeader { lost: self.header.lost + self.timeline.interrupted_count(), ..self.header };
        self.stored_header.bytes.as_mut().copy_from_slice(header.as_bytes());
        if !self.stored_header.is_mapped() {
            let _ = self.file().and_then(|file| self.stored_header.sync(&file, 0..size_of::<FileHeader>()));
        }
    }
}
