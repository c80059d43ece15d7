//! What the shim knows of the CUDA state of the process. It reports what it learns to the trace, and knows
//! nothing of the modes.

mod devices;
mod driver;
mod events;
pub mod graphs;
pub mod kernels;
pub mod legacy;
mod libraries;
pub mod ranges;
pub mod request;
mod streams;

use std::sync::atomic::AtomicU64;

pub use driver::{Context, Driver, DriverSlot, FunctionFinder, Unloaded};
pub use streams::{Stream, StreamHandle, ThreadStreams};

use crate::config::Config;
use crate::output::Trace;
use crate::sys::leak;
use devices::Devices;
use events::Events;
use graphs::Graphs;
use kernels::Kernels;
use libraries::Libraries;
use streams::Streams;

pub struct Cuda {
    pub driver: &'static DriverSlot,
    pub streams: Streams,
    pub devices: &'static Devices,
    pub libraries: &'static Libraries,
    pub kernels: &'static Kernels,
    pub graphs: Graphs,
    pub events: Events,
    pub legacy: legacy::FunctionSetups,
    pub ranges: ranges::ProcessRanges,
    /// How many frees have begun.
    pub frees: AtomicU64,
}

impl Cuda {
    /// `generation` counts the processes that this one was forked from.
    pub fn new(config: &Config, trace: &'static Trace, generation: u32) -> Self {
        let driver = leak(DriverSlot::new());
        let devices = leak(Devices::new(trace, driver));
        let libraries = leak(Libraries::new(trace));
        let kernels = leak(Kernels::new(trace, driver, libraries, &config.modes, generation));
        Self {
            driver,
            streams: Streams::new(driver, devices),
            devices,
            libraries,
            kernels,
            graphs: Graphs::new(driver, devices, kernels),
            events: Events::default(),
            legacy: legacy::FunctionSetups::default(),
            ranges: ranges::ProcessRanges::default(),
            frees: AtomicU64::new(0),
        }
    }

    /// Everything that was the context's dies with it.
    pub fn forget_context(&self, context: Context) {
        kernels::with_registry(|registry| registry.driver.remove_context(context));
        self.streams.forget_context(context);
        self.devices.forget(context);
    }
}
