//! Result files. They hold the traced program's data, so they are private to their owner; they
//! replace nothing; and they appear whole or not at all.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use cudatrace_trace::read;
use tempfile::{TempDir, TempPath};

const PRIVATE_FILE: u32 = 0o600;
const PRIVATE_FOLDER: u32 = 0o700;
const BUFFER_LEN: usize = 1 << 16;
/// Query engines skip names that begin with a dot.
const DRAFT_PREFIX: &str = ".cudatrace-";

/// Why a trace could not be turned into a file.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] read::Error),
    #[error(transparent)]
    Write(#[from] io::Error),
}

/// A file that gets its name at [`finish`](Self::finish).
#[derive(Debug)]
pub struct NewFile {
    pub out: BufWriter<File>,
    /// `None` for standard output, a pipe or a device.
    draft: Option<(TempPath, PathBuf)>,
}

impl NewFile {
    /// `-` is standard output. An empty file, such as `mktemp` makes, may be there already.
    pub fn create(path: &Path) -> io::Result<Self> {
        let stdout = || io::stdout().as_fd().try_clone_to_owned().map(File::from);
        let (file, draft) = match fs::metadata(path) {
            _ if path == Path::new("-") || path == Path::new("/dev/stdout") => (stdout()?, None),
            Ok(found) if found.is_dir() => return Err(taken("it is a folder; name a file")),
            Ok(found) if !found.is_file() => (File::options().write(true).open(path)?, None),
            Ok(found) if found.len() > 0 => return Err(taken(EXISTS)),
            found => {
                let path = if found.is_ok() { path.canonicalize()? } else { path.to_owned() };
                let draft = drafts().tempfile_in(parent_of(&path)?);
                let (file, draft) = draft.map_err(without_draft)?.into_parts();
                (file, Some((draft, path)))
            }
        };
        let out = BufWriter::with_capacity(BUFFER_LEN, file);
        Ok(Self { out, draft })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.flush()?;
        let Some((draft, path)) = self.draft else {
            return Ok(());
        };
        if fs::metadata(&path).is_ok_and(|found| found.len() == 0) {
            Ok(draft.persist(path)?)
        } else {
            Ok(draft.persist_noclobber(path)?)
        }
    }
}

/// A folder that gets its name at [`finish`](Self::finish).
#[derive(Debug)]
pub struct NewFolder {
    draft: TempDir,
    path: PathBuf,
    /// It was there, empty. It may be a mount point or someone's working folder, so it stays.
    existed: bool,
}

impl NewFolder {
    pub fn create(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") || path.exists() && !path.is_dir() {
            return Err(taken("this format is a folder of files; name a new folder"));
        }
        let existed = path.is_dir();
        if existed && fs::read_dir(path)?.next().is_some() {
            return Err(taken("the folder is not empty, and nothing is overwritten; name a new one"));
        }
        let place = if existed { path } else { parent_of(path)? };
        let draft = drafts().permissions(Permissions::from_mode(PRIVATE_FOLDER)).tempdir_in(place);
        Ok(Self { draft: draft.map_err(without_draft)?, path: path.to_owned(), existed })
    }

    /// `name` may have folders in it.
    pub fn file(&self, name: &str) -> io::Result<BufWriter<File>> {
        let path = self.draft.path().join(name);
        parent_of(&path)?;
        let file = File::options().write(true).create_new(true).mode(PRIVATE_FILE).open(path)?;
        Ok(BufWriter::with_capacity(BUFFER_LEN, file))
    }

    pub fn finish(self) -> io::Result<()> {
        if !self.existed {
            return fs::rename(self.draft.path(), &self.path);
        }
        for entry in fs::read_dir(self.draft.path())?.collect::<io::Result<Vec<_>>>()? {
            let path = self.path.join(entry.file_name());
            if path.exists() {
                return Err(taken(EXISTS));
            }
            fs::rename(entry.path(), path)?;
        }
        Ok(())
    }
}

const EXISTS: &str = "it exists, and nothing is overwritten; remove it or choose another name";

fn taken(why: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::AlreadyExists, why)
}

fn drafts() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(DRAFT_PREFIX);
    builder
}

/// The folder that `path` is in, made if it is missing.
fn parent_of(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let parent = parent.unwrap_or(Path::new("."));
    DirBuilder::new().recursive(true).mode(PRIVATE_FOLDER).create(parent)?;
    Ok(parent)
}

/// The draft's name would only confuse.
fn without_draft(error: io::Error) -> io::Error {
    error.kind().into()
}
