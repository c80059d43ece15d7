//! GPU use, what holds a job back, and what the verdict admits that it does not know.

use cudatrace_trace::event::{Body, Image, Loss, LossKind, TimeSource, Wait};
use serde_json::{Value, json};

use crate::job::Job;
use crate::{Recording, assert_has, column};

fn steps(mut step: impl FnMut(&mut Job)) -> Recording {
    Recording::of(|job| (0..50).for_each(|_| step(job)))
}

fn gpu(recording: &Recording, flags: &[&str]) -> Value {
    recording.json(flags)["processes"][0]["gpus"][0].take()
}

fn split(gpu: &Value) -> Value {
    json!([gpu["bound"], gpu["busy_ns"], gpu["idle_launching_ns"], gpu["idle_paused_ns"], gpu["idle_queued_ns"]])
}

#[test]
fn short_kernels_are_launch_bound_whatever_start_up_did() {
    let recording = Recording::of(|job| {
        job.launch("initialise", 900_000_000);
        job.synchronize();
        job.now_ns += 5_000_000_000;
        for _ in 0..50 {
            job.launch("a", 1_000);
            job.now_ns += 7_000;
        }
    });
    assert_eq!(split(&gpu(&recording, &[])), json!(["launch", 50_000, 49 * 9_000, 0, 0]));
    assert_has(&recording.report(&[]), &["Launch-bound", "typically adds 1.49 us", "not measured here"]);
}

#[test]
fn a_launch_still_on_its_way_was_not_queued() {
    // Each call returns just as the kernel before it ends.
    let recording = steps(|job| job.launch("a", 1_000));
    assert_eq!(gpu(&recording, &[])["idle_queued_ns"], 0);
}

#[test]
fn gaps_that_timing_could_explain_are_not_called_launch_bound() {
    let recording = steps(|job| job.launch("a", 1_800));
    assert_eq!(gpu(&recording, &[])["bound"], "launch_or_timing");
    assert_has(&recording.report(&[]), &["Perhaps launch-bound"]);
}

#[test]
fn kernels_that_overlap_count_once() {
    let recording = steps(|job| {
        for (stream, ns) in [(1, 100_000), (2, 30_000)] {
            job.stream = stream;
            job.launch("a", ns);
        }
    });
    assert_eq!(split(&gpu(&recording, &[])), json!(["gpu", 5_000_000, 0, 0, 0]));
}

#[test]
fn devices_are_apart() {
    let recording = steps(|job| {
        for (device, ns) in [(0, 1_000), (1, 100_000)] {
            (job.device, job.stream) = (device, device + 1);
            job.launch("a", ns);
        }
    });
    assert_eq!(column(&recording.json(&[])["processes"][0]["gpus"], "busy_ns"), json!([50_000, 5_000_000]));
}

#[test]
fn gaps_behind_a_queue_are_not_blamed_on_the_host() {
    let recording = steps(|job| {
        job.launch("a", 50_000);
        job.block_stream(100_000);
    });
    assert_eq!(split(&gpu(&recording, &[])), json!(["queue", 2_500_000, 0, 0, 4_900_000]));
    assert_has(&recording.report(&[]), &["Not held up by launching", "does not show why; copies"]);
}

#[test]
fn the_longest_gap_says_what_the_host_did() {
    let mut nth = 0;
    let recording = steps(|job| {
        job.launch_all("forward backward", 100_000);
        job.synchronize();
        nth += 1;
        job.range("load batch", |job| {
            job.now_ns += 2_000_000;
            if nth == 30 {
                job.call("cuModuleLoadData", Body::Load(Image::default()), 6_000_000);
            }
        });
    });
    let gpu = gpu(&recording, &[]);
    let gap = &gpu["longest_gap"];
    assert_eq!(json!([gpu["bound"], gap["length_ns"], gap["next_id"]]), json!(["host", 8_005_200, 61]));
    assert_eq!(gap["host"], json!([{"api": "cuModuleLoadData", "count": 1, "host_ns": 6_000_000}]));
    let said = ["before #61", "6.00 ms in cuModuleLoadData", "2.01 ms outside", "\"load batch\"", "1 blocking wait"];
    assert_has(&recording.report(&[]), &said);
}

#[test]
fn launches_that_are_untimed_or_left_out_are_not_idle_time() {
    let partly_timed = steps(|job| {
        for (kernel, timing) in [("a", Some(TimeSource::Cupti)), ("b", None)] {
            job.timing = timing;
            job.launch(kernel, 50_000);
        }
    });
    let whole = steps(|job| job.launch_all("a b", 50_000));
    for gpu in [gpu(&partly_timed, &[]), gpu(&whole, &["--kernel", "a"])] {
        assert_eq!(split(&gpu), json!(["unknown", 2_500_000, 0, 0, 0]));
        assert_eq!(gpu["unknown_ns"], 49 * 50_000);
    }
    assert_has(&partly_timed.report(&[]), &["No GPU time for 50 of 100 launches", "not known"]);
}

#[test]
fn event_times_and_captures_are_labelled() {
    let recording = steps(|job| {
        job.timing = Some(TimeSource::Events);
        job.capturing = !job.capturing;
        job.launch("a", 1_000);
    });
    assert_has(&recording.report(&[]), &["25 launches of", "from events", "25 captures", "8.90 us"]);
}

#[test]
fn a_killed_job_says_so() {
    let recording = Recording::of(|job| {
        job.launch("a", 1_000);
        job.note(
            Body::Loss(Loss { kind: LossKind::Unrecorded, count: Some(3), reason: "the disk is full".into() }),
            None,
        );
        (job.status, job.exits) = (None, false);
        job.call("cuStreamSynchronize", Body::Sync(Wait::default()), 0);
    });
    assert_has(&recording.report(&[]), &["No clean exit", "inside cuStreamSynchronize", "the disk is full"]);
}

#[test]
fn the_stuck_call_is_named_though_the_selection_leaves_it_out() {
    let recording = Recording::of(|job| {
        job.launch("a", 1_000);
        (job.status, job.exits, job.now_ns) = (None, false, 2_000_000_000);
        job.call("cuStreamSynchronize", Body::Sync(Wait::default()), 0);
    });
    assert_has(&recording.report(&["--until", "1s"]), &["inside cuStreamSynchronize"]);
}

#[test]
fn a_log_that_was_cut_down_says_so() {
    let recording = steps(|job| job.launch_all("a b", 1_000));
    assert!(!recording.report(&[]).contains("lacks"));
    let log = Recording::empty();
    std::fs::write(log.path("trace"), recording.run("show", &["--json", "--kernel", "b"]).stdout).unwrap();
    assert_has(&log.report(&[]), &["50 launches of 1 kernel", "ids are missing"]);
}

#[test]
fn an_empty_trace_is_a_report_too() {
    let recording = Recording::of(|_| {});
    assert_has(&recording.report(&[]), &["No kernel launch"]);
    assert_eq!(recording.json(&[])["kernels"], json!([]));
    assert_eq!(recording.report(&["--csv"]).lines().count(), 1);
    assert_has(&steps(|job| job.launch("a", 1)).report(&["--kernel", "b"]), &["No launch matches"]);
    let log = Recording::empty();
    std::fs::write(log.path("trace"), "").unwrap();
    assert_has(&log.report(&[]), &["empty"]);
}

#[test]
fn ranks_are_compared_and_summed() {
    let recording = Recording::empty();
    for (rank, ns) in [(0, 50_000), (1, 50_000), (2, 80_000)] {
        recording.add(Some(rank), |job| {
            job.module = 1 + rank;
            (0..30).for_each(|_| job.launch_all("a b", ns));
        });
    }
    let report = recording.json(&["--by", "rank"]);
    assert_eq!(column(&report["kernels"], "count"), json!([90, 90]));
    assert_eq!(column(&report["groups"], "name"), json!(["rank 2", "rank 0", "rank 1"]));
    assert_has(&recording.report(&[]), &["in 3 processes", "to 160 us (rank 2)", "of rank 0 alone"]);
}

/// Replays of 100 kernels of 10 us, whose call takes `call_ns`, each after `pause_ns` on the host.
fn replays(call_ns: u64, pause_ns: u64) -> Recording {
    steps(|job| {
        job.now_ns += pause_ns;
        job.graph_call_ns = call_ns;
        job.replay(&["a"; 100].join(" "), 10_000);
        job.synchronize();
    })
}

#[test]
fn what_timing_adds_to_a_replay_is_not_blamed_on_the_program() {
    // The longer call would pass for a pause of the host's.
    for call_ns in [700_000, 3_000_000] {
        let recording = replays(call_ns, 20_000);
        let gpu = gpu(&recording, &[]);
        assert_eq!(json!([gpu["bound"], gpu["typical_timing_cost_ns"]]), json!(["gpu", 49 * call_ns]));
        assert_has(&recording.report(&[]), &["Bound  Likely GPU-bound", "Timing slows graph replays"]);
    }
}

#[test]
fn the_programs_own_pause_before_a_replay_still_counts() {
    assert_eq!(gpu(&replays(700_000, 900_000), &[])["bound"], "launch");
    assert_eq!(gpu(&replays(700_000, 5_000_000), &[])["bound"], "host");
}

#[test]
fn every_large_cause_is_named() {
    let with_pause = |pause_ns| {
        steps(|job| {
            job.now_ns += pause_ns;
            for _ in 0..100 {
                job.launch("a", 10_000);
                job.now_ns += 47_000;
            }
        })
    };
    for (pause_ns, bound, causes) in [
        (0, "launch", json!(["launch"])),
        (1_200_000, "launch", json!(["launch", "host"])),
        (5_000_000, "mixed", json!(["host", "launch"])),
        (50_000_000, "host", json!(["host"])),
    ] {
        let recording = with_pause(pause_ns);
        let gpu = gpu(&recording, &[]);
        assert_eq!((&gpu["bound"], &gpu["causes"]), (&json!(bound), &causes));
        let report = recording.report(&[]);
        let answer = report.lines().next().unwrap();
        assert_eq!(answer.contains("pauses of 1 ms"), pause_ns > 0, "{answer}");
        assert_eq!(answer.contains("short waits"), bound != "host", "{answer}");
        assert_eq!(answer.contains("Held up by the host"), bound == "host", "{answer}");
    }
}

#[test]
fn a_part_of_a_trace_is_not_called_the_whole() {
    let recording = steps(|job| job.range("serve", |job| job.launch_all("a b", 50_000)));
    assert_has(&recording.report(&[]), &["Whole trace"]);
    let report = recording.report(&["--since", "1.1ms", "--range", "serve"]);
    assert_has(&report, &["Under --since 0.0011s --range 'serve': "]);
    assert!(!report.contains("Whole trace") && !report.contains("Start-up"), "{report}");
    assert_eq!(recording.json(&["--stream", "1-2"])["narrowing"], "--stream 1-2");
}

#[test]
fn a_gap_between_selected_ranges_names_the_call_outside_them() {
    let recording = steps(|job| {
        job.range("step", |job| job.launch_all("a b", 50_000));
        job.call("cuModuleLoadData", Body::Load(Image::default()), 6_000_000);
    });
    assert_has(&recording.report(&["--range", "step"]), &["in cuModuleLoadData"]);
}

#[test]
fn a_fault_and_waiting_collectives_qualify_the_figures() {
    let recording = Recording::of(|job| {
        (0..30).for_each(|_| job.launch_all("a ncclDevKernel_AllReduce", 50_000));
        job.status = Some(700);
        job.synchronize();
    });
    assert_has(&recording.report(&[]), &["The GPU faulted in pid 100", "NCCL's kernels take 50%"]);
}
