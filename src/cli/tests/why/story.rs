//! Writes the recording of a made-up process, one call at a time.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cudatrace_trace::event::*;
use cudatrace_trace::format::FileHeader;
use cudatrace_trace::write::Writer;
use tempfile::TempDir;

use crate::answer::{Answer, ask};

pub const MIB: u64 = 1 << 20;
/// Allocations that are far apart.
pub const X: u64 = 0x7f3c_5e00_0000;
pub const Y: u64 = 0x7f3c_6e00_0000;
pub const WILD: u64 = 0x7bad_0000_0200;
pub const ILLEGAL_ADDRESS: i32 = 700;
/// `scale(float*, int)`
pub const SCALE: &str = "_Z5scalePfi";
/// Between two calls, each of which takes a tenth as long.
const STEP_NS: u64 = 1000;

pub fn shape(symbol: &str, sizes: &[u32]) -> Shape {
    let mut end = 0u32;
    let param = |&size: &u32| {
        let offset = end.next_multiple_of(size.min(8));
        end = offset + size;
        Param { offset, size }
    };
    let facts = KernelFacts {
        symbol: Some(symbol.to_owned()),
        layout: Some(Layout { from: ArgsFrom::Cubin, params: sizes.iter().map(param).collect() }),
        ..KernelFacts::default()
    };
    Shape {
        kernel: Arc::new(Kernel::new(0, facts)),
        grid: [4096, 1, 1],
        block: [256, 1, 1],
        shared_bytes: 0,
        cluster: None,
        cooperative: false,
    }
}

/// A shape whose kernel has had its facts edited.
pub fn shape_with(symbol: &str, sizes: &[u32], edit: impl FnOnce(&mut KernelFacts)) -> Shape {
    let shape = shape(symbol, sizes);
    let mut facts = shape.kernel.facts.clone();
    edit(&mut facts);
    Shape { kernel: Arc::new(Kernel::new(0, facts)), ..shape }
}

pub fn scale_args(pointer: u64) -> Vec<u8> {
    [&pointer.to_le_bytes()[..], &(1u32 << 20).to_le_bytes()].concat()
}

pub struct Story {
    pub folder: Arc<TempDir>,
    pub path: PathBuf,
    writer: Option<Writer<File>>,
    pub next_id: LaunchId,
    // The rest apply to the calls that follow.
    pub now_ns: u64,
    pub host_ns: u64,
    pub tid: u32,
    pub stream: u32,
    pub device: u32,
    pub status: Option<i32>,
    pub stack: Option<Arc<Stack>>,
    pub op: Option<Arc<Operator>>,
    pub captured: bool,
    pub aborts: bool,
}

impl Story {
    /// A process with 4 MiB at [`X`].
    pub fn new() -> Self {
        Self::of(|_, _| {})
    }

    /// `edit` is given the process and the recording's folder.
    pub fn of(edit: impl FnOnce(&mut Process, &Path)) -> Self {
        let mut story = Self::bare(Arc::new(tempfile::tempdir().unwrap()), edit);
        story.alloc(X, Memory::Device);
        story
    }

    pub fn bare(folder: Arc<TempDir>, edit: impl FnOnce(&mut Process, &Path)) -> Self {
        let mut process =
            Process { key: "node7-4242-9f3a".into(), pid: 4242, host: "node7".into(), ..Process::default() };
        edit(&mut process, folder.path());
        let path = folder.path().join(format!("{}.ctrace", process.pid));
        let mut story = Self {
            writer: Some(Writer::new(File::create(&path).unwrap(), &process).unwrap()),
            folder,
            path,
            next_id: 1,
            now_ns: 0,
            host_ns: STEP_NS / 10,
            tid: 1,
            stream: 1,
            device: 0,
            status: Some(0),
            stack: None,
            op: None,
            captured: false,
            aborts: false,
        };
        story.declare(Body::Device(Device {
            compute_capability: Some("9.0".into()),
            memory_bytes: Some(80 << 30),
            multiprocessors: Some(132),
            max_registers: Some(65_536),
            max_shared_bytes_opt_in: Some(227 << 10),
            ..Device::default()
        }));
        story
    }

    pub fn on(&mut self, stream: u32) -> &mut Self {
        self.stream = stream;
        self
    }

    /// The Python line that the calls which follow are made from.
    pub fn at(&mut self, line: u32) -> &mut Self {
        let frame = PythonFrame { file: "/srv/job.py".into(), line, function: "main".into(), class: None };
        self.stack = Some(Arc::new(Stack { id: line, python: vec![frame], ..Stack::default() }));
        self
    }

    pub fn by(&mut self, tid: u32) -> &mut Self {
        self.tid = tid;
        self
    }

    /// For the next call only.
    pub fn returning(&mut self, status: impl Into<Option<i32>>) -> &mut Self {
        self.status = status.into();
        self
    }

    pub fn launch(&mut self, shape: &Shape, args: Option<&[u8]>) -> &mut Self {
        self.now_ns += STEP_NS;
        self.write_launch(shape, args, None);
        self.returning(0)
    }

    pub fn scale(&mut self, pointer: u64) -> &mut Self {
        self.launch(&shape(SCALE, &[8, 4]), Some(&scale_args(pointer)))
    }

    /// Sound launches, up to this id.
    pub fn until(&mut self, id: LaunchId) -> &mut Self {
        while self.next_id <= id {
            self.scale(X);
        }
        self
    }

    /// A graph launch with one `scale` for each pointer.
    pub fn replay(&mut self, replay: u64, pointers: &[u64]) -> &mut Self {
        let launch = GraphLaunch {
            id: self.next_id,
            graph: 1,
            replay,
            kernels: pointers.len() as u32,
            stream: self.stream,
            device: Some(self.device),
        };
        self.call("cuGraphLaunch", Body::GraphLaunch(launch)).next_id += 1;
        for (node, &pointer) in (1..).zip(pointers) {
            let place = GraphPlace { id: 1, node, replay };
            self.write_launch(&shape(SCALE, &[8, 4]), Some(&scale_args(pointer)), Some(place));
        }
        self
    }

    pub fn call(&mut self, api: &str, body: Body) -> &mut Self {
        let call = Call { api: api.into(), status: self.status, host_ns: self.status.map(|_| self.host_ns) };
        self.note(Some(call), body)
    }

    pub fn note(&mut self, call: Option<Call>, body: Body) -> &mut Self {
        self.now_ns += STEP_NS;
        let note = Note {
            body,
            tid: self.tid,
            time_ns: self.now_ns,
            next_id: self.next_id,
            call,
            stack: self.stack.clone(),
            op: self.op.clone(),
        };
        self.writer.as_mut().unwrap().note(&note).unwrap();
        self.returning(0)
    }

    /// Of 4 MiB.
    pub fn alloc(&mut self, address: u64, memory: Memory) -> &mut Self {
        self.alloc_of(address, 4 * MIB, memory)
    }

    pub fn alloc_of(&mut self, address: u64, bytes: u64, memory: Memory) -> &mut Self {
        let alloc = Alloc { address, bytes, memory, device: Some(self.device), ..Alloc::default() };
        self.call("cuMemAlloc", Body::Alloc(alloc))
    }

    pub fn free(&mut self, address: u64) -> &mut Self {
        self.call("cuMemFree", Body::Free(Free { address, ..Free::default() }))
    }

    pub fn free_async(&mut self, address: u64) -> &mut Self {
        let (stream, bytes) = (Some(self.stream), None);
        self.call("cuMemFreeAsync", Body::Free(Free { address, bytes, stream, tensor: false }))
    }

    pub fn wait(&mut self) -> &mut Self {
        self.wait_for("cuStreamSynchronize", Some(self.stream), self.next_id)
    }

    pub fn wait_for(&mut self, api: &str, stream: Option<u32>, before_id: LaunchId) -> &mut Self {
        let device = Some(self.device);
        self.call(api, Body::Sync(Wait { stream, device, before_id, context: None, event: None }))
    }

    /// A wait that returns a fault.
    pub fn fault(&mut self) -> &mut Self {
        self.returning(ILLEGAL_ADDRESS).wait()
    }

    /// For each stream, the last launch that finished and the last that was marked.
    pub fn marks(&mut self, streams: &[(u32, LaunchId, LaunchId)]) -> &mut Self {
        let mark = |&(stream, finished_id, marked_id)| StreamMark { stream, finished_id, marked_id, kept_id: None };
        self.declare(Body::Marks(Marks {
            retired_stream: None,
            streams: streams.iter().map(mark).collect(),
            read_unix_ns: self.now_ns + 5_000_000_000,
        }))
    }

    /// What a dump says when a warp of `scale(pointer)` faults.
    pub fn dump(&mut self, pointer: u64, blame: Blame) -> &mut Self {
        let hex = scale_args(pointer).into_iter().map(|byte| format!("{byte:02x}"));
        self.declare(Body::Fault(Box::new(Fault {
            symbol: Some(SCALE.into()),
            grid: Some([4096, 1, 1]),
            block: Some([256, 1, 1]),
            params: Some(hex.collect()),
            blame,
            aborts: self.aborts,
            unix_s: Some((self.now_ns / 1_000_000_000) as u32),
            ..Fault::default()
        })))
    }

    pub fn lose(&mut self, kind: LossKind, count: u64) -> &mut Self {
        let (count, reason) = (Some(count), "a test".into());
        self.declare(Body::Loss(Loss { kind, count, reason }))
    }

    pub fn exit(&mut self) -> &mut Self {
        self.declare(Body::End)
    }

    /// `record` saw its command end, this long after the last call.
    pub fn ended(&mut self, exit_code: Option<i32>, signal: Option<i32>, after_s: u64) -> &mut Self {
        let unix_ns = self.now_ns + after_s * 1_000_000_000;
        self.declare(Body::CommandEnd(CommandEnd { exit_code, signal, unix_ns }))
    }

    pub fn declare(&mut self, body: Body) -> &mut Self {
        let note = Note { time_ns: self.now_ns, ..Note::bare(body) };
        self.writer.as_mut().unwrap().note(&note).unwrap();
        self
    }

    /// Ends the file, and returns the recording's folder.
    pub fn close(&mut self) -> &Path {
        if let Some(writer) = self.writer.take() {
            // Of a running process, readers take only as much as the header says is there.
            let file = writer.finish().unwrap();
            let length = file.metadata().unwrap().len().to_le_bytes();
            file.write_all_at(&length, offset_of!(FileHeader, length) as u64).unwrap();
        }
        self.folder.path()
    }

    pub fn ask(&mut self, words: &str) -> Answer {
        ask(words, self.close())
    }

    fn write_launch(&mut self, shape: &Shape, args: Option<&[u8]>, graph: Option<GraphPlace>) {
        let launch = Launch {
            tid: self.tid,
            time_ns: self.now_ns,
            host_ns: self.status.map(|_| self.host_ns),
            status: self.status,
            stream: self.stream,
            device: Some(self.device),
            captured: self.captured,
            stack: self.stack.as_ref(),
            op: self.op.as_ref(),
            args,
            graph,
            ..Launch::new(self.next_id, "cuLaunchKernel", shape)
        };
        self.writer.as_mut().unwrap().launch(&launch).unwrap();
        self.next_id += 1;
    }
}
