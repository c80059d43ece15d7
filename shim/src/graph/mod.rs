//! CUDA graphs. An executable graph is read from the driver when it is instantiated, kept up to
//! date as its nodes are changed, and stored once; a replay is one small record.

mod exec;
mod replay;
mod walk;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cudatrace_trace::event::{Body, LossKind};

pub use exec::Node;

use crate::calls::after_success;
use crate::hook::{Call, GraphStep, InstantiateFlags, Status, observe};
use crate::thread::Thread;
use crate::{SharedMap, shared_map, sys};
use exec::Exec;

pub struct Graphs {
    /// By `CUgraphExec`.
    execs: SharedMap<usize, Arc<Mutex<Exec>>>,
    count: AtomicU32,
}

impl Graphs {
    pub fn new() -> Self {
        Self { execs: shared_map(), count: AtomicU32::new(0) }
    }

    fn get(&self, handle: usize) -> Option<Arc<Mutex<Exec>>> {
        self.execs.get(&handle).map(|exec| exec.clone())
    }

    fn insert(&self, handle: usize, contents: walk::Contents) -> Arc<Mutex<Exec>> {
        let exec = Arc::new(Mutex::new(Exec::new(self.count.fetch_add(1, Relaxed) + 1, contents)));
        self.execs.insert(handle, exec.clone());
        exec
    }
}

pub fn handle(call: &Call, step: GraphStep) -> Status {
    match step {
        GraphStep::Launch => replay::handle(call),
        GraphStep::Destroy => {
            observe(call, |thread| drop(thread.session.graphs.execs.remove(&call.word(0))), |_, (), _| {})
        }
        GraphStep::Instantiate(flags) => after_success(call, |thread| instantiated(thread, call, flags)),
        _ => after_success(call, |thread| {
            updated(thread, call, step);
        }),
    }
}

fn instantiated(thread: &mut Thread, call: &Call, flags: InstantiateFlags) {
    const DEVICE_LAUNCH: usize = 4;
    let session = thread.session;
    let mut contents = walk::read(session, call.word(1));
    for alloc in contents.allocations.drain(..) {
        let (now, body) = (thread.pen.now(), Body::Alloc(alloc));
        thread.pen.keep_open(now, Some(call.id), &body);
        thread.pen.write(now, Some((call.id, Status(0))), body);
    }
    let id = sys::lock(&session.graphs.insert(call.output(0), contents)).id;
    let flags = match flags {
        InstantiateFlags::Absent => 0,
        InstantiateFlags::Value => call.word(2),
        InstantiateFlags::InParams => call.output(2),
    };
    if flags & DEVICE_LAUNCH != 0 {
        session.declare_loss(
            LossKind::Unseen,
            format!("graph {id} can be launched from the device, which the host cannot see"),
        );
    }
}

/// The driver is asked first, and the graph locked only to be changed.
fn updated(thread: &mut Thread, call: &Call, step: GraphStep) -> Option<()> {
    let (session, node) = (thread.session, call.word(1));
    let exec = session.graphs.get(call.word(0))?;
    let set_kernel = |params, has_kernel| {
        let new = walk::kernel(session, crate::calls::request::Request::of_node(params, has_kernel)?);
        sys::lock(&exec).set_kernel(node, new);
        Some(())
    };
    let set_graph = |within, graph| {
        let contents = walk::read(session, graph);
        sys::lock(&exec).replace(within, contents);
        Some(())
    };
    match step {
        GraphStep::SetKernel { has_kernel } => set_kernel(call.pointer(2), has_kernel),
        GraphStep::SetChild => set_graph(Some(node), call.word(2)),
        GraphStep::Update => set_graph(None, call.word(1)),
        // The parameters are a node type, then from byte 16 those of that type.
        GraphStep::SetNode => match call.pointer(2).read(0)? {
            walk::KERNEL => set_kernel(call.pointer(2).plus(16), true),
            walk::CHILD => set_graph(Some(node), call.pointer(2).read(16)?),
            _ => None,
        },
        GraphStep::SetEnabled => sys::lock(&exec).set_enabled(node, call.u32(2) != 0),
        GraphStep::Launch | GraphStep::Destroy | GraphStep::Instantiate(_) => None,
    }
}
