//! `--timing` as it is by default, on the stand-in CUPTI. A launch lasts as long as its number says.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::case::{Case, Outcome, column, distinct, done, launches_in, program};
use crate::streamed::{Job, preloaded, wait_until};
use crate::support::{Build, cudatrace, json_lines, stand_in_cupti};

pub const NUMBER_NS: u64 = 50;

fn settings() -> [(&'static str, String); 4] {
    let folder = stand_in_cupti().parent().unwrap();
    [
        ("CUDATRACE_TIMING", "1".to_owned()),
        ("LD_LIBRARY_PATH", folder.display().to_string()),
        ("STAND_IN_NUMBER_NS", NUMBER_NS.to_string()),
        ("STAND_IN_UNLIKE_GPUS", "1".to_owned()),
    ]
}

pub fn timed(case: Case) -> Case {
    settings().into_iter().fold(case, |case, (name, value)| case.env(name, value))
}

/// The kernels that ran, with the times that a live log gives on lines of their own folded in.
pub fn shown(trace: &Path) -> Vec<Value> {
    let mut launches = launches_in(&done(cudatrace().args(["show", "--json"]).arg(trace)).stdout);
    launches.retain(|launch| launch["status"] == 0);
    launches
}

/// The numbers of the launches that have no time. Each of the others has the planted one, from CUPTI.
#[track_caller]
fn untimed(trace: &Path) -> Vec<u64> {
    let launches = shown(trace);
    assert!(!launches.is_empty());
    let mut untimed = Vec::new();
    for launch in launches {
        let [number, device, launched] =
            [&launch["args"][0]["value"], &launch["device"], &launch["time_ns"]].map(|field| field.as_u64().unwrap());
        let (Some(start), Some(end)) = (launch["gpu_start_ns"].as_u64(), launch["gpu_end_ns"].as_u64()) else {
            untimed.push(number);
            continue;
        };
        assert_eq!(
            (end - start, &launch["gpu_time_from"]),
            (number * NUMBER_NS * (1 + device), &json!("cupti")),
            "{launch}"
        );
        // CUPTI's own clock is decades away, and no run outlasts a minute.
        assert!(start.abs_diff(launched) < 60_000_000_000, "{launch}");
    }
    untimed
}

#[track_caller]
fn assert_all_timed(run: &Outcome) {
    assert_eq!(untimed(&run.trace), [0; 0]);
    assert_eq!(run.of_type("loss"), [] as [&Value; 0]);
}

/// The counts of the trace's losses, all of which are of GPU times alone.
#[track_caller]
fn lost_times(run: &Outcome) -> Value {
    assert!(run.of_type("loss").iter().all(|loss| loss["kind"] == "gpu_times"), "{:?}", run.of_type("loss"));
    column(&run.of_type("loss"), "count")
}

#[test]
fn every_launch_gets_its_planted_time_and_the_driver_no_work() {
    for mode in ["1", "cupti"] {
        timed(Case::new("saxpy").arg("500")).env("CUDATRACE_TIMING", mode).exact().iter().for_each(assert_all_timed);
    }
}

#[test]
fn threads_streams_and_gpus_keep_their_own_times() {
    let case = timed(Case::new("timed").arg("threads"));
    for case in [case.clone(), case.env("STAND_IN_CUPTI_SHARED", "1")] {
        for run in case.exact() {
            assert_eq!((distinct(&run.launches(), "tid"), distinct(&run.launches(), "device")), (4, 2));
            assert_all_timed(&run);
        }
    }
}

#[test]
fn copies_and_memsets_get_their_planted_times() {
    for run in timed(Case::new("timed").arg("copies")).exact() {
        assert_all_timed(&run);
        let lines = json_lines(&done(cudatrace().args(["show", "--json"]).arg(&run.trace)).stdout);
        let copies = Vec::from_iter(lines.iter().filter(|line| line["type"] == "copy"));
        assert_eq!(copies.len(), 607);
        for copy in copies {
            let [start, end, bytes] = ["gpu_start_ns", "gpu_end_ns", "bytes"].map(|field| copy[field].as_u64());
            let planted = bytes.filter(|_| copy["status"] == 0).map(|bytes| bytes * NUMBER_NS);
            assert_eq!(end.zip(start).map(|(end, start)| end - start), planted, "{copy}");
        }
    }
}

#[test]
fn each_kernel_of_each_replay_gets_its_own_time() {
    for run in timed(Case::new("timed").arg("graphs")).exact() {
        assert_eq!(run.of_type("graph_launch").len(), 20);
        assert_all_timed(&run);
    }
}

#[test]
fn replays_of_one_kernel_on_two_gpus_keep_their_own_times() {
    timed(Case::new("timed").arg("twin_graphs")).exact().iter().for_each(assert_all_timed);
}

#[test]
fn a_dropped_record_gives_no_launch_the_time_of_a_later_one() {
    for run in timed(Case::new("saxpy").arg("30")).env("STAND_IN_CUPTI_DROP_AT", "5").exact() {
        let untimed = untimed(&run.trace);
        assert!(untimed.contains(&5), "{untimed:?}");
        assert_eq!(lost_times(&run), json!([untimed.len()]));
    }
}

#[test]
fn times_outlast_their_context() {
    timed(Case::new("timed").arg("contexts")).exact().iter().for_each(assert_all_timed);
}

#[test]
fn marks_and_times_go_together() {
    for run in timed(Case::new("saxpy").arg("100")).env("CUDATRACE_MARKS", "1").with_extra_calls().exact() {
        assert_all_timed(&run);
        assert_eq!(run.of_type("marks").pop().unwrap()["streams"][0]["finished_id"], 100);
    }
}

#[test]
fn exit_waits_for_no_kernel_and_counts_those_that_had_not_finished() {
    let case = timed(Case::new("timed").arg("unawaited")).env("STAND_IN_HANG_AT", "21").env("STAND_IN_HANG_ALONE", "1");
    for run in case.exact() {
        assert_eq!(untimed(&run.trace), Vec::from_iter(21..=30));
        assert_eq!(lost_times(&run), json!([10]));
    }
}

#[test]
fn a_blank_record_is_counted() {
    for run in timed(Case::new("saxpy").arg("30")).env("STAND_IN_CUPTI_BLANK_AT", "17").exact() {
        assert_eq!(untimed(&run.trace), [17]);
        assert_eq!(lost_times(&run), json!([1]));
    }
}

#[test]
fn no_time_is_given_that_could_be_that_of_a_dropped_record() {
    for run in timed(Case::new("saxpy").arg("30")).env("STAND_IN_CUPTI_DROP_AT", "17").exact() {
        let untimed = untimed(&run.trace);
        // Times that were collected before the drop stay.
        assert!(untimed.ends_with(&Vec::from_iter(17..=30)), "{untimed:?}");
        assert_eq!(lost_times(&run), json!([untimed.len()]));
    }
}

#[test]
fn times_reach_the_trace_while_the_job_runs_and_outlast_a_kill() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace");
    let mut job = Job::start(preloaded(program("on_demand", &[]), &trace).envs(settings()).stdin(Stdio::piped()));
    writeln!(job.0.stdin.as_mut().unwrap(), "50").unwrap();
    wait_until("all have times", || shown(&trace).iter().filter(|launch| launch["gpu_end_ns"].is_u64()).count() == 50);
    drop(job);
    assert_eq!(untimed(&trace), [0; 0]);
}

#[test]
fn forked_children_neither_take_nor_repeat_their_parents_times() {
    for run in timed(Case::new("timed").arg("forks")).env("STAND_IN_STRICT_FORK", "1").exact() {
        assert_eq!(distinct(&run.launches(), "process"), 2);
        assert_all_timed(&run);
        // Only a live log has times on lines of their own.
        assert!([0, run.launches().len()].contains(&run.of_type("gpu_time").len()));
    }
}

fn own_profiler(when: &str) -> Case {
    let build = Build::on_driver("hazards/own_profiler.c").arg(stand_in_cupti());
    timed(Case::of(build.output("own_profiler")).arg(when)).sharing_stderr()
}

fn planted(numbers: impl Iterator<Item = u64>) -> Vec<Value> {
    numbers.map(|number| json!(number * NUMBER_NS)).collect()
}

#[test]
fn a_profiler_that_starts_later_is_handed_cupti() {
    for run in own_profiler("late").exact() {
        assert_eq!(json_lines(&run.stdout), planted(21..=40));
        assert_eq!(untimed(&run.trace), Vec::from_iter(21..=40));
        assert_eq!(lost_times(&run), json!([null]));
    }
}

#[test]
fn a_profiler_that_came_first_keeps_cupti() {
    // Events time the launches instead, and those are extra calls.
    for run in own_profiler("early").with_extra_calls().exact() {
        assert_eq!(json_lines(&run.stdout), planted(1..=40));
        assert!(shown(&run.trace).iter().all(|launch| launch["gpu_time_from"] == "events"), "{}", run.log);
        assert!(run.stderr.contains("another profiler"), "{}", run.stderr);
    }
    for run in own_profiler("early").env("CUDATRACE_TIMING", "cupti").exact() {
        assert_eq!(json_lines(&run.stdout), planted(1..=40));
        assert_eq!(untimed(&run.trace), Vec::from_iter(1..=40));
        assert_eq!(lost_times(&run), json!([null]));
    }
}
