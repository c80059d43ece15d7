//! What all of a process's lanes share.

use std::io;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use cudatrace_trace::event::Process;
use cudatrace_trace::format::Entry;

use super::live_set::LiveSet;
use super::sealer::Sealer;
use super::shared_store::SharedStore;
use super::store::Store;
use crate::output::interface::Api;
use crate::output::timeline::Timeline;
use crate::sys::descriptor::Descriptor;

pub struct SharedFile {
    pub timeline: &'static Timeline,
    pub store: SharedStore,
    pub sealer: Sealer,
    /// These two are the store's, for when its lock cannot be taken.
    pub descriptor: &'static Descriptor,
    pub lost_count: &'static AtomicU64,
    /// Only under `--keep`.
    pub live_set: Option<Mutex<LiveSet>>,
    is_named: [AtomicBool; Api::LIMIT],
}

impl SharedFile {
    pub fn create(folder: &Path, process: &Process, timeline: &'static Timeline) -> io::Result<Self> {
        let store = Store::create(folder, process, timeline)?;
        Ok(Self {
            timeline,
            descriptor: store.descriptor,
            lost_count: store.lost_count(),
            store: SharedStore::new(store),
            sealer: Sealer::default(),
            live_set: process.modes.keep.map(|keep| Mutex::new(LiveSet::new(keep))),
            is_named: [const { AtomicBool::new(false) }; Api::LIMIT],
        })
    }

    pub fn define(&self, entry: &Entry) {
        let block = entry.to_block();
        self.store.with(|store| store.define(&block));
    }

    /// Puts a call's name in the dictionary at its first use, and returns its number.
    pub fn name(&self, api: Api) -> u16 {
        let is_named = &self.is_named[usize::from(api.number)];
        if !is_named.load(Acquire) {
            self.define(&Entry::Apis { first: api.number, names: vec![api.name.to_owned()] });
            is_named.store(true, Release);
        }
        api.number
    }
}
