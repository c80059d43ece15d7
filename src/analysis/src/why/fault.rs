//! Which launch faulted on the GPU.

use std::cmp::Reverse;
use std::rc::Rc;

use cudatrace_trace::event::{Blame, Event};
use cudatrace_trace::read::Error;
use cudatrace_trace::text::Elapsed;

use super::candidates::{Queues, Ranking};
use super::copies::Copies;
use super::dumped::{self, Dump};
use super::eviction;
use super::query::{Query, Selected};
use super::sign::{CHANGED, FITTING, LIKELY, STRONG, Weight};
use super::suspicion::{Candidate, Scorer};
use super::symptom::Symptom;
use crate::findings::{Finding, Kind};
use crate::fmt::counted;
use crate::model::Options;
use crate::stacks::Symbolizer;

/// How many candidates are described.
const DESCRIBED: usize = 3;

/// The likeliest is the smallest.
type Rank = (Reverse<(bool, bool, Weight)>, u64);
type Pool = Ranking<Rank, Rc<Candidate>>;

/// The launches that may have faulted, and those of them that fit what else is known.
#[derive(Default)]
struct Pools {
    all: Pool,
    may_assert: Pool,
    same_kernel: Pool,
    alike: Pool,
}

#[derive(Clone, Copy)]
enum Grounds {
    Sure(&'static str),
    Candidates(&'static str),
}

pub fn explain(query: &Query<'_>, symbolizer: &mut Symbolizer) -> Result<Selected, Error> {
    let model = &query.model;
    let symptom = Symptom::of_fault(model);
    let dump = model.dump.as_ref().map(Dump::new);
    let (mut scorer, mut pools, mut copies) = (Scorer::new(symptom, model), Pools::default(), Copies::default());
    let memory_until_ns = model.fault.as_ref().map(|it| it.returned_ns);
    let options = Options { memory_until_ns, ..Options::with_tensors() };
    let (queues, at_fault) = Queues::walk(query, options, |then, event, progress, selected| {
        copies.add(model, then, event);
        let (Some(candidate), Event::Launch(launch)) = (scorer.add(then, event, progress), event) else { return };
        let (rank, candidate) = (rank(query, &candidate, false), Rc::new(candidate));
        if let Some(dump) = dump.as_ref().filter(|dump| dump.may_be_kernel(launch)) {
            pools.same_kernel.add(rank, candidate.clone(), selected);
            if dump.may_be(launch) {
                pools.alike.add(rank, candidate.clone(), selected);
            }
        }
        if symptom == Symptom::Assert && launch.kernel().facts.can_assert != Some(false) {
            pools.may_assert.add(rank, candidate.clone(), selected);
        }
        pools.all.add(rank, candidate, selected);
    })?;

    let copy = copies.likeliest(&queues).filter(|_| symptom.may_be_an_address());
    let (pool, grounds) = pools.choose(query, &queues, copy.is_some());
    let freed_early = |it: &Candidate| it.freed_early(&at_fault).filter(|_| symptom.may_be_an_address());
    let mut ranked: Vec<&Candidate> = pool.iter().map(|it| &**it).collect();
    ranked.sort_by_cached_key(|it| rank(query, it, freed_early(it).is_some()));
    let weight = ranked.first().map_or(0, |it| if freed_early(it).is_some() { LIKELY } else { it.strongest() });

    let mut finding = match &model.fault {
        Some(call) => query.finding(Kind::DeviceFault, call, symbolizer),
        None => without_an_error(query),
    };
    finding.certain = matches!(grounds, Grounds::Sure(_)) && !matches!(symptom, Symptom::Outside(_));
    finding.count = pool.count;
    finding.launches = ranked.iter().map(|it| it.launch.id).collect();
    let described = ranked.iter().take(query.detail.at_most(DESCRIBED));
    finding.suspects = described.map(|it| it.describe(freed_early(it), symbolizer)).collect();
    finding.fault = model.dump.clone();

    let copy = copy.filter(|_| !finding.certain).map(|it| (it.is_unsound, it.in_words(symbolizer)));
    let dropped = queues.blind_streams().next().filter(|_| !finding.certain && pools.same_kernel.count == 0);
    let cause = match (dropped, copy) {
        (Some(mark), _) => {
            format!("perhaps from {}; other candidates: {}", eviction::in_words(mark), counted(pool.count, "launch"))
        }
        (None, Some((is_unsound, copy))) if ranked.is_empty() || is_unsound && weight < STRONG => {
            format!("likeliest from {copy}; other candidates: {}", counted(pool.count, "launch"))
        }
        (None, copy) => {
            finding.notes.extend(copy.map(|(_, copy)| format!("it may instead be {copy}")));
            blame(&finding, &ranked, grounds, weight)
        }
    };
    let exception = model.dump.as_ref().and_then(|it| it.exception.as_deref());
    finding.reason = format!("{}, {cause}", finding.error.as_deref().or(exception).unwrap_or("a fault"));
    if finding.certain {
        finding.summary += &distance(query, finding.launches[0]);
    }
    if let Some((graph, node)) = common_node(&ranked).filter(|_| pool.count > 1) {
        finding.notes.push(format!("all are node {node} of graph {graph}; only the replay is in doubt"));
    }
    finding.notes.extend(model.dump.as_ref().map(dumped::in_words));
    if model.fault.is_none() && model.ended_ns.is_some() {
        let note = "the driver hid the error after writing its dump, so do not trust the run's results";
        finding.notes.push(note.to_owned());
    }
    if weight < CHANGED || !(symptom.may_be_an_address() || symptom == Symptom::Misaligned) {
        finding.notes.extend(symptom.causes().map(str::to_owned));
    }
    if !matches!(symptom, Symptom::Outside(_)) {
        finding.notes.extend(advice(query, finding.certain));
    }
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

/// A bad argument faults the first time that it is used. Where the data decides, the newest launch is the
/// likeliest, since an error surfaces soon. One from before the last wait is on a side stream, and has most
/// likely finished.
fn rank(query: &Query<'_>, candidate: &Candidate, is_freed_early: bool) -> Rank {
    let id = candidate.launch.id;
    let is_recent = !query.model.order.precedes_a_wait(id);
    // The driver's count of grids has equalled our ids where there was no graph, but is not promised to.
    let grid_id = query.model.dump.as_ref().and_then(|dump| dump.grid_id);
    let order = match is_freed_early || candidate.fails_at_once() {
        _ if grid_id == Some(id) => 0,
        true => id,
        false => u64::MAX - id,
    };
    let weight = candidate.weight().max(if is_freed_early { LIKELY } else { 0 });
    (Reverse((candidate.strongest() >= STRONG, is_recent, weight)), order)
}

impl Pools {
    fn choose(&self, query: &Query<'_>, queues: &Queues<'_>, may_be_a_copy: bool) -> (&Pool, Grounds) {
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
        // No copy asserts, so here neither a graph nor a second stream leaves any doubt.
        if (1..self.all.count).contains(&self.may_assert.count) {
            let grounds = match self.may_assert.count == 1 && queues.are_complete() {
                true => Grounds::Sure("no other unfinished launch can assert"),
                false => Grounds::Candidates("that may assert, and are not known to have finished"),
            };
            return (&self.may_assert, grounds);
        }
        let running = || queues.streams.values().filter(|queue| !queue.is_blocked);
        // A graph holds copies too, which the trace does not list, and may hold nothing else.
        let is_alone = self.all.count == 1
            && self.all.iter().all(|it| it.launch.graph.is_none())
            && running().count() == 1
            && running().all(|queue| queue.len == 1 || queue.is_pinned_down());
        let grounds = match (is_alone && queues.are_complete() && !may_be_a_copy, &model.marks) {
            (true, Some(_)) => Grounds::Sure("the marks show that the GPU stopped in it"),
            (true, None) => Grounds::Sure("every other launch had finished"),
            (false, Some(_)) => Grounds::Candidates("that the GPU may have stopped in, by the marks"),
            (false, None) => Grounds::Candidates("not known to have finished"),
        };
        (&self.all, grounds)
    }
}

/// The graph and node that every candidate is a replay of.
fn common_node(candidates: &[&Candidate]) -> Option<(u32, u32)> {
    let node = |it: &&Candidate| it.launch.graph.map(|place| (place.id, place.node));
    let first = node(candidates.first()?)?;
    candidates.iter().all(|it| node(it) == Some(first)).then_some(first)
}

/// `weight` is that of the strongest sign against the first of `ranked`.
fn blame(finding: &Finding, ranked: &[&Candidate], grounds: Grounds, weight: Weight) -> String {
    let [first @ Candidate { launch, .. }, rest @ ..] = ranked else {
        return "which no recorded launch can have caused".to_owned();
    };
    let named = launch.title(finding.suspects.first());
    match (grounds, counted(finding.count, "launch")) {
        (Grounds::Sure(how), _) if finding.certain => format!("caused by {named} (certain: {how})"),
        (Grounds::Sure(_), _) => format!("while the GPU had only {named} to run"),
        (Grounds::Candidates(which), all) if finding.count == 1 || weight >= FITTING => {
            // Where the data decides, nothing in the trace tells such launches apart.
            let is_alike = |it: &&&Candidate| {
                it.launch.shape.kernel.index == launch.shape.kernel.index && it.weight() == first.weight()
            };
            let alike = match rest.iter().filter(is_alike).count() as u64 {
                1 if !first.fails_at_once() => ", or one more like it".to_owned(),
                count @ 2.. if !first.fails_at_once() => format!(", or one of {count} more like it"),
                _ => String::new(),
            };
            format!("likeliest from {named}{alike}; candidates: {all} {which}")
        }
        (Grounds::Candidates(which), all) => format!("and no launch stands out; candidates: {all} {which}"),
    }
}

/// How far the program had come past the culprit when the fault showed.
fn distance(query: &Query<'_>, id: u64) -> String {
    let last_id = match &query.model.fault {
        Some(call) => call.next_id.saturating_sub(u64::from(!call.is_launch)),
        None => query.model.last_accepted.map_or(0, |it| it.last_id),
    };
    match last_id.saturating_sub(id) {
        0 => String::new(),
        distance => format!("; launch #{id} was made {} earlier", counted(distance, "launch")),
    }
}

/// `--marks` comes first: it changes nothing that the program sees, and a dump is not always written.
fn advice(query: &Query<'_>, certain: bool) -> Option<String> {
    let (model, modes) = (&query.model, &query.source.process.modes);
    let lacks_dump = model.dump.is_none() && modes.fault_dump && query.evidence.problems.is_empty();
    let (aim, flag) = match (&model.dump, modes.marks) {
        _ if certain => ("", None),
        (Some(_), _) if model.dumped_ns.is_some() => ("to be surer", Some("--marks and without --fault-dump")),
        (Some(_), false) => ("to tell launches that are alike apart", Some("--marks too")),
        (None, false) => ("to see where the GPU stopped", Some("--marks")),
        (_, true) if modes.launches_to_a_mark() > 1 => ("to narrow it to one launch", Some("--marks=1")),
        (None, true) if !modes.fault_dump => ("to see inside a graph or tell streams apart", Some("--fault-dump too")),
        (_, true) => ("", None),
    };
    let again = query.record_again(flag.map(|flag| (aim, flag)));
    match (lacks_dump.then_some("--fault-dump was on, but no dump of this process was found"), again) {
        (Some(lack), Some(again)) => Some(format!("{lack}; {again}")),
        (lack, again) => again.or(lack.map(str::to_owned)),
    }
}
