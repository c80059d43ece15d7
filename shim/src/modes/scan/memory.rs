//! The live allocations and tensors. A kernel may never follow an address among its arguments, and the scan does,
//! so it reads only what is sure to be there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use cudatrace_trace::event::{Alloc, Dtype, Memory};

use crate::knowledge::Device;

/// A tensor or an allocation. Graphs hold on to it after it is freed.
#[derive(Debug, Default)]
pub struct Region {
    pub address: u64,
    /// What its elements take up. A tensor's block can be longer, and goes up to `end`.
    pub bytes: u64,
    end: u64,
    pub kind: Memory,
    pub dtype: Option<Dtype>,
    pub birth: Birth,
    device: Option<u32>,
    context: Option<u32>,
    is_reached: AtomicBool,
    holds_tensors: AtomicBool,
    /// The number of the one stream that has used it; 0 for none, and the largest for several.
    stream: AtomicU32,
}

/// What was going on when a tensor was made.
#[derive(Clone, Copy, Debug, Default)]
pub struct Birth {
    /// See [`OperatorTraits::call`](super::operators::OperatorTraits::call).
    pub call: Option<u32>,
    /// The operator that asked for it, if its extent is known.
    pub maker: Option<u32>,
    pub in_capture: bool,
}

impl Region {
    pub fn new(alloc: &Alloc, bytes: u64, birth: Birth) -> Self {
        let Alloc { address, memory: kind, dtype, device, context, .. } = *alloc;
        let (bytes, end) = (bytes.min(alloc.bytes), address.saturating_add(alloc.bytes));
        Self { address, bytes, end, kind, dtype, birth, device, context, ..Self::default() }
    }

    pub fn is_tensor(&self) -> bool {
        self.kind == Memory::Tensor
    }

    /// True once.
    pub fn take_newness(&self) -> bool {
        !self.is_reached.swap(true, Relaxed)
    }

    /// Returns whether no other stream has used it.
    pub fn use_on(&self, stream: u32) -> bool {
        let is_alone = [0, stream].contains(&self.stream.load(Relaxed));
        self.stream.store(if is_alone { stream } else { u32::MAX }, Relaxed);
        is_alone
    }
}

/// Regions that do not overlap, by address.
#[derive(Default)]
struct Regions(BTreeMap<u64, Arc<Region>>);

impl Regions {
    fn at(&self, address: u64) -> Option<&Arc<Region>> {
        self.0.range(..=address).next_back().map(|(_, region)| region).filter(|region| address < region.end)
    }

    /// The last first.
    fn overlapping(&self, span: Range<u64>) -> impl Iterator<Item = &Arc<Region>> {
        self.0.range(..span.end).rev().map(|(_, region)| region).take_while(move |region| region.end > span.start)
    }

    fn clear(&mut self, span: Range<u64>) {
        loop {
            let Some(address) = self.overlapping(span.clone()).next().map(|region| region.address) else { return };
            self.0.remove(&address);
        }
    }

    fn insert(&mut self, region: Region) {
        self.clear(region.address..region.end);
        self.0.insert(region.address, Arc::new(region));
    }
}

#[derive(Default)]
pub struct LiveMemory {
    allocations: Regions,
    tensors: Regions,
    /// No allocation has ever been outside it. Most words of an argument are.
    bounds: Option<Range<u64>>,
    /// It rises whenever an allocation comes or goes.
    pub version: u64,
}

impl LiveMemory {
    pub fn add(&mut self, region: Region) {
        let span = region.address..region.end;
        if region.is_tensor() {
            self.allocations.overlapping(span).for_each(|around| around.holds_tensors.store(true, Relaxed));
            return self.tensors.insert(region);
        }
        let bounds = self.bounds.take().unwrap_or(span.clone());
        self.bounds = Some(bounds.start.min(span.start)..bounds.end.max(span.end));
        self.allocations.insert(region);
        self.version += 1;
    }

    pub fn remove_tensor(&mut self, address: u64) {
        self.tensors.0.remove(&address);
    }

    /// Returns the addresses that are gone, and their kind. An unmap has `bytes`.
    pub fn remove(&mut self, address: u64, bytes: Option<u64>) -> Option<(Range<u64>, Memory)> {
        let (end, kind) = match bytes {
            Some(bytes) => (address.saturating_add(bytes), Memory::Mapped),
            None => self.allocations.0.get(&address).map(|region| (region.end, region.kind))?,
        };
        self.allocations.clear(address..end);
        self.version += 1;
        Some((address..end, kind))
    }

    pub fn remove_context(&mut self, context: u32) {
        self.allocations.0.retain(|_, region| region.context != Some(context));
        self.version += 1;
    }

    /// The tensor at an address, or else the allocation, unless that is an allocator's and so holds nothing there.
    #[inline]
    pub fn find(&self, address: u64) -> Option<&Arc<Region>> {
        self.bounds.as_ref().filter(|bounds| bounds.contains(&address))?;
        self.tensors.at(address).or_else(|| self.allocations.at(address).filter(|it| !it.holds_tensors.load(Relaxed)))
    }

    pub fn is_allocated(&self, address: u64) -> bool {
        self.allocations.at(address).is_some()
    }

    /// Whether a kernel on `device` can read all of `span`, which is in `region`.
    ///
    /// A mapping may grant no access, or be for multicast, so it is trusted only under a tensor. A module's
    /// variables and a graph's memory go without a call that says so.
    pub fn can_read(&self, region: &Region, span: Range<u64>, device: Device) -> bool {
        let is_readable = |around: &Region| match around.kind {
            Memory::Managed => true,
            Memory::Device | Memory::Pitched => around.context == Some(device.context),
            Memory::Pool => around.device == Some(device.number),
            Memory::Mapped => region.is_tensor() && region.device == Some(device.number),
            _ => false,
        };
        let mut from = span.end;
        for around in self.allocations.overlapping(span.clone()) {
            if around.end < from || !is_readable(around) {
                return false;
            }
            from = around.address;
        }
        from <= span.start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPU: Device = Device { number: 0, context: 1, capability: None };

    fn region(memory: Memory, address: u64, bytes: u64) -> Region {
        let alloc = Alloc { address, bytes, memory, device: Some(0), context: Some(1), ..Alloc::default() };
        Region::new(&alloc, bytes, Birth::default())
    }

    #[test]
    fn a_tensor_is_readable_only_while_every_mapping_under_it_is_there() {
        let mut memory = LiveMemory::default();
        [1000, 2000, 3000].into_iter().for_each(|address| memory.add(region(Memory::Mapped, address, 1000)));
        let mapping = memory.find(1000).unwrap().clone();
        assert!(!memory.can_read(&mapping, 1000..2000, GPU));
        memory.add(region(Memory::Tensor, 1500, 2000));
        let tensor = memory.find(3499).unwrap().clone();
        assert!(memory.can_read(&tensor, 1500..3500, GPU));
        assert!(!memory.can_read(&tensor, 1500..3500, Device { number: 1, ..GPU }));
        assert!(memory.find(3500).is_none(), "the allocator's free space is no buffer");
        assert_eq!(memory.remove(2000, Some(1000)), Some((2000..3000, Memory::Mapped)));
        assert!(!memory.can_read(&tensor, 1500..3500, GPU));
    }
}
