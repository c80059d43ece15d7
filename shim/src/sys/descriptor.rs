//! A file descriptor that the program may close or replace at any time.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use super::signals;

/// The disk space that is left to the program.
const DISK_FLOOR: u64 = 256 << 20;
/// Our descriptors sit from here up, so that the program's own are numbered as they are untraced.
const FIRST_HIGH_FD: RawFd = 700;
/// In place of a descriptor's number: it has yet to be found, or it is closed for good.
const UNOPENED: RawFd = -1;
const CLOSED: RawFd = -2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    device: u64,
    inode: u64,
    kind: u32,
}

#[derive(Clone, Copy)]
pub struct Extent {
    pub len: u64,
    pub is_deleted: bool,
}

impl Identity {
    /// What `fd` refers to, and how that stands.
    #[inline]
    pub fn of(fd: RawFd) -> Option<(Self, Extent)> {
        let mut stat = MaybeUninit::<libc::stat>::uninit();
        // SAFETY: the kernel fills `stat` when it succeeds. glibc's wrapper is newer than 2.17, and slower.
        let stat = unsafe { (libc::syscall(libc::SYS_fstat, fd, stat.as_mut_ptr()) == 0).then(|| stat.assume_init()) }?;
        let identity = Self { device: stat.st_dev, inode: stat.st_ino, kind: stat.st_mode & libc::S_IFMT };
        Some((identity, Extent { len: stat.st_size as u64, is_deleted: identity.is_regular() && stat.st_nlink == 0 }))
    }

    pub fn is_regular(&self) -> bool {
        self.kind == libc::S_IFREG
    }

    pub fn has_path(&self) -> bool {
        matches!(self.kind, libc::S_IFREG | libc::S_IFCHR)
    }
}

/// How to get the same file again.
#[derive(Clone, Debug)]
pub enum Reopen {
    /// For appending lines: another descriptor that refers to it will do, else its path.
    Stream(Option<PathBuf>),
    /// For writing at offsets, and mapping.
    Random(PathBuf),
}

/// Its users take turns. Only [`close`](Self::close) may come at any time, so that a forked child needs no lock.
#[derive(Debug)]
pub struct Descriptor {
    fd: AtomicI32,
    identity: Identity,
    reopen: Reopen,
}

/// The descriptor, just seen to be still ours.
pub struct Checked {
    file: ManuallyDrop<File>,
    identity: Identity,
    pub extent: Extent,
}

impl Descriptor {
    pub fn new(file: File, reopen: Reopen) -> io::Result<Self> {
        let (identity, _) = Identity::of(file.as_raw_fd()).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { fd: duplicate(file.as_raw_fd())?.into(), identity, reopen })
    }

    /// A stream that the process had at its start, to be found when it is first needed.
    pub fn inherited(identity: Identity, path: Option<PathBuf>) -> Self {
        Self { fd: UNOPENED.into(), identity, reopen: Reopen::Stream(path) }
    }

    /// Another way to the same file, to be found when it is first needed.
    pub fn twin(&self) -> Self {
        Self { fd: UNOPENED.into(), identity: self.identity, reopen: self.reopen.clone() }
    }

    #[inline]
    pub fn check(&self) -> io::Result<Checked> {
        let fd = self.fd.load(SeqCst);
        match Identity::of(fd) {
            Some((identity, extent)) if identity == self.identity => Ok(Checked::new(fd, identity, extent)),
            // The old number is the program's now, so it is forgotten, not closed.
            _ if fd != CLOSED && self.fd.compare_exchange(fd, self.find_again()?, SeqCst, SeqCst).is_ok() => {
                let fd = self.fd.load(SeqCst);
                let (_, extent) = Identity::of(fd).ok_or_else(io::Error::last_os_error)?;
                Ok(Checked::new(fd, self.identity, extent))
            }
            _ => Err(io::Error::from_raw_os_error(libc::EBADF)),
        }
    }

    /// Closes the descriptor for good, if it is still ours. It neither locks nor allocates.
    pub fn close(&self) {
        let fd = self.fd.swap(CLOSED, SeqCst);
        if Identity::of(fd).is_some_and(|(identity, _)| identity == self.identity) {
            // SAFETY: it is the duplicate that this value made, and has just been forgotten.
            unsafe { libc::syscall(libc::SYS_close, fd) };
        }
    }

    #[cold]
    fn find_again(&self) -> io::Result<RawFd> {
        let is_same = |fd| Identity::of(fd).is_some_and(|(identity, _)| identity == self.identity);
        // SAFETY: asking for a descriptor's flags touches no memory.
        let is_writable = |fd| unsafe { libc::fcntl(fd, libc::F_GETFL) } & libc::O_ACCMODE != libc::O_RDONLY;
        let mut options = OpenOptions::new();
        let path = match &self.reopen {
            Reopen::Stream(path) => {
                if let Some(fd) = (1..1024).find(|&fd| is_same(fd) && is_writable(fd)) {
                    return duplicate(fd);
                }
                options.append(true).custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK);
                path.as_ref().ok_or(io::Error::from_raw_os_error(libc::EBADF))?
            }
            Reopen::Random(path) => {
                options.read(true).write(true);
                path
            }
        };
        let file = options.open(path)?;
        if is_same(file.as_raw_fd()) {
            duplicate(file.as_raw_fd())
        } else {
            Err(io::Error::from_raw_os_error(libc::ESTALE))
        }
    }
}

/// Gives the calling thread an empty table of descriptors, its own, which nothing that the program does can reach.
/// False before Linux 5.9. From then on the thread must use no descriptor that another opened.
pub fn leave_the_programs_table() -> bool {
    // SAFETY: with this flag the program's own descriptors stay as they are.
    unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) == 0 }
}

fn duplicate(fd: RawFd) -> io::Result<RawFd> {
    // SAFETY: duplicating a descriptor touches no memory.
    let duplicates =
        [FIRST_HIGH_FD, 3].into_iter().map(|first| unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, first) });
    duplicates.into_iter().find(|&copy| copy >= 0).ok_or_else(io::Error::last_os_error)
}

impl Checked {
    /// For a file that was opened a moment ago, and is closed a moment later.
    pub fn with<R>(file: &File, work: impl FnOnce(&Self) -> io::Result<R>) -> io::Result<R> {
        let (identity, extent) = Identity::of(file.as_raw_fd()).ok_or_else(io::Error::last_os_error)?;
        work(&Self::new(file.as_raw_fd(), identity, extent))
    }

    #[inline]
    fn new(fd: RawFd, identity: Identity, extent: Extent) -> Self {
        Self {
            // SAFETY: callers have just seen the descriptor open, and it is never closed through this `File`.
            file: ManuallyDrop::new(unsafe { File::from_raw_fd(fd) }),
            identity,
            extent,
        }
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn is_regular(&self) -> bool {
        self.identity.is_regular()
    }

    /// A file system that reports no size at all is not taken to be full.
    pub fn is_disk_low(&self) -> bool {
        let is_low = |stat: libc::statfs| stat.f_bavail.saturating_mul(stat.f_bsize as u64) < DISK_FLOOR;
        self.file_system().is_some_and(|stat| stat.f_blocks != 0 && is_low(stat))
    }

    fn file_system(&self) -> Option<libc::statfs> {
        let mut stat = MaybeUninit::<libc::statfs>::uninit();
        // SAFETY: the call fills `stat` when it succeeds.
        unsafe { (libc::fstatfs(self.file.as_raw_fd(), stat.as_mut_ptr()) == 0).then(|| stat.assume_init()) }
    }

    /// Appends whole, or not at all if fewer than `reserve` bytes would be left under a size limit.
    pub fn append(&self, bytes: &[u8], reserve: u64) -> io::Result<()> {
        if self.is_regular() {
            self.within_limit(self.extent.len + bytes.len() as u64 + reserve, || self.file().write_all(bytes))
        } else {
            signals::without(libc::SIGPIPE, || self.write_waiting(bytes))
        }
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.within_limit(offset + bytes.len() as u64, || self.file.write_all_at(bytes, offset))
    }

    /// Writes the parts end to end, with one system call unless that is cut short.
    pub fn write_parts_at(&self, parts: [&[u8]; 3], offset: u64) -> io::Result<()> {
        let (slices, len) = (parts.map(io::IoSlice::new), parts.iter().map(|part| part.len()).sum::<usize>());
        self.within_limit(offset + len as u64, || {
            // SAFETY: an `IoSlice` is an `iovec`, and the call only reads them.
            let written = unsafe { libc::pwritev(self.file.as_raw_fd(), slices.as_ptr().cast(), 3, offset as i64) };
            if written == len as isize { Ok(()) } else { self.file.write_all_at(&parts.concat(), offset) }
        })
    }

    /// Whether a page that has been written once can be written again, through a mapping, on a full disk.
    /// btrfs needs new space each time, unless it is told otherwise while the file is empty.
    pub fn rewrites_in_place(&self) -> bool {
        const NO_COPY_ON_WRITE: libc::c_int = 0x0080_0000;
        if self.file_system().is_none_or(|stat| stat.f_type != libc::BTRFS_SUPER_MAGIC) {
            return true;
        }
        let mut flags: libc::c_int = 0;
        // SAFETY: each request reads or writes one `int`.
        unsafe {
            libc::ioctl(self.file.as_raw_fd(), libc::FS_IOC_GETFLAGS, &mut flags);
            libc::ioctl(self.file.as_raw_fd(), libc::FS_IOC_SETFLAGS, &(flags | NO_COPY_ON_WRITE));
            libc::ioctl(self.file.as_raw_fd(), libc::FS_IOC_GETFLAGS, &mut flags);
        }
        flags & NO_COPY_ON_WRITE != 0
    }

    /// Takes disk space beyond the file's end, where the file system can.
    pub fn reserve(&self, offset: u64, len: u64) {
        let _ = self.within_limit(offset + len, || {
            // SAFETY: the call touches no memory.
            let result =
                unsafe { libc::fallocate(self.file.as_raw_fd(), libc::FALLOC_FL_KEEP_SIZE, offset as i64, len as i64) };
            if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
        });
    }

    fn within_limit(&self, end: u64, write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: the call writes only to `limit`.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
        match limit.rlim_cur {
            libc::RLIM_INFINITY => write(),
            limit if end > limit => Err(io::Error::from_raw_os_error(libc::EFBIG)),
            // Another process may be appending too.
            _ => signals::without(libc::SIGXFSZ, write),
        }
    }

    /// The program may have made a shared pipe or terminal non-blocking.
    fn write_waiting(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.file().write(bytes) {
                Ok(len) => bytes = &bytes[len..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let mut wanted = libc::pollfd { fd: self.file.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
                    // SAFETY: the call is given one entry, and that is what `wanted` is.
                    unsafe { libc::poll(&mut wanted, 1, -1) };
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
