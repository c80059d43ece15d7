//! The executable graphs that are scanned, from their instantiation through their updates and replays.

use std::sync::{Arc, Mutex};

use cudatrace_trace::event::LaunchId;

use super::graph::GraphScan;
use super::log::{Batch, Progress};
use super::operators::OperatorTraits;
use super::plan::{Known, Planner, Rules};
use super::state::State;
use super::station::Station;
use crate::knowledge::graphs::Node;
use crate::knowledge::{Context, Stream};
use crate::modes::mode::Splice;
use crate::sys::{self, Map};

pub struct GraphScans {
    station: &'static Station,
    state: &'static Mutex<State>,
    rules: Rules,
    /// By the trace's number.
    graphs: Mutex<Map<u32, Arc<Mutex<GraphScan>>>>,
}

pub struct Replay {
    scan: Arc<Mutex<GraphScan>>,
    batch: Arc<Batch>,
}

impl GraphScans {
    pub fn new(station: &'static Station, state: &'static Mutex<State>, rules: Rules) -> Self {
        Self { station, state, rules, graphs: Mutex::default() }
    }

    pub fn before_instantiation(&'static self, graph: usize, context: Context, is_for_device: bool) -> Option<Splice> {
        let gpu = self.station.gpu(context)?;
        let splice = || {
            if is_for_device {
                return Err("it can be launched from the device");
            }
            let outline = gpu.outline(graph)?;
            let scan = GraphScan::new(gpu.clone(), outline.sites.clone()).ok_or("the scan's GPU memory is full")?;
            let nodes = gpu.splice(&outline, scan.jobs.address, scan.switch);
            let nodes = nodes.ok_or("the driver would not take the scan's nodes").inspect_err(|_| scan.end())?;
            Ok(Splice { nodes: Some(nodes), instantiated: Some(Box::new(|made| self.after_instantiation(scan, made))) })
        };
        splice().inspect_err(|why| self.station.lose(format!("a graph was not scanned, since {why}"))).ok()
    }

    fn after_instantiation(&self, mut scan: GraphScan, made: Option<(u32, &[Node])>) {
        let Some((id, nodes)) = made.filter(|(_, nodes)| nodes.len() == scan.kernels()) else { return scan.end() };
        let state = sys::lock(self.state);
        scan.take_captures(nodes, |id| state.captures.get(&id).cloned());
        drop(state);
        sys::lock(&self.graphs).insert(id, Arc::new(Mutex::new(scan)));
    }

    pub fn before_update(&self, id: u32, first: usize, graph: usize) -> Option<Splice> {
        let scan = self.get(id)?;
        let scan = sys::lock(&scan);
        let outline = scan.gpu.outline(graph).ok().filter(|it| first + it.sites.len() <= scan.kernels())?;
        Some(Splice { nodes: scan.gpu.splice(&outline, scan.jobs_of(first), scan.switch), instantiated: None })
    }

    pub fn forget(&self, id: u32) {
        let scan = sys::lock(&self.graphs).remove(&id);
        scan.inspect(|scan| sys::lock(scan).end());
    }

    pub fn forget_context(&self, context: Context) {
        sys::lock(&self.graphs).retain(|_, scan| sys::lock(scan).gpu.context != context);
    }

    fn get(&self, id: u32) -> Option<Arc<Mutex<GraphScan>>> {
        sys::lock(&self.graphs).get(&id).cloned()
    }

    pub fn before_replay(&self, id: LaunchId, nodes: &Arc<Vec<Node>>, stream: &Stream) -> Option<Replay> {
        let shared = self.get(nodes.first()?.graph)?;
        let mut scan = sys::lock(&shared);
        let gpu = self.station.gpu(stream.context).filter(|gpu| Arc::ptr_eq(gpu, &scan.gpu))?;
        // Memory may be freed while the replay waits for room. Once its batch is in the log, a free waits for it.
        let batch = loop {
            let slots = self.plan(&mut scan, nodes, stream)?;
            let room = scan.prepare(stream).or_else(|| {
                self.station.lose("some replays were not scanned, since the scan's GPU memory is full");
                None
            })?;
            let slots = self.station.take_slots(&gpu, slots)?;
            let (state, plan) = (sys::lock(self.state), scan.plan.as_ref()?);
            if plan.memory_version != state.memory.version {
                sys::lock(&gpu.slots).give_back(slots);
                continue;
            }
            let (gpu, entries, _rooms) = (gpu.clone(), plan.entries.clone(), Some([room, scan.jobs.clone()]));
            let progress = Progress::default();
            let batch = Arc::new(Batch { gpu, slots, id, copy: None, entries, results: None, _rooms, progress });
            self.station.log.add(stream.number, batch.clone());
            break batch;
        };
        let switched = gpu.switch(stream.handle.0, scan.switch, Some(batch.slots.start));
        self.station.check(switched);
        drop(scan);
        switched.inspect_err(|_| batch.close(0, false)).ok().map(|()| Replay { scan: shared, batch })
    }

    /// Returns how many slots a replay needs.
    fn plan(&self, scan: &mut GraphScan, nodes: &Arc<Vec<Node>>, stream: &Stream) -> Option<usize> {
        let State { memory, signatures, captures, .. } = &mut *sys::lock(self.state);
        if !scan.is_planned(nodes, memory.version) {
            scan.take_captures(nodes, |id| captures.get(&id).cloned());
            let (rules, known, device) = (self.rules, &mut Known::default(), stream.device?);
            let planner = Planner { rules, memory, known, device, stream: None, results: None, items: Vec::new() };
            scan.plan(nodes, planner, |node| {
                let packed = node.record.node.args.as_deref()?;
                Some(Arc::new(signatures.reach(&node.kernel, packed, OperatorTraits::default(), memory)))
            });
        }
        Some(scan.plan.as_ref()?.slots())
    }

    pub fn after_replay(&self, Replay { scan, batch }: Replay, stream: &Stream, succeeded: bool) {
        sys::lock(&scan).finish(stream);
        batch.close(if succeeded { batch.slots.len() } else { 0 }, succeeded);
    }
}
