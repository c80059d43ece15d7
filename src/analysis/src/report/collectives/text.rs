//! The report's lines and table on NCCL's calls.

use cudatrace_trace::text::{Bytes, Duration};

use crate::fmt::{counted, mean_time, number, percent, process_name};
use crate::report::schema::{ArrivalSource, Arrivals, CollectiveRow, Collectives};

/// Who comes last, and then what the calls cost.
pub fn lines(collectives: &Collectives, processes: usize) -> Vec<String> {
    let Collectives { rows, arrivals, kernels_without_calls } = collectives;
    let mut lines = Vec::from_iter(arrivals.as_ref().map(last_arrival));
    lines.extend((!rows.is_empty()).then(|| totals(rows, processes)));
    if *kernels_without_calls > 0 {
        let kernels = counted(*kernels_without_calls, "kernel");
        lines.push(format!(
            "{kernels} ran with no recorded call, as when NCCL is linked statically; their bytes are unknown."
        ));
    }
    lines
}

fn last_arrival(arrivals: &Arrivals) -> String {
    let first = &arrivals.ranks[0];
    let (who, typical, total) =
        (process_name(first.rank, first.pid), Duration(first.typical_ns), Duration(first.total_ns));
    let (sampled, about) = if arrivals.one_in > 1 { ("sampled collective", "about ") } else { ("collective", "") };
    let often = format!("{} of {}", number(first.last), counted(arrivals.collectives, sampled));
    let (comes, cost) = match arrivals.from {
        ArrivalSource::GpuDurations => ("arrives last at", format!(", who wait {about}{total} for it")),
        ArrivalSource::HostClock => ("is last to call", " by the host's clock".to_owned()),
    };
    match arrivals.has_straggler {
        true => format!("Straggler: {who} {comes} {often}, typically {typical} after the others{cost}."),
        false => format!("No rank stands out as late: {who} {comes} {often}, typically by {typical}."),
    }
}

fn totals(rows: &[CollectiveRow], processes: usize) -> String {
    let sum = |figure: fn(&CollectiveRow) -> u64| rows.iter().map(figure).fold(0, u64::saturating_add);
    let whose = if processes > 1 { " over all ranks" } else { "" };
    let calls = format!("{} of {}{whose}", counted(sum(|it| it.calls), "call"), Bytes(sum(|it| it.total_bytes)));
    let gpu_ns = sum(|it| it.gpu_ns);
    if gpu_ns == 0 {
        return format!("{calls}; --timing gives their time, bandwidth and overlap, and who arrives last on the GPU.");
    }
    let share = |ns: u64| percent(ns as f64 / gpu_ns as f64);
    let waiting = rows.iter().any(|it| it.waiting_ns.is_some()).then(|| sum(|it| it.waiting_ns.unwrap_or(0)));
    let waiting = waiting.map(|ns| format!("{} is waiting for the last rank, and ", share(ns))).unwrap_or_default();
    format!("{calls} take {}: {waiting}{} overlaps other kernels.", Duration(gpu_ns), share(sum(|it| it.overlap_ns)))
}

/// Each column's heading and cells. The last names the row.
pub fn table(rows: &[CollectiveRow]) -> Vec<(&'static str, Vec<Option<String>>)> {
    let column = |heading, cell: fn(&CollectiveRow) -> Option<String>| (heading, rows.iter().map(cell).collect());
    let mut columns = vec![
        column("Calls", |row| Some(number(row.calls))),
        column("Size", |row| Some(Bytes(row.bytes?).to_string())),
        column("Bytes", |row| Some(Bytes(row.total_bytes).to_string())),
    ];
    if rows.iter().any(|row| row.timed > 0) {
        columns.extend([
            column("Total", |row| (row.timed > 0).then(|| Duration(row.gpu_ns).to_string())),
            column("Mean", |row| (row.timed > 0).then(|| mean_time(row.gpu_ns, row.timed).to_string())),
            column("Waiting", |row| share_of(row, row.waiting_ns?)),
            column("Overlap", |row| share_of(row, row.overlap_ns)),
            column("GB/s", |row| Some(format!("{:.2}", row.bytes_per_s? / 1e9))),
            column("Bus GB/s", |row| Some(format!("{:.2}", row.bus_bytes_per_s? / 1e9))),
        ]);
    }
    columns.push(column("Collective", |row| {
        Some(format!(
            "{}, {}",
            row.operation,
            if row.ranks == 0 { "unknown ranks".to_owned() } else { counted(row.ranks.into(), "rank") }
        ))
    }));
    columns
}

fn share_of(row: &CollectiveRow, ns: u64) -> Option<String> {
    (row.gpu_ns > 0).then(|| percent(ns as f64 / row.gpu_ns as f64))
}
