//! All that belongs to one process's trace. A forked child abandons its parent's and starts anew.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use cudatrace_trace::event::{Body, LaunchId, Loss, LossKind, Note};
use cudatrace_trace::names::Filter;

use crate::clock::Clock;
use crate::config::{self, Config, Inherited};
use crate::cuda::Cuda;
use crate::gpu::Gpu;
use crate::graph::Graphs;
use crate::output::{Live, Output};
use crate::registry::Resolver;
use crate::stacks::Stacks;
use crate::sys::descriptor::Descriptor;
use crate::sys::mapping::{Mapping, PAGE};
use crate::thread::Thread;
use crate::{diagnostics, fork, milestone, sys};

static CURRENT: AtomicPtr<Session> = AtomicPtr::new(null_mut());

/// A counter that every launch writes, alone in its cache lines.
#[repr(align(128))]
struct Hot(AtomicU64);

pub struct Session {
    pub config: &'static Config,
    pub clock: Clock,
    pub filter: Option<Filter>,
    /// How many sessions came before it, in the processes that this one was forked from.
    pub generation: u32,
    /// Grows whenever something that threads have cached may have died. It is 0 in a forked child.
    epoch: &'static AtomicU64,
    next_id: Hot,
    interrupting_launches: AtomicU64,
    output: OnceLock<Output>,
    pub cuda: Cuda,
    pub kernels: Resolver,
    pub graphs: Graphs,
    pub gpu: Gpu,
    pub stacks: Stacks,
    pub calls: crate::calls::Shared,
    /// The state of threads that have ended, for new ones to take over.
    pub idle_threads: Mutex<Vec<&'static mut Thread>>,
    stderr: Mutex<Option<Descriptor>>,
    /// The losses and warnings that have been told already.
    told: Mutex<foldhash::HashSet<String>>,
    complaints: Vec<String>,
}

/// The session of this process, if it has begun one.
#[inline]
pub fn existing() -> Option<&'static Session> {
    latest().filter(|session| session.epoch() != 0)
}

/// This process's session, or its parent's.
#[inline]
fn latest() -> Option<&'static Session> {
    // SAFETY: the pointer is null or a leaked session.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

pub fn get() -> &'static Session {
    // A pid as the lock's value lets a child take over a lock that it inherited held.
    static STARTING: AtomicU32 = AtomicU32::new(0);
    if let Some(session) = existing() {
        return session;
    }
    let pid = std::process::id();
    sys::wait_until(Duration::MAX, || STARTING.swap(pid, AcqRel) != pid);
    let session = existing().unwrap_or_else(|| {
        let session: &'static Session = Box::leak(Box::new(sys::uncancelled(|| Session::new(latest()))));
        CURRENT.store(std::ptr::from_ref(session).cast_mut(), Release);
        session
    });
    STARTING.store(0, Release);
    session
}

/// In a forked child, at once: only what is safe between `fork` and `exec`.
pub fn abandon() {
    let Some(session) = latest() else { return };
    session.epoch.store(0, Relaxed);
    // Our copies would keep the parent's file locked, and a pipe open, for as long as the child lives.
    if let Some(output) = session.output.get() {
        output.close_inherited();
    }
    if let Ok(Some(stderr)) = session.stderr.try_lock().as_deref_mut() {
        stderr.close();
    }
}

impl Session {
    fn new(parent: Option<&Session>) -> Self {
        let config = config::get();
        let mut complaints = Vec::new();
        if parent.is_some() {
            fork::reset_gate();
            milestone::forget();
        } else {
            fork::watch();
            complaints.clone_from(&config.complaints);
            complaints.extend(fork::gated(|| diagnostics::install(config)).err());
        }
        Self {
            config,
            clock: Clock::start(),
            filter: config.modes.kernel.as_deref().and_then(Filter::parse),
            generation: parent.map_or(0, |parent| parent.generation + 1),
            epoch: wiped_on_fork(),
            next_id: Hot(AtomicU64::new(1)),
            interrupting_launches: AtomicU64::new(0),
            output: OnceLock::new(),
            cuda: Cuda::new(),
            kernels: Resolver::default(),
            graphs: Graphs::new(),
            gpu: Gpu::new(&config.modes),
            stacks: Stacks::default(),
            calls: crate::calls::Shared::new(),
            idle_threads: Mutex::default(),
            stderr: Mutex::new(config.stderr.as_ref().map(Inherited::descriptor)),
            told: Mutex::default(),
            complaints,
        }
    }

    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Acquire)
    }

    /// Makes every thread drop what it has cached before its next hook.
    pub fn invalidate(&self) {
        self.epoch.fetch_add(1, Release);
    }

    /// Takes `count` ids, and returns the first.
    #[inline]
    pub fn take_ids(&self, count: u64) -> LaunchId {
        self.next_id.0.fetch_add(count, Relaxed)
    }

    #[inline]
    pub fn next_id(&self) -> LaunchId {
        self.next_id.0.load(Relaxed)
    }

    /// Opened by the first event, so that a process that never uses CUDA creates nothing.
    #[inline]
    pub fn output(&'static self) -> &'static Output {
        self.output.get().unwrap_or_else(|| self.open_output())
    }

    #[cold]
    fn open_output(&'static self) -> &'static Output {
        self.output.get_or_init(|| {
            self.complaints.iter().for_each(|complaint| tracing::warn!("{complaint}"));
            sys::on_large_stack(|| Output::open(self))
        })
    }

    pub fn live_log(&self) -> Option<&Live> {
        match self.output.get()? {
            Output::Live(live) => Some(live),
            Output::Recorder(_) | Output::Off => None,
        }
    }

    /// Records a fact that belongs to no call, and that `--keep` must not evict.
    pub fn declare(&'static self, body: Body) {
        let note = Note {
            body,
            tid: sys::thread_id(),
            time_ns: self.clock.now_ns(),
            next_id: self.next_id(),
            call: None,
            stack: None,
        };
        self.output().declare(note);
    }

    /// Records a loss whose size cannot be known, once for each reason.
    pub fn declare_loss(&'static self, kind: LossKind, reason: impl Into<String>) {
        let reason = reason.into();
        if self.is_first_time(&reason) {
            self.declare(Body::Loss(Loss { kind, count: None, reason }));
        }
    }

    pub fn declare_lost(&'static self, launches: u64, reason: &str) {
        self.declare(Body::Loss(Loss { kind: LossKind::Unrecorded, count: Some(launches), reason: reason.to_owned() }));
    }

    /// A signal handler has launched while the shim was at work on its thread. Nothing can be
    /// written there, so the loss waits for the next hook.
    pub fn count_interrupting_launch(&self) {
        self.interrupting_launches.fetch_add(1, Relaxed);
        self.invalidate();
    }

    pub fn declare_interrupting_launches(&'static self) {
        if let count @ 1.. = self.interrupting_launches.swap(0, Relaxed) {
            self.declare_lost(count, "a signal handler launched kernels while another call was being recorded");
        }
    }

    pub fn warn_once(&self, warning: &str) {
        if self.is_first_time(warning) {
            tracing::warn!("{warning}");
        }
    }

    fn is_first_time(&self, text: &str) -> bool {
        sys::lock(&self.told).insert(text.to_owned())
    }

    /// A warning that cannot be written has nowhere else to go.
    pub fn write_stderr(&self, text: &str) {
        if let Some(stderr) = sys::lock(&self.stderr).as_mut() {
            let _ = sys::uncancelled(|| stderr.check()?.append(text.as_bytes(), 0));
        }
    }

    /// The process is exiting. Hooks go on working, for whatever is finalised after us.
    pub fn end(&'static self) {
        if let Some(output) = self.output.get() {
            self.declare_interrupting_launches();
            self.gpu.end(self);
            output.end(self);
        }
    }
}

/// A word that starts at 1 and reads 0 in a child, even one that was made without `fork`'s handlers.
fn wiped_on_fork() -> &'static AtomicU64 {
    let Ok(page) = Mapping::anonymous(PAGE) else {
        return Box::leak(Box::new(AtomicU64::new(1)));
    };
    page.advise(libc::MADV_WIPEONFORK);
    // SAFETY: the page is aligned, leaked, and reached only through this atomic.
    let word = unsafe { AtomicU64::from_ptr(std::mem::ManuallyDrop::new(page).as_ptr().cast()) };
    word.store(1, Relaxed);
    word
}
