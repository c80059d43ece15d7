//! A process's page of marks, read from outside it.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use cudatrace_trace::event::Marks;
use cudatrace_trace::format::marks;
use cudatrace_trace::read::Source;

use crate::system::now_unix_ns;

pub struct Page {
    path: String,
    /// The trace's owner owns it too. Root must not remove one user's page for another's trace.
    is_removable: bool,
}

impl Page {
    /// The path is the trace's own text, so it counts only if it is the very name that the shim
    /// gives this process's page, and names a plain file that holds marks.
    pub fn of(source: &Source) -> Option<Self> {
        let process = &source.process;
        let path = process.marks_file.clone()?;
        if path.strip_prefix(marks::PATH_PREFIX) != Some(&process.key) || process.key.contains('/') {
            return None;
        }
        let file = fs::symlink_metadata(&path).ok().filter(|it| it.is_file())?;
        let is_removable = source.path.metadata().is_ok_and(|it| it.uid() == file.uid());
        let page = Self { path, is_removable };
        page.read().map(|_| page)
    }

    pub fn read(&self) -> Option<Marks> {
        let mut bytes = Vec::new();
        let mut file = File::open(&self.path).ok()?.take(marks::LEN as u64);
        file.read_to_end(&mut bytes).ok()?;
        marks::read(&bytes, now_unix_ns())
    }

    pub fn is_mapped_by(&self, pid: u32) -> bool {
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        let mut lines = maps.split(|&byte| byte == b'\n');
        lines.any(|line| line.ends_with(self.path.as_bytes()))
    }

    pub fn remove(self) {
        if self.is_removable {
            // Another reader may have come first.
            let _ = fs::remove_file(self.path);
        }
    }
}
