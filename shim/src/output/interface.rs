//! What every output does, and what it is given.

use std::sync::Arc;

use cudatrace_trace::event::{
    Body, Collective, CopyTime, GpuTime, GraphCollectives, GraphLaunch, GraphNode, Kernel, LaunchId, Note, Operator,
    Process, PythonFrame, Scan, Shape, Stack,
};
use cudatrace_trace::format::Open;
use cudatrace_trace::format::record::{self, config};

/// The side of an output that all threads share.
pub trait Output: Sync {
    fn process(&self) -> &Process;

    /// Call this before any record refers to it.
    fn define(&self, definition: Definition<'_>);

    /// The same for what can end. Records may refer to it for as long as the lease lives.
    fn lease(&'static self, definition: Definition<'_>) -> Lease {
        self.define(definition);
        Lease::default()
    }

    fn ask_before_evicting(&self, _keeper: &'static dyn Keeper) {}

    fn gpu_times(&'static self, times: &mut dyn Iterator<Item = Time>);

    fn scans(&'static self, scans: Vec<Scan>);

    /// The timeline has counted one more interrupted call. It may neither lock nor allocate.
    fn count_interrupted(&self);

    /// The process is exiting. Hooks go on working, for whatever is finalised after the shim.
    fn end(&'static self);

    /// The process is exiting, on a thread whose work in the shim was interrupted and may hold a lock.
    fn end_interrupted(&self);

    /// In a forked child, whose copy would keep the parent's file locked. It may neither lock nor allocate.
    fn close_inherited(&self);
}

/// One thread's side of an output.
///
/// A call is begun before the real one is made, so that a recording shows one that never returns. Any
/// number of calls can begin and end meanwhile, and a call that is left by `longjmp` is never ended.
pub trait Writer: Send {
    /// The thread has ended, and another takes its writer over.
    fn hand_to(&mut self, tid: u32);

    fn now(&mut self) -> Moment;

    /// The launch takes the next id, unless it has one.
    fn begin_launch(
        &mut self,
        launch: &LaunchRecord<'_>,
        stored: &mut StoredShape,
        id: Option<LaunchId>,
    ) -> PendingRecord;

    fn end_launch(&mut self, pending: PendingRecord, launch: &LaunchRecord<'_>, status: i32);

    /// The replay takes the next id, and its kernels the ids after that. Its own `id` is not read.
    fn begin_replay(&mut self, replay: &ReplayRecord<'_>, stored: &mut StoredChanges) -> PendingRecord;

    fn end_replay(&mut self, pending: PendingRecord, replay: &ReplayRecord<'_>, status: i32);

    fn begin_call(&mut self, site: &CallSite, body: &Body) -> PendingRecord;

    fn end_call(&mut self, pending: PendingRecord, site: &CallSite, body: Body, status: i32);

    fn begin_collective(&mut self, site: &CallSite, collective: &Collective) -> PendingRecord {
        self.begin_call(site, &Body::Collective(*collective))
    }

    /// Unlike any other call, it is better known at its end. In a group it has no length, since the group has that.
    fn end_collective(&mut self, pending: &PendingRecord, site: &CallSite, collective: &Collective, status: i32) {
        let ended = if collective.group.is_some() { pending.began } else { self.now() };
        self.write(pending.began, ended, Some((site, status)), Body::Collective(*collective));
    }

    /// Takes back a call that is to be written again, better known.
    fn withdraw(&mut self, pending: PendingRecord);

    /// Writes a call that has returned, with its status; or without a call a moment, such as a range's start.
    fn write(&mut self, began: Moment, ended: Moment, call: Option<(&CallSite, i32)>, body: Body) {
        let annotations = call.map_or(&NO_ANNOTATIONS, |(site, _)| &site.annotations);
        self.write_from(annotations, began, ended, call.map(|(site, status)| (site.api, status)), body);
    }

    /// The same, for what can have a call site without a call, as a tensor does.
    fn write_from(&mut self, origin: &Annotations, began: Moment, ended: Moment, call: Option<(Api, i32)>, body: Body);

    /// Writes a moment, or a call whose length is of no interest.
    fn write_now(&mut self, call: Option<(&CallSite, i32)>, body: Body) {
        let now = self.now();
        self.write(now, now, call, body);
    }
}

/// A hooked function.
#[derive(Clone, Copy, Debug)]
pub struct Api {
    /// From 1, and below [`Self::LIMIT`].
    pub number: u16,
    pub name: &'static str,
}

impl Api {
    pub const LIMIT: usize = 1024;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// In the writer's own unit.
    pub(super) time: u64,
    pub(super) next_id: LaunchId,
}

/// A call that has begun.
#[derive(Clone, Copy, Debug)]
pub struct PendingRecord {
    pub began: Moment,
    pub(super) place: Option<RecordPlace>,
}

impl PendingRecord {
    pub(super) fn unstored(began: Moment) -> Self {
        Self { began, place: None }
    }

    /// Of a launch or a replay.
    pub fn id(&self) -> LaunchId {
        self.began.next_id
    }
}

/// Tells a chunk from every other, of every lane and of every process that this one was forked from. Never 0.
pub(super) type ChunkId = u64;

#[derive(Clone, Copy, Debug)]
pub(super) struct RecordPlace {
    pub chunk: ChunkId,
    pub open: Open,
}

/// Something that records refer to by its number.
#[derive(Clone, Copy)]
pub enum Definition<'a> {
    /// Define it on a large stack.
    Kernel(u32, &'a Kernel),
    Graph(u32, &'a dyn Nodes),
    Collectives(&'a GraphCollectives),
    Stack(&'a Stack),
    /// Define its parent first.
    Operator(&'a Operator),
    /// A fact that belongs to no call.
    Note(&'a Note),
}

/// Keeps a definition in a recording under `--keep`. Dropping it takes no lock.
#[derive(Debug, Default)]
#[must_use]
pub struct Lease(#[expect(dead_code, reason = "the recorder counts their owners")] pub(super) Vec<Arc<()>>);

/// Has a say in what `--keep` evicts. It is asked with the recording locked, so it must not write to the trace.
pub trait Keeper: Sync {
    /// Whether the oldest chunk stays, beside those that have been held back already.
    fn holds_back(&self, chunk: &ChunkLaunches, held: &[ChunkLaunches]) -> bool;

    /// Whether a chunk that was held back goes now.
    fn lets_go(&self, chunk: &ChunkLaunches) -> bool;
}

/// Which launches and replays a chunk may hold.
#[derive(Clone, Copy, Debug)]
pub struct ChunkLaunches {
    pub first_id: LaunchId,
    pub last_id: LaunchId,
    /// A bit for each stream, which many share.
    pub(super) streams: u64,
}

impl ChunkLaunches {
    pub(super) const NONE: Self = Self { first_id: LaunchId::MAX, last_id: 0, streams: 0 };

    pub(super) fn add_stream(&mut self, stream: u32, from_id: LaunchId) {
        self.streams |= 1_u64.rotate_left(stream);
        self.first_id = self.first_id.min(from_id);
    }

    pub fn may_have_stream(&self, stream: u32) -> bool {
        self.streams & 1_u64.rotate_left(stream) != 0
    }
}

/// What a mode finds out after the call that it is about has returned.
#[derive(Debug)]
pub enum LateResult {
    GpuTime(Time),
    Scan(Scan),
    /// For rare results: it is kept however old it grows.
    Note(Box<Body>),
}

#[derive(Clone, Copy, Debug)]
pub enum Time {
    OfLaunch(GpuTime),
    OfCopy(CopyTime),
}

/// What modes add to a call's record.
#[derive(Clone, Debug, Default)]
pub struct Annotations {
    pub stack: Option<Arc<Stack>>,
    pub op: Option<Arc<Operator>>,
    /// In PyTorch's backward pass, until they have been made part of the stack.
    pub forward: Option<Arc<[PythonFrame]>>,
}

pub static NO_ANNOTATIONS: Annotations = Annotations { stack: None, op: None, forward: None };

/// Which function was called, and from where.
#[derive(Clone, Debug)]
pub struct CallSite {
    pub api: Api,
    pub annotations: Annotations,
}

impl From<Api> for CallSite {
    fn from(api: Api) -> Self {
        Self { api, annotations: Annotations::default() }
    }
}

/// What a run of launches has in common.
#[derive(Debug)]
pub struct LaunchShape {
    pub api: Api,
    /// The number that the kernel was defined with.
    pub kernel: u32,
    pub shape: Shape,
    pub stream: u32,
    pub device: Option<u32>,
    pub captured: bool,
    pub has_values: bool,
}

pub struct LaunchRecord<'a> {
    pub shape: &'a LaunchShape,
    /// End to end.
    pub args: &'a [u8],
    pub annotations: &'a Annotations,
}

/// A [`LaunchShape`] as one thread's writer keeps it.
pub struct StoredShape {
    pub(super) record: record::Shape,
    /// The chunk in which it was last written.
    pub(super) chunk: ChunkId,
}

impl StoredShape {
    /// A `slot` that is used again ends the shape that had it.
    pub fn new(slot: u16, shape: &LaunchShape) -> Self {
        let config = record::Config::new(shape.kernel, &shape.shape)
            .with(config::CAPTURED, shape.captured)
            .with(config::VALUES, shape.has_values);
        let (api, stream, device) = (shape.api.number, shape.stream, shape.device.into());
        Self { record: record::Shape { slot, api, stream, device, config }, chunk: 0 }
    }
}

/// A kernel node of an executable graph.
#[derive(Clone, Debug)]
pub struct NodeRecord {
    /// The number that the kernel was defined with.
    pub kernel: u32,
    pub node: GraphNode,
    /// The graph's version when this last changed; 0 if it is as it was defined.
    pub changed_at: u64,
}

/// A graph's nodes, in whatever form their owner keeps them.
pub trait Nodes {
    fn records(&self) -> Box<dyn Iterator<Item = &NodeRecord> + '_>;
}

impl<N: AsRef<NodeRecord>> Nodes for Vec<N> {
    fn records(&self) -> Box<dyn Iterator<Item = &NodeRecord> + '_> {
        Box::new(self.iter().map(N::as_ref))
    }
}

pub struct ReplayRecord<'a> {
    pub site: &'a CallSite,
    pub launch: GraphLaunch,
    pub nodes: &'a dyn Nodes,
    pub version: u64,
    /// How many nodes have changed since the graph was defined.
    pub changed_count: u32,
    pub collectives: Option<ReplayedCollectives<'a>>,
}

#[derive(Clone, Copy)]
pub struct ReplayedCollectives<'a> {
    pub list: &'a GraphCollectives,
    /// Where each stood before the replay.
    pub counters: &'a [u64],
}

/// The chunk that last got a graph's changes, and the version that they brought it to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoredChanges {
    pub(super) chunk: ChunkId,
    pub(super) version: u64,
}
