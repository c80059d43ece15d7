//! Where each launch was made from, under `CUDATRACE_STACKS`.
//!
//! A capture reduces the thread's stack to a key of raw words and looks that up in the thread's own
//! cache. Only a key that is new is turned into files, offsets and lines.

mod elf;
mod native;
mod python;

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use cudatrace_trace::event::{NativeFrame, PythonFrame, Stack};
use rustc_hash::FxHashMap;

use crate::sys;

/// The innermost frames that are kept, of each kind.
const MAX_FRAMES: usize = 256;
/// The frames that all of a process's stacks may hold, at about 200 bytes each.
const MAX_STORED_FRAMES: usize = 1 << 20;
/// What a thread may cache before it starts again. Code that is generated has no other bound.
const MAX_CACHED_BYTES: usize = 32 << 20;

/// The distinct stacks of one process.
#[derive(Default)]
pub struct Stacks {
    table: Mutex<Table>,
    /// How often addresses have changed their meaning.
    unloads: AtomicU64,
}

#[derive(Default)]
struct Table {
    stacks: HashSet<Unnumbered>,
    frames: usize,
}

/// A stack as a key of the table: equal to any other with the same frames.
struct Unnumbered(Arc<Stack>);

impl Unnumbered {
    fn content(&self) -> (&[NativeFrame], &[PythonFrame], &Option<String>) {
        (&self.0.native, &self.0.python, &self.0.python_missing)
    }
}

impl PartialEq for Unnumbered {
    fn eq(&self, other: &Self) -> bool {
        self.content() == other.content()
    }
}

impl Eq for Unnumbered {}

impl std::hash::Hash for Unnumbered {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.content().hash(state);
    }
}

impl Stacks {
    /// To be called after each `dlclose`: addresses may now mean other code.
    pub fn forget_objects(&self) {
        self.unloads.fetch_add(1, Ordering::Release);
    }

    /// The lock is held across `define`, so that no thread can use an id that is not yet written.
    fn intern(&self, mut stack: Stack, define: &mut dyn FnMut(&Stack)) -> Arc<Stack> {
        let mut table = sys::lock(&self.table);
        stack.id = table.stacks.len() as u32 + 1;
        let mut key = Unnumbered(Arc::new(stack));
        if table.frames >= MAX_STORED_FRAMES && !table.stacks.contains(&key) {
            key = Unnumbered(Arc::new(Stack {
                id: key.0.id,
                python_missing: Some("no native ones either: too many distinct stacks".to_owned()),
                ..Stack::default()
            }));
        }
        if let Some(known) = table.stacks.get(&key) {
            return Arc::clone(&known.0);
        }
        define(&key.0);
        table.frames += key.0.native.len() + key.0.python.len();
        let stack = Arc::clone(&key.0);
        table.stacks.insert(key);
        stack
    }
}

/// One thread's caches. Nothing in it is tied to the thread, so another may inherit it.
#[derive(Default)]
pub struct Walker {
    /// [`Stacks::unloads`] when the caches were empty.
    unloads: u64,
    native: native::Unwinder,
    python: python::Reader,
    /// The return addresses, their count, the Python frames or why there are none.
    key: Vec<u64>,
    known: FxHashMap<Box<[u64]>, Arc<Stack>>,
    key_bytes: usize,
}

impl Walker {
    /// The calling thread's stack without the shim's own frames, or `None` if it has no others.
    /// `define` is called once for each distinct stack of the process, before any thread gets it.
    pub fn capture(&mut self, stacks: &Stacks, define: &mut dyn FnMut(&Stack)) -> Option<Arc<Stack>> {
        let unloads = stacks.unloads.load(Ordering::Acquire);
        if unloads != self.unloads || self.key_bytes + self.python.bytes() > MAX_CACHED_BYTES {
            *self = Self { unloads, ..Self::default() };
        }

        self.key.clear();
        let objects = self.native.objects();
        self.native.walk(&mut self.key);
        let depth = self.key.len();
        if self.native.objects() != objects {
            // A program can load Python at any time, but not run it unseen on this stack.
            self.python.find_interpreter();
        }
        self.key.push(depth as u64);
        let missing = self.python.walk(&mut self.key).err();
        self.key.push(missing.map_or(0, |reason| reason as u64));
        if let Some(stack) = self.known.get(self.key.as_slice()) {
            return Some(Arc::clone(stack));
        }

        let stack = Stack {
            id: 0,
            native: self.native.describe(&self.key[..depth]),
            python: self.python.describe(&self.key[depth + 1..self.key.len() - 1]),
            python_missing: missing.map(|reason| self.python.explain(reason)),
        };
        if stack == Stack::default() {
            return None;
        }
        let stack = stacks.intern(stack, define);
        self.key_bytes += size_of_val(self.key.as_slice());
        self.known.insert(self.key.as_slice().into(), Arc::clone(&stack));
        Some(stack)
    }
}
