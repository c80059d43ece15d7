//! Every read of the interpreter's memory.
//!
//! The GIL is not needed for them. The frames are the calling thread's own, which stand still while
//! it is in here; each keeps its code object alive; and what is read of that never changes.

use std::ffi::{CStr, c_char};
use std::num::NonZeroUsize;
use std::slice;

use super::layout::{self, Layout};

/// To one of the interpreter's structures.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Pointer(NonZeroUsize);

impl Pointer {
    /// # Safety
    /// The structure is alive and has a `T` at `offset`.
    pub unsafe fn field<T: Copy>(self, offset: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { ((self.0.get() + offset) as *const T).read() }
    }

    /// # Safety
    /// The structure holds `length` bytes at `offset`, which do not change during `'a`.
    unsafe fn bytes<'a>(self, offset: usize, length: usize) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts((self.0.get() + offset) as *const u8, length) }
    }
}

/// A `str`, as CPython stores it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Text<B> {
    /// Bytes to a code point: 1, 2 or 4.
    pub width: u8,
    pub bytes: B,
}

/// All that decides the file, function and lines of a code object.
#[derive(PartialEq, Eq)]
pub struct Code<B> {
    pub first_line: i32,
    pub name: Text<B>,
    /// Only of a `forward`. Empty text would not do: glibc's AVX-512 `memcmp` is very slow on its dangling pointer.
    pub qualified_name: Option<Text<B>>,
    pub file: Text<B>,
    pub line_table: B,
}

impl<B> Code<B> {
    pub fn map<'a, C>(&'a self, convert: impl Fn(&'a B) -> C) -> Code<C> {
        let text = |text: &'a Text<B>| Text { width: text.width, bytes: convert(&text.bytes) };
        Code {
            first_line: self.first_line,
            name: text(&self.name),
            qualified_name: self.qualified_name.as_ref().map(text),
            file: text(&self.file),
            line_table: convert(&self.line_table),
        }
    }
}

/// One frame that a traceback would show.
pub struct Frame<'a> {
    pub code_address: Pointer,
    pub code: Code<&'a [u8]>,
    /// In code units of two bytes.
    pub instruction: u32,
}

/// The calling thread's frames, innermost first.
pub struct Frames<'a> {
    layout: &'a Layout,
    next: Option<Pointer>,
    /// Once it has been met.
    code_type: &'a mut Option<Pointer>,
}

impl<'a> Frames<'a> {
    /// # Safety
    /// `innermost` is the calling thread's, in an interpreter with this layout, and the thread does
    /// not return to Python during `'a`.
    pub unsafe fn new(layout: &'a Layout, innermost: Pointer, code_type: &'a mut Option<Pointer>) -> Self {
        Self { layout, next: Some(innermost), code_type }
    }

    /// `None` for the frames that the interpreter keeps for itself or has not finished setting up.
    ///
    /// # Safety
    /// `frame` is on the chain that [`Self::new`] was given.
    #[inline(always)]
    unsafe fn read(&mut self, frame: Pointer) -> Option<Frame<'a>> {
        let layout = self.layout;
        // SAFETY: the offsets are this version's, and `code` is read only once its type is known.
        unsafe {
            let owner = layout.frame_owner.map_or(0, |at| frame.field::<u8>(at));
            if owner >= layout::FIRST_INTERNAL_OWNER {
                return None;
            }
            // From 3.14 the reference has tags in its low bits.
            let code = frame.field::<usize>(layout.frame_code) & !3;
            let code = Pointer(NonZeroUsize::new(code)?);
            let kind = code.field::<Option<Pointer>>(layout::OBJECT_TYPE)?;
            if Some(kind) != *self.code_type {
                let name = CStr::from_ptr(kind.field::<*const c_char>(layout::TYPE_NAME));
                *self.code_type = Some((name == c"code").then_some(kind)?);
            }

            let instruction = match layout.code_instructions {
                None => u32::try_from(frame.field::<i32>(layout.frame_instruction)).ok()?,
                Some((start, first_traceable)) => {
                    let at = frame.field::<usize>(layout.frame_instruction);
                    let index = u32::try_from(at.checked_sub(code.0.get() + start)? / 2).ok()?;
                    (index >= code.field::<u32>(first_traceable)).then_some(index)?
                }
            };
            let lines = code.field::<Option<Pointer>>(layout.code_lines)?;
            let name = self.text(code.field(layout.code_name))?;
            let qualified_name = layout.code_qualified_name.filter(|_| name.bytes == b"forward");
            Some(Frame {
                code_address: code,
                instruction,
                code: Code {
                    first_line: code.field(layout.code_first_line),
                    name,
                    qualified_name: qualified_name.and_then(|at| self.text(code.field(at))),
                    file: self.text(code.field(layout.code_file))?,
                    line_table: lines.bytes(layout::BYTES_DATA, lines.field(layout::LENGTH)),
                },
            })
        }
    }

    /// # Safety
    /// `string` is a `str` that lives during `'a`.
    #[inline(always)]
    unsafe fn text(&self, string: Option<Pointer>) -> Option<Text<&'a [u8]>> {
        let string = string?;
        // SAFETY: the state says where the characters are, and how wide.
        unsafe {
            let state = string.field::<u8>(layout::STRING_STATE);
            let (width, compact, ascii) = (state >> 2 & 7, state & 1 << 5, state & 1 << 6);
            let length = string.field::<usize>(layout::LENGTH) * usize::from(width);
            let bytes = match (compact, ascii) {
                // An instance of a subclass points to its characters.
                (0, _) => string.field::<Option<Pointer>>(self.layout.compact_text)?.bytes(0, length),
                (_, 0) => string.bytes(self.layout.compact_text, length),
                _ => string.bytes(self.layout.ascii_text, length),
            };
            Some(Text { width, bytes })
        }
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Frame<'a>;

    #[inline]
    fn next(&mut self) -> Option<Frame<'a>> {
        loop {
            let frame = self.next?;
            // SAFETY: `frame` is on the chain that `new` was given.
            unsafe {
                self.next = frame.field(self.layout.frame_previous);
                if let Some(frame) = self.read(frame) {
                    return Some(frame);
                }
            }
        }
    }
}
