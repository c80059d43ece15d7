//! Each device's memory over time, in a bounded number of points.

use std::collections::BTreeMap;
use std::io;

use serde::Serialize;

use super::packed::pack_changes;
use crate::timeline::{MemoryUse, Thinner};

/// Of one process, whose devices share them.
const MOST_DEVICES: usize = 16;

/// The curves of the process being read.
#[derive(Default)]
pub(super) struct Curves {
    most_points: usize,
    by_device: BTreeMap<u32, Points>,
}

struct Points {
    kept: Vec<MemoryUse>,
    thinner: Thinner,
    peak: MemoryUse,
}

#[derive(Serialize)]
pub(super) struct Curve {
    pub device: u32,
    /// The curve is of tensors, under what their allocator has reserved; else of CUDA's allocations.
    of_tensors: bool,
    peak_ns: u64,
    peak_bytes: u64,
    /// The timeline was full before the process ended, so a higher peak may follow.
    is_cut: bool,
    count: usize,
    /// Times, bytes in use and bytes reserved.
    columns: [String; 3],
}

impl Curves {
    pub fn new(most_points: usize) -> Self {
        Self { most_points, by_device: BTreeMap::new() }
    }

    pub fn add(&mut self, now: MemoryUse) {
        if self.by_device.len() == MOST_DEVICES && !self.by_device.contains_key(&now.device) {
            return;
        }
        let new = || Points { kept: Vec::new(), thinner: Thinner::new(1), peak: now };
        let points = self.by_device.entry(now.device).or_insert_with(new);
        points.kept.extend(points.thinner.add(now));
        if now.height() > points.peak.height() {
            points.peak = now;
        }
        while self.by_device.values().map(|points| points.kept.len()).sum::<usize>() > self.most_points {
            self.by_device.values_mut().max_by_key(|points| points.kept.len()).into_iter().for_each(Points::coarsen);
        }
    }

    pub fn finish(self, is_cut: bool) -> io::Result<Vec<Curve>> {
        let curve = |(device, Points { mut kept, mut thinner, peak }): (u32, Points)| {
            kept.extend(thinner.finish());
            let of_tensors = peak.tensors.is_some();
            kept.retain(|point| point.tensors.is_some() == of_tensors);
            let used = |point: &MemoryUse| point.tensors.map_or(point.cuda_bytes, |it| it.allocated_bytes);
            let columns = [
                pack_changes(kept.iter().map(|point| point.time_ns))?,
                pack_changes(kept.iter().map(used))?,
                pack_changes(kept.iter().map(|point| point.tensors.map_or(0, |it| it.reserved_bytes)))?,
            ];
            let (peak_ns, peak_bytes) = (peak.time_ns, used(&peak));
            Ok(Curve { device, of_tensors, peak_ns, peak_bytes, is_cut, count: kept.len(), columns })
        };
        self.by_device.into_iter().map(curve).collect()
    }
}

impl Points {
    fn coarsen(&mut self) {
        let mut wider = Thinner::new(self.thinner.interval_ns.saturating_mul(2));
        let all = std::mem::take(&mut self.kept).into_iter().chain(self.thinner.finish());
        self.kept = all.flat_map(|point| wider.add(point)).collect();
        self.thinner = wider;
    }
}
