//! Takes a launch of any form through the pipeline.

use cudatrace_trace::event::LaunchId;

use super::form::{self, LaunchForm};
use super::pipeline::{self, Origin};
use crate::calls::call::{Call, Status};
use crate::calls::nesting::{Enclosing, Likeness};
use crate::calls::observe::{notice_library, record_failure};
use crate::knowledge::legacy::Setup;
use crate::knowledge::request::{Arguments, Request};
use crate::modes::Subject;
use crate::output::Interrupted;
use crate::session::{self, PendingLaunch, ThreadState};
use crate::sys::guard::catch_panic;

/// `id` is one that the warm path took before it gave up.
#[inline(never)]
pub fn launch(call: Call, form: LaunchForm, likeness: Likeness, id: Option<LaunchId>) -> Status {
    let (call, enclosing) = (&call, Enclosing::new(&call, likeness));
    let origin = Origin { api: call.api(), is_handle: call.function.is_driver(), is_declared: false };
    let single = |origin, request: Option<Request<'_>>| match request {
        Some(request) => launch_one(call, enclosing, origin, &request, id),
        None => launch_unreadable(call, enclosing),
    };
    match form {
        LaunchForm::RuntimeLegacy => {
            let setup = session::with_thread(take_runtime_setup).flatten();
            single(Origin { is_declared: true, ..origin }, setup.as_ref().map(|setup| legacy_request(call, setup)))
        }
        LaunchForm::DriverLegacy { has_grid, stream } => {
            let setup = session::with_thread(|thread| thread.cuda.legacy.get(call.word(0)));
            let mut setup = setup.flatten().unwrap_or_default();
            setup.grid = if has_grid { [call.u32(1), call.u32(2), 1] } else { [1; 3] };
            setup.stream = stream.map_or(0, |stream| call.word(stream));
            single(origin, Some(legacy_request(call, &setup)))
        }
        LaunchForm::MultiDevice => match catch_panic(|| form::read_list(call)).flatten() {
            Some(requests) => launch_list(call, enclosing, origin, &requests),
            None => launch_unreadable(call, enclosing),
        },
        _ => single(origin, read(call, form)),
    }
}

/// Keeps the reading of every form out of its callers' frames.
#[inline(never)]
fn read(call: &Call, form: LaunchForm) -> Option<Request<'_>> {
    form.read(call)
}

fn launch_one(
    call: &Call,
    enclosing: Enclosing,
    origin: Origin,
    request: &Request<'_>,
    id: Option<LaunchId>,
) -> Status {
    // Filled in place: a thread's stack may be small, and an unoptimised build copies a result at every step.
    let mut pending = None;
    let begun = session::with_thread(|thread| {
        pending = Some(begin(thread, call, origin, request, id));
        if let Some(provisional) = pending.take_if(|pending| pending.provisional.is_some()) {
            thread.os_thread.provisional.put(enclosing.frame, provisional);
        }
        thread.epoch
    });
    let Some(epoch) = begun else {
        session::count_interrupted(Interrupted::Launch);
        return enclosing.forward(call);
    };
    let status = enclosing.provisional(pending.is_none()).forward(call);
    session::resume(epoch, |thread| {
        if let Some(pending) = pending.take().or_else(|| thread.os_thread.provisional.take(enclosing.frame)) {
            pipeline::end(thread, pending, request.arguments, status);
        }
    });
    status
}

fn begin(
    thread: &mut ThreadState,
    call: &Call,
    origin: Origin,
    request: &Request<'_>,
    id: Option<LaunchId>,
) -> PendingLaunch {
    notice_library(thread, call);
    let annotations = thread.modes.annotate(&mut thread.for_modes, Subject::Call);
    pipeline::begin(thread, origin, request, annotations, id)
}

/// Writes the runtime's launch again under its own id, now that it has reached the driver as `call`.
/// `frame` is that of the runtime's hook.
#[cold]
pub fn refine(call: Call, form: LaunchForm, frame: usize) {
    session::with_thread(|thread| {
        notice_library(thread, &call);
        let inner = read(&call, form)?;
        let mut outer = thread.os_thread.provisional.take(frame)?;
        pipeline::withdraw(thread, &mut outer, inner.arguments);
        // The runtime's own key still gives the host stub.
        let function = outer.provisional.and_then(|provisional| provisional.function);
        let request = Request { function: function.unwrap_or(inner.function), ..inner };
        if request.stream.deciding_context(thread.cuda.driver) == 0 {
            thread.launches.clear();
            thread.os_thread.streams.clear_cache();
        }
        let origin = Origin { api: outer.launch.record.api, is_handle: function.is_none(), is_declared: false };
        let refined = pipeline::begin(thread, origin, &request, outer.annotations, Some(outer.id));
        thread.os_thread.provisional.put(frame, refined);
        Some(())
    });
}

/// Each launch of the list has its own record pending during the one call.
#[cold]
fn launch_list(call: &Call, enclosing: Enclosing, origin: Origin, requests: &[Request<'_>]) -> Status {
    let begun = session::with_thread(|thread| {
        (thread.epoch, requests.iter().map(|request| begin(thread, call, origin, request, None)).collect::<Vec<_>>())
    });
    let Some((epoch, pending)) = begun else {
        requests.iter().for_each(|_| session::count_interrupted(Interrupted::Launch));
        return enclosing.forward(call);
    };
    let status = enclosing.forward(call);
    session::resume(epoch, |thread| {
        for (pending, request) in pending.into_iter().zip(requests) {
            pipeline::end(thread, pending, request.arguments, status);
        }
    });
    status
}

/// A launch with no dimensions to record. CUDA refuses it, which makes it an `error`.
#[cold]
fn launch_unreadable(call: &Call, enclosing: Enclosing) -> Status {
    let status = enclosing.forward(call);
    let recorded = session::with_thread(|thread| {
        notice_library(thread, call);
        if status.is_ok() {
            thread.trace.declare_lost(1, "a launch succeeded without a configuration that could be read");
        }
        record_failure(thread, call, status, Default::default);
    });
    if recorded.is_none() && status.is_ok() {
        session::count_interrupted(Interrupted::Launch);
    }
    status
}

fn take_runtime_setup(thread: &mut ThreadState) -> Option<Setup> {
    let setup = thread.os_thread.legacy.pop()?;
    // A cached launch holds a layout, and one function can be given another each time.
    if thread.os_thread.legacy.declared != setup.params {
        thread.os_thread.legacy.declared.clone_from(&setup.params);
        thread.launches.clear();
    }
    Some(setup)
}

fn legacy_request<'a>(call: &Call, setup: &'a Setup) -> Request<'a> {
    Request {
        function: call.word(0),
        grid: setup.grid,
        block: setup.block,
        shared_bytes: setup.shared_bytes,
        stream: call.stream_handle(setup.stream),
        arguments: Arguments::of_block(setup.block()),
        ..Request::default()
    }
}
