//! Each export, read back by the tool that it is for.

mod pytorch;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use cudatrace_trace::event::{Body, EventUse, PythonFrame, Stack};
use serde_json::{Value, json};

use crate::job::{CALL_NS, LATENCY_NS, SAXPY};
use crate::{AWKWARD, Recording, assert_has, column, read_back};

const SAXPY_NAME: &str = "saxpy(int, float, float*, float*)";

/// Two ranks. Each has 13 launches: 12 that run, for 130 us in all, and one that fails.
fn cluster() -> Recording {
    let recording = Recording::empty();
    for rank in 0..2 {
        recording.add(Some(rank), |job| {
            for _ in 0..3 {
                job.range("step", |job| {
                    job.stream = 1;
                    job.launch(SAXPY, 20_000);
                    job.stream = 2;
                    job.replay("first second", 10_000);
                    job.synchronize();
                });
                job.now_ns += 10_000;
            }
            job.launch_all("x y", 4_000);
            job.launch(AWKWARD, 2_000);
            job.capturing = true;
            job.launch("captured", 0);
            (job.capturing, job.status) = (false, Some(1));
            job.launch("rejected", 0);
        });
    }
    recording
}

#[test]
fn perfettos_schema_reads_names_arrows_and_arguments() {
    let trace = read_back("perfetto_slices.py", &cluster().export("perfetto", "out.pftrace"), &[]);
    assert_eq!(trace["pids"], 2, "processes with one pid stay apart");
    let slices = trace["slices"].as_array().unwrap();
    let on_gpu = |slice: &&Value| slice["track"].as_str().unwrap().starts_with("GPU 0 stream");
    let kernels: Vec<&Value> = slices.iter().filter(on_gpu).collect();
    assert_eq!(kernels.len(), 24);
    assert_eq!(kernels.iter().map(|it| it["length"].as_u64().unwrap()).sum::<u64>(), 260_000);
    for kernel in &kernels {
        let is_in_graph = kernel["args"].get("graph").is_some();
        assert_eq!(kernel["from"]["name"], if is_in_graph { "cuGraphLaunch" } else { "cuLaunchKernel" });
        assert_eq!(kernel["from"]["process"], kernel["process"]);
    }
    let saxpy = kernels.iter().find(|it| it["process"] == "python, rank 1, pid 100").unwrap();
    assert_eq!(json!([saxpy["name"], saxpy["start"]]), json!(["saxpy", 2_000_100 + LATENCY_NS]));
    assert_eq!(json!([saxpy["from"]["start"], saxpy["from"]["length"]]), json!([2_000_100, CALL_NS]));
    let args = &saxpy["args"];
    let values = json!([args["name"], args["arg 0 (int)"], args["arg 1 (float)"], args["arg 2 (float*)"]]);
    assert_eq!(values, json!([SAXPY_NAME, 1024, 2.5, 0x7f00_0000_1000u64]));
    assert!(kernels.iter().any(|it| it["args"]["name"] == AWKWARD));
    let named = |name| slices.iter().filter(|slice| slice["name"] == name).count();
    assert_eq!([named("step"), named("cuCtxSynchronize"), named("failed launch rejected")], [6, 6, 2]);
}

#[test]
fn holistic_trace_analysis_joins_calls_and_kernels() {
    let ranks = read_back("hta_summary.py", &cluster().export("chrome", "out"), &[]);
    assert_eq!(column(&ranks, "rank"), json!([0, 1]));
    for rank in ranks.as_array().unwrap() {
        assert_eq!(json!([rank["kernels"], rank["streams"], rank["joined"]]), json!([12, [1, 2], 12]));
        // It rounds times inwards to whole microseconds.
        let kernel_us = rank["kernel_us"].as_f64().unwrap();
        assert!((130.0 - 12.0..=130.0).contains(&kernel_us), "{rank}");
        assert_eq!(rank["launch_statistics"], 6, "a row for each launch outside a graph");
        assert!(rank["idle_us"].as_f64().unwrap() > 0.0, "{rank}");
        assert!(rank["names"].as_array().unwrap().contains(&json!(AWKWARD)), "{rank}");
    }
}

#[test]
fn holistic_trace_analysis_loads_more_events_than_its_narrowest_type_holds() {
    let recording = Recording::of(|job| (0..100).for_each(|_| job.launch("a", 10_000)));
    let ranks = read_back("hta_summary.py", &recording.export("chrome", "out"), &[]);
    assert_eq!(ranks[0]["joined"], 100);
}

#[test]
fn duckdb_queries_parquet_by_rank_and_finds_csv_the_same() {
    let recording = cluster();
    recording.export("parquet", "launches");
    recording.export("csv", "launches.csv");
    for table in ["read_parquet('launches/*/*.parquet', hive_partitioning = true)", "'launches.csv'"] {
        let queries = [
            "select rank, count(*), count(error), count(graph_id), sum(gpu_end_ns - gpu_start_ns) from t group by 1 order by 1",
            "select name, grid_x, range, args->>'$[0].value', args->>'$[2].value' from t where rank = 1 and id = 1",
            "select symbol from t where rank = 0 and gpu_end_ns - gpu_start_ns = 2000",
        ];
        let results = read_back("duckdb_query.py", &recording.path(""), &[&[table], &queries[..]].concat());
        assert_eq!(results[0], json!([[0, 13, 1, 6, 130_000], [1, 13, 1, 6, 130_000]]), "{table}");
        assert_eq!(results[1], json!([[SAXPY_NAME, 4, "step", "1024", "0x7f0000001000"]]), "{table}");
        let name = results[2][0][0].as_str().unwrap();
        assert!(if table.contains("csv") { name.starts_with("'=1+1") } else { name == AWKWARD }, "{name}");
    }
}

#[test]
fn parquet_spans_row_groups_and_may_have_no_row() {
    for launches in [0, 3000] {
        let recording = Recording::of(|job| (0..launches).for_each(|_| job.launch(&"k".repeat(20_000), 1)));
        recording.export("parquet", "out");
        let queries = [
            "select count(distinct id) from t",
            "select count(distinct row_group_id) from parquet_metadata('out/*/*')",
        ];
        let results = read_back("duckdb_query.py", &recording.path(""), &["'out/*/*.parquet'", queries[0], queries[1]]);
        assert_eq!(results, json!([[[launches]], [[launches.min(2)]]]));
    }
}

#[test]
fn an_untimed_trace_exports_its_calls_and_warns() {
    let recording = Recording::of(|job| {
        job.timing = None;
        job.launch(SAXPY, 0);
    });
    let done = recording.run("export", &["--to", "chrome", "-o", "-"]);
    assert_has(&done.stderr, &["no GPU time for 1", "record --timing"]);
    let events = &serde_json::from_str::<Value>(&done.stdout).unwrap()["traceEvents"];
    assert_eq!(json!([events[1]["name"], events[1]["args"]["kernel"]]), json!(["cudaLaunchKernel", "saxpy"]));
    let slices = &read_back("perfetto_slices.py", &recording.export("perfetto", "out"), &[])["slices"];
    assert_eq!(json!([slices[0]["name"], slices[0]["args"]["arg 0 (int)"]]), json!(["launch saxpy", 1024]));
}

#[test]
fn every_export_gives_call_sites_and_the_timelines_draw_the_joins_of_streams() {
    let at = |line| {
        let python = vec![PythonFrame { file: "model.py".into(), line, function: "forward".into(), class: None }];
        Some(Arc::new(Stack { id: line, python, ..Stack::default() }))
    };
    let recording = Recording::of(|job| {
        (job.timing, job.stack) = (None, at(88));
        job.launch(SAXPY, 0);
        job.stack = at(90);
        let used = EventUse { event: Some(7), stream: Some(2), context: Some(1) };
        job.note(Body::StreamWait(used), Some(("cuStreamWaitEvent", 100)));
    });
    let sites = json!(["model.py:88 in forward", "model.py:90 in forward"]);
    let chrome = recording.run("export", &["--to", "chrome", "-o", "-"]).stdout;
    let events = &serde_json::from_str::<Value>(&chrome).unwrap()["traceEvents"];
    assert_eq!(json!([events[1]["args"]["call_site"], events[2]["args"]["call_site"]]), sites);
    assert_has(events[2]["args"]["what"].as_str().unwrap(), &["stream 2 waits for event 7"]);
    let slices = &read_back("perfetto_slices.py", &recording.export("perfetto", "out"), &[])["slices"];
    assert_eq!(json!([slices[0]["args"]["call site"], slices[1]["args"]["call site"]]), sites);
    let csv = recording.run("export", &["--to", "csv", "-o", "-"]).stdout;
    assert_has(&csv, &[",call_site", ",model.py:88 in forward"]);
}

#[test]
fn a_range_that_ends_outside_the_selection_keeps_its_length() {
    let recording = Recording::of(|job| {
        job.range("step", |job| job.now_ns += 2_000_000_000 - 200);
        job.now_ns += 5_000_000_000;
    });
    let done = recording.run("export", &["--to", "chrome", "-o", "-", "--until", "1s"]);
    let range = &serde_json::from_str::<Value>(&done.stdout).unwrap()["traceEvents"][1];
    assert_eq!(json!([range["name"], range["dur"]]), json!(["step", 2e6]));
}

fn assert_private(path: &Path) {
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    fs::read_dir(path).into_iter().flatten().for_each(|entry| assert_private(&entry.unwrap().path()));
}

#[test]
fn outputs_are_private_and_replace_nothing() {
    let recording = cluster();
    let exports = ["perfetto", "chrome", "csv", "parquet"].map(|to| ("export", vec!["--to", to, "-o", to]));
    for (verb, flags) in exports.into_iter().chain([("report", vec!["--html", "page"])]) {
        let path = recording.path(flags.last().unwrap());
        assert!(recording.run(verb, &flags).status.success());
        assert_private(&path);
        let kept = if path.is_dir() { path.join("notes") } else { path };
        fs::write(&kept, "mine").unwrap();
        let again = recording.run(verb, &flags);
        assert_eq!(again.status.code(), Some(2));
        assert_has(&again.stderr, &[flags.last().unwrap(), "nothing is overwritten"]);
        assert_eq!(fs::read_to_string(kept).unwrap(), "mine");
    }
    assert_has(&recording.run("export", &["--to", "chrome", "-o", "one.json"]).stderr, &["2 ranks", "--rank"]);
    assert_eq!(fs::read_dir(recording.path("")).unwrap().count(), 6, "the trace, five results and no draft");
}

#[test]
fn an_empty_file_or_folder_is_filled_and_a_full_disk_is_an_error() {
    let recording = cluster();
    fs::create_dir(recording.path("folder")).unwrap();
    fs::write(recording.path("file"), "").unwrap();
    assert_eq!(fs::read_dir(recording.export("chrome", "folder")).unwrap().count(), 2);
    assert_eq!(fs::read_to_string(recording.export("csv", "file")).unwrap().lines().count(), 27);
    let full = recording.run("export", &["--to", "perfetto", "-o", "/dev/full"]);
    assert_eq!(full.status.code(), Some(2));
    assert_has(&full.stderr, &["cannot write /dev/full", "No space"]);
}
