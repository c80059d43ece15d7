//! What a `first_nan` finding says, for programs to read.

use cudatrace_trace::event::{Dtype, LaunchId};
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct NanFacts {
    pub source: NanSource,
    /// The buffer in which it first appears.
    pub buffer: BufferFacts,
    /// It was made in PyTorch's backward pass.
    pub backward: bool,
    /// The inputs that held Inf.
    pub inf_inputs: Vec<InfInputFacts>,
    pub outcome: NanOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NanSource {
    /// A launch computed it from inputs that held none.
    Computed,
    /// A copy from the host brought it.
    Host,
    /// A collective brought it from another rank.
    Collective,
    /// A launch read it from memory that nothing is known to have written.
    Uninitialized,
    /// Something that was not scanned wrote it.
    Unscanned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NanOutcome {
    /// It stayed in the job's results, or reached the host.
    Lasted,
    /// It stayed in gradients that loss scaling threw away.
    Discarded,
    /// An operator such as `where` replaced all of it.
    Replaced,
    /// It is probably padding, or marks missing values.
    Unused,
}

#[derive(Clone, Debug, Serialize)]
pub struct BufferFacts {
    pub address: String,
    pub bytes: u64,
    pub dtype: Dtype,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<Vec<u64>>,
    pub nan: u32,
    pub inf: u32,
}

#[derive(Debug, Serialize)]
pub struct InfInputFacts {
    /// `None` if an earlier kernel of the operator read it, and left this one a workspace.
    pub buffer: Option<BufferFacts>,
    /// The launches that first wrote them. One that came from the host has none.
    pub first_written_by: Vec<LaunchId>,
}
