//! Wrappers bound to one real function each, for `dlsym` and `cuGetProcAddress` to hand out.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cudatrace_trace::event::LossKind;

use super::table::HookId;
use crate::arch::entry::{THUNK_LEN, define_thunks};
use crate::session;

const COUNT: usize = 2048;

#[repr(C)]
struct Binding {
    /// 0 while the thunk is free.
    real: AtomicUsize,
    /// The hook plus one, so that a binding that is half made matches nothing.
    hook: AtomicUsize,
}

static BINDINGS: [Binding; COUNT] = [const { Binding { real: AtomicUsize::new(0), hook: AtomicUsize::new(0) } }; COUNT];

const _: () = assert!(size_of::<Binding>() == THUNK_LEN);
define_thunks!(fn thunks, COUNT, BINDINGS, "cudatrace_enter");

/// A function that does `hook`'s work around `real`. Asking twice gives the same one.
pub fn wrap(hook: HookId, real: usize) -> usize {
    let first = thunks as *const () as usize;
    if (first..first + COUNT * THUNK_LEN).contains(&real) {
        return real;
    }
    let is_same =
        |binding: &Binding| binding.real.load(SeqCst) == real && binding.hook.load(SeqCst) == hook as usize + 1;
    let claim = |binding: &Binding| binding.real.compare_exchange(0, real, SeqCst, SeqCst).is_ok();
    let Some(index) = BINDINGS.iter().position(is_same).or_else(|| BINDINGS.iter().position(claim)) else {
        let reason = "too many copies of the CUDA libraries were loaded; calls to the latest are not traced";
        session::get().trace.declare_loss(LossKind::Unrecorded, reason);
        return real;
    };
    BINDINGS[index].hook.store(hook as usize + 1, SeqCst);
    first + index * THUNK_LEN
}

/// Frees the thunks of a library that has been unloaded.
pub fn release(library: &Range<usize>) {
    for binding in BINDINGS.iter().filter(|binding| library.contains(&binding.real.load(SeqCst))) {
        binding.hook.store(0, SeqCst);
        binding.real.store(0, SeqCst);
    }
}
