//! Stands between the program and whoever started us, until the program ends.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use libc::pid_t;
use rustix::process::WaitOptions;

use super::signals::Signals;

/// Short programs are looked at soon, and long ones seldom.
const FIRST_LOOK: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Passes signals on until `child` ends, and calls `look` now and then meanwhile.
pub fn until_exit(child: pid_t, signals: &Signals, mut look: impl FnMut()) -> ExitStatus {
    let began = Instant::now();
    let mut next_look = began + FIRST_LOOK;
    loop {
        match signals.wait(next_look.saturating_duration_since(Instant::now())) {
            None => {
                look();
                next_look = Instant::now() + (began.elapsed() / 2).clamp(FIRST_LOOK, LONGEST_PAUSE);
            }
            Some(signal) if signal.number == libc::SIGCHLD => {
                if let Some(status) = reap(child) {
                    return status;
                }
            }
            Some(signal) => {
                signal.pass_on(child);
                if let libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU = signal.number {
                    signals.stop_by(signal.number);
                }
            }
        }
    }
}

/// Reaps every child that has ended: a container's first process inherits all orphans.
fn reap(child: pid_t) -> Option<ExitStatus> {
    let mut found = None;
    while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
        if pid.as_raw_nonzero().get() == child {
            found = Some(ExitStatus::from_raw(status.as_raw()));
        }
    }
    found
}
