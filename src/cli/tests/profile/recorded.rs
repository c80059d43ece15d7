//! Parts of timed recordings of PyTorch jobs on a GPU, each with one known answer.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::script::{causes, edited};
use crate::support::{cudatrace_without_shim, repo, succeed};
use crate::{Recording, assert_has, column};

fn stored(name: &str) -> PathBuf {
    repo().join("src/cli/tests/recordings").join(name)
}

fn recording(name: &str) -> Recording {
    let recording = Recording::empty();
    std::os::unix::fs::symlink(stored(name), recording.path("trace")).unwrap();
    recording
}

/// The first line of the report, and its JSON for the GPU.
fn answer(name: &str) -> (String, Value) {
    let trace = stored(name);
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

/// The lines marked "cause" in `slow_finetune.py`. The loader's own line runs in a worker, so its pause
/// shows at the first line of the loop.
const PLANTED: [&str; 5] = [
    "host_pause slow_finetune.py:70 in <module>",
    "pageable_copy slow_finetune.py:71 in <module>",
    "slow_kernel slow_finetune.py:42 in forward (backward)",
    "layout_copy slow_finetune.py:31 in forward",
    "blocking_wait slow_finetune.py:48 in log_norm",
];

#[test]
fn the_five_causes_of_a_slow_fine_tune_are_on_the_first_screen() {
    let slow = recording("slow-finetune-ops");
    let report = succeed(slow.command("report", &[]).env("COLUMNS", "120"));
    assert_eq!(report.lines().position(str::is_empty), slow.report(&[]).lines().position(str::is_empty), "{report}");
    let (screen, found) = (Vec::from_iter(report.lines().take(24)).join("\n"), causes(&slow, &[]));
    for cause in PLANTED {
        assert!(found.iter().any(|it| it == cause), "no {cause} in {found:?}");
        assert_has(&screen, &[cause.split_once(' ').unwrap().1]);
    }
    assert_has(&screen, &["data loading?", "64 MiB from pageable", "repeated indices?", "queue, 8 a step", "Share"]);
}

#[test]
fn the_mended_fine_tune_has_none_of_them() {
    let found = causes(&recording("slow-finetune-fixed-ops"), &[]);
    assert_eq!(found, ["launch_overhead slow_finetune.py:74 in <module>"]);
}

#[test]
fn fewer_flags_give_the_causes_that_they_can_show() {
    let slow = recording("slow-finetune-ops");
    let without = |fields: &[&str]| {
        edited(&slow, |line| {
            if !matches!(line["type"].as_str(), Some("stack" | "operator")) {
                line.as_object_mut().unwrap().retain(|key, _| !fields.contains(&key.as_str()));
            }
        })
    };
    let kinds = column(&without(&["op", "stack"]).json(&[])["causes"], "kind").to_string();
    assert_has(&kinds, &PLANTED.map(|cause| cause.split_once(' ').unwrap().0));
    let untimed = causes(&without(&["op", "gpu_start_ns", "gpu_end_ns"]), &[]);
    assert_eq!(untimed, [PLANTED[0], PLANTED[1], PLANTED[4]]);
}

#[test]
fn a_model_of_a_library_is_split_by_its_modules_and_its_own_lines() {
    let fixed = recording("slow-finetune-fixed-ops");
    let names = |flags| column(&fixed.json(flags)["groups"], "name").to_string();
    assert_has(&names(&["--by", "module"]), &["\"Linear\"", "LlamaRMSNorm", "Adapter", "Segments", "outside any"]);
    assert_has(&fixed.report(&["--by", "line"]), &["`--inside transformers` splits the row of slow_finetune.py:74"]);
    assert_has(
        &names(&["--inside", "transformers"]),
        &["modeling_llama.py:65 in forward (backward)", "finetune.py:29"],
    );
}

#[test]
fn a_kernel_that_is_compiled_in_every_step_is_the_one_cause() {
    let slow = recording("recompile-each-step-ops");
    assert_eq!(causes(&slow, &[]), ["recompile recompile_each_step.py:25 in <module>"]);
    assert_has(&slow.report(&[]), &["Likely held up by the host", "rotate is compiled and loaded anew in every step"]);
    assert_eq!(causes(&recording("compiled-16-times"), &[]), ["recompile"]);
}

#[test]
fn healthy_jobs_are_accused_of_nothing() {
    let names = [
        "recompile-each-step-fixed-ops",
        "attention-fallback-fixed-ops",
        "graph-decode-timed",
        "healthy-cupy",
        "healthy-jax",
        "healthy-pytorch",
        "healthy-pytorch-async",
        "healthy-pytorch-compile",
        "healthy-pytorch-libraries",
        "healthy-pytorch-reduce-overhead",
    ];
    for name in names {
        assert_eq!(causes(&recording(name), &[]), [""; 0], "{name}");
    }
}
