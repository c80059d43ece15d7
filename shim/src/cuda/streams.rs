//! Streams: their numbers, their devices, and whether they are being captured.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock};

use super::driver::ask;
use super::{Context, Device};
use crate::hook::Call;
use crate::session::Session;
use crate::thread::Thread;
use crate::{Map, sys};

/// A `CUstream`, with null spelled out as the default stream that the call meant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StreamHandle(pub usize);

impl StreamHandle {
    const LEGACY: Self = Self(1);
    pub const PER_THREAD: Self = Self(2);

    #[inline(always)]
    pub fn new(call: &Call, given: usize) -> Self {
        match given {
            0 if call.hook.per_thread => Self::PER_THREAD,
            0 => Self::LEGACY,
            _ => Self(given),
        }
    }

    /// A default stream is the current context's; any other names its own.
    #[inline(always)]
    pub fn deciding_context(self, session: &Session) -> Context {
        if self.0 <= Self::PER_THREAD.0 { session.cuda.current_context() } else { 0 }
    }
}

#[derive(Debug)]
pub struct Stream {
    pub number: u32,
    pub handle: StreamHandle,
    /// 0 until the runtime has made one current, and without a driver.
    pub context: Context,
    pub device: Option<Device>,
    /// What the GPU modes keep for it.
    pub mark: OnceLock<Option<crate::gpu::Mark>>,
    pub cupti_id: OnceLock<Option<u32>>,
}

impl Stream {
    pub fn device_number(&self) -> Option<u32> {
        self.device.map(|device| device.number)
    }
}

/// By handle and deciding context.
type Table = Map<(StreamHandle, Context), Arc<Stream>>;

/// One thread's copies of the shared table's entries.
pub type StreamCache = Table;
/// A thread's per-thread streams.
pub type OwnStreams = Table;

#[derive(Default)]
pub struct Streams {
    table: Mutex<Table>,
    count: AtomicU32,
    /// The streams on which a capture began and has not ended, with the thread for a per-thread one.
    capturing: Mutex<Vec<(StreamHandle, u32)>>,
    is_any_capturing: AtomicBool,
}

impl Thread {
    pub fn stream(&mut self, handle: StreamHandle) -> Arc<Stream> {
        self.stream_in(handle, handle.deciding_context(self.session))
    }

    pub fn stream_in(&mut self, handle: StreamHandle, deciding: Context) -> Arc<Stream> {
        let (session, key) = (self.session, (handle, deciding));
        if let Some(stream) = self.streams.get(&key) {
            return stream.clone();
        }
        let streams = &session.cuda.streams;
        let context = match session.cuda.driver() {
            Some(driver) if handle.0 > StreamHandle::PER_THREAD.0 => {
                ask(|context| driver.call.stream_context(handle.0, context)).unwrap_or_else(|| driver.current_context())
            }
            _ => deciding,
        };
        let device = session.cuda.devices.of(session, context);
        let find = |table: &mut Table| {
            if let Some(stream) = table.get(&key).filter(|stream| stream.context == context) {
                return stream.clone();
            }
            // One that was used before it had a context keeps its number.
            let contextless = table.get(&(handle, 0)).filter(|stream| stream.context == 0).map(|stream| stream.number);
            let number = contextless.unwrap_or_else(|| streams.count.fetch_add(1, Relaxed) + 1);
            table.remove(&(handle, 0));
            let stream =
                Arc::new(Stream { number, handle, context, device, mark: OnceLock::new(), cupti_id: OnceLock::new() });
            table.insert(key, stream.clone());
            stream
        };
        let is_own = handle == StreamHandle::PER_THREAD;
        let stream = if is_own { find(&mut self.personal.streams) } else { find(&mut sys::lock(&streams.table)) };
        self.streams.insert(key, stream.clone());
        stream
    }
}

impl Streams {
    /// Other streams join a capture by waiting for its events, so while any is open the driver is asked.
    #[inline(always)]
    pub fn is_capturing(&self, session: &Session, handle: StreamHandle) -> bool {
        self.is_any_capturing() && self.ask_capturing(session, handle)
    }

    #[inline(always)]
    pub fn is_any_capturing(&self) -> bool {
        self.is_any_capturing.load(Relaxed)
    }

    #[cold]
    fn ask_capturing(&self, session: &Session, handle: StreamHandle) -> bool {
        let status = session.cuda.driver().and_then(|driver| ask(|status| driver.call.is_capturing(handle.0, status)));
        status.map_or_else(|| sys::lock(&self.capturing).contains(&capture_key(handle)), |status| status != 0)
    }

    pub fn set_capturing(&self, handle: StreamHandle, begins: bool) {
        let mut capturing = sys::lock(&self.capturing);
        capturing.retain(|&key| key != capture_key(handle));
        capturing.extend(begins.then(|| capture_key(handle)));
        self.is_any_capturing.store(!capturing.is_empty(), Relaxed);
    }

    /// Whether it was known.
    pub fn forget(&self, handle: StreamHandle) -> bool {
        self.set_capturing(handle, false);
        sys::lock(&self.table).remove(&(handle, 0)).is_some()
    }

    pub fn forget_context(&self, context: Context) {
        sys::lock(&self.table).retain(|_, stream| stream.context != context);
    }
}

fn capture_key(handle: StreamHandle) -> (StreamHandle, u32) {
    (handle, if handle == StreamHandle::PER_THREAD { sys::thread_id() } else { 0 })
}
