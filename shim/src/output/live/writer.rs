//! Turns one thread's calls into lines, once they have returned.

use cudatrace_trace::event::{Body, Call, GraphLaunch, GraphPlace, Launch, LaunchId, Note};

use super::log::Log;
use crate::output::interface::{
    Annotations, Api, CallSite, LaunchRecord, Moment, PendingRecord, ReplayRecord, ReplayedCollectives, StoredChanges,
    StoredShape, Writer,
};
use crate::output::timeline::Timeline;
use crate::sys::guard::on_large_stack;

pub struct LineWriter {
    /// `None` where no output could be opened, and the lines go nowhere.
    log: Option<&'static Log>,
    timeline: &'static Timeline,
    tid: u32,
    line: String,
}

impl LineWriter {
    pub fn new(log: Option<&'static Log>, timeline: &'static Timeline, tid: u32) -> Self {
        Self { log, timeline, tid, line: String::new() }
    }

    fn begin(&self, id: LaunchId) -> PendingRecord {
        PendingRecord::unstored(Moment { time: self.timeline.clock.now_ns(), next_id: id })
    }
}

impl Writer for LineWriter {
    fn hand_to(&mut self, tid: u32) {
        self.tid = tid;
    }

    fn now(&mut self) -> Moment {
        Moment { time: self.timeline.clock.now_ns(), next_id: self.timeline.next_id() }
    }

    fn begin_launch(&mut self, _: &LaunchRecord<'_>, _: &mut StoredShape, id: Option<LaunchId>) -> PendingRecord {
        self.begin(id.unwrap_or_else(|| self.timeline.take_ids(1)))
    }

    fn end_launch(&mut self, pending: PendingRecord, record: &LaunchRecord<'_>, status: i32) {
        let Some(log) = self.log else { return };
        let shape = record.shape;
        let launch = Launch {
            tid: self.tid,
            time_ns: pending.began.time,
            host_ns: Some(self.timeline.clock.now_ns().saturating_sub(pending.began.time)),
            status: Some(status),
            stream: shape.stream,
            device: shape.device,
            captured: shape.captured,
            args: shape.has_values.then_some(record.args),
            stack: record.annotations.stack.as_ref(),
            op: record.annotations.op.as_ref(),
            ..Launch::new(pending.id(), shape.api.name, &shape.shape)
        };
        log.launch(&mut self.line, &launch);
    }

    fn begin_replay(&mut self, replay: &ReplayRecord<'_>, _: &mut StoredChanges) -> PendingRecord {
        self.begin(self.timeline.take_ids(1 + u64::from(replay.launch.kernels)))
    }

    fn end_replay(&mut self, pending: PendingRecord, replay: &ReplayRecord<'_>, status: i32) {
        let launch = GraphLaunch { id: pending.id(), ..replay.launch };
        self.end_call(pending, replay.site, Body::GraphLaunch(launch), status);
        let Some(log) = self.log.filter(|log| log.lists_replay(launch.replay)) else {
            return;
        };
        if let Some(ReplayedCollectives { list, counters }) = replay.collectives.filter(|_| status == 0) {
            for note in list.calls.iter().map(|call| call.at_replay(&launch, counters)) {
                log.note(&mut self.line, &Note { tid: self.tid, time_ns: pending.began.time, ..note });
            }
        }
        let nodes = (1..).zip(replay.nodes.records().map(|record| &record.node));
        let running = nodes.filter(|(_, node)| node.enabled).zip(launch.id + 1..);
        for ((place, node), id) in running.filter(|((_, node), _)| !node.hidden) {
            let kernel = Launch {
                tid: self.tid,
                time_ns: pending.began.time,
                status: Some(status),
                stream: launch.stream,
                device: node.device.or(launch.device),
                args: node.args.as_deref(),
                graph: Some(GraphPlace { id: launch.graph, node: place, replay: launch.replay }),
                stack: node.stack.as_ref().or(replay.site.annotations.stack.as_ref()),
                op: node.op.as_ref().or(replay.site.annotations.op.as_ref()),
                ..Launch::new(id, replay.site.api.name, &node.shape)
            };
            log.launch(&mut self.line, &kernel);
        }
    }

    fn begin_call(&mut self, _: &CallSite, _: &Body) -> PendingRecord {
        PendingRecord::unstored(self.now())
    }

    fn end_call(&mut self, pending: PendingRecord, site: &CallSite, body: Body, status: i32) {
        let ended = self.now();
        self.write(pending.began, ended, Some((site, status)), body);
    }

    fn withdraw(&mut self, _: PendingRecord) {}

    fn write_from(&mut self, origin: &Annotations, began: Moment, ended: Moment, call: Option<(Api, i32)>, body: Body) {
        let Some(log) = self.log else { return };
        let host_ns = Some(ended.time.saturating_sub(began.time));
        let Annotations { stack, op, .. } = origin.clone();
        let call = call.map(|(api, status)| Call { api: api.name.into(), status: Some(status), host_ns });
        let note = Note { body, tid: self.tid, time_ns: began.time, next_id: began.next_id, call, stack, op };
        if matches!(note.body, Body::Error(_)) {
            // Its text demangles a symbol.
            on_large_stack(|| log.note(&mut self.line, &note));
        } else {
            log.note(&mut self.line, &note);
        }
    }
}
