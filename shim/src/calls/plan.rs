//! One thread's cache of all that a repeated launch need not work out again.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cudatrace_trace::event::{Param, Shape};
use cudatrace_trace::format::record::{self, config, kind};
use cudatrace_trace::settings::{ArgMode, Milestone};

use super::request::{Arguments, Request};
use crate::cuda::{Context, Stream};
use crate::gpu::Signature;
use crate::hook::HookId;
use crate::output::Lane;
use crate::registry::{Known, Subject};
use crate::thread::Thread;
use crate::{Map, milestone, sys};

/// A thread that has used more shapes than this starts over, so its memory stays flat.
const MOST_SHAPES: usize = 4096;

/// All that a launch's plan depends on, in whole words.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct Key {
    words: [u64; 9],
}

impl Key {
    const COOPERATIVE: u64 = 1 << 16;
    const CAPTURED: u64 = 1 << 17;
    const WITHOUT_VALUES: u64 = 1 << 18;

    #[inline(always)]
    pub fn new(hook: HookId, request: &Request, context: Context, captured: bool) -> Self {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let Request { grid, block, cluster, .. } = *request;
        let flags =
            hook as u64 | (u64::from(request.cooperative) * Self::COOPERATIVE) | (u64::from(captured) * Self::CAPTURED);
        let words = [
            flags | u64::from(cluster[2]) << 32,
            context as u64,
            request.function as u64,
            request.stream.0 as u64,
            pair(grid[0], grid[1]),
            pair(grid[2], block[0]),
            pair(block[1], block[2]),
            request.shared_bytes,
            pair(cluster[0], cluster[1]),
        ];
        Self { words }
    }

    /// For a launch whose arguments are not there to be read.
    pub fn without_values(mut self) -> Self {
        self.words[0] |= Self::WITHOUT_VALUES;
        self
    }

    fn has(&self, flag: u64) -> bool {
        self.words[0] & flag != 0
    }
}

impl PartialEq for Key {
    /// In registers: the default would store the words and call `bcmp`.
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.words.iter().zip(&other.words).fold(0, |difference, (a, b)| difference | (a ^ b)) == 0
    }
}

impl Hash for Key {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let [_, context, function, stream, grid, rest_of_grid, _, shared_bytes, _] = self.words;
        state.write_u64(function ^ (stream ^ context).rotate_left(29));
        state.write_u64(grid ^ rest_of_grid.rotate_left(13) ^ shared_bytes.rotate_left(47));
    }
}

#[derive(Debug)]
pub struct Plan {
    pub hook: HookId,
    pub known: Arc<Known>,
    pub shape: Shape,
    pub stream: Arc<Stream>,
    pub captured: bool,
    pub has_values: bool,
}

/// Most kernels' fit inside their entry, and cost no further cache miss.
type Params = smallvec::SmallVec<[Param; 8]>;

pub struct Entry {
    pub plan: Arc<Plan>,
    /// The parameters whose values are recorded, and their length end to end.
    pub params: Params,
    pub args_len: usize,
    pub stored: record::Shape,
    /// The chunk in which `stored` was last written.
    pub written_in: u64,
    pub provisional: Option<Provisional>,
    /// A launch needs nothing but its record in a mapped lane.
    pub is_plain: bool,
    /// If such a launch is also timed by CUPTI.
    pub signature: Option<Signature>,
    key: Key,
    /// The entry that was found after this one, last time.
    successor: usize,
}

impl Entry {
    /// Writes the shape, unless the lane's chunk has it.
    #[inline(always)]
    pub fn write_shape(&mut self, lane: &mut Lane) {
        if self.written_in != lane.chunk {
            lane.encoder.plain(kind::SHAPE, &self.stored, &[]);
            self.written_in = lane.chunk;
        }
    }
}

/// A runtime launch of which the driver will know more: the runtime has yet to choose a context, or
/// its function is unknown to us.
#[derive(Clone, Copy, Debug)]
pub struct Provisional {
    pub hook: HookId,
    /// The runtime's key for the kernel, if that is known.
    pub function: Option<usize>,
}

#[derive(Default)]
pub struct ShapeCache {
    /// By slot.
    entries: Vec<Entry>,
    slots: Map<Key, usize>,
    last: usize,
    /// Programs repeat themselves, so the next launch is usually the one that came next before.
    /// Checking that guess is off the critical path, where a hash look-up is all on it.
    expected: usize,
}

impl ShapeCache {
    pub fn clear(&mut self) {
        self.entries.clear();
        self.slots.clear();
    }

    #[inline(always)]
    pub fn find(&mut self, key: &Key) -> Option<&mut Entry> {
        if self.entries.get(self.expected).is_none_or(|entry| entry.key != *key) {
            self.expected = self.look_up(*key)?;
        }
        let entry = self.entries.get_mut(self.expected)?;
        self.last = std::mem::replace(&mut self.expected, entry.successor);
        Some(entry)
    }

    #[inline(never)]
    fn look_up(&mut self, key: Key) -> Option<usize> {
        let slot = *self.slots.get(&key)?;
        if let Some(previous) = self.entries.get_mut(self.last) {
            previous.successor = slot;
        }
        Some(slot)
    }

    /// A framework runs so much between launches that the next entry would have left every cache.
    #[inline(always)]
    pub fn prefetch(&self) {
        if self.expected != self.last {
            sys::prefetch(self.entries.as_ptr().wrapping_add(self.expected).cast(), size_of::<Entry>());
        }
    }

    /// The entry that was last found or made.
    pub fn last(&mut self) -> &mut Entry {
        &mut self.entries[self.last]
    }
}

/// Adds the entry for `key`. `is_handle` says that the request's function is the driver's handle.
#[cold]
pub fn make(thread: &mut Thread, hook: HookId, key: Key, request: &Request, is_handle: bool) {
    let session = thread.session;
    let stream = thread.stream_in(request.stream, key.words[1] as Context);
    let declared = matches!(request.arguments, Arguments::Declared(..)).then(|| thread.personal.legacy.declared());
    let capability = stream.device.and_then(|device| device.capability);
    let known = session.kernels.resolve(session, Subject { key: request.function, is_handle, capability, declared });
    milestone::reach(if known.is_hidden { Milestone::Filtered } else { Milestone::Launch });

    let has_layout = known.kernel.facts.layout.is_some();
    let has_values = has_layout && session.config.modes.args == ArgMode::Values && !key.has(Key::WITHOUT_VALUES);
    let params: Params = if has_values { known.kernel.params().into() } else { Params::new() };
    let plan = Plan { hook, shape: request.shape(&known), known, stream, captured: key.has(Key::CAPTURED), has_values };
    if thread.shapes.entries.len() == MOST_SHAPES {
        thread.shapes.clear();
    }
    let slot = thread.shapes.entries.len();
    let stored = record::Shape {
        slot: slot as u16,
        api: hook.api(),
        stream: plan.stream.number,
        device: plan.stream.device_number().into(),
        config: record::Config::new(plan.known.id, &plan.shape)
            .with(config::CAPTURED, plan.captured)
            .with(config::VALUES, has_values),
    };
    let is_provisional = !is_handle && (plan.stream.device.is_none() || !has_layout);
    let is_mapped = thread.pen.lane().is_some_and(|lane| lane.is_mapped());
    let signature = (!is_provisional && !plan.captured)
        .then(|| session.gpu.signature(&plan.stream, &plan.known, &plan.shape))
        .flatten();
    let entry = Entry {
        args_len: params.iter().map(|param| param.size as usize).sum(),
        params,
        stored,
        written_in: 0,
        provisional: is_provisional.then_some(Provisional { hook, function: has_layout.then_some(request.function) }),
        is_plain: is_mapped
            && !is_provisional
            && !plan.known.is_hidden
            && (!session.gpu.is_on() || signature.is_some())
            && !session.config.modes.stacks,
        signature,
        key,
        successor: slot,
        plan: Arc::new(plan),
    };
    thread.shapes.entries.push(entry);
    thread.shapes.slots.insert(key, slot);
    thread.shapes.last = slot;
}
