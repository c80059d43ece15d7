//! The recorder as an [`Output`].

use std::io;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use cudatrace_trace::event::{Process, Scan};
use cudatrace_trace::format::{Entry, GraphEntry, NodeEntry, flag};

use super::definitions::Definitions;
use super::file::SharedFile;
use super::lane::Lane;
use crate::output::interface::{Definition, Keeper, Lease, Output, Time};
use crate::output::timeline::Timeline;
use crate::sys;

pub struct Recorder {
    process: Process,
    pub(super) file: SharedFile,
    /// For the results that come after their calls.
    late: Mutex<Option<Lane>>,
    definitions: Mutex<Definitions>,
}

impl Recorder {
    pub fn create(folder: &Path, process: Process, timeline: &'static Timeline) -> io::Result<Self> {
        let (late, definitions) = Default::default();
        Ok(Self { file: SharedFile::create(folder, &process, timeline)?, process, late, definitions })
    }

    fn with_late_lane(&'static self, write: impl FnOnce(&mut Lane)) {
        let mut lane = sys::lock(&self.late);
        if lane.is_none() {
            *lane = Lane::new(&self.file, 0, flag::TIMES);
        }
        if let Some(lane) = lane.as_mut() {
            write(lane);
        }
    }
}

impl Output for Recorder {
    fn process(&self) -> &Process {
        &self.process
    }

    fn define(&self, definition: Definition<'_>) {
        self.file.define(&entry_of(definition));
    }

    fn lease(&'static self, definition: Definition<'_>) -> Lease {
        if self.process.modes.keep.is_none() {
            self.define(definition);
            return Lease::default();
        }
        sys::lock(&self.definitions).add(&self.file, &entry_of(definition))
    }

    fn ask_before_evicting(&self, keeper: &'static dyn Keeper) {
        self.file.store.with(|store| store.set_keeper(keeper));
    }

    fn gpu_times(&'static self, times: &mut dyn Iterator<Item = Time>) {
        self.with_late_lane(|lane| times.for_each(|time| lane.gpu_time(time)));
    }

    fn scans(&'static self, scans: Vec<Scan>) {
        let mut stored = Vec::new();
        self.with_late_lane(|lane| scans.iter().for_each(|scan| lane.scan(scan, &mut stored)));
    }

    /// The header holds the count until a loss tells of it, so that no kill or `longjmp` can hide it.
    fn count_interrupted(&self) {
        self.file.lost_count.fetch_add(1, Relaxed);
    }

    fn end(&'static self) {
        self.file.store.with(|store| store.mark_end());
    }

    fn end_interrupted(&self) {}

    fn close_inherited(&self) {
        self.file.descriptor.close();
    }
}

fn entry_of(definition: Definition<'_>) -> Entry {
    match definition {
        Definition::Kernel(id, kernel) => Entry::Kernel { id, facts: kernel.facts.clone() },
        Definition::Graph(id, nodes) => {
            let nodes = nodes.records().map(|record| NodeEntry::new(record.kernel, &record.node)).collect();
            Entry::Graph(GraphEntry { id, nodes })
        }
        Definition::Collectives(list) => Entry::Collectives(list.clone()),
        Definition::Stack(stack) => Entry::Stack(stack.clone()),
        Definition::Operator(operator) => Entry::Operator(operator.clone()),
        Definition::Note(note) => Entry::Note { note: note.clone() },
    }
}
