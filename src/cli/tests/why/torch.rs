//! What PyTorch does under `--ops`, for made-up processes; and real recordings with a fault planted in them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use cudatrace_trace::event::*;
use serde_json::Value;

use crate::answer::{Answer, ask, command};
use crate::cases::recording;
use crate::story::*;
use crate::support::json_lines;

/// Tensors that lie end to end in the allocation at [`X`], each of [`COUNT`] floats.
pub const A: u64 = X;
pub const B: u64 = X + MIB;
pub const C: u64 = X + 2 * MIB;
pub const COUNT: u64 = MIB / 4;
pub const MAIN: u32 = 1;
/// Also the stream that is captured.
pub const SIDE: u32 = 3;
const FLOAT: Dtype = Dtype(6);

/// A process with `--ops --stacks`, a default stream and a side stream.
pub fn torch() -> Story {
    let mut story = Story::of(|process, _| (process.modes.ops, process.modes.stacks) = (true, true));
    for (stream, kind) in [(MAIN, StreamKind::Legacy), (SIDE, StreamKind::NonBlocking)] {
        story.declare(Body::Stream(Stream { stream, device: Some(0), context: Some(1), kind }));
    }
    story
}

pub fn words(addresses: &[u64]) -> Vec<u8> {
    addresses.iter().flat_map(|it| it.to_le_bytes()).collect()
}

impl Story {
    /// The operator that the calls which follow are made in, with this many inputs of [`COUNT`] floats.
    pub fn inside(&mut self, name: &str, inputs: usize) -> &mut Self {
        let id = BuildHasherDefault::<DefaultHasher>::default().hash_one((name, inputs)) as u16;
        let inputs = vec![Some(TensorType { dtype: FLOAT, shape: vec![COUNT] }); inputs];
        self.op = Some(Arc::new(Operator { id: u32::from(id) + 1, name: name.into(), inputs, ..Operator::default() }));
        self
    }

    pub fn outside(&mut self) -> &mut Self {
        self.op = None;
        self
    }

    pub fn tensor(&mut self, address: u64) -> &mut Self {
        self.tensor_of(address, MIB)
    }

    /// At address 0 it is refused.
    pub fn tensor_of(&mut self, address: u64, bytes: u64) -> &mut Self {
        let (memory, device, dtype, shape) = (Memory::Tensor, Some(self.device), Some(FLOAT), Some(vec![bytes / 4]));
        self.note(None, Body::Alloc(Alloc { address, bytes, memory, device, dtype, shape, ..Alloc::default() }))
    }

    pub fn release(&mut self, address: u64) -> &mut Self {
        self.note(None, Body::Free(Free { address, bytes: Some(MIB), stream: None, tensor: true }))
    }

    /// PyTorch's elementwise kernel, which writes `count` floats at `to` from those at `from`.
    pub fn map(&mut self, to: u64, from: u64, count: u64) -> &mut Self {
        const SYMBOL: &str = "_ZN2at6native29vectorized_elementwise_kernelEiSt5arrayIPcLm2EE";
        let args = [(count as u32).to_le_bytes().to_vec(), words(&[to, from])].concat();
        self.inside("aten::neg", 1).launch(&shape(SYMBOL, &[4, 16]), Some(&args)).outside()
    }

    /// A library's kernel, which takes a struct of four words.
    pub fn gemm(&mut self, addresses: [u64; 4]) -> &mut Self {
        self.launch(&shape("gemm", &[32]), Some(&words(&addresses)))
    }

    /// `None` is the host's pageable memory.
    pub fn copy(&mut self, to: Option<u64>, from: Option<u64>, bytes: u64) -> &mut Self {
        let direction = match (to, from) {
            (None, _) => Direction::DeviceToHost,
            (_, None) => Direction::HostToDevice,
            _ => Direction::DeviceToDevice,
        };
        let (to, from, stream) = (to.or(Some(WILD)), from.or(Some(WILD)), self.stream);
        self.call("cuMemcpyAsync", Body::Copy(Transfer { direction, bytes, from, to, stream, ..Transfer::default() }))
    }

    /// Captures graph 1, whose one kernel is the last launch that `body` makes.
    pub fn graph(&mut self, body: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.on(SIDE).edge(Edge::Start).captured = true;
        body(self).captured = false;
        let nodes = vec![NodeEdges { after: Vec::new(), capture: Some(self.next_id - 1) }];
        self.edge(Edge::End).on(MAIN).declare(Body::Graph(Graph { graph: 1, nodes }))
    }
}

/// Asks about a real recording whose JSON lines have been edited.
pub fn ask_edited(words: &str, name: &str, edit: impl FnOnce(&mut Vec<Value>)) -> Answer {
    let mut lines = json_lines(&command("show --json", &recording(name)).stdout);
    edit(&mut lines);
    let log = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&log, String::from_iter(lines.iter().map(|line| format!("{line}\n")))).unwrap();
    ask(words, log.path())
}
