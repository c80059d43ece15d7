//! Reads the buffers that each launch reaches, before it and after it, under `CUDATRACE_SCAN`.
//!
//! Our kernels go on the launch's own stream, and leave their results in pinned memory. No lock that another
//! launch needs is held while one is launched, since a launch blocks when the GPU's queue is full.

mod free_list;
mod gpu;
mod graph;
mod graphs;
mod log;
mod memory;
mod operators;
mod plan;
mod signature;
mod state;
mod station;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cudatrace_image::abi::ask;
use cudatrace_image::abi::cuda::{MemLocation, location};
use cudatrace_trace::event::{self, Direction, Free, LaunchId, MAX_BUFFERS, Memory, Transfer};
use cudatrace_trace::settings::ScanMode;
use smallvec::SmallVec;

use super::mode::{
    Event, GraphUse, MemoryChange, Mode, PreparedLaunch, Services, Splice, Submission, Tensor, WarmHooks, Work,
};
use crate::knowledge::Stream;
use crate::knowledge::request::Arguments;
use crate::sys::{self, leak};
use gpu::Item;
use graphs::GraphScans;
use log::{Batch, Entry, Progress};
use memory::{History, Region};
use operators::OperatorTraits;
use plan::{Planned, Planner, Rules};
use state::State;
use station::Station;

const DEFAULT_LIMIT: u64 = 4 << 30;
/// Timing numbers copies from 1, for as long as it has CUPTI. Those that it leaves are numbered from here.
const FIRST_COPY: u64 = 1 << 40;
/// How long a free waits for the scans that read its memory. The GPU may be waiting for this thread.
const PATIENCE: Duration = Duration::from_secs(2);

const DRAIN_INTERVAL: u64 = 64;

pub struct Scanner {
    station: &'static Station,
    state: &'static Mutex<State>,
    rules: Rules,
    /// Launches that `--kernel` hides reach no mode, and may write to anything.
    has_filter: bool,
    /// Under `--keep`, how many calls have been scanned.
    calls: Option<AtomicU64>,
    next_copy: AtomicU64,
    graphs: GraphScans,
}

pub enum Pending {
    Call(PendingScan),
    Replay(graphs::Replay),
}

/// A launch or a copy whose readings from `queued` on are to follow it.
pub struct PendingScan {
    batch: Arc<Batch>,
    items: Vec<Item>,
    queued: usize,
    stream: usize,
}

impl Mode for Scanner {
    type PerThread = ();
    type Pending = Pending;
    const SEES_CAPTURES: bool = true;

    fn new(settings: &event::Modes, services: Services) -> Option<Self> {
        let is_full = (!settings.scan.is_off()).then_some(settings.scan == ScanMode::Full)?;
        let rules = Rules { limit: settings.scan_limit.unwrap_or(DEFAULT_LIMIT), is_full };
        let (station, state) = (leak(Station::new(services)), leak(Mutex::default()));
        let (has_filter, graphs) = (settings.kernel.is_some(), GraphScans::new(station, state, rules));
        let calls = settings.keep.map(|_| AtomicU64::new(0));
        Some(Self { station, state, rules, has_filter, calls, next_copy: AtomicU64::new(FIRST_COPY), graphs })
    }

    fn allows_warm_path(&'static self, _: &PreparedLaunch, _: &mut WarmHooks) -> bool {
        false
    }

    fn before(&self, submission: &Submission<'_>) -> Option<Pending> {
        let (id, stream) = (*submission.ids.start(), submission.stream);
        let pending = match submission.work {
            Work::Kernel { launch, arguments, op } => {
                self.before_launch(id, launch, arguments, OperatorTraits::of(op)).map(Pending::Call)
            }
            Work::Graph(nodes) => self.graphs.before_replay(id, nodes, stream).map(Pending::Replay),
        };
        if !matches!(pending, Some(Pending::Call(_))) {
            sys::lock(self.state).known.clear();
        }
        pending
    }

    fn after(&self, submission: &Submission<'_>, pending: Pending, succeeded: bool) {
        match pending {
            Pending::Call(pending) => self.finish(pending, succeeded),
            Pending::Replay(replay) => self.graphs.after_replay(replay, submission.stream, succeeded),
        }
        // Results that came in one burst would push their own launches out of a small recording.
        if self.calls.as_ref().is_some_and(|calls| calls.fetch_add(1, Relaxed).is_multiple_of(DRAIN_INTERVAL)) {
            self.station.drain();
        }
    }

    fn change_memory(&self, change: MemoryChange<'_>) {
        let cuda = self.station.services.cuda;
        match change {
            MemoryChange::Allocated(alloc) => {
                sys::lock(self.state).memory.add(Region::new(alloc, alloc.bytes, History::default()));
                // No kernel is likely to be running yet, even one that the filter hides.
                self.station.gpu(cuda.driver.current_context());
            }
            MemoryChange::Made(Tensor { alloc, bytes, op, .. }) => {
                let history = History::of_tensor(op, bytes.is_some(), cuda.streams.is_any_capturing());
                sys::lock(self.state).memory.add(Region::of_tensor(alloc, bytes, op, history));
            }
            MemoryChange::Freeing(free) => self.before_free(free),
        }
    }

    fn splice(&'static self, graph: usize, purpose: GraphUse) -> Option<Splice> {
        match purpose {
            GraphUse::Instantiation { is_for_device } => self.graphs.before_instantiation(
                graph,
                self.station.services.cuda.driver.current_context(),
                is_for_device,
            ),
            GraphUse::Update { id, first_kernel } => self.graphs.before_update(id, first_kernel, graph),
        }
    }

    fn notify(&'static self, event: Event) {
        match event {
            Event::GraphDestroyed(id) => self.graphs.forget(id),
            Event::Waited => self.station.drain(),
            Event::ContextEnding(context) => {
                self.graphs.forget_context(context);
                self.station.forget(context);
                let state = &mut *sys::lock(self.state);
                state.known.clear();
                let ended = self.station.services.cuda.devices.if_in_use(context);
                ended.inspect(|device| state.memory.remove_context(device.context));
            }
            _ => {}
        }
    }
}

impl Scanner {
    fn before_launch(
        &self,
        id: LaunchId,
        launch: &PreparedLaunch,
        arguments: Arguments<'_>,
        op: OperatorTraits,
    ) -> Option<PendingScan> {
        let layout = launch.kernel.kernel.facts.layout.as_ref()?;
        let mut packed = SmallVec::<[u8; 256]>::from_elem(0, layout.packed_len());
        // SAFETY: the layout is that of the launch's own kernel.
        unsafe { arguments.pack_what_is_given(&layout.params, &mut packed) }.then_some(())?;
        if launch.record.captured {
            let state = &mut *sys::lock(self.state);
            let reach = state.signatures.reach(&launch.kernel, &packed, op, &state.memory);
            state.add_capture(id, reach);
            return None;
        }
        let mut has_overflowed = false;
        let pending = self.begin(&launch.stream, id, None, |signatures, planner| {
            let reach = signatures.reach(&launch.kernel, &packed, op, planner.memory);
            has_overflowed = std::mem::take(&mut signatures.has_overflowed);
            Some(planner.launch(&reach))
        });
        if has_overflowed {
            self.station.lose(format!("only the first {MAX_BUFFERS} buffers of some launches were scanned"));
        }
        pending
    }

    /// Queues the readings that come before a call. `plan` gives its buffers, and how many readings those are.
    fn begin(
        &self,
        stream: &Stream,
        id: LaunchId,
        copy: Option<u64>,
        plan: impl FnOnce(&mut state::Signatures, &mut Planner<'_>) -> Option<(Vec<Planned>, usize)>,
    ) -> Option<PendingScan> {
        let (gpu, device) = (self.station.gpu(stream.context)?, stream.device?);
        // The program's call is about to fail for disturbing a capture, and it must be the one that does.
        if self.station.services.cuda.streams.is_any_capturing() {
            ask(|status| gpu.driver.call.is_capturing(stream.handle.0, status))?;
        }
        let room = self.station.take_slots(&gpu, 2 * MAX_BUFFERS)?;
        let mut state = sys::lock(self.state);
        let State { memory, known, signatures, .. } = &mut *state;
        if self.has_filter {
            known.clear();
        }
        let (rules, results) = (self.rules, Some(Arc::default()));
        let mut planner =
            Planner { rules, memory, known, device, stream: Some(stream.number), results, items: Vec::new() };
        let planned = plan(signatures, &mut planner);
        let Planner { results, items, .. } = planner;
        let slots = room.start..room.start + items.len() as u32;
        sys::lock(&gpu.slots).give_back(slots.end..room.end);
        let (buffers, count) = planned?;
        let (entries, progress) = (Arc::from([Entry { offset: 0, buffers }]), Progress::default());
        let batch = Arc::new(Batch { gpu, slots, id, copy, entries, results, _rooms: None, progress });
        self.station.log.add(stream.number, batch.clone());
        drop(state);

        let (queued, launched) = batch.gpu.scan(stream.handle.0, batch.slots.start, &items[..count]);
        self.station.check(launched);
        launched.inspect_err(|_| batch.close(queued, true)).ok()?;
        Some(PendingScan { batch, items, queued, stream: stream.handle.0 })
    }

    pub fn finish(&self, PendingScan { batch, items, queued, stream }: PendingScan, succeeded: bool) {
        let rest = if succeeded { &items[queued..] } else { &[] };
        let (more, launched) = batch.gpu.scan(stream, batch.slots.start, rest);
        self.station.check(launched);
        batch.close(queued + more, succeeded);
        if queued + more < items.len() {
            sys::lock(self.state).known.clear();
        }
    }

    /// Scans what a copy takes to the host before it, and what it writes on the GPU after it.
    pub fn before_copy(&self, stream: &Stream, copy: &mut Transfer) -> Option<PendingScan> {
        let span_of = |start: u64, pitched: Option<u64>| start..start.saturating_add(pitched.unwrap_or(copy.bytes));
        let (address, pitched) = match copy.direction {
            Direction::DeviceToHost => (copy.from?, copy.from_span),
            _ => {
                self.note_write(stream, copy.to.map(|to| span_of(to, copy.to_span)));
                (copy.to?, copy.to_span)
            }
        };
        if pitched.is_some() || copy.bytes == 0 || matches!(copy.direction, Direction::Memset | Direction::HostToHost) {
            return None;
        }
        let (span, is_read_before) = (span_of(address, None), copy.direction == Direction::DeviceToHost);
        let number = *copy.number.get_or_insert_with(|| self.next_copy.fetch_add(1, Relaxed));
        self.begin(stream, self.station.services.trace.next_id(), Some(number), |_, planner| {
            let region = planner.memory.find(address)?;
            // The copy shows that a mapping is plain memory, which leaves only the question of access.
            let is_granted = region.kind == Memory::Mapped && self.is_granted(region, &span, planner.device.number);
            let planned = planner.copy(region, span, is_granted);
            Some((vec![planned], if is_read_before { planner.items.len() } else { 0 }))
        })
    }

    fn is_granted(&self, mapping: &Region, span: &Range<u64>, device: u32) -> bool {
        let (driver, location) =
            (self.station.services.cuda.driver.get(), MemLocation { kind: location::DEVICE, id: device });
        let access = driver.and_then(|driver| ask(|flags| driver.call.memory_access(flags, &location, span.start)));
        span.end <= mapping.span().end && access.is_some_and(|flags| flags != 0)
    }

    /// Without a span, it may be anywhere.
    fn note_write(&self, stream: &Stream, span: Option<Range<u64>>) {
        let state = &mut *sys::lock(self.state);
        let Some(span) = span else { return state.known.clear() };
        if let Some(region) = state.memory.find(span.start) {
            region.notes.take_newness();
            region.notes.use_on(stream.number);
        }
        state.known.forget(span);
    }

    /// A scan reads memory that its kernel may never have used, so the program has not waited for it to be done.
    fn before_free(&self, free: &Free) {
        let mut state = sys::lock(self.state);
        let Some((span, kind)) = state.memory.remove(free) else { return };
        state.known.forget(span.clone());
        drop(state);
        let waits_itself = free.stream.is_none() && !matches!(kind, Memory::Pool | Memory::Mapped);
        let is_safe = |stream: u32| waits_itself || Some(stream) == free.stream;
        let is_read = || self.station.log.reads(&span, |stream, is_queued| !(is_queued && is_safe(stream)));
        if is_read() {
            self.station.wait_until(PATIENCE, || !is_read());
        }
    }
}
