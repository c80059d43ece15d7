//! One beginning of NaN, and what became of it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use cudatrace_trace::event::{Buffer, Counts, Dtype, LaunchId, Operator};

use crate::findings::nan::{BufferFacts, NanOutcome};
use crate::model::ProcessModel;
use crate::values::{Work, types};

/// A buffer at one moment.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub address: u64,
    pub bytes: u64,
    pub dtype: Dtype,
    pub shape: Option<Vec<u64>>,
    pub counts: Counts,
}

impl Sighting {
    pub(super) fn of(
        buffer: &Buffer,
        dtype: Dtype,
        counts: Counts,
        model: &ProcessModel,
        op: Option<&Operator>,
    ) -> Self {
        Self {
            address: buffer.address,
            bytes: buffer.bytes,
            dtype,
            shape: types::shape(buffer, dtype, model, op),
            counts,
        }
    }

    pub fn in_words(&self) -> String {
        types::in_words(self.bytes, Some(self.dtype), self.shape.as_deref())
    }

    pub fn facts(&self) -> BufferFacts {
        let Self { address, bytes, dtype, ref shape, counts: Counts { nan, inf } } = *self;
        BufferFacts { address: format!("{address:#x}"), bytes, dtype, shape: shape.clone(), nan, inf }
    }
}

/// What first wrote some Inf.
pub type InfSource = Rc<Work>;

/// An input that held Inf.
#[derive(Debug)]
pub struct InfInput {
    /// `None` if an earlier kernel of the operator read it, and left this one a workspace.
    pub buffer: Option<Sighting>,
    pub sources: Vec<InfSource>,
}

#[derive(Debug)]
pub enum Cause {
    /// Its inputs held no NaN.
    Computed,
    /// It wrote NaN as a constant.
    Filled,
    Host,
    Collective,
    /// This input held NaN that nothing is known to have put there. That work wrote to it last, if any did.
    Stale(Sighting, Option<Rc<Work>>),
    /// It was there before the launch or the copy, and not when this launch last reached the buffer.
    Unscanned(Option<LaunchId>),
}

#[derive(Debug)]
pub struct Outbreak {
    pub work: Rc<Work>,
    pub cause: Cause,
    pub buffer: Sighting,
    pub inf_inputs: Vec<InfInput>,
    /// Why the launch may not be the one that made it.
    pub doubt: Cell<Option<&'static str>>,
    pub is_selected: bool,
    pub fate: Fate,
}

#[derive(Debug, Default)]
pub struct Fate {
    /// How many later launches passed it on.
    pub spread: Cell<u64>,
    /// One of them computed with it.
    pub is_used: Cell<bool>,
    /// The launch before the first copy that took it to the host.
    pub host_after: Cell<Option<LaunchId>>,
    /// It got into a single number, such as a loss.
    pub is_in_scalar: Cell<bool>,
    /// Some buffer held it to its end, and nothing passed it on from there or replaced it.
    pub is_in_result: Cell<bool>,
    pub replaced_by: Cell<Option<LaunchId>>,
    /// Loss scaling skipped its step.
    pub is_skipped: Cell<bool>,
    /// A backward pass after that step still passed it on.
    pub has_outlived_skip: Cell<bool>,
}

impl Outbreak {
    pub(super) fn new(work: Rc<Work>, cause: Cause, buffer: Sighting, is_selected: bool) -> Self {
        Self { work, cause, buffer, inf_inputs: Vec::new(), doubt: Cell::new(None), is_selected, fate: Fate::default() }
    }

    /// Loss scaling can be behind it.
    pub fn is_in_gradients(&self) -> bool {
        let mut sources = self.inf_inputs.iter().flat_map(|input| &input.sources).peekable();
        self.work.is_backward() || sources.peek().is_some() && sources.all(|source| source.is_backward())
    }

    /// `has_holes` says that launches which the trace lacks may have written what looks unwritten.
    fn outcome(&self, has_holes: bool) -> NanOutcome {
        let fate = &self.fate;
        let has_reached_host = fate.host_after.get().is_some();
        let matters = match self.cause {
            Cause::Computed | Cause::Collective => true,
            // Programs mark missing values with NaN.
            Cause::Filled | Cause::Host => fate.is_used.get(),
            Cause::Unscanned(_) => fate.is_used.get() || has_reached_host,
            // Programs compute on padding, and never look at the result.
            Cause::Stale(..) => has_holes || has_reached_host || fate.is_in_scalar.get(),
        };
        match () {
            () if fate.is_skipped.get() && !fate.has_outlived_skip.get() => NanOutcome::Discarded,
            () if !matters => NanOutcome::Unused,
            () if fate.replaced_by.get().is_some() && !fate.is_in_result.get() && !has_reached_host => {
                NanOutcome::Replaced
            }
            () => NanOutcome::Lasted,
        }
    }
}

/// That a buffer holds the NaN of some outbreaks.
#[derive(Debug, Default)]
pub(super) struct Taint {
    /// Earliest first.
    pub outbreaks: Vec<Rc<Outbreak>>,
    /// A launch has passed it on or replaced it; or the buffer only may hold it.
    pub is_accounted_for: bool,
}

impl Drop for Taint {
    fn drop(&mut self) {
        self.outbreaks.iter().filter(|_| !self.is_accounted_for).for_each(|it| it.fate.is_in_result.set(true));
    }
}

/// The first outbreak of each outcome, and how many there were.
#[derive(Debug, Default)]
pub struct Summary {
    pub firsts: BTreeMap<NanOutcome, (Rc<Outbreak>, u64)>,
    /// Of loss scaling: its steps, those that it skipped, and how many of those came in a row at the end.
    pub steps: u64,
    pub skipped: u64,
    pub skipped_at_end: u64,
    /// The flags that narrow the trace leave out an outbreak that lasted.
    pub has_left_out: bool,
}

impl Summary {
    pub(super) fn add(&mut self, outbreak: Rc<Outbreak>, has_holes: bool) {
        let outcome = outbreak.outcome(has_holes);
        if !outbreak.is_selected {
            self.has_left_out |= outcome == NanOutcome::Lasted;
            return;
        }
        let (first, count) = self.firsts.entry(outcome).or_insert_with(|| (outbreak.clone(), 0));
        *count += 1;
        let order = |it: &Outbreak| (it.work.id, it.work.launch.is_some());
        if order(&outbreak) < order(first) {
            *first = outbreak;
        }
    }
}
