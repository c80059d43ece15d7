//! Who holds the GPU's memory, as far as allocations tell.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cudatrace_trace::event::{LaunchId, Memory};
use cudatrace_trace::text::Bytes;

use crate::fmt::counted;
use crate::model::{Allocation, ProcessModel};
use crate::stacks::Symbolizer;

const HOLDERS_SHOWN: usize = 3;

/// The live allocations of one GPU, or of the host's pinned memory, each with the bytes that are left of it.
pub struct Held<'a> {
    model: &'a ProcessModel,
    /// `None` for pinned memory, and where the trace does not say.
    device: Option<u32>,
    allocations: Vec<(u64, &'a Allocation)>,
}

impl<'a> Held<'a> {
    pub fn on_gpu(model: &'a ProcessModel, device: Option<u32>) -> Self {
        let is_wanted = |it: &Allocation| {
            !matches!(it.facts.memory, Memory::Pinned | Memory::Imported)
                && device.zip(it.facts.device).is_none_or(|(wanted, own)| wanted == own)
        };
        let only_device = model.devices.keys().next().filter(|_| model.devices.len() == 1).copied();
        Self::of(model, device.or(only_device), is_wanted)
    }

    pub fn pinned(model: &'a ProcessModel) -> Self {
        Self::of(model, None, |it| it.facts.memory == Memory::Pinned)
    }

    fn of(model: &'a ProcessModel, device: Option<u32>, is_wanted: impl Fn(&Allocation) -> bool) -> Self {
        let live = model.memory.live().filter(|(_, it)| is_wanted(it));
        Self { model, device, allocations: live.map(|(range, it)| (range.end - range.start, it)).collect() }
    }

    pub fn bytes(&self) -> u64 {
        total(&self.allocations)
    }

    pub fn capacity(&self) -> Option<u64> {
        self.model.devices.get(&self.device?)?.memory_bytes
    }

    /// `31.2 GiB of the GPU's 79.2 GiB, in 147 allocations`
    pub fn in_words(&self) -> String {
        let share = self.capacity().map_or_else(String::new, |it| format!(" of the GPU's {}", Bytes(it)));
        format!("{}{share}, in {}", Bytes(self.bytes()), counted(self.allocations.len() as u64, "allocation"))
    }

    /// How much was taken during the last quarter of the launches, where that is enough to be a leak. A job
    /// that is in a steady state takes none.
    pub fn growth(&self) -> Option<String> {
        const FEWEST_LAUNCHES: LaunchId = 100;
        const LEAST_BYTES: u64 = 256 << 20;
        let last_id = self.model.last_accepted.map(|it| it.last_id).filter(|&id| id >= FEWEST_LAUNCHES)?;
        let late: Vec<_> =
            self.allocations.iter().filter(|(_, it)| it.after_id > last_id - last_id / 4).copied().collect();
        let (taken, launches) = (total(&late), counted(last_id / 4, "launch"));
        (taken >= LEAST_BYTES.max(self.bytes() / 20)).then(|| format!("{} of it in the last {launches}", Bytes(taken)))
    }

    /// The lines that took the most, or without stacks the sizes that did.
    pub fn holders(&self, symbolizer: &mut Symbolizer) -> Vec<String> {
        let mut groups: BTreeMap<String, Vec<(u64, &Allocation)>> = BTreeMap::new();
        let has_stacks = self.allocations.iter().any(|(_, it)| it.stack.is_some());
        for &(bytes, allocation) in &self.allocations {
            let has_no_python = allocation.stack.as_ref().is_some_and(|stack| stack.python_missing.is_some());
            let name = match allocation.stack.as_ref().and_then(|stack| symbolizer.call_site(stack)) {
                _ if has_no_python => "with no Python frames, as in a backward pass".to_owned(),
                Some(site) => format!("from {site}"),
                None if has_stacks => "with no call site".to_owned(),
                None => format!("of {}", Bytes(bytes)),
            };
            groups.entry(name).or_default().push((bytes, allocation));
        }
        let mut groups: Vec<_> = groups.into_iter().map(|(name, all)| (total(&all), all.len(), name)).collect();
        groups.sort_by_key(|group| Reverse(group.0));
        let line = |(bytes, count, name)| format!("{} in {} {name}", Bytes(bytes), counted(count as u64, "allocation"));
        groups.into_iter().take(HOLDERS_SHOWN).map(line).collect()
    }
}

fn total(allocations: &[(u64, &Allocation)]) -> u64 {
    allocations.iter().fold(0, |sum, (bytes, _)| sum.saturating_add(*bytes))
}

/// What a size that no program can mean has most likely come from.
pub fn wrapped(bytes: u64) -> Option<String> {
    // More than a process can address.
    const BEYOND_ANY_MEMORY: u64 = 1 << 48;
    match bytes.cast_signed() {
        signed @ ..0 => {
            Some(format!("its size is {signed} as a signed number, so it can only have wrapped or gone negative"))
        }
        _ if bytes >= BEYOND_ANY_MEMORY => {
            Some(format!("its size, {bytes:#x}, can only have wrapped or never been set"))
        }
        _ => None,
    }
}
