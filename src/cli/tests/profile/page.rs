//! `report --html`, used in headless browsers. These jobs are made up, so that every time is known.

mod browser;
mod failures;
mod ranks;
mod training;

use std::sync::Arc;

use cudatrace_trace::event::{
    Alloc, Body, Direction, Free, GpuSpan, Memory, Operator, PythonFrame, Stack, TimeSource, Transfer,
};
use serde_json::json;

use crate::job::{Random, SAXPY};
use crate::{AWKWARD, Recording, assert_has};
use browser::{CHROMIUM, assert_shows, id_in, moment_in, text, texts, tour};

const STREAM: &str = "GPU 0 stream 1";

#[test]
fn the_table_sorts_and_searches_and_the_timeline_zooms_and_answers_clicks() {
    let recording = Recording::of(|job| {
        for n in 1..=10 {
            (job.n, job.op, job.stack) = (n, None, None);
            job.launch(SAXPY, 800_000);
            job.launch_all("relu relu relu", 20_000);
            job.now_ns += 2_000_000;
            let python = vec![PythonFrame { file: "<b>.py".into(), line: 7, function: AWKWARD.into(), class: None }];
            job.stack = Some(Arc::new(Stack { id: 1, python, ..Stack::default() }));
            job.op = Some(Arc::new(Operator { id: 1, name: AWKWARD.into(), ..Operator::default() }));
            job.launch(AWKWARD, 1_000);
        }
        job.status = Some(1);
        job.launch(AWKWARD, 0);
    });
    let seen = tour(
        CHROMIUM,
        json!([
            {"title": ["open", recording.page(&[])]}, {"verdict": ["text", "#verdict"]}, {"why": ["text", "#why"]},
            {"by_total": ["texts", "td.label"]}, {"awkward": ["click", "td.label", "=1+1"]},
            ["click", "td.label", "saxpy"], {"whole": ["text", ".whole"]}, ["press", "Escape"],
            ["click", "th button", "Count"], {"by_count": ["texts", "td.label"]},
            ["click", "th button", "Count"], {"rising": ["texts", "td.label"]},
            ["type", "FLOAT*"], {"searched": ["texts", "td.label"]},
            ["click", "#views button", "One step"], {"clicked": ["click_painted", "saxpy"]},
            {"wide": ["span"]}, {"narrow": ["wheel", -400]}, {"panned": ["drag", -200]},
            {"omissions": ["text", "#omissions"]}, {"injected": ["texts", "img, #why b, #verdict b"]},
        ]),
    );
    assert_eq!(json!([seen["title"], seen["omissions"], seen["injected"]]), json!(["cudatrace report", "", []]));
    assert_has(text(&seen["verdict"]), &["5 launches, repeated 10 times", "<b>.py:7"]);
    assert_has(text(&seen["why"]), &["</script><img src=x", "<b>.py:7"]);
    assert_eq!(seen["by_total"][0], "saxpy");
    assert_has(text(&seen["by_total"][2]), &["</script><img src=x"]);
    assert_eq!(seen["whole"], "saxpy(int, float, float*, float*)");
    assert_has(text(&seen["awkward"]), &["Operator\n=1+1,\"q\"\\n\\u{1b}[2J</script>", "<b>.py:7 in =1+1"]);
    assert_eq!(json!([seen["by_count"][0], seen["rising"][2], seen["searched"]]), json!(["relu", "relu", ["saxpy"]]));
    assert_has(
        text(&seen["clicked"]),
        &["#11 saxpy<<<4, 256>>>(int:4=3, float:4=2.5, float*:8=0x7f000000000c", "Ran 800 us"],
    );
    let ends = |name: &str| [0, 1].map(|end| seen[name][end].as_f64().unwrap());
    let ([wide, narrow, panned], length) = (["wide", "narrow", "panned"].map(ends), |[from, to]: [f64; 2]| to - from);
    assert!(length(wide) > 2.0 * length(narrow) && panned[0] > narrow[0], "{seen}");
}

#[test]
fn a_million_launches_fit_in_20_megabytes_and_what_is_left_out_is_said() {
    let mut random = Random(4);
    let kernels: Vec<String> = (0..48).map(|nth| format!("kernel_{nth}")).collect();
    let recording = Recording::of(|job| {
        for nth in 0..1_000_000 {
            // Half of the launches have arguments that never repeat.
            job.n = random.below(1 << 31) as u32;
            job.now_ns += random.below(20_000);
            let kernel = if nth % 2 == 1 { SAXPY } else { &kernels[nth / 2 % kernels.len()] };
            job.launch(kernel, 1_000 + random.below(20_000));
        }
    });
    let page = recording.page(&[]);
    let seen = tour(
        CHROMIUM,
        json!([
            ["open", page], ["click", "#views button", "Everything"], {"painting": ["painting"]},
            {"omissions": ["text", "#omissions"]}, ["type", "#1000000"], {"last": ["press", "Enter"]},
        ]),
    );
    let bytes = page.metadata().unwrap().len();
    assert!(bytes < 20_000_000, "{bytes}");
    assert_has(text(&seen["last"]), &["#1000000 saxpy", "left out"]);
    assert_has(text(&seen["omissions"]), &["Arguments", "show --id", "Steps past the first 10,000"]);
    // Counting what is painted stands for timing it.
    assert!((100..5_000).contains(&seen["painting"]["rectangles"].as_u64().unwrap()), "{seen}");
}

#[test]
fn an_untimed_graphs_kernels_can_be_told_apart_and_an_empty_trace_has_a_page() {
    let untimed = Recording::of(|job| {
        job.timing = None;
        job.replay("first second third", 0);
    });
    let empty = Recording::of(|_| {});
    let seen = tour(
        CHROMIUM,
        json!([
            ["open", untimed.page(&[])], {"second": ["click_painted", "second"]}, {"third": ["press", "]"]},
            ["open", empty.page(&[])], {"empty": ["text", "main"]}, {"why": ["texts", "#why"]},
        ]),
    );
    assert_has(text(&seen["second"]), &["#3 second", "No GPU time", "node 2 of graph 1"]);
    assert_has(text(&seen["third"]), &["#4 third"]);
    assert_has(text(&seen["empty"]), &["No kernel launch", "no launch to draw"]);
    assert_eq!(seen["why"], json!([]));
}

#[test]
fn copies_are_drawn_on_their_streams_and_a_kernels_shape_is_the_one_that_took_its_time() {
    let recording = Recording::of(|job| {
        job.op = Some(Arc::new(Operator { id: 1, name: "aten::copy_".into(), ..Operator::default() }));
        for (direction, start_ns) in [(Direction::HostToDevice, 1_100_000), (Direction::Memset, 1_500_000)] {
            let gpu = Some(GpuSpan { start_ns, end_ns: start_ns + 300_000, source: TimeSource::Cupti });
            let copy = Transfer { direction, bytes: 4 << 20, stream: 1, gpu, ..Transfer::default() };
            job.call("cuCopy", Body::Copy(copy), 2_000);
        }
        (job.op, job.now_ns) = (None, 2_000_000);
        job.launch_all("gemm gemm gemm", 10_000);
        job.grid = 4096;
        job.launch("gemm", 470_000);
    });
    let seen = tour(
        CHROMIUM,
        json!([
            ["open", recording.page(&[])], {"shape": ["text", "td.shape"]}, ["click", "#views button", "Everything"],
            {"bars": ["click_bright", STREAM, 2]}, {"memset": ["click_painted", "Memset"]},
            ["open", recording.page(&["--by", "op"])], ["click", "td.label", "aten::copy_"], {"marked": ["text", "#marked"]},
        ]),
    );
    assert_eq!(seen["shape"], "<<<4096, 256>>> (94% of its time; 1 other)");
    let bars = texts(&seen["bars"]);
    assert_has(bars[0], &["Memcpy HtoD", "4 MiB host to device", "aten::copy_", "Ran 300 us from +0.001100s"]);
    assert_eq!(id_in(bars[1]), 4);
    assert_has(text(&seen["memset"]), &["4 MiB set", "from +0.001500s"]);
    assert_eq!(seen["marked"], "1 of 2 marked, 2 of them copies");
}

#[test]
fn a_brief_peak_among_more_changes_than_can_be_drawn_is_kept() {
    let recording = Recording::of(|job| {
        let alloc = |address, bytes, memory| Body::Alloc(Alloc { address, bytes, memory, ..Alloc::default() });
        job.call("cuMemAlloc", alloc(1 << 40, 100 << 20, Memory::Device), 100);
        job.call("cuMemHostAlloc", alloc(2 << 40, 5 << 30, Memory::Pinned), 100);
        for nth in 0..40_000 {
            job.now_ns = 2_000_000 + nth * 1_000;
            job.call(
                "cuMemAlloc",
                alloc(3 << 40, if nth == 12_345 { 900 << 20 } else { 1 << 20 }, Memory::Device),
                100,
            );
            job.call("cuMemFree", Body::Free(Free { address: 3 << 40, ..Free::default() }), 100);
        }
        job.launch("a", 1_000);
    });
    let seen = tour(
        CHROMIUM,
        json!([
            ["open", recording.page(&[])], {"peak": ["click", "#views button", "Peak memory"]}, {"span": ["span"]},
            {"after": ["press", "]"]},
        ]),
    );
    assert_has(text(&seen["peak"]), &["at its peak", "1000 MiB in CUDA allocations", "From +0.014345s"]);
    assert_shows(&seen["span"], moment_in(text(&seen["peak"]), "From "));
    assert_has(text(&seen["after"]), &["100 MiB in CUDA allocations"]);
}
