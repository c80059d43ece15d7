//! `--marks` and `--timing=events`, the modes that put work of their own on streams.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::case::{Case, Outcome, PER_THREAD, column, done, launches_in, program};
use crate::streamed::{preloaded, wait_until};
use crate::support::{Format, cudatrace, json_lines};

const MODES: [(&str, &str); 4] = [
    ("CUDATRACE_MARKS", "1"),
    ("CUDATRACE_MARKS", "3"),
    ("CUDATRACE_TIMING", "events"),
    ("CUDATRACE_TIMING", "sampled"),
];

/// The launches, with the times that a live log gives on lines of their own folded in.
fn shown(run: &Outcome) -> Vec<Value> {
    launches_in(&run.cudatrace(&["show", "--json", run.trace.to_str().unwrap()]).stdout)
}

/// The launches that `why` is certain of.
fn blamed(trace: &Path) -> Vec<Value> {
    let answer = done(cudatrace().args(["why", "--json"]).arg(trace));
    assert_eq!(answer.status.code(), Some(1), "{answer:?}");
    let answer: Value = serde_json::from_str(&answer.stdout).unwrap();
    let findings = answer["findings"].as_array().unwrap().iter();
    findings.map(|finding| finding["launches"].clone()).collect()
}

#[test]
fn the_modes_change_no_result_and_enter_no_capture() {
    for (variable, value) in MODES {
        for name in
            ["graph_capture", "graph_odd_captures", "entry_points", "streams", "odd_launches", "memory", "forks"]
        {
            for flags in [&[][..], &[PER_THREAD]] {
                let run = Case::of(program(name, flags)).env(variable, value).with_extra_calls().sharing_stderr().run();
                assert_eq!(run.launches().iter().filter(|launch| launch["status"] == 0).count(), run.ran().len());
            }
        }
        for how in ["context", "reset"] {
            Case::new("reload").args([how, "4"]).env(variable, value).with_extra_calls().exact();
        }
    }
}

#[test]
fn events_time_every_launch() {
    const BLOCK_NS: u64 = 2_000_000;
    let case = Case::new("saxpy").arg("30").env("CUDATRACE_TIMING", "events").with_extra_calls();
    for run in case.env("STAND_IN_BLOCK_NS", BLOCK_NS.to_string()).exact() {
        let mut previous_end = 0;
        for launch in shown(&run) {
            let number = |value: &Value| value.as_u64().unwrap_or_else(|| panic!("{launch}"));
            let [start, end, blocks] = [&launch["gpu_start_ns"], &launch["gpu_end_ns"], &launch["grid"][0]].map(number);
            // An event pair can only read long, by however long the host took between the two.
            let host_slack = number(&launch["host_ns"]) + 1_000_000_000;
            assert!((blocks * BLOCK_NS - 2000..blocks * BLOCK_NS + host_slack).contains(&(end - start)), "{launch}");
            assert!(start + 2000 >= previous_end, "{launch}");
            previous_end = end;
        }
        assert!(previous_end >= 60 * BLOCK_NS);
    }
}

#[test]
fn events_are_reused_and_a_fault_does_not_hide_behind_them() {
    let case = Case::new("saxpy").env("CUDATRACE_TIMING", "events").with_extra_calls();
    let long = case.clone().arg("10000").run();
    assert!(long.calls("cuEventCreate") < 10_000, "{} events", long.calls("cuEventCreate"));
    assert!(shown(&long).iter().all(|launch| launch["gpu_end_ns"].is_u64()));

    let faulted = case.arg("4").env("STAND_IN_FAULT_AT", "4").sharing_stderr().run();
    assert!(faulted.stdout.contains("cuCtxSynchronize: 700"));
    assert_eq!(shown(&faulted)[3].get("gpu_end_ns"), None);
}

#[test]
fn marks_show_how_far_the_gpu_came_and_leave_no_file_behind() {
    let case = Case::new("saxpy").arg("100").env("CUDATRACE_MARKS", "1").with_extra_calls();
    for (fault_at, finished) in [("0", 100), ("38", 37)] {
        for run in case.clone().env("STAND_IN_FAULT_AT", fault_at).exact() {
            let marks = run.of_type("marks").pop().unwrap_or_else(|| panic!("no marks in {:?}", run.trace));
            assert_eq!(marks["streams"], json!([{"stream": 1, "finished_id": finished, "marked_id": 100}]));
            let page = run.of_type("process")[0]["marks_file"].as_str().unwrap();
            assert!(!Path::new(page).exists(), "{page}");
        }
    }
    let faulted = case.env("STAND_IN_FAULT_AT", "38").format(Format::Recording).run();
    assert_eq!(blamed(&faulted.trace), [json!([38])]);
}

#[test]
fn marks_name_the_stuck_kernel_of_a_live_job_and_of_a_killed_one() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, log) = (folder.path().join("trace"), folder.path().join("log"));
    let mut command = preloaded(program("saxpy", &[]), &trace);
    command.arg("20").env("CUDATRACE_MARKS", "1").env("STAND_IN_HANG_AT", "7").env("STAND_IN_LOG", &log);
    let job = crate::streamed::Job::start(command.stdout(Stdio::null()));
    wait_until("the job blocks", || fs::read_to_string(&log).is_ok_and(|log| log.contains("blocked")));
    let live = done(cudatrace().args(["why", "--json"]).arg(&trace));
    let live: Value = serde_json::from_str(&live.stdout).unwrap();
    assert_eq!(live["findings"][0]["launches"], json!([7]), "{live}");

    drop(job);
    let lines = json_lines(&done(cudatrace().args(["show", "--json"]).arg(&trace)).stdout);
    let waits: Vec<_> = lines.iter().filter(|line| line["type"] == "sync").collect();
    assert_eq!(column(&waits, "status"), json!([null]));
    for _ in 0..2 {
        let answer: Value =
            serde_json::from_str(&done(cudatrace().args(["why", "--json"]).arg(&trace)).stdout).unwrap();
        assert_eq!(answer["findings"][0]["launches"], json!([7]), "{answer}");
        assert!(!Path::new(lines[0]["marks_file"].as_str().unwrap()).exists());
    }
}
