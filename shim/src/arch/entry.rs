//! The machine code that leads into a hook, and from there on to the real function.
//!
//! Every hooked function takes only integers and pointers (but for one `float`) and returns at most
//! one. So a hook needs no signature: it saves the argument registers, and passes them on with as
//! many stack words as the function takes.
//!
//! The code comes as macros, since it names the functions of higher layers that it leads to.

/// The most words of arguments that [`Frame::call`] passes on.
pub const MAX_WORDS: usize = 22;
/// How many of them are in registers, and so can be read whatever the function takes.
pub const REGISTER_WORDS: usize = 6;
/// The length of a thunk's code, and of its binding.
pub const THUNK_LEN: usize = 16;

/// What `define_enter!` leaves on the stack. The caller's stack arguments follow it.
#[repr(C)]
pub struct SavedRegisters {
    arguments: [usize; REGISTER_WORDS],
    float: f64,
    real: usize,
    hook: usize,
    return_address: usize,
}

/// A hooked call's saved registers and stack arguments. It is good until the hook returns.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Frame(*const SavedRegisters);

impl Frame {
    #[inline(always)]
    fn saved(&self) -> &SavedRegisters {
        // SAFETY: only `define_enter!` makes a frame, and nothing keeps one past its call.
        unsafe { &*self.0 }
    }

    #[inline(always)]
    pub fn hook(self) -> usize {
        self.saved().hook
    }

    /// The function that a thunk is bound to; 0 for a call of an export, which has yet to be routed.
    #[inline(always)]
    pub fn real(self) -> usize {
        self.saved().real
    }

    #[inline(always)]
    pub fn return_address(self) -> usize {
        self.saved().return_address
    }

    /// Smaller for a call that is deeper on the same stack.
    #[inline(always)]
    pub fn stack_address(self) -> usize {
        self.0 as usize
    }

    /// The first floating-point argument.
    pub fn float(self) -> f32 {
        f32::from_bits(self.saved().float.to_bits() as u32)
    }

    /// The `index`th word of the arguments: the registers, then the stack. A `dim3` takes two.
    #[inline(always)]
    pub fn word(self, index: usize) -> usize {
        assert!(index < MAX_WORDS);
        let word: *const usize = match self.saved().arguments.get(index) {
            Some(word) => word,
            None => self.0.wrapping_add(1).cast::<usize>().wrapping_add(index - REGISTER_WORDS),
        };
        // SAFETY: so few words past the frame are on the stack, as the caller's arguments or its own
        // frame. Volatile, since a load of two words that were just stored one at a time stalls.
        unsafe { word.read_volatile() }
    }

    /// Calls `function` with the arguments as they came, and returns all 64 bits of its result.
    ///
    /// # Safety
    /// It is the function that the caller meant, and takes no more than `words` words.
    #[inline(always)]
    pub unsafe fn call(self, function: usize, words: usize) -> usize {
        macro_rules! call_with {
            ($($index:literal)*) => {{
                type Real = unsafe extern "C-unwind" fn($(word!($index),)* f64) -> usize;
                // SAFETY: under the System V ABI this puts every word back where the caller had it;
                // a function ignores those that it does not take.
                unsafe { std::mem::transmute::<usize, Real>(function)($(self.word($index),)* self.saved().float) }
            }};
        }
        macro_rules! word {
            ($index:literal) => {
                usize
            };
        }
        match words {
            ..=6 => call_with!(0 1 2 3 4 5),
            7 => call_with!(0 1 2 3 4 5 6),
            8 => call_with!(0 1 2 3 4 5 6 7),
            9 => call_with!(0 1 2 3 4 5 6 7 8),
            10 => call_with!(0 1 2 3 4 5 6 7 8 9),
            11 => call_with!(0 1 2 3 4 5 6 7 8 9 10),
            12..=14 => call_with!(0 1 2 3 4 5 6 7 8 9 10 11 12 13),
            _ => call_with!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21),
        }
    }
}

/// An exception or a cancellation in the real function unwinds through one of these to the program.
pub type Dispatcher = extern "C-unwind" fn(Frame) -> usize;

/// Defines the hidden symbol `$enter`, which builds a [`Frame`] and calls the hook's entry in an array of
/// [`Dispatcher`]s. It is jumped to with the hook in `r11` and the real function in `r10`, which no argument uses.
macro_rules! define_enter {
    ($enter:literal => $dispatchers:path) => {
        std::arch::global_asm!(
            ".pushsection .text",
            concat!(".globl ", $enter),
            concat!(".hidden ", $enter),
            concat!(".type ", $enter, ", @function"),
            ".balign 16",
            concat!($enter, ":"),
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
            concat!(".size ", $enter, ", . - ", $enter),
            ".popsection",
            dispatchers = sym $dispatchers,
        );
    };
}
pub(crate) use define_enter;

/// Exports `$name`, which enters hook number `$hook`.
macro_rules! define_export {
    ($name:ident, $hook:expr, $enter:literal) => {
        #[unsafe(naked)]
        // SAFETY: it stands in for the library's function of that name, and passes any arguments on.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "mov r11d, {hook}",
                "xor r10d, r10d",
                concat!("jmp ", $enter),
                ".cfi_endproc",
                hook = const $hook,
            )
        }
    };
}
pub(crate) use define_export;

/// Defines `$thunks`, which is `$count` functions, [`THUNK_LEN`] apart. Each enters a hook with its own
/// entry of `$bindings`, which is two words: the real function, and the hook's number plus one.
macro_rules! define_thunks {
    (fn $thunks:ident, $count:expr, $bindings:path, $enter:literal) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $thunks() {
            std::arch::naked_asm!(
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
                concat!("jmp ", $enter),
                ".cfi_endproc",
                count = const $count,
                bindings = sym $bindings,
            )
        }
    };
}
pub(crate) use define_thunks;

/// Exports `dlsym`. It asks `$target`, with its two arguments, for a function, and jumps there with the
/// stack untouched and its own return address as a third argument.
macro_rules! define_dlsym {
    ($target:path) => {
        #[unsafe(naked)]
        // SAFETY: it stands in for glibc's function of that name, with the same signature.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn dlsym(handle: *mut std::ffi::c_void, name: *const std::ffi::c_char) -> usize {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "sub rsp, 24",
                ".cfi_adjust_cfa_offset 24",
                "mov [rsp], rdi",
                "mov [rsp + 8], rsi",
                "call {target}",
                "mov rdi, [rsp]",
                "mov rsi, [rsp + 8]",
                "add rsp, 24",
                ".cfi_adjust_cfa_offset -24",
                "mov rdx, [rsp]",
                "jmp rax",
                ".cfi_endproc",
                target = sym $target,
            )
        }
    };
}
pub(crate) use define_dlsym;
