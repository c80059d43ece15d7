//! The recorder.
//!
//! Each thread writes records into its lane: one chunk of the file that stays mapped, so its pages
//! are warm and a killed process leaves them behind. A full lane is copied to the end of the file
//! (under `--keep`, over the oldest copy) with one write, and starts again.

mod lane;
mod region;
mod standing;
mod store;

use std::io;
use std::path::Path;
use std::sync::Mutex;

use cudatrace_trace::event::{GpuSpan, LaunchId, Process};
use cudatrace_trace::format::{Entry, flag};

pub use lane::Lane;

use crate::hook::HOOKS;
use crate::session::Session;
use crate::sys;
use standing::Standing;
use store::Store;

pub struct Recorder {
    pub process: Process,
    store: Mutex<Store>,
    /// Only under `--keep`.
    standing: Option<Mutex<Standing>>,
    times: Mutex<Option<Lane>>,
}

impl Recorder {
    pub fn create(folder: &Path, process: Process) -> io::Result<Self> {
        let mut store = Store::create(folder, &process)?;
        store.define(
            &Entry::Apis { first: 1, names: HOOKS.iter().map(|hook| hook.name.to_owned()).collect() }.to_block(),
        );
        let standing = process.modes.keep.map(|keep| Mutex::new(Standing::new(keep)));
        Ok(Self { process, store: Mutex::new(store), standing, times: Mutex::default() })
    }

    fn with_store<R>(&self, work: impl FnOnce(&mut Store) -> R) -> R {
        sys::uncancelled(|| work(&mut sys::lock(&self.store)))
    }

    pub fn define(&self, entry: &Entry) {
        let block = entry.to_block();
        self.with_store(|store| store.define(&block));
    }

    /// Counts launches that had no lane to go to.
    pub fn lose(&self, launches: u64) {
        self.with_store(|store| store.count_lost(launches));
    }

    pub fn gpu_times(&'static self, session: &'static Session, times: &[(LaunchId, GpuSpan)]) {
        let mut lane = sys::lock(&self.times);
        if lane.is_none() {
            *lane = Lane::new(session, self, 0, flag::TIMES);
        }
        if let Some(lane) = lane.as_mut() {
            times.iter().for_each(|&(id, span)| lane.gpu_time(id, span));
        }
    }

    pub fn end(&self, time_ns: u64) {
        self.with_store(|store| store.mark_end(time_ns));
    }

    pub fn close_inherited(&self) {
        if let Ok(mut store) = self.store.try_lock() {
            store.close();
        }
    }
}
