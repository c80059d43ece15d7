//! Blocking waits, and the events that some of them wait for.

use cudatrace_trace::event::{Body, Wait};

use super::call::{Call, Status};
use super::observe::{before_call, observe, record_call, record_failure};
use crate::knowledge::StreamHandle;
use crate::session::ThreadState;

#[derive(Clone, Copy, Debug)]
pub enum WaitStep {
    Stream,
    Context { given: bool },
    Event,
    RecordEvent,
    DestroyEvent,
}

pub fn handle(call: &Call, step: WaitStep) -> Status {
    let wait = |describe: &dyn Fn(&mut ThreadState) -> Wait| record_call(call, |it| Some(Body::Sync(describe(it))));
    match step {
        WaitStep::Stream => wait(&|thread| for_stream(thread, call.stream(0))),
        WaitStep::Context { given } => wait(&|thread| {
            let cuda = thread.cuda;
            let context = if given && call.word(0) != 0 { call.word(0) } else { cuda.driver.current_context() };
            let device = cuda.devices.of(context).map(|device| device.number);
            let covers_device = device.is_some_and(|device| cuda.devices.is_alone(context, device));
            Wait {
                stream: None,
                device,
                before_id: if covers_device { thread.trace.next_id() } else { 0 },
                ..Wait::default()
            }
        }),
        WaitStep::Event => wait(&|thread| thread.cuda.events.get(call.word(0)).unwrap_or_default()),
        WaitStep::RecordEvent => record_event(call),
        WaitStep::DestroyEvent => before_call(call, |thread| thread.cuda.events.forget(call.word(0))),
    }
}

fn record_event(call: &Call) -> Status {
    let (event, stream) = (call.word(0), call.stream(1));
    let update = |thread: &mut ThreadState| {
        if thread.cuda.streams.is_capturing(stream) {
            thread.cuda.events.forget(event);
        } else {
            thread.cuda.events.set(event, for_stream(thread, stream));
        }
    };
    observe(call, update, |thread, (), status| {
        if !status.is_ok() {
            thread.cuda.events.forget(event);
            record_failure(thread, call, status, Default::default);
        }
    })
}

fn for_stream(thread: &mut ThreadState, handle: StreamHandle) -> Wait {
    let stream = thread.stream(handle);
    Wait {
        stream: Some(stream.number),
        device: stream.device_number(),
        before_id: thread.trace.next_id(),
        ..Wait::default()
    }
}
