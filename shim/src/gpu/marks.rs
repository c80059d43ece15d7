//! Completion marks. Behind each launch the stream is told to write that launch's id to a page of
//! shared memory, which can be read from outside the process, alive or dead.

use std::fs::OpenOptions;
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use cudatrace_trace::event::{self, Body, LaunchId};
use cudatrace_trace::format::marks::{self, Slot};

use crate::cuda::driver::ask;
use crate::cuda::{Driver, Stream};
use crate::session::Session;
use crate::sys;
use crate::sys::descriptor::Checked;
use crate::sys::mapping::Mapping;

const SLOT_COUNT: usize = (marks::LEN - marks::MAGIC.len()) / size_of::<Slot>();

#[derive(Default)]
pub struct Marks(Mutex<State>);

#[derive(Default)]
struct State {
    /// Never unmapped: the GPU may write to it until the process is gone.
    page: Option<&'static Mapping>,
    slots_taken: usize,
}

/// One stream's slot.
#[derive(Debug)]
pub struct Mark {
    /// Of its `finished_id`, as the GPU sees it.
    device_address: u64,
    marked_id: &'static AtomicU64,
}

impl Marks {
    pub fn prepare(&self, session: &'static Session, driver: &Driver, stream: &Stream) {
        if stream.mark.get().is_none() {
            let warn = |why| session.warn_once(&format!("some streams get no marks: {why}"));
            let _ = stream.mark.set(self.take_slot(session, driver, stream).map_err(warn).ok());
        }
    }

    fn take_slot(&self, session: &'static Session, driver: &Driver, stream: &Stream) -> Result<Mark, String> {
        const PORTABLE_AND_MAPPED: u32 = 3;
        let path =
            session.output().process().and_then(|process| process.marks_file.as_deref()).ok_or("there is no trace")?;
        let mut state = sys::lock(&self.0);
        let page = match state.page {
            Some(page) => page,
            None => *state.page.insert(sys::uncancelled(|| create(path)).map_err(|error| format!("{path}: {error}"))?),
        };
        let index =
            Some(state.slots_taken).filter(|&taken| taken < SLOT_COUNT).ok_or("the process has used too many")?;
        state.slots_taken += 1;
        drop(state);

        // The pinning ends with the context that asked for it, so it is asked for whenever it is missing.
        let host = page.as_ptr() as usize;
        let locate = || ask(|address| driver.call.host_device_pointer(address, host, 0));
        let pin = || {
            let _ = driver.call.register_host(host, marks::LEN, PORTABLE_AND_MAPPED);
            locate()
        };
        let base = driver.in_context(stream.context, || driver.beside_captures(pin)).flatten();
        let base = base.ok_or("the driver would not pin their page")?;
        let slot = marks::MAGIC.len() + index * size_of::<Slot>();
        // SAFETY: the slot is inside the leaked page, 8-byte aligned, and written only atomically.
        let field = |offset| unsafe { AtomicU64::from_ptr(page.as_ptr().add(slot + offset).cast()) };
        field(offset_of!(Slot, stream)).store(stream.number.into(), Relaxed);
        let device_address = base + (slot + offset_of!(Slot, finished_id)) as u64;
        Ok(Mark { device_address, marked_id: field(offset_of!(Slot, marked_id)) })
    }

    /// Moves the marks into the trace.
    pub fn end(&self, session: &'static Session) {
        let path = session.output().process().and_then(|process| process.marks_file.as_deref());
        let Some(path) = path.filter(|_| sys::lock(&self.0).page.is_some()) else {
            return;
        };
        if let Some(streams) = sys::uncancelled(|| std::fs::read(path)).ok().and_then(|bytes| marks::read(&bytes)) {
            let read_unix_ns = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64);
            session.declare(Body::Marks(event::Marks { streams, read_unix_ns }));
        }
        let _ = std::fs::remove_file(path);
    }
}

impl Mark {
    pub fn queue(&self, session: &Session, driver: &Driver, stream: &Stream, id: LaunchId) {
        /// From here up, errors are a device fault's, which the program will hear of itself.
        const FIRST_FAULT: i32 = 700;
        const NOT_SUPPORTED: i32 = 801;
        let write = || driver.call.write_value(stream.handle.0, self.device_address, id, 0);
        match driver.in_context(stream.context, write) {
            Some(Ok(())) => drop(self.marked_id.fetch_max(id, Relaxed)),
            Some(Err(status)) if status < FIRST_FAULT || status == NOT_SUPPORTED => {
                session.warn_once(&format!("some launches get no marks: the driver refused them with error {status}"));
            }
            _ => {}
        }
    }
}

fn create(path: &str) -> io::Result<&'static Mapping> {
    let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path)?;
    let mut initial = vec![0; marks::LEN];
    initial[..marks::MAGIC.len()].copy_from_slice(&marks::MAGIC);
    let mapped =
        Checked::with(&file, |file| file.write_at(&initial, 0)).and_then(|()| Mapping::of_file(&file, 0, marks::LEN));
    mapped.inspect_err(|_| drop(std::fs::remove_file(path))).map(|page| &*Box::leak(Box::new(page)))
}
