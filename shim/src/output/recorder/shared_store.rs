//! The store, as the program's threads and the sealing thread take turns at it.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cudatrace_trace::format::{BlockHeader, block};

use super::store::{FullChunk, Store};
use crate::sys::guard::without_cancellation;
use crate::sys::{self, descriptor};

thread_local! {
    static IS_SEALER: Cell<bool> = const { Cell::new(false) };
}

pub struct SharedStore {
    store: Mutex<Store>,
    has_warnings: AtomicBool,
}

impl SharedStore {
    pub fn new(store: Store) -> Self {
        Self { store: Mutex::new(store), has_warnings: AtomicBool::new(false) }
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut Store) -> R) -> R {
        without_cancellation(|| {
            let mut store = sys::lock(&self.store);
            store.is_sealers_turn = IS_SEALER.get();
            let result = work(&mut store);
            if !store.is_sealers_turn {
                store.warnings.drain(..).for_each(|warning| tracing::warn!("{warning}"));
            }
            self.has_warnings.store(!store.warnings.is_empty(), Relaxed);
            result
        })
    }

    /// Gives those that the sealing thread has left.
    pub fn pass_on_warnings(&self) {
        if self.has_warnings.load(Relaxed) {
            self.with(|_| ());
        }
    }

    /// The chunk is hashed before the lock is taken.
    pub fn seal(&self, chunk: FullChunk, records: &[u8]) {
        let header = BlockHeader { kind: block::SEALED, ..chunk.header }.covering(records);
        self.with(|store| store.add_sealed(FullChunk { header, ..chunk }, records));
    }

    /// Makes the caller the sealing thread, if it can be. That works while the program runs, which could give our
    /// descriptor's number to a file of its own just after we had checked it. So it leaves the program's descriptors.
    pub fn admit_sealer(&self) -> bool {
        IS_SEALER.set(true);
        let own = self.with(|store| store.descriptor.twin());
        let is_open = descriptor::leave_the_programs_table() && own.check().is_ok();
        self.with(|store| store.sealers_descriptor = Some(own));
        is_open
    }
}
