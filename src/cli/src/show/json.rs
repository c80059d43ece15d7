//! One process's lines for programs. They read back as the same trace.

use std::collections::HashSet;

use cudatrace_trace::event::{Body, Event, Note, Process, Stack};
use cudatrace_trace::json::Renderer;

use super::printer::Printer;

pub struct Json {
    renderer: Renderer,
    printed_stacks: HashSet<u32>,
    printed_operators: HashSet<u32>,
}

impl Json {
    /// Prints the `process` line.
    pub fn begin(out: &mut String, process: &Process) -> Self {
        Renderer::process(out, process);
        Self { renderer: Renderer::new(process), printed_stacks: HashSet::new(), printed_operators: HashSet::new() }
    }
}

impl Printer for Json {
    fn print(&mut self, out: &mut String, event: Event<'_>) {
        if let Some(stack) = event.stack()
            && self.printed_stacks.insert(stack.id)
        {
            let note = Note::bare(Body::Stack(Stack::clone(stack)));
            self.renderer.note(out, &note);
        }
        let operators = event.op().into_iter().flat_map(|op| op.outwards());
        let new = Vec::from_iter(operators.take_while(|op| self.printed_operators.insert(op.id)));
        for op in new.into_iter().rev() {
            self.renderer.note(out, &Note::bare(Body::Operator(op.clone())));
        }
        self.renderer.event(out, event);
    }
}
