//! Reads one process, and goes on reading it for as long as it lives.

use std::os::unix::fs::MetadataExt;

use cudatrace_trace::event::{Body, Event, LossKind, Note};
use cudatrace_trace::read::{Error, Events, Selection, Source};
use cudatrace_trace::settings::Timing;

use super::busiest::Busiest;
use super::schema::{LastCall, ProcessRow, Step};
use super::trouble::{Failures, OpenCall, Standing};
use super::vitals::{Job, Vitals};
use crate::findings::Owner;
use crate::model::{Options, ProcessModel, State};

const EVENTS_BETWEEN_UPDATES: u64 = 1 << 16;
const MOST_TRIES: usize = 3;
const SPARE_DEFINITIONS: usize = 1 << 10;
/// A call that has been open for less than this is just being made, and says less than the one before it.
const OPEN_TO_BE_SHOWN_NS: u64 = 100_000_000;

/// What one refresh of one process is given.
pub struct Round<'a> {
    pub source: &'a Source,
    pub selection: &'a Selection,
    pub busiest: &'a mut Busiest,
    /// From before its file is looked at, so that slow reading is not taken for a stall.
    pub now_unix_ns: u64,
    pub may_search: bool,
    pub most_untimed: usize,
    pub progress: &'a dyn Fn(f64),
}

/// A file's inode and length, which change when `record` adds to it or compacts it.
type Stamp = Option<(u64, u64)>;

#[derive(Default)]
enum Reading {
    /// From the oldest event that there is.
    #[default]
    Anew,
    Following(Box<Events>),
    /// Its process is gone. An open file would keep its space on the disk after compaction.
    Closed(Stamp),
}

#[derive(Default)]
pub struct Monitor {
    pub model: ProcessModel,
    pub failures: Failures,
    /// Why it is no longer read, though its process may live.
    pub problem: Option<String>,
    reading: Reading,
    vitals: Vitals,
    /// How many graphs, streams and kernels the reader knew of after its first round.
    first_definitions: Option<usize>,
    step: Option<Step>,
    open_call: Option<OpenCall>,
    now_unix_ns: u64,
}

impl Monitor {
    pub fn is_closed(&self) -> bool {
        matches!(self.reading, Reading::Closed(_))
    }

    /// Whether `--keep` has dropped launches that had not been read.
    pub fn has_missed(&self) -> bool {
        self.vitals.has_missed
    }

    pub fn searches(&self) -> bool {
        self.vitals.search.is_some()
    }

    pub fn refresh(&mut self, mut round: Round<'_>) {
        let source = round.source;
        let stamp = source.path.metadata().ok().filter(|_| source.is_in_place()).map(|it| (it.ino(), it.len()));
        self.now_unix_ns = round.now_unix_ns;
        let outcome = match std::mem::replace(&mut self.reading, Reading::Closed(stamp)) {
            Reading::Closed(known) if known == stamp || stamp.is_none() => return,
            Reading::Closed(_) => self.read_amendments(source),
            Reading::Anew => self.open(&round).and_then(|events| self.read(events, &mut round)),
            Reading::Following(events) => self.resume(events, &mut round).and_then(|it| self.read(it, &mut round)),
        };
        if !self.is_closed() {
            return;
        }
        if let Err(error) = outcome {
            self.problem = Some(error.cause.to_string());
        } else if self.model.state() == State::Unfinished && source.is_in_place() && !source.path.exists() {
            self.problem = Some("its file has been removed".to_owned());
        }
        self.vitals.close();
        (self.model.memory, self.model.tensors, self.model.order) = Default::default();
    }

    fn open(&mut self, round: &Round<'_>) -> Result<Box<Events>, Error> {
        let mut events = Box::new(round.source.events(round.selection)?);
        if events.is_running() {
            round.source.follow(&mut events)?;
        }
        self.model = ProcessModel::new(Options::with_tensors());
        self.model.begin(&mut events);
        self.vitals.start_over();
        self.first_definitions = None;
        Ok(events)
    }

    fn resume(&mut self, mut events: Box<Events>, round: &mut Round<'_>) -> Result<Box<Events>, Error> {
        round.source.follow(&mut events)?;
        if events.is_overtaken() {
            // Only a new reader has the allocations that `--keep` saved from what it dropped.
            return self.open(round);
        }
        self.model.resume(&events);
        for (id, span) in events.late_times(self.vitals.last_id) {
            self.vitals.add_late_time(id, span, round.busiest);
        }
        Ok(events)
    }

    fn read(&mut self, mut events: Box<Events>, round: &mut Round<'_>) -> Result<(), Error> {
        // A ring that turns while it is being listed or read can show a gap where a new reader finds none.
        let mut tries = 1;
        let mut has_gap = self.take_events(&mut events, round, true);
        while has_gap && tries < MOST_TRIES {
            (events, tries) = (self.open(round)?, tries + 1);
            has_gap = self.take_events(&mut events, round, tries < MOST_TRIES);
        }
        self.model.finish(round.source);
        self.step = self.vitals.search.as_mut().and_then(|search| search.step(round.busiest.window.length_ns()));
        let never_returned = self.model.open_calls.iter().map(|call| (&call.api, call.time_ns));
        let oldest = events.open_calls().chain(never_returned).min_by_key(|&(_, time_ns)| time_ns);
        self.open_call = oldest.map(|(api, time_ns)| OpenCall { api: api.clone(), time_ns });
        if events.is_running() {
            events.forget_read();
            // A reader keeps every graph and kernel that it has met, and a new one only those that `--keep` has left.
            let definitions = events.declared().len() + self.vitals.kernels_met();
            let at_first = *self.first_definitions.get_or_insert(definitions);
            let is_bloated =
                round.source.process.modes.keep.is_some() && definitions > 2 * at_first + SPARE_DEFINITIONS;
            self.reading = if has_gap || is_bloated { Reading::Anew } else { Reading::Following(events) };
        }
        Ok(())
    }

    /// Whether the reader found something overwritten. With `stops_at_gap`, it has then been read no further.
    fn take_events(&mut self, events: &mut Events, round: &mut Round<'_>, stops_at_gap: bool) -> bool {
        let (process, is_running) = (&round.source.process, events.is_running());
        if round.may_search || !is_running {
            self.vitals.search.get_or_insert_default();
        }
        let most_untimed = if is_running && process.modes.timing != Timing::Off { round.most_untimed } else { 0 };
        let mut job = Job { busiest: round.busiest, start_unix_ns: process.start_unix_ns, most_untimed };
        let is_live_ring = is_running && process.modes.keep.is_some();
        let (mut count, mut has_gap) = (0u64, false);
        while !(has_gap && stops_at_gap) && events.advance_any() {
            let selected = events.is_selected();
            events.with(|event| {
                has_gap |= is_live_ring && is_overwritten(event);
                if !(has_gap && stops_at_gap) {
                    self.model.apply(event, selected);
                    self.vitals.add(&self.model, event, selected, &mut job);
                    self.failures.add(event);
                }
            });
            count += 1;
            if count.is_multiple_of(EVENTS_BETWEEN_UPDATES) {
                (round.progress)(events.progress());
            }
        }
        has_gap
    }

    /// `record` adds how the command ended, and what a dump said, some time after the process is gone.
    fn read_amendments(&mut self, source: &Source) -> Result<(), Error> {
        for note in source.events(&Selection::default())?.declared() {
            if matches!(note.body, Body::CommandEnd(_) | Body::Fault(_)) {
                self.model.apply(Event::Note(note), true);
            }
        }
        Ok(())
    }

    pub fn row(&self, source: &Source, busiest: &Busiest) -> ProcessRow {
        let Self { model, vitals, .. } = self;
        let state = if self.problem.is_some() && model.ended_ns.is_none() { State::Unfinished } else { model.state() };
        let now_unix_ns = Some(self.now_unix_ns).filter(|_| state == State::Running);
        let now_ns = now_unix_ns.map(|now| now.saturating_sub(source.process.start_unix_ns));
        let open_call = self.open_call.as_ref().filter(|_| state != State::Exited);
        let standing = Standing {
            model,
            activity: &vitals.activity,
            open_call,
            step_ns: self.step.map_or(0, |step| step.time_ns),
            now_ns: now_ns.unwrap_or(0),
            is_end_known: (source.is_recording() || model.command_end.is_some()) && self.problem.is_none(),
        };
        let is_shown =
            |call: &&OpenCall| now_ns.is_none_or(|now| now.saturating_sub(call.time_ns) >= OPEN_TO_BE_SHOWN_NS);
        ProcessRow {
            owner: Owner(source.process.clone()),
            host: source.process.host.clone(),
            state,
            trouble: self.failures.trouble(&standing),
            launches: vitals.launches,
            launches_per_second: vitals.launches_per_second(busiest.window, now_unix_ns),
            step: self.step,
            memory: vitals.memory.reading(),
            last_call: self.last_call(open_call.filter(is_shown), now_ns, busiest),
        }
    }

    fn last_call(&self, open: Option<&OpenCall>, now_ns: Option<u64>, busiest: &Busiest) -> Option<LastCall> {
        let Vitals { activity, last_kernel, last_range, .. } = &self.vitals;
        let (name, range, time_ns) = match (open, last_kernel) {
            (Some(call), _) => (&*call.api, None, call.time_ns),
            (None, Some(kernel)) if activity.was_last_a_launch() => {
                (busiest.kernel_name(*kernel), last_range.clone(), activity.last_ns)
            }
            (None, _) => (activity.last_call()?, None, activity.last_ns),
        };
        let age_ns = now_ns.map(|now| now.saturating_sub(time_ns));
        Some(LastCall { name: name.to_owned(), range, returned: open.is_none(), time_ns, age_ns })
    }
}

/// Ahead of every launch, a loss with a count is only where the ring begins.
fn is_overwritten(event: Event<'_>) -> bool {
    let Event::Note(Note { body: Body::Loss(loss), next_id, .. }) = event else { return false };
    loss.kind == LossKind::Evicted && (loss.count.is_none() || *next_id > 1)
}
