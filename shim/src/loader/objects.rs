//! The objects that are loaded in the process.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};

use libc::{Elf64_Phdr, dl_phdr_info};

use crate::sys::fork::with_fork_lock;
use crate::sys::signals;

/// A loaded executable or library. The loader keeps it mapped while it is being visited.
#[derive(Clone, Copy)]
pub struct Object<'a>(&'a dl_phdr_info);

impl<'a> Object<'a> {
    /// What is added to the file's addresses.
    pub fn bias(&self) -> usize {
        self.0.dlpi_addr as usize
    }

    /// As the loader has it: empty for the executable.
    pub fn name(&self) -> &'a CStr {
        if self.0.dlpi_name.is_null() {
            c""
        } else {
            // SAFETY: the loader gives a C string, or null.
            unsafe { CStr::from_ptr(self.0.dlpi_name) }
        }
    }

    pub fn path(&self) -> PathBuf {
        match self.name().to_bytes() {
            [] => std::env::current_exe().unwrap_or_default(),
            name => Path::new(OsStr::from_bytes(name)).to_owned(),
        }
    }

    pub fn headers(&self) -> &'a [Elf64_Phdr] {
        // SAFETY: the loader gives that many program headers.
        unsafe { std::slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) }
    }

    pub fn range_of(&self, header: &Elf64_Phdr) -> Range<usize> {
        let start = self.bias().wrapping_add(header.p_vaddr as usize);
        start..start + header.p_memsz as usize
    }

    fn segments(&self) -> impl Iterator<Item = &'a Elf64_Phdr> + use<'a> {
        self.headers().iter().filter(|header| header.p_type == libc::PT_LOAD)
    }

    /// The loaded segment that holds `address`.
    pub fn segment_at(&self, address: usize) -> Option<&'a Elf64_Phdr> {
        self.segments().find(|header| self.range_of(header).contains(&address))
    }

    /// From its first segment to its last.
    pub fn span(&self) -> Range<usize> {
        let ranges = self.segments().map(|header| self.range_of(header));
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }
}

/// Visits objects in load order until `visit` gives a result. The loader holds a lock meanwhile, so
/// `visit` takes none, and loads nothing.
pub fn find_map<R>(mut visit: impl FnMut(Object<'_>) -> Option<R>) -> Option<R> {
    unsafe extern "C" fn callback(info: *mut dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: `data` is the closure below, and `info` is valid during the call.
        unsafe { (*data.cast::<&mut dyn FnMut(Object<'_>) -> bool>())(Object(&*info)).into() }
    }
    let mut outcome = Ok(None);
    let mut step: &mut dyn FnMut(Object<'_>) -> bool = &mut |object| {
        outcome = catch_unwind(AssertUnwindSafe(|| visit(object)));
        !matches!(outcome, Ok(None))
    };
    // SAFETY: the callback gets the pointer that it expects, and does not unwind.
    let iterate = || unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut step).cast()) };
    // The child of a signal handler that forked meanwhile could never release the loader's lock.
    signals::held_back(|| with_fork_lock(iterate));
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

pub fn collect<R>(mut visit: impl FnMut(Object<'_>) -> Option<R>) -> Vec<R> {
    let mut found = Vec::new();
    find_map(|object| {
        found.extend(visit(object));
        None::<()>
    });
    found
}

/// Visits the object that holds `address`.
pub fn at<R>(address: usize, mut visit: impl FnMut(Object<'_>) -> R) -> Option<R> {
    find_map(|object| object.segment_at(address).map(|_| visit(object)))
}

/// How many objects have ever been loaded, and unloaded.
pub fn changes() -> (u64, u64) {
    find_map(|object| Some((object.0.dlpi_adds, object.0.dlpi_subs))).unwrap_or_default()
}

pub fn own_path() -> Option<PathBuf> {
    std::path::absolute(at(own_path as *const () as usize, |object| object.path())?).ok()
}
