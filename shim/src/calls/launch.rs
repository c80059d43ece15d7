//! Records a kernel launch, in any form and to any output.
//!
//! The outermost hook writes the record before the real call, and its outcome after. Hooks below it
//! see the same launch pass, and add nothing unless they know more.

use std::sync::Arc;

use cudatrace_trace::event::{Body, Launch, LaunchId, Stack};
use cudatrace_trace::format::record::kind;
use cudatrace_trace::format::{Entry, Open};

use super::plan::{self, Key, Plan, Provisional};
use super::request::Request;
use super::{after_success, legacy};
use crate::gpu::Ticket;
use crate::hook::{Call, Enclosing, HookId, LaunchForm, Status};
use crate::output::Output;
use crate::thread::Thread;

/// No machine has more GPUs; a larger count is an error that the call will report.
const MOST_DEVICES: usize = 64;

/// The launch that a thread is in.
#[derive(Default)]
pub struct Flight {
    id: LaunchId,
    /// Ticks in a recording, nanoseconds in a live log.
    began: u64,
    open: Option<Open>,
    /// Kept only for a live log and the GPU modes.
    plan: Option<Arc<Plan>>,
    /// For a live log.
    args: Vec<u8>,
    stack: Option<Arc<Stack>>,
    ticket: Option<Ticket>,
    pub provisional: Option<Provisional>,
    /// Taken by the warm path before it found an argument missing.
    pub unused_id: Option<LaunchId>,
}

impl Flight {
    /// For a launch that needs nothing but its record.
    pub fn set_plain(&mut self, id: LaunchId, began: u64, open: Open) {
        (self.id, self.began, self.open, self.plan) = (id, began, Some(open), None);
    }
}

#[inline(never)]
pub fn handle(call: Call, form: LaunchForm) -> Status {
    let call = &call;
    match form {
        LaunchForm::RuntimeLegacy => legacy::launch_runtime(call),
        LaunchForm::DriverLegacy { has_grid, stream } => legacy::launch_driver(call, has_grid, stream),
        LaunchForm::MultiDevice => launch_list(call),
        _ => Request::read(call, form).map_or_else(|| unreadable(call), |request| launch(call, &request)),
    }
}

/// A single launch that no enclosing call has recorded.
pub fn launch(call: &Call, request: &Request) -> Status {
    apart(call, || call.enclose(true, || record(call, request, || call.forward())))
}

fn apart(call: &Call, work: impl FnOnce() -> Status) -> Status {
    if Enclosing::of(call).is_some() { call.local.nested(work) } else { work() }
}

/// The enclosing launch has reached a lower layer.
#[inline(always)]
pub fn pass_through<const COPY: usize>(call: &Call, enclosing: Enclosing, form: LaunchForm) -> Status {
    let is_settled = |thread: &mut Thread| thread.flight.provisional.is_none().then_some(());
    if call.hook.is_driver() && call.local.if_ready_quietly(is_settled).is_none() {
        refine(*call, form);
    }
    let status = call.enclose_within(enclosing, true, || call.forward());
    // After a failure the layer above may try again; after a success, any further launch is another.
    call.local.enclosing.set(enclosing.awaiting_launch(!status.is_ok()));
    status
}

fn record(call: &Call, request: &Request, forward: impl FnOnce() -> Status) -> Status {
    let session = call.local.work(|thread| {
        let session = thread.session;
        session.cuda.notice_call(session, call);
        if session.config.modes.stacks {
            thread.flight.stack = capture_stack(thread);
        }
        let id = thread.flight.unused_id.take();
        begin(thread, call.id, request, call.hook.is_driver(), id);
        if let Some(lane) = thread.pen.held_lane().filter(|_| thread.flight.open.is_some()) {
            lane.launches += 1;
        }
        session
    });
    let Some(session) = session else {
        return unrecorded(call, forward);
    };
    let status = forward();
    call.local.resume(session, |thread| end(thread, status));
    status
}

fn begin(thread: &mut Thread, hook: HookId, request: &Request, is_handle: bool, mut id: Option<LaunchId>) {
    let session = thread.session;
    let captured = session.cuda.streams.is_capturing(session, request.stream);

    let key = Key::new(hook, request, request.stream.deciding_context(session), captured);
    for key in [key, key.without_values()] {
        if thread.shapes.find(&key).is_none() {
            plan::make(thread, hook, key, request, is_handle);
        }
        match write(thread, request, id) {
            Ok(()) => return,
            Err(taken) => id = taken,
        }
    }
}

/// Writes the launch whose plan was found last. Fails, with the id if one has been taken, where an
/// argument is not there to be read.
fn write(thread: &mut Thread, request: &Request, id: Option<LaunchId>) -> Result<(), Option<LaunchId>> {
    let (session, flight) = (thread.session, &mut thread.flight);
    let entry = thread.shapes.last();
    let take_id = || id.unwrap_or_else(|| session.take_ids(1));
    flight.open = None;
    flight.provisional = entry.provisional;
    if entry.plan.known.is_hidden {
        flight.id = take_id();
        return Ok(());
    }
    if let Some(lane) = thread.pen.lane() {
        lane.make_room(entry.args_len);
        entry.write_shape(lane);
        if let Some(stack) = &flight.stack {
            lane.encoder.plain(kind::STACK, &stack.id, &[]);
        }
        (flight.id, flight.began) = (take_id(), lane.clock.ticks());
        let stamp = lane.stamp(flight.id, flight.began);
        let (open, room) = lane.encoder.timed(kind::LAUNCH, entry.stored.slot, stamp, entry.args_len);
        if !request.arguments.pack(&entry.params, room) {
            lane.void(open);
            return Err(Some(flight.id));
        }

        lane.commit();
        flight.open = Some(open);
        if !session.gpu.is_on() {
            return Ok(());
        }
    } else {
        if !request.arguments.to_packed(&entry.params, &mut flight.args) {
            return Err(id);
        }
        (flight.id, flight.began) = (take_id(), session.clock.now_ns());
    }
    flight.ticket = session.gpu.before_launch(
        session,
        flight.id,
        &entry.plan.stream,
        entry.plan.captured,
        (&entry.plan.known, &entry.plan.shape),
    );
    flight.plan = Some(entry.plan.clone());
    Ok(())
}

/// Writes the runtime's launch again under its own id, now that it has reached the driver.
#[cold]
fn refine(call: Call, form: LaunchForm) {
    call.local.work(|thread| rewrite(thread, &call, form));
}

fn rewrite(thread: &mut Thread, call: &Call, form: LaunchForm) {
    thread.session.cuda.notice_call(thread.session, call);
    let Some((outer, inner)) = thread.flight.provisional.take().zip(Request::read(call, form)) else {
        return;
    };
    let (session, id) = (thread.session, thread.flight.id);
    if let (Some(open), Some(lane)) = (thread.flight.open.take(), thread.pen.lane()) {
        lane.void(open);
    }
    thread.flight.plan = None;
    thread.flight.ticket.take().inspect(|ticket| session.gpu.after_launch(session, ticket, false));
    // The runtime's own key still gives the host stub.
    let request = Request { function: outer.function.unwrap_or(inner.function), ..inner };
    if request.stream.deciding_context(session) == 0 {
        thread.shapes.clear();
        thread.streams.clear();
    }
    begin(thread, outer.hook, &request, outer.function.is_none(), Some(id));
    thread.flight.provisional = None;
}

pub fn end(thread: &mut Thread, status: Status) {
    let recorded = thread.flight.open.take().zip(thread.pen.held_lane());
    let is_recorded = recorded.map(|(open, lane)| lane.finish(open, status, thread.flight.began)).is_some();
    let (session, flight) = (thread.session, &mut thread.flight);
    let Some(plan) = flight.plan.take() else {
        // The warm path has told CUPTI's reader to expect it.
        if is_recorded && !status.is_ok() {
            session.gpu.cancel(flight.id);
        }
        return;
    };
    let host_ns = (!is_recorded).then(|| session.clock.now_ns().saturating_sub(flight.began));
    flight.ticket.take().inspect(|ticket| session.gpu.after_launch(session, ticket, status.is_ok()));
    match session.output() {
        _ if is_recorded => {}
        Output::Live(live) => {
            let launch = Launch {
                tid: thread.pen.tid,
                time_ns: flight.began,
                host_ns,
                status: Some(status.code()),
                stream: plan.stream.number,
                device: plan.stream.device_number(),
                captured: plan.captured,
                args: plan.has_values.then_some(&flight.args),
                stack: flight.stack.as_ref(),
                ..Launch::new(flight.id, plan.hook.row().name, &plan.shape)
            };
            live.launch(&mut thread.pen.lines, &launch);
        }
        Output::Recorder(recorder) => recorder.lose(1),
        Output::Off => {}
    }
}

/// The calling thread's stack, written to the trace if it is new.
#[inline(never)]
pub fn capture_stack(thread: &mut Thread) -> Option<Arc<Stack>> {
    let session = thread.session;
    let output = session.output();
    thread.walker.capture(&session.stacks, &mut |stack| match output {
        Output::Live(_) => session.declare(Body::Stack(stack.clone())),
        _ => output.define(|| Entry::Stack(stack.clone())),
    })
}

/// Each launch of the list has its own record open during the one call.
#[cold]
fn launch_list(call: &Call) -> Status {
    fn launch_from(call: &Call, requests: &[Request]) -> Status {
        match requests {
            [] => call.enclose(true, || call.forward()),
            [last] => record(call, last, || launch_from(call, &[])),
            [first, rest @ ..] => record(call, first, || call.local.nested(|| launch_from(call, rest))),
        }
    }
    let count = Some(call.u32(1) as usize).filter(|count| (1..=MOST_DEVICES).contains(count));
    let read = || (0..count?).map(|index| Request::listed(call, index)).collect::<Option<Vec<_>>>();
    match crate::sys::contained(read).flatten() {
        Some(requests) => apart(call, || launch_from(call, &requests)),
        None => unreadable(call),
    }
}

/// A launch with no dimensions to record. CUDA refuses it, which makes it an `error`.
#[cold]
pub fn unreadable(call: &Call) -> Status {
    after_success(call, |thread| {
        thread.session.declare_lost(1, "a launch succeeded without a configuration that could be read")
    })
}

/// The shim was at work on this thread, so this launch comes from a signal handler; or it has stopped.
#[cold]
fn unrecorded(call: &Call, forward: impl FnOnce() -> Status) -> Status {
    if let Some(session) = crate::session::existing().filter(|_| call.local.is_busy()) {
        session.count_interrupting_launch();
    }
    forward()
}
