//! Wrappers bound to one real function each, for `dlsym` and `cuGetProcAddress` to hand out.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use cudatrace_image::abi::cuda::result;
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
    let (first, shortcut) = (thunks as *const () as usize, current_context as *const () as usize);
    if (first..first + COUNT * THUNK_LEN).contains(&real) || real == shortcut {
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
    let thunk = first + index * THUNK_LEN;
    if hook == HookId::cuCtxGetCurrent && CONTEXT_QUERY.bind(real, thunk) { shortcut } else { thunk }
}

/// A framework asks for the current context many times for each launch, and only one answer is of interest. So the
/// first such function gets a wrapper that takes one cache line of code and one of data.
#[repr(align(16))]
struct Shortcut {
    real: AtomicUsize,
    thunk: AtomicUsize,
}

static CONTEXT_QUERY: Shortcut = Shortcut { real: AtomicUsize::new(0), thunk: AtomicUsize::new(0) };

impl Shortcut {
    /// False if it stands for another function.
    fn bind(&self, real: usize, thunk: usize) -> bool {
        let is_own = self.thunk.compare_exchange(0, thunk, SeqCst, SeqCst).map_or_else(|own| own == thunk, |_| true);
        if is_own {
            self.real.store(real, SeqCst);
        }
        is_own
    }
}

/// The question changes nothing, so where the answer matters it is asked again, through the hook.
extern "C-unwind" fn current_context(out: usize) -> usize {
    // SAFETY: this is handed out only once both are set, to functions that take what it takes.
    let ask = |function: &AtomicUsize| unsafe {
        std::mem::transmute::<usize, extern "C-unwind" fn(usize) -> usize>(function.load(Relaxed))(out)
    };
    let status = ask(&CONTEXT_QUERY.real);
    if status as i32 == result::NOT_INITIALIZED { ask(&CONTEXT_QUERY.thunk) } else { status }
}

/// Frees the thunks of a library that has been unloaded.
pub fn release(library: &Range<usize>) {
    for binding in BINDINGS.iter().filter(|binding| library.contains(&binding.real.load(SeqCst))) {
        binding.hook.store(0, SeqCst);
        binding.real.store(0, SeqCst);
    }
}
