//! The races between streams that `check` finds under `--ops`, and the orderly programs that look like them.

use cudatrace_trace::event::*;

use crate::answer::ask;
use crate::cases::{line, recording};
use crate::mistakes::has_one_line_of_guesses;
use crate::story::*;
use crate::torch::*;

const RACE: &str = "race";

/// Launch 1 has written `A` from `C` on the main stream, and nothing has waited for it.
fn written() -> Story {
    let mut story = torch();
    story.tensor(C).tensor(B).at(2).tensor(A).at(3).map(A, C, COUNT).at(5);
    story
}

#[test]
fn a_missing_record_stream() {
    let source = "missing_record_stream.py";
    let answer = ask("check", &recording("missing-record-stream-ops"));
    // Each of three steps fills the weights, and then the scratch.
    answer.is_sure_of(RACE, &[2, 4, 6]).says("record_stream()").says("races with a copy to the host");
    assert!(answer.text.lines().next().unwrap().contains(&line(source, "cause")), "{}", answer.text);
    assert_eq!(answer.findings().len(), 1, "{}", answer.text);
}

#[test]
fn a_real_job_races_once_its_waits_are_taken_out() {
    for name in ["missing-record-stream-fixed-ops", "healthy-pytorch-reduce-overhead-ops"] {
        let is_order = |kind: Option<&str>| matches!(kind, Some("stream_wait" | "sync"));
        let answer = ask_edited("check", name, |lines| lines.retain(|it| !is_order(it["type"].as_str())));
        assert_eq!(answer.exits(1).findings()[0]["kind"], RACE, "{}", answer.text);
    }
}

#[test]
fn a_side_stream_that_reads_a_fresh_tensor_must_wait() {
    let answer = written().on(SIDE).map(B, A, COUNT).ask("check");
    answer.is_sure_of(RACE, &[2]).says("at job.py:5 in main races with launch #1").says("wait_stream()");
    written().on(SIDE).scale(A).ask("check").is_sure_of(RACE, &[2]);
    written().on(SIDE).copy(None, Some(A + 512), 8).ask("check").is_sure_of(RACE, &[1]);

    written().map(B, A, COUNT).ask("check").finds_nothing();
    written().copy(None, Some(C), 8).on(SIDE).map(B, A, COUNT).ask("check").finds_nothing();
    written().record(1).on(SIDE).join(1).map(B, A, COUNT).ask("check").finds_nothing();
    written().by(2).wait().by(1).on(SIDE).map(B, A, COUNT).ask("check").finds_nothing();
    // The event was recorded too early.
    let mut story = written();
    story.record(1).map(A, C, COUNT).on(SIDE).join(1).map(B, A, COUNT).ask("check").is_sure_of(RACE, &[3]);
}

#[test]
fn only_a_known_writer_makes_a_race() {
    written().on(SIDE).map(B, C, COUNT).ask("check").finds_nothing();
    written().wait().scale(B).on(SIDE).scale(B).ask("check").finds_nothing();
    written().on(SIDE).copy(Some(C), None, MIB).ask("check").is_sure_of(RACE, &[1]);
    written().on(SIDE).gemm([0, 0, 0, A]).ask("check").finds_nothing();
}

#[test]
fn a_struct_counts_for_an_operator_s_inputs_and_its_result() {
    const D: u64 = X + 3 * MIB;
    let multiplied = |words| {
        let mut story = written();
        story.on(SIDE).inside("aten::mm", 2).tensor(D).gemm(words).outside();
        story
    };
    multiplied([A, B, D, 0]).ask("check").is_sure_of(RACE, &[2]);
    // Three tensors for two inputs: one word is stale, and it may be this one.
    multiplied([C, B, D, A]).ask("check").finds_nothing();
    multiplied([C, B, D, 0]).on(MAIN).map(A, D, COUNT).ask("check").is_sure_of(RACE, &[3]);
}

#[test]
fn streams_may_work_on_their_own_parts() {
    let halves = |second| {
        let mut story = written();
        story.wait().map(A, C, COUNT / 2).on(SIDE).map(second, C, COUNT / 2);
        story.ask("check")
    };
    halves(A + MIB / 2).finds_nothing();
    halves(A + MIB / 2 - 4).is_sure_of(RACE, &[3]);

    // A kernel that is given the whole may have an offset too.
    has_one_line_of_guesses(&written().wait().copy(Some(A), None, MIB / 2).on(SIDE).scale(A).ask("check"));
    torch().copy(Some(X), None, MIB).on(SIDE).scale(X).ask("check").finds_nothing();
    torch().copy(Some(X), None, 4 * MIB).on(SIDE).scale(X).ask("check").is_sure_of(RACE, &[1]);
}

#[test]
fn reused_memory_waits_for_its_last_owner_s_streams() {
    let released = || {
        let mut story = written();
        story.record(1).on(SIDE).join(1).scale(A).record(2).on(MAIN).at(7).release(A).at(8);
        story
    };
    let reuse = |story: &mut Story| story.tensor_of(A + 1024, 1024).map(A + 1024, C, 256).ask("check");
    reuse(&mut released()).is_sure_of(RACE, &[3]).says("made at job.py:2 in main, and freed at job.py:7");
    reuse(released().join(2)).finds_nothing();
    let asked = Wait { event: Some(2), stream: Some(SIDE), ..Wait::default() };
    reuse(released().call("cuEventQuery", Body::Query(asked))).finds_nothing();
    reuse(released().free(X).alloc(X, Memory::Device).tensor(C)).finds_nothing();
}

#[test]
fn a_replay_races_with_the_copy_of_its_input() {
    let mut story = torch();
    story.tensor(A).copy(Some(A), None, MIB).graph(|it| it.scale(A)).replay(1, &[A]);
    story.on(SIDE).copy(Some(A), None, MIB).ask("check").exits(1).says("races with launch #3 of scale");
}

#[test]
fn order_that_the_trace_may_lack_leaves_a_weak_guess() {
    let unseen = Body::StreamWait(EventUse { stream: Some(SIDE), ..EventUse::default() });
    has_one_line_of_guesses(&written().call("cuStreamWaitEvent", unseen).on(SIDE).scale(A).ask("check"));
    has_one_line_of_guesses(&written().alloc(Y, Memory::Device).free(Y).on(SIDE).scale(A).ask("check"));
    written().on(SIDE).scale(A).lose(LossKind::Unrecorded, 1).ask("check").suspects(RACE, &[2]).exits(3);
}

#[test]
fn the_host_s_memory_and_pytorch_s_seeds_are_no_race() {
    let mut story = written();
    story.wait().alloc(Y, Memory::Pinned).copy(Some(Y), Some(A), 8).on(SIDE).copy(Some(Y), Some(B), 8);
    // A copy to pageable memory is over when it returns.
    story.copy(None, Some(C), MIB).on(MAIN).map(C, A, COUNT).ask("check").finds_nothing();

    // With a graph that draws numbers, the replay's stream fills in the seed again.
    let answer = ask_edited("check", "graph-reads-old-tensor-fixed-ops", |lines| {
        let is_fill =
            |it: &&mut serde_json::Value| it["name"].as_str().is_some_and(|it| it.contains("FillFunctor<long>"));
        let mut fills = lines.iter_mut().filter(is_fill);
        let (first, second) = (fills.next().unwrap(), fills.next().unwrap());
        (second["args"], second["stream"]) = (first["args"].clone(), MAIN.into());
    });
    answer.exits(0).finds_nothing();
}
