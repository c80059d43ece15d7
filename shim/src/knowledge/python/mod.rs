//! The calling thread's Python frames, read without the GIL.

mod decode;
mod interpreter;
mod layout;
mod memory;

use cudatrace_trace::event::PythonFrame;
use rustc_hash::FxHashMap;

use interpreter::Interpreter;
use memory::{Code, Frame, Frames, Pointer};

/// The innermost frames that are kept.
pub const MAX_FRAMES: usize = 256;

/// Why a Python process has no Python frames here. Never 0, which a key uses for "not missing".
#[derive(Clone, Copy)]
pub enum Missing {
    Unsupported = 1,
    NoneOnThread,
    Finalizing,
}

#[derive(Default)]
pub struct Reader {
    interpreter: Option<Result<Interpreter, String>>,
    code_type: Option<Pointer>,
    codes: Codes,
}

/// Copies of the code objects that were met. Nothing tells when one is freed and another takes its
/// address, so an address only says which copy to compare with.
#[derive(Default)]
struct Codes {
    copies: Vec<Code<Box<[u8]>>>,
    last_at: FxHashMap<Pointer, u32>,
    bytes: usize,
}

impl Codes {
    #[inline]
    fn index(&mut self, frame: &Frame<'_>) -> u32 {
        match self.last_at.get(&frame.code_address) {
            Some(&index) if self.copies[index as usize].map(|it| &**it) == frame.code => index,
            _ => self.add(frame),
        }
    }

    #[cold]
    fn add(&mut self, frame: &Frame<'_>) -> u32 {
        let copy = frame.code.map(|&bytes| Box::<[u8]>::from(bytes));
        let index = self.copies.len() as u32;
        self.bytes += size_of_val(&copy) + copy.line_table.len();
        self.bytes += copy.file.bytes.len() + copy.name.bytes.len();
        self.copies.push(copy);
        self.last_at.insert(frame.code_address, index);
        index
    }
}

impl Reader {
    pub fn with_interpreter() -> Self {
        Self { interpreter: Interpreter::find(), ..Self::default() }
    }

    /// Whether the calling thread has frames that can be read.
    pub fn has_frames(&self) -> bool {
        matches!(&self.interpreter, Some(Ok(interpreter)) if interpreter.innermost_frame().is_some())
    }

    pub fn find_interpreter(&mut self) {
        if self.interpreter.is_none() {
            self.interpreter = Interpreter::find();
        }
    }

    /// How much the copies of code objects take.
    pub fn bytes(&self) -> usize {
        self.codes.bytes
    }

    /// Adds one word for each frame, innermost first; none in a process without Python.
    pub fn walk(&mut self, words: &mut Vec<u64>, most: usize) -> Result<(), Missing> {
        let interpreter = match &self.interpreter {
            None => return Ok(()),
            Some(Err(_)) => return Err(Missing::Unsupported),
            Some(Ok(interpreter)) => interpreter,
        };
        let start = words.len();
        if let Some(innermost) = interpreter.innermost_frame() {
            // SAFETY: the frame is this thread's, and nothing that is read outlives this block.
            let frames = unsafe { Frames::new(interpreter.layout, innermost, &mut self.code_type) };
            for frame in frames.take(most) {
                words.push(u64::from(self.codes.index(&frame)) << 32 | u64::from(frame.instruction));
            }
        }
        match words.len() - start {
            0 if interpreter.is_finalizing() => Err(Missing::Finalizing),
            0 => Err(Missing::NoneOnThread),
            _ => Ok(()),
        }
    }

    /// The frames for words that [`Self::walk`] gave.
    pub fn describe(&self, words: &[u64]) -> Vec<PythonFrame> {
        let Some(Ok(Interpreter { layout, .. })) = &self.interpreter else {
            return Vec::new();
        };
        let frame = |&word: &u64| {
            let code = &self.codes.copies[(word >> 32) as usize];
            let line = decode::line(layout.minor, &code.line_table, code.first_line, word as u32);
            PythonFrame {
                file: decode::string(&code.file),
                line: line.unwrap_or(0),
                function: decode::string(&code.name),
                class: code.qualified_name.as_ref().and_then(decode::class),
            }
        };
        words.iter().map(frame).collect()
    }

    pub fn explain(&self, missing: Missing) -> String {
        match (&self.interpreter, missing) {
            (Some(Err(reason)), _) => reason,
            (_, Missing::Finalizing) => "Python is shutting down",
            _ => "this thread is not running Python code",
        }
        .to_owned()
    }
}
