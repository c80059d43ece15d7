//! Brings results that arrive after their call into the trace. A thread of our own collects them as the
//! job runs, so that a killed job keeps all but its last moments.

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

use crate::output::{LateResult, Trace};
use crate::sys::guard::with_reentry_guard;
use crate::sys::{self, Leaked};

const INTERVAL: Duration = Duration::from_millis(200);

pub trait LateSource: Sync {
    /// What has finished. It does not wait for the rest, which might never finish. One thread at a time
    /// calls it, and none after the call with `is_last`.
    fn collect(&self, is_last: bool) -> Vec<LateResult>;
}

pub struct Collector {
    trace: &'static Trace,
    pid: u32,
    /// Held while collecting.
    state: Mutex<State>,
    pauses: AtomicU32,
}

#[derive(Default)]
struct State {
    sources: Vec<&'static dyn LateSource>,
    has_thread: bool,
    /// The process is exiting, and the driver may be torn down.
    has_ended: bool,
}

impl Collector {
    pub fn new(trace: &'static Trace) -> Self {
        Self { trace, pid: std::process::id(), state: Mutex::default(), pauses: AtomicU32::new(0) }
    }

    /// Call this once CUDA is in use, so that the last collection comes before CUDA's own exit handlers.
    pub fn add(&'static self, source: &'static dyn LateSource) {
        static LATEST: Leaked<Collector> = Leaked::none();
        extern "C" fn at_exit() {
            if let Some(collector) = LATEST.get().filter(|collector| collector.pid == std::process::id()) {
                with_reentry_guard(|| collector.end());
            }
        }
        let mut state = sys::lock(&self.state);
        state.sources.push(source);
        if std::mem::replace(&mut state.has_thread, true) {
            return;
        }
        drop(state);
        LATEST.set(Some(self));
        sys::at_exit(at_exit);
        let started = sys::signals::spawn(move || {
            while with_reentry_guard(|| self.collect()) == Some(true) {
                std::thread::sleep(INTERVAL);
            }
        });
        if let Err(error) = started {
            tracing::warn!("results from the GPU are written only at exit, since no thread could be started: {error}");
        }
    }

    /// Collects from a source for the last time.
    pub fn remove(&self, source: &dyn LateSource) {
        let mut state = sys::lock(&self.state);
        if let Some(at) = state.sources.iter().position(|known| std::ptr::addr_eq(*known, source)) {
            self.trace.deliver(state.sources.remove(at).collect(true));
        }
    }

    /// Does nothing during a pause. False once the process is exiting.
    pub fn collect(&self) -> bool {
        let state = sys::lock(&self.state);
        if !state.has_ended && self.pauses.load(Acquire) == 0 {
            state.sources.iter().for_each(|source| self.trace.deliver(source.collect(false)));
        }
        !state.has_ended
    }

    pub fn pause(&self) {
        self.collect();
        self.pauses.fetch_add(1, AcqRel);
        // A collection that began before the pause is waited for.
        drop(sys::lock(&self.state));
    }

    pub fn resume(&self) {
        self.pauses.fetch_sub(1, AcqRel);
    }

    pub fn end(&self) {
        let mut state = sys::lock(&self.state);
        state.has_ended = true;
        state.sources.drain(..).for_each(|source| self.trace.deliver(source.collect(true)));
    }
}
