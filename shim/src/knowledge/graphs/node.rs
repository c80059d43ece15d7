//! A graph's kernel nodes.

use std::ops::Range;
use std::sync::Arc;

use cudatrace_trace::event::{Alloc, LaunchId, NodeEdges};

use crate::knowledge::kernels::ResolvedKernel;
use crate::output::NodeRecord;

#[derive(Clone, Debug)]
pub struct Node {
    /// In the graph that was instantiated. Updates go on naming it so.
    pub handle: usize,
    /// The number of its executable graph.
    pub graph: u32,
    /// The captured launch that gave it its arguments.
    pub capture: Option<LaunchId>,
    pub kernel: Arc<ResolvedKernel>,
    pub record: NodeRecord,
}

impl AsRef<NodeRecord> for Node {
    fn as_ref(&self) -> &NodeRecord {
        &self.record
    }
}

/// What was read of a graph.
#[derive(Default)]
pub struct Contents {
    /// In an order that they can run in, a child graph's kernels in its place.
    pub nodes: Vec<Node>,
    /// Each child node, and the kernels that are inside it.
    pub children: Vec<(usize, Range<usize>)>,
    /// One for each of `nodes`.
    pub edges: Vec<NodeEdges>,
    pub allocations: Vec<Alloc>,
    /// Why a replay may run kernels that are not among `nodes`.
    pub unseen: Option<&'static str>,
}

impl Contents {
    pub const UNREADABLE: &'static str = "could not be read from the driver, so some of its kernels are missing";
}
