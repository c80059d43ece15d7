//! One process's lines for programs. They read back as the same trace.

use std::collections::HashSet;

use cudatrace_trace::event::{Body, Event, Note, Process, Stack};
use cudatrace_trace::json::Renderer;

use super::printer::Printer;

pub struct Json {
    renderer: Renderer,
    printed_stacks: HashSet<u32>,
}

impl Json {
    /// Prints the `process` line.
    pub fn begin(out: &mut String, process: &Process) -> Self {
        Renderer::process(out, process);
        Self { renderer: Renderer::new(process), printed_stacks: HashSet::new() }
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
        self.renderer.event(out, event);
    }
}
