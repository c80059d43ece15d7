//! What a program's file says about whether the loader will honour `LD_PRELOAD` for it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use cudatrace_trace::text::Escaped;
use object::elf::FileHeader64;
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader, Sym};
use object::{Endianness, FileKind, elf};
use rustix::fs::Mode;
use rustix::process::{getgid, getuid};

/// The kernel follows no more interpreters than this.
const MOST_SCRIPTS: usize = 4;

/// Why the shim cannot get into a program.
pub struct Obstacle {
    file: PathBuf,
    is_interpreter: bool,
    reason: &'static str,
}

impl Obstacle {
    pub fn of(program: &OsStr) -> Option<Self> {
        let mut file = locate(program)?;
        for depth in 0..=MOST_SCRIPTS {
            match interpreter(&file) {
                Some(next) => file = next,
                None => {
                    return Some(Self {
                        reason: privilege(&file).or_else(|| linkage(&file))?,
                        is_interpreter: depth > 0,
                        file,
                    });
                }
            }
        }
        None
    }

    /// Whether `program` is the file that the obstacle was found in.
    pub fn is_in(&self, program: &Path) -> bool {
        self.file.canonicalize().is_ok_and(|file| file == program)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = if self.is_interpreter { "its interpreter " } else { "" };
        write!(f, "{role}{} {}", Escaped(&self.file.to_string_lossy()), self.reason)
    }
}

/// The file that `execvp` would start.
pub fn locate(program: &OsStr) -> Option<PathBuf> {
    let runs = |path: &PathBuf| path.metadata().is_ok_and(|m| m.is_file() && m.mode() & 0o111 != 0);
    if program.as_bytes().contains(&b'/') {
        return Some(program.into()).filter(runs);
    }
    let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    env::split_paths(&folders).map(|folder| folder.join(program)).find(runs)
}

/// What a script's first line names, looking through `env`.
pub fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let words = line.split(|byte| b" \t".contains(byte)).filter(|word| !word.is_empty());
    let mut words = words.map(OsStr::from_bytes);
    let first = Path::new(words.next()?);
    let behind_env = words.next().filter(|_| first.ends_with("env")).and_then(locate);
    Some(behind_env.unwrap_or_else(|| first.to_owned()))
}

/// The loader distrusts the environment of a program that gains privileges.
fn privilege(path: &Path) -> Option<&'static str> {
    let found = path.metadata().ok()?;
    let (mode, user) = (Mode::from_raw_mode(found.mode()), getuid());
    if mode.contains(Mode::SUID) && found.uid() != user.as_raw() {
        Some("is setuid, so the loader ignores LD_PRELOAD; trace a copy without that bit, or as its owner")
    } else if mode.contains(Mode::SGID) && found.gid() != getgid().as_raw() {
        Some("is setgid, so the loader ignores LD_PRELOAD; trace a copy without that bit")
    } else if !user.is_root() && has_capabilities(path) {
        Some("has file capabilities, so the loader ignores LD_PRELOAD; trace a copy without them")
    } else {
        None
    }
}

fn has_capabilities(path: &Path) -> bool {
    // An empty buffer asks only for the value's size.
    rustix::fs::getxattr(path, "security.capability", &mut [0u8; 0]).is_ok_and(|size| size > 0)
}

/// Whether a program calls `dlmopen`. What that loads into a new namespace gets no preload.
///
/// CUDA's static runtime, which nvcc links by default, imports it too. In a program with device code it says nothing.
pub fn calls_dlmopen(path: &Path) -> bool {
    let find = || {
        let bytes = ReadCache::new(File::open(path).ok()?);
        let header = FileHeader64::<Endianness>::parse(&bytes).ok()?;
        let endian = header.endian().ok()?;
        let sections = header.sections(endian, &bytes).ok()?;
        if sections.section_by_name(endian, b".nvFatBinSegment").is_some() {
            return Some(false);
        }
        let symbols = sections.symbols(endian, &bytes, elf::SHT_DYNSYM).ok()?;
        let mut imports = symbols.iter().filter(|symbol| symbol.is_undefined(endian));
        Some(imports.any(|symbol| symbols.symbol_name(endian, symbol) == Ok(b"dlmopen")))
    };
    // Opening anything else could block.
    path.is_file() && find().unwrap_or(false)
}

fn linkage(path: &Path) -> Option<&'static str> {
    let bytes = ReadCache::new(File::open(path).ok()?);
    if FileKind::parse(&bytes).ok()? == FileKind::Elf32 {
        return Some("is a 32-bit program, which cannot load the shim");
    }
    let header = FileHeader64::<Endianness>::parse(&bytes).ok()?;
    let endian = header.endian().ok()?;
    let mut segments = header.program_headers(endian, &bytes).ok()?.iter();
    let has_loader = segments.any(|segment| segment.p_type(endian) == elf::PT_INTERP);
    (!has_loader).then_some("is statically linked, so nothing can be preloaded into it; link it dynamically")
}
