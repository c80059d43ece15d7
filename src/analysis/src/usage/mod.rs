//! Who holds a process's GPU memory at its peak and at its end, and what grows each step. `memory` and `why` ask it.
//!
//! A first pass finds the launch that steps are counted by, and a second keeps the accounts.

mod ledger;
mod lines;
mod schema;
mod step_numbers;
mod steps;
mod trend;

use std::collections::BTreeMap;

use cudatrace_trace::event::{Body, Event, LaunchId, Memory, Note};
use cudatrace_trace::read::Error;

use self::ledger::{Ledger, When};
use self::lines::Lines;
pub use self::schema::{Alike, DeviceUsage, Growth, Holder, Holding, Maker, Moment, ProcessUsage, Steps, Usage};
pub(crate) use self::step_numbers::step_of;
use self::steps::{Beats, kind_of};
use self::trend::Window;
use crate::findings::Owner;
use crate::model::{Options, ProcessModel};
use crate::pass::Pass;
use crate::stacks::Symbolizer;

/// Reads the process at `index`, up to the refusal at `until_ns` if there is one. `visit` sees the second pass.
pub(crate) fn measure(
    pass: Pass<'_>,
    index: usize,
    until_ns: Option<u64>,
    symbolizer: &mut Symbolizer,
    mut visit: impl FnMut(&ProcessModel, Event<'_>),
) -> Result<(ProcessUsage, ProcessModel), Error> {
    let counts = |event: Event<'_>| until_ns.is_none_or(|ns| event.time_ns() <= ns);
    let (mut beats, mut lines, mut ends_refused) = (Beats::default(), Lines::new(symbolizer), false);
    let first = pass.read(index, Options::default(), |_, event, selected| {
        // A refusal is what it is about, whichever flags chose the finding.
        if counts(event) && (selected || until_ns.is_some()) {
            beats.add(event, &mut lines);
            if let Event::Note(Note { body: Body::Alloc(alloc), .. }) = event {
                ends_refused = alloc.address == 0;
            }
        }
    })?;
    let beat = beats.choose(ends_refused || until_ns.is_some());
    let mut books = Books {
        only_device: first.devices.keys().next().filter(|_| first.devices.len() == 1).copied(),
        beat: beat.as_ref().map(|it| it.kind),
        window: Window::of(beat.as_ref().map_or(0, |it| it.count)),
        ..Books::default()
    };
    let options = Options { memory_until_ns: until_ns, ..Options::with_tensors() };
    let model = pass.read(index, options, |model, event, selected| {
        visit(model, event);
        if counts(event) {
            books.add(model, event, selected || until_ns.is_some(), &mut lines);
        }
    })?;
    let devices = books.devices.iter().map(|(&device, ledgers)| DeviceUsage {
        device,
        memory_bytes: device.and_then(|it| model.devices.get(&it)?.memory_bytes),
        tensors: ledgers.tensors.usage(books.window),
        allocations: ledgers.allocations.usage(books.window),
    });
    let devices = devices.filter(|it| it.tensors.is_some() || it.allocations.is_some()).collect();
    let steps = beat.map(|beat| Steps {
        count: beat.count,
        call_site: beat.call_site,
        kernel: beat.name,
        may_be_layers: beat.may_be_a_layer,
    });
    Ok((ProcessUsage { owner: Owner(pass.trace.sources[index].process.clone()), steps, devices }, model))
}

#[derive(Default)]
struct Ledgers {
    tensors: Ledger,
    allocations: Ledger,
}

#[derive(Default)]
struct Books {
    devices: BTreeMap<Option<u32>, Ledgers>,
    only_device: Option<u32>,
    beat: Option<u64>,
    window: Window,
    step: u64,
}

impl Books {
    fn add(&mut self, model: &ProcessModel, event: Event<'_>, selected: bool, lines: &mut Lines<'_>) {
        let (is_work, after_id) = match event {
            Event::Launch(launch) => (true, launch.id),
            Event::Note(note) => {
                self.add_note(model, note, lines);
                let is_work = matches!(note.body, Body::Alloc(_) | Body::Copy(_) | Body::GraphLaunch(_));
                (is_work, note.next_id.saturating_sub(1))
            }
        };
        // What `--keep` saved from the part that it dropped is not all that was live then.
        let is_restored = model.gaps.evicted.is_some_and(|last_id| after_id <= last_id);
        if !selected || !is_work || is_restored {
            return;
        }
        self.mark(event.time_ns(), after_id);
        if self.beat.is_some() && kind_of(event, lines).map(|it| it.0) == self.beat && self.step <= self.window.last {
            for ledger in self.devices.values_mut().flat_map(|it| [&mut it.tensors, &mut it.allocations]) {
                ledger.add_step(self.step, self.window);
            }
            self.step += 1;
        }
    }

    fn add_note(&mut self, model: &ProcessModel, note: &Note, lines: &mut Lines<'_>) {
        for change in &model.memory.changes {
            let facts = &change.allocation.facts;
            if matches!(facts.memory, Memory::Pinned | Memory::Imported) {
                continue;
            }
            let site = lines.of(change.allocation.stack.as_ref());
            let ledgers = self.devices.entry(facts.device.or(self.only_device)).or_default();
            if facts.is_tensor() { &mut ledgers.tensors } else { &mut ledgers.allocations }.apply(change, site);
        }
        if let Body::Alloc(refused) = &note.body
            && refused.address == 0
            && let Some(ledgers) = self.devices.get_mut(&refused.device.or(self.only_device))
        {
            ledgers.tensors.restate(refused.allocated_bytes, refused.reserved_bytes);
        }
    }

    fn mark(&mut self, time_ns: u64, after_id: LaunchId) {
        for Ledgers { tensors, allocations } in self.devices.values_mut() {
            let cuda_bytes = allocations.bytes;
            for ledger in [tensors, allocations] {
                if ledger.is_above_its_peak() {
                    ledger.mark(When::Peak, time_ns, after_id, cuda_bytes);
                }
                ledger.mark(When::End, time_ns, after_id, cuda_bytes);
            }
        }
    }
}
