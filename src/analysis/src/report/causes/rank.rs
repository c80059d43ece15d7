//! Sums a ledger by call site, and keeps what recurs and is large enough to act on.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use cudatrace_trace::event::Stack;
use foldhash::HashMap;

use super::ledger::{Entry, Key, Ledger};
use super::suspect::Subject;
use super::text::Finding;
use crate::report::sample::KernelRow;
use crate::report::schema::{Bound, Cause, CauseKind, GpuUse};
use crate::stacks::{Symbolizer, called_operator};

/// More would push the rest of the verdict off the first screen.
const MOST_CAUSES: usize = 8;
/// The occasions from which something recurs, with steps and without.
const FEWEST_STEPS: u64 = 3;
const FEWEST_OCCASIONS: u64 = 5;
/// So many waits a step at one line keep the host from ever getting ahead. That costs little where the
/// host is the slower anyway, as tracing helps to make it, and more once the other causes are mended.
const MANY_WAITS: u64 = 4;

/// The least shares of the time: for what a program seldom needs to do, and for what every program does some of.
const LEAST_SHARE: f64 = 0.03;
const LEAST_SHARE_OF_USUAL: f64 = 0.05;
/// Nearly every loop waits once or twice a step, to read its loss.
const LEAST_SHARE_OF_FEW_WAITS: f64 = 0.1;
/// A kernel is measured against the other kernels, since idle time would hide it.
const LEAST_SHARE_OF_KERNELS: f64 = 0.025;
const LEAST_SHARE_FOR_A_KERNEL: f64 = 0.0025;

/// What was found in one process, before any stack has been looked up.
#[derive(Debug)]
pub struct Evidence {
    pub(super) ledger: Ledger,
    pub(super) stacks: HashMap<u32, Arc<Stack>>,
    pub(super) kernel_names: HashMap<KernelRow, String>,
    pub(super) has_steps: bool,
    /// The trace lacks no call, so host memory in no allocation is pageable.
    pub(super) knows_pinned: bool,
    pub(super) call_cost_ns: u64,
}

impl Evidence {
    pub fn stacks(&self) -> impl Iterator<Item = &Stack> {
        self.stacks.values().map(|stack| &**stack)
    }

    /// `gpu` is the device that the verdict is about.
    pub fn into_causes(mut self, gpu: Option<&GpuUse>, symbolizer: &mut Symbolizer) -> Vec<Cause> {
        let ledger = &self.ledger;
        let is_patchy = ledger.after_unseen.saturating_sub(1) * 10 > ledger.launches;
        if is_patchy || gpu.is_some_and(|gpu| gpu.is_patchy) || ledger.elapsed_ns == 0 {
            return Vec::new();
        }
        let mut by_kind = BTreeMap::<CauseKind, Vec<(Key, Entry)>>::new();
        for (key, entry) in std::mem::take(&mut self.ledger.entries) {
            // Chance pauses, tracing's own among them, fall on a different call each time.
            if key.kind != CauseKind::HostPause || entry.occasions > 1 {
                by_kind.entry(key.kind).or_default().push((key, entry));
            }
        }
        let mut found = Vec::from_iter(gpu.and_then(|gpu| self.launch_overhead(gpu, symbolizer)));
        for (kind, entries) in by_kind {
            // Looking up native frames is slow, and no part is large if the whole is not.
            let total_ns = entries.iter().map(|(_, entry)| entry.total_ns).fold(0, u64::saturating_add);
            let count = entries.iter().map(|(_, entry)| entry.count).sum();
            if self.is_large(kind, total_ns, count) {
                found.extend(self.by_site(entries, symbolizer).into_iter().filter(|it| self.is_worth_naming(it)));
            }
        }
        found.sort_by_key(|it| (Reverse(it.entry.total_ns), it.entry.first_id, it.kind));
        let steps = self.has_steps.then_some(self.ledger.occasions);
        let causes = fewest(found).into_iter();
        causes.map(|it| it.into_cause(self.ledger.elapsed_ns, steps, self.knows_pinned)).collect()
    }

    fn site(&self, stack: u32, symbolizer: &mut Symbolizer) -> Option<String> {
        symbolizer.call_site(self.stacks.get(&stack)?)
    }

    /// Each finding takes its details from the largest of its entries.
    fn by_site(&self, mut entries: Vec<(Key, Entry)>, symbolizer: &mut Symbolizer) -> Vec<Finding> {
        entries.sort_by_key(|(key, entry)| (Reverse(entry.total_ns), entry.first_id, key.stack, key.op));
        let mut findings = HashMap::<_, Finding>::default();
        for (key, entry) in entries {
            let site = self.site(key.stack, symbolizer);
            let op = entry.op.as_deref().map(called_operator);
            let op = op.map(|op| op.forward.as_ref().unwrap_or(&op.name).to_string());
            let subject = match key.subject {
                Subject::Kernel(_) if key.kind == CauseKind::Recompile && site.is_some() => Subject::None,
                Subject::Grid(row, _) => Subject::Kernel(row),
                subject => subject,
            };
            // A line's forward and backward passes convert the same tensors.
            let place = site.clone().or(op.clone()).filter(|_| subject != Subject::Channels);
            if let Some(known) = findings.get_mut(&(subject, place.clone())) {
                known.is_spread |= known.site != site;
                known.entry.merge(entry);
                continue;
            }
            let finding = Finding {
                kind: key.kind,
                subject: key.subject,
                kernel: key.subject.kernel().and_then(|row| self.kernel_names.get(&row).cloned()),
                after: self.site(entry.after_stack, symbolizer),
                is_spread: false,
                site,
                op,
                entry,
            };
            findings.insert((subject, place), finding);
        }
        findings.into_values().collect()
    }

    fn is_large(&self, kind: CauseKind, ns: u64, count: u64) -> bool {
        let share = ns as f64 / self.ledger.elapsed_ns as f64;
        match kind {
            CauseKind::LayoutCopy | CauseKind::SlowKernel | CauseKind::SmallGrid => {
                ns as f64 >= LEAST_SHARE_OF_KERNELS * self.ledger.kernels_ns as f64 && share >= LEAST_SHARE_FOR_A_KERNEL
            }
            // Without steps, start-up cannot be told from the rest, and is made of these.
            CauseKind::HostPause | CauseKind::ModuleLoad | CauseKind::Allocation if !self.has_steps => false,
            CauseKind::HostPause | CauseKind::Copy | CauseKind::LaunchOverhead => share >= LEAST_SHARE_OF_USUAL,
            CauseKind::BlockingWait
                if self.has_steps && count >= MANY_WAITS * self.ledger.occasions.saturating_sub(1).max(1) =>
            {
                true
            }
            CauseKind::BlockingWait => self.ledger.kernels_ns > 0 && share >= LEAST_SHARE_OF_FEW_WAITS,
            _ => share >= LEAST_SHARE,
        }
    }

    fn is_worth_naming(&self, Finding { kind, entry, .. }: &Finding) -> bool {
        let ledger = &self.ledger;
        let recurs = if self.has_steps {
            // What dies down early, as allocating and loading do, is warming up.
            let lasts = (ledger.occasion - entry.last_occasion) * 2 <= ledger.occasions;
            entry.occasions >= ledger.occasions.clamp(2, FEWEST_STEPS) && lasts
        } else {
            entry.occasions >= FEWEST_OCCASIONS
        };
        // A host that goes on to wait for the GPU had that much time to spare.
        let spare_ns = entry.unsure_ns.min(ledger.blocked_ns);
        recurs && self.is_large(*kind, entry.usual_ns().saturating_sub(spare_ns), entry.count)
    }

    /// The short gaps that neither waits nor tracing explain, where the verdict names such gaps too.
    fn launch_overhead(&self, gpu: &GpuUse, symbolizer: &mut Symbolizer) -> Option<Finding> {
        let (kind, gaps) = (CauseKind::LaunchOverhead, self.ledger.launching);
        let ours_ns = gpu.cost_in_calls_ns().max(gaps.count * self.call_cost_ns);
        let total_ns = gaps.ns.min(gpu.own_idle().launching_ns).saturating_sub(ours_ns);
        if !gpu.causes.contains(&Bound::Launch) || !self.is_large(kind, total_ns, gaps.count) {
            return None;
        }
        let mut sites = BTreeMap::<Option<String>, u64>::new();
        for (&stack, gaps) in &self.ledger.launching_by_stack {
            *sites.entry(self.site(stack, symbolizer)).or_default() += gaps.ns;
        }
        let is_spread = sites.len() > 1;
        let site = sites.into_iter().max_by_key(|&(_, ns)| ns).and_then(|(site, _)| site);
        let mut entry = Entry::default();
        (entry.total_ns, entry.count, entry.occasions) = (total_ns, gaps.count, self.ledger.occasions);
        entry.first_id = self.ledger.first_id?;
        Some(Finding { kind, subject: Subject::None, kernel: None, site, after: None, op: None, is_spread, entry })
    }
}

/// Cuts a ranked list to its length. The largest of each kind stays ahead of a kind's second.
fn fewest(mut ranked: Vec<Finding>) -> Vec<Finding> {
    let mut kinds = Vec::new();
    let is_repeat = Vec::from_iter(ranked.iter().map(|it| {
        let is_repeat = kinds.contains(&it.kind);
        kinds.extend((!is_repeat).then_some(it.kind));
        is_repeat
    }));
    for at in (0..ranked.len()).rev() {
        if ranked.len() > MOST_CAUSES && is_repeat[at] {
            ranked.remove(at);
        }
    }
    ranked.truncate(MOST_CAUSES);
    ranked
}
