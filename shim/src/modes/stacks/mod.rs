//! Where each call was made from, under `CUDATRACE_STACKS`.
//!
//! A capture reduces the thread's stack to a key of raw words and looks that up in the thread's own
//! cache. Only a key that is new is turned into files, offsets and lines.

mod native;
mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cudatrace_trace::event::{self, PythonFrame, Stack};
use rustc_hash::FxHashMap;

use super::mode::{Event, Mode, PreparedLaunch, Services, Subject, WarmHooks};
use crate::knowledge::python::{self, MAX_FRAMES};
use crate::output::{Annotations, Definition, Trace};
use table::StackTable;

/// What a thread may cache before it starts again. Code that is generated has no other bound.
const MAX_CACHED_BYTES: usize = 32 << 20;

type Frames = Arc<[PythonFrame]>;
/// Holding the forward frames keeps their address their own.
type CachedStack = (Arc<Stack>, Option<Frames>);

pub struct Stacks {
    trace: &'static Trace,
    table: StackTable,
    /// How often addresses have changed their meaning.
    unloads: AtomicU64,
}

impl Mode for Stacks {
    type PerThread = Walker;
    type Pending = ();

    fn new(settings: &event::Modes, services: Services) -> Option<Self> {
        settings.stacks.then(|| Self { trace: services.trace, table: StackTable::default(), unloads: 0.into() })
    }

    fn allows_warm_path(&'static self, _: &PreparedLaunch, _: &mut WarmHooks) -> bool {
        false
    }

    fn annotate(&self, walker: &mut Walker, subject: Subject, annotations: &mut Annotations) {
        annotations.stack = walker.capture(self, subject, annotations.forward.take());
    }

    fn notify(&'static self, event: Event) {
        if event == Event::ObjectsUnloaded {
            self.unloads.fetch_add(1, Ordering::Release);
        }
    }
}

/// One thread's caches. Nothing in it is tied to the thread, so another may inherit it.
#[derive(Default)]
pub struct Walker {
    /// [`Stacks::unloads`] when the caches were empty.
    unloads: u64,
    native: native::Unwinder,
    python: python::Reader,
    /// The return addresses, their count, the Python frames, why there are none, and the forward frames' address.
    key: Vec<u64>,
    known: FxHashMap<Box<[u64]>, CachedStack>,
    key_bytes: usize,
}

impl Walker {
    /// The calling thread's stack without the shim's own frames, or `None` if it has no others.
    #[inline(never)]
    fn capture(&mut self, stacks: &Stacks, subject: Subject, forward: Option<Frames>) -> Option<Arc<Stack>> {
        let unloads = stacks.unloads.load(Ordering::Acquire);
        if unloads != self.unloads || self.key_bytes + self.python.bytes() > MAX_CACHED_BYTES {
            *self = Self { unloads, ..Self::default() };
        }

        self.key.clear();
        let objects = self.native.objects();
        // Tensors outnumber launches, and their native frames are the allocator's.
        if subject == Subject::Call || !(forward.is_some() || self.python.has_frames()) {
            self.native.walk(&mut self.key, MAX_FRAMES);
        }
        let depth = self.key.len();
        if self.native.objects() != objects {
            // A program can load Python at any time, but not run it unseen on this stack.
            self.python.find_interpreter();
        }
        self.key.push(depth as u64);
        let missing = self.python.walk(&mut self.key, MAX_FRAMES).err();
        self.key.push(missing.map_or(0, |reason| reason as u64));
        self.key.push(forward.as_ref().map_or(0, |frames| frames.as_ptr() as u64));
        if let Some((stack, _)) = self.known.get(self.key.as_slice()) {
            return Some(Arc::clone(stack));
        }

        let stack = Stack {
            id: 0,
            native: self.native.describe(&self.key[..depth]),
            python: self.python.describe(&self.key[depth + 1..self.key.len() - 2]),
            forward: forward.as_deref().unwrap_or_default().to_vec(),
            python_missing: missing.filter(|_| forward.is_none()).map(|reason| self.python.explain(reason)),
        };
        if stack == Stack::default() {
            return None;
        }
        let stack = stacks.table.intern(stack, |stack| stacks.trace.define(Definition::Stack(stack)));
        self.key_bytes += size_of_val(self.key.as_slice());
        self.known.insert(self.key.as_slice().into(), (Arc::clone(&stack), forward));
        Some(stack)
    }
}
