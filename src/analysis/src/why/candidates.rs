//! The launches that the GPU may have been running when it stopped.

use std::collections::{BTreeMap, HashMap};

use cudatrace_trace::event::{Event, Launch, LaunchId, StreamMark};
use cudatrace_trace::read::Error;

use super::eviction;
use super::query::Query;
use crate::findings::MAX_LAUNCHES;
use crate::model::{Options, ProcessModel, Submission};

/// What is known of a launch on the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Finished,
    /// The first on its stream that is not known to have finished.
    Oldest,
    /// A later one, which may have begun or even finished.
    Later,
    /// The marks show that one that it must wait for has not finished.
    Waiting,
    /// It never reached the GPU, or came after the fault.
    Absent,
}

/// One stream's submissions that are not known to have finished.
#[derive(Debug)]
pub struct Queue {
    pub oldest: Submission,
    pub len: u64,
    /// It waits, by an event or the default stream, for a launch that the marks show to be unfinished.
    pub is_blocked: bool,
    has_blocked: bool,
    /// `--keep` dropped nothing ahead of the oldest.
    has_first: bool,
    /// The submissions up to the first mark that was not written, and the ids that they have taken.
    suspects: u64,
    suspect_ids: u64,
    last_suspect: Option<Submission>,
    /// The GPU has not come past the suspects, and all of them are in the trace.
    is_narrowed: bool,
}

impl Queue {
    fn new(oldest: &Submission, is_narrowed: bool, is_blocked: bool) -> Self {
        let (has_blocked, has_first, suspects, suspect_ids, last_suspect) = Default::default();
        Self {
            oldest: *oldest,
            len: 1,
            is_blocked,
            has_blocked,
            has_first,
            suspects,
            suspect_ids,
            last_suspect,
            is_narrowed,
        }
    }

    fn add_suspect(&mut self, work: &Submission, model: &ProcessModel, mark: Option<&StreamMark>, most_ids: u64) {
        self.suspects += 1;
        self.suspect_ids += work.last_id - work.id + 1;
        let is_whole = mark.is_some_and(|mark| eviction::has_all_up_to(model, mark, work.id));
        self.has_first |= is_whole;
        self.is_narrowed &= is_whole;
        if self.suspect_ids >= most_ids || mark.is_some_and(|mark| work.last_id >= mark.marked_id) {
            self.last_suspect = Some(*work);
        }
    }

    /// A submission that the marks show to be unfinished, so that nothing behind it has begun.
    pub fn unfinished(&self) -> Option<&Submission> {
        self.last_suspect.as_ref().filter(|_| self.is_narrowed)
    }

    /// Whether the marks single out the oldest.
    pub fn is_pinned_down(&self) -> bool {
        self.unfinished().is_some() && self.suspects == 1
    }
}

/// Follows a process's events, and gives each launch its [`Progress`].
pub struct Queues<'a> {
    query: &'a Query<'a>,
    pub streams: HashMap<u32, Queue>,
    /// A stream was taken to be blocked by a launch that the marks turned out not to single out.
    is_in_doubt: bool,
}

impl<'a> Queues<'a> {
    /// The second pass, which returns the model that `options` ask for. `visit` is given that model as it
    /// stood at each event, the event, its progress if it is a launch, and whether it is selected.
    pub fn walk(
        query: &'a Query<'a>,
        options: Options,
        mut visit: impl FnMut(&ProcessModel, Event<'_>, Progress, bool),
    ) -> Result<(Self, ProcessModel), Error> {
        let (mut queues, mut current) = (Self { query, streams: HashMap::new(), is_in_doubt: false }, Progress::Absent);
        let options = Options { submissions: true, unfinished: true, marks: query.evidence.marks.clone(), ..options };
        let model = query.pass.read(query.index, options, |then, event, selected| {
            if let Some(work) = then.submission() {
                current = queues.submit(then, work, event);
            }
            let is_launch = matches!(event, Event::Launch(Launch { captured: false, .. }));
            visit(then, event, if is_launch { current } else { Progress::Absent }, selected);
        })?;
        Ok((queues, model))
    }

    fn submit(&mut self, then: &ProcessModel, work: &Submission, event: Event<'_>) -> Progress {
        let (model, op) = (&self.query.model, &work.op);
        let failed = match event {
            Event::Launch(launch) => launch.failed(),
            Event::Note(note) => note.failure().is_some(),
        };
        // A launch that blocks returns its own kernel's fault, and another thread can launch the
        // faulting kernel while the call that reports it is waiting.
        let ran = match &model.fault {
            Some(fault) if fault.is_launch && fault.next_id == work.id => true,
            Some(fault) if work.id >= fault.next_id && op.time_ns >= fault.returned_ns => false,
            _ => !failed,
        };
        if !ran || model.dumped_ns.as_ref().is_some_and(|span| op.time_ns >= span.end) {
            return Progress::Absent;
        } else if model.order.has_finished(op) {
            return Progress::Finished;
        }
        let launches_to_a_mark = self.query.source.process.modes.launches_to_a_mark().into();
        let mark = model.mark(op.stream);
        let Some(queue) = self.streams.get_mut(&op.stream) else {
            let is_narrowed = mark.is_some_and(|mark| {
                // If that launch has been evicted, it was made long before this one.
                let is_in_order = model
                    .order
                    .marked_thread(op.stream)
                    .map_or_else(|| mark.finished_id <= model.gaps.evicted.unwrap_or(0), |thread| thread == op.tid);
                (mark.finished_id.saturating_add(1)..=mark.marked_id).contains(&work.last_id) && is_in_order
            });
            let is_ahead = |queue: &&mut Queue| queue.unfinished().is_some_and(|it| then.order.is_before(&it.op, op));
            let blocker = self.streams.values_mut().find(is_ahead);
            let is_blocked = blocker.is_some();
            if let Some(blocker) = blocker {
                blocker.has_blocked = true;
            }
            let mut queue = Queue::new(work, is_narrowed, is_blocked);
            queue.add_suspect(work, model, mark, launches_to_a_mark);
            self.streams.insert(op.stream, queue);
            return if is_blocked { Progress::Waiting } else { Progress::Oldest };
        };
        queue.len += 1;
        // Marks are in the order of ids only among one thread's launches, so they narrow the queue only if
        // its suspects, and the launches on either side of them, are one thread's.
        if queue.len == queue.suspects + 1 && op.tid != queue.oldest.op.tid {
            queue.is_narrowed = false;
            self.is_in_doubt |= queue.has_blocked;
        }
        let is_waiting = queue.unfinished().is_some() || queue.is_blocked;
        if queue.last_suspect.is_none() {
            queue.add_suspect(work, model, mark, launches_to_a_mark);
        }
        if is_waiting { Progress::Waiting } else { Progress::Later }
    }

    /// The streams on which the GPU may have stopped in a launch that the trace lacks.
    pub fn blind_streams(&self) -> impl Iterator<Item = &'a StreamMark> {
        let is_seen = |stream| self.streams.get(&stream).is_some_and(|queue| queue.has_first);
        eviction::blind_streams(&self.query.model).filter(move |mark| !is_seen(mark.stream))
    }

    /// Whether the trace holds every launch that the GPU may have stopped in.
    pub fn are_complete(&self) -> bool {
        let model @ ProcessModel { gaps, marks, devices, order, .. } = &self.query.model;
        let marks_every_launch = self.query.source.process.modes.launches_to_a_mark() == 1;
        let is_complete = |mark: &StreamMark| {
            marks_every_launch && mark.finished_id >= mark.marked_id
                || eviction::has_all_up_to(model, mark, LaunchId::MAX)
                || self.streams.get(&mark.stream).is_some_and(|queue| queue.unfinished().is_some())
        };
        let evicted_have_finished = |id: LaunchId| match marks {
            Some(marks) => marks.streams.iter().all(is_complete),
            None => !devices.is_empty() && devices.keys().all(|&device| order.device_is_past(device, id)),
        };
        !(self.is_in_doubt || gaps.may_lack_anything() || gaps.unseen || gaps.filter.is_some())
            && gaps.evicted.is_none_or(evicted_have_finished)
    }
}

/// The best of any number of launches, in bounded memory. The smallest key is the best.
#[derive(Debug)]
pub struct Ranking<K, T> {
    best: BTreeMap<K, T>,
    pub count: u64,
    pub any_selected: bool,
}

impl<K, T> Default for Ranking<K, T> {
    fn default() -> Self {
        Self { best: BTreeMap::new(), count: 0, any_selected: false }
    }
}

impl<K: Ord, T> Ranking<K, T> {
    pub fn add(&mut self, key: K, item: T, selected: bool) {
        self.count += 1;
        self.any_selected |= selected;
        self.best.insert(key, item);
        if self.best.len() > MAX_LAUNCHES {
            self.best.pop_last();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.best.values()
    }
}
