//! Walks several processes' events as one stream, in order of the wall clock.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use cudatrace_trace::event::{Event, Process};
use cudatrace_trace::read::{Events, Source};

use super::reader::Reader;
use crate::progress::Progress;

/// Progress is costly to work out.
const EVENTS_PER_UPDATE: u64 = 1 << 18;

pub enum Step<'a> {
    Begin(&'a Process),
    Event(Event<'a>),
    /// One that the selection leaves out, though it may bear on those that it keeps.
    Skipped(Event<'a>),
    End,
}

/// A process is opened when the walk reaches its start and closed at its end, so a trace of
/// thousands of short processes holds few at a time.
pub struct Merge<'a> {
    following: bool,
    progress: Option<&'a Progress>,
    /// By the place of their process among the sources.
    open: BTreeMap<usize, Events>,
    /// How many sources have been taken in, and the stored length of those that have ended.
    known: usize,
    ended_len: u64,
    steps: u64,
}

impl<'a> Merge<'a> {
    pub fn new(following: bool) -> Self {
        Self { following, progress: None, open: BTreeMap::new(), known: 0, ended_len: 0, steps: 0 }
    }

    pub fn with_progress(mut self, progress: &'a Progress) -> Self {
        self.progress = Some(progress);
        self
    }

    /// Whether a followed process may have more.
    pub fn is_live(&self) -> bool {
        !self.open.is_empty()
    }

    /// Visits all that there is now, with the place of its process. When following, call it again
    /// for more, with any new sources added at the end.
    pub fn drain(
        &mut self,
        sources: &[Source],
        reader: &mut Reader<'_>,
        mut visit: impl FnMut(usize, Step<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        // Each process waits under the time of its next event, or of its start.
        let mut due = BinaryHeap::new();
        for (&place, events) in &mut self.open {
            sources[place].follow(events)?;
            due.push(Reverse((0, place)));
        }
        for (place, source) in sources.iter().enumerate().skip(self.known) {
            due.push(Reverse((source.process.start_unix_ns, place)));
        }
        self.known = sources.len();

        while let Some(Reverse((_, place))) = due.pop() {
            let source = &sources[place];
            let mut events = match self.open.remove(&place) {
                Some(events) => events,
                None => {
                    visit(place, Step::Begin(&source.process))?;
                    let mut events = reader.open(sources, place)?;
                    if self.following {
                        source.follow(&mut events)?;
                    }
                    events
                }
            };
            let until = due.peek().map_or((u64::MAX, usize::MAX), |Reverse(next)| *next);
            let next = self.visit_until(until, sources, place, &mut events, &mut visit)?;
            due.extend(next.map(|time| Reverse((time, place))));
            if next.is_some() || self.following && events.is_running() {
                self.open.insert(place, events);
            } else {
                self.ended_len += source.stored_len();
                visit(place, Step::End)?;
            }
        }
        Ok(())
    }

    /// Visits the event that `events` stands at, if any, and those after it up to `until`, which is a time
    /// and the place that breaks a tie. Returns the time of the one that it stops at.
    fn visit_until(
        &mut self,
        until: (u64, usize),
        sources: &[Source],
        place: usize,
        events: &mut Events,
        visit: &mut impl FnMut(usize, Step<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<Option<u64>> {
        let start = sources[place].process.start_unix_ns;
        events.with(|event| visit(place, Step::Event(event))).transpose()?;
        while events.advance_any() {
            let is_selected = events.is_selected();
            let outcome = events.with(|event| match start.saturating_add(event.time_ns()) {
                _ if !is_selected => visit(place, Step::Skipped(event)).map(|()| None),
                time if (time, place) > until => Ok(Some(time)),
                _ => visit(place, Step::Event(event)).map(|()| None),
            });
            self.steps += 1;
            if self.steps.is_multiple_of(EVENTS_PER_UPDATE) {
                self.show_progress(sources, (&place, events));
            }
            if let Some(time) = outcome.transpose()?.flatten() {
                return Ok(Some(time));
            }
        }
        Ok(None)
    }

    fn show_progress(&self, sources: &[Source], current: (&usize, &Events)) {
        let Some(progress) = self.progress else {
            return;
        };
        let open = self.open.iter().chain([current]);
        let read = open.map(|(&place, events)| sources[place].stored_len() as f64 * events.progress());
        let whole: u64 = sources.iter().map(Source::stored_len).sum();
        progress.set((self.ended_len as f64 + read.sum::<f64>()) / whole as f64);
    }
}

/// The entry at `place` of a table that grows as processes appear.
pub fn entry_at<T: Default>(table: &mut Vec<T>, place: usize) -> &mut T {
    if table.len() <= place {
        table.resize_with(place + 1, T::default);
    }
    &mut table[place]
}
