//! The launches that the GPU may have been running when it stopped.

use std::collections::{BTreeMap, HashMap};

use cudatrace_trace::event::{Event, Launch, LaunchId};
use cudatrace_trace::read::Error;

use super::Subject;
use super::finished::Submission;
use crate::findings::MAX_LAUNCHES;

/// What is known of a launch on the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Finished,
    /// The first on its stream that is not known to have finished.
    Oldest,
    /// A later one, which may have begun or even finished.
    Later,
    /// The marks show that an earlier one on its stream has not finished.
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
}

/// Follows a process's events, and gives each launch its [`State`].
pub struct Queues<'a> {
    subject: &'a Subject<'a>,
    pub streams: HashMap<u32, Queue>,
    current: Submission,
    state: State,
}

impl<'a> Queues<'a> {
    /// The second pass. `visit` is given each event, its state if it is a launch, and whether it
    /// is selected.
    pub fn walk(subject: &'a Subject<'a>, mut visit: impl FnMut(Event<'_>, State, bool)) -> Result<Self, Error> {
        let mut queues =
            Self { subject, streams: HashMap::new(), current: Submission::default(), state: State::Absent };
        subject.pass.read_all(subject.place, |event, selected| {
            if let Some(work) = Submission::of(event, &queues.current) {
                queues.current = work;
                queues.state = queues.submit(&work, event);
            }
            let state = match event {
                Event::Launch(Launch { captured: false, .. }) => queues.state,
                _ => State::Absent,
            };
            visit(event, state, selected);
        })?;
        Ok(queues)
    }

    fn submit(&mut self, work: &Submission, event: Event<'_>) -> State {
        let survey = &self.subject.survey;
        let failed = match event {
            Event::Launch(launch) => launch.failed(),
            Event::Note(note) => note.failure().is_some(),
        };
        // A launch that blocks returns its own kernel's fault, and another thread can launch the
        // faulting kernel while the call that reports it is waiting.
        let ran = match &survey.fault {
            Some(fault) if fault.is_launch && fault.next_id == work.id => true,
            Some(fault) if work.id >= fault.next_id && work.time_ns >= fault.returned_ns => false,
            _ => !failed,
        };
        if !ran || survey.dumped_ns.as_ref().is_some_and(|span| work.time_ns >= span.end) {
            return State::Absent;
        } else if survey.finished.by_waits(work) || survey.finished.by_marks(work) {
            return State::Finished;
        }
        // Marks are in the order of ids only among one thread's launches, so the oldest is singled
        // out only if the launches on either side of it are its own thread's.
        let Some(queue) = self.streams.get_mut(&work.stream) else {
            let before = survey.finished.marks.get(&work.stream);
            let is_pinned_down = survey.mark(work.stream).is_some_and(|mark| {
                (mark.finished_id.saturating_add(1)..=mark.marked_id).contains(&work.last_id)
                    && (mark.finished_id == 0 || before.is_some_and(|it| it.tid == work.tid))
            });
            let queue = Queue { oldest: *work, len: 1, is_pinned_down };
            self.streams.insert(work.stream, queue);
            return State::Oldest;
        };
        queue.len += 1;
        if queue.len == 2 && work.tid != queue.oldest.tid {
            queue.is_pinned_down = false;
        }
        if queue.is_pinned_down { State::Waiting } else { State::Later }
    }

    /// Whether the trace holds every launch that may not have finished.
    pub fn are_complete(&self) -> bool {
        let (gaps, survey) = (self.subject.gaps, &self.subject.survey);
        let evicted_have_finished = |id: LaunchId| match &survey.marks {
            Some(marks) => {
                (marks.streams.iter()).all(|mark| mark.finished_id >= mark.marked_id || mark.finished_id >= id)
            }
            None => {
                let mut devices = survey.devices.keys();
                devices.len() > 0 && devices.all(|&it| survey.finished.device_is_past(Some(it), id))
            }
        };
        !(gaps.lost || gaps.unseen || gaps.filtered) && gaps.evicted.is_none_or(evicted_have_finished)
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
