//! CUPTI's activity records, from whichever copy of it the program or the toolkit has.

use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cupti::{Functions, attribute, kind, result};
use cudatrace_trace::event::{CopyTime, Direction, GpuSpan, GpuTime, LaunchId, Shape, TimeSource, Transfer};
use libloading::os::unix::Library;

use super::buffers::{self, First};
use super::copies::{CopyJoin, Extent, Queue, WaitingCopy};
use super::join::{Join, Place, Signature};
use super::records::{Record, Work};
use crate::knowledge::graphs::Node;
use crate::knowledge::kernels::ResolvedKernel;
use crate::knowledge::{FunctionFinder, Stream, StreamHandle};
use crate::loader::{lookup, objects};
use crate::modes::mode::PreparedLaunch;
use crate::output::{Time, Trace};
use crate::{config, sys};

pub const TAKEN: &str = "another profiler is using CUPTI";
const COPY_KINDS: [u32; 3] = [kind::COPY, kind::PEER_COPY, kind::MEMSET];

/// What launching threads hand over.
enum Notice {
    Kernel(LaunchId, Signature),
    /// Its enabled nodes have the ids after its own, and run on that device unless they name another.
    Graph(LaunchId, Arc<Vec<Node>>, u32),
    Cancel(RangeInclusive<LaunchId>),
    Copy(Queue, WaitingCopy),
    CancelCopies(Range<u64>),
}

/// CUPTI's number for a stream. It is attached to the stream.
struct StreamId(Option<u32>);

pub struct Cupti {
    call: Functions,
    is_per_thread: bool,
    /// CUPTI has dropped a record. It does not say which, so from then on any could be taken for another's.
    has_dropped: AtomicBool,
    notices: Mutex<Vec<Notice>>,
    joins: Mutex<Joins>,
    copies: AtomicU64,
}

#[derive(Default)]
struct Joins {
    launches: Join,
    copies: CopyJoin,
}

impl Cupti {
    /// Becomes its client. It records nothing yet.
    pub fn attach() -> Result<Self, String> {
        extern "C" fn ignore() {}
        let call = load().ok_or("CUPTI was not found (install the nvidia-cuda-cupti wheel, or set CUDA_HOME)")?;
        // Subscribing is the one way to ask whether a profiler is attached.
        let mut subscriber = 0;
        match call.subscribe(&mut subscriber, ignore, 0) {
            Err(result::OTHER_SUBSCRIBER) => return Err(TAKEN.to_owned()),
            subscribed => drop(subscribed.and_then(|()| call.unsubscribe(subscriber))),
        }
        // Faster, and exact where threads share a stream. Before CUDA 12.3 all threads fill one buffer.
        let is_per_thread = call.set_attribute(attribute::PER_THREAD_BUFFERS, &mut 1, &mut 1).is_ok();
        // Else CUPTI clears each buffer on the launching thread.
        let _ = call.set_attribute(attribute::ZEROED_BUFFERS, &mut 1, &mut 1);
        call.register(buffers::lend, buffers::take_back).map_err(refusal)?;
        let (has_dropped, notices, joins, copies) = Default::default();
        Ok(Self { call, is_per_thread, has_dropped, notices, joins, copies })
    }

    pub fn record_everything(self) -> Result<Self, String> {
        self.record_kernels(true)?;
        // If it refuses these, only copies go without times.
        COPY_KINDS.into_iter().for_each(|kind| _ = self.call.enable(kind));
        Ok(self)
    }

    /// For the kernels that any thread launches from now on.
    pub fn record_kernels(&self, is_on: bool) -> Result<(), String> {
        let kind = kind::CONCURRENT_KERNEL;
        if is_on { self.call.enable(kind) } else { self.call.disable(kind) }.map_err(refusal)
    }

    /// Of a launch by the calling thread.
    pub fn signature(&self, launch: &PreparedLaunch) -> Signature {
        let place = self.stream_id(&launch.stream).map_or(Place::UnknownStream, Place::Stream);
        signature(place, self.thread(), &launch.kernel, &launch.record.shape)
    }

    fn stream_id(&self, stream: &Stream) -> Option<u32> {
        let is_own = stream.handle == StreamHandle::PER_THREAD;
        let ask_id = || StreamId(ask(|id| self.call.stream_id(stream.context, stream.handle.0, is_own.into(), id)));
        stream.attachments.get_or_init(ask_id).0
    }

    fn thread(&self) -> usize {
        if self.is_per_thread { buffers::thread() } else { 0 }
    }

    /// Called before the launch, since its record may come before the call returns.
    #[inline]
    pub fn expect_kernel(&self, id: LaunchId, signature: Signature) {
        buffers::note_launch(id);
        sys::lock(&self.notices).push(Notice::Kernel(id, signature));
    }

    pub fn expect_graph(&self, id: LaunchId, nodes: Arc<Vec<Node>>, device: u32) {
        buffers::note_launch(id);
        sys::lock(&self.notices).push(Notice::Graph(id, nodes, device));
    }

    pub fn cancel(&self, ids: RangeInclusive<LaunchId>) {
        sys::lock(&self.notices).push(Notice::Cancel(ids));
    }

    /// Numbers the parts of a call that the calling thread is about to make.
    pub fn expect_copy(&self, stream: &Stream, parts: &mut [Transfer], from_id: LaunchId) {
        let Some(queue) = self.stream_id(stream).map(|id| (id, self.thread())) else { return };
        let first = self.copies.fetch_add(parts.len() as u64, Relaxed) + 1;
        buffers::note_copy(First { id: from_id, copy: first });
        let mut notices = sys::lock(&self.notices);
        for (part, number) in parts.iter_mut().zip(first..) {
            part.number = Some(number);
            // The GPU has no part in these.
            if part.bytes > 0 && part.direction != Direction::HostToHost {
                let extent = Extent { is_memset: part.direction == Direction::Memset, bytes: part.bytes };
                notices.push(Notice::Copy(queue, WaitingCopy { number, from_id, extent }));
            }
        }
    }

    pub fn end_copy(&self, numbers: Range<u64>, succeeded: bool) {
        buffers::note_copy_returned(numbers.end);
        if !succeeded {
            sys::lock(&self.notices).push(Notice::CancelCopies(numbers));
        }
    }

    /// `forced` also brings the buffers that hold unfinished kernels.
    pub fn flush(&self, trace: &Trace, forced: bool) -> Vec<Time> {
        let _ = self.call.flush(forced.into());
        let mut times = Vec::new();
        buffers::drain(|buffer, len, first, thread| {
            if ask(|count| self.call.dropped_records(0, 0, count)).is_some_and(|count| count > 0) {
                self.has_dropped.store(true, Relaxed);
            }
            if !self.has_dropped.load(Relaxed) {
                let records = self.read(buffer, len, if self.is_per_thread { thread } else { 0 });
                self.join_records(trace, records, first, &mut times);
            }
        });
        // The notices are taken in even when no record has come, so that they do not pile up.
        let mut joins = self.caught_up();
        joins.launches.tidy();
        joins.copies.tidy();
        times
    }

    /// Whether some launch's record has yet to be read.
    pub fn is_waiting(&self) -> bool {
        self.caught_up().launches.is_waiting()
    }

    /// Returns how many launches got no time.
    pub fn stop(&self, is_handing_over: bool) -> u64 {
        if is_handing_over {
            COPY_KINDS.into_iter().chain([kind::CONCURRENT_KERNEL]).for_each(|kind| _ = self.call.disable(kind));
            let _ = self.call.set_attribute(attribute::ZEROED_BUFFERS, &mut 1, &mut 0);
        }
        self.caught_up().launches.untimed()
    }

    fn caught_up(&self) -> MutexGuard<'_, Joins> {
        let mut joins = sys::lock(&self.joins);
        let Joins { launches: join, copies } = &mut *joins;
        // The list keeps its room: growing it again would cost the launching threads.
        let notices: Vec<Notice> = sys::lock(&self.notices).drain(..).collect();
        for notice in notices {
            match notice {
                Notice::Kernel(id, signature) => join.wait_for(id, signature),
                Notice::Graph(id, nodes, device) => {
                    let running = nodes.iter().filter(|node| node.record.node.enabled).zip(id + 1..);
                    for (node, id) in running.filter(|(node, _)| !node.kernel.is_hidden) {
                        let place = Place::Graph(node.record.node.device.unwrap_or(device));
                        join.wait_for(id, signature(place, 0, &node.kernel, &node.record.node.shape));
                    }
                }
                Notice::Cancel(ids) => join.cancel(&ids),
                Notice::Copy(queue, copy) => copies.wait_for(queue, copy),
                Notice::CancelCopies(numbers) => copies.cancel(&numbers),
            }
        }
        joins
    }

    fn read(&self, buffer: usize, len: usize, thread: usize) -> Vec<Record> {
        let (mut records, mut record) = (Vec::new(), std::ptr::null());
        while len > 0 && self.call.next_record(buffer, len, &mut record).is_ok() {
            // SAFETY: CUPTI has just given it.
            records.extend(unsafe { Record::read(record, thread) });
        }
        // A graph's kernels share their launch's number, and can lie in any order.
        records.sort_by_key(|record| (record.correlation, record.start));
        records
    }

    fn join_records(&self, trace: &Trace, records: Vec<Record>, first: First, times: &mut Vec<Time>) {
        let Some(offset) = ask(|now| self.call.timestamp(now)).map(|now| now.wrapping_sub(trace.now_ns())) else {
            return;
        };
        let mut joins = self.caught_up();
        for Record { of, start, end, .. } in records {
            let start_ns = (start.wrapping_sub(offset) as i64).max(0) as u64;
            let length = end.checked_sub(start).filter(|_| start != 0);
            let span = length.map(|length| GpuSpan { start_ns, end_ns: start_ns + length, source: TimeSource::Cupti });
            match of {
                Work::Kernel(signature) => match (joins.launches.take(signature, first.id), span) {
                    (Some(_), None) => joins.launches.give_up_one(),
                    (Some(id), Some(span)) => times.push(Time::OfLaunch(GpuTime { id, span })),
                    (None, _) => tracing::debug!("no launch for CUPTI's record of {signature:?}"),
                },
                Work::Copy(queue, extent) => {
                    if let Some((copy, span)) = joins.copies.take(queue, extent, first.copy).zip(span) {
                        times.push(Time::OfCopy(CopyTime { copy: copy.number, from_id: copy.from_id, span }));
                    }
                }
            }
        }
    }
}

fn refusal(status: i32) -> String {
    format!("CUPTI refused to record kernels (its error {status})")
}

fn signature(place: Place, thread: usize, kernel: &ResolvedKernel, shape: &Shape) -> Signature {
    Signature { place, thread, symbol_hash: kernel.symbol_hash, grid: shape.grid, block: shape.block }
}

/// The program's own copy comes first: a second one in the process would fight it for the driver.
fn load() -> Option<Functions> {
    /// Before CUDA 12 the minor version was part of the name.
    const VERSIONS: [&str; 10] = [".13", ".12", "", ".11.8", ".11.7", ".11.6", ".11.5", ".11.4", ".11.3", ".11.2"];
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
    let installed = folders.flat_map(|folder| VERSIONS.map(|version| folder.join(format!("libcupti.so{version}"))));

    // SAFETY: it is CUPTI, which the user asked for, and its constructors are harmless.
    let library = in_use.chain(installed).find_map(|path| unsafe { Library::open(Some(path), libc::RTLD_LAZY) }.ok());
    let functions = library.map(Library::into_raw).map(|handle| {
        let find = |symbol: &str| lookup::look_up(handle, &std::ffi::CString::new(symbol).ok()?, None);
        // SAFETY: the handle is CUPTI's, and is never closed.
        Functions::find(&unsafe { FunctionFinder::new(find) })
    });
    lookup::clear_error();
    functions
}
