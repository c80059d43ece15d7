//! Which communicator each of NCCL's handles stands for.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use cudatrace_image::abi::{FunctionSource, ask, nccl};
use cudatrace_trace::event::Body;

use super::communicator::{Communicator, Occurrences, digest};
use crate::loader::objects;
use crate::output::{Lease, Trace};
use crate::sys::guard::without_cancellation;
use crate::sys::{self, Map, foreign};

/// A split that gave no communicator leaves one of these for ever, and they must not pile up.
const MOST_UNBOUND: usize = 256;

pub struct Communicators {
    trace: &'static Trace,
    by_handle: Mutex<Map<usize, &'static Communicator>>,
    unbound: Mutex<Vec<Unbound>>,
    roots: Occurrences,
    /// Raised whenever a handle changes its meaning.
    version: AtomicU64,
}

/// A communicator whose handle NCCL writes later: at the end of a group, or from a thread of its own.
pub struct Unbound {
    /// Where the handle goes. The program may have let go of that memory since.
    pub address: usize,
    pub communicator: &'static Communicator,
    /// The function that makes it.
    pub function: usize,
}

/// One thread's copies of the entries that it has used.
#[derive(Default)]
pub struct Recent {
    version: u64,
    by_handle: Map<usize, &'static Communicator>,
}

impl Unbound {
    fn handle(&self) -> Option<usize> {
        let mut bytes = [0; size_of::<usize>()];
        (foreign::read_unsure(self.address, &mut bytes) == bytes.len())
            .then(|| usize::from_ne_bytes(bytes))
            .filter(|&handle| handle != 0)
    }
}

impl Communicators {
    pub(super) fn new(trace: &'static Trace) -> Self {
        let (by_handle, unbound, roots, version) = Default::default();
        Self { trace, by_handle, unbound, roots, version }
    }

    /// Declares a rank of the communicator that `unique_id` names. Under `NCCL_COMM_ID` all have one id, so its
    /// uses are counted.
    pub fn root(&self, unique_id: &[u8], rank: u32, ranks: u32) -> Communicator {
        let alike = digest(&[digest(unique_id), ranks.into()]);
        let communicator = Communicator::new(digest(&[alike, self.roots.next(digest(&[alike, rank.into()]))]));
        self.declare(&communicator, rank, ranks);
        communicator
    }

    /// An id that no other process or call gets.
    pub fn private_id(&self) -> Vec<u8> {
        let key = self.trace.process().map_or("", |process| &process.key);
        format!("{key} {}", self.roots.next(0)).into_bytes()
    }

    fn declare(&self, communicator: &Communicator, rank: u32, ranks: u32) {
        if let Some(declaration) = communicator.set_place(rank, ranks) {
            let lease = self.trace.declare_for_now(Body::Communicator(declaration));
            *sys::lock(&communicator.lease) = lease;
        }
    }

    /// Reads the handle, and returns it if NCCL has written it.
    pub fn bind(&self, unbound: &Unbound) -> Option<usize> {
        let handle = unbound.handle()?;
        sys::lock(&self.by_handle).insert(handle, unbound.communicator);
        self.version.fetch_add(1, Release);
        Some(handle)
    }

    /// Leaves it to be bound when its handle is first used.
    pub fn bind_later(&self, unbound: Unbound) {
        let mut all = sys::lock(&self.unbound);
        all.retain(|older| older.address != unbound.address);
        if all.len() == MOST_UNBOUND {
            all.remove(0);
        }
        all.push(unbound);
    }

    /// For a call that needs the communicator to be ready. `function` is an address in its library.
    #[inline]
    pub fn in_use(&self, recent: &mut Recent, handle: usize, function: usize) -> &'static Communicator {
        let version = self.version.load(Acquire);
        if recent.version != version {
            *recent = Recent { version, ..Recent::default() };
        }
        recent.by_handle.entry(handle).or_insert_with(|| self.placed(handle, function))
    }

    /// The same with nothing remembered.
    #[cold]
    pub fn placed(&self, handle: usize, function: usize) -> &'static Communicator {
        let Some(communicator) = self.get(handle) else { return self.stranger(handle) };
        if !communicator.is_placed()
            && let Some((rank, ranks)) = without_cancellation(|| ask_place(handle, function))
        {
            self.declare(communicator, rank, ranks);
        }
        communicator
    }

    pub fn get(&self, handle: usize) -> Option<&'static Communicator> {
        if !sys::lock(&self.by_handle).contains_key(&handle) {
            let mut all = sys::lock(&self.unbound);
            let at = all.iter().rposition(|unbound| unbound.handle() == Some(handle))?;
            self.bind(&all.remove(at));
        }
        sys::lock(&self.by_handle).get(&handle).copied()
    }

    /// One that was made by a call that is not traced. It may be no communicator at all, so NCCL is asked nothing.
    fn stranger(&self, handle: usize) -> &'static Communicator {
        let communicator = Communicator::new(digest(&self.private_id()[..]));
        communicator.set_place(0, 0);
        sys::lock(&self.by_handle).entry(handle).or_insert_with(|| sys::leak(communicator))
    }

    pub fn forget(&self, handle: usize) {
        if let Some(communicator) = sys::lock(&self.by_handle).remove(&handle) {
            *sys::lock(&communicator.lease) = Lease::default();
        }
        self.version.fetch_add(1, Release);
    }
}

fn ask_place(handle: usize, function: usize) -> Option<(u32, u32)> {
    let nccl = nccl::Functions::find(&LibraryOf(function));
    let [rank, ranks] = [ask(|rank| nccl.rank(handle, rank))?, ask(|ranks| nccl.ranks(handle, ranks))?];
    rank.try_into().ok().zip(ranks.try_into().ok())
}

/// The NCCL that has the function at this address. A process can hold two, and neither takes the other's handles.
struct LibraryOf(usize);

impl FunctionSource for LibraryOf {
    fn function<F: Copy>(&self, symbol: &str) -> Option<F> {
        // The function may be another preload's, with NCCL behind it.
        let only = || objects::collect(|object| object.function(symbol)).try_into().ok().map(|[only]: [_; 1]| only);
        let address = objects::at(self.0, |object| object.function(symbol)).flatten().or_else(only)?;
        // SAFETY: `F` is the pointer type that NCCL's header gives the function.
        Some(unsafe { std::mem::transmute_copy::<usize, F>(&address) })
    }
}
