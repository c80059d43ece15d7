//! `--timing=sampled`, on the stand-in CUPTI. A launch lasts as long as its number says.

use serde_json::Value;

use crate::case::{Case, Outcome};
use crate::cupti::{NUMBER_NS, shown, timed};
use crate::support::Format;

/// Of the ten kernels of `steps.c`.
const STEP_NS: u64 = 550 * NUMBER_NS;

fn sampled(how: &str, steps: u64) -> Case {
    timed(Case::new("steps").args([how, &steps.to_string()])).env("CUDATRACE_TIMING", "sampled")
}

fn report(run: &Outcome, flags: &[&str]) -> String {
    run.cudatrace(&[&["report", run.trace.to_str().unwrap()], flags].concat()).stdout
}

fn length_ns(launch: &Value) -> Option<u64> {
    Some(launch["gpu_end_ns"].as_u64()? - launch["gpu_start_ns"].as_u64()?)
}

/// Against the planted times.
fn median_error_ns(launches: &[Value], number_ns: u64) -> i64 {
    let error = |launch| Some(length_ns(launch)? as i64 - launch["args"][0]["value"].as_i64()? * number_ns as i64);
    let mut errors = Vec::from_iter(launches.iter().filter_map(error));
    errors.sort_unstable();
    errors[errors.len() / 2]
}

#[test]
fn a_few_replays_are_timed_whole_and_the_total_is_the_planted_one() {
    for run in sampled("awaited", 8000).unlogged().structured() {
        let launches = shown(&run.trace);
        let timed =
            Vec::from_iter(launches.chunks(10).filter(|replay| replay.iter().any(|it| length_ns(it).is_some())));
        assert!((2..40).contains(&timed.len()), "{} replays", timed.len());
        for launch in timed.into_iter().flatten() {
            assert_eq!(length_ns(launch), launch["args"][0]["value"].as_u64().map(|n| n * NUMBER_NS), "{launch}");
        }
        for by in ["kernel", "shape", "stream"] {
            let answer: Value = serde_json::from_str(&report(&run, &["--json", "--by", by])).unwrap();
            let rows = answer.get("groups").unwrap_or(&answer["kernels"]).as_array().unwrap();
            let sum = |field| rows.iter().filter_map(|row| row[field].as_u64()).sum::<u64>();
            assert_eq!((sum("total_ns"), sum("timed") + sum("estimated")), (8000 * STEP_NS, 80_000), "{answer}");
            assert_eq!((&answer["sampled"], &answer["processes"][0]["gpus"]), (&true.into(), &Value::Array(vec![])));
        }
        let text = report(&run, &[]);
        assert!(text.contains("are estimates from") && text.contains("~220"), "{text}");
        assert!(!text.contains("too low") && !text.contains("Launch-bound"), "{text}");
    }
}

#[test]
fn replays_on_two_threads_get_only_planted_times() {
    let run = sampled("threads", 3000).format(Format::Recording).unlogged().run();
    let launches = shown(&run.trace);
    // Kernels that are alike can swap times between threads, as under --timing. A spoiled time is no planted one.
    let is_planted = |ns: u64| ns.is_multiple_of(10 * NUMBER_NS) && ns <= 200 * NUMBER_NS;
    assert_eq!(launches.iter().find(|launch| length_ns(launch).is_some_and(|ns| !is_planted(ns))), None);
    assert!(launches.iter().any(|launch| length_ns(launch).is_some()));
    assert_eq!(run.of_type("loss"), [] as [&Value; 0]);
}

#[test]
fn a_few_direct_launches_get_events_and_every_launch_an_estimate() {
    // The kernels are long, so that the host runs ahead and no pair of events waits for it.
    const LONG_NUMBER_NS: u64 = 2000;
    let case = sampled("direct", 1000).env("STAND_IN_NUMBER_NS", LONG_NUMBER_NS.to_string());
    let run = case.format(Format::Recording).with_extra_calls().run();
    run.assert_exact();
    assert!((60..300).contains(&run.calls("cuEventRecord")), "{} events", run.calls("cuEventRecord"));
    let launches = shown(&run.trace);
    assert_eq!(length_ns(&launches[0]), None, "a first launch loads its kernel");
    assert!(launches.iter().all(|launch| length_ns(launch).is_none() || launch["gpu_time_from"] == "events"));
    assert!(median_error_ns(&launches, LONG_NUMBER_NS).abs() < 2000);
    // A sample that began during its call has had the call taken off, and may read short.
    let was_queued = |launch: &&Value| {
        let returned_ns = launch["time_ns"].as_u64().unwrap() + launch["host_ns"].as_u64().unwrap();
        launch["gpu_start_ns"].as_u64().is_some_and(|start_ns| start_ns > returned_ns + 1_000_000)
    };
    for launch in launches.iter().filter(was_queued) {
        let planted = launch["args"][0]["value"].as_u64().unwrap() * LONG_NUMBER_NS;
        assert!(length_ns(launch).unwrap() + 2000 >= planted, "{launch}");
    }
    let answer: Value = serde_json::from_str(&report(&run, &["--json"])).unwrap();
    let [timed, estimated] = ["timed", "estimated"].map(|field| answer["kernels"][0][field].as_u64().unwrap());
    assert_eq!(timed + estimated, 10_000, "{answer}");
}

#[test]
fn a_sample_on_an_idle_gpu_leaves_out_the_call_unless_launches_block() {
    const LONG_NUMBER_NS: u64 = 10_000;
    let error_ns = |blocking| {
        let case = sampled("idle", 3000).env("STAND_IN_NUMBER_NS", LONG_NUMBER_NS.to_string());
        let run = case.env("CUDA_LAUNCH_BLOCKING", blocking).format(Format::Recording).unlogged().run();
        median_error_ns(&shown(&run.trace), LONG_NUMBER_NS)
    };
    let (plain, blocking) = (error_ns("0"), error_ns("1"));
    assert!(plain.abs() < 25_000 && blocking > 45_000, "{plain} and {blocking} ns");
}

#[test]
fn without_cupti_graphs_go_untimed_and_the_trace_says_so() {
    let case = Case::new("steps").args(["graph", "3"]).env("CUDATRACE_TIMING", "sampled").env("CUDA_HOME", "/");
    let run = case.sharing_stderr().run();
    assert_eq!(run.stderr.matches("graphs have no GPU times").count(), 1, "{}", run.stderr);
    assert_eq!(run.of_type("loss")[0]["kind"], "gpu_times");
}

#[test]
fn diff_does_not_hold_samples_against_each_other() {
    let [a, b] = [(); 2].map(|()| sampled("graph", 300).format(Format::Recording).unlogged().run());
    let answer = a.cudatrace(&["diff", "--json", a.trace.to_str().unwrap(), b.trace.to_str().unwrap()]);
    let json: Value = serde_json::from_str(&answer.stdout).unwrap();
    assert!(answer.status.success() && json["time"].is_null() && answer.stdout.contains("are samples"), "{answer:?}");
}

/// The host runs far ahead, so a window closes while later replays are still queued.
#[test]
fn a_time_that_is_read_after_cupti_is_off_is_not_kept() {
    let case = sampled("graph", 8000).format(Format::Recording).unlogged();
    let launches = shown(&case.run().trace);
    let timed = Vec::from_iter(launches.iter().filter(|launch| length_ns(launch).is_some()));
    assert!(timed.len() >= 10);
    for launch in timed {
        assert_eq!(length_ns(launch), launch["args"][0]["value"].as_u64().map(|n| n * NUMBER_NS), "{launch}");
    }
}
