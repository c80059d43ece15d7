//! One thread's way to the output, and the writing of notes through it.

use cudatrace_trace::event::{Body, Call, Note};
use cudatrace_trace::format::record::Outcome;
use cudatrace_trace::format::{NotePayload, Open};

use super::{Lane, Output};
use crate::hook::{HookId, Status};
use crate::session::Session;
use crate::sys;

/// After a lane could not be had, this many events pass before the next try.
const RETRY_INTERVAL: u32 = 1024;

pub struct Pen {
    session: &'static Session,
    lane: Option<Lane>,
    until_retry: u32,
    pub tid: u32,
    /// For a live log's lines.
    pub lines: String,
}

/// A call that has begun.
#[derive(Clone, Copy, Debug, Default)]
pub struct Began {
    /// Ticks in a recording, nanoseconds in a live log.
    pub time: u64,
    pub next_id: u64,
    /// Its pending record.
    pub open: Option<Open>,
}

impl Pen {
    pub fn new(session: &'static Session) -> Self {
        Self { session, lane: None, until_retry: 0, tid: 0, lines: String::new() }
    }

    pub fn hand_to(&mut self, tid: u32) {
        self.tid = tid;
        if let Some(lane) = &mut self.lane {
            lane.hand_to(tid);
        }
    }

    /// `None` for a live log, and where the recording has no room for one.
    #[inline(always)]
    pub fn lane(&mut self) -> Option<&mut Lane> {
        if self.lane.is_none() {
            self.take_lane();
        }
        self.lane.as_mut()
    }

    /// The lane, without trying to get one.
    #[inline(always)]
    pub fn held_lane(&mut self) -> Option<&mut Lane> {
        self.lane.as_mut()
    }

    fn take_lane(&mut self) {
        let Output::Recorder(recorder) = self.session.output() else {
            return;
        };
        if self.until_retry == 0 {
            self.lane = Lane::new(self.session, recorder, self.tid, 0);
            self.until_retry = RETRY_INTERVAL;
        }
        self.until_retry -= 1;
    }

    /// The time and place of a call that is not written until it returns.
    pub fn now(&mut self) -> Began {
        let clock = &self.session.clock;
        let time = if self.lane().is_some() { clock.ticks() } else { clock.now_ns() };
        Began { time, next_id: self.session.next_id(), open: None }
    }

    /// Writes a call down before it is made, so that a recording shows one that never returns.
    pub fn begin(&mut self, hook: HookId, body: &Body) -> Began {
        let began = self.now();
        Began {
            open: self.lane.as_mut().and_then(|lane| lane.note(hook.api(), began, &NotePayload::of(body))),
            ..began
        }
    }

    /// Fills in the outcome of a call whose `body` is as it began.
    #[inline]
    pub fn end(&mut self, began: Began, hook: HookId, body: Body, status: Status) {
        match (&mut self.lane, began.open) {
            (Some(lane), Some(open)) => lane.finish(open, status, began.time),
            _ => self.write(began, Some((hook, status)), body),
        }
    }

    /// Writes a call that has returned, in place of what [`begin`](Self::begin) wrote of it, if
    /// anything. Without a call it is a moment, such as a range's start.
    pub fn write(&mut self, began: Began, call: Option<(HookId, Status)>, body: Body) {
        let ended = if call.is_some() { self.now() } else { began };
        self.write_between(began, ended, call, body);
    }

    /// The same, for a call that returned at `ended`.
    pub fn write_between(&mut self, began: Began, ended: Began, call: Option<(HookId, Status)>, body: Body) {
        let took = ended.time.saturating_sub(began.time);
        let (session, tid) = (self.session, self.tid);
        let note = |body, time_ns, host_ns| {
            let call =
                call.map(|(hook, status)| Call { api: hook.row().name.into(), status: Some(status.code()), host_ns });
            Note { body, tid, time_ns, next_id: began.next_id, call, stack: None }
        };
        match (&mut self.lane, session.output()) {
            (Some(lane), output) => {
                let outcome = call.map_or(Outcome::new(0, None), |(_, status)| Outcome::new(status.code(), Some(took)));
                began.open.inspect(|&open| lane.void(open));
                match lane.note(call.map_or(0, |(hook, _)| hook.api()), began, &NotePayload::of(&body)) {
                    Some(open) => lane.set_outcome(open, outcome),
                    None => output.declare(note(body, session.clock.calibrate(began.time).time_ns, None)),
                }
            }
            // Its text demangles a symbol.
            (_, Output::Live(live)) if matches!(body, Body::Error(_)) => {
                sys::on_large_stack(|| live.note(&mut self.lines, &note(body, began.time, Some(took))));
            }
            (_, Output::Live(live)) => live.note(&mut self.lines, &note(body, began.time, Some(took))),
            (_, Output::Recorder(_) | Output::Off) => {}
        }
    }

    /// Under `--keep`, sees to it that an allocation or range is known for as long as it is open.
    pub fn keep_open(&mut self, began: Began, call: Option<HookId>, body: &Body) {
        if let Some(lane) = &mut self.lane {
            lane.keep_open(began, call, body);
        }
    }

    /// Call this before writing the free or the range's end that closes it.
    pub fn close(&mut self, closing: &Body) {
        if let Some(lane) = self.lane() {
            lane.close(closing);
        }
    }
}
