//! Finds the processes in what the user names: folders, tar archives, and files that may be compressed.
//!
//! A file's kind is told from its first bytes. Names count only in choosing what to open.

use std::fs::{self, File};
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use super::{Cause, Error, Source, jsonl, starting};
use crate::format::{EXTENSION, MAGIC};

/// Enough to tell every kind by: a tar's first header.
const HEAD_LEN: u64 = 512;
const TAR_MAGIC_AT: usize = 257;
/// A compressed archive of compressed files has three. A file can also unpack to itself.
const MOST_LAYERS: u32 = 8;

/// The ways of packing that are not read, by their first bytes.
const OTHER_PACKINGS: [(&[u8], &str); 5] = [
    (b"PK\x03\x04", "zip"),
    (b"\xfd7zXZ\0", "xz"),
    (b"BZh", "bzip2"),
    (b"\x04\x22\x4d\x18", "lz4"),
    (b"7z\xbc\xaf\x27\x1c", "7z"),
];

#[derive(Debug, Default)]
pub(super) struct Found {
    pub sources: Vec<Source>,
    pub unreadable: Vec<Error>,
}

impl Found {
    /// `-` is standard input.
    pub fn at(path: &Path) -> Result<Self, Cause> {
        if path == Path::new("-") {
            return Self::in_stream(path, &mut io::stdin(), 0);
        } else if path.is_dir() {
            return Self::in_folder(path);
        }
        let mut file = File::open(path)?;
        let head = head_of(&mut file)?;
        if matches!(Kind::of(path, &head), Kind::Recording) && path.is_file() {
            return Ok(vec![starting::open(path, starting::PATIENCE)?].into());
        }
        Self::in_stream(path, &mut Cursor::new(head).chain(file), 0)
    }

    /// Takes in one file of several. A damaged one does not keep the others from being read.
    pub fn add(&mut self, path: &Path, outcome: Result<Self, Cause>) {
        match outcome {
            Ok(more) => {
                self.sources.extend(more.sources);
                self.unreadable.extend(more.unreadable);
            }
            Err(cause) => self.unreadable.push(cause.at(path)),
        }
    }

    fn is_empty(&self) -> bool {
        self.sources.is_empty() && self.unreadable.is_empty()
    }

    fn in_folder(folder: &Path) -> Result<Self, Cause> {
        let mut members = members_of(folder)?;
        members.sort();
        let mut contents = Contents::default();
        for (role, path) in members {
            contents.add(role, &path, || Self::at(&path));
        }
        contents.finish().ok_or(Cause::EmptyFolder)
    }

    fn in_stream(path: &Path, input: &mut dyn Read, layers: u32) -> Result<Self, Cause> {
        let head = head_of(input)?;
        let kind = Kind::of(path, &head);
        let mut input = Cursor::new(head).chain(input);
        let unpack = |packing, input: &mut dyn Read| Self::in_stream(path, &mut Unpacking(packing, input), layers + 1);
        match kind {
            _ if layers > MOST_LAYERS => Err(Cause::NotATrace),
            Kind::Gzip => unpack("gzip", &mut flate2::read::MultiGzDecoder::new(input)),
            Kind::Zstd => unpack("zstd", &mut zstd::Decoder::new(input)?),
            Kind::Tar => Self::in_archive(path, &mut input, layers + 1),
            Kind::Packed(packing) => Err(Cause::Packed(packing)),
            Kind::Recording => Ok(vec![Source::unpacked(path, &mut input)?].into()),
            Kind::Other => Ok(jsonl::import(path, BufReader::with_capacity(1 << 16, input))?.into()),
        }
    }

    fn in_archive(path: &Path, input: &mut dyn Read, layers: u32) -> Result<Self, Cause> {
        let damaged = |error| Unpacking::damaged("tar", error);
        let mut contents = Contents::default();
        for member in tar::Archive::new(&mut *input).entries()? {
            let mut member = member.map_err(damaged)?;
            let name = member.path()?;
            let name = path.join(name.strip_prefix("/").or(name.strip_prefix(".")).unwrap_or(&name));
            if let Some(role) = Role::of(&name).filter(|_| !member.header().entry_type().is_dir()) {
                contents.add(role, &name, || match member.header().entry_type() {
                    tar::EntryType::Symlink => Err(io::Error::other("it is a link; pack it with `tar -h`").into()),
                    // Its content came earlier, under another name.
                    tar::EntryType::Link => Ok(Self::default()),
                    _ => Self::in_stream(&name, &mut member, layers),
                });
            }
        }
        // A compressor's checksum comes after the archive's end.
        io::copy(input, &mut io::sink())?;
        contents.finish().ok_or(Cause::EmptyArchive)
    }
}

impl From<Vec<Source>> for Found {
    fn from(sources: Vec<Source>) -> Self {
        Self { sources, unreadable: Vec::new() }
    }
}

enum Kind {
    Recording,
    Gzip,
    Zstd,
    Tar,
    Packed(&'static str),
    Other,
}

impl Kind {
    fn of(path: &Path, head: &[u8]) -> Self {
        let packing = OTHER_PACKINGS.iter().find(|(magic, _)| head.starts_with(magic));
        match (head, packing) {
            _ if head.starts_with(&MAGIC[..4]) => Self::Recording,
            ([0x1f, 0x8b, ..], _) => Self::Gzip,
            // pzstd begins with a skippable frame.
            ([0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..], _) => Self::Zstd,
            _ if matches!(head.get(TAR_MAGIC_AT..TAR_MAGIC_AT + 8), Some(b"ustar\x0000" | b"ustar  \0")) => Self::Tar,
            (_, Some(&(_, packing))) => Self::Packed(packing),
            // Its reader has the better words for a recording whose start is cut or damaged.
            _ if Role::of(path) == Some(Role::Recording) => Self::Recording,
            _ => Self::Other,
        }
    }
}

/// What its name makes of a file in a folder or an archive.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Recording,
    Log,
    /// The shim writes logs under these names, but so does everything else.
    MaybeLog,
}

impl Role {
    fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let mut extensions = name.rsplit('.').take(name.matches('.').count());
        // macOS keeps each file's attributes in a twin of this name.
        match extensions.find(|it| !["gz", "zst", "zstd", "xz", "bz2", "lz4"].contains(it))? {
            _ if name.starts_with("._") => None,
            EXTENSION => Some(Self::Recording),
            "jsonl" | "ndjson" => Some(Self::Log),
            "json" | "log" | "txt" => Some(Self::MaybeLog),
            _ => None,
        }
    }
}

/// A folder's or an archive's recordings; or, if it has none, its logs. Those beside a recording
/// are what `show --json` made of it, or the program's own.
#[derive(Default)]
struct Contents {
    recordings: Found,
    logs: Found,
    text_log: Option<Error>,
}

impl Contents {
    fn add(&mut self, role: Role, path: &Path, read: impl FnOnce() -> Result<Found, Cause>) {
        if role == Role::Recording {
            self.recordings.add(path, read());
        } else if self.recordings.is_empty() {
            match read() {
                Err(Cause::TextLog) => self.text_log = Some(Cause::TextLog.at(path)),
                Err(Cause::NotATrace | Cause::Line { line: 1, .. }) if role == Role::MaybeLog => {}
                outcome => self.logs.add(path, outcome),
            }
        }
    }

    fn finish(self) -> Option<Found> {
        let text = Found { sources: Vec::new(), unreadable: self.text_log.into_iter().collect() };
        [self.recordings, self.logs, text].into_iter().find(|found| !found.is_empty())
    }
}

/// Subfolders count, since `%h` in the output path and copying hosts' folders together make them.
fn members_of(folder: &Path) -> io::Result<Vec<(Role, PathBuf)>> {
    let mut members = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            members.extend(members_of(&path)?);
        } else if let Some(role) = Role::of(&path)
            // A log may be a named pipe, which would never end.
            && (role == Role::Recording || path.is_file())
        {
            members.push((role, path));
        }
    }
    Ok(members)
}

/// Whether `folder` holds a recording's file, at any depth.
pub fn holds_recording(folder: &Path) -> io::Result<bool> {
    Ok(members_of(folder)?.iter().any(|(role, _)| *role == Role::Recording))
}

/// A pipe or a decompressor may give a few bytes at a time.
fn head_of(input: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    input.take(HEAD_LEN).read_to_end(&mut head)?;
    Ok(head)
}

/// A decompressor whose errors name the compression.
struct Unpacking<'a>(&'static str, &'a mut dyn Read);

impl Unpacking<'_> {
    fn damaged(packing: &str, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("the {packing} data is cut off or damaged: {error}"))
    }
}

impl Read for Unpacking<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).map_err(|error| Self::damaged(self.0, error))
    }
}
