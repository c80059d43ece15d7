//! The one wrapper that every hooked call goes through.

use cudatrace_image::abi::cuda::result;

use super::action::Action;
use super::table::{self, HOOKS, HookId};
use super::{nvtx, proc_address, route};
use crate::arch::entry::Frame;
use crate::calls::register::RegisterStep;
use crate::calls::{
    Call, after_success, copies, events, graphs, launch, legacy, lifetime, memory, modules, observe, ranges, register,
    start, waits,
};
use crate::modes::Event;

/// The hooks that every launch crosses each get their own copy of the path, with their row folded in.
pub extern "C-unwind" fn dispatch<const HOOK: usize>(frame: Frame) -> usize {
    if const { HOOKS[HOOK].action.is_warm() } { run::<HOOK>(frame, const { table::IDS[HOOK] }) } else { run_any(frame) }
}

#[inline(never)]
fn run_any(frame: Frame) -> usize {
    run::<{ usize::MAX }>(frame, table::IDS[frame.hook()])
}

#[inline(always)]
fn run<const COPY: usize>(frame: Frame, id: HookId) -> usize {
    let real = match frame.real() {
        0 => route::find(id, frame),
        bound => Some(bound),
    };
    let Some(real) = real else {
        return result_without_library(id);
    };
    // SAFETY: the frame is this hook's, and the function is the one that it is bound or routed to.
    let call = unsafe { Call::new(frame, &id.row().function, real) };
    let status = match id.row().action {
        Action::Forward => call.forward(),
        Action::Launch(form) => launch::handle::<COPY>(&call, form),
        Action::Failure => after_success(&call, |_| {}),
        Action::Legacy(step) => legacy::handle(&call, step),
        Action::Register(step) => register::handle(&call, step),
        Action::Module(step) => modules::handle(&call, step),
        Action::Graph(step) => graphs::handle(&call, step),
        Action::Alloc(memory, form) => memory::alloc(&call, memory, form),
        Action::Free { bytes, stream } => memory::free(&call, bytes, stream),
        Action::Copy(form, stream) => copies::handle(&call, form, stream),
        Action::Wait(step) => waits::handle(&call, step),
        Action::Event(step) => events::handle(&call, step),
        Action::Init => start::init(&call),
        Action::FailureAfterFork => start::watch_after_fork(&call),
        Action::Lifetime(step) => lifetime::handle(&call, step),
        Action::Profiler { starts } => after_success(&call, |thread| ranges::profiler(thread, starts)),
        Action::CuptiClient => observe(&call, |thread| thread.modes.notify(Event::CuptiTaken), |_, (), _| {}),
        Action::Nvtx(step) => ranges::handle(&call, step),
        Action::ProcAddress => proc_address::handle(&call),
        Action::NvtxInit => nvtx::attach(&call),
        Action::NvtxExtensionInit => nvtx::attach_extension(&call),
    };
    status.0
}

/// What a call through a weak reference gets when no library defines the function.
fn result_without_library(id: HookId) -> usize {
    match id.row().action {
        Action::Register(RegisterStep::FatBinary) => 0,
        _ if id.row().function.is_driver() => result::NOT_INITIALIZED as usize,
        _ => result::INSUFFICIENT_DRIVER as usize,
    }
}
