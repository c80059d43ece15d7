//! Takes the hashing and writing of full chunks off the launching threads.
//!
//! A busy lane has a second block. Its thread goes on in that, and leaves the full one to a thread of our own. If that
//! has not come to it by the next turn, or there is none, the lane's thread seals it itself.

use std::mem::offset_of;
use std::sync::atomic::Ordering::Release;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use cudatrace_trace::format::BlockHeader;

use super::region::Region;
use super::shared_store::SharedStore;
use super::store::{BLOCK_HEADER_LEN, FullChunk};
use crate::sys;
use crate::sys::guard::{with_reentry_guard, without_cancellation};

/// The block that a lane is not writing to.
pub struct Spare {
    pub region: Region,
    /// `None` once it is empty again.
    pub full: Option<FullChunk>,
}

impl Spare {
    /// Seals what it holds, if anything.
    pub fn empty(&mut self, store: &SharedStore) {
        if let Some(chunk) = self.full.take() {
            let next = chunk.header.sequence + 2;
            seal(store, &mut self.region, chunk, next);
        }
    }
}

/// Stores a copy of a lane's block, and makes that the empty chunk number `next`.
pub fn seal(store: &SharedStore, region: &mut Region, chunk: FullChunk, next: u64) {
    let records = &region.bytes.as_ref()[BLOCK_HEADER_LEN..][..chunk.header.used as usize];
    store.seal(chunk, records);
    // Emptied first: with the new number, the old records would be read a second time.
    region.word(offset_of!(BlockHeader, used)).store(0, Release);
    region.word(offset_of!(BlockHeader, sequence)).store(next, Release);
}

type Job = Arc<Mutex<Spare>>;

struct Worker {
    jobs: Sender<Job>,
    /// `None` if it could not be started.
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
pub struct Sealer(Mutex<Option<Worker>>);

impl Sealer {
    pub fn take_on(&self, store: &'static SharedStore, spare: &Job) {
        let start = || {
            let (sender, jobs) = mpsc::channel::<Job>();
            let work = move || {
                sys::run_in_background();
                if with_reentry_guard(|| store.admit_sealer()) == Some(true) {
                    jobs.iter().for_each(|spare| _ = with_reentry_guard(|| sys::lock(&spare).empty(store)));
                }
            };
            Worker { jobs: sender, thread: sys::signals::spawn(work).ok() }
        };
        let _ = without_cancellation(|| sys::lock(&self.0).get_or_insert_with(start).jobs.send(spare.clone()));
        store.pass_on_warnings();
    }

    /// For a thread that has given it work and is ending. A process ends with its last thread, so that must not be ours.
    pub fn stop(&self) {
        // The lock is held, so that no second one starts meanwhile.
        let mut worker = sys::lock(&self.0);
        if let Some(Worker { jobs, thread: Some(thread) }) = worker.take() {
            drop(jobs);
            let _ = sys::signals::held_back(|| without_cancellation(|| thread.join()));
        }
    }
}
