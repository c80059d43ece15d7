//! All that belongs to one process's trace. A forked child abandons its parent's and starts anew.

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Release};
use std::time::Duration;

use cudatrace_trace::event::{LossKind, Process};

use super::thread_state::{OsThreadState, ThreadState};
use crate::knowledge::{Cuda, kernels};
use crate::modes::Modes;
use crate::output::{Interrupted, Trace};
use crate::sys::fork::{self, Epoch, Inheritance, with_fork_lock};
use crate::sys::guard::{self, without_cancellation};
use crate::sys::{self, Leaked, leak};
use crate::{config, diagnostics, milestone};

/// This process's session, or its parent's.
static LATEST: Leaked<Session> = Leaked::none();

pub struct Session {
    pub epoch: Epoch,
    pub trace: &'static Trace,
    pub cuda: &'static Cuda,
    pub modes: &'static Modes,
    /// The state of threads that have ended, for new ones to take over.
    idle_threads: Mutex<Vec<&'static mut ThreadState>>,
}

/// The session of this process, if it has begun one.
#[inline]
pub fn existing() -> Option<&'static Session> {
    LATEST.get().filter(|session| !session.epoch.is_inherited())
}

pub fn get() -> &'static Session {
    // A pid as the lock's value lets a child take over a lock that it inherited held.
    static STARTING: AtomicU32 = AtomicU32::new(0);
    if let Some(session) = existing() {
        return session;
    }
    let pid = std::process::id();
    sys::wait_until(Duration::MAX, || STARTING.swap(pid, AcqRel) != pid);
    let session = existing().unwrap_or_else(|| leak(without_cancellation(|| Session::new(LATEST.get()))));
    LATEST.set(Some(session));
    STARTING.store(0, Release);
    session
}

/// For a call that could not be recorded. If the shim was at work on this thread, the call comes from a
/// signal handler; if not, tracing has stopped, and a loss says so already.
#[cold]
pub fn count_interrupted(what: Interrupted) {
    if let Some(session) = existing().filter(|_| guard::is_busy()) {
        session.trace.count_interrupted(what);
        // That sends the next hook of any thread to where the loss is written.
        session.epoch.advance();
    }
}

impl Session {
    fn new(parent: Option<&Session>) -> Self {
        let config = config::get();
        Modes::prepare_environment(config);
        let mut complaints = Vec::new();
        if parent.is_some() {
            fork::enter_child();
            milestone::forget();
        } else {
            fork::watch(&(abandon as fn(Inheritance)));
            guard::on_panic(&(report_panic as fn(&str)));
            complaints.clone_from(&config.complaints);
            complaints.extend(with_fork_lock(|| diagnostics::install(config)).err());
        }
        diagnostics::open_stderr(config);
        let ancestry = parent.map(|parent| parent.cuda.childs_ancestry()).unwrap_or_default();
        let describe = move |process: &mut Process| {
            process.cuda_parent = ancestry.cuda_parent;
            Modes::describe(process);
        };
        let trace = leak(Trace::new(config, complaints, Box::new(describe)));
        let cuda = leak(Cuda::new(config, trace, ancestry));
        let modes = leak(Modes::new(config, trace, cuda));
        Self { epoch: Epoch::start(), trace, cuda, modes, idle_threads: Mutex::default() }
    }

    /// For the calling thread.
    pub(super) fn take_thread_state(&self) -> &'static mut ThreadState {
        let idle = sys::lock(&self.idle_threads).pop();
        let new = || Box::leak(Box::new(ThreadState::new(self.epoch, self.trace, self.cuda, self.modes)));
        let thread = idle.unwrap_or_else(new);
        thread.writer.hand_to(sys::thread_id());
        thread
    }

    pub(super) fn retire(&self, thread: &'static mut ThreadState) {
        thread.os_thread = OsThreadState::default();
        thread.writer.retire();
        sys::lock(&self.idle_threads).push(thread);
    }

    /// The process is exiting.
    pub fn end(&self) {
        if guard::is_busy() {
            guard::catch_panic(|| self.trace.end_interrupted());
        } else if self.trace.is_open() {
            guard::with_reentry_guard(|| {
                self.modes.end();
                self.trace.end();
            });
        }
    }
}

/// In a forked child, at once: only what is safe between `fork` and `exec`.
fn abandon(inheritance: Inheritance) {
    if inheritance == Inheritance::Torn {
        kernels::abandon_registry();
    }
    if let Some(session) = LATEST.get() {
        session.epoch.mark_inherited();
        session.trace.close_inherited();
    }
    diagnostics::close_stderr();
}

fn report_panic(message: &str) {
    let Some(session) = existing() else { return };
    let reason = format!("tracing stopped after a bug in cudatrace: {message}");
    session.epoch.advance();
    tracing::warn!("{reason}; the program goes on");
    session.trace.declare_loss(LossKind::Unrecorded, reason);
}
