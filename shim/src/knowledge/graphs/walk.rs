//! Reads a graph's kernel nodes from the driver.

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::{launch_attribute, node_type};
use cudatrace_trace::event::{Alloc, GraphNode, Layout, Memory, NodeEdges};

use super::captures::Captures;
use super::edges::Topology;
use super::node::{Contents, Node};
use crate::knowledge::devices::Devices;
use crate::knowledge::driver::{Driver, DriverSlot};
use crate::knowledge::kernels::{KernelQuery, Kernels};
use crate::knowledge::request::Request;
use crate::output::NodeRecord;

/// Child graphs are followed this deep, since each level takes some of the program's stack.
pub const MAX_DEPTH: usize = 32;

pub struct GraphReader {
    pub(super) driver: &'static DriverSlot,
    pub(super) devices: &'static Devices,
    pub(super) kernels: &'static Kernels,
    pub captures: Captures,
}

impl GraphReader {
    pub fn read(&self, graph: usize) -> Contents {
        let mut contents = Contents::default();
        if self.driver.get().and_then(|driver| self.add_graph(driver, graph, 0, &[], &mut contents)).is_none() {
            contents.unseen = Some(Contents::UNREADABLE);
        }
        contents
    }

    /// `before` and the result, here and below, are the numbers of the nearest kernels that have finished at its
    /// start and at its end.
    fn add_graph(
        &self,
        driver: &Driver,
        graph: usize,
        depth: usize,
        before: &[u32],
        contents: &mut Contents,
    ) -> Option<Vec<u32>> {
        let topology = Topology::read(driver, graph).filter(|_| depth < MAX_DEPTH)?;
        Some(topology.follow(before, |handle, before| {
            self.add_node(driver, handle, depth, before, contents).unwrap_or_else(|| {
                contents.unseen = Some(Contents::UNREADABLE);
                before.to_vec()
            })
        }))
    }

    fn add_node(
        &self,
        driver: &Driver,
        handle: usize,
        depth: usize,
        before: &[u32],
        contents: &mut Contents,
    ) -> Option<Vec<u32>> {
        match ask(|kind| driver.call.node_type(handle, kind))? {
            node_type::KERNEL => {
                let params = ask(|params| driver.call.node_kernel(handle, params))?;
                // SAFETY: the driver has filled them in, and what they point to lives as long as the node.
                let mut request = unsafe { Request::of_node(&params.v1, params.kernel) };
                let read = |id| ask(|value| driver.call.node_attribute(handle, id, value)).unwrap_or_default().words;
                let [x, y, z, ..] = read(launch_attribute::CLUSTER);
                (request.cluster, request.cooperative) = ([x, y, z], read(launch_attribute::COOPERATIVE)[0] != 0);
                if read(launch_attribute::DEVICE_UPDATABLE)[0] != 0 {
                    contents.unseen =
                        Some("has a node that the device can update, so what is shown of it may be stale");
                }
                let mut node = Node { handle, ..self.kernel_node(&request) };
                let capture = self.captures.of(handle, &node.record.node.shape);
                node.record.node.device = self.devices.number_if_seen(params.context);
                let origin = capture.as_ref().map(|capture| capture.annotations.clone()).unwrap_or_default();
                (node.record.node.stack, node.record.node.op) = (origin.stack, origin.op);
                node.capture = capture.map(|capture| capture.id);
                contents.edges.push(NodeEdges { after: before.to_vec(), capture: node.capture });
                contents.nodes.push(node);
                return Some(vec![contents.nodes.len() as u32]);
            }
            node_type::CHILD => {
                let first = contents.nodes.len();
                let child = ask(|graph| driver.call.node_child(handle, graph))?;
                let finished = self.add_graph(driver, child, depth + 1, before, contents)?;
                contents.children.push((handle, first..contents.nodes.len()));
                return Some(finished);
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
        Some(before.to_vec())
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
            op: None,
        };
        Node {
            handle: 0,
            graph: 0,
            capture: None,
            record: NodeRecord { kernel: kernel.id, node, changed_at: 0 },
            kernel,
        }
    }
}
