//! Reads a graph's kernel nodes from the driver.

use std::ptr::null_mut;

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::{GraphEdgeData, launch_attribute, node_type};
use cudatrace_trace::event::{Alloc, GraphNode, Layout, Memory};

use super::node::{Contents, Node};
use crate::knowledge::devices::Devices;
use crate::knowledge::driver::{Driver, DriverSlot};
use crate::knowledge::kernels::{KernelQuery, Kernels};
use crate::knowledge::request::Request;
use crate::output::NodeRecord;
use crate::sys::{Map, Set};

/// Child graphs are followed this deep, since each level takes some of the program's stack.
const MAX_DEPTH: usize = 32;

pub struct GraphReader {
    pub(super) driver: &'static DriverSlot,
    pub(super) devices: &'static Devices,
    pub(super) kernels: &'static Kernels,
}

impl GraphReader {
    pub fn read(&self, graph: usize) -> Contents {
        let mut contents = Contents::default();
        if self.driver.get().and_then(|driver| self.add_graph(driver, graph, 0, &mut contents)).is_none() {
            contents.unseen = Some(Contents::UNREADABLE);
        }
        contents
    }

    fn add_graph(&self, driver: &Driver, graph: usize, depth: usize, contents: &mut Contents) -> Option<()> {
        for handle in ordered(driver, graph).filter(|_| depth < MAX_DEPTH)? {
            if self.add_node(driver, handle, depth, contents).is_none() {
                contents.unseen = Some(Contents::UNREADABLE);
            }
        }
        Some(())
    }

    fn add_node(&self, driver: &Driver, handle: usize, depth: usize, contents: &mut Contents) -> Option<()> {
        match ask(|kind| driver.call.node_type(handle, kind))? {
            node_type::KERNEL => {
                let params = ask(|params| driver.call.node_kernel(handle, params))?;
                // SAFETY: the driver has filled them in, and what they point to lives as long as the node.
                let mut request = unsafe { Request::of_node(&params.v1, params.kernel) };
                let read = |id| ask(|value| driver.call.node_attribute(handle, id, value)).unwrap_or_default().words;
                let [x, y, z, ..] = read(launch_attribute::CLUSTER);
                (request.cluster, request.cooperative) = ([x, y, z], read(launch_attribute::COOPERATIVE)[0] != 0);
                contents.nodes.push(Node { handle, ..self.kernel_node(&request) });
            }
            node_type::CHILD => {
                let first = contents.nodes.len();
                self.add_graph(driver, ask(|graph| driver.call.node_child(handle, graph))?, depth + 1, contents)?;
                contents.children.push((handle, first..contents.nodes.len()));
            }
            node_type::ALLOC => {
                if let Some(params) = ask(|params| driver.call.node_alloc(handle, params)) {
                    let (address, bytes) = (params.address, params.bytes);
                    contents.allocations.push(Alloc { address, bytes, memory: Memory::Graph, ..Alloc::default() });
                }
            }
            node_type::CONDITIONAL => {
                contents.unseen = Some("has a conditional node, and the host cannot know which of its kernels ran")
            }
            _ => {}
        }
        Some(())
    }

    pub fn kernel_node(&self, request: &Request<'_>) -> Node {
        let capability = self.devices.current().and_then(|device| device.capability);
        let query = KernelQuery { key: request.function, is_handle: true, capability, declared: None };
        let kernel = self.kernels.resolve(query);
        let pack = |layout: &Layout| {
            let mut args = vec![0; layout.packed_len()];
            // SAFETY: the layout is that of the request's own function.
            unsafe { request.arguments.pack(&layout.params, &mut args) }.then(|| args.into())
        };
        let args =
            kernel.kernel.facts.layout.as_ref().filter(|_| kernel.has_values && !kernel.is_hidden).and_then(pack);
        let node = GraphNode {
            shape: request.shape(&kernel),
            args,
            enabled: true,
            hidden: kernel.is_hidden,
            device: None,
            stack: None,
        };
        Node { handle: 0, record: NodeRecord { kernel: kernel.id, node, changed_at: 0 }, kernel }
    }
}

/// Each node after its dependencies, by a walk back from the nodes that nothing depends on.
///
/// A whole-graph update pairs two graphs' nodes by that same walk, so places in this order pair
/// them as the driver does.
fn ordered(driver: &Driver, graph: usize) -> Option<Vec<usize>> {
    let all = listed(|nodes, count| driver.call.graph_nodes(graph, nodes, count))?;
    let dependencies_of = |&node: &usize| {
        // The older call refuses edges that carry data.
        let with_edges = |nodes: *mut usize, count: &mut usize| {
            let mut edges = vec![GraphEdgeData::default(); *count];
            driver.call.node_edges(node, nodes, if nodes.is_null() { null_mut() } else { edges.as_mut_ptr() }, count)
        };
        let found =
            listed(with_edges).or_else(|| listed(|nodes, count| driver.call.node_dependencies(node, nodes, count)));
        (node, found.unwrap_or_default())
    };
    Some(in_dependency_order(&all, all.iter().map(dependencies_of).collect()))
}

fn in_dependency_order(all: &[usize], mut unvisited: Map<usize, Vec<usize>>) -> Vec<usize> {
    let depended_on: Set<usize> = unvisited.values().flatten().copied().collect();

    let mut order = Vec::with_capacity(all.len());
    // Each entry is a node, and whether its dependencies have been dealt with.
    let mut stack: Vec<_> =
        all.iter().rev().filter(|node| !depended_on.contains(node)).map(|&node| (node, false)).collect();
    while let Some((node, is_ready)) = stack.pop() {
        if is_ready {
            order.push(node);
        } else if let Some(dependencies) = unvisited.remove(&node) {
            stack.push((node, true));
            stack.extend(dependencies.into_iter().rev().map(|dependency| (dependency, false)));
        }
    }
    order
}

/// Asks for a list's length, and then for the list.
fn listed(query: impl Fn(*mut usize, &mut usize) -> Result<(), i32>) -> Option<Vec<usize>> {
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

    fn order(graph: &[(usize, &[usize])]) -> Vec<usize> {
        let all: Vec<usize> = graph.iter().map(|&(node, _)| node).collect();
        in_dependency_order(&all, graph.iter().map(|&(node, before)| (node, before.to_vec())).collect())
    }

    #[test]
    fn a_diamonds_branches_come_in_the_order_of_its_edges_however_its_nodes_are_listed() {
        assert_eq!(order(&[(1, &[]), (2, &[1]), (3, &[1]), (4, &[3, 2])]), [1, 3, 2, 4]);
        assert_eq!(order(&[(4, &[3, 2]), (3, &[1]), (2, &[1]), (1, &[])]), [1, 3, 2, 4]);
    }

    #[test]
    fn a_long_chain_takes_no_stack() {
        let all: Vec<usize> = (1..=200_000).collect();
        let chain = all.iter().map(|&node| (node, if node == 1 { vec![] } else { vec![node - 1] })).collect();
        assert_eq!(in_dependency_order(&all, chain), all);
    }
}
