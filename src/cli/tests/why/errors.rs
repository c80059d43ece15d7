//! Calls that fail on their own account, and runs in which nothing does.

use std::sync::Arc;

use cudatrace_trace::event::*;

use crate::answer::{ask, command};
use crate::story::*;

type Edit = fn(&mut Shape, &mut KernelFacts);

#[test]
fn a_rejected_launch_gets_its_reason_in_words() {
    let cases: [(i32, Edit, &str); 11] = [
        (1, |it, _| it.block = [64, 32, 1], "a block of 2,048 threads where the limit is 1,024"),
        (9, |it, _| it.block = [1, 1, 65], "a block of 65 threads in z where the limit is 64"),
        (1, |it, _| it.grid = [1, 70_000, 1], "70,000 blocks in y where the limit is 65,535"),
        (1, |it, _| it.grid = [0, 1, 1], "an empty grid"),
        (1, |it, _| it.block = [u32::MAX; 3], "a side of -1 as a signed number"),
        (1, |_, facts| facts.max_threads = Some(128), "launch bounds allow 128"),
        (701, |it, facts| (it.block, facts.registers) = ([1024, 1, 1], Some(65)), "65 registers take 73,728"),
        (1, |it, _| it.shared_bytes = 300 << 10, "300 KiB of shared memory where the limit is 227 KiB"),
        (1, |it, _| it.shared_bytes = 64 << 10, "probably its 64 KiB of shared memory"),
        (912, |it, _| it.cluster = Some([3, 1, 1]), "does not divide into clusters of 3"),
        // The shape is not to blame for an error that is about something else.
        (35, |it, _| it.block = [2048, 1, 1], "rejected: there is no CUDA driver"),
    ];
    for (status, edit, words) in cases {
        let mut shape = shape("kernel", &[]);
        let mut facts = shape.kernel.facts.clone();
        edit(&mut shape, &mut facts);
        shape.kernel = Arc::new(Kernel::new(0, facts));
        let mut story = Story::new();
        story.scale(X).returning(status).launch(&shape, None).returning(status).launch(&shape, None);
        story.wait().exit().ask("why").is_sure_of("rejected_launch", &[2, 3]).says(words);
    }
}

#[test]
fn a_failed_look_up_names_the_architectures() {
    let image =
        Image { symbol: Some(SCALE.into()), architectures: vec!["sm_75".into(), "sm_80".into()], ..Image::default() };
    let mut story = Story::new();
    story.returning(209).call("cuLibraryGetKernel", Body::Error(image)).exit();
    let answer = story.ask("why");
    answer.is_sure_of("no_code", &[]).says("cudaErrorNoKernelImageForDevice").says("scale");
    answer.says("no code for this GPU, of compute capability 9.0; the image has sm_75, sm_80");
}

#[test]
fn running_out_of_memory_fails_the_run_only_if_it_went_no_further() {
    let mut story = Story::new();
    story.returning(2).alloc(0, Memory::Device).scale(X).wait().exit();
    story.ask("why").suspects("recovered_call", &[]).exits(0).says("went on after 1 failed call");

    let mut story = Story::new();
    story.scale(X).wait().returning(2).alloc(0, Memory::Device).exit();
    story.ask("why").is_sure_of("out_of_memory", &[]).says("4 MiB could not be allocated: out of memory");
}

#[test]
fn errors_come_in_order_with_the_harmless_last() {
    let mut story = Story::new();
    story.returning(500).call("cuModuleGetFunction", Body::Error(Image::default()));
    story.returning(1).scale(X).scale(X).fault();
    let answer = story.ask("why");
    let kinds: Vec<_> = answer.findings().iter().map(|it| &it["kind"]).collect();
    assert_eq!(kinds, ["rejected_launch", "device_fault", "recovered_call"]);
}

#[test]
fn a_clean_run_gets_one_line() {
    let mut story = Story::new();
    // Not ready, and a free after the driver has shut down.
    story.until(3).returning(600).wait().wait().returning(4).free(X).exit();
    let answer = story.ask("why");
    assert_eq!(answer.exits(0).says("no CUDA failure or hang in 3 launches").text.lines().count(), 1);
    assert_eq!(answer.finds_nothing().json["verdict"], "clean");
}

#[test]
fn a_trace_that_is_empty_or_lossy_is_not_called_clean() {
    for verb in ["why", "check"] {
        Story::new().exit().ask(verb).exits(3).says("cannot tell");
        for kind in [LossKind::Unrecorded, LossKind::Damaged, LossKind::Evicted] {
            let mut story = Story::new();
            story.scale(X).wait().lose(kind, 9).exit().ask(verb).exits(3).finds_nothing();
        }
        let mut story = Story::new();
        story.scale(X).wait().lose(LossKind::GpuTimes, 9).exit().ask(verb).exits(0);
        std::fs::write(story.folder.path().join("other.ctrace"), "rubbish").unwrap();
        story.ask(verb).exits(3);
    }
}

#[test]
fn a_log_gives_the_same_answer_as_its_recording() {
    let mut story = Story::new();
    story.alloc(Y, Memory::Device).free(Y).replay(1, &[X, Y + 8]).until(9).fault();
    story.dump(Y + 8, Blame::Warp).marks(&[(1, 0, 9)]);
    let log = story.folder.path().join("log.jsonl");
    std::fs::write(&log, command("show --json", story.close()).stdout).unwrap();
    for (verb, kind) in [("why", "device_fault"), ("check", "freed_pointer")] {
        assert_eq!(ask(verb, &log).is_sure_of(kind, &[3]).json, story.ask(verb).json);
    }
}

#[test]
fn unreadable_input_is_a_wrong_call() {
    for verb in ["why", "check"] {
        let done = command(verb, "no-such-trace".as_ref());
        assert_eq!(done.status.code(), Some(2));
        assert!(done.stderr.contains("no-such-trace"), "{}", done.stderr);
    }
}
