//! GPU memory over time, at a pace that can be drawn.

use std::collections::{BTreeMap, HashMap};

use cudatrace_trace::event::{Alloc, Body, Free, Memory, Note};

/// What a process held on one device, from a moment on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MemoryUse {
    pub device: u32,
    pub time_ns: u64,
    /// What CUDA's own calls have allocated.
    pub cuda_bytes: u64,
    /// `None` until PyTorch's allocator has reported a tensor.
    pub tensors: Option<TensorUse>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TensorUse {
    pub allocated_bytes: u64,
    pub reserved_bytes: u64,
}

impl MemoryUse {
    /// Orders uses so that the peak is the greatest: by tensors, where there are any.
    pub fn height(&self) -> (Option<u64>, u64) {
        match self.tensors {
            Some(tensors) => (Some(tensors.allocated_bytes), 0),
            None => (None, self.cuda_bytes),
        }
    }
}

struct Block {
    bytes: u64,
    device: u32,
    context: Option<u32>,
}

/// Follows the totals of one process.
#[derive(Default)]
pub(super) struct Totals {
    uses: BTreeMap<u32, MemoryUse>,
    /// Both are by address, since a free does not name its device.
    blocks: BTreeMap<u64, Block>,
    tensor_devices: HashMap<u64, u32>,
}

impl Totals {
    /// The use that the note leaves, if it changes one.
    pub fn add(&mut self, note: &Note) -> Option<MemoryUse> {
        let device = match &note.body {
            _ if note.call.as_ref().is_some_and(|call| call.status != Some(0)) => None,
            Body::Alloc(alloc) if alloc.address == 0 => None,
            Body::Alloc(alloc) if alloc.is_tensor() => Some(self.add_tensor(alloc)),
            Body::Alloc(alloc) if matches!(alloc.memory, Memory::Pinned | Memory::Imported) => None,
            Body::Alloc(alloc) => Some(self.add_block(alloc)),
            Body::Free(free) if free.tensor => self.free_tensor(free),
            Body::Free(free) => {
                let freed = self.blocks.range(free.address..=free.address.saturating_add(free.bytes.unwrap_or(1).max(1) - 1));
                self.free_blocks(Vec::from_iter(freed.map(|(&address, _)| address)))
            }
            Body::ContextEnd(end) if end.context.is_some() => {
                let owned = self.blocks.iter().filter(|(_, block)| block.context == end.context);
                self.free_blocks(Vec::from_iter(owned.map(|(&address, _)| address)))
            }
            _ => None,
        };
        let now = self.use_of(device?);
        // Threads' notes can come slightly out of order, and a curve cannot go back.
        now.time_ns = now.time_ns.max(note.time_ns);
        Some(*now)
    }

    fn use_of(&mut self, device: u32) -> &mut MemoryUse {
        self.uses.entry(device).or_insert(MemoryUse { device, ..MemoryUse::default() })
    }

    fn add_tensor(&mut self, alloc: &Alloc) -> u32 {
        let device = alloc.device.unwrap_or(0);
        self.tensor_devices.insert(alloc.address, device);
        let tensors = self.use_of(device).tensors.get_or_insert_default();
        tensors.allocated_bytes = alloc.allocated_bytes.unwrap_or(tensors.allocated_bytes.saturating_add(alloc.bytes));
        tensors.reserved_bytes = alloc.reserved_bytes.unwrap_or(tensors.reserved_bytes).max(tensors.allocated_bytes);
        device
    }

    fn free_tensor(&mut self, free: &Free) -> Option<u32> {
        let device = self.tensor_devices.remove(&free.address)?;
        let tensors = self.use_of(device).tensors.as_mut()?;
        tensors.allocated_bytes = tensors.allocated_bytes.saturating_sub(free.bytes?);
        Some(device)
    }

    fn add_block(&mut self, alloc: &Alloc) -> u32 {
        // A global is noted each time that it is looked up.
        self.free_blocks([alloc.address]);
        let device = alloc.device.unwrap_or(0);
        self.blocks.insert(alloc.address, Block { bytes: alloc.bytes, device, context: alloc.context });
        let now = self.use_of(device);
        now.cuda_bytes = now.cuda_bytes.saturating_add(alloc.bytes);
        device
    }

    fn free_blocks(&mut self, addresses: impl IntoIterator<Item = u64>) -> Option<u32> {
        let mut device = None;
        for address in addresses {
            let Some(block) = self.blocks.remove(&address) else { continue };
            let now = self.use_of(block.device);
            let before = now.cuda_bytes;
            now.cuda_bytes = before.saturating_sub(block.bytes);
            // The allocator reports nothing when it empties its cache, but it cannot hold more than CUDA gave.
            if let Some(tensors) = now.tensors.as_mut().filter(|tensors| tensors.reserved_bytes <= before) {
                tensors.reserved_bytes = tensors.reserved_bytes.min(now.cuda_bytes).max(tensors.allocated_bytes);
            }
            device = Some(block.device);
        }
        device
    }
}

/// Of one device's uses in each interval, keeps the highest and the last, so that no peak is lost.
#[derive(Debug)]
pub(crate) struct Thinner {
    pub interval_ns: u64,
    held: Option<(MemoryUse, MemoryUse)>,
}

impl Thinner {
    pub fn new(interval_ns: u64) -> Self {
        Self { interval_ns, held: None }
    }

    /// Gives what is kept of an interval that `now` has left.
    pub fn add(&mut self, now: MemoryUse) -> impl Iterator<Item = MemoryUse> + use<> {
        let interval = |it: &MemoryUse| it.time_ns / self.interval_ns;
        let ended = self.held.take_if(|(_, last)| interval(last) != interval(&now));
        let highest = self.held.map(|(highest, _)| highest).filter(|highest| highest.height() >= now.height());
        self.held = Some((highest.unwrap_or(now), now));
        kept(ended)
    }

    pub fn finish(&mut self) -> impl Iterator<Item = MemoryUse> + use<> {
        kept(self.held.take())
    }
}

fn kept(held: Option<(MemoryUse, MemoryUse)>) -> impl Iterator<Item = MemoryUse> {
    held.into_iter().flat_map(|(highest, last)| (highest != last).then_some(highest).into_iter().chain([last]))
}
