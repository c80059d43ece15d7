//! One process's lines for people.

use std::collections::HashMap;

use cudatrace_trace::event::{Event, Launch, Process};
use cudatrace_trace::settings::NameStyle;
use cudatrace_trace::text;

use super::Printer;

#[derive(Clone, Copy)]
pub struct Style {
    pub names: NameStyle,
    /// Calls that went well, too.
    pub all_notes: bool,
    /// The kernels of every replay, not only of a graph's first.
    pub all_replays: bool,
}

pub struct Text {
    process: Process,
    style: Style,
    /// By graph, the replay whose kernels were listed.
    listed_replays: HashMap<u32, u64>,
}

impl Text {
    pub fn new(process: &Process, style: Style) -> Self {
        Self {
            process: process.clone(),
            style,
            listed_replays: HashMap::new(),
        }
    }

    fn is_repeat(&mut self, launch: &Launch<'_>) -> bool {
        let place = launch.graph.filter(|_| !self.style.all_replays);
        place.is_some_and(|place| {
            *self.listed_replays.entry(place.id).or_insert(place.replay) != place.replay
        })
    }
}

impl Printer for Text {
    fn print(&mut self, out: &mut String, event: Event<'_>) {
        match event {
            Event::Launch(launch) if !self.is_repeat(launch) => {
                text::write_launch(out, &self.process, launch, self.style.names);
            }
            Event::Note(note) if self.style.all_notes || text::is_listed(note) => {
                text::write_note(out, &self.process, note);
            }
            _ => {}
        }
    }
}
