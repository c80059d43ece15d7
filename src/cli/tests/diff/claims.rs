//! An answer claims only what was examined, and says it in its first line.

use cudatrace_trace::event::{Body, Call, Note, Wait};

use crate::diff;
use crate::synthetic::*;

fn with_fields(fields: [u32; 2]) -> Vec<Op> {
    each(&ops("scale scale"), |_, op| op.fields = Some(fields))
}

#[test]
fn structs_are_compared_only_when_asked_and_the_answer_says_which() {
    let [a, b] = [0.5f32, 0.25].map(|factor| [process(&with_fields([7, factor.to_bits()]))]);
    let answer = diff_runs(&a, &b, &[]).exits(0).opens("No change in the kernels, dimensions and scalar arguments");
    let answer = answer.opens("structs and untyped arguments of 2 launches were not compared: --structs");
    assert_eq!(answer.text.matches("--structs").count(), 1, "{}", answer.text);
    assert!(answer.json["caveats"][0].as_str().unwrap().contains("--structs"));

    for flag in ["--structs", "--fail-on=struct"] {
        let answer = diff_runs(&a, &b, &[flag]).exits(1).changes(&["struct scale 2"]);
        answer.says("argument 2, 0.5 at byte 4 -> 0.25 at byte 4").says("guesses");
    }
    diff_runs(&a, &a, &["--structs"]).exits(0).opens("numbers inside structs");
}

#[test]
fn stale_bytes_and_pointers_in_a_struct_are_no_change() {
    let stack = [[0x3f80_1230, 0x7ffd], [0x3e80_4560, 0x7ffc]];
    let low_heap = [[0x3a12_68b0, 0], [0x3d4b_51e0, 0]];
    let leftovers = [[0, 0xdead_beef], [12, 0x0bad_f00d]];
    for fields in [stack, low_heap, leftovers] {
        let [a, b] = fields.map(|fields| [process(&with_fields(fields))]);
        diff_runs(&a, &b, &["--structs"]).exits(0);
    }
}

#[test]
fn an_argument_of_no_known_type_is_compared_whole() {
    let [a, b] =
        [1024, 0].map(|value| [process(&[Op { symbol: "rotate".into(), value, fields: Some([1, 0]), ..op("") }])]);
    diff_runs(&a, &b, &[]).exits(0).opens("untyped arguments of 1 launch were not compared");
    diff_runs(&a, &b, &["--structs"]).exits(1).says("rotate: argument 0, 1024 -> 0");
}

#[test]
fn what_could_not_change_the_answer_is_left_unsaid() {
    assert!(!diff_ops(&ops("a b"), &ops("a b c")).exits(1).text.contains("--structs"));
    let same = [process(&ops("a"))];
    assert!(!diff_runs(&same, &same, &["--fail-on=grid"]).exits(0).text.contains("--structs"));
    diff_runs(&same, &same, &["--fail-on=scalar"]).exits(0).opens("Passed").opens("--structs");
}

#[test]
fn the_flags_that_narrow_are_named() {
    let (a, b) = ([process(&ops("a b"))], [process(&ops("a c"))]);
    diff_runs(&a, &b, &["--kernel=a(", "--until=1.5s"]).exits(0).opens("1 launch under --kernel 'a(' --until 1.5s");
}

#[test]
fn a_kernel_that_only_changed_places_is_reordered() {
    let fallback = steps(&ops("gemm copy copy scale softmax sum"), 12);
    // The first is aligned step by step; in the second, one step's gemm is as well paired with the next one's.
    for fused in ["copy copy gemm scale fused sum", "copy copy gemm fused sum"] {
        let answer = diff_ops(&fallback, &steps(&ops(fused), 12)).exits(1);
        for change in answer.json["changes"].as_array().unwrap() {
            let is_on_both = ["gemm", "copy", "sum"].iter().any(|name| change.to_string().contains(name));
            assert_eq!(change["kind"] == "reordered", is_on_both, "{}", answer.text);
        }
        assert_ne!(answer.json["first_divergence"]["kind"], "reordered", "{}", answer.text);
        assert_eq!(answer.json["summary"]["reordered"], 12, "{}", answer.text);
    }
}

#[test]
fn a_reordered_launch_is_still_compared_and_gated() {
    let (a, mut b) = (ops("random a b c"), ops("a b c random"));
    let gate = |b: &[Op], kinds| diff_runs(&[process(&a)], &[process(b)], &["--fail-on", kinds]);
    gate(&b, "added,removed,replaced").exits(0);
    gate(&b, "reordered").exits(1).says("First divergence: launch #1 of A and #4 of B");
    b[3].value = 9;
    diff_ops(&a, &b).changes(&["reordered random 1", "scalar random 1"]);
}

#[test]
fn equal_launches_do_not_pass_where_only_one_run_broke() {
    let wait = |status| {
        let call = Some(Call { api: "cuCtxSynchronize".into(), status, host_ns: Some(1) });
        [process(&ops("a b")).note(Note { call, ..Note::bare(Body::Sync(Wait::default())) })]
    };
    let (healthy, faulted, hung) = (wait(Some(0)), wait(Some(700)), wait(None));
    diff_runs(&healthy, &faulted, &[]).exits(3).opens("Inconclusive: B had a fault on the GPU");
    diff_runs(&hung, &healthy, &[]).exits(3).opens("Inconclusive: A never returned from cuCtxSynchronize");
    diff_runs(&faulted, &faulted, &[]).exits(0).says("each run had a fault");
    let job = recording(&[healthy[0].clone().rank(0), faulted[0].clone().rank(1)]);
    diff(&[job.path()], &["--ranks"]).exits(3).opens("rank 1 had a fault on the GPU");
}

#[test]
fn each_compilation_of_a_name_is_a_kernel() {
    let all = each(&ops("rotate rotate rotate sum"), |at, op| op.code_hash = Some(at as u64));
    let answer = diff_ops(&all, &all).says("A: 4 launches of 4 kernels with 2 names");
    assert_eq!(answer.json["a"]["kernels"], 4);
}
