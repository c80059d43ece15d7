//! The scan of one executable graph: what its nodes are to read, kept up with its updates and with what is freed.

use std::ops::Range;
use std::sync::Arc;

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::event_flag;
use zerocopy::IntoBytes;

use super::gpu::{self, Gpu, Item, NodeJob, Room};
use super::log::Entry;
use super::plan::{Planner, Reach};
use crate::knowledge::Stream;
use crate::knowledge::graphs::{Node, Site};
use crate::sys;

pub struct GraphScan {
    pub gpu: Arc<Gpu>,
    pub switch: u32,
    /// Two for each kernel.
    pub jobs: Arc<Room>,
    sites: Vec<Site>,
    /// What each kernel reached when it was captured, and which capture that was.
    captured: Vec<Option<(u64, Arc<Reach>)>>,
    pub plan: Option<Plan>,
    /// What the GPU has been given of the plan.
    stored: Option<(Work, Arc<Room>)>,
    /// The stream of its last replay, and an event behind that.
    last_replay: Option<(u32, usize)>,
}

pub struct Plan {
    nodes: Arc<Vec<Node>>,
    pub memory_version: u64,
    /// It has a buffer that is new in its first replay only.
    holds_once: bool,
    pub entries: Arc<[Entry]>,
    work: Work,
}

#[derive(Clone, PartialEq)]
struct Work {
    items: Vec<Item>,
    /// The items of each job.
    jobs: Vec<Range<usize>>,
}

impl Plan {
    pub fn slots(&self) -> usize {
        self.work.items.len()
    }
}

impl GraphScan {
    pub fn new(gpu: Arc<Gpu>, sites: Vec<Site>) -> Option<Self> {
        let jobs = Arc::new(gpu.take_room(2 * sites.len() * size_of::<NodeJob>())?);
        let switch = sys::lock(&gpu.switches).take(1)?.start;
        let captured = vec![None; sites.len()];
        Some(Self { gpu, switch, jobs, sites, captured, plan: None, stored: None, last_replay: None })
    }

    pub fn kernels(&self) -> usize {
        self.sites.len()
    }

    /// The address of a kernel's first job.
    pub fn jobs_of(&self, kernel: usize) -> u64 {
        self.jobs.address + (2 * kernel * size_of::<NodeJob>()) as u64
    }

    /// `find` gives what a captured launch reached, for as long as it is remembered.
    pub fn take_captures(&mut self, nodes: &[Node], find: impl Fn(u64) -> Option<Arc<Reach>>) {
        for (node, held) in nodes.iter().zip(&mut self.captured) {
            if node.capture != held.as_ref().map(|(id, _)| *id) {
                *held = node.capture.and_then(|id| Some((id, find(id)?)));
            }
        }
    }

    pub fn is_planned(&self, nodes: &Arc<Vec<Node>>, memory_version: u64) -> bool {
        self.plan
            .as_ref()
            .is_some_and(|it| Arc::ptr_eq(&it.nodes, nodes) && it.memory_version == memory_version && !it.holds_once)
    }

    /// `reach_now` is for the kernels that no capture made.
    pub fn plan(
        &mut self,
        nodes: &Arc<Vec<Node>>,
        mut planner: Planner<'_>,
        mut reach_now: impl FnMut(&Node) -> Option<Arc<Reach>>,
    ) {
        let (mut entries, mut jobs, mut offset, mut holds_once) = (Vec::new(), Vec::<Range<usize>>::new(), 0, false);
        for ((node, &site), captured) in nodes.iter().zip(&self.sites).zip(&self.captured) {
            let (start, shown) = (planner.items.len(), &node.record.node);
            offset += u64::from(shown.enabled);
            let is_scanned = shown.enabled && !shown.hidden && site != Site::Nowhere;
            let reach =
                is_scanned.then(|| captured.as_ref().map(|it| it.1.clone()).or_else(|| reach_now(node))).flatten();
            // A copy node, or a kernel on another branch, may have come between.
            if site != Site::Chained || shown.enabled && reach.is_none() {
                planner.known.clear();
            }
            let mut first_after = start;
            if let Some(reach) = reach {
                let buffers;
                (buffers, first_after) = planner.launch(&reach);
                holds_once |= buffers.iter().zip(&reach.targets).any(|(it, target)| it.buffer.new && !target.is_reborn);
                entries.push(Entry { offset, buffers });
            }
            match jobs.last_mut().filter(|_| site == Site::Chained) {
                Some(between) => {
                    between.end = first_after;
                    jobs.push(0..0);
                }
                None => jobs.push(start..first_after),
            }
            jobs.push(first_after..planner.items.len());
        }
        let memory_version = planner.memory.version;
        let (nodes, entries) = (nodes.clone(), entries.into());
        self.plan =
            Some(Plan { nodes, memory_version, holds_once, entries, work: Work { items: planner.items, jobs } });
    }

    /// Queues what must come before a replay, and returns where its items are.
    pub fn prepare(&mut self, stream: &Stream) -> Option<Arc<Room>> {
        // The driver puts a replay behind the one before, on whichever stream. What we queue must wait as well.
        if let Some((_, event)) = self.last_replay.filter(|&(last, _)| last != stream.number) {
            self.gpu.driver.call.wait_for_event(stream.handle.0, event, 0).ok()?;
        }
        let work = &self.plan.as_ref()?.work;
        if let Some((_, room)) = self.stored.as_ref().filter(|(stored, _)| stored == work) {
            return Some(room.clone());
        }
        self.stored = None;
        let mut items = work.items.clone();
        let room = Arc::new(self.gpu.take_room(size_of_val(&items[..]))?);
        let job = |own: &Range<usize>| NodeJob {
            items: room.address + (own.start * size_of::<Item>()) as u64,
            count: own.len() as u32,
            parts: gpu::deal(&mut items[own.clone()]),
        };
        let jobs = Vec::from_iter(work.jobs.iter().map(job));
        self.gpu.store(stream.handle.0, &room, items.as_bytes()).ok()?;
        self.gpu.store(stream.handle.0, &self.jobs, jobs.as_bytes()).ok()?;
        self.stored = Some((work.clone(), room.clone()));
        Some(room)
    }

    /// Queues what must come after a replay. A replay that no hook sees then reads nothing.
    pub fn finish(&mut self, stream: &Stream) {
        let (gpu, call) = (&self.gpu, &self.gpu.driver.call);
        let _ = gpu.switch(stream.handle.0, self.switch, None);
        let create =
            || gpu.driver.in_context(gpu.context, || ask(|event| call.create_event(event, event_flag::UNTIMED)))?;
        let event = self.last_replay.map(|(_, event)| event).or_else(create);
        let record = |event: &usize| gpu.driver.in_context(gpu.context, || call.record_event(*event, stream.handle.0));
        self.last_replay = event.inspect(|event| _ = record(event)).map(|event| (stream.number, event));
    }

    /// The graph is destroyed, and its context is not. Its last replay may still be running, so the switch is
    /// free only if that has finished.
    pub fn end(&self) {
        let (driver, event) = (self.gpu.driver, self.last_replay.map(|(_, event)| event));
        if event.is_none_or(|event| driver.beside_captures(|| driver.call.query_event(event)).is_ok()) {
            sys::lock(&self.gpu.switches).give_back(self.switch..self.switch + 1);
        }
        event.into_iter().for_each(|event| _ = driver.call.destroy_event(event));
    }
}
