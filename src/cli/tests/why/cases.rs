//! The programs of `test-programs/cases`, each of which states its answer, and healthy jobs, as a GPU ran them.
//!
//! A recording's name ends in `plain`, or in `flags` for `--marks --stacks`.

use std::fs;
use std::path::PathBuf;

use crate::answer::{Answer, ask, command};
use crate::support::{json_lines, repo, test_program};

pub fn recording(name: &str) -> PathBuf {
    repo().join("src/cli/tests/recordings").join(name)
}

fn why(source: &str, variant: &str) -> Answer {
    ask("why", &recording(&name(source, variant)))
}

fn name(source: &str, variant: &str) -> String {
    format!("{}-{variant}", source.split('.').next().unwrap().replace('_', "-"))
}

/// The line that a Python program marks with a comment. A compiled one's lines are in its binary, which is not kept.
pub fn line(source: &str, mark: &str) -> String {
    let text = fs::read_to_string(test_program("cases").join(source)).unwrap();
    let number = text.lines().position(|line| line.ends_with(&format!("  # {mark}"))).unwrap() + 1;
    format!("{source}:{number} in")
}

/// The id of the `nth` launch whose name holds `kernel`.
pub fn nth_launch(name: &str, kernel: &str, nth: usize) -> u64 {
    let lines = json_lines(&command("show --json", &recording(name)).stdout);
    let mut launches =
        lines.iter().filter(|it| it["type"] == "launch" && it["name"].as_str().unwrap().contains(kernel));
    launches.nth(nth - 1).unwrap()["id"].as_u64().unwrap()
}

/// `place` is how far down the candidates the culprit may be with no flags.
#[track_caller]
fn assert_blames(source: &str, (kernel, nth): (&str, usize), place: usize, cause: &str) -> Answer {
    let [_, with_flags] = [("plain", place), ("flags", 1)].map(|(mode, place)| {
        let (answer, culprit) = (why(source, mode), nth_launch(&name(source, mode), kernel, nth));
        let launches = answer.exits(1).says(cause).lacks("look valid").launches();
        assert!(launches[..place].contains(&culprit), "it is #{culprit}:\n{}", answer.text);
        assert!(answer.findings()[0]["certain"] == false || launches == [culprit], "{}", answer.text);
        answer
    });
    with_flags
}

#[test]
fn an_assert_that_cublas_meets_later() {
    let source = "embedding_masked_by_cublas.py";
    assert_blames(source, ("gather", 3), 1, "its code can assert").says(&line(source, "cause"));
    why(source, "plain").says("4 launches that may assert");
}

#[test]
fn a_graph_that_reads_a_freed_tensor() {
    let source = "graph_reads_old_tensor.py";
    let answer = assert_blames(source, ("MulFunctor", 8), 1, "32 MiB allocation that was freed");
    answer.says(&format!("captured from {}", line(source, "reads"))).says(&line(source, "frees"));
}

#[test]
fn a_misaligned_view() {
    assert_blames("misaligned_view.cu", ("copy_wide", 3), 1, "argument 0 is aligned to only 4 bytes");
}

#[test]
fn check_clears_no_pointer_of_a_job_whose_fault_it_cannot_explain() {
    for source in ["misaligned_view.cu", "struct_argument.cu", "offset_overflow.py", "triton_stride.py"] {
        let [faulty, fixed] = ["plain", "fixed-plain"].map(|it| ask("check", &recording(&name(source, it))));
        faulty.exits(0).lacks("bad pointer").says("alignment and offsets were not checked").says("`cudatrace why`");
        fixed.exits(0).lacks("the fault");
        // PyTorch's allocator hides its frees.
        let first_line = faulty.text.lines().next().unwrap();
        assert_eq!(first_line.contains("freed tensors"), source.ends_with(".py"), "{first_line}");
    }
}

#[test]
fn an_offset_that_overflows() {
    // Its index is in GPU memory, so with no flags nothing tells it from the launch after it.
    let source = "offset_overflow.py";
    let answer = assert_blames(source, ("copy_rows", 3), 2, "argument 0 points into a 2.1 GiB allocation: past 2 GiB");
    answer.says(&line(source, "cause"));
    why(source, "plain").says("of copy_rows, or one of 3 more like it");
}

#[test]
fn a_stride_inside_a_struct() {
    assert_blames("struct_argument.cu", ("apply", 4), 1, "byte 24 of argument 0 differs: it is 16,777,216");
}

#[test]
fn a_stride_of_a_triton_kernel() {
    let source = "triton_stride.py";
    assert_blames(source, ("scale_rows", 6), 1, "argument 4 differs: it is 2,097,152").says(&line(source, "cause"));
}

#[test]
fn a_barrier_among_more_blocks_than_are_resident() {
    assert_blames("grid_barrier.cu", ("meet", 2), 1, "300 blocks where at most 264 can be resident");
}

#[test]
fn a_skipped_collective() {
    why("collectives.py", "skip-plain").exits(1).says("stuck in launch #").says("of ncclDevKernel_");
    why("collectives.py", "skip-flags").exits(1).says("is stuck in another collective");
}

#[test]
fn a_deadlock_on_the_host() {
    let source = "host_deadlock.py";
    why(source, "plain").suspects("job_failed", &[]).exits(3).says("it had stalled");
    let answer = why(source, "flags");
    let sites = [0, 1].map(|rank| answer.findings()[0]["last_calls"][rank]["call_site"].as_str().unwrap());
    assert!(sites[1].starts_with(&line(source, "cause")) && sites[0].starts_with(source), "{}", answer.text);
}

#[test]
fn a_wait_during_a_capture() {
    let source = "capture_sync.py";
    why(source, "plain").is_sure_of("failed_call", &[]).says("while a stream is captured");
    why(source, "flags").is_sure_of("failed_call", &[]).says(&line(source, "cause"));
}

#[test]
fn a_forked_child() {
    for mode in ["plain", "flags"] {
        why("forked_child.cu", mode).is_sure_of("failed_call", &[]).says("which had already initialised CUDA");
    }
}

#[test]
fn memory_that_an_allocator_refuses() {
    let source = "out_of_memory.py";
    why(source, "plain").suspects("job_failed", &[]).exits(3).says("may have run out of memory");
    // Without --ops these are the lines that made the pool grow, and not the one that keeps the tensors.
    why(source, "flags").says(&format!("allocations from {source}:")).says("--ops").lacks("libc10");
}

#[test]
fn what_no_cuda_call_shows_gets_no_all_clear() {
    for source in ["missing_record_stream.py", "escapes_capture.cu"] {
        why(source, "plain").suspects("job_failed", &[]).exits(3).says("the command exited with 1");
    }
    for (source, variant) in [("nan_attention.py", "plain"), ("collectives.py", "size-plain")] {
        why(source, variant).exits(0).finds_nothing().says("the results were not examined");
    }
}

#[test]
fn every_fixed_twin_is_clean() {
    for entry in fs::read_dir(test_program("cases")).unwrap() {
        let source = entry.unwrap().file_name().into_string().unwrap();
        if source == "slow_finetune.py" {
            // The profiler's recording of this long job serves here too. It is cut down, so it gets no all-clear.
            ask("why", &recording("finetune-timed")).finds_nothing();
        } else {
            assert_finds_nothing(&name(&source, "fixed-plain"));
        }
    }
}

#[test]
fn no_healthy_job_gets_a_finding() {
    let pytorch = [
        "pytorch",
        "pytorch-async",
        "pytorch-compile",
        "pytorch-expandable",
        "pytorch-libraries",
        "pytorch-reduce-overhead",
    ];
    for job in pytorch.into_iter().chain(["jax", "cupy", "nccl-and-loaders"]) {
        assert_finds_nothing(&format!("healthy-{job}"));
    }
}

#[track_caller]
fn assert_finds_nothing(name: &str) {
    let done = command("why", &recording(name));
    let mut lines = done.stdout.lines();
    assert!(done.status.success() && lines.next().unwrap().starts_with("no CUDA failure"), "{name}: {}", done.stdout);
    assert!(lines.all(|line| line.starts_with("note: nothing waited")), "{name}: {}", done.stdout);
}
