//! CUPTI's kernel activity records, from whichever copy of it the program or the toolkit has.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cudatrace_trace::event::{GpuSpan, LaunchId, Shape, TimeSource};
use libloading::os::unix::Library;

use super::buffers;
use super::join::{Join, Notice, Place, Signature};
use crate::cuda::driver::{ask, c_functions};
use crate::cuda::{Stream, StreamHandle};
use crate::loader::{dlsym, objects};
use crate::registry::Known;
use crate::session::Session;
use crate::sys::memory::Pointer;
use crate::{config, sys};

const CONCURRENT_KERNEL: u32 = 10;
/// Values of `CUpti_ActivityAttribute`.
const ZEROED_BUFFERS: u32 = 5;
const PER_THREAD_BUFFERS: u32 = 9;

c_functions! {
    pub struct Functions {
        subscribe = "cuptiSubscribe"(subscriber: &mut usize, callback: extern "C" fn(), data: usize);
        unsubscribe = "cuptiUnsubscribe"(subscriber: usize);
        set_attribute = "cuptiActivitySetAttribute"(attribute: u32, len: &mut usize, value: &mut u8);
        register = "cuptiActivityRegisterCallbacks"(
            request: extern "C" fn(&mut *mut u64, &mut usize, &mut usize),
            complete: extern "C" fn(usize, u32, usize, usize, usize)
        );
        enable = "cuptiActivityEnable"(kind: u32);
        disable = "cuptiActivityDisable"(kind: u32);
        flush = "cuptiActivityFlushAll"(flags: u32);
        next_record = "cuptiActivityGetNextRecord"(buffer: usize, len: usize, record: &mut Pointer);
        stream_id = "cuptiGetStreamIdEx"(context: usize, stream: usize, per_thread: u8, id: &mut u32);
        timestamp = "cuptiGetTimestamp"(nanoseconds: &mut u64);
    }
}

pub struct Cupti {
    call: Functions,
    is_per_thread: bool,
    notices: Mutex<Vec<Notice>>,
    join: Mutex<Join>,
}

impl Cupti {
    pub fn start() -> Result<Self, String> {
        const OTHER_SUBSCRIBER: i32 = 39;
        extern "C" fn ignore() {}
        let call = load().ok_or("CUPTI was not found (install the nvidia-cuda-cupti wheel, or set CUDA_HOME)")?;
        // Subscribing is the one way to ask whether a profiler is attached.
        let mut subscriber = 0;
        match call.subscribe(&mut subscriber, ignore, 0) {
            Err(OTHER_SUBSCRIBER) => return Err("another profiler is using CUPTI".to_owned()),
            subscribed => drop(subscribed.and_then(|()| call.unsubscribe(subscriber))),
        }
        // Faster, and exact where threads share a stream. Before CUDA 12.3 all threads fill one buffer.
        let is_per_thread = call.set_attribute(PER_THREAD_BUFFERS, &mut 1, &mut 1).is_ok();
        // Else CUPTI clears each buffer on the launching thread.
        let _ = call.set_attribute(ZEROED_BUFFERS, &mut 1, &mut 1);
        let enabled = call.register(buffers::lend, buffers::take_back).and_then(|()| call.enable(CONCURRENT_KERNEL));
        enabled.map_err(|status| format!("CUPTI refused to record kernels (its error {status})"))?;
        Ok(Self { call, is_per_thread, notices: Mutex::default(), join: Mutex::default() })
    }

    pub fn signature(&self, stream: &Stream, known: &Known, shape: &Shape) -> Signature {
        let is_own = stream.handle == StreamHandle::PER_THREAD;
        let ask_id = || ask(|id| self.call.stream_id(stream.context, stream.handle.0, is_own.into(), id));
        let place = stream.cupti_id.get_or_init(ask_id).map_or(Place::UnknownStream, Place::Stream);
        let thread = if self.is_per_thread { buffers::thread() } else { 0 };
        Signature { place, thread, symbol_hash: known.symbol_hash, grid: shape.grid, block: shape.block }
    }

    /// Called before the launch, since its record may come before the call returns.
    #[inline]
    pub fn expect(&self, id: LaunchId, notice: Notice) {
        buffers::note_launch(id);
        sys::lock(&self.notices).push(notice);
    }

    pub fn cancel(&self, ids: RangeInclusive<LaunchId>) {
        sys::lock(&self.notices).push(Notice::Cancel(ids));
    }

    /// `forced` also brings the buffers that hold unfinished kernels.
    pub fn flush(&self, session: &'static Session, forced: bool) {
        let _ = self.call.flush(forced.into());
        buffers::drain(|buffer, len, first_id, thread| {
            self.read(session, buffer, len, first_id, if self.is_per_thread { thread } else { 0 })
        });
        // The notices are taken in even when no record has come, so that they do not pile up.
        self.caught_up().tidy();
    }

    /// Returns how many launches got no time.
    pub fn stop(&self, is_handing_over: bool) -> u64 {
        if is_handing_over {
            let _ = self.call.disable(CONCURRENT_KERNEL);
            let _ = self.call.set_attribute(ZEROED_BUFFERS, &mut 1, &mut 0);
        }
        self.caught_up().untimed()
    }

    fn caught_up(&self) -> std::sync::MutexGuard<'_, Join> {
        let mut join = sys::lock(&self.join);
        // The list keeps its room: growing it again would cost the launching threads.
        let notices: Vec<Notice> = sys::lock(&self.notices).drain(..).collect();
        notices.into_iter().for_each(|notice| join.add(notice));
        join
    }

    fn read(&self, session: &'static Session, buffer: usize, len: usize, first_id: LaunchId, thread: usize) {
        let (mut records, mut record) = (Vec::new(), Pointer::NULL);
        while len > 0 && self.call.next_record(buffer, len, &mut record).is_ok() {
            records.extend(Record::read(record, thread));
        }
        // A graph's kernels share their launch's number, and can lie in any order.
        records.sort_by_key(|record| (record.correlation, record.start));
        let Some(offset) = ask(|now| self.call.timestamp(now)).map(|now| now.wrapping_sub(session.clock.now_ns()))
        else {
            return;
        };

        let mut join = self.caught_up();
        let mut times = Vec::with_capacity(records.len());
        for Record { signature, start, end, .. } in records {
            match join.take(signature, first_id) {
                Some(_) if start == 0 || end < start => join.give_up_one(),
                Some(id) => {
                    let start_ns = (start.wrapping_sub(offset) as i64).max(0) as u64;
                    times.push((id, GpuSpan { start_ns, end_ns: start_ns + (end - start), source: TimeSource::Cupti }));
                }
                None => tracing::debug!("no launch for CUPTI's record of {signature:?}"),
            }
        }
        session.output().gpu_times(session, &times);
    }
}

/// The fields that have kept their places from `CUpti_ActivityKernel6` (CUDA 11.2) on.
struct Record {
    signature: Signature,
    correlation: u32,
    start: u64,
    end: u64,
}

impl Record {
    fn read(record: Pointer, thread: usize) -> Option<Self> {
        record.read::<u32>(0).filter(|&kind| kind == CONCURRENT_KERNEL)?;
        let name: Pointer = record.read(104)?;
        let (place, thread) = match record.read::<u32>(156)? {
            0 => (Place::Stream(record.read(48)?), thread),
            _ => (Place::Graph, 0),
        };
        let signature = Signature {
            place,
            thread,
            symbol_hash: twox_hash::XxHash3_64::oneshot(name.c_str().unwrap_or_default().to_bytes()),
            grid: record.read(52)?,
            block: record.read(64)?,
        };
        Some(Self { signature, correlation: record.read(92)?, start: record.read(16)?, end: record.read(24)? })
    }
}

/// The program's own copy comes first: a second one in the process would fight it for the driver.
fn load() -> Option<Functions> {
    let loaded = objects::collect(|object| Some(object.path()));
    let is_named = |path: &Path, start| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start));
    let in_use = loaded.iter().filter(|path| is_named(path, "libcupti")).cloned();

    let beside =
        loaded.iter().filter(|path| ["libcudart", "libcublas", "libnvrtc"].iter().any(|start| is_named(path, start)));
    let beside = beside
        .filter_map(|path| path.parent())
        .flat_map(|folder| [".", "../../cuda_cupti/lib", "../extras/CUPTI/lib64"].map(|to| folder.join(to)));
    let toolkits = ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(config::value)
        .map(PathBuf::from)
        .chain(["/usr/local/cuda".into()]);
    let toolkits = toolkits.flat_map(|root| ["extras/CUPTI/lib64", "lib64", "lib"].map(|to| root.join(to)));
    // The empty folder leaves the search to the loader.
    let folders = beside.chain([PathBuf::new()]).chain(toolkits);
    let installed =
        folders.flat_map(|folder| ["libcupti.so.13", "libcupti.so.12", "libcupti.so"].map(|name| folder.join(name)));

    // SAFETY: it is CUPTI, which the user asked for, and its constructors are harmless.
    let library = in_use.chain(installed).find_map(|path| unsafe { Library::open(Some(path), libc::RTLD_LAZY) }.ok());
    let functions = library.map(Library::into_raw).map(|handle| {
        Functions::from_symbols(|symbol| dlsym::look_up(handle, &std::ffi::CString::new(symbol).ok()?, None))
    });
    dlsym::clear_error();
    functions
}
