//! Every launch that returned is in the trace, under contention and after SIGKILL.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::case::{Case, column, done, launches_in, program};
use crate::streamed::{Job, Numbers, Tally, preloaded, wait_until};
use crate::support::cudatrace;

#[test]
fn thirty_two_threads_lose_double_and_tear_nothing() {
    for (name, each) in [("trace", 312_500), ("trace.jsonl", 1000)] {
        let folder = tempfile::tempdir().unwrap();
        let trace = folder.path().join(name);
        let run = done(preloaded(program("stress", &[]), &trace).args(["32", &each.to_string()]));
        assert!(run.status.success() && run.stdout.is_empty() && run.stderr.is_empty(), "{run:?}");
        let tally = Tally::of(&trace);
        assert_eq!(tally.callers.values().collect::<Vec<_>>(), [&Numbers { first: 1, last: each }; 32]);
        assert_eq!((tally.last_id, tally.never_returned, tally.losses), (32 * u64::from(each), 0, vec![]));
    }
}

/// Kills a busy program at a moment, and with settings, that follow from `seed`.
fn kill_once(app: &Path, seed: u64) {
    let random = |purpose: &str, below: u64| {
        let mut hasher = DefaultHasher::new();
        (seed, purpose).hash(&mut hasher);
        hasher.finish() % below
    };
    let (name, keep) = [("trace", ""), ("trace", ""), ("trace", "1M"), ("trace.jsonl", "")][seed as usize % 4];
    let threads = 1 + random("threads", 4);
    let folder = tempfile::tempdir().unwrap();
    let (trace, progress) = (folder.path().join(name), folder.path().join("progress"));
    fs::write(&progress, vec![0; 8 * threads as usize]).unwrap();
    let returned = || -> Vec<u64> {
        let bytes = fs::read(&progress).unwrap();
        bytes.chunks(8).map(|count| u64::from_le_bytes(count.try_into().unwrap())).collect()
    };

    let mut command = preloaded(app, &trace);
    let job = Job::start(command.args([&threads.to_string(), "5000000"]).arg(&progress).env("CUDATRACE_KEEP", keep));
    wait_until("a launch returns", || returned().iter().any(|&count| count > 0));
    std::thread::sleep(Duration::from_micros(random("delay", 1 << (8 + random("scale", 8)))));
    drop(job);

    println!("seed {seed}: {threads} threads into {name}, keeping {keep:?}");
    let tally = Tally::of(&trace);
    assert!(tally.never_returned <= threads, "{tally:?}");
    assert!(
        tally.returned > 0 && (tally.losses.is_empty() || !keep.is_empty() || name.ends_with(".jsonl")),
        "{tally:?}"
    );
    for (caller, returned) in (0..).zip(returned()) {
        // A launch can return just before the kill, with the program yet to count it.
        match tally.callers.get(&caller) {
            Some(numbers) => {
                assert!((returned..=returned + 1).contains(&numbers.last.into()), "{returned} returned: {tally:?}");
                assert!(numbers.first == 1 || tally.lost() > 0 && !keep.is_empty(), "{tally:?}");
            }
            None => {
                assert!(returned == 0 || tally.lost() >= returned && !keep.is_empty(), "{returned} returned: {tally:?}")
            }
        }
    }
}

/// `scripts/kill-test` runs this with many more seeds.
#[test]
fn a_kill_at_any_moment_loses_no_launch_that_returned() {
    let number = |variable, default| std::env::var(variable).map_or(default, |text| text.parse().unwrap());
    let (first, kills): (u64, u64) = (number("KILL_TEST_SEED", 0), number("KILL_TEST_COUNT", 12));
    let app = program("stress", &[]);
    (first..first + kills).for_each(|seed| kill_once(&app, seed));
}

#[test]
fn a_recording_holds_the_launch_that_never_returned() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, log) = (folder.path().join("trace"), folder.path().join("log"));
    let mut command = preloaded(program("saxpy", &[]), &trace);
    let job =
        Job::start(command.arg("9").env("STAND_IN_BLOCK_AT", "4").env("STAND_IN_LOG", &log).stdout(Stdio::null()));
    wait_until("the job blocks", || fs::read_to_string(&log).is_ok_and(|log| log.contains("blocked")));
    let check = || {
        let launches = launches_in(&done(cudatrace().args(["show", "--json"]).arg(&trace)).stdout);
        assert_eq!(column(&launches.iter().collect::<Vec<_>>(), "status"), json!([0, 0, 0, null]));
        assert_eq!((&launches[3]["args"][0]["value"], &launches[3]["host_ns"]), (&json!(4), &Value::Null));
    };
    check();
    drop(job);
    check();
}

#[test]
fn a_launch_from_a_signal_handler_is_recorded_or_counted() {
    for name in ["trace", "trace.jsonl"] {
        let case = Case::new("interrupted").arg("total").env("CUDATRACE_OUTPUT", name);
        let run = case.unlogged().run();
        let tally = Tally::of(&run.folder.path().join(name));
        let total: u64 = run.file("total").parse().unwrap();
        assert_eq!(tally.returned + tally.lost(), total, "{name}: {tally:?}");
    }
}
