//! What the shim knows of the CUDA state of the process: driver, devices, contexts and streams.

mod device;
pub mod driver;
mod libraries;
mod streams;

use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use cudatrace_trace::settings::Milestone;

pub use device::{Device, Devices};
pub use driver::Driver;
pub use streams::{OwnStreams, Stream, StreamCache, StreamHandle, Streams};

use crate::hook::{Call, thunks};
use crate::loader::objects;
use crate::session::Session;
use crate::{milestone, sys};

/// A `CUcontext`; 0 for none.
pub type Context = usize;

pub struct Cuda {
    /// Null until a driver function is called. A table that is replaced is leaked.
    driver: AtomicPtr<Driver>,
    /// The driver is known and the GPU modes have been started.
    is_ready: AtomicBool,
    pub devices: Devices,
    pub streams: Streams,
    libraries: Mutex<libraries::Seen>,
    unloads: AtomicU64,
}

impl Cuda {
    pub fn new() -> Self {
        Self {
            driver: AtomicPtr::new(null_mut()),
            is_ready: AtomicBool::new(false),
            devices: Devices::default(),
            streams: Streams::default(),
            libraries: Mutex::default(),
            unloads: AtomicU64::new(0),
        }
    }

    #[inline(always)]
    pub fn driver(&self) -> Option<&'static Driver> {
        // SAFETY: the pointer is null or a leaked table.
        unsafe { self.driver.load(Acquire).as_ref() }
    }

    #[inline(always)]
    pub fn current_context(&self) -> Context {
        self.driver().map_or(0, Driver::current_context)
    }

    /// The first driver function that the program calls shows which library is its driver.
    #[inline(always)]
    pub fn notice_call(&self, session: &'static Session, call: &Call) {
        if !self.is_ready.load(Relaxed) && call.hook.is_driver() {
            self.adopt_driver(session, call.real);
        }
    }

    #[cold]
    fn adopt_driver(&self, session: &'static Session, function: usize) {
        milestone::reach(Milestone::Driver);
        if self.driver().is_none() {
            let driver = Driver::find(function);
            tracing::debug!("the driver is {}", driver.path.display());
            let driver = Box::into_raw(Box::new(driver));
            let _ = self.driver.compare_exchange(null_mut(), driver, AcqRel, Acquire);
            session.invalidate();
        }
        session.gpu.start(session);
        self.is_ready.store(true, Relaxed);
    }

    /// After a `dlclose`: whether it unloaded anything.
    pub fn notice_unloads(&self) -> bool {
        let (_, unloads) = objects::changes();
        if self.unloads.swap(unloads, Relaxed) == unloads {
            return false;
        }
        if let Some(driver) = self.driver().filter(|driver| !driver.is_loaded()) {
            self.driver.store(null_mut(), Relaxed);
            self.is_ready.store(false, Relaxed);
            thunks::release(&driver.span);
        }
        true
    }

    /// Records the CUDA libraries that have been loaded since the last call.
    pub fn notice_libraries(&self, session: &'static Session) {
        let (loads, _) = objects::changes();
        if sys::lock(&self.libraries).is_current(loads) {
            return;
        }
        let paths = objects::collect(libraries::path_if_cuda);
        let new = sys::lock(&self.libraries).add(loads, paths);
        for path in new {
            session.declare(cudatrace_trace::event::Body::Library(sys::uncancelled(|| libraries::describe(&path))));
        }
    }
}
