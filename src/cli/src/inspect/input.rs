//! The bytes of the file to inspect.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::path::Path;

use memmap2::Mmap;

/// The most to hold in memory from a pipe, which might never end.
const MAX_STREAM_BYTES: u64 = 512 << 20;

/// Mapped where possible, since libraries run to gigabytes.
pub enum Input {
    Mapped(Mmap),
    Read(Vec<u8>),
}

impl Input {
    pub fn open(path: &Path) -> io::Result<Input> {
        let file = File::open(path)?;
        // SAFETY: the map is only read, through bounds-checked slices. If another process
        // truncates the file meanwhile, this command dies of SIGBUS, with nothing to lose.
        if let Ok(map) = unsafe { Mmap::map(&file) }
            && !map.is_empty()
        {
            return Ok(Input::Mapped(map));
        }
        let mut bytes = Vec::new();
        let mut stream = file.take(MAX_STREAM_BYTES);
        stream.read_to_end(&mut bytes)?;
        if stream.limit() == 0 {
            return Err(io::Error::other("it cannot be mapped, and is over the 512 MiB that are read from a stream"));
        }
        if bytes.is_empty() {
            return Err(io::Error::other("the file is empty"));
        }
        Ok(Input::Read(bytes))
    }
}

impl Deref for Input {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Input::Mapped(map) => map,
            Input::Read(bytes) => bytes,
        }
    }
}
