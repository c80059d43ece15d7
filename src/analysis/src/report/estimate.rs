//! Under `--timing=sampled`: the GPU time that stands for each launch.
//!
//! An untimed launch is taken to last as long as the latest sample of the same node of its graph; or else of the same
//! kernel with the same dimensions; or else of the same kernel. Samples are taken at random, so the sum is unbiased.

use cudatrace_trace::event::Launch;
use foldhash::HashMap;

/// Of graphs that are remembered. Past that they start over, and their kernels' samples stand in.
const MOST_GRAPHS: usize = 4096;

#[derive(Clone, Copy, Debug, Default)]
struct OfKernel {
    latest_ns: Option<u64>,
    /// The launches before its first sample.
    waiting: u64,
}

#[derive(Debug, Default)]
pub(super) struct Estimator {
    graphs: HashMap<u32, Vec<Option<u64>>>,
    shapes: HashMap<u32, u64>,
    kernels: HashMap<u32, OfKernel>,
}

impl Estimator {
    /// Takes a launch that ran, with the numbers of its kernel and its shape. Returns the time to count for it, and how
    /// many launches that is for: a kernel's first sample also stands for the launches before it.
    pub fn add(&mut self, launch: &Launch<'_>, kernel: u32, shape: u32) -> (u64, u64) {
        let of_kernel = self.kernels.entry(kernel).or_default();
        let Some(ns) = launch.gpu.map(|span| span.duration_ns()) else {
            let of_node = launch.graph.and_then(|place| *self.graphs.get(&place.id)?.get(place.node as usize)?);
            let ns = of_node.or_else(|| self.shapes.get(&shape).copied()).or(of_kernel.latest_ns);
            of_kernel.waiting += u64::from(ns.is_none());
            return ns.map_or((0, 0), |ns| (ns, 1));
        };
        let launches = 1 + std::mem::replace(of_kernel, OfKernel { latest_ns: Some(ns), waiting: 0 }).waiting;
        self.shapes.insert(shape, ns);
        if let Some(place) = launch.graph {
            self.set_node(place.id, place.node as usize, ns);
        }
        (ns.saturating_mul(launches), launches)
    }

    fn set_node(&mut self, graph: u32, node: usize, ns: u64) {
        /// A log can claim any number for a node.
        const MOST_NODES: usize = 1 << 20;
        if self.graphs.len() >= MOST_GRAPHS && !self.graphs.contains_key(&graph) {
            self.graphs.clear();
        }
        if node < MOST_NODES {
            let nodes = self.graphs.entry(graph).or_default();
            nodes.resize(nodes.len().max(node + 1), None);
            nodes[node] = Some(ns);
        }
    }
}
