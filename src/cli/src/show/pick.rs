//! Which events `--kernel`, `--id`, `--failed` and `--last` leave.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use cudatrace_trace::event::{Body, Event, Launch, LaunchId, Note};
use cudatrace_trace::names::{Filter, Names};
use cudatrace_trace::read::Trace;

use super::merge::{Merge, Step, entry_at};
use super::reader::Reader;
use crate::progress::Progress;

#[derive(Clone)]
pub struct Wanted {
    /// The reader has applied it to launches already.
    pub kernel: Option<Filter>,
    pub ids: Vec<RangeInclusive<LaunchId>>,
    pub failed: bool,
    pub all_notes: bool,
    /// A log without its losses would read back as a whole one. Text has them on stderr.
    pub all_losses: bool,
}

impl Wanted {
    fn names_id(&self, id: LaunchId) -> bool {
        self.ids.iter().any(|span| span.contains(&id))
    }
}

#[derive(Clone)]
pub struct Picker {
    wanted: Wanted,
    last: bool,
    /// `--last` has cut off a beginning, which is not over yet.
    is_early: bool,
    /// By the place of their process in the trace.
    processes: Vec<ProcessState>,
}

#[derive(Clone, Default)]
struct ProcessState {
    /// What `--last` leaves.
    window: Option<RangeInclusive<LaunchId>>,
    /// The line of the graph launch being read, held back until one of its kernels is picked.
    heading: Option<Note>,
    /// The ids of the kernels of a graph launch that `--id` named.
    named_kernels: Option<RangeInclusive<LaunchId>>,
}

/// Of one process's picked launches, the last that is too early for `--last`, and the last of all.
#[derive(Clone, Copy, Default)]
struct Ending {
    dropped: Option<LaunchId>,
    seen: LaunchId,
}

impl Picker {
    pub fn new(wanted: Wanted) -> Self {
        Self { wanted, last: false, is_early: false, processes: Vec::new() }
    }

    pub fn asks_for_kernels(&self) -> bool {
        self.is_filtering() || self.last
    }

    fn is_filtering(&self) -> bool {
        self.wanted.kernel.is_some() || !self.wanted.ids.is_empty() || self.wanted.failed
    }

    /// Reads the ends of the processes, further back each time, to find where the trace's last `count` launches
    /// begin. Unless `open_ended`, launches made since are left out.
    pub fn keep_last(
        &mut self,
        count: usize,
        trace: &Trace,
        reader: &mut Reader<'_>,
        open_ended: bool,
    ) -> anyhow::Result<()> {
        self.last = true;
        reader.keep_to_tails(trace.sources.len(), count);
        let endings = loop {
            let endings = self.clone().scout(count, trace, reader)?;
            // Once a launch of a tail is too early to be wanted, so are all those before the tail.
            let is_short = |&place: &usize| {
                let (start, Ending { dropped, .. }) = (reader.tail_start(place), endings[place]);
                start > 0 && dropped < Some(start)
            };
            let short = Vec::from_iter((0..endings.len()).filter(is_short));
            if short.is_empty() {
                break endings;
            }
            short.into_iter().for_each(|place| reader.lengthen_tail(place));
        };
        for (place, Ending { dropped, seen }) in endings.into_iter().enumerate() {
            self.is_early |= dropped.is_some();
            let first = dropped.map_or(0, |id| id.saturating_add(1));
            let last = if open_ended { LaunchId::MAX } else { seen };
            entry_at(&mut self.processes, place).window = Some(first..=last);
        }
        Ok(())
    }

    /// Only ids are held, so nothing is rendered in vain.
    fn scout(mut self, count: usize, trace: &Trace, reader: &mut Reader<'_>) -> anyhow::Result<Vec<Ending>> {
        let mut kept = VecDeque::new();
        let mut endings = vec![Ending::default(); trace.sources.len()];
        let progress = Progress::new("finding the end");
        Merge::new(false).with_progress(&progress).drain(&trace.sources, reader, |place, step| {
            let Step::Event(event) = step else {
                return Ok(());
            };
            self.pick(place, event, |event| {
                if let Event::Launch(launch) = event {
                    endings[place].seen = launch.id;
                    kept.push_back((place, launch.id));
                }
                if kept.len() > count
                    && let Some((place, id)) = kept.pop_front()
                {
                    endings[place].dropped = Some(id);
                }
            });
            Ok(())
        })?;
        Ok(endings)
    }

    /// Hands `show` the event if it is picked, after the graph launch that it belongs to.
    #[inline]
    pub fn pick(&mut self, place: usize, event: Event<'_>, mut show: impl FnMut(Event<'_>)) {
        entry_at(&mut self.processes, place);
        match event {
            Event::Launch(launch) if self.keeps_launch(launch, &self.processes[place]) => {
                self.is_early = false;
                let heading = self.processes[place].heading.take();
                if let Some(heading) = heading.filter(|_| launch.graph.is_some()) {
                    show(Event::Note(&heading));
                }
                show(event);
            }
            Event::Launch(_) => {}
            Event::Note(note) => {
                let is_kept = self.keeps_note(note);
                if let Body::GraphLaunch(graph) = &note.body {
                    let is_named = self.wanted.names_id(graph.id);
                    let state = &mut self.processes[place];
                    state.heading = (!is_kept).then(|| note.clone());
                    let kernels = graph.id..=graph.id.saturating_add(graph.kernels.into());
                    state.named_kernels = is_named.then_some(kernels);
                }
                if is_kept {
                    show(event);
                }
            }
        }
    }

    fn keeps_launch(&self, launch: &Launch<'_>, state: &ProcessState) -> bool {
        let holds = |ids: &RangeInclusive<LaunchId>| ids.contains(&launch.id);
        let is_named = self.wanted.names_id(launch.id) || state.named_kernels.iter().any(holds);
        (self.wanted.ids.is_empty() || is_named)
            && (!self.wanted.failed || launch.failed())
            && state.window.iter().all(holds)
    }

    fn keeps_note(&self, note: &Note) -> bool {
        let (id, symbol) = match &note.body {
            Body::Loss(_) if self.wanted.all_losses => return true,
            _ if self.is_early => return false,
            Body::GraphLaunch(graph) => (Some(graph.id), None),
            _ if self.wanted.all_notes => return true,
            // The look-up of a kernel that has no code for this GPU is all there is of its launch.
            Body::Error(image) => (None, image.symbol.as_deref()),
            _ => (None, None),
        };
        let names = |filter: &Filter| symbol.is_some_and(|s| filter.matches(s, &Names::of(s)));
        (self.wanted.ids.is_empty() || id.is_some_and(|id| self.wanted.names_id(id)))
            && (!self.wanted.failed || note.failure().is_some())
            && self.wanted.kernel.iter().all(names)
    }
}
