//! Records a graph launch.

use std::sync::Arc;

use cudatrace_trace::event::{self, Body, GraphLaunch, GraphPlace, Launch, LossKind, Note, Stack};
use cudatrace_trace::format::record::{self, config, kind};
use cudatrace_trace::format::{Entry, GraphEntry, NodeEntry, NotePayload};
use cudatrace_trace::settings::Milestone;

use super::exec::{Exec, Node};
use super::walk::Contents;
use crate::calls::{capture_stack, record_failure};
use crate::cuda::StreamHandle;
use crate::gpu::Ticket;
use crate::hook::{Call, Status, observe};
use crate::output::{Began, Lane, Live, Output};
use crate::thread::Thread;
use crate::{milestone, sys};

/// Changes up to this size are kept in one chunk with their replay, so that the chunk decodes alone.
const MOST_IN_ONE_CHUNK: usize = 32 << 10;

struct Replay {
    launch: GraphLaunch,
    began: Began,
    /// For a live log.
    nodes: Option<Arc<Vec<Node>>>,
    stack: Option<Arc<Stack>>,
    ticket: Option<Ticket>,
    /// Its instantiation was not seen. Only the driver can say whether it is a graph at all.
    is_unknown: bool,
}

pub fn handle(call: &Call) -> Status {
    observe(
        call,
        |thread| begin(thread, call),
        |thread, replay, status| match replay {
            Some(replay) => end(thread, call, replay, status),
            None => record_failure(thread, call, status, Default::default),
        },
    )
}

fn begin(thread: &mut Thread, call: &Call) -> Option<Replay> {
    let (session, handle) = (thread.session, StreamHandle::new(call, call.word(1)));
    // In a capture nothing runs.
    if session.cuda.streams.is_capturing(session, handle) {
        return None;
    }
    let stream = thread.stream(handle);
    let stack = session.config.modes.stacks.then(|| capture_stack(thread)).flatten();
    let known = session.graphs.get(call.word(0));
    let is_unknown = known.is_none();
    let exec = known.unwrap_or_else(|| session.graphs.insert(call.word(0), Contents::default()));
    let mut exec = sys::lock(&exec);
    if let Some(why) = exec.unseen.take() {
        session.declare_loss(LossKind::Unseen, format!("graph {} {why}", exec.id));
    }
    if exec.replays == 0 {
        milestone::reach(Milestone::Launch);
        let nodes = || exec.nodes.iter().map(|node| NodeEntry::new(node.known.id, &node.node)).collect();
        session.output().define(|| Entry::Graph(GraphEntry { id: exec.id, nodes: nodes() }));
    }
    exec.replays += 1;
    if let Some(lane) = thread.pen.lane() {
        write_changes(lane, &mut exec);
    }
    let kernels = exec.enabled_count;
    let mut began = thread.pen.now();
    began.next_id = session.take_ids(1 + u64::from(kernels));
    let device = stream.device_number();
    let launch =
        GraphLaunch { id: began.next_id, graph: exec.id, replay: exec.replays, kernels, stream: stream.number, device };
    if let Some(lane) = thread.pen.lane() {
        stack.as_ref().inspect(|stack| lane.encoder.plain(kind::STACK, &stack.id, &[]));
        began.open = lane.note(call.id.api(), began, &NotePayload::replay(&launch, exec.id, exec.changed_count));
        lane.launches += u64::from(kernels);
    }
    let nodes = (began.open.is_none() || session.gpu.is_on()).then(|| exec.nodes.clone());
    drop(exec);
    let ticket = nodes.as_ref().and_then(|nodes| session.gpu.before_replay(session, &launch, &stream, nodes));
    Some(Replay { launch, began, nodes, stack, ticket, is_unknown })
}

/// Writes the nodes that differ from the dictionary's, unless this chunk has them already, and
/// leaves room for the replay.
fn write_changes(lane: &mut Lane, exec: &mut Exec) {
    const REPLAY_LEN: usize = size_of::<record::Replay>();
    let patch_len = |node: &Node| {
        4 + size_of::<record::Patch>() + node.node.args.as_deref().map_or(0, <[u8]>::len).next_multiple_of(4)
    };
    lane.make_room(REPLAY_LEN);
    if exec.changed_count == 0 || exec.written == (lane.chunk, exec.version) {
        return;
    }
    let all_len: usize = exec.nodes.iter().filter(|node| node.changed_at > 0).map(patch_len).sum();
    if all_len <= MOST_IN_ONE_CHUNK {
        lane.make_room(all_len + REPLAY_LEN);
    }
    let known_version = if exec.written.0 == lane.chunk { exec.written.1 } else { 0 };
    for (at, node) in exec.nodes.iter().enumerate().filter(|(_, node)| node.changed_at > known_version) {
        let config = record::Config::new(node.known.id, &node.node.shape)
            .with(config::VALUES, node.node.args.is_some())
            .with(config::DISABLED, !node.node.enabled)
            .with(config::HIDDEN, node.node.hidden);
        lane.make_room(patch_len(node));
        let patch = record::Patch { graph: exec.id, node: at as u32, config };
        lane.encoder.plain(kind::GRAPH_PATCH, &patch, node.node.args.as_deref().unwrap_or_default());
    }
    lane.make_room(REPLAY_LEN);
    exec.written = (lane.chunk, exec.version);
}

fn end(thread: &mut Thread, call: &Call, replay: Replay, status: Status) {
    let session = thread.session;
    match (session.output(), replay.began.open) {
        (_, Some(_)) => thread.pen.end(replay.began, call.id, Body::GraphLaunch(replay.launch), status),
        (Output::Live(live), None) => log(thread, live, call, &replay, status),
        (Output::Recorder(recorder), None) => recorder.lose(replay.launch.kernels.into()),
        (Output::Off, None) => {}
    }
    if replay.is_unknown && status.is_ok() {
        let reason = format!("graph {} {}", replay.launch.graph, Contents::UNREADABLE);
        session.declare_loss(LossKind::Unseen, reason);
    } else if replay.is_unknown {
        session.graphs.execs.remove(&call.word(0));
    }
    replay.ticket.inspect(|ticket| session.gpu.after_launch(session, ticket, status.is_ok()));
}

fn log(thread: &mut Thread, live: &Live, call: &Call, replay: &Replay, status: Status) {
    let Replay { launch, began, .. } = *replay;
    let (api, status, tid, time_ns) = (call.hook.name, Some(status.code()), thread.pen.tid, began.time);
    let host_ns = Some(thread.session.clock.now_ns().saturating_sub(time_ns));
    let call = Some(event::Call { api: api.into(), status, host_ns });
    live.note(
        &mut thread.pen.lines,
        &Note { body: Body::GraphLaunch(launch), tid, time_ns, next_id: launch.id, call, stack: None },
    );

    let nodes = replay.nodes.as_deref().filter(|_| live.lists_replay(launch.replay)).map_or(&[][..], Vec::as_slice);
    let running = (1..).zip(nodes).filter(|(_, node)| node.node.enabled).zip(launch.id + 1..);
    for ((place, Node { node, .. }), id) in running.filter(|((_, node), _)| !node.node.hidden) {
        let kernel = Launch {
            tid,
            time_ns,
            status,
            stream: launch.stream,
            device: launch.device,
            args: node.args.as_deref(),
            graph: Some(GraphPlace { id: launch.graph, node: place, replay: launch.replay }),
            stack: replay.stack.as_ref(),
            ..Launch::new(id, api, &node.shape)
        };
        live.launch(&mut thread.pen.lines, &kernel);
    }
}
