//! How much GPU memory a process holds, as `cudatrace memory` counts it.

use std::collections::BTreeMap;

use cudatrace_trace::event::Memory;

use super::schema::{Counted, MemoryUse};
use crate::model::ProcessModel;

#[derive(Debug, Default)]
struct Gauge {
    by_device: BTreeMap<Option<u32>, u64>,
    peak_bytes: u64,
}

impl Gauge {
    fn bytes(&self) -> u64 {
        self.by_device.values().fold(0, |sum, bytes| sum.saturating_add(*bytes))
    }

    fn reading(&self, of: Counted) -> Option<MemoryUse> {
        (self.peak_bytes > 0).then(|| MemoryUse { of, bytes: self.bytes(), peak_bytes: self.peak_bytes })
    }
}

#[derive(Debug, Default)]
pub struct Gauges {
    tensors: Gauge,
    allocations: Gauge,
}

impl Gauges {
    /// Takes what the model's latest note changed.
    pub fn add(&mut self, model: &ProcessModel) {
        for change in &model.memory.changes {
            let facts = &change.allocation.facts;
            if matches!(facts.memory, Memory::Pinned | Memory::Imported) {
                continue;
            }
            let gauge = if facts.is_tensor() { &mut self.tensors } else { &mut self.allocations };
            let bytes = gauge.by_device.entry(facts.device).or_default();
            *bytes = match change.is_free {
                true => bytes.saturating_sub(change.bytes),
                // An allocator's own count also holds the tensors that the trace lacks.
                false => facts.allocated_bytes.unwrap_or(bytes.saturating_add(change.bytes)),
            };
            gauge.peak_bytes = gauge.peak_bytes.max(gauge.bytes());
        }
    }

    /// Forgets what is held, for a new model to say it again. The peaks stay.
    pub fn start_over(&mut self) {
        self.tensors.by_device.clear();
        self.allocations.by_device.clear();
    }

    pub fn reading(&self) -> Option<MemoryUse> {
        self.tensors.reading(Counted::Tensors).or(self.allocations.reading(Counted::Allocations))
    }
}
