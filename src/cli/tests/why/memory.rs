//! `memory`, and what `why` says of a tensor that was refused.

use cudatrace_trace::event::*;
use serde_json::{Value, json};

use crate::answer::{Answer, ask};
use crate::cases::{line, recording};
use crate::story::*;
use crate::torch::*;

const SOURCE: &str = "out_of_memory.py";
const REFUSED: &str = "out_of_memory";

/// `what` is `tensors` or `allocations`.
fn usage<'a>(answer: &'a Answer, what: &str) -> &'a Value {
    &answer.json["processes"][0]["devices"][0][what]
}

/// The `field` of each entry, by its line in the story.
fn by_line(entries: &Value, field: &str) -> Vec<(u32, u64)> {
    let line = |it: &Value| it["call_site"].as_str()?.split([':', ' ']).nth(1)?.parse().ok();
    entries.as_array().unwrap().iter().map(|it| (line(it).unwrap(), it[field].as_u64().unwrap())).collect()
}

/// Each step makes three passes through a layer at line 5, and ends with a launch at line 9.
fn train(story: &mut Story, steps: u64, mut each: impl FnMut(&mut Story, u64)) {
    for step in 0..steps {
        story.at(4).scale(X).at(5).scale(X).scale(X).scale(X);
        each(story, step);
        story.at(9).scale(X);
    }
}

#[test]
fn the_peak_is_pytorch_s_own() {
    // What torch.cuda.max_memory_allocated() gave in those runs.
    for (name, peak) in [("resnet-ops", 3_067_036_160_u64), ("llama-ops", 2_459_469_824)] {
        let answer = ask("memory", &recording(name));
        assert_eq!(answer.exits(0).json["peak_bytes"], peak);
        // Three steps warm up, and three are measured.
        answer.says("no growth in 6 steps");
        let holders = usage(&answer, "tensors")["peak"]["holders"].as_array().unwrap();
        assert_eq!(holders.iter().map(|it| it["bytes"].as_u64().unwrap()).sum::<u64>(), peak);
    }
}

#[test]
fn a_list_that_keeps_each_step_s_graph() {
    // Each of four blocks keeps two 64 MiB activations, and three their 16 MiB result. The loss keeps 32 MiB and itself.
    let kept = (4 * 2 * 64 + 3 * 16 + 32) * MIB + 512;
    let answer = ask("memory", &recording("out-of-memory-ops"));
    let growth = &usage(&answer, "tensors")["growth"][0];
    assert!(growth["call_site"].as_str().unwrap().starts_with(&line(SOURCE, "cause")), "{}", answer.text);
    assert_eq!(growth["bytes_per_step"], kept);
    // PyTorch's error said 7.78 GiB allocated, and 124.76 MiB more reserved.
    answer.says("7.8 GiB allocated of 7.9 GiB reserved");

    let answer = ask("why", &recording("out-of-memory-ops"));
    answer.is_sure_of(REFUSED, &[]).says("set_per_process_memory_fraction").lacks("expandable_segments");
    let first = answer.text.lines().next().unwrap();
    assert!(first.contains("64 MiB could not") && first.contains(&line(SOURCE, "cause")), "{first}");

    let fixed = ask("memory", &recording("out-of-memory-fixed-ops"));
    assert_eq!(usage(fixed.says("no growth in 40 steps"), "tensors")["growth"], json!([]));
}

#[test]
fn without_ops_it_counts_the_pool_and_says_so() {
    let answer = ask("memory", &recording("out-of-memory-plain"));
    answer.exits(0).says("of allocations").says("memory grows by").says("record with --ops").says("--stacks");
    assert!(usage(&answer, "tensors").is_null());
}

#[test]
fn the_peak_and_the_end_have_their_own_holders() {
    let mut story = torch();
    story.at(1).tensor(A).at(2).tensor_of(B, 2 * MIB).scale(A).release(B).at(3).tensor(B).scale(A);
    let answer = story.release(A).release(B).exit().ask("memory");
    let tensors = usage(answer.says("the peak is 3 MiB of tensors, 67% from job.py:2").says("not judged"), "tensors");
    assert_eq!(by_line(&tensors["peak"]["holders"], "bytes"), [(2, 2 * MIB), (1, MIB)]);
    assert_eq!(by_line(&tensors["end"]["holders"], "bytes"), [(1, MIB), (3, MIB)]);
}

#[test]
fn growth_is_by_the_step_and_not_by_the_layer() {
    let mut story = torch();
    train(&mut story, 10, |story, step| {
        for layer in 0..3 {
            story.at(6).alloc_of(Y + (3 * step + layer) * 16 * MIB, 2 * MIB, Memory::Device);
        }
        story
            .at(7)
            .alloc_of(WILD, 9 * MIB, Memory::Device)
            .free(WILD)
            .alloc(WILD + 64 * MIB + step * 8 * MIB, Memory::Pinned);
    });
    let answer = story.ask("memory");
    assert_eq!(by_line(&usage(answer.says("10 steps"), "allocations")["growth"], "bytes_per_step"), [(6, 6 * MIB)]);
}

#[test]
fn warming_up_and_batches_of_varying_size_are_no_growth() {
    let mut story = torch();
    train(&mut story, 12, |story, step| {
        if step < 2 {
            story.at(6).tensor(Y + step * MIB);
        }
        story.release(A).at(7).tensor_of(A, [3, 1, 2, 1, 3, 2, 1, 4, 2, 3, 1, 5][step as usize] * MIB);
    });
    story.ask("memory").says("no growth in 12 steps");
}

#[test]
fn without_stacks_the_operator_holds_it_and_each_gpu_has_its_own() {
    let mut story = torch();
    story.inside("aten::evil\x1b[2J", 1).tensor(A).tensor(B).device = 1;
    let answer = story.inside("aten::ones", 0).tensor_of(Y, 3 * MIB).ask("memory");
    answer.says("on GPU 1 is 3 MiB of tensors, 100% from aten::ones").says("2 x float[262144]").lacks("\x1b");
    assert_eq!(usage(&answer, "tensors")["peak"]["bytes"], 2 * MIB);
}

#[test]
fn it_says_what_keep_dropped() {
    let answer = ask_edited("memory", "out-of-memory-ops", |lines| {
        let is_late = |it: &Value| it["next_id"].as_u64().or(it["id"].as_u64()).is_none_or(|id| id == 0 || id > 900);
        lines.retain(is_late);
        let (process, pid) = (&lines[0]["process"], &lines[0]["pid"]);
        let loss = json!({"type": "loss", "kind": "evicted", "count": 900, "process": process, "pid": pid});
        lines.insert(1, loss);
    });
    answer.says("the peak is 7.8 GiB").says("tensors that the trace lacks").says("--keep dropped the start");
}

#[test]
fn a_trace_with_no_allocation_cannot_tell() {
    let mut story = Story::bare(tempfile::tempdir().unwrap().into(), |_, _| {});
    story.scale(X).ask("memory").exits(3).says("cannot tell");
}

#[test]
fn a_refusal_that_the_program_survived_is_no_failure() {
    let refused = || {
        let mut story = torch();
        story.at(3).tensor(A).scale(A).at(5).tensor_of(0, 1 << 30);
        story
    };
    let answer = refused().release(A).exit().ended(Some(1), None, 0).ask("why");
    answer.is_sure_of(REFUSED, &[]).says("tensors held 1 MiB, 1 MiB of it from job.py:3").says("called from job.py:5");
    refused().scale(A).exit().ended(Some(1), None, 0).ask("why").is_sure_of(REFUSED, &[]);
    refused().exit().ended(Some(0), None, 0).ask("why").exits(0).says("went on after");
    refused().tensor(B).scale(B).wait().exit().ended(Some(1), None, 0).ask("why").suspects("job_failed", &[]);
}

#[test]
fn cuda_s_refusal_and_the_allocator_s_are_one_finding() {
    let mut story = torch();
    story.at(3).tensor(A).scale(A).returning(2).alloc(0, Memory::Device).returning(2).alloc(0, Memory::Device);
    let answer = story.tensor_of(0, 4 * MIB).exit().ended(Some(1), None, 0).ask("why");
    answer.is_sure_of(REFUSED, &[]).says("nvidia-smi").lacks("set_per_process");
    assert_eq!((answer.findings().len(), &answer.findings()[0]["api"]), (1, &json!("cuMemAlloc")));

    // A library's own allocation fails, and the tensors are what filled the GPU.
    let mut story = torch();
    story.at(3).tensor(A).scale(A).returning(2).alloc(0, Memory::Device).tensor(B).exit();
    story.ask("why").is_sure_of(REFUSED, &[]).says("1 MiB in 1 tensor from job.py:3");
}

#[test]
fn a_refusal_is_about_the_loop_that_was_running() {
    let mut story = torch();
    train(&mut story, 100, |_, _| {});
    for batch in 0..8 {
        story.at(20).scale(X).at(21).tensor(Y + batch * MIB).scale(X);
    }
    story.tensor_of(0, MIB).exit().ask("why").is_sure_of(REFUSED, &[]).says("grew by 1 MiB a step, from job.py:21");
}

#[test]
fn the_layers_of_a_first_forward_pass_are_not_called_a_leak() {
    let mut story = torch();
    let frame = PythonFrame { file: "/srv/net.py".into(), line: 7, function: "forward".into(), class: None };
    story.stack = Some(Stack { id: 1, python: vec![frame], ..Stack::default() }.into());
    for layer in 0..8 {
        story.tensor(Y + layer * MIB).scale(X);
    }
    let answer = story.tensor_of(0, MIB).exit().ask("why");
    answer.says("tensors held 8 MiB, 8 MiB of it from net.py:7").says("8 steps or layers").lacks("grew");
}
