//! `--keep`, and following a running job. `scripts/bench keep` runs the same at full size.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use cudatrace_trace::event::{Event, LossKind};
use cudatrace_trace::read::{Selection, Trace};
use serde_json::{Value, json};

use crate::case::{Case, SAXPY, bytes_under, column, done, launches_in, program};
use crate::streamed::{Job, Tally, memory_growth, preloaded, wait_until};
use crate::support::{Format, cudatrace, json_lines, shim};

const MIB: u64 = 1 << 20;
/// Generous for the few kernels of these programs.
const DICTIONARY: u64 = 64 << 10;

/// Runs a program into `folder/trace`, keeping 2 MiB, and checks its size and its memory.
pub fn run_keeping(folder: &Path, name: &str, args: [&str; 2]) {
    let (trace, memory) = (folder.join("trace"), folder.join("memory"));
    let mut command = preloaded(program(name, &[]), &trace);
    command.env("NVTX_INJECTION64_PATH", shim());
    let run = done(command.args(args).env("CUDATRACE_KEEP", "2M").env("MEMORY_LOG", &memory));
    assert!(run.status.success() && run.stderr.is_empty(), "{run:?}");
    let bytes = bytes_under(&trace);
    assert!(bytes <= 3 * MIB + DICTIONARY, "{name} {args:?}: {bytes} bytes");
    // The part of the recording that is mapped counts as memory too.
    assert!(memory_growth(&memory) <= 4 << 10, "{name} {args:?}: {} KiB", memory_growth(&memory));
}

#[test]
fn only_the_newest_launches_stay_and_the_rest_are_counted() {
    for (threads, each) in [(1, 2_000_000), (8, 250_000), (32, 40_000)] {
        let folder = tempfile::tempdir().unwrap();
        run_keeping(folder.path(), "stress", [&threads.to_string(), &each.to_string()]);
        let tally = Tally::of(&folder.path().join("trace"));
        let total = threads * u64::from(each);
        assert_eq!((tally.last_id, tally.returned + tally.lost()), (total, total), "{tally:?}");
        assert!(tally.callers.values().all(|numbers| numbers.last == each), "{tally:?}");
        assert!(tally.losses.iter().all(|loss| loss.kind == LossKind::Evicted), "{tally:?}");
        assert!(threads > 8 || tally.returned > MIB / 64, "{tally:?}");
    }
}

/// Each thread that is using CUDA has a chunk of its own, whatever the size asked for.
#[test]
fn more_threads_than_the_size_holds_get_one_warning_and_lose_nothing_recent() {
    let case = Case::new("stress").args(["64", "10"]).env("CUDATRACE_KEEP", "1M");
    let run = case.format(Format::Recording).unlogged().sharing_stderr().run();
    assert_eq!(run.stderr.matches("outgrows --keep").count(), 1, "{}", run.stderr);
    assert_eq!(run.launches().len(), 640);
    assert!(bytes_under(&run.trace) <= 64 * (64 << 10) + MIB);
}

#[test]
fn loading_and_unloading_for_ever_takes_no_more_room() {
    for how in ["module", "library"] {
        let folder = tempfile::tempdir().unwrap();
        run_keeping(folder.path(), "reload", [how, "30000"]);
        let shown = done(cudatrace().args(["show", "--json", "--last", "2"]).arg(folder.path().join("trace")));
        let newest = &launches_in(&shown.stdout)[0];
        assert_eq!((&newest["symbol"], crate::case::of_args(newest, "size")), (&json!("twin"), json!([2, 1])));
    }
}

#[test]
fn a_graph_outlasts_the_records_that_built_and_updated_it() {
    let case = Case::new("graph_replays").args(["3", "300000"]).env("CUDATRACE_KEEP", "1M");
    let run = case.env("CUDATRACE_OUTPUT", "out").unlogged().run();
    let shown = run.cudatrace(&["show", "--json", "--last", "3", "out"]);
    let launches = launches_in(&shown.stdout);
    let launches: Vec<_> = launches.iter().collect();
    assert_eq!(column(&launches, "symbol"), json!(vec![SAXPY; 3]));
    assert_eq!(column(&launches, "grid"), json!([[1, 2, 1], [1000, 2, 1], [3, 2, 1]]));
    assert_eq!(launches[2]["graph"], json!({"id": 1, "node": 3, "replay": 300_000}));
    assert!(shown.stderr.contains("keep"), "the reader says that older launches are gone: {shown:?}");
}

#[test]
fn updates_larger_than_a_chunk_outlast_their_records() {
    let case = Case::new("graph_rewrites").args(["1200", "2", "100000"]).env("CUDATRACE_KEEP", "1M");
    let run = case.env("CUDATRACE_OUTPUT", "out").unlogged().run();
    let everything = Selection::default();
    let trace = Trace::open(&run.folder.path().join("out"), &everything).unwrap();
    let mut events = trace.sources[0].events(&everything).unwrap();
    // The oldest replays that remain are the ones whose updates may have gone.
    let mut seen = 0;
    while seen < 3 * 1200 {
        let visit = |event: Event<'_>| {
            let Event::Launch(launch) = event else { return };
            let place = launch.graph.unwrap();
            assert!(place.replay > 3, "nothing was evicted");
            assert_eq!(launch.shape.grid[0], 2 * 1200 + place.node, "{launch:?}");
            seen += 1;
        };
        events.next(visit).expect("some replays remain");
    }
}

#[test]
fn allocations_ranges_and_stacks_outlast_their_records() {
    let case = Case::new("long_lived").arg("200000").env("CUDATRACE_KEEP", "1M").env("CUDATRACE_STACKS", "1");
    let run = case.env("NVTX_INJECTION64_PATH", shim()).env("CUDATRACE_OUTPUT", "out").unlogged().run();
    let lines = json_lines(&run.cudatrace(&["show", "--json", "out"]).stdout);
    let first = lines.iter().find(|line| line["type"] == "launch").unwrap();
    assert!(first["id"].as_u64().unwrap() > 1 && first["range"] == "training", "{first}");
    assert!(lines.iter().any(|line| line["type"] == "stack" && line["stack"] == first["stack"]));

    let checked = run.cudatrace(&["check", "--json", "out"]);
    let answer: Value = serde_json::from_str(&checked.stdout).unwrap();
    let findings: Vec<_> = answer["findings"].as_array().unwrap().iter().collect();
    assert_eq!(column(&findings, "launches"), json!([[200_000]]), "{answer}");
    assert_eq!(findings[0]["certain"], true, "{answer}");
}

#[test]
fn show_follows_a_running_job() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, seen) = (folder.path().join("trace"), folder.path().join("seen"));
    let mut job = Job::start(preloaded(program("on_demand", &[]), &trace).stdin(Stdio::piped()));
    let mut orders = job.0.stdin.take().unwrap();
    writeln!(orders, "2").unwrap();
    wait_until("the job launches", || done(cudatrace().arg("show").arg(&trace)).stdout.contains("#2 "));

    let mut follow = cudatrace();
    let mut follower =
        Job::start(follow.args(["show", "--json", "--follow"]).arg(&trace).stdout(File::create(&seen).unwrap()));
    let mut total = 2;
    for more in [0, 1, 5000, 1] {
        writeln!(orders, "{more}").unwrap();
        total += more;
        wait_until("the follower catches up", || {
            let text = fs::read_to_string(&seen).unwrap();
            text.ends_with('\n') && text.matches("\"launch\"").count() >= total
        });
    }
    drop(orders);
    wait_until("the follower ends with the job", || follower.0.try_wait().unwrap().is_some());
    let launches = launches_in(&fs::read_to_string(&seen).unwrap());
    assert!(launches.iter().map(|launch| launch["id"].as_u64().unwrap()).eq(1..=total as u64));
    assert!(launches.iter().all(|launch| launch["status"] == 0));
}
