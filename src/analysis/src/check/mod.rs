//! Finds mistakes that need not fault: bad pointers, freed tensors, races, and launches that escape a capture.

mod captures;
mod copies;
mod pointers;
mod races;
mod tensors;
mod uses;
mod work;

use cudatrace_trace::event::{Body, Event, Launch};
use cudatrace_trace::read::{Error, Source};
use cudatrace_trace::settings::ArgMode;

use self::captures::Captures;
use self::copies::Copies;
use self::pointers::Pointers;
use self::races::Races;
use self::tensors::FreedTensors;
use self::uses::uses_of;
use crate::findings::{Answer, Caching, Caveat, Finding, Kind, Sites, Verdict};
use crate::fmt::{counted, number};
use crate::model::{Options, Pointer, ProcessModel};
use crate::pass::Pass;
use crate::stacks::Symbolizer;

pub fn check(pass: Pass<'_>) -> Result<Answer, Error> {
    let trace = pass.trace;
    let (mut findings, mut caveats, mut scope) = (Vec::new(), Vec::new(), Scope::default());
    let mut symbolizer = Symbolizer::default();
    for (index, source) in trace.sources.iter().enumerate() {
        let mut checker = Checker { has_ops: source.process.modes.ops, ..Checker::default() };
        let options = Options::with_tensors();
        let model = pass.read(index, options, |model, event, selected| checker.add(model, event, selected))?;
        checker.captures.finish();
        caveats.extend(Caveat::of_gaps(source, &model.gaps));
        caveats.extend(checker.caveats(source, &model));
        scope.unchecked += checker.unchecked;
        let hides_frees = checker.hidden_frees(source, &model).is_some();
        scope.hides_frees |= hides_frees;
        scope.has_tensors |= !model.tensors.is_empty();
        scope.has_faulted |= model.has_faulted();
        if !checker.is_blind(&model) {
            scope.checked += checker.checked;
            findings.extend(checker.pointers.findings(source, &model, &mut symbolizer));
        }
        findings.extend(checker.copies.findings(source, &model, &mut symbolizer));
        findings.extend(checker.tensors.findings(source, &model, &mut symbolizer));
        findings.extend(checker.races.findings(source, &model, hides_frees, &mut symbolizer));
        findings.extend(checker.captures.findings(source, &model, &mut symbolizer));
    }
    findings.sort_by_cached_key(|it| {
        let remarks = it.suspects.first().map(|suspect| suspect.remarks.clone());
        let place = (it.unix_ns(), it.launches.first().copied(), remarks);
        (!it.certain, it.may_be_harmless, it.kind == Kind::UnknownPointer, place)
    });
    caveats.extend(Caveat::of_missing_ranks(trace));
    let is_empty = scope.checked == 0 || !trace.unreadable.is_empty();
    let verdict = Verdict::of(findings.iter().any(|it| it.certain), is_empty, &caveats);
    let conclusion = scope.conclusion(verdict, &findings);
    Ok(Answer { snapshot_command: None, conclusion, verdict, findings, caveats, processes: trace.sources.len() })
}

/// What was examined.
#[derive(Default)]
struct Scope {
    checked: u64,
    unchecked: u64,
    hides_frees: bool,
    has_tensors: bool,
    has_faulted: bool,
}

impl Scope {
    /// `None` where the first finding is the answer.
    fn conclusion(&self, verdict: Verdict, findings: &[Finding]) -> Option<String> {
        let launches = match self.unchecked {
            0 => counted(self.checked, "launch"),
            unchecked => format!("{} of {}", number(self.checked), counted(self.checked + unchecked, "launch")),
        };
        let guesses = findings.iter().filter(|it| !it.may_be_harmless).count() as u64;
        Some(match verdict {
            Verdict::Failed => return None,
            Verdict::Inconclusive if self.checked == 0 => "cannot tell: no launch could be checked".into(),
            Verdict::Inconclusive => {
                format!("cannot tell: the trace is not whole; {launches} checked, with {}", counted(guesses, "guess"))
            }
            Verdict::Clean if guesses > 0 => {
                format!("nothing certain in {launches}, but {}", counted(guesses, "guess"))
            }
            Verdict::Clean if self.has_faulted => {
                let tensors = if self.hides_frees { "freed tensors, " } else { "" };
                format!(
                    "nothing found in {launches} explains the fault; {tensors}alignment and offsets were not checked"
                )
            }
            Verdict::Clean if self.hides_frees => {
                format!("no known use of memory that CUDA had freed in {launches}; freed tensors were not checked")
            }
            Verdict::Clean if self.has_tensors => {
                format!(
                    "no known bad pointer, freed tensor or race in {launches}; a race shows only where a write is known"
                )
            }
            Verdict::Clean if findings.is_empty() => format!("no bad pointer in {launches}"),
            Verdict::Clean => format!("no pointer that is known to be bad in {launches}"),
        })
    }
}

#[derive(Default)]
struct Checker {
    sites: Sites,
    pointers: Pointers,
    copies: Copies,
    captures: Captures,
    tensors: FreedTensors,
    races: Races,
    caching: Caching,
    has_ops: bool,
    checked: u64,
    unchecked: u64,
}

impl Checker {
    fn add(&mut self, model: &ProcessModel, event: Event<'_>, selected: bool) {
        self.sites.add(event);
        self.caching.add(model, event);
        self.captures.add(model, event, selected);
        let sees_uses = self.has_ops || !model.tensors.is_empty();
        match event {
            // A capture is checked at each replay, and a rejected launch never ran.
            Event::Launch(launch) if launch.captured || launch.failed() => {}
            // Work that the flags leave out can still be the earlier half of a race.
            Event::Launch(launch) if selected || sees_uses => self.add_launch(model, launch, selected, sees_uses),
            // A call that failed did nothing, and its error is for `why` to judge.
            Event::Note(note) if note.failure().is_none() => {
                if let (Body::Copy(copy), true) = (&note.body, selected) {
                    self.copies.add(model, note, copy, &self.sites);
                    self.tensors.add_copy(model, note, copy);
                }
                if sees_uses {
                    self.races.add_note(model, note, selected);
                }
            }
            _ => {}
        }
    }

    fn hidden_frees(&self, source: &Source, model: &ProcessModel) -> Option<String> {
        self.caching.caveat(model, &source.process.modes, "the frees of its tensors")
    }

    fn add_launch(&mut self, model: &ProcessModel, launch: &Launch<'_>, selected: bool, sees_uses: bool) {
        let layout = launch.kernel().facts.layout.as_ref();
        if layout.is_none_or(|layout| launch.args.is_none() && !layout.params.is_empty()) {
            self.unchecked += u64::from(selected);
            return;
        }
        self.checked += u64::from(selected);
        let mut pointers = Vec::new();
        model.for_each_pointer(launch, |pointer| {
            if selected {
                self.pointers.add(model, launch, &pointer, &self.sites);
            }
            if sees_uses {
                pointers.push(pointer);
            }
        });
        if !sees_uses {
            return;
        }
        let may_race = model.order.stream_count() > 1;
        let is_of_interest = may_race || pointers.iter().any(Pointer::has_lost_its_tensor);
        let uses = if is_of_interest { uses_of(model, launch, pointers) } else { Vec::new() };
        if selected {
            self.tensors.add_launch(model, launch, &uses, &self.sites);
        }
        if may_race {
            self.races.add_launch(model, launch, &uses, &self.sites, selected);
        }
    }

    /// Pointers were passed, and there is no allocation to hold them against.
    fn is_blind(&self, model: &ProcessModel) -> bool {
        model.memory.is_empty() && !self.pointers.is_empty()
    }

    fn caveats(&self, source: &Source, model: &ProcessModel) -> Vec<Caveat> {
        let mut caveats = Vec::new();
        let mut add = |reason: &str, hides| caveats.push(Caveat::new(source, reason, hides));
        if self.unchecked > 0 && source.process.modes.args == ArgMode::Sizes {
            add("--args sizes kept the arguments out of the trace", true);
        } else if self.unchecked > 0 {
            let launches = counted(self.unchecked, "launch");
            add(&format!("the arguments of {launches} are unknown, and were not checked"), self.checked == 0);
        }
        if self.is_blind(model) {
            add("the trace holds no allocation to check against", true);
        }
        if let Some(reason) = self.hidden_frees(source, model) {
            add(&reason, false);
        }
        if let count @ 1.. = self.tensors.unbound {
            let kernels = counted(count, "replayed kernel");
            add(&format!("the capture of {kernels} is not in the trace, so their tensors were not checked"), false);
        }
        if self.races.has_forgotten {
            add("too much work was unfinished at once to hold all of it against races", false);
        }
        if model.has_faulted() {
            add("the GPU faulted; `cudatrace why` looks for the cause", false);
        }
        let has_more = self.pointers.overflowed || self.copies.overflowed || self.captures.overflowed;
        if has_more || self.tensors.mistakes.overflowed || self.races.mistakes.overflowed {
            add("there are more findings than are listed", false);
        }
        caveats
    }
}
