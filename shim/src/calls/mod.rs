//! What each kind of hooked call does besides being forwarded.

mod copies;
mod launch;
mod legacy;
mod lifetime;
mod memory;
mod modules;
pub mod nvtx;
mod plan;
mod proc_address;
mod register;
pub mod request;
mod waits;
mod warm;

use std::sync::atomic::AtomicU64;

use cudatrace_trace::event::{Body, Image};

pub use launch::{Flight, capture_stack};
pub use plan::ShapeCache;

use crate::cuda::OwnStreams;
use crate::hook::{Action, Call, Status, observe};
use crate::thread::Thread;
use crate::{graph, shared_map};

/// What the calls keep for the whole process.
pub struct Shared {
    legacy: legacy::Functions,
    events: waits::Events,
    ranges: nvtx::Ranges,
    /// How many frees have begun.
    frees: AtomicU64,
}

impl Shared {
    pub fn new() -> Self {
        Self { legacy: shared_map(), events: shared_map(), ranges: nvtx::Ranges::default(), frees: AtomicU64::new(0) }
    }
}

/// What the calls keep for one thread of the program.
#[derive(Default)]
pub struct Personal {
    pub streams: OwnStreams,
    legacy: legacy::Pending,
    ranges: nvtx::Pushed,
}

#[inline(always)]
pub fn handle<const COPY: usize>(call: &Call) -> Status {
    match call.hook.action {
        Action::Launch(form) => warm::handle::<COPY>(call, form),
        Action::Forward => call.forward(),
        _ => handle_other(*call),
    }
}

#[inline(never)]
fn handle_other(call: Call) -> Status {
    let call = &call;
    match call.hook.action {
        Action::Launch(_) | Action::Forward => call.forward(),
        Action::Watch => after_success(call, |_| {}),
        Action::Legacy(step) => legacy::handle(call, step),
        Action::Register(step) => register::handle(call, step),
        Action::Module(step) => modules::handle(call, step),
        Action::Graph(step) => graph::handle(call, step),
        Action::Alloc(memory, form) => memory::alloc(call, memory, form),
        Action::Free { bytes, stream } => memory::free(call, bytes, stream),
        Action::Copy(form, stream) => copies::handle(call, form, stream),
        Action::Wait(step) => waits::handle(call, step),
        Action::Lifetime(step) => lifetime::handle(call, step),
        Action::ProcAddress => proc_address::handle(call),
        Action::Profiler { starts } => after_success(call, |thread| nvtx::profiler(thread, starts)),
        Action::CuptiClient => observe(call, |thread| thread.session.gpu.yield_cupti(thread.session), |_, (), _| {}),
        Action::NvtxInit => nvtx::attach(call),
        Action::Nvtx(step) => nvtx::handle(call, step),
    }
}

/// Runs `work` if the call succeeds, and records its failure if not.
pub fn after_success(call: &Call, work: impl FnOnce(&mut Thread)) -> Status {
    observe(
        call,
        |_| (),
        |thread, (), status| {
            if status.is_ok() { work(thread) } else { record_failure(thread, call, status, Image::default) }
        },
    )
}

/// Writes an `error` note about `subject`, unless the call succeeded or only said "not yet" or "too late".
pub fn record_failure(thread: &mut Thread, call: &Call, status: Status, subject: impl FnOnce() -> Image) {
    const DEINITIALIZED: i32 = 4;
    const NOT_READY: i32 = 600;
    if !matches!(status.code(), 0 | DEINITIALIZED | NOT_READY) {
        let body = Body::Error(subject());
        let now = thread.pen.now();
        thread.pen.write(now, Some((call.id, status)), body);
    }
}

/// Records a call whose note is known before it is made; `None` from `describe` records only a failure.
fn noted(call: &Call, describe: impl FnOnce(&mut Thread) -> Option<Body>) -> Status {
    let begin = |thread: &mut Thread| describe(thread).map(|body| (thread.pen.begin(call.id, &body), body));
    observe(call, begin, |thread, begun, status| match begun {
        Some((began, body)) => thread.pen.end(began, call.id, body, status),
        None => record_failure(thread, call, status, Image::default),
    })
}
