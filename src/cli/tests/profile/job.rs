//! A simulated process that writes its own recording: a host clock, and streams that run in order.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;
use std::sync::Arc;

use cudatrace_trace::event::*;
use cudatrace_trace::format::EXTENSION;
use cudatrace_trace::write::Writer;

/// How long a launch call takes, and how long after it began an idle GPU starts the kernel.
pub const CALL_NS: u64 = 3_000;
pub const LATENCY_NS: u64 = 5_000;
/// The one kernel with a known layout: `saxpy(int, float, float*, float*)`.
pub const SAXPY: &str = "_Z5saxpyifPfS_";

/// The public fields apply to the launches that follow.
pub struct Job {
    pub now_ns: u64,
    pub tid: u32,
    pub stream: u32,
    pub device: u32,
    pub module: u32,
    pub grid: u32,
    /// The first argument of `SAXPY`; its pointers follow from it.
    pub n: u32,
    pub timing: Option<TimeSource>,
    pub status: Option<i32>,
    pub capturing: bool,
    pub stack: Option<Arc<Stack>>,
    pub op: Option<Arc<Operator>>,
    pub exits: bool,
    /// How long a graph launch takes, in which the GPU starts none of its kernels.
    pub graph_call_ns: u64,
    writer: Writer<BufWriter<File>>,
    next_id: LaunchId,
    replays: u64,
    ranges: u64,
    kernels: HashMap<(String, u32), Arc<Kernel>>,
    free_ns: HashMap<u32, u64>,
}

impl Job {
    pub fn new(folder: &Path, rank: Option<u32>) -> Self {
        let nth = rank.unwrap_or(0);
        // Ranks on different hosts can have one pid.
        let process = Process {
            key: format!("node{nth}-100"),
            pid: 100,
            host: format!("node{nth}"),
            argv: vec!["/usr/bin/python".into(), "train.py".into()],
            rank,
            start_unix_ns: 1_700_000_000_000_000_000 + u64::from(nth) * 1_000_000,
            ..Process::default()
        };
        fs::create_dir_all(folder).unwrap();
        let file = File::create_new(folder.join(format!("{}.{EXTENSION}", process.key))).unwrap();
        Self {
            now_ns: 1_000_000,
            tid: 100,
            stream: 1,
            device: 0,
            module: 1,
            grid: 4,
            n: 1024,
            timing: Some(TimeSource::Cupti),
            status: Some(0),
            capturing: false,
            stack: None,
            op: None,
            exits: true,
            graph_call_ns: CALL_NS,
            writer: Writer::new(BufWriter::new(file), &process).unwrap(),
            next_id: 1,
            replays: 0,
            ranges: 0,
            kernels: HashMap::new(),
            free_ns: HashMap::new(),
        }
    }

    pub fn launch(&mut self, symbol: &str, gpu_ns: u64) {
        self.kernel(symbol, gpu_ns, None);
        self.now_ns += CALL_NS;
    }

    /// Launches each of the kernels named in `symbols`.
    pub fn launch_all(&mut self, symbols: &str, gpu_ns: u64) {
        symbols.split(' ').for_each(|symbol| self.launch(symbol, gpu_ns));
    }

    pub fn replay(&mut self, symbols: &str, gpu_ns: u64) {
        self.replays += 1;
        let launch = GraphLaunch {
            id: self.next_id,
            graph: 1,
            replay: self.replays,
            kernels: symbols.split(' ').count() as u32,
            stream: self.stream,
            device: Some(self.device),
        };
        self.note(Body::GraphLaunch(launch), Some(("cuGraphLaunch", self.graph_call_ns)));
        let free_ns = self.free_ns.entry(self.stream).or_default();
        *free_ns = (self.now_ns + self.graph_call_ns).max(*free_ns);
        self.next_id += 1;
        for (node, symbol) in (1..).zip(symbols.split(' ')) {
            let (id, replay) = (launch.graph, launch.replay);
            self.kernel(symbol, gpu_ns, Some(GraphPlace { id, node, replay }));
        }
        self.now_ns += self.graph_call_ns;
    }

    /// Keeps the stream from running anything for a while, as a copy does.
    pub fn block_stream(&mut self, ns: u64) {
        let free_ns = self.free_ns.entry(self.stream).or_default();
        *free_ns = self.now_ns.max(*free_ns) + ns;
    }

    pub fn call(&mut self, api: &str, body: Body, host_ns: u64) {
        self.note(body, Some((api, host_ns)));
        self.now_ns += host_ns;
    }

    pub fn synchronize(&mut self) {
        let done_ns = self.free_ns.values().copied().max().unwrap_or(0);
        let wait_ns = done_ns.saturating_sub(self.now_ns);
        self.call("cuCtxSynchronize", Body::Sync(Wait::default()), wait_ns);
    }

    pub fn range(&mut self, name: &str, work: impl FnOnce(&mut Self)) {
        self.ranges += 1;
        let range = self.ranges;
        let edge = |edge| Body::Range(Range { range, name: name.into(), edge, thread: true });
        self.note(edge(Edge::Start), None);
        self.now_ns += 100;
        work(self);
        self.now_ns += 100;
        self.note(edge(Edge::End), None);
    }

    pub fn note(&mut self, body: Body, call: Option<(&str, u64)>) {
        let note = Note {
            body,
            tid: self.tid,
            time_ns: self.now_ns,
            next_id: self.next_id,
            call: call.map(|(api, host_ns)| Call { api: api.into(), status: self.status, host_ns: Some(host_ns) }),
            stack: call.and(self.stack.clone()),
            op: call.and(self.op.clone()),
        };
        self.writer.note(&note).unwrap();
    }

    pub fn finish(mut self) {
        if self.exits {
            self.note(Body::End, None);
        }
        self.writer.finish().unwrap();
    }

    fn kernel(&mut self, symbol: &str, gpu_ns: u64, graph: Option<GraphPlace>) {
        let describe = || {
            let params = [(0, 4), (4, 4), (8, 8), (16, 8)].map(|(offset, size)| Param { offset, size });
            let facts = KernelFacts {
                symbol: Some(symbol.into()),
                module: Some(self.module),
                layout: (symbol == SAXPY).then(|| Layout { from: ArgsFrom::Cubin, params: params.into() }),
                ..KernelFacts::default()
            };
            Arc::new(Kernel::new(0, facts))
        };
        let shape = Shape {
            kernel: self.kernels.entry((symbol.into(), self.module)).or_insert_with(describe).clone(),
            grid: [self.grid, 1, 1],
            block: [256, 1, 1],
            shared_bytes: 0,
            cluster: None,
            cooperative: false,
        };
        let pointer = |nth: u64| (0x7f00_0000_0000 + nth * u64::from(self.n)).to_le_bytes();
        let args = [&self.n.to_le_bytes()[..], &2.5f32.to_le_bytes(), &pointer(4), &pointer(8)].concat();
        let mut gpu = None;
        if self.status == Some(0) && !self.capturing {
            let free_ns = self.free_ns.entry(self.stream).or_default();
            let start_ns = (self.now_ns + LATENCY_NS).max(*free_ns);
            *free_ns = start_ns + gpu_ns;
            gpu = self.timing.map(|source| GpuSpan { start_ns, end_ns: *free_ns, source });
        }
        let launch = Launch {
            tid: self.tid,
            time_ns: self.now_ns,
            host_ns: graph.is_none().then_some(CALL_NS),
            status: self.status,
            stream: self.stream,
            device: Some(self.device),
            captured: self.capturing,
            args: (symbol == SAXPY).then_some(&args),
            graph,
            gpu,
            stack: self.stack.as_ref(),
            op: self.op.as_ref(),
            ..Launch::new(self.next_id, "cuLaunchKernel", &shape)
        };
        self.writer.launch(&launch).unwrap();
        self.next_id += 1;
    }
}

/// The same numbers in every run.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 32) % limit
    }
}
