//! Ranks that make different calls, or the same ones in different orders, in jobs that end normally.

use serde_json::json;

use crate::job::{Job, MISMATCH};

/// Eight steps of two collectives. In the sixth, the ranks that `is_odd` picks make `odd` in place of the first.
fn stray(job: Job, is_odd: impl Fn(u32) -> bool, usual: &str, odd: &str) -> Job {
    let step = |first: &str| format!("kernel forward; {first}; all_gather 64; sync");
    job.all(|rank| {
        format!(
            "init; repeat 5; {0}; done; {1}; repeat 2; {0}; done",
            step(usual),
            step(if is_odd(rank) { odd } else { usual })
        )
    })
}

#[test]
fn each_field_that_differs_is_named_with_the_odd_rank() {
    let cases = [
        ("all_reduce 512", json!(["count"]), "512 against 1024"),
        ("reduce 1024 6", json!(["operation"]), "reduce against all_reduce"),
        ("all_reduce 2048 9", json!(["count", "dtype"]), "2048 bfloat16 against 1024 float32"),
        ("all_reduce 1024 7 2", json!(["reduction"]), "max against sum"),
    ];
    for (odd, fields, words) in cases {
        let job = stray(Job::of(4), |rank| rank == 2, "all_reduce 1024", odd);
        let why = job.ask("why");
        why.is_sure_of(MISMATCH, &[17]).blames(MISMATCH, 2).opens("rank 2 disagrees with ranks 0-1,3").opens(words);
        why.has("differs_in", fields).has("sequence", 11).has("odd_ranks", [2]);
        job.ask("diff --ranks").exits(1).opens("rank 2 disagrees with ranks 0-1,3").opens(words);
    }
    stray(Job::of(3), |rank| rank == 0, "broadcast 8 7 0 1", "broadcast 8")
        .ask("why")
        .blames(MISMATCH, 0)
        .has("differs_in", ["root"]);
}

#[test]
fn of_two_ranks_the_one_that_left_the_pattern_is_odd() {
    for odd in [0, 1] {
        let why = stray(Job::of(2), |rank| rank == odd, "all_reduce 1024", "").ask("why");
        why.blames(MISMATCH, odd)
            .has("odd_ranks", [odd])
            .says(&format!("rank {odd} probably left out that all_reduce"));
        assert_eq!(why.findings().len(), 1, "{}", why.text);
    }
    let swapped = |rank| format!("init; {}; sync", ["reduce 1; gather 1", "gather 1; reduce 1"][rank as usize]);
    Job::run(2, swapped).ask("why").says("the two may be swapped");
    stray(Job::of(2), |rank| rank == 0, "all_reduce 4", "reduce 1; all_reduce 4").ask("why").says("only rank 0 made");
    let why = Job::run(2, |rank| format!("init; all_reduce {}; sync", rank + 1)).ask("why");
    why.exits(1).has("odd_ranks", json!([])).says("nothing shows which side is right");
}

#[test]
fn each_side_has_its_line() {
    let job = stray(Job::of(2).with("CUDATRACE_STACKS", 1), |rank| rank == 1, "all_reduce 4", "broadcast 4");
    let source = include_str!("../../../../test-programs/collectives/rank.c");
    let site = |verb: &str| format!("rank.c:{}", source.lines().position(|line| line.contains(verb)).unwrap() + 1);
    for answer in [job.ask("why"), job.ask("diff --ranks")] {
        let side = |rank: &str| answer.text.lines().find(|line| line.starts_with(rank)).expect(&answer.text);
        assert!(side("  rank 0: all_reduce").contains(&site("\"all_reduce\"")), "{}", answer.text);
        assert!(side("  rank 1: broadcast").contains(&site("\"broadcast\"")), "{}", answer.text);
    }
}

#[test]
fn the_first_of_many_differences_in_a_long_run_is_found() {
    let job = Job::run(3, |rank| {
        let odd = if rank == 1 { 5 } else { 4 };
        format!(
            "init; repeat 23456; all_reduce 4; done; repeat 9; all_reduce {odd}; repeat 3000; all_reduce 4; done; done; sync"
        )
    });
    job.ask("why").blames(MISMATCH, 1).has("sequence", 23457);
}

#[test]
fn a_mismatch_inside_a_graph_is_found_at_its_replay() {
    let job = Job::run(3, |rank| {
        let count = if rank == 2 { 3 } else { 2 };
        format!("init; all_reduce 1; capture; all_reduce 2; all_reduce {count}; end; repeat 4; replay; done; sync")
    });
    job.ask("why").blames(MISMATCH, 2).has("sequence", 3).says("in replay 1 of graph 1");
    let job = Job::run(2, |rank| format!("init; capture; all_reduce 2; end; repeat {}; replay; done; sync", 4 - rank));
    job.ask("why").blames(MISMATCH, 1).opens("rank 1 never entered all_reduce #4");
    // A graph on one rank meets plain calls on another.
    let scripts = ["init; capture; all_reduce 2; end; replay; replay; sync", "init; all_reduce 2; all_reduce 2; sync"];
    Job::run(2, |rank| scripts[rank as usize].to_owned()).ask("why").exits(0).opens("whose 2 collectives agree");
}

fn pipeline(received: u32) -> Job {
    Job::run(3, |rank| {
        let receive = if rank > 0 {
            format!("recv {} 7 0 {}", if rank == 2 { received } else { 8 }, rank - 1)
        } else {
            String::new()
        };
        let send = if rank < 2 { format!("send 8 7 0 {}", rank + 1) } else { String::new() };
        format!("init; repeat 4; {receive}; kernel stage{rank}; {send}; done; all_reduce 1; sync")
    })
}

#[test]
fn ranks_with_different_roles_whose_calls_agree_are_healthy() {
    let job = pipeline(8);
    job.ask("why").exits(0).finds_nothing().opens("whose 1 collective and 8 messages agree");
    job.ask("diff --ranks").exits(0).opens("3 ranks agree on 1 collective and 8 messages and reached exit, in 3 roles");
}

#[test]
fn a_receive_must_fit_its_send() {
    pipeline(9).ask("why").exits(1).opens("on the count of message #1 from rank 1 to rank 2");
}

#[test]
fn ranks_are_named_as_the_job_knows_them() {
    let script = |rank| format!("init; split mod 2; all_reduce {}; sync", if rank == 5 { 1 } else { 2 });
    Job::run(6, script).ask("why").blames(MISMATCH, 5).opens("rank 5 disagrees with ranks 1,3").opens("(ranks 1,3,5)");
    Job::of(6)
        .with("OWN_SIZE", 6)
        .all(script)
        .ask("why")
        .opens("rank 2 disagrees with ranks 0-1")
        .opens("by its own ranks");
}

#[test]
fn ranks_in_one_process_are_matched_too() {
    let script = |last| format!("init_all 3; {{; all_reduce 2; on 1; all_reduce 2; on 2; all_reduce {last}; }}; sync");
    Job::run(1, |_| script(2)).ask("why").exits(0).opens("whose 1 collective");
    Job::run(1, |_| script(3)).ask("why").exits(1).opens("rank 2 disagrees with ranks 0-1");
}

/// In its fourth step the last rank takes two communicators in the other order.
fn crossed(first: &str, second: &str, around: [&str; 2]) -> Job {
    let step = |a, b| format!("{}; {a}; {b}; {}; sync", around[0], around[1]);
    Job::run(3, |rank| {
        let fourth = if rank == 2 { step(second, first) } else { step(first, second) };
        format!("init; init; repeat 3; {0}; done; {fourth}; {0}", step(first, second))
    })
}

#[test]
fn opposite_orders_fail_on_one_stream_and_are_a_hazard_on_two() {
    let (a, b) = ("on 0; all_reduce 1", "on 1; all_reduce 2");
    let why = crossed(a, b, [""; 2]).ask("why");
    why.exits(1).blames(MISMATCH, 2).opens("in opposite orders").has("problem", "order").has("sequence", 4);
    assert_eq!(why.findings().len(), 1, "{}", why.text);
    let why = crossed(&format!("stream 0; {a}"), &format!("stream 1; {b}"), [""; 2]).ask("why");
    why.exits(0).has("problem", "order").says("only while the GPU runs the two side by side");
    crossed(a, b, ["{", "}"]).ask("why").exits(0).finds_nothing();
}
