//! Why a trace cannot be read.

use std::path::PathBuf;

use crate::format::EXTENSION;

/// A trace that cannot be read at all. Damage inside one is reported as a loss instead.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", crate::text::Escaped(&path.to_string_lossy()))]
pub struct Error {
    pub path: PathBuf,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(
        "it is in trace format version {0}, and this cudatrace reads up to version {newest}; upgrade cudatrace",
        newest = crate::format::VERSION
    )]
    NewerVersion(u32),
    #[error("the recording is cut off inside its header")]
    CutHeader,
    #[error("its process is only starting, and has yet to write the header; try again")]
    Starting,
    #[error("not a cudatrace recording or JSON Lines log")]
    NotATrace,
    #[error("this is a text log, which is for people; trace again with `cudatrace record`, or into a .jsonl file")]
    TextLog,
    #[error("the folder holds no recording (no *.{EXTENSION} file) or JSON Lines log; did the program use CUDA?")]
    EmptyFolder,
    #[error("the archive holds no recording (no *.{EXTENSION} file) or JSON Lines log")]
    EmptyArchive,
    #[error("it is packed with {0}; unpack it first, since only gzip, zstd and tar are read")]
    Packed(&'static str),
    #[error(
        "it holds a part of a process that {} holds too; if they are parts of one log, join them with `cat`",
        crate::text::Escaped(&.0.to_string_lossy())
    )]
    SplitLog(PathBuf),
    #[error("line {line}: {}", crate::text::Escaped(reason))]
    Line { line: u64, reason: String },
    /// The selection names a run or a process that the trace lacks.
    #[error("{}", crate::text::Escaped(.0))]
    NoMatch(String),
}

impl Cause {
    pub(super) fn at(self, path: impl Into<PathBuf>) -> Error {
        Error { path: path.into(), cause: self }
    }
}
