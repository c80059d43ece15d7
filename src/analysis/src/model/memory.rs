//! What each address of a process referred to, as its allocations and frees come by.

use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cudatrace_trace::event::{Alloc, Free, LaunchId, Memory, Note, Operator, Stack};
use cudatrace_trace::text::Bytes;
use rangemap::RangeMap;

use super::calls::{is_call_of, returned_ns};
use super::order::StreamOp;
use crate::fmt::after_launch;

#[derive(Debug)]
pub struct Allocation {
    /// From 1 in each process, in the order of the trace.
    pub number: u64,
    pub facts: Alloc,
    /// The last launch before it; 0 if there was none.
    pub after_id: LaunchId,
    pub stack: Option<Arc<Stack>>,
    pub op: Option<Arc<Operator>>,
    /// It has turned out to be part of a graph's private pool.
    pub(super) is_private: AtomicBool,
    tid: u32,
    returned_ns: u64,
}

impl Allocation {
    pub(super) fn new(number: u64, note: &Note, alloc: &Alloc) -> Self {
        Self {
            number,
            facts: alloc.clone(),
            after_id: note.next_id.saturating_sub(1),
            stack: note.stack.clone(),
            op: note.op.clone(),
            is_private: AtomicBool::new(false),
            tid: note.tid,
            returned_ns: returned_ns(note).unwrap_or(note.time_ns),
        }
    }

    pub fn range(&self) -> Range<u64> {
        self.facts.address..self.facts.address.saturating_add(self.facts.bytes)
    }
}

/// Some or all of an allocation or a tensor has been taken, or given back.
#[derive(Debug)]
pub struct Change {
    pub allocation: Arc<Allocation>,
    pub bytes: u64,
    pub is_free: bool,
}

impl PartialEq for Allocation {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl Eq for Allocation {}

/// The call that freed some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    /// The last launch before it; 0 if there was none.
    pub after_id: LaunchId,
    /// A stream-ordered free happens only when its stream comes to it.
    pub queued: Option<StreamOp>,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Free,
    /// The memory is still the host's.
    Unregister,
    /// A device reset is one.
    ContextEnd,
}

impl Release {
    pub fn stream(&self) -> Option<u32> {
        self.queued.map(|op| op.stream)
    }
}

/// The part of an allocation that no later one has taken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Extent {
    pub allocation: Arc<Allocation>,
    pub release: Option<Release>,
}

/// Freed memory is remembered until its addresses are given out again.
#[derive(Debug, Default)]
pub struct AddressSpace {
    extents: RangeMap<u64, Extent>,
    /// From the lowest address ever allocated to the highest, which rules out most numbers at once.
    span: Range<u64>,
    pub(super) allocations: u64,
    /// What the latest note did, to tensors too.
    pub changes: Vec<Change>,
}

impl AddressSpace {
    /// Takes an allocation that succeeded.
    pub(super) fn allocate(&mut self, note: &Note, alloc: &Alloc) {
        let (start, end) = (alloc.address, alloc.address.saturating_add(alloc.bytes));
        // A global is noted each time that it is looked up.
        let is_same = |known: &Extent| known.release.is_none() && known.allocation.facts == *alloc;
        let is_repeat = alloc.memory == Memory::Global && self.extent_at(start).is_some_and(is_same);
        if start == 0 || start == end || is_repeat {
            return;
        }
        self.span = if self.is_empty() { start..end } else { self.span.start.min(start)..self.span.end.max(end) };
        self.allocations += 1;
        let allocation = Arc::new(Allocation::new(self.allocations, note, alloc));
        // What it overlaps is gone, even if unfreed: unloading a module frees memory without a word.
        for (range, old) in self.extents.overlapping(start..end).filter(|(_, old)| old.release.is_none()) {
            let bytes = range.end.min(end) - range.start.max(start);
            self.changes.push(Change { allocation: old.allocation.clone(), bytes, is_free: true });
        }
        self.changes.push(Change { allocation: allocation.clone(), bytes: end - start, is_free: false });
        self.extents.insert(start..end, Extent { allocation, release: None });
    }

    /// Takes a free that succeeded.
    pub(super) fn free(&mut self, note: &Note, free: &Free) {
        let start = free.address;
        let whole = self.extent_at(start).map(|extent| &extent.allocation.facts);
        let whole = whole.filter(|alloc| alloc.address == start);
        let Some(bytes) = free.bytes.or(whole.map(|alloc| alloc.bytes)) else {
            return;
        };
        let end = start.saturating_add(bytes);
        let mut freed = Vec::new();
        for (range, Extent { allocation, release }) in self.extents.overlapping(start..end) {
            let range = range.start.max(start)..range.end.min(end);
            let is_meant = !range.is_empty() && (free.bytes.is_some() || allocation.facts.address == start);
            // The address had not been returned yet, so this free is its last owner's.
            let is_earlier = note.tid != allocation.tid && note.time_ns < allocation.returned_ns;
            if release.is_none() && is_meant && !is_earlier && allocation.facts.memory != Memory::Graph {
                let release = Release {
                    after_id: note.next_id.saturating_sub(1),
                    queued: free.stream.map(|stream| StreamOp::of_note(note, stream, None)),
                    cause: if is_call_of(note, "Unregister") { Cause::Unregister } else { Cause::Free },
                };
                freed.push((range, Extent { allocation: allocation.clone(), release: Some(release) }));
            }
        }
        self.release(freed);
    }

    /// Frees all that a context owned.
    pub(super) fn end_context(&mut self, note: &Note, context: u32) {
        let after_id = note.next_id.saturating_sub(1);
        let release = Some(Release { after_id, queued: None, cause: Cause::ContextEnd });
        let is_owned = |it: &Extent| it.release.is_none() && it.allocation.facts.context == Some(context);
        let owned = self.extents.iter().filter(|(_, extent)| is_owned(extent));
        let freed = Vec::from_iter(owned.map(|(range, extent)| (range.clone(), Extent { release, ..extent.clone() })));
        self.release(freed);
    }

    fn release(&mut self, freed: Vec<(Range<u64>, Extent)>) {
        for (range, extent) in freed {
            let (allocation, bytes) = (extent.allocation.clone(), range.end - range.start);
            self.changes.push(Change { allocation, bytes, is_free: true });
            self.extents.insert(range, extent);
        }
    }

    /// Whether no allocation has come by, so that nothing can be said of any address.
    pub fn is_empty(&self) -> bool {
        self.allocations == 0
    }

    /// What has not been freed of each allocation, in the order of addresses.
    pub fn live(&self) -> impl Iterator<Item = (Range<u64>, &Allocation)> {
        let live = self.extents.iter().filter(|(_, extent)| extent.release.is_none());
        live.map(|(range, extent)| (range.clone(), &*extent.allocation))
    }

    /// The number of the allocation that holds `address`, or last did.
    #[inline]
    pub fn number_at(&self, address: u64) -> Option<u64> {
        Some(self.extent_at(address)?.allocation.number)
    }

    #[inline]
    pub(super) fn extent_at(&self, address: u64) -> Option<&Extent> {
        if self.span.contains(&address) { self.extents.get(&address) } else { None }
    }

    /// The live allocation whose last byte is the one before `address`.
    pub(super) fn live_ending_at(&self, address: u64) -> Option<&Arc<Allocation>> {
        let last = address.checked_sub(1).filter(|last| self.span.contains(last))?;
        let (range, extent) = self.extents.get_key_value(&last)?;
        (range.end == address && extent.release.is_none()).then_some(&extent.allocation)
    }

    /// Whether a number has the leading digits of some allocation's address, which counts, sizes
    /// and doubles seldom do.
    pub(super) fn is_near_allocations(&self, address: u64) -> bool {
        let reach = address / 16;
        address >> 32 != 0 && self.extents.overlaps(&(address - reach..address.saturating_add(reach)))
    }
}

impl Display for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = Bytes(self.facts.bytes);
        let kind = match self.facts.memory {
            Memory::Device | Memory::Unknown => "allocation",
            Memory::Pitched => "pitched allocation",
            Memory::Pool => "pool allocation",
            Memory::Managed => "managed allocation",
            Memory::Pinned => "pinned host allocation",
            Memory::Mapped => "mapping",
            Memory::Global => "global",
            Memory::Imported => "imported allocation",
            Memory::Graph => "graph allocation",
            Memory::Tensor => "tensor",
        };
        match (&self.facts.name, self.facts.tensor_type()) {
            (Some(name), _) => write!(f, "the {size} {kind} {name}"),
            (None, Some(ty)) => write!(f, "the {kind} {ty}"),
            (None, None) => write!(f, "a {size} {kind}"),
        }
    }
}

impl Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.cause == Cause::ContextEnd {
            "freed by a device reset or its context's end"
        } else {
            "freed"
        })?;
        write!(f, " {}", after_launch(self.after_id))?;
        self.stream().map_or(Ok(()), |stream| write!(f, " on stream {stream}"))
    }
}
