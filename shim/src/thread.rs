//! What each thread keeps, and the fence between the shim's work and the program's.

use std::cell::Cell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};

use cudatrace_trace::event::LossKind;

use crate::calls::{Flight, Personal, ShapeCache};
use crate::cuda::StreamCache;
use crate::hook::Enclosing;
use crate::loader::recent::RecentRoutes;
use crate::loader::route::Routes;
use crate::output::Pen;
use crate::session::{self, Session};
use crate::stacks::Walker;
use crate::{fork, sys};

/// Set by a panic. From then on hooks only forward.
static STOPPED: AtomicBool = AtomicBool::new(false);

/// The state behind one open call. It outlives its thread, and passes to another.
pub struct Thread {
    pub session: &'static Session,
    /// The session's epoch when the caches were last known to be good.
    pub epoch: u64,
    pub routes: Routes,
    pub shapes: ShapeCache,
    pub streams: StreamCache,
    /// Key, handle and context of each alias that the registry has from this thread. Some libraries
    /// ask for a kernel's handle again before every launch.
    pub aliases: foldhash::HashSet<[usize; 3]>,
    pub pen: Pen,
    pub flight: Flight,
    pub walker: Walker,
    /// What does not pass to another thread.
    pub personal: Personal,
}

/// Has no destructor, so it still works in the program's own thread destructors.
pub struct Local {
    thread: Cell<*mut Thread>,
    errno: Cell<*mut i32>,
    /// The shim itself is running, so any hook that is reached is reached by us or by a signal handler.
    busy: Cell<bool>,
    pub enclosing: Cell<Enclosing>,
    pub routes: RecentRoutes,
}

// A `thread_local!` in a library costs a call to `__tls_get_addr` at each use, and before glibc 2.39
// a slow one once any other library has been opened. A preloaded one can use the initial-exec model.
std::arch::global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".globl cudatrace_local",
    ".hidden cudatrace_local",
    ".type cudatrace_local, @tls_object",
    ".balign 64",
    "cudatrace_local: .zero {len}",
    ".size cudatrace_local, {len}",
    ".popsection",
    len = const size_of::<Local>(),
);

#[inline(always)]
pub fn local() -> &'static Local {
    let local: *const Local;
    // SAFETY: this is the psABI's sequence for the address of the variable above. All zeros are a
    // `Local`, it lives as long as its thread, and `Cell` keeps it on that thread.
    unsafe {
        std::arch::asm!(
            "mov {local}, fs:[0]",
            "add {local}, [rip + cudatrace_local@GOTTPOFF]",
            local = out(reg) local,
            options(pure, nomem, nostack),
        );
        &*local
    }
}

impl Local {
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.busy.get()
    }

    /// Runs the shim's own work: hooks that it reaches only forward, `errno` is kept, and a panic
    /// stops tracing. `None` if the work could not run or did not finish.
    #[inline(always)]
    pub fn shielded<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        if self.busy.get() || STOPPED.load(Relaxed) {
            return None;
        }
        if self.errno.get().is_null() {
            // SAFETY: the call has no precondition.
            self.errno.set(unsafe { libc::__errno_location() });
        }
        self.busy.set(true);
        // A signal handler on this thread must see the flag before any of the work.
        compiler_fence(SeqCst);
        // SAFETY: the location is this thread's own.
        let saved = unsafe { *self.errno.get() };
        let result = catch_unwind(AssertUnwindSafe(work)).map_err(stop).ok();
        // SAFETY: as above.
        unsafe { *self.errno.get() = saved };
        compiler_fence(SeqCst);
        self.busy.set(false);
        result
    }

    /// [`shielded`](Self::shielded), with this thread's state, its caches good.
    #[inline(always)]
    pub fn work<R>(&self, work: impl FnOnce(&mut Thread) -> R) -> Option<R> {
        self.shielded(|| {
            // SAFETY: the state is this thread's alone, and `busy` keeps any other borrow of it out.
            let thread = match unsafe { self.thread.get().as_mut() } {
                Some(thread) if thread.epoch == thread.session.epoch() => thread,
                // SAFETY: as above.
                _ => unsafe { &mut *self.refresh() },
            };
            work(thread)
        })
    }

    /// [`work`](Self::work) for the warm path: it gives up unless all is ready. A panic changes the
    /// epoch, so nothing is ready after one.
    #[inline(always)]
    pub fn if_ready<R>(&self, work: impl FnOnce(&mut Thread) -> Option<R>) -> Option<R> {
        let errno = self.errno.get();
        if errno.is_null() {
            return None;
        }
        // SAFETY: the location is this thread's own.
        let saved = unsafe { *errno };
        let result = self.if_ready_quietly(work);
        // SAFETY: as above.
        unsafe { *errno = saved };
        result
    }

    /// The same, for work that calls nothing which could set `errno`.
    #[inline(always)]
    pub fn if_ready_quietly<R>(&self, work: impl FnOnce(&mut Thread) -> Option<R>) -> Option<R> {
        if self.busy.get() {
            return None;
        }
        self.busy.set(true);
        compiler_fence(SeqCst);
        // SAFETY: as in `work`.
        let thread = unsafe { self.thread.get().as_mut() }.filter(|thread| thread.epoch == thread.session.epoch());
        let result = catch_unwind(AssertUnwindSafe(|| work(thread?))).map_err(stop).ok().flatten();
        compiler_fence(SeqCst);
        self.busy.set(false);
        result
    }

    /// Goes on after a real call with the state as [`work`](Self::work) left it. Does nothing in a
    /// child that was forked during the call.
    #[inline(always)]
    pub fn resume<R>(&self, session: &Session, work: impl FnOnce(&mut Thread) -> R) -> Option<R> {
        self.shielded(|| {
            // SAFETY: as in `work`.
            unsafe { self.thread.get().as_mut() }.filter(|_| session.epoch() != 0).map(work)
        })
        .flatten()
    }

    #[cold]
    fn refresh(&self) -> *mut Thread {
        let session = session::get();
        // SAFETY: as in `work`.
        let own = unsafe { self.thread.get().as_mut() }.filter(|thread| std::ptr::eq(thread.session, session));
        let thread = own.unwrap_or_else(|| {
            let thread = Thread::take(session);
            self.thread.set(thread);
            notice_exit();
            thread
        });
        thread.clear_caches();
        session.declare_interrupting_launches();
        thread
    }

    /// Runs a hooked call that was made inside another one on other state, since that call's record
    /// is still open.
    pub fn nested<R>(&self, call: impl FnOnce() -> R) -> R {
        struct Restore<'a>(&'a Local, *mut Thread);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                self.0.shielded(|| self.0.switch_to(self.1).map(Thread::retire));
            }
        }
        let outer = self.thread.get();
        let switched = self.shielded(|| self.switch_to(Thread::take(session::get())).is_some());
        let _restore = switched.filter(|&had_state| had_state).map(|_| Restore(self, outer));
        call()
    }

    /// Carries what is personal over to `next`, and returns the state that was in use.
    fn switch_to(&self, next: *mut Thread) -> Option<&'static mut Thread> {
        // SAFETY: both are leaked and this thread's alone, they differ, and `busy` is set.
        let (previous, next) = unsafe { (self.thread.replace(next).as_mut()?, &mut *next) };
        std::mem::swap(&mut previous.personal, &mut next.personal);
        Some(previous)
    }
}

impl Thread {
    fn take(session: &'static Session) -> &'static mut Self {
        let idle = sys::lock(&session.idle_threads).pop();
        let thread = idle.unwrap_or_else(|| {
            Box::leak(Box::new(Self {
                session,
                epoch: 0,
                routes: Routes::default(),
                shapes: ShapeCache::default(),
                streams: StreamCache::default(),
                aliases: Default::default(),
                pen: Pen::new(session),
                flight: Flight::default(),
                walker: Walker::default(),
                personal: Personal::default(),
            }))
        });
        thread.pen.hand_to(sys::thread_id());
        thread.clear_caches();
        thread
    }

    fn retire(thread: &'static mut Self) {
        thread.personal = Personal::default();
        if thread.session.epoch() != 0 {
            sys::lock(&thread.session.idle_threads).push(thread);
        }
    }

    fn clear_caches(&mut self) {
        self.epoch = self.session.epoch();
        self.routes.clear();
        self.shapes.clear();
        self.streams.clear();
        self.aliases.clear();
    }
}

/// Arranges for this thread's state to pass on when the thread ends. A launch from a later
/// destructor takes state again, and comes back here.
fn notice_exit() {
    extern "C" fn on_exit(_: *mut c_void) {
        let local = local();
        local.enclosing.set(Enclosing::NONE);
        // SAFETY: the state is leaked and this thread's alone, and is forgotten here.
        local.shielded(|| unsafe { local.thread.replace(null_mut()).as_mut() }.map(Thread::retire));
    }
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let create = || {
        let mut key = 0;
        // SAFETY: the destructor is a plain function in a library that is never unloaded.
        (unsafe { libc::pthread_key_create(&mut key, Some(on_exit)) } == 0).then_some(key)
    };
    if let Some(key) = KEY.get().copied().unwrap_or_else(|| fork::gated(|| *KEY.get_or_init(create))) {
        // SAFETY: the key is ours, and its value only has to be other than null.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    }
}

#[cold]
fn stop(panic: Box<dyn std::any::Any + Send>) {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    let reason = format!("tracing stopped after a bug in cudatrace: {}", text.unwrap_or("unknown"));
    if !STOPPED.swap(true, Relaxed) {
        sys::contained(|| {
            session::existing().inspect(|session| session.invalidate());
            tracing::warn!("{reason}; the program goes on");
            session::existing().inspect(|session| session.declare_loss(LossKind::Unrecorded, reason));
        });
    }
}
