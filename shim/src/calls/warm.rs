//! The recorder's warm launch: one that this thread has made before, with nothing else to be done.
//!
//! Untimed, it takes no lock, allocates nothing and makes no system call. Anything unusual
//! sends the launch to [`launch`](super::launch), which writes the same record.

use cudatrace_trace::event::LaunchId;
use cudatrace_trace::format::Open;
use cudatrace_trace::format::record::kind;

use super::launch;
use super::plan::Key;
use super::request::Request;
use crate::hook::{Call, Enclosing, LaunchForm, Status};
use crate::session::Session;
use crate::thread::{Local, Thread};

#[inline(always)]
pub fn handle<const COPY: usize>(call: &Call, form: LaunchForm) -> Status {
    let status = match Enclosing::of(call) {
        Some(enclosing) if enclosing.continues_as(call) => Some(launch::pass_through::<COPY>(call, enclosing, form)),
        Some(_) => None,
        None => attempt::<COPY>(call, form),
    };
    status.unwrap_or_else(|| launch::handle(*call, form))
}

#[inline(always)]
fn attempt<const COPY: usize>(call: &Call, form: LaunchForm) -> Option<Status> {
    call.enclose_within(Enclosing::NONE, true, || {
        let begun = call.local.if_ready(|thread| begin(thread, call, form))?;
        let status = call.forward();
        if !status.is_ok() || call.local.if_ready_quietly(|thread| end(thread, &begun)).is_none() {
            end_slowly(call.local, begun, status);
        }
        Some(status)
    })
}

/// A launch whose record is open.
#[derive(Clone, Copy)]
struct Begun {
    session: &'static Session,
    id: LaunchId,
    ticks: u64,
    open: Open,
}

#[inline(always)]
fn begin(thread: &mut Thread, call: &Call, form: LaunchForm) -> Option<Begun> {
    let session = thread.session;
    // First, since the processor finishes all earlier work before it reads the counter.
    let ticks = session.clock.ticks();
    let request = &Request::read(call, form)?;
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
    lane.commit_mapped();
    thread.flight.provisional = None;
    if let Some(signature) = &entry.signature {
        session.gpu.expect(id, signature);
    }
    thread.shapes.prefetch();
    Some(Begun { session, id, ticks, open })
}

#[inline(always)]
fn end(thread: &mut Thread, begun: &Begun) -> Option<()> {
    let lane = thread.pen.held_lane()?;
    lane.finish_mapped(begun.open, Status(0), begun.ticks);
    lane.prefetch();
    Some(())
}

/// The launch failed, or the thread's caches went stale during it.
#[cold]
fn end_slowly(local: &Local, begun: Begun, status: Status) {
    local.resume(begun.session, |thread| {
        thread.flight.set_plain(begun.id, begun.ticks, begun.open);
        launch::end(thread, status);
    });
}
