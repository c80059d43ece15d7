//! GPU memory over time, at a pace that can be drawn.

use std::collections::BTreeMap;

use cudatrace_trace::event::Memory;

use crate::model::Change;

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

    fn apply(&mut self, Change { allocation, bytes, is_free }: &Change) {
        let changed = |total: u64| if *is_free { total.saturating_sub(*bytes) } else { total.saturating_add(*bytes) };
        if allocation.facts.is_tensor() {
            let stated = |total: Option<u64>| total.filter(|_| !is_free);
            let tensors = self.tensors.get_or_insert_default();
            tensors.allocated_bytes =
                stated(allocation.facts.allocated_bytes).unwrap_or(changed(tensors.allocated_bytes));
            tensors.reserved_bytes = stated(allocation.facts.reserved_bytes).unwrap_or(tensors.reserved_bytes);
            return;
        }
        let before = self.cuda_bytes;
        self.cuda_bytes = changed(before);
        // The allocator reports nothing when it empties its cache, but it cannot hold more than CUDA gave.
        if let Some(tensors) = self.tensors.as_mut().filter(|tensors| tensors.reserved_bytes <= before) {
            tensors.reserved_bytes = tensors.reserved_bytes.min(self.cuda_bytes);
        }
    }
}

/// Follows the totals of one process.
#[derive(Default)]
pub(super) struct Totals(BTreeMap<u32, MemoryUse>);

impl Totals {
    /// Takes what the latest note did, and gives the use of each device that it bore on.
    pub fn add(&mut self, changes: &[Change], time_ns: u64) -> impl Iterator<Item = MemoryUse> {
        let on_gpu =
            changes.iter().filter(|it| !matches!(it.allocation.facts.memory, Memory::Pinned | Memory::Imported));
        let mut devices = Vec::new();
        for change in on_gpu {
            let device = change.allocation.facts.device.unwrap_or(0);
            let now = self.0.entry(device).or_insert(MemoryUse { device, ..MemoryUse::default() });
            // Threads' notes can come slightly out of order, and a curve cannot go back.
            now.time_ns = now.time_ns.max(time_ns);
            now.apply(change);
            if !devices.contains(&device) {
                devices.push(device);
            }
        }
        devices.into_iter().map(|device| self.0[&device])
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
