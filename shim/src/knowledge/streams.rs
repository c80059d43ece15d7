//! Streams: their numbers, their devices, and whether they are being captured.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::{stream, stream_flag};
use cudatrace_trace::event::{self, Body, StreamKind};

use super::devices::{Device, Devices};
use super::driver::{Context, DriverSlot};
use crate::output::{Lease, Trace};
use crate::sys::{self, Attachments, Map};

/// A `CUstream`, with null spelled out as the default stream that the call meant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StreamHandle(pub usize);

impl StreamHandle {
    const LEGACY: Self = Self(stream::LEGACY);
    pub const PER_THREAD: Self = Self(stream::PER_THREAD);

    /// With `per_thread`, null means the calling thread's own stream.
    #[inline(always)]
    pub fn new(given: usize, per_thread: bool) -> Self {
        match given {
            0 if per_thread => Self::PER_THREAD,
            0 => Self::LEGACY,
            _ => Self(given),
        }
    }

    #[inline(always)]
    fn is_default(self) -> bool {
        self.0 <= Self::PER_THREAD.0
    }

    /// A default stream is the current context's; any other names its own.
    #[inline(always)]
    pub fn deciding_context(self, driver: &DriverSlot) -> Context {
        if self.is_default() { driver.current_context() } else { 0 }
    }
}

#[derive(Debug)]
pub struct Stream {
    pub number: u32,
    pub handle: StreamHandle,
    /// 0 until the runtime has made one current, and without a driver.
    pub context: Context,
    pub device: Option<Device>,
    /// The next launch id when a query last found it idle.
    pub idle_before: AtomicU64,
    pub attachments: Attachments,
    _lease: Option<Lease>,
}

impl Stream {
    pub fn device_number(&self) -> Option<u32> {
        self.device.map(|device| device.number)
    }

    pub fn context_number(&self) -> Option<u32> {
        self.device.map(|device| device.context)
    }
}

/// What a stream's work is being captured for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capture {
    Graph,
    /// A graphics API's command list. The driver does not count that as a capture when it is asked.
    Graphics,
}

/// By handle and deciding context.
type Table = Map<(StreamHandle, Context), Arc<Stream>>;

#[derive(Default)]
pub struct ThreadStreams {
    /// Copies of the entries that the thread has used.
    cache: Table,
    /// Its per-thread streams.
    own: Table,
}

impl ThreadStreams {
    pub fn clear_cache(&mut self) {
        self.cache.clear();
    }
}

pub struct Streams {
    is_any_capturing: AtomicBool,
    trace: &'static Trace,
    driver: &'static DriverSlot,
    devices: &'static Devices,
    table: Mutex<Table>,
    count: AtomicU32,
    /// The streams on which a capture began and has not ended, with the thread for a per-thread one.
    capturing: Mutex<Map<(StreamHandle, u32), Capture>>,
}

impl Streams {
    pub fn new(trace: &'static Trace, driver: &'static DriverSlot, devices: &'static Devices) -> Self {
        let (table, count, capturing, is_any_capturing) = Default::default();
        Self { trace, driver, devices, table, count, capturing, is_any_capturing }
    }

    /// `deciding` is the handle's [`deciding_context`](StreamHandle::deciding_context).
    pub fn get(&self, thread: &mut ThreadStreams, handle: StreamHandle, deciding: Context) -> Arc<Stream> {
        let key = (handle, deciding);
        if let Some(stream) = thread.cache.get(&key) {
            return stream.clone();
        }
        let context = match self.driver.get() {
            Some(driver) if !handle.is_default() => {
                ask(|context| driver.call.stream_context(handle.0, context)).unwrap_or_else(|| driver.current_context())
            }
            _ => deciding,
        };
        let (device, kind) = (self.devices.of(context), self.kind_of(handle));
        let find = |table: &mut Table| {
            if let Some(stream) = table.get(&key).filter(|stream| stream.context == context) {
                return stream.clone();
            }
            // One that was used before it had a context keeps its number.
            let contextless = table.get(&(handle, 0)).filter(|stream| stream.context == 0).map(|stream| stream.number);
            let number = contextless.unwrap_or_else(|| self.count.fetch_add(1, Relaxed) + 1);
            table.remove(&(handle, 0));
            let (idle_before, attachments) = Default::default();
            // With the table still locked, so that no other thread can use the stream before it is declared.
            let _lease = device.map(|device| {
                let (context, device) = (Some(device.context), Some(device.number));
                self.trace.declare_for_now(Body::Stream(event::Stream { stream: number, device, context, kind }))
            });
            let stream = Arc::new(Stream { number, handle, context, device, idle_before, attachments, _lease });
            table.insert(key, stream.clone());
            stream
        };
        let is_own = handle == StreamHandle::PER_THREAD;
        let stream = if is_own { find(&mut thread.own) } else { find(&mut sys::lock(&self.table)) };
        thread.cache.insert(key, stream.clone());
        stream
    }

    fn kind_of(&self, handle: StreamHandle) -> StreamKind {
        let flags = || ask(|flags| self.driver.get().ok_or(-1)?.call.stream_flags(handle.0, flags));
        match handle {
            StreamHandle::LEGACY => StreamKind::Legacy,
            StreamHandle::PER_THREAD => StreamKind::PerThread,
            // A question that a driver refuses during a capture would spoil the capture.
            _ if self.is_capturing(handle) => StreamKind::Unknown,
            _ => match flags() {
                Some(flags) if flags & stream_flag::NON_BLOCKING != 0 => StreamKind::NonBlocking,
                Some(_) => StreamKind::Blocking,
                None => StreamKind::Unknown,
            },
        }
    }

    /// Other streams join a capture by waiting for its events, so while any is open the driver is asked.
    #[inline(always)]
    pub fn is_capturing(&self, handle: StreamHandle) -> bool {
        self.is_any_capturing() && self.ask_capturing(handle)
    }

    #[inline(always)]
    pub fn is_any_capturing(&self) -> bool {
        self.is_any_capturing.load(Relaxed)
    }

    #[cold]
    fn ask_capturing(&self, handle: StreamHandle) -> bool {
        let status = self.driver.get().and_then(|driver| ask(|status| driver.call.is_capturing(handle.0, status)));
        let begun = sys::lock(&self.capturing).get(&capture_key(handle)).copied();
        begun == Some(Capture::Graphics) || status.map_or(begun.is_some(), |status| status != 0)
    }

    pub fn set_capturing(&self, handle: StreamHandle, capture: Option<Capture>) {
        let mut capturing = sys::lock(&self.capturing);
        match capture {
            Some(capture) => capturing.insert(capture_key(handle), capture),
            None => capturing.remove(&capture_key(handle)),
        };
        self.is_any_capturing.store(!capturing.is_empty(), Relaxed);
    }

    /// Whether it was known.
    pub fn forget(&self, handle: StreamHandle) -> bool {
        self.set_capturing(handle, None);
        sys::lock(&self.table).remove(&(handle, 0)).is_some()
    }

    pub fn forget_context(&self, context: Context) {
        sys::lock(&self.table).retain(|_, stream| stream.context != context);
    }
}

fn capture_key(handle: StreamHandle) -> (StreamHandle, u32) {
    (handle, if handle == StreamHandle::PER_THREAD { sys::thread_id() } else { 0 })
}
