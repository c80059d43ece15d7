//! Operators, copies and memory in the exports.

use std::os::unix::fs::symlink;
use std::sync::Arc;

use cudatrace_trace::event::*;
use serde_json::{Value, json};

use crate::support::{json_lines, repo};
use crate::{AWKWARD, Recording, assert_has, column, read_back};

fn chrome_events(recording: &Recording) -> Vec<Value> {
    let chrome = recording.run("export", &["--to", "chrome", "-o", "-"]).stdout;
    serde_json::from_value(serde_json::from_str::<Value>(&chrome).unwrap()["traceEvents"].take()).unwrap()
}

fn those<'a>(all: impl IntoIterator<Item = &'a Value>, field: &str, value: &str) -> Vec<&'a Value> {
    all.into_iter().filter(|it| it[field] == value).collect()
}

#[test]
fn every_export_gives_operators_and_the_timelines_draw_copies_on_their_streams() {
    let recording = Recording::of(|job| {
        let half = |shape: &[u64]| Some(TensorType { dtype: Dtype(5), shape: shape.into() });
        let parent = Some(Arc::new(Operator { id: 1, name: AWKWARD.into(), ..Operator::default() }));
        let inputs = vec![half(&[8, 128]), None, half(&[128, 64])];
        job.launch("outside", 1_000);
        job.op = Some(Arc::new(Operator { id: 2, name: "aten::mm".into(), parent, inputs, forward: None }));
        job.launch("gemm", 10_000);
        job.note(Body::Stream(Stream { stream: 3, device: Some(1), ..Stream::default() }), None);
        let copies = [
            (Direction::HostToDevice, Some(2_000_000)),
            (Direction::Memset, Some(3_000_000)),
            (Direction::DeviceToHost, None),
        ];
        for (direction, start_ns) in copies {
            let gpu =
                start_ns.map(|start_ns| GpuSpan { start_ns, end_ns: start_ns + 500_000, source: TimeSource::Cupti });
            job.call(
                "cuCopy",
                Body::Copy(Transfer { direction, bytes: 4_000_000, stream: 3, gpu, ..Transfer::default() }),
                2_000,
            );
        }
    });
    let (chain, inputs) = (format!("{AWKWARD} > aten::mm"), "half[8, 128], half[128, 64]");
    let operators = |it: &Value| json!([it["args"]["op"], it["args"]["ops"], it["args"]["op_inputs"]]);

    let events = chrome_events(&recording);
    let [outside, gemm] = those(&events, "cat", "kernel")[..] else { panic!("{events:?}") };
    assert_eq!(
        json!([operators(outside), operators(gemm)]),
        json!([[null, null, null], ["aten::mm", [AWKWARD, "aten::mm"], inputs]])
    );
    let ([copy], [memset]) = (&those(&events, "cat", "gpu_memcpy")[..], &those(&events, "cat", "gpu_memset")[..])
    else {
        panic!("{events:?}")
    };
    assert_eq!(
        json!([copy["name"], copy["ts"], copy["dur"], copy["tid"], memset["ts"]]),
        json!(["Memcpy HtoD", 2e3, 5e2, 3, 3e3])
    );
    let args = &copy["args"];
    assert_eq!(
        json!([args["device"], args["memory bandwidth (GB/s)"], operators(copy)]),
        json!([1, 8.0, operators(gemm)])
    );
    let summary = &read_back("hta_summary.py", &recording.export("chrome", "hta"), &[])[0];
    assert_eq!(json!([summary["kernels"], summary["joined"], summary["streams"]]), json!([4, 4, [1, 3]]));

    let trace = read_back("perfetto_slices.py", &recording.export("perfetto", "out"), &[]);
    let slices = trace["slices"].as_array().unwrap();
    assert_eq!(operators(those(slices, "name", "gemm")[0]), json!(["aten::mm", chain, inputs]));
    let copies = json!(those(slices, "track", "GPU 1 stream 3"));
    assert_eq!(
        json!([column(&copies, "name"), column(&copies, "length")]),
        json!([["Memcpy HtoD", "Memset"], [500_000, 500_000]])
    );
    assert_eq!(json!([copies[1]["from"]["name"], copies[1]["args"]["op"]]), json!(["cuCopy", "aten::mm"]));

    recording.export("parquet", "launches");
    let query = ["'launches/*/*.parquet'", "select op, ops, op_inputs from t order by id"];
    assert_eq!(
        read_back("duckdb_query.py", &recording.path(""), &query)[0],
        json!([[null, null, null], ["aten::mm", chain, inputs]])
    );
    let csv = recording.run("export", &["--to", "csv", "-o", "-"]).stdout;
    assert_has(
        &csv,
        &[",args,call_site,op,ops,op_inputs\n", ",aten::mm,\"'=1+1", &format!("> aten::mm\",\"{inputs}\"\n")],
    );
}

#[test]
fn a_training_jobs_tensors_are_a_counter_with_pytorchs_peak() {
    // What `torch.cuda.max_memory_allocated` gave in that run.
    const PEAK: u64 = 3_067_036_160;
    let recording = Recording::empty();
    symlink(repo().join("src/cli/tests/recordings/resnet-ops"), recording.path("trace")).unwrap();
    let lines = json_lines(&recording.run("show", &["--json"]).stdout);
    let (tensors, launches) = (those(&lines, "memory", "tensor"), those(&lines, "type", "launch"));
    let most_reserved = tensors.iter().map(|it| it["reserved_bytes"].as_u64()).max().unwrap();

    let events = chrome_events(&recording);
    let values =
        |name| Vec::from_iter(those(&events, "name", name).iter().map(|it| it["args"]["bytes"].as_u64().unwrap()));
    let [allocated, reserved] = ["GPU 0 tensors allocated", "GPU 0 tensors reserved"].map(values);
    assert_eq!((allocated.iter().max(), reserved.iter().max().copied()), (Some(&PEAK), most_reserved));
    assert!(those(&events, "ph", "C").len() < tensors.len() / 2, "of {} tensors", tensors.len());
    let kernels = those(&events, "cat", "kernel");
    assert_eq!(column(&column(&json!(kernels), "args"), "ops"), column(&json!(launches), "ops"));
    assert!(kernels.iter().all(|it| it["args"]["call_site"].as_str().unwrap().contains(".py:")));
    assert_eq!(read_back("hta_summary.py", &recording.export("chrome", "hta"), &[])[0]["joined"], launches.len());

    let trace = read_back("perfetto_slices.py", &recording.export("perfetto", "out"), &[]);
    assert_eq!(trace["counters"]["GPU 0 tensors allocated"], json!(allocated));
    assert!(trace["slices"].as_array().unwrap().iter().all(|it| !it["args"]["what"].to_string().contains("tensor")));
}
