//! Finds the real function for a call of one of our exports.

use super::action::Action;
use super::table::HookId;
use crate::arch::entry::Frame;
use crate::arch::zeroed_thread_local;
use crate::calls::graphs::GraphStep;
use crate::calls::launch::LaunchForm;
use crate::calls::nccl::NcclStep;
use crate::calls::register::RegisterStep;
use crate::loader::recent::RecentRoutes;
use crate::loader::route::{Export, Routes};
use crate::session;
use crate::sys::foreign;
use crate::sys::guard::{self, catch_panic};

zeroed_thread_local! {
    // SAFETY: zeros hold no route, and the routes are in cells.
    unsafe fn recent_routes() -> RecentRoutes = "cudatrace_routes";
}

/// The push and pop of a configuration have a slot each, so that they never evict a launch.
#[inline(always)]
pub fn recent_slot(hook: HookId) -> Option<usize> {
    match hook.row().action {
        Action::Forward => Some(hook as usize % 2),
        Action::Launch(_) => Some(2 + hook as usize % 4),
        Action::Graph(GraphStep::Launch) => Some(6),
        Action::Torch(_) => Some(7 + hook as usize % 4),
        Action::Nccl(NcclStep::GroupStart) => Some(11),
        Action::Nccl(NcclStep::GroupEnd { .. }) => Some(12),
        Action::Nccl(NcclStep::Collective { operation, .. }) => Some(13 + operation as usize % 4),
        _ => None,
    }
}

#[inline(always)]
pub fn find(hook: HookId, frame: Frame) -> Option<usize> {
    recent_slot(hook).and_then(|slot| recent(hook as usize, slot, frame)).or_else(|| search(hook, frame))
}

#[inline(always)]
pub fn recent(hook: usize, slot: usize, frame: Frame) -> Option<usize> {
    let recent = recent_routes().get(slot, hook, frame.return_address())?;
    // A signal handler that interrupts the shim itself ends the epoch.
    (recent.is_current || guard::is_busy()).then_some(recent.real)
}

#[inline(never)]
fn search(hook: HookId, frame: Frame) -> Option<usize> {
    let export = Export { number: hook as usize, name: hook.name() };
    let (caller, subject) = (frame.return_address(), subject(hook, frame));
    let remembered = session::with_thread(|thread| {
        let real = thread.routes.find(export, caller, subject);
        if let Some((slot, (callers, real))) = recent_slot(hook).zip(thread.routes.remembered(export, caller)) {
            recent_routes().set(slot, export.number, callers, real, thread.epoch, thread.cached_in);
        }
        real
    });
    // The call must go on even where the shim cannot work.
    remembered.or_else(|| catch_panic(|| Routes::find_unaided(export, caller, subject))).flatten()
}

/// An address inside the object whose image a runtime call is about; 0 for none.
fn subject(hook: HookId, frame: Frame) -> usize {
    match hook.row().action {
        Action::Launch(LaunchForm::Runtime { .. } | LaunchForm::RuntimeLegacy) => frame.word(0),
        Action::Launch(LaunchForm::RuntimeEx) => frame.word(1),
        Action::Register(step) => match step {
            RegisterStep::FatBinary => frame.word(0),
            RegisterStep::Function | RegisterStep::GetKernel { .. } => frame.word(1),
            // SAFETY: the argument is a fatbin's handle, which points at the wrapper that was registered.
            RegisterStep::Unregister => unsafe { foreign::read(frame.word(0) as *const usize) }.unwrap_or(0),
        },
        _ => 0,
    }
}
