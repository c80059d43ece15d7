//! Writes one snapshot's file, or leaves none.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use cudatrace_trace::format::{DISK_FLOOR, loss_reason};
use cudatrace_trace::snapshot::{After, Before, Blob, Sink, Writer};

use crate::sys::descriptor::Checked;

struct Careful(File);

impl Sink for Careful {
    fn put(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        Checked::with(&self.0, |file| match file.is_disk_low() {
            true => Err(io::Error::other(loss_reason(DISK_FLOOR))),
            false => file.write_at(bytes, offset),
        })
    }
}

/// A launch that is described, but for the contents of its memory.
pub struct Draft {
    pub path: PathBuf,
    pub before: Before,
    pub image: Option<Vec<u8>>,
}

/// A file that holds the state before its launch.
pub struct Begun {
    before: Before,
    writer: Writer<Careful>,
}

/// Fills a buffer with the bytes from an address on.
pub type Read<'a> = &'a dyn Fn(u64, &mut [u8]) -> io::Result<()>;

impl Draft {
    pub fn bytes(&self) -> u64 {
        self.before.regions.iter().map(|region| region.contents.bytes).sum()
    }

    pub fn write(self, read: Read<'_>) -> io::Result<Begun> {
        let Self { path, mut before, image } = self;
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(Path::new(".")))?;
        // A launch that is better known once it has reached the driver is written again.
        let _ = std::fs::remove_file(&path);
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        let write = || {
            let mut writer = Writer::new(Careful(file))?;
            before.image = image.map(|bytes| writer.blob_of(&bytes)).transpose()?;
            let variables = before.variables.iter_mut().map(|it| (it.address, &mut it.contents));
            for (address, contents) in
                variables.chain(before.regions.iter_mut().map(|it| (it.address, &mut it.contents)))
            {
                *contents = writer.blob(contents.bytes, |offset, chunk| read(address + offset, chunk))?;
            }
            writer.before(&before).map(|()| Begun { before, writer })
        };
        write().inspect_err(|_| drop(std::fs::remove_file(&path)))
    }
}

impl Begun {
    /// If it fails, the file still holds the state before.
    pub fn end(self, status: i32, read: Read<'_>) -> io::Result<()> {
        let (Self { before, mut writer }, mut after) = (self, After { status, ..After::default() });
        if status == 0 {
            let mut blob =
                |address: u64, found: &Blob| writer.blob(found.bytes, |offset, chunk| read(address + offset, chunk));
            after.variables =
                before.variables.iter().map(|it| blob(it.address, &it.contents)).collect::<Result<_, _>>()?;
            after.regions = before.regions.iter().map(|it| blob(it.address, &it.contents)).collect::<Result<_, _>>()?;
        }
        writer.after(&after)
    }
}
