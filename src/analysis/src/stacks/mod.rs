//! Recorded stacks to files, lines and functions.
//!
//! Python frames are recorded as text. Native frames are addresses, which are looked up in the
//! binaries if those are still there. All results are raw text from the traced program.

mod binary;
mod origin;

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use cudatrace_trace::event::{NativeFrame, PythonFrame, Stack};

use binary::{Binary, Call, Unusable};

/// Names the frames of stacks, reading each binary and each address once.
#[derive(Default)]
pub struct Symbolizer {
    /// By path and recorded build id.
    binaries: HashMap<(String, Option<String>), Result<Binary, Unusable>>,
    places: HashMap<NativeFrame, Rc<Place>>,
}

/// What is known of one native frame.
struct Place {
    /// Innermost first, and never empty: the inlined calls, then the function that holds them.
    calls: Vec<Call>,
    unusable: Option<Unusable>,
}

impl fmt::Debug for Symbolizer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Symbolizer").finish_non_exhaustive()
    }
}

impl Symbolizer {
    /// The one line that a user would call the origin of the launch, such as
    /// `model.py:88 in forward`. `None` if the stack holds nothing but CUDA's own frames.
    pub fn call_site(&mut self, stack: &Stack) -> Option<String> {
        let mut python = stack.python.iter();
        let own = python.find(|frame| !origin::is_installed_python(&frame.file));
        if let Some(frame) = own.or(stack.python.first()) {
            return Some(python_line(frame, short_path(&frame.file)));
        }
        let mut launch_path = origin::LaunchPath::default();
        for frame in &stack.native {
            if origin::is_cuda_library(short_path(&frame.object)) {
                continue;
            }
            let place = self.place(frame);
            if let Some(call) = place.calls.iter().find(|call| !launch_path.holds(call)) {
                return Some(native_line(frame, call, short_path));
            }
        }
        None
    }

    /// Every frame with its whole path, innermost first: Python's, or why there are none, then the
    /// native ones.
    pub fn lines(&mut self, stack: &Stack) -> Vec<String> {
        let python = stack.python.iter();
        let mut lines: Vec<_> = python.map(|frame| python_line(frame, &frame.file)).collect();
        if let Some(reason) = &stack.python_missing {
            lines.push(format!("(no Python frames: {reason})"));
        }
        for frame in &stack.native {
            let place = self.place(frame);
            for (index, call) in place.calls.iter().enumerate() {
                let line = native_line(frame, call, |path| path);
                lines.push(match place.unusable {
                    Some(reason) => format!("{line} ({reason})"),
                    None if index + 1 < place.calls.len() => format!("{line} (inlined)"),
                    None => line,
                });
            }
        }
        lines
    }

    fn place(&mut self, frame: &NativeFrame) -> Rc<Place> {
        if let Some(place) = self.places.get(frame) {
            return Rc::clone(place);
        }
        let binary = self
            .binaries
            .entry((frame.object.clone(), frame.build_id.clone()))
            .or_insert_with(|| Binary::open(&frame.object, frame.build_id.as_deref()));
        let place = Rc::new(match binary {
            // A return address can belong to the next line, or even the next function.
            Ok(binary) => Place { calls: binary.calls_at(frame.address.saturating_sub(1)), unusable: None },
            Err(reason) => Place { calls: vec![Call::default()], unusable: Some(*reason) },
        });
        self.places.insert(frame.clone(), Rc::clone(&place));
        place
    }
}

fn python_line(frame: &PythonFrame, file: &str) -> String {
    match frame.line {
        0 => format!("{file} in {}", frame.function),
        line => format!("{file}:{line} in {}", frame.function),
    }
}

fn native_line(frame: &NativeFrame, call: &Call, path: fn(&str) -> &str) -> String {
    let place = match &call.source {
        Some((file, line)) => format!("{}:{line}", path(file)),
        None if frame.object.is_empty() => format!("{:#x}", frame.address),
        None => format!("{}+{:#x}", path(&frame.object), frame.address),
    };
    match &call.function {
        Some(function) => format!("{place} in {}", function.name),
        None => place,
    }
}

/// The file's name, after its package's where it would say nothing alone.
fn short_path(path: &str) -> &str {
    let parts = if path.ends_with("__.py") { 2 } else { 1 };
    match path.rmatch_indices('/').nth(parts - 1) {
        Some((slash, _)) => &path[slash + 1..],
        None => path,
    }
}

#[cfg(test)]
mod tests;
