//! Which kernels and operators the change in GPU time comes from.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::catalog::{Catalog, NameId};
use super::changes::KernelName;
use super::origin::{Origin, Origins};
use super::process::Totals;
use super::time::{KernelTime, OperatorTime, TimeChange};
use crate::stacks::Symbolizer;

/// `None` unless both sides have GPU times.
pub fn time_change(catalog: &Catalog, a: &Totals, b: &Totals, symbolizer: &mut Symbolizer) -> Option<TimeChange> {
    let kernel = |name| {
        let (a, b) = (a.usage(name), b.usage(name));
        let kernel = KernelName::of(&catalog.name(name).kernel);
        KernelTime { kernel, a_ns: a.gpu_ns, b_ns: b.gpu_ns, a_count: a.launches, b_count: b.launches }
    };
    (a.time.timed > 0 && b.time.timed > 0).then(|| {
        let mut kernels: Vec<KernelTime> = (0..catalog.names.len() as NameId).map(kernel).collect();
        kernels.sort_by_key(|kernel| Reverse(kernel.a_ns.abs_diff(kernel.b_ns)));
        TimeChange { a: a.time, b: b.time, kernels, ops: operators(&catalog.origins, [a, b], symbolizer) }
    })
}

/// Operators are matched by name alone, since an edit moves the lines.
fn operators(origins: &Origins, sides: [&Totals; 2], symbolizer: &mut Symbolizer) -> Vec<OperatorTime> {
    if !sides.iter().all(|side| side.origins_ns.keys().any(|&id| origins.op(id).is_some())) {
        return Vec::new();
    }
    let mut by_op = BTreeMap::<&str, [BTreeMap<Origin, u64>; 2]>::new();
    for (side, totals) in sides.into_iter().enumerate() {
        for (&id, &ns) in &totals.origins_ns {
            if let Some(op) = origins.op(id) {
                let sum = by_op.entry(op).or_default()[side].entry(origins.get(id, symbolizer)).or_default();
                *sum = sum.saturating_add(ns);
            }
        }
    }
    let operator = |[a, b]: [BTreeMap<Origin, u64>; 2]| {
        let [a_ns, b_ns] = [&a, &b].map(|sites| sites.values().copied().fold(0, u64::saturating_add));
        let (origin, _) = if a_ns > b_ns { a } else { b }.into_iter().max_by_key(|&(_, ns)| ns)?;
        Some(OperatorTime { origin, a_ns, b_ns })
    };
    let mut ops = Vec::from_iter(by_op.into_values().filter_map(operator));
    ops.sort_by_key(|op| Reverse(op.a_ns.abs_diff(op.b_ns)));
    ops
}
