//! Which captured launch made each node of a graph.

use std::sync::Mutex;

use cudatrace_trace::event::{LaunchId, Shape};

use crate::output::Annotations;
use crate::sys::{self, Map};

/// No hook says when a node is gone, so past this many the older half is forgotten.
const MOST_NODES: usize = 1 << 16;

#[derive(Clone)]
pub struct CapturedLaunch {
    pub id: LaunchId,
    pub annotations: Annotations,
    shape: Shape,
}

#[derive(Default)]
pub struct Captures(Mutex<Map<usize, CapturedLaunch>>);

impl Captures {
    pub fn add(&self, node: usize, id: LaunchId, shape: &Shape, annotations: Annotations) {
        let mut nodes = sys::lock(&self.0);
        if nodes.len() == MOST_NODES {
            let mut ids: Vec<LaunchId> = nodes.values().map(|launch| launch.id).collect();
            let median = *ids.select_nth_unstable(MOST_NODES / 2).1;
            nodes.retain(|_, launch| launch.id >= median);
        }
        nodes.insert(node, CapturedLaunch { id, annotations, shape: shape.clone() });
    }

    /// A node that was built by hand can have the handle of one that is gone, so the shapes must agree.
    pub fn of(&self, node: usize, shape: &Shape) -> Option<CapturedLaunch> {
        let outline = |shape: &Shape| (shape.kernel.facts.symbol.clone(), shape.grid, shape.block);
        sys::lock(&self.0).get(&node).filter(|launch| outline(&launch.shape) == outline(shape)).cloned()
    }
}
