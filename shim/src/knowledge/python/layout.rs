//! Where each version of CPython keeps the fields that are read, as byte offsets.
//!
//! `test-programs/stacks/python_layout.c` prints an entry from a version's headers, and checks the
//! constants against them.

/// `PyObject.ob_type`.
pub const OBJECT_TYPE: usize = 8;
/// `PyTypeObject.tp_name`.
pub const TYPE_NAME: usize = 24;
/// Of a `bytes` or a `str`.
pub const LENGTH: usize = 16;
pub const BYTES_DATA: usize = 32;
/// The bits that say how a `str` is stored.
pub const STRING_STATE: usize = 32;
/// Frames with this owner or a later one mark an entry into the interpreter, and run no code.
pub const FIRST_INTERNAL_OWNER: u8 = 3;

pub struct Layout {
    pub minor: u8,
    /// In the thread's state: its innermost frame, or the C frame that points to it.
    pub thread_frame: usize,
    pub cframe_frame: Option<usize>,
    pub frame_previous: usize,
    pub frame_code: usize,
    /// A pointer into the code's instructions or, where they have no offset below, an index.
    pub frame_instruction: usize,
    pub frame_owner: Option<usize>,
    pub code_file: usize,
    pub code_name: usize,
    pub code_qualified_name: Option<usize>,
    pub code_first_line: usize,
    pub code_lines: usize,
    /// The instructions, and the index of the first that a traceback can show.
    pub code_instructions: Option<(usize, usize)>,
    /// Where the characters of a `str` begin, if all are ASCII and if not.
    pub ascii_text: usize,
    pub compact_text: usize,
}

pub static LAYOUTS: [Layout; 5] = [
    Layout {
        minor: 10,
        thread_frame: 24,
        cframe_frame: None,
        frame_previous: 24,
        frame_code: 32,
        frame_instruction: 96,
        frame_owner: None,
        code_file: 104,
        code_name: 112,
        code_qualified_name: None,
        code_first_line: 40,
        code_lines: 120,
        code_instructions: None,
        ascii_text: 48,
        compact_text: 72,
    },
    Layout {
        minor: 11,
        thread_frame: 56,
        cframe_frame: Some(8),
        frame_previous: 48,
        frame_code: 32,
        frame_instruction: 56,
        frame_owner: None,
        code_file: 112,
        code_name: 120,
        code_qualified_name: Some(128),
        code_first_line: 72,
        code_lines: 136,
        code_instructions: Some((184, 168)),
        ascii_text: 48,
        compact_text: 72,
    },
    Layout {
        minor: 12,
        thread_frame: 56,
        cframe_frame: Some(0),
        frame_previous: 8,
        frame_code: 0,
        frame_instruction: 56,
        frame_owner: Some(70),
        code_file: 112,
        code_name: 120,
        code_qualified_name: Some(128),
        code_first_line: 68,
        code_lines: 136,
        code_instructions: Some((192, 176)),
        ascii_text: 40,
        compact_text: 56,
    },
    Layout {
        minor: 13,
        thread_frame: 72,
        cframe_frame: None,
        frame_previous: 8,
        frame_code: 0,
        frame_instruction: 56,
        frame_owner: Some(70),
        code_file: 112,
        code_name: 120,
        code_qualified_name: Some(128),
        code_first_line: 68,
        code_lines: 136,
        code_instructions: Some((200, 184)),
        ascii_text: 40,
        compact_text: 56,
    },
    Layout {
        minor: 14,
        thread_frame: 72,
        cframe_frame: None,
        frame_previous: 8,
        frame_code: 0,
        frame_instruction: 56,
        frame_owner: Some(74),
        code_file: 112,
        code_name: 120,
        code_qualified_name: Some(128),
        code_first_line: 68,
        code_lines: 136,
        code_instructions: Some((208, 192)),
        ascii_text: 40,
        compact_text: 56,
    },
];
