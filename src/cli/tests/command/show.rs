//! What `show` picks, and in which order.

use std::fs;

use serde_json::{Value, json};
use tempfile::{NamedTempFile, tempdir};

use crate::support::{cudatrace_without_shim as cudatrace, json_lines, succeed};
use crate::{assert_has, done, wrapped};

fn launch(id: u64, name: &str) -> Value {
    json!({"type": "launch", "id": id, "symbol": name, "grid": [1, 1, 1], "block": [1, 1, 1],
           "stream": 1, "args": [], "api": "cuLaunchKernel"})
}

fn with(mut line: Value, more: Value) -> Value {
    line.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    line
}

fn replay(id: u64, replay: u64) -> [Value; 3] {
    let node =
        |node: u64, name| with(launch(id + node, name), json!({"graph": {"id": 1, "node": node, "replay": replay}}));
    let heading = json!({"type": "graph_launch", "id": id, "graph": 1, "replay": replay, "kernels": 2,
                         "api": "cuGraphLaunch", "status": 0});
    [heading, node(1, "gemm"), node(2, "relu")]
}

/// One process, with an event each microsecond.
pub fn job() -> NamedTempFile {
    let mut lines = vec![
        json!({"type": "process", "host": "node7", "start_unix_ns": 1000}),
        json!({"type": "stack", "stack": 1, "python": [{"file": "train.py", "line": 3}]}),
        json!({"type": "alloc", "address": "0x1000", "bytes": 64, "api": "cuMemAlloc", "status": 0}),
        with(launch(1, "fill"), json!({"stack": 1})),
    ];
    lines.extend([replay(2, 1), replay(5, 2)].concat());
    lines.extend([
        json!({"type": "error", "symbol": "conv", "api": "cuModuleGetFunction", "status": 209}),
        json!({"type": "loss", "count": 4, "reason": "the disk was full"}),
        with(launch(8, "blur"), json!({"status": 1, "stack": 1})),
        json!({"type": "sync", "api": "cuCtxSynchronize", "status": 0}),
        launch(9, "fill"),
    ]);
    let stamped = lines.into_iter().zip(0..).map(|(line, at)| with(line, json!({"pid": 7, "time_ns": at * 1000})));
    log(stamped)
}

fn log(lines: impl IntoIterator<Item = Value>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, String::from_iter(lines.into_iter().map(|line| format!("{line}\n")))).unwrap();
    file
}

fn show(trace: &NamedTempFile, flags: &str) -> String {
    succeed(cudatrace().arg("show").arg(trace.path()).args(flags.split_whitespace()))
}

/// Each line's id, or the first word of a line that has none.
fn outline(text: &str) -> String {
    let lines = text.lines().filter(|line| !line.starts_with(' '));
    let words = lines.map(|line| line.split(' ').nth(if line.starts_with('#') { 0 } else { 2 }).unwrap());
    Vec::from_iter(words).join(" ")
}

#[test]
fn text_holds_what_the_flags_ask_for_and_nothing_unrelated() {
    let job = job();
    for (flags, expected) in [
        ("", "#1 #2 #3 #4 #5 cuModuleGetFunction loss #8 #9"),
        ("--all", "cuMemAlloc #1 #2 #3 #4 #5 #6 #7 cuModuleGetFunction loss #8 cuCtxSynchronize #9"),
        ("--since 7us", "#5 #6 #7 cuModuleGetFunction loss #8 #9"),
        ("--kernel relu", "#2 #4 #5 #7"),
        ("--kernel fill|conv", "#1 cuModuleGetFunction #9"),
        ("--id 6,#9", "#5 #6 #9"),
        ("--id 5", "#5 #6 #7"),
        ("--failed", "cuModuleGetFunction #8"),
        ("--last 1", "#9"),
        ("--last 3", "#5 #7 cuModuleGetFunction loss #8 #9"),
        ("--last 1 --kernel gemm", "#5 #6"),
        ("--last 99 --id 1", "#1"),
        ("--last 0", ""),
    ] {
        assert_eq!(outline(&show(&job, flags)), expected, "{flags}");
    }
}

#[test]
fn a_loss_and_an_empty_result_are_told_on_stderr() {
    let ended = done(cudatrace().args(["show", "--kernel", "absent"]).arg(job().path()));
    assert_eq!((ended.status.code(), &*ended.stdout), (Some(0), ""));
    assert_has(&ended.stderr, &["no launch that matches", "loss of 4: the disk was full"]);
}

#[test]
fn json_reads_back_as_the_same_trace() {
    let job = job();
    let printed = show(&job, "--json");
    let copy = log(json_lines(&printed));
    assert_eq!(show(&copy, "--json"), printed);
    assert_eq!(show(&copy, "--all"), show(&job, "--all"));
    assert_eq!(printed.lines().count(), 15);
}

#[test]
fn narrowed_json_keeps_the_process_its_losses_and_the_stack_that_it_uses() {
    let lines = json_lines(&show(&job(), "--json --id 8"));
    let kinds: Vec<_> = lines.iter().map(|line| &line["type"]).collect();
    assert_eq!(kinds, ["process", "loss", "stack", "launch"]);
}

#[test]
fn names_can_be_whole() {
    let trace = log([launch(1, "_ZN2at6native4fillEv")]);
    assert!(!show(&trace, "").contains("at::native::fill()"));
    assert_has(&show(&trace, "--names full"), &["at::native::fill()"]);
}

#[test]
fn more_processes_than_descriptors_are_merged_by_the_wall_clock() {
    use cudatrace_trace::event::{Kernel, Launch, Process, Shape};
    use cudatrace_trace::write::Writer;

    const PROCESSES: u32 = 1500;
    let folder = tempdir().unwrap();
    let shape = Shape {
        kernel: Kernel::new(0, Default::default()).into(),
        grid: [1; 3],
        block: [1; 3],
        shared_bytes: 0,
        cluster: None,
        cooperative: false,
    };
    // The later that a process starts, the earlier it launches, in each of three rounds.
    for pid in 1..=PROCESSES {
        let process = Process { key: pid.to_string(), pid, start_unix_ns: pid.into(), ..Process::default() };
        let file = fs::File::create(folder.path().join(format!("{pid}.ctrace"))).unwrap();
        let mut writer = Writer::new(file, &process).unwrap();
        for id in 1..=3 {
            let time_ns = id * 1_000_000 - 2 * u64::from(pid);
            writer.launch(&Launch { time_ns, ..Launch::new(id, "cuLaunchKernel", &shape) }).unwrap();
        }
        writer.finish().unwrap();
    }
    let order = |flags: &[&str]| {
        let limited = ["sh", "-c", "ulimit -Sn 1024 && exec \"$@\"", "sh"];
        let mut show = cudatrace();
        show.args(["show", "--json"]).args(flags).arg(folder.path());
        let lines = json_lines(&succeed(&mut wrapped(&limited, &show)));
        let launches = lines.iter().filter(|line| line["type"] == "launch");
        Vec::from_iter(launches.map(|line| format!("{} of {}", line["id"], line["pid"])))
    };
    let round = |id| (1..=PROCESSES).rev().map(move |pid| format!("{id} of {pid}"));
    let expected = Vec::from_iter((1..=3).flat_map(round));
    assert!(order(&[]) == expected);
    assert!(order(&["--last", "1600"]) == expected[expected.len() - 1600..]);
}
