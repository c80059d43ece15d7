//! Traces from a real GPU, as `scripts/gpu-check run why` leaves them in `fixture.jsonl`.

use std::fs;
use std::path::PathBuf;

use crate::answer::{Answer, ask};
use crate::support::{json_lines, repo};

fn folder() -> PathBuf {
    repo().join("src/cli/tests/why/recorded")
}

fn about(verb: &str, name: &str) -> Answer {
    ask(verb, &folder().join(format!("{name}.jsonl")))
}

#[test]
fn why_names_the_launch_that_each_program_meant_to_go_wrong() {
    let files = fs::read_dir(folder()).unwrap();
    let paths: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let expected = &json_lines(&fs::read_to_string(&path).unwrap())[0];
        let answer = ask("why", &path);
        let context = format!("{}:\n{}", path.display(), answer.text);
        let Some(culprit) = expected["culprit"].as_u64() else {
            answer.exits(0).says("no CUDA failure or hang");
            ask("check", &path).exits(0);
            continue;
        };
        assert!(answer.exits(1).launches().contains(&culprit), "{context}");
        assert_eq!(answer.findings()[0]["certain"], expected["sure"], "{context}");
        assert!(expected["sure"] == false || answer.launches() == [culprit], "{context}");
    }
}

#[test]
fn freed_memory_puts_the_right_launch_first() {
    let words = "512 bytes into a 4 MiB allocation that was freed after launch #31";
    assert_eq!(about("why", "use-after-free-plain").says(words).launches()[0], 38);
    about("check", "use-after-free-plain").is_sure_of("freed_pointer", &[38]).says(words);
    assert_eq!(about("why", "graph-after-free-plain").says("node 3 of graph 1, replay 3").launches()[0], 21);
}

#[test]
fn marks_leave_one_candidate_a_stream() {
    about("why", "four-streams-marks").suspects("device_fault", &[38, 44, 43, 41]);
}

#[test]
fn a_pytorch_assert_comes_with_its_python_line() {
    let line = "launched from torch_index.py:12 in forward";
    about("why", "pytorch-index-marks").says("cudaErrorAssert").says(line);
    about("why", "pytorch-index-dump").says("failed assert").says("do not trust").says(line);
}

#[test]
fn a_dump_gives_the_kernel_s_line_and_a_graph_s_node() {
    about("why", "bad-pointer-dump").says("62 launches earlier").says("at faults.cuh:14");
    about("why", "in-graph-all").says("node 8 of graph 1, replay 1");
    about("why", "repeated-in-graph-all").says("all are node 2 of graph 1").says("at faults.cu:17");
}
