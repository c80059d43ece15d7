//! Changes to the file of a process that is gone.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Seek, Write};
use std::ops::ControlFlow;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{AtFlags, CWD};
use zerocopy::IntoBytes;

use crate::event::Note;
use crate::format::{BlockHeader, CHUNK_LEN, Entry, FileHeader, block, flag};
use crate::read::index::{Chunk, Index};
use crate::read::outline::Outline;
use crate::read::parallel;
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
    compact_while(path, &mut |_| ControlFlow::Continue(()))
}

/// The same, and often tells `watch` the share that is done, from 0 to 1. If that breaks, the file is left as it is,
/// with an error of the kind `Interrupted`.
pub fn compact_while(path: &Path, watch: &mut dyn FnMut(f64) -> ControlFlow<()>) -> io::Result<()> {
    let (file, index) = claim(path)?;
    if let Some(damage) = index.damage.first() {
        return Err(io::Error::new(io::ErrorKind::InvalidData, damage.clone()));
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // It has no name, so that a kill leaves nothing behind.
    let mut copy = tempfile::tempfile_in(folder)?;
    let header = FileHeader { header_len: size_of::<FileHeader>() as u32, ..index.header };
    copy.write_all(header.as_bytes())?;
    let mut packer = Packer { index: &index, out: &copy, watch, packs: Vec::new(), read: 0, all: index.chunk_bytes() };
    packer.add_dictionary()?;
    for (&lane, chunks) in &index.lanes {
        packer.add_lane(lane, chunks)?;
    }
    packer.flush()?;
    copy.write_all_at(FileHeader { length: copy.metadata()?.len(), ..header }.as_bytes(), 0)?;
    copy.set_permissions(file.metadata()?.permissions())?;
    copy.sync_data()?;
    replace(path, folder, copy)
}

/// Puts a file that has no name at `path`. No call does that at once, so it has another name for a moment.
fn replace(path: &Path, folder: &Path, mut file: File) -> io::Result<()> {
    let mut names = tempfile::Builder::new();
    names.prefix(".compacting");
    let own = format!("/proc/self/fd/{}", file.as_raw_fd());
    let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &own, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
    if let Ok(linked) = names.make_in(folder, link) {
        return Ok(linked.persist(path)?);
    }
    // Some file systems, such as NFS, cannot give it a name.
    let mut named = names.tempfile_in(folder)?;
    file.rewind()?;
    io::copy(&mut file, named.as_file_mut())?;
    named.as_file().set_permissions(file.metadata()?.permissions())?;
    named.as_file().sync_data()?;
    named.persist(path)?;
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

/// Joins blocks into packs, and compresses several of those at a time.
struct Packer<'a> {
    index: &'a Index,
    out: &'a File,
    watch: &'a mut dyn FnMut(f64) -> ControlFlow<()>,
    /// Those that wait to be written.
    packs: Vec<(BlockHeader, Vec<u8>)>,
    /// Of the chunks' stored bytes.
    read: u64,
    all: u64,
}

impl Packer<'_> {
    /// The process's entry stays first and plain; the others share compressed blocks, one a line.
    fn add_dictionary(&mut self) -> io::Result<()> {
        let header = BlockHeader::new(block::DICTIONARY);
        let (mut pack, mut entry) = (Vec::new(), Vec::new());
        for (at, chunk) in self.index.dictionary_blocks.iter().enumerate() {
            self.index.load(chunk, &mut entry).map_err(io::Error::other)?;
            if at == 0 {
                self.out.write_all(&header.frame(&entry))?;
                continue;
            }
            pack.extend_from_slice(&entry);
            pack.push(b'\n');
            if pack.len() >= PACK_LEN {
                self.add_pack(header, &mut pack)?;
            }
        }
        self.add_pack(header, &mut pack)
    }

    fn add_lane(&mut self, lane: u32, chunks: &[Chunk]) -> io::Result<()> {
        let fresh = BlockHeader { lane, first_id: u64::MAX, ..BlockHeader::new(block::SEALED) };
        let (mut header, mut pack, mut records) = (fresh, Vec::new(), Vec::new());
        let mut expected = 0;
        for chunk in chunks {
            // Readers tell from a gap in the numbers that a chunk is gone, so the gap is kept.
            if chunk.header.sequence != expected {
                let sequence = header.sequence + u64::from(!pack.is_empty()) + 1;
                self.add_pack(header, &mut pack)?;
                header = BlockHeader { sequence, ..fresh };
            }
            expected = chunk.header.sequence.wrapping_add(1);
            self.index.load(chunk, &mut records).map_err(io::Error::other)?;
            self.read += chunk.header.used;
            pack.extend_from_slice(&records);
            header.flags |= chunk.header.flags;
            header.first_id = header.first_id.min(chunk.header.first_id);
            if pack.len() >= PACK_LEN {
                self.add_pack(header, &mut pack)?;
                header = BlockHeader { sequence: header.sequence + 1, ..fresh };
            }
        }
        self.add_pack(header, &mut pack)
    }

    fn add_pack(&mut self, header: BlockHeader, pack: &mut Vec<u8>) -> io::Result<()> {
        if !pack.is_empty() {
            self.packs.push((header, std::mem::take(pack)));
        }
        if self.packs.len() < parallel::MOST_THREADS { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        if (self.watch)(self.read as f64 / self.all.max(1) as f64).is_break() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let packs = std::mem::take(&mut self.packs);
        let full = packs.iter().map(|(_, pack)| pack.len()).sum::<usize>() / PACK_LEN;
        let blocks = parallel::map(&packs, full, |(header, pack), _| compressed(*header, pack));
        blocks.into_iter().try_for_each(|block| self.out.write_all(&block?))
    }
}

fn compressed(header: BlockHeader, pack: &[u8]) -> io::Result<Vec<u8>> {
    // A reader soon works out the outline of a small one.
    let is_outlined = header.kind == block::SEALED && pack.len() > CHUNK_LEN;
    let outline = is_outlined.then(|| Outline::of(pack, pack.len() / OUTLINE_SHARE)).flatten();
    let mut payload = outline.map_or(Ok(Vec::new()), |outline| outline.to_frame())?;
    payload.extend(zstd::bulk::compress(pack, zstd::DEFAULT_COMPRESSION_LEVEL)?);
    Ok(BlockHeader { flags: header.flags | flag::ZSTD, ..header }.frame(&payload))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_file_that_cannot_be_given_a_name_is_copied() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("recording");
        std::fs::write(&path, "old").unwrap();
        // One that has lost its last name cannot be linked again.
        let mut file = tempfile::NamedTempFile::new_in(&folder).unwrap().into_file();
        file.write_all(b"new").unwrap();
        file.set_permissions(PermissionsExt::from_mode(0o640)).unwrap();
        replace(&path, folder.path(), file).unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"new");
        assert_eq!((path.metadata().unwrap().mode() & 0o777, folder.path().read_dir().unwrap().count()), (0o640, 1));
    }
}
