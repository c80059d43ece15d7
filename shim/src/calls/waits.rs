//! Blocking waits, and the queries that ask the same without blocking.

use std::sync::atomic::Ordering::Relaxed;

use cudatrace_trace::event::{Body, Wait};

use super::call::{Call, Status};
use super::observe::{observe, record_call, record_failure};
use crate::config;
use crate::knowledge::{Context, StreamHandle};
use crate::modes::Event;
use crate::output::Moment;
use crate::session::{self, ThreadState};

#[derive(Clone, Copy, Debug)]
pub enum WaitStep {
    Stream,
    Context { given: bool },
    Event,
    QueryStream,
    QueryEvent,
}

pub fn handle(call: &Call, step: WaitStep) -> Status {
    let wait = |describe: &dyn Fn(&mut ThreadState) -> Wait| {
        let status = record_call(call, |it| Some(Body::Sync(describe(it))));
        tell_of_wait();
        status
    };
    match step {
        WaitStep::Stream => wait(&|thread| for_stream(thread, call.stream(0))),
        WaitStep::Context { given } => wait(&|thread| for_context(thread, if given { call.word(0) } else { 0 })),
        WaitStep::Event => wait(&|thread| thread.cuda.events.wait_for(call.word(0)).unwrap_or_default()),
        WaitStep::QueryStream => query(
            call,
            |thread| Some((for_stream(thread, call.stream(0)), thread.stream(call.stream(0)))),
            |_, (wait, stream)| (stream.idle_before.swap(wait.before_id, Relaxed) != wait.before_id).then_some(wait),
        ),
        WaitStep::QueryEvent => query(
            call,
            |thread| thread.cuda.events.unfinished(call.word(0)),
            |thread, recording| thread.cuda.events.finish(call.word(0), &recording).then_some(recording.wait),
        ),
    }
}

/// The program may now learn of a result and be killed at once, so the scans up to here must be in the trace.
fn tell_of_wait() {
    if !config::get().modes.scan.is_off() {
        session::with_thread(|thread| thread.modes.notify(Event::Waited));
    }
}

/// Programs poll, so a query is written only if it succeeds and `news` finds that it proves something new.
fn query<S>(
    call: &Call,
    subject: impl FnOnce(&mut ThreadState) -> Option<S>,
    news: impl FnOnce(&ThreadState, S) -> Option<Wait>,
) -> Status {
    let begin = |thread: &mut ThreadState| subject(thread).map(|subject| (subject, thread.writer.get().now()));
    observe(call, begin, |thread, begun: Option<(S, Moment)>, status| {
        record_failure(thread, call, status, Default::default);
        if let Some((subject, began)) = begun.filter(|_| status.is_ok())
            && let Some(wait) = news(thread, subject)
        {
            let ended = thread.writer.get().now();
            thread.writer.get().write(began, ended, Some((&call.api().into(), 0)), Body::Query(wait));
            thread.modes.notify(Event::Waited);
        }
    })
}

pub(super) fn for_stream(thread: &mut ThreadState, handle: StreamHandle) -> Wait {
    let stream = thread.stream(handle);
    let (device, context) = (stream.device_number(), stream.context_number());
    Wait { stream: Some(stream.number), device, context, before_id: thread.trace.next_id(), event: None }
}

/// Null is the current context.
pub(super) fn for_context(thread: &ThreadState, context: Context) -> Wait {
    let context = if context == 0 { thread.cuda.driver.current_context() } else { context };
    let device = thread.cuda.devices.of(context);
    let covers_device = device.is_some_and(|device| thread.cuda.devices.is_alone(context, device.number));
    Wait {
        device: device.map(|device| device.number),
        context: device.map(|device| device.context),
        before_id: if covers_device { thread.trace.next_id() } else { 0 },
        ..Wait::default()
    }
}
