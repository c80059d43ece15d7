//! Recordings of PyTorch jobs on a GPU, each with one known answer.

use std::path::PathBuf;

use serde_json::json;

use crate::diff;
use crate::support::{cudatrace_without_shim, repo, succeed};

fn recorded(name: &str) -> PathBuf {
    repo().join("src/cli/tests/recordings").join(name)
}

#[test]
fn an_unseeded_factor_inside_a_functor_is_found_with_structs() {
    // Each of eight steps multiplies by a random factor and by its complement.
    let runs = [recorded("mixup-a"), recorded("mixup-b")];
    let runs = runs.each_ref().map(PathBuf::as_path);
    diff(&runs, &[]).exits(0).opens("were not compared: --structs compares them");
    let answer = diff(&runs, &["--structs"]).exits(1).says("First divergence: launch #3 of A and #3 of B");
    let largest = &answer.json["changes"][0];
    assert!(largest["name"].as_str().unwrap().contains("MulFunctor"), "{largest}");
    assert_eq!(json!([largest["kind"], largest["count"]]), json!(["struct", 16]));
}

#[test]
fn the_rank_that_spun_is_the_one_that_left() {
    let answer = diff(&[&recorded("one-rank-spins")], &["--ranks"]).exits(1).opens("rank 1 left rank 0");
    answer.says("spin_kernel").says("from hang.py:9");
}

#[test]
fn ranks_that_reduce_different_sizes_are_not_said_to_agree_on_them() {
    diff(&[&recorded("nccl-half-size")], &["--ranks"]).exits(0).opens("counts, types and roots were not compared");
}

#[test]
fn the_gemm_before_attention_is_only_reordered_when_attention_leaves_its_fused_kernel() {
    let (fused, unfused) = (recorded("attention-fused"), recorded("attention-unfused"));
    for runs in [[&*fused, &unfused], [&*unfused, &fused]] {
        let answer = diff(&runs, &[]).exits(1).says("fmha_cutlassF").says("softmax_warp_forward");
        let is_gemm = |it: &&serde_json::Value| it.to_string().contains("nn_n_tilesize128x64x8");
        let changes = answer.json["changes"].as_array().unwrap().iter().filter(is_gemm);
        assert_eq!(Vec::from_iter(changes.map(|it| json!([it["kind"], it["count"]]))), [json!(["reordered", 12])]);
        assert!(!is_gemm(&&answer.json["first_divergence"]), "{}", answer.text);
    }
}

#[test]
fn diff_and_report_count_a_recompiled_kernel_alike() {
    // Six library kernels, and one of Triton's that is compiled for each of 16 lengths.
    let (trace, count) = (recorded("compiled-16-times"), "97 launches of 22 kernels with 7 names");
    diff(&[&trace, &trace], &[]).exits(0).says(count);
    let report = succeed(cudatrace_without_shim().arg("report").arg(&trace));
    assert!(report.contains(count) && report.contains("16 kernels have the name rotate"), "{report}");
}

#[test]
fn a_fallback_opens_with_its_time_and_is_placed_by_operator_and_line() {
    let runs = [recorded("attention-fallback-fixed-ops"), recorded("attention-fallback-ops")];
    let answer = diff(&[&runs[0], &runs[1]], &[]).exits(1).opens("Kernel time: 13.3 ms -> 25.9 ms");
    let place = json!(["aten::scaled_dot_product_attention", "attention_fallback.py:16 in <module>"]);
    for found in [&answer.json["first_divergence"], &answer.json["changes"][0], &answer.json["time"]["ops"][0]] {
        assert_eq!(json!([found["op"], found["call_site"]]), place);
    }
    assert!(!answer.text.contains("graphs"), "{}", answer.text);
    answer.says("; in aten::scaled_dot_product_attention at attention_fallback.py:16");
    diff(&[&runs[0], &runs[1]], &["--fail-on", "time"]).exits(1).opens("Failed on: time").says("Kernel time");
}

#[test]
fn the_one_side_that_replays_graphs_is_named() {
    let (graphs, eager) = (recorded("graph-decode-timed"), recorded("attention-fused"));
    let answer = diff(&[&eager, &graphs], &[]).says("B uses CUDA graphs, for 100% of its launches, and A does not");
    assert_eq!(answer.json["a"]["launches_in_graphs"], 0);
    assert!(!diff(&[&graphs, &graphs], &[]).text.contains("uses CUDA graphs"));
}

/// The first pair is an excerpt of ShuffleNet, whose results were equal. In the second, only `index_add`'s were not.
#[test]
fn streams_that_share_a_result_and_tables_of_pointers_are_no_difference() {
    let compare = |name: &str| {
        let runs = ["a", "b"].map(|run| recorded(&format!("{name}-{run}")));
        let output = cudatrace_without_shim().arg("diff").args(runs).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    let (status, text) = compare("grouped-convolution");
    assert!(status == Some(0) && text.starts_with("No change in"), "{text}");
    assert!(text.contains("a buffer differs that other streams or branches also use"), "{text}");
    let (status, text) = compare("variety-functions");
    assert!(status == Some(1) && text.lines().next().unwrap().contains("aten::index_add at variety.py"), "{text}");
}

/// The graph is replayed on two streams in turn, and nothing is copied to the host.
#[test]
fn a_result_differs_though_streams_take_turns_with_it() {
    let runs = ["a", "b"].map(|run| recorded(&format!("streams-in-turn-{run}")));
    let text = String::from_utf8(cudatrace_without_shim().arg("diff").args(runs).output().unwrap().stdout).unwrap();
    assert!(text.starts_with("The results first differ at launch #8") && text.contains("10.0 -> 0.75"), "{text}");
}

#[test]
fn two_scanned_runs_part_where_the_planted_cause_is() {
    for (name, words) in [
        ("atomics", "aten::index_add_ at same_seed.py:20 in <module>, whose inputs were equal"),
        ("mixup", "aten::mul at same_seed.py:17 in <module>, where an argument differs"),
        ("reseed", "aten::native_dropout at same_seed.py:18 in <module>, where an argument differs"),
        ("fixed", ""),
    ] {
        let runs = ["a", "b"].map(|run| recorded(&format!("seed-{name}-{run}")));
        let output = cudatrace_without_shim().arg("diff").args(runs).output().unwrap();
        let (text, differs) = (String::from_utf8_lossy(&output.stdout), name != "fixed");
        assert_eq!(output.status.code(), Some(differs.into()), "{text}");
        assert!(text.contains(words) && text.contains("The results first differ") == differs, "{text}");
    }
}
