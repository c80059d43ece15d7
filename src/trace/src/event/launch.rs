//! One launch of one kernel.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Argument, Buffer, Kernel, LaunchId, Operator, Stack};

pub type Dim3 = [u32; 3];

/// A kernel and the dimensions that it is launched with.
#[derive(Clone, Debug)]
pub struct Shape {
    pub kernel: Arc<Kernel>,
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: u64,
    pub cluster: Option<Dim3>,
    pub cooperative: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub id: LaunchId,
    pub tid: u32,
    pub time_ns: u64,
    /// How long the call took. `None` if it never returned, and for a graph's kernels.
    pub host_ns: Option<u64>,
    pub api: &'a str,
    /// What `api` returned; `None` if it never did.
    pub status: Option<i32>,
    pub shape: &'a Shape,
    /// From 1 in each process, by first use.
    pub stream: u32,
    pub device: Option<u32>,
    /// It went into a graph, not to the GPU.
    pub captured: bool,
    /// The arguments end to end, without padding.
    pub args: Option<&'a [u8]>,
    pub graph: Option<GraphPlace>,
    pub gpu: Option<GpuSpan>,
    pub stack: Option<&'a Arc<Stack>>,
    /// The innermost open operator.
    pub op: Option<&'a Arc<Operator>>,
    /// The innermost open range.
    pub range: Option<&'a Arc<str>>,
    /// `None` if it was not scanned, or its scan has not finished.
    pub buffers: Option<&'a [Buffer]>,
}

impl<'a> Launch<'a> {
    /// A successful launch on stream 1 with nothing else known, for callers to fill in.
    pub fn new(id: LaunchId, api: &'a str, shape: &'a Shape) -> Self {
        Self {
            id,
            tid: 0,
            time_ns: 0,
            host_ns: None,
            api,
            status: Some(0),
            shape,
            stream: 1,
            device: None,
            captured: false,
            args: None,
            graph: None,
            gpu: None,
            stack: None,
            op: None,
            range: None,
            buffers: None,
        }
    }

    pub fn kernel(&self) -> &'a Arc<Kernel> {
        &self.shape.kernel
    }

    pub fn arguments(&self) -> impl Iterator<Item = Argument<'a>> + use<'a> {
        self.shape.kernel.arguments(self.args)
    }

    pub fn failed(&self) -> bool {
        self.status.is_some_and(|status| status != 0)
    }
}

/// Which kernel of which replay of which graph. Each counts from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GraphPlace {
    pub id: u32,
    pub node: u32,
    pub replay: u64,
}

/// A kernel node of an executable graph, as it stands.
#[derive(Clone, Debug)]
pub struct GraphNode {
    pub shape: Shape,
    pub args: Option<Box<[u8]>>,
    /// A disabled node does not run and takes no id.
    pub enabled: bool,
    /// Left out by the kernel filter: it takes an id and is not shown.
    pub hidden: bool,
    /// Where it runs, which need not be where the graph is launched.
    pub device: Option<u32>,
    /// Where it was captured, and in which operator.
    pub stack: Option<Arc<Stack>>,
    pub op: Option<Arc<Operator>>,
}

/// When a kernel ran, on the clock of `time_ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuSpan {
    #[serde(rename = "gpu_start_ns")]
    pub start_ns: u64,
    #[serde(rename = "gpu_end_ns")]
    pub end_ns: u64,
    #[serde(rename = "gpu_time_from", default)]
    pub source: TimeSource,
}

impl GpuSpan {
    pub fn duration_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeSource {
    #[default]
    Cupti,
    /// A pair of events around the kernel, which reads some microseconds long unless it is a sample.
    Events,
}
