//! The ranges that are open, and NVTX's registered strings.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cudatrace_trace::event::{Edge, Range};

use crate::sys::fork::with_fork_lock;
use crate::sys::{self, Map};

/// Ranges that are never ended must not pile up.
const MOST_OPEN: usize = 1 << 16;

#[derive(Default)]
pub struct ProcessRanges {
    count: AtomicU64,
    /// By the id that the program holds.
    started: Mutex<Map<usize, Range>>,
    /// From `cudaProfilerStart`.
    pub profiler: Mutex<Option<Range>>,
}

impl ProcessRanges {
    /// The start of a new range.
    pub fn create(&self, name: Arc<str>, is_pushed: bool) -> Range {
        Range { range: self.count.fetch_add(1, Relaxed) + 1, name, edge: Edge::Start, thread: is_pushed }
    }

    pub fn start(&self, id: usize, range: Range) {
        let mut started = sys::lock(&self.started);
        if started.len() < MOST_OPEN {
            started.insert(id, range);
        }
    }

    pub fn end(&self, id: usize) -> Option<Range> {
        sys::lock(&self.started).remove(&id)
    }
}

/// A thread's open ranges with their domains, innermost last. `None` holds the place of one that is not recorded.
#[derive(Default)]
pub struct PushedRanges(Vec<(usize, Option<Range>)>);

impl PushedRanges {
    pub fn push(&mut self, domain: usize, range: Option<Range>) {
        if self.0.len() == MOST_OPEN {
            self.0.drain(..MOST_OPEN / 2);
        }
        self.0.push((domain, range));
    }

    pub fn pop(&mut self, domain: usize) -> Option<Range> {
        let at = self.0.iter().rposition(|(own, _)| *own == domain)?;
        self.0.remove(at).1
    }
}

/// Their handles stay good in a forked child, so they outlive the session.
#[derive(Default)]
struct Strings {
    by_handle: Map<usize, Arc<str>>,
    /// Our own handles, so that registering a string again and again takes no more memory.
    by_text: Map<Arc<str>, usize>,
}

fn with_strings<R>(work: impl FnOnce(&mut Strings) -> R) -> R {
    static STRINGS: Mutex<Option<Strings>> = Mutex::new(None);
    with_fork_lock(|| work(sys::lock(&STRINGS).get_or_insert_default()))
}

/// Returns its handle. `theirs` is another tool's handle for it.
pub fn register_string(text: Arc<str>, theirs: Option<usize>) -> usize {
    with_strings(|strings| {
        let unused = strings.by_text.len() + 1;
        let handle = theirs.unwrap_or_else(|| *strings.by_text.entry(text.clone()).or_insert(unused));
        strings.by_handle.insert(handle, text);
        handle
    })
}

pub fn registered_string(handle: usize) -> Option<Arc<str>> {
    with_strings(|strings| strings.by_handle.get(&handle).cloned())
}
