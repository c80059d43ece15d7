//! The beginnings and ends of captures, streams and contexts.

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::result;

use super::call::{Call, Status};
use super::observe::{after_success, before_call, observe, record_failure};
use crate::knowledge::Context;
use crate::session::ThreadState;

#[derive(Clone, Copy, Debug)]
pub enum LifetimeStep {
    BeginCapture,
    EndCapture,
    DestroyStream,
    DestroyContext,
    RetainPrimary,
    ReleasePrimary,
    ResetPrimary,
}

/// A handle is forgotten before the call that frees it, since another thread may get it at once.
pub fn handle(call: &Call, step: LifetimeStep) -> Status {
    match step {
        LifetimeStep::BeginCapture => {
            after_success(call, |thread| thread.cuda.streams.set_capturing(call.stream(0), true))
        }
        LifetimeStep::EndCapture => end_capture(call),
        LifetimeStep::DestroyStream => before_call(call, |thread| {
            if thread.cuda.streams.forget(call.stream(0)) {
                thread.epoch.advance();
            }
        }),
        LifetimeStep::DestroyContext => before_call(call, |thread| forget_context(thread, call.word(0))),
        LifetimeStep::RetainPrimary => after_success(call, |thread| {
            // SAFETY: the context is written through the first argument.
            thread.cuda.devices.set_primary(call.u32(1), unsafe { call.output(0) });
        }),
        LifetimeStep::ReleasePrimary => release_primary(call),
        LifetimeStep::ResetPrimary => before_call(call, |thread| forget_primary(thread, call.u32(0))),
    }
}

fn end_capture(call: &Call) -> Status {
    observe(
        call,
        |_| (),
        |thread, (), status| {
            // A capture that had been invalidated ends with an error.
            if status.code() != result::CAPTURE_WRONG_THREAD {
                thread.cuda.streams.set_capturing(call.stream(0), false);
            }
            record_failure(thread, call, status, Default::default);
        },
    )
}

/// It may be the last release, after which no result can be collected.
fn release_primary(call: &Call) -> Status {
    observe(
        call,
        |thread| thread.modes.pause(),
        |thread, (), status| {
            let (device, driver) = (call.u32(0), thread.cuda.driver.get());
            let is_active = driver.and_then(|driver| ask(|active| driver.call.primary_state(device, &mut 0, active)));
            if is_active.is_none_or(|active| active == 0) {
                forget_primary(thread, device);
            }
            thread.modes.resume();
            record_failure(thread, call, status, Default::default);
        },
    )
}

fn forget_primary(thread: &ThreadState, device: u32) {
    if let Some(context) = thread.cuda.devices.primary(device) {
        forget_context(thread, context);
    }
}

fn forget_context(thread: &ThreadState, context: Context) {
    if context != 0 {
        thread.modes.forget_context(context);
        thread.cuda.forget_context(context);
        thread.epoch.advance();
    }
}
