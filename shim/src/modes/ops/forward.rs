//! Which operator, at which line, made each node of the backward pass.

use std::sync::Arc;

use cudatrace_trace::event::PythonFrame;
use rustc_hash::FxHashMap;

use super::key;
use crate::knowledge::python::{self, MAX_FRAMES};
use crate::knowledge::torch::NodeId;

/// Nothing says when a node is gone, so a later one takes its slot.
const SLOTS: u64 = 1 << 17;
/// What a thread may cache before it starts again.
const MAX_CACHED_BYTES: usize = 32 << 20;

pub struct Forward {
    pub name: Box<[u8]>,
    /// Under `--stacks`.
    pub frames: Option<Arc<[PythonFrame]>>,
}

/// One for the process, since the backward pass runs on threads of its own.
#[derive(Default)]
pub struct Nodes(Vec<Option<(NodeId, Arc<Forward>)>>);

impl Nodes {
    pub fn set(&mut self, node: NodeId, forward: &Arc<Forward>) {
        self.0.resize(SLOTS as usize, None);
        self.0[slot(node)] = Some((node, Arc::clone(forward)));
    }

    pub fn get(&self, node: NodeId) -> Option<Arc<Forward>> {
        self.0.get(slot(node))?.as_ref().filter(|(id, _)| *id == node).map(|(_, forward)| Arc::clone(forward))
    }
}

/// One thread's nodes follow one another, and the golden ratio keeps the threads apart.
fn slot(node: NodeId) -> usize {
    ((node.thread.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 47).wrapping_add(node.sequence) % SLOTS) as usize
}

/// The distinct operators and lines at which one thread has made nodes.
#[derive(Default)]
pub struct Forwards {
    python: Option<python::Reader>,
    key: Vec<u64>,
    known: FxHashMap<Box<[u64]>, Arc<Forward>>,
    bytes: usize,
}

impl Forwards {
    /// For an operator of the calling thread that is ending.
    pub fn get(&mut self, name: &[u8], with_frames: bool) -> &Arc<Forward> {
        if self.bytes + self.python.as_ref().map_or(0, python::Reader::bytes) > MAX_CACHED_BYTES {
            *self = Self::default();
        }
        self.key.clear();
        key::push_names(&mut self.key, name, &[]);
        let start = self.key.len();
        if with_frames {
            // A thread that runs no Python adds no words.
            let _ = self.python.get_or_insert_with(python::Reader::with_interpreter).walk(&mut self.key, MAX_FRAMES);
        }
        if !self.known.contains_key(self.key.as_slice()) {
            let frames = self.python.as_ref().map(|python| python.describe(&self.key[start..])).unwrap_or_default();
            self.bytes += frames.iter().map(|it| size_of_val(it) + it.file.len()).sum::<usize>() + 8 * self.key.len();
            let forward = Forward { name: name.into(), frames: (!frames.is_empty()).then(|| frames.into()) };
            self.known.insert(self.key.as_slice().into(), Arc::new(forward));
        }
        &self.known[self.key.as_slice()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_never_gets_the_operator_of_another() {
        let (mut nodes, node) = (Nodes::default(), NodeId { thread: 1, sequence: 7 });
        let later = NodeId { sequence: 7 + SLOTS, ..node };
        assert!(nodes.get(node).is_none());
        nodes.set(node, Forwards::default().get(b"aten::mm", false));
        assert_eq!(&*nodes.get(node).unwrap().name, b"aten::mm");
        assert!(nodes.get(NodeId { thread: 2, ..node }).is_none() && nodes.get(later).is_none());
        nodes.set(later, Forwards::default().get(b"aten::add", false));
        assert!(nodes.get(node).is_none());
    }
}
