//! A stack's frames as lines, and which of them is the call site.

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use cudatrace_trace::event::{NativeFrame, PythonFrame, Stack};
use serde::Serialize;

use super::binary::{Binary, Call, Unusable};
use super::origin;
use super::packages::Package;

const CALLERS_SHOWN: usize = 3;

/// Names the frames of stacks, reading each binary and each address once.
#[derive(Default)]
pub struct Symbolizer {
    /// By path and recorded build id.
    binaries: HashMap<(String, Option<String>), Result<Binary, Unusable>>,
    places: HashMap<NativeFrame, Rc<Place>>,
    inside: Vec<Package>,
}

/// Where a call was made. In JSON it is its line alone.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Site {
    pub line: String,
    #[serde(skip)]
    pub around: Vec<String>,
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
    /// One whose call sites may lie in these installed packages, as they do in the user's own code.
    pub fn looking_inside(packages: &[Package]) -> Self {
        Self { inside: packages.to_vec(), ..Self::default() }
    }

    /// The one line that a user would call the origin of the launch, such as
    /// `model.py:88 in forward`. `None` if the stack holds nothing but CUDA's own frames.
    pub fn call_site(&mut self, stack: &Stack) -> Option<String> {
        let (frames, pass) = python_frames(stack);
        let mut below = frames.iter().take_while(|frame| origin::is_installed_python(frame));
        let inside = below.find(|frame| self.inside.iter().any(|package| package.holds(&frame.file)));
        if let Some(frame) = inside.or_else(|| telling_frames(frames).next()).or(frames.first()) {
            return Some(format!("{}{pass}", short_python_line(frame)));
        }
        let mut launch_path = origin::LaunchPath::default();
        for frame in &stack.native {
            if origin::is_cuda_library(&frame.object) {
                continue;
            }
            let place = self.place(frame);
            if let Some(call) = place.calls.iter().find(|call| !launch_path.holds(call)) {
                return Some(native_line(frame, call, short_path));
            }
        }
        None
    }

    /// The call site, with the few frames around it that a user would read.
    pub fn site(&mut self, stack: &Stack) -> Option<Site> {
        let line = self.call_site(stack)?;
        let (frames, _) = python_frames(stack);
        let installed = frames.iter().take_while(|frame| origin::is_installed_python(frame));
        let library = installed.filter(|frame| !origin::is_plumbing_python(frame)).map(short_python_line).next();
        let mut around = Vec::from_iter(library.filter(|it| *it != line).map(|it| format!("by way of {it}")));
        let callers = telling_frames(frames).skip(1).take(CALLERS_SHOWN);
        around.extend(callers.map(|frame| format!("called from {}", short_python_line(frame))));
        around.extend(stack.python_missing.iter().map(|reason| format!("(no Python frames: {reason})")));
        Some(Site { line, around })
    }

    /// Every frame with its whole path, innermost first: Python's, or why there are none, then the
    /// native ones.
    pub fn lines(&mut self, stack: &Stack) -> Vec<String> {
        let python = stack.python.iter();
        let mut lines: Vec<_> = python.map(|frame| python_line(frame, &frame.file)).collect();
        lines.extend(
            stack.forward.iter().map(|frame| format!("{} (in the forward pass)", python_line(frame, &frame.file))),
        );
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

/// Which of PyTorch's passes a call belongs to. It is written after a call site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Or neither.
    Forward,
    Backward,
}

impl fmt::Display for Pass {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Self::Backward { " (backward)" } else { "" })
    }
}

/// The frames that say where a call comes from: in the backward pass those of its forward operator, unless
/// the pass has called back into the user's code, as it does for a hook or a checkpoint.
pub fn python_frames(stack: &Stack) -> (&[PythonFrame], Pass) {
    let mut called_back = stack.python.iter().take_while(|frame| frame.function != "_engine_run_backward");
    match stack.forward.as_slice() {
        [] => (&stack.python, Pass::Forward),
        _ if called_back.any(|frame| !origin::is_installed_python(frame)) => (&stack.python, Pass::Backward),
        forward => (forward, Pass::Backward),
    }
}

/// The user's own Python frames; or, where all is installed, as with a server, those outside the frameworks.
fn telling_frames(frames: &[PythonFrame]) -> impl Iterator<Item = &PythonFrame> {
    let has_own = frames.iter().any(|frame| !origin::is_installed_python(frame));
    let is_left_out = if has_own { origin::is_installed_python } else { origin::is_plumbing_python };
    frames.iter().filter(move |frame| !is_left_out(frame))
}

fn short_python_line(frame: &PythonFrame) -> String {
    python_line(frame, short_path(&frame.file))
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
mod tests {
    use super::*;

    fn python(files: &[&str]) -> Stack {
        let frame = |(index, file): (usize, &&str)| PythonFrame {
            file: (*file).to_owned(),
            line: index as u32 + 1,
            function: "f".to_owned(),
            class: None,
        };
        Stack { python: files.iter().enumerate().map(frame).collect(), ..Stack::default() }
    }

    fn native(objects: &[&str]) -> Stack {
        let frame = |object: &&str| NativeFrame {
            object: (*object).to_owned(),
            build_id: Some("00ff".to_owned()),
            address: 0x1234,
        };
        Stack { native: objects.iter().map(frame).collect(), ..Stack::default() }
    }

    fn call_site(stack: &Stack) -> Option<String> {
        Symbolizer::default().call_site(stack)
    }

    #[test]
    fn the_users_python_wins_over_installed_code() {
        let installed = [
            "/venv/lib/python3.12/site-packages/torch/nn/__init__.py",
            "/usr/lib/python3.12/contextlib.py",
            "<frozen runpy>",
        ];
        assert_eq!(call_site(&python(&installed)).unwrap(), "nn/__init__.py:1 in f");
        let mixed = [&installed[..], &["/srv/model.py", "/srv/train.py"]].concat();
        assert_eq!(call_site(&python(&mixed)).unwrap(), "model.py:4 in f");
    }

    #[test]
    fn a_site_leaves_out_the_frameworks_frames() {
        let [torch, bert] = ["torch/nn/modules/module.py", "transformers/modeling_bert.py"]
            .map(|it| format!("/venv/site-packages/{it}"));
        let site = Symbolizer::default()
            .site(&python(&[&torch, &bert, &torch, "/srv/model.py", &torch, "/srv/train.py"]))
            .unwrap();
        assert_eq!(site.line, "model.py:4 in f");
        assert_eq!(site.around, ["by way of modeling_bert.py:2 in f", "called from train.py:6 in f"]);
        assert_eq!(call_site(&python(&[&torch, &bert, "<frozen runpy>"])).unwrap(), "modeling_bert.py:2 in f");
    }

    #[test]
    fn cuda_libraries_are_never_the_call_site() {
        let cuda = ["/none/libcuda.so.580.1", "/none/libcudart-1a2b.so.12"];
        assert_eq!(call_site(&native(&cuda)), None);
        let with_caller = native(&[cuda[0], cuda[1], "/none/app"]);
        assert_eq!(call_site(&with_caller).unwrap(), "app+0x1234");
    }

    #[test]
    fn a_frame_that_cannot_be_named_says_why() {
        let own = std::env::current_exe().unwrap();
        let own = own.to_str().unwrap();
        let mut stack = native(&["", "/none/app", "/", own]);
        stack.python_missing = Some("a reason".to_owned());
        assert_eq!(
            Symbolizer::default().lines(&stack),
            [
                "(no Python frames: a reason)",
                "0x1234 (code in no file)",
                "/none/app+0x1234 (the file is not here)",
                "/+0x1234 (the file cannot be read as a binary)",
                &format!("{own}+0x1234 (the file is not the build that ran)"),
            ]
        );
    }
}
