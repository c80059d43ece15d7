//! One process's launches, read into lanes with the noise left out.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use cudatrace_trace::event::{Body, Event, Launch, LaunchId, LossKind, Note, Process};
use cudatrace_trace::read::{Error, Selection, Source};

use super::catalog::{BuildId, Catalog, Dimensions, Form, FormId, NameId};
use super::environment::Environment;
use super::lanes::Lanes;
use super::time::{Split, Timeline};
use super::{OnProgress, PROGRESS_EVERY, digest};

/// Stands for any address that was passed as an integer.
pub const ADDRESS: u64 = USER_MAPPINGS.start;
/// Where Linux puts heaps, maps and stacks, and so the driver its handles and most device memory.
const USER_MAPPINGS: Range<u64> = 0x5500_0000_0000..0x8000_0000_0000;

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub id: LaunchId,
    pub form: FormId,
    /// A hash of its name, dimensions and scalars. Good for aligning, too short to prove equality.
    pub key: u32,
    /// Where its scalars start in its lane's.
    scalars: usize,
}

#[derive(Debug, Default)]
pub struct Lane {
    pub stream: u32,
    pub steps: Vec<Step>,
    scalars: Vec<u64>,
    /// Of its launches in order, and of the same in any order.
    pub sequence_digest: u64,
    pub content_digest: u64,
}

impl Lane {
    pub fn scalars(&self, at: usize) -> &[u64] {
        let end = self.steps.get(at + 1).map_or(self.scalars.len(), |next| next.scalars);
        &self.scalars[self.steps[at].scalars..end]
    }
}

/// How often one kernel was launched, and how long it ran.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub launches: u64,
    pub gpu_ns: u64,
}

/// What all the processes of one trace add up to.
#[derive(Debug, Default)]
pub struct Totals {
    /// By name. It stops at the last name that this trace has.
    usage: Vec<Usage>,
    pub environment: Environment,
    pub time: Split,
}

impl Totals {
    pub fn usage(&self, name: NameId) -> Usage {
        self.usage.get(name as usize).copied().unwrap_or_default()
    }

    pub fn kernels(&self) -> usize {
        self.usage.iter().filter(|usage| usage.launches > 0).count()
    }

    pub fn launches(&self) -> u64 {
        self.usage.iter().map(|usage| usage.launches).sum()
    }
}

#[derive(Debug)]
pub struct Sequence {
    pub process: Arc<Process>,
    /// In order of first use.
    pub lanes: Vec<Lane>,
    /// `--keep` dropped its start.
    pub is_cut: bool,
}

impl Sequence {
    pub fn read(
        source: &Source,
        selection: &Selection,
        catalog: &mut Catalog,
        totals: &mut Totals,
        progress: OnProgress<'_>,
    ) -> Result<Self, Error> {
        let mut events = source.events(selection)?;
        let mut reader = Reader {
            catalog,
            totals,
            builds: Vec::new(),
            lanes: Lanes::default(),
            allocations: BTreeMap::new(),
            timeline: Timeline::default(),
        };
        let mut seen = 0u64;
        // Allocations from outside the selection still tell addresses from numbers.
        while events.advance_any() {
            let is_selected = events.is_selected();
            events.with(|event| match event {
                Event::Launch(launch) if is_selected && !launch.captured => reader.launch(launch),
                Event::Launch(_) => {}
                Event::Note(note) => reader.note(note, is_selected),
            });
            seen += 1;
            if seen.is_multiple_of(PROGRESS_EVERY) {
                progress(events.progress());
            }
        }
        let lanes: Vec<Lane> = reader.lanes.into_vec().into_iter().map(|(_, lane)| lane).collect();
        if !lanes.is_empty() {
            reader.timeline.add_to(&mut reader.totals.time);
        }
        Ok(Self {
            process: source.process.clone(),
            lanes,
            is_cut: source.losses().iter().any(|loss| loss.kind == LossKind::Evicted),
        })
    }

    /// The same for processes whose lanes are the same, in whichever order they began.
    pub fn digest(&self) -> u64 {
        self.lanes.iter().fold(0, |sum, lane| sum.wrapping_add(lane.sequence_digest))
    }
}

struct Reader<'a> {
    catalog: &'a mut Catalog,
    totals: &'a mut Totals,
    /// By kernel index.
    builds: Vec<Option<BuildId>>,
    lanes: Lanes<Lane>,
    /// The end of each allocation outside `USER_MAPPINGS`, by its start.
    allocations: BTreeMap<u64, u64>,
    timeline: Timeline,
}

impl Reader<'_> {
    #[inline]
    fn launch(&mut self, launch: &Launch<'_>) {
        let build = match self.builds.get(launch.kernel().index) {
            Some(&Some(build)) => build,
            _ => self.add_kernel(launch),
        };
        let name = self.catalog.build(build).name;
        let form = self.catalog.add_form(Form {
            build,
            name,
            dimensions: Dimensions::of(launch),
            status: launch.status,
            has_values: launch.args.is_some(),
        });

        let lane = self.lanes.of(launch);
        let (scalars, mut key) = (lane.scalars.len(), self.catalog.form_digest(form));
        if let Some(args) = launch.args {
            for scalar in &self.catalog.build(build).scalars {
                let bytes = args.get(scalar.at..scalar.at + scalar.size).unwrap_or_default();
                let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                let bits = if is_address(bits, &self.allocations) { ADDRESS } else { bits };
                lane.scalars.push(bits);
                key = digest((key, bits));
            }
        }
        lane.stream = launch.stream;
        lane.steps.push(Step { id: launch.id, form, key: key as u32, scalars });
        lane.sequence_digest = digest((lane.sequence_digest, key));
        lane.content_digest = lane.content_digest.wrapping_add(digest((key, form)));

        let usage = &mut self.totals.usage[name as usize];
        usage.launches += 1;
        usage.gpu_ns = usage.gpu_ns.saturating_add(launch.gpu.map_or(0, |span| span.duration_ns()));
        self.timeline.launch(launch);
    }

    #[cold]
    fn add_kernel(&mut self, launch: &Launch<'_>) -> BuildId {
        let (index, build) = (launch.kernel().index, self.catalog.add_kernel(launch.kernel()));
        self.builds.resize(self.builds.len().max(index + 1), None);
        self.builds[index] = Some(build);
        self.totals.usage.resize(self.catalog.names.len(), Usage::default());
        build
    }

    fn note(&mut self, note: &Note, is_selected: bool) {
        if let Body::Alloc(alloc) = &note.body
            && !USER_MAPPINGS.contains(&alloc.address)
            && alloc.address != 0
        {
            let end = self.allocations.entry(alloc.address).or_default();
            *end = alloc.address.saturating_add(alloc.bytes).max(*end);
        }
        if is_selected {
            self.totals.environment.note(note);
            self.timeline.note(note);
        }
    }
}

#[inline]
fn is_address(bits: u64, allocations: &BTreeMap<u64, u64>) -> bool {
    let is_allocated = || allocations.range(..=bits).next_back().is_some_and(|(_, &end)| bits < end);
    bits > u64::from(u32::MAX) && (USER_MAPPINGS.contains(&bits) || is_allocated())
}
