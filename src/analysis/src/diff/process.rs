//! One process's launches, read into sequences with the noise left out.

use std::sync::Arc;

use cudatrace_trace::event::{Event, Launch, Process};
use cudatrace_trace::read::{Error, Trace};

use super::catalog::{BuildId, Catalog, Config, Dimensions, NameId};
use super::environment::Environment;
use super::sequence::{ADDRESS, PerSequence, Sequence, USER_MAPPINGS};
use super::time::{ProcessTimes, TimeSplit};
use crate::model::{AddressSpace, Options, State, TraceGaps};
use crate::pass::Pass;

/// How often one kernel was launched, and how long it ran.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub launches: u64,
    pub gpu_ns: u64,
}

/// What all the processes of one trace add up to.
#[derive(Debug)]
pub struct Totals {
    /// Those that launched anything, and the command of the first.
    pub processes: usize,
    pub argv: Vec<String>,
    pub gaps: TraceGaps,
    pub is_running: bool,
    /// By name. It stops at the last name that this trace has.
    usage: Vec<Usage>,
    pub environment: Environment,
    pub time: TimeSplit,
}

impl Totals {
    pub fn new(trace: &Trace) -> Self {
        Self {
            processes: 0,
            argv: Vec::new(),
            gaps: TraceGaps::new(trace),
            is_running: false,
            usage: Vec::new(),
            environment: Environment::default(),
            time: TimeSplit::default(),
        }
    }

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
pub struct ProcessLaunches {
    pub process: Arc<Process>,
    /// In order of first use.
    pub sequences: Vec<Sequence>,
    /// `--keep` dropped its start.
    pub is_cut: bool,
}

impl ProcessLaunches {
    /// Adds the process at `index` to `totals`. `None` if it launched nothing.
    pub fn read(
        pass: Pass<'_>,
        index: usize,
        catalog: &mut Catalog,
        totals: &mut Totals,
    ) -> Result<Option<Self>, Error> {
        let mut reader = Reader {
            catalog,
            totals,
            builds: Vec::new(),
            sequences: PerSequence::default(),
            times: ProcessTimes::default(),
        };
        let options = Options { memory: true, ..Options::default() };
        let model = pass.read(index, options, |model, event, selected| match event {
            Event::Launch(launch) if selected && !launch.captured => reader.launch(&model.memory, launch),
            Event::Note(note) if selected => reader.times.note(note),
            Event::Launch(_) | Event::Note(_) => {}
        })?;
        let Reader { totals, sequences, times, .. } = reader;
        totals.environment.add(&model);
        totals.gaps.add(&model.gaps);
        totals.is_running |= model.state() == State::Running;
        let sequences: Vec<Sequence> = sequences.into_vec().into_iter().map(|(_, sequence)| sequence).collect();
        if sequences.is_empty() {
            return Ok(None);
        }
        let process = pass.trace.sources[index].process.clone();
        times.add_to(&mut totals.time);
        totals.processes += 1;
        if totals.argv.is_empty() {
            totals.argv.clone_from(&process.argv);
        }
        Ok(Some(Self { process, sequences, is_cut: model.gaps.evicted.is_some() }))
    }

    /// The same for processes whose sequences are the same, in whichever order they began.
    pub fn digest(&self) -> u64 {
        self.sequences.iter().fold(0, |sum, sequence| sum.wrapping_add(sequence.order_digest))
    }
}

struct Reader<'a> {
    catalog: &'a mut Catalog,
    totals: &'a mut Totals,
    /// By kernel index.
    builds: Vec<Option<BuildId>>,
    sequences: PerSequence<Sequence>,
    times: ProcessTimes,
}

impl Reader<'_> {
    #[inline]
    fn launch(&mut self, memory: &AddressSpace, launch: &Launch<'_>) {
        let build = match self.builds.get(launch.kernel().index) {
            Some(&Some(build)) => build,
            _ => self.add_kernel(launch),
        };
        let name = self.catalog.build(build).name;
        let config = self.catalog.add_config(Config {
            build,
            name,
            dimensions: Dimensions::of(launch),
            status: launch.status,
            has_values: launch.args.is_some(),
        });

        let args = launch.args.unwrap_or_default();
        let scalars = if launch.args.is_some() { &self.catalog.build(build).scalars[..] } else { &[] };
        let values = scalars.iter().map(|scalar| {
            let bytes = args.get(scalar.at..scalar.at + scalar.size).unwrap_or_default();
            let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            if is_address(bits, memory) { ADDRESS } else { bits }
        });
        self.sequences.of(launch).push(launch, config, self.catalog.config_digest(config), values);

        let usage = &mut self.totals.usage[name as usize];
        usage.launches += 1;
        usage.gpu_ns = usage.gpu_ns.saturating_add(launch.gpu.map_or(0, |span| span.duration_ns()));
        self.times.launch(launch);
    }

    #[cold]
    fn add_kernel(&mut self, launch: &Launch<'_>) -> BuildId {
        let (index, build) = (launch.kernel().index, self.catalog.add_kernel(launch.kernel()));
        self.builds.resize(self.builds.len().max(index + 1), None);
        self.builds[index] = Some(build);
        self.totals.usage.resize(self.catalog.names.len(), Usage::default());
        build
    }
}

#[inline]
fn is_address(bits: u64, memory: &AddressSpace) -> bool {
    bits > u64::from(u32::MAX) && (USER_MAPPINGS.contains(&bits) || memory.number_at(bits).is_some())
}
