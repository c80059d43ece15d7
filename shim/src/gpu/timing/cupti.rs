//! CUPTI's kernel activity records, from whichever copy of it the program or the toolkit has.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use cudatrace_trace::event::{GpuSpan, LaunchId, TimeSource};
use libloading::os::unix::Library;

use super::join::{Join, Notice, Place, Signature};
use super::{Source, Work};
use crate::cuda::Stream;
use crate::cuda::driver::{ask, c_functions};
use crate::loader::{dlsym, objects};
use crate::session::{self, Session};
use crate::sys::memory::Pointer;
use crate::{config, sys};

const CONCURRENT_KERNEL: u32 = 10;
/// About what a record takes. A buffer is handed back only once all of its kernels have finished,
/// so buffers are sized to fill several times a second.
const RECORD_LEN: usize = 216;
const BUFFER_LENS: RangeInclusive<usize> = (4 << 10)..=(4 << 20);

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

thread_local! {
    /// The id of this thread's latest launch. CUPTI asks for a buffer from inside the launch that needs one.
    static LAUNCHING: Cell<LaunchId> = const { Cell::new(0) };
}

/// The buffers that CUPTI holds, by address.
static LENT: Mutex<BTreeMap<usize, Buffer>> = Mutex::new(BTreeMap::new());
static BUFFER_LEN: AtomicUsize = AtomicUsize::new(*BUFFER_LENS.start());

struct Buffer {
    _words: Vec<u64>,
    /// The launch whose record came first; 0 if unknown.
    first_id: LaunchId,
}

pub struct Cupti {
    call: Functions,
    notices: Mutex<Vec<Notice>>,
    join: Mutex<Join>,
    records_since_flush: AtomicU64,
}

impl Cupti {
    pub fn start() -> Result<Self, String> {
        const PER_THREAD_BUFFERS: u32 = 9;
        const OTHER_SUBSCRIBER: i32 = 39;
        extern "C" fn ignore() {}
        let call = load()
            .ok_or("CUPTI was not found (install the nvidia-cuda-cupti wheel, or set CUDA_HOME)")?;
        // Subscribing is the one way to ask whether a profiler is attached.
        let mut subscriber = 0;
        match call.subscribe(&mut subscriber, ignore, 0) {
            Err(OTHER_SUBSCRIBER) => return Err("another profiler is using CUPTI".to_owned()),
            subscribed => drop(subscribed.and_then(|()| call.unsubscribe(subscriber))),
        }
        // With one buffer for all threads, records lie in launch order.
        let _ = call.set_attribute(PER_THREAD_BUFFERS, &mut 1, &mut 0);
        let enabled = call
            .register(lend, take_back)
            .and_then(|()| call.enable(CONCURRENT_KERNEL));
        enabled
            .map_err(|status| format!("CUPTI refused to record kernels (its error {status})"))?;
        Ok(Self {
            call,
            notices: Mutex::default(),
            join: Mutex::default(),
            records_since_flush: AtomicU64::new(0),
        })
    }

    /// Called before the launch, since its record may come before the call returns.
    pub fn expect(&self, stream: &Stream, work: Work<'_>) -> LaunchId {
        let (id, notice) = match work {
            Work::Graph { id, nodes } => (id, Notice::Graph(id, nodes.clone())),
            Work::Kernel { id, known, shape } => {
                let ask_id = || {
                    ask(|id| {
                        self.call.stream_id(
                            stream.context,
                            stream.handle.0,
                            (stream.handle.0 == 2).into(),
                            id,
                        )
                    })
                };
                let place = stream
                    .cupti_id
                    .get_or_init(ask_id)
                    .map_or(Place::UnknownStream, Place::Stream);
                (
                    id,
                    Notice::Kernel(
                        id,
                        Signature {
                            place,
                            symbol_hash: known.symbol_hash,
                            grid: shape.grid,
                            block: shape.block,
                        },
                    ),
                )
            }
        };
        LAUNCHING.set(id);
        sys::lock(&self.notices).push(notice);
        id
    }

    pub fn cancel(&self, ids: RangeInclusive<LaunchId>) {
        sys::lock(&self.notices).push(Notice::Cancel(ids));
    }

    /// `forced` also brings the buffers that hold unfinished kernels.
    pub fn flush(&self, forced: bool) {
        let _ = self.call.flush(forced.into());
        let wanted = self.records_since_flush.swap(0, Relaxed) as usize * RECORD_LEN / 2;
        BUFFER_LEN.store(
            wanted.clamp(*BUFFER_LENS.start(), *BUFFER_LENS.end()),
            Relaxed,
        );
    }

    /// Returns how many launches got no time.
    pub fn stop(&self, is_handing_over: bool) -> u64 {
        if is_handing_over {
            let _ = self.call.disable(CONCURRENT_KERNEL);
        }
        self.caught_up().untimed()
    }

    fn caught_up(&self) -> std::sync::MutexGuard<'_, Join> {
        let mut join = sys::lock(&self.join);
        let notices = std::mem::take(&mut *sys::lock(&self.notices));
        notices.into_iter().for_each(|notice| join.add(notice));
        join
    }

    fn read(&self, session: &'static Session, buffer: usize, len: usize, first_id: LaunchId) {
        let (mut records, mut record) = (Vec::new(), Pointer::NULL);
        while len > 0 && self.call.next_record(buffer, len, &mut record).is_ok() {
            records.extend(Record::read(record));
        }
        self.records_since_flush
            .fetch_add(records.len() as u64, Relaxed);
        // A graph's kernels share their launch's number, and can lie in any order.
        records.sort_by_key(|record| (record.correlation, record.start));
        let Some(offset) =
            ask(|now| self.call.timestamp(now)).map(|now| now.wrapping_sub(session.clock.now_ns()))
        else {
            return;
        };

        let mut join = self.caught_up();
        let mut times = Vec::with_capacity(records.len());
        for Record {
            signature,
            start,
            end,
            ..
        } in records
        {
            match join.take(signature, first_id) {
                Some(_) if start == 0 || end < start => join.give_up_one(),
                Some(id) => {
                    let start_ns = (start.wrapping_sub(offset) as i64).max(0) as u64;
                    times.push((
                        id,
                        GpuSpan {
                            start_ns,
                            end_ns: start_ns + (end - start),
                            source: TimeSource::Cupti,
                        },
                    ));
                }
                None => tracing::debug!("no launch for CUPTI's record of {signature:?}"),
            }
        }
        join.tidy();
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
    fn read(record: Pointer) -> Option<Self> {
        record
            .read::<u32>(0)
            .filter(|&kind| kind == CONCURRENT_KERNEL)?;
        let name: Pointer = record.read(104)?;
        let signature = Signature {
            place: if record.read::<u32>(156)? == 0 {
                Place::Stream(record.read(48)?)
            } else {
                Place::Graph
            },
            symbol_hash: xxhash_rust::xxh3::xxh3_64(name.c_str().unwrap_or_default().to_bytes()),
            grid: record.read(52)?,
            block: record.read(64)?,
        };
        Some(Self {
            signature,
            correlation: record.read(92)?,
            start: record.read(16)?,
            end: record.read(24)?,
        })
    }
}

extern "C" fn lend(buffer: &mut *mut u64, len: &mut usize, most_records: &mut usize) {
    sys::contained(|| {
        // A burst must not be served in tiny buffers until the next flush.
        let wanted = BUFFER_LEN.load(Relaxed);
        BUFFER_LEN.store((wanted + wanted / 4).min(*BUFFER_LENS.end()), Relaxed);
        let mut words = Vec::with_capacity(wanted / 8);
        (*buffer, *len, *most_records) = (words.as_mut_ptr(), wanted / 8 * 8, 0);
        sys::lock(&LENT).insert(
            *buffer as usize,
            Buffer {
                _words: words,
                first_id: LAUNCHING.get(),
            },
        );
    });
}

extern "C" fn take_back(_context: usize, _stream: u32, buffer: usize, _len: usize, used: usize) {
    sys::contained(|| {
        let mut lent = sys::lock(&LENT);
        let returned = lent.remove(&buffer)?;
        // While an earlier buffer is held up by a long kernel, its launches must not take these records.
        let is_overtaking = lent.values().any(|held| held.first_id < returned.first_id);
        drop(lent);
        let session = session::existing()?;
        if let Source::Cupti(cupti) = session.gpu.timer.as_ref()?.source.get()? {
            sys::uncancelled(|| {
                cupti.read(
                    session,
                    buffer,
                    used,
                    if is_overtaking { returned.first_id } else { 0 },
                )
            });
        }
        Some(())
    });
}

/// The program's own copy comes first: a second one in the process would fight it for the driver.
fn load() -> Option<Functions> {
    let loaded = objects::collect(|object| Some(object.path()));
    let is_named = |path: &Path, start| {
        path.file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with(start))
    };
    let in_use = loaded
        .iter()
        .filter(|path| is_named(path, "libcupti"))
        .cloned();

    let beside = loaded.iter().filter(|path| {
        ["libcudart", "libcublas", "libnvrtc"]
            .iter()
            .any(|start| is_named(path, start))
    });
    let beside = beside.filter_map(|path| path.parent()).flat_map(|folder| {
        [".", "../../cuda_cupti/lib", "../extras/CUPTI/lib64"].map(|to| folder.join(to))
    });
    let toolkits = ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(config::value)
        .map(PathBuf::from)
        .chain(["/usr/local/cuda".into()]);
    let toolkits =
        toolkits.flat_map(|root| ["extras/CUPTI/lib64", "lib64", "lib"].map(|to| root.join(to)));
    // The empty folder leaves the search to the loader.
    let folders = beside.chain([PathBuf::new()]).chain(toolkits);
    let installed = folders.flat_map(|folder| {
        ["libcupti.so.13", "libcupti.so.12", "libcupti.so"].map(|name| folder.join(name))
    });

    // SAFETY: it is CUPTI, which the user asked for, and its constructors are harmless.
    let library = in_use
        .chain(installed)
        .find_map(|path| unsafe { Library::open(Some(path), libc::RTLD_LAZY) }.ok());
    let functions = library.map(Library::into_raw).map(|handle| {
        Functions::from_symbols(|symbol| {
            dlsym::look_up(handle, &std::ffi::CString::new(symbol).ok()?, None)
        })
    });
    dlsym::clear_error();
    functions
}
