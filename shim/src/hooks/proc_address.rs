//! `cuGetProcAddress`, through which the runtime and CUDA's libraries find the driver.

use std::ffi::CStr;
use std::mem::MaybeUninit;

use cudatrace_image::abi::cuda::proc_address;
use cudatrace_trace::event::LossKind;

use super::action::Action;
use super::table::HookId;
use super::thunks;
use crate::calls::graphs::GraphStep;
use crate::calls::{Call, Status};
use crate::loader::objects;
use crate::session;
use crate::sys::foreign;
use crate::sys::guard::with_reentry_guard;

/// The newest CUDA whose variants the table is known to cover.
pub const NEWEST_KNOWN: u32 = 13_059;

enum Answer {
    Hook(HookId),
    /// A variant of a hooked function whose arguments may differ from those that we know.
    Unknown(HookId),
}

/// The real one is asked first, with the arguments as they came, and only its answer is changed.
pub fn handle(call: &Call) -> Status {
    let status = call.forward();
    if status.is_ok() {
        with_reentry_guard(|| wrap_answer(call));
    }
    status
}

fn wrap_answer(call: &Call) -> Option<()> {
    // SAFETY: the call takes a name, and has written an address through its second argument.
    let (name, real) =
        unsafe { (foreign::c_str(call.pointer(0))?.to_str().ok()?, call.read(1).filter(|&it| it != 0)?) };
    match identify(name, real, call.u32(2), call.word(3) & proc_address::PER_THREAD != 0)? {
        // SAFETY: as above.
        Answer::Hook(hook) => unsafe { call.pointer::<usize>(1).cast_mut().write_unaligned(thunks::wrap(hook, real)) },
        Answer::Unknown(like) if leads_to_launches(like) => {
            let reason = format!(
                "the program looked up a newer form of {name} than this cudatrace knows; launches through it are missing"
            );
            session::get().trace.declare_loss(LossKind::Unseen, reason);
        }
        Answer::Unknown(_) => tracing::debug!("passed on an unknown form of {name}"),
    }
    Some(())
}

fn leads_to_launches(hook: HookId) -> bool {
    matches!(hook.row().action, Action::Launch(_) | Action::Graph(GraphStep::Launch) | Action::ProcAddress)
}

/// The driver's answers are its exports, so the address tells the variant. Failing that, the request does.
fn identify(name: &str, real: usize, version: u32, per_thread: bool) -> Option<Answer> {
    let base = base_name(name);
    let is_variant = |hook: &HookId| {
        hook.name().starts_with(base) && hook.row().function.is_driver() && base_name(hook.name()) == base
    };
    let variants: Vec<HookId> = HookId::all().filter(is_variant).collect();
    let any = *variants.first()?;
    let by_request = variants
        .iter()
        .copied()
        .filter(|hook| hook.row().since <= version && (per_thread || !hook.row().function.per_thread));
    let by_request = by_request.max_by_key(|hook| (hook.row().since, hook.row().function.per_thread));
    // Twins can share an address, so the requested one is tried first.
    let by_address = |object: objects::Object<'_>| {
        let is_at = |hook: &HookId| object.function(hook.name()) == Some(real);
        (by_request.into_iter().chain(variants.iter().copied()).find(is_at), object.is_shim())
    };
    match objects::at(real, by_address) {
        // A front library has already been given our wrapper by the one behind it.
        Some((_, true)) => None,
        Some((Some(hook), _)) => Some(Answer::Hook(hook)),
        _ if version > NEWEST_KNOWN || is_exported_variant(real, base) => Some(Answer::Unknown(any)),
        _ => by_request.map(Answer::Hook),
    }
}

/// Without `_ptsz`, `_ptds` and `_v2` and its like.
fn base_name(name: &str) -> &str {
    name.split_once('_').map_or(name, |(base, _)| base)
}

fn is_exported_variant(address: usize, base: &str) -> bool {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: `dladdr` fills `info`, and a name that it gives is a C string in a loaded object.
    unsafe {
        libc::dladdr(address as *const _, info.as_mut_ptr());
        let info = info.assume_init();
        info.dli_saddr as usize == address
            && !info.dli_sname.is_null()
            && CStr::from_ptr(info.dli_sname).to_str().is_ok_and(|name| base_name(name) == base)
    }
}
