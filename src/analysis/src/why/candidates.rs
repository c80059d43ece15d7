//! The launches that the GPU may have been running when it stopped.

use std::collections::{BTreeMap, HashMap};

use cudatrace_trace::event::{Event, Launch, LaunchId};
use cudatrace_trace::read::Error;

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
    /// The marks single out the oldest.
    pub is_pinned_down: bool,
    /// It waits, by an event or the default stream, for another stream's oldest that the marks single out.
    pub is_blocked: bool,
    has_blocked: bool,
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
        let model =
            query.pass.read(query.index, Options { submissions: true, ..options }, |then, event, selected| {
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
        // Marks are in the order of ids only among one thread's launches, so the oldest is singled
        // out only if the launches on either side of it are its own thread's.
        let Some(queue) = self.streams.get_mut(&op.stream) else {
            let is_pinned_down = model.mark(op.stream).is_some_and(|mark| {
                (mark.finished_id.saturating_add(1)..=mark.marked_id).contains(&work.last_id)
                    && (mark.finished_id == 0 || model.order.marked_thread(op.stream) == Some(op.tid))
            });
            let mut stuck = self.streams.values_mut().filter(|queue| queue.is_pinned_down);
            let blocker = stuck.find(|queue| then.order.is_before(&queue.oldest.op, op));
            let is_blocked = blocker.is_some();
            if let Some(blocker) = blocker {
                blocker.has_blocked = true;
            }
            self.streams
                .insert(op.stream, Queue { oldest: *work, len: 1, is_pinned_down, is_blocked, has_blocked: false });
            return if is_blocked { Progress::Waiting } else { Progress::Oldest };
        };
        queue.len += 1;
        if queue.len == 2 && op.tid != queue.oldest.op.tid {
            queue.is_pinned_down = false;
            self.is_in_doubt |= queue.has_blocked;
        }
        if queue.is_pinned_down || queue.is_blocked { Progress::Waiting } else { Progress::Later }
    }

    /// Whether the trace holds every launch that may not have finished.
    pub fn are_complete(&self) -> bool {
        let ProcessModel { gaps, marks, devices, order, .. } = &self.query.model;
        let evicted_have_finished = |id: LaunchId| match marks {
            Some(marks) => {
                (marks.streams.iter()).all(|mark| mark.finished_id >= mark.marked_id || mark.finished_id >= id)
            }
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
