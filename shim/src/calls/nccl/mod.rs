//! NCCL's calls. Launches inside one are recorded like any others, and noted as the ones that carry it.

mod collectives;
mod communicators;
mod groups;
mod observe;

use cudatrace_trace::event::{CommunicatorAction, Operation};

pub use communicators::Creation;
pub(super) use observe::add_launch;

use super::call::{Arg, Call, Status};

#[derive(Clone, Copy, Debug)]
pub enum NcclStep {
    /// From the count on, the arguments of all are in one order.
    Collective {
        operation: Operation,
        count: Arg,
    },
    GroupStart,
    /// A simulated end launches nothing, and drops the group's calls.
    GroupEnd {
        simulates: bool,
    },
    Create(Creation),
    End(CommunicatorAction),
}

#[inline(always)]
pub fn handle(call: &Call, step: NcclStep) -> Status {
    match step {
        NcclStep::Collective { operation, count } => collectives::handle(call, operation, count),
        NcclStep::GroupStart => groups::start(call),
        NcclStep::GroupEnd { simulates } => groups::end(call, simulates),
        NcclStep::Create(creation) => communicators::create(call, creation),
        NcclStep::End(action) => communicators::end(call, action),
    }
}
