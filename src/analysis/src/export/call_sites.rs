//! The lines that calls were made from.

use std::collections::HashMap;

use cudatrace_trace::event::Event;

use crate::stacks::Symbolizer;

#[derive(Default)]
pub(super) struct CallSites {
    symbolizer: Symbolizer,
    by_stack: HashMap<u32, Option<String>>,
}

impl CallSites {
    pub fn of(&mut self, event: Event<'_>) -> Option<&str> {
        let stack = event.stack()?;
        self.by_stack.entry(stack.id).or_insert_with(|| self.symbolizer.call_site(stack)).as_deref()
    }

    /// Stacks are numbered by process, and ranks share their binaries.
    pub fn begin_process(&mut self) {
        self.by_stack.clear();
    }
}
