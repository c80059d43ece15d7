//! What a mode does, and what it is given.

use std::ops::RangeInclusive;
use std::sync::Arc;

use cudatrace_trace::event::{self, Alloc, Free, LaunchId, Operator, Process, Transfer};

use super::collector::Collector;
use crate::config::Config;
use crate::knowledge::graphs::{Node, Spliced};
use crate::knowledge::kernels::ResolvedKernel;
use crate::knowledge::request::Arguments;
use crate::knowledge::{Context, Cuda, Driver, Stream};
use crate::output::{Annotations, LaunchShape, Trace};

/// Every method runs inside the reentry guard, so a mode's own CUDA calls are not traced.
pub trait Mode: Sized + Sync + 'static {
    /// It may pass to another thread once its own has ended.
    type PerThread: Default;
    /// What [`before`](Self::before) leaves for [`after`](Self::after).
    type Pending;
    /// What a mode puts on a stream during a capture becomes part of the program's graph.
    const SEES_CAPTURES: bool = false;

    /// Sets variables that must be in place before the program starts.
    fn prepare_environment(_config: &Config) {}

    /// Adds to the trace's description of the process.
    fn describe(_process: &mut Process) {}

    /// `None` if it is off.
    fn new(settings: &event::Modes, services: Services) -> Option<Self>;

    /// Whether repeats of this launch can do without the three methods below. The mode may add a hook,
    /// which should be quick.
    fn allows_warm_path(&'static self, launch: &PreparedLaunch, hooks: &mut WarmHooks) -> bool;

    /// Runs before a record is written.
    fn annotate(&self, _thread: &mut Self::PerThread, _subject: Subject, _annotations: &mut Annotations) {}

    /// Runs once the record is written, before the real call. `None` if there is nothing to do after it.
    fn before(&self, _submission: &Submission<'_>) -> Option<Self::Pending> {
        None
    }

    fn after(&self, _submission: &Submission<'_>, _pending: Self::Pending, _succeeded: bool) {}

    /// Runs before the parts of one call's copy or memset are written, outside a capture.
    fn before_copy(&self, _stream: &Stream, _parts: &mut [Transfer]) {}

    fn change_memory(&self, _change: MemoryChange<'_>) {}

    /// Runs before the driver copies a graph. Only one mode can have nodes in it.
    fn splice(&'static self, _graph: usize, _purpose: GraphUse) -> Option<Splice> {
        None
    }

    fn notify(&'static self, _event: Event) {}
}

#[derive(Clone, Copy)]
pub enum MemoryChange<'a> {
    Allocated(&'a Alloc),
    Made(Tensor<'a>),
    /// The call is about to be made.
    Freeing(&'a Free),
}

#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub alloc: &'a Alloc,
    /// From its first element to the end of its last.
    pub bytes: Option<u64>,
    /// Its elements lie in the order of their indices.
    pub is_contiguous: bool,
    pub op: Option<&'a Operator>,
}

#[derive(Clone, Copy)]
pub enum GraphUse {
    Instantiation {
        is_for_device: bool,
    },
    /// Of the executable graph with that number, from that kernel on.
    Update {
        id: u32,
        first_kernel: usize,
    },
}

/// What a mode has put into a graph, which the program must not see.
pub struct Splice {
    #[expect(dead_code, reason = "dropping it takes the nodes out")]
    pub nodes: Option<Spliced>,
    /// Runs once the nodes are gone, with the executable graph's number and kernels if one was made.
    pub instantiated: Option<Box<Instantiated>>,
}

pub type Instantiated = dyn FnOnce(Option<(u32, &[Node])>);

/// What a record is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Call,
    Tensor,
}

#[derive(Clone, Copy)]
pub struct Services {
    pub trace: &'static Trace,
    pub cuda: &'static Cuda,
    pub collector: &'static Collector,
}

/// A mode's part in each repeat of one launch.
pub trait WarmHook: Send {
    /// False sends this repeat down the general path. Another mode's hook may still do that after a true.
    fn admits(&self) -> bool {
        true
    }

    /// Runs once the record is written, before the real call.
    fn begin(&self, _id: LaunchId) {}
}

pub type WarmHooks = Vec<Box<dyn WarmHook>>;

/// All that repeats of a launch have in common.
#[derive(Debug)]
pub struct PreparedLaunch {
    pub record: LaunchShape,
    /// With its image.
    pub kernel: Arc<ResolvedKernel>,
    pub stream: Arc<Stream>,
}

/// What a call hands to the GPU.
pub struct Submission<'a> {
    /// A launch's own, or a graph launch's and then those of its enabled nodes.
    pub ids: RangeInclusive<LaunchId>,
    /// It has a context.
    pub stream: &'a Stream,
    pub driver: &'static Driver,
    pub work: Work<'a>,
}

#[derive(Clone, Copy)]
pub enum Work<'a> {
    Kernel {
        launch: &'a PreparedLaunch,
        /// They can be read whether or not the trace keeps their values.
        arguments: Arguments<'a>,
        /// The innermost that is open.
        op: Option<&'a Operator>,
    },
    Graph(&'a Arc<Vec<Node>>),
}

impl Work<'_> {
    pub(super) fn is_captured(&self) -> bool {
        matches!(self, Self::Kernel { launch, .. } if launch.record.captured)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The program has begun to use the driver.
    DriverReady,
    /// The call of a launch on the warm path has failed.
    WarmLaunchFailed(LaunchId),
    /// The call that made the copies with `count` numbers from `first` on has returned.
    CopyReturned { first: u64, count: u64, succeeded: bool },
    /// The executable graph with that number is about to be.
    GraphDestroyed(u32),
    /// A wait for the GPU has returned.
    Waited,
    /// Nothing is being collected meanwhile.
    ContextEnding(Context),
    /// Another tool is about to take CUPTI's activity records, which have one client.
    CuptiTaken,
    /// A library has been closed, so addresses may now mean other code.
    ObjectsUnloaded,
    /// The last results have been collected.
    Exit,
}
