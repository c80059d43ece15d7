//! What each kind of error makes of the same trace.

use cudatrace_trace::event::*;

use crate::story::*;

const FAULT: &str = "device_fault";
const ASSERT: i32 = 710;
const MISALIGNED: i32 = 716;

fn upload(from: u64, to: u64, bytes: u64) -> Body {
    let direction = Direction::HostToDevice;
    Body::Copy(Transfer { direction, bytes, from: Some(from), to: Some(to), stream: 1, ..Transfer::default() })
}

#[test]
fn each_device_error_gets_words_of_its_own_and_no_all_clear() {
    let cases = [
        (700, "compute-sanitizer"),
        (702, "watchdog"),
        (710, "stderr"),
        (714, "cudaLimitStackSize"),
        (715, "refused an instruction"),
        (716, "not aligned to its size"),
        (717, "one kind of memory reached another"),
        (718, "function pointer"),
        (719, "__trap()"),
        (721, "tensor memory"),
    ];
    for (status, words) in cases {
        let answer = Story::new().scale(X).returning(status).wait().ask("why");
        answer.is_sure_of(FAULT, &[1]).says(words).lacks("look valid");
        assert_eq!(cases.iter().filter(|(_, other)| answer.text.contains(other)).count(), 1, "{}", answer.text);
    }
}

#[test]
fn only_kernels_that_can_assert_are_candidates_for_an_assert() {
    let ask = |kernels: &[(&str, Option<bool>)], status| {
        let mut story = Story::new();
        for &(name, can_assert) in kernels {
            story.launch(&shape_with(name, &[], |facts| facts.can_assert = can_assert), Some(&[]));
        }
        story.returning(status).wait().ask("why")
    };
    let one = [("add", Some(false)), ("look_up", Some(true)), ("gather", Some(false))];
    ask(&one, ASSERT).is_sure_of(FAULT, &[2]).says("no other unfinished launch can assert");
    // A bare trap gives another error, and any kernel can hold one.
    ask(&one, 719).suspects(FAULT, &[3, 2, 1]);
    ask(&[("gather", Some(true)), ("cast", Some(true)), ("unread", None), ("add", Some(false))], ASSERT)
        .suspects(FAULT, &[1, 2, 3]);
    // Where the image is contradicted, nothing is ruled out.
    ask(&[("add", Some(false)), ("mul", Some(false))], ASSERT).suspects(FAULT, &[2, 1]);
    ask(&[("index_select", None), ("elementwise_kernel_with_index", None)], ASSERT).suspects(FAULT, &[1, 2]);
}

#[test]
fn alignment_is_evidence_of_a_misaligned_access_only() {
    let ask = |status| Story::new().scale(X).scale(X + 4).scale(X).returning(status).wait().ask("why");
    ask(MISALIGNED).suspects(FAULT, &[2, 3, 1]).says("argument 0 is aligned to only 4 bytes");
    ask(ILLEGAL_ADDRESS).suspects(FAULT, &[3, 2, 1]).lacks("align");
    Story::new().scale(X + 8).returning(MISALIGNED).wait().ask("why").says("aligned to only 8 bytes");
}

#[test]
fn a_pointer_that_is_not_the_gpu_s_is_told_for_what_it_is() {
    const HOST: u64 = 0x7f00_1234_0000;
    let cases = [
        (HOST + 64, "it is host memory"),
        (0x7ffd_1234_5670, "the host's stack"),
        (0x55aa_1234_5670, "the host's heap"),
        (X & 0xffff_ffff, "cut to 32 bits"),
        (Y, "memory of GPU 1, which a launch on GPU 0 needs peer access for"),
    ];
    for (pointer, words) in cases {
        let mut story = Story::new();
        story.device = 1;
        story.alloc(Y, Memory::Device).device = 0;
        story.call("cuMemcpyHtoD", upload(HOST, X, 4096)).scale(pointer).scale(X).fault();
        story.ask("why").suspects(FAULT, &[1, 2]).says(words);
    }
}

#[test]
fn an_array_past_2_gib_is_pointed_out_and_an_arena_is_not() {
    let large = || {
        let mut story = Story::new();
        story.alloc_of(Y, 3 << 30, Memory::Device);
        story
    };
    large().scale(Y).scale(X).fault().ask("why").suspects(FAULT, &[1, 2]).says("3 GiB allocation: past 2 GiB");
    let mut story = large();
    for tensor in 0..20 {
        story.scale(Y + tensor * 4 * MIB);
    }
    story.wait().scale(Y).fault().ask("why").lacks("2 GiB");
}

#[test]
fn a_count_that_is_more_than_the_allocation_holds_is_pointed_out() {
    let answer = Story::new().scale(X + MIB).scale(X).fault().ask("why");
    answer.suspects(FAULT, &[1, 2]).says("room for 786,432 elements, and argument 1 and the grid say 1,048,576");
}

#[test]
fn a_copy_is_named_where_it_is_the_likeliest_and_no_kernel_is_then_certain() {
    let copy = Transfer { direction: Direction::DeviceToDevice, bytes: 64, stream: 1, ..Transfer::default() };
    let pitched = Transfer { from: Some(X), to: Some(X), to_span: Some(5 * MIB), ..copy };
    let ask = |copy, status| {
        Story::new().at(7).call("cuMemcpy2D", Body::Copy(copy)).scale(X).returning(status).wait().ask("why")
    };
    let answer = ask(pitched, ILLEGAL_ADDRESS);
    let first_line = answer.suspects(FAULT, &[1]).text.lines().next().unwrap();
    assert!(
        first_line.contains("likeliest from a copy on stream 1") && first_line.contains("job.py:7"),
        "{first_line}"
    );
    ask(copy, ILLEGAL_ADDRESS).suspects(FAULT, &[1]).says("whose addresses are not recorded");
    ask(pitched, ASSERT).is_sure_of(FAULT, &[1]);

    // The GPU never came to a copy behind the launch that it stopped in.
    let mut story = Story::new();
    story
        .scale(X)
        .call("cuMemcpy2D", Body::Copy(pitched))
        .fault()
        .marks(&[(1, 0, 1)])
        .ask("why")
        .is_sure_of(FAULT, &[1]);
}

#[test]
fn a_stream_that_waits_for_the_stopped_one_holds_no_candidate() {
    let ask = |is_joined: bool| {
        let mut story = Story::new();
        let event = |stream| EventUse { event: Some(1), stream: Some(stream), context: None };
        story.until(2).call("cuEventRecord", Body::EventRecord(event(1)));
        if is_joined {
            story.call("cuStreamWaitEvent", Body::StreamWait(event(2)));
        }
        story.on(2).until(4).fault().marks(&[(1, 1, 2), (2, 0, 4)]).ask("why")
    };
    ask(true).is_sure_of(FAULT, &[2]);
    ask(false).suspects(FAULT, &[3, 2]);
}

fn meet(blocks: u32) -> Shape {
    Shape { grid: [blocks, 1, 1], block: [1024, 1, 1], ..shape("meet", &[]) }
}

#[test]
fn a_stuck_grid_is_held_against_the_blocks_that_can_be_resident() {
    let words = "300 blocks where at most 264 can be resident (2 on each of 132 SMs)";
    let mut story = Story::new();
    for blocks in [64, 64, 300, 64] {
        story.launch(&meet(blocks), Some(&[]));
    }
    story.returning(None).wait().ask("why").suspects("unfinished", &[3, 1, 2, 4]).says(words);

    // Such a grid has finished before, so its blocks do not wait for one another.
    let mut story = Story::new();
    story.launch(&meet(300), Some(&[])).wait().launch(&meet(300), Some(&[]));
    story.returning(None).wait().ask("why").lacks("resident");

    let cooperative = Shape { cooperative: true, ..meet(300) };
    Story::new()
        .returning(720)
        .launch(&cooperative, Some(&[]))
        .ask("why")
        .is_sure_of("rejected_launch", &[1])
        .says(words);
}

#[test]
fn a_refused_free_copy_or_allocation_is_held_against_memory() {
    let free = |address| Body::Free(Free { address, ..Free::default() });
    let alloc = |bytes| Body::Alloc(Alloc { bytes, ..Alloc::default() });
    let cases = [
        (1, free(Y), "a 4 MiB allocation that was already freed after launch #1"),
        (1, free(X + 256), "256 bytes into a 4 MiB allocation, not its start"),
        (1, free(WILD), "in no recorded allocation"),
        (1, upload(WILD, X + MIB, 4 * MIB), "1,048,576 bytes past the end of its destination"),
        (1, upload(X, WILD, 16), "should be GPU memory"),
        (1, upload(WILD, Y, 16), "its destination is in a 4 MiB allocation that was freed"),
        (1, upload(WILD, X, -8i64 as u64), "its size is -8 as a signed number"),
        (2, alloc(i64::from(i32::MIN) as u64), "-2147483648 as a signed number, so it can only have wrapped"),
    ];
    for (status, body, words) in cases {
        let mut story = Story::new();
        story.alloc(Y, Memory::Device).scale(X).free(Y).at(9).returning(status).call("cuCall", body).exit();
        let answer = story.ask("why");
        answer.is_sure_of("failed_call", &[]).says("called from job.py:9 in main");
        assert!(answer.text.lines().next().unwrap().contains(words), "{}", answer.text);
    }
}

#[test]
fn a_spoiled_capture_is_one_finding_at_the_line_that_spoiled_it() {
    let mut story = Story::new();
    story.at(12).returning(900).wait().at(20).returning(901).call("cuStreamEndCapture", Body::Error(Image::default()));
    let answer = story.exit().ask("why");
    answer.is_sure_of("failed_call", &[]).says("while a stream is captured").says("job.py:12").lacks("job.py:20");
    assert_eq!(answer.findings()[0]["call_site"], "job.py:12 in main");
}

#[test]
fn freed_memory_has_the_line_that_freed_it() {
    let mut story = Story::new();
    story.alloc(Y, Memory::Device).at(3).scale(X).wait().at(4).free(Y).at(5).scale(Y).fault();
    story.ask("why").says("freed from job.py:4 in main, after launch #1 from job.py:3").says("launched from job.py:5");
}

#[test]
fn a_launch_of_a_backward_pass_has_the_last_python_line_before_it() {
    let mut story = Story::new();
    let no_python = Stack { id: 99, python_missing: Some("the thread runs no Python".into()), ..Stack::default() };
    story.at(19).scale(X).wait().by(2).stack = Some(no_python.into());
    story.scale(WILD).fault().ask("why").says("the last line before it was job.py:19 in main");
}
