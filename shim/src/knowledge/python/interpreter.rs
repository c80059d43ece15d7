//! Finding CPython in the process, and telling whether its memory can be read.

use std::ffi::c_int;
use std::mem::transmute;

use super::layout::{LAYOUTS, Layout};
use super::memory::Pointer;
use crate::loader::elf;
use crate::loader::objects::{self, Object};

/// Symbols that only builds with other layouts export.
const OTHER_BUILDS: [(&str, &str); 3] =
    [("_Py_DecRefShared", "free-threaded"), ("_Py_NegativeRefcount", "debug"), ("PyModule_Create2TraceRefs", "debug")];
/// The release level of a candidate, from which a version's layout is settled.
const RELEASE_CANDIDATE: u8 = 0xc0;

/// Neither function needs the GIL or takes a lock, whether or not Python has been started.
#[derive(Clone, Copy)]
pub struct Interpreter {
    pub layout: &'static Layout,
    this_thread_state: extern "C" fn() -> Option<Pointer>,
    is_finalizing: extern "C" fn() -> c_int,
}

impl Interpreter {
    /// `None` if the process holds no Python, and the reason if it is one that cannot be read.
    pub fn find() -> Option<Result<Self, String>> {
        objects::find_map(|object| {
            let this_thread_state = object.function("PyGILState_GetThisThreadState")?;
            Some(Self::within(object, this_thread_state))
        })
    }

    fn within(object: Object<'_>, this_thread_state: usize) -> Result<Self, String> {
        let export = |name| Some(object.symbols()?.definition(name)?.address);
        let version = export("Py_Version").and_then(|at| elf::bytes_from(object, at));
        let [release, _, minor, major] = match version.and_then(<[u8]>::first_chunk) {
            Some(version) => *version,
            // 3.10 is the last without that constant and the first with this function.
            // `Py_GetVersion` would write to a buffer that other threads may be reading.
            None if export("Py_NewRef").is_some() => [RELEASE_CANDIDATE, 0, 10, 3],
            None => return Err("Python older than 3.10 is not supported".to_owned()),
        };
        let refuse = |build: &str| format!("{build}Python {major}.{minor} is not supported");
        let layout = LAYOUTS.iter().find(|it| (3, it.minor) == (major, minor));
        let layout = layout.ok_or_else(|| refuse(""))?;
        if release < RELEASE_CANDIDATE {
            return Err(refuse("a pre-release of "));
        }
        if let Some((_, kind)) = OTHER_BUILDS.iter().find(|it| export(it.0).is_some()) {
            return Err(refuse(&format!("a {kind} build of ")));
        }
        let is_finalizing =
            export("Py_IsFinalizing").or_else(|| export("_Py_IsFinalizing")).ok_or_else(|| refuse("this build of "))?;
        // SAFETY: these are the functions' signatures in every version that has a layout.
        unsafe {
            Ok(Self {
                layout,
                this_thread_state: transmute::<usize, extern "C" fn() -> Option<Pointer>>(this_thread_state),
                is_finalizing: transmute::<usize, extern "C" fn() -> c_int>(is_finalizing),
            })
        }
    }

    pub fn is_finalizing(&self) -> bool {
        (self.is_finalizing)() != 0
    }

    /// The calling thread's innermost frame, whether or not it holds the GIL.
    ///
    /// A thread that shuts Python down frees the other threads' states, but not their frames. So
    /// no pointer that came from the state is followed without a check that this has not begun.
    pub fn innermost_frame(&self) -> Option<Pointer> {
        let current = |pointer: Option<Pointer>| pointer.filter(|_| !self.is_finalizing());
        let state = current((self.this_thread_state)())?;
        // SAFETY: each offset is that of a pointer in the structure that is read.
        unsafe {
            let first = current(state.field(self.layout.thread_frame))?;
            match self.layout.cframe_frame {
                Some(offset) => current(first.field(offset)),
                None => Some(first),
            }
        }
    }
}
