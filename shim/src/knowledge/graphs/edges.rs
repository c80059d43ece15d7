//! A graph's edges: the order in which its nodes are listed, and which kernels must finish before which.

use std::ptr::null_mut;

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::{GraphEdgeData, edge_type};

use crate::knowledge::driver::Driver;
use crate::sys::{Map, Set};

/// A node that joins more kernels than this is known to follow only so many, which proves less and nothing false.
const MOST_PREDECESSORS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Edge {
    from: usize,
    /// False where the node may start while the other still runs, as under programmatic launch.
    is_full: bool,
}

pub struct Topology {
    /// Each node after its dependencies, by a walk back from the nodes that nothing depends on.
    ///
    /// A whole-graph update pairs two graphs' nodes by that same walk, so places in this order pair
    /// them as the driver does.
    pub order: Vec<usize>,
    edges: Map<usize, Vec<Edge>>,
    /// The nodes that nothing depends on.
    leaves: Vec<usize>,
}

impl Topology {
    pub fn read(driver: &Driver, graph: usize) -> Option<Self> {
        let all = listed(|nodes, count| driver.call.graph_nodes(graph, nodes, count))?;
        Some(Self::new(&all, all.iter().map(|&node| (node, edges_into(driver, node))).collect()))
    }

    fn new(all: &[usize], edges: Map<usize, Vec<Edge>>) -> Self {
        let depended_on: Set<usize> = edges.values().flatten().map(|edge| edge.from).collect();
        let leaves: Vec<usize> = all.iter().copied().filter(|node| !depended_on.contains(node)).collect();
        let (mut order, mut visited) = (Vec::with_capacity(all.len()), Set::default());
        // Each entry is a node, and whether its dependencies have been dealt with.
        let mut stack: Vec<_> = leaves.iter().rev().map(|&node| (node, false)).collect();
        while let Some((node, is_ready)) = stack.pop() {
            if is_ready {
                order.push(node);
            } else if let Some(edges) = edges.get(&node).filter(|_| visited.insert(node)) {
                stack.push((node, true));
                stack.extend(edges.iter().rev().map(|edge| (edge.from, false)));
            }
        }
        Self { order, edges, leaves }
    }

    pub fn dependencies(&self, node: usize) -> impl Iterator<Item = usize> {
        self.edges.get(&node).into_iter().flatten().map(|edge| edge.from)
    }

    /// Gives `visit` each node in order, with the nearest kernels that must finish before it starts. `visit`
    /// returns those that have finished once the node has. `before` and the result are the same for the graph.
    pub fn follow(&self, before: &[u32], mut visit: impl FnMut(usize, &[u32]) -> Vec<u32>) -> Vec<u32> {
        // For each node, the kernels that have finished at its start and at its end.
        let mut finished: Map<usize, (Vec<u32>, Vec<u32>)> = Map::default();
        for &node in &self.order {
            let behind =
                |edge: &Edge| finished.get(&edge.from).map(|(start, end)| if edge.is_full { end } else { start });
            let edges = &self.edges[&node];
            let at_start = if edges.is_empty() { before.to_vec() } else { union(edges.iter().filter_map(behind)) };
            let at_end = visit(node, &at_start);
            finished.insert(node, (at_start, at_end));
        }
        if self.leaves.is_empty() { before.to_vec() } else { union(self.leaves.iter().map(|leaf| &finished[leaf].1)) }
    }
}

fn union<'a>(sets: impl Iterator<Item = &'a Vec<u32>>) -> Vec<u32> {
    let mut all: Vec<u32> = sets.flatten().copied().collect();
    all.sort_unstable();
    all.dedup();
    all.split_off(all.len().saturating_sub(MOST_PREDECESSORS))
}

fn edges_into(driver: &Driver, node: usize) -> Vec<Edge> {
    let mut data = Vec::new();
    // The older call refuses edges that carry data.
    let with_data = listed(|nodes, count| {
        data.resize(*count, GraphEdgeData::default());
        driver.call.node_edges(node, nodes, if nodes.is_null() { null_mut() } else { data.as_mut_ptr() }, count)
    });
    let nodes = with_data.or_else(|| listed(|nodes, count| driver.call.node_dependencies(node, nodes, count)));
    let is_full = |at: usize| data.get(at).is_none_or(|edge| edge.kind == edge_type::DEFAULT && edge.from_port == 0);
    nodes.unwrap_or_default().into_iter().enumerate().map(|(at, from)| Edge { from, is_full: is_full(at) }).collect()
}

/// Asks for a list's length, and then for the list.
fn listed(mut query: impl FnMut(*mut usize, &mut usize) -> Result<(), i32>) -> Option<Vec<usize>> {
    let mut count = ask(|count| query(null_mut(), count))?;
    let mut items = vec![0; count];
    if count > 0 {
        query(items.as_mut_ptr(), &mut count).ok()?;
    }
    items.truncate(count);
    Some(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A negative dependency is one that need not have finished.
    fn topology(graph: &[(usize, &[isize])]) -> Topology {
        let edges = |from: &[isize]| from.iter().map(|it| Edge { from: it.unsigned_abs(), is_full: *it > 0 }).collect();
        let all: Vec<usize> = graph.iter().map(|&(node, _)| node).collect();
        Topology::new(&all, graph.iter().map(|&(node, from)| (node, edges(from))).collect())
    }

    /// What must finish before each kernel, and before the graph's end. Nodes from 100 up are not kernels.
    fn finished_before(graph: &[(usize, &[isize])]) -> Vec<Vec<u32>> {
        let mut found = Vec::new();
        let at_end = topology(graph).follow(&[99], |node, before| {
            if node >= 100 {
                return before.to_vec();
            }
            found.push(before.to_vec());
            vec![node as u32]
        });
        [found, vec![at_end]].concat()
    }

    #[test]
    fn a_diamonds_branches_come_in_the_order_of_its_edges_however_its_nodes_are_listed() {
        assert_eq!(topology(&[(1, &[]), (2, &[1]), (3, &[1]), (4, &[3, 2])]).order, [1, 3, 2, 4]);
        assert_eq!(topology(&[(4, &[3, 2]), (3, &[1]), (2, &[1]), (1, &[])]).order, [1, 3, 2, 4]);
    }

    #[test]
    fn a_long_chain_takes_no_stack() {
        let all: Vec<usize> = (1..=100_000).collect();
        let chain = all.iter().map(|&node| (node, vec![Edge { from: node - 1, is_full: true }])).collect();
        assert_eq!(Topology::new(&all, chain).order, all);
    }

    #[test]
    fn order_passes_through_nodes_that_are_not_kernels() {
        let graph: [(usize, &[isize]); 5] = [(1, &[]), (2, &[]), (100, &[1, 2]), (3, &[100]), (4, &[1])];
        assert_eq!(finished_before(&graph), [vec![99], vec![99], vec![1, 2], vec![1], vec![3, 4]]);
    }

    #[test]
    fn a_kernel_that_may_start_early_follows_only_what_its_predecessor_did() {
        assert_eq!(finished_before(&[(1, &[]), (2, &[1]), (3, &[-2])])[..3], [vec![99], vec![1], vec![1]]);
    }
}
