//! The replays, launches and copies that were given a tensor that is gone.

use std::sync::Arc;

use cudatrace_trace::event::{Launch, Note, Operator, Transfer};
use cudatrace_trace::read::Source;

use super::uses::{Tie, Use, share_an_operator};
use super::work::{Grade, Likeness, Mistake, Mistakes, Work, likeness_of};
use crate::findings::{Finding, Kind, Sites, tensor_in_words};
use crate::fmt::{after_launch, counted};
use crate::model::{Origin, Pointer, ProcessModel, Target, Tensor, TensorRef};
use crate::stacks::Symbolizer;

pub struct Lost {
    work: Work,
    time_ns: u64,
    tensor: Arc<Tensor>,
    /// How a launch reaches it.
    pointer: Option<Pointer>,
    /// The graph and its replay.
    replay: Option<(u32, u64)>,
    /// The tensor that had its memory by then.
    heir: Option<Arc<Tensor>>,
    grounds: &'static str,
}

#[derive(Default)]
pub struct FreedTensors {
    /// A graph's are one for each tensor, and others one for each kernel and line.
    pub mistakes: Mistakes<(Option<(u32, u64)>, Likeness), Lost>,
    /// The kernels of replays whose capture is unknown.
    pub unbound: u64,
}

impl FreedTensors {
    pub fn add_launch(&mut self, model: &ProcessModel, launch: &Launch<'_>, uses: &[Use], sites: &Sites) {
        let is_bound = || model.capture_of(launch).is_some_and(|id| model.tensors.knows_capture(id));
        self.unbound += u64::from(launch.graph.is_some() && !model.tensors.is_empty() && !is_bound());
        for used in uses {
            let pointer = &used.pointer;
            let Some(TensorRef { tensor, is_gone: true }) = &pointer.tensor else { continue };
            let (key, verdict) = match launch.graph {
                Some(place) => ((Some((place.id, tensor.block.number)), (None, None)), Some(of_replayed(used))),
                None => ((None, likeness_of(launch)), of_direct(model, launch, pointer, tensor, uses)),
            };
            let Some((grade, grounds)) = verdict else { continue };
            self.mistakes.add(grade, key, launch.time_ns, Some(launch.id), || Lost {
                work: Work::Launch(sites.hold(launch)),
                time_ns: launch.time_ns,
                tensor: tensor.clone(),
                pointer: Some(pointer.clone()),
                replay: launch.graph.map(|place| (place.id, place.replay)),
                heir: model.tensors.live_at(pointer.address).cloned(),
                grounds,
            });
        }
    }

    pub fn add_copy(&mut self, model: &ProcessModel, note: &Note, copy: &Transfer) {
        for address in copy.from.into_iter().chain(copy.to).filter(|_| copy.bytes > 0) {
            let Some(TensorRef { tensor, is_gone: true }) = model.tensors.at(address) else { continue };
            // Memory that CUDA has freed too is a finding of its own.
            let is_mapped = matches!(model.locate_data(address, copy.stream), Target::Live(_));
            if is_mapped && is_outside_its_operator(&tensor, note.op.as_ref()) {
                let (work, time_ns, grounds) = (Work::Copy(note.clone()), note.time_ns, "it begins in that tensor");
                let lost = Lost { work, time_ns, tensor, pointer: None, replay: None, heir: None, grounds };
                self.mistakes.add(Grade::Certain, (None, lost.work.likeness()), time_ns, None, || lost);
            }
        }
    }

    pub fn findings(&self, source: &Source, model: &ProcessModel, symbolizer: &mut Symbolizer) -> Vec<Finding> {
        // A capture that the trace lacks may have put the tensor in a graph's pool. A replay's own is known.
        let doubt = |lost: &Lost| match model.gaps.may_lack_anything() {
            true if lost.replay.is_some() => Some(Grade::Guess),
            is_lossy => (lost.replay.is_none() && (is_lossy || model.gaps.evicted.is_some())).then_some(Grade::Weak),
        };
        let findings = self.mistakes.iter().map(|(grade, mistake)| match doubt(&mistake.first) {
            Some(most) if most < grade => {
                finding(most, "the trace may lack what keeps its memory", mistake, source, symbolizer)
            }
            _ => finding(grade, mistake.first.grounds, mistake, source, symbolizer),
        });
        findings.collect()
    }
}

fn of_replayed(used: &Use) -> (Grade, &'static str) {
    match used.tie {
        Tie::Sure if used.pointer.is_meant() => (Grade::Certain, "a graph keeps the address that it was captured with"),
        Tie::Sure => (Grade::Certain, "a graph keeps the addresses of its operators' inputs, and this was one"),
        Tie::Fitting => (Grade::Guess, "the address is in a struct, and the operator had an input of that type"),
        Tie::Word => (Grade::Weak, "a struct's padding can hold a stale address"),
    }
}

/// An operator may free a block just ahead of the launch that uses it, since its stream keeps the next owner behind.
fn is_outside_its_operator(tensor: &Tensor, op: Option<&Arc<Operator>>) -> bool {
    !share_an_operator(tensor.end().and_then(|end| end.op.as_ref()), op)
}

fn of_direct(
    model: &ProcessModel,
    launch: &Launch<'_>,
    pointer: &Pointer,
    tensor: &Tensor,
    all: &[Use],
) -> Option<(Grade, &'static str)> {
    if !matches!(pointer.target, Target::Live(_)) || !is_outside_its_operator(tensor, launch.op) {
        return None;
    }
    let before = pointer.address.checked_sub(1).and_then(|last| model.tensors.live_at(last));
    let is_given =
        |tensor: &Arc<Tensor>| all.iter().any(|it| it.pointer.tensor.as_ref().is_some_and(|it| it.tensor == *tensor));
    let is_pytorch_s = launch.op.is_some_and(|op| op.name.starts_with("aten::"));
    let doubt = match pointer.origin {
        Origin::Field(_) => None,
        _ if is_pytorch_s => Some("a library can pass a pointer that it does not use"),
        Origin::Untyped => Some("the kernel's name does not give the argument's type"),
        Origin::Typed if before.is_some_and(is_given) => Some("it may mark the end of the tensor before it"),
        Origin::Typed if pointer.address != tensor.block.facts.address => Some("it may be offset from another tensor"),
        Origin::Typed => None,
    };
    Some(match doubt {
        None => (Grade::Certain, "the kernel's name says that the argument holds a pointer"),
        Some(doubt) => (if is_pytorch_s { Grade::Weak } else { Grade::Guess }, doubt),
    })
}

fn finding(
    grade: Grade,
    grounds: &str,
    mistake: &Mistake<Lost>,
    source: &Source,
    symbolizer: &mut Symbolizer,
) -> Finding {
    let Lost { work, time_ns, tensor, pointer, replay, heir, .. } = &mistake.first;
    let certain = grade == Grade::Certain;
    let (title, suspect) = work.describe(symbolizer);
    let freed = match tensor.end() {
        Some(end) => match end.stack.as_ref().and_then(|stack| symbolizer.call_site(stack)) {
            Some(site) => format!("at {site}"),
            None => after_launch(end.after_id),
        },
        None => "before".to_owned(),
    };
    let verb = if certain { "uses" } else { "may use" };
    let mut summary = format!("{title} {verb} a tensor that was freed {freed}");
    summary += &match replay {
        Some((graph, first)) => {
            format!("; in {} of graph {graph}, from replay {first} on", counted(mistake.count, "replay"))
        }
        None if mistake.count > 1 => format!("; likewise {} more", mistake.count - 1),
        None => String::new(),
    };
    let mut evidence = vec![match pointer {
        Some(pointer) if certain => format!("{pointer:#}"),
        Some(pointer) => pointer.to_string(),
        None => format!("it is {}", tensor.block),
    }];
    evidence.extend(tensor_in_words(tensor, symbolizer));
    if let Some(heir) = heir {
        let site = heir.block.stack.as_ref().and_then(|stack| symbolizer.call_site(stack));
        let made = site.map_or_else(|| after_launch(heir.block.after_id), |site| format!("at {site}"));
        evidence.push(format!("its memory had gone to {}, made {made}", heir.block));
    }
    let cure = "keep the tensor for as long as the graph, and give it new values with copy_(); or capture again";
    Finding {
        certain,
        launches: mistake.launches.ids.clone(),
        count: mistake.launches.count.max(mistake.count),
        reason: format!("{}: {grounds}", if certain { "certain" } else { "a guess" }),
        evidence,
        suspects: Vec::from_iter(suspect),
        notes: Vec::from_iter(replay.map(|_| cure.to_owned())),
        may_be_harmless: grade == Grade::Weak,
        ..Finding::new(Kind::FreedTensor, &source.process, *time_ns, summary)
    }
}
