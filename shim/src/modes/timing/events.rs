//! Times launches with a pair of events each.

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

#[derive(Clone, Copy)]
pub struct Pair {
    id: LaunchId,
    start: usize,
    end: usize,
    /// When the start was queued, which is no later than when it happened.
    queued_ns: u64,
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
            driver.call.record_event(start, stream.handle.0).ok().map(|()| Pair { id, start, end, queued_ns })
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

    /// Whether the GPU came to the start long before the host was done with the launch, so that the pair would time
    /// the host.
    pub fn has_waited_for_the_host(&self, trace: &Trace, driver: &Driver, stream: &Stream, pair: Pair) -> bool {
        const LONG_CALL_NS: u64 = 100_000;
        let has_started = || driver.beside_captures(|| driver.call.query_event(pair.start).is_ok());
        trace.now_ns().saturating_sub(pair.queued_ns) > LONG_CALL_NS
            && driver.in_context(stream.context, has_started) == Some(true)
    }

    pub fn after(&self, driver: &Driver, stream: &Stream, pair: Pair, succeeded: bool) {
        let record = || driver.call.record_event(pair.end, stream.handle.0);
        let is_timed = succeeded && driver.in_context(stream.context, record) == Some(Ok(()));
        let mut state = sys::lock(&self.0);
        state.untimed += u64::from(succeeded && !is_timed);
        let pool = state.contexts.entry(stream.context).or_default();
        match is_timed {
            true => pool.in_flight.entry(stream.number).or_default().push_back(pair),
            false => pool.spare.extend([pair.start, pair.end]),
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
            while let Some(&pair) = pairs.front().filter(|pair| driver.call.query_event(pair.end).is_ok()) {
                let since_base =
                    self.base.map_or(Some(0), |(base, base_ns)| Some(base_ns + between(base, pair.start)?));
                let Some((start_ns, length)) = since_base.zip(between(pair.start, pair.end)) else {
                    break;
                };
                // Nothing starts before it is queued, which pulls the GPU's clock into line with ours.
                let start_ns = start_ns.max(pair.queued_ns as i64);
                let span = GpuSpan {
                    start_ns: start_ns as u64,
                    end_ns: (start_ns + length.max(0)) as u64,
                    source: TimeSource::Events,
                };
                times.push(GpuTime { id: pair.id, span });
                self.spare.extend(self.base.replace((pair.start, start_ns)).map(|(old, _)| old));
                self.spare.push(pair.end);
                pairs.pop_front();
            }
        }
        times
    }
}
