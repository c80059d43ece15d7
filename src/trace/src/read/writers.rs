//! Whether a process is writing a file: by its lock, or where the file system has no `flock` to ask,
//! by `/proc`, which shows only this host's processes.

use std::fs::{self, File, Metadata, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The permission bit that `/proc` gives the link of a descriptor that is open for writing.
const WRITABLE: u32 = 0o200;

pub(super) fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Whether any process but this one is writing `path`. A recorded pid means nothing outside its namespace.
pub(crate) fn has_writer(path: &Path) -> bool {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).any(|pid| is_written_by(path, pid))
}

/// Whether `pid` has `path` open for writing, or mapped so, as it still has after closing every descriptor.
pub(super) fn is_written_by(path: &Path, pid: u32) -> bool {
    let process = Path::new("/proc").join(pid.to_string());
    let (Some(name), Ok(file)) = (path.file_name(), path.metadata()) else { return false };
    let is_file = |found: Metadata| (found.dev(), found.ino()) == (file.dev(), file.ino());
    // The name is tried first, since asking about another process's file can block on its server.
    let is_open = |link: &Path| {
        link.read_link().is_ok_and(|target| target.file_name() == Some(name))
            && link.symlink_metadata().is_ok_and(|found| found.mode() & WRITABLE != 0)
            && link.metadata().is_ok_and(is_file)
    };
    let is_mapped = |line: &[u8]| {
        line.ends_with(name.as_bytes())
            && matches!(
                Vec::from_iter(String::from_utf8_lossy(line).split_whitespace())[..],
                [_, "rw-s", _, _, inode, ..] if inode.parse() == Ok(file.ino())
            )
    };
    let mut links = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    pid != std::process::id()
        && (links.any(|link| is_open(&link.path()))
            || fs::read(process.join("maps")).is_ok_and(|maps| maps.split(|&byte| byte == b'\n').any(is_mapped)))
}
