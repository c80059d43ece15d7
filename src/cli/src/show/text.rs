//! One process's lines for people.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Write;
use std::rc::Rc;

use cudatrace_analysis::fields;
use cudatrace_analysis::model::{Options, ProcessModel};
use cudatrace_analysis::stacks::Symbolizer;
use cudatrace_trace::event::{Body, Event, Launch, Note, Process, Stack, Transfer};
use cudatrace_trace::settings::NameStyle;
use cudatrace_trace::text::{self, Escaped, ScannedBuffer};

use super::printer::Printer;

#[derive(Clone, Copy)]
pub struct Style {
    pub names: NameStyle,
    /// Calls that went well, too.
    pub all_notes: bool,
    /// The kernels of every replay, not only of a graph's first.
    pub all_replays: bool,
    /// Every frame of a stack, not only its call site; every operator; structs whole; and the buffers that a launch left alone.
    pub whole_stacks: bool,
}

pub struct Text {
    process: Process,
    style: Style,
    /// By graph, the replay whose kernels were listed.
    listed_replays: HashMap<u32, u64>,
    model: ProcessModel,
    symbolizer: Rc<RefCell<Symbolizer>>,
    /// By stack, its lines.
    stacks: HashMap<u32, String>,
    /// The stack of the last graph launch, which its kernels have too unless they have their capture's.
    replay_stack: Option<u32>,
}

impl Text {
    pub fn new(process: &Process, style: Style, symbolizer: Rc<RefCell<Symbolizer>>) -> Self {
        Self {
            process: process.clone(),
            style,
            listed_replays: HashMap::new(),
            model: ProcessModel::new(Options::with_tensors()),
            symbolizer,
            stacks: HashMap::new(),
            replay_stack: None,
        }
    }

    fn is_repeat(&mut self, launch: &Launch<'_>) -> bool {
        let place = launch.graph.filter(|_| !self.style.all_replays);
        place.is_some_and(|place| *self.listed_replays.entry(place.id).or_insert(place.replay) != place.replay)
    }

    fn print_launch(&mut self, out: &mut String, launch: &Launch<'_>) {
        text::write_annotated_launch(out, &self.process, launch, self.style.names, &mut |out, _, argument| {
            self.model.annotate(out, launch.stream, argument);
        });
        let arguments =
            launch.arguments().enumerate().filter(|(_, it)| self.style.whole_stacks && fields::is_struct(it));
        for (index, bytes) in arguments.filter_map(|(index, it)| Some((index, it.bytes?))) {
            for (name, value) in fields::parts(launch.kernel(), index, bytes) {
                let _ = writeln!(out, "    argument {index}, {}: {value}", Escaped(&name));
            }
        }
        for buffer in launch.buffers.into_iter().flatten() {
            if self.style.whole_stacks || buffer.is_changed() {
                let _ = writeln!(out, "    argument {}: {}", buffer.argument, ScannedBuffer(buffer));
            }
        }
        for op in launch.op.iter().filter(|_| self.style.whole_stacks).flat_map(|op| op.outwards()) {
            let forward = op.forward.as_ref().map(|name| format!(", the gradient of {name}")).unwrap_or_default();
            let _ = writeln!(out, "    in {}", Escaped(&format!("{op}{forward}")));
        }
        match (launch.stack, launch.graph) {
            (Some(stack), None) => self.print_stack(out, stack),
            (Some(stack), Some(_)) if self.replay_stack != Some(stack.id) => {
                self.print_stack(out, stack);
                // A log may give the replay's stack on each kernel, and not on the graph launch.
                self.replay_stack.get_or_insert(stack.id);
            }
            _ => {}
        }
    }

    fn print_note(&mut self, out: &mut String, note: &Note) {
        text::write_note(out, &self.process, note);
        if let Body::Alloc(alloc) = &note.body
            && let Some(number) = self.model.memory.number_at(alloc.address)
        {
            out.pop();
            let _ = writeln!(out, " [alloc {number}]");
        }
        if let Body::Copy(Transfer { buffer: Some(buffer), .. }) = &note.body {
            let _ = writeln!(out, "    {}", ScannedBuffer(buffer));
        }
        if let Some(stack) = &note.stack {
            self.print_stack(out, stack);
        }
        if matches!(note.body, Body::GraphLaunch(_)) {
            self.replay_stack = note.stack.as_ref().map(|stack| stack.id);
        }
    }

    fn print_stack(&mut self, out: &mut String, stack: &Stack) {
        let lines = || stack_lines(stack, self.style, &mut self.symbolizer.borrow_mut());
        out.push_str(self.stacks.entry(stack.id).or_insert_with(lines));
    }
}

fn stack_lines(stack: &Stack, style: Style, symbolizer: &mut Symbolizer) -> String {
    let lines = if style.whole_stacks { symbolizer.lines(stack) } else { Vec::from_iter(symbolizer.call_site(stack)) };
    lines.iter().fold(String::new(), |mut out, line| {
        let _ = writeln!(out, "    from {}", Escaped(line));
        out
    })
}

impl Printer for Text {
    fn print(&mut self, out: &mut String, event: Event<'_>) {
        match event {
            Event::Launch(launch) if !self.is_repeat(launch) => self.print_launch(out, launch),
            Event::Note(note) if self.style.all_notes || text::is_listed(note) => self.print_note(out, note),
            _ => {}
        }
    }

    fn observe(&mut self, event: Event<'_>) {
        self.model.apply(event, true);
    }
}
