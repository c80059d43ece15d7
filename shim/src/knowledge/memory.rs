//! The live allocations and tensors. A kernel may never follow an address among its arguments, and a mode
//! does, so that reads only what is sure to be there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cudatrace_trace::event::{Alloc, Dtype, Free, Memory, Operator, Param};

use super::devices::Device;

/// A tensor or an allocation. Graphs hold on to it after it is freed.
#[derive(Debug)]
pub struct Region<T> {
    pub address: u64,
    /// What its elements take up. A tensor's block can be longer, and goes up to `end`.
    pub bytes: u64,
    end: u64,
    pub kind: Memory,
    pub dtype: Option<Dtype>,
    pub device: Option<u32>,
    context: Option<u32>,
    holds_tensors: AtomicBool,
    /// What a mode keeps with it.
    pub notes: T,
}

impl<T> Region<T> {
    pub fn new(alloc: &Alloc, bytes: u64, notes: T) -> Self {
        let Alloc { address, memory: kind, dtype, device, context, .. } = *alloc;
        let (bytes, end) = (bytes.min(alloc.bytes), address.saturating_add(alloc.bytes));
        Self { address, bytes, end, kind, dtype, device, context, holds_tensors: AtomicBool::new(false), notes }
    }

    /// Many operators make their result empty and then resize it, and that operator's input has its type.
    pub fn of_tensor(alloc: &Alloc, bytes: Option<u64>, op: Option<&Operator>, notes: T) -> Self {
        let resized = || Some(op.filter(|op| &*op.name == "aten::resize_")?.inputs.first()?.as_ref()?.dtype);
        Self { dtype: alloc.dtype.or_else(resized), ..Self::new(alloc, bytes.unwrap_or(alloc.bytes), notes) }
    }

    pub fn is_tensor(&self) -> bool {
        self.kind == Memory::Tensor
    }

    pub fn span(&self) -> Range<u64> {
        self.address..self.address + self.bytes
    }
}

/// Each aligned word of a launch's arguments, since structs do not say which are pointers. It comes with its
/// argument's number, and whether it is all of that.
pub fn words<'a>(params: &'a [Param], mut packed: &'a [u8]) -> impl Iterator<Item = (u16, bool, u64)> {
    params.iter().zip(0..).flat_map(move |(param, argument)| {
        let bytes = packed.split_off(..param.size as usize).unwrap_or_default();
        let aligned = bytes.get(param.offset.wrapping_neg() as usize % 8..).unwrap_or_default();
        aligned.as_chunks().0.iter().map(move |word| (argument, param.size == 8, u64::from_le_bytes(*word)))
    })
}

/// Regions that do not overlap, by address.
struct Regions<T>(BTreeMap<u64, Arc<Region<T>>>);

impl<T> Regions<T> {
    fn at(&self, address: u64) -> Option<&Arc<Region<T>>> {
        self.0.range(..=address).next_back().map(|(_, region)| region).filter(|region| address < region.end)
    }

    /// The last first.
    fn overlapping(&self, span: Range<u64>) -> impl Iterator<Item = &Arc<Region<T>>> {
        self.0.range(..span.end).rev().map(|(_, region)| region).take_while(move |region| region.end > span.start)
    }

    fn clear(&mut self, span: Range<u64>) {
        loop {
            let Some(address) = self.overlapping(span.clone()).next().map(|region| region.address) else { return };
            self.0.remove(&address);
        }
    }

    fn insert(&mut self, region: Region<T>) {
        self.clear(region.address..region.end);
        self.0.insert(region.address, Arc::new(region));
    }
}

pub struct LiveMemory<T> {
    allocations: Regions<T>,
    tensors: Regions<T>,
    /// No allocation has ever been outside it. Most words of an argument are.
    bounds: Option<Range<u64>>,
    /// It rises whenever an allocation comes or goes.
    pub version: u64,
}

impl<T> Default for LiveMemory<T> {
    fn default() -> Self {
        Self { allocations: Regions(BTreeMap::new()), tensors: Regions(BTreeMap::new()), bounds: None, version: 0 }
    }
}

impl<T> LiveMemory<T> {
    pub fn add(&mut self, region: Region<T>) {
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

    /// Returns the addresses that are gone and their kind, unless it is a tensor.
    pub fn remove(&mut self, &Free { address, bytes, tensor, .. }: &Free) -> Option<(Range<u64>, Memory)> {
        if tensor {
            self.tensors.0.remove(&address);
            return None;
        }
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
    pub fn find(&self, address: u64) -> Option<&Arc<Region<T>>> {
        self.bounds.as_ref().filter(|bounds| bounds.contains(&address))?;
        self.tensors.at(address).or_else(|| self.allocations.at(address).filter(|it| !it.holds_tensors.load(Relaxed)))
    }

    /// The next tensor to begin after an address, within that many bytes.
    pub fn tensor_after(&self, address: u64, within: u64) -> Option<&Arc<Region<T>>> {
        let (start, tensor) = self.tensors.0.range(address.checked_add(1)?..).next()?;
        (start - address <= within).then_some(tensor)
    }

    pub fn is_allocated(&self, address: u64) -> bool {
        self.allocations.at(address).is_some()
    }

    /// Whether a kernel on `device` can read all of `span`, which is in `region`.
    ///
    /// A mapping may grant no access, or be for multicast, so it is trusted only under a tensor. A module's
    /// variables and a graph's memory go without a call that says so.
    pub fn can_read(&self, region: &Region<T>, span: Range<u64>, device: Device) -> bool {
        let is_readable = |around: &Region<T>| match around.kind {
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

    fn region(memory: Memory, address: u64, bytes: u64) -> Region<()> {
        let alloc = Alloc { address, bytes, memory, device: Some(0), context: Some(1), ..Alloc::default() };
        Region::new(&alloc, bytes, ())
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
        assert_eq!(
            memory.remove(&Free { address: 2000, bytes: Some(1000), ..Free::default() }),
            Some((2000..3000, Memory::Mapped))
        );
        assert!(!memory.can_read(&tensor, 1500..3500, GPU));
    }
}
