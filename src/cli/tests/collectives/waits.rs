//! Jobs that hang: the rank that the others wait for comes first.

use crate::job::{Job, MISMATCH};

const HEALTHY: &str = "init; repeat 3; kernel forward; all_reduce 8; sync; done";
/// Its all-reduce is the eighth kernel.
const WAITS: &str = "kernel forward; all_reduce 8; wait";

/// Ranks 0 and 2 wait in the fourth all-reduce. They start first, so that they are the first to fall silent.
fn waiting(job: Job) -> Job {
    [0, 2].into_iter().fold(job, |job, rank| job.hung_rank(rank, 8, &format!("{HEALTHY}; {WAITS}")))
}

fn with_rank_1(env: &[(&str, &str)], rest: &str) -> Job {
    waiting(Job::of(3)).rank(1, env, &format!("{HEALTHY}; {rest}"))
}

#[test]
fn a_skipped_collective_is_the_answer_live_and_after_a_kill() {
    let step = "all_reduce 8; broadcast 1";
    let script = |last| format!("init; repeat 3; {step}; sync; done; {last}; wait");
    let mut job = Job::of(2).hung_rank(0, 7, &script(step)).hung_rank(1, 7, &script("broadcast 1"));
    for why in [job.ask("why"), job.kill().ask("why")] {
        why.is_sure_of(MISMATCH, &[7]).blames(MISMATCH, 1).says("rank 1 probably left out that all_reduce");
        why.lacks("likeliest stuck");
    }
    job.ask("why --all").says("likeliest stuck");
}

#[test]
fn a_rank_that_was_killed_comes_first() {
    let mut job = with_rank_1(&[], "kill");
    for why in [job.until("job_failed"), job.kill().ask("why")] {
        why.exits(1).blames("job_failed", 1).opens("killed or crashed").opens("ranks 0,2").opens("all_reduce #4");
        why.has("problem", "never_entered").has("odd_ranks", [1]);
    }
    job.ask("diff --ranks").exits(1).opens("rank 1 never entered all_reduce #4");
}

#[test]
fn so_does_one_that_was_killed_inside_the_collective() {
    let job = with_rank_1(&[], "kernel forward; all_reduce 8; kill");
    job.until("job_failed").blames("job_failed", 1).says("rank 1 may never have finished all_reduce #4");
}

#[test]
fn a_rank_that_left_early_never_entered() {
    let job = with_rank_1(&[], "destroy");
    job.until(MISMATCH).is_sure_of(MISMATCH, &[]).blames(MISMATCH, 1).opens("rank 1 never entered all_reduce #4");
    let mut job = with_rank_1(&[("STAND_IN_NCCL_BLOCK_IN", "ncclCommDestroy")], "destroy");
    job.until(MISMATCH).is_sure_of(MISMATCH, &[]).says("rank 1 is alive, and inside ncclCommDestroy");
    job.kill().ask("why").exits(1).says("rank 1 never entered");
}

#[test]
fn a_rank_that_faulted_comes_first() {
    let mut job = with_rank_1(&[("STAND_IN_FAULT_AT", "7")], "kernel forward; sync");
    job.kill().ask("why").blames("device_fault", 1).says("ranks 0,2 were left waiting for it in all_reduce #4");
}

#[test]
fn a_rank_that_stalls_on_the_host_comes_first() {
    let job = with_rank_1(&[], "{; all_reduce 8; stall");
    let why = job.until("stalled");
    why.blames("stalled", 1).opens("ranks 0,2 wait for it in all_reduce #4").says("has not ended the group");
}

#[test]
fn a_rank_that_is_stuck_in_an_earlier_kernel_comes_first() {
    for marks in [0, 1] {
        for rest in ["kernel spin; wait", "kernel spin; all_reduce 8; wait"] {
            let mut job =
                waiting(Job::of(3).with("CUDATRACE_MARKS", marks)).hung_rank(1, 7, &format!("{HEALTHY}; {rest}"));
            job.kill().ask("why").exits(1).blames("unfinished", 1).opens("launch #7 of spin").says("ranks 0,2");
        }
    }
}

#[test]
fn a_rank_that_is_only_behind_a_stuck_one_is_not_blamed() {
    let mut job =
        waiting(Job::of(3)).hung_rank(1, 7, &format!("{HEALTHY}; kernel spin; all_reduce 8; all_reduce 8; wait"));
    job.kill().ask("why").blames("unfinished", 1).opens("of spin");
}

#[test]
fn where_nothing_tells_the_ranks_apart_none_is_blamed() {
    let mut job = waiting(Job::of(3)).hung_rank(1, 7, &format!("{HEALTHY}; {WAITS}"));
    let why = job.kill().ask("why");
    why.exits(1).says("the ranks agree on 4 collectives, so the cause is likelier an earlier kernel").says("--marks");
    assert!(why.findings().iter().all(|it| it["kind"] == "unfinished" && it["certain"] == false), "{}", why.text);
}

#[test]
fn a_chain_of_waits_leads_to_its_end() {
    let job = Job::of(3).hung_rank(2, 1, "init; recv 8 7 0 1; wait").hung_rank(
        1,
        1,
        "init; recv 8 7 0 0; send 8 7 0 2; wait",
    );
    let why = job.rank(0, &[], "init; kernel load; sync; kill").kill().ask("why");
    why.blames("job_failed", 0).opens("rank 1 was left waiting for it in message #1 from rank 0 to rank 1");
}

#[test]
fn a_dead_rank_s_pending_receive_does_not_make_it_a_victim() {
    let job = Job::of(2).hung_rank(0, 1, "init; recv 8 7 0 1; wait").rank(1, &[], "init; recv 8 7 0 0; kill");
    job.until("job_failed").blames("job_failed", 1);
}

#[test]
fn two_communicators_in_opposite_orders_are_a_deadlock() {
    let calls = ["on 0; all_reduce 1", "on 1; all_reduce 2"];
    // A rank may queue both, or wait for the first before it makes the second.
    for second in [calls, [""; 2]] {
        let script = |first: usize| format!("init; init; {}; {}; wait", calls[first], second[1 - first]);
        let mut job = Job::of(2).hung_rank(0, 1, &script(0)).hung_rank(1, 1, &script(1));
        let why = job.kill().ask("why");
        why.is_sure_of(MISMATCH, &[1]).opens("in opposite orders").says("rank 1 waits for rank 0 in all_reduce #1");
        assert_eq!(why.findings().iter().filter(|it| it["kind"] == MISMATCH).count(), 1, "{}", why.text);
    }
}

#[test]
fn sends_that_cross_outside_a_group_wait_in_a_circle() {
    let ring = |open: &str, close: &str| {
        let script =
            |rank| format!("init; {open}; send 8 7 0 {}; recv 8 7 0 {}; {close}; wait", (rank + 1) % 3, (rank + 2) % 3);
        (0..3).fold(Job::of(3), |job, rank| job.hung_rank(rank, 1, &script(rank))).kill().ask("why")
    };
    ring("", "")
        .suspects(MISMATCH, &[1])
        .opens("ranks 0-2 wait for one another in a circle")
        .says("belong in one group");
    ring("{", "}").lacks("circle");
}

#[test]
fn a_rank_that_never_joins_a_communicator_is_named() {
    for (call, before, step) in
        [("ncclCommInitRank", "kernel a", "init"), ("ncclCommSplit", "init; kernel a", "split mod 1")]
    {
        let join =
            |job: Job, rank| job.rank(rank, &[("STAND_IN_NCCL_BLOCK_IN", call)], &format!("{before}; sync; {step}"));
        let job = [0, 1].into_iter().fold(Job::of(3), join).rank(2, &[], &format!("{before}; sync"));
        job.until(MISMATCH).blames(MISMATCH, 2).opens(&format!("rank 2 never entered {call}"));
    }
}

#[test]
fn an_error_that_comes_from_another_rank_is_not_the_cause() {
    let fails = |job: Job| job.rank(0, &[("STAND_IN_NCCL_FAIL_AT", "4")], &format!("{HEALTHY}; all_reduce 8"));
    let dies = |job: Job| job.rank(1, &[], &format!("{HEALTHY}; kill"));
    dies(fails(Job::of(2))).ask("why --all").exits(1).blames("job_failed", 1).says("ncclRemoteError");
    dies(fails(Job::of(3))).hung_rank(2, 8, &format!("{HEALTHY}; {WAITS}")).kill().ask("why").blames("job_failed", 1);
}

#[test]
fn a_rank_that_the_others_gave_up_on_comes_first() {
    let job = Job::run(2, |rank| format!("{HEALTHY}; {}kill", ["all_reduce 8; destroy; sync; ", ""][rank as usize]));
    job.ask("why").exits(1).blames("job_failed", 1).opens("rank 0 was left waiting for it in all_reduce #4");
}

#[test]
fn a_job_that_is_killed_as_a_whole_blames_no_rank() {
    let job = Job::run(2, |rank| format!("{HEALTHY}; repeat {}; all_reduce 8; done; kill", 1 + rank));
    job.ask("why").exits(3).suspects("job_failed", &[]).lacks("left waiting");
    let job = Job::of(2).hung_rank(0, 8, &format!("{HEALTHY}; kernel forward; all_reduce 8; all_reduce 8; wait"));
    let why = job.hung_rank(1, 8, &format!("{HEALTHY}; {WAITS}")).kill().ask("why");
    why.suspects(MISMATCH, &[]).opens("rank 1 had not yet come to").says("some ranks are always behind");
}
