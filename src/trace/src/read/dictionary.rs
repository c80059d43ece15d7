//! A process's dictionary, in memory.

use std::collections::HashMap;
use std::sync::Arc;

use crate::event::{
    Body, CapturedCollective, GraphNode, Kernel, KernelFacts, MAX_ARGUMENT_BYTES, Note, Operator, Shape, Stack,
};
use crate::format::record::{Config, config};
use crate::format::{Entry, NodeEntry};

#[derive(Clone, Debug)]
pub(crate) struct Dictionary {
    apis: Vec<Option<Arc<str>>>,
    kernels: HashMap<u32, Arc<Kernel>>,
    pub graphs: HashMap<u32, Arc<[GraphNode]>>,
    pub collectives: HashMap<u32, Arc<[CapturedCollective]>>,
    stacks: HashMap<u32, Arc<Stack>>,
    operators: HashMap<u32, Arc<Operator>>,
    pub notes: Vec<Note>,
    /// The process had `--keep`, so its chunks are overwritten in place.
    pub is_ring: bool,
    /// These stand in for entries lost to damage.
    unknown_api: Arc<str>,
    unknown_kernel: Arc<Kernel>,
    kernel_count: usize,
}

impl Default for Dictionary {
    fn default() -> Self {
        Self {
            apis: Vec::new(),
            kernels: HashMap::new(),
            graphs: HashMap::new(),
            collectives: HashMap::new(),
            stacks: HashMap::new(),
            operators: HashMap::new(),
            notes: Vec::new(),
            is_ring: false,
            unknown_api: "unknown".into(),
            unknown_kernel: Arc::new(Kernel::new(0, KernelFacts::default())),
            kernel_count: 1,
        }
    }
}

impl Dictionary {
    /// Adds the entries of one block.
    pub fn add(&mut self, json: &[u8]) -> Result<(), serde_json::Error> {
        serde_json::Deserializer::from_slice(json)
            .into_iter()
            .try_for_each(|entry| entry.map(|entry| self.insert(entry)))
    }

    fn insert(&mut self, entry: Entry) {
        match entry {
            Entry::Process(process) => self.is_ring = process.modes.keep.is_some(),
            Entry::Apis { first, names } => {
                for (id, name) in (first..=u16::MAX).map(usize::from).zip(names) {
                    self.apis.resize(self.apis.len().max(id + 1), None);
                    self.apis[id] = Some(name.into());
                }
            }
            Entry::Kernel { id, mut facts } => {
                facts.layout.take_if(|layout| layout.packed_len() > MAX_ARGUMENT_BYTES);
                self.kernels.insert(id, Arc::new(Kernel::new(self.kernel_count, facts)));
                self.kernel_count += 1;
            }
            Entry::Graph(graph) => {
                let nodes = graph.nodes.into_iter().map(|node| self.node(node)).collect();
                self.graphs.insert(graph.id, nodes);
            }
            Entry::Collectives(list) => {
                let resolve = |call: CapturedCollective| CapturedCollective {
                    stack: self.stack(call.stack.as_ref().map(|stack| stack.id)).cloned(),
                    op: self.operator(call.op.as_ref().map(|op| op.id)).cloned(),
                    ..call
                };
                let calls = list.calls.into_iter().map(resolve).collect();
                self.collectives.insert(list.id, calls);
            }
            Entry::Stack(stack) => drop(self.stacks.insert(stack.id, Arc::new(stack))),
            Entry::Operator(operator) => {
                let operator = operator.resolved(|id| self.operator(Some(id)).cloned());
                self.operators.insert(operator.id, Arc::new(operator));
            }
            Entry::Note { note } if note.body != Body::Unknown => self.notes.push(self.resolved(note)),
            Entry::Note { .. } | Entry::Unknown => {}
        }
    }

    fn node(&self, node: NodeEntry) -> GraphNode {
        let NodeEntry {
            kernel,
            grid,
            block,
            shared_bytes,
            cluster,
            cooperative,
            args,
            enabled,
            hidden,
            device,
            stack,
            op,
        } = node;
        let shape = Shape { kernel: self.kernel(kernel), grid, block, shared_bytes, cluster, cooperative };
        let args = args.and_then(|hex| hex_simd::decode_to_vec(hex).ok()).map(Vec::into_boxed_slice);
        GraphNode {
            shape,
            args,
            enabled,
            hidden,
            device,
            stack: self.stack(stack).cloned(),
            op: self.operator(op).cloned(),
        }
    }

    #[inline]
    pub fn stack(&self, id: Option<u32>) -> Option<&Arc<Stack>> {
        self.stacks.get(&id?)
    }

    #[inline]
    pub fn operator(&self, id: Option<u32>) -> Option<&Arc<Operator>> {
        self.operators.get(&id?)
    }

    /// A note as read from JSON, with the stack and the operator that its numbers stand for.
    pub fn resolved(&self, note: Note) -> Note {
        let stack = self.stack(note.stack.as_ref().map(|stack| stack.id)).cloned();
        Note { stack, op: self.operator(note.op.as_ref().map(|op| op.id)).cloned(), ..note }
    }

    pub fn api(&self, id: u16) -> &Arc<str> {
        self.apis.get(usize::from(id)).and_then(Option::as_ref).unwrap_or(&self.unknown_api)
    }

    fn kernel(&self, id: u32) -> Arc<Kernel> {
        self.kernels.get(&id).unwrap_or(&self.unknown_kernel).clone()
    }

    pub fn shape(&self, stored: &Config) -> Shape {
        Shape {
            kernel: self.kernel(stored.kernel),
            grid: stored.grid,
            block: stored.block,
            shared_bytes: stored.shared_bytes.get(),
            cluster: stored.has(config::CLUSTER).then_some(stored.cluster),
            cooperative: stored.has(config::COOPERATIVE),
        }
    }
}
