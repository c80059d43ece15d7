//! The blocks that PyTorch's caching allocator hands out of its allocations.
//!
//! It reports a free when the program asks for one, and never a stream. So a free says who owns a block, and
//! nothing of when the GPU is done with it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use cudatrace_trace::event::{Alloc, Edge, LaunchId, Note, Operator, Stack, StreamCapture};
use rangemap::RangeMap;

use super::memory::{AddressSpace, Allocation, Change};

/// Past this many captured launches, the tensors of the oldest are forgotten.
const MOST_CAPTURED: usize = 1 << 18;
/// Only a damaged trace has more captures open at once.
const MOST_OPEN_CAPTURES: usize = 64;

#[derive(Debug)]
pub struct Tensor {
    /// Its number counts tensors only.
    pub block: Arc<Allocation>,
    /// The allocation in which it begins.
    segment: Option<Arc<Allocation>>,
    is_copied_to: AtomicBool,
    end: OnceLock<TensorEnd>,
}

/// Where the program let go of a tensor.
#[derive(Debug)]
pub struct TensorEnd {
    /// The last launch before it; 0 if there was none.
    pub after_id: LaunchId,
    pub stack: Option<Arc<Stack>>,
    pub op: Option<Arc<Operator>>,
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.block == other.block
    }
}

impl Eq for Tensor {}

impl Tensor {
    /// `None` as long as it lives.
    pub fn end(&self) -> Option<&TensorEnd> {
        self.end.get()
    }

    pub fn elements(&self) -> Option<u64> {
        Some(elements(self.block.facts.shape.as_ref()?))
    }

    /// Its elements, without the rest of the block that they were rounded up to.
    pub fn data(&self) -> Range<u64> {
        let facts = &self.block.facts;
        let exact = || Some(self.elements()?.saturating_mul(facts.dtype?.element_bytes()?));
        let bytes = exact().filter(|bytes| (1..facts.bytes).contains(bytes)).unwrap_or(facts.bytes);
        facts.address..facts.address.saturating_add(bytes)
    }

    /// Whether nothing can have put data in it before the launch `id`.
    pub fn is_new_to(&self, id: LaunchId) -> bool {
        self.block.after_id.saturating_add(1) == id && !self.is_copied_to.load(Relaxed)
    }

    /// A graph's private pool keeps its blocks for the graph, freed or not.
    fn is_in_a_graph_s_pool(&self) -> bool {
        self.segment.as_ref().is_some_and(|segment| segment.is_private.load(Relaxed))
    }
}

pub fn elements(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |product, size| product.saturating_mul(*size))
}

/// The tensor that an address stood for, when some work was given it.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorRef {
    pub tensor: Arc<Tensor>,
    /// It had been freed by then, and no graph's pool kept its memory.
    pub is_gone: bool,
}

impl TensorRef {
    pub fn now(tensor: &Arc<Tensor>) -> Self {
        Self { tensor: tensor.clone(), is_gone: tensor.end().is_some() && !tensor.is_in_a_graph_s_pool() }
    }
}

/// A freed tensor is remembered until its addresses are given out again, or for as long as a graph has them.
#[derive(Debug, Default)]
pub struct Tensors {
    blocks: RangeMap<u64, Arc<Tensor>>,
    count: u64,
    /// By captured launch, the tensors that were live at the addresses among its arguments.
    captured: BTreeMap<LaunchId, Vec<(u64, Arc<Tensor>)>>,
    /// The streams that are being captured, each with the id that was next when that began.
    captures: Vec<(u32, LaunchId)>,
    /// How many allocations there were at the first empty capture. `torch.compile` makes its pool with one.
    before_compiled_pool: Option<u64>,
}

impl Tensors {
    /// Takes a tensor that was granted.
    pub(super) fn allocate(&mut self, note: &Note, alloc: &Alloc, memory: &mut AddressSpace) {
        let range = alloc.address..alloc.address.saturating_add(alloc.bytes);
        if range.start == 0 || range.is_empty() {
            return;
        }
        // The free of one that it overlaps was lost.
        for (_, old) in self.blocks.overlapping(&range).filter(|(_, old)| old.end().is_none()) {
            end(old, &Note { stack: None, op: None, ..note.clone() }, memory);
        }
        let segment = memory.extent_at(range.start).map(|extent| extent.allocation.clone());
        if let Some(segment) = segment.as_ref().filter(|it| self.is_capturing() || self.is_compiled_pool(note, it)) {
            segment.is_private.store(true, Relaxed);
        }
        self.count += 1;
        let block = Arc::new(Allocation::new(self.count, note, alloc));
        memory.changes.push(Change { allocation: block.clone(), bytes: alloc.bytes, is_free: false });
        let tensor = Tensor { block, segment, is_copied_to: AtomicBool::new(false), end: OnceLock::new() };
        self.blocks.insert(range, Arc::new(tensor));
    }

    /// `torch.compile` puts a graph's inputs in its pool outside any capture. Only a stack can rule that out.
    fn is_compiled_pool(&self, note: &Note, segment: &Allocation) -> bool {
        let frames = note.stack.as_ref().map_or(&[][..], |stack| &stack.python);
        self.before_compiled_pool.is_some_and(|count| segment.number > count)
            && (frames.is_empty() || frames.iter().any(|frame| frame.file.ends_with("/cudagraph_trees.py")))
    }

    pub(super) fn free(&mut self, note: &Note, address: u64, memory: &mut AddressSpace) {
        if let Some(tensor) = self.blocks.get(&address).filter(|it| it.block.facts.address == address) {
            end(tensor, note, memory);
        }
    }

    /// Takes an allocation of CUDA's, which has nothing to do with the tensors that were once at its addresses.
    pub(super) fn forget_within(&mut self, alloc: &Alloc) {
        let range = alloc.address..alloc.address.saturating_add(alloc.bytes);
        if !range.is_empty() && self.blocks.overlapping(&range).all(|(_, tensor)| tensor.end().is_some()) {
            self.blocks.remove(range);
        }
    }

    pub(super) fn add_copy_to(&self, address: u64) {
        if let Some(tensor) = self.blocks.get(&address) {
            tensor.is_copied_to.store(true, Relaxed);
        }
    }

    pub(super) fn add_capture_edge(&mut self, note: &Note, capture: &StreamCapture, allocations: u64) {
        let first_id = self.captures.extract_if(.., |open| open.0 == capture.stream).last().map(|open| open.1);
        match capture.edge {
            Edge::Start if self.captures.len() < MOST_OPEN_CAPTURES => {
                self.captures.push((capture.stream, note.next_id));
            }
            Edge::End if first_id == Some(note.next_id) => drop(self.before_compiled_pool.get_or_insert(allocations)),
            Edge::Start | Edge::End => {}
        }
    }

    pub(super) fn add_captured(&mut self, id: LaunchId, tensors: Vec<(u64, Arc<Tensor>)>) {
        if self.captured.len() >= MOST_CAPTURED {
            self.captured.pop_first();
        }
        self.captured.insert(id, tensors);
    }

    /// Whether no tensor has come by, as without `--ops`, or under another allocator.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// How many have been made.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether any stream is being captured.
    fn is_capturing(&self) -> bool {
        !self.captures.is_empty()
    }

    /// The tensor that holds `address`, or that last did and is gone.
    pub fn at(&self, address: u64) -> Option<TensorRef> {
        let found = TensorRef::now(self.blocks.get(&address)?);
        (found.is_gone || found.tensor.end().is_none()).then_some(found)
    }

    pub fn live_at(&self, address: u64) -> Option<&Arc<Tensor>> {
        self.blocks.get(&address).filter(|tensor| tensor.end().is_none())
    }

    /// Whether it is known which tensors the captured launch `id` was given.
    pub fn knows_capture(&self, id: LaunchId) -> bool {
        self.captured.contains_key(&id)
    }

    /// The tensor that `address` stood for when the launch `id` was captured, whoever has that memory now.
    pub(super) fn at_capture(&self, id: LaunchId, address: u64) -> Option<TensorRef> {
        self.captured.get(&id)?.iter().find(|it| it.0 == address).map(|it| TensorRef::now(&it.1))
    }
}

fn end(tensor: &Tensor, note: &Note, memory: &mut AddressSpace) {
    let end = TensorEnd { after_id: note.next_id.saturating_sub(1), stack: note.stack.clone(), op: note.op.clone() };
    if tensor.end.set(end).is_ok() {
        let allocation = tensor.block.clone();
        memory.changes.push(Change { bytes: allocation.facts.bytes, allocation, is_free: true });
    }
}
