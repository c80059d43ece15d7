//! Real jobs as the first release recorded them: with no events, no exit code, and stacks on launches alone.

use crate::answer::{Answer, ask};
use crate::support::repo;

fn why(name: &str) -> Answer {
    ask("why", &repo().join("src/cli/tests/recordings").join(name))
}

#[test]
fn nccl_s_probes_are_no_failure_and_do_not_bury_a_hang() {
    assert_eq!(why("nccl-healthy").exits(0).finds_nothing().text.lines().count(), 1);
    let answer = why("nccl-skipped");
    answer.is_sure_of("unfinished", &[18]).says("rank 1 is stuck in another collective, ncclDevKernel_Broadcast");
    assert_eq!(answer.lacks("looked up").text.matches("--stacks").count(), 1);
}

#[test]
fn a_job_that_died_with_no_cuda_error_gets_no_all_clear() {
    why("out-of-memory").exits(3).says("may have run out of memory").says("28.0 GiB");
    why("host-deadlock").exits(3).says("may be stuck or have been killed");
}

#[test]
fn a_hung_job_gives_each_rank_s_last_line() {
    let answer = why("one-rank-spins");
    answer.is_sure_of("unfinished", &[434]).says("spin_kernel at hang.py:9").lacks("site-packages");
    assert_eq!(answer.text.matches("last line: hang.py:12").count(), 2);
}

#[test]
fn the_culprit_comes_first_with_its_cause() {
    let cases = [
        ("triton-stride", 115, "argument 4 differs: it is 2,097,152 where the 5 earlier launches"),
        ("bad-label", 3159, "may assert that its input is in range"),
        ("misaligned", 5, "argument 0 is aligned to only 4 bytes"),
        ("graph-freed", 131, "32 MiB allocation that was freed after launch #121"),
    ];
    for (name, culprit, words) in cases {
        let answer = why(name);
        assert_eq!(answer.exits(1).says(words).lacks("look valid").launches()[0], culprit, "{}", answer.text);
    }
}

#[test]
fn a_graph_s_kernel_is_matched_with_its_capture() {
    let answer = why("graph-freed");
    let suspect = &answer.says("crash_graph.py:7 in grow").findings()[0]["suspects"][0];
    assert_eq!(suspect["call_site"], "crash_graph.py:11 in forward");
    assert_eq!(suspect["replay_site"], "crash_graph.py:24 in <module>");
}
