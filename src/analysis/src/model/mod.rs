//! The one model of a process, which every verb asks.
//!
//! [`ProcessModel`] takes a process's events in order and hands each to the parts that it bears on.
//! During a pass it says what was known when the current event happened; after it, what is known in
//! the end. It keeps no launch, so its memory does not grow with the length of the trace.

mod calls;
mod carriers;
mod gaps;
mod kernels;
mod memory;
mod order;
mod pointer;
mod process;
mod ranges;
mod tensors;

pub use calls::{OUT_OF_MEMORY, UnsuccessfulCall, is_hardware_fault, is_recoverable, is_routine};
pub(crate) use calls::{an_nccl_call, an_ordering_call, not_a_cuda_call};
pub use carriers::Carriers;
pub use gaps::{Gaps, TraceGaps};
pub use kernels::{KernelIdentities, KernelIdentity, is_collective};
pub use memory::{AddressSpace, Allocation, Cause, Change, Release};
pub use order::{GraphOrder, Order, StreamOp, Submission};
pub use pointer::{Doubt, Origin, Pointer, Target};
pub use process::{Options, ProcessModel, State};
pub use ranges::{Ranges, Span};
pub use tensors::{Tensor, TensorEnd, TensorRef, Tensors, elements};
