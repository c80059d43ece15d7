//! Weighs the evidence against each launch that is not known to have finished.

use std::cmp::Reverse;
use std::sync::Arc;

use cudatrace_trace::event::{Body, Event, Kernel, Launch, LaunchId, Memory, Stack};
use foldhash::HashMap;

use super::addresses::Addresses;
use super::candidates::Progress;
use super::novelty::History;
use super::occupancy::Excess;
use super::sign::{CHANGED, FITTING, LIKELY, SLIGHT, Sign, Weight};
use super::symptom::Symptom;
use crate::findings::{FreeSite, OwnedLaunch, Sites, Suspect, tensor_in_words};
use crate::model::{Pointer, ProcessModel, Target};
use crate::stacks::Symbolizer;

/// Of one launch's signs, this many are spelled out.
const MAX_REMARKS: usize = 3;
/// Reading every word of a launch is slow, so of a long trace's finished launches only the last are read.
const LAUNCHES_COMPARED: u64 = 2_000_000;

#[derive(Debug)]
pub struct Candidate {
    pub launch: OwnedLaunch,
    /// The strongest first.
    signs: Vec<Sign>,
    pointers: Vec<Pointer>,
    freed: Option<FreeSite>,
    python_before: Option<Arc<Stack>>,
}

/// Takes a process's events in turn, and scores launches against one symptom.
#[derive(Debug)]
pub struct Scorer {
    symptom: Symptom,
    first_compared: LaunchId,
    history: History,
    addresses: Addresses,
    sites: Sites,
    /// By kernel, the most that its launches have shown of grids that are too large to be resident.
    excesses: HashMap<usize, Residence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Residence {
    Fitted,
    Exceeded,
    /// So its blocks do not wait for one another.
    ExceededAndFinished,
}

impl Scorer {
    /// `whole` is the model after the last event.
    pub fn new(symptom: Symptom, whole: &ProcessModel) -> Self {
        let last_id = whole.fault.as_ref().map(|call| call.next_id).or(whole.last_accepted.map(|it| it.last_id));
        let first_compared = last_id.unwrap_or(0).saturating_sub(LAUNCHES_COMPARED);
        let (history, addresses, sites, excesses) = Default::default();
        Self { symptom, first_compared, history, addresses, sites, excesses }
    }

    /// Returns the event as a candidate, if it is a launch that the GPU may be in.
    pub fn add(&mut self, model: &ProcessModel, event: Event<'_>, progress: Progress) -> Option<Candidate> {
        self.sites.add(event);
        let launch = match (event, progress) {
            (Event::Launch(launch), Progress::Finished | Progress::Oldest | Progress::Later) => launch,
            (Event::Note(note), _) => {
                if let Body::Copy(copy) = &note.body {
                    self.addresses.add_copy(copy);
                }
                return None;
            }
            (Event::Launch(_), Progress::Waiting | Progress::Absent) => return None,
        };
        let has_finished = progress == Progress::Finished;
        if has_finished && launch.id < self.first_compared {
            self.history.is_partial = true;
            return None;
        }
        let candidate = (!has_finished).then(|| self.score(model, launch));
        self.history.add(model, launch, has_finished);
        if self.symptom == Symptom::Hang {
            let own = match (excess(model, launch), has_finished) {
                (None, _) => Residence::Fitted,
                (Some(_), false) => Residence::Exceeded,
                (Some(_), true) => Residence::ExceededAndFinished,
            };
            let known = self.excesses.entry(launch.kernel().index).or_insert(own);
            *known = own.max(*known);
        } else {
            model.for_each_pointer(launch, |pointer| self.addresses.add(launch, &pointer, has_finished));
        }
        candidate
    }

    fn score(&self, model: &ProcessModel, launch: &Launch<'_>) -> Candidate {
        let mut signs = self.history.signs(model, launch, self.symptom);
        let (mut pointers, mut freed) = (Vec::new(), None);
        model.for_each_pointer(launch, |pointer| {
            if let Some(sign) = self.addresses.sign(model, launch, &pointer, self.symptom) {
                signs.push(sign);
                freed = freed.take().or_else(|| self.sites.free_of(pointer.address, &pointer.target));
            }
            pointers.push(pointer);
        });
        match self.symptom {
            Symptom::Assert => signs.extend(may_assert(launch.kernel())),
            Symptom::BadJump => signs.extend(takes_a_function(launch.kernel())),
            Symptom::Hang if is_collective(launch.kernel()) => {
                let text = "it is a collective, which ends only once every rank has come to the same one";
                signs = vec![Sign::new(LIKELY, text)];
            }
            Symptom::Hang => signs.extend(self.may_not_be_resident(model, launch)),
            Symptom::Outside(_) => signs.clear(),
            _ => {}
        }
        signs.sort_by_key(|sign| Reverse(sign.weight));
        let mut kept: Vec<Sign> = Vec::new();
        for sign in signs {
            if kept.len() < MAX_REMARKS && (sign.place.is_none() || kept.iter().all(|it| it.place != sign.place)) {
                kept.push(sign);
            }
        }
        Candidate {
            launch: self.sites.hold(launch),
            signs: kept,
            pointers,
            freed,
            python_before: self.sites.python_before(launch),
        }
    }

    fn may_not_be_resident(&self, model: &ProcessModel, launch: &Launch<'_>) -> Option<Sign> {
        let weight = match self.excesses.get(&launch.kernel().index) {
            Some(Residence::ExceededAndFinished) => return None,
            Some(Residence::Fitted) => LIKELY,
            Some(Residence::Exceeded) | None => SLIGHT,
        };
        let excess = excess(model, launch)?;
        Some(Sign::new(weight, format!("it has {excess}, so if they wait for one another, they wait for ever")))
    }
}

fn excess(model: &ProcessModel, launch: &Launch<'_>) -> Option<Excess> {
    Excess::of(launch.shape, model.devices.get(&launch.device?)?)
}

pub fn is_collective(kernel: &Kernel) -> bool {
    kernel.short_name().starts_with("nccl")
}

/// Much of PyTorch can assert, if only that a type is known. What fails in practice is a range check.
fn may_assert(kernel: &Kernel) -> Option<Sign> {
    const CHECKS_ITS_INPUT: [&str; 10] = [
        "index",
        "gather",
        "scatter",
        "embedding",
        "nll_loss",
        "cross_entropy",
        "multinomial",
        "take",
        "put_",
        "assert",
    ];
    // `arange` is given an index, and takes none from its input.
    let name = kernel.short_name().to_lowercase().replace("with_index", "");
    // A backward kernel gets the indices that its forward kernel has passed already.
    let is_checker = CHECKS_ITS_INPUT.iter().any(|part| name.contains(part)) && !name.contains("backward");
    let (weight, text) = match (kernel.facts.can_assert, is_checker) {
        (Some(true), true) => (CHANGED + 5, "its code can assert, and by its name it checks the range of its input"),
        (Some(true), false) => (FITTING - 10, "its code can assert"),
        (None, true) => (CHANGED, "by its name, it may assert that its input is in range"),
        (None, false) | (Some(false), _) => return None,
    };
    Some(Sign::new(weight, text).given_bad_data())
}

fn takes_a_function(kernel: &Kernel) -> Option<Sign> {
    let index = kernel.types().iter().position(|ty| ty.as_ref().is_some_and(|ty| ty.name.contains("(*)(")))?;
    Some(Sign::new(LIKELY, format!("argument {index} points at a function, which must be the GPU's own")))
}

impl Candidate {
    /// Its strongest sign, and a little for the next.
    pub fn weight(&self) -> Weight {
        let weight = |at: usize| self.signs.get(at).map_or(0, |sign| sign.weight);
        weight(0) + weight(1) / 4
    }

    /// Its strongest sign alone.
    pub fn strongest(&self) -> Weight {
        self.signs.first().map_or(0, |sign| sign.weight)
    }

    /// Whether what speaks against it would have stopped the GPU the first time that it came.
    pub fn fails_at_once(&self) -> bool {
        self.signs.first().is_some_and(|sign| !sign.needs_bad_data)
    }

    /// `further` are remarks to put after its signs.
    pub fn describe(&self, further: Option<String>, symbolizer: &mut Symbolizer) -> Suspect {
        let kernel = &self.launch.shape.kernel;
        let named = |sign: &Sign| {
            let field =
                sign.place.and_then(|place| place.field(kernel)).filter(|_| !sign.text.starts_with("the field"));
            field.map_or_else(|| sign.text.clone(), |field| format!("the field {}: {}", field.name, sign.text))
        };
        let mut remarks: Vec<_> = self.signs.iter().map(named).collect();
        // The allocator gives memory back to CUDA long after the program has let go of the tensor.
        let lost = self
            .pointers
            .iter()
            .find(|it| it.has_lost_its_tensor() && remarks.iter().any(|said| said.ends_with(&it.to_string())));
        let lines = lost.and_then(|pointer| tensor_in_words(&pointer.tensor.as_ref()?.tensor, symbolizer));
        remarks.extend(lines.or_else(|| self.freed.as_ref()?.in_words(symbolizer)));
        remarks.extend(further);
        if let Some(site) = self.python_before.as_ref().and_then(|stack| symbolizer.call_site(stack)) {
            remarks.push(format!("it has no Python frames, as in a backward pass; the last line before it was {site}"));
        }
        if kernel.facts.layout.is_none() || !kernel.params().is_empty() && self.launch.args.is_none() {
            remarks.push("its arguments were not recorded".to_owned());
        }
        self.launch.describe(remarks, symbolizer)
    }

    /// Memory that was sound at the launch, and then went by a call that does not wait for it. It takes the
    /// model with its memory as it stood at the fault.
    pub fn freed_early(&self, model: &ProcessModel) -> Option<String> {
        let stream = self.launch.stream;
        self.pointers.iter().find_map(|pointer| {
            let (Target::Live(then), Target::Freed(now, release, _)) =
                (&pointer.target, model.locate(pointer.address, stream))
            else {
                return None;
            };
            let is_unordered = release.stream().is_some_and(|it| it != stream)
                || release.stream().is_none() && now.facts.memory == Memory::Mapped;
            (then.number == now.number && is_unordered)
                .then(|| format!("{pointer}, which was then {release}, perhaps before this launch ran"))
        })
    }
}
