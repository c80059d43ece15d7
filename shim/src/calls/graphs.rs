//! The calls that make, change and end executable graphs.

use std::sync::Arc;

use cudatrace_image::abi::cuda::{
    ChildGraphNodeParams, InstantiateParams, KernelGraphNodeParams, KernelNodeParams, KernelNodeParamsV1,
    instantiate_flag, node_type,
};
use cudatrace_trace::event::{Body, LossKind};

use super::call::{Call, Status};
use super::observe::{observe, record_failure, site_of};
use super::replay;
use crate::knowledge::graphs::{Graphs, Node};
use crate::knowledge::request::Request;
use crate::modes::{Event, GraphUse, Splice};
use crate::session::ThreadState;
use crate::sys;

#[derive(Clone, Copy, Debug)]
pub enum GraphStep {
    Instantiate(InstantiateFlags),
    Launch,
    Destroy,
    Change(GraphChange),
}

#[derive(Clone, Copy, Debug)]
pub enum InstantiateFlags {
    Absent,
    Value,
    InParams,
}

#[derive(Clone, Copy, Debug)]
pub enum GraphChange {
    Update,
    SetKernelV1,
    SetKernel,
    SetChild,
    SetNode,
    SetEnabled,
}

pub fn handle(call: &Call, step: GraphStep) -> Status {
    match step {
        GraphStep::Launch => replay::handle(call),
        GraphStep::Destroy => observe(call, |thread| destroy(thread, call.word(0)), |_, (), _| {}),
        GraphStep::Instantiate(flags) => instantiate(call, flags),
        GraphStep::Change(change) => observe(
            call,
            |thread| splice_for_update(thread, call, change),
            |thread, spliced, status| {
                drop(spliced);
                record_failure(thread, call, status, Default::default);
                if status.is_ok() {
                    changed(&thread.cuda.graphs, call, change);
                }
            },
        ),
    }
}

fn destroy(thread: &ThreadState, handle: usize) {
    let id = thread.cuda.graphs.get(handle).map(|exec| sys::lock(&exec).id);
    id.inspect(|&id| thread.modes.notify(Event::GraphDestroyed(id)));
    thread.cuda.graphs.forget(handle);
}

fn instantiate(call: &Call, flags: InstantiateFlags) -> Status {
    let is_for_device = || {
        let flags = match flags {
            InstantiateFlags::Absent => 0,
            InstantiateFlags::Value => call.u64(2),
            // SAFETY: the third argument is the parameters.
            InstantiateFlags::InParams => unsafe { call.read::<InstantiateParams>(2) }.map_or(0, |it| it.flags),
        };
        flags & instantiate_flag::DEVICE_LAUNCH != 0
    };
    let splice = |thread: &mut ThreadState| {
        thread.modes.splice(call.word(1), GraphUse::Instantiation { is_for_device: is_for_device() })
    };
    observe(call, splice, |thread, splice, status| {
        // Our nodes go here, before the graph is read.
        let tell = splice.and_then(|splice| splice.instantiated);
        record_failure(thread, call, status, Default::default);
        let made = status.is_ok().then(|| instantiated(thread, call));
        if let Some((id, _)) = made.as_ref().filter(|_| is_for_device()) {
            let reason = format!("graph {id} can be launched from the device, which the host cannot see");
            thread.trace.declare_loss(LossKind::Unseen, reason);
        }
        if let Some(tell) = tell {
            tell(made.as_ref().map(|(id, nodes)| (*id, &nodes[..])));
        }
    })
}

/// Returns the executable graph's number and kernels.
fn instantiated(thread: &mut ThreadState, call: &Call) -> (u32, Arc<Vec<Node>>) {
    let graphs = &thread.cuda.graphs;
    let mut contents = graphs.reader.read(call.word(1));
    for alloc in contents.allocations.drain(..) {
        let site = site_of(thread, call);
        thread.writer.get().write_now(Some((&site, 0)), Body::Alloc(alloc));
    }
    // SAFETY: the executable graph is written through the first argument.
    let exec = graphs.insert(unsafe { call.output(0) }, contents);
    let exec = sys::lock(&exec);
    (exec.id, exec.nodes.clone())
}

/// If an executable graph has nodes of ours, a graph that updates it needs them too.
fn splice_for_update(thread: &ThreadState, call: &Call, change: GraphChange) -> Option<Splice> {
    let (child, graph) = match change {
        GraphChange::Update => (None, call.word(1)),
        GraphChange::SetChild => (Some(call.word(1)), call.word(2)),
        GraphChange::SetNode => {
            // SAFETY: the third argument is a `CUgraphNodeParams`, of which this is a view.
            let params: ChildGraphNodeParams = unsafe { call.read(2) }?;
            (params.node_type == node_type::CHILD).then_some((Some(call.word(1)), params.graph))?
        }
        GraphChange::SetKernelV1 | GraphChange::SetKernel | GraphChange::SetEnabled => return None,
    };
    let exec = thread.cuda.graphs.get(call.word(0))?;
    let exec = sys::lock(&exec);
    let (id, first_kernel) = (exec.id, child.map_or(Some(0), |child| exec.first_kernel_of(child))?);
    drop(exec);
    thread.modes.splice(graph, GraphUse::Update { id, first_kernel })
}

/// The driver is asked first, and the graph locked only to be changed.
fn changed(graphs: &Graphs, call: &Call, change: GraphChange) -> Option<()> {
    let (exec, node) = (graphs.get(call.word(0))?, call.word(1));
    let set_kernel = |params: KernelNodeParamsV1, kernel| {
        // SAFETY: the driver has just read the same lists.
        let new = graphs.reader.kernel_node(&unsafe { Request::of_node(&params, kernel) });
        sys::lock(&exec).set_kernel(node, new);
    };
    let set_graph = |within, graph| {
        let contents = graphs.reader.read(graph);
        sys::lock(&exec).replace(within, contents);
    };
    match change {
        // SAFETY: the third argument is that version of the parameters.
        GraphChange::SetKernelV1 => set_kernel(unsafe { call.read(2) }?, 0),
        GraphChange::SetKernel => {
            // SAFETY: as above.
            let params: KernelNodeParams = unsafe { call.read(2) }?;
            set_kernel(params.v1, params.kernel);
        }
        GraphChange::SetChild => set_graph(Some(node), call.word(2)),
        GraphChange::Update => set_graph(None, call.word(1)),
        GraphChange::SetNode => {
            // SAFETY: the third argument is a `CUgraphNodeParams`, of which these are two views.
            let (as_kernel, as_child): (KernelGraphNodeParams, ChildGraphNodeParams) =
                unsafe { (call.read(2)?, call.read(2)?) };
            match as_kernel.node_type {
                node_type::KERNEL => set_kernel(as_kernel.kernel.v1, as_kernel.kernel.kernel),
                node_type::CHILD => set_graph(Some(node), as_child.graph),
                _ => {}
            }
        }
        GraphChange::SetEnabled => sys::lock(&exec).set_enabled(node, call.u32(2) != 0)?,
    }
    Some(())
}
