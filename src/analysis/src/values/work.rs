//! A launch or a copy that changed a buffer, held on to so that it can be named.

use std::sync::Arc;

use cudatrace_trace::event::{Launch, LaunchId, Note, Operator, Stack};
use foldhash::HashMap;

use crate::findings::OwnedLaunch;
use crate::stacks::{Site, Symbolizer};

#[derive(Debug)]
pub struct Work {
    /// `None` for a copy.
    pub launch: Option<OwnedLaunch>,
    /// For a copy, that of the next launch.
    pub id: LaunchId,
    pub time_ns: u64,
    pub op: Option<Arc<Operator>>,
    stack: Option<Arc<Stack>>,
}

impl Work {
    pub fn of_launch(launch: OwnedLaunch) -> Self {
        let (op, stack) = (launch.op.clone(), launch.stack.clone());
        Self { id: launch.id, time_ns: launch.time_ns, op, stack, launch: Some(launch) }
    }

    pub fn of_copy(note: &Note) -> Self {
        Self { launch: None, id: note.next_id, time_ns: note.time_ns, op: note.op.clone(), stack: note.stack.clone() }
    }

    pub fn is_backward(&self) -> bool {
        self.op.iter().flat_map(|op| op.outwards()).any(|op| op.name.starts_with("autograd::engine::"))
    }

    pub fn site(&self, symbolizer: &mut Symbolizer) -> Option<Site> {
        symbolizer.site(self.stack.as_ref()?)
    }

    /// `aten::mul in SqrtBackward0 at model.py:16 in forward (backward)`, or with the kernel for an operator.
    pub fn name(&self, symbolizer: &mut Symbolizer) -> String {
        let op = self.op.as_deref().filter(|op| op.name.contains("::"));
        let kernel = || self.launch.as_ref().map(|launch| launch.bare_name());
        let name = op.map(|op| &*op.name).or_else(kernel).unwrap_or("a copy");
        let node = self.op.iter().flat_map(|op| op.outwards()).find(|op| op.forward.is_some());
        let node = node.map(|node| format!(" in {}", node.name)).unwrap_or_default();
        let site = self.site(symbolizer).map(|site| format!(" at {}", site.line)).unwrap_or_default();
        format!("{name}{node}{site}")
    }

    /// `launch #12`, or `a copy after launch #11`
    pub fn place(&self) -> String {
        match self.launch {
            Some(_) => format!("launch #{}", self.id),
            None => format!("a copy {}", crate::fmt::after_launch(self.id.saturating_sub(1))),
        }
    }

    pub fn title(&self, symbolizer: &mut Symbolizer) -> String {
        format!("{}: {}", self.place(), self.name(symbolizer))
    }
}

/// Numbers the calls of operators. The kernels of one pass their results on in workspaces of no known type.
#[derive(Debug, Default)]
pub struct Calls {
    count: u64,
    /// By stream, its last operator and that call's number.
    last: HashMap<u32, (Option<u32>, u64)>,
}

impl Calls {
    pub fn of(&mut self, launch: &Launch<'_>) -> u64 {
        let (op, last) = (launch.op.map(|op| op.id), self.last.entry(launch.stream).or_default());
        if op.is_none() || op != last.0 {
            self.count += 1;
            *last = (op, self.count);
        }
        last.1
    }
}
