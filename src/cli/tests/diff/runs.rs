//! `diff A B`: what it finds, and what it leaves unsaid.

use cudatrace_trace::event::{Body, Device, Image, Library, Note, Wait};
use serde_json::json;

use crate::synthetic::*;

#[test]
fn pointers_structs_captures_and_sequence_numbers_are_no_change() {
    let sequence = |names, tid, stream| each(&ops(names), |_, op| (op.tid, op.stream) = (tid, stream));
    let captured = vec![Op { captured: true, ..op("warm") }];
    let a = [sequence("a b c", 1, 1), sequence("x y", 2, 2), captured].concat();
    let b = [sequence("x", 8, 1), sequence("a b", 9, 2), sequence("y", 8, 1), sequence("c", 9, 2)].concat();
    diff_ops(&a, &b).exits(0).changes(&[]).says("of 5 launches were not compared: --structs compares them");
}

#[test]
fn sequences_that_changed_are_paired_by_what_they_hold() {
    let sequence = |tid: u32, first: i32| {
        each(&steps(&ops("a b"), 50), |at, op| (op.tid, op.stream, op.value) = (tid, tid, first + at as i32))
    };
    let mut b = [sequence(1, 1000), sequence(2, 0)].concat();
    (b[10].grid, b[111].grid) = (9, 9);
    diff_ops(&[sequence(1, 0), sequence(2, 1000)].concat(), &b).changes(&["grid a 1", "grid b 1"]);
}

#[test]
fn a_thread_pool_is_no_change_but_another_order_or_stream_is() {
    let work = ops("a b c d e f");
    let dealt = |threads: usize| each(&work, |at, op| op.tid = (at % threads) as u32);
    diff_ops(&dealt(2), &dealt(3)).exits(0).says("order not compared");
    diff_ops(&work, &ops("b c d e f a")).exits(1).changes(&["reordered a 1"]);
    let overlapped = each(&work, |at, op| op.stream = if at == 2 { 2 } else { 1 });
    diff_ops(&work, &overlapped).exits(1).changes(&["moved c 1"]);
}

#[test]
fn a_change_in_every_step_is_told_once() {
    let mut step = ops("embed attend attend norm cast project");
    let a = steps(&step, 300);
    (step[1].grid, step[3].value, step[3].cluster) = (16, 5, Some([2, 1, 1]));
    step.remove(4);
    step.insert(1, op("project"));
    let answer = diff_ops(&a, &steps(&step, 300)).exits(1);
    let answer = answer.changes(&[
        "removed cast 300",
        "added project 300",
        "grid attend 300",
        "attributes norm 300",
        "scalar norm 300",
    ]);
    let answer = answer.says("300x attend: 8 -> 16").says("First divergence: launch #2 of ");
    assert!(answer.text.lines().count() <= 24, "{}", answer.text);
    assert_eq!(answer.json["first_divergence"]["kind"], "added");
    assert_eq!(answer.json["summary"]["same"], 3 * 300);
}

#[test]
fn the_missing_one_of_many_launches_of_a_kernel_is_named() {
    let a = each(&steps(&ops("k"), 1000), |at, op| op.value = at as i32);
    let mut b = a.clone();
    b.remove(100);
    b.insert(800, Op { value: -1, ..op("k") });
    let answer = diff_ops(&a, &b).changes(&["removed k 1", "added k 1"]);
    assert_eq!(answer.json["changes"][0]["launches"][0]["a"], 101);
    assert_eq!(answer.json["changes"][1]["launches"][0]["b"], 801);
}

#[test]
fn edits_among_identical_launches_stay_in_their_place() {
    let a = steps(&ops("k"), 1000);
    let mut b = a.clone();
    (b[10].grid, b[500], b[700], b[900].status) = (9, op("other"), op("other"), Some(1));
    let answer = diff_ops(&a, &b).changes(&["status k 1", "replaced k 2", "grid k 1"]);
    answer.says("success -> cudaErrorInvalidValue").says("k -> other");
}

#[test]
fn another_batch_size_is_one_factor_and_no_shift() {
    // Halved, each launch equals its neighbour in the other run.
    let step = |batch: u32| {
        each(&ops("conv conv conv pool norm"), |at, op| (op.grid, op.value) = (batch << at, (batch << at) as i32))
    };
    let answer = diff_ops(&steps(&step(32), 200), &steps(&step(16), 200)).says("grid: 1,000 launches, most often x0.5");
    assert_eq!(answer.json["summary"]["changed"], 1000);
}

#[test]
fn another_precision_pairs_each_kernel_with_its_own_kind() {
    let typed = |names: &str, ty: &str| {
        let symbol = |name: &str| format!("_Z{}{name}I{ty}EviPf7Options", name.len());
        names.split(' ').map(|name| Op { symbol: symbol(name), ..op("") }).collect::<Vec<_>>()
    };
    let (a, b) = (typed("conv norm relu pool", "f"), typed("cast conv norm cast relu pool", "6__half"));
    let answer = diff_ops(&steps(&a, 10), &steps(&b, 10)).says("Only in B's kernel names: half (60)");
    answer.says("10x relu<float> -> relu<__half>").says("20x cast<__half>");

    // The fills that keep their type must not drag the rest out of place.
    let layers = "fill conv fill relu fill pool";
    let b = [typed(layers, "6__half"), typed("fill fill", "f")].concat();
    let answer = diff_ops(&steps(&typed(layers, "f"), 10), &steps(&b, 10));
    answer.says("10x conv<float> -> conv<__half>").says("10x pool<float> -> pool<__half>");
}

#[test]
fn a_new_parameter_is_a_change_of_layout() {
    let b = [Op { symbol: "_Z1kiPfd".into(), ..op("k") }];
    diff_ops(&ops("k"), &b).changes(&["layout k 1"]).says("(int, float*, Options) -> (int, float*, double)");
}

#[test]
fn unrelated_runs_get_the_summary_alone() {
    let answer =
        diff_ops(&steps(&ops("a b c d e"), 99), &steps(&ops("v w x y z"), 99)).exits(1).says("too little in common");
    assert_eq!(answer.text.lines().count(), 4, "{}", answer.text);
    assert_eq!(answer.json["aligned"], false);
}

#[test]
fn a_long_run_of_one_kernel_that_was_replaced_is_not_unrelated() {
    diff_ops(&steps(&ops("old"), 50_000), &steps(&ops("new"), 50_000)).changes(&["replaced old 50000"]);
}

#[test]
fn processes_are_paired_by_rank_then_program() {
    let [train, serve] =
        [("a b", "bin/train"), ("x y", "serve")].map(|(names, program)| process(&ops(names)).program(program));
    let changed = process(&ops("a b b")).program("new/train");
    diff_runs(&[train.clone(), serve.clone()], &[serve.clone(), changed.clone()], &[]).changes(&["added b 1"]);

    let a = [train.clone().rank(0), train.clone().rank(1), serve.rank(2)];
    let answer = diff_runs(&a, &[changed.rank(1), train.rank(0)], &[]);
    answer.changes(&["process rank 2: serve 2", "removed x 1", "removed y 1", "added b 1"]);
}

#[test]
fn the_environment_comes_first_and_fails_only_if_asked() {
    let run = |driver: &str, cublas: &str, path: &str| {
        let device = Device { model: Some("H100".into()), driver: Some(driver.into()), ..Device::default() };
        let library = Library { name: "libcublas".into(), version: Some(cublas.into()), path: path.into() };
        [process(&ops("k")).note(Note::bare(Body::Device(device))).note(Note::bare(Body::Library(library)))]
    };
    let (a, b) = (run("570", "12.9", "/a"), run("580", "13.1", "/b"));
    let answer = diff_runs(&a, &b, &[]).exits(0).says("Environment: driver 570 -> 580");
    assert_eq!(answer.json["environment"][1], json!({"what": "libcublas", "a": "12.9", "b": "13.1"}));
    diff_runs(&a, &b, &["--fail-on=environment"]).exits(1);
    diff_runs(&a, &run("570", "12.9", "/b"), &["--fail-on=environment"]).exits(0);
}

#[test]
fn a_log_that_was_cut_down_is_said_to_be_and_can_pass() {
    let cut = || [Traced { evicted: 1, ..process(&ops("a b c")) }];
    diff_runs(&cut(), &cut(), &[]).exits(0).says("Note: A skips launch ids");
    assert!(!diff_ops(&ops("a b"), &ops("a b")).text.contains("skips"));
}

#[test]
fn time_is_split_into_parts_that_add_up() {
    let run = |slow_end| {
        let timed =
            [Op { gpu: Some((100, 200)), ..op("fast") }, Op { gpu: Some((150, slow_end)), stream: 2, ..op("slow") }];
        let load = call("cuModuleLoad", Body::Load(Image::default()), 10, Some(40));
        let wait = call("cuCtxSynchronize", Body::Sync(Wait::default()), 120, Some(slow_end - 100));
        [process(&timed).note(load).note(wait)]
    };
    let answer = diff_runs(&run(300), &run(900), &[]).exits(0).says("kernels +600 ns, loads +0 ns");
    let expected = json!({
        "elapsed_ns": 320, "kernels_ns": 200, "loads_ns": 40, "waits_ns": 20, "host_gaps_ns": 60, "kernel_total_ns": 250,
    });
    assert_eq!(answer.json["time"]["a"], expected);
    assert_eq!(answer.json["time"]["kernels"][0]["b_ns"], 750);
}

#[test]
fn a_programs_text_cannot_steer_the_terminal() {
    let hostile = Op { symbol: "evil\x1b[2J\nname".into(), ..op("") };
    let b = [process(&[op("k"), hostile]).program("app\x1b[1m")];
    let answer = diff_runs(&[process(&ops("k"))], &b, &["--all"]).says("evil\\u{1b}[2J\\nname");
    assert!(!answer.text.contains('\x1b'));
}
