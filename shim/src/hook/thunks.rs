//! Wrappers bound to one real function each, for `dlsym` and `cuGetProcAddress` to hand out.

use std::arch::naked_asm;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cudatrace_trace::event::LossKind;

use super::HookId;

const COUNT: usize = 2048;
/// Of a thunk's code, and of its binding.
const STRIDE: usize = 16;

#[repr(C)]
struct Binding {
    /// 0 while the thunk is free.
    real: AtomicUsize,
    /// The hook plus one, so that a binding that is half made matches nothing.
    hook: AtomicUsize,
}

static BINDINGS: [Binding; COUNT] = [const { Binding { real: AtomicUsize::new(0), hook: AtomicUsize::new(0) } }; COUNT];

/// Thunk `i` enters the hook with binding `i`.
#[unsafe(naked)]
unsafe extern "C" fn thunks() {
    naked_asm!(
        ".cfi_startproc",
        "2:",
        ".rept {count}",
        // `mov r11d, offset` and `jmp`, spelled out so that every thunk has one length; then padding.
        ".byte 0x41, 0xbb",
        ".long . - 2 - 2b",
        ".byte 0xe9",
        ".long 4f - . - 4",
        ".fill 5, 1, 0xcc",
        ".endr",
        "4:",
        "lea r10, [rip + {bindings}]",
        "add r11, r10",
        "mov r10, [r11]",
        "mov r11, [r11 + 8]",
        "dec r11",
        "jmp {enter}",
        ".cfi_endproc",
        count = const COUNT,
        bindings = sym BINDINGS,
        enter = sym super::entry::enter,
    )
}

/// A function that does `hook`'s work around `real`. Asking twice gives the same one.
pub fn wrap(hook: HookId, real: usize) -> usize {
    let first = thunks as *const () as usize;
    if (first..first + COUNT * STRIDE).contains(&real) {
        return real;
    }
    let is_same =
        |binding: &Binding| binding.real.load(SeqCst) == real && binding.hook.load(SeqCst) == hook as usize + 1;
    let claim = |binding: &Binding| binding.real.compare_exchange(0, real, SeqCst, SeqCst).is_ok();
    let Some(index) = BINDINGS.iter().position(is_same).or_else(|| BINDINGS.iter().position(claim)) else {
        let reason = "too many copies of the CUDA libraries were loaded; calls to the latest are not traced";
        crate::session::get().declare_loss(LossKind::Unrecorded, reason);
        return real;
    };
    BINDINGS[index].hook.store(hook as usize + 1, SeqCst);
    first + index * STRIDE
}

/// Frees the thunks of a library that has been unloaded.
pub fn release(library: &Range<usize>) {
    for binding in BINDINGS.iter().filter(|binding| library.contains(&binding.real.load(SeqCst))) {
        binding.hook.store(0, SeqCst);
        binding.real.store(0, SeqCst);
    }
}
