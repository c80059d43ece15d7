//! What each address of a process referred to, as its allocations and frees come by.

mod pointer;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use cudatrace_trace::event::{Alloc, Body, Free, LaunchId, Memory, Note};

pub use pointer::{Doubt, Origin, Pointer, Target};

#[derive(Debug, PartialEq)]
pub struct Allocation {
    /// From 1 in each process, in the order of the trace.
    pub number: u64,
    pub facts: Alloc,
    tid: u32,
    returned_ns: u64,
}

/// The call that freed some memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Release {
    /// The last launch before it; 0 if there was none.
    pub after_id: LaunchId,
    /// Of a stream-ordered free.
    pub stream: Option<u32>,
    time_ns: u64,
    /// The memory was only unregistered, and is still the host's.
    unregisters: bool,
}

/// The part of an allocation that no later one has taken.
#[derive(Clone, Debug)]
struct Extent {
    end: u64,
    allocation: Arc<Allocation>,
    release: Option<Release>,
}

/// Feed it every note in order, and ask about a launch when its turn comes. Freed memory is
/// remembered until its addresses are given out again.
#[derive(Debug, Default)]
pub struct AddressSpace {
    /// By start. They never overlap.
    extents: BTreeMap<u64, Extent>,
    /// From the lowest address ever allocated to the highest.
    span: Range<u64>,
    allocations: u64,
    /// When the last wait began that emptied a stream, and likewise a device.
    emptied_streams: HashMap<u32, u64>,
    emptied_devices: HashMap<Option<u32>, u64>,
    /// `None` until a device says.
    pageable_access: Option<bool>,
}

impl AddressSpace {
    pub fn apply(&mut self, note: &Note) {
        if note.call.as_ref().is_some_and(|it| it.status != Some(0)) {
            return;
        }
        match &note.body {
            Body::Alloc(alloc) => self.allocate(note, alloc),
            Body::Free(free) => self.free(note, free),
            // An event may have been recorded before a free with no launch between them.
            Body::Sync(wait) if wait.before_id >= note.next_id && !is_call_of(note, "Event") => {
                match wait.stream {
                    Some(stream) => self.emptied_streams.insert(stream, note.time_ns),
                    None => self.emptied_devices.insert(wait.device, note.time_ns),
                };
            }
            Body::Device(device) => {
                self.pageable_access = self.pageable_access.max(device.pageable_access);
            }
            _ => {}
        }
    }

    /// Whether no allocation has come by, so that nothing can be said of any address.
    pub fn is_empty(&self) -> bool {
        self.allocations == 0
    }

    /// The number of the allocation that holds `address`, or last did.
    pub fn number_at(&self, address: u64) -> Option<u64> {
        Some(self.extent_at(address)?.allocation.number)
    }

    fn allocate(&mut self, note: &Note, alloc: &Alloc) {
        let (start, end) = (alloc.address, alloc.address.saturating_add(alloc.bytes));
        // A global is noted each time that it is looked up.
        let known = self.extent_at(start).filter(|it| it.release.is_none());
        let is_repeat = alloc.memory == Memory::Global && known.is_some_and(|extent| extent.allocation.facts == *alloc);
        if start == 0 || start == end || is_repeat {
            return;
        }
        self.span = if self.is_empty() { start..end } else { self.span.start.min(start)..self.span.end.max(end) };
        self.allocations += 1;
        // What it overlaps is gone, even if unfreed: unloading a module or destroying a context
        // frees memory without a word.
        self.split_at(start);
        self.split_at(end);
        while let Some((&inside, _)) = self.extents.range(start..end).next() {
            self.extents.remove(&inside);
        }
        let host_ns = note.call.as_ref().and_then(|call| call.host_ns);
        let allocation = Arc::new(Allocation {
            number: self.allocations,
            facts: alloc.clone(),
            tid: note.tid,
            returned_ns: note.time_ns.saturating_add(host_ns.unwrap_or(0)),
        });
        let extent = Extent { end, allocation, release: None };
        self.extents.insert(start, extent);
    }

    fn free(&mut self, note: &Note, free: &Free) {
        let start = free.address;
        let whole = self.extent_at(start).map(|extent| &extent.allocation.facts);
        let whole = whole.filter(|alloc| alloc.address == start);
        let Some(bytes) = free.bytes.or(whole.map(|alloc| alloc.bytes)) else {
            return;
        };
        let end = start.saturating_add(bytes);
        self.split_at(start);
        self.split_at(end);
        for (_, extent) in self.extents.range_mut(start..end) {
            let allocation = &extent.allocation;
            let is_meant = free.bytes.is_some() || allocation.facts.address == start;
            // The address had not been returned yet, so this free is its last owner's.
            let is_earlier = note.tid != allocation.tid && note.time_ns < allocation.returned_ns;
            if is_meant && !is_earlier && allocation.facts.memory != Memory::Graph {
                extent.release.get_or_insert(Release {
                    after_id: note.next_id.saturating_sub(1),
                    stream: free.stream,
                    time_ns: note.time_ns,
                    unregisters: is_call_of(note, "Unregister"),
                });
            }
        }
    }

    fn split_at(&mut self, address: u64) {
        if let Some((_, extent)) = self.extents.range_mut(..address).next_back()
            && extent.end > address
        {
            let upper = extent.clone();
            extent.end = address;
            self.extents.insert(address, upper);
        }
    }

    fn extent_at(&self, address: u64) -> Option<&Extent> {
        let (_, extent) = self.extents.range(..=address).next_back()?;
        (address < extent.end).then_some(extent)
    }

    /// Whether a stream-ordered free is known to have happened.
    fn has_run(&self, release: &Release, device: Option<u32>) -> bool {
        let stream = release.stream.and_then(|it| self.emptied_streams.get(&it));
        let emptied = stream.max(self.emptied_devices.get(&device));
        emptied.is_some_and(|&began_ns| began_ns > release.time_ns)
    }
}

fn is_call_of(note: &Note, word: &str) -> bool {
    note.call.as_ref().is_some_and(|it| it.api.contains(word))
}
