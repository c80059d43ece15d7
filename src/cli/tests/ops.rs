//! `--ops` on two real CPU builds of PyTorch, against `torch.profiler` and what the program says of itself.

mod support;

use std::fs;

use serde_json::{Value, json};
use support::{Build, Format, Run, Traced, cudatrace, json_lines, kit, test_program};

const PYTORCHES: [&str; 2] = ["2.4", "2.13"];
const SCRIPT: &str = "ops/operators.py";

fn pytorch(version: &str, scenario: &str) -> Traced {
    let root = kit("pytorch").join(version);
    let launcher = Build::on_driver("stacks/launcher.c").args(["-shared", "-fPIC"]).output("launcher.so");
    let allocator = Build::tool("c++")
        .args(["-std=c++20", "-shared", "-fPIC", "-isystem"])
        .arg(root.join("include"))
        .source("ops/allocator.cpp")
        .args([launcher, root.join("lib/libc10.so")])
        .output("allocator.so");
    Traced::new(root.join("bin/python")).arg(test_program(SCRIPT)).arg(allocator).arg(scenario)
}

/// The program says the same as it does untraced, and the trace admits to no loss.
fn with_ops(traced: Traced) -> Run {
    let traced = traced.env("CUDATRACE_OPS", "1").format(Format::Recording);
    let run = traced.run().success();
    assert_eq!(run.stdout, traced.untraced().stdout);
    assert_eq!(run.of_type("loss"), Vec::<&Value>::new());
    run
}

fn defined<'a>(run: &'a Run, kind: &str, key: &str, number: &Value) -> Option<&'a Value> {
    run.records.iter().find(|record| record["type"] == kind && record[key] == *number)
}

/// Outermost first.
fn operators<'a>(run: &'a Run, event: &Value) -> Vec<&'a Value> {
    let find = |number| defined(run, "operator", "op", number);
    let mut found = Vec::from_iter(std::iter::successors(find(&event["op"]), |inner| find(&inner["parent"])));
    found.reverse();
    found
}

fn inside<'a>(run: &'a Run, operator: &str) -> Vec<&'a Value> {
    let is_inside = |launch: &&Value| launch["ops"].as_array().is_some_and(|ops| ops.contains(&json!(operator)));
    let launches = Vec::from_iter(run.launches().into_iter().filter(is_inside));
    assert!(!launches.is_empty(), "no launch is inside {operator}");
    launches
}

fn tensors(run: &Run) -> Vec<&Value> {
    run.of_type("alloc").into_iter().filter(|alloc| alloc["memory"] == "tensor").collect()
}

fn marked_line(mark: &str) -> usize {
    let source = fs::read_to_string(test_program(SCRIPT)).unwrap();
    source.lines().position(|line| line.ends_with(&format!("# {mark}"))).unwrap() + 1
}

#[test]
fn operators_and_their_inputs_are_those_of_the_profiler() {
    for (version, format) in PYTORCHES.into_iter().zip(Format::STRUCTURED) {
        let run = pytorch(version, "profiled").env("CUDATRACE_OPS", "1").format(format).run().success();
        let profiled = Vec::from_iter(json_lines(&run.stdout).into_iter().filter(|line| line["ops"].is_array()));
        assert!(profiled.len() > 80, "{version}: {}", run.stdout);
        let (launches, tensors) = (run.launches(), tensors(&run));
        assert_eq!([launches.len(), tensors.len()], [profiled.len() + 1; 2], "{version}");
        for ((launch, tensor), said) in launches.iter().zip(tensors).skip(1).zip(&profiled) {
            let described = operators(&run, launch).into_iter().map(|operator| {
                let inputs = operator["inputs"].as_array().into_iter().flatten();
                json!({"name": operator["name"], "shapes": Vec::from_iter(inputs.map(|input| &input["shape"]))})
            });
            assert_eq!(Value::from_iter(described), said["ops"], "{version}");
            assert_eq!((&tensor["address"], &tensor["bytes"]), (&said["address"], &said["bytes"]));
            assert_eq!(tensor["ops"], launch["ops"]);
        }
    }
}

#[test]
fn a_snapshot_names_the_operator_of_its_launch() {
    let taking = pytorch(PYTORCHES[1], "train").env("CUDATRACE_OPS", "1").env("CUDATRACE_SNAPSHOT", "9");
    let run = taking.format(Format::Recording).run().success();
    let mut files = fs::read_dir(&run.trace).unwrap().map(|entry| entry.unwrap().path());
    let file = files.find(|path| path.extension().is_some_and(|it| it == "cusnap"));
    let listing = cudatrace().args(["inspect", "--json"]).arg(file.unwrap()).output().unwrap();
    let listing: Value = serde_json::from_slice(&listing.stdout).unwrap();
    let innermost = operators(&run, run.launches()[8]).pop().unwrap();
    assert!(listing["operator"].as_str().unwrap().starts_with(innermost["name"].as_str().unwrap()), "{listing}");
}

#[test]
fn a_backward_launch_has_the_line_of_its_forward_operator() {
    for version in PYTORCHES {
        for scenario in ["train", "on_another_thread", "checkpointed"] {
            let run = with_ops(pytorch(version, scenario).env("CUDATRACE_STACKS", "1"));
            let nodes = [
                ("MmBackward0", "aten::mm"),
                ("SigmoidBackward0", "aten::sigmoid"),
                ("CumsumBackward0", "aten::cumsum"),
            ];
            for (node, forward) in nodes {
                for launch in inside(&run, node) {
                    let frame = &defined(&run, "stack", "stack", &launch["stack"]).unwrap()["forward"][0];
                    assert_eq!(frame["line"], marked_line(node), "{version} {scenario} {launch}");
                    assert_eq!(frame["class"], "Block");
                    let operators = operators(&run, launch);
                    assert_eq!(operators.iter().find(|it| it["name"] == node).unwrap()["forward"], forward);
                }
            }
        }
    }
}

#[test]
fn tensors_have_their_types_and_the_allocator_s_totals() {
    for version in PYTORCHES {
        let run = pytorch(version, "tensors").env("CUDATRACE_OPS", "1").format(Format::Recording).run().success();
        let (mut said, tensors) = (json_lines(&run.stdout), tensors(&run));
        let peak = said.pop().unwrap()["peak"].as_u64();
        assert_eq!(tensors.iter().filter_map(|it| it["allocated_bytes"].as_u64()).max(), peak);
        for (tensor, said) in tensors.iter().zip(&said) {
            let in_python = said["dtype"].as_str().unwrap().replace("float16", "half").replace("float32", "float");
            assert_eq!(tensor["dtype"], in_python.replace("bhalf", "bfloat16").replace("torch.", ""), "{version}");
            assert_eq!((&tensor["address"], &tensor["shape"]), (&said["address"], &said["shape"]));
        }
        let negated = inside(&run, "aten::neg");
        assert_eq!(operators(&run, negated[0])[0]["inputs"], json!([{"dtype": "float", "shape": said[3]["shape"]}]));
        let refused = Vec::from_iter(tensors.iter().filter(|it| it["address"] == "0x0"));
        assert_eq!(Vec::from_iter(refused.iter().map(|it| &it["bytes"])), [&json!(4_u64 << 30)]);
        // The exception has gone through the hook, and closed its operator.
        assert_eq!(negated[1]["ops"][0], "aten::neg");
        assert!(run.of_type("free").iter().any(|free| free["address"] == said[0]["address"]));
    }
}

#[test]
fn odd_tensors_and_forked_workers_change_nothing() {
    for version in PYTORCHES {
        for scenario in ["odd_tensors", "workers"] {
            let run = with_ops(pytorch(version, scenario).env("CUDATRACE_STACKS", "1"));
            let last = inside(&run, "aten::tan")[0];
            assert_eq!(last["ops"][0], "aten::tan", "{version} {scenario}");
        }
    }
}

#[test]
fn without_the_flag_nothing_of_pytorch_s_is_recorded() {
    let traced = pytorch(PYTORCHES[1], "train");
    let run = traced.run().success();
    assert_eq!(run.stdout, traced.untraced().stdout);
    assert!(!run.launches().is_empty() && tensors(&run).is_empty() && run.of_type("operator").is_empty());
}

#[test]
fn an_unknown_pytorch_gives_what_it_can_and_the_trace_says_so() {
    let run = |flags: &[&str]| {
        let build = Build::on_driver("ops/other_torch.c").args(["-shared", "-fPIC", "-Wl,-soname,libtorch_cpu.so"]);
        let library = build.args(flags).output("libtorch_cpu.so");
        let python = Traced::new("python3").args(["-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1]).run()"]);
        let run = python.arg(library).env("CUDATRACE_OPS", "1").run().success();
        let reason = run.of_type("loss")[0]["reason"].as_str().unwrap().to_owned();
        assert!(run.stderr.contains(&reason), "{}", run.stderr);
        (Value::from_iter(run.launches().iter().map(|launch| launch["ops"].clone())), reason)
    };
    let (ops, reason) = run(&[]);
    assert_eq!(ops, json!([null]));
    assert!(reason.contains("lacks operators;"), "{reason}");
    let (ops, reason) = run(&["-DHAS_CALLBACKS"]);
    assert_eq!(ops, json!([["aten::<moved>\n"], null]));
    assert!(reason.contains("lacks the inputs of operators;") && reason.contains("; tensors"), "{reason}");
}
