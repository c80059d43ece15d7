//! Ends the process if a kernel does not end, which is the only way to stop one.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use cudatrace_analysis::snapshot::outcome::Verdict;

/// Time is counted in ticks, so that what passes at a debugger's prompt does not count.
const TICK: Duration = Duration::from_millis(10);

/// A limit of 0 is none.
pub fn guard<R>(limit_ns: u64, last_words: impl FnOnce() + Send, work: impl FnOnce() -> R) -> R {
    let (working, ended) = channel::<()>();
    let watch = move || {
        let mut ticks = 0..limit_ns.div_ceil(TICK.as_nanos() as u64);
        if limit_ns > 0 && ticks.all(|_| ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout)) {
            last_words();
            // SAFETY: it takes a number. The driver's exit handlers, which it skips, would wait for the kernel.
            unsafe { libc::_exit(Verdict::TimeOut.exit_code().into()) }
        }
    };
    std::thread::scope(|scope| {
        let _working = working;
        scope.spawn(watch);
        work()
    })
}
