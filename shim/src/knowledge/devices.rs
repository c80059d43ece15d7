//! Which device a context is on, and what that device is.

use std::ffi::{CStr, c_char};
use std::sync::Mutex;

use cudatrace_image::ComputeCapability;
use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::device_attribute as attribute;
use cudatrace_trace::event::{self, Body};

use super::driver::{Context, Driver, DriverSlot};
use super::libraries;
use crate::output::Trace;
use crate::sys::guard::without_cancellation;
use crate::sys::{self, Map, Set};

#[derive(Clone, Copy, Debug)]
pub struct Device {
    pub number: u32,
    /// The trace's number for the context that it was reached through.
    pub context: u32,
    pub capability: Option<ComputeCapability>,
}

pub struct Devices {
    trace: &'static Trace,
    driver: &'static DriverSlot,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    by_context: Map<Context, Device>,
    context_count: u32,
    described: Set<u32>,
    primaries: Map<u32, Context>,
}

impl Devices {
    pub fn new(trace: &'static Trace, driver: &'static DriverSlot) -> Self {
        Self { trace, driver, tables: Mutex::default() }
    }

    /// That of the calling thread's current context.
    pub fn current(&self) -> Option<Device> {
        self.of(self.driver.current_context())
    }

    /// A device is recorded when it is first asked for.
    pub fn of(&self, context: Context) -> Option<Device> {
        if let Some(&device) = sys::lock(&self.tables).by_context.get(&context) {
            return Some(device);
        }
        let driver = self.driver.get().filter(|_| context != 0)?;
        let number = driver.in_context(context, || ask(|number| driver.call.context_device(number)))??;
        let capability = self.record(driver, number);
        let tables = &mut *sys::lock(&self.tables);
        Some(*tables.by_context.entry(context).or_insert_with(|| {
            tables.context_count += 1;
            Device { number, context: tables.context_count, capability }
        }))
    }

    /// The same with no question to the driver, for a context that may be gone or may never have been one.
    pub fn if_in_use(&self, context: Context) -> Option<Device> {
        sys::lock(&self.tables).by_context.get(&context).copied()
    }

    /// The same, for a handle that is a context only if the program has been seen to have it as one.
    pub fn number_if_seen(&self, context: Context) -> Option<u32> {
        let tables = sys::lock(&self.tables);
        let primary = || tables.primaries.iter().find(|(_, primary)| **primary == context).map(|(number, _)| *number);
        tables.by_context.get(&context).map(|device| device.number).or_else(primary)
    }

    pub fn record_all(&self) {
        let Some(driver) = self.driver.get() else {
            return;
        };
        for number in 0..ask(|count| driver.call.device_count(count)).unwrap_or(0) {
            self.record(driver, number);
        }
    }

    fn record(&self, driver: &Driver, number: u32) -> Option<ComputeCapability> {
        let read = |attribute| ask(|value| driver.call.device_attribute(value, attribute, number));
        let capability =
            read(attribute::MAJOR).zip(read(attribute::MINOR)).map(|(major, minor)| ComputeCapability { major, minor });
        if sys::lock(&self.tables).described.insert(number) {
            self.trace.declare(Body::Device(without_cancellation(|| describe(driver, number, capability))));
        }
        capability
    }

    /// Whether a wait for `context` is a wait for all that the process has launched on its device.
    pub fn is_alone(&self, context: Context, device: u32) -> bool {
        sys::lock(&self.tables).by_context.iter().all(|(&other, on)| other == context || on.number != device)
    }

    pub fn set_primary(&self, device: u32, context: Context) {
        sys::lock(&self.tables).primaries.insert(device, context);
    }

    pub fn primary(&self, device: u32) -> Option<Context> {
        sys::lock(&self.tables).primaries.get(&device).copied()
    }

    pub fn forget(&self, context: Context) {
        sys::lock(&self.tables).by_context.remove(&context);
    }
}

fn describe(driver: &Driver, number: u32, capability: Option<ComputeCapability>) -> event::Device {
    let read = |attribute| ask(|value| driver.call.device_attribute(value, attribute, number));
    let three = |x, y, z| Some([read(x)?, read(y)?, read(z)?]);
    let text = |query: &dyn Fn(*mut c_char, i32) -> Result<(), i32>| {
        let mut bytes = [0u8; 256];
        query(bytes.as_mut_ptr().cast(), 255).ok()?;
        Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into_owned())
    };
    event::Device {
        device: number,
        model: text(&|name, len| driver.call.device_name(name, len, number)),
        compute_capability: capability.map(|capability| format!("{}.{}", capability.major, capability.minor)),
        pci: text(&|name, len| driver.call.device_pci(name, len, number)),
        // `libcuda.so.1` names no driver.
        driver: libraries::describe(&driver.path).version.filter(|version| version.contains('.')),
        cuda: ask(|version| driver.call.driver_version(version)).map(|v| format!("{}.{}", v / 1000, v % 1000 / 10)),
        memory_bytes: ask(|bytes| driver.call.device_memory(bytes, number)),
        multiprocessors: read(attribute::MULTIPROCESSORS),
        max_threads: read(attribute::MAX_THREADS),
        max_block: three(attribute::MAX_BLOCK_X, attribute::MAX_BLOCK_Y, attribute::MAX_BLOCK_Z),
        max_grid: three(attribute::MAX_GRID_X, attribute::MAX_GRID_Y, attribute::MAX_GRID_Z),
        max_registers: read(attribute::MAX_REGISTERS),
        max_shared_bytes: read(attribute::MAX_SHARED),
        max_shared_bytes_opt_in: read(attribute::MAX_SHARED_OPT_IN),
        pageable_access: read(attribute::PAGEABLE_ACCESS).map(|value| value != 0),
        max_threads_per_multiprocessor: read(attribute::THREADS_PER_MULTIPROCESSOR),
        max_blocks_per_multiprocessor: read(attribute::BLOCKS_PER_MULTIPROCESSOR),
        registers_per_multiprocessor: read(attribute::REGISTERS_PER_MULTIPROCESSOR),
        shared_bytes_per_multiprocessor: read(attribute::SHARED_PER_MULTIPROCESSOR),
        reserved_shared_bytes: read(attribute::RESERVED_SHARED),
    }
}
