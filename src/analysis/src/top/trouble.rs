//! Whether a process is in trouble. It says what was seen, and leaves the cause to `why`.

use std::sync::Arc;

use cudatrace_trace::event::{Body, Event, Note};
use cudatrace_trace::text::{Bytes, Duration, Elapsed, Escaped};

use super::schema::{Trouble, TroubleKind};
use crate::activity::{Activity, LEAST_STALL_NS, least_stall_ns};
use crate::model::{OUT_OF_MEMORY, ProcessModel, State, UnsuccessfulCall, is_recoverable, is_routine};

/// A call that has yet to return, or never did.
#[derive(Clone, Debug)]
pub struct OpenCall {
    pub api: Arc<str>,
    pub time_ns: u64,
}

/// Where a process stands.
pub struct Standing<'a> {
    pub model: &'a ProcessModel,
    pub activity: &'a Activity,
    pub open_call: Option<&'a OpenCall>,
    pub step_ns: u64,
    /// On the process's clock, when its file was last looked at.
    pub now_ns: u64,
    /// It is known to be gone, if it has not exited and is not running.
    pub is_end_known: bool,
}

/// An error that no launch has come after.
#[derive(Debug)]
struct Unanswered {
    trouble: Trouble,
    /// Libraries ask for kernels that may not be there, and allocators for memory, and then try another way.
    may_be_a_probe: bool,
}

/// The calls that failed. They outlast the model, which starts over when `--keep` overtakes it.
#[derive(Debug, Default)]
pub struct Failures {
    fault: Option<Trouble>,
    /// The first. A launch that failed is lost work, even if the program goes on.
    pub launch: Option<Trouble>,
    unanswered: Option<Unanswered>,
    /// The last error that the program went on from, other than a probe.
    pub survived: Option<String>,
}

impl Failures {
    #[inline]
    pub fn add(&mut self, event: Event<'_>) {
        match (UnsuccessfulCall::of(event, true), event) {
            (Some(call), _) if call.status.is_some() => self.add_error(&call, event),
            (None, Event::Launch(launch)) if launch.status == Some(0) => {
                if let Some(error) = self.unanswered.take().filter(|error| !error.may_be_a_probe) {
                    self.survived = Some(error.trouble.summary);
                }
            }
            (None, Event::Note(Note { body: Body::Alloc(alloc), time_ns, .. })) if alloc.address == 0 => {
                let summary = format!("out of memory: {} was refused at {}", Bytes(alloc.bytes), Elapsed(*time_ns));
                self.await_answer(Trouble { kind: TroubleKind::Error, time_ns: *time_ns, summary }, false);
            }
            (None, Event::Note(Note { body: Body::Alloc(_), .. })) => {
                self.unanswered.take_if(|error| error.may_be_a_probe);
            }
            _ => {}
        }
    }

    #[cold]
    fn add_error(&mut self, call: &UnsuccessfulCall, event: Event<'_>) {
        let error = call.error();
        let trouble = |kind| Trouble {
            kind,
            time_ns: call.time_ns,
            summary: format!("{error} from {} at {}", Escaped(&call.api), Elapsed(call.returned_ns)),
        };
        if call.is_device_fault() {
            self.fault.get_or_insert_with(|| trouble(TroubleKind::Fault));
        } else if call.is_launch {
            self.launch.get_or_insert_with(|| trouble(TroubleKind::Error));
        } else if error == OUT_OF_MEMORY || !is_routine(&error) && !is_recoverable(&error) {
            let is_no_work = matches!(event, Event::Note(Note { body: Body::Load(_) | Body::Error(_), .. }));
            self.await_answer(trouble(TroubleKind::Error), is_no_work || error == OUT_OF_MEMORY);
        }
    }

    /// The first error is kept, since later ones tend to follow from it; but a probe gives way to any other.
    fn await_answer(&mut self, trouble: Trouble, may_be_a_probe: bool) {
        if self.unanswered.as_ref().is_none_or(|known| known.may_be_a_probe && !may_be_a_probe) {
            self.unanswered = Some(Unanswered { trouble, may_be_a_probe });
        }
    }

    /// The gravest trouble that the process is in.
    pub fn trouble(&self, standing: &Standing<'_>) -> Option<Trouble> {
        let Standing { model, activity, .. } = standing;
        let ended_well = model.command_end.is_some_and(|end| end.is_success());
        let dumped = model.dump.as_ref().map(|_| Trouble {
            kind: TroubleKind::Fault,
            time_ns: activity.last_ns,
            summary: "the driver dumped a fault of the GPU".to_owned(),
        });
        let may_go_on = model.state() == State::Running
            && (standing.open_call.is_some() || standing.now_ns.saturating_sub(activity.last_ns) < LEAST_STALL_NS);
        let unanswered = self.unanswered.as_ref().filter(|error| !(ended_well || error.may_be_a_probe && may_go_on));
        let now = match model.state() {
            State::Running => standing.standstill(),
            State::Unfinished if !ended_well => standing.death(),
            State::Unfinished | State::Exited => None,
        };
        // A launch that failed long ago must not hide what has happened since.
        let error = unanswered.map(|error| error.trouble.clone());
        self.fault.clone().or(dumped).or(error).or(now).or(self.launch.clone())
    }
}

impl Standing<'_> {
    fn standstill(&self) -> Option<Trouble> {
        let Self { model, activity, .. } = self;
        let pause_ns = activity.longest_pause_ns().max(activity.trailing.length_ns);
        let time_ns = self.open_call.map_or(activity.last_ns, |call| call.time_ns);
        let age_ns = self.now_ns.saturating_sub(time_ns);
        let (age, since) = (Duration(age_ns), Elapsed(time_ns));
        let (kind, usual_ns, summary) = match self.open_call {
            Some(call) => {
                let summary = format!("stuck in {} for {age}, since {since}", Escaped(&call.api));
                (TroubleKind::Stuck, self.step_ns, summary)
            }
            // A filtered or lossy trace is silent about calls that were made.
            None if activity.launches == 0 || model.gaps.filter.is_some() || model.gaps.lost => return None,
            None => (TroubleKind::Stalled, pause_ns, format!("stalled: no CUDA call for {age}, since {since}")),
        };
        (age_ns >= least_stall_ns(usual_ns)).then_some(Trouble { kind, time_ns, summary })
    }

    /// A helper that launched nothing often leaves by `_exit`.
    fn death(&self) -> Option<Trouble> {
        let (time_ns, place) = match self.open_call {
            Some(call) => (call.time_ns, format!("inside {}, called", Escaped(&call.api))),
            None => (self.activity.last_ns, "after a last CUDA call".to_owned()),
        };
        let summary = format!("gone without reaching exit, {place} at {}", Elapsed(time_ns));
        let has_worked = self.activity.launches > 0 || self.open_call.is_some();
        (self.is_end_known && has_worked).then_some(Trouble { kind: TroubleKind::Died, time_ns, summary })
    }
}
