//! PyTorch's open operators, under `CUDATRACE_OPS`.
//!
//! Each thread keeps a stack of them. Most launch nothing, so one is written only when a call is made inside it.

mod forward;
mod key;
mod table;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cudatrace_trace::event::{self, LossKind, Operator};

use super::mode::{Mode, PreparedLaunch, Services, Subject, WarmHooks};
use crate::knowledge::torch::{self, NodeId, RecordFunction, Torch};
use crate::output::{Annotations, Trace};
use crate::sys;
use forward::{Forward, Forwards, Nodes};
use table::OperatorTable;

/// PyTorch opens this around each node, and inside it also sums and hands on the node's results.
const AROUND_NODE: &[u8] = b"autograd::engine::evaluate_function";

pub struct Ops {
    trace: &'static Trace,
    with_stacks: bool,
    table: Mutex<OperatorTable>,
    nodes: Mutex<Nodes>,
    has_told_shortfall: AtomicBool,
}

/// One thread's operators, outermost first.
#[derive(Default)]
pub struct OpenOperators {
    open: Vec<Open>,
    /// Their keys, one after another.
    words: Vec<u64>,
    forwards: Forwards,
    /// The first of the thread's nodes that no operator has claimed.
    unclaimed: Option<NodeId>,
    /// That of the node that the thread ran last.
    last_forward: Option<Arc<Forward>>,
}

struct Open {
    record: RecordFunction,
    key_start: usize,
    first_node: Option<u64>,
    /// Of a node, and of the operator around it.
    forward: Option<Arc<Forward>>,
    written: Option<Arc<Operator>>,
}

impl Mode for Ops {
    type PerThread = OpenOperators;
    type Pending = ();

    fn new(settings: &event::Modes, services: Services) -> Option<Self> {
        let (table, nodes, has_told_shortfall) = Default::default();
        let (trace, with_stacks) = (services.trace, settings.stacks);
        settings.ops.then_some(Self { trace, with_stacks, table, nodes, has_told_shortfall })
    }

    fn allows_warm_path(&'static self, _: &PreparedLaunch, _: &mut WarmHooks) -> bool {
        false
    }

    fn annotate(&self, thread: &mut OpenOperators, _: Subject, annotations: &mut Annotations) {
        self.tell_shortfall();
        annotations.op = self.write(thread);
        if self.with_stacks {
            annotations.forward = thread.open.iter().rev().find_map(|open| open.forward.as_ref()?.frames.clone());
        }
    }
}

impl Ops {
    /// # Safety
    /// This is the start callback that was given `record`.
    pub unsafe fn begin_operator(&self, thread: &mut OpenOperators, torch: &Torch, record: RecordFunction) {
        // SAFETY: the caller's promise.
        unsafe {
            if thread.push(record, torch.name(record), &[], torch.first_node(record)) {
                torch.for_each_input(record, |input| key::push_input(&mut thread.words, input));
            }
        }
    }

    /// # Safety
    /// This is the start callback that was given `record`.
    pub unsafe fn begin_node(&self, thread: &mut OpenOperators, torch: &Torch, record: RecordFunction) {
        // SAFETY: the caller's promise.
        let (name, id) = unsafe { (torch.name(record), torch.node_id(record)) };
        // A node with no operator adds to a parameter's gradient. PyTorch runs it as soon as that is ready, so it
        // gets the line of the node before it.
        if let Some(id) = id {
            thread.last_forward = sys::lock(&self.nodes).get(id);
        }
        let forward = thread.last_forward.clone();
        if let Some(around) = thread.open.last_mut()
            && key::name(&thread.words[around.key_start..]).starts_with(AROUND_NODE)
        {
            around.forward.clone_from(&forward);
        }
        let forward_name = forward.as_ref().filter(|_| id.is_some()).map_or(&[][..], |forward| &forward.name);
        if thread.push(record, name, forward_name, None)
            && let Some(node) = thread.open.last_mut()
        {
            node.forward = forward;
        }
    }

    /// Also ends any operator inside it whose end was missed.
    pub fn end(&self, thread: &mut OpenOperators, torch: &Torch, record: RecordFunction) {
        let Some(depth) = thread.open.iter().rposition(|open| open.record == record) else { return };
        let Open { key_start, first_node, .. } = thread.open[depth];
        if let Some((first, next)) = first_node.and_then(|first| Some((first, torch.next_node()?))) {
            // Those inside it have ended already, and claimed theirs.
            let claimed = thread.unclaimed.filter(|it| it.thread == next.thread).map_or(0, |it| it.sequence);
            let made = first.max(claimed)..next.sequence;
            if !made.is_empty() {
                let forward = thread.forwards.get(key::name(&thread.words[key_start..]), self.with_stacks);
                let mut nodes = sys::lock(&self.nodes);
                made.for_each(|sequence| nodes.set(NodeId { sequence, ..next }, forward));
                thread.unclaimed = Some(next);
            }
        }
        thread.open.truncate(depth);
        thread.words.truncate(key_start);
    }

    /// Sees to it that the trace has every open operator, and gives the innermost.
    fn write(&self, thread: &mut OpenOperators) -> Option<Arc<Operator>> {
        let OpenOperators { open, words, .. } = thread;
        let first = open.iter().rposition(|open| open.written.is_some()).map_or(0, |depth| depth + 1);
        if first < open.len() {
            // The lock is held across the definitions, so that no thread can use a number that is not yet written.
            let mut table = sys::lock(&self.table);
            for depth in first..open.len() {
                let key = open[depth].key_start..open.get(depth + 1).map_or(words.len(), |next| next.key_start);
                let parent = open[..depth].last().and_then(|parent| parent.written.as_ref());
                open[depth].written = table.intern(&mut words[key], parent, self.trace);
            }
        }
        open.last()?.written.clone()
    }

    /// It waits for a call, so that a process that never uses CUDA writes nothing.
    fn tell_shortfall(&self) {
        if let Some(reason) = torch::shortfall()
            && !self.has_told_shortfall.swap(true, Relaxed)
        {
            self.trace.warn_once(&format!("{reason}. Every launch is still recorded"));
            self.trace.declare_loss(LossKind::Ops, reason);
        }
    }
}

impl OpenOperators {
    /// False if too many are open.
    fn push(&mut self, record: RecordFunction, name: &[u8], forward: &[u8], first_node: Option<u64>) -> bool {
        let has_room = self.open.len() < Operator::MAX_DEPTH;
        if has_room {
            self.open.push(Open { record, key_start: self.words.len(), first_node, forward: None, written: None });
            key::push_names(&mut self.words, name, forward);
        }
        has_room
    }
}
