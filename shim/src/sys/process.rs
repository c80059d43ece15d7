//! The process's names, its threads and its end.

use std::ffi::c_int;

/// `handler` runs before the exit handlers that were registered earlier.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a plain function in a library that is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// For a destructor to call during `exit`. With `atexit`, `handler` would run as this library is finalised.
pub fn after_destructors(handler: extern "C" fn(status: c_int, argument: usize)) {
    unsafe extern "C" {
        /// Safe because this library is never unloaded.
        safe fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    }
    on_exit(handler, 0);
}

/// From now on, waking the calling thread takes no other off its core.
pub fn run_in_background() {
    // SAFETY: the call reads only the parameters, and 0 is the calling thread.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &libc::sched_param { sched_priority: 0 }) };
}

pub fn thread_id() -> u32 {
    // SAFETY: the call takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the length given leaves the buffer's last byte as the terminator.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}
