//! The way into every hook, and on to the real function.
//!
//! Every hooked function takes only integers and pointers (but for one `float`) and returns at most
//! one. So a hook needs no signature: it saves the argument registers, and passes them on with as
//! many stack words as its row says.

use std::arch::naked_asm;

use super::table::IDS;
use super::{HOOKS, Hook, HookId};
use crate::sys::memory::Pointer;
use crate::thread::{self, Local};

/// What a hooked function returned. All 64 bits are passed back untouched.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Status(pub usize);

impl Status {
    #[inline]
    pub fn code(self) -> i32 {
        self.0 as i32
    }

    #[inline]
    pub fn is_ok(self) -> bool {
        self.code() == 0
    }
}

/// What `enter` leaves on the stack. The caller's stack arguments follow it.
#[repr(C)]
pub(super) struct Frame {
    registers: [usize; 6],
    float: f64,
    /// 0 for a call of an export, which has yet to be routed.
    real: usize,
    hook: HookId,
    return_address: usize,
}

/// Jumped to with the hook in `r11` and the real function in `r10`, which no argument uses.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 72",
        ".cfi_adjust_cfa_offset 72",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx",
        "mov [rsp + 32], r8",
        "mov [rsp + 40], r9",
        "movq [rsp + 48], xmm0",
        "mov [rsp + 56], r10",
        "mov [rsp + 64], r11",
        "mov rdi, rsp",
        "lea r10, [rip + {dispatchers}]",
        "call [r10 + 8 * r11]",
        "add rsp, 72",
        ".cfi_adjust_cfa_offset -72",
        "ret",
        ".cfi_endproc",
        dispatchers = sym super::table::DISPATCHERS,
    )
}

/// An exception or a cancellation in the real function unwinds through one of these to the program.
pub(super) type Dispatcher = unsafe extern "C-unwind" fn(*const Frame) -> Status;

/// The hooks that every launch crosses each get their own copy of the path, with their row folded in.
pub(super) unsafe extern "C-unwind" fn dispatch<const ID: usize>(frame: *const Frame) -> Status {
    // SAFETY: `enter` has just built the frame, for this hook.
    unsafe {
        if const { HOOKS[ID].action.is_warm() } { run::<ID>(frame, const { IDS[ID] }) } else { dispatch_any(frame) }
    }
}

#[inline(never)]
unsafe extern "C-unwind" fn dispatch_any(frame: *const Frame) -> Status {
    // SAFETY: as for `dispatch`.
    unsafe { run::<{ usize::MAX }>(frame, (*frame).hook) }
}

/// `COPY` only makes each copy's closures its own: `catch_unwind` is inlined only where it has one caller.
#[inline(always)]
unsafe fn run<const COPY: usize>(frame: *const Frame, id: HookId) -> Status {
    // SAFETY: as for `dispatch`.
    let real = unsafe { (*frame).real };
    let mut call = Call { frame, id, hook: id.row(), real, local: thread::local() };
    if call.real == 0 {
        match call.route() {
            Some(real) => call.real = real,
            None => return call.hook.action.status_without_library(call.hook),
        }
    }
    crate::calls::handle::<COPY>(&call)
}

/// A call of a hooked function, in progress. The warm path hands copies to whatever it does not
/// inline, which lets its own stay in registers.
#[derive(Clone, Copy)]
pub struct Call {
    frame: *const Frame,
    pub id: HookId,
    pub hook: &'static Hook,
    pub real: usize,
    pub local: &'static Local,
}

impl Call {
    #[inline(always)]
    fn frame(&self) -> &Frame {
        // SAFETY: the frame outlives the call.
        unsafe { &*self.frame }
    }

    /// The `index`th word of the arguments: six registers, then the stack. A `dim3` takes two.
    #[inline(always)]
    pub fn word(&self, index: usize) -> usize {
        debug_assert!(index < self.hook.words.max(6), "{} has no such argument", self.hook.name);
        let word: *const usize = match self.frame().registers.get(index) {
            Some(word) => word,
            None => self.frame.wrapping_add(1).cast::<usize>().wrapping_add(index - 6),
        };
        // SAFETY: the caller's stack arguments follow the frame, and a row's action reads only as many
        // as the row says that there are. Volatile, since a load of two words that were just stored
        // one at a time stalls.
        unsafe { word.read_volatile() }
    }

    /// The upper half of a 32-bit argument's word is undefined.
    #[inline(always)]
    pub fn u32(&self, index: usize) -> u32 {
        self.word(index) as u32
    }

    #[inline(always)]
    pub fn pointer(&self, index: usize) -> Pointer {
        // SAFETY: it is an argument of the hooked call.
        unsafe { Pointer::new(self.word(index)) }
    }

    /// What the call wrote through its `index`th argument.
    pub fn output(&self, index: usize) -> usize {
        self.pointer(index).read(0).unwrap_or(0)
    }

    pub fn float(&self) -> f32 {
        f32::from_bits(self.frame().float.to_bits() as u32)
    }

    /// Tells calls that are deeper on the stack from those that are not.
    #[inline(always)]
    pub fn stack_address(&self) -> usize {
        self.frame as usize
    }

    /// Calls the real function with the arguments as they came.
    #[inline(always)]
    pub fn forward(&self) -> Status {
        macro_rules! call_with {
            ($($index:literal)*) => {{
                type Real = unsafe extern "C-unwind" fn($(word!($index),)* f64) -> Status;
                // SAFETY: under the System V ABI this puts every word back where the caller had it;
                // a function ignores those that it does not take.
                unsafe { std::mem::transmute::<usize, Real>(self.real)($(self.word($index),)* self.frame().float) }
            }};
        }
        macro_rules! word {
            ($index:literal) => {
                usize
            };
        }
        match self.hook.words {
            ..=6 => call_with!(0 1 2 3 4 5),
            7 => call_with!(0 1 2 3 4 5 6),
            8 => call_with!(0 1 2 3 4 5 6 7),
            9 => call_with!(0 1 2 3 4 5 6 7 8),
            10 => call_with!(0 1 2 3 4 5 6 7 8 9),
            11 => call_with!(0 1 2 3 4 5 6 7 8 9 10),
            _ => call_with!(0 1 2 3 4 5 6 7 8 9 10 11 12 13),
        }
    }

    #[inline(always)]
    fn route(&self) -> Option<usize> {
        let caller = self.frame().return_address;
        match self.local.routes.get(self.id, caller) {
            // A signal handler that interrupts the shim can look no further, and itself ends the epoch.
            Some(recent) if recent.is_current || self.local.is_busy() => Some(recent.real),
            _ => self.find_route(caller),
        }
    }

    #[inline(never)]
    fn find_route(self, caller: usize) -> Option<usize> {
        let subject = self.hook.action.subject(&self);
        let remembered = self.local.work(|thread| {
            let real = thread.routes.find(self.id, caller, subject);
            if let Some((callers, real)) = thread.routes.remembered(self.id, caller) {
                self.local.routes.set(self.id, callers, real, thread.session, thread.epoch);
            }
            real
        });
        // The call must go on even where the shim cannot work.
        let unaided = || crate::loader::route::Routes::default().find(self.id, caller, subject);
        remembered.or_else(|| crate::sys::contained(unaided)).flatten()
    }
}
