//! Jobs that a GPU ran under `--scan`: planted NaN, and healthy jobs that hold Inf or stale NaN.

use crate::answer::ask;
use crate::cases::{line, recording};

#[test]
fn the_nan_in_attention_leads_back_to_the_product_that_overflowed() {
    let answer = ask("why", &recording("nan-attention"));
    let first = answer.text.lines().next().unwrap();
    assert!(first.starts_with("NaN first appears in launch #1975, step 12: aten::_softmax at nan_attention.py:16"));
    answer
        .exits(1)
        .says("Inf")
        .says("aten::bmm")
        .says("whose inputs were finite")
        .says(&line("nan_attention.py", "cause"));
}

#[test]
fn a_nan_is_placed_in_a_backward_pass_a_compiled_graph_a_mask_and_a_copy() {
    for (name, words) in [
        ("nan-backward", "aten::mul in PowBackward0 at nan_sources.py:31 in <module> (backward)"),
        ("nan-compiled", "triton_poi_fused_abs_add_log_tanh_0 at nan_sources.py:19"),
        ("nan-masked", "aten::_softmax at nan_sources.py:36"),
        ("nan-host", "NaN first comes from the host"),
    ] {
        let answer = ask("why", &recording(name));
        assert_eq!(
            (&answer.findings()[0]["kind"], &answer.findings()[0]["certain"]),
            (&"first_nan".into(), &true.into())
        );
        answer.exits(1).says("step 5").says(words);
    }
}

#[test]
fn a_workspace_that_kernels_take_for_several_types_does_not_count_as_checked() {
    let answer = ask("why", &recording("variety-functions-a"));
    answer.says("the 1,566 that it could check").says("107 launches wrote only to buffers of no known type");
}

#[test]
fn masks_skipped_steps_stale_bytes_and_caches_give_no_certain_finding() {
    let jobs = ["healthy-masks", "healthy-scaler", "healthy-empty", "healthy-kv-cache", "nan-backward-fixed"];
    // cuSOLVER's kernels take one workspace for several types, and cuDNN's fill one result from several streams.
    for name in jobs.into_iter().chain(["variety-functions-a", "grouped-convolution-b"]) {
        let answer = ask("why", &recording(name));
        answer.exits(0).says("the scan found no NaN");
        assert!(answer.findings().iter().all(|it| it["certain"] == false), "{}", answer.text);
    }
}
