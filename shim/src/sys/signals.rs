//! Keeps the shim's work from raising, or taking, the program's signals.

use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use libc::sigset_t;

/// Runs a write that may raise `signal` (SIGPIPE or SIGXFSZ), and swallows the signal if it does.
pub fn without<R>(signal: i32, write: impl FnOnce() -> io::Result<R>) -> io::Result<R> {
    let only = set_of(Some(signal));
    with_blocked(&only, |previous| {
        // SAFETY: each set is initialised or is written by the call that is given it.
        unsafe {
            // A signal that the program has blocked may be pending already, and is then its own.
            let mut pending = set_of(None);
            let was_pending = libc::sigismember(previous, signal) == 1
                && libc::sigpending(&mut pending) == 0
                && libc::sigismember(&pending, signal) == 1;
            let result = write();
            let raised = result.as_ref().is_err_and(|e| matches!(e.raw_os_error(), Some(libc::EPIPE | libc::EFBIG)));
            if raised && !was_pending {
                libc::sigtimedwait(&only, null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
            }
            result
        }
    })
}

/// Starts a thread of the shim's own, to which no signal is delivered.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mut all = set_of(None);
    // SAFETY: the set is initialised.
    unsafe { libc::sigfillset(&mut all) };
    with_blocked(&all, |_| std::thread::Builder::new().name("cudatrace".to_owned()).spawn(work).map(drop))
}

fn with_blocked<R>(blocked: &sigset_t, work: impl FnOnce(&sigset_t) -> R) -> R {
    let mut previous = set_of(None);
    // SAFETY: both sets are initialised.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, blocked, &mut previous) };
    let result = work(&previous);
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, null_mut()) };
    result
}

fn set_of(signal: Option<i32>) -> sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `sigemptyset` initialises the set.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        if let Some(signal) = signal {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}
