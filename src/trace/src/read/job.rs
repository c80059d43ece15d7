//! What only all the processes of a job together can tell: each worker's rank, which start of the
//! workers a process belongs to, and which ranks left no trace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::event::Process;
use crate::launcher::{restarted, split_restart};

/// A stray rank number in the millions is no reason to list all below it.
const MOST_MISSING: usize = 1 << 16;

/// Puts right what the processes of each job could not know by themselves.
pub(super) fn settle<'a>(processes: impl Iterator<Item = &'a mut Arc<Process>>) {
    let mut jobs = BTreeMap::<Option<String>, Vec<&mut Arc<Process>>>::new();
    for process in processes {
        jobs.entry(process.run.as_deref().map(|run| split_restart(run).0.to_owned())).or_default().push(process);
    }
    for (name, mut job) in jobs {
        number_workers(&mut job);
        if let Some(name) = name.filter(|name| job.iter().any(|process| process.run.as_ref() != Some(name))) {
            name_attempts(&name, &mut job);
        }
    }
}

/// Numbers the workers that know only their node and their place on it. Every node has equally many.
fn number_workers(job: &mut [&mut Arc<Process>]) {
    let at_least = |process: &Process| {
        let (node, local) = process.node_rank.zip(process.local_rank)?;
        let from_rank = process.rank.and_then(|rank| rank.checked_sub(local)?.checked_div(node));
        Some(local.saturating_add(1).max(from_rank.unwrap_or(0)))
    };
    let Some(per_node) = job.iter().filter_map(|process| at_least(process)).max() else { return };
    find_first_workers(job);
    for process in job {
        if let Some((node, local)) = process.node_rank.zip(process.local_rank) {
            Arc::make_mut(process).rank = Some(node.saturating_mul(per_node).saturating_add(local));
        }
    }
}

/// Lightning's first worker on a node starts the others with its own command. If it had used CUDA by
/// then, it was recorded before it had a worker's variables.
fn find_first_workers(job: &mut [&mut Arc<Process>]) {
    let mut lowest = BTreeMap::<u32, Arc<Process>>::new();
    for process in job.iter() {
        if let Some(node) = process.node_rank {
            let known = lowest.entry(node).or_insert_with(|| Arc::clone(process));
            if process.local_rank < known.local_rank {
                *known = Arc::clone(process);
            }
        }
    }
    for (node, worker) in lowest.into_iter().filter(|(_, worker)| worker.local_rank > Some(0)) {
        let is_parent = |process: &Process| {
            process.node_rank.is_none()
                && process.rank.is_none_or(|task| task == node)
                && process.host == worker.host
                && process.start_unix_ns <= worker.start_unix_ns
                && arguments(process).eq(arguments(&worker))
        };
        if let Some(parent) = job.iter_mut().filter(|it| is_parent(it)).max_by_key(|it| it.start_unix_ns) {
            let parent = Arc::make_mut(parent);
            (parent.node_rank, parent.local_rank, parent.world_size) = (Some(node), Some(0), worker.world_size);
        }
    }
}

/// Without their folders, since workers are started with the script's absolute path.
fn arguments(process: &Process) -> impl Iterator<Item = Option<&str>> {
    process.argv.iter().skip(1).map(|word| word.rsplit('/').next())
}

/// Makes each start of the workers one run, whatever count of restarts each node had reached.
fn name_attempts(name: &str, job: &mut [&mut Arc<Process>]) {
    let attempts = attempts(&Vec::from_iter(job.iter().map(|process| &***process)));
    let mut counts = vec![0; attempts.iter().max().map_or(0, |last| last + 1)];
    for (process, &attempt) in job.iter().zip(&attempts) {
        counts[attempt] = restarts(process).max(counts[attempt]);
    }
    for attempt in 1..counts.len() {
        counts[attempt] = counts[attempt].max(counts[attempt - 1].saturating_add(1));
    }
    for (process, attempt) in job.iter_mut().zip(attempts) {
        Arc::make_mut(process).run = Some(restarted(name, counts[attempt]));
    }
}

fn restarts(process: &Process) -> u32 {
    process.restart_count.unwrap_or_else(|| process.run.as_deref().map_or(0, |run| split_restart(run).1))
}

/// For each process of a job, which start of its workers it belongs to, from 0.
///
/// Each node's torchrun counts only the restarts that its own workers caused, so a count shows that
/// there was a restart, and no more. But a restart starts every rank again with the same command.
pub(super) fn attempts(job: &[&Process]) -> Vec<usize> {
    if job.iter().all(|process| restarts(process) == 0) {
        return vec![0; job.len()];
    }
    let mut by_start = Vec::from_iter(0..job.len());
    by_start.sort_by_key(|&at| job[at].start_unix_ns);
    let mut workers = BTreeMap::<Option<u32>, Vec<usize>>::new();
    for at in by_start.into_iter().filter(|&at| job[at].rank.is_some() && job[at].cuda_parent.is_none()) {
        let of_rank = workers.entry(job[at].rank).or_default();
        if of_rank.first().is_none_or(|&first| job[first].argv == job[at].argv) {
            of_rank.push(at);
        }
    }
    let count = workers.values().map(Vec::len).max().unwrap_or(0);
    let whole = Vec::from_iter(workers.values().filter(|of_rank| of_rank.len() == count));
    let middle = |attempt: usize| {
        let starts = whole.iter().map(|of_rank| u128::from(job[of_rank[attempt]].start_unix_ns));
        (starts.sum::<u128>() / whole.len() as u128) as u64
    };
    let middles = Vec::from_iter((0..count).map(middle));
    let attempt_of = |process: &Process| {
        // The launcher itself has no rank, and outlives every attempt.
        let Some(of_rank) = workers.get(&process.rank) else { return count.saturating_sub(1) };
        // A worker's helpers start after it.
        let nth = of_rank.iter().rposition(|&at| job[at].start_unix_ns <= process.start_unix_ns).unwrap_or(0);
        if of_rank.len() == count {
            return nth;
        }
        let distance = |&attempt: &usize| middles[attempt].abs_diff(job[of_rank[nth]].start_unix_ns);
        (0..count).min_by_key(distance).unwrap_or(0)
    };
    job.iter().map(|process| attempt_of(process)).collect()
}

/// The ranks that these processes know of and that none of them has, in rising order.
pub(super) fn missing_ranks(processes: &[&Process], is_wanted: impl Fn(u32) -> bool) -> Vec<u32> {
    let present: BTreeSet<u32> = processes.iter().filter_map(|process| process.rank).collect();
    // Without a world size, one rank alone may be a number that its user chose.
    let highest = present.last().copied().filter(|_| present.len() > 1);
    let size = processes.iter().filter_map(|process| process.world_size).chain(highest).max().unwrap_or(0);
    (0..size).filter(|rank| !present.contains(rank)).take(MOST_MISSING).filter(|&rank| is_wanted(rank)).collect()
}
