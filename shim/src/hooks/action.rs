//! What a hook does.

use cudatrace_trace::event::Memory;

use crate::calls::Arg;
use crate::calls::copies::CopyForm;
use crate::calls::events::EventStep;
use crate::calls::graphs::GraphStep;
use crate::calls::launch::LaunchForm;
use crate::calls::legacy::LegacyStep;
use crate::calls::lifetime::LifetimeStep;
use crate::calls::memory::AllocForm;
use crate::calls::modules::ModuleStep;
use crate::calls::nccl::NcclStep;
use crate::calls::ranges::NvtxStep;
use crate::calls::register::RegisterStep;
use crate::calls::torch::TorchStep;
use crate::calls::waits::WaitStep;

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Nothing is recorded.
    Forward,
    Launch(LaunchForm),
    /// Only a failure is recorded.
    Failure,
    Legacy(LegacyStep),
    Register(RegisterStep),
    Module(ModuleStep),
    Graph(GraphStep),
    Alloc(Memory, AllocForm),
    Free {
        bytes: Option<Arg>,
        stream: Option<Arg>,
    },
    Copy(CopyForm, Option<Arg>),
    Wait(WaitStep),
    Event(EventStep),
    Init,
    /// Programs make this call all the time, so only its failure in a forked child is recorded.
    FailureAfterFork,
    Lifetime(LifetimeStep),
    Profiler {
        starts: bool,
    },
    /// Another tool is taking CUPTI's activity records.
    CuptiClient,
    Nvtx(NvtxStep),
    Nccl(NcclStep),
    Torch(TorchStep),
    /// These hand out further hooks.
    ProcAddress,
    NvtxInit,
    NvtxExtensionInit,
}
