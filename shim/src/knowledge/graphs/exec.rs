//! An executable graph's kernel nodes, as they stand.

use std::ops::Range;
use std::sync::Arc;

use cudatrace_trace::event::{GraphNode, NodeEdges};

use super::node::{Contents, Node};
use crate::knowledge::nccl::GraphCalls;
use crate::output::{Lease, StoredChanges};
use crate::sys::Map;

pub struct Exec {
    pub id: u32,
    /// Shared with replays that are still being logged or timed.
    pub nodes: Arc<Vec<Node>>,
    /// Where each kernel node, and each child node's kernels, are in `nodes`.
    places: Map<usize, Range<usize>>,
    /// Until the first replay, which declares them.
    pub edges: Vec<NodeEdges>,
    pub unseen: Option<&'static str>,
    /// It goes into the dictionary at its first replay.
    pub replays: u64,
    /// On its nodes and its edges there.
    pub leases: [Lease; 2],
    pub version: u64,
    pub enabled_count: u32,
    pub changed_count: u32,
    pub stored: StoredChanges,
    pub collectives: GraphCalls,
}

impl Exec {
    pub fn new(id: u32, contents: Contents) -> Self {
        let kernels = contents.nodes.iter().enumerate().map(|(at, node)| (node.handle, at..at + 1));
        let mut collectives = GraphCalls::default();
        collectives.set_captures(0, contents.edges.iter().map(|edges| edges.capture));
        Self {
            id,
            collectives,
            places: kernels.chain(contents.children).collect(),
            enabled_count: contents.nodes.len() as u32,
            nodes: Arc::new(contents.nodes),
            edges: contents.edges,
            unseen: contents.unseen,
            replays: 0,
            leases: Default::default(),
            version: 0,
            changed_count: 0,
            stored: StoredChanges::default(),
        }
    }

    /// A node's attributes are not among its parameters, and stay.
    pub fn set_kernel(&mut self, handle: usize, mut new: Node) {
        match self.places.get(&handle).filter(|place| place.len() == 1).map(|place| place.start) {
            Some(at) => {
                let old = &self.nodes[at].record.node.shape;
                (new.record.node.shape.cluster, new.record.node.shape.cooperative) = (old.cluster, old.cooperative);
                self.set(at, new);
            }
            None => self.unseen = Some(UNFOLLOWED),
        }
    }

    /// Takes the kernels of a child node, or with `None` of the whole graph, from another graph.
    pub fn replace(&mut self, child: Option<usize>, contents: Contents) {
        let place = child.map_or(Some(0..self.nodes.len()), |child| self.places.get(&child).cloned());
        match place.filter(|place| place.len() == contents.nodes.len()) {
            Some(place) => {
                self.collectives.set_captures(place.start, contents.edges.iter().map(|edges| edges.capture));
                place.zip(contents.nodes).for_each(|(at, new)| self.set(at, new));
            }
            None => self.unseen = Some(UNFOLLOWED),
        }
    }

    /// Copy and memset nodes can be disabled too, and are not among ours.
    pub fn set_enabled(&mut self, handle: usize, enabled: bool) -> Option<()> {
        let at = self.places.get(&handle).filter(|place| place.len() == 1)?.start;
        if self.nodes[at].record.node.enabled != enabled {
            self.enabled_count = if enabled { self.enabled_count + 1 } else { self.enabled_count - 1 };
            self.change(at).record.node.enabled = enabled;
            self.collectives.notice_change();
        }
        Some(())
    }

    /// No update enables a disabled node, or moves one to another device.
    fn set(&mut self, at: usize, new: Node) {
        let outline = |node: &Node| {
            let shape = &node.record.node.shape;
            (node.kernel.id, shape.grid, shape.block, shape.shared_bytes, shape.cluster, shape.cooperative)
        };
        if outline(&self.nodes[at]) != outline(&new) || self.nodes[at].record.node.args != new.record.node.args {
            let old = self.change(at);
            let GraphNode { enabled, device, ref stack, ref op, .. } = old.record.node;
            old.record.node = GraphNode { enabled, device, stack: stack.clone(), op: op.clone(), ..new.record.node };
            (old.record.kernel, old.kernel, old.capture) = (new.record.kernel, new.kernel, new.capture);
        }
    }

    /// Where a child node's kernels begin among `nodes`.
    pub fn first_kernel_of(&self, child: usize) -> Option<usize> {
        self.places.get(&child).map(|place| place.start)
    }

    fn change(&mut self, at: usize) -> &mut Node {
        let node = &mut Arc::make_mut(&mut self.nodes)[at];
        if self.replays > 0 {
            self.version += 1;
            self.changed_count += u32::from(node.record.changed_at == 0);
            node.record.changed_at = self.version;
        }
        node
    }
}

const UNFOLLOWED: &str =
    "was updated in a way that could not be followed, so its kernels may be shown as they were before";
