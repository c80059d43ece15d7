//! What a trace holds, whatever its form.

mod collective;
mod graph_collectives;
mod id;
mod kernel;
mod launch;
mod marks;
mod note;
mod operator;
mod order;
mod process;
mod scan;
mod stack;

pub use collective::*;
pub use graph_collectives::{CapturedCollective, GraphCollectives};
pub use id::LaunchId;
pub(crate) use kernel::KernelJson;
pub use kernel::{ArgsFrom, Argument, Field, Kernel, KernelFacts, Layout, MAX_ARGUMENT_BYTES, Param, Value};
pub use launch::{Dim3, GpuSpan, GraphNode, GraphPlace, Launch, Shape, TimeSource};
pub use marks::{Marks, StreamMark};
pub use note::*;
pub use operator::{Dtype, Operator, TensorType};
pub use order::*;
pub use process::{CommandEnd, Modes, Process};
pub use scan::{Buffer, Contents, Counts, MAX_BUFFERS, Readings, Scan, Skipped};
pub use stack::{NativeFrame, PythonFrame, Stack};

/// One thing that happened in a process. It borrows from its reader, so reading allocates nothing.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A kernel launch or a capture; a graph launch is a note followed by one of these a kernel.
    Launch(&'a Launch<'a>),
    Note(&'a Note),
}

impl<'a> Event<'a> {
    /// Where the call was made from; for a graph's kernel, where it was captured, if that is known.
    pub fn stack(&self) -> Option<&'a std::sync::Arc<Stack>> {
        match self {
            Self::Launch(launch) => launch.stack,
            Self::Note(note) => note.stack.as_ref(),
        }
    }

    /// The innermost operator that was open; for a graph's kernel, at its capture.
    pub fn op(&self) -> Option<&'a std::sync::Arc<Operator>> {
        match self {
            Self::Launch(launch) => launch.op,
            Self::Note(note) => note.op.as_ref(),
        }
    }

    pub fn time_ns(&self) -> u64 {
        match self {
            Self::Launch(launch) => launch.time_ns,
            Self::Note(note) => note.time_ns,
        }
    }
}
