//! What the formats that draw a timeline have in common.

use std::collections::BTreeMap;
use std::io;

use cudatrace_trace::event::{Event, Launch, Note};
use serde::Serialize;

use super::call_sites::CallSites;
use super::launches::{Exported, Operators};
use crate::model::Span;
use crate::output::Error;
use crate::pass::Pass;
use crate::timeline::{self, GpuCopy, Item, MemoryUse, Thinner};

/// Tensors come and go more often than launches do, so a counter has at most two values in this time.
const COUNTER_INTERVAL_NS: u64 = 1_000_000;

/// What in the program made a call.
#[derive(Debug, Serialize)]
pub(super) struct Origin<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_site: Option<&'a str>,
    #[serde(flatten)]
    pub operators: Option<Operators<'a>>,
}

impl<'a> Origin<'a> {
    fn of(event: Event<'a>, sites: &'a mut CallSites) -> Self {
        Self { call_site: sites.of(event), operators: Operators::of(event.op()) }
    }
}

/// A format that draws one process's timeline.
pub(super) trait TimelineWriter {
    fn launch(&mut self, launch: &Launch<'_>, origin: &Origin<'_>) -> io::Result<()>;
    fn note(&mut self, note: &Note, copy: Option<GpuCopy<'_>>, origin: &Origin<'_>) -> io::Result<()>;
    fn range(&mut self, span: &Span) -> io::Result<()>;
    fn counter(&mut self, name: &str, time_ns: u64, bytes: u64) -> io::Result<()>;

    fn write_process(
        &mut self,
        pass: Pass<'_>,
        index: usize,
        sites: &mut CallSites,
        done: &mut Exported,
    ) -> Result<(), Error> {
        sites.begin_process();
        let mut devices: BTreeMap<u32, Counters> = BTreeMap::new();
        timeline::read(pass, index, |item| {
            let written = match item {
                Item::Launch(launch) => {
                    done.count(launch);
                    self.launch(launch, &Origin::of(Event::Launch(launch), sites))
                }
                Item::Note(note, copy) => self.note(note, copy, &Origin::of(Event::Note(note), sites)),
                Item::Range(span) => self.range(span),
                Item::Memory(now) => {
                    let counters = devices.entry(now.device).or_insert_with(Counters::new);
                    counters.thinner.add(now).try_for_each(|kept| counters.write(self, kept))
                }
            };
            written.map_err(Error::Write)
        })?;
        for counters in devices.values_mut() {
            counters.thinner.finish().try_for_each(|kept| counters.write(self, kept))?;
        }
        Ok(())
    }
}

/// The memory counters of one device.
struct Counters {
    thinner: Thinner,
    written: [Option<u64>; 3],
}

impl Counters {
    fn new() -> Self {
        Self { thinner: Thinner::new(COUNTER_INTERVAL_NS), written: [None; 3] }
    }

    /// Writes those that have changed.
    fn write(&mut self, out: &mut (impl TimelineWriter + ?Sized), now: MemoryUse) -> io::Result<()> {
        let values = [
            ("CUDA allocations", Some(now.cuda_bytes)),
            ("tensors allocated", now.tensors.map(|tensors| tensors.allocated_bytes)),
            ("tensors reserved", now.tensors.map(|tensors| tensors.reserved_bytes)),
        ];
        for ((what, value), written) in std::iter::zip(values, &mut self.written) {
            if let Some(bytes) = value.filter(|&bytes| written.replace(bytes) != Some(bytes)) {
                out.counter(&format!("GPU {} {what}", now.device), now.time_ns, bytes)?;
            }
        }
        Ok(())
    }
}
