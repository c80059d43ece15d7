//! Runs the shim's work on either side of a real call, once, however many layers the call crosses.

use cudatrace_image::abi::cuda::result;
use cudatrace_trace::event::{Body, Image};

use super::call::{Arg, Call, Status};
use super::nesting::{Enclosing, Likeness};
use crate::modes::Subject;
use crate::output::CallSite;
use crate::session::{self, ThreadState};

/// For calls other than launches. `after` gets what `before` returned. Neither runs inside the shim's own work.
pub fn observe<S>(
    call: &Call,
    before: impl FnOnce(&mut ThreadState) -> S,
    after: impl FnOnce(&mut ThreadState, S, Status),
) -> Status {
    observe_or_else(call, before, after, || {})
}

/// The same, with `unrecorded` run in their place.
pub fn observe_or_else<S>(
    call: &Call,
    before: impl FnOnce(&mut ThreadState) -> S,
    after: impl FnOnce(&mut ThreadState, S, Status),
    unrecorded: impl FnOnce(),
) -> Status {
    let likeness = Likeness::of_call(call);
    if let Some(outer) = Enclosing::continued_by(call, likeness) {
        return outer.pass_down(call);
    }
    let begun = session::with_thread(|thread| {
        notice_library(thread, call);
        (thread.epoch, before(thread))
    });
    if begun.is_none() {
        unrecorded();
    }
    let status = Enclosing::new(call, likeness).forward(call);
    if let Some((epoch, state)) = begun {
        session::resume(epoch, |thread| after(thread, state, status));
    }
    status
}

pub fn notice_library(thread: &ThreadState, call: &Call) {
    if call.function.is_driver() {
        thread.notice_driver(call.real());
    }
}

/// Runs `work` if the call succeeds, and records its failure if not.
pub fn after_success(call: &Call, work: impl FnOnce(&mut ThreadState)) -> Status {
    observe(
        call,
        |_| (),
        |thread, (), status| {
            if status.is_ok() { work(thread) } else { record_failure(thread, call, status, Image::default) }
        },
    )
}

/// Runs `work` before the call, and records the call if it fails.
pub fn before_call(call: &Call, work: impl FnOnce(&mut ThreadState)) -> Status {
    observe(call, work, |thread, (), status| record_failure(thread, call, status, Image::default))
}

/// Which function is called, and what the modes know of where from.
pub fn site_of(thread: &mut ThreadState, call: &Call) -> CallSite {
    CallSite { api: call.api(), annotations: thread.modes.annotate(&mut thread.for_modes, Subject::Call) }
}

/// Records a call whose note is known before it is made; `None` from `describe` records only a failure.
pub fn record_call(call: &Call, describe: impl FnOnce(&mut ThreadState) -> Option<Body>) -> Status {
    record_parts(call, |thread| Some((describe(thread)?, Vec::new())))
}

/// The same for a call that does several things. The first has the call's length, and the others none.
pub fn record_parts(call: &Call, describe: impl FnOnce(&mut ThreadState) -> Option<(Body, Vec<Body>)>) -> Status {
    let begin = |thread: &mut ThreadState| {
        let ((first, others), site) = (describe(thread)?, site_of(thread, call));
        Some((thread.writer.get().begin_call(&site, &first), site, first, others))
    };
    observe(call, begin, |thread, begun, status| {
        let Some((pending, site, first, others)) = begun else {
            return record_failure(thread, call, status, Image::default);
        };
        let writer = thread.writer.get();
        writer.end_call(pending, &site, first, status.code());
        for body in others {
            writer.write(pending.began, pending.began, Some((&site, status.code())), body);
        }
    })
}

/// Writes an `error` note about `subject`, unless the call succeeded or only said "not yet" or "too late".
pub fn record_failure(thread: &mut ThreadState, call: &Call, status: Status, subject: impl FnOnce() -> Image) {
    if !matches!(status.code(), 0 | result::DEINITIALIZED | result::NOT_READY) {
        let (body, site) = (Body::Error(subject()), site_of(thread, call));
        thread.writer.get().write_now(Some((&site, status.code())), body);
    }
}

/// The number of the call's stream, unless that is being captured and the call does nothing yet.
pub fn uncaptured_stream(thread: &mut ThreadState, call: &Call, stream: Arg) -> Option<u32> {
    let handle = call.stream(stream);
    (!thread.cuda.streams.is_capturing(handle)).then(|| thread.stream(handle).number)
}
