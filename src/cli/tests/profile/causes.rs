//! Each kind of cause, planted in a job whose times are known, and the like job that has none.

use cudatrace_trace::event::{Alloc, Body, Device, Direction, Free, Image, Wait};
use serde_json::{Value, json};

use crate::job::Job;
use crate::script::{MS, causes, frame, looped};
use crate::{AWKWARD, Recording, assert_has};

const NONE: [&str; 0] = [];

fn first(recording: &Recording) -> Value {
    recording.json(&[])["causes"][0].take()
}

#[track_caller]
fn assert_share(cause: &Value, share: f64) {
    assert!((cause["share"].as_f64().unwrap() - share).abs() < 0.02, "not {share}: {cause}");
}

/// 10 ms on the GPU, in a few microseconds of the host's.
fn work(job: &mut Job) {
    job.at(10).launch_all("forward backward", 5 * MS);
}

fn load(job: &mut Job) {
    job.call("cuModuleLoadData", Body::Load(Image::default()), MS);
}

#[test]
fn pauses_are_grouped_by_where_they_fall() {
    let recording = looped(|job, nth| {
        job.now_ns += u64::from(nth % 2) * 40 * MS;
        job.at(3).copy(Direction::HostToDevice, 1024, 5_000);
        job.at(4).launch("embed", 1_000);
        job.now_ns += 10 * MS;
        job.at(7).launch("head", 1_000);
    });
    assert_eq!(causes(&recording, &[]), ["host_pause train.py:3 in step", "host_pause train.py:7 in step"]);
    let cause = first(&recording);
    assert_share(&cause, 2.0 / 3.0);
    assert_eq!(json!([cause["count"], cause["first_id"]]), json!([10, 3]));
    assert_has(
        &recording.report(&[]),
        &["(data loading?) of 40.0 ms in 10 of 20 steps, between line 7 and train.py:3"],
    );
}

#[test]
fn a_pause_behind_a_full_queue_costs_nothing() {
    for timed in [true, false] {
        let recording = looped(|job, _| {
            job.timing = job.timing.filter(|_| timed);
            work(job);
            job.now_ns += 3 * MS;
            job.at(11).launch("update", MS);
            job.synchronize();
        });
        assert_eq!(causes(&recording, &[]), NONE);
    }
}

#[test]
fn what_happens_once_or_dies_down_is_no_cause() {
    let recording = looped(|job, nth| {
        job.now_ns += if nth == 12 { 500 * MS } else { 0 };
        if (1..6).contains(&nth) {
            job.at(2).call("cuMemAlloc_v2", Body::Alloc(Alloc::default()), 30 * MS);
        }
        work(job);
        job.synchronize();
    });
    assert_eq!(causes(&recording, &[]), NONE);
}

#[test]
fn a_wait_is_charged_the_idle_time_after_it_and_not_the_time_that_it_blocks() {
    let with_lag = |lag_ns: u64| {
        looped(|job, _| {
            job.at(10).launch("forward", 2 * MS);
            job.at(12).inside(&["aten::item"], 4).synchronize();
            job.now_ns += lag_ns;
        })
    };
    assert_eq!(causes(&with_lag(20_000), &[]), NONE);
    let cause = first(&with_lag(500_000));
    assert_eq!(
        json!([cause["kind"], cause["call_site"], cause["op"]]),
        json!(["blocking_wait", "train.py:12 in step", "aten::item"])
    );
    assert_share(&cause, 0.2);
}

#[test]
fn a_loop_that_reads_a_tensor_element_by_element_is_waits_and_no_pause() {
    let recording = looped(|job, _| {
        job.at(10).launch("forward", MS);
        for _ in 0..100 {
            job.at(15).copy(Direction::DeviceToHost, 4, 10_000);
            job.synchronize();
            job.now_ns += 30_000;
        }
    });
    assert_eq!(causes(&recording, &[]), ["blocking_wait train.py:15 in step"]);
    assert_has(&recording.report(&[]), &["100 a step"]);
}

#[test]
fn waits_of_a_thread_that_launches_nothing_hold_nothing_up() {
    let recording = looped(|job, _| {
        work(job);
        job.tid = 101;
        (0..10).for_each(|_| job.call("cuEventSynchronize", Body::Sync(Wait::default()), 1_000));
        job.tid = 100;
    });
    assert_eq!(causes(&recording, &[]), NONE);
}

#[test]
fn new_code_under_an_old_name_is_charged_the_time_before_its_load() {
    for timed in [true, false] {
        let recording = looped(|job, nth| {
            job.timing = job.timing.filter(|_| timed);
            job.module = 1;
            work(job);
            job.synchronize();
            job.now_ns += 89 * MS;
            job.module = 2 + nth;
            load(job.at(20));
            job.launch("fused", 1_000);
        });
        let cause = first(&recording);
        assert_eq!(json!([cause["kind"], cause["call_site"]]), json!(["recompile", "train.py:20 in step"]));
        // Of 19 steps, all but the first, whose kernel is new and not yet new again.
        assert_share(&cause, 0.9 * 18.0 / 19.0);
        assert!(!causes(&recording, &[]).concat().contains("host_pause"));
    }
}

#[test]
fn a_recompiled_kernel_is_found_where_no_step_is() {
    let recording = looped(|job, nth| {
        (job.module, job.now_ns) = (nth, job.now_ns + 50 * MS);
        load(job);
        job.launch("fused", MS);
    });
    assert_has(&recording.report(&[]), &["None found", "fused is compiled and loaded anew 19 times", "--stacks"]);
}

#[test]
fn loading_the_same_code_and_allocating_in_every_step_are_named() {
    let recording = looped(|job, _| {
        load(job.at(1));
        job.at(2).call("cuMemAlloc_v2", Body::Alloc(Alloc::default()), 2 * MS);
        work(job);
        job.synchronize();
        job.at(12).call("cuMemFree_v2", Body::Free(Free::default()), 3 * MS);
    });
    let found = ["allocation train.py:12 in step", "allocation train.py:2 in step", "module_load train.py:1 in step"];
    assert_eq!(causes(&recording, &[]), found);
}

#[test]
fn launch_overhead_leaves_out_what_tracing_adds() {
    let with_lag = |lag_ns: u64| {
        looped(|job, _| {
            for (line, kernel) in [(5, "a"), (6, "b"), (6, "c")] {
                job.now_ns += lag_ns;
                job.at(line).launch(kernel, 1_800);
            }
        })
    };
    assert_eq!(causes(&with_lag(0), &[]), NONE);
    let slow = with_lag(7_000);
    assert_eq!(causes(&slow, &[]), ["launch_overhead train.py:6 in step"]);
    // Of each 10 us, the kernel takes 1.8 and timing 1.49.
    assert_share(&first(&slow), 0.671);
}

#[test]
fn a_replay_is_not_blamed_for_being_timed_and_its_pause_has_the_replays_line() {
    let with_pause = |pause_ns: u64| {
        looped(|job, _| {
            (job.graph_call_ns, job.now_ns) = (3 * MS, job.now_ns + pause_ns);
            job.at(30).replay("a b c", 100_000);
            job.synchronize();
        })
    };
    assert_eq!(causes(&with_pause(0), &[]), NONE);
    assert_eq!(causes(&with_pause(5 * MS), &[]), ["host_pause train.py:30 in step"]);
}

/// The causes of a job with one more kernel, of 1 ms.
fn with_kernel(ops: &[&str], bytes: u64, grid: u32, stream: u32) -> Vec<String> {
    let recording = looped(|job, nth| {
        if nth == 0 {
            job.note(Body::Device(Device { multiprocessors: Some(108), ..Device::default() }), None);
        }
        (job.grid, job.stream) = (grid, stream);
        job.at(8).inside(ops, bytes).launch("suspect", MS);
        (job.grid, job.stream) = (1024, 1);
        work(job);
        job.synchronize();
    });
    causes(&recording, &[])
}

#[test]
fn a_kernel_stands_out_only_where_its_operator_or_its_grid_shows_waste() {
    let (small, large) = (1 << 20, 1 << 30);
    for (ops, bytes, grid, stream, kind) in [
        (&["aten::reshape", "aten::clone", "aten::copy_"][..], large, 1024, 1, Some("layout_copy")),
        (&["aten::to", "aten::_to_copy", "aten::copy_"], large, 1024, 1, None),
        (&["aten::scatter_add_"], small, 1024, 1, Some("slow_kernel")),
        (&["aten::scatter_add_"], large, 1024, 1, None),
        (&["aten::cumsum"], small, 1024, 1, Some("slow_kernel")),
        (&["aten::mm"], small, 1024, 1, None),
        (&[], 0, 2, 1, Some("small_grid")),
        (&[], 0, 2, 2, None),
    ] {
        let expected = Vec::from_iter(kind.map(|kind| format!("{kind} train.py:8 in step")));
        assert_eq!(with_kernel(ops, bytes, grid, stream), expected, "{ops:?} {bytes} {grid} {stream}");
    }
}

#[test]
fn many_causes_of_one_kind_leave_room_for_the_others() {
    let recording = looped(|job, _| {
        for line in 1..=12 {
            job.now_ns += 2 * MS;
            job.at(line).launch(&format!("k{line}"), 1_000);
        }
        (0..5).for_each(|_| job.at(40).synchronize());
    });
    let found = causes(&recording, &[]);
    assert_eq!((found.len(), found[7].as_str()), (8, "blocking_wait train.py:40 in step"));
}

#[test]
fn launches_that_are_left_out_are_not_pauses() {
    let recording = looped(|job, _| work(job));
    assert_eq!(causes(&recording, &["--kernel", "forward"]), NONE);
}

#[test]
fn a_cause_keeps_the_programs_text_on_its_line() {
    let recording = looped(|job, _| {
        work(job);
        job.set_stack(&[frame("train.py", 1, AWKWARD, None)], &[]).inside(&[AWKWARD], 4);
        (0..5).for_each(|_| job.synchronize());
    });
    let text = first(&recording)["text"].as_str().unwrap().to_owned();
    assert!(text.contains("Blocking waits") && !text.contains(['\n', '\x1b']), "{text}");
}
