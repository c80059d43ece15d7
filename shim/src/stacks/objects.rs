//! The objects that the loader has mapped.

use std::ffi::{CStr, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use libc::{Elf64_Phdr, dl_phdr_info};

/// An executable or library, which cannot be unloaded while this is borrowed.
pub struct Object<'a> {
    /// As it was given to the loader; empty for the executable.
    pub name: &'a CStr,
    pub bias: u64,
    pub headers: &'a [Elf64_Phdr],
}

/// The first answer that `visit` gives, in load order.
pub fn find_map<T>(mut visit: impl FnMut(&Object<'_>) -> Option<T>) -> Option<T> {
    type Visit<'a> = &'a mut dyn FnMut(&Object<'_>) -> bool;

    unsafe extern "C" fn each(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader's pointers are valid during this call; `visit` is the one below.
        let (object, visit) = unsafe {
            let info = &*info;
            let object = Object {
                name: CStr::from_ptr(info.dlpi_name),
                bias: info.dlpi_addr,
                headers: std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            };
            (object, &mut *visit.cast::<Visit<'_>>())
        };
        // A panic cannot unwind through the loader.
        c_int::from(catch_unwind(AssertUnwindSafe(|| visit(&object))).unwrap_or(true))
    }

    let mut answer = None;
    let mut visit: Visit<'_> = &mut |object| {
        answer = visit(object);
        answer.is_some()
    };
    // SAFETY: `each` casts the pointer back to its type, and is done before `visit` goes.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
    answer
}
