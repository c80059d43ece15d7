//! The order among the kernels of one replay of a graph.

use std::collections::BTreeSet;

use cudatrace_trace::event::{Graph, LaunchId, NodeEdges};

/// An executable graph's edges. Nodes are numbered as a launch's `graph.node` is.
#[derive(Debug)]
pub struct GraphOrder(Vec<NodeEdges>);

impl GraphOrder {
    pub(super) fn of(graph: &Graph) -> Self {
        Self(graph.nodes.clone())
    }

    fn node(&self, node: u32) -> Option<&NodeEdges> {
        self.0.get(node.checked_sub(1)? as usize)
    }

    /// The nodes that finish before `node` starts. If it ran, to its end or to a fault, they have finished.
    pub fn ancestors(&self, node: u32) -> BTreeSet<u32> {
        let (mut found, mut due) = (BTreeSet::new(), vec![node]);
        while let Some(next) = due.pop() {
            let before = self.node(next).into_iter().flat_map(|it| &it.after);
            due.extend(before.filter(|&&it| found.insert(it)));
        }
        found
    }

    /// Whether `earlier` is among the [`ancestors`](Self::ancestors) of `node`. It looks only at the nodes between them.
    pub fn is_before(&self, earlier: u32, node: u32) -> bool {
        let mut due = BTreeSet::from([node]);
        while let Some(next) = due.pop_last().filter(|&next| next > earlier) {
            let before = self.node(next).map_or(&[][..], |it| &it.after);
            if before.contains(&earlier) {
                return true;
            }
            due.extend(before.iter().filter(|&&it| it < next));
        }
        false
    }

    /// The nodes that wait for `node`. If it faulted or is stuck, they have not begun.
    pub fn descendants(&self, node: u32) -> BTreeSet<u32> {
        // Nodes are in an order that they can run in, so each comes after those that it waits for.
        let mut found = BTreeSet::new();
        for (number, edges) in (1..).zip(&self.0) {
            if edges.after.iter().any(|before| *before == node || found.contains(before)) {
                found.insert(number);
            }
        }
        found
    }

    /// The captured launch that made `node`.
    pub fn capture_of(&self, node: u32) -> Option<LaunchId> {
        self.node(node)?.capture
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_is_ordered_with_its_fork_and_join_and_not_with_the_other_branch() {
        let after: [&[u32]; 6] = [&[], &[1], &[1], &[2], &[3, 4], &[]];
        let graph = GraphOrder(after.map(|it| NodeEdges { after: it.to_vec(), capture: None }).into());
        assert_eq!((graph.ancestors(4), graph.descendants(2)), ([1, 2].into(), [4, 5].into()));
        assert_eq!((graph.ancestors(5), graph.descendants(1)), ([1, 2, 3, 4].into(), [2, 3, 4, 5].into()));
        for alone in [0, 6, 7] {
            assert_eq!((graph.ancestors(alone), graph.descendants(alone)), Default::default());
        }
    }

    #[test]
    fn a_node_is_before_those_that_have_it_among_their_ancestors() {
        let after: [&[u32]; 6] = [&[], &[1], &[1], &[2], &[3, 4], &[]];
        let graph = GraphOrder(after.map(|after| NodeEdges { after: after.to_vec(), ..NodeEdges::default() }).into());
        for (earlier, node) in (1..=6).flat_map(|earlier| (1..=6).map(move |node| (earlier, node))) {
            assert_eq!(graph.is_before(earlier, node), graph.ancestors(node).contains(&earlier), "{earlier} {node}");
        }
    }
}
