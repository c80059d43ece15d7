//! The calls that make, change and end executable graphs.

use cudatrace_image::abi::cuda::{
    ChildGraphNodeParams, InstantiateParams, KernelGraphNodeParams, KernelNodeParams, KernelNodeParamsV1,
    instantiate_flag, node_type,
};
use cudatrace_trace::event::{Body, LossKind};

use super::call::{Call, Status};
use super::observe::{after_success, observe, site_of};
use super::replay;
use crate::knowledge::graphs::Graphs;
use crate::knowledge::request::Request;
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
        GraphStep::Destroy => observe(call, |thread| thread.cuda.graphs.forget(call.word(0)), |_, (), _| {}),
        GraphStep::Instantiate(flags) => after_success(call, |thread| instantiated(thread, call, flags)),
        GraphStep::Change(change) => after_success(call, |thread| {
            changed(&thread.cuda.graphs, call, change);
        }),
    }
}

fn instantiated(thread: &mut ThreadState, call: &Call, flags: InstantiateFlags) {
    let graphs = &thread.cuda.graphs;
    let mut contents = graphs.reader.read(call.word(1));
    for alloc in contents.allocations.drain(..) {
        let site = site_of(thread, call);
        thread.writer.get().write_now(Some((&site, 0)), Body::Alloc(alloc));
    }
    // SAFETY: the executable graph is written through the first argument.
    let id = sys::lock(&graphs.insert(unsafe { call.output(0) }, contents)).id;
    let flags = match flags {
        InstantiateFlags::Absent => 0,
        InstantiateFlags::Value => call.u64(2),
        // SAFETY: the third argument is the parameters.
        InstantiateFlags::InParams => unsafe { call.read::<InstantiateParams>(2) }.map_or(0, |params| params.flags),
    };
    if flags & instantiate_flag::DEVICE_LAUNCH != 0 {
        let reason = format!("graph {id} can be launched from the device, which the host cannot see");
        thread.trace.declare_loss(LossKind::Unseen, reason);
    }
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
