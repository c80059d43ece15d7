//! Puts a mode's nodes into a graph for as long as the driver takes to copy it, and takes them out again.
//!
//! No edge of the program's is removed, and the program never sees our nodes. Where they go depends on the graph's
//! shape alone, so a graph that could update an executable one still can.

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::{KernelNodeParamsV1, node_type};

use super::edges::Topology;
use super::walk::MAX_DEPTH;
use crate::knowledge::driver::{Context, Driver};
use crate::sys::Map;

/// A graph and those inside it, with their kernels numbered as the trace numbers them.
pub struct Outline {
    driver: &'static Driver,
    context: Context,
    /// The kernel of our nodes.
    function: usize,
    may_chain: bool,
    parts: Vec<Part>,
    pub sites: Vec<Site>,
}

struct Part {
    graph: usize,
    topology: Topology,
    /// Each kernel node, and its number.
    kernels: Vec<(usize, usize)>,
    /// The nodes that depend on each.
    dependents: Map<usize, Vec<usize>>,
}

/// Which of our nodes one kernel has.
#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    /// It runs in another context.
    Nowhere,
    /// With a node on either side.
    Alone,
    /// It follows the kernel before it and nothing else, and nothing else follows that, so one node is between them.
    Chained,
}

impl Outline {
    pub fn read(
        driver: &'static Driver,
        context: Context,
        function: usize,
        graph: usize,
        may_chain: bool,
    ) -> Result<Self, &'static str> {
        let mut outline = Self { driver, context, function, may_chain, parts: Vec::new(), sites: Vec::new() };
        outline.add(graph, 0).map(|()| outline)
    }

    fn owns(&self, node: usize) -> bool {
        let call = &self.driver.call;
        ask(|kind| call.node_type(node, kind)) == Some(node_type::KERNEL)
            && ask(|params| call.node_kernel(node, params)).is_some_and(|params| params.v1.function == self.function)
    }

    fn add(&mut self, graph: usize, depth: usize) -> Result<(), &'static str> {
        const UNREADABLE: &str = "the driver would not describe it";
        let driver = self.driver;
        let read = || Topology::read(driver, graph).filter(|_| depth < MAX_DEPTH).ok_or(UNREADABLE);
        let mut topology = read()?;
        // An executable graph that was launched into a capture has brought our nodes along.
        if topology.order.iter().filter(|&&node| self.owns(node) && driver.call.destroy_node(node).is_ok()).count() > 0
        {
            topology = read()?;
        }
        let mut dependents: Map<usize, Vec<usize>> = Map::default();
        for &node in &topology.order {
            topology.dependencies(node).for_each(|from| dependents.entry(from).or_default().push(node));
        }
        let mut kernels: Vec<(usize, usize)> = Vec::new();
        for &node in &topology.order {
            match ask(|kind| driver.call.node_type(node, kind)).ok_or(UNREADABLE)? {
                node_type::KERNEL => {
                    let context = ask(|params| driver.call.node_kernel(node, params)).ok_or(UNREADABLE)?.context;
                    let is_chained = kernels.last().is_some_and(|&(last, number)| {
                        number + 1 == self.sites.len()
                            && topology.dependencies(node).eq([last])
                            && dependents[&last] == [node]
                    });
                    self.sites.push(match context {
                        other if other != 0 && other != self.context => Site::Nowhere,
                        _ if is_chained && self.may_chain => Site::Chained,
                        _ => Site::Alone,
                    });
                    if self.sites.last() != Some(&Site::Nowhere) {
                        kernels.push((node, self.sites.len() - 1));
                    }
                }
                node_type::CHILD => {
                    self.add(ask(|child| driver.call.node_child(node, child)).ok_or(UNREADABLE)?, depth + 1)?;
                }
                // No node can be taken out of such a graph.
                node_type::ALLOC | node_type::FREE => return Err("it allocates or frees memory"),
                _ => {}
            }
        }
        self.parts.push(Part { graph, topology, kernels, dependents });
        Ok(())
    }

    /// Kernel `n` has the jobs `2n` and `2n + 1`, for before and after it. The first argument of a job's node is
    /// what `address_of` gives for it, and `others` follow.
    pub fn splice(
        &self,
        [grid, block]: [u32; 2],
        address_of: impl Fn(usize) -> u64,
        others: &[*const u8],
    ) -> Option<Spliced> {
        let (call, mut spliced) = (&self.driver.call, Spliced { driver: self.driver, nodes: Vec::new() });
        for Part { graph, topology, kernels, dependents } in &self.parts {
            // By a node of the program's, ours that must have finished before whatever follows it.
            let mut closers: Map<usize, usize> = Map::default();
            let mut add = |after: &[usize], job: usize| {
                let address = address_of(job);
                let arguments = [&[(&raw const address).cast()], others].concat();
                let (function, grid, block) = (self.function, [grid, 1, 1], [block, 1, 1]);
                let params =
                    KernelNodeParamsV1 { function, grid, block, arguments: arguments.as_ptr(), ..Default::default() };
                let list = if after.is_empty() { std::ptr::null() } else { after.as_ptr() };
                let node = ask(|node| call.add_kernel_node(node, *graph, list, after.len(), &params))?;
                spliced.nodes.push(node);
                Some(node)
            };
            let link = |from: usize, to: usize| {
                call.add_edges(*graph, &from, &to, std::ptr::null(), 1)
                    .or_else(|_| call.add_dependencies(*graph, &from, &to, 1))
                    .ok()
            };
            for &(node, number) in kernels {
                if self.sites[number] == Site::Alone {
                    let after = topology.dependencies(node).map(|from| *closers.get(&from).unwrap_or(&from));
                    link(add(&Vec::from_iter(after), 2 * number)?, node)?;
                }
                let closer = add(&[node], 2 * number + 1)?;
                closers.insert(node, closer);
                dependents.get(&node).into_iter().flatten().try_for_each(|&dependent| link(closer, dependent))?;
            }
        }
        Some(spliced)
    }
}

/// Our nodes, which leave their graphs with their edges when this is dropped.
pub struct Spliced {
    driver: &'static Driver,
    nodes: Vec<usize>,
}

impl Drop for Spliced {
    fn drop(&mut self) {
        for &node in self.nodes.iter().rev() {
            let _ = self.driver.call.destroy_node(node);
        }
    }
}
