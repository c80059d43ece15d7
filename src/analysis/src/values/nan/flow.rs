//! What goes into one launch, and what that makes of the buffers that it changes.

use std::rc::Rc;

use cudatrace_trace::event::{Counts, Dtype, Launch, Skipped};

use super::held::{MOST_SOURCES, Reached, Stale, inf_sources_of, outbreaks_of};
use super::operators::Role;
use super::outbreak::{Cause, InfInput, InfSource, Outbreak, Taint};
use crate::model::ProcessModel;
use crate::values::{Work, types, user_of};

const UNORDERED: &str = "another launch reached the same buffer, with nothing to order the two";
const UNTYPED_INPUT: &str = "an input of no known type would read as NaN";
const UNREAD_INPUT: &str = "one of its buffers was not scanned";

pub(super) struct Flow<'a> {
    model: &'a ProcessModel,
    launch: &'a Launch<'a>,
    role: Role,
    call: u64,
    /// Those of its inputs, or else the one that it begins.
    pub outbreaks: Vec<Rc<Outbreak>>,
    is_inherited: bool,
    inf_sources: Vec<InfSource>,
    has_inf_input: bool,
    /// It has passed the NaN of its inputs on, or replaced it.
    has_dealt_with_nan: bool,
}

impl<'a> Flow<'a> {
    pub fn new(model: &'a ProcessModel, launch: &'a Launch<'a>, role: Role, call: u64, all: &[Reached<'_>]) -> Self {
        let inputs = || all.iter().filter(|it| it.is_input() && role != Role::Fills);
        let outbreaks = outbreaks_of(inputs().flat_map(|it| &it.held.taint.outbreaks));
        let inf_sources = inf_sources_of(inputs().flat_map(|it| &it.held.inf_sources));
        let holds_inf = |it: &Reached<'_>| it.before.is_some_and(|it| it.inf > 0) && it.held.stale.is_none();
        let (is_inherited, has_inf_input) = (!outbreaks.is_empty(), !inf_sources.is_empty() || inputs().any(holds_inf));
        Self {
            model,
            launch,
            role,
            call,
            outbreaks,
            is_inherited,
            inf_sources,
            has_inf_input,
            has_dealt_with_nan: false,
        }
    }

    /// Whether the NaN in a buffer are now those of the launch's outbreaks.
    fn taints(&self, it: &Reached<'_>) -> bool {
        // Writing a part of a buffer leaves its stale bytes. A result can be just what its block held before.
        let is_written = it.buffer.new || it.buffer.is_changed() && it.held.stale.is_none();
        it.has_gained_nan() || self.is_inherited && self.leaves_nan(it) && is_written
    }

    fn leaves_nan(&self, it: &Reached<'_>) -> bool {
        it.holds_nan() && !(self.role.can_replace() && it.may_hold_only_a_stale_end())
    }

    /// Tells the outbreaks of its inputs what became of their NaN.
    pub fn pass_on(&mut self, all: &[Reached<'_>], is_backward: impl Fn() -> bool) {
        let passes_on = self.is_inherited && all.iter().any(|it| self.taints(it));
        let replaces = self.role.can_replace() && !all.iter().any(|it| it.buffer.is_changed() && self.leaves_nan(it));
        self.has_dealt_with_nan = passes_on || replaces;
        for fate in self.outbreaks.iter().map(|outbreak| &outbreak.fate) {
            if passes_on {
                fate.spread.update(|count| count + 1);
                fate.is_used.update(|is_used| is_used || self.role.computes());
                fate.has_outlived_skip.update(|has| has || fate.is_skipped.get() && is_backward());
            } else if replaces {
                fate.replaced_by.update(|first| first.or(Some(self.launch.id)));
            }
        }
    }

    /// The outbreak that the launch begins, if it begins one.
    pub fn new_outbreak(&self, all: &[Reached<'_>], work: impl Fn() -> Rc<Work>, selected: bool) -> Option<Outbreak> {
        let made = all.iter().find(|it| it.has_gained_nan()).filter(|_| !self.is_inherited)?;
        let sighting =
            |it: &Reached<'_>, counts: Counts| it.sighting(counts, self.model, self.launch.op.map(|op| &**op));
        let inputs = || all.iter().filter(|it| it.is_input());
        let mut others = inputs().filter(|it| it.buffer.address != made.buffer.address);
        let stale = others.find_map(|it| Some((it.held.stale.clone()?, sighting(it, it.before?))));
        let cause = match (self.role, stale) {
            (Role::Poisons, _) | (Role::Moves | Role::Selects | Role::Replaces, Some(_)) => return None,
            // NaN can only have come in as a constant.
            (Role::Fills | Role::Replaces, _) => Cause::Filled,
            (Role::Exchanges, _) => Cause::Collective,
            (_, Some((Stale { writer }, input))) => Cause::Stale(input, writer),
            (_, None) => Cause::Computed,
        };
        let with_inf = inputs().filter_map(|it| Some((it, it.before.filter(|before| before.inf > 0)?)));
        let input = |(it, counts): (&Reached<'_>, _)| InfInput {
            buffer: Some(sighting(it, counts)),
            sources: it.held.inf_sources.clone(),
        };
        let mut inf_inputs = Vec::from_iter(with_inf.take(MOST_SOURCES).map(input));
        if inf_inputs.is_empty() && !self.inf_sources.is_empty() {
            inf_inputs.push(InfInput { buffer: None, sources: self.inf_sources.clone() });
        }
        let outbreak = Outbreak { inf_inputs, ..Outbreak::new(work(), cause, sighting(made, made.after?), selected) };
        outbreak.doubt.set(self.doubt_about(made, all));
        Some(outbreak)
    }

    fn doubt_about(&self, made: &Reached<'_>, all: &[Reached<'_>]) -> Option<&'static str> {
        let reads_as_nan = |it: &Reached<'_>| {
            let counts = it.buffer.before.zip(made.dtype).and_then(|(contents, dtype)| types::counts(contents, dtype));
            // A workspace belongs to the operator, so what was made in it was made by the same line.
            let is_result = it.held.call.is_none() && it.held.user.is_some();
            it.dtype.is_none() && it.is_input() && is_result && counts.is_some_and(|it| it.nan > 0)
        };
        let is_unread = |it: &Reached<'_>| match it.buffer.skipped {
            // PyTorch's operators take no tensor from elsewhere, so only their padding points there.
            Some(Skipped::Foreign) => self.launch.op.is_none(),
            skipped => skipped == Some(Skipped::TooLarge),
        };
        all.iter().any(is_unread).then_some(UNREAD_INPUT).or(all.iter().any(reads_as_nan).then_some(UNTYPED_INPUT))
    }

    /// Brings what is known of a buffer up to the launch's end.
    pub fn leave(&self, reached: &mut Reached<'_>, work: impl Fn() -> Rc<Work>) {
        let (buffer, is_tainted) = (reached.buffer, self.taints(reached));
        reached.held.taint.is_accounted_for |= reached.is_input() && self.has_dealt_with_nan;
        if reached.may_hold_anything() {
            let is_result = buffer.skipped != Some(Skipped::Workspace) && (buffer.new || !buffer.tensor);
            reached.held.taint = Taint { outbreaks: self.outbreaks.clone(), is_accounted_for: true };
            reached.held.inf_sources.clone_from(&self.inf_sources);
            reached.held.call = (!is_result).then_some(self.call);
        } else if let Some(after) = reached.after.filter(|_| buffer.is_changed() || is_tainted) {
            let outbreaks = if is_tainted { self.outbreaks.clone() } else { Vec::new() };
            Self::look_for_race(reached, &outbreaks);
            if reached.dtype.and_then(Dtype::element_bytes) == Some(buffer.bytes) {
                outbreaks.iter().for_each(|outbreak| outbreak.fate.is_in_scalar.set(true));
            }
            let stale = || Stale { writer: (self.role != Role::Poisons).then(&work) };
            reached.held.stale = (after.nan > 0 && outbreaks.is_empty()).then(stale);
            reached.held.taint = Taint { outbreaks, is_accounted_for: false };
            let is_new = reached.before.is_none_or(|before| before.inf != after.inf);
            reached.held.inf_sources = match after.inf {
                1.. if self.has_inf_input => self.inf_sources.clone(),
                1.. if is_new => vec![work()],
                _ => Vec::new(),
            };
        }
        reached.held.scanned = reached.after.map(|counts| (counts, self.launch.id));
        reached.held.user = user_of(self.model, self.launch);
    }

    /// The scans of two launches that run side by side each see what the other wrote.
    fn look_for_race(reached: &Reached<'_>, outbreaks: &[Rc<Outbreak>]) {
        let all = outbreaks.iter().chain(&reached.held.taint.outbreaks);
        let mut recent =
            all.filter(|it| it.buffer.address == reached.buffer.address && it.fate.spread.get() <= 1).peekable();
        if recent.peek().is_some() && reached.is_in_a_race {
            recent.for_each(|outbreak| outbreak.doubt.set(Some(UNORDERED)));
        }
    }
}
