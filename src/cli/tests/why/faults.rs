//! When `why` is sure of a fault's cause, and above all when it is not.

use std::sync::Arc;

use cudatrace_trace::event::*;

use crate::answer::{ask, command};
use crate::story::*;

const FAULT: &str = "device_fault";

#[test]
fn the_whole_answer_for_a_use_after_free() {
    let mut story = Story::of(|process, _| process.modes.stacks = true);
    story.alloc(Y, Memory::Device).until(31).free(Y).until(37);
    let frame = |file: &str, line, function: &str| PythonFrame {
        file: file.into(),
        line,
        function: function.into(),
        class: None,
    };
    story.stack = Some(Arc::new(Stack {
        id: 1,
        python: vec![frame("/srv/model.py", 88, "forward"), frame("/srv/train.py", 7, "step")],
        ..Stack::default()
    }));
    story.scale(Y + 512).stack = None;
    story.until(100).fault().dump(Y + 512, Blame::Warp);
    let answer = story.ask("why");
    assert_eq!(
        answer.is_sure_of(FAULT, &[38]).text,
        "cudaErrorIllegalAddress, caused by launch #38 of scale at model.py:88 in forward \
(certain: the driver's fault dump names it)
  scale<<<4096, 256>>>(float*:8=0x7f3c6e000200, int:4=1048576)
  argument 0 points 512 bytes into a 4 MiB allocation that was freed after launch #31
  launched from model.py:88 in forward
    called from train.py:7 in step
cudaErrorIllegalAddress, first returned by cuStreamSynchronize at +0.000104s; launch #38 was made 62 launches earlier
the fault dump says: an exception in scale

to save it for `cudatrace rerun`: cudatrace record -o snapshot --snapshot 38:scale -- YOUR COMMAND
"
    );
    assert_eq!(answer.findings()[0]["process"], "node7-4242-9f3a");
}

#[test]
fn a_plain_recording_gives_candidates_with_the_suspicious_first() {
    let mut story = Story::new();
    story.until(3).wait().until(4).scale(WILD).until(7).fault().fault();
    let answer = story.ask("why");
    answer.suspects(FAULT, &[5, 7, 6, 4]).exits(1).says("candidates");
    answer.says("argument 0 points into no known allocation");
    assert_eq!(answer.findings().len(), 1);
}

#[test]
fn an_address_that_a_finished_launch_survived_is_not_suspicious() {
    let mut story = Story::new();
    story.scale(WILD).wait().scale(WILD).scale(X).fault();
    story.ask("why").suspects(FAULT, &[3, 2]);
}

#[test]
fn a_misaligned_pointer_comes_first_for_that_error() {
    let mut story = Story::new();
    story.scale(X + 2).scale(X + 4).returning(716).wait();
    story.ask("why").suspects(FAULT, &[1, 2]).says("not a multiple of 4");
}

#[test]
fn memory_freed_on_another_stream_under_a_launch_is_pointed_out() {
    let mut story = Story::new();
    story.alloc(Y, Memory::Pool).scale(Y).scale(X).on(2).free_async(Y).fault();
    story.ask("why").suspects(FAULT, &[1, 2]).says("perhaps before this launch ran");
}

#[test]
fn the_only_unfinished_launch_is_the_cause() {
    let mut story = Story::new();
    story.until(3).wait().scale(X).fault();
    story.ask("why").is_sure_of(FAULT, &[4]).says("was not examined");
}

#[test]
fn elimination_needs_a_whole_trace() {
    for kind in [LossKind::Unrecorded, LossKind::Damaged, LossKind::Unseen, LossKind::Evicted] {
        let mut story = Story::new();
        story.lose(kind, 1).until(3).wait().scale(X).fault();
        story.ask("why").suspects(FAULT, &[4]);
    }
    let mut story = Story::of(|process, _| process.modes.kernel = Some("scale".into()));
    story.scale(X).fault().ask("why").suspects(FAULT, &[1]);
}

#[test]
fn a_wait_for_the_device_accounts_for_what_keep_dropped() {
    let mut story = Story::new();
    story.lose(LossKind::Evicted, 50).next_id = 51;
    story.scale(X).wait_for("cuCtxSynchronize", None, 52).scale(X).fault();
    story.ask("why").is_sure_of(FAULT, &[52]);
}

#[test]
fn narrowing_never_makes_it_surer() {
    let mut story = Story::new();
    story.scale(X).on(2).scale(X).fault();
    story.ask("why --stream 2").suspects(FAULT, &[2, 1]);
    story.ask("why --stream 3").finds_nothing().says("leave out a finding");
    let log = story.folder.path().join("narrow.jsonl");
    std::fs::write(&log, command("show --json --stream 2", story.close()).stdout).unwrap();
    ask("why", &log).suspects(FAULT, &[2]);
}

#[test]
fn a_wait_proves_only_what_it_covers() {
    let mut story = Story::new();
    story.on(2).scale(X).on(1).scale(X).scale(X).wait_for("cuEventSynchronize", Some(1), 3);
    story.device = 1;
    story.wait_for("cuCtxSynchronize", None, 4).fault();
    story.ask("why").suspects(FAULT, &[3, 1]);
}

#[test]
fn only_a_blocking_copy_to_the_host_proves_anything() {
    let copy = |direction, blocking| {
        let mut story = Story::new();
        let (from, to) = (Some(X), Some(X));
        let copy = Transfer { direction, bytes: 4, from, to, stream: 1, blocking, ..Transfer::default() };
        story.scale(X).call("cuMemcpy", Body::Copy(copy)).scale(X).fault().ask("why")
    };
    copy(Direction::DeviceToHost, true).is_sure_of(FAULT, &[2]);
    copy(Direction::DeviceToHost, false).suspects(FAULT, &[2, 1]);
    copy(Direction::DeviceToDevice, true).suspects(FAULT, &[2, 1]);
}

#[test]
fn a_copy_into_freed_memory_may_be_the_cause_instead() {
    let copy = Transfer { direction: Direction::Memset, bytes: 4, to: Some(Y), stream: 1, ..Transfer::default() };
    let mut story = Story::new();
    story.alloc(Y, Memory::Device).free(Y).call("cuMemsetD8Async", Body::Copy(copy));
    story.scale(X).fault().ask("why").suspects(FAULT, &[1]).says("a copy on stream 1");
}

#[test]
fn another_thread_can_launch_around_a_wait() {
    // Its call was still open when a wait began.
    let mut story = Story::new();
    story.by(2).host_ns = 1500;
    story.scale(X).by(1).host_ns = 100;
    story.wait().scale(X).fault().ask("why").suspects(FAULT, &[2, 1]);

    // It launched during the wait that failed, and again too late.
    let mut story = Story::new();
    story.scale(X).host_ns = 1500;
    story.fault().by(2).scale(X).scale(X).ask("why").suspects(FAULT, &[2, 1]);
}

#[test]
fn a_launch_that_returns_the_fault_may_be_its_cause() {
    let mut story = Story::new();
    story.scale(X).returning(ILLEGAL_ADDRESS).scale(X).returning(ILLEGAL_ADDRESS).scale(X);
    story.ask("why").suspects(FAULT, &[2, 1]).says("first returned by cuLaunchKernel");
}

#[test]
fn what_follows_a_reset_proves_nothing() {
    let mut story = Story::new();
    story.until(2).fault().until(5).wait().marks(&[(1, 5, 5)]).exit();
    story.ask("why").suspects(FAULT, &[2, 1]);
}

#[test]
fn a_hardware_error_is_never_a_launch_s_for_certain() {
    let mut story = Story::new();
    story.scale(X).returning(214).wait().ask("why").suspects(FAULT, &[1]).says("dmesg");
}

#[test]
fn marks_name_the_launch_on_one_stream_and_narrow_it_down_on_several() {
    let mut story = Story::new();
    story.until(100).fault().marks(&[(1, 37, 100)]);
    story.ask("why").is_sure_of(FAULT, &[38]).says("the marks show");

    let mut story = Story::new();
    story.until(4).on(2).until(8).fault().marks(&[(1, 1, 4), (2, 6, 8)]);
    story.ask("why").suspects(FAULT, &[7, 2]);
}

#[test]
fn marks_do_not_order_two_threads_on_one_stream() {
    // The second thread's launch may have been queued before the first's mark, or after its own.
    for (tids, launches) in [([1, 1, 2], [3, 2]), ([1, 2, 2], [3, 2])] {
        let mut story = Story::new();
        for tid in tids {
            story.by(tid).scale(X);
        }
        story.fault().marks(&[(1, 1, 3)]).ask("why").suspects(FAULT, &launches);
    }
    let mut story = Story::new();
    story.by(2).host_ns = 1500;
    story.scale(X).by(1).host_ns = 100;
    story.until(3).fault().marks(&[(1, 2, 3)]).ask("why").suspects(FAULT, &[3, 1]);
}

#[test]
fn marks_alone_do_not_see_inside_a_graph() {
    let mut story = Story::new();
    story.replay(1, &[X, X]).replay(2, &[X, X]).replay(3, &[X, X]).fault();
    story.marks(&[(1, 3, 9)]).ask("why").suspects(FAULT, &[6, 5]).says("node 2 of graph 1, replay 2");
}

#[test]
fn a_copy_that_was_waited_for_is_not_the_cause() {
    let copy = Transfer { direction: Direction::Memset, bytes: 4, to: Some(WILD), stream: 2, ..Transfer::default() };
    let mut story = Story::new();
    story.call("cuMemsetD8Async", Body::Copy(copy)).wait_for("cuCtxSynchronize", None, 1);
    story.scale(X).fault().ask("why").is_sure_of(FAULT, &[1]);
}

#[test]
fn a_wait_that_may_not_cover_a_copy_does_not_clear_it() {
    let copied = || {
        let copy =
            Transfer { direction: Direction::Memset, bytes: 4, to: Some(WILD), stream: 2, ..Transfer::default() };
        let mut story = Story::new();
        story.call("cuMemsetD8Async", Body::Copy(copy));
        story
    };
    // The event may have been recorded before the copy.
    let mut story = copied();
    story.wait_for("cuEventSynchronize", Some(2), 1);
    story.scale(X).fault().ask("why").suspects(FAULT, &[1]).says("a copy on stream 2");

    let mut story = copied();
    story.device = 1;
    story.wait_for("cuCtxSynchronize", None, 1);
    story.scale(X).fault().ask("why").suspects(FAULT, &[1]).says("a copy on stream 2");
}

#[test]
fn very_many_candidates_are_counted_and_the_suspicious_one_kept() {
    let mut story = Story::new();
    let answer = story.scale(WILD).until(10_000).fault().ask("why");
    assert_eq!(answer.says("10,000 launches").launches()[..2], [1, 10_000]);
    assert_eq!(answer.launches().len(), 4096);
}

#[test]
fn the_first_process_to_fail_comes_first() {
    let folder = Arc::new(tempfile::tempdir().unwrap());
    // Rank 0 began to wait for the others before either failed.
    for (rank, start_unix_ns) in [(0, 0), (1, 9_000_000), (2, 5_000_000)] {
        let mut story = Story::bare(folder.clone(), |process, _| {
            (process.key, process.pid) = (format!("rank-{rank}"), 100 + rank);
            (process.rank, process.start_unix_ns) = (Some(rank), start_unix_ns);
        });
        story.scale(X).returning((rank > 0).then_some(ILLEGAL_ADDRESS)).wait().close();
    }
    let answer = ask("why", folder.path());
    let ranks: Vec<_> = answer.findings().iter().map(|it| &it["rank"]).collect();
    assert_eq!(ranks, [2, 1, 0]);
    assert!(answer.text.starts_with("rank 2, pid 102 on node7: cudaErrorIllegalAddress"));
}

#[test]
fn the_program_s_text_stays_text() {
    let mut story = Story::new();
    story.launch(&shape("evil\n\x1b[2J", &[]), Some(&[])).fault();
    story.declare(Body::Fault(Box::new(Fault {
        symbol: Some("evil\n\x1b[2J".into()),
        file: Some("a\x1b[2J.cu".into()),
        line: Some(1),
        ..Fault::default()
    })));
    assert!(!story.ask("why").says("evil\\n").says("a\\u{1b}[2J.cu").text.contains('\x1b'));
}
