//! Parts of timed recordings of PyTorch jobs on a GPU, each with one known answer.

use serde_json::{Value, json};

use crate::assert_has;
use crate::support::{cudatrace_without_shim, repo, succeed};

/// The first line of the report, and its JSON for the GPU.
fn answer(name: &str) -> (String, Value) {
    let trace = repo().join("src/cli/tests/recordings").join(name);
    let report = |flags: &[&str]| succeed(cudatrace_without_shim().arg("report").arg(&trace).args(flags));
    let mut json: Value = serde_json::from_str(&report(&["--json"])).unwrap();
    (report(&[]).lines().next().unwrap().to_owned(), json["processes"][0]["gpus"][0].take())
}

#[test]
fn decoding_with_a_graph_is_gpu_bound_though_timing_slowed_its_replays() {
    let (line, gpu) = answer("graph-decode-timed");
    assert_has(&line, &["GPU-bound", "timing's own cost"]);
    assert_eq!(gpu["bound"], "gpu");
}

#[test]
fn a_job_that_both_launches_slowly_and_pauses_is_told_both() {
    let (line, gpu) = answer("finetune-timed");
    assert_has(&line, &["More than one cause", "pauses of 1 ms", "short waits"]);
    assert_eq!(json!([gpu["bound"], gpu["causes"]]), json!(["mixed", ["host", "launch"]]));
}
