//! Times launches with a pair of events each.
//!
//! A pair reads long by the time that the GPU takes over an event, and on an idle stream also by the launch's whole call.
//! For a short kernel that is several times its own length, so a [sample](Events::end_sample) has both taken off.

use std::collections::VecDeque;
use std::sync::Mutex;

use cudatrace_image::abi::ask;
use cudatrace_trace::event::{GpuSpan, GpuTime, LaunchId, TimeSource};

use crate::knowledge::{Context, Driver, Stream};
use crate::output::Trace;
use crate::sys::{self, Map};

/// Past this many launches in flight in a context, further ones go untimed.
const MOST_IN_FLIGHT: usize = 1 << 17;
const MOST_BETWEEN_COLLECTIONS: u32 = 2048;
/// A sample that took the host this long has had a pause in it, at no known point.
const LONGEST_SAMPLE_NS: u64 = 100_000;

#[derive(Clone, Copy)]
pub struct Pair {
    id: LaunchId,
    start: usize,
    end: usize,
    /// When the start was queued, which is no later than when it happened.
    queued_ns: u64,
    /// When the launch's own call began.
    called_ns: u64,
    /// How long the GPU waited for that call, after the start.
    waited_ns: u64,
    /// An event straight after the end, which shows what one takes.
    blank: Option<usize>,
}

impl Pair {
    fn last(&self) -> usize {
        self.blank.unwrap_or(self.end)
    }

    fn after_start(&self) -> impl Iterator<Item = usize> + use<> {
        [self.end].into_iter().chain(self.blank)
    }
}

#[derive(Default)]
pub struct Events(Mutex<State>);

#[derive(Default)]
struct State {
    contexts: Map<Context, Pool>,
    untimed: u64,
    since_collection: u32,
}

/// Events belong to a context.
#[derive(Default)]
struct Pool {
    spare: Vec<usize>,
    created: usize,
    /// By stream, oldest first.
    in_flight: Map<u32, VecDeque<Pair>>,
    /// A finished event and its time. Events give only differences, in a `float`, so it must be recent.
    base: Option<(usize, i64)>,
}

impl Events {
    /// Counts a launch.
    pub fn is_collection_due(&self) -> bool {
        let mut state = sys::lock(&self.0);
        state.since_collection += 1;
        state.since_collection > MOST_BETWEEN_COLLECTIONS
    }

    pub fn before(&self, trace: &Trace, driver: &Driver, stream: &Stream, id: LaunchId) -> Option<Pair> {
        let begin = || {
            let (start, end) = (self.take(driver, stream.context)?, self.take(driver, stream.context)?);
            let queued_ns = trace.now_ns();
            driver.call.record_event(start, stream.handle.0).ok()?;
            Some(Pair { id, start, end, queued_ns, called_ns: trace.now_ns(), waited_ns: 0, blank: None })
        };
        let pair = driver.in_context(stream.context, begin).flatten();
        if pair.is_none() {
            sys::lock(&self.0).untimed += 1;
        }
        pair
    }

    fn take(&self, driver: &Driver, context: Context) -> Option<usize> {
        let mut state = sys::lock(&self.0);
        let pool = state.contexts.entry(context).or_default();
        if let Some(spare) = pool.spare.pop() {
            return Some(spare);
        }
        pool.created = Some(pool.created + 1).filter(|&created| created <= 2 * MOST_IN_FLIGHT)?;
        drop(state);
        ask(|event| driver.call.create_event(event, 0))
    }

    pub fn after(&self, driver: &Driver, stream: &Stream, pair: Pair, succeeded: bool) {
        let record = || driver.call.record_event(pair.end, stream.handle.0);
        let is_timed = succeeded && driver.in_context(stream.context, record) == Some(Ok(()));
        sys::lock(&self.0).untimed += u64::from(succeeded && !is_timed);
        self.keep(stream, pair, is_timed);
    }

    /// In place of [`after`](Self::after), for a launch that succeeded and whose time will stand for many. `is_blocking`
    /// says that its call lasted until the kernel had ended, so that the GPU's wait for it is not known.
    pub fn end_sample(&self, trace: &Trace, driver: &Driver, stream: &Stream, mut pair: Pair, is_blocking: bool) {
        let returned_ns = trace.now_ns();
        let end = || {
            driver.call.record_event(pair.end, stream.handle.0).ok()?;
            pair.blank = self.take(driver, stream.context);
            driver.call.record_event(pair.blank?, stream.handle.0).ok()?;
            let taken_ns = trace.now_ns().saturating_sub(if is_blocking { returned_ns } else { pair.queued_ns });
            if driver.beside_captures(|| driver.call.query_event(pair.start)).is_err() {
                return Some(());
            }
            pair.waited_ns = if is_blocking { 0 } else { returned_ns.saturating_sub(pair.called_ns) };
            (taken_ns <= LONGEST_SAMPLE_NS).then_some(())
        };
        let is_timed = driver.in_context(stream.context, end).flatten().is_some();
        self.keep(stream, pair, is_timed);
    }

    fn keep(&self, stream: &Stream, pair: Pair, is_timed: bool) {
        let mut state = sys::lock(&self.0);
        let pool = state.contexts.entry(stream.context).or_default();
        match is_timed {
            true => pool.in_flight.entry(stream.number).or_default().push_back(pair),
            false => pool.spare.extend(pair.after_start().chain([pair.start])),
        }
    }

    /// One thread at a time. The lock is not held while the driver is asked.
    pub fn collect(&self, driver: &Driver) -> Vec<GpuTime> {
        sys::lock(&self.0).since_collection = 0;
        let contexts: Vec<Context> = sys::lock(&self.0).contexts.keys().copied().collect();
        let mut times = Vec::new();
        for context in contexts {
            let take = |pool: &mut Pool| Pool {
                in_flight: std::mem::take(&mut pool.in_flight),
                base: pool.base,
                ..Pool::default()
            };
            let Some(mut taken) = sys::lock(&self.0).contexts.get_mut(&context).map(take) else {
                continue;
            };
            let finished = driver.in_context(context, || driver.beside_captures(|| taken.read_finished(driver)));
            times.extend(finished.unwrap_or_default());

            let mut state = sys::lock(&self.0);
            let pool = state.contexts.entry(context).or_default();
            for (stream, newer) in std::mem::replace(&mut pool.in_flight, taken.in_flight) {
                pool.in_flight.entry(stream).or_default().extend(newer);
            }
            pool.in_flight.retain(|_, pairs| !pairs.is_empty());
            pool.spare.append(&mut taken.spare);
            pool.base = taken.base;
        }
        times
    }

    /// Its events die with it.
    pub fn forget(&self, context: Context) {
        let mut state = sys::lock(&self.0);
        state.untimed += state.contexts.remove(&context).map_or(0, |pool| pool.in_flight_count());
    }

    pub fn untimed(&self) -> u64 {
        let state = sys::lock(&self.0);
        state.untimed + state.contexts.values().map(Pool::in_flight_count).sum::<u64>()
    }
}

impl Pool {
    fn in_flight_count(&self) -> u64 {
        self.in_flight.values().map(|pairs| pairs.len() as u64).sum()
    }

    fn read_finished(&mut self, driver: &Driver) -> Vec<GpuTime> {
        let between =
            |from, to| ask(|ms| driver.call.elapsed_time(ms, from, to)).map(|ms: f32| (f64::from(ms) * 1e6) as i64);
        let mut times = Vec::new();
        for pairs in self.in_flight.values_mut() {
            while let Some(&pair) = pairs.front().filter(|pair| driver.call.query_event(pair.last()).is_ok()) {
                let since_base =
                    self.base.map_or(Some(0), |(base, base_ns)| Some(base_ns + between(base, pair.start)?));
                let blank_ns = pair.blank.map_or(Some(0), |blank| between(pair.end, blank));
                let Some(((start_ns, length), blank_ns)) = since_base.zip(between(pair.start, pair.end)).zip(blank_ns)
                else {
                    break;
                };
                // Nothing starts before it is queued, which pulls the GPU's clock into line with ours.
                let start_ns = start_ns.max(pair.queued_ns as i64);
                let ran_ns = start_ns as u64 + pair.waited_ns;
                let length = (length - blank_ns - pair.waited_ns as i64).max(0);
                let span = GpuSpan { start_ns: ran_ns, end_ns: ran_ns + length as u64, source: TimeSource::Events };
                times.push(GpuTime { id: pair.id, span });
                self.spare.extend(self.base.replace((pair.start, start_ns)).map(|(old, _)| old));
                self.spare.extend(pair.after_start());
                pairs.pop_front();
            }
        }
        times
    }
}
