//! What a hook does. Numbers are the places of arguments, as [`Call::word`] counts them.

use cudatrace_trace::event::{Direction, Memory};

use super::{Call, Hook, Status};

/// The place of an argument.
pub type Arg = usize;

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Only a failure is recorded.
    Watch,
    /// Nothing is recorded.
    Forward,
    Launch(LaunchForm),
    Legacy(LegacyStep),
    Register(RegisterStep),
    Module(ModuleStep),
    Graph(GraphStep),
    Alloc(Memory, AllocForm),
    /// The address comes first.
    Free {
        bytes: Option<Arg>,
        stream: Option<Arg>,
    },
    /// With a stream it is an `Async` form.
    Copy(CopyForm, Option<Arg>),
    Wait(WaitStep),
    Lifetime(LifetimeStep),
    ProcAddress,
    Profiler {
        starts: bool,
    },
    /// Another tool is taking CUPTI's activity records.
    CuptiClient,
    NvtxInit,
    Nvtx(NvtxStep),
}

#[derive(Clone, Copy, Debug)]
pub enum LaunchForm {
    Runtime {
        cooperative: bool,
    },
    RuntimeEx,
    /// `cudaLaunch`, after `cudaConfigureCall` and `cudaSetupArgument`.
    RuntimeLegacy,
    Driver {
        cooperative: bool,
    },
    DriverEx,
    /// `cuLaunch` and its like, after `cuFuncSetBlockShape` and `cuParamSet*`.
    DriverLegacy {
        has_grid: bool,
        stream: Option<Arg>,
    },
    /// A list of launches, in either layer.
    MultiDevice,
}

#[derive(Clone, Copy, Debug)]
pub enum LegacyStep {
    Configure,
    SetupArgument,
    BlockShape,
    SharedSize,
    ParamSize,
    ParamInt,
    ParamFloat,
    ParamBytes,
}

#[derive(Clone, Copy, Debug)]
pub enum RegisterStep {
    FatBinary,
    Function,
    Unregister,
    GetKernel,
}

#[derive(Clone, Copy, Debug)]
pub enum ModuleStep {
    LoadData,
    LoadFile,
    LoadLibraryData,
    LoadLibraryFile,
    Unload,
    /// A function of a module, or a kernel of a library, by name.
    GetFunction,
    Enumerate,
    LibraryModule,
    KernelFunction,
}

#[derive(Clone, Copy, Debug)]
pub enum GraphStep {
    Instantiate(InstantiateFlags),
    Launch,
    Destroy,
    Update,
    /// `has_kernel`: the parameters end with a `CUkernel`.
    SetKernel {
        has_kernel: bool,
    },
    SetChild,
    SetNode,
    SetEnabled,
}

#[derive(Clone, Copy, Debug)]
pub enum InstantiateFlags {
    Absent,
    Value,
    InParams,
}

/// The address is written through the first argument, unless a form says otherwise.
#[derive(Clone, Copy, Debug)]
pub enum AllocForm {
    /// The size comes second.
    Sized {
        stream: Option<Arg>,
    },
    Pitched,
    /// The address and size are the first two arguments.
    Existing,
    /// The size is written through the second argument.
    Found {
        name: Option<Arg>,
    },
    /// The driver is asked for the size.
    Unsized,
}

#[derive(Clone, Copy, Debug)]
pub enum CopyForm {
    /// `None` for an array. With [`Direction::Unknown`] the driver is asked.
    Linear {
        direction: Direction,
        to: Option<Arg>,
        from: Option<Arg>,
        bytes: Arg,
    },
    Described2d,
    Described3d,
    Batch,
    /// Of elements this many bytes wide.
    Set(u64),
    Set2d(u64),
}

#[derive(Clone, Copy, Debug)]
pub enum WaitStep {
    Stream,
    Context { given: bool },
    Event,
    RecordEvent,
    DestroyEvent,
}

#[derive(Clone, Copy, Debug)]
pub enum LifetimeStep {
    BeginCapture,
    EndCapture,
    DestroyStream,
    DestroyContext,
    RetainPrimary,
    ReleasePrimary,
    ResetPrimary,
}

#[derive(Clone, Copy, Debug)]
pub enum NvtxStep {
    Push(NvtxLabel),
    Pop { has_domain: bool },
    Start(NvtxLabel),
    End(Arg),
    RegisterString { wide: bool },
}

#[derive(Clone, Copy, Debug)]
pub enum NvtxLabel {
    Narrow,
    Wide,
    /// In an attribute structure, which follows the domain if there is one.
    Attributes {
        has_domain: bool,
    },
}

impl Action {
    /// Whether ordinary launches make this call, so that it is worth a path of its own.
    pub const fn is_warm(&self) -> bool {
        use LaunchForm::{Driver, DriverEx, Runtime, RuntimeEx};
        matches!(self, Self::Forward | Self::Launch(Driver { .. } | Runtime { .. } | DriverEx | RuntimeEx))
    }

    /// An address inside the object whose image a runtime call is about; 0 for none.
    pub fn subject(&self, call: &Call) -> usize {
        match self {
            Self::Launch(LaunchForm::Runtime { .. } | LaunchForm::RuntimeLegacy) => call.word(0),
            Self::Launch(LaunchForm::RuntimeEx) => call.word(1),
            Self::Register(RegisterStep::FatBinary) => call.word(0),
            Self::Register(RegisterStep::Function | RegisterStep::GetKernel) => call.word(1),
            // A handle points at the wrapper that was registered.
            Self::Register(RegisterStep::Unregister) => call.output(0),
            _ => 0,
        }
    }

    /// What a call through a weak reference gets when no library defines the function.
    pub fn status_without_library(&self, hook: &Hook) -> Status {
        const RUNTIME_INSUFFICIENT_DRIVER: usize = 35;
        const DRIVER_NOT_INITIALIZED: usize = 3;
        Status(match self {
            Self::Register(RegisterStep::FatBinary) => 0,
            _ if hook.is_driver() => DRIVER_NOT_INITIALIZED,
            _ => RUNTIME_INSUFFICIENT_DRIVER,
        })
    }
}
