//! A call of a hooked function, and its arguments.

use std::ffi::c_char;

use cudatrace_image::abi::Library;
use cudatrace_trace::event::Dim3;

use crate::arch::entry::{Frame, REGISTER_WORDS};
use crate::knowledge::StreamHandle;
use crate::output::Api;
use crate::sys::foreign;

/// The place of an argument, as [`Call::word`] counts them.
pub type Arg = usize;

/// What a hooked function returned. All 64 bits are passed back untouched.
#[derive(Clone, Copy, Debug)]
pub struct Status(pub usize);

impl Status {
    #[inline(always)]
    pub fn code(self) -> i32 {
        self.0 as i32
    }

    #[inline(always)]
    pub fn is_ok(self) -> bool {
        self.code() == 0
    }
}

#[derive(Debug)]
pub struct HookedFunction {
    pub api: Api,
    pub library: Library,
    /// How many words its arguments take.
    pub words: usize,
    /// A null stream means the calling thread's own.
    pub per_thread: bool,
    /// The same for its `_v2` and `_ptsz` variants, and seldom for any other function. Never 0.
    pub family: u16,
}

impl HookedFunction {
    pub const fn new(number: u16, name: &'static str, library: Library, words: usize) -> Self {
        let bytes = name.as_bytes();
        let per_thread = matches!(bytes, [.., b'_', b'p', b't', b's', b'z'] | [.., b'_', b'p', b't', b'd', b's']);
        let (mut family, mut at) = (0_u16, 0);
        while at < bytes.len() && (at < 2 || bytes[at] != b'_') {
            family = family.wrapping_mul(31).wrapping_add(bytes[at] as u16);
            at += 1;
        }
        Self { api: Api { number, name }, library, words, per_thread, family: if family == 0 { 1 } else { family } }
    }

    #[inline(always)]
    pub fn is_driver(&self) -> bool {
        matches!(self.library, Library::Driver)
    }
}

/// A call in progress. The warm path hands a [`copy`](Self::copy) to whatever it does not inline, which lets its
/// own stay in registers.
///
/// The hook table says what each function's arguments are, by the action that it gives it. That is what the
/// `unsafe` reads of them rest on.
#[derive(Clone, Copy)]
pub struct Call {
    frame: Frame,
    pub function: &'static HookedFunction,
    real: usize,
}

impl Call {
    /// # Safety
    /// `frame` is that of a call of `function`, and `real` is the definition that the caller meant.
    #[inline(always)]
    pub unsafe fn new(frame: Frame, function: &'static HookedFunction, real: usize) -> Self {
        Self { frame, function, real }
    }

    /// The compiler would replace a plain copy with a pointer to the original.
    #[inline(always)]
    pub fn copy(&self) -> Self {
        Self { frame: std::hint::black_box(self.frame), ..*self }
    }

    #[inline(always)]
    pub fn api(&self) -> Api {
        self.function.api
    }

    #[inline(always)]
    pub fn real(&self) -> usize {
        self.real
    }

    #[inline(always)]
    pub fn stack_address(&self) -> usize {
        self.frame.stack_address()
    }

    #[inline(always)]
    pub fn word(&self, index: Arg) -> usize {
        debug_assert!(index < self.function.words.max(REGISTER_WORDS), "{} has no such argument", self.api().name);
        self.frame.word(index)
    }

    /// The upper half of a 32-bit argument's word is undefined.
    #[inline(always)]
    pub fn u32(&self, index: Arg) -> u32 {
        self.word(index) as u32
    }

    #[inline(always)]
    pub fn u64(&self, index: Arg) -> u64 {
        self.word(index) as u64
    }

    /// A `dim3` passed by value, in two words.
    #[inline(always)]
    pub fn dim3(&self, first: Arg) -> Dim3 {
        [self.u32(first), (self.word(first) >> 32) as u32, self.u32(first + 1)]
    }

    pub fn float(&self) -> f32 {
        self.frame.float()
    }

    #[inline(always)]
    pub fn pointer<T>(&self, index: Arg) -> *const T {
        self.word(index) as *const T
    }

    /// What `given` means as a stream of this call.
    #[inline(always)]
    pub fn stream_handle(&self, given: usize) -> StreamHandle {
        StreamHandle::new(given, self.function.per_thread)
    }

    #[inline(always)]
    pub fn stream(&self, index: Arg) -> StreamHandle {
        self.stream_handle(self.word(index))
    }

    /// # Safety
    /// The argument is null or points to a `T`.
    #[inline(always)]
    pub unsafe fn read<T: Copy>(&self, index: Arg) -> Option<T> {
        // SAFETY: the caller's promise.
        unsafe { foreign::read(self.pointer(index)) }
    }

    /// The handle, address or size that the call wrote through an argument; 0 if that is null.
    ///
    /// # Safety
    /// The argument is null or points to a word.
    pub unsafe fn output(&self, index: Arg) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.read(index) }.unwrap_or(0)
    }

    /// # Safety
    /// The argument is null or a C string.
    pub unsafe fn text(&self, index: Arg) -> Option<String> {
        // SAFETY: the caller's promise.
        unsafe { foreign::text(self.pointer::<c_char>(index)) }
    }

    /// Calls the real function with the arguments as they came.
    #[inline(always)]
    pub fn forward(&self) -> Status {
        // SAFETY: the promise that `new` was given.
        Status(unsafe { self.frame.call(self.real, self.function.words) })
    }
}
