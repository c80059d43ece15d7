//! Walks a file's blocks: reads the dictionary, and notes where each lane's chunks lie.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use zerocopy::{FromBytes, IntoBytes};

pub(crate) use super::chunk::Chunk;
use super::definitions::Pieces;
use super::dictionary::Dictionary;
use super::settled::Settled;
use super::{Cause, unsealed};
use crate::event::{Loss, LossKind, Process};
use crate::format::{
    BLOCK_MAGIC, BlockHeader, CHUNK_LEN, Entry, FIRST_VERSION, FileHeader, MAGIC, MAX_BLOCK_LEN, MAX_PACK_LEN, VERSION,
    block, flag,
};

const BLOCK_HEADER_LEN: u64 = size_of::<BlockHeader>() as u64;
/// Of copying a running process's lanes while it is adding more.
const MOST_TRIES: usize = 3;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error("the recording is damaged in the {len} bytes from byte {offset}")]
    Damaged { offset: u64, len: u64 },
    #[error("the recording lacks what came before the chunk at byte {offset}")]
    Missing { offset: u64 },
    #[error("the running process overwrote launches before they could be read")]
    Overwritten,
}

impl From<LoadError> for Loss {
    fn from(error: LoadError) -> Self {
        let kind = if matches!(error, LoadError::Overwritten) { LossKind::Evicted } else { LossKind::Damaged };
        Self { kind, count: None, reason: error.to_string() }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Index {
    file: Arc<File>,
    pub header: FileHeader,
    pub running: bool,
    pub dictionary: Arc<Dictionary>,
    pub dictionary_blocks: Vec<Chunk>,
    pieces: Pieces,
    /// The number of the first chunk of definitions that has not been read to its end.
    next_definitions: u64,
    /// Each lane's chunks in order, the unsealed ones last.
    pub lanes: BTreeMap<u32, Vec<Chunk>>,
    /// The places of the unsealed chunks.
    unsealed: Vec<u64>,
    pub damage: Vec<String>,
    /// Where the walk stopped.
    pub end: u64,
}

impl Index {
    pub fn empty(file: Arc<File>) -> Self {
        Self {
            file,
            header: FileHeader::default(),
            running: false,
            dictionary: Arc::default(),
            dictionary_blocks: Vec::new(),
            pieces: Pieces::default(),
            next_definitions: 0,
            lanes: BTreeMap::new(),
            unsealed: Vec::new(),
            damage: Vec::new(),
            end: 0,
        }
    }

    pub fn of_file(file: Arc<File>, running: bool) -> Result<Self, Cause> {
        let mut index = Self::empty(file);
        index.update(running)?;
        Ok(index)
    }

    /// Catches up with the file. Without `running`, this trusts the file to hold still.
    pub fn update(&mut self, running: bool) -> Result<(), Cause> {
        let was_running = std::mem::replace(&mut self.running, running);
        self.walk()?;
        let is_live_ring = (running || was_running) && self.dictionary.is_ring;
        let mut unsealed = Vec::new();
        for _ in 0..MOST_TRIES {
            // A lane is copied first and the file walked again, so that whatever the copy refers to,
            // and every chunk before it, is seen.
            let known = self.unsealed.len();
            let places = self.unsealed.iter().filter_map(|&at| Some((at, read_block_header(&self.file, at)?)));
            unsealed = unsealed::read_all(places, |offset| self.read_unsealed(offset));
            self.header = read_header(&self.file)?;
            self.walk()?;
            if is_live_ring {
                self.reread_ring();
            }
            // A new place may be a second one of a lane that was copied.
            if self.unsealed.len() == known {
                break;
            }
        }
        self.lanes.values_mut().for_each(|chunks| chunks.retain(|chunk| chunk.header.kind == block::SEALED));
        for chunk in unsealed {
            self.lanes.entry(chunk.header.lane).or_default().push(chunk);
        }
        self.sort();
        self.read_definitions();
        if is_live_ring {
            self.header = read_header(&self.file)?;
        }
        Ok(())
    }

    /// Takes in the entries that `--keep` can evict. A running process has gone on since its lanes were
    /// listed, so theirs is listed again, in the same order as in [`update`](Self::update).
    fn read_definitions(&mut self) {
        let is_theirs = |header: &BlockHeader| header.flags & flag::DEFINITIONS != 0;
        let mut chunks = Vec::from_iter(self.lanes.values().flatten().filter(|it| is_theirs(&it.header)).cloned());
        if self.running && self.header.version > FIRST_VERSION && self.dictionary.is_ring {
            let is_their_lane = |header: &BlockHeader| is_theirs(header) && header.kind == block::LANE;
            let place = self.blocks().find(|(_, header)| is_their_lane(header));
            let unsealed = place.and_then(|(offset, _)| self.read_unsealed(offset));
            // Past `length` a block may be only partly written.
            let length = read_header(&self.file).map_or(self.end, |header| header.length);
            let whole = self.blocks().take_while(|&(offset, _)| offset < length);
            let sealed = whole.filter(|(_, header)| is_theirs(header) && header.kind == block::SEALED);
            chunks = sealed.map(|(offset, header)| Chunk { offset, header, copy: None }).chain(unsealed).collect();
            chunks.sort_by_key(|chunk| (chunk.header.sequence, chunk.header.kind));
        }
        chunks.retain(|chunk| chunk.header.sequence >= self.next_definitions);
        let mut records = Vec::new();
        for chunk in chunks {
            self.next_definitions = chunk.header.sequence.saturating_add((chunk.header.kind == block::SEALED).into());
            match self.load(&chunk, &mut records) {
                Ok(()) | Err(LoadError::Overwritten) => {}
                Err(error) => self.damage.push(format!("{error}, which held names")),
            }
            for json in self.pieces.add(&records) {
                self.define(chunk.offset, &json);
            }
        }
    }

    /// Whether the entries could be read.
    fn define(&mut self, offset: u64, json: &[u8]) -> bool {
        let added = Arc::make_mut(&mut self.dictionary).add(json);
        added.map_err(|error| self.damage.push(format!("the entry at byte {offset} is unreadable: {error}"))).is_ok()
    }

    /// A kill between sealing a chunk and clearing its lane leaves it twice; the sealed one stays.
    pub fn sort(&mut self) {
        let mut lanes = std::mem::take(&mut self.lanes);
        for chunks in lanes.values_mut() {
            chunks.sort_by_key(|chunk| (chunk.header.sequence, chunk.header.kind));
            chunks.dedup_by(|later, kept| {
                let is_twin = later.header.sequence == kept.header.sequence;
                if is_twin && later.header.kind == block::SEALED {
                    self.keep_sound(kept, later);
                }
                is_twin
            });
        }
        self.lanes = lanes;
    }

    /// Two sealed chunks claim one place, so the number of one is damaged. It must not cost both.
    fn keep_sound(&mut self, kept: &mut Chunk, other: &mut Chunk) {
        if self.load(other, &mut Vec::new()).is_ok() {
            std::mem::swap(kept, other);
        }
        let (offset, len) = (other.offset, BLOCK_HEADER_LEN + other.header.used);
        self.damage.push(LoadError::Damaged { offset, len }.to_string());
    }

    pub fn chunk_bytes(&self) -> u64 {
        self.lanes.values().flatten().map(|chunk| chunk.header.used).sum()
    }

    fn walk(&mut self) -> Result<(), Cause> {
        if self.end == 0 || self.running {
            self.header = read_header(&self.file)?;
        }
        let file_len = self.file.metadata()?.len();
        // Past `length` a running process is still writing; a stopped one may have left whole blocks.
        let limit = if self.running { self.header.length.min(file_len) } else { file_len };
        let promised = self.header.length.min(file_len);
        self.end = self.end.max(first_block(&self.header));
        while self.end < limit {
            let offset = self.end;
            match read_block_header(&self.file, offset) {
                Some(header) if offset < promised || self.load_stored(offset, header, &mut Vec::new()) => {
                    self.end = offset + BLOCK_HEADER_LEN + u64::from(header.span);
                    let leads_on = self.end >= promised || read_block_header(&self.file, self.end).is_some();
                    self.add(offset, header);
                    // A damaged span could jump over good blocks, so look from inside this one.
                    if !leads_on || self.end > self.header.length.max(file_len) {
                        let after_payload = offset + BLOCK_HEADER_LEN + header.used.next_multiple_of(8);
                        self.end = self.find_block(after_payload, self.end.min(limit)).unwrap_or(self.end);
                    }
                }
                _ if offset >= promised => break,
                _ => {
                    self.end = self.find_block(offset + 8, limit).unwrap_or(limit.next_multiple_of(8));
                    self.damage.push(LoadError::Damaged { offset, len: self.end - offset }.to_string());
                }
            }
        }
        let cut = format!("the recording is cut off at byte {file_len} of {}", self.header.length);
        if file_len < self.header.length && !self.damage.contains(&cut) {
            self.damage.push(cut);
        }
        Ok(())
    }

    /// Takes in the block at `offset`.
    pub fn add(&mut self, offset: u64, header: BlockHeader) {
        let chunk = Chunk { offset, header, copy: None };
        match header.kind {
            block::DICTIONARY => {
                let mut json = Vec::new();
                match self.load(&chunk, &mut json).map(|()| self.define(offset, &json)) {
                    Ok(is_read) => self.dictionary_blocks.extend(is_read.then_some(chunk)),
                    Err(error) => self.damage.push(format!("{error}, which held names")),
                }
            }
            block::SEALED => self.lanes.entry(header.lane).or_default().push(chunk),
            block::LANE => self.unsealed.push(offset),
            block::VACANT if self.dictionary.is_ring => self.lanes.entry(header.lane).or_default().push(chunk),
            // A later version's kind is skipped, once its checksum shows that it is one.
            _ => self.damage.extend(self.load(&chunk, &mut Vec::new()).err().map(|error| error.to_string())),
        }
    }

    /// Every place in the ring may hold another chunk by now.
    fn reread_ring(&mut self) {
        let list = || Vec::from_iter(self.blocks().take_while(|&(offset, _)| offset < self.end));
        let (settled, places) = (Settled::of(list().into_iter().map(|(_, header)| header)), list());
        self.lanes.clear();
        for (offset, header) in places {
            let is_new_lane = header.kind == block::LANE && !self.unsealed.contains(&offset);
            if header.kind == block::SEALED || is_new_lane {
                self.add(offset, header);
            }
        }
        self.lanes.values_mut().for_each(|chunks| settled.cut_at_later_gap(chunks));
    }

    /// The blocks as they stand now, up to the first that is not sound.
    fn blocks(&self) -> impl Iterator<Item = (u64, BlockHeader)> {
        let at = |offset| Some((offset, read_block_header(&self.file, offset)?));
        std::iter::successors(at(first_block(&self.header)), move |(offset, header)| {
            at(offset + BLOCK_HEADER_LEN + u64::from(header.span))
        })
    }

    fn read_unsealed(&self, offset: u64) -> Option<Chunk> {
        let header = read_block_header(&self.file, offset)?;
        if !self.running {
            return Some(Chunk { offset, header, copy: None });
        }
        let mut records = vec![0; (header.used as usize).min(CHUNK_LEN)];
        self.file.read_exact_at(&mut records, offset + BLOCK_HEADER_LEN).ok()?;
        // If the lane has moved on, the copy may be torn, and the chunk is sealed by now anyway.
        let after = read_block_header(&self.file, offset)?;
        let unmoved = after.sequence == header.sequence && after.used >= header.used;
        unmoved.then(|| Chunk { offset, header, copy: Some(records.into()) })
    }

    /// Reads a finished block's payload without unpacking it. False unless it is whole.
    pub fn load_stored(&self, offset: u64, header: BlockHeader, payload: &mut Vec<u8>) -> bool {
        read_payload(&self.file, offset, &header, payload).is_ok() && header.checksum == header.checksum_with(payload)
    }

    /// The next block after damage.
    fn find_block(&self, from: u64, limit: u64) -> Option<u64> {
        let mut window = vec![0; 1 << 16];
        let mut start = from;
        while start < limit {
            let len = self.file.read_at(&mut window, start).ok().filter(|&len| len >= 8)?;
            let places = window[..len].chunks_exact(8).zip((start..limit).step_by(8));
            let mut marked = places.filter(|(word, _)| word.starts_with(&BLOCK_MAGIC)).map(|(_, offset)| offset);
            if let Some(offset) = marked.find(|&offset| read_block_header(&self.file, offset).is_some()) {
                return Some(offset);
            }
            start += len as u64 / 8 * 8;
        }
        None
    }

    /// Reads a block's payload, checked and unpacked. If the file is cut inside a plain block,
    /// `payload` holds what is left of it; after any other error it is empty.
    pub fn load(&self, chunk: &Chunk, payload: &mut Vec<u8>) -> Result<(), LoadError> {
        let header = &chunk.header;
        let damaged = LoadError::Damaged { offset: chunk.offset, len: BLOCK_HEADER_LEN + header.used };
        if let Some(copy) = &chunk.copy {
            payload.clear();
            payload.extend_from_slice(copy);
            return Ok(());
        }
        let is_packed = header.flags & flag::ZSTD != 0;
        if read_payload(&self.file, chunk.offset, header, payload).is_err() {
            if is_packed {
                // What decompresses before the cut is sound.
                let _ = unpack(header, payload);
            }
            return Err(damaged);
        }
        // An unsealed chunk has no checksum; a sealed one whose kind was damaged would have.
        let checksum = if header.kind == block::LANE { 0 } else { header.checksum_with(payload) };
        if header.checksum == checksum && (!is_packed || unpack(header, payload).is_ok()) {
            return Ok(());
        }
        payload.clear();
        let now = read_block_header(&self.file, chunk.offset);
        let reused = self.running && now.is_some_and(|now| now.as_bytes() != header.as_bytes());
        Err(if reused { LoadError::Overwritten } else { damaged })
    }
}

fn unpack(header: &BlockHeader, payload: &mut Vec<u8>) -> io::Result<()> {
    let most = match header.kind {
        block::SEALED => MAX_PACK_LEN,
        _ => MAX_BLOCK_LEN,
    };
    let packed = std::mem::take(payload);
    zstd::Decoder::with_buffer(packed.as_slice())?.take(most as u64 + 1).read_to_end(payload)?;
    if payload.len() > most {
        *payload = Vec::new();
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(())
}

/// On an error, `payload` holds what there was.
fn read_payload(file: &File, offset: u64, header: &BlockHeader, payload: &mut Vec<u8>) -> io::Result<()> {
    let mut filled = 0;
    while (filled as u64) < header.used {
        // The buffer grows with what the file really holds, not with what the header claims.
        payload.resize((header.used as usize).min(filled + (4 << 20)), 0);
        match file.read_at(&mut payload[filled..], offset + BLOCK_HEADER_LEN + filled as u64) {
            Ok(len @ 1..) => filled += len,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => break,
        }
    }
    payload.truncate(filled);
    if filled as u64 == header.used { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

pub(super) fn read_block_header(file: &File, offset: u64) -> Option<BlockHeader> {
    let mut header = BlockHeader::new(0);
    file.read_exact_at(header.as_mut_bytes(), offset).ok()?;
    let span = u64::from(header.span);
    let fits = header.used <= span && span <= MAX_BLOCK_LEN as u64 && span.is_multiple_of(8);
    (header.magic == BLOCK_MAGIC && header.kind != 0 && fits).then_some(header)
}

fn read_header(file: &File) -> Result<FileHeader, Cause> {
    let mut bytes = [0; size_of::<FileHeader>()];
    let len = file.read_at(&mut bytes, 0)?;
    let header = FileHeader::read_from_bytes(&bytes).map_err(|_| Cause::CutHeader)?;
    match header.version {
        _ if !MAGIC.starts_with(&bytes[..len.min(MAGIC.len())]) => Err(Cause::NotATrace),
        version if version > VERSION => Err(Cause::NewerVersion(version)),
        _ if len < bytes.len() => Err(Cause::CutHeader),
        _ => Ok(header),
    }
}

fn first_block(header: &FileHeader) -> u64 {
    let own_len = size_of::<FileHeader>() as u64;
    Some(u64::from(header.header_len)).filter(|len| (own_len..=4096).contains(len) && len % 8 == 0).unwrap_or(own_len)
}

/// The file's first entry; `None` if that is damaged.
pub(super) fn read_process(file: &File) -> Result<Option<Process>, Cause> {
    let offset = first_block(&read_header(file)?);
    let mut json = Vec::new();
    let whole = read_block_header(file, offset).is_some_and(|header| {
        read_payload(file, offset, &header, &mut json).is_ok() && header.checksum == header.checksum_with(&json)
    });
    Ok(match serde_json::from_slice(&json) {
        Ok(Entry::Process(process)) if whole => Some(process),
        _ => None,
    })
}
