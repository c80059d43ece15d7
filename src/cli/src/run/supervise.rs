//! Stands between the program and whoever started us, until the program ends.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use libc::pid_t;

use super::signals::{Signal, Signals};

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
                if needs_passing_on(signal, child) {
                    // SAFETY: it takes no pointer, and the pid is ours until we reap it.
                    unsafe { libc::kill(child, signal.number) };
                }
                if let libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU = signal.number {
                    signals.stop_by(signal.number);
                }
            }
        }
    }
}

/// Reaps every child that has ended: a container's first process inherits all orphans.
fn reap(child: pid_t) -> Option<ExitStatus> {
    let (mut found, mut status) = (None, 0);
    // SAFETY: `status` is live.
    while let pid @ 1.. = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
        if pid == child {
            found = Some(ExitStatus::from_raw(status));
        }
    }
    found
}

/// The terminal signals a whole process group, and to many programs a second Ctrl-C means "now".
fn needs_passing_on(signal: Signal, child: pid_t) -> bool {
    // SAFETY: these take no pointer.
    let (own, shares_group, leads_session) = unsafe {
        let own = libc::getpid();
        (own, libc::getpgid(child) == libc::getpgrp(), libc::getsid(0) == own)
    };
    match (signal.sender, signal.number) {
        // What the program sent to its own group, and what our own writes caused.
        (Some(sender), _) => sender != child && sender != own,
        // A hang-up goes to the session's leader alone.
        (None, libc::SIGHUP | libc::SIGCONT) => leads_session || !shares_group,
        (None, libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH) => !shares_group,
        (None, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) => !shares_group,
        (None, _) => true,
    }
}
