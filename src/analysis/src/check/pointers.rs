//! The launches that were given freed memory, or an address in no known allocation.

use cudatrace_trace::event::Launch;
use cudatrace_trace::read::Source;
use cudatrace_trace::text::Elapsed;
use foldhash::HashMap;

use crate::findings::{Finding, FreeSite, Kind, MAX_FINDINGS, OwnedLaunch, Repeats, Sites, allocated_in_words};
use crate::model::{Doubt, Origin, Pointer, ProcessModel, StreamOp, Target};
use crate::stacks::{Symbolizer, is_cuda_library};

/// Unknown addresses this close together are taken for one, as those on the host's stack are.
const NEAR: u64 = 1 << 20;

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
    first_op: Option<StreamOp>,
    pointer: Pointer,
    freed_at: Option<FreeSite>,
    repeats: Repeats,
    /// The last launch whose address was unlike the one before, and that address.
    newest: (Option<StreamOp>, u64),
}

#[derive(Default)]
pub struct Pointers {
    /// Guesses, then what is certain, so that the first cannot crowd out the second.
    groups: [HashMap<GroupKey, Group>; 2],
    pub overflowed: bool,
}

impl Pointers {
    #[inline]
    pub fn add(&mut self, model: &ProcessModel, launch: &Launch<'_>, pointer: &Pointer, sites: &Sites) {
        // That a graph has outlived its tensor is the finding, whatever became of the memory afterwards.
        if pointer.is_bad() && !pointer.is_outlived_by(launch) {
            self.add_bad(launch, model.order.latest(launch.stream).copied(), pointer.clone(), sites);
        }
    }

    fn add_bad(&mut self, launch: &Launch<'_>, op: Option<StreamOp>, pointer: Pointer, sites: &Sites) {
        let (sure, address) = (pointer.is_surely_bad(), pointer.address);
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
            first: sites.hold(launch),
            first_op: op,
            freed_at: sites.free_of(pointer.address, &pointer.target),
            pointer,
            repeats: Repeats::default(),
            newest: (op, address),
        });
        group.repeats.add(launch.id);
        if address.abs_diff(group.newest.1) >= NEAR {
            group.newest = (op, address);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.iter().all(HashMap::is_empty)
    }

    pub fn findings(&self, source: &Source, model: &ProcessModel, symbolizer: &mut Symbolizer) -> Vec<Finding> {
        let groups = self.groups.iter().flat_map(HashMap::values);
        groups
            .filter(|it| !it.is_a_library_s_habit() || it.may_have_faulted(model))
            .map(|it| it.finding(source, model, symbolizer))
            .collect()
    }
}

impl Group {
    fn finding(&self, source: &Source, model: &ProcessModel, symbolizer: &mut Symbolizer) -> Finding {
        let (pointer, is_lossy) = (&self.pointer, model.gaps.may_lack_anything());
        let (kind, what) = match pointer.target {
            Target::Unknown => (Kind::UnknownPointer, "an address in no known allocation"),
            _ => (Kind::FreedPointer, "freed memory"),
        };
        let was_survived = pointer.may_be_remapped() && self.first_op.is_some_and(|op| model.order.has_finished(&op));
        let certain = pointer.is_surely_bad() && !is_lossy && !was_survived;
        let reason = match pointer.origin {
            _ if certain => "certain: the kernel's name says that the argument holds a pointer",
            Origin::Field(_) if !pointer.is_declared => "a guess: a struct's padding can hold a stale address",
            Origin::Untyped => "a guess: the kernel's name does not give the argument's type",
            _ if is_lossy => "a guess: the trace may have lost the allocation",
            _ if was_survived => {
                "a guess: it did not fault, so it left that address alone, which may now be the host's"
            }
            _ if kind == Kind::FreedPointer => "a guess: the pointer may be sound",
            _ => "a guess: it may be a global, the device's heap, or a host address that goes unused",
        };
        let mut remarks = vec![pointer.to_string()];
        remarks.extend(pointer.allocation().and_then(|it| allocated_in_words(it, symbolizer)));
        remarks.extend(self.freed_at.as_ref().and_then(|it| it.in_words(symbolizer)));
        let suspect = self.first.describe(remarks, symbolizer);
        let (title, time) = (self.first.title(Some(&suspect)), Elapsed(self.first.time_ns));
        let verb = if certain { "was" } else { "may have been" };
        let summary = format!("{title} {verb} given {what}, at {time}{}", self.repeats.in_words());
        Finding {
            certain,
            launches: self.repeats.ids.clone(),
            count: self.repeats.count,
            reason: reason.to_owned(),
            suspects: vec![suspect],
            may_be_harmless: (was_survived || self.is_common_when_healthy()) && !self.may_have_faulted(model),
            ..Finding::new(kind, &source.process, self.first.time_ns, summary)
        }
    }

    /// cuBLAS passes its kernels the host's addresses of scalars, which they leave alone.
    fn is_a_library_s_habit(&self) -> bool {
        let may_be_the_host_s =
            matches!(self.pointer.target, Target::Unknown | Target::Freed(_, _, Some(Doubt::HostMemory)));
        may_be_the_host_s && self.first.shape.kernel.facts.object.as_deref().is_some_and(is_cuda_library)
    }

    /// Programs pass host addresses that go unused, and structs whose padding holds old pointers.
    fn is_common_when_healthy(&self) -> bool {
        match self.pointer.target {
            Target::Freed(_, _, Some(Doubt::HostMemory)) | Target::Unknown => true,
            _ => matches!(self.pointer.origin, Origin::Field(_)) && !self.pointer.is_declared,
        }
    }

    fn may_have_faulted(&self, model: &ProcessModel) -> bool {
        model.has_faulted() && self.newest.0.is_none_or(|op| !model.order.has_finished(&op))
    }
}
