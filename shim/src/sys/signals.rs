//! Keeps the shim's work from raising, or taking, the program's signals.

use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::thread::JoinHandle;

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

/// Runs `work` with every signal held back until it is done.
pub fn held_back<R>(work: impl FnOnce() -> R) -> R {
    let mut all = set_of(None);
    // SAFETY: the set is initialised.
    unsafe { libc::sigfillset(&mut all) };
    with_blocked(&all, |_| work())
}

/// Starts a thread of the shim's own, to which no signal is delivered.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    held_back(|| std::thread::Builder::new().name("cudatrace".to_owned()).spawn(work))
}

fn with_blocked<R>(blocked: &sigset_t, work: impl FnOnce(&sigset_t) -> R) -> R {
    struct Restore(sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is initialised.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, null_mut()) };
        }
    }
    let mut previous = Restore(set_of(None));
    // SAFETY: both sets are initialised.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, blocked, &mut previous.0) };
    work(&previous.0)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn is_blocked(signal: i32) -> bool {
        // SAFETY: the set is initialised.
        with_blocked(&set_of(None), |mask| unsafe { libc::sigismember(mask, signal) == 1 })
    }

    #[test]
    fn a_panic_leaves_no_signal_blocked() {
        let write = || -> io::Result<()> { std::panic::resume_unwind(Box::new(is_blocked(libc::SIGPIPE))) };
        let panic = std::panic::catch_unwind(|| without(libc::SIGPIPE, write)).unwrap_err();
        assert_eq!((panic.downcast_ref(), is_blocked(libc::SIGPIPE)), (Some(&true), false));
    }
}
