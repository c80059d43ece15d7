//! Compares two traces, a rank at a time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cudatrace_trace::event::Process;
use cudatrace_trace::read::{Error, Selection, Source, Trace};
use foldhash::HashMap;
use serde::Serialize;

use super::OnProgress;
use super::align::LEAST_IN_ORDER;
use super::catalog::{Catalog, NameId};
use super::caveats::{self, Caveat};
use super::changes::{Change, Divergence, KernelName, Kind, Subject, Summary, Tally};
use super::classify::{Classifier, Coverage};
use super::environment::Difference;
use super::gate::{Condition, Verdict};
use super::lanes::Pairing;
use super::sequence::{Sequence, Totals};
use super::time::{KernelTime, TimeChange};

/// Runs are unrelated if less than this share of the shorter has kernels of a family that the other
/// has.
const LEAST_IN_COMMON: f64 = 0.1;
/// With no more kernels than this, even a run that shares none is briefly told.
const FEW_KERNELS: usize = 3;

#[derive(Debug, Serialize)]
pub struct Diff {
    pub verdict: Verdict,
    /// The words of the conditions that failed.
    pub failed: Vec<&'static str>,
    pub(super) caveats: Vec<Caveat>,
    pub(super) a: Side,
    pub(super) b: Side,
    pub(super) environment: Vec<Difference>,
    pub(super) aligned: bool,
    pub(super) summary: Summary,
    pub(super) first_divergence: Option<Divergence>,
    pub(super) changes: Vec<Change>,
    pub(super) time: Option<TimeChange>,
    #[serde(skip)]
    pub(super) launches_by_kind: BTreeMap<Kind, u64>,
    #[serde(skip)]
    pub(super) factors: BTreeMap<Kind, f64>,
    #[serde(skip)]
    pub(super) knows_environment: bool,
    #[serde(skip)]
    pub(super) is_gated: bool,
}

#[derive(Debug, Serialize)]
pub struct Side {
    /// Of its first process that launched anything.
    pub argv: Vec<String>,
    pub processes: usize,
    pub launches: u64,
    pub kernels: usize,
    /// The words that only this side's kernel names have, the most launched first.
    #[serde(skip)]
    pub own_words: Vec<(String, u64)>,
}

/// One trace, while it is being read.
pub struct Input<'a> {
    pub trace: &'a Trace,
    pub totals: Totals,
    argv: Vec<String>,
    /// Those that launched anything.
    pub processes: usize,
}

/// With no conditions, any change fails.
pub fn compare(
    traces: [&Trace; 2],
    selection: &Selection,
    conditions: &[Condition],
    progress: OnProgress<'_>,
) -> Result<Diff, Error> {
    let mut inputs = traces.map(|trace| Input { trace, totals: Totals::default(), argv: Vec::new(), processes: 0 });
    let (mut catalog, mut tally, mut coverage) = Default::default();
    let all_sources = traces.iter().flat_map(|trace| &trace.sources);
    let (all_bytes, mut bytes_read) = (all_sources.map(Source::stored_len).sum::<u64>().max(1) as f64, 0.0);
    let mut aligned = true;

    let ranks = by_rank(traces);
    for (&rank, sources) in &ranks {
        let mut sequences = [Vec::new(), Vec::new()];
        for ((input, sources), sequences) in inputs.iter_mut().zip(sources).zip(&mut sequences) {
            for source in sources {
                let bytes = source.stored_len() as f64;
                let mut progress = |share| progress((bytes_read + share * bytes) / all_bytes);
                let sequence = Sequence::read(source, selection, &mut catalog, &mut input.totals, &mut progress)?;
                bytes_read += bytes;
                if !sequence.lanes.is_empty() {
                    input.processes += 1;
                    if input.argv.is_empty() {
                        input.argv.clone_from(&sequence.process.argv);
                    }
                    sequences.push(sequence);
                }
            }
        }
        let totals = inputs.each_ref().map(|input| &input.totals);
        aligned = !is_unrelated(totals, LEAST_IN_COMMON, in_common(&catalog, totals));
        // An earlier rank cannot be skipped, since a later one may yet show the runs to be related.
        if aligned || ranks.keys().next_back() != Some(&rank) {
            let rank = (ranks.len() > 1).then_some(rank);
            compare_processes(
                Classifier { catalog: &catalog, tally: &mut tally, coverage: &mut coverage, rank },
                &sequences,
            );
        }
    }
    let totals = inputs.each_ref().map(|input| &input.totals);
    aligned &= !is_unrelated(totals, LEAST_IN_ORDER, coverage.related);
    if !aligned {
        coverage = Coverage::default();
        count_by_kernel(&catalog, totals, &mut tally);
    }
    let mut diff = describe(&catalog, &inputs, tally, aligned);
    judge(&mut diff, &inputs, coverage, conditions);
    Ok(diff)
}

/// Two traces of one rank each are compared whichever ranks those are.
fn by_rank(traces: [&Trace; 2]) -> BTreeMap<u32, [Vec<&Source>; 2]> {
    let rank = |source: &Source| source.process.rank.unwrap_or(0);
    let is_single = traces.iter().all(|trace| trace.sources.windows(2).all(|two| rank(&two[0]) == rank(&two[1])));
    let mut ranks = BTreeMap::<u32, [Vec<&Source>; 2]>::new();
    for (side, trace) in traces.into_iter().enumerate() {
        for source in &trace.sources {
            ranks.entry(if is_single { 0 } else { rank(source) }).or_default()[side].push(source);
        }
    }
    ranks
}

/// The file names of the program and of its first `words - 1` arguments, such as an interpreter's script.
fn program(process: &Process, words: usize) -> Vec<&str> {
    let names = process.argv.iter().take(words).map(|word| Path::new(word).file_name()?.to_str());
    names.flatten().collect()
}

fn compare_processes(mut classifier: Classifier<'_>, [a, b]: &[Vec<Sequence>; 2]) {
    let mut pairing = Pairing::new(a.len(), b.len());
    // Workers that start together start in any order.
    pairing.by_key(|x| a[x].digest(), |y| b[y].digest());
    for words in [2, 1, 0] {
        pairing.by_key(|x| program(&a[x].process, words), |y| program(&b[y].process, words));
    }
    for (x, y) in pairing.all() {
        let (x, y) = (x.map(|x| &a[x]), y.map(|y| &b[y]));
        if let Some((x, y)) = x.zip(y) {
            classifier.processes(x, y);
        } else if let Some(alone) = x.or(y) {
            let program = program(&alone.process, 2).join(" ");
            let name = match alone.process.rank {
                Some(rank) => format!("rank {rank}: {program}"),
                None => format!("pid {}: {program}", alone.process.pid),
            };
            classifier.lone_process(name, alone, x.is_some());
        }
    }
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
    a.kernels().max(b.kernels()) > FEW_KERNELS && (related as f64) < least_share * shorter as f64
}

/// What can be said without an alignment.
fn count_by_kernel(catalog: &Catalog, [a, b]: [&Totals; 2], tally: &mut Tally) {
    *tally = Tally::default();
    for name in names(catalog) {
        let (a, b) = (a.usage(name).launches, b.usage(name).launches);
        if a != b {
            let kind = if a > b { Kind::Removed } else { Kind::Added };
            tally.add_unplaced(Subject::new(kind, name), a.abs_diff(b));
        }
        tally.summary.removed += a.saturating_sub(b);
        tally.summary.added += b.saturating_sub(a);
    }
}

fn describe(catalog: &Catalog, [a, b]: &[Input<'_>; 2], tally: Tally, aligned: bool) -> Diff {
    let side = |own: &Input<'_>, other: &Input<'_>| Side {
        argv: own.argv.clone(),
        processes: own.processes,
        launches: own.totals.launches(),
        kernels: own.totals.kernels(),
        own_words: own_words(catalog, &own.totals, &other.totals),
    };
    let (summary, factors, launches_by_kind) = (tally.summary, tally.common_factors(), tally.launches.clone());
    let (changes, first_divergence) = tally.into_changes(catalog);
    Diff {
        verdict: Verdict::Inconclusive,
        failed: Vec::new(),
        caveats: Vec::new(),
        a: side(a, b),
        b: side(b, a),
        environment: a.totals.environment.differences(&b.totals.environment),
        aligned,
        summary,
        first_divergence,
        changes,
        time: time_change(catalog, &a.totals, &b.totals),
        launches_by_kind,
        factors,
        knows_environment: a.totals.environment.is_known() && b.totals.environment.is_known(),
        is_gated: false,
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

fn time_change(catalog: &Catalog, a: &Totals, b: &Totals) -> Option<TimeChange> {
    let kernel = |name| {
        let (a, b) = (a.usage(name), b.usage(name));
        let kernel = KernelName::of(&catalog.name(name).kernel);
        KernelTime { kernel, a_ns: a.gpu_ns, b_ns: b.gpu_ns, a_count: a.launches, b_count: b.launches }
    };
    (a.time.timed > 0 && b.time.timed > 0).then(|| {
        let mut kernels: Vec<KernelTime> = names(catalog).map(kernel).collect();
        kernels.sort_by_key(|kernel| Reverse(kernel.a_ns.abs_diff(kernel.b_ns)));
        TimeChange { a: a.time, b: b.time, kernels }
    })
}

fn judge(diff: &mut Diff, inputs: &[Input<'_>; 2], coverage: Coverage, conditions: &[Condition]) {
    let evidence = caveats::weigh(inputs, coverage, &mut diff.caveats);
    diff.is_gated = !conditions.is_empty();
    if inputs.iter().all(|input| input.processes > 0) {
        for condition in if diff.is_gated { conditions } else { &[Condition::Any] } {
            match condition.judge(diff, &evidence) {
                Ok(failed) => diff.failed.extend(failed),
                Err(why) => diff.caveats.push(Caveat::blocking(why)),
            }
        }
    }
    let mut seen = BTreeSet::new();
    diff.failed.retain(|&word| seen.insert(word));
    diff.verdict = Verdict::of(!diff.failed.is_empty(), &diff.caveats);
}
