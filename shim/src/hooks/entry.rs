//! The one wrapper that every hooked call goes through.

use cudatrace_image::abi::cuda::result;

use super::action::Action;
use super::table::{self, HOOKS, HookId};
use super::{nvtx, proc_address, route};
use crate::arch::entry::Frame;
use crate::calls::register::RegisterStep;
use crate::calls::{
    Call, after_success, copies, events, graphs, launch, legacy, lifetime, memory, modules, nccl, observe, ranges,
    register, start, torch, waits,
};
use crate::modes::Event;

/// The hooks that every launch, tensor or collective crosses each get their own copy of the path, with their row folded in.
/// They keep clear of [`act`], whose every arm the compiler takes to be too rare to inline into.
pub extern "C-unwind" fn dispatch<const HOOK: usize>(frame: Frame) -> usize {
    let id = const { table::IDS[HOOK] };
    if const { matches!(HOOKS[HOOK].action, Action::Launch(form) if form.is_whole()) } {
        let Action::Launch(form) = (const { HOOKS[HOOK].action }) else { unreachable!() };
        let Some(call) = call_of(frame, id) else { return result_without_library(id) };
        launch::handle::<HOOK>(&call, form).0
    } else if const { matches!(HOOKS[HOOK].action, Action::Forward) }
        || (const { matches!(HOOKS[HOOK].action, Action::Torch(_)) } && !torch::is_wanted())
    {
        const { assert!(HOOKS[HOOK].function.words <= FORWARDED_WORDS || !is_only_forwarded(HOOKS[HOOK].action)) };
        forward(frame, route::recent_slot(id))
    } else if const { matches!(HOOKS[HOOK].action, Action::Nccl(_)) } {
        let Action::Nccl(step) = (const { HOOKS[HOOK].action }) else { unreachable!() };
        call_of(frame, id).map_or_else(|| result_without_library(id), |call| nccl::handle(&call, step).0)
    } else if const { matches!(HOOKS[HOOK].action, Action::FailureAfterFork) } {
        call_of(frame, id).map_or_else(|| result_without_library(id), |call| start::watch_after_fork(&call).0)
    } else {
        act(frame)
    }
}

/// The most that a function takes which may only be forwarded.
const FORWARDED_WORDS: usize = 8;

const fn is_only_forwarded(action: Action) -> bool {
    matches!(action, Action::Forward | Action::Torch(_))
}

/// One copy serves them all, since each launch and each tensor crosses several.
#[inline(never)]
fn forward(frame: Frame, slot: Option<usize>) -> usize {
    let bound = Some(frame.real()).filter(|&real| real != 0);
    match bound.or_else(|| route::recent(frame.hook(), slot?, frame)) {
        // SAFETY: the function is the one that the hook is bound or routed to, and takes no more words.
        Some(real) => unsafe { frame.call(real, FORWARDED_WORDS) },
        None => forward_anew(frame),
    }
}

#[cold]
fn forward_anew(frame: Frame) -> usize {
    let id = table::IDS[frame.hook()];
    call_of(frame, id).map_or_else(|| result_without_library(id), |call| call.forward().0)
}

/// `None` if no library has the function.
#[inline(always)]
fn call_of(frame: Frame, id: HookId) -> Option<Call> {
    let real = match frame.real() {
        0 => route::find(id, frame)?,
        bound => bound,
    };
    // SAFETY: the frame is this hook's, and the function is the one that it is bound or routed to.
    Some(unsafe { Call::new(frame, &id.row().function, real) })
}

#[inline(never)]
fn act(frame: Frame) -> usize {
    let id = table::IDS[frame.hook()];
    let Some(call) = call_of(frame, id) else { return result_without_library(id) };
    let status = match id.row().action {
        Action::Forward => call.forward(),
        Action::Launch(form) => launch::handle::<{ usize::MAX }>(&call, form),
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
        Action::Init => {
            torch::attach(torch_hooks);
            start::init(&call)
        }
        Action::FailureAfterFork => start::watch_after_fork(&call),
        Action::Lifetime(step) => lifetime::handle(&call, step),
        Action::Profiler { starts } => after_success(&call, |thread| ranges::profiler(thread, starts)),
        Action::CuptiClient => observe(&call, |thread| thread.modes.notify(Event::CuptiTaken), |_, (), _| {}),
        Action::Nvtx(step) => ranges::handle(&call, step),
        Action::Nccl(step) => nccl::handle(&call, step),
        Action::Torch(step) => {
            torch::attach(torch_hooks);
            torch::handle(&call, step)
        }
        Action::ProcAddress => proc_address::handle(&call),
        Action::NvtxInit => nvtx::attach(&call),
        Action::NvtxExtensionInit => nvtx::attach_extension(&call),
    };
    status.0
}

fn torch_hooks() -> Vec<(&'static str, &'static str)> {
    let of =
        |id: HookId| if let Action::Torch(step) = id.row().action { Some((id.name(), step.gives())) } else { None };
    HookId::all().filter_map(of).collect()
}

/// What a call through a weak reference gets when no library defines the function.
#[cold]
fn result_without_library(id: HookId) -> usize {
    match id.row().action {
        Action::Register(RegisterStep::FatBinary) => 0,
        Action::Nccl(_) => cudatrace_image::abi::nccl::result::SYSTEM_ERROR as usize,
        _ if id.row().function.is_driver() => result::NOT_INITIALIZED as usize,
        _ => result::INSUFFICIENT_DRIVER as usize,
    }
}
