//! `check` beyond a launch's own pointers: copies, captures, caching allocators and weak guesses.

use cudatrace_trace::event::*;

use crate::answer::{Answer, command};
use crate::core_file::longs;
use crate::joins::declared;
use crate::story::*;
use crate::torch::torch;

const ESCAPED: &str = "escaped_capture";
const FREED: &str = "freed_pointer";
/// `at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<long>, std::array<char*, 1>>`
const TORCH_FILL: &str =
    "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIlEESt5arrayIPcLm1EEEEviT0_T1_";

impl Story {
    fn fill(&mut self, address: u64) -> &mut Self {
        self.launch(&shape(TORCH_FILL, &[4, 8, 8]), Some(&[vec![0; 4], longs(&[0, address])].concat()))
    }

    pub fn edge(&mut self, edge: Edge) -> &mut Self {
        self.call("cuStreamCapture", Body::StreamCapture(StreamCapture { stream: 3, edge }))
    }

    /// A launch into the capture of stream 3.
    fn capture(&mut self, pointer: u64) -> &mut Self {
        self.captured = true;
        self.on(3).scale(pointer).captured = false;
        self.on(1)
    }

    fn upload(&mut self, to: u64, bytes: u64, to_span: Option<u64>) -> &mut Self {
        let (direction, from, to) = (Direction::HostToDevice, Some(WILD), Some(to));
        self.call(
            "cuMemcpyAsync",
            Body::Copy(Transfer { direction, bytes, from, to, to_span, stream: 1, ..Transfer::default() }),
        )
    }
}

#[track_caller]
pub fn has_one_line_of_guesses(answer: &Answer) {
    assert_eq!(answer.exits(0).text.lines().filter(|line| line.contains("guess")).count(), 1, "{}", answer.text);
    assert!(answer.text.lines().count() <= 3, "{}", answer.text);
}

#[test]
fn freed_memory_has_the_lines_that_allocated_and_freed_it() {
    let mut story = Story::new();
    story.at(3).alloc(Y, Memory::Device).at(5).free(Y).at(8).scale(Y);
    let answer = story.ask("check");
    answer.is_sure_of(FREED, &[1]).says("allocated from job.py:3").says("freed from job.py:5");
    assert!(answer.text.starts_with("launch #1 of scale at job.py:8 in main was given freed"), "{}", answer.text);
    let shown = command("show --all", story.close()).stdout;
    assert!(shown.contains("cuMemFree 0x7f3c6e000000\n    from job.py:5 in main\n"), "{shown}");
}

#[test]
fn an_array_of_pointers_holds_no_padding_and_no_end() {
    let mut story = Story::new();
    story.alloc(X + 4 * MIB, Memory::Device).free(X + 4 * MIB).fill(X + 4 * MIB);
    story.ask("check").is_sure_of(FREED, &[1]).says("element 0 of argument 2");
}

#[test]
fn a_thread_s_stack_can_lie_where_a_large_allocation_was() {
    let freed = || {
        let mut story = Story::new();
        story.alloc(Y, Memory::Device).free(Y);
        story
    };
    has_one_line_of_guesses(&freed().scale(Y + MIB).wait().ask("check"));
    freed().scale(Y + MIB).fault().ask("check").is_sure_of(FREED, &[1]);
    freed().scale(Y).wait().ask("check").is_sure_of(FREED, &[1]);

    let own = shape(SCALE, &[8, 4]);
    let facts = KernelFacts { object: Some("/lib/libcublasLt.so.13".into()), ..own.kernel.facts.clone() };
    let library_s = Shape { kernel: Kernel::new(0, facts).into(), ..own };
    for address in [Y + MIB, WILD] {
        freed().launch(&library_s, Some(&scale_args(address))).ask("check").exits(0).finds_nothing();
        freed().launch(&library_s, Some(&scale_args(address))).fault().ask("check").exits(0).says("but 1 guess");
    }
    freed().launch(&library_s, Some(&scale_args(Y))).ask("check").is_sure_of(FREED, &[1]);
}

#[test]
fn a_copy_into_freed_memory_is_a_finding_unless_it_failed() {
    let freed = || {
        let mut story = Story::new();
        story.alloc(Y, Memory::Pool).scale(Y).at(5).free_async(Y).at(6);
        story
    };
    let answer = freed().upload(Y + 16, 4, None).upload(Y, 4, None).ask("check");
    answer.is_sure_of(FREED, &[]).says("freed from job.py:5").says("called from job.py:6").says("likewise 1 more");
    freed().returning(1).upload(Y, 4, None).upload(Y, 0, None).ask("check").exits(0).finds_nothing();
}

#[test]
fn a_copy_must_end_inside_its_allocation_pitch_included() {
    let copied = |bytes, span| Story::new().scale(X).upload(X + MIB, bytes, span).ask("check");
    copied(3 * MIB, None).exits(0).finds_nothing();
    copied(3 * MIB + 1, None).is_sure_of("copy_overrun", &[]).says("1 byte past the end of a 4 MiB");
    copied(MIB, Some(3 * MIB)).exits(0).finds_nothing();
    copied(MIB, Some(4 * MIB)).is_sure_of("copy_overrun", &[]).says("pitched over 4 MiB");

    let mut story = Story::new();
    story.alloc(Y, Memory::Mapped).alloc(Y + 4 * MIB, Memory::Mapped).scale(X).upload(Y, 8 * MIB, None);
    story.ask("check").exits(0).finds_nothing();
}

#[test]
fn a_launch_on_the_captured_work_s_memory_that_runs_at_once_has_escaped() {
    let mut story = declared();
    story.scale(X).edge(Edge::Start).capture(X).scale(X).edge(Edge::End).scale(X);
    story.ask("check").is_sure_of(ESCAPED, &[3]).says("stream 1 while its thread was capturing stream 3");

    let mut story = declared();
    story.edge(Edge::Start).scale(X).capture(X).edge(Edge::End);
    story.ask("check").suspects(ESCAPED, &[1]).exits(0).says("captured launch #2");
}

#[test]
fn what_healthy_programs_do_around_a_capture_is_no_alarm() {
    let mut story = declared();
    story.edge(Edge::Start).capture(X).by(2).scale(X).by(1).edge(Edge::End);
    story.scale(X).edge(Edge::Start).capture(X).returning(1).scale(X).edge(Edge::End);
    story.edge(Edge::Start).capture(X).scale(X).edge(Edge::End);
    story.returning(901).call("cuStreamEndCapture", Body::Error(Image::default()));
    story.ask("check").exits(0).finds_nothing();

    // A generator's state is set up for the graph, and a library's for itself.
    let mut story = declared();
    story.edge(Edge::Start).capture(X).fill(X + 512).scale(X + 1024).capture(X + 512).edge(Edge::End);
    has_one_line_of_guesses(&story.ask("check"));
}

#[test]
fn where_captures_are_not_marked_a_replay_tells_one_capture_from_two() {
    let run = || {
        let mut story = Story::new();
        story.capture(X).scale(X).capture(X).scale(X);
        story
    };
    run().replay(1, &[X, X]).ask("check").is_sure_of(ESCAPED, &[2]);
    run().on(3).scale(X).replay(1, &[X, X]).ask("check").is_sure_of(ESCAPED, &[2]);
    run().replay(1, &[X]).replay(2, &[X]).ask("check").exits(0).finds_nothing();
}

#[test]
fn a_caching_allocator_is_named_with_a_cure_only_where_that_breaks_no_capture() {
    const CURE: &str = "PYTORCH_NO_CUDA_MEMORY_CACHING";
    Story::new().fill(X).replay(1, &[X]).ask("check").says("record with --ops").lacks(CURE);
    // Another allocator of PyTorch's reports no tensors.
    let eager = torch().fill(X).ask("check");
    eager.exits(0).says("freed tensors were not checked").says("PyTorch's caching allocator").says(CURE);
    let graphed = torch().fill(X).replay(1, &[X]).ask("check");
    assert!(!graphed.says("PyTorch's caching allocator").text.contains(CURE), "{}", graphed.text);
    Story::new().launch(&shape("cupy_fill", &[8]), Some(&longs(&[X]))).ask("check").says("CuPy's caching allocator");

    let mut uncached = Story::new();
    for _ in 0..20 {
        uncached.alloc(Y, Memory::Device).fill(Y).free(Y);
    }
    assert_eq!(uncached.ask("check").text, "no bad pointer in 20 launches\n");
}

#[test]
fn weak_guesses_take_one_line_unless_their_launch_may_have_faulted() {
    let view = shape("_Z4fill4View", &[24]);
    let guessed = || {
        let mut story = Story::new();
        story.alloc(Y, Memory::Device).free(Y).scale(WILD).launch(&view, Some(&longs(&[1, Y, X]))).wait();
        story
    };
    let answer = guessed().ask("check");
    has_one_line_of_guesses(&answer);
    assert_eq!(answer.findings().len(), 2);
    guessed().ask("check --all").says("points into no known allocation").says("padding");
    has_one_line_of_guesses(&guessed().scale(WILD + 8).fault().ask("check"));
    guessed().scale(8).fault().ask("check").says("but 1 guess").says("points into no known allocation");
}
