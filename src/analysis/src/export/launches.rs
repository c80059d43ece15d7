//! What every format says of a launch, and counts of them.

use std::borrow::Cow;
use std::sync::Arc;

use cudatrace_trace::event::{Launch, Operator, TensorType, TimeSource};
use cudatrace_trace::status;
use serde::Serialize;

/// What was written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exported {
    pub launches: u64,
    /// Launches that did not fail and have no GPU time.
    pub untimed: u64,
    pub timed_by_events: u64,
}

impl Exported {
    pub(super) fn count(&mut self, launch: &Launch<'_>) {
        if !launch.captured {
            self.launches += 1;
            self.untimed += u64::from(launch.gpu.is_none() && !launch.failed());
            self.timed_by_events += u64::from(launch.gpu.is_some_and(|span| span.source == TimeSource::Events));
        }
    }
}

/// The operators that were open at a call. The field names are those of every format.
#[derive(Debug, Serialize)]
pub(super) struct Operators<'a> {
    /// The innermost.
    pub op: &'a str,
    /// All, outermost first.
    pub ops: Vec<&'a str>,
    /// The tensors that the innermost was given: `half[8, 128], half[128, 64]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub op_inputs: Option<String>,
}

impl<'a> Operators<'a> {
    pub fn of(operator: Option<&'a Arc<Operator>>) -> Option<Self> {
        let operator = operator?;
        let tensors = Vec::from_iter(operator.inputs.iter().flatten().map(TensorType::to_string));
        Some(Self {
            op: &operator.name,
            ops: operator.path(),
            op_inputs: (!tensors.is_empty()).then(|| tensors.join(", ")),
        })
    }

    /// `aten::linear > aten::addmm`, for a format that has no lists.
    pub fn chain(&self) -> String {
        self.ops.join(" > ")
    }
}

/// A kernel's whole name. Other tools do their own shortening.
pub(super) fn full_name<'a>(launch: &Launch<'a>) -> &'a str {
    let kernel = launch.kernel();
    kernel.names().map_or(kernel.short_name(), |names| &names.full)
}

/// The name of the error that a launch returned.
pub(super) fn error_name(launch: &Launch<'_>) -> Option<Cow<'static, str>> {
    let status = launch.status.filter(|&status| status != 0)?;
    Some(status::name(launch.api, status))
}

pub(super) fn source_name(source: TimeSource) -> &'static str {
    match source {
        TimeSource::Cupti => "cupti",
        TimeSource::Events => "events",
    }
}
