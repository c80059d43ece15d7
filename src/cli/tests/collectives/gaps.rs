//! Jobs of which a part is missing: a rank, some calls, or the start.

use std::fs;
use std::time::Duration;

use crate::answer::ask;
use crate::job::{Job, MISMATCH};
use crate::support::{cudatrace_without_shim, finish, succeed};

const SCRIPT: &str = "init; repeat 4; all_reduce 8; done; sync";

#[test]
fn a_missing_rank_is_never_clean() {
    // With no launcher's variables, only the communicator says that there is another.
    for job in [Job::of(3), Job::of(3).with("OWN_SIZE", 3)] {
        let job = job.rank(0, &[], SCRIPT).rank(1, &[], SCRIPT);
        job.ask("why").exits(3).opens("cannot tell").opens("rank 2");
        job.ask("diff --ranks").exits(3);
    }
    Job::run(3, |_| SCRIPT.to_owned()).ask("why --rank 0,1").exits(0).says("only 2 of the job's 3 ranks");
}

#[test]
fn calls_that_a_log_lacks_are_not_taken_for_agreement_or_absence() {
    let job = Job::run(2, |_| SCRIPT.to_owned());
    let log = succeed(cudatrace_without_shim().args(["show", "--json"]).arg(job.path()));
    let (folder, mut lines) = (tempfile::tempdir().unwrap(), Vec::from_iter(log.lines()));
    let path = folder.path().join("job.jsonl");
    fs::write(&path, &log).unwrap();
    ask("why", &path).exits(0).opens("whose 4 collectives agree");
    lines.remove(lines.iter().position(|line| line.contains("\"sequence\":2")).unwrap());
    fs::write(&path, lines.join("\n") + "\n").unwrap();
    ask("why", &path).exits(3).finds_nothing().opens("some collectives are missing");
    fs::write(&path, log.replacen("\"communicator\":\"", "\"communicator\":\"no", 1)).unwrap();
    assert!(crate::answer::command("why", &path).stderr.contains("is no communicator"));
}

#[test]
fn communicators_that_cannot_be_told_apart_are_not_compared() {
    let job = Job::run(2, |_| SCRIPT.to_owned()).all(|_| "init; all_reduce 9; sync".to_owned());
    job.ask("why").exits(3).finds_nothing().opens("two processes have the same rank");
}

/// Each step uses the world, a row of eight and a column. Ranks launch different numbers of kernels, so `--keep`
/// cuts them at different steps. `last` is what a rank does in the last step but one.
fn grid(size: u32, last: impl Fn(u32) -> &'static str) -> Job {
    Job::of(size).with("CUDATRACE_KEEP", "64K").all(|rank| {
        let step = |row: &str| {
            format!(
                "repeat {}; bulk; done; on 1; {row}; on 2; reduce_scatter 4; on 0; all_reduce 2; sync",
                1 + rank % 7
            )
        };
        let (usual, own) = (step("all_gather 8"), step(last(rank)));
        format!("init; split div 8; on 0; split mod 8; repeat 600; {usual}; done; {own}; {usual}")
    })
}

#[test]
fn one_rank_in_1024_is_found_where_keep_has_cut_each_at_another_point() {
    let job = grid(1024, |rank| if rank == 777 { "all_gather 9" } else { "all_gather 8" });
    let why = finish(cudatrace_without_shim().arg("why").arg(job.path()), Duration::from_secs(900));
    let first = why.stdout.lines().next().unwrap();
    assert!(
        first.contains("rank 777 disagrees with ranks 776,778-783 on the count of all_gather #601"),
        "{}",
        why.stdout
    );
    assert!(
        why.stdout.matches("disagree").count() == 1 && why.stderr.contains("--keep"),
        "{}{}",
        why.stdout,
        why.stderr
    );
}

#[test]
fn what_keep_has_left_is_compared_and_the_rest_is_not_called_clean() {
    let job = grid(16, |_| "all_gather 8");
    let firsts = job.lines("loss").into_iter().map(|loss| loss["count"].as_u64().unwrap());
    assert!(std::collections::BTreeSet::from_iter(firsts).len() > 3, "the ranks are cut alike");
    job.ask("why").exits(3).finds_nothing().opens("--keep dropped the start");
}

#[test]
fn a_rank_is_suspected_of_missing_a_call_that_is_rarer_than_keep_s_window() {
    let script = "init; init; all_reduce 1; on 0; repeat 5000; all_reduce 2; sync; done";
    let job =
        Job::of(2).with("CUDATRACE_KEEP", "256K").hung_rank(0, 5002, &format!("{script}; on 1; all_reduce 1; wait"));
    let job = job.rank(1, &[], script);
    job.until(MISMATCH).suspects(MISMATCH, &[]).opens("rank 1 probably never entered all_reduce #2");
}

#[test]
fn communicators_that_come_and_go_leave_a_small_recording_and_no_false_finding() {
    let renewing = |last_count: u32| {
        Job::of(2).with("CUDATRACE_KEEP", "256K").with("CUDATRACE_MARKS", 1).all(|rank| {
            let step = |count| format!("renew; all_reduce {count}; repeat {}; bulk; done; sync", 1 + 3 * rank);
            format!("init; repeat 6000; {}; done; {}", step(8), step(if rank == 1 { last_count } else { 8 }))
        })
    };
    let job = renewing(8);
    let bytes: u64 = job.path().read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(bytes < 2 * (768 << 10), "{bytes} bytes");
    job.ask("why").finds_nothing().exits(0);
    renewing(9).ask("why").has("differs_in", ["count"]).exits(1);
}
