//! Saves a launch with all that it takes to run it alone, under `CUDATRACE_SNAPSHOT`.
//!
//! The thread waits for the stream on either side of such a launch, but never for ever.

mod choice;
mod file;
mod graphs;
mod module;
mod reach;
mod taker;

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use cudatrace_trace::event::{self, LaunchId, Operator};
use cudatrace_trace::snapshot::{DEFAULT_LIMIT, NodePlace, REFUSED};
use cudatrace_trace::text::Escaped;
use cudatrace_trace::wanted::Wanted;

use super::mode::{Event, GraphUse, MemoryChange, Mode, PreparedLaunch, Services, Splice, Submission, WarmHooks, Work};
use crate::knowledge::graphs::{Node, Site};
use crate::knowledge::request::Arguments;
use crate::knowledge::{Cuda, Driver};
use crate::sys;
use crate::sys::guard::without_cancellation;
use choice::Choices;
use file::Begun;
use graphs::{Armed, Graphs};
use reach::{Reach, Region};
use taker::{PATIENCE, Queue, Subject, Taker};

/// No hook says when a captured launch can no longer be instantiated.
const MOST_CAPTURES: usize = 1 << 16;
/// Under `each`, the kernels of a graph that are past this much wait for another replay.
const MOST_STAGED: u64 = 2 << 30;

pub struct Snapshots {
    cuda: &'static Cuda,
    taker: Taker,
    choices: Mutex<Choices>,
    graphs: Graphs,
    /// How many replays are having their buffers copied by our nodes.
    armed: AtomicU32,
}

pub enum Pending {
    Launch(Box<Begun>),
    Replay(Vec<Armed>),
}

impl Mode for Snapshots {
    type PerThread = ();
    type Pending = Pending;
    const SEES_CAPTURES: bool = true;

    fn new(settings: &event::Modes, services: Services) -> Option<Self> {
        let choices = Mutex::new(Choices::new(Wanted::parse_list(settings.snapshot.as_ref()?).ok()?));
        let (memory, captures, graphs, armed) = Default::default();
        let taker =
            Taker { trace: services.trace, limit: settings.snapshot_limit.unwrap_or(DEFAULT_LIMIT), memory, captures };
        Some(Self { cuda: services.cuda, taker, choices, graphs, armed })
    }

    fn allows_warm_path(&'static self, _: &PreparedLaunch, _: &mut WarmHooks) -> bool {
        false
    }

    fn before(&self, submission: &Submission<'_>) -> Option<Pending> {
        match submission.work {
            Work::Kernel { launch, arguments, op } => self.before_launch(submission, launch, arguments, op),
            Work::Graph(nodes) => self.before_replay(submission, nodes),
        }
    }

    fn after(&self, submission: &Submission<'_>, pending: Pending, succeeded: bool) {
        on_stream(submission, |queue| match pending {
            Pending::Launch(file) => {
                let status = if succeeded { queue.wait() } else { Some(REFUSED) };
                if let Some(Err(error)) =
                    status.map(|status| file.end(status, &|address, out| queue.read(address, out)))
                {
                    self.taker.trace.warn_once(&format!(
                        "the snapshot of launch #{} lacks its result: {error}",
                        submission.ids.start()
                    ));
                }
            }
            Pending::Replay(armed) => {
                graphs::collect(armed, succeeded, queue, &self.taker);
                self.armed.fetch_sub(1, SeqCst);
            }
        });
    }

    fn change_memory(&self, change: MemoryChange<'_>) {
        match change {
            MemoryChange::Allocated(alloc) => sys::lock(&self.taker.memory).add(Region::new(alloc, alloc.bytes, None)),
            MemoryChange::Made(tensor) => {
                let shape = tensor.alloc.shape.clone().filter(|_| tensor.is_contiguous);
                sys::lock(&self.taker.memory).add(Region::of_tensor(tensor.alloc, tensor.bytes, tensor.op, shape));
            }
            MemoryChange::Freeing(free) => {
                let is_gone = sys::lock(&self.taker.memory).remove(free).is_some();
                sys::wait_until(PATIENCE, || !is_gone || self.armed.load(SeqCst) == 0);
            }
        }
    }

    fn splice(&'static self, graph: usize, purpose: GraphUse) -> Option<Splice> {
        let driver = self.cuda.driver.get()?;
        let prepared = match purpose {
            GraphUse::Update { id, first_kernel } => {
                let prepared = sys::lock(&self.graphs.prepared).get(&id)?.clone().ok()?;
                return Some(Splice { nodes: prepared.splice(driver, graph, first_kernel), instantiated: None });
            }
            GraphUse::Instantiation { is_for_device: true } => Err("it can be launched from the device"),
            GraphUse::Instantiation { .. } => {
                without_cancellation(|| self.graphs.prepare(driver, driver.current_context(), graph))
            }
        };
        let (prepared, nodes) = match prepared {
            Ok((prepared, nodes)) => (Ok(Arc::new(prepared)), Some(nodes)),
            Err(why) => (Err(why), None),
        };
        let keep = move |made: Option<(u32, &[Node])>| {
            let fits = |(_, nodes): &(u32, &[Node])| prepared.as_ref().map_or(true, |it| it.sites.len() == nodes.len());
            sys::lock(&self.graphs.prepared).extend(made.filter(fits).map(|(id, _)| (id, prepared.clone())));
        };
        Some(Splice { nodes, instantiated: Some(Box::new(keep)) })
    }

    fn notify(&'static self, event: Event) {
        match event {
            Event::GraphDestroyed(id) => drop(sys::lock(&self.graphs.prepared).remove(&id)),
            Event::ContextEnding(context) => {
                self.graphs.forget_context(context);
                let ended = self.cuda.devices.if_in_use(context);
                ended.inspect(|device| sys::lock(&self.taker.memory).remove_context(device.context));
            }
            Event::Exit if self.taker.trace.next_id() > 1 => {
                sys::lock(&self.choices).unmet().for_each(|it| tracing::warn!("no snapshot of {}", Escaped(&it)));
            }
            _ => {}
        }
    }
}

/// Runs calls that wait, copy and write files.
fn on_stream<R>(submission: &Submission<'_>, work: impl FnOnce(Queue<'_>) -> R) -> Option<R> {
    let (driver, stream): (&'static Driver, _) = (submission.driver, submission.stream);
    let beside = || driver.beside_captures(|| sys::guard::on_large_stack(|| work(Queue { driver, stream })));
    without_cancellation(|| driver.in_context(stream.context, beside))
}

impl Snapshots {
    fn before_launch(
        &self,
        submission: &Submission<'_>,
        launch: &PreparedLaunch,
        arguments: Arguments<'_>,
        op: Option<&Operator>,
    ) -> Option<Pending> {
        let (id, kernel) = (*submission.ids.start(), &*launch.kernel);
        let pack = || {
            let layout = kernel.kernel.facts.layout.as_ref()?;
            let mut packed = vec![0; layout.packed_len()];
            // SAFETY: the layout is that of the launch's own kernel.
            unsafe { arguments.pack_what_is_given(&layout.params, &mut packed) }.then_some(packed)
        };
        if launch.record.captured {
            self.add_capture(id, Reach::of_arguments(&kernel.kernel, &pack()?, &sys::lock(&self.taker.memory)));
            return None;
        }
        let (chosen, packed) = (sys::lock(&self.choices).choose(id, kernel, true)?, pack());
        let (shape, packed, operator) = (&launch.record.shape, packed.as_deref(), op.map(ToString::to_string));
        let subject = Subject { id, chosen, kernel, shape, packed, operator, capture: None, is_in_graph: false };
        let begun = on_stream(submission, |queue| {
            queue.drain()?;
            let draft = self.taker.draft(subject, queue)?;
            draft.write(&|address, out| queue.read(address, out)).map_err(|error| error.to_string())
        });
        begun?.inspect_err(|why| self.taker.warn(id, why)).ok().map(|file| Pending::Launch(Box::new(file)))
    }

    fn add_capture(&self, id: LaunchId, reach: Reach) {
        let mut captures = sys::lock(&self.taker.captures);
        if captures.len() == MOST_CAPTURES {
            captures.pop_first();
        }
        captures.insert(id, reach);
    }

    fn before_replay(&self, submission: &Submission<'_>, nodes: &[Node]) -> Option<Pending> {
        let (mut armed, mut staged, mut drained, mut is_counted) = (Vec::new(), 0, None, false);
        let running =
            nodes.iter().enumerate().filter(|(_, node)| node.record.node.enabled).zip(submission.ids.start() + 1..);
        for ((at, node), id) in running.filter(|((_, node), _)| !node.record.node.hidden) {
            let Some(chosen) = sys::lock(&self.choices).choose(id, &node.kernel, staged < MOST_STAGED) else {
                continue;
            };
            if !std::mem::replace(&mut is_counted, true) {
                self.armed.fetch_add(1, SeqCst);
            }
            let arm = |queue: Queue<'_>| {
                let prepared = sys::lock(&self.graphs.prepared).get(&node.graph).cloned();
                let prepared = prepared.unwrap_or(Err("--scan has its nodes there, or its instantiation was not seen"));
                let prepared = prepared.and_then(|it| {
                    (it.sites[at] != Site::Nowhere).then_some(it).ok_or("the kernel runs in another context")
                });
                let prepared =
                    prepared.map_err(|why| format!("its inputs cannot be had inside its graph, since {why}"))?;
                drained.get_or_insert_with(|| queue.drain()).clone()?;
                let (shown, kernel, capture) = (&node.record.node, &*node.kernel, node.capture);
                let (shape, packed, operator) =
                    (&shown.shape, shown.args.as_deref(), shown.op.as_ref().map(ToString::to_string));
                let mut draft = self.taker.draft(
                    Subject { id, chosen, kernel, shape, packed, operator, capture, is_in_graph: true },
                    queue,
                )?;
                draft.before.graph = Some(NodePlace { graph: node.graph, node: at as u32 + 1 });
                staged += 2 * draft.bytes();
                Armed::new(&prepared, at, draft, queue)
            };
            armed.extend(on_stream(submission, arm).and_then(|it| it.inspect_err(|why| self.taker.warn(id, why)).ok()));
        }
        if is_counted && armed.is_empty() {
            self.armed.fetch_sub(1, SeqCst);
        }
        (!armed.is_empty()).then_some(Pending::Replay(armed))
    }
}
