//! A simulated job's lines of Python, operators and copies.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use cudatrace_trace::event::*;
use serde_json::Value;

use crate::Recording;
use crate::job::Job;

pub const MS: u64 = 1_000_000;
pub const HOST_ADDRESS: u64 = 0x5000_0000;

/// A recording of 20 steps, each of which is told its number.
pub fn looped(mut step: impl FnMut(&mut Job, u32)) -> Recording {
    Recording::of(|job| (0..20).for_each(|nth| step(job, nth)))
}

/// Each cause as its kind and its call site.
pub fn causes(recording: &Recording, flags: &[&str]) -> Vec<String> {
    let brief = |cause: &Value| {
        let parts = [&cause["kind"], &cause["call_site"]];
        Vec::from_iter(parts.into_iter().filter_map(Value::as_str)).join(" ")
    };
    recording.json(flags)["causes"].as_array().unwrap().iter().map(brief).collect()
}

/// The same trace as a log, with each of its lines changed by `edit`.
pub fn edited(recording: &Recording, edit: impl Fn(&mut Value)) -> Recording {
    let mut log = String::new();
    for line in recording.run("show", &["--json"]).stdout.lines() {
        let mut line: Value = serde_json::from_str(line).unwrap();
        edit(&mut line);
        log += &format!("{line}\n");
    }
    let copy = Recording::empty();
    std::fs::write(copy.path("trace"), log).unwrap();
    copy
}

/// The same number for the same stack or operator, so that it is defined once.
fn number(of: impl std::hash::Hash) -> u32 {
    (BuildHasherDefault::<DefaultHasher>::new().hash_one(of) % 50_000) as u32 + 1
}

pub fn frame(file: &str, line: u32, function: &str, class: Option<&str>) -> PythonFrame {
    PythonFrame { file: file.into(), line, function: function.into(), class: class.map(Into::into) }
}

impl Job {
    pub fn set_stack(&mut self, python: &[PythonFrame], forward: &[PythonFrame]) -> &mut Self {
        let id = number((python, forward));
        self.stack = Some(Arc::new(Stack { id, python: python.into(), forward: forward.into(), ..Stack::default() }));
        self
    }

    /// What follows is done by a line of `train.py`, in no operator.
    pub fn at(&mut self, line: u32) -> &mut Self {
        self.op = None;
        self.set_stack(&[frame("/srv/train.py", line, "step", None)], &[])
    }

    /// Opens these operators, outermost first, each with one input of so many bytes.
    pub fn inside(&mut self, names: &[&str], bytes: u64) -> &mut Self {
        self.op = (1..=names.len()).fold(None, |parent, depth| {
            Some(Arc::new(Operator {
                id: number((&names[..depth], bytes)),
                name: names[depth - 1].into(),
                parent,
                inputs: vec![Some(TensorType { dtype: "uint8".to_owned().into(), shape: vec![bytes] })],
                forward: None,
            }))
        });
        self
    }

    /// Copies from or to [`HOST_ADDRESS`], in a call that takes `host_ns`.
    pub fn copy(&mut self, direction: Direction, bytes: u64, host_ns: u64) {
        let [host, device] = [HOST_ADDRESS, 0x7f00_0000_0000].map(Some);
        let (from, to) = if direction == Direction::HostToDevice { (host, device) } else { (device, host) };
        let copy = Transfer { direction, bytes, from, to, stream: self.stream, ..Transfer::default() };
        self.call("cuMemcpyAsync", Body::Copy(copy), host_ns);
    }

    pub fn pin(&mut self) {
        let pinned = Alloc { address: HOST_ADDRESS, bytes: 1 << 28, memory: Memory::Pinned, ..Alloc::default() };
        self.call("cuMemHostAlloc", Body::Alloc(pinned), 1_000);
    }
}
