//! One executable or library on disk: is it the one that ran, and what is at an address?

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use addr2line::Loader;
use cudatrace_trace::names::Names;
use object::{Object, ReadCache};

/// Where distributions install debug information that was split off a binary.
const DEBUG_ROOT: &str = "/usr/lib/debug";

pub(super) struct Binary {
    loader: Loader,
}

/// Why a frame has only an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unusable {
    NoFile,
    Missing,
    Unreadable,
    Rebuilt,
}

impl fmt::Display for Unusable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::NoFile => "code in no file",
            Self::Missing => "the file is not here",
            Self::Unreadable => "the file cannot be read as a binary",
            Self::Rebuilt => "the file is not the build that ran",
        })
    }
}

/// One function's call of the next.
#[derive(Default)]
pub(super) struct Call {
    pub function: Option<Function>,
    /// File and line.
    pub source: Option<(String, u32)>,
}

pub(super) struct Function {
    pub symbol: String,
    /// Demangled and shortened as a kernel's name is.
    pub name: String,
}

impl Function {
    pub fn named(symbol: &str) -> Self {
        let name = addr2line::demangle(symbol, addr2line::gimli::DW_LANG_Rust);
        // The compiler's copies of a function end in `.isra.0`, `.cold` and the like.
        let symbol = symbol.split('.').next().unwrap_or(symbol);
        Self { name: name.unwrap_or_else(|| Names::of(symbol).short), symbol: symbol.to_owned() }
    }
}

impl Binary {
    /// Opens the build of `path` that ran, or the debug information that was split off it.
    pub fn open(path: &str, build_id: Option<&str>) -> Result<Self, Unusable> {
        if path.is_empty() {
            return Err(Unusable::NoFile);
        }
        let path = Path::new(path);
        let identity = Identity::of(path).and_then(|identity| {
            let same = identity.build_id.as_deref() == build_id;
            same.then_some(identity).ok_or(Unusable::Rebuilt)
        });
        let link = identity.as_ref().ok().and_then(|own| own.link.as_deref());
        let split = build_id.and_then(|build_id| open_split(path, link, build_id));
        let loader = match split {
            Some(loader) => loader,
            None => identity.and_then(|_| Loader::new(path).map_err(|_| Unusable::Unreadable))?,
        };
        Ok(Self { loader })
    }

    /// The inlined calls at `address`, innermost first, then the function that holds them.
    pub fn calls_at(&self, address: u64) -> Vec<Call> {
        let mut calls = Vec::new();
        if let Ok(mut frames) = self.loader.find_frames(address) {
            while let Ok(Some(frame)) = frames.next() {
                let symbol = frame.function.as_ref().and_then(|it| it.raw_name().ok());
                calls.push(Call {
                    function: symbol.map(|symbol| Function::named(&symbol)),
                    source: frame.location.and_then(|at| Some((at.file?.to_owned(), at.line?))),
                });
            }
        }
        let mut outermost = calls.pop().unwrap_or_default();
        if outermost.function.is_none() {
            outermost.function = self.loader.find_symbol(address).map(Function::named);
        }
        calls.push(outermost);
        calls
    }
}

/// Looks where debuggers do, and trusts only the build id.
fn open_split(binary: &Path, link: Option<&Path>, build_id: &str) -> Option<Loader> {
    let by_id = build_id
        .split_at_checked(2)
        .map(|(head, tail)| PathBuf::from(format!("{DEBUG_ROOT}/.build-id/{head}/{tail}.debug")));
    let by_link = binary.parent().zip(link).map(|(folder, link)| [folder.join(link), folder.join(".debug").join(link)]);
    by_id
        .into_iter()
        .chain(by_link.into_iter().flatten())
        .filter(|file| Identity::of(file).is_ok_and(|it| it.build_id.as_deref() == Some(build_id)))
        .find_map(|file| Loader::new(file).ok())
}

struct Identity {
    /// In hex.
    build_id: Option<String>,
    /// The name of the file that holds its debug information.
    link: Option<PathBuf>,
}

impl Identity {
    fn of(path: &Path) -> Result<Self, Unusable> {
        let unusable = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => Unusable::Missing,
            _ => Unusable::Unreadable,
        };
        // The path comes from the trace, and opening a pipe or a device could block.
        if !fs::metadata(path).map_err(unusable)?.is_file() {
            return Err(Unusable::Unreadable);
        }
        let bytes = ReadCache::new(File::open(path).map_err(unusable)?);
        let file = object::File::parse(&bytes).map_err(|_| Unusable::Unreadable)?;
        let build_id = file.build_id().map_err(|_| Unusable::Unreadable)?;
        let link = file.gnu_debuglink().ok().flatten();
        Ok(Self {
            build_id: build_id.map(|id| hex_simd::encode_to_string(id, hex_simd::AsciiCase::Lower)),
            link: link.map(|(name, _checksum)| OsStr::from_bytes(name).into()),
        })
    }
}
