//! The scans that the GPU has been given, until their results are in the trace.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};

use cudatrace_trace::event::{Buffer, Contents, LaunchId, Scan};

use super::gpu::{Gpu, Room};
use super::plan::{Place, Planned, Results};
use crate::knowledge::Context;
use crate::sys::{self, Map};

/// The buffers of one launch or copy.
pub struct Entry {
    /// Its id, less the batch's.
    pub offset: u64,
    pub buffers: Vec<Planned>,
}

/// The readings around one call: a launch, a copy or a graph's replay.
pub struct Batch {
    pub gpu: Arc<Gpu>,
    pub slots: Range<u32>,
    pub id: LaunchId,
    pub copy: Option<u64>,
    pub entries: Arc<[Entry]>,
    pub results: Option<Arc<Results>>,
    /// What a graph's nodes read their work from.
    pub _rooms: Option<[Arc<Room>; 2]>,
    pub progress: Progress,
}

#[derive(Default)]
pub struct Progress {
    /// One more than the number of slots that the GPU will write; 0 until the call has returned.
    expected: AtomicU32,
    has_failed: AtomicBool,
    /// Of its entries.
    delivered: AtomicUsize,
}

impl Batch {
    /// Its call has returned, and the driver has taken the readings of its first `queued` slots.
    pub fn close(&self, queued: usize, succeeded: bool) {
        self.progress.has_failed.store(!succeeded, Relaxed);
        self.progress.expected.store(queued as u32 + 1, Release);
    }

    fn expected(&self) -> Option<u32> {
        self.progress.expected.load(Acquire).checked_sub(1)
    }

    fn is_finished(&self) -> bool {
        self.expected().is_some_and(|count| (0..count).all(|slot| self.gpu.read(self.slots.start + slot).is_some()))
    }

    fn is_own(&self, place: &Place) -> bool {
        place.results.as_ref().is_none_or(|results| self.results.as_ref().is_some_and(|own| Arc::ptr_eq(own, results)))
    }

    /// `None` while a reading is still to come, unless `is_last`.
    fn scan_of(&self, entry: &Entry, expected: u32, is_last: bool) -> Option<Scan> {
        let contents = |buffer: &Buffer, place: &Option<Place>| {
            let found = match place {
                Some(place) if self.is_own(place) => {
                    let found = self.gpu.read(self.slots.start + place.slot);
                    if found.is_none() && place.slot < expected && !is_last {
                        return None;
                    }
                    found
                }
                Some(Place { results: Some(results), slot }) => results.get().and_then(|all| all[*slot as usize]),
                _ => None,
            };
            Some(found.map(|(hash, words)| Contents::of_words(hash, words, buffer.dtype.is_some())))
        };
        let complete = |Planned { buffer, before, after }: &Planned| {
            let (found, after) = (contents(buffer, before)?, contents(buffer, after)?);
            // Alone, the side after would say that the launch filled the buffer.
            Some(Buffer { before: found, after: after.filter(|_| found.is_some() || before.is_none()), ..*buffer })
        };
        let buffers = entry.buffers.iter().map(complete).collect::<Option<_>>()?;
        Some(Scan { id: self.id + entry.offset, copy: self.copy, buffers })
    }

    /// Returns whether it is done with. With `is_last`, what never finished is given as far as it came.
    fn collect(&self, is_last: bool, out: &mut Vec<Scan>) -> bool {
        let Some(expected) = self.expected().or(is_last.then_some(0)) else { return false };
        if self.progress.has_failed.load(Relaxed) {
            if !self.is_finished() {
                return false;
            }
        } else {
            for entry in &self.entries[self.progress.delivered.load(Relaxed)..] {
                let Some(scan) = self.scan_of(entry, expected, is_last) else { return false };
                out.push(scan);
                self.progress.delivered.fetch_add(1, Relaxed);
            }
        }
        if let Some(results) = &self.results {
            let _ = results.set(self.slots.clone().map(|slot| self.gpu.read(slot)).collect());
        }
        true
    }
}

/// For each stream, its batches in the order that they were planned in.
#[derive(Default)]
pub struct Log(Mutex<Map<u32, VecDeque<Arc<Batch>>>>);

impl Log {
    pub fn add(&self, stream: u32, batch: Arc<Batch>) {
        sys::lock(&self.0).entry(stream).or_default().push_back(batch);
    }

    pub fn is_empty(&self) -> bool {
        sys::lock(&self.0).is_empty()
    }

    /// One thread at a time calls it. It holds the lock only briefly, since every launch needs that.
    pub fn collect(&self, is_last: bool, out: &mut Vec<Scan>) {
        const AT_ONCE: usize = 64;
        let queues = Vec::from_iter(sys::lock(&self.0).iter().map(|(&stream, queue)| (stream, queue.len())));
        for (stream, mut left) in queues {
            while left > 0 {
                let oldest = |queue: &VecDeque<_>| Vec::from_iter(queue.iter().take(AT_ONCE.min(left)).cloned());
                let batches: Vec<Arc<Batch>> = sys::lock(&self.0).get(&stream).map(oldest).unwrap_or_default();
                let done = batches.iter().take_while(|batch| batch.collect(is_last, out)).count();
                let mut queues = sys::lock(&self.0);
                let queue = queues.entry(stream).or_default();
                queue.drain(..done);
                if queue.is_empty() {
                    queues.remove(&stream);
                }
                drop(queues);
                // The GPU may yet write to those that are given up at the end.
                batches[..done].iter().filter(|_| !is_last).for_each(|batch| batch.gpu.release(batch.slots.clone()));
                left = if done == AT_ONCE { left - done } else { 0 };
            }
        }
    }

    /// Whether a scan that reads from `span` has yet to finish, on a stream that `matters`.
    pub fn reads(&self, span: &Range<u64>, matters: impl Fn(u32, bool) -> bool) -> bool {
        let overlaps =
            |it: &Planned| it.buffer.skipped.is_none() && it.buffer.address < span.end && span.start < it.buffer.end();
        let reads = |batch: &Batch| batch.entries.iter().flat_map(|entry| &entry.buffers).any(overlaps);
        sys::lock(&self.0).iter().any(|(&stream, queue)| {
            queue.iter().any(|batch| matters(stream, batch.expected().is_some()) && reads(batch))
        })
    }

    /// Its slots go with the context. Returns how many batches were lost.
    pub fn forget(&self, context: Context) -> usize {
        let mut queues = sys::lock(&self.0);
        let ended = queues.extract_if(|_, queue| queue.front().is_none_or(|batch| batch.gpu.context == context));
        ended.map(|(_, queue)| queue.len()).sum()
    }
}
