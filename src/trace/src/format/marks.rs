//! The page of shared memory in which the GPU marks finished launches: a header, then a slot for each stream.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::event::{LaunchId, Marks, StreamMark};

pub const MAGIC: [u8; 8] = *b"\x89CUMARK2";
/// Of the first release's page, which a job that outlives an upgrade still has. Its header is this alone, and its slots
/// end before `kept_id`.
const FIRST_MAGIC: [u8; 8] = *b"\x89CUMARK1";
/// The file's length.
pub const LEN: usize = 128 << 10;
/// The file is this, followed by the process's key.
pub const PATH_PREFIX: &str = "/dev/shm/cudatrace-marks-";
/// In `kept_id`: every launch. JSON's readers hold it exactly.
pub const ALL_KEPT: LaunchId = (1 << 53) - 1;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 8],
    /// See [`Marks::retired_stream`]; 0 for none.
    pub retired_stream: u64,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Slot {
    /// 0 in a slot that is not in use.
    pub stream: u64,
    /// Written by the GPU.
    pub finished_id: u64,
    pub marked_id: u64,
    /// See [`StreamMark::kept_id`]; 0 for none.
    pub kept_id: u64,
}

/// `None` unless `bytes` is such a page.
pub fn read(bytes: &[u8], read_unix_ns: u64) -> Option<Marks> {
    let (header, rest) = Header::read_from_prefix(bytes).ok()?;
    let (retired_stream, slots): (u64, Vec<Slot>) = match header.magic {
        MAGIC => (header.retired_stream, all_of(rest).collect()),
        FIRST_MAGIC => {
            let widen =
                |[stream, finished_id, marked_id]: [u64; 3]| Slot { stream, finished_id, marked_id, kept_id: 0 };
            (0, all_of(&bytes[FIRST_MAGIC.len()..]).map(widen).collect())
        }
        _ => return None,
    };
    let mark = |Slot { stream, finished_id, marked_id, kept_id }| StreamMark {
        stream: stream as u32,
        finished_id,
        marked_id,
        kept_id: Some(kept_id).filter(|&id| id != 0),
    };
    let streams = slots.into_iter().filter(|slot| slot.stream != 0).map(mark).collect();
    Some(Marks { streams, read_unix_ns, retired_stream: Some(retired_stream as u32).filter(|&stream| stream != 0) })
}

fn all_of<T: FromBytes>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).filter_map(|one| T::read_from_bytes(one).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_page_is_read() {
        let page = [&FIRST_MAGIC[..], [1_u64, 37, 100, 2, 0, 5, 0, 0, 0].as_bytes()].concat();
        let marks = read(&page, 0).unwrap().streams.into_iter();
        let marks = Vec::from_iter(marks.map(|it| (it.stream, it.finished_id, it.marked_id, it.kept_id)));
        assert_eq!(marks, [(1, 37, 100, None), (2, 0, 5, None)]);
    }
}
