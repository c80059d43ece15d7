//! Two GPUs, the order of work across streams, recent kinds of context and capture, and a failed start.

use serde_json::{Value, json};

use crate::case::{Case, Outcome, PER_THREAD, ROUTES, caller, column, newer_programs, program};
use crate::support::json_lines;

fn two_gpus(how: &str) -> impl Iterator<Item = Case> {
    let builds = [&[ROUTES[0]][..], &[ROUTES[2], PER_THREAD]].into_iter().map(|flags| program("two_gpus", flags));
    builds.map(move |app| Case::of(app).arg(how).env("STAND_IN_UNLIKE_GPUS", "1"))
}

/// The program's answers, without its remarks on `errno`.
fn said(run: &Outcome) -> Value {
    run.stdout.lines().filter(|line| line.starts_with('[')).flat_map(json_lines).collect()
}

/// The numbers of the launches of saxpy that the driver ran.
fn numbers_run(run: &Outcome) -> Vec<u32> {
    let number = |line: &&Value| u32::from_str_radix(line["args"][0].as_str().unwrap(), 16).unwrap().swap_bytes();
    run.ran().iter().map(number).collect()
}

#[test]
fn each_gpu_has_its_own_properties_and_its_own_faults() {
    for case in two_gpus("each") {
        for run in case.env("STAND_IN_FAULT_AT", "1").exact() {
            // Blocks take 41 KiB each, of 228 KiB on sm_90 and 164 on sm_80.
            assert_eq!(said(&run), json!([[0, 2, 5, 700], [1, 2, 4, 0]]));
            let mut devices = run.of_type("device");
            devices.sort_by_key(|device| device["device"].as_u64());
            assert_eq!(column(&devices, "compute_capability"), json!(["9.0", "8.0"]));
            assert_eq!(column(&devices, "multiprocessors"), json!([132, 108]));
            assert_eq!(column(&run.of_type("sync"), "device"), json!([0, 1]));
            assert_eq!(column(&run.of_type("sync"), "status"), json!([700, 0]));
        }
    }
}

#[test]
fn memory_is_on_the_gpu_of_its_stream_and_a_reset_frees_all_but_a_pools() {
    const NO_DEVICE: i32 = -2;
    for run in two_gpus("memory").flat_map(|case| case.exact()) {
        assert_eq!(said(&run), json!([[0, 1, 0], [0, 1, NO_DEVICE]]));
        assert_eq!(column(&run.of_type("alloc"), "bytes"), json!([100, 200, 300]));
        assert_eq!(column(&run.of_type("alloc"), "device"), json!([0, 1, 0]));
    }
}

#[test]
fn a_graph_runs_its_nodes_on_both_gpus() {
    for run in two_gpus("graph").flat_map(|case| case.allowing("cuKernelGetFunction").exact()) {
        assert_eq!(said(&run), json!([[0, 1, 0], [0, 2, 0], [1, 3, 0], [2, 3, 0], [3, 4, 1]]));
        assert_eq!(column(&run.ran(), "device"), json!([0, 0, 1, 0, 1]));
        assert_eq!(run.launches().into_iter().map(caller).collect::<Vec<_>>(), [0, 0, 1, 0, 1]);
    }
}

#[test]
fn launches_in_a_green_context_are_on_its_gpu() {
    const STREAM_DETACHED: i32 = 917;
    for run in two_gpus("green").flat_map(|case| case.exact()) {
        assert_eq!(said(&run), json!([[16, STREAM_DETACHED]]));
        assert_eq!(column(&run.launches(), "device"), json!([1, 1, 1]));
    }
}

#[test]
fn a_stuck_kernel_holds_up_just_what_is_ordered_behind_it() {
    const ANSWERS: &str = "\
an event before it: done
an event behind it: held
a stream that waits for the earlier event: done
a stream that waits for the later event: held
the thread's own stream: done
the legacy stream: held
the thread's own stream after the legacy one: held
a stream that only captured a wait: done
an event that the graph records after its wait: held
the context's event: held
the other GPU: done
the other GPU, waiting for that event: held
";
    for flags in [&[ROUTES[0]][..], &[ROUTES[2], PER_THREAD]] {
        let case = Case::of(program("order", flags)).env("STAND_IN_HANG_AT", "1").env("STAND_IN_HANG_ALONE", "1");
        for run in case.exact() {
            assert_eq!(run.stdout, ANSWERS);
        }
        // A stream's mark moves only if the stream does.
        let marked = case.env("CUDATRACE_MARKS", "1").with_extra_calls().run();
        let streams: Vec<_> = marked.of_type("marks").pop().unwrap()["streams"].as_array().unwrap().iter().collect();
        assert_eq!(column(&streams, "finished_id"), json!([0, 2, 0, 4, 0, 7, 9]));
    }
}

#[test]
fn recent_kinds_of_capture_and_update_run_what_they_do_untraced() {
    let outcomes: [(&str, &[u32]); 3] =
        [("recapture", &[1, 2, 3, 4]), ("graphics", &[1, 2]), ("updatable", &[1, 2, 1, 7])];
    for case in newer_programs("graph_newer") {
        for (how, numbers) in outcomes {
            let run = case.clone().arg(how).run();
            assert_eq!(numbers_run(&run), numbers, "{how}");
            let replayed = run.launches().into_iter().filter(|launch| launch.get("graph").is_some());
            assert_eq!(replayed.count(), numbers.len(), "{how}");
        }
    }
}

#[test]
fn what_a_recent_kind_of_capture_takes_in_is_no_launch() {
    for case in newer_programs("graph_newer") {
        for how in ["recapture", "graphics"] {
            let case = case.clone().arg(how);
            for run in case.exact() {
                assert_eq!(run.of_type("capture").len(), 4, "{how}");
            }
            for (mode, value) in [("CUDATRACE_MARKS", "1"), ("CUDATRACE_TIMING", "events")] {
                case.clone().env(mode, value).with_extra_calls().run().assert_exact();
            }
        }
    }
}

#[test]
fn a_node_that_the_device_can_update_is_a_loss() {
    for run in newer_programs("graph_newer").remove(0).arg("updatable").structured() {
        assert_eq!(column(&run.of_type("loss"), "kind"), json!(["unseen"]));
    }
}

#[test]
fn a_start_that_fails_and_a_child_forked_too_late_get_their_own_errors() {
    let results = |run: &Outcome| -> Vec<i32> {
        run.stdout.lines().map(|line| line.split([' ', ',']).nth(1).unwrap().parse().unwrap()).collect()
    };
    for route in ROUTES {
        let case = Case::of(program("failed_start", &[route]));
        for run in case.clone().env("STAND_IN_STRICT_FORK", "1").exact() {
            assert_eq!((results(&run), run.status.code()), (vec![0, 0, 3, 3, 3], Some(1)));
        }
        assert_eq!(results(&case.env("STAND_IN_INIT_ERROR", "100").run())[..2], [100, 3]);
    }
}
