//! The calls that record events, and that make the GPU wait for them.

use cudatrace_image::abi::ask;
use cudatrace_trace::event::{Body, EventUse, Wait};

use super::call::{Arg, Call, Status};
use super::observe::{before_call, observe, record_failure};
use super::waits::{for_context, for_stream};
use crate::session::ThreadState;

#[derive(Clone, Copy, Debug)]
pub enum EventStep {
    Record(EventPlace),
    Wait(EventPlace),
    Destroy,
}

/// What an event is recorded on, or what waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventPlace {
    Stream,
    Context,
    GreenContext,
}

pub fn handle(call: &Call, step: EventStep) -> Status {
    match step {
        EventStep::Record(place) => record(call, place),
        EventStep::Wait(place) => write_if_it_succeeds(call, |thread| wait(thread, call, place), |_| {}),
        EventStep::Destroy => before_call(call, |thread| thread.cuda.events.forget(call.word(0))),
    }
}

fn record(call: &Call, place: EventPlace) -> Status {
    let (event, at) = if place == EventPlace::Stream { (call.word(0), 1) } else { (call.word(1), 0) };
    let describe = |thread: &mut ThreadState| {
        let Some(behind) = all_work_of(thread, call, place, at) else {
            thread.cuda.events.forget(event);
            return None;
        };
        Some(Body::EventRecord(use_of(Some(thread.cuda.events.record(event, behind)), behind)))
    };
    write_if_it_succeeds(call, describe, |thread| thread.cuda.events.forget(event))
}

fn wait(thread: &mut ThreadState, call: &Call, place: EventPlace) -> Option<Body> {
    let waiter = all_work_of(thread, call, place, 0)?;
    let event = thread.cuda.events.wait_for(call.word(1)).and_then(|wait| wait.event);
    // A stream that waits for a captured event joins the capture, and waits for nothing yet.
    (event.is_some() || !thread.cuda.streams.is_any_capturing()).then(|| Body::StreamWait(use_of(event, waiter)))
}

fn use_of(event: Option<u32>, place: Wait) -> EventUse {
    EventUse { event, stream: place.stream, context: place.context }
}

/// What a wait for the argument would cover now. `None` for a stream that is being captured.
fn all_work_of(thread: &mut ThreadState, call: &Call, place: EventPlace, at: Arg) -> Option<Wait> {
    let driver = thread.cuda.driver.get();
    match place {
        EventPlace::Stream if thread.cuda.streams.is_capturing(call.stream(at)) => None,
        EventPlace::Stream => Some(for_stream(thread, call.stream(at))),
        EventPlace::Context => Some(for_context(thread, call.word(at))),
        EventPlace::GreenContext => {
            Some(for_context(thread, ask(|context| driver.ok_or(-1)?.call.green_context(context, call.word(at)))?))
        }
    }
}

/// These calls do not block and are very frequent, so they get no pending record and no call site.
fn write_if_it_succeeds(
    call: &Call,
    describe: impl FnOnce(&mut ThreadState) -> Option<Body>,
    undo: impl FnOnce(&mut ThreadState),
) -> Status {
    let begin = |thread: &mut ThreadState| describe(thread).map(|body| (body, thread.writer.get().now()));
    observe(call, begin, |thread, begun, status| {
        if !status.is_ok() {
            undo(thread);
            record_failure(thread, call, status, Default::default);
        } else if let Some((body, began)) = begun {
            let ended = thread.writer.get().now();
            thread.writer.get().write(began, ended, Some((&call.api().into(), 0)), body);
        }
    })
}
