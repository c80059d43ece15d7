//! Completion marks. Behind each launch the stream is told to write that launch's id to a page of
//! shared memory, which can be read from outside the process, alive or dead.

use std::fs::OpenOptions;
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::{host_register, result};
use cudatrace_trace::event::{self, Body, Process};
use cudatrace_trace::format::marks::{self, Slot};

use super::mode::{Event, Mode, PreparedLaunch, Services, Submission, WarmHook};
use crate::knowledge::{Driver, Stream};
use crate::output::Trace;
use crate::sys;
use crate::sys::descriptor::Checked;
use crate::sys::guard::without_cancellation;
use crate::sys::mapping::Mapping;

const SLOT_COUNT: usize = (marks::LEN - marks::MAGIC.len()) / size_of::<Slot>();

pub struct Marks {
    trace: &'static Trace,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Never unmapped: the GPU may write to it until the process is gone.
    page: Option<&'static Mapping>,
    slots_taken: usize,
}

/// One stream's slot. It is attached to the stream, as `None` if the stream could get none.
pub struct StreamSlot {
    /// Of its `finished_id`, as the GPU sees it.
    device_address: u64,
    marked_id: &'static AtomicU64,
}

impl Mode for Marks {
    type PerThread = ();
    type Pending = Arc<Option<StreamSlot>>;

    fn describe(process: &mut Process) {
        process.marks_file = process.modes.marks.then(|| format!("{}{}", marks::PATH_PREFIX, process.key));
    }

    fn new(settings: &event::Modes, services: Services) -> Option<Self> {
        settings.marks.then(|| Self { trace: services.trace, state: Mutex::default() })
    }

    fn allows_warm_path(&'static self, _: &PreparedLaunch, _: &mut Vec<WarmHook>) -> bool {
        false
    }

    /// Pinning memory can wait for running kernels, so it comes before the stream's first.
    fn before(&self, submission: &Submission<'_>) -> Option<Self::Pending> {
        let warn = |why| self.trace.warn_once(&format!("some streams get no marks: {why}"));
        let take = || self.take_slot(submission.driver, submission.stream).map_err(warn).ok();
        Some(submission.stream.attachments.get_or_init(take))
    }

    fn after(&self, submission: &Submission<'_>, slot: Self::Pending, succeeded: bool) {
        let (Some(slot), true) = (&*slot, succeeded) else { return };
        let (Submission { driver, stream, .. }, id) = (submission, *submission.ids.end());
        let write = || driver.call.write_value(stream.handle.0, slot.device_address, id, 0);
        match driver.in_context(stream.context, write) {
            Some(Ok(())) => drop(slot.marked_id.fetch_max(id, Relaxed)),
            // The other errors are a device fault's, which the program will hear of itself.
            Some(Err(status)) if status < result::ILLEGAL_ADDRESS || status == result::NOT_SUPPORTED => {
                let warning = format!("some launches get no marks: the driver refused them with error {status}");
                self.trace.warn_once(&warning);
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
        self.trace.process()?.marks_file.as_deref()
    }

    fn take_slot(&self, driver: &Driver, stream: &Stream) -> Result<StreamSlot, String> {
        let path = self.path().ok_or("there is no trace")?;
        let mut state = sys::lock(&self.state);
        let page = match state.page {
            Some(page) => page,
            None => without_cancellation(|| create(path)).map_err(|error| format!("{path}: {error}"))?,
        };
        state.page = Some(page);
        let index =
            Some(state.slots_taken).filter(|&taken| taken < SLOT_COUNT).ok_or("the process has used too many")?;
        state.slots_taken += 1;
        drop(state);

        // The pinning ends with the context that asked for it, so it is asked for whenever it is missing.
        let host = page.as_ptr() as usize;
        let pin = || {
            let _ = driver.call.register_host(host, marks::LEN, host_register::PORTABLE | host_register::MAPPED);
            ask(|address| driver.call.host_device_pointer(address, host, 0))
        };
        let base = driver.in_context(stream.context, || driver.beside_captures(pin)).flatten();
        let base = base.ok_or("the driver would not pin their page")?;
        let slot = marks::MAGIC.len() + index * size_of::<Slot>();
        // SAFETY: the slot is inside the leaked page, 8-byte aligned, and written only atomically.
        let field = |offset| unsafe { AtomicU64::from_ptr(page.as_ptr().add(slot + offset).cast()) };
        field(offset_of!(Slot, stream)).store(stream.number.into(), Relaxed);
        let device_address = base + (slot + offset_of!(Slot, finished_id)) as u64;
        Ok(StreamSlot { device_address, marked_id: field(offset_of!(Slot, marked_id)) })
    }

    fn move_into_trace(&self) {
        let Some(path) = self.path().filter(|_| sys::lock(&self.state).page.is_some()) else {
            return;
        };
        let bytes = without_cancellation(|| std::fs::read(path));
        if let Some(streams) = bytes.ok().and_then(|bytes| marks::read(&bytes)) {
            self.trace.declare(Body::Marks(event::Marks { streams, read_unix_ns: sys::clock::unix_ns() }));
        }
        let _ = std::fs::remove_file(path);
    }
}

fn create(path: &str) -> io::Result<&'static Mapping> {
    let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path)?;
    let mut initial = vec![0; marks::LEN];
    initial[..marks::MAGIC.len()].copy_from_slice(&marks::MAGIC);
    let mapped =
        Checked::with(&file, |file| file.write_at(&initial, 0)).and_then(|()| Mapping::of_file(&file, 0, marks::LEN));
    mapped.inspect_err(|_| drop(std::fs::remove_file(path))).map(sys::leak)
}
