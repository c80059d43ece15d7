//! The buffers that CUPTI fills with records.
//!
//! CUPTI asks for one from inside a launch, and may hand it back while holding a lock that launches
//! need. So its callbacks only move buffers between lists; the collecting thread reads and clears
//! them.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::sync::Mutex;

use cudatrace_trace::event::LaunchId;

use crate::sys;
use crate::sys::fork::with_fork_lock;
use crate::sys::guard::catch_panic;

/// A buffer comes back only once all of its kernels have finished, so it is sized to fill within
/// one collection. The least is about twenty records.
const LENS: RangeInclusive<usize> = (4 << 10)..=(1 << 20);
/// The most memory that is kept in spare buffers.
const MOST_SPARE_LEN: usize = 64 << 20;

thread_local! {
    static LAUNCHING: Cell<First> = const { Cell::new(First { id: 0, copy: 0 }) };
}

/// No launch or copy before these has a record in a buffer; 0 where that is not known.
#[derive(Clone, Copy, Default)]
pub struct First {
    pub id: LaunchId,
    pub copy: u64,
}

/// CUPTI keeps its callbacks, and the buffers that it was lent, in a forked child.
fn with_pool<R>(work: impl FnOnce(&mut Pool) -> R) -> R {
    static POOL: Mutex<Pool> =
        Mutex::new(Pool { next_len: *LENS.start(), spare: Vec::new(), lent: Vec::new(), filled: Vec::new() });
    with_fork_lock(|| work(&mut sys::lock(&POOL)))
}

struct Pool {
    next_len: usize,
    /// All zeros.
    spare: Vec<Vec<u64>>,
    lent: Vec<Buffer>,
    /// With the length of the records in each.
    filled: Vec<(Buffer, usize)>,
}

struct Buffer {
    words: Vec<u64>,
    first: First,
    /// The thread that asked for it.
    thread: usize,
}

/// Tells the calling thread from the others that are alive.
pub fn thread() -> usize {
    LAUNCHING.with(|launching| launching.as_ptr() as usize)
}

/// The calling thread is about to make this launch.
pub fn note_launch(id: LaunchId) {
    LAUNCHING.set(First { id, ..LAUNCHING.get() });
}

/// The calling thread's earlier launches and copies have their records already.
pub fn note_copy(first: First) {
    LAUNCHING.set(first);
}

pub fn note_copy_returned(next: u64) {
    LAUNCHING.set(First { copy: next, ..LAUNCHING.get() });
}

pub extern "C" fn lend(buffer: &mut *mut u64, len: &mut usize, most_records: &mut usize) {
    (*buffer, *len) = catch_panic(|| with_pool(Pool::lend)).unwrap_or_default();
    *most_records = 0;
}

pub extern "C" fn take_back(_context: usize, _stream: u32, buffer: usize, _len: usize, used: usize) {
    catch_panic(|| with_pool(|pool| pool.take_back(buffer, used)));
}

/// Gives `read` each filled buffer's address, length, first launch and copy, and thread.
pub fn drain(mut read: impl FnMut(usize, usize, First, usize)) {
    let filled = with_pool(|pool| std::mem::take(&mut pool.filled));
    let total: usize = filled.iter().map(|(_, used)| used).sum();
    let mut cleared = Vec::new();
    for (mut buffer, used) in filled {
        read(buffer.words.as_ptr() as usize, used, buffer.first, buffer.thread);
        buffer.words.fill(0);
        cleared.push(buffer.words);
    }
    with_pool(|pool| pool.restock(cleared, total));
}

impl Pool {
    fn lend(&mut self) -> (*mut u64, usize) {
        let wanted = self.next_len.next_power_of_two();
        // A burst must not be served in tiny buffers until the next collection.
        self.next_len = (self.next_len + self.next_len / 4).min(*LENS.end());
        let fitting = self.spare.iter().rposition(|words| size_of_val(&words[..]) >= wanted);
        let mut words = fitting.map_or_else(|| vec![0; wanted / 8], |at| self.spare.swap_remove(at));
        let address = words.as_mut_ptr();
        self.lent.push(Buffer { words, first: LAUNCHING.get(), thread: thread() });
        (address, wanted)
    }

    fn take_back(&mut self, buffer: usize, used: usize) {
        let Some(at) = self.lent.iter().position(|lent| lent.words.as_ptr() as usize == buffer) else {
            return;
        };
        let mut returned = self.lent.remove(at);
        // The bound matters only while an earlier buffer is held up by a long kernel, whose
        // launches must not take these records. Otherwise it could only misjudge a race.
        if at == 0 {
            returned.first = First::default();
        }
        self.filled.push((returned, used));
    }

    /// `used` is how much of them the last collection found filled.
    fn restock(&mut self, mut cleared: Vec<Vec<u64>>, used: usize) {
        self.next_len = (used / 2).clamp(*LENS.start(), *LENS.end());
        self.spare.append(&mut cleared);
        // The largest stay, since they serve any request.
        self.spare.sort_by_key(|words| std::cmp::Reverse(words.len()));
        let mut kept_len = 0;
        self.spare.retain(|words| {
            kept_len += size_of_val(&words[..]);
            kept_len <= MOST_SPARE_LEN
        });
    }
}
