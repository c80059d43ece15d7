//! How far each process that had the shim got, which it says in a file that we name.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{env, fs};

use cudatrace_trace::settings::Milestone;
use rustix::fs::FallocateFlags;
use tempfile::NamedTempFile;

/// Set aside at the start, so that some hundreds of lines fit even if the program fills the disk.
const RESERVED_BYTES: u64 = 64 << 10;
/// No line is longer than a path and a few words.
const LONGEST_LINE: usize = 4200;

pub struct MilestoneFile(NamedTempFile);

impl MilestoneFile {
    /// `None` where no folder has room, which costs only the explanation of an empty trace.
    pub fn create(last_resort: Option<&Path>) -> Option<Self> {
        let usual = env::temp_dir();
        let mut folders = [&usual, Path::new("/tmp"), Path::new("/dev/shm")].into_iter().chain(last_resort);
        let mut builder = tempfile::Builder::new();
        builder.prefix(".cudatrace-milestones-").append(true);
        let file = folders.find_map(|folder| builder.tempfile_in(folder).ok().filter(has_room))?;
        // Not every file system can, and `read` finds out whether it mattered.
        let _ = rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, RESERVED_BYTES);
        // A container's entry point often drops from root to another user, who must be heard too.
        // The lines only ever choose among our own files, and word a message.
        if crate::system::user() == 0 {
            let _ = file.as_file().set_permissions(Permissions::from_mode(0o622));
        }
        Some(Self(file))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// `None` if the program removed it, as one that empties `/tmp` does, or if lines may not have fitted.
    pub fn read(self) -> Option<Milestones> {
        if !has_room(&self.0) {
            return None;
        }
        let lines = BufReader::new(fs::File::open(self.path()).ok()?).split(b'\n');
        let lines = lines.map_while(Result::ok);
        let reached = lines.filter_map(|line| parse(&String::from_utf8_lossy(&line)));
        Some(Milestones(reached.collect()))
    }
}

/// An empty file can be made on a full disk, so only a write tells. Blank lines mean nothing to `parse`.
fn has_room(file: &NamedTempFile) -> bool {
    file.as_file().write_all(&[b'\n'; LONGEST_LINE]).is_ok()
}

pub struct Milestones(Vec<Reached>);

pub struct Reached {
    pub milestone: Milestone,
    pub pid: u32,
    pub program: String,
}

impl Milestones {
    pub fn furthest(&self) -> Option<Milestone> {
        self.0.iter().map(|reached| reached.milestone).max()
    }

    pub fn at(&self, milestone: Milestone) -> impl Iterator<Item = &Reached> {
        self.0.iter().filter(move |line| line.milestone == milestone)
    }

    /// The processes that may have left a trace.
    pub fn cuda_users(&self) -> BTreeSet<u32> {
        let users = self.0.iter().filter(|r| r.milestone > Milestone::Preloaded);
        users.map(|reached| reached.pid).collect()
    }
}

fn parse(line: &str) -> Option<Reached> {
    let mut fields = line.splitn(3, ' ');
    let word = fields.next()?;
    Some(Reached {
        milestone: Milestone::ALL.into_iter().find(|m| m.word() == word)?,
        pid: fields.next()?.parse().ok()?,
        program: fields.next().unwrap_or_default().to_owned(),
    })
}
