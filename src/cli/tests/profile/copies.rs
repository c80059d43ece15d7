//! Copies: from pageable memory, and as GPU time.

use cudatrace_trace::event::{Body, Direction, Free};
use serde_json::json;

use crate::job::LATENCY_NS;
use crate::script::{HOST_ADDRESS, MS, causes, edited, looped};
use crate::{Recording, assert_has};

const BYTES: u64 = 30_000_000;
const COPY_NS: u64 = 3 * MS;

#[test]
fn host_memory_is_pageable_unless_it_is_pinned_at_the_time() {
    for (pins, frees, is_pageable) in [(false, false, true), (true, false, false), (true, true, true)] {
        let recording = looped(|job, nth| {
            if nth == 0 && pins {
                job.pin();
            }
            if nth == 0 && frees {
                job.call("cuMemFreeHost", Body::Free(Free { address: HOST_ADDRESS, ..Free::default() }), 1_000);
            }
            job.at(2).copy(Direction::HostToDevice, BYTES, COPY_NS);
            job.at(3).launch("forward", 7 * MS);
            job.synchronize();
        });
        let found = causes(&recording, &[]);
        assert_eq!(found.contains(&"pageable_copy train.py:2 in step".to_owned()), is_pageable, "{found:?}");
    }
}

#[test]
fn a_copy_that_mostly_waits_for_kernels_is_not_blamed_for_their_time() {
    for timed in [true, false] {
        let recording = looped(|job, _| {
            job.timing = job.timing.filter(|_| timed);
            job.launch("forward", 100 * MS);
            job.copy(Direction::DeviceToHost, 1 << 20, 100 * MS + 200_000);
        });
        assert_eq!(causes(&recording, &[]), [""; 0]);
    }
}

/// Each step copies pinned memory for 3 ms, and computes for `kernel_ns` after that or beside it.
fn timed_copies(kernel_ns: u64, overlaps: bool) -> Recording {
    let recording = looped(|job, nth| {
        if nth == 0 {
            job.pin();
        }
        job.at(2).inside(&["aten::copy_"], BYTES).copy(Direction::HostToDevice, BYTES, 0);
        job.block_stream(if overlaps { 0 } else { LATENCY_NS + COPY_NS });
        job.at(3).inside(&["aten::mm"], BYTES).launch("forward", kernel_ns);
        job.synchronize();
    });
    edited(&recording, |line| {
        if line["type"] == "copy" {
            let start_ns = line["time_ns"].as_u64().unwrap() + LATENCY_NS;
            line["copy"] = line["next_id"].clone();
            (line["gpu_start_ns"], line["gpu_end_ns"]) = (start_ns.into(), (start_ns + COPY_NS).into());
        }
    })
}

#[test]
fn a_timed_copy_is_gpu_time_and_not_idle_time() {
    let recording = timed_copies(MS, false);
    let report = recording.json(&["--by", "op"]);
    let (process, gpu) = (&report["processes"][0], &report["processes"][0]["gpus"][0]);
    // The first copy comes before the first step.
    let split = json!([gpu["bound"], gpu["busy_ns"], gpu["copying_ns"], gpu["idle_queued_ns"], gpu["idle_paused_ns"]]);
    assert_eq!(split, json!(["copy", 20 * MS, 19 * COPY_NS, 0, 0]));
    let copies = &process["copies"][0];
    assert_eq!(json!([copies["timed"], copies["gpu_ns"], copies["bytes_per_second"]]), json!([20, 20 * COPY_NS, 1e10]));
    let row = &report["groups"][0];
    assert_eq!(json!([row["name"], row["count"], row["copy_ns"]]), json!(["aten::copy_", 0, 20 * COPY_NS]));
    assert_eq!(causes(&recording, &[]), ["copy train.py:2 in step"]);
    assert_has(&recording.report(&["--by", "op"]), &["Copy-bound: 74%", "to GPU 60.0 ms at 10.0 GB/s", "Copies  "]);
}

#[test]
fn a_copy_beside_a_kernel_costs_nothing() {
    let recording = timed_copies(4 * MS, true);
    let gpu = &recording.json(&[])["processes"][0]["gpus"][0];
    assert_eq!(json!([gpu["bound"], gpu["busy_ns"], gpu["copying_ns"]]), json!(["gpu", 80 * MS, 0]));
    assert_eq!(causes(&recording, &[]), [""; 0]);
}
