//! Changes to the file of a process that is gone.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use zerocopy::IntoBytes;

use crate::event::Note;
use crate::format::{BlockHeader, CHUNK_LEN, Entry, FileHeader, block, flag};
use crate::read::index::{Chunk, Index};
use crate::read::outline::Outline;
use crate::read::writers::has_writer;

/// Chunks are joined up to this size before they are compressed, so that one step of a training
/// loop can be matched against the step before. A reader holds one such chunk a lane.
const PACK_LEN: usize = 2 << 20;
/// An outline repeats records of its chunk, so they are stored only if they are at most one part in this many.
const OUTLINE_SHARE: usize = 8;

/// Adds a note, such as what a fault dump said.
pub fn append_note(path: &Path, note: &Note) -> io::Result<()> {
    let (file, index) = claim(path)?;
    let block = Entry::Note { note: note.clone() }.to_block();
    let at = index.end.max(index.header.length.min(file.metadata()?.len()).next_multiple_of(8));
    file.write_all_at(&block, at)?;
    let length = at + block.len() as u64;
    file.set_len(length)?;
    file.write_all_at(FileHeader { length, ..index.header }.as_bytes(), 0)
}

/// Rewrites the file compressed, and replaces it only once that has worked. A damaged file is left
/// as it is, with an error.
pub fn compact(path: &Path) -> io::Result<()> {
    let (file, index) = claim(path)?;
    if let Some(damage) = index.damage.first() {
        return Err(io::Error::new(io::ErrorKind::InvalidData, damage.clone()));
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let copy = tempfile::Builder::new().prefix(".compacting").tempfile_in(folder)?;
    let mut out = BufWriter::new(copy.as_file());
    let header = FileHeader { header_len: size_of::<FileHeader>() as u32, ..index.header };
    out.write_all(header.as_bytes())?;
    write_dictionary(&mut out, &index)?;
    for (&lane, chunks) in &index.lanes {
        write_lane(&mut out, &index, lane, chunks)?;
    }
    out.flush()?;
    drop(out);
    let length = copy.as_file().metadata()?.len();
    copy.as_file().write_all_at(FileHeader { length, ..header }.as_bytes(), 0)?;
    copy.as_file().set_permissions(file.metadata()?.permissions())?;
    copy.as_file().sync_data()?;
    copy.persist(path)?;
    Ok(())
}

/// Opens a file that no process is writing, and keeps other amendments off it.
fn claim(path: &Path) -> io::Result<(Arc<File>, Index)> {
    let file = Arc::new(OpenOptions::new().read(true).write(true).open(path)?);
    // A reader holds the lock for a moment, to ask whether the process lives.
    let is_free = (0..20).find_map(|attempt| {
        std::thread::sleep(std::time::Duration::from_millis(attempt));
        match file.try_lock() {
            Ok(()) => Some(true),
            Err(TryLockError::WouldBlock) => None,
            Err(TryLockError::Error(_)) => Some(!has_writer(path)),
        }
    });
    if is_free != Some(true) || file.metadata()?.ino() != path.metadata()?.ino() {
        return Err(io::Error::new(io::ErrorKind::ResourceBusy, "its process may still be running"));
    }
    let index = Index::of_file(file.clone(), false).map_err(io::Error::other)?;
    Ok((file, index))
}

/// The process's entry stays first and plain; the others share compressed blocks, one a line.
fn write_dictionary(out: &mut impl Write, index: &Index) -> io::Result<()> {
    let header = BlockHeader::new(block::DICTIONARY);
    let (mut pack, mut entry) = (Vec::new(), Vec::new());
    for (at, chunk) in index.dictionary_blocks.iter().enumerate() {
        index.load(chunk, &mut entry).map_err(io::Error::other)?;
        if at == 0 {
            out.write_all(&header.frame(&entry))?;
            continue;
        }
        pack.extend_from_slice(&entry);
        pack.push(b'\n');
        if pack.len() >= PACK_LEN {
            write_pack(out, header, &mut pack)?;
        }
    }
    write_pack(out, header, &mut pack)
}

fn write_lane(out: &mut impl Write, index: &Index, lane: u32, chunks: &[Chunk]) -> io::Result<()> {
    let fresh = BlockHeader { lane, first_id: u64::MAX, ..BlockHeader::new(block::SEALED) };
    let (mut header, mut pack, mut records) = (fresh, Vec::new(), Vec::new());
    let mut expected = 0;
    for chunk in chunks {
        // Readers tell from a gap in the numbers that a chunk is gone, so the gap is kept.
        if chunk.header.sequence != expected {
            let sequence = header.sequence + u64::from(!pack.is_empty()) + 1;
            write_pack(out, header, &mut pack)?;
            header = BlockHeader { sequence, ..fresh };
        }
        expected = chunk.header.sequence.wrapping_add(1);
        index.load(chunk, &mut records).map_err(io::Error::other)?;
        pack.extend_from_slice(&records);
        header.flags |= chunk.header.flags;
        header.first_id = header.first_id.min(chunk.header.first_id);
        if pack.len() >= PACK_LEN {
            write_pack(out, header, &mut pack)?;
            header = BlockHeader { sequence: header.sequence + 1, ..fresh };
        }
    }
    write_pack(out, header, &mut pack)
}

fn write_pack(out: &mut impl Write, mut header: BlockHeader, pack: &mut Vec<u8>) -> io::Result<()> {
    if !pack.is_empty() {
        header.flags |= flag::ZSTD;
        // A reader soon works out the outline of a small one.
        let is_outlined = header.kind == block::SEALED && pack.len() > CHUNK_LEN;
        let outline = is_outlined.then(|| Outline::of(pack, pack.len() / OUTLINE_SHARE)).flatten();
        let mut payload = outline.map_or(Ok(Vec::new()), |outline| outline.to_frame())?;
        payload.extend(zstd::bulk::compress(pack, zstd::DEFAULT_COMPRESSION_LEVEL)?);
        out.write_all(&header.frame(&payload))?;
        pack.clear();
    }
    Ok(())
}
