//! Completion marks. Behind a launch the stream is told to write that launch's id to a page of
//! shared memory, which can be read from outside the process, alive or dead.

mod page;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::{host_register, result};
use cudatrace_trace::event::{self, Body, Process};
use cudatrace_trace::format::marks;

use super::mode::{Event, Mode, PreparedLaunch, Services, Submission, WarmHook, WarmHooks};
use crate::knowledge::{Driver, Stream};
use crate::sys;
use crate::sys::guard::without_cancellation;
use page::{Page, Slot};

pub struct Marks {
    services: Services,
    launches_to_a_mark: u32,
    page: &'static Page,
}

/// It is attached to a stream, as `None` if the stream could get none.
pub struct StreamSlot {
    slot: Arc<Slot>,
    /// Of its `finished_id`, as the GPU sees it.
    device_address: u64,
}

/// Counts the launches between two marks, and leaves the one that is due a mark to the general path.
struct Counter {
    slot: Arc<Slot>,
    launches_to_a_mark: u32,
}

impl WarmHook for Counter {
    fn admits(&self) -> bool {
        self.slot.count(1, self.launches_to_a_mark)
    }
}

impl Mode for Marks {
    type PerThread = ();
    type Pending = Arc<Option<StreamSlot>>;

    fn describe(process: &mut Process) {
        process.marks_file = process.modes.marks.then(|| format!("{}{}", marks::PATH_PREFIX, process.key));
    }

    fn new(settings: &event::Modes, services: Services) -> Option<Self> {
        let launches_to_a_mark = settings.launches_to_a_mark();
        settings.marks.then(|| Self { services, launches_to_a_mark, page: sys::leak(Page::new(settings)) })
    }

    fn allows_warm_path(&'static self, launch: &PreparedLaunch, hooks: &mut WarmHooks) -> bool {
        let Self { launches_to_a_mark, .. } = *self;
        let driver = self.services.cuda.driver.get().filter(|_| launches_to_a_mark > 1 && launch.stream.context != 0);
        let Some(driver) = driver else { return false };
        if let Some(own) = &*self.slot_of(driver, &launch.stream) {
            hooks.push(Box::new(Counter { slot: own.slot.clone(), launches_to_a_mark }));
        }
        true
    }

    /// Pinning memory can wait for running kernels, so it comes before the stream's first.
    fn before(&self, submission: &Submission<'_>) -> Option<Self::Pending> {
        Some(self.slot_of(submission.driver, submission.stream))
    }

    fn after(&self, submission: &Submission<'_>, own: Self::Pending, succeeded: bool) {
        let (Some(StreamSlot { slot, device_address }), true) = (&*own, succeeded) else { return };
        let (Submission { driver, stream, ids, .. }, id) = (submission, *submission.ids.end());
        if slot.count((id - ids.start() + 1) as u32, self.launches_to_a_mark) {
            return;
        }
        let write = || driver.call.write_value(stream.handle.0, *device_address, id, 0);
        match driver.in_context(stream.context, write) {
            Some(Ok(())) => slot.set_marked(id),
            // The other errors are a device fault's, which the program will hear of itself.
            Some(Err(status)) if status < result::ILLEGAL_ADDRESS || status == result::NOT_SUPPORTED => {
                self.admit(&format!("some launches get no marks: the driver refused them with error {status}"));
            }
            _ => {}
        }
    }

    fn notify(&'static self, event: Event) {
        if event == Event::Exit {
            self.move_into_trace();
        }
    }
}

impl Marks {
    fn path(&self) -> Option<&'static str> {
        self.services.trace.process()?.marks_file.as_deref()
    }

    fn admit(&self, lack: &str) {
        self.page.note_unmarked_launches();
        self.services.trace.warn_once(lack);
    }

    fn slot_of(&self, driver: &Driver, stream: &Stream) -> Arc<Option<StreamSlot>> {
        let admit = |why| self.admit(&format!("some streams get no marks: {why}"));
        stream.attachments.get_or_init(|| self.take_slot(driver, stream).map_err(admit).ok())
    }

    fn take_slot(&self, driver: &Driver, stream: &Stream) -> Result<StreamSlot, String> {
        let slot = self.page.take_slot(self.path().ok_or("there is no trace")?)?;
        self.services.trace.ask_before_evicting(self.page);
        // The pinning ends with the context that asked for it, so it is asked for whenever it is missing.
        let host = slot.page_address();
        let pin = || {
            let _ = driver.call.register_host(host, marks::LEN, host_register::PORTABLE | host_register::MAPPED);
            ask(|address| driver.call.host_device_pointer(address, host, 0))
        };
        let base = driver.in_context(stream.context, || driver.beside_captures(pin)).flatten();
        let base = base.ok_or("the driver would not pin their page")?;
        slot.stream().store(stream.number.into(), Relaxed);
        Ok(StreamSlot { device_address: base + slot.finished_offset() as u64, slot })
    }

    fn move_into_trace(&self) {
        let Some(path) = self.path().filter(|_| self.page.exists()) else {
            return;
        };
        let bytes = without_cancellation(|| std::fs::read(path));
        if let Some(marks) = bytes.ok().and_then(|bytes| marks::read(&bytes, sys::clock::unix_ns())) {
            self.services.trace.declare(Body::Marks(marks));
        }
        let _ = std::fs::remove_file(path);
    }
}
