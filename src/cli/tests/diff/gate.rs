//! `--fail-on`, and traces that must not pass.

use std::time::Duration;

use cudatrace_trace::event::LossKind;

use crate::synthetic::*;
use crate::{Answer, diff, support};

fn gate(a: &[Op], b: &[Op], conditions: &str) -> Answer {
    diff_runs(&[process(a)], &[process(b)], &["--fail-on", conditions])
}

#[test]
fn only_the_chosen_kinds_fail() {
    let (a, b) = (ops("a b"), [Op { grid: 9, ..op("a") }, op("b"), op("c")]);
    gate(&a, &b, "removed,scalar,code").exits(0).says("Passed");
    gate(&a, &b, "removed, Grid").exits(1).says("Failed on: grid.");
    gate(&a, &b, "any").exits(1).says("Failed on: added, grid.");
}

#[test]
fn growth_fails_past_its_limit() {
    let run = |count, ns| steps(&[Op { gpu: Some((0, ns)), ..op("k") }], count);
    for (conditions, status) in
        [("launches", 1), ("launches=9", 1), ("launches=10", 0), ("launches=9.5%", 1), ("launches=10%", 0)]
    {
        gate(&run(100, 1), &run(110, 1), conditions).exits(status);
    }
    for (conditions, status) in [("time", 1), ("time=5.9%", 1), ("time=6%", 0)] {
        gate(&run(3, 100), &run(3, 106), conditions).exits(status);
    }
    gate(&run(110, 9), &run(100, 1), "launches,time").exits(0);
}

#[test]
fn what_was_not_recorded_cannot_pass_a_gate_on_it() {
    let bare = [Op { has_values: false, code_hash: None, ..op("k") }];
    diff_ops(&ops("k"), &bare).exits(0).says("arguments not compared").says("machine code not compared");
    for condition in ["scalar", "code", "registers", "time", "environment"] {
        gate(&ops("k"), &bare, condition).exits(3).says("cannot be judged");
    }
    let timed = Op { gpu: Some((0, 9)), ..op("k") };
    gate(&[timed.clone(), timed.clone()], &[timed, op("k")], "time").exits(3);
}

#[test]
fn an_empty_or_lossy_trace_never_passes() {
    let whole = process(&steps(&ops("a b c"), 9));
    let lossy = [LossKind::Unrecorded, LossKind::Unseen].map(|kind| whole.clone().note(loss(kind, 1)));
    let mut filtered = whole.clone();
    filtered.process.modes.kernel = Some("a".into());
    for lacking in [process(&[]), whole.clone().keep(10), filtered].into_iter().chain(lossy) {
        let (whole, lacking) = ([whole.clone()], [lacking]);
        diff_runs(&whole, &lacking, &[]).exits(3).says("Inconclusive");
        diff_runs(&lacking, &whole, &["--fail-on=launches,grid"]).exits(3);
    }
    diff_ops(&[], &[]).exits(3);
    diff_runs(std::slice::from_ref(&whole), std::slice::from_ref(&whole), &["--kernel=absent"]).exits(3);
    diff_runs(&[whole.clone().note(loss(LossKind::GpuTimes, 1))], &[whole], &[]).exits(0);
}

#[test]
fn a_hole_is_not_taken_for_a_change_nor_hides_one() {
    let a = steps(&ops("a b c"), 3000);
    let changed = each(&a, |at, op| op.grid += u32::from(at == 5));
    for (b, status) in [(&a, 3), (&changed, 1)] {
        let cut = recording(&[process(b)]);
        cut_short(&cut);
        diff(&[recording(&[process(&a)]).path(), cut.path()], &[]).exits(status).says("B is damaged");
    }
}

#[test]
fn runs_that_keep_cut_apart_are_compared_where_both_are_kept() {
    let a = steps(&ops("a b c d e"), 100);
    let b = each(&a, |at, op| op.grid += u32::from(at == 450));
    diff_runs(&[process(&a).keep(203)], &[process(&b).keep(121)], &[]).exits(1).changes(&["grid a 1"]);
}

#[test]
fn a_stream_that_the_whole_run_lacks_is_not_blamed_on_keep() {
    let b = steps(&ops("a b c"), 10);
    let a = [b.clone(), vec![Op { stream: 2, ..op("extra") }]].concat();
    diff_runs(&[process(&a).keep(12)], &[process(&b)], &[]).exits(1).changes(&["removed extra 1"]);
}

#[test]
fn a_wrong_call_names_its_fault() {
    let trace = recording(&[process(&ops("k"))]);
    let trace = trace.path().to_str().unwrap();
    let calls = [
        (vec![trace, trace, "--fail-on=grids"], "expected any, process"),
        (vec![trace, trace, "--fail-on=time=3"], "as in time=5%"),
        (vec![trace, "--ranks", "--fail-on=any"], "cannot be used with"),
        (vec![trace, "no-such-trace"], "no-such-trace: No such file"),
        (vec![trace], "required"),
    ];
    for (args, complaint) in calls {
        let done = support::finish(support::cudatrace_without_shim().arg("diff").args(args), Duration::from_secs(60));
        assert_eq!(done.status.code(), Some(2));
        assert!(done.stderr.contains(complaint), "{}", done.stderr);
    }
}

#[test]
fn a_closed_pipe_does_not_turn_a_failure_into_a_pass() {
    let (a, b) = (recording(&[process(&ops("a"))]), recording(&[process(&ops("a b"))]));
    let (_, writer) = std::io::pipe().unwrap();
    let status = support::cudatrace_without_shim().arg("diff").args([a.path(), b.path()]).stdout(writer).status();
    assert_eq!(status.unwrap().code(), Some(1));
}
