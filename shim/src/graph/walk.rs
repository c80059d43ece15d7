//! Reads a graph's kernel nodes from the driver.

use std::ptr::null_mut;

use cudatrace_trace::event::{Alloc, GraphNode, Memory};
use cudatrace_trace::settings::ArgMode;

use super::Node;
use crate::calls::request::{Request, attribute};
use crate::cuda::Driver;
use crate::cuda::driver::{KernelNodeParams, ask};
use crate::registry::Subject;
use crate::session::Session;
use crate::sys::memory::Pointer;

/// Values of `CUgraphNodeType`.
pub const KERNEL: u32 = 0;
pub const CHILD: u32 = 4;
const ALLOC: u32 = 10;
const CONDITIONAL: u32 = 13;

/// Child graphs are followed this deep, since each level takes some of the program's stack.
const MAX_DEPTH: usize = 32;

#[derive(Default)]
pub struct Contents {
    /// In an order that they can run in, a child graph's kernels in its place.
    pub nodes: Vec<Node>,
    /// Each child node, and the kernels that are inside it.
    pub children: Vec<(usize, std::ops::Range<usize>)>,
    pub allocations: Vec<Alloc>,
    /// Why a replay may run kernels that are not among `nodes`.
    pub unseen: Option<&'static str>,
}

impl Contents {
    pub const UNREADABLE: &'static str = "could not be read from the driver, so some of its kernels are missing";
}

pub fn read(session: &'static Session, graph: usize) -> Contents {
    let mut contents = Contents::default();
    if session.cuda.driver().and_then(|driver| add_graph(session, driver, graph, 0, &mut contents)).is_none() {
        contents.unseen = Some(Contents::UNREADABLE);
    }
    contents
}

fn add_graph(
    session: &'static Session,
    driver: &Driver,
    graph: usize,
    depth: usize,
    contents: &mut Contents,
) -> Option<()> {
    for handle in ordered(driver, graph).filter(|_| depth < MAX_DEPTH)? {
        if add_node(session, driver, handle, depth, contents).is_none() {
            contents.unseen = Some(Contents::UNREADABLE);
        }
    }
    Some(())
}

fn add_node(
    session: &'static Session,
    driver: &Driver,
    handle: usize,
    depth: usize,
    contents: &mut Contents,
) -> Option<()> {
    match ask(|kind| driver.call.node_type(handle, kind))? {
        KERNEL => {
            let params: KernelNodeParams = ask(|params| driver.call.node_kernel(handle, params))?;
            // SAFETY: the driver has filled it in, and what it points to lives as long as the node.
            let mut request = Request::of_node(unsafe { Pointer::new(params.as_ptr() as usize) }, true)?;
            let read =
                |attribute| ask(|value| driver.call.node_attribute(handle, attribute, value)).unwrap_or_default();
            let [x, y, z, ..] = read(attribute::CLUSTER);
            (request.cluster, request.cooperative) = ([x, y, z], read(attribute::COOPERATIVE)[0] != 0);
            contents.nodes.push(Node { handle, ..kernel(session, request) });
        }
        CHILD => {
            let first = contents.nodes.len();
            add_graph(session, driver, ask(|graph| driver.call.node_child(handle, graph))?, depth + 1, contents)?;
            contents.children.push((handle, first..contents.nodes.len()));
        }
        ALLOC => contents.allocations.extend(
            ask(|params| driver.call.node_alloc(handle, params)).map(|[.., bytes, address]| Alloc {
                address,
                bytes,
                memory: Memory::Graph,
                ..Alloc::default()
            }),
        ),
        CONDITIONAL => {
            contents.unseen = Some("has a conditional node, and the host cannot know which of its kernels ran")
        }
        _ => {}
    }
    Some(())
}

pub fn kernel(session: &'static Session, request: Request) -> Node {
    let device = session.cuda.devices.of(session, session.cuda.current_context());
    let capability = device.and_then(|device| device.capability);
    let known = session
        .kernels
        .resolve(session, Subject { key: request.function, is_handle: true, capability, declared: None });
    let mut args = Vec::new();
    let has_values = session.config.modes.args == ArgMode::Values
        && known.kernel.facts.layout.is_some()
        && !known.is_hidden
        && request.arguments.to_packed(known.kernel.params(), &mut args);
    let node = GraphNode {
        shape: request.shape(&known),
        args: has_values.then(|| args.into()),
        enabled: true,
        hidden: known.is_hidden,
        device: None,
        stack: None,
    };
    Node { handle: 0, known, node, changed_at: 0 }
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
            let mut edges = vec![0; *count];
            driver.call.node_edges(node, nodes, if nodes.is_null() { null_mut() } else { edges.as_mut_ptr() }, count)
        };
        let found =
            listed(with_edges).or_else(|| listed(|nodes, count| driver.call.node_dependencies(node, nodes, count)));
        (node, found.unwrap_or_default())
    };
    let mut unvisited: crate::Map<usize, Vec<usize>> = all.iter().map(dependencies_of).collect();
    let depended_on: foldhash::HashSet<usize> = unvisited.values().flatten().copied().collect();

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
    Some(order)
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
