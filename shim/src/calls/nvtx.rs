//! Ranges, from NVTX and from `cudaProfilerStart` and `Stop`.
//!
//! NVTX is compiled into its users. Each copy loads the library that `NVTX_INJECTION64_PATH` names,
//! finds `InitializeInjectionNvtx2` with `dlsym`, and lets that fill its tables of functions. We
//! answer that look-up, and wrap whatever another tool has put in the tables.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cudatrace_trace::event::{Body, Edge, Range};

use crate::hook::{Call, Enclosing, HookId, NvtxLabel, NvtxStep, Status, thunks};
use crate::loader::objects;
use crate::sys::memory::Pointer;
use crate::thread::Thread;
use crate::{Map, sys};

/// Labels are cut to this many characters.
const MAX_LABEL_LEN: usize = 1024;
/// Ranges that are never ended must not pile up.
const MOST_OPEN: usize = 1 << 16;

/// Each hooked function's table and its place there.
const SLOTS: [(u32, usize, HookId); 14] = [
    (1, 4, HookId::nvtxRangeStartEx),
    (1, 5, HookId::nvtxRangeStartA),
    (1, 6, HookId::nvtxRangeStartW),
    (1, 7, HookId::nvtxRangeEnd),
    (1, 8, HookId::nvtxRangePushEx),
    (1, 9, HookId::nvtxRangePushA),
    (1, 10, HookId::nvtxRangePushW),
    (1, 11, HookId::nvtxRangePop),
    (5, 2, HookId::nvtxDomainRangeStartEx),
    (5, 3, HookId::nvtxDomainRangeEnd),
    (5, 4, HookId::nvtxDomainRangePushEx),
    (5, 5, HookId::nvtxDomainRangePop),
    (5, 10, HookId::nvtxDomainRegisterStringA),
    (5, 11, HookId::nvtxDomainRegisterStringW),
];

#[derive(Default)]
pub struct Ranges {
    count: AtomicU64,
    /// Open process-wide ranges, by the id that the program holds.
    started: Mutex<Map<usize, Range>>,
    profiler: Mutex<Option<Range>>,
}

/// A thread's open ranges with their domains, innermost last.
pub type Pushed = Vec<(usize, Range)>;

/// Stands in for another tool's functions where there is none.
pub fn no_other_tool() -> usize {
    extern "C" fn nothing() -> usize {
        std::hint::black_box(0)
    }
    nothing as *const () as usize
}

/// `InitializeInjectionNvtx2`.
pub fn attach(call: &Call) -> Status {
    // The driver annotates its own insides: millions of ranges while it writes one fault dump.
    let is_drivers = || objects::at(call.word(0), |object| is_driver_file(&object.path()));
    if call.local.shielded(is_drivers).flatten() == Some(true) {
        return call.forward();
    }
    let slots =
        call.local.shielded(|| SLOTS.map(|(table, index, _)| slot(call.word(0), table, index).unwrap_or_default()));
    let Some(slots) = slots else {
        return call.forward();
    };
    // Until a tool fills it, a slot holds NVTX's own initialiser, which must not be forwarded to.
    let untouched = slots.map(|slot| slot.read::<usize>(0));
    let status = call.forward();
    call.local.shielded(|| {
        for ((slot, untouched), (.., hook)) in slots.into_iter().zip(untouched).zip(SLOTS) {
            let theirs = slot.read(0).filter(|&now| !status.is_ok() && now != 0 && Some(now) != untouched);
            slot.write(thunks::wrap(hook, theirs.unwrap_or_else(no_other_tool)));
        }
    });
    Status(1)
}

fn is_driver_file(path: &std::path::Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    ["libcuda.", "libcudadebugger.", "libnvidia-"].iter().any(|start| name.starts_with(start))
}

/// Where one copy of NVTX keeps a function's address.
fn slot(get_export_table: usize, table: u32, index: usize) -> Option<Pointer> {
    const CALLBACKS: u32 = 1;
    type GetExportTable = Option<extern "C" fn(u32) -> Pointer>;
    type GetFunctionTable = Option<extern "C" fn(u32, &mut Pointer, &mut u32) -> i32>;
    // SAFETY: NVTX passes a function of this type, and its table's second word is one of the next.
    let callbacks = unsafe { std::mem::transmute::<usize, GetExportTable>(get_export_table) }?(CALLBACKS);
    // SAFETY: as above.
    let get_functions = unsafe { std::mem::transmute::<usize, GetFunctionTable>(callbacks.read(8)?) }?;
    let (mut functions, mut count) = (Pointer::NULL, 0);
    (get_functions(table, &mut functions, &mut count) != 0 && index < count as usize).then(|| functions.at(index))?
}

pub fn handle(call: &Call, step: NvtxStep) -> Status {
    /// What a push or pop returns when no tool keeps count.
    const NOT_TRACKED: Status = Status(-2isize as usize);
    let is_alone = call.real == no_other_tool();
    let theirs = call.forward();
    let record = || {
        call.local.work(|thread| {
            let ranges = &thread.session.calls.ranges;
            let domain = |has_domain| if has_domain { call.word(0) } else { 0 };
            match step {
                NvtxStep::Push(label) => {
                    let range = start(thread, read_label(call, label), true);
                    let has_domain = matches!(label, NvtxLabel::Attributes { has_domain: true });
                    let pushed = &mut thread.personal.ranges;
                    pushed.drain(..if pushed.len() == MOST_OPEN { MOST_OPEN / 2 } else { 0 });
                    pushed.push((domain(has_domain), range));
                    NOT_TRACKED
                }
                NvtxStep::Pop { has_domain } => {
                    if let Some(at) = thread.personal.ranges.iter().rposition(|(own, _)| *own == domain(has_domain)) {
                        let (_, range) = thread.personal.ranges.remove(at);
                        end(thread, range);
                    }
                    NOT_TRACKED
                }
                NvtxStep::Start(label) => {
                    let range = start(thread, read_label(call, label), false);
                    let id = if is_alone { range.range as usize } else { theirs.0 };
                    let mut started = sys::lock(&ranges.started);
                    if started.len() < MOST_OPEN {
                        started.insert(id, range);
                    }
                    Status(id)
                }
                NvtxStep::End(id) => {
                    let range = sys::lock(&ranges.started).remove(&call.word(id));
                    range.into_iter().for_each(|range| end(thread, range));
                    theirs
                }
                NvtxStep::RegisterString { wide } => {
                    Status(strings::register(text(call.pointer(1), wide), (!is_alone).then_some(theirs.0)))
                }
            }
        })
    };
    // Inside a hooked call, that call's record is still open.
    let result = if Enclosing::of(call).is_some() { call.local.nested(record) } else { record() };
    result.filter(|_| is_alone).unwrap_or(theirs)
}

pub fn profiler(thread: &mut Thread, starts: bool) {
    let mut open = sys::lock(&thread.session.calls.ranges.profiler);
    match open.take() {
        Some(range) if !starts => end(thread, range),
        None if starts => *open = Some(start(thread, "profiler".into(), false)),
        unchanged => *open = unchanged,
    }
}

fn start(thread: &mut Thread, name: Arc<str>, is_pushed: bool) -> Range {
    let number = thread.session.calls.ranges.count.fetch_add(1, Relaxed) + 1;
    let range = Range { range: number, name, edge: Edge::Start, thread: is_pushed };
    let (now, body) = (thread.pen.now(), Body::Range(range.clone()));
    thread.pen.keep_open(now, None, &body);
    thread.pen.write(now, None, body);
    range
}

fn end(thread: &mut Thread, range: Range) {
    let body = Body::Range(Range { edge: Edge::End, ..range });
    thread.pen.close(&body);
    let now = thread.pen.now();
    thread.pen.write(now, None, body);
}

fn read_label(call: &Call, label: NvtxLabel) -> Arc<str> {
    const NARROW: u32 = 1;
    const WIDE: u32 = 2;
    const REGISTERED: u32 = 3;
    let attributes = match label {
        NvtxLabel::Narrow => return text(call.pointer(0), false),
        NvtxLabel::Wide => return text(call.pointer(0), true),
        NvtxLabel::Attributes { has_domain } => call.pointer(has_domain.into()),
    };
    // The upper half of the first word is the structure's size.
    let is_whole = attributes.read::<u32>(0).is_some_and(|first| first >> 16 >= 48);
    match is_whole.then(|| attributes.read::<u32>(32).zip(attributes.read::<Pointer>(40))).flatten() {
        Some((kind @ (NARROW | WIDE), message)) => text(message, kind == WIDE),
        Some((REGISTERED, handle)) => strings::look_up(handle.address()).unwrap_or_default(),
        _ => Arc::default(),
    }
}

fn text(string: Pointer, is_wide: bool) -> Arc<str> {
    if is_wide {
        let units = (0..MAX_LABEL_LEN).map_while(|index| string.at::<u32>(index).filter(|&unit| unit != 0));
        units.map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect::<String>().into()
    } else {
        let bytes = string.c_str().unwrap_or_default().to_bytes();
        String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_LABEL_LEN)]).into()
    }
}

/// Registered strings. Their handles stay good in a forked child, so they outlive the session.
mod strings {
    use super::*;
    use crate::fork;

    #[derive(Default)]
    struct Strings {
        by_handle: Map<usize, Arc<str>>,
        /// Our own handles, so that registering a string again and again takes no more memory.
        by_text: Map<Arc<str>, usize>,
    }

    fn with<R>(work: impl FnOnce(&mut Strings) -> R) -> R {
        static STRINGS: Mutex<Option<Strings>> = Mutex::new(None);
        fork::gated(|| work(sys::lock(&STRINGS).get_or_insert_default()))
    }

    /// `theirs` is another tool's handle for it.
    pub fn register(text: Arc<str>, theirs: Option<usize>) -> usize {
        with(|strings| {
            let unused = strings.by_text.len() + 1;
            let handle = theirs.unwrap_or_else(|| *strings.by_text.entry(text.clone()).or_insert(unused));
            strings.by_handle.insert(handle, text);
            handle
        })
    }

    pub fn look_up(handle: usize) -> Option<Arc<str>> {
        with(|strings| strings.by_handle.get(&handle).cloned())
    }
}
