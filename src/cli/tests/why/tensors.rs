//! Tensors and operators in `show` and `why`, and the tensors that `check` finds to be gone.

use cudatrace_trace::event::*;
use serde_json::{Value, json};

use crate::answer::{ask, command};
use crate::cases::{line, nth_launch, recording};
use crate::story::*;
use crate::torch::*;

const GONE: &str = "freed_tensor";
const GRAPH: &str = "graph_reads_old_tensor.py";

#[test]
fn a_graph_that_outlives_a_tensor_whose_memory_another_has_taken() {
    let name = "graph-reads-old-tensor-silent-ops";
    // One multiplication warms up, and replays 7 to 10 come after the free.
    let replays = [8, 9, 10, 11].map(|nth| nth_launch(name, "MulFunctor", nth));
    let answer = ask("check", &recording(name));
    answer.is_sure_of(GONE, &replays).says("from replay 7 on").says("its memory had gone to the tensor");
    let first = answer.text.lines().next().unwrap();
    assert!(first.contains(&line(GRAPH, "reads")) && first.contains(&line(GRAPH, "frees")), "{first}");
    assert_eq!(answer.findings().len(), 1, "{}", answer.text);
    assert_eq!(answer.findings()[0]["suspects"][0]["ops"], json!(["aten::mul"]));
}

#[test]
fn a_graph_that_faults_on_it_gets_the_line_that_let_go_of_the_tensor() {
    let name = "graph-reads-old-tensor-ops";
    let culprit = nth_launch(name, "MulFunctor", 8);
    let answer = ask("why", &recording(name));
    answer.exits(1).says("the tensor float[8192, 1024]").says(&format!("freed at {}", line(GRAPH, "frees")));
    assert_eq!(answer.says(&format!("for aten::mul at {}", line(GRAPH, "reads"))).launches()[0], culprit);
    assert_eq!(ask("check", &recording(name)).is_sure_of(GONE, &[culprit]).findings().len(), 1);
}

#[test]
fn an_input_that_only_a_struct_of_cublas_holds() {
    let answer = ask_edited("check", "graph-reads-old-tensor-fixed-ops", |lines| {
        let is_input = |it: &&Value| it["shape"] == json!([256, 1024]) && it["ops"][0] == "aten::randn";
        let mut free = lines.iter().find(is_input).unwrap().clone();
        let at = lines.iter().position(|it| it["type"] == "graph_launch" && it["replay"] == 3).unwrap();
        let time_ns = lines[at]["time_ns"].as_u64().unwrap() - 1;
        let fields = json!({"type": "free", "tensor": true, "time_ns": time_ns, "next_id": lines[at]["id"]});
        free.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        lines.insert(at, free);
    });
    answer.exits(1).says("for aten::addmm").says("in 8 replays of graph 1, from replay 3 on").says("node 1 of");
}

#[test]
fn no_healthy_job_gets_a_finding_under_ops() {
    let healthy =
        ["async", "compile", "expandable", "libraries", "reduce-overhead"].map(|it| format!("healthy-pytorch-{it}"));
    let fixed = ["graph-reads-old-tensor", "missing-record-stream", "out-of-memory"].map(|it| format!("{it}-fixed"));
    for name in healthy.iter().chain(&fixed).map(String::as_str).chain(["healthy-nccl-and-loaders", "resnet", "llama"])
    {
        for verb in ["check", "why"] {
            ask(verb, &recording(&format!("{name}-ops"))).exits(0).finds_nothing().lacks("caching allocator");
        }
    }
}

#[test]
fn show_gives_tensors_and_operators() {
    let name = "graph-reads-old-tensor-silent-ops";
    let shown = |nth| command(&format!("show --id {}", nth_launch(name, "MulFunctor", nth)), &recording(name)).stdout;
    assert!(shown(7).contains("at 16: alloc 4+0, float[8192, 1024]]"), "{}", shown(7));
    assert!(shown(8).contains("at 16: alloc 4+0, freed float[8192, 1024]]"), "{}", shown(8));
    assert_eq!(shown(8).matches("freed").count(), 1, "a graph's pool keeps the rest");
    assert!(shown(8).contains("\n    in aten::mul(float[256, 1024], float[256, 1024])\n"), "{}", shown(8));

    let mut story = torch();
    story.tensor(B).inside("evil\x1b[2J", 0).scale(B + 16).alloc(Y, Memory::Device).scale(Y);
    let shown = command("show --id 1-2", story.close()).stdout;
    assert!(shown.contains("[alloc 1+1048592, float[262144]+16]") && shown.contains("[alloc 2+0]"), "{shown}");
    assert!(shown.contains("    in evil") && !shown.contains('\x1b'), "{shown}");
}

#[test]
fn why_names_the_operator_of_a_suspect() {
    let answer = ask("why", &recording("embedding-masked-by-cublas-ops"));
    answer.says(&format!("for aten::gather at {}", line("embedding_masked_by_cublas.py", "cause")));
    answer.says("for aten::gather(float[5000, 256], ").says("inside aten::embedding");
}

#[test]
fn a_graph_s_pool_keeps_what_was_made_in_it() {
    let mut story = torch();
    story.graph(|it| it.tensor(A).scale(A).release(A)).replay(1, &[A]).scale(A).copy(Some(A), None, 8);
    story.ask("check").exits(0).finds_nothing();

    // torch.compile makes its pool with an empty capture, and then puts the graph's inputs in it.
    let mut story = torch();
    story.tensor(A).edge(Edge::Start).edge(Edge::End).alloc(Y, Memory::Device).tensor(Y);
    story.graph(|it| it.scale(Y)).release(Y).copy(Some(Y), Some(A), MIB).replay(1, &[Y]);
    story.ask("check").exits(0).finds_nothing();
}

#[test]
fn a_graph_is_held_against_its_capture_s_tensors() {
    let freed = || {
        let mut story = torch();
        story.tensor(A).tensor(B).graph(|it| it.scale(A + 64)).replay(1, &[A + 64]).release(A);
        story
    };
    freed().ask("check").exits(0).finds_nothing();
    freed().replay(2, &[A + 64]).ask("check").is_sure_of(GONE, &[5]).says("64 bytes into the tensor");
    freed().tensor(A).replay(2, &[A + 64]).ask("check").is_sure_of(GONE, &[5]);
    // The node was given other arguments.
    freed().replay(2, &[B]).ask("check").exits(0).finds_nothing();
    freed().replay(2, &[A + 64]).lose(LossKind::Unrecorded, 1).ask("check").suspects(GONE, &[5]).exits(3);
    torch().tensor(A).replay(1, &[A]).ask("check").says("their tensors were not checked");
}

#[test]
fn a_launch_or_a_copy_that_is_given_a_freed_tensor() {
    let freed = || {
        let mut story = torch();
        story.at(3).tensor(A).at(5).release(A).at(8);
        story
    };
    freed().scale(A).ask("check").is_sure_of(GONE, &[1]).says("made at job.py:3 in main, and freed at job.py:5");
    freed().copy(None, Some(A), MIB).ask("check").is_sure_of(GONE, &[]).says("a copy to the host at job.py:8");
    freed().launch(&shape("triton", &[8]), Some(&words(&[A]))).ask("check").suspects(GONE, &[1]).exits(0);
    freed().gemm([A, 0, 0, 0]).tensor(A).scale(A).ask("check").exits(0).finds_nothing();
    freed().free(X).alloc(X, Memory::Device).scale(A).ask("check").exits(0).finds_nothing();

    let mut story = torch();
    story.lose(LossKind::Evicted, 0).tensor(A).release(A).scale(A);
    story.ask("check").suspects(GONE, &[1]).says("1 weak guess");
}

#[test]
fn queued_work_and_an_operator_s_own_scratch_use_freed_blocks_legally() {
    let mut story = torch();
    story.tensor(A).scale(A).release(A).inside("aten::sort", 1).tensor(B).release(B).scale(B);
    story.ask("check").exits(0).finds_nothing();
}

#[test]
fn a_tensor_is_no_cuda_call() {
    let mut story = torch();
    story.at(3).scale(X).wait().at(9).tensor(A).release(A).exit().ended(Some(1), None, 0);
    story.ask("why").suspects("job_failed", &[]).says("last CUDA call was cuStreamSynchronize").lacks("job.py:9");

    let mut story = torch();
    story.at(3).tensor(A).at(5).free(X).at(7).release(A).at(8).scale(X);
    story.ask("check").is_sure_of("freed_pointer", &[1]).says("freed from job.py:5");
}
