//! Records a graph launch.

use std::ops::RangeInclusive;
use std::sync::Arc;

use cudatrace_trace::event::{Body, Graph, GraphLaunch, LaunchId, LossKind};
use cudatrace_trace::settings::Milestone;

use super::call::{Call, Status};
use super::observe::{observe_or_else, record_failure, site_of};
use crate::knowledge::Stream;
use crate::knowledge::graphs::{Contents, Node};
use crate::knowledge::nccl::Replayed;
use crate::modes::{self, Work};
use crate::output::{CallSite, Definition, Interrupted, PendingRecord, ReplayRecord};
use crate::session::{self, ThreadState};
use crate::{milestone, sys};

/// The graph as it stood when it was launched.
struct Replay {
    site: CallSite,
    launch: GraphLaunch,
    nodes: Arc<Vec<Node>>,
    version: u64,
    changed_count: u32,
    stream: Arc<Stream>,
    collectives: Option<Replayed>,
    /// Its instantiation was not seen. Only the driver can say whether it is a graph at all.
    is_unknown: bool,
}

type PendingReplay = (Replay, PendingRecord, modes::Pending);

impl Replay {
    fn record(&self) -> ReplayRecord<'_> {
        let Self { launch, version, changed_count, .. } = *self;
        let collectives = self.collectives.as_ref().map(Replayed::record);
        ReplayRecord { site: &self.site, launch, nodes: &*self.nodes, version, changed_count, collectives }
    }

    fn ids(&self, record: &PendingRecord) -> RangeInclusive<LaunchId> {
        record.id()..=record.id() + u64::from(self.launch.kernels)
    }
}

pub fn handle(call: &Call) -> Status {
    observe_or_else(
        call,
        |thread| begin(thread, call),
        |thread, pending, status| match pending {
            Some(pending) => end(thread, call, pending, status),
            None => record_failure(thread, call, status, Default::default),
        },
        || session::count_interrupted(Interrupted::Replay),
    )
}

fn begin(thread: &mut ThreadState, call: &Call) -> Option<PendingReplay> {
    let (trace, graphs) = (thread.trace, &thread.cuda.graphs);
    // In a capture nothing runs.
    if thread.cuda.streams.is_capturing(call.stream(1)) {
        return None;
    }
    let stream = thread.stream(call.stream(1));
    let site = site_of(thread, call);
    let known = graphs.get(call.word(0));
    let is_unknown = known.is_none();
    let exec = known.unwrap_or_else(|| graphs.insert(call.word(0), Contents::default()));
    let mut exec = sys::lock(&exec);
    if let Some(why) = exec.unseen.take() {
        trace.declare_loss(LossKind::Unseen, format!("graph {} {why}", exec.id));
    }
    if exec.replays == 0 {
        milestone::reach(Milestone::Launch);
        exec.leases[0] = trace.lease(Definition::Graph(exec.id, &*exec.nodes));
        if !exec.edges.is_empty() {
            let edges = Graph { graph: exec.id, nodes: std::mem::take(&mut exec.edges) };
            exec.leases[1] = trace.declare_for_now(Body::Graph(edges));
        }
    }
    exec.replays += 1;
    let launch = GraphLaunch {
        id: 0,
        graph: exec.id,
        replay: exec.replays,
        kernels: exec.enabled_count,
        stream: stream.number,
        device: stream.device_number(),
    };
    let (nodes, version, changed_count) = (exec.nodes.clone(), exec.version, exec.changed_count);
    let enabled = nodes.iter().map(|node| node.record.node.enabled);
    let collectives = exec.collectives.replay(enabled, &thread.cuda.nccl.captures, trace);
    let replay = Replay { site, launch, nodes, version, changed_count, stream, collectives, is_unknown };
    let record = thread.writer.get().begin_replay(&replay.record(), &mut exec.stored);
    drop(exec);
    let for_modes = thread.modes.before(replay.ids(&record), &replay.stream, Work::Graph(&replay.nodes));
    Some((replay, record, for_modes))
}

fn end(thread: &mut ThreadState, call: &Call, (replay, record, for_modes): PendingReplay, status: Status) {
    thread.writer.get().end_replay(record, &replay.record(), status.code());
    replay.collectives.iter().filter(|_| !status.is_ok()).for_each(Replayed::take_back);
    if replay.is_unknown && status.is_ok() {
        thread.trace.declare_loss(LossKind::Unseen, format!("graph {} {}", replay.launch.graph, Contents::UNREADABLE));
    } else if replay.is_unknown {
        thread.cuda.graphs.forget(call.word(0));
    }
    thread.modes.after(for_modes, replay.ids(&record), &replay.stream, Work::Graph(&replay.nodes), status.is_ok());
}
