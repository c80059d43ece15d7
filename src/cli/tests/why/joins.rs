//! What events, the legacy stream and contexts prove, as `why` and `check` use it.

use cudatrace_trace::event::*;

use crate::story::*;

const FAULT: &str = "device_fault";
const FREED: &str = "freed_pointer";
const LEGACY: u32 = 1;
const BLOCKING: u32 = 2;
const SIDE: u32 = 3;
const OTHER_SIDE: u32 = 4;
const OTHER_GPU: u32 = 5;

/// A process that declares its streams. Device 0 has context 1, and device 1 context 2.
pub fn declared() -> Story {
    use StreamKind::{Blocking, Legacy, NonBlocking};
    let mut story = Story::new();
    for (stream, kind) in (1..).zip([Legacy, Blocking, NonBlocking, NonBlocking, Legacy]) {
        let device = u32::from(stream == OTHER_GPU);
        story.declare(Body::Stream(Stream { stream, device: Some(device), context: Some(device + 1), kind }));
    }
    story
}

impl Story {
    pub fn record(&mut self, event: u32) -> &mut Self {
        let used = EventUse { event: Some(event), stream: Some(self.stream), context: None };
        self.call("cuEventRecord", Body::EventRecord(used))
    }

    pub fn join(&mut self, event: u32) -> &mut Self {
        let used = EventUse { event: Some(event), stream: Some(self.stream), context: None };
        self.call("cuStreamWaitEvent", Body::StreamWait(used))
    }

    fn wait_for_context(&mut self, context: u32) -> &mut Self {
        let wait =
            Wait { device: Some(context - 1), context: Some(context), before_id: self.next_id, ..Wait::default() };
        self.call("cuCtxSynchronize", Body::Sync(wait))
    }

    fn on_other_gpu(&mut self, act: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let stream = std::mem::replace(&mut self.stream, OTHER_GPU);
        self.device = 1;
        act(self).device = 0;
        self.on(stream)
    }

    /// The candidates for a fault that a wait now returns, by id.
    fn candidates(&mut self) -> Vec<u64> {
        let mut ids = self.fault().ask("why").launches();
        ids.sort_unstable();
        ids
    }
}

#[test]
fn a_wait_clears_what_events_join_to_its_stream_and_nothing_else() {
    let mut story = declared();
    story.on(SIDE).scale(X).record(1).scale(X).on(OTHER_SIDE).join(1).scale(X).record(2);
    assert_eq!(story.on(LEGACY).join(2).wait().scale(X).candidates(), [2, 4]);
}

#[test]
fn the_legacy_stream_clears_blocking_streams_once_it_has_work_behind_theirs() {
    let launched = || {
        let mut story = declared();
        story.on(BLOCKING).scale(X).on(SIDE).scale(X).on(LEGACY);
        story
    };
    launched().scale(X).wait().fault().ask("why").is_sure_of(FAULT, &[2]);
    assert_eq!(launched().wait().candidates(), [1, 2]);
}

#[test]
fn an_event_stands_for_its_latest_recording() {
    let queried = Wait { event: Some(1), ..Wait::default() };
    let mut story = declared();
    story.on(SIDE).scale(X).record(1).on(OTHER_SIDE).scale(X).record(1).call("cuEventQuery", Body::Query(queried));
    assert_eq!(story.candidates(), [1]);

    let whole_context = EventUse { event: Some(1), stream: None, context: Some(2) };
    let mut story = declared();
    story.on(SIDE).scale(X).record(1).on_other_gpu(|it| it.scale(X));
    story.call("cuCtxRecordEvent", Body::EventRecord(whole_context)).call("cuEventQuery", Body::Query(queried));
    assert_eq!(story.candidates(), [1]);
}

#[test]
fn an_event_proves_nothing_where_a_later_recording_of_it_may_be_lost() {
    let mut story = declared();
    story.on(SIDE).scale(X).record(1).lose(LossKind::Unrecorded, 1);
    assert_eq!(story.on(LEGACY).join(1).wait().scale(X).candidates(), [1, 2]);
}

#[test]
fn a_mark_clears_what_its_launch_waited_for() {
    let mut story = declared();
    story.on(SIDE).scale(X).record(1).on(LEGACY).join(1).scale(X).scale(X).marks(&[(LEGACY, 2, 3)]);
    assert_eq!(story.candidates(), [3]);
}

#[test]
fn a_wait_on_one_gpu_says_nothing_of_another() {
    let mut story = declared();
    assert_eq!(story.scale(X).on_other_gpu(|it| it.scale(X)).wait_for_context(1).candidates(), [2]);
    for mut story in [declared(), Story::new()] {
        story.on_other_gpu(|it| it.scale(X)).scale(X).wait();
        story.ask("why").exits(3);
    }
    declared().on_other_gpu(|it| it.scale(X)).wait_for_context(2).exit().ask("why").exits(0);
}

#[test]
fn a_free_is_certain_on_another_stream_once_something_orders_it_first() {
    let freed = || {
        let mut story = declared();
        story.alloc(Y, Memory::Pool).on(SIDE).free_async(Y).record(1).on(OTHER_SIDE);
        story
    };
    freed().scale(Y).ask("check").suspects(FREED, &[1]).says("unless that stream runs the free later");
    freed().join(1).scale(Y).ask("check").is_sure_of(FREED, &[1]);
}

#[test]
fn a_free_runs_on_its_stream_s_device_and_not_on_its_memory_s() {
    let waited = |context| {
        let mut story = declared();
        story.alloc(Y, Memory::Pool).on_other_gpu(|it| it.free_async(Y)).wait_for_context(context);
        story.scale(Y).ask("check")
    };
    waited(1).suspects(FREED, &[1]);
    waited(2).is_sure_of(FREED, &[1]);
}

#[test]
fn a_reset_frees_its_context_s_memory_and_takes_its_launches_off_the_gpu() {
    let reset = |context| {
        let alloc = Alloc { address: Y, bytes: MIB, memory: Memory::Device, context, ..Alloc::default() };
        let end = ContextEnd { context: Some(1), device: Some(0) };
        let mut story = declared();
        story
            .call("cuMemAlloc", Body::Alloc(alloc))
            .scale(Y)
            .at(9)
            .call("cuDevicePrimaryCtxReset", Body::ContextEnd(end));
        story.at(10).on_other_gpu(|it| it.scale(Y));
        story
    };
    let answer = reset(Some(1)).ask("check");
    answer.is_sure_of(FREED, &[2]).says("freed by a device reset").says("freed from job.py:9");
    for survivor in [Some(2), None] {
        reset(survivor).ask("check").exits(0).finds_nothing();
    }
    assert_eq!(reset(None).candidates(), [2]);
}
