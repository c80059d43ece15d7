//! Finds the launches that were given freed memory, or an address in no known allocation.

use std::collections::HashMap;

use cudatrace_trace::event::{Event, Launch, LaunchId};
use cudatrace_trace::read::{Error, Source};
use cudatrace_trace::settings::ArgMode;
use cudatrace_trace::text::Elapsed;

use crate::findings::{Answer, Caveat, Finding, Kind, MAX_LAUNCHES, OwnedLaunch, Verdict};
use crate::fmt::counted;
use crate::model::{Gaps, Options, Origin, Pointer, ProcessModel, Target};
use crate::pass::Pass;
use crate::stacks::Symbolizer;

/// Of certain findings in one process, and of guesses.
const MAX_FINDINGS: usize = 1000;

pub fn check(pass: Pass<'_>) -> Result<Answer, Error> {
    let trace = pass.trace;
    let (mut findings, mut caveats, mut checked) = (Vec::new(), Vec::new(), 0);
    let mut symbolizer = Symbolizer::default();
    for (index, source) in trace.sources.iter().enumerate() {
        let mut checker = Checker::default();
        let model = pass.read(index, Options { memory: true, ..Options::default() }, |model, event, selected| {
            if let (Event::Launch(launch), true) = (event, selected) {
                checker.launch(model, launch);
            }
        })?;
        caveats.extend(Caveat::of_gaps(source, &model.gaps));
        caveats.extend(checker.caveats(source, &model));
        if !checker.is_blind(&model) {
            checked += checker.checked;
            let groups = checker.groups.iter().flat_map(HashMap::values);
            findings.extend(groups.map(|it| it.finding(source, &model.gaps, &mut symbolizer)));
        }
    }
    findings.sort_by_key(|it| {
        let place = (it.unix_ns(), it.launches[0], it.suspects[0].remarks.clone());
        (!it.certain, it.kind == Kind::UnknownPointer, place)
    });
    caveats.extend(Caveat::of_missing_ranks(trace));
    let certain = findings.iter().filter(|it| it.certain).count();
    let verdict = Verdict::of(certain > 0, checked == 0 || !trace.unreadable.is_empty(), &caveats);
    Ok(Answer {
        conclusion: Some(conclusion(verdict, checked, certain, findings.len())),
        verdict,
        findings,
        caveats,
        processes: trace.sources.len(),
    })
}

fn conclusion(verdict: Verdict, checked: u64, certain: usize, all: usize) -> String {
    let launches = counted(checked, "launch");
    let guesses = counted((all - certain) as u64, "guess");
    let certain = counted(certain as u64, "certain finding");
    match verdict {
        Verdict::Inconclusive if checked == 0 => "cannot tell: no launch could be checked".into(),
        Verdict::Inconclusive => {
            format!("cannot tell: the trace is not whole; {launches} checked, with {guesses}")
        }
        Verdict::Clean if all == 0 => format!("no bad pointer in {launches}"),
        _ => format!("{certain} and {guesses} in {launches}"),
    }
}

/// Launches that make the same mistake are one finding.
#[derive(PartialEq, Eq, Hash)]
struct GroupKey {
    kernel: usize,
    argument: usize,
    freed: bool,
    /// Only where it is certain; guesses would be too many.
    allocation: Option<u64>,
}

struct Group {
    first: OwnedLaunch,
    pointer: Pointer,
    launches: Vec<LaunchId>,
    last_id: LaunchId,
    count: u64,
}

#[derive(Default)]
struct Checker {
    /// Guesses, then what is certain, so that the first cannot crowd out the second.
    groups: [HashMap<GroupKey, Group>; 2],
    overflowed: bool,
    checked: u64,
    unchecked: u64,
}

impl Checker {
    fn launch(&mut self, model: &ProcessModel, launch: &Launch<'_>) {
        // A capture is checked at each replay, and a rejected launch never ran.
        if launch.captured || launch.failed() {
            return;
        }
        let layout = launch.kernel().facts.layout.as_ref();
        if layout.is_none_or(|layout| launch.args.is_none() && !layout.params.is_empty()) {
            self.unchecked += 1;
            return;
        }
        self.checked += 1;
        model.for_each_pointer(launch, |pointer| {
            if !pointer.is_bad() {
                return;
            }
            let sure = pointer.is_surely_bad();
            let key = GroupKey {
                kernel: launch.kernel().index,
                argument: pointer.argument,
                freed: pointer.target != Target::Unknown,
                allocation: pointer.allocation().filter(|_| sure).map(|it| it.number),
            };
            let groups = &mut self.groups[usize::from(sure)];
            if groups.len() >= MAX_FINDINGS && !groups.contains_key(&key) {
                self.overflowed = true;
                return;
            }
            let group = groups.entry(key).or_insert_with(|| Group {
                first: OwnedLaunch::of(launch),
                pointer,
                launches: vec![launch.id],
                last_id: launch.id,
                count: 1,
            });
            if std::mem::replace(&mut group.last_id, launch.id) != launch.id {
                group.count += 1;
                if group.launches.len() < MAX_LAUNCHES {
                    group.launches.push(launch.id);
                }
            }
        });
    }

    /// Pointers were passed, and there is no allocation to hold them against.
    fn is_blind(&self, model: &ProcessModel) -> bool {
        model.memory.is_empty() && !self.groups[0].is_empty()
    }

    fn caveats(&self, source: &Source, model: &ProcessModel) -> Vec<Caveat> {
        let mut caveats = Vec::new();
        let mut add = |reason: &str, hides| caveats.push(Caveat::new(source, reason, hides));
        if self.unchecked > 0 && source.process.modes.args == ArgMode::Sizes {
            add("--args sizes kept the arguments out of the trace", true);
        } else if self.unchecked > 0 {
            let launches = counted(self.unchecked, "launch");
            let reason = format!("the arguments of {launches} are unknown, and were not checked");
            add(&reason, self.checked == 0);
        }
        if self.is_blind(model) {
            add("the trace holds no allocation to check against", true);
        }
        if self.overflowed {
            add("there are more findings than are listed", false);
        }
        caveats
    }
}

impl Group {
    fn finding(&self, source: &Source, gaps: &Gaps, symbolizer: &mut Symbolizer) -> Finding {
        let (kind, what) = match self.pointer.target {
            Target::Unknown => (Kind::UnknownPointer, "an address in no known allocation"),
            _ => (Kind::FreedPointer, "freed memory"),
        };
        let certain = self.pointer.is_surely_bad() && !gaps.may_lack_anything();
        let reason = match self.pointer.origin {
            _ if certain => "certain: the kernel's name says that the argument is a pointer",
            Origin::Field(_) => "a guess: a struct's padding can hold a stale address",
            Origin::Untyped => "a guess: the kernel's name does not give the argument's type",
            _ if gaps.may_lack_anything() => "a guess: the trace may have lost the allocation",
            _ if kind == Kind::FreedPointer => "a guess: the pointer may be sound",
            Origin::Typed => "a guess: it may be a global, the device's heap, or a host address that goes unused",
        };
        let (id, time) = (self.first.id, Elapsed(self.first.time_ns));
        let verb = if certain { "was" } else { "may have been" };
        let mut summary = format!("launch #{id} at {time} {verb} given {what}");
        if self.count > 1 {
            let (later, last) = (counted(self.count - 1, "later launch"), self.last_id);
            summary += &format!("; likewise {later}, up to #{last}");
        }
        let remarks = vec![self.pointer.to_string()];
        Finding {
            certain,
            launches: self.launches.clone(),
            count: self.count,
            reason: reason.to_owned(),
            suspects: vec![self.first.describe(remarks, symbolizer)],
            ..Finding::new(kind, &source.process, self.first.time_ns, summary)
        }
    }
}
