//! Opens each process's events, without the launches that `--id`, `--last`, `--since` and `--until` cannot pick.

use std::ops::RangeInclusive;

use cudatrace_trace::event::LaunchId;
use cudatrace_trace::read::{Events, Excerpt, Selection, Source, Survey};

use crate::postmortem;

/// The memory for what is kept of the chunks that are passed over, which all processes share.
const ROOM_FOR_OUTLINES: usize = 256 << 20;
/// A survey keeps its file open, so a trace of more processes is surveyed anew in each pass.
const MOST_KEPT_SURVEYS: usize = 256;
/// A tail starts this many ids longer than asked for, since graph launches and filters leave some out.
const SPARE_IDS: u64 = 1024;
const TAIL_GROWTH: u64 = 16;

pub struct Reader<'a> {
    selection: &'a Selection,
    /// The ids outside which nothing is printed; empty for all.
    ids: &'a [RangeInclusive<LaunchId>],
    following: bool,
    /// Under `--last`, by the place of their process in the trace.
    tails: Vec<Tail>,
    /// Whether the events are to say what pointers refer to.
    pub explains_pointers: bool,
}

/// The end of a process, in which its last launches are looked for.
struct Tail {
    ids: u64,
    /// Settled when it is first read, since a running process goes on. It is 0 where nothing is left out.
    first_id: Option<LaunchId>,
    survey: Option<Survey>,
}

impl<'a> Reader<'a> {
    pub fn new(selection: &'a Selection, ids: &'a [RangeInclusive<LaunchId>], following: bool) -> Self {
        Self { selection, ids, following, tails: Vec::new(), explains_pointers: false }
    }

    /// From now on, reads only as much of each process as is likely to hold its last `count` launches.
    pub fn keep_to_tails(&mut self, processes: usize, count: usize) {
        let ids = (count as u64).saturating_mul(2).saturating_add(SPARE_IDS);
        self.tails.resize_with(processes, || Tail { ids, first_id: None, survey: None });
    }

    /// Launches of the process before this id may have been left out.
    pub fn tail_start(&self, place: usize) -> LaunchId {
        self.tails.get(place).and_then(|tail| tail.first_id).unwrap_or(0)
    }

    pub fn lengthen_tail(&mut self, place: usize) {
        let tail = &mut self.tails[place];
        (tail.ids, tail.first_id) = (tail.ids.saturating_mul(TAIL_GROWTH), None);
    }

    pub fn open(&mut self, sources: &[Source], place: usize) -> anyhow::Result<Events> {
        let mut events = self.open_excerpt(sources, place)?;
        // An id may be one that `why` has named.
        if !self.ids.is_empty() {
            postmortem::keep_unfinished(&sources[place], &mut events);
        }
        Ok(events)
    }

    fn open_excerpt(&mut self, sources: &[Source], place: usize) -> anyhow::Result<Events> {
        let (source, selection) = (&sources[place], self.selection);
        let mut tail = self.tails.get_mut(place);
        // What a followed process has yet to write may be wanted, whatever a survey finds.
        let is_bounded =
            !self.following && (!self.ids.is_empty() || selection.since_ns.or(selection.until_ns).is_some());
        let survey = match tail.as_mut().and_then(|tail| tail.survey.take()) {
            Some(survey) => Some(survey),
            None if is_bounded || tail.is_some() => source.survey(ROOM_FOR_OUTLINES / sources.len())?,
            None => None,
        };
        let Some(survey) = survey else {
            return Ok(source.events(selection)?);
        };
        let mut excerpt = if is_bounded { survey.excerpt(self.ids, selection) } else { Excerpt::whole() };
        if let Some(tail) = &mut tail {
            let first_id = tail.first_id.get_or_insert_with(|| {
                let last_id = excerpt.within(0..=survey.last_id()).last_id().unwrap_or(0);
                Some(last_id.saturating_sub(tail.ids)).filter(|&id| Some(id) > excerpt.first_id()).unwrap_or(0)
            });
            excerpt = excerpt.within(*first_id..=LaunchId::MAX);
        }
        if self.explains_pointers {
            excerpt = survey.with_order_of_frees(excerpt);
        }
        let events = source.events_around(&survey, excerpt, selection);
        if let Some(tail) = tail.filter(|_| sources.len() <= MOST_KEPT_SURVEYS) {
            tail.survey = Some(survey);
        }
        Ok(events)
    }
}
