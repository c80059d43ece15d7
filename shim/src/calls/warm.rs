//! The recorder's warm launch: one that this thread has made before, with nothing else to be done.
//!
//! Untimed, it takes no lock, allocates nothing and makes no system call. Anything unusual
//! sends the launch to [`launch`](super::launch), which writes the same record.

use cudatrace_trace::format::record::kind;

use super::launch;
use super::plan::Key;
use super::request::Request;
use crate::hook::{Call, Enclosing, LaunchForm, Status};
use crate::thread::Thread;

/// Each form gets its own copy of the path, so that its request stays in registers.
#[inline(always)]
pub fn handle(call: &Call, form: LaunchForm) -> Status {
    match (Enclosing::of(call), form) {
        (Some(enclosing), _) if enclosing.continues_as(call) => launch::pass_through(call, enclosing, form),
        (None, LaunchForm::Driver { cooperative: false }) => attempt(call, form, || Some(Request::driver(call, false))),
        (None, LaunchForm::Runtime { cooperative }) => {
            attempt(call, form, || Some(Request::runtime(call, cooperative)))
        }
        (None, LaunchForm::DriverEx | LaunchForm::RuntimeEx) => attempt(call, form, || Request::extended(call)),
        _ => launch::handle(call, form),
    }
}

#[inline(never)]
fn attempt(call: &Call, form: LaunchForm, read: impl FnOnce() -> Option<Request>) -> Status {
    let recorded = call.enclose_within(Enclosing::NONE, true, || {
        let session = call.local.if_ready(|thread| begin(thread, call, &read()?).map(|()| thread.session))?;
        let status = call.forward();
        if call.local.if_ready(|thread| end(thread, status)).is_none() {
            call.local.resume(session, |thread| launch::end(thread, status));
        }
        Some(status)
    });
    recorded.unwrap_or_else(|| launch::handle(call, form))
}

#[inline(always)]
fn begin(thread: &mut Thread, call: &Call, request: &Request) -> Option<()> {
    let session = thread.session;
    // First, since the processor finishes all earlier work before it reads the counter.
    let ticks = session.clock.ticks();
    let key = Key::new(call.id, request, request.stream.deciding_context(session), false);
    let (entry, lane) = (thread.shapes.find(&key)?, thread.pen.held_lane()?);
    if !entry.is_plain || !lane.encoder.has_room(entry.args_len) || session.cuda.streams.is_any_capturing() {
        return None;
    }
    entry.write_shape(lane);
    let id = session.take_ids(1);
    let stamp = lane.stamp(id, ticks);
    let (open, room) = lane.encoder.timed(kind::LAUNCH, entry.stored.slot, stamp, entry.args_len);
    if !request.arguments.pack(&entry.params, room) {
        lane.void(open);
        thread.flight.unused_id = Some(id);
        return None;
    }
    lane.launches += 1;
    lane.commit();
    thread.flight.set_plain(id, ticks, open, entry.provisional);
    if let Some(signature) = &entry.signature {
        session.gpu.expect(id, signature);
    }
    thread.shapes.prefetch();
    Some(())
}

#[inline(always)]
fn end(thread: &mut Thread, status: Status) -> Option<()> {
    if !status.is_ok() {
        return None;
    }
    let (lane, (open, began)) = (thread.pen.held_lane()?, thread.flight.take_plain()?);
    lane.finish(open, status, began);
    lane.prefetch();
    Some(())
}
