//! The order that CUDA guarantees among streams: through events, and through the legacy stream.

use std::collections::BTreeSet;

use cudatrace_trace::event::{self, EventUse, Note, StreamKind, Wait};
use foldhash::HashMap;

use super::clock::{Clock, Dependencies, Scope};
use super::op::{Ending, Point, StreamOp};

/// A program that has more events alive than this gets nothing proved by the later ones.
const MOST_EVENTS: usize = 1 << 16;

#[derive(Debug, Default)]
struct Stream {
    facts: event::Stream,
    dependencies: Dependencies,
    latest: Option<StreamOp>,
    is_capturing: bool,
}

/// Calls that some streams of a context wait for without being told to.
#[derive(Debug, Default)]
struct Group {
    dependencies: Dependencies,
    /// When the last of them returned. A stream that has acted since has nothing new to wait for.
    busy_until_ns: Option<u64>,
}

impl Group {
    #[inline]
    fn add(&mut self, at: Point, call: Ending, clock: &Clock) {
        self.busy_until_ns = self.busy_until_ns.max(call.returned_ns);
        if !clock.is_empty() {
            self.dependencies.add(at, call, clock);
        }
    }

    fn has_news_for(&self, stream: &Stream) -> bool {
        self.busy_until_ns.is_some_and(|ns| stream.latest.is_none_or(|latest| latest.time_ns <= ns))
    }
}

#[derive(Debug, Default)]
struct Context {
    device: Option<u32>,
    legacy: Group,
    blocking: Group,
    /// The events that the context as a whole was told to wait for.
    barriers: Group,
    /// Of all of its streams.
    dependencies: Dependencies,
}

/// The work that an event stands for.
#[derive(Debug)]
struct Recording {
    stream: Option<u32>,
    call: Ending,
    clock: Clock,
}

#[derive(Debug, Default)]
pub(super) struct Streams {
    streams: HashMap<u32, Stream>,
    contexts: HashMap<u32, Context>,
    events: HashMap<u32, Recording>,
    /// A recording may have been lost, which would leave an older one in its place.
    events_are_unsound: bool,
    pub devices: BTreeSet<u32>,
    /// The trace declares its streams, and so records what joins them.
    pub are_declared: bool,
}

impl Streams {
    pub fn declare(&mut self, facts: &event::Stream) {
        self.are_declared = true;
        self.devices.extend(facts.device);
        self.streams.entry(facts.stream).or_default().facts = *facts;
        if let Some(context) = facts.context {
            self.contexts.entry(context).or_default().device = facts.device;
        }
    }

    pub fn set_capturing(&mut self, stream: u32, is_capturing: bool) {
        self.streams.entry(stream).or_default().is_capturing = is_capturing;
    }

    pub fn distrust_events(&mut self) {
        self.events_are_unsound = true;
        self.events.clear();
    }

    /// Puts `op` on its stream, behind the work in `clock` and whatever else CUDA puts it behind.
    #[inline]
    pub fn enqueue(&mut self, op: &StreamOp, mut clock: Clock) {
        let (at, call) = (op.point(), op.ending());
        let stream = self.streams.entry(op.stream).or_default();
        if let Some(number) = stream.facts.context
            && let Some(context) = self.contexts.get_mut(&number)
        {
            if context.barriers.has_news_for(stream) {
                clock.join(context.barriers.dependencies.settle(at));
            }
            let Context { legacy, blocking, .. } = context;
            let groups = match stream.facts.kind {
                StreamKind::Legacy => Some((legacy, blocking, Scope::Blocking(number))),
                StreamKind::Blocking | StreamKind::PerThread => Some((blocking, legacy, Scope::Legacy(number))),
                StreamKind::NonBlocking | StreamKind::Unknown => None,
            };
            if let Some((own, other, others_scope)) = groups {
                if other.has_news_for(stream) {
                    clock.join(other.dependencies.settle(at));
                    clock.add(others_scope, at);
                }
                own.add(at, call, &clock);
            }
            if !clock.is_empty() {
                context.dependencies.add(at, call, &clock);
            }
        }
        if !clock.is_empty() {
            stream.dependencies.add(at, call, &clock);
        }
        stream.latest = Some(*op);
        stream.facts.device = stream.facts.device.or(op.device);
    }

    /// The work on `stream` up to `at`, and all that it waits for.
    pub fn of_stream(&mut self, stream: u32, at: Point) -> Clock {
        let mut clock = self.streams.get_mut(&stream).map(|it| it.dependencies.settle(at).clone()).unwrap_or_default();
        clock.add(Scope::Stream(stream), at);
        clock
    }

    pub fn of_context(&mut self, context: u32, at: Point) -> Clock {
        let known = self.contexts.get_mut(&context);
        let mut clock = known.map(|it| it.dependencies.settle(at).clone()).unwrap_or_default();
        clock.add(Scope::Context(context), at);
        clock
    }

    pub fn record_event(&mut self, note: &Note, used: &EventUse, succeeded: bool) {
        let (at, call) = (Point::before(note), Ending::of(note));
        // What is recorded in a capture stands for nodes of a graph, and for nothing on the GPU.
        let mut clock = match (used.stream, used.context) {
            _ if !succeeded || self.is_capturing(used.stream) => Clock::default(),
            (Some(stream), _) => {
                self.enqueue(&StreamOp::of_note(note, stream, None), Clock::default());
                self.of_stream(stream, at)
            }
            (None, Some(context)) => self.of_context(context, at),
            (None, None) => Clock::default(),
        };
        let Some(event) = used.event.filter(|_| !self.events_are_unsound) else {
            return;
        };
        let mut last_call = call;
        if let Some(rival) = self.events.remove(&event).filter(|last| !at.follows(last.call)) {
            // Two threads recorded it at once, so it is unknown whose recording stands.
            clock = Clock::default();
            last_call = std::cmp::max_by_key(call, rival.call, |it| it.returned_ns.unwrap_or(u64::MAX));
        }
        if self.events.len() < MOST_EVENTS {
            self.events.insert(event, Recording { stream: used.stream, call: last_call, clock });
        }
    }

    /// Takes a stream's or a context's wait for an event, which succeeded.
    pub fn wait_for_event(&mut self, note: &Note, used: &EventUse) {
        let at = Point::before(note);
        let recording = used.event.and_then(|event| self.events.get(&event)).filter(|it| at.follows(it.call));
        let clock = recording.map(|it| it.clock.clone()).unwrap_or_default();
        if let Some(stream) = used.stream {
            if !self.is_capturing(used.stream) {
                self.enqueue(&StreamOp::of_note(note, stream, None), clock);
            }
        } else if let Some(context) = used.context {
            self.contexts.entry(context).or_default().barriers.add(at, Ending::of(note), &clock);
        }
    }

    /// The work of the event that the host waited for; `None` if the trace lacks its recording.
    pub fn of_event(&self, note: &Note, wait: &Wait) -> Option<Clock> {
        let recording = self.events.get(&wait.event?).filter(|it| wait.stream.is_none() || it.stream == wait.stream)?;
        let is_over = Point::before(note).follows(recording.call);
        Some(if is_over { recording.clock.clone() } else { Clock::default() })
    }

    fn is_capturing(&self, stream: Option<u32>) -> bool {
        stream.and_then(|it| self.streams.get(&it)).is_some_and(|it| it.is_capturing)
    }

    pub fn count(&self) -> usize {
        self.streams.len()
    }

    pub fn latest(&self, stream: u32) -> Option<&StreamOp> {
        self.streams.get(&stream)?.latest.as_ref()
    }

    /// What the latest work on a stream waits for, on other streams.
    pub fn awaited_by(&self, op: &StreamOp) -> impl Iterator<Item = &Clock> {
        self.streams.get(&op.stream).into_iter().flat_map(|it| it.dependencies.seen_from(op.point()))
    }

    pub fn facts(&self, stream: u32) -> Option<&event::Stream> {
        self.streams.get(&stream).map(|it| &it.facts)
    }

    pub fn device_of(&self, stream: u32) -> Option<u32> {
        let only = self.devices.first().filter(|_| self.devices.len() == 1);
        self.facts(stream).and_then(|it| it.device).or(only.copied())
    }

    pub fn contexts_of(&self, device: u32) -> impl Iterator<Item = u32> {
        self.contexts.iter().filter(move |(_, it)| it.device == Some(device)).map(|(&number, _)| number)
    }

    /// The scopes that hold a stream.
    #[inline]
    pub fn scopes_of(&self, stream: u32, device: Option<u32>) -> impl Iterator<Item = Scope> + use<> {
        let scopes = match self.facts(stream).and_then(|it| Some((it.context?, it.kind))) {
            Some((context, kind)) => {
                let group = match kind {
                    StreamKind::Legacy => Some(Scope::Legacy(context)),
                    StreamKind::Blocking | StreamKind::PerThread => Some(Scope::Blocking(context)),
                    StreamKind::NonBlocking | StreamKind::Unknown => None,
                };
                [Some(Scope::Context(context)), group]
            }
            None => {
                let implied = device.is_none().then(|| self.device_of(stream)).flatten();
                [Some(Scope::Device(device)), implied.map(|it| Scope::Device(Some(it)))]
            }
        };
        std::iter::once(Scope::Stream(stream)).chain(scopes.into_iter().flatten())
    }
}
