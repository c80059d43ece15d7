//! Interposes `dlsym`, through which most programs reach the driver, and `dlclose`.
//!
//! glibc's `dlsym` reads its return address to learn who is asking, so for any name that is not a
//! hook's, ours jumps to it with the stack untouched.

use std::arch::naked_asm;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cudatrace_trace::settings::Milestone;
use libloading::os::unix::Library;

use super::objects;
use crate::hook::{Action, HookId, thunks};
use crate::{milestone, session, sys, thread};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;

#[unsafe(naked)]
// SAFETY: it stands in for glibc's function of that name, with the same signature.
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> usize {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 24",
        ".cfi_adjust_cfa_offset 24",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "call {target}",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "add rsp, 24",
        ".cfi_adjust_cfa_offset -24",
        // The return address is `hooked`'s third argument; the real function ignores it.
        "mov rdx, [rsp]",
        "jmp rax",
        ".cfi_endproc",
        target = sym target,
    )
}

/// Where `dlsym` jumps. It may run inside another preload's `malloc`, so it neither locks nor allocates.
unsafe extern "C" fn target(handle: *mut c_void, name: *const c_char) -> usize {
    // SAFETY: `name` is a C string, as `dlsym` requires; no byte past its end is read.
    let is_listed = handle != libc::RTLD_NEXT
        && !name.is_null()
        && unsafe {
            matches!(*name as u8, b'c' | b'_' | b'I')
                && matches!(*name.add(1) as u8, b'u' | b'_' | b'n')
                && matches!(*name.add(2) as u8, b'A'..=b'Z' | b'c' | b'd' | b'i' | b'p')
                && HookId::named(CStr::from_ptr(name).to_bytes()).is_some()
        };
    if is_listed && !thread::local().is_busy() { hooked as *const () as usize } else { next_dlsym() as usize }
}

unsafe extern "C" fn hooked(handle: *mut c_void, name: *const c_char, caller: usize) -> usize {
    // SAFETY: `target` has just read it as one.
    let name = unsafe { CStr::from_ptr(name) };
    let local = thread::local();
    let found = sys::contained(|| find(handle, name, caller)).flatten();
    let wrapped = HookId::named(name.to_bytes()).and_then(|hook| {
        let is_for_us = || matches!(hook.row().action, Action::NvtxInit) && is_shim_handle(handle);
        let real = found.or_else(|| is_for_us().then(clear_error).map(|()| crate::calls::nvtx::no_other_tool()))?;
        local.shielded(|| {
            if hook.row().is_driver() {
                milestone::reach(Milestone::Driver);
            }
            thunks::wrap(hook, real)
        })
    });
    wrapped.or(found).unwrap_or(0)
}

/// What the look-up would have given without the shim, with `dlerror` to match.
fn find(handle: *mut c_void, name: &CStr, caller: usize) -> Option<usize> {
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

fn is_shim_handle(handle: *mut c_void) -> bool {
    // SAFETY: any other handle that `dlsym` has accepted is a `link_map`, whose third word is the
    // address of the object's dynamic section.
    !handle.is_null() && objects::at(unsafe { *handle.cast::<usize>().add(2) }, |object| object.is_shim()) == Some(true)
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
    // SAFETY: every x86-64 glibc has this version of `dlsym`, with that signature.
    unsafe {
        let find = || libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), c"GLIBC_2.2.5".as_ptr()) as usize;
        std::mem::transmute::<usize, Dlsym>(remembered(&ADDRESS, find))
    }
}

/// glibc's, unless a later preload interposes it too.
fn next_dlsym() -> Dlsym {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    let find = || look_up(libc::RTLD_NEXT, c"dlsym", None).unwrap_or(glibc_dlsym() as usize);
    // SAFETY: whatever is exported under that name has that signature.
    unsafe { std::mem::transmute::<usize, Dlsym>(remembered(&ADDRESS, find)) }
}

/// Threads that race find the same answer.
fn remembered(cell: &AtomicUsize, find: impl FnOnce() -> usize) -> usize {
    if cell.load(Relaxed) == 0 {
        cell.store(find(), Relaxed);
    }
    cell.load(Relaxed)
}

/// Another object may land where a closed one was, so whatever was learned of addresses is dropped.
// SAFETY: it stands in for glibc's function of that name, with the same signature.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dlclose(handle: *mut c_void) -> c_int {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let next = remembered(&NEXT, || look_up(libc::RTLD_NEXT, c"dlclose", None).unwrap_or(0));
    // SAFETY: glibc always defines it, with this signature.
    let result =
        unsafe { std::mem::transmute::<usize, unsafe extern "C-unwind" fn(*mut c_void) -> c_int>(next)(handle) };
    if let Some(session) = session::existing() {
        thread::local().shielded(|| {
            if session.cuda.notice_unloads() {
                session.stacks.forget_objects();
                session.invalidate();
            }
        });
    }
    result
}
