//! Puts the shim where the loader will take it.
//!
//! The shim is always copied: the command may be installed under a path with a space, which
//! `LD_PRELOAD` cannot hold, and programs that scan their maps for "libcuda" would match its own name.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, ptr};

use anyhow::{Context, anyhow, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use crate::system::user;

/// Empty in a debug build; see `build.rs`.
const EMBEDDED: &[u8] = include_bytes!(env!("CUDATRACE_EMBEDDED"));
/// Names a shim to use in place of the command's own.
const SHIM_VARIABLE: &str = "CUDATRACE_SHIM";
/// How the file name of every copy begins.
pub const COPY_NAME: &str = "cudatrace-shim";
/// The file name that cargo gives the shim.
pub const BUILT_NAME: &str = "libcudatrace.so";

/// A path to the shim that holds for as long as this value lives.
pub struct Preload {
    pub path: PathBuf,
    _memory: Option<File>,
}

impl Preload {
    /// Where no folder will do, as in a read-only container, the shim is served from memory.
    pub fn new() -> anyhow::Result<Self> {
        let shim = Shim::find()?;
        let cached = shim.cached().map(|path| Self { path, _memory: None });
        cached.or_else(|error| shim.in_memory().map_err(|_| error))
    }
}

pub struct Shim(std::borrow::Cow<'static, [u8]>);

impl Shim {
    pub fn find() -> anyhow::Result<Self> {
        let path = match env::var_os(SHIM_VARIABLE).filter(|path| !path.is_empty()) {
            Some(path) => PathBuf::from(path),
            None if !EMBEDDED.is_empty() => return Ok(Self(EMBEDDED.into())),
            None => env::current_exe()?.with_file_name(BUILT_NAME),
        };
        let bytes = fs::read(&path).with_context(|| {
            format!("cannot read the shim {} (build it with cargo, or set {SHIM_VARIABLE})", path.display())
        })?;
        ensure!(bytes.starts_with(b"\x7fELF"), "the shim {} is not a shared library", path.display());
        Ok(Self(bytes.into()))
    }

    pub fn cached(&self) -> anyhow::Result<PathBuf> {
        let mut tried = String::new();
        for folder in cache_folders() {
            match make_own(&folder).and_then(|()| self.copy_into(&folder)) {
                Ok(path) => return Ok(path),
                Err(error) => tried += &format!("\n  {}: {error:#}", folder.display()),
            }
        }
        Err(anyhow!("no folder can hold the shim; name one in XDG_CACHE_HOME{tried}"))
    }

    /// The name holds a hash of the content, so an upgrade never changes a running job's shim.
    pub fn copy_into(&self, folder: &Path) -> anyhow::Result<PathBuf> {
        let hash = twox_hash::XxHash3_64::oneshot(&self.0);
        let path = std::path::absolute(folder)?.join(format!("{COPY_NAME}-{hash:016x}.so"));
        let separates = |byte: &u8| byte.is_ascii_whitespace() || b":$".contains(byte);
        ensure!(
            !path.as_os_str().as_bytes().iter().any(separates),
            "LD_PRELOAD cannot hold a path with a space, a colon or a dollar sign"
        );
        if !fs::read(&path).is_ok_and(|found| found == *self.0) {
            fs::create_dir_all(folder)?;
            let mut copy = tempfile::NamedTempFile::new_in(folder)?;
            copy.write_all(&self.0)?;
            // Readable by all, for a job that drops its privileges and starts another program.
            copy.as_file().set_permissions(Permissions::from_mode(0o555))?;
            check_mappable(copy.as_file())?;
            // Ranks start together. The first copy stays, since NFS would fail whoever has mapped
            // a replaced one; only a damaged copy is replaced.
            if let Err(lost) = copy.persist_noclobber(&path)
                && !fs::read(&path).is_ok_and(|found| found == *self.0)
            {
                lost.file.persist(&path)?;
            }
        }
        check_mappable(&File::open(&path)?)?;
        Ok(path)
    }

    fn in_memory(&self) -> anyhow::Result<Preload> {
        let mut file = File::from(memfd_create(COPY_NAME, MemfdFlags::CLOEXEC)?);
        file.write_all(&self.0)?;
        let path = fs::canonicalize("/proc/self")?.join(format!("fd/{}", file.as_raw_fd()));
        check_mappable(&File::open(&path)?)?;
        Ok(Preload { path, _memory: Some(file) })
    }
}

/// Best first: the later ones may be cleaned while a long job still starts processes.
fn cache_folders() -> Vec<PathBuf> {
    let named = |name| Some(PathBuf::from(env::var_os(name)?)).filter(|path| path.is_absolute());
    let home = named("HOME").filter(|home| home.metadata().is_ok_and(|m| m.uid() == user()));
    let own = [named("XDG_CACHE_HOME"), home.map(|home| home.join(".cache"))];
    let common = ["/tmp", "/var/tmp", "/dev/shm"].map(|path| Some(PathBuf::from(path)));
    let temporary = [named("TMPDIR")].into_iter().chain(common).chain([named("XDG_RUNTIME_DIR")]);
    let own = own.into_iter().flatten().map(|base| base.join("cudatrace"));
    let temporary = temporary.flatten().map(|base| base.join(format!("cudatrace-{}", user())));
    own.chain(temporary).collect()
}

/// Whoever else could write to the folder could put code into the traced program.
fn make_own(folder: &Path) -> anyhow::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    for found in [folder.symlink_metadata()?, folder.metadata()?] {
        ensure!(found.uid() == user(), "it belongs to another user");
    }
    let mode = folder.metadata()?.mode();
    ensure!(mode & 0o022 == 0, "other users can write to it");
    Ok(())
}

/// The loader would only print a line and run the program untraced.
fn check_mappable(file: &File) -> anyhow::Result<()> {
    let access = ProtFlags::READ | ProtFlags::EXEC;
    // SAFETY: a fresh mapping at an address that the kernel chooses, never read, and removed here.
    let mapped = unsafe { mmap(ptr::null_mut(), 1, access, MapFlags::PRIVATE, file, 0).and_then(|map| munmap(map, 1)) };
    mapped.context("code cannot be loaded from there (is it mounted noexec?)")
}
