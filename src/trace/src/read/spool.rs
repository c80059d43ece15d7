//! Temporary files for what cannot be read where it lies. Their errors must not seem to be the trace's.

use std::fs::File;
use std::io::{self, Write};

pub(super) fn create() -> io::Result<File> {
    tempfile::tempfile().map_err(explained)
}

pub(super) struct Appender<'a>(pub &'a File);

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(bytes).map(|()| bytes.len()).map_err(explained)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn explained(error: io::Error) -> io::Error {
    io::Error::other(format!("cannot write a temporary file (see TMPDIR): {error}"))
}
