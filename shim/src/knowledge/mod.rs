//! What the shim knows of the process: the state of CUDA, and how to read Python's and PyTorch's. It reports
//! what it learns to the trace, and knows nothing of the modes.

mod devices;
mod driver;
mod events;
pub mod graphs;
pub mod kernels;
pub mod legacy;
mod libraries;
pub mod memory;
pub mod nccl;
pub mod python;
pub mod ranges;
pub mod request;
mod streams;
pub mod torch;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub use devices::Device;
pub use driver::{Context, Driver, DriverSlot, FunctionFinder, Unloaded};
pub use streams::{Capture, Stream, StreamHandle, ThreadStreams};

use crate::config::Config;
use crate::output::Trace;
use crate::sys::leak;
use devices::Devices;
use events::Events;
use graphs::Graphs;
use kernels::Kernels;
use libraries::Libraries;
use streams::Streams;

/// What a process has from those that it was forked from.
#[derive(Clone, Copy, Default)]
pub struct Ancestry {
    /// How many there are.
    pub generation: u32,
    /// The pid of the one that had initialised CUDA, if any had.
    pub cuda_parent: Option<u32>,
}

pub struct Cuda {
    pub driver: &'static DriverSlot,
    pub streams: Streams,
    pub devices: &'static Devices,
    pub libraries: &'static Libraries,
    pub kernels: &'static Kernels,
    pub graphs: Graphs,
    pub events: Events,
    pub nccl: nccl::Nccl,
    pub legacy: legacy::FunctionSetups,
    pub ranges: ranges::ProcessRanges,
    /// How many frees have begun.
    pub frees: AtomicU64,
    pub ancestry: Ancestry,
    pid: u32,
    /// `cuInit` has succeeded.
    pub is_initialised: AtomicBool,
    /// A call has been recorded as failing because CUDA was initialised before a fork.
    pub has_failed_after_fork: AtomicBool,
}

impl Cuda {
    pub fn new(config: &Config, trace: &'static Trace, ancestry: Ancestry) -> Self {
        let driver = leak(DriverSlot::new());
        let devices = leak(Devices::new(trace, driver));
        let libraries = leak(Libraries::new(trace));
        let kernels = leak(Kernels::new(trace, driver, libraries, &config.modes, ancestry.generation));
        Self {
            driver,
            streams: Streams::new(trace, driver, devices),
            devices,
            libraries,
            kernels,
            graphs: Graphs::new(driver, devices, kernels),
            events: Events::default(),
            nccl: nccl::Nccl::new(trace),
            legacy: legacy::FunctionSetups::default(),
            ranges: ranges::ProcessRanges::default(),
            frees: AtomicU64::new(0),
            ancestry,
            pid: std::process::id(),
            is_initialised: AtomicBool::new(false),
            has_failed_after_fork: AtomicBool::new(false),
        }
    }

    /// That of a process that is forked from this one.
    pub fn childs_ancestry(&self) -> Ancestry {
        let own = self.is_initialised.load(Relaxed).then_some(self.pid);
        Ancestry { generation: self.ancestry.generation + 1, cuda_parent: self.ancestry.cuda_parent.or(own) }
    }

    /// Everything that was the context's dies with it.
    pub fn forget_context(&self, context: Context) {
        kernels::with_registry(|registry| registry.driver.remove_context(context));
        self.streams.forget_context(context);
        self.devices.forget(context);
    }
}
