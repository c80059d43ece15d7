//! Blocking waits, and the events that some of them wait for.

use cudatrace_trace::event::{Body, Wait};

use super::memory::uncaptured;
use super::{noted, record_failure};
use crate::SharedMap;
use crate::cuda::StreamHandle;
use crate::hook::{Call, Status, WaitStep, observe};
use crate::thread::Thread;

/// What a wait for each recorded event is a wait for.
pub type Events = SharedMap<usize, Wait>;

pub fn handle(call: &Call, step: WaitStep) -> Status {
    let wait = |describe: &dyn Fn(&mut Thread) -> Wait| noted(call, |thread| Some(Body::Sync(describe(thread))));
    match step {
        WaitStep::Stream => wait(&|thread| for_stream(thread, StreamHandle::new(call, call.word(0)))),
        WaitStep::Context { given } => wait(&|thread| {
            let session = thread.session;
            let context = Some(call.word(0))
                .filter(|&context| given && context != 0)
                .unwrap_or_else(|| session.cuda.current_context());
            let device = session.cuda.devices.of(session, context).map(|device| device.number);
            let covers_device = device.is_some_and(|device| session.cuda.devices.is_alone(context, device));
            Wait {
                stream: None,
                device,
                before_id: if covers_device { session.next_id() } else { 0 },
                context: None,
                event: None,
            }
        }),
        WaitStep::Event => {
            wait(&|thread| thread.session.calls.events.get(&call.word(0)).map(|wait| *wait).unwrap_or_default())
        }
        WaitStep::RecordEvent | WaitStep::DestroyEvent => {
            let update = |thread: &mut Thread| {
                let events = &thread.session.calls.events;
                if matches!(step, WaitStep::RecordEvent) && uncaptured(thread, call, 1).is_some() {
                    events.insert(call.word(0), for_stream(thread, StreamHandle::new(call, call.word(1))));
                } else {
                    events.remove(&call.word(0));
                }
            };
            observe(call, update, |thread, (), status| {
                if !status.is_ok() {
                    thread.session.calls.events.remove(&call.word(0));
                    record_failure(thread, call, status, Default::default);
                }
            })
        }
    }
}

fn for_stream(thread: &mut Thread, handle: StreamHandle) -> Wait {
    let stream = thread.stream(handle);
    Wait {
        stream: Some(stream.number),
        device: stream.device_number(),
        before_id: thread.session.next_id(),
        context: None,
        event: None,
    }
}
