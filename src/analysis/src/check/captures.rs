//! The launches that ran at once, on another stream, while their thread was capturing a graph.
//!
//! Libraries do that on purpose, to set themselves up. What marks a mistake is memory: the launch is given
//! an address that the captured work was given too.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;

use cudatrace_trace::event::{Body, Edge, Event, Launch, LaunchId, Note};
use cudatrace_trace::read::Source;
use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};

use crate::findings::{Finding, Kind, MAX_FINDINGS, OwnedLaunch, Repeats};
use crate::model::{Origin, Pointer, ProcessModel, Target};
use crate::stacks::Symbolizer;

/// Past these, further ones go unexamined.
const MOST_OPEN: usize = 64;
const MOST_ADDRESSES: usize = 1 << 18;
const MOST_ESCAPES: usize = 256;

/// What ties an escaped launch to its capture, weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tie {
    Nothing,
    /// A later captured launch has one of its addresses. Setting up for the graph looks the same.
    Feeds,
    /// An earlier one has, but the word may be padding, or the thread another than the capture's.
    MayFollow,
    Follows,
}

struct Escape {
    launch: OwnedLaunch,
    pointers: Vec<Pointer>,
    tie: Tie,
    /// The argument and the captured launch behind `tie`.
    shared: Option<(usize, LaunchId)>,
}

/// Which kernels, in any order, so that a capture can be matched with a graph.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Kernels(u64);

impl Kernels {
    fn add(&mut self, launch: &Launch<'_>) {
        self.0 = self.0.wrapping_add(FixedState::default().hash_one(&launch.kernel().facts.symbol));
    }
}

#[derive(Default)]
struct Capture {
    stream: u32,
    tid: u32,
    /// Those that have launched into it, as autograd's does.
    threads: HashSet<u32>,
    /// The first captured launch that was given each.
    addresses: HashMap<u64, LaunchId>,
    last_id: LaunchId,
    kernels: Kernels,
    escapes: Vec<Escape>,
}

struct Group {
    first: Escape,
    captured_stream: u32,
    repeats: Repeats,
}

#[derive(Default)]
pub struct Captures {
    open: Vec<Capture>,
    /// The last to end. If the call that ended it failed, that is the next note.
    ended: Option<Capture>,
    /// A trace that does not mark its captures shows only runs of captured launches. A run with other launches
    /// inside it may be two captures, until a graph is replayed that has all of its kernels.
    unconfirmed: VecDeque<Capture>,
    /// The kernels of the current replay so far, and how many are to come.
    replay: (Kernels, u32),
    /// By kernel and tie.
    groups: BTreeMap<(usize, Tie), Group>,
    pub overflowed: bool,
}

impl Captures {
    pub fn add(&mut self, model: &ProcessModel, event: Event<'_>, selected: bool) {
        match event {
            Event::Note(note) => self.add_note(model, note),
            Event::Launch(launch) if launch.failed() => {}
            Event::Launch(launch) if launch.graph.is_some() => self.add_replayed(launch),
            Event::Launch(launch) if launch.captured => self.add_captured(model, launch),
            Event::Launch(launch) if selected && !self.open.is_empty() => self.add_uncaptured(model, launch),
            Event::Launch(_) => {}
        }
    }

    fn add_note(&mut self, model: &ProcessModel, note: &Note) {
        match &note.body {
            Body::StreamCapture(mark) if mark.edge == Edge::Start => self.begin(mark.stream, note.tid),
            Body::StreamCapture(mark) => {
                self.finish();
                self.ended = self.take_open(|it| it.stream == mark.stream).pop();
            }
            // A capture that failed made no graph for a launch to be missing from.
            Body::Error(_) if note.failure().is_some_and(|call| call.api.contains("EndCapture")) => self.ended = None,
            // A program does neither of these in the middle of a capture.
            Body::GraphLaunch(_) | Body::Sync(_) if !model.order.knows_joins() => {
                let kernels = if let Body::GraphLaunch(graph) = note.body { Some(graph.kernels) } else { None };
                self.replay = (Kernels::default(), kernels.unwrap_or(0));
                self.end_unmarked(|it| it.tid == note.tid);
            }
            _ => {}
        }
    }

    /// Takes the last capture that ended for one that succeeded.
    pub fn finish(&mut self) {
        if let Some(capture) = self.ended.take() {
            self.keep(capture);
        }
    }

    /// Such a capture is known to have lasted only up to its last launch.
    fn end_unmarked(&mut self, picks: impl Fn(&Capture) -> bool) {
        for mut run in self.take_open(picks) {
            run.escapes.retain(|escape| escape.launch.id < run.last_id);
            if !run.escapes.is_empty() {
                self.unconfirmed.truncate(MOST_OPEN - 1);
                self.unconfirmed.push_front(run);
            }
        }
    }

    fn begin(&mut self, stream: u32, tid: u32) {
        // The end of an earlier one may have been lost.
        self.open.retain(|it| it.stream != stream);
        if self.open.len() < MOST_OPEN {
            self.open.push(Capture { stream, tid, threads: HashSet::from_iter([tid]), ..Capture::default() });
        }
    }

    fn take_open(&mut self, picks: impl Fn(&Capture) -> bool) -> Vec<Capture> {
        self.open.extract_if(.., |it| picks(it)).collect()
    }

    fn add_captured(&mut self, model: &ProcessModel, launch: &Launch<'_>) {
        let find = |open: &[Capture]| {
            let by_stream = open.iter().position(|it| it.stream == launch.stream);
            by_stream.or_else(|| open.iter().rposition(|it| it.threads.contains(&launch.tid)))
        };
        if !model.order.knows_joins() && find(&self.open).is_none() {
            self.begin(launch.stream, launch.tid);
        }
        // Another thread can launch on a stream that an event has joined to the capture.
        let Some(at) = find(&self.open).or((self.open.len() == 1).then_some(0)) else { return };
        let capture = &mut self.open[at];
        capture.threads.insert(launch.tid);
        capture.kernels.add(launch);
        capture.last_id = launch.id;
        for pointer in live_pointers(model, launch) {
            if capture.addresses.len() < MOST_ADDRESSES {
                capture.addresses.entry(pointer.address).or_insert(launch.id);
            }
        }
    }

    fn add_uncaptured(&mut self, model: &ProcessModel, launch: &Launch<'_>) {
        let Some(capture) = self.open.iter_mut().rfind(|it| it.threads.contains(&launch.tid)) else { return };
        if launch.stream == capture.stream {
            // So the capture has ended, and the trace does not say where.
            return self.end_unmarked(|it| it.stream == launch.stream);
        } else if capture.escapes.len() >= MOST_ESCAPES {
            self.overflowed |= model.order.knows_joins();
            return;
        }
        let pointers = live_pointers(model, launch);
        let ties = pointers.iter().filter_map(|pointer| {
            let is_sure = launch.tid == capture.tid && (pointer.is_declared || pointer.origin == Origin::Untyped);
            let shared = (pointer.argument, *capture.addresses.get(&pointer.address)?);
            Some((if is_sure { Tie::Follows } else { Tie::MayFollow }, Some(shared)))
        });
        let (tie, shared) = ties.max_by_key(|(tie, _)| *tie).unwrap_or((Tie::Nothing, None));
        capture.escapes.push(Escape { launch: OwnedLaunch::of(launch), pointers, tie, shared });
    }

    fn add_replayed(&mut self, launch: &Launch<'_>) {
        let (kernels, left) = &mut self.replay;
        if self.unconfirmed.is_empty() || *left == 0 {
            return;
        }
        kernels.add(launch);
        *left -= 1;
        if *left == 0
            && let Some(at) = self.unconfirmed.iter().position(|run| run.kernels == *kernels)
            && let Some(capture) = self.unconfirmed.remove(at)
        {
            self.keep(capture);
        }
    }

    fn keep(&mut self, capture: Capture) {
        for mut escape in capture.escapes {
            let later = |pointer: &Pointer| Some((pointer.argument, *capture.addresses.get(&pointer.address)?));
            if let (Tie::Nothing, Some(shared)) = (escape.tie, escape.pointers.iter().find_map(later)) {
                (escape.tie, escape.shared) = (Tie::Feeds, Some(shared));
            }
            let (key, id) = ((escape.launch.shape.kernel.index, escape.tie), escape.launch.id);
            if self.groups.len() >= MAX_FINDINGS && !self.groups.contains_key(&key) {
                self.overflowed = true;
                continue;
            }
            let group = Group { first: escape, captured_stream: capture.stream, repeats: Repeats::default() };
            self.groups.entry(key).or_insert(group).repeats.add(id);
        }
    }

    pub fn findings(&self, source: &Source, model: &ProcessModel, symbolizer: &mut Symbolizer) -> Vec<Finding> {
        self.groups.values().map(|it| it.finding(source, model, symbolizer)).collect()
    }
}

fn live_pointers(model: &ProcessModel, launch: &Launch<'_>) -> Vec<Pointer> {
    let mut pointers = Vec::new();
    model.for_each_pointer(launch, |pointer| {
        if matches!(pointer.target, Target::Live(_)) {
            pointers.push(pointer);
        }
    });
    pointers
}

impl Group {
    fn finding(&self, source: &Source, model: &ProcessModel, symbolizer: &mut Symbolizer) -> Finding {
        let Escape { launch, tie, shared, .. } = &self.first;
        let certain = *tie == Tie::Follows && !model.gaps.may_lack_anything();
        let (own, captured) = (launch.stream, self.captured_stream);
        let remarks = shared.map(|(argument, id)| {
            let when = if id < launch.id { "which had not run" } else { "which came after it" };
            format!("argument {argument} holds an address that captured launch #{id} was given too, {when}")
        });
        let suspect = launch.describe(Vec::from_iter(remarks), symbolizer);
        let verb = if certain { "escaped" } else { "may have escaped" };
        let (title, repeats) = (launch.title(Some(&suspect)), self.repeats.in_words());
        let summary = format!("{title} {verb} a graph's capture: it ran once, and is in no replay{repeats}");
        let fact = format!("it went to stream {own} while its thread was capturing stream {captured}");
        // PyTorch fills in its generator's seed and offset like this.
        let is_setup = *tie == Tie::Feeds && launch.shape.kernel.short_name().contains("FillFunctor<long>");
        Finding {
            certain,
            launches: self.repeats.ids.clone(),
            count: self.repeats.count,
            reason: if certain { format!("certain: {fact}") } else { format!("a guess: {fact}, perhaps on purpose") },
            suspects: vec![suspect],
            notes: vec!["launch it on the stream that is being captured; in PyTorch, the current stream".to_owned()],
            may_be_harmless: *tie == Tie::Nothing || is_setup,
            ..Finding::new(Kind::EscapedCapture, &source.process, launch.time_ns, summary)
        }
    }
}
