//! Interposes `dlsym`, through which most programs reach the driver, and `dlclose`.
//!
//! glibc's `dlsym` reads its return address to learn who is asking, so for any name that is not a
//! hook's, ours jumps to it with the stack untouched.

use std::ffi::{CStr, c_char, c_int, c_void};

use cudatrace_trace::settings::Milestone;

use super::action::Action;
use super::table::HookId;
use super::{nvtx, thunks};
use crate::calls::ranges::no_other_tool;
use crate::knowledge::Unloaded;
use crate::loader::lookup;
use crate::modes::Event;
use crate::sys::foreign;
use crate::sys::guard::{self, catch_panic, with_reentry_guard};
use crate::{milestone, session};

crate::arch::entry::define_dlsym!(target);

/// Where `dlsym` jumps. It may run inside another preload's `malloc`, so it neither locks nor allocates.
unsafe extern "C" fn target(handle: *mut c_void, name: *const c_char) -> usize {
    // SAFETY: `name` is a C string, as `dlsym` requires.
    let is_listed = || unsafe { foreign::c_str(name) }.is_some_and(|name| HookId::named(name.to_bytes()).is_some());
    if handle != libc::RTLD_NEXT && is_listed() && !guard::is_busy() {
        hooked as *const () as usize
    } else {
        lookup::next_dlsym() as usize
    }
}

unsafe extern "C" fn hooked(handle: *mut c_void, name: *const c_char, caller: usize) -> usize {
    // SAFETY: `target` has just read it as one.
    let name = unsafe { CStr::from_ptr(name) };
    let found = catch_panic(|| lookup::without_shim(handle, name, caller)).flatten();
    let wrapped = HookId::named(name.to_bytes()).and_then(|hook| {
        let real = found.or_else(|| in_shims_own_handle(hook, handle, caller))?;
        with_reentry_guard(|| {
            if hook.row().function.is_driver() {
                milestone::reach(Milestone::Driver);
            }
            thunks::wrap(hook, real)
        })
    });
    wrapped.or(found).unwrap_or(0)
}

/// NVTX looks for its tool's initialisers in the shim, which does not export them.
fn in_shims_own_handle(hook: HookId, handle: *mut c_void, caller: usize) -> Option<usize> {
    if !matches!(hook.row().action, Action::NvtxInit | Action::NvtxExtensionInit) || !lookup::is_shim_handle(handle) {
        return None;
    }
    let displaced = with_reentry_guard(|| nvtx::displaced_initialiser(hook, caller)).flatten();
    lookup::clear_error();
    Some(displaced.unwrap_or_else(no_other_tool))
}

/// Another object may land where a closed one was, so whatever was learned of addresses is dropped.
// SAFETY: it stands in for glibc's function of that name, with the same signature.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: the handle is the program's own argument.
    let result = unsafe { lookup::next_dlclose()(handle) };
    if let Some(session) = session::existing() {
        with_reentry_guard(|| {
            match session.cuda.driver.notice_unloads() {
                Unloaded::Nothing => return,
                Unloaded::Others => {}
                Unloaded::Driver(addresses) => thunks::release(&addresses),
            }
            session.modes.notify(Event::ObjectsUnloaded);
            session.epoch.advance();
        });
    }
    result
}
