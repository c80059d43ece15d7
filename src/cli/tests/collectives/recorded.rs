//! The verdicts on recordings of real NCCL ranks, which `scripts/gpu-check` made.

use crate::answer::{Answer, ask};
use crate::job::MISMATCH;
use crate::support::repo;

fn on(words: &str, name: &str) -> Answer {
    ask(words, &repo().join("src/cli/tests/recordings").join(name))
}

#[test]
fn healthy_jobs_are_clean() {
    for name in ["ranks-ddp", "ranks-pipeline", "ranks-by-ctypes", "ranks-nonblocking", "ranks-straggles"] {
        on("why", name).exits(0).finds_nothing().opens(" agree").lacks("no recorded call");
        on("diff --ranks", name).exits(0);
    }
}

#[test]
fn half_as_many_elements_are_found_in_a_job_that_ended_well() {
    let why = on("why", "ranks-size");
    why.exits(1)
        .blames(MISMATCH, 1)
        .opens("524288 at collectives.py:17 in <module> against 1048576")
        .has("odd_ranks", [1]);
    on("diff --ranks", "ranks-size").exits(1).opens("rank 1 disagrees with rank 0 on the count of all_reduce #11");
    on("why", "ranks-graph-size")
        .exits(1)
        .has("sequence", 3)
        .says("in replay 1 of graph 1, captured from torch_jobs.py");
}

#[test]
fn the_rank_that_broke_a_job_comes_first() {
    on("why", "ranks-skip").blames(MISMATCH, 1).says("probably left out that all_reduce").says("collectives.py:17");
    on("why", "ranks-killed").blames("job_failed", 1).opens("all_reduce #6");
    on("why", "ranks-faults").blames("device_fault", 1).says("rank 0 was left waiting for it in all_reduce #6");
    on("why", "ranks-spins").blames("unfinished", 1).opens("spin_kernel");
    on("why", "ranks-opposite").opens("in opposite orders").has("problem", "order");
}

#[test]
fn a_rank_that_sleeps_50_ms_a_step_is_the_straggler() {
    let report = on("report", "ranks-straggles");
    report.opens("Straggler: rank 1 arrives last");
    let typical_ns = report.json["collectives"]["arrivals"]["ranks"][0]["typical_ns"].as_u64().unwrap();
    assert!((45_000_000..55_000_000).contains(&typical_ns), "{}", report.text);
}

#[test]
fn a_recording_from_before_calls_were_recorded_claims_nothing_of_them() {
    for words in ["why", "diff --ranks"] {
        on(words, "nccl-half-size").exits(0).opens("counts, types and roots were not compared").lacks("agree");
    }
}
