//! Starts the scan in each context, hands out the log's slots, and brings its results into the trace.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use cudatrace_trace::event::LossKind;

use super::gpu::{Gpu, SLOTS};
use super::log::Log;
use crate::knowledge::Context;
use crate::modes::collector::LateSource;
use crate::modes::mode::Services;
use crate::output::LateResult;
use crate::sys::{self, Map};

/// How long a launch waits for room in the log. The GPU may be waiting for that very launch.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long a process that exits waits for one more scan to finish.
const PATIENCE_AT_EXIT: Duration = Duration::from_millis(250);

type Started = Arc<OnceLock<Option<Arc<Gpu>>>>;

pub struct Station {
    pub services: Services,
    pub log: Log,
    gpus: Mutex<Map<Context, Started>>,
    is_collected: AtomicBool,
    /// The last wait for room was in vain.
    is_congested: AtomicBool,
    /// The process is exiting, and the driver may take the log away.
    has_ended: AtomicBool,
}

impl Station {
    pub fn new(services: Services) -> Self {
        let (log, gpus, is_collected, is_congested, has_ended) = Default::default();
        Self { services, log, gpus, is_collected, is_congested, has_ended }
    }

    /// `None` if the scan cannot run there, which the trace then says.
    pub fn gpu(&'static self, context: Context) -> Option<Arc<Gpu>> {
        let driver = self.services.cuda.driver.get().filter(|_| context != 0 && !self.has_ended.load(Relaxed))?;
        let started = sys::lock(&self.gpus).entry(context).or_default().clone();
        let start = || {
            let gpu = Gpu::start(driver, context).inspect_err(|why| {
                let reason = format!("the scan could not start, since {why}");
                self.services.trace.warn_once(&format!("{reason}; the program goes on"));
                self.lose(reason);
            });
            if gpu.is_ok() && !self.is_collected.swap(true, Relaxed) {
                self.services.collector.add(self);
            }
            gpu.ok().map(Arc::new)
        };
        started.get_or_init(start).clone()
    }

    pub fn lose(&self, reason: impl Into<String>) {
        self.services.trace.declare_loss(LossKind::Scan, reason);
    }

    /// A fault of the GPU's is no loss of ours, and the program will hear of it itself.
    pub fn check(&self, launched: Result<(), i32>) {
        use cudatrace_image::abi::cuda::result::{DEINITIALIZED, ILLEGAL_ADDRESS};
        if let Err(status @ ..ILLEGAL_ADDRESS) = launched
            && status != DEINITIALIZED
        {
            self.lose(format!("the driver refused some scans with error {status}"));
        }
    }

    pub fn take_slots(&self, gpu: &Gpu, count: usize) -> Option<Range<u32>> {
        let Some(count) = u32::try_from(count).ok().filter(|&count| count <= SLOTS) else {
            self.lose("a graph reaches more buffers than the scan's log holds, and was not scanned");
            return None;
        };
        let take = || sys::lock(&gpu.slots).take(count);
        let mut slots = take();
        if slots.is_none() {
            let patience = if self.is_congested.load(Relaxed) { Duration::ZERO } else { PATIENCE };
            self.wait_until(patience, || {
                slots = take();
                slots.is_some()
            });
            if slots.is_none() {
                self.lose("the scan's log was full and the GPU did not empty it, so some launches were not scanned");
            }
        }
        self.is_congested.store(slots.is_none(), Relaxed);
        slots
    }

    pub fn wait_until(&self, patience: Duration, mut is_done: impl FnMut() -> bool) {
        sys::wait_until(patience, || !self.services.collector.collect() || is_done());
    }

    pub fn drain(&self) {
        if !self.log.is_empty() {
            self.services.collector.collect();
        }
    }

    pub fn forget(&self, context: Context) {
        sys::lock(&self.gpus).remove(&context);
        if self.log.forget(context) > 0 {
            self.lose("a context ended before all of its scans had finished");
        }
    }
}

impl LateSource for Station {
    fn collect(&self, is_last: bool) -> Vec<LateResult> {
        let mut scans = Vec::new();
        self.log.collect(false, &mut scans);
        if is_last {
            self.has_ended.store(true, Relaxed);
            let mut goes_on = || {
                let before = scans.len();
                self.log.collect(false, &mut scans);
                scans.len() > before
            };
            while !self.log.is_empty() && sys::wait_until(PATIENCE_AT_EXIT, &mut goes_on) {}
            self.log.collect(true, &mut scans);
        }
        scans.into_iter().map(LateResult::Scan).collect()
    }
}
