//! Takes every signal synchronously, and gives the program the signal state that we were given.
//!
//! This calls libc itself. rustix has no signal masks or real-time signals, and cannot express the
//! group 0 that a process in a new pid namespace is in.

use std::io::{self, IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;
use std::{mem, process, ptr, thread};

use libc::{c_int, pid_t, sigset_t};

const LAST_WORDS_TIME: Duration = Duration::from_millis(200);

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust ignores SIGPIPE before `main` begins, so only a constructor sees what was inherited.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_pipe() {
        PIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
    }
    note_pipe
};

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: c_int,
    /// `None` for the kernel, which sends what the terminal's keys and timers cause.
    pub sender: Option<pid_t>,
}

impl Signal {
    /// Sends it to `child`, unless that has had it too.
    pub fn pass_on(self, child: pid_t) {
        if self.needs_passing_on(child) {
            // SAFETY: it takes no pointer, and the pid is ours until we reap it.
            unsafe { libc::kill(child, self.number) };
        }
    }

    /// The terminal signals a whole process group, and to many programs a second Ctrl-C means "now".
    fn needs_passing_on(self, child: pid_t) -> bool {
        // SAFETY: these take no pointer.
        let (own, shares_group, leads_session) = unsafe {
            let own = libc::getpid();
            (own, libc::getpgid(child) == libc::getpgrp(), libc::getsid(0) == own)
        };
        match (self.sender, self.number) {
            // What the program sent to its own group, and what our own writes caused.
            (Some(sender), _) => sender != child && sender != own,
            // A hang-up goes to the session's leader alone.
            (None, libc::SIGHUP | libc::SIGCONT) => leads_session || !shares_group,
            (None, libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH) => !shares_group,
            (None, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) => !shares_group,
            (None, _) => true,
        }
    }
}

/// All signals are blocked from here on, so none is lost and none cuts the summary short.
pub struct Signals {
    inherited_mask: sigset_t,
    child_was_ignored: bool,
}

impl Signals {
    /// Call it before starting any thread.
    pub fn block() -> Self {
        let mut inherited_mask = set_of([]);
        // SAFETY: both sets are live. No handler is installed, so nothing runs asynchronously.
        let before = unsafe {
            libc::sigprocmask(libc::SIG_BLOCK, &all(), &mut inherited_mask);
            // While SIGCHLD is ignored, the kernel throws the program's exit status away.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL)
        };
        Self { inherited_mask, child_was_ignored: before == libc::SIG_IGN }
    }

    /// Makes `command` start as it would have without us.
    pub fn restore_in(&self, command: &mut Command) {
        let mask = self.inherited_mask;
        let ignored =
            [(libc::SIGCHLD, self.child_was_ignored), (libc::SIGPIPE, PIPE_WAS_IGNORED.load(Ordering::Relaxed))];
        // SAFETY: between fork and exec this makes only async-signal-safe calls on its own data.
        unsafe {
            command.pre_exec(move || {
                for (signal, _) in ignored.iter().filter(|(_, was_ignored)| *was_ignored) {
                    libc::signal(*signal, libc::SIG_IGN);
                }
                // SIGKILL is the one signal that cannot be passed on, and whoever sends it to us
                // means the program, which would otherwise hold its GPU unwatched.
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                libc::sigprocmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
                Ok(())
            });
        }
    }

    pub fn wait(&self, timeout: Duration) -> Option<Signal> {
        take(&all(), timeout)
    }

    /// Whether we have been told to end since the last [`wait`](Self::wait).
    pub fn told_to_end(&self) -> bool {
        take(&ending(), Duration::ZERO).is_some()
    }

    /// From now on, exits with `code` the moment that we are told to end, with `last_words` if stderr takes them.
    pub fn exit_when_told(&self, code: u8, last_words: String) {
        // Without the thread, we merely finish first.
        let _ = thread::Builder::new().spawn(move || {
            while take(&ending(), Duration::from_secs(3600)).is_none() {}
            // A full pipe must not hold up the exit.
            let (said, done) = mpsc::channel();
            let _ = thread::Builder::new().spawn(move || {
                // On a terminal the cursor may be at the end of a progress bar.
                let start = if io::stderr().is_terminal() { "\n" } else { "" };
                said.send(write!(io::stderr(), "{start}{last_words}"))
            });
            let _ = done.recv_timeout(LAST_WORDS_TIME);
            process::exit(code.into())
        });
    }

    /// Lets a stop signal act on us, so that the shell sees its job stop. Returns when continued.
    pub fn stop_by(&self, signal: c_int) {
        let only = set_of([signal]);
        // SAFETY: the set is live, and the signal's action is the default or to ignore it.
        unsafe {
            libc::raise(signal);
            libc::sigprocmask(libc::SIG_UNBLOCK, &only, ptr::null_mut());
            libc::sigprocmask(libc::SIG_BLOCK, &only, ptr::null_mut());
        }
    }
}

fn take(set: &sigset_t, timeout: Duration) -> Option<Signal> {
    let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: `siginfo_t` is plain data, valid when zeroed, and its pid is read only as a number.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        let number = libc::sigtimedwait(set, &mut info, &timeout);
        let sender = (info.si_code != libc::SI_KERNEL).then(|| info.si_pid());
        (number > 0).then_some(Signal { number, sender })
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: `sigaction` is plain data, valid when zeroed; a null action only asks.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

fn ending() -> sigset_t {
    let ending = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
    set_of(ending.into_iter().filter(|&signal| !is_ignored(signal)))
}

fn all() -> sigset_t {
    set_of(1..=libc::SIGRTMAX())
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: a zeroed set is the empty one, and `sigaddset` refuses a number that is no signal.
    unsafe {
        let mut set = mem::zeroed();
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}
