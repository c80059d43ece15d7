//! Asks glibc for symbols, past the shim's own `dlsym`.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libloading::os::unix::Library;

use super::objects;
use crate::arch::GLIBC_BASE_VERSION;

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;
type Dlclose = unsafe extern "C-unwind" fn(*mut c_void) -> c_int;

/// What `caller`'s look-up would have given without the shim, with `dlerror` to match.
pub fn without_shim(handle: *mut c_void, name: &CStr, caller: usize) -> Option<usize> {
    let is_in_shim = |address| objects::at(address, |object| object.is_shim()) == Some(true);
    // Another tool's `dlsym` gets its say; another copy of the shim's would wrap twice.
    let dlsym = if is_in_shim(next_dlsym() as usize) { glibc_dlsym() } else { next_dlsym() };
    // SAFETY: these are the program's own arguments.
    let found = nonzero(unsafe { dlsym(handle, name.as_ptr()) });
    if !found.is_some_and(is_in_shim) {
        return found;
    }
    let global = match look_up(libc::RTLD_NEXT, name, None) {
        Some(copy) if is_in_shim(copy) => {
            let name = name.to_str().ok()?;
            objects::find_map(|object| object.function(name).filter(|_| !object.is_shim()))
        }
        other => other,
    };
    let own =
        || in_dependencies_of(&objects::at(caller, |object| object.name().to_owned())?, |own| look_up(own, name, None));
    let found =
        global.or_else(|| (handle == libc::RTLD_DEFAULT).then(own).flatten()).filter(|&found| !is_in_shim(found));
    match found {
        Some(_) => clear_error(),
        // The last look-up must fail, so that `dlerror` names the symbol. No version has that name.
        None => drop(look_up(libc::RTLD_NEXT, name, None).and_then(|_| look_up(libc::RTLD_NEXT, name, Some(c"-")))),
    }
    found
}

/// `handle` is one that `dlsym` has accepted.
pub fn is_shim_handle(handle: *mut c_void) -> bool {
    /// The public start of glibc's `link_map`, which is what a handle points to.
    #[repr(C)]
    struct LinkMap {
        bias: usize,
        name: *const c_char,
        dynamic_section: usize,
    }
    // SAFETY: any handle but the null one, `RTLD_DEFAULT`, points to a `link_map`.
    let map = unsafe { handle.cast::<LinkMap>().as_ref() };
    map.and_then(|map| objects::at(map.dynamic_section, |object| object.is_shim())) == Some(true)
}

/// The next definition of `name` in the global scope.
pub fn after_shim(name: &CStr) -> Option<usize> {
    let found = look_up(libc::RTLD_NEXT, name, None);
    clear_error();
    found
}

/// Asks glibc, as the shim.
#[inline(never)]
pub fn look_up(scope: *mut c_void, name: &CStr, version: Option<&CStr>) -> Option<usize> {
    // SAFETY: `scope` is a pseudo-handle or an open handle, and the names are C strings.
    nonzero(unsafe {
        match version {
            Some(version) => libc::dlvsym(scope, name.as_ptr(), version.as_ptr()) as usize,
            None => glibc_dlsym()(scope, name.as_ptr()),
        }
    })
}

/// Gives `search` a handle to a loaded library, whose scope is that library and its dependencies.
pub fn in_dependencies_of(library: &CStr, search: impl FnOnce(*mut c_void) -> Option<usize>) -> Option<usize> {
    let path = Some(OsStr::from_bytes(library.to_bytes())).filter(|path| !path.is_empty())?;
    // SAFETY: with RTLD_NOLOAD nothing is loaded, so no constructor runs.
    let handle = unsafe { Library::open(Some(path), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()?.into_raw();
    let found = search(handle);
    // SAFETY: the handle came from `into_raw` just now.
    drop(unsafe { Library::from_raw(handle) });
    found
}

pub fn clear_error() {
    // SAFETY: the call has no precondition.
    unsafe { libc::dlerror() };
}

/// Using the result also keeps a look-up from becoming a tail call, which would change who is asking.
fn nonzero(address: usize) -> Option<usize> {
    Some(std::hint::black_box(address)).filter(|&address| address != 0)
}

fn glibc_dlsym() -> Dlsym {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: every glibc has this version of `dlsym`, with that signature.
    unsafe {
        let find = || libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), GLIBC_BASE_VERSION.as_ptr()) as usize;
        std::mem::transmute::<usize, Dlsym>(remembered(&ADDRESS, find))
    }
}

/// glibc's, unless a later preload interposes it too.
pub fn next_dlsym() -> Dlsym {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    let find = || look_up(libc::RTLD_NEXT, c"dlsym", None).unwrap_or(glibc_dlsym() as usize);
    // SAFETY: whatever is exported under that name has that signature.
    unsafe { std::mem::transmute::<usize, Dlsym>(remembered(&ADDRESS, find)) }
}

pub fn next_dlclose() -> Dlclose {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    let find = || look_up(libc::RTLD_NEXT, c"dlclose", None).unwrap_or(0);
    // SAFETY: glibc always defines it, with that signature.
    unsafe { std::mem::transmute::<usize, Dlclose>(remembered(&ADDRESS, find)) }
}

/// Threads that race find the same answer.
fn remembered(cell: &AtomicUsize, find: impl FnOnce() -> usize) -> usize {
    if cell.load(Relaxed) == 0 {
        cell.store(find(), Relaxed);
    }
    cell.load(Relaxed)
}
