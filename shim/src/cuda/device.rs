//! Which device a context is on, and what that device is.

use std::ffi::{CStr, c_char};
use std::sync::Mutex;

use cudatrace_image::ComputeCapability;
use cudatrace_trace::event::{self, Body};

use super::driver::ask;
use super::{Context, Driver};
use crate::session::Session;
use crate::{Map, sys};

/// Values of `CUdevice_attribute`.
mod attribute {
    pub const MAX_THREADS: u32 = 1;
    pub const MAX_BLOCK_X: u32 = 2;
    pub const MAX_GRID_X: u32 = 5;
    pub const MAX_SHARED: u32 = 8;
    pub const MAX_REGISTERS: u32 = 12;
    pub const MULTIPROCESSORS: u32 = 16;
    pub const MAJOR: u32 = 75;
    pub const MINOR: u32 = 76;
    pub const PAGEABLE_ACCESS: u32 = 88;
    pub const MAX_SHARED_OPT_IN: u32 = 97;
}

#[derive(Clone, Copy, Debug)]
pub struct Device {
    pub number: u32,
    pub capability: Option<ComputeCapability>,
}

#[derive(Default)]
pub struct Devices(Mutex<Known>);

#[derive(Default)]
struct Known {
    by_context: Map<Context, Device>,
    described: foldhash::HashSet<u32>,
    primaries: Map<u32, Context>,
}

impl Devices {
    /// A device is recorded when it is first asked for.
    pub fn of(&self, session: &'static Session, context: Context) -> Option<Device> {
        if let Some(&device) = sys::lock(&self.0).by_context.get(&context) {
            return Some(device);
        }
        let driver = session.cuda.driver().filter(|_| context != 0)?;
        let number = driver.in_context(context, || ask(|number| driver.call.context_device(number)))??;
        let device = self.record(session, driver, number);
        sys::lock(&self.0).by_context.insert(context, device);
        Some(device)
    }

    pub fn record_all(&self, session: &'static Session) {
        let Some(driver) = session.cuda.driver() else {
            return;
        };
        for number in 0..ask(|count| driver.call.device_count(count)).unwrap_or(0) {
            self.record(session, driver, number);
        }
    }

    fn record(&self, session: &'static Session, driver: &Driver, number: u32) -> Device {
        let read = |attribute| ask(|value| driver.call.device_attribute(value, attribute, number));
        let capability =
            read(attribute::MAJOR).zip(read(attribute::MINOR)).map(|(major, minor)| ComputeCapability { major, minor });
        let device = Device { number, capability };
        if sys::lock(&self.0).described.insert(number) {
            session.declare(Body::Device(sys::uncancelled(|| describe(driver, device))));
        }
        device
    }

    /// Whether a wait for `context` is a wait for all that the process has launched on its device.
    pub fn is_alone(&self, context: Context, device: u32) -> bool {
        sys::lock(&self.0).by_context.iter().all(|(&other, on)| other == context || on.number != device)
    }

    pub fn set_primary(&self, device: u32, context: Context) {
        sys::lock(&self.0).primaries.insert(device, context);
    }

    pub fn primary(&self, device: u32) -> Option<Context> {
        sys::lock(&self.0).primaries.get(&device).copied()
    }

    pub fn forget(&self, context: Context) {
        sys::lock(&self.0).by_context.remove(&context);
    }
}

fn describe(driver: &Driver, Device { number, capability }: Device) -> event::Device {
    let read = |attribute| ask(|value| driver.call.device_attribute(value, attribute, number));
    let three = |first| Some([read(first)?, read(first + 1)?, read(first + 2)?]);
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
        driver: super::libraries::describe(&driver.path).version.filter(|version| version.contains('.')),
        cuda: ask(|version| driver.call.driver_version(version)).map(|v| format!("{}.{}", v / 1000, v % 1000 / 10)),
        memory_bytes: ask(|bytes| driver.call.device_memory(bytes, number)),
        multiprocessors: read(attribute::MULTIPROCESSORS),
        max_threads: read(attribute::MAX_THREADS),
        max_block: three(attribute::MAX_BLOCK_X),
        max_grid: three(attribute::MAX_GRID_X),
        max_registers: read(attribute::MAX_REGISTERS),
        max_shared_bytes: read(attribute::MAX_SHARED),
        max_shared_bytes_opt_in: read(attribute::MAX_SHARED_OPT_IN),
        pageable_access: read(attribute::PAGEABLE_ACCESS).map(|value| value != 0),
        ..Default::default()
    }
}
