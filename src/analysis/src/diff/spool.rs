//! A temporary file for the launches that do not fit in memory. A short run never makes one.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use cudatrace_trace::read::{Cause, Error};
use prost::Message;

use super::stretch::{Entry, Stretch};

/// How much is held in memory at once.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// In each of the few places that hold some of a long run's launches.
    pub launches: usize,
    pub bytes: usize,
    /// For the processes that are short enough to be kept whole, all together.
    pub whole_bytes: usize,
}

impl Room {
    pub const USUAL: Self = Self { launches: 1 << 18, bytes: 16 << 20, whole_bytes: 80 << 20 };

    pub fn is_filled_by(self, stretch: &Stretch) -> bool {
        stretch.len() >= self.launches || stretch.bytes() >= self.bytes
    }
}

/// Where some launches lie in the file.
#[derive(Clone, Copy, Debug)]
pub struct Page {
    offset: u64,
    bytes: usize,
}

/// A page's launches, a column for each field, since small numbers then take one byte.
#[derive(Message)]
struct Columns {
    #[prost(uint64, repeated, tag = "1")]
    id_steps: Vec<u64>,
    #[prost(uint32, repeated, tag = "2")]
    configs: Vec<u32>,
    #[prost(fixed32, repeated, tag = "3")]
    keys: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    origins: Vec<u32>,
    #[prost(uint32, repeated, tag = "5")]
    scalar_counts: Vec<u32>,
    #[prost(uint64, repeated, tag = "6")]
    scalars: Vec<u64>,
    #[prost(uint32, repeated, tag = "7")]
    opaque_lens: Vec<u32>,
    #[prost(bytes = "vec", tag = "8")]
    opaques: Vec<u8>,
}

#[derive(Debug)]
pub struct Spool {
    pub room: Room,
    /// Of the launches that the processes read so far have kept in memory.
    pub held_bytes: usize,
    file: Option<File>,
    len: u64,
}

impl Spool {
    pub fn new(room: Room) -> Self {
        Self { room, held_bytes: 0, file: None, len: 0 }
    }

    pub fn write(&mut self, stretch: &Stretch, places: Range<usize>) -> Result<Page, Error> {
        let (mut columns, mut last_id) = (Columns::default(), 0);
        for launch in places.map(|at| stretch.launch(at)) {
            let Entry { id, config, key } = *launch.entry();
            columns.id_steps.push(id.wrapping_sub(std::mem::replace(&mut last_id, id)));
            columns.configs.push(config);
            columns.keys.push(key);
            columns.origins.push(launch.origin());
            columns.scalar_counts.push(launch.scalars().len() as u32);
            columns.scalars.extend_from_slice(launch.scalars());
            columns.opaque_lens.push(launch.opaques().len() as u32);
            columns.opaques.extend_from_slice(launch.opaques());
        }
        let bytes = columns.encode_to_vec();
        let page = Page { offset: self.len, bytes: bytes.len() };
        self.file()?.write_all_at(&bytes, page.offset).map_err(explained)?;
        self.len += bytes.len() as u64;
        Ok(page)
    }

    /// Appends the launches at `places` in the page to `stretch`.
    pub fn read(&mut self, page: Page, places: Range<usize>, stretch: &mut Stretch) -> Result<(), Error> {
        let mut bytes = vec![0; page.bytes];
        self.file()?.read_exact_at(&mut bytes, page.offset).map_err(explained)?;
        let columns = Columns::decode(&bytes[..]).map_err(|error| explained(error.into()))?;
        let (mut id, mut scalars, mut opaques) = (0_u64, &columns.scalars[..], &columns.opaques[..]);
        for at in 0..places.end {
            id = id.wrapping_add(columns.id_steps[at]);
            let own_scalars = scalars.split_off(..columns.scalar_counts[at] as usize).unwrap_or_default();
            let own_opaques = opaques.split_off(..columns.opaque_lens[at] as usize).unwrap_or_default();
            if at >= places.start {
                let entry = Entry { id, config: columns.configs[at], key: columns.keys[at] };
                stretch.push(entry, own_scalars, columns.origins[at], own_opaques);
            }
        }
        Ok(())
    }

    fn file(&mut self) -> Result<&File, Error> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok).map_err(explained)?;
        Ok(self.file.insert(file))
    }
}

fn explained(error: io::Error) -> Error {
    let text = format!("cannot keep the launches of long runs in a temporary file (see TMPDIR): {error}");
    Error { path: std::env::temp_dir(), cause: Cause::Io(io::Error::other(text)) }
}
