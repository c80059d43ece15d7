//! Holds the model against a simulation that shares nothing with it: random programs are run on a
//! made-up driver, which links every command to each one that CUDA's documentation puts before it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cudatrace_trace::event::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Order, StreamOp, Submission};

const KINDS: [StreamKind; 5] =
    [StreamKind::Legacy, StreamKind::Blocking, StreamKind::PerThread, StreamKind::NonBlocking, StreamKind::NonBlocking];
/// The first two share a device.
const CONTEXTS: u32 = 3;
const STREAMS: u32 = CONTEXTS * KINDS.len() as u32;

fn context_of(stream: u32) -> u32 {
    stream / KINDS.len() as u32
}

fn kind_of(stream: u32) -> StreamKind {
    KINDS[stream as usize % KINDS.len()]
}

fn device_of(context: u32) -> Option<u32> {
    Some(context / 2)
}

#[derive(Clone, Copy, Debug)]
enum Act {
    Launch(u32),
    Copy { stream: u32, blocks: bool },
    Record { event: u32, stream: u32 },
    RecordContext { event: u32, context: u32 },
    StreamWait { event: u32, stream: u32 },
    ContextWait { event: u32, context: u32 },
    SyncStream(u32),
    SyncContext(u32),
    SyncEvent(u32),
}

/// A call, with the moment at which the driver acted on it.
#[derive(Clone, Copy, Debug)]
struct Step {
    act: Act,
    fails: bool,
    tid: u32,
    began_ns: u64,
    acted_ns: u64,
    returned_ns: u64,
}

fn act() -> impl Strategy<Value = Act> {
    let stream = || prop_oneof![3 => 0..KINDS.len() as u32, 1 => 0..STREAMS];
    let event = || 0..3_u32;
    prop_oneof![
        8 => stream().prop_map(Act::Launch),
        2 => (stream(), prop::bool::weighted(0.3)).prop_map(|(stream, blocks)| Act::Copy { stream, blocks }),
        6 => (event(), stream()).prop_map(|(event, stream)| Act::Record { event, stream }),
        1 => (event(), 0..CONTEXTS).prop_map(|(event, context)| Act::RecordContext { event, context }),
        6 => (event(), stream()).prop_map(|(event, stream)| Act::StreamWait { event, stream }),
        1 => (event(), 0..CONTEXTS).prop_map(|(event, context)| Act::ContextWait { event, context }),
        1 => stream().prop_map(Act::SyncStream),
        1 => (1..CONTEXTS).prop_map(Act::SyncContext),
        1 => event().prop_map(Act::SyncEvent),
    ]
}

/// Calls in the order that they began in. One that is `longest` long overlaps about a tenth as many others.
fn program(longest: u64) -> impl Strategy<Value = Vec<Step>> {
    vec((act(), prop::bool::weighted(0.05), 0..3_u32, 1..longest, 1..longest), 0..60).prop_map(|calls| {
        let (mut now_ns, mut free_ns) = (0, [0; 3]);
        let mut steps: Vec<Step> = Vec::new();
        for (act, fails, tid, before, after) in calls {
            now_ns = (now_ns + 10).max(free_ns[tid as usize] + 1);
            // The model takes it that no thread records an event while another is entering a wait for it.
            if let Act::Record { event: own, .. } | Act::RecordContext { event: own, .. } = act {
                let waits = steps.iter().filter(|it| match it.act {
                    Act::StreamWait { event, .. } | Act::ContextWait { event, .. } | Act::SyncEvent(event) => {
                        event == own
                    }
                    _ => false,
                });
                now_ns = waits.fold(now_ns, |ns, wait| ns.max(wait.acted_ns));
            }
            let (acted_ns, returned_ns) = (now_ns + before, now_ns + before + after);
            free_ns[tid as usize] = returned_ns;
            steps.push(Step { act, fails, tid, began_ns: now_ns, acted_ns, returned_ns });
        }
        steps
    })
}

/// Commands go by the places of their steps.
type Commands = BTreeSet<usize>;

#[derive(Default)]
struct Driver {
    /// Each command's stream, and all that the GPU finishes before it.
    queued: Vec<(usize, u32, Commands)>,
    events: HashMap<u32, Commands>,
    context_waits: HashMap<u32, Commands>,
    /// What each call saw finished, by its place.
    awaited: Vec<(usize, Commands)>,
}

impl Driver {
    fn run(steps: &[Step]) -> Self {
        let mut driver = Self::default();
        let mut order = Vec::from_iter(steps.iter().enumerate().filter(|(_, step)| !step.fails));
        order.sort_by_key(|(_, step)| step.acted_ns);
        for (place, step) in order {
            driver.act(place, step.act);
        }
        driver
    }

    fn act(&mut self, place: usize, act: Act) {
        let event = |event| self.events.get(&event).cloned().unwrap_or_default();
        match act {
            Act::Launch(stream) | Act::Copy { stream, blocks: false } => self.enqueue(place, stream, Commands::new()),
            Act::Copy { stream, blocks: true } => {
                self.enqueue(place, stream, Commands::new());
                self.act(place, Act::SyncStream(stream));
            }
            Act::Record { event, stream } => {
                self.enqueue(place, stream, Commands::new());
                self.events.insert(event, self.work_on(|it| it == stream));
            }
            Act::RecordContext { event, context } => {
                self.events.insert(event, self.work_on(|it| context_of(it) == context));
            }
            Act::StreamWait { event: number, stream } => self.enqueue(place, stream, event(number)),
            Act::ContextWait { event: number, context } => {
                let work = event(number);
                self.context_waits.entry(context).or_default().extend(work);
            }
            Act::SyncStream(stream) => self.awaited.push((place, self.work_on(|it| it == stream))),
            Act::SyncContext(context) => self.awaited.push((place, self.work_on(|it| context_of(it) == context))),
            Act::SyncEvent(number) => self.awaited.push((place, event(number))),
        }
    }

    fn enqueue(&mut self, place: usize, stream: u32, mut after: Commands) {
        let is_legacy = |it| kind_of(it) == StreamKind::Legacy;
        let blocks = |it| kind_of(it) != StreamKind::NonBlocking;
        let meets = |it| is_legacy(stream) && blocks(it) || is_legacy(it) && blocks(stream);
        after.extend(self.work_on(|it| it == stream || context_of(it) == context_of(stream) && meets(it)));
        after.extend(self.context_waits.get(&context_of(stream)).into_iter().flatten());
        self.queued.push((place, stream, after));
    }

    fn work_on(&self, picks: impl Fn(u32) -> bool) -> Commands {
        let picked = self.queued.iter().filter(|(_, stream, _)| picks(*stream));
        picked.flat_map(|(place, _, after)| after.iter().chain([place]).copied()).collect()
    }

    fn before(&self, place: usize) -> Commands {
        self.queued.iter().find(|it| it.0 == place).map(|it| it.2.clone()).unwrap_or_default()
    }

    fn awaited_by(&self, picks: impl Fn(usize) -> bool) -> Commands {
        self.awaited.iter().filter(|(place, _)| picks(*place)).flat_map(|(_, work)| work.clone()).collect()
    }
}

/// Gives the model a step as the shim would have written it, and returns its work if it is a launch or a copy.
fn feed(order: &mut Order, step: &Step, next_id: LaunchId) -> Option<StreamOp> {
    let (status, host_ns) = (Some(i32::from(step.fails)), Some(step.returned_ns - step.began_ns));
    let used = |event, stream, context| EventUse { event: Some(event), stream, context: Some(context) };
    let wait = |stream, context| Wait { stream, device: device_of(context), before_id: next_id, ..Wait::default() };
    let body = match step.act {
        Act::Launch(stream) => {
            let kernel = Arc::new(Kernel::new(0, KernelFacts::default()));
            let shape =
                Shape { kernel, grid: [1; 3], block: [1; 3], shared_bytes: 0, cluster: None, cooperative: false };
            let (tid, time_ns, device) = (step.tid, step.began_ns, device_of(context_of(stream)));
            let launch = Launch { tid, time_ns, host_ns, status, stream, device, ..Launch::new(next_id, "", &shape) };
            let submission = Submission::of_launch(&launch);
            order.add_submission(&submission, !step.fails);
            return Some(submission.op);
        }
        Act::Copy { stream, blocks } => {
            let direction = Direction::DeviceToHost;
            Body::Copy(Transfer { direction, bytes: 1, stream, blocking: blocks, ..Transfer::default() })
        }
        Act::Record { event, stream } => Body::EventRecord(used(event, Some(stream), context_of(stream))),
        Act::RecordContext { event, context } => Body::EventRecord(used(event, None, context)),
        Act::StreamWait { event, stream } => Body::StreamWait(used(event, Some(stream), context_of(stream))),
        Act::ContextWait { event, context } => Body::StreamWait(used(event, None, context)),
        Act::SyncStream(stream) => Body::Query(wait(Some(stream), context_of(stream))),
        Act::SyncContext(context) => Body::Sync(Wait { context: Some(context), ..wait(None, context) }),
        Act::SyncEvent(event) => Body::Sync(Wait { event: Some(event), ..Wait::default() }),
    };
    let call = Some(Call { api: "".into(), status, host_ns });
    let note = Note { tid: step.tid, time_ns: step.began_ns, next_id, call, ..Note::bare(body) };
    if let Some(proof) = order.add_note(&note, !step.fails) {
        order.finished.add(&proof);
    }
    if let Act::Copy { stream, .. } = step.act { Some(StreamOp::of_note(&note, stream, None)) } else { None }
}

/// What the model says must be true. With `is_exact` it must also say all that is true.
fn compare(steps: &[Step], marked: prop::sample::Index, is_exact: bool) {
    let agrees = |said: bool, truth: bool| said == truth || truth && !is_exact;
    let driver = Driver::run(steps);
    let mut order = Order::default();
    for stream in 0..STREAMS {
        let context = context_of(stream);
        let facts = Stream { stream, device: device_of(context), context: Some(context), kind: kind_of(stream) };
        order.add_note(&Note::bare(Body::Stream(facts)), true);
    }
    let is_launch = |step: &&Step| matches!(step.act, Act::Launch(_));
    let id_at = |place: usize| 1 + steps[..place].iter().filter(is_launch).count() as LaunchId;
    let mut finished = driver.awaited_by(|_| true);
    let marked = marked.index(steps.len() + 1);
    if let Some(&Step { act: Act::Launch(stream), fails: false, .. }) = steps.get(marked) {
        order.expect_marks(&[StreamMark { stream, finished_id: id_at(marked), ..StreamMark::default() }], None);
        finished.extend(driver.before(marked).into_iter().chain([marked]));
    }

    let mut ops = Vec::new();
    for (place, step) in steps.iter().enumerate() {
        let Some(op) = feed(&mut order, step, id_at(place)).filter(|_| !step.fails) else {
            continue;
        };
        let mut before = driver.before(place);
        before.extend(driver.awaited_by(|wait| steps[wait].returned_ns <= step.began_ns));
        for (earlier, its) in &ops {
            assert!(agrees(order.is_before(its, &op), before.contains(earlier)), "{earlier} before {place}");
        }
        ops.push((place, op));
    }
    order.apply_marks();
    for (place, op) in &ops {
        assert!(agrees(order.has_finished(op), finished.contains(place)), "{place} has finished");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn where_calls_take_turns_the_model_knows_all_that_cuda_guarantees(mut steps in program(4), marked: prop::sample::Index) {
        // The model forgets an event whose recording failed, where this driver keeps the one before.
        steps.retain(|it| !(it.fails && matches!(it.act, Act::Record { .. } | Act::RecordContext { .. })));
        compare(&steps, marked, true);
    }

    #[test]
    fn where_calls_overlap_it_claims_nothing_false(steps in program(40), marked: prop::sample::Index) {
        compare(&steps, marked, false);
    }
}
