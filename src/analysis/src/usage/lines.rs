//! The call sites of one process's stacks.

use std::sync::Arc;

use cudatrace_trace::event::Stack;
use foldhash::HashMap;

use crate::stacks::Symbolizer;

/// Works out each stack's call site once.
pub struct Lines<'a> {
    symbolizer: &'a mut Symbolizer,
    by_stack: HashMap<u32, Option<Arc<str>>>,
}

impl<'a> Lines<'a> {
    pub fn new(symbolizer: &'a mut Symbolizer) -> Self {
        Self { symbolizer, by_stack: HashMap::default() }
    }

    pub fn of(&mut self, stack: Option<&Arc<Stack>>) -> Option<&Arc<str>> {
        let stack = stack?;
        self.by_stack.entry(stack.id).or_insert_with(|| self.symbolizer.call_site(stack).map(Arc::from)).as_ref()
    }
}
