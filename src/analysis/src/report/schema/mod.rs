//! What a report holds. The field names are those of `report --json`.

mod calls;
mod cause;
mod collectives;
mod gpu;

use std::iter::Sum;

use cudatrace_trace::event::{Dim3, LaunchId, Loss, Shape};
use serde::Serialize;

use crate::fmt;
use crate::model::State;
pub use calls::{Calls, Copies};
pub use cause::{Cause, CauseKind};
pub use collectives::{ArrivalSource, Arrivals, CollectiveRow, Collectives, Lateness};
pub use gpu::{Bound, Gap, GpuUse, HostShare, IdleTime};

/// What a row of the table is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum By {
    #[default]
    Kernel,
    Shape,
    Range,
    Stream,
    Rank,
    Line,
    Op,
    Module,
}

impl By {
    pub(super) fn heading(self) -> &'static str {
        match self {
            Self::Kernel | Self::Shape => "Kernel",
            Self::Range => "Range",
            Self::Stream => "Stream",
            Self::Rank => "Process",
            Self::Line => "Call site",
            Self::Op => "Operator",
            Self::Module => "Module",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub verdict: Vec<Line>,
    /// What costs the verdict's process its time, the largest first.
    pub causes: Vec<Cause>,
    #[serde(flatten)]
    pub totals: Totals,
    pub by: By,
    /// The flags that narrowed the trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub narrowing: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing_ranks: Vec<u32>,
    /// Most GPU time first; without times, most launches first.
    pub kernels: Vec<Row>,
    /// The rows of any other grouping that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<Row>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collectives: Option<Collectives>,
    pub processes: Vec<ProcessReport>,
    /// Some call failed or never returned, so `why` may have something to say.
    #[serde(skip)]
    pub has_unsuccessful_call: bool,
    /// Only some launches were timed, so totals, means and shares are estimates.
    #[serde(rename = "sampled", skip_serializing_if = "std::ops::Not::not")]
    pub is_sampled: bool,
}

impl Report {
    /// The lines of the verdict that answer, up to what bounds the job; and the rest, which follow the causes.
    pub(super) fn answer_and_evidence(&self) -> (&[Line], &[Line]) {
        let bound = self.verdict.iter().position(|line| line.topic != Topic::Collectives);
        self.verdict.split_at(bound.map_or(0, |at| at + 1))
    }

    /// The rows of the grouping that was asked for.
    pub fn rows(&self) -> &[Row] {
        self.groups.as_deref().unwrap_or(&self.kernels)
    }
}

/// One line of the verdict.
#[derive(Debug, Serialize)]
pub struct Line {
    pub topic: Topic,
    /// For people. Names in it are escaped already.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Trace,
    Ranks,
    Collectives,
    Step,
    Gpu,
    Idle,
    Gap,
    Host,
    Bound,
    /// A limit on what the figures mean.
    Note,
}

impl Topic {
    pub(super) fn heading(self) -> &'static str {
        match self {
            Self::Trace => "Trace",
            Self::Ranks => "Ranks",
            Self::Collectives => "NCCL",
            Self::Step => "Step",
            Self::Gpu => "GPU",
            Self::Idle => "Idle",
            Self::Gap => "Gap",
            Self::Host => "Host",
            Self::Bound => "Bound",
            Self::Note => "Note",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Totals {
    /// Failed ones and graphs' kernels included; captures not.
    pub launches: u64,
    pub failed: u64,
    /// Launches with a GPU time, and how many of those times are from events.
    pub timed: u64,
    pub timed_by_events: u64,
    pub graph_launches: u64,
    pub captures: u64,
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            launches: sum.launches + part.launches,
            failed: sum.failed + part.failed,
            timed: sum.timed + part.timed,
            timed_by_events: sum.timed_by_events + part.timed_by_events,
            graph_launches: sum.graph_launches + part.graph_launches,
            captures: sum.captures + part.captures,
        })
    }
}

/// The launches of one kernel, or of one group.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    pub name: Option<String>,
    pub symbol: Option<String>,
    pub count: u64,
    pub failed: u64,
    pub timed: u64,
    /// The untimed launches that the total has an estimate for.
    #[serde(skip_serializing_if = "is_zero")]
    pub estimated: u64,
    #[serde(flatten)]
    pub gpu: Option<DurationStats>,
    /// Of all GPU time in the table, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    /// Time inside the launch calls. A graph's kernels have no call of their own.
    pub host_ns: u64,
    /// The GPU time of the copies and memsets of a line, an operator or a module. No other figure counts them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_ns: Option<u64>,
    #[serde(skip)]
    pub calls: u64,
    /// The commonest shape, and how many there were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<Dimensions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shapes: Option<u64>,
    /// It had more shapes than could be told apart.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub more_shapes: bool,
    /// Of a kernel, the GPU time of the shape that took most, and that shape.
    #[serde(skip)]
    pub costliest_shape: Option<(u64, Dimensions)>,
    #[serde(skip)]
    pub label: Label,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Row {
    /// Its commonest shape, and how many others it had.
    pub(super) fn shape_text(&self) -> String {
        let Some(shape) = self.shape.map(|it| fmt::shape(it.grid, it.block, it.shared_bytes)) else {
            return "(too many others)".into();
        };
        match self.shapes.unwrap_or(1) - 1 {
            _ if self.more_shapes => format!("{shape} +many"),
            0 => shape,
            others => format!("{shape} +{others}"),
        }
    }
}

/// What a row is called where there is little room.
#[derive(Clone, Debug, Default)]
pub struct Label {
    pub text: String,
    /// Added wherever the text is cut or is not unique.
    pub tag: String,
    /// Added where even the tag is shared: one symbol in several images.
    pub module: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Dimensions {
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: u64,
}

impl From<&Shape> for Dimensions {
    #[inline]
    fn from(shape: &Shape) -> Self {
        Self { grid: shape.grid, block: shape.block, shared_bytes: shape.shared_bytes }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct DurationStats {
    pub total_ns: u64,
    pub mean_ns: f64,
    pub median_ns: f64,
    /// If false, the median is within 0.1% of the true one.
    pub median_exact: bool,
    pub min_ns: u64,
    pub max_ns: u64,
    /// The sample standard deviation.
    pub stddev_ns: f64,
}

#[derive(Debug, Serialize)]
pub struct ProcessReport {
    pub process: String,
    pub pid: u32,
    pub rank: Option<u32>,
    pub host: String,
    pub argv: Vec<String>,
    pub state: State,
    #[serde(flatten)]
    pub totals: Totals,
    pub step: Option<Step>,
    /// One for each device that has GPU times: during the steps if there are any, else throughout.
    pub gpus: Vec<GpuUse>,
    /// These three cover start-up too.
    pub waits: Calls,
    pub loads: Calls,
    pub copies: Vec<Copies>,
    pub losses: Vec<Loss>,
    /// From the first launch to the last.
    #[serde(skip)]
    pub span_ns: u64,
    #[serde(skip)]
    pub launch_calls: Calls,
    /// The last call that had not returned when the trace ended.
    #[serde(skip)]
    pub stuck_in: Option<String>,
    #[serde(skip)]
    pub has_faulted: bool,
}

impl ProcessReport {
    pub(super) fn name(&self) -> String {
        fmt::process_name(self.rank, self.pid)
    }
}

/// The same kernels, launched again and again.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// In one step.
    pub launches: u64,
    pub repeats: u64,
    /// The first launch of the first step, and how many came before it.
    pub first_id: LaunchId,
    pub start_ns: u64,
    pub startup_launches: u64,
    /// The first and last launch of each of the earliest steps, for drawing them.
    #[serde(skip)]
    pub bounds: Vec<(LaunchId, LaunchId)>,
    /// From the start of one step to the start of the next.
    pub time: DurationStats,
    pub clock: Clock,
    /// Over all the steps: launch calls (a graph launch is one), and blocking waits.
    pub calls: Calls,
    pub waits: u64,
    /// False if it showed only once some threads' launches were set aside.
    pub all_threads: bool,
    /// Where the kernels vary, the one at which steps were cut. `launches` is then a mean.
    pub marker: Option<String>,
    /// The launches of all the steps.
    #[serde(skip)]
    pub covered: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    Gpu,
    Host,
}
