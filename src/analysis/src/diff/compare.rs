//! Compares two traces, a rank at a time.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cudatrace_trace::event::{LaunchId, Process};
use cudatrace_trace::read::{Error, Selection, Source, Trace};
use foldhash::HashMap;

use super::align::LEAST_IN_ORDER;
use super::catalog::{Catalog, NameId};
use super::changes::{ChangeKey, Kind, Tally};
use super::classify::{Classifier, Coverage};
use super::data_comparison::DataComparison;
use super::gate::Condition;
use super::pairing::Pairing;
use super::process::{ProcessLaunches, Totals};
use super::schema::{Diff, Side};
use super::spool::{Room, Spool};
use super::time_change::time_change;
use super::trust;
use super::verdict::{Caveat, Verdict};
use crate::fmt::{narrowing, process_name};
use crate::pass::Pass;
use crate::stacks::Symbolizer;

/// Runs are unrelated if less than this share of the shorter has kernels of a family that the other
/// has.
const LEAST_IN_COMMON: f64 = 0.1;
/// With no more kernels than this, even a run that shares none is briefly told.
const FEW_KERNELS: usize = 3;

/// What a comparison is asked.
#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    pub selection: &'a Selection,
    /// With none, any change fails.
    pub conditions: &'a [Condition],
    /// Whether to compare structs and arguments of no known type.
    pub structs: bool,
}

/// `progress` is told the share of both traces that has been read.
pub fn compare(traces: [&Trace; 2], question: Question<'_>, progress: &dyn Fn(f64)) -> Result<Diff, Error> {
    compare_within(Room::USUAL, traces, question, progress)
}

pub(super) fn compare_within(
    room: Room,
    traces: [&Trace; 2],
    mut question: Question<'_>,
    progress: &dyn Fn(f64),
) -> Result<Diff, Error> {
    question.structs |= question.conditions.contains(&Condition::Kind(Kind::Struct));
    let Question { selection, structs, .. } = question;
    let mut inputs = traces.map(Totals::new);
    let (mut catalog, mut tally, mut coverage): (Catalog, Tally, Coverage) = Default::default();
    let bytes = traces.map(|trace| trace.sources.iter().map(Source::stored_len).sum::<u64>() as f64);
    let bytes_read = [Cell::new(0.0), Cell::new(0.0)];
    let (mut aligned, mut data) = (true, DataComparison::default());

    let ranks = by_rank(traces);
    for (&rank, indices) in &ranks {
        let (mut processes, spool) = ([Vec::new(), Vec::new()], &mut Spool::new(room));
        for side in 0..2 {
            let progress = &|share: f64| {
                bytes_read[side].set(share * bytes[side]);
                progress((bytes_read[0].get() + bytes_read[1].get()) / (bytes[0] + bytes[1]).max(1.0));
            };
            let pass = Pass { trace: traces[side], selection, progress };
            for &index in &indices[side] {
                processes[side].extend(ProcessLaunches::read(
                    pass,
                    index,
                    structs,
                    &mut catalog,
                    &mut inputs[side],
                    spool,
                )?);
            }
        }
        let totals = inputs.each_ref();
        aligned = !is_unrelated(totals, LEAST_IN_COMMON, in_common(&catalog, totals));
        // An earlier rank cannot be skipped, since a later one may yet show the runs to be related.
        if aligned || ranks.keys().next_back() != Some(&rank) {
            let rank = (ranks.len() > 1).then_some(rank);
            let classifier =
                Classifier { catalog: &catalog, tally: &mut tally, coverage: &mut coverage, spool, rank, pairs: None };
            let passes = traces.map(|trace| Pass { trace, selection, progress: &|_| {} });
            compare_processes(classifier, &processes, |pair, ids| data.add(passes, pair, ids, rank))?;
        }
    }
    let totals = inputs.each_ref();
    aligned &= !is_unrelated(totals, LEAST_IN_ORDER, coverage.related - coverage.reordered);
    if !aligned {
        (coverage, data) = Default::default();
        count_by_kernel(&catalog, totals, &mut tally);
    }
    let mut diff = describe(&catalog, &inputs, tally, aligned);
    diff.narrowing = narrowing(selection);
    data.add_to(&mut diff);
    judge(&mut diff, &inputs, coverage, question);
    Ok(diff)
}

/// The indices of each rank's processes on each side. Two traces of one rank each are compared
/// whichever ranks those are.
fn by_rank(traces: [&Trace; 2]) -> BTreeMap<u32, [Vec<usize>; 2]> {
    let rank = |source: &Source| source.process.rank.unwrap_or(0);
    let is_single = traces.iter().all(|trace| trace.sources.windows(2).all(|two| rank(&two[0]) == rank(&two[1])));
    let mut ranks = BTreeMap::<u32, [Vec<usize>; 2]>::new();
    for (side, trace) in traces.into_iter().enumerate() {
        for (index, source) in trace.sources.iter().enumerate() {
            ranks.entry(if is_single { 0 } else { rank(source) }).or_default()[side].push(index);
        }
    }
    ranks
}

/// The file names of the program and of its first `words - 1` arguments, such as an interpreter's script.
fn program(process: &Process, words: usize) -> Vec<&str> {
    let names = process.argv.iter().take(words).map(|word| Path::new(word).file_name()?.to_str());
    names.flatten().collect()
}

/// `compare_data` is given each pair of processes that were both scanned, with their launches' pairs.
fn compare_processes(
    mut classifier: Classifier<'_>,
    [a, b]: &[Vec<ProcessLaunches>; 2],
    mut compare_data: impl FnMut([&ProcessLaunches; 2], &[[LaunchId; 2]]) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut pairing = Pairing::new(a.len(), b.len());
    // Workers that start together start in any order.
    pairing.by_key(|x| a[x].digest(), |y| b[y].digest());
    for words in [2, 1, 0] {
        pairing.by_key(|x| program(&a[x].process, words), |y| program(&b[y].process, words));
    }
    for (x, y) in pairing.all() {
        let (x, y) = (x.map(|x| &a[x]), y.map(|y| &b[y]));
        if let Some((x, y)) = x.zip(y) {
            classifier.pairs = (x.scans.is_some() && y.scans.is_some()).then(Vec::new);
            classifier.processes(x, y)?;
            classifier.pairs.take().map_or(Ok(()), |pairs| compare_data([x, y], &pairs))?;
        } else if let Some(alone) = x.or(y) {
            let program = program(&alone.process, 2).join(" ");
            let name = format!("{}: {program}", process_name(alone.process.rank, alone.process.pid));
            classifier.lone_process(name, alone, x.is_some())?;
        }
    }
    Ok(())
}

fn names(catalog: &Catalog) -> impl Iterator<Item = NameId> + use<> {
    0..catalog.names.len() as NameId
}

/// The most launches that could be paired with a kernel of their family.
fn in_common(catalog: &Catalog, totals: [&Totals; 2]) -> u64 {
    let mut families = HashMap::<u32, [u64; 2]>::default();
    for name in names(catalog) {
        let counts = families.entry(catalog.name(name).family).or_default();
        (0..2).for_each(|side| counts[side] += totals[side].usage(name).launches);
    }
    families.values().map(|&[a, b]| a.min(b)).sum()
}

fn is_unrelated([a, b]: [&Totals; 2], least_share: f64, related: u64) -> bool {
    let shorter = a.launches().min(b.launches());
    a.names().max(b.names()) > FEW_KERNELS && (related as f64) < least_share * shorter as f64
}

/// What can be said without an alignment.
fn count_by_kernel(catalog: &Catalog, [a, b]: [&Totals; 2], tally: &mut Tally) {
    *tally = Tally::default();
    for name in names(catalog) {
        let (a, b) = (a.usage(name).launches, b.usage(name).launches);
        if a != b {
            let kind = if a > b { Kind::Removed } else { Kind::Added };
            tally.add_unplaced(ChangeKey::new(kind, name), a.abs_diff(b));
        }
        tally.summary.removed += a.saturating_sub(b);
        tally.summary.added += b.saturating_sub(a);
    }
}

fn describe(catalog: &Catalog, [a, b]: &[Totals; 2], tally: Tally, aligned: bool) -> Diff {
    let side = |own: &Totals, other: &Totals| Side {
        argv: own.argv.clone(),
        processes: own.processes,
        launches: own.launches(),
        launches_in_graphs: own.in_graphs,
        kernels: own.kernels(),
        names: own.names(),
        own_words: own_words(catalog, own, other),
    };
    let (summary, factors, launches_by_kind) = (tally.summary, tally.common_factors(), tally.launches.clone());
    let mut symbolizer = Symbolizer::default();
    let (changes, first_divergence) = tally.into_changes(catalog, &mut symbolizer);
    Diff {
        verdict: Verdict::Inconclusive,
        failed: Vec::new(),
        caveats: Vec::new(),
        a: side(a, b),
        b: side(b, a),
        environment: a.environment.differences(&b.environment),
        aligned,
        summary,
        first_divergence,
        changes,
        time: time_change(catalog, a, b, &mut symbolizer),
        launches_by_kind,
        factors,
        knows_environment: a.environment.is_known() && b.environment.is_known(),
        is_gated: false,
        narrowing: None,
        compared: Vec::new(),
        data_compared: None,
    }
}

fn own_words(catalog: &Catalog, own: &Totals, other: &Totals) -> Vec<(String, u64)> {
    let in_other = names(catalog).filter(|&name| other.usage(name).launches > 0);
    let shared: BTreeSet<&String> = in_other.flat_map(|name| &catalog.name(name).words).collect();
    let mut counts = BTreeMap::<String, u64>::new();
    for name in names(catalog) {
        let words = catalog.name(name).words.iter();
        for word in
            words.filter(|word| !shared.contains(word) && word.len() > 2 && word.starts_with(char::is_alphabetic))
        {
            *counts.entry(word.clone()).or_default() += own.usage(name).launches;
        }
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(word, count)| Reverse((*count, word.len())));
    counts
}

fn judge(diff: &mut Diff, inputs: &[Totals; 2], coverage: Coverage, question: Question<'_>) {
    let conditions = question.conditions;
    let trust = trust::weigh(inputs, coverage, &mut diff.caveats);
    diff.caveats.extend(trust::unsearched(coverage, &diff.summary));
    diff.is_gated = !conditions.is_empty();
    if inputs.iter().all(|input| input.processes > 0) {
        for condition in if diff.is_gated { conditions } else { &[Condition::Any] } {
            match condition.judge(diff, &trust) {
                Ok(failed) => diff.failed.extend(failed),
                Err(why) => diff.caveats.push(Caveat::blocking(why)),
            }
        }
    }
    let mut seen = BTreeSet::new();
    diff.failed.retain(|&word| seen.insert(word));
    let asks_of_arguments =
        conditions.iter().any(|it| matches!(it, Condition::Any | Condition::Kind(Kind::Scalar | Kind::Struct)));
    // Where the results are the same, it does not matter what else was in the arguments.
    let has_same_data = diff.data_compared == Some(coverage.related) && inputs.iter().all(|it| it.unread.is_empty());
    if diff.failed.is_empty() && (asks_of_arguments || !diff.is_gated) {
        diff.caveats
            .extend(trust::unexamined(inputs, coverage, question.structs).into_iter().filter(|_| !has_same_data));
    }
    diff.caveats.extend(trust::unscanned(inputs));
    if diff.launches_by_kind.contains_key(&Kind::Struct) {
        let text = "struct changes are guesses, since padding and unused fields hold stale bytes";
        diff.caveats.push(Caveat::note(text.to_owned()));
    }
    diff.compared = vec!["kernels", "dimensions"];
    if coverage.without_values < coverage.related {
        diff.compared.push("scalar arguments");
    }
    if question.structs && coverage.without_opaques + coverage.pooled == 0 {
        diff.compared.push("numbers inside structs");
    }
    if has_same_data && !diff.launches_by_kind.contains_key(&Kind::Data) {
        diff.compared.push("results");
    }
    diff.verdict = Verdict::of(!diff.failed.is_empty(), &diff.caveats);
}
