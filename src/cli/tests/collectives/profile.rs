//! `report` on collectives whose times are planted.

use serde_json::{Value, json};

use crate::answer::ask;
use crate::job::Job;
use crate::support::{cudatrace_without_shim, json_lines, stand_in_cupti, succeed};

/// A kernel takes as many microseconds as its number says.
fn timed(size: u32) -> Job {
    let folder = stand_in_cupti().parent().unwrap().display();
    Job::of(size).with("CUDATRACE_TIMING", "cupti").with("LD_LIBRARY_PATH", folder).with("STAND_IN_NUMBER_NS", 1000)
}

/// The job's lines after `edit`, as a log.
fn edited(job: &Job, mut edit: impl FnMut(&mut Value)) -> tempfile::NamedTempFile {
    let mut lines = json_lines(&succeed(cudatrace_without_shim().args(["show", "--json"]).arg(job.path())));
    lines.iter_mut().for_each(&mut edit);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, String::from_iter(lines.iter().map(|line| format!("{line}\n")))).unwrap();
    file
}

/// Gives each launch the span that `span` makes of it, so that no test depends on how fast the host is.
fn with_spans(job: &Job, mut span: impl FnMut(&Value) -> (u64, u64)) -> tempfile::NamedTempFile {
    edited(job, |line| {
        if line["type"] == "launch" {
            let (start, end) = span(line);
            (line["gpu_start_ns"], line["gpu_end_ns"]) = (start.into(), end.into());
        }
    })
}

#[test]
fn the_rank_with_the_shortest_kernels_is_the_straggler_whatever_the_clocks_say() {
    // Rank 2 comes 100 s late to a transfer of 1 s. The ranks run one after another, and rank 3 last.
    let job = Job::of(4).with("CUDATRACE_TIMING", "events").all(|rank| {
        format!("init; takes {}; repeat 10; all_reduce 250000000; sync; done", if rank == 2 { 1 } else { 101 })
    });
    let log = with_spans(&job, |launch| (1, 1 + number(launch) * 1_000_000_000));
    let report = ask("report", log.path());
    report.opens("Straggler: rank 2 arrives last at 10 of 10 collectives, typically 100").says("99% is waiting");
    let row = &report.json["collectives"]["rows"][0];
    assert_eq!(json!([row["calls"], row["bytes"], row["gpu_ns"]]), json!([40, 1_000_000_000, 3_040_000_000_000_u64]));
    for (field, expected) in [("bytes_per_s", 1e9), ("bus_bytes_per_s", 1.5e9)] {
        assert!((row[field].as_f64().unwrap() / expected - 1.0).abs() < 1e-6, "{row}");
    }
}

fn number(launch: &Value) -> u64 {
    u64::from_str_radix(&launch["args"][0]["bytes"].as_str().unwrap()[..2], 16).unwrap()
}

#[test]
fn ranks_that_take_turns_at_being_last_have_no_straggler() {
    let job = timed(2).all(|rank| {
        format!(
            "init; repeat 10; takes {}; all_reduce 8; takes {}; all_reduce 8; sync; done",
            100 + 100 * rank,
            200 - 100 * rank
        )
    });
    let report = job.ask("report");
    report.says("No rank stands out as late").says("10 of 20 collectives, typically by 100").lacks("Straggler");
    assert_eq!(report.json["collectives"]["rows"][0]["gpu_ns"], 6_000_000);
}

#[test]
fn overlap_is_the_part_of_a_collective_that_other_kernels_cover() {
    // Enough steps to cross the windows in which it is measured.
    let job = Job::run(1, |_| "init_all 2; repeat 12000; kernel a; all_gather 8; kernel b; kernel c; done".to_owned());
    let log = with_spans(&job, |launch| {
        let id = launch["id"].as_u64().unwrap() - 1;
        let (start, end) = [(1, 200), (100, 1100), (150, 250), (1000, 1500)][id as usize % 4];
        (id / 4 * 2000 + start, id / 4 * 2000 + end)
    });
    let report = ask("report", log.path());
    let row = &report.json["collectives"]["rows"][0];
    assert_eq!(json!([row["bytes"], row["gpu_ns"], row["overlap_ns"]]), json!([64, 12_000_000, 3_000_000]));
    report.says("25% overlaps other kernels");
}

#[test]
fn calls_that_share_a_kernel_share_its_time() {
    let job =
        timed(2).all(|rank| format!("init; takes 400; {{; send 300 7 0 {0}; recv 100 7 0 {0}; }}; sync", 1 - rank));
    let report = job.ask("report");
    let rows =
        report.json["collectives"]["rows"].as_array().unwrap().iter().map(|it| json!([it["operation"], it["gpu_ns"]]));
    assert_eq!(Value::from_iter(rows), json!([["send", 600_000], ["recv", 200_000]]));
}

#[test]
fn without_times_only_one_host_s_clock_says_who_is_last() {
    let job = Job::run(2, |_| "init; repeat 40000; all_reduce 8; done; sync".to_owned());
    let report = job.ask("report");
    report.says("rank 1 is last to call").says("sampled collectives").says("--timing gives their time");
    let job = Job::run(2, |_| "init; all_reduce 8; sync".to_owned());
    let apart = edited(&job, |line| {
        if line["type"] == "process" {
            line["host"] = format!("node{}", line["rank"]).into();
        }
    });
    ask("report", apart.path()).lacks("last to call").says("2 calls of 64 B");
}
