//! Single frames, of traces whose figures are known.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::job::Job;
use crate::support::{cudatrace_without_shim as cudatrace, json_lines, repo, succeed};
use crate::{assert_has, done};

const MS: u64 = 1_000_000;

pub fn recording(name: &str) -> PathBuf {
    repo().join("src/cli/tests/recordings").join(name)
}

fn top(trace: &Path, flags: &[&str]) -> String {
    succeed(cudatrace().arg("top").arg(trace).args(flags).env_remove("COLUMNS"))
}

fn frame(trace: &Path, flags: &[&str]) -> Value {
    json_lines(&top(trace, &[flags, &["--json"]].concat())).remove(0)
}

/// 300 steps of 100 ms. Each has a `gemm` of 8 ms in `aten::mm`, timed in every tenth step; a `fill` of 1 ms
/// there and one of 3 ms in `aten::zero_`, always timed; and a `rare` that is never timed.
fn sampled() -> NamedTempFile {
    let mut lines = vec![
        json!({"type": "process", "pid": 7, "start_unix_ns": 0}),
        json!({"type": "operator", "op": 1, "name": "aten::mm"}),
        json!({"type": "operator", "op": 2, "name": "aten::zero_"}),
    ];
    for step in 0..300 {
        let gemm_ms = Some(8).filter(|_| step % 10 == 0);
        let kernels =
            [("gemm", Some(1), gemm_ms), ("fill", Some(1), Some(1)), ("fill", Some(2), Some(3)), ("rare", None, None)];
        for (at, (symbol, op, gpu_ms)) in (0..).zip(kernels) {
            let time_ns = (step * 100 + at * 25) * MS;
            lines.push(
                json!({"type": "launch", "id": step * 4 + at + 1, "time_ns": time_ns, "symbol": symbol, "op": op,
                "grid": [1, 1, 1], "block": [1, 1, 1], "stream": 1, "args": [], "api": "cuLaunchKernel", "status": 0,
                "gpu_start_ns": gpu_ms.map(|_| time_ns), "gpu_end_ns": gpu_ms.map(|ms: u64| time_ns + ms * MS)}),
            );
        }
    }
    let file = NamedTempFile::new().unwrap();
    let text: String = lines
        .into_iter()
        .map(|mut line| {
            line["pid"] = 7.into();
            format!("{line}\n")
        })
        .collect();
    std::fs::write(&file, text).unwrap();
    file
}

fn busy(name: Option<&str>, launches: u64, timed: u64, gpu_ms: Option<u64>, is_estimate: bool) -> Value {
    json!({"name": name, "launches": launches, "timed": timed, "gpu_ns": gpu_ms.map(|ms| ms * MS), "is_estimate": is_estimate})
}

#[test]
fn a_kernel_that_is_only_sometimes_timed_is_estimated_from_its_mean() {
    let trace = sampled();
    let frame = frame(trace.path(), &[]);
    let kernels = [
        busy(Some("gemm"), 100, 10, Some(800), true),
        busy(Some("fill"), 200, 200, Some(400), false),
        busy(Some("rare"), 100, 0, None, false),
    ];
    let operators = [
        busy(Some("aten::mm"), 200, 110, Some(900), true),
        busy(Some("aten::zero_"), 100, 100, Some(300), false),
        busy(None, 100, 0, None, false),
    ];
    assert_eq!((&frame["kernels"], &frame["operators"]), (&json!(kernels), &json!(operators)));
    assert_eq!((&frame["ranked_by"], &frame["launches"]), (&json!("gpu_time"), &json!(1200)));
    assert_eq!(frame["step"], json!({"time_ns": 100 * MS, "launches": 4}));
    assert_eq!(frame["processes"][0]["launches_per_second"].as_f64().unwrap().round(), 40.0);
    assert_has(&top(trace.path(), &[]), &["(~ is an estimate)", " ~800 ms", "  400 ms", "from a log"]);
}

#[test]
fn the_window_and_the_flags_that_narrow_a_trace_choose_what_is_counted() {
    let trace = sampled();
    assert_eq!(frame(trace.path(), &["--window", "1m"])["kernels"][0]["launches"], 300);
    let narrowed = frame(trace.path(), &["--kernel", "fill", "--until", "1.99s"]);
    assert_eq!(narrowed["kernels"], json!([busy(Some("fill"), 40, 40, Some(80), false)]));
    assert_has(&narrowed["notes"].to_string(), &["only what --kernel 'fill' --until 1.99s keeps"]);
}

#[test]
fn real_jobs_get_the_figures_of_report_and_memory() {
    for name in ["llama-ops", "resnet-ops", "out-of-memory-ops"] {
        let trace = recording(name);
        let ask = |verb| json_lines(&done(cudatrace().args([verb, "--json"]).arg(&trace)).stdout).remove(0);
        let (frame, report, memory) = (frame(&trace, &["--window", "1h"]), ask("report"), ask("memory"));
        let process = &frame["processes"][0];
        assert_eq!(process["launches"].as_u64().unwrap(), report["launches"]);
        assert_eq!(process["step"]["launches"].as_u64().unwrap(), report["processes"][0]["step"]["launches"]);
        let peak = &memory["processes"][0]["devices"][0]["tensors"]["peak"]["bytes"];
        assert_eq!((&process["memory"]["of"], &process["memory"]["peak_bytes"]), (&json!("tensors"), peak));
    }
}

#[test]
fn real_failures_are_named_and_the_probes_of_healthy_libraries_are_not() {
    for (name, kind, words) in [
        ("ranks-faults", "fault", "rank 1: cudaErrorAssert from cuStreamSynchronize"),
        ("out-of-memory-ops", "error", "out of memory: 64 MiB was refused"),
        ("capture-sync-plain", "error", "cudaErrorStreamCaptureUnsupported"),
        ("grid-barrier-plain", "died", "the command was killed by SIGKILL"),
    ] {
        let frame = frame(&recording(name), &[]);
        assert_eq!(frame["processes"][0]["trouble"]["kind"], kind, "{name}");
        assert_has(frame["summary"].as_str().unwrap(), &[words]);
        assert_has(frame["why_command"].as_str().unwrap(), &["cudatrace why ", name]);
    }
    for name in ["healthy-nccl-and-loaders", "healthy-jax", "healthy-pytorch-libraries", "ranks-ddp"] {
        let frame = frame(&recording(name), &[]);
        assert_eq!(frame["why_command"], Value::Null, "{name}");
        assert!(!frame["notes"].to_string().contains("error"), "{}", frame["notes"]);
    }
}

#[test]
fn without_a_terminal_it_prints_one_frame_of_a_live_job_or_refuses_at_once() {
    let job = Job::new();
    for (flags, cause) in
        [(&[][..], "holds no recording"), (&["--window", "0"], "1ms or more"), (&["--by", "x"], "kernel, op")]
    {
        let refused = done(&mut job.top(flags));
        assert_eq!((refused.status.code(), &*refused.stdout), (Some(2), ""));
        assert_has(&refused.stderr, &[cause]);
    }
    let mut rank = job.rank(3, &[]);
    rank.obey(&["launch 12"]);
    let text = succeed(&mut job.top(&["--by", "op"]));
    assert_has(&text, &["1 running", "ago: light", "they need `record --ops`"]);
    assert!(!text.contains('\x1b'));
    let process = &job.json(&[])["processes"][0];
    assert_eq!(json!([process["rank"], process["state"], process["launches"]]), json!([3, "running", 12]));
}
