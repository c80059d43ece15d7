//! Finds where the data of two processes part.
//!
//! Workspaces, tables of pointers, unwritten bytes and what other streams are writing differ between healthy runs. So a
//! difference in one is only followed, and counts once it reaches a result of a known type, or the host.

use cudatrace_trace::event::{Direction, LaunchId};
use foldhash::HashMap;

use super::scans::{CopyKey, Scans, Seen, Step, Subject};
use crate::values::Extents;

/// A launch or a copy, on each side, whose results differ.
#[derive(Clone, Copy, Debug)]
pub struct Difference {
    pub subjects: [Subject; 2],
    /// Of A's buffer.
    pub address: u64,
    /// What it wrote over differed too, so the bytes that it left alone may be all that differs.
    pub is_over_other_bytes: bool,
    /// Work that nothing orders uses the buffer.
    pub is_shared: bool,
    /// Its place among A's steps.
    at: usize,
}

#[derive(Debug, Default)]
pub struct Parting {
    /// Where it began, and where it first reached a result.
    pub confirmed: Option<(Difference, Difference)>,
    /// The first in a buffer that reached no result.
    pub guess: Option<Difference>,
    /// The launches that were compared, and those whose results differ.
    pub compared: u64,
    pub differing: u64,
}

#[derive(Clone, Copy)]
struct Differing {
    root: Difference,
    /// Of a workspace: the one call of an operator for which it counts.
    call: Option<u64>,
}

enum Outcome {
    Same,
    Differs { is_over_other_bytes: bool },
}

/// A struct's padding can point to other tensors in each run, so buffers are matched by what they hold. `None` if
/// the other side has none of this size and type.
fn outcome(own: &Seen, others: &[Seen]) -> Option<Outcome> {
    let alike = || others.iter().filter(|it| (it.bytes, it.dtype) == (own.bytes, own.dtype) && it.after.is_some());
    // A hash is a sum, so two launches that wrote the same over the same change it by the same amount.
    let change = |it: &Seen| Some(it.after?.wrapping_sub(it.before?));
    alike().next()?;
    if alike().any(|it| it.after == own.after || it.is_changed && change(it).is_some() && change(it) == change(own)) {
        return Some(Outcome::Same);
    }
    Some(Outcome::Differs { is_over_other_bytes: own.before.is_some() && alike().all(|it| it.before != own.before) })
}

/// `pairs` are the ids of the launches that stand in the same place.
pub fn follow([a, b]: [&Scans; 2], pairs: &[[LaunchId; 2]]) -> Parting {
    let partners: HashMap<LaunchId, LaunchId> = pairs.iter().map(|&[a, b]| (a, b)).chain([(0, 0)]).collect();
    let key = |step: &Step| step.copy.map(|(key, _)| key).ok_or(step.subject);
    let of_b: HashMap<Result<CopyKey, Subject>, &Step> = b.steps.iter().map(|step| (key(step), step)).collect();
    let partner = |step: &Step| {
        of_b.get(&match key(step) {
            Ok(mut copy) => {
                copy.after = *partners.get(&copy.after)?;
                Ok(copy)
            }
            Err(Subject::Launch(id)) => Err(Subject::Launch(*partners.get(&id)?)),
            Err(other) => Err(other),
        })
    };
    let mut follower = Follower { scans: [a, b], differing: Extents::default(), parting: Parting::default() };
    for (at, own) in a.steps.iter().enumerate() {
        match (partner(own), own.copy) {
            (Some(other), Some((key, from))) => follower.copy(at, [own, other], key.direction, from),
            (Some(other), None) => follower.launch(at, [own, other]),
            (None, _) => {}
        }
    }
    follower.parting
}

struct Follower<'a> {
    scans: [&'a Scans; 2],
    /// By A's addresses.
    differing: Extents<Differing>,
    parting: Parting,
}

impl Follower<'_> {
    fn root_of(&mut self, span: std::ops::Range<u64>, call: u64) -> Option<Difference> {
        let counted = self.differing.overlapping(span).filter(|(_, it)| it.call.is_none_or(|own| own == call));
        counted.map(|(_, it)| it.root).min_by_key(|root| root.at)
    }

    fn launch(&mut self, at: usize, steps: [&Step; 2]) {
        let ([a, b], call) = (self.scans, steps[0].call);
        let (own, others) = (a.buffers(steps[0]), b.buffers(steps[1]));
        let is_as_in_b = |seen: &Seen| seen.before.is_some() && others.iter().any(|it| it.before == seen.before);
        own.iter().filter(|it| it.is_new || is_as_in_b(it)).for_each(|it| drop(self.differing.take(it.span())));
        let inherited = own.iter().filter_map(|it| self.root_of(it.span(), call)).min_by_key(|root| root.at);
        let difference = |seen: &Seen, is_over_other_bytes| Difference {
            subjects: steps.map(|it| it.subject),
            address: seen.address,
            is_shared: a.is_shared(seen),
            is_over_other_bytes,
            at,
        };
        // A launch can leave a buffer as it was in one run, and change it in the other.
        let is_changed_in_b = |seen: &Seen| {
            let is_its_twin =
                |it: &&Seen| it.is_changed && (it.bytes, it.dtype, it.before) == (seen.bytes, seen.dtype, seen.before);
            others.iter().filter(is_its_twin).any(|twin| matches!(outcome(twin, own), Some(Outcome::Differs { .. })))
                && !own.iter().any(|it| it.is_changed && (it.bytes, it.dtype) == (seen.bytes, seen.dtype))
        };
        let mut has_differed = false;
        for seen in own {
            let found = match () {
                () if seen.is_changed => outcome(seen, others),
                () if seen.after.is_some() && is_changed_in_b(seen) => {
                    Some(Outcome::Differs { is_over_other_bytes: false })
                }
                () => None,
            };
            match found {
                Some(Outcome::Differs { is_over_other_bytes }) => {
                    let (here, is_typed) = (difference(seen, is_over_other_bytes), a.is_typed(seen));
                    let root = inherited.unwrap_or(here);
                    let call = (!is_typed && seen.is_tensor && !seen.is_new).then_some(call);
                    self.differing.insert(seen.span(), Differing { root, call });
                    has_differed |= is_typed;
                    self.note(root, here, is_typed && !is_over_other_bytes && !here.is_shared);
                }
                Some(Outcome::Same) if others.iter().any(|it| it.after == seen.after) => {
                    drop(self.differing.take(seen.span()))
                }
                None if seen.is_workspace => {
                    // What an unread workspace holds may differ for no reason but this launch.
                    let root = inherited.unwrap_or(difference(seen, false));
                    inherited.inspect(|_| self.differing.insert(seen.span(), Differing { root, call: Some(call) }));
                }
                _ => {}
            }
        }
        self.parting.compared += 1;
        self.parting.differing += u64::from(has_differed && self.parting.confirmed.is_some());
    }

    fn copy(&mut self, at: usize, steps: [&Step; 2], direction: Direction, from: Option<u64>) {
        let ([own], [other]) = (self.scans[0].buffers(steps[0]), self.scans[1].buffers(steps[1])) else { return };
        let Some(is_same) = own.after.zip(other.after).map(|(own, other)| own == other) else { return };
        let here = Difference {
            subjects: steps.map(|it| it.subject),
            address: own.address,
            is_over_other_bytes: false,
            is_shared: false,
            at,
        };
        let source =
            from.filter(|_| direction != Direction::HostToDevice).map(|from| from..from.saturating_add(own.bytes));
        let inherited = source.and_then(|source| self.root_of(source, 0));
        match (direction, is_same, inherited) {
            (Direction::DeviceToHost, true, _) => {}
            (Direction::DeviceToHost, false, _) => self.note(inherited.unwrap_or(here), here, true),
            (_, true, _) if self.differing.around(own.span()).is_none() => drop(self.differing.take(own.span())),
            // Bytes that nothing has written may differ, and are moved about like any others.
            (_, true, _) | (Direction::DeviceToDevice, false, None) => {}
            (_, false, _) => {
                let root = inherited.unwrap_or(here);
                if self.differing.around(own.span()).is_none() {
                    self.differing.insert(own.span(), Differing { root, call: None });
                }
                self.note(root, here, false);
            }
        }
    }

    fn note(&mut self, root: Difference, here: Difference, is_result: bool) {
        if is_result {
            self.parting.confirmed.get_or_insert((root, here));
        } else {
            self.parting.guess.get_or_insert(root);
        }
    }
}
