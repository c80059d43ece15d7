//! The beginnings and ends of captures, streams and contexts.

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::result;
use cudatrace_trace::event::{Body, ContextEnd, Edge, StreamCapture};

use super::call::{Call, Status};
use super::observe::{after_success, before_call, observe, record_call, record_failure, site_of};
use crate::knowledge::{Capture, Context};
use crate::session::ThreadState;

#[derive(Clone, Copy, Debug)]
pub enum LifetimeStep {
    BeginCapture(Capture),
    EndCapture,
    DestroyStream,
    DestroyContext,
    DestroyGreenContext,
    RetainPrimary,
    ReleasePrimary,
    ResetPrimary,
}

/// A handle is forgotten before the call that frees it, since another thread may get it at once.
pub fn handle(call: &Call, step: LifetimeStep) -> Status {
    match step {
        LifetimeStep::BeginCapture(capture) => change_capture(call, Some(capture)),
        LifetimeStep::EndCapture => change_capture(call, None),
        LifetimeStep::DestroyStream => before_call(call, |thread| {
            if thread.cuda.streams.forget(call.stream(0)) {
                thread.epoch.advance();
            }
        }),
        LifetimeStep::DestroyContext => record_call(call, |thread| end_context(thread, call.word(0))),
        // What was allocated in it is its primary context's, and lives on, so its end is no event.
        LifetimeStep::DestroyGreenContext => before_call(call, |thread| {
            let context = thread.cuda.driver.get().and_then(|it| ask(|own| it.call.green_context(own, call.word(0))));
            end_context(thread, context.unwrap_or(0));
        }),
        LifetimeStep::RetainPrimary => after_success(call, |thread| {
            // SAFETY: the context is written through the first argument.
            thread.cuda.devices.set_primary(call.u32(1), unsafe { call.output(0) });
        }),
        LifetimeStep::ReleasePrimary => release_primary(call),
        LifetimeStep::ResetPrimary => record_call(call, |thread| end_primary(thread, call.u32(0))),
    }
}

/// Begins a capture, or with `None` ends it.
fn change_capture(call: &Call, capture: Option<Capture>) -> Status {
    // Before the capture begins, while the driver can still be asked anything about the stream.
    let number = |thread: &mut ThreadState| thread.stream(call.stream(0)).number;
    observe(call, number, |thread, stream, status| {
        // A capture that had been invalidated ends with an error.
        if status.is_ok() || capture.is_none() && status.code() != result::CAPTURE_WRONG_THREAD {
            thread.cuda.streams.set_capturing(call.stream(0), capture);
            let edge = if capture.is_some() { Edge::Start } else { Edge::End };
            thread.writer.get().write_now(None, Body::StreamCapture(StreamCapture { stream, edge }));
        }
        record_failure(thread, call, status, Default::default);
    })
}

/// It may be the last release, after which no result can be collected.
fn release_primary(call: &Call) -> Status {
    observe(
        call,
        |thread| thread.modes.pause(),
        |thread, (), status| {
            let (device, driver) = (call.u32(0), thread.cuda.driver.get());
            let is_active = driver.and_then(|driver| ask(|active| driver.call.primary_state(device, &mut 0, active)));
            let ended = is_active.is_none_or(|active| active == 0).then(|| end_primary(thread, device)).flatten();
            // If the driver would not say, it may live on.
            if let Some(body) = ended.filter(|_| is_active.is_some()) {
                let site = site_of(thread, call);
                thread.writer.get().write_now(Some((&site, 0)), body);
            }
            thread.modes.resume();
            record_failure(thread, call, status, Default::default);
        },
    )
}

fn end_primary(thread: &ThreadState, device: u32) -> Option<Body> {
    end_context(thread, thread.cuda.devices.primary(device)?)
}

/// Forgets a context. Returns the note of its end, if the trace knows of it.
fn end_context(thread: &ThreadState, context: Context) -> Option<Body> {
    if context == 0 {
        return None;
    }
    let device = thread.cuda.devices.if_in_use(context);
    thread.modes.forget_context(context);
    thread.cuda.forget_context(context);
    thread.epoch.advance();
    device.map(|device| Body::ContextEnd(ContextEnd { context: Some(device.context), device: Some(device.number) }))
}
