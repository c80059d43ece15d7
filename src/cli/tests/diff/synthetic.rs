//! Recordings written by hand.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use cudatrace_trace::event::*;
use cudatrace_trace::format::FileHeader;
use cudatrace_trace::write::Writer;
use tempfile::TempDir;

use crate::{Answer, diff};

/// A launch of `name(int, float*, Options)`, whose pointer and struct never repeat.
#[derive(Clone)]
pub struct Op {
    pub symbol: String,
    pub grid: u32,
    pub cluster: Option<Dim3>,
    pub value: i32,
    /// In place of a pointer and a struct that never repeat: a null pointer, and these in the struct.
    pub fields: Option<[u32; 2]>,
    pub has_values: bool,
    pub tid: u32,
    pub stream: u32,
    pub status: Option<i32>,
    pub captured: bool,
    pub gpu: Option<(u64, u64)>,
    pub code_hash: Option<u64>,
}

pub fn op(name: &str) -> Op {
    Op {
        symbol: format!("_Z{}{name}iPf7Options", name.len()),
        grid: 8,
        cluster: None,
        value: 1,
        fields: None,
        has_values: true,
        tid: 1,
        stream: 1,
        status: Some(0),
        captured: false,
        gpu: None,
        code_hash: Some(1),
    }
}

/// A launch for each word.
pub fn ops(names: &str) -> Vec<Op> {
    names.split_whitespace().map(op).collect()
}

pub fn steps(step: &[Op], count: usize) -> Vec<Op> {
    step.iter().cycle().take(step.len() * count).cloned().collect()
}

pub fn each(ops: &[Op], change: impl Fn(usize, &mut Op)) -> Vec<Op> {
    let mut ops = ops.to_vec();
    ops.iter_mut().enumerate().for_each(|(at, op)| change(at, op));
    ops
}

pub fn call(api: &str, body: Body, time_ns: u64, host_ns: Option<u64>) -> Note {
    let call = Some(Call { api: api.into(), status: host_ns.map(|_| 0), host_ns });
    Note { time_ns, call, ..Note::bare(body) }
}

pub fn loss(kind: LossKind, count: u64) -> Note {
    Note::bare(Body::Loss(Loss { kind, count: Some(count), reason: "as the test says".into() }))
}

#[derive(Clone, Default)]
pub struct Traced {
    pub process: Process,
    pub ops: Vec<Op>,
    pub notes: Vec<Note>,
    /// How many launches `--keep` dropped.
    pub evicted: usize,
}

pub fn process(ops: &[Op]) -> Traced {
    Traced { ops: ops.to_vec(), ..Traced::default() }
}

impl Traced {
    pub fn rank(mut self, rank: u32) -> Self {
        self.process.rank = Some(rank);
        self
    }

    pub fn program(mut self, name: &str) -> Self {
        self.process.argv = vec![name.to_owned()];
        self
    }

    pub fn note(mut self, mut note: Note) -> Self {
        if note.call.is_some() {
            note.next_id = self.ops.len() as u64 + 1;
        }
        self.notes.push(note);
        self
    }

    pub fn keep(mut self, launches: usize) -> Self {
        self.evicted = self.ops.len() - launches;
        let count = self.evicted as u64;
        self.note(loss(LossKind::Evicted, count))
    }

    fn write(&self, folder: &Path, number: usize) {
        let key = format!("host{number}-7");
        let file = File::create(folder.join(format!("{key}.ctrace"))).unwrap();
        let process = Process { key, pid: 7, start_unix_ns: number as u64, ..self.process.clone() };
        let mut writer = Writer::new(file, &process).unwrap();
        let mut kernels = HashMap::new();
        for (id, op) in (1..).zip(&self.ops).skip(self.evicted) {
            let kernel = kernels.entry((&op.symbol, op.code_hash)).or_insert_with(|| kernel(op)).clone();
            let shape = Shape {
                kernel,
                grid: [op.grid, 1, 1],
                block: [32, 1, 1],
                shared_bytes: 0,
                cluster: op.cluster,
                cooperative: false,
            };
            let garbage = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), id).to_le_bytes();
            let rest = match op.fields {
                Some([first, second]) => [0, 0, first, second].map(u32::to_le_bytes).concat(),
                None => [garbage, garbage].concat(),
            };
            let args = [&op.value.to_le_bytes()[..], &rest].concat();
            let launch = Launch {
                tid: op.tid,
                stream: op.stream,
                status: op.status,
                captured: op.captured,
                args: op.has_values.then_some(&args),
                gpu: op.gpu.map(|(start_ns, end_ns)| GpuSpan { start_ns, end_ns, source: TimeSource::Cupti }),
                ..Launch::new(id, "cuLaunchKernel", &shape)
            };
            writer.launch(&launch).unwrap();
        }
        self.notes.iter().for_each(|note| writer.note(note).unwrap());
        writer.finish().unwrap();
    }
}

fn kernel(op: &Op) -> Arc<Kernel> {
    let params = [(0, 4), (8, 8), (16, 8)].map(|(offset, size)| Param { offset, size });
    let facts = KernelFacts {
        symbol: Some(op.symbol.clone()),
        layout: Some(Layout { from: ArgsFrom::Cubin, params: params.to_vec() }),
        code_hash: op.code_hash,
        ..KernelFacts::default()
    };
    Arc::new(Kernel::new(0, facts))
}

pub fn recording(processes: &[Traced]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    processes.iter().enumerate().for_each(|(number, process)| process.write(folder.path(), number));
    folder
}

pub fn cut_short(recording: &TempDir) {
    let path = fs::read_dir(recording).unwrap().next().unwrap().unwrap().path();
    let mut bytes = fs::read(&path).unwrap();
    // As in the recorder's files, the header says how long it should be.
    let (at, length) = (std::mem::offset_of!(FileHeader, length), bytes.len() as u64);
    bytes[at..at + 8].copy_from_slice(&length.to_le_bytes());
    fs::write(path, &bytes[..bytes.len() * 2 / 3]).unwrap();
}

pub fn diff_runs(a: &[Traced], b: &[Traced], flags: &[&str]) -> Answer {
    diff(&[recording(a).path(), recording(b).path()], flags)
}

pub fn diff_ops(a: &[Op], b: &[Op]) -> Answer {
    diff_runs(&[process(a)], &[process(b)], &[])
}
