//! The table, in text, JSON and CSV.

use std::collections::HashSet;
use std::sync::Arc;

use cudatrace_trace::event::{PythonFrame, Stack};
use serde_json::json;

use crate::job::{CALL_NS, SAXPY};
use crate::support::{Build, Format, Traced, cudatrace_without_shim};
use crate::{AWKWARD, Recording, assert_has, column};

fn two_kernels() -> Recording {
    Recording::of(|job| {
        job.launch("tiny", 1_000);
        job.range("forward", |job| {
            for us in [9, 2, 4, 5, 4, 7, 4, 5] {
                job.grid = if us == 4 { 8 } else { 4 };
                job.launch(SAXPY, us * 1_000);
            }
        });
        job.stream = 2;
        job.launch("tiny", 9_000);
        job.status = Some(1);
        job.launch("tiny", 0);
        (job.status, job.capturing) = (Some(0), true);
        job.launch("only_captured", 0);
    })
}

#[test]
fn kernels_have_their_statistics() {
    let report = two_kernels().json(&[]);
    assert_eq!(column(&report["kernels"], "count"), json!([8, 3]));
    assert_eq!(column(&report["kernels"], "failed"), json!([0, 1]));
    assert_eq!((&report["launches"], &report["captures"]), (&json!(11), &json!(1)));
    let mut saxpy = report["kernels"][0].clone();
    let stddev = saxpy["stddev_ns"].take().as_f64().unwrap();
    assert!((stddev - 2138.09).abs() < 0.01, "{stddev}");
    let expected = json!({
        "name": "saxpy(int, float, float*, float*)", "symbol": SAXPY, "count": 8, "failed": 0, "timed": 8,
        "total_ns": 40_000, "mean_ns": 5000.0, "median_ns": 4500.0, "median_exact": true, "min_ns": 2000,
        "max_ns": 9000, "stddev_ns": null, "share": 0.8, "host_ns": 8 * CALL_NS, "shapes": 2,
        "shape": {"grid": [4, 1, 1], "block": [256, 1, 1], "shared_bytes": 0},
    });
    assert_eq!(saxpy, expected);
}

#[test]
fn csv_has_the_columns_of_nsys() {
    let expected = "\
Time (%),Total Time (ns),Instances,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),Name
80.0,40000,8,5000.0,4500.0,2000,9000,2138.1,\"saxpy(int, float, float*, float*)\"
20.0,10000,2,5000.0,5000.0,1000,9000,5656.9,tiny
";
    assert_eq!(two_kernels().report(&["--csv"]), expected);
}

#[test]
fn other_keys_group_the_same_launches() {
    let recording = two_kernels();
    let groups = |key| {
        let report = recording.json(&["--by", key]);
        assert_eq!(column(&report["kernels"], "count"), json!([8, 3]));
        let field = |name| column(&report["groups"], name);
        json!([field("name"), field("count"), field("total_ns")])
    };
    let saxpy = "saxpy(int, float, float*, float*)";
    assert_eq!(groups("shape"), json!([[saxpy, saxpy, "tiny"], [5, 3, 3], [28_000, 12_000, 10_000]]));
    assert_eq!(groups("range"), json!([["forward", "(no range)"], [8, 3], [40_000, 10_000]]));
    assert_eq!(groups("stream"), json!([["stream 1 of pid 100", "stream 2 of pid 100"], [9, 2], [41_000, 9_000]]));
    assert_eq!(groups("rank"), json!([["pid 100"], [11], [50_000]]));
    assert_has(&recording.report(&["--by", "shape"]), &["<<<8, 256>>>  saxpy"]);
    assert_has(&recording.report(&["--by", "line"]), &["record --stacks"]);
}

#[test]
fn stacks_with_one_call_site_share_a_line() {
    let frame =
        |line, function: &str| PythonFrame { file: "model.py".into(), line, function: function.into(), class: None };
    let recording = Recording::of(|job| {
        for (id, line, caller) in [(1, 88, 10), (2, 88, 20), (3, 90, 10)] {
            let python = vec![frame(line, "forward"), frame(caller, "main")];
            job.stack = Some(Arc::new(Stack { id, python, ..Stack::default() }));
            job.launch("a", 1_000);
        }
    });
    let groups = &recording.json(&["--by", "line"])["groups"];
    assert_eq!(column(groups, "name"), json!(["model.py:88 in forward", "model.py:90 in forward"]));
    assert_eq!(column(groups, "count"), json!([2, 1]));
}

#[test]
fn names_fit_the_terminal_and_stay_apart() {
    let recording = Recording::of(|job| {
        for middle in ["a", "b", "c"] {
            job.launch(&format!("{0}_{middle}_{0}", "long_name_".repeat(3)), 1_000);
        }
        // Overloads, and one symbol in two images.
        job.launch_all("_Z4samePi _Z4samePf", 1_000);
        job.module = 2;
        job.launch("_Z4samePi", 1_000);
    });
    for width in [60, 80, 200] {
        let text = crate::succeed(recording.command("report", &[]).env("COLUMNS", width.to_string()));
        assert!(text.lines().all(|line| line.chars().count() <= width), "{text}");
        let rows: HashSet<&str> = text.lines().skip_while(|line| !line.starts_with("Share")).skip(1).collect();
        assert_eq!(rows.len(), 6, "{text}");
    }
}

#[test]
fn a_name_stays_text() {
    let recording = Recording::of(|job| job.range(AWKWARD, |job| job.launch(AWKWARD, 1_000)));
    assert_eq!(recording.json(&[])["kernels"][0]["name"], AWKWARD);
    for key in ["kernel", "range"] {
        let text = recording.report(&["--by", key]);
        assert!(!text.contains('\x1b') && text.lines().last().unwrap().contains("=1+1"), "{text}");
        let csv = recording.report(&["--by", key, "--csv"]);
        assert!(csv.lines().count() == 2 && csv.contains(r#","'=1+1,""q""\n"#), "{csv}");
    }
}

#[test]
fn without_timing_there_are_counts_shapes_and_host_time() {
    let recording = Recording::of(|job| {
        job.timing = None;
        (0..5).for_each(|_| job.launch_all("a b b", 1_000));
    });
    let kernels = &recording.json(&[])["kernels"];
    assert_eq!(column(kernels, "name"), json!(["b", "a"]));
    assert!(kernels[0].get("total_ns").is_none());
    assert_has(&recording.report(&[]), &["record --timing", "30.0 us", "<<<4, 256>>>  b", "on the host"]);
    let csv = recording.run("report", &["--csv"]);
    assert_has(&csv.stdout, &[",,10,,,,,,b"]);
    assert_has(&csv.stderr, &["record --timing"]);
}

#[test]
fn a_new_shape_at_every_launch_loses_no_launch() {
    let recording = Recording::of(|job| {
        for grid in 1..=60_000 {
            job.grid = grid;
            job.launch("a", 1_000);
        }
    });
    let report = recording.json(&["--by", "shape"]);
    assert_eq!(report["kernels"][0]["more_shapes"], true);
    let rows = report["groups"].as_array().unwrap();
    assert!(rows.len() < 60_000);
    assert_eq!(rows.iter().map(|row| row["count"].as_u64().unwrap()).sum::<u64>(), 60_000);
}

#[test]
fn a_real_programs_recording_and_log_give_its_counts() {
    let program = Build::on_driver("bench/launch_loop.c").output("launch_loop");
    for format in [Format::Recording, Format::Jsonl] {
        let run = Traced::new(&program).args(["2", "3000"]).format(format).run().success();
        let mut command = cudatrace_without_shim();
        command.args(["report", "--json", "--by", "stream"]).arg(&run.trace);
        let report: serde_json::Value = serde_json::from_str(&crate::succeed(&mut command)).unwrap();
        assert_eq!(column(&report["kernels"], "count"), json!([3000]));
        assert_eq!(column(&report["groups"], "count"), json!([1500, 1500]));
        assert_eq!(report["processes"][0]["state"], "exited");
    }
}
