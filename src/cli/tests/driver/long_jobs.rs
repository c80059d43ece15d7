//! What a job that runs for a month does to `--keep` and `--marks`.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;

use cudatrace_trace::event::LossKind;
use serde_json::{Value, json};

use crate::case::{Case, bytes_under, column, done, launches_in, program};
use crate::keep::run_keeping;
use crate::streamed::{Job, Tally, preloaded, wait_until};
use crate::support::{Format, cudatrace, json_lines};

/// Several times what 1 MiB holds.
const MANY: &str = "150000";

fn ask(verb: &str, trace: &Path) -> (Option<i32>, Value) {
    let answer = done(cudatrace().args([verb, "--json"]).arg(trace));
    (answer.status.code(), serde_json::from_str(&answer.stdout).unwrap_or_else(|_| panic!("{answer:?}")))
}

/// The launches of `why`'s first finding in order of id, and whether it is certain.
#[track_caller]
fn blamed(trace: &Path) -> (Vec<u64>, bool) {
    let (code, answer) = ask("why", trace);
    assert_eq!(code, Some(1), "{answer}");
    let mut launches: Vec<u64> = serde_json::from_value(answer["findings"][0]["launches"].clone()).unwrap();
    launches.sort();
    (launches, answer["findings"][0]["certain"] == true)
}

/// Runs `goes_on` until it waits for the stream on which kernel `hang_at` never ends.
fn hang(trace: &Path, args: [&str; 2], hang_at: u64, settings: &[(&str, &str)]) -> Job {
    let mut command = preloaded(program("goes_on", &[]), trace);
    command.args(args).env("STAND_IN_HANG_AT", hang_at.to_string()).env("STAND_IN_HANG_ALONE", "1");
    let mut job = Job::start(command.envs(settings.iter().copied()).stdout(Stdio::piped()));
    let mut lines = BufReader::new(job.0.stdout.as_mut().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "waiting");
    let is_blocked = |line: &Value| line["type"] == "sync" && line["status"].is_null();
    let shown = || json_lines(&done(cudatrace().args(["show", "--json", "--last", "1"]).arg(trace)).stdout);
    wait_until("the job blocks", || shown().iter().any(is_blocked));
    job
}

#[test]
fn whatever_a_job_makes_and_ends_its_recording_stays_small_and_knows_what_lasts() {
    for (what, cycles) in
        [("graphs", "3000"), ("large_graphs", "100"), ("streams", "40000"), ("threads", "20000"), ("ranges", "200000")]
    {
        let folder = tempfile::tempdir().unwrap();
        run_keeping(folder.path(), "churn", [what, cycles]);
        let trace = folder.path().join("trace");
        let lines = json_lines(&done(cudatrace().args(["show", "--json"]).arg(&trace)).stdout);
        let of_type = |kind: &str| Vec::from_iter(lines.iter().filter(|line| line["type"] == kind));
        assert_eq!(column(&of_type("loss"), "kind"), json!(["evicted"]), "{what}");
        let launches = of_type("launch");
        assert!(launches.len() > 2000 && launches.iter().all(|launch| launch["symbol"].is_string()), "{what}");
        let is_declared = |launch: &&Value| of_type("stream").iter().any(|it| it["stream"] == launch["stream"]);
        let last = &launches[launches.len() - 4..];
        assert!(launches[..3].iter().chain(last).all(is_declared), "{what}");
        assert_eq!(column(last, "symbol"), json!(["lasting", "lasting", "lasting", "_Z4fillPf"]), "{what}");

        let (_, checked) = ask("check", &trace);
        let first = &checked["findings"][0];
        assert_eq!((&first["kind"], &first["launches"]), (&json!("freed_pointer"), &json!([last[3]["id"]])), "{what}");
    }
}

#[test]
fn entries_in_pieces_are_read_after_compaction_and_while_they_are_written() {
    let folder = tempfile::tempdir().unwrap();
    let mut record = cudatrace();
    record.args(["record", "--keep", "1M", "-o"]).arg(folder.path()).arg("--");
    assert!(done(record.arg(program("churn", &[])).args(["graphs", "1000"])).status.success());
    let shown = done(cudatrace().args(["show", "--json", "--last", "54"]).arg(folder.path()));
    let launches = launches_in(&shown.stdout);
    assert_eq!(column(&[&launches[0], &launches[50]], "symbol"), json!([crate::case::SAXPY, "lasting"]));

    let trace = folder.path().join("live");
    let mut command = preloaded(program("churn", &[]), &trace);
    let _job = Job::start(command.args(["graphs", "2000000000"]).env("CUDATRACE_KEEP", "1M"));
    wait_until("the ring is full", || trace.exists() && bytes_under(&trace) > 1 << 20);
    for _ in 0..10 {
        let lines = json_lines(&done(cudatrace().args(["show", "--json"]).arg(&trace)).stdout);
        let is_sound = |line: &&Value| match line["type"].as_str() {
            Some("launch") => line["symbol"] == crate::case::SAXPY,
            Some("loss") => line["kind"] == "evicted",
            _ => true,
        };
        assert_eq!(lines.iter().find(|line| !is_sound(line)), None);
    }
}

#[test]
fn a_stuck_launch_is_kept_however_much_follows_it() {
    let settings = [("CUDATRACE_KEEP", "1M"), ("CUDATRACE_MARKS", "1")];
    for how in ["same", "other", "thread"] {
        let folder = tempfile::tempdir().unwrap();
        let job = hang(folder.path(), [how, MANY], 38, &settings);
        let shown = || cudatrace().args(["show", "--id", "38"]).arg(folder.path()).output().unwrap().stdout;
        assert_eq!(blamed(folder.path()), (vec![38], true), "{how}, live");
        assert!(shown().starts_with(b"#38 "), "{how}, live");
        drop(job);
        assert_eq!(blamed(folder.path()), (vec![38], true), "{how}, killed");
        assert!(shown().starts_with(b"#38 "), "{how}, killed");
        assert!(bytes_under(folder.path()) < 2 << 20, "{how}");
        // Only `why` and `show --id` read what lies before the rest.
        let tally = Tally::of(folder.path());
        assert!(tally.losses.iter().all(|loss| loss.kind == LossKind::Evicted) && tally.lost() > 100, "{tally:?}");
    }
    let folder = tempfile::tempdir().unwrap();
    drop(hang(folder.path(), ["graph", MANY], 38, &settings));
    // It is in the eighth replay, and each takes six ids.
    assert_eq!(blamed(folder.path()), (Vec::from_iter(44..=48), false));
}

#[test]
fn a_faulting_launch_is_kept_too() {
    let case = Case::new("goes_on").args(["same", MANY]).env("CUDATRACE_KEEP", "1M").env("STAND_IN_FAULT_AT", "38");
    for (marks, launches, is_certain) in [("1", 38..=38, true), ("8", 33..=40, false)] {
        let run = case.clone().env("CUDATRACE_MARKS", marks).env("CUDATRACE_OUTPUT", "out").unlogged().run();
        assert_eq!(blamed(&run.folder.path().join("out")), (launches.collect(), is_certain));
    }
}

#[test]
fn a_healthy_job_under_keep_and_marks_is_clean_and_says_what_was_examined() {
    for marks in ["1", "32"] {
        let case = Case::new("goes_on").args(["other", MANY]).env("CUDATRACE_KEEP", "1M").env("CUDATRACE_MARKS", marks);
        let answer = case.env("CUDATRACE_OUTPUT", "out").unlogged().run().cudatrace(&["why", "out"]);
        assert!(answer.status.success() && answer.stdout.contains("launches that --keep left"), "{answer:?}");
    }
}

#[test]
fn streams_that_are_gone_leave_their_slots_to_new_ones() {
    let folder = tempfile::tempdir().unwrap();
    drop(hang(folder.path(), ["before", "9000"], 9038, &[("CUDATRACE_MARKS", "1")]));
    assert_eq!(blamed(folder.path()), (vec![9038], true));
}

#[test]
fn shared_marks_leave_as_many_candidates() {
    let case = Case::new("saxpy").arg("100").env("CUDATRACE_MARKS", "8").with_extra_calls();
    for run in case.exact() {
        assert_eq!(run.calls("cuStreamWriteValue"), 12);
        assert_eq!(run.of_type("process")[0]["modes"]["marks_every"], 8);
    }
    for (culprit, candidates) in [(1, 1..=8), (40, 33..=40), (41, 41..=48), (99, 97..=100)] {
        let expected = (Vec::from_iter(candidates), false);
        let faulted = case.clone().env("STAND_IN_FAULT_AT", culprit.to_string()).format(Format::Recording).run();
        assert_eq!(blamed(&faulted.trace), expected, "a fault in {culprit}");
        let folder = tempfile::tempdir().unwrap();
        let job = hang(folder.path(), ["same", "0"], culprit, &[("CUDATRACE_MARKS", "8")]);
        if culprit == 99 {
            // No mark lags, so only the blocked call shows it, once that has lasted.
            wait_until("the call has lasted", || ask("why", folder.path()).0 == Some(1));
            assert_eq!(blamed(folder.path()), expected, "a live hang in {culprit}");
        }
        drop(job);
        assert_eq!(blamed(folder.path()), expected, "a hang in {culprit}");
    }
}

#[test]
fn marks_take_a_number_as_people_type_it() {
    for flags in [&["--marks=8"][..], &["--marks", "8"], &["--marks", "8", "--"]] {
        let folder = tempfile::tempdir().unwrap();
        let mut record = cudatrace();
        record.args(["record", "-o"]).arg(folder.path()).args(flags).arg(program("saxpy", &[])).arg("3");
        assert!(done(&mut record).status.success());
        let lines = json_lines(&done(cudatrace().args(["show", "--json"]).arg(folder.path())).stdout);
        assert_eq!(lines[0]["modes"]["marks_every"], 8, "{flags:?}");
    }
    let refused = done(cudatrace().args(["record", "--marks=often", "--", "true"]));
    assert!(refused.status.code() != Some(0) && refused.stderr.contains("how many launches"), "{refused:?}");
}

/// A busy lane has two blocks and a thread that seals them, and a reader may come at any moment between them.
#[test]
fn a_busy_thread_is_read_whole_while_it_runs_and_after_a_kill() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = preloaded(program("on_demand", &[]), folder.path());
    let mut job = Job::start(command.stdin(Stdio::piped()));
    let mut orders = job.0.stdin.take().unwrap();
    writeln!(orders, "30000").unwrap();
    wait_until("its lane is a busy one", || bytes_under(folder.path()) > 5 << 18);
    for _ in 0..20 {
        writeln!(orders, "20000").unwrap();
        let tally = Tally::of(folder.path());
        assert!(tally.losses.is_empty() && tally.returned + tally.never_returned == tally.last_id, "{tally:?}");
    }
    writeln!(orders, "1000000").unwrap();
    let before = Tally::of(folder.path()).last_id;
    drop(job);
    let tally = Tally::of(folder.path());
    assert!(tally.losses.is_empty() && tally.last_id >= before, "{tally:?}");
}

#[test]
fn the_sealing_thread_has_no_descriptor_of_the_programs_and_does_not_outlast_its_threads() {
    let run = Case::new("last_thread").arg("100000").env("CUDATRACE_OUTPUT", "out").unlogged().run();
    assert_eq!(run.stdout, "the pipe has ended\nflushed at exit\n");
    assert_eq!(Tally::of(&run.folder.path().join("out")).returned, 100_000);
}

#[test]
fn where_the_sealing_thread_cannot_work_the_launching_one_does() {
    let case = Case::new("refuse").arg("close_range").arg(program("saxpy", &[])).arg("100000");
    let run = case.env("CUDATRACE_OUTPUT", "out").unlogged().run();
    let tally = Tally::of(&run.folder.path().join("out"));
    assert_eq!((tally.returned, tally.losses), (100_000, vec![]));
}
