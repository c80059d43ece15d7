//! Which launch faulted on the GPU.

use std::cmp::Reverse;
use std::rc::Rc;

use cudatrace_trace::event::{Blame, Body, Direction, Event, Note, Transfer};
use cudatrace_trace::read::Error;
use cudatrace_trace::text::Elapsed;

use super::candidates::{Progress, Queues, Ranking};
use super::dumped::{self, Dump};
use super::query::{Query, Selected};
use super::suspicion::{Candidate, Scorer, Suspicion};
use crate::findings::{Finding, Kind};
use crate::fmt::counted;
use crate::model::{Options, ProcessModel, StreamOp, Target, is_hardware_fault};
use crate::stacks::Symbolizer;

/// How many candidates are described.
const DESCRIBED: usize = 5;

/// The likeliest is the smallest.
type Rank = (Reverse<(bool, bool, Suspicion)>, u64);
type Pool = Ranking<Rank, Rc<Candidate>>;

/// The launches that may have faulted, and those of them that fit the dump.
#[derive(Default)]
struct Pools {
    all: Pool,
    same_kernel: Pool,
    alike: Pool,
}

pub fn explain(query: &Query<'_>, symbolizer: &mut Symbolizer) -> Result<Selected, Error> {
    let model = &query.model;
    let error = model.fault.as_ref().map(|call| call.error());
    let dump = model.dump.as_ref().map(Dump::new);
    let fault_ns = model.fault.as_ref().map_or(u64::MAX, |it| it.returned_ns);
    let mut scorer = Scorer::new(error.as_deref());
    let (mut pools, mut bad_copy) = (Pools::default(), None);
    let options = Options { memory: true, memory_until_ns: Some(fault_ns), ..Options::default() };
    let (queues, at_fault) = Queues::walk(query, options, |then, event, progress, selected| match (event, progress) {
        (Event::Note(note @ Note { body: Body::Copy(copy), .. }), _)
            if note.time_ns <= fault_ns
                && note.failure().is_none()
                && !model.order.has_finished(&StreamOp::of_note(note, copy.stream, None))
                && is_unsound(copy, then) =>
        {
            bad_copy = Some((note.time_ns, copy.stream));
        }
        (Event::Launch(launch), Progress::Finished) => scorer.add_finished(then, launch),
        (Event::Launch(launch), Progress::Oldest | Progress::Later) => {
            let candidate = Rc::new(scorer.score(then, launch));
            let rank = rank(query, &candidate, candidate.suspicion);
            if let Some(dump) = dump.as_ref().filter(|dump| dump.may_be_kernel(launch)) {
                pools.same_kernel.add(rank, candidate.clone(), selected);
                if dump.may_be(launch) {
                    pools.alike.add(rank, candidate.clone(), selected);
                }
            }
            pools.all.add(rank, candidate, selected);
        }
        _ => {}
    })?;

    let by_hardware = error.as_deref().is_some_and(is_hardware_fault);
    let (pool, grounds) = pools.choose(query, &queues, bad_copy.is_some());
    let mut ranked: Vec<&Rc<Candidate>> = pool.iter().collect();
    ranked.sort_by_cached_key(|it| {
        let early = it.freed_early(&at_fault).map(|_| Suspicion::Some);
        rank(query, it, it.suspicion.max(early.unwrap_or(Suspicion::None)))
    });

    let mut finding = match &model.fault {
        Some(call) => query.finding(Kind::DeviceFault, call),
        None => without_an_error(query),
    };
    finding.certain = matches!(grounds, Grounds::Sure(_)) && !by_hardware;
    finding.reason = match (grounds, ranked.first()) {
        (Grounds::Sure(how), Some(it)) if finding.certain => cause(query, it, how),
        (Grounds::Candidates(which), Some(_)) => {
            let launches = counted(pool.count, "launch");
            format!("candidates, likeliest first: {launches} {which}")
        }
        (_, Some(_)) => "the only candidate:".to_owned(),
        (_, None) => "no recorded launch can be the cause".to_owned(),
    };
    finding.count = pool.count;
    finding.launches = ranked.iter().map(|it| it.launch.id).collect();
    let describe = |it: &&Rc<Candidate>| it.launch.describe(it.remarks(&at_fault), symbolizer);
    finding.suspects = ranked.iter().take(DESCRIBED).map(describe).collect();
    finding.fault = model.dump.clone();
    if let Some((graph, node)) = common_node(&ranked).filter(|_| pool.count > 1) {
        finding.notes.push(format!("all are node {node} of graph {graph}; only the replay is in doubt"));
    }
    finding.notes.extend(model.dump.as_ref().map(dumped::in_words));
    finding.notes.extend(bad_copy.map(|(time_ns, stream)| {
        let time = Elapsed(time_ns);
        format!("a copy on stream {stream} at {time} reaches outside live memory")
    }));
    if model.fault.is_none() && model.ended_ns.is_some() {
        let note = "the driver hid the error after writing its dump, so do not trust the run's results";
        finding.notes.push(note.to_owned());
    }
    let advice = advice(query, finding.certain, by_hardware);
    finding.notes.extend(advice.map(str::to_owned));
    let selected = pool.any_selected || !query.pass.selection.narrows_events();
    let call_selected = model.fault.as_ref().is_some_and(|call| call.selected);
    Ok((finding, selected || call_selected))
}

/// The opening of a finding that only a dump tells of.
fn without_an_error(query: &Query<'_>) -> Finding {
    let model = &query.model;
    let exception = model.dump.as_ref().and_then(|it| it.exception.as_deref());
    let (what, time) = (exception.unwrap_or("a fault"), Elapsed(model.last_ns));
    let ending = match model.open_calls.first() {
        _ if !model.was_aborted() => format!("though no call up to {time} returned an error"),
        Some(call) => format!("and the driver aborted the process in {} at {}", call.api, Elapsed(call.time_ns)),
        None => format!("and the driver aborted the process after {time}"),
    };
    let summary = format!("{what} on the GPU, {ending}");
    Finding::new(Kind::DeviceFault, &query.source.process, model.last_ns, summary)
}

/// A bad pointer faults the first time that it is used. With nothing to go by, the newest launch is
/// the likeliest, since an error surfaces soon. One from before the last wait is on a side stream,
/// and has most likely finished.
fn rank(query: &Query<'_>, candidate: &Candidate, suspicion: Suspicion) -> Rank {
    let launch = &candidate.launch;
    let is_recent = !query.model.order.precedes_a_wait(launch.id);
    // The driver's count of grids has equalled our ids where there was no graph, but is not promised to.
    let grid_id = query.model.dump.as_ref().and_then(|dump| dump.grid_id);
    let order = match suspicion {
        _ if grid_id == Some(launch.id) => 0,
        Suspicion::None => u64::MAX - launch.id,
        _ => launch.id,
    };
    let is_strong = suspicion == Suspicion::Strong;
    (Reverse((is_strong, is_recent, suspicion)), order)
}

#[derive(Clone, Copy)]
enum Grounds {
    Sure(&'static str),
    Candidates(&'static str),
}

impl Pools {
    fn choose(&self, query: &Query<'_>, queues: &Queues<'_>, bad_copy: bool) -> (&Pool, Grounds) {
        let (model, gaps) = (&query.model, &query.model.gaps);
        if let Some(dump) = model.dump.as_ref().filter(|it| it.blame != Blame::Running) {
            // A twin of the launch could be in a part of the trace that is missing. The kernel
            // filter keeps all of a kernel's launches or none.
            let has_no_twin = |pool: &Pool| {
                let launch = pool.iter().next().map(|it| &it.launch);
                launch.filter(|_| pool.count == 1).is_some_and(|it| {
                    let is_past = |id| model.order.stream_is_past(it.stream, it.device, id);
                    let is_named = dump.symbol.is_some() && it.shape.kernel.names().is_some();
                    let is_whole = !gaps.may_lack_anything() && !gaps.unseen && gaps.evicted.is_none_or(is_past);
                    is_whole && (is_named || queues.are_complete())
                })
            };
            // With its warp gone, the grid that the dump describes may be another of that kernel.
            let fitting = match dump.blame {
                Blame::Warp => &self.alike,
                _ => &self.same_kernel,
            };
            if has_no_twin(fitting) {
                return (fitting, Grounds::Sure("the driver's fault dump names it"));
            } else if fitting.count > 0 {
                return (fitting, Grounds::Candidates("that the fault dump fits"));
            } else if self.same_kernel.count > 0 {
                let which = "of the fault dump's kernel, though with other arguments";
                return (&self.same_kernel, Grounds::Candidates(which));
            }
            let which = "not known to have finished, none of the fault dump's kernel";
            return (&self.all, Grounds::Candidates(which));
        }
        // A graph holds copies too, which the trace does not list, and may hold nothing else.
        let is_alone = self.all.count == 1
            && self.all.iter().all(|it| it.launch.graph.is_none())
            && queues.streams.len() == 1
            && (queues.streams.values()).all(|queue| queue.len == 1 || queue.is_pinned_down);
        let grounds = match (is_alone && queues.are_complete() && !bad_copy, &model.marks) {
            (true, Some(_)) => Grounds::Sure("the marks show that the GPU stopped in it"),
            (true, None) => Grounds::Sure("every other launch had finished"),
            (false, Some(_)) => Grounds::Candidates("that the GPU may have stopped in, by the marks"),
            (false, None) => Grounds::Candidates("not known to have finished"),
        };
        (&self.all, grounds)
    }
}

/// The graph and node that every candidate is a replay of.
fn common_node(candidates: &[&Rc<Candidate>]) -> Option<(u32, u32)> {
    let node = |it: &&Rc<Candidate>| it.launch.graph.map(|place| (place.id, place.node));
    let first = node(candidates.first()?)?;
    candidates.iter().all(|it| node(it) == Some(first)).then_some(first)
}

fn cause(query: &Query<'_>, culprit: &Candidate, how: &str) -> String {
    let id = culprit.launch.id;
    let last_id = match &query.model.fault {
        Some(call) => call.next_id.saturating_sub(u64::from(!call.is_launch)),
        None => query.model.last_accepted.map_or(0, |it| it.last_id),
    };
    let distance = last_id.saturating_sub(id);
    let earlier = match distance {
        0 => String::new(),
        _ => format!(", {} earlier", counted(distance, "launch")),
    };
    format!("caused by launch #{id}{earlier} (certain: {how})")
}

/// The host's side of a copy may be plain memory, which the driver reads itself.
fn is_unsound(copy: &Transfer, model: &ProcessModel) -> bool {
    let from_host = matches!(copy.direction, Direction::HostToDevice | Direction::HostToHost);
    let to_host = matches!(copy.direction, Direction::DeviceToHost | Direction::HostToHost);
    [(copy.from, from_host), (copy.to, to_host)].into_iter().any(|(address, on_host)| {
        let ends = address.map(|it| [it, it.saturating_add(copy.bytes.saturating_sub(1))]);
        ends.into_iter().flatten().any(|end| match model.locate(end, copy.stream) {
            Target::Live(_) => false,
            Target::Freed(_, release, _) => release.stream() != Some(copy.stream) && !on_host,
            _ => !on_host && copy.direction != Direction::Unknown,
        })
    })
}

fn advice(query: &Query<'_>, certain: bool, by_hardware: bool) -> Option<&'static str> {
    let (model, modes) = (&query.model, &query.source.process.modes);
    if by_hardware {
        return Some("this error comes from the hardware or a peer GPU; look for Xid lines in dmesg");
    }
    Some(match (&model.dump, modes.fault_dump, modes.marks) {
        (None, true, _) if query.evidence.problems.is_empty() => {
            "--fault-dump was on, but no dump of this process was found"
        }
        _ if certain => return None,
        (None, true, _) => "to be surer, record again with --marks",
        (Some(_), ..) if model.dumped_ns.is_some() => "to be surer, record again with --marks and without --fault-dump",
        (None, false, _) => "to be sure, record again with --fault-dump",
        (Some(_), _, false) => "to tell launches that are alike apart, record again with --marks too",
        (Some(_), _, true) => return None,
    })
}
