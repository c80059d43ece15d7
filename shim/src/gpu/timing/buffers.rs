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

/// A buffer comes back only once all of its kernels have finished, so it is sized to fill within
/// one collection. The least is about twenty records.
const LENS: RangeInclusive<usize> = (4 << 10)..=(1 << 20);
/// The most memory that is kept in spare buffers.
const MOST_SPARE_LEN: usize = 64 << 20;

thread_local! {
    static LAUNCHING: Cell<LaunchId> = const { Cell::new(0) };
}

static POOL: Mutex<Pool> =
    Mutex::new(Pool { next_len: *LENS.start(), spare: Vec::new(), lent: Vec::new(), filled: Vec::new() });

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
    /// No launch before this one has a record in it; 0 if that is not known.
    first_id: LaunchId,
    /// The thread that asked for it.
    thread: usize,
}

/// Tells the calling thread from the others that are alive.
pub fn thread() -> usize {
    std::ptr::from_ref(crate::thread::local()) as usize
}

/// The calling thread is about to make this launch.
pub fn note_launch(id: LaunchId) {
    LAUNCHING.set(id);
}

pub extern "C" fn lend(buffer: &mut *mut u64, len: &mut usize, most_records: &mut usize) {
    (*buffer, *len, *most_records) = (std::ptr::null_mut(), 0, 0);
    sys::contained(|| {
        let mut pool = sys::lock(&POOL);
        let wanted = pool.next_len.next_power_of_two();
        // A burst must not be served in tiny buffers until the next collection.
        pool.next_len = (pool.next_len + pool.next_len / 4).min(*LENS.end());
        let fitting = pool.spare.iter().rposition(|words| size_of_val(&words[..]) >= wanted);
        let mut words = fitting.map_or_else(|| vec![0; wanted / 8], |at| pool.spare.swap_remove(at));
        (*buffer, *len) = (words.as_mut_ptr(), wanted);
        pool.lent.push(Buffer { words, first_id: LAUNCHING.get(), thread: thread() });
    });
}

pub extern "C" fn take_back(_context: usize, _stream: u32, buffer: usize, _len: usize, used: usize) {
    sys::contained(|| {
        let mut pool = sys::lock(&POOL);
        let at = pool.lent.iter().position(|lent| lent.words.as_ptr() as usize == buffer)?;
        let mut returned = pool.lent.remove(at);
        // The bound matters only while an earlier buffer is held up by a long kernel, whose
        // launches must not take these records. Otherwise it could only misjudge a race.
        if at == 0 {
            returned.first_id = 0;
        }
        pool.filled.push((returned, used));
        Some(())
    });
}

/// Gives `read` each filled buffer's address, length, first id and thread.
pub fn drain(mut read: impl FnMut(usize, usize, LaunchId, usize)) {
    let filled = std::mem::take(&mut sys::lock(&POOL).filled);
    let total: usize = filled.iter().map(|(_, used)| used).sum();
    let mut cleared = Vec::new();
    for (mut buffer, used) in filled {
        read(buffer.words.as_ptr() as usize, used, buffer.first_id, buffer.thread);
        buffer.words.fill(0);
        cleared.push(buffer.words);
    }
    let mut pool = sys::lock(&POOL);
    pool.next_len = (total / 2).clamp(*LENS.start(), *LENS.end());
    pool.spare.append(&mut cleared);
    // The largest stay, since they serve any request.
    pool.spare.sort_by_key(|words| std::cmp::Reverse(words.len()));
    let mut kept_len = 0;
    pool.spare.retain(|words| {
        kept_len += size_of_val(&words[..]);
        kept_len <= MOST_SPARE_LEN
    });
}
