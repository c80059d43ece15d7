//! Finding the repeating step.

use serde_json::{Value, json};

use crate::job::{Job, Random};
use crate::{Recording, assert_has};

fn step_of(work: impl FnOnce(&mut Job)) -> Value {
    Recording::of(work).json(&[])["processes"][0]["step"].take()
}

/// Its launches, its repeats, and the launches before it.
fn outline(step: &Value) -> Value {
    json!([step["launches"], step["repeats"], step["startup_launches"]])
}

/// 51 launches, of which 48 are a layer's four, repeated.
fn model_step(job: &mut Job) {
    job.launch("embed", 1_000);
    (0..12).for_each(|_| job.launch_all("norm gemm gelu gemm", 1_000));
    job.launch_all("loss adam", 1_000);
}

#[test]
fn the_step_is_neither_a_layer_nor_start_up() {
    let step = step_of(|job| {
        (0..40).for_each(|_| job.launch("fill", 1_000));
        for _ in 0..3 {
            model_step(job);
            job.now_ns += 47_000;
        }
    });
    assert_eq!(outline(&step), json!([51, 3, 40]));
    assert_eq!(step["time"]["median_ns"], 200_000.0);
}

#[test]
fn no_kernel_need_come_once_a_step() {
    let step = step_of(|job| (0..10).for_each(|_| job.launch_all("a a b a b b b", 1_000)));
    assert_eq!(outline(&step), json!([7, 10, 0]));
}

#[test]
fn shapes_may_change_and_other_work_may_interrupt() {
    let step = step_of(|job| {
        for nth in 1..=60 {
            job.grid = nth;
            model_step(job);
            if [7, 19, 24, 45].contains(&nth) {
                job.launch_all("evaluate reduce", 1_000_000);
                job.synchronize();
            }
        }
    });
    assert_eq!(outline(&step), json!([51, 60, 0]));
    assert_eq!(step["time"]["median_ns"], 153_000.0);
}

#[test]
fn threads_streams_and_devices_may_interleave_differently_each_time() {
    let mut random = Random(1);
    let step = step_of(|job| {
        for _ in 0..20 {
            (job.tid, job.stream, job.device) = (100, 1, 0);
            job.launch_all("scatter scatter", 1_000);
            let mut left = [10u32; 3];
            while left != [0; 3] {
                let worker = random.below(3) as u32;
                if let Some(nth) = left[worker as usize].checked_sub(1) {
                    left[worker as usize] = nth;
                    (job.tid, job.stream, job.device) = (101 + worker, 1 + worker, worker);
                    job.launch(&format!("backward_{}", nth % 4), 1_000);
                }
            }
        }
    });
    assert_eq!(outline(&step), json!([32, 20, 0]));
}

#[test]
fn a_thread_with_its_own_pace_is_set_aside() {
    let mut random = Random(2);
    let step = step_of(|job| {
        for _ in 0..30 {
            for (tid, kernels) in [(100, "embed gemm loss"), (101, "back gemm back"), (100, "adam")] {
                job.tid = tid;
                job.launch_all(kernels, 1_000);
                job.tid = 102;
                (0..random.below(3)).for_each(|_| job.launch("decode_image", 1_000));
            }
        }
    });
    assert_eq!(outline(&step), json!([7, 30, 0]));
    assert_eq!(step["all_threads"], false);
}

#[test]
fn a_replay_is_one_step_and_takes_the_gpus_time() {
    let recording = Recording::of(|job| {
        job.capturing = true;
        job.launch_all("a a a a", 0);
        job.capturing = false;
        (0..50).for_each(|_| job.replay("a a a a", 25_000));
    });
    assert_has(&recording.report(&[]), &["200 launches of 1 kernel (50 graph replays, 4 captures left out)"]);
    let step = &recording.json(&[])["processes"][0]["step"];
    assert_eq!(outline(step), json!([4, 50, 0]));
    assert_eq!(
        json!([step["clock"], step["time"]["median_ns"], step["calls"]["count"]]),
        json!(["gpu", 100_000.0, 50])
    );
}

#[test]
fn a_step_is_followed_through_a_long_trace_after_a_long_start_up() {
    let report = Recording::of(|job| {
        (0..150_000).for_each(|_| job.launch_all("tune check", 1_000));
        (0..12_000).for_each(|_| model_step(job));
    })
    .json(&[]);
    let process = &report["processes"][0];
    assert_eq!(outline(&process["step"]), json!([51, 12_000, 300_000]));
    assert_eq!(process["gpus"][0]["busy_ns"], 51 * 12_000 * 1_000);
    assert_eq!(process["gpus"][0]["idle_launching_ns"], (51 * 12_000 - 1) * 2_000);
}

#[test]
fn steps_whose_kernels_vary_are_cut_at_a_marker_and_said_to_be() {
    let mut random = Random(5);
    let recording = Recording::of(|job| {
        for _ in 0..41 {
            // A library picks its kernel by the sequence's length.
            let layer = format!("norm gemm_{} gelu", random.below(3));
            job.launch("embed", 1_000);
            (0..12).for_each(|_| job.launch_all(&layer, 1_000));
            job.launch_all("loss adam", 1_000);
        }
    });
    let step = &recording.json(&[])["processes"][0]["step"];
    // Nothing marks the end of the last.
    assert_eq!(outline(step), json!([39, 40, 0]));
    assert_eq!(step["time"]["median_ns"], 117_000.0);
    assert_has(&recording.report(&[]), &["About 39 launches", "cut at each embed"]);
}

#[test]
fn two_whole_steps_are_enough_and_a_slow_first_one_is_start_up() {
    let report = Recording::of(|job| {
        for nth in 0..3 {
            job.launch("embed", 1_000);
            (0..12).for_each(|_| job.launch_all("norm gemm gelu gemm", 1_000));
            job.now_ns += if nth == 0 { 2_000_000_000 } else { 0 };
            job.launch_all("loss adam", 1_000);
        }
    })
    .json(&[]);
    let process = &report["processes"][0];
    assert_eq!(outline(&process["step"]), json!([51, 2, 51]));
    assert_eq!(process["gpus"][0]["idle_paused_ns"], 0);

    let step = step_of(|job| {
        job.launch_all("initialise seed", 1_000);
        (0..2).for_each(|_| model_step(job));
    });
    assert_eq!(outline(&step), json!([51, 2, 2]));
}

#[test]
fn chance_is_not_a_step() {
    let mut random = Random(3);
    let recording = Recording::of(|job| (0..3000).for_each(|_| job.launch(&format!("k{}", random.below(6)), 1_000)));
    assert_eq!(recording.json(&[])["processes"][0]["step"], Value::Null);
    assert_has(&recording.report(&[]), &["None found"]);
}
