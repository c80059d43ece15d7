//! Takes each launch and copy of a process, and keeps the outbreaks.

use std::cell::LazyCell;
use std::ops::Range;
use std::rc::Rc;

use cudatrace_trace::event::{Body, Buffer, Counts, Direction, Event, Launch, LaunchId, Note, Transfer};

use super::flow::Flow;
use super::held::{Held, Reached, inf_sources_of, outbreaks_of};
use super::operators::Role;
use super::outbreak::{Cause, InfSource, Outbreak, Sighting, Summary, Taint};
use super::scaler::Scaler;
use crate::findings::Sites;
use crate::model::ProcessModel;
use crate::values::{Calls, Extents, Types, Work, is_unordered, types, user_of};

const FEWEST_TO_SWEEP: usize = 1024;

pub struct Tracker<'a> {
    types: &'a Types,
    buffers: Extents<Held>,
    sites: Sites,
    calls: Calls,
    outbreaks: Outbreaks,
}

struct Outbreaks {
    /// The trace lacks launches that may have written to anything.
    has_holes: bool,
    scaler: Scaler,
    /// Those whose fate is still open, or was when they were last looked at.
    open: Vec<Rc<Outbreak>>,
    sweep_at: usize,
    summary: Summary,
}

impl Outbreaks {
    fn begin(&mut self, outbreak: Outbreak) -> Rc<Outbreak> {
        if self.open.len() >= self.sweep_at {
            let over = self.open.extract_if(.., |outbreak| Rc::strong_count(outbreak) == 1);
            over.for_each(|outbreak| self.summary.add(outbreak, self.has_holes));
            self.sweep_at = FEWEST_TO_SWEEP.max(2 * self.open.len());
        }
        let outbreak = Rc::new(outbreak);
        self.scaler.add(&outbreak);
        self.open.push(outbreak.clone());
        outbreak
    }

    fn follow_scaler(&mut self, role: Role, all: &[Reached<'_>]) {
        if role == Role::UpdatesScale {
            self.scaler.end_step(&mut self.summary);
        } else if role == Role::ChecksGradients {
            let gradients = || all.iter().filter(|it| it.held.stale.is_none() && it.is_input());
            self.scaler.check(gradients().any(|it| it.before.is_some_and(|it| it != Counts::default())));
            // These came from another rank, whose own trace says how.
            let is_foreign = |it: &&Rc<Outbreak>| matches!(it.cause, Cause::Collective | Cause::Unscanned(_));
            gradients().flat_map(|it| &it.held.taint.outbreaks).filter(is_foreign).for_each(|it| self.scaler.hold(it));
        }
    }
}

/// What a copy takes from the GPU's memory.
#[derive(Default)]
struct Load {
    outbreaks: Vec<Rc<Outbreak>>,
    inf_sources: Vec<InfSource>,
    is_stale: bool,
    /// The launch that last reached it.
    last: Option<LaunchId>,
}

impl<'a> Tracker<'a> {
    pub fn new(types: &'a Types, has_holes: bool) -> Self {
        let (buffers, sites, calls, scaler, open, summary) = Default::default();
        let outbreaks = Outbreaks { has_holes, scaler, open, sweep_at: FEWEST_TO_SWEEP, summary };
        Self { types, buffers, sites, calls, outbreaks }
    }

    pub fn add(&mut self, model: &ProcessModel, event: Event<'_>, selected: bool) {
        self.sites.add(event);
        match event {
            Event::Launch(launch @ Launch { buffers: Some(buffers), .. }) => {
                self.add_launch(model, launch, buffers, selected)
            }
            Event::Note(note @ Note { body: Body::Copy(copy), .. }) if note.failure().is_none() => {
                self.add_copy(model, note, copy, selected);
            }
            _ => {}
        }
    }

    /// Whether NaN was looked for in a buffer of the last launch.
    pub fn is_typed(&mut self, buffer: &Buffer) -> bool {
        let mut known = self.buffers.overlapping(buffer.address..buffer.end());
        self.types.of(buffer).is_some() && !known.any(|(_, held)| held.is_arena)
    }

    pub fn finish(self) -> Summary {
        // That settles which outbreaks end in a result.
        drop(self.buffers);
        let Outbreaks { has_holes, scaler, open, mut summary, .. } = self.outbreaks;
        scaler.finish();
        open.into_iter().for_each(|outbreak| summary.add(outbreak, has_holes));
        summary
    }

    fn add_launch(&mut self, model: &ProcessModel, launch: &Launch<'_>, buffers: &[Buffer], selected: bool) {
        let (call, role, has_holes) = (self.calls.of(launch), Role::of(launch), self.outbreaks.has_holes);
        let held = LazyCell::new(|| Rc::new(Work::of_launch(self.sites.hold(launch))));
        let work = || Rc::clone(&held);
        let races_with = |last| user_of(model, launch).is_some_and(|own| is_unordered(model, last, own));
        let take = |buffer| Reached::take(&mut self.buffers, buffer, self.types, call, has_holes, races_with);
        let mut all = Vec::from_iter(buffers.iter().map(take));
        for reached in &mut all {
            if let Some((last, counts)) = reached.unexplained.zip(reached.before) {
                let seen = reached.sighting(counts, model, launch.op.map(|op| &**op));
                let outbreak = Outbreak::new(work(), Cause::Unscanned(last), seen, selected);
                reached.held.taint.outbreaks = vec![self.outbreaks.begin(outbreak)];
            }
        }
        self.outbreaks.follow_scaler(role, &all);
        let mut flow = Flow::new(model, launch, role, call, &all);
        flow.pass_on(&all, || held.is_backward());
        let begun = flow.new_outbreak(&all, work, selected);
        flow.outbreaks.extend(begun.map(|outbreak| self.outbreaks.begin(outbreak)));
        for mut reached in all {
            flow.leave(&mut reached, work);
            self.buffers.insert(reached.buffer.address..reached.buffer.end(), reached.held);
        }
    }

    fn add_copy(&mut self, model: &ProcessModel, note: &Note, copy: &Transfer, selected: bool) {
        let span = |start: Option<u64>, pitched: Option<u64>| {
            Some(start?..start?.saturating_add(pitched.unwrap_or(copy.bytes)))
        };
        let found = copy.buffer.and_then(|buffer| {
            let dtype = self.types.of_part(&buffer)?;
            Some(Sighting::of(&buffer, dtype, types::counts(buffer.after?, dtype)?, model, None))
        });
        let (counts, is_from_host) = (found.as_ref().map(|it| it.counts), copy.direction == Direction::HostToDevice);
        let from = span(copy.from, copy.from_span).filter(|_| !is_from_host);
        let mut load = from.map(|from| self.load(from, counts)).unwrap_or_default();
        let work = LazyCell::new(|| Rc::new(Work::of_copy(note)));
        if let Some(seen) = found.filter(|it| it.counts.nan > 0 && load.outbreaks.is_empty() && !load.is_stale) {
            let was_written = load.last.is_some() || self.outbreaks.has_holes;
            let cause = match copy.direction {
                Direction::HostToDevice => Some(Cause::Host),
                Direction::DeviceToHost if was_written => Some(Cause::Unscanned(load.last)),
                _ => None,
            };
            load.outbreaks
                .extend(cause.map(|cause| self.outbreaks.begin(Outbreak::new(work.clone(), cause, seen, selected))));
        }
        if is_from_host && counts.is_some_and(|it| it.inf > 0) {
            load.inf_sources.push(work.clone());
        }
        if copy.direction == Direction::DeviceToHost {
            for fate in load.outbreaks.iter().filter(|_| counts.is_some()).map(|outbreak| &outbreak.fate) {
                fate.host_after.update(|first| first.or(Some(note.next_id.saturating_sub(1))));
            }
        } else if let Some(to) = span(copy.to, copy.to_span).filter(|to| !to.is_empty()) {
            self.store(to, Taint { outbreaks: load.outbreaks, is_accounted_for: counts.is_none() }, load.inf_sources);
        }
    }

    /// `counts` are of what was copied, if that was read.
    fn load(&mut self, from: Range<u64>, counts: Option<Counts>) -> Load {
        let mut load = Load::default();
        for (_, held) in self.buffers.overlapping(from) {
            load.outbreaks.extend(held.taint.outbreaks.iter().filter(|_| counts.is_none_or(|it| it.nan > 0)).cloned());
            load.inf_sources.extend(held.inf_sources.iter().filter(|_| counts.is_none_or(|it| it.inf > 0)).cloned());
            held.taint.is_accounted_for |= counts.is_some_and(|it| it.nan > 0);
            (load.is_stale, load.last) = (load.is_stale || held.stale.is_some(), held.scanned.map(|(_, id)| id));
        }
        load
    }

    fn store(&mut self, to: Range<u64>, mut taint: Taint, inf_sources: Vec<InfSource>) {
        let Some(held) = self.buffers.around(to.clone()) else {
            return self.buffers.insert(to, Held { taint, inf_sources, ..Held::default() });
        };
        held.scanned = None;
        held.inf_sources = inf_sources_of(held.inf_sources.iter().chain(&inf_sources));
        if !taint.outbreaks.is_empty() {
            taint.outbreaks = outbreaks_of(taint.outbreaks.iter().chain(&held.taint.outbreaks));
            held.taint.is_accounted_for = true;
            held.taint = taint;
        }
    }
}
