//! What the trace holds of the order of work, of where each call was made, and of a process that cannot start.

use std::process::Command;

use serde_json::{Value, json};

use crate::case::{Case, Outcome, ROUTES, column, newer_programs, program};
use crate::support::succeed;

/// The fields that records have of these, for those of one type.
fn rows(run: &Outcome, kind: &str, fields: &[&str]) -> Value {
    run.of_type(kind)
        .iter()
        .map(|record| fields.iter().map(|&field| record[field].clone()).collect::<Value>())
        .collect()
}

#[test]
fn streams_events_and_queries_are_recorded_as_the_program_used_them() {
    let case = Case::new("order").env("STAND_IN_HANG_AT", "1").env("STAND_IN_HANG_ALONE", "1");
    for run in case.exact() {
        let kinds =
            ["blocking", "non_blocking", "non_blocking", "per_thread", "legacy", "non_blocking", "non_blocking"];
        assert_eq!(column(&run.of_type("stream"), "kind"), json!(kinds));
        assert_eq!(column(&run.of_type("stream"), "device"), json!([0, 0, 0, 0, 0, 0, 1]));
        // The event that a graph records has no note, and the last is the context's.
        assert_eq!(rows(&run, "event_record", &["event", "stream"]), json!([[1, 1], [2, 1], [3, 1], [2, null]]));
        assert_eq!(rows(&run, "stream_wait", &["event", "stream"]), json!([[1, 2], [3, 3], [2, null]]));
        assert_eq!(rows(&run, "stream_capture", &["stream", "edge"]), json!([[6, "start"], [6, "end"]]));
        assert_eq!(run.of_type("query").len(), run.stdout.matches(": done").count());
        assert_eq!(rows(&run, "sync", &["event", "stream"]), json!([[1, 1], [null, 2], [null, null]]));
    }
}

#[test]
fn a_graphs_edges_and_captures_are_recorded() {
    for run in Case::new("two_gpus").arg("graph").allowing("cuKernelGetFunction").exact() {
        let nodes = &run.of_type("graph")[0]["nodes"];
        let expected = json!([
            {"after": [], "capture": 1},
            {"after": [1], "capture": 2},
            {"after": [1], "capture": 3},
            {"after": [2, 3], "capture": 4},
            // It was added by hand, and may start while node 4 runs.
            {"after": [2, 3]},
        ]);
        assert_eq!(nodes, &expected);
    }
}

#[test]
fn a_reset_ends_the_context_of_all_but_a_pools_memory() {
    for run in Case::new("two_gpus").arg("memory").exact() {
        let ended = run.of_type("context_end")[0];
        assert_eq!(ended["device"], 0);
        assert_eq!(column(&run.of_type("alloc"), "context"), json!([null, null, ended["context"]]));
    }
}

#[test]
fn a_wait_covers_its_gpu_again_once_a_green_context_is_gone() {
    for run in Case::new("two_gpus").arg("green").exact() {
        assert_eq!(run.of_type("sync").pop().unwrap()["before_id"], 4);
    }
}

#[test]
fn each_part_of_each_copy_has_the_extent_that_the_driver_gave_it() {
    let extent = |copy: &&Value| {
        let span = |side: &str| copy[side].as_u64().or(copy["bytes"].as_u64());
        (copy["bytes"].as_u64(), span("from_span"), span("to_span"))
    };
    let address = |value: &Value| value.as_u64().or_else(|| u64::from_str_radix(&value.as_str()?[2..], 16).ok());
    let ends = |copy: &&Value| (address(&copy["from"]).unwrap(), address(&copy["to"]).unwrap());
    for run in newer_programs("copies").iter().flat_map(Case::exact) {
        let mut ours = run.of_type("copy");
        // Three rows of twenty bytes, 32 apart.
        assert_eq!(extent(&ours.pop().unwrap()), (Some(60), Some(60), Some(84)));
        assert!(ours.iter().map(extent).eq(run.copied().iter().map(extent)), "{ours:#?}");
        assert!(ours.iter().map(ends).eq(run.copied().iter().map(ends)), "{ours:#?}");
    }
}

#[test]
fn every_kind_of_call_has_its_call_site_and_a_graphs_kernel_its_captures() {
    let app = program("call_sites", &[]);
    for run in Case::of(&app).env("CUDATRACE_STACKS", "1").exact() {
        let functions_of = |kind| {
            let id = &run.of_type(kind)[0]["stack"];
            let stack = run.of_type("stack").into_iter().find(|stack| stack["stack"] == *id).expect(kind);
            let own =
                stack["native"].as_array().unwrap().iter().filter(|frame| frame["object"] == app.to_str().unwrap());
            let addresses = own.map(|frame| frame["address"].as_str().unwrap());
            succeed(Command::new("addr2line").args(["-f", "-i", "-e"]).arg(&app).args(addresses))
        };
        for (kind, function) in [
            ("load", "loads"),
            ("alloc", "allocates"),
            ("copy", "copies"),
            ("capture", "captures"),
            ("graph_launch", "replays"),
            ("launch", "captures"),
            ("sync", "waits"),
            ("free", "frees"),
            ("error", "fails"),
        ] {
            assert!(functions_of(kind).lines().any(|line| line == function), "{kind}: {}", functions_of(kind));
        }
    }
}

#[test]
fn a_process_that_cannot_start_cuda_is_recorded_with_its_parent() {
    for route in ROUTES {
        let case = Case::of(program("failed_start", &[route]));
        for run in case.clone().env("STAND_IN_STRICT_FORK", "1").exact() {
            let child = run.of_type("process").into_iter().find(|process| process["pid"] != run.pid).unwrap();
            assert_eq!(child["cuda_parent"], run.pid);
            assert_eq!(rows(&run, "error", &["api", "status", "pid"])[0], json!(["cuInit", 3, child["pid"]]));
        }
        let run = case.env("STAND_IN_INIT_ERROR", "100").run();
        assert_eq!(rows(&run, "error", &["api", "status"])[0], json!(["cuInit", 100]));
        assert_eq!(column(&run.of_type("process"), "cuda_parent"), json!([null]));
    }
}
