//! The running account of one GPU's tensors, or of its allocations, by who made them.

use std::cmp::Reverse;
use std::sync::Arc;

use cudatrace_trace::event::{LaunchId, TensorType};
use foldhash::HashMap;

use super::schema::{Alike, Growth, Holder, Holding, Maker, Moment, Usage};
use super::trend::{Trend, Window};
use crate::model::{Allocation, Change};

/// Past this many accounts, new ones are told apart only by their line, or else their operator.
const MOST_ACCOUNTS: usize = 1 << 16;

/// The engine wraps each node of the backward pass in an operator of this name and the node's own.
const BACKWARD_NODE: &str = "autograd::engine::evaluate_function: ";
/// Growth is slight if it is less than this a step, and less than a thousandth of the peak. A list of losses is.
const SLIGHT_BYTES: u64 = 64 << 10;

/// The moments that are kept.
#[derive(Clone, Copy)]
pub enum When {
    Peak,
    End,
}

#[derive(Clone, Copy, Default)]
struct Amount {
    bytes: u64,
    count: u64,
}

impl Amount {
    fn apply(&mut self, change: &Change) {
        if change.is_free {
            self.bytes = self.bytes.saturating_sub(change.bytes);
            self.count = self.count.saturating_sub(u64::from(change.bytes == change.allocation.facts.bytes));
        } else {
            (self.bytes, self.count) = (self.bytes.saturating_add(change.bytes), self.count + 1);
        }
    }
}

/// What one maker made alike: by operator and type.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Part {
    maker: usize,
    op: Option<Arc<str>>,
    ty: Option<TensorType>,
}

/// A moment moves on too often to copy every account. So each saves its amount at its first change afterwards.
struct Account {
    part: Part,
    now: Amount,
    /// For each moment, the amount and the number of the marking that it was saved for.
    saved: [(Amount, u64); 2],
}

impl Account {
    fn at(&self, when: usize, marking: u64) -> Amount {
        if self.saved[when].1 == marking { self.saved[when].0 } else { self.now }
    }
}

struct Total {
    maker: Maker,
    now: Amount,
    /// Of its bytes, and of its count, which batches of varying size do not disturb.
    trends: [Trend; 2],
    has_changed: bool,
}

#[derive(Default)]
pub struct Ledger {
    makers: HashMap<Maker, usize>,
    totals: Vec<Total>,
    /// The makers whose total has changed since the last step.
    changed: Vec<usize>,
    parts: HashMap<Part, usize>,
    accounts: Vec<Account>,
    /// Of a tensor's allocator, its own count, which also holds what the trace has lost.
    pub bytes: u64,
    reserved_bytes: Option<u64>,
    trend: Trend,
    /// For each moment, what stood then, and how often it has been marked.
    moments: [(Moment, u64); 2],
}

impl Ledger {
    pub fn apply(&mut self, change: &Change, site: Option<&Arc<str>>) {
        let at = self.account_of(&change.allocation, site);
        let account = &mut self.accounts[at];
        for (saved, (_, marking)) in account.saved.iter_mut().zip(&self.moments) {
            if saved.1 != *marking {
                *saved = (account.now, *marking);
            }
        }
        account.now.apply(change);
        let total = &mut self.totals[account.part.maker];
        total.now.apply(change);
        if !std::mem::replace(&mut total.has_changed, true) {
            self.changed.push(account.part.maker);
        }
        let facts = &change.allocation.facts;
        if change.is_free {
            self.bytes = self.bytes.saturating_sub(change.bytes);
        } else {
            self.bytes = facts.allocated_bytes.unwrap_or(self.bytes.saturating_add(change.bytes));
            self.reserved_bytes = facts.reserved_bytes;
        }
    }

    /// Takes the totals of an allocator that has refused a tensor, and may have emptied its cache first.
    pub fn restate(&mut self, allocated_bytes: Option<u64>, reserved_bytes: Option<u64>) {
        self.bytes = allocated_bytes.unwrap_or(self.bytes);
        self.reserved_bytes = reserved_bytes.or(self.reserved_bytes);
    }

    /// Accounts are never closed, so a free finds the same one as its allocation did.
    fn account_of(&mut self, allocation: &Allocation, site: Option<&Arc<str>>) -> usize {
        let (facts, is_full) = (&allocation.facts, self.accounts.len() >= MOST_ACCOUNTS);
        let op = allocation.op.as_ref().and_then(|op| op.outwards().last()).map(|op| &op.name);
        let op = op.map(|name| name.strip_prefix(BACKWARD_NODE).map_or_else(|| name.clone(), Arc::from));
        let mut maker = match (site, &op) {
            (Some(site), _) => Maker { call_site: Some(site.clone()), ..Maker::default() },
            (None, Some(op)) => Maker { op: Some(op.clone()), ..Maker::default() },
            (None, None) => Maker { each_bytes: Some(facts.bytes), ..Maker::default() },
        };
        if is_full && !self.makers.contains_key(&maker) {
            maker = Maker::default();
        }
        let maker = *self.makers.entry(maker).or_insert_with_key(|maker| {
            let maker = maker.clone();
            self.totals.push(Total { maker, now: Amount::default(), trends: Default::default(), has_changed: false });
            self.totals.len() - 1
        });
        let mut part = Part { maker, op, ty: facts.tensor_type() };
        if is_full && !self.parts.contains_key(&part) {
            part = Part { maker, op: None, ty: None };
        }
        *self.parts.entry(part).or_insert_with_key(|part| {
            self.accounts.push(Account { part: part.clone(), now: Amount::default(), saved: Default::default() });
            self.accounts.len() - 1
        })
    }

    pub fn is_above_its_peak(&self) -> bool {
        self.bytes > self.moments[When::Peak as usize].0.bytes
    }

    /// `cuda_bytes` is all that the GPU's allocations hold.
    pub fn mark(&mut self, when: When, time_ns: u64, after_id: LaunchId, cuda_bytes: u64) {
        let (moment, marking) = &mut self.moments[when as usize];
        let Self { bytes, reserved_bytes, .. } = *self;
        let other_bytes = reserved_bytes.map(|reserved| cuda_bytes.saturating_sub(reserved));
        *moment = Moment { bytes, reserved_bytes, other_bytes, time_ns, after_id };
        *marking += 1;
    }

    pub fn add_step(&mut self, step: u64, window: Window) {
        self.trend.add(step, self.bytes, window);
        for maker in self.changed.drain(..) {
            let Total { now, trends, has_changed, .. } = &mut self.totals[maker];
            trends[0].add(step, now.bytes, window);
            trends[1].add(step, now.count, window);
            *has_changed = false;
        }
    }

    /// `None` if no moment was marked.
    pub fn usage(&self, window: Window) -> Option<Usage> {
        let grows = |it: &&Total| it.trends.iter().any(|trend| trend.grows(window));
        let growth = self.totals.iter().filter(grows);
        let growth =
            growth.map(|it| Growth { maker: it.maker.clone(), bytes_per_step: it.trends[0].rise_a_step(window) });
        let mut growth = Vec::from_iter(growth.filter(|it| it.bytes_per_step > 0));
        growth.sort_by_key(|it| Reverse(it.bytes_per_step));
        // What one line gains another may have lost, as when a queue is worked off.
        if self.trend.is_level() {
            growth.clear();
        }
        let bytes_per_step = growth.iter().fold(0, |sum: u64, it| sum.saturating_add(it.bytes_per_step));
        let (peak, end) = (self.holding(When::Peak), self.holding(When::End));
        let (bytes_per_step, growth, slight_growth) = match bytes_per_step < SLIGHT_BYTES.min(peak.moment.bytes / 1000)
        {
            true => (0, Vec::new(), growth),
            false => (bytes_per_step, growth, Vec::new()),
        };
        (peak.moment.bytes > 0).then_some(Usage { peak, end, bytes_per_step, growth, slight_growth })
    }

    fn holding(&self, when: When) -> Holding {
        let (moment, marking) = self.moments[when as usize];
        let mut amounts = Vec::from_iter(self.accounts.iter().map(|it| (it.at(when as usize, marking), &it.part)));
        amounts.retain(|(amount, _)| amount.bytes > 0);
        amounts.sort_by_key(|(amount, part)| (part.maker, Reverse(amount.bytes)));
        let mut holders = Vec::from_iter(amounts.chunk_by(|a, b| a.1.maker == b.1.maker).map(|parts| {
            let (largest, part) = parts[0];
            Holder {
                maker: self.totals[part.maker].maker.clone(),
                bytes: parts.iter().fold(0, |sum, it| sum.saturating_add(it.0.bytes)),
                count: parts.iter().map(|it| it.0.count).sum(),
                largest: part.ty.clone().map(|ty| Alike {
                    op: part.op.clone(),
                    ty,
                    bytes: largest.bytes,
                    count: largest.count,
                }),
            }
        }));
        holders.sort_by_key(|it| Reverse(it.bytes));
        let unknown_bytes = holders.iter().fold(moment.bytes, |rest, it| rest.saturating_sub(it.bytes));
        Holding { moment, unknown_bytes, holders }
    }
}
