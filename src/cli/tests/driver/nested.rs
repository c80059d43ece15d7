//! Calls made inside other calls: from callbacks, from signal handlers, after a jump, across a fork.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::process::Stdio;

use cudatrace_trace::event::LossKind;
use serde_json::{Value, json};

use crate::case::{Case, Outcome, caller, column, done, files_under, of_args, program};
use crate::streamed::{Job, Tally, preloaded};
use crate::support::{Format, Traced, json_lines};

/// The calls of `nested.h` in which the driver is at work, not the shim.
const CALLS: [&str; 6] = ["wait", "copy", "load", "launch", "refused", "replay"];

fn nested(how: &str, launches: u32, calls: &[&str]) -> Case {
    println!("nested {how} {launches} {calls:?}");
    Case::new("nested").args([how, &launches.to_string()]).args(calls)
}

fn sorted(values: impl Iterator<Item = Value>) -> Vec<String> {
    let mut texts: Vec<_> = values.map(|value| value.to_string()).collect();
    texts.sort();
    texts
}

/// The trace holds each kernel that ran, and gives every call its own id and its own outcome.
/// Order is left out, since the driver takes an inner launch first and the trace the outer one.
#[track_caller]
fn assert_all_recorded(run: &Outcome) {
    let about = run.trace.display();
    let launches = run.launches();
    let succeeded = launches.iter().filter(|launch| launch["status"] == 0);
    let traced = sorted(succeeded.map(|launch| json!([launch["symbol"], launch["grid"], of_args(launch, "bytes")])));
    let ran = sorted(run.ran().into_iter().map(|line| json!([line["ran"], line["grid"], line["args"]])));
    assert_eq!(traced.len(), ran.len(), "{about}: kernels recorded, and run");
    assert!(!ran.is_empty() && traced == ran, "{about}: other kernels were recorded than ran");

    let returned = launches.iter().filter(|launch| launch.get("graph").is_none() && !launch["status"].is_null());
    let outcomes = sorted(returned.map(|launch| json!([launch["args"][0]["value"], launch["status"]])));
    assert!(outcomes == sorted(json_lines(&run.stdout).into_iter()), "{about}: a launch has another's outcome");

    let replays = run.of_type("graph_launch");
    let ids: BTreeSet<_> = launches.iter().chain(&replays).map(|line| line["id"].as_u64()).collect();
    assert_eq!(ids.len(), launches.len() + replays.len(), "{about}: an id is used twice");
    assert!(run.of_type("loss").iter().all(|loss| loss["kind"] == "gpu_times"), "{:?}", run.of_type("loss"));
    assert_eq!(run.of_type("error"), [] as [&Value; 0]);
}

/// The same where every call returned.
#[track_caller]
fn assert_whole(run: &Outcome) {
    assert_all_recorded(run);
    assert!(run.launches().iter().all(|launch| !launch["status"].is_null()), "a launch has no outcome");
    let calls = [
        ("sync", "cuStreamSynchronize"),
        ("copy", "cuMemcpyHtoD"),
        ("load", "cuModuleLoad"),
        ("graph_launch", "cuGraphLaunch"),
    ];
    for (kind, call) in calls {
        assert_eq!(column(&run.of_type(kind), "status"), json!(vec![0; run.calls(call)]), "{kind}");
    }
}

/// What the trace lacks of the kernels that `ran`, it counts. It may not know how many a lost replay had.
#[track_caller]
fn assert_recorded_or_lost(trace: &Path, ran: u64, loses_replays: bool) {
    let tally = Tally::allowing_gaps(trace);
    let uncounted = tally.losses.iter().any(|loss| loss.kind == LossKind::Unrecorded && loss.count.is_none());
    let known = tally.returned + tally.lost();
    assert!(known == ran || known < ran && uncounted && loses_replays, "{ran} ran; {}: {tally:?}", trace.display());
}

#[test]
fn launches_and_replays_from_a_callback_inside_any_call_are_recorded() {
    for call in CALLS {
        nested("callback", 4, &[call]).structured().iter().for_each(assert_whole);
    }
}

#[test]
fn launches_and_replays_from_a_signal_handler_inside_any_call_are_recorded() {
    for how in ["stack", "above", "below"] {
        for call in CALLS {
            nested(how, 4, &[call]).structured().iter().for_each(assert_whole);
        }
    }
}

#[test]
fn a_launch_inside_one_of_another_form_is_not_taken_for_it() {
    for how in ["callback", "stack", "above"] {
        nested(how, 4, &["extended"]).structured().iter().for_each(assert_whole);
        nested(how, 4, &["launch", "extended"]).structured().iter().for_each(assert_whole);
    }
}

#[test]
fn calls_nest_two_and_three_deep() {
    let chains: [&[&str]; 5] = [
        &["wait", "launch"],
        &["launch", "refused"],
        &["replay", "replay"],
        &["launch", "launch", "launch"],
        &["copy", "refused", "replay"],
    ];
    for how in ["callback", "above"] {
        for calls in chains {
            nested(how, 4, calls).structured().iter().for_each(assert_whole);
        }
    }
}

/// So many launches fill the chunk that holds the outer call's record.
#[test]
fn an_outcome_finds_its_record_after_thousands_of_inner_launches() {
    let chains: [&[&str]; 4] = [&["wait"], &["refused"], &["replay"], &["launch", "refused"]];
    for how in ["above", "callback"] {
        for calls in chains {
            assert_whole(&nested(how, 3000, calls).format(Format::Recording).run());
        }
    }
}

#[test]
fn inner_launches_get_marks_and_times_too() {
    let case = nested("callback", 4, &["launch", "refused"]).format(Format::Recording).with_extra_calls();
    let marked = case.clone().env("CUDATRACE_MARKS", "1").run();
    assert_whole(&marked);
    let last = &marked.launches().pop().unwrap()["id"];
    let marks = marked.of_type("marks").pop().unwrap();
    assert_eq!(marks["streams"], json!([{"stream": 1, "finished_id": last, "marked_id": last}]));

    let timed = case.env("CUDATRACE_TIMING", "events").run();
    assert_whole(&timed);
    for launch in timed.launches().into_iter().filter(|launch| launch.get("graph").is_none()) {
        assert_eq!(launch["gpu_end_ns"].is_u64(), launch["status"] == 0, "{launch}");
    }
}

#[test]
fn after_a_jump_out_of_a_call_deeper_launches_and_replays_are_recorded() {
    for call in CALLS {
        // Forty calls that never return are more than any fixed stack of open calls should hold.
        for times in ["1", "40"] {
            println!("jumps {times} {call}");
            Case::new("jumps").args([times, call]).structured().iter().for_each(assert_all_recorded);
        }
    }
}

#[test]
fn a_wait_that_was_jumped_out_of_never_returned_and_later_ones_did() {
    let run = Case::new("jumps").args(["1", "wait"]).format(Format::Recording).run();
    assert_eq!(column(&run.of_type("sync"), "status"), json!([0, 0, 0, null, 0, 0]));
}

#[test]
fn a_jump_out_of_the_shim_itself_loses_nothing_silently() {
    for output in ["trace", "trace.jsonl"] {
        let logs = tempfile::tempdir().unwrap();
        let (trace, log) = (logs.path().join(output), logs.path().join("log"));
        // Untraced, the launch has run by the time of the jump, so there is no run to compare with.
        let run = done(preloaded(program("jumps", &[]), &trace).args(["1", "tracer"]).env("STAND_IN_LOG", &log));
        assert!(run.status.success(), "{run:?}");
        let ran = std::fs::read_to_string(log).unwrap().matches("\"ran\"").count();
        assert_recorded_or_lost(&trace, ran as u64, true);
    }
}

#[test]
fn a_handler_that_interrupts_the_shim_itself_loses_nothing_silently() {
    for how in ["stack", "above"] {
        for output in ["trace", "trace.jsonl"] {
            let run = nested(how, 4, &["tracer"]).env("CUDATRACE_OUTPUT", output).sharing_stderr().run();
            let shown = json_lines(&run.cudatrace(&["show", "--json", output]).stdout);
            let recorded = shown.iter().filter(|line| line["type"] == "launch" && line["status"] == 0).count() as u64;
            let losses: Vec<_> = shown.iter().filter(|line| line["kind"] == "unrecorded").collect();
            let counted: u64 = losses.iter().filter_map(|loss| loss["count"].as_u64()).sum();
            let ran = run.ran().len() as u64;
            // A launch that was lost may be counted though the driver refused it, as it does two.
            let is_counted = (ran..=ran + 2).contains(&(recorded + counted));
            let is_admitted = recorded + counted < ran && losses.iter().any(|loss| loss["count"].is_null());
            assert!(is_counted || is_admitted, "{how}, {output}: {ran} ran, {recorded} recorded, {losses:?}");
        }
    }
}

#[test]
fn a_storm_of_signals_loses_nothing_silently() {
    for what in ["launch", "replay"] {
        for output in ["trace", "trace.jsonl"] {
            let folder = tempfile::tempdir().unwrap();
            let trace = folder.path().join(output);
            let run = done(preloaded(program("signal_storm", &[]), &trace).arg(what));
            assert!(run.status.success(), "{what}: {run:?}");
            assert_recorded_or_lost(&trace, run.stdout.trim().parse().unwrap(), what == "replay");
        }
    }
}

/// How many of the children of `handler_forks` died, and how many kernels their parent ran.
fn deaths_and_kernels(stdout: &str) -> (u64, u64) {
    serde_json::from_str(stdout.lines().last().unwrap()).unwrap()
}

#[test]
fn a_child_forked_by_a_handler_returns_from_it_and_gets_a_trace_of_its_own() {
    for call in CALLS.into_iter().chain(["tracer"]) {
        for format in Format::STRUCTURED {
            let run = Traced::new(program("handler_forks", &[])).arg(call).format(format).run().success();
            let (deaths, ran) = deaths_and_kernels(&run.stdout);
            assert_eq!(deaths, 0, "{call}, {format:?}");
            let (of_parent, mut of_children): (Vec<_>, _) =
                run.launches().into_iter().partition(|launch| launch["pid"] == run.pid);
            assert!(of_parent.iter().all(|launch| caller(launch) != 1), "{call}, {format:?}");
            assert_eq!(
                of_parent.iter().filter(|launch| launch["status"] == 0).count() as u64,
                ran,
                "{call}, {format:?}"
            );
            of_children.retain(|launch| caller(launch) == 1);
            assert_eq!(column(&of_children, "status"), json!(vec![0; 9]), "{call}, {format:?}");
        }
    }
}

#[test]
fn a_handler_can_fork_at_any_moment() {
    for (output, keep) in [("trace", ""), ("trace", "1M"), ("trace.jsonl", "")] {
        let folder = tempfile::tempdir().unwrap();
        let trace = folder.path().join(output);
        let run = done(preloaded(program("handler_forks", &[]), &trace).arg("anywhere").env("CUDATRACE_KEEP", keep));
        assert!(run.status.success(), "{run:?}");
        let (deaths, ran) = deaths_and_kernels(&run.stdout);
        assert_eq!(deaths, 0, "{output}, keeping {keep:?}");
        if trace.is_dir() && keep.is_empty() {
            let is_parents = |file: &Path| {
                file.file_name().unwrap().to_str().unwrap().rsplit('-').nth(1) == Some(&run.pid.to_string())
            };
            let tally = Tally::of(&files_under(&trace).into_iter().find(|file| is_parents(file)).unwrap());
            assert_eq!((tally.returned, tally.never_returned, tally.losses), (ran, 0, vec![]));
        }
    }
}

/// With a second thread, such as the sealing one, `fork` takes the heap's locks. These settings make every allocation
/// hold one through a system call, so that signals often land there.
#[test]
fn a_handler_can_fork_while_a_chunk_is_sealed() {
    let settings = ["tcache_count", "mxfast", "mmap_threshold", "top_pad", "trim_threshold"];
    let slow_heap = settings.map(|name| format!("glibc.malloc.{name}=0")).join(":");
    let folder = tempfile::tempdir().unwrap();
    let mut command = preloaded(program("handler_forks", &[]), folder.path().join("trace"));
    let run = done(command.arg("anywhere").env("CUDATRACE_KEEP", "1M").env("GLIBC_TUNABLES", slow_heap));
    assert!(run.status.success(), "{run:?}");
    assert_eq!(deaths_and_kernels(&run.stdout).0, 0);
}

/// Readers take the lock to mean that the process lives.
#[test]
fn no_child_keeps_the_lock_on_its_parents_file() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace");
    let mut command = preloaded(program("lasting_children", &[]), &trace);
    let mut parent = Job::start(command.env("CUDATRACE_KEEP", "1M").stdin(Stdio::piped()));
    let _keeps_children_alive = parent.0.stdin.take();
    assert!(parent.0.wait().unwrap().success());
    let [file] = &files_under(&trace)[..] else { panic!("the children made files") };
    File::open(file).unwrap().try_lock().expect("the parent is gone, and its lock with it");
}
