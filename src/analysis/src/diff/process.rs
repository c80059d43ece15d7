//! One process's launches, read into sequences with the noise left out.

use std::collections::BTreeSet;
use std::sync::Arc;

use cudatrace_trace::event::{Event, Launch, Process};
use cudatrace_trace::read::{Error, Trace};
use cudatrace_trace::settings::Timing;
use foldhash::{HashMap, HashSet};

use super::address::comparable_bits;
use super::catalog::{BuildId, Catalog, Config, Dimensions, NameId};
use super::data::Scans;
use super::digest::digest;
use super::environment::Environment;
use super::origin::OriginId;
use super::sequence::{PerSequence, Sequence};
use super::spool::Spool;
use super::stretch::Entry;
use super::time::{ProcessTimes, TimeSplit};
use super::verdict::Trouble;
use crate::model::{AddressSpace, KernelIdentities, KernelIdentity, Options, State, TraceGaps};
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
    /// Those of the processes that were scanned, and what their scans did not read.
    pub scanned_processes: usize,
    pub unread: BTreeSet<String>,
    pub is_running: bool,
    /// Its GPU times are samples, and are left out.
    pub is_sampled: bool,
    /// The first process's that had any.
    pub trouble: Option<Trouble>,
    /// Launches with an argument that only `--structs` compares; with one that not even that does;
    /// and with arguments whose values the trace lacks.
    pub with_opaques: u64,
    pub with_large_structs: u64,
    pub without_values: u64,
    identities: HashSet<KernelIdentity>,
    /// By name. It stops at the last name that this trace has.
    usage: Vec<Usage>,
    /// The GPU time of the launches of each origin.
    pub origins_ns: HashMap<OriginId, u64>,
    /// The launches that graph replays made.
    pub in_graphs: u64,
    pub environment: Environment,
    pub time: TimeSplit,
}

impl Totals {
    pub fn new(trace: &Trace) -> Self {
        Self {
            processes: 0,
            argv: Vec::new(),
            gaps: TraceGaps::new(trace),
            scanned_processes: 0,
            unread: BTreeSet::new(),
            is_running: false,
            is_sampled: false,
            trouble: None,
            with_opaques: 0,
            with_large_structs: 0,
            without_values: 0,
            identities: HashSet::default(),
            usage: Vec::new(),
            origins_ns: HashMap::default(),
            in_graphs: 0,
            environment: Environment::default(),
            time: TimeSplit::default(),
        }
    }

    pub fn usage(&self, name: NameId) -> Usage {
        self.usage.get(name as usize).copied().unwrap_or_default()
    }

    pub fn kernels(&self) -> usize {
        self.identities.len()
    }

    pub fn names(&self) -> usize {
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
    /// Its place in its trace.
    pub index: usize,
    pub scans: Option<Scans>,
}

impl ProcessLaunches {
    /// Adds the process at `index` to `totals`. `None` if it launched nothing.
    pub fn read(
        pass: Pass<'_>,
        index: usize,
        keeps_opaques: bool,
        catalog: &mut Catalog,
        totals: &mut Totals,
        spool: &mut Spool,
    ) -> Result<Option<Self>, Error> {
        catalog.origins.begin_process();
        let mut reader = Reader {
            catalog,
            totals,
            most_held_bytes: spool.room.whole_bytes.saturating_sub(spool.held_bytes).max(spool.room.bytes),
            spool,
            keeps_opaques,
            identities: KernelIdentities::default(),
            builds: Vec::new(),
            sequences: PerSequence::default(),
            held_bytes: 0,
            times: ProcessTimes::default(),
            scalars: Vec::new(),
            opaques: Vec::new(),
        };
        let options = Options { memory: true, ..Options::default() };
        let mut scans = (!pass.trace.sources[index].process.modes.scan.is_off()).then(Scans::default);
        let is_sampled = pass.trace.sources[index].process.modes.timing == Timing::Sampled;
        reader.totals.is_sampled |= is_sampled;
        let model = pass.try_read(index, options, |model, event, selected| {
            match event {
                // Two runs' samples are of different launches.
                Event::Launch(launch) if selected && is_sampled && launch.gpu.is_some() => {
                    reader.launch(&model.memory, &Launch { gpu: None, ..*launch });
                }
                Event::Launch(launch) if selected && !launch.captured => reader.launch(&model.memory, launch),
                Event::Note(note) if selected => reader.times.note(note),
                Event::Launch(_) | Event::Note(_) => {}
            }
            if let Some(scans) = scans.as_mut().filter(|_| selected) {
                scans.add(model, event);
            }
            reader.make_room()
        })?;
        // What a process has in memory at its end stays there, so that is allowed only until the room is used up.
        if reader.spool.held_bytes + reader.held_bytes > reader.spool.room.whole_bytes {
            reader.store()?;
        }
        reader.spool.held_bytes += reader.held_bytes;
        let Reader { totals, sequences, times, .. } = reader;
        totals.environment.add(&model);
        totals.gaps.add(&model.gaps);
        totals.is_running |= model.state() == State::Running;
        totals.trouble = totals.trouble.take().or_else(|| Trouble::of(&model));
        let sequences: Vec<Sequence> = sequences.into_vec().into_iter().map(|(_, sequence)| sequence).collect();
        if sequences.is_empty() {
            return Ok(None);
        }
        let process = pass.trace.sources[index].process.clone();
        times.add_to(&mut totals.time);
        totals.processes += 1;
        totals.scanned_processes += usize::from(scans.is_some());
        totals.unread.extend(scans.iter().flat_map(|scans| scans.coverage.unread(&model.gaps)));
        if totals.argv.is_empty() {
            totals.argv.clone_from(&process.argv);
        }
        Ok(Some(Self { process, sequences, is_cut: model.gaps.evicted.is_some(), index, scans }))
    }

    /// The same for processes whose sequences are the same, in whichever order they began.
    pub fn digest(&self) -> u64 {
        self.sequences.iter().fold(0, |sum, sequence| sum.wrapping_add(sequence.order_digest))
    }
}

struct Reader<'a> {
    catalog: &'a mut Catalog,
    totals: &'a mut Totals,
    spool: &'a mut Spool,
    keeps_opaques: bool,
    identities: KernelIdentities,
    /// By kernel index.
    builds: Vec<Option<BuildId>>,
    sequences: PerSequence<Sequence>,
    /// Of the launches that they have in memory.
    held_bytes: usize,
    most_held_bytes: usize,
    times: ProcessTimes,
    /// Of the launch being read.
    scalars: Vec<u64>,
    opaques: Vec<u8>,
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

        let origin = self.catalog.origins.add(launch);
        let args = launch.args.unwrap_or_default();
        let build = self.catalog.build(build);
        let scalars = if launch.args.is_some() { &build.scalars[..] } else { &[] };
        let values =
            scalars.iter().map(|it| comparable_bits(args.get(it.at..it.at + it.size).unwrap_or_default(), memory));
        self.scalars.clear();
        self.scalars.extend(values);
        self.opaques.clear();
        for opaque in build.opaques.iter().filter(|_| self.keeps_opaques) {
            opaque.copy(args, memory, &mut self.opaques);
        }
        let key = self.scalars.iter().fold(self.catalog.config_digest(config), |key, &bits| digest((key, bits)));
        let sequence = self.sequences.of(launch);
        let bytes_before = sequence.latest.bytes();
        sequence.stream = launch.stream;
        sequence.add_to_digests(key, config);
        sequence.latest.push(Entry { id: launch.id, config, key: key as u32 }, &self.scalars, origin, &self.opaques);
        self.held_bytes += sequence.latest.bytes() - bytes_before;

        let gpu_ns = launch.gpu.map_or(0, |span| span.duration_ns());
        if origin != 0 {
            let sum = self.totals.origins_ns.entry(origin).or_default();
            *sum = sum.saturating_add(gpu_ns);
        }
        let has_opaques = build.has_large_struct || !build.opaques.is_empty();
        if launch.args.is_some() {
            self.totals.with_opaques += u64::from(has_opaques);
            self.totals.with_large_structs += u64::from(build.has_large_struct);
        } else {
            self.totals.without_values +=
                u64::from(has_opaques || !build.scalars.is_empty() || build.kernel.facts.layout.is_none());
        }

        let usage = &mut self.totals.usage[name as usize];
        usage.launches += 1;
        usage.gpu_ns = usage.gpu_ns.saturating_add(gpu_ns);
        self.totals.in_graphs += u64::from(launch.graph.is_some());
        self.times.launch(launch);
    }

    #[inline]
    fn make_room(&mut self) -> Result<(), Error> {
        if self.held_bytes > self.most_held_bytes { self.store() } else { Ok(()) }
    }

    #[cold]
    fn store(&mut self) -> Result<(), Error> {
        (self.held_bytes, self.most_held_bytes) = (0, self.spool.room.bytes);
        self.sequences.values_mut().try_for_each(|sequence| sequence.store(self.spool))
    }

    #[cold]
    fn add_kernel(&mut self, launch: &Launch<'_>) -> BuildId {
        let (index, build) = (launch.kernel().index, self.catalog.add_kernel(launch.kernel()));
        self.builds.resize(self.builds.len().max(index + 1), None);
        self.builds[index] = Some(build);
        self.totals.identities.insert(self.identities.of(launch.kernel()));
        self.totals.usage.resize(self.catalog.names.len(), Usage::default());
        build
    }
}
