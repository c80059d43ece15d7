//! What the screen says of a job while it runs.

use rustix::process::Signal;

use super::job::Job;
use super::terminal::Terminal;
use crate::support::{shim, stand_in_cupti, succeed};
use crate::{assert_has, names_in};

const WHY: &str = " run: cudatrace why trace \n";

#[test]
fn it_waits_for_a_job_and_follows_its_launches_steps_memory_and_later_ranks() {
    let job = Job::new();
    let top = job.watch();
    top.shows(&["waiting for a process"]);
    let mut first = job.rank(0, &[("WORLD_SIZE", "2")]);
    top.shows(&["no launch yet", "no recording of rank 1", " 1 MiB 1 MiB "]);
    first.obey(&["steps 25", "take 64"]);
    top.shows(&[" 75% 75 light", " 25% 25 heavy", "by launches", "(4 launches)", " 65 MiB 65 MiB "]);
    first.obey(&["give 0", "launch 9000"]);
    top.shows(&[" 9,075 light", " 1 MiB 65 MiB ", "ago: light"]);
    job.rank(1, &[]).obey(&["steps 5"]).running.end();
    top.until(|text| text.contains("1 running, 1 exited") && text.contains(" 30 heavy") && !text.contains("note:"));
}

#[test]
fn the_rate_is_of_the_window_and_falls_to_nothing() {
    let job = Job::new();
    let mut rank = job.rank(0, &[]);
    let top = Terminal::start(&job.top(&["--interval", "50ms", "--window", "1s"]), 30, 160);
    rank.obey(&["launch 50000"]);
    top.shows(&["; 0 launches/s", " light \n"]);
    rank.obey(&["steps 0"]);
    // A step has four launches and a sleep of 2 ms, so no machine makes more than 2,000 a second.
    top.until(|text| {
        let rate = text.split_once(" launches/s;").and_then(|(before, _)| before.rsplit(' ').next());
        let is_possible = |rate: f64| rate > 0.0 && rate <= 2010.0;
        rate.is_some_and(|it| it.replace(',', "").parse().is_ok_and(is_possible)) && text.contains(" 25% ")
    });
    top.shows(&["no GPU fault, failed launch or stall so far", "are not examined"]);
}

#[test]
fn gpu_times_that_come_after_their_launches_are_counted_once() {
    let job = Job::new();
    let cupti = stand_in_cupti().parent().unwrap().to_str().unwrap();
    let mut rank = job.rank(0, &[("CUDATRACE_TIMING", "1"), ("LD_LIBRARY_PATH", cupti), ("STAND_IN_NUMBER_NS", "100")]);
    let top = Terminal::start(&job.top(&["--interval", "1ms", "--window", "1h"]), 30, 160);
    top.shows(&["no launch yet"]);
    rank.obey(&["steps 100", "wait 0"]);
    top.shows(&["by GPU time, in", " 97% 10.0 ms 100 us 100 heavy", " 3% 300 us 1.00 us 300 light"]);
    rank.obey(&["launch 19700", "wait 0"]);
    top.shows(&[" 67% 20.0 ms 1.00 us 20,000 light", " 33% 10.0 ms 100 us 100 heavy"]);
}

#[test]
fn a_fault_comes_first_with_the_command_to_run_which_outlasts_the_screen() {
    let job = Job::new();
    let (mut sound, mut faulty) = (job.rank(0, &[]), job.rank(1, &[("STAND_IN_FAULT_AT", "7")]));
    sound.obey(&["steps 0"]);
    let mut top = job.watch();
    top.shows(&["2 running"]);
    faulty.obey(&["launch 10", "wait 0"]);
    let cause = " rank 1: cudaErrorIllegalAddress from cuCtxSynchronize";
    top.shows(&[cause, WHY, &format!("last call \n 1 {} FAULT ", faulty.pid)]);
    top.press("q");
    assert_eq!(top.end().code(), Some(0));
    top.shows(&[cause, WHY]);
}

#[test]
fn a_stall_and_a_stuck_call_show_and_the_stall_clears() {
    let job = Job::new();
    let hang = [("STAND_IN_HANG_AT", "1000")];
    let (mut stuck, mut idle, mut blocked) =
        (job.rank(0, &hang), job.rank(1, &[]), job.rank(2, &[("STAND_IN_BLOCK_AT", "1")]));
    let mut filtered = job.rank(3, &[("CUDATRACE_KERNEL", "heavy")]);
    let top = job.watch();
    top.shows(&["4 running"]);
    filtered.obey(&["steps 1"]);
    idle.obey(&["launch 1000"]);
    stuck.obey(&["launch 1000"]).running.tell("wait 0");
    blocked.running.tell("launch 1");
    let [stuck, stalled, blocked] = [(&stuck, "STUCK"), (&idle, "STALLED"), (&blocked, "STUCK")]
        .map(|(rank, state)| format!("{} {state}", rank.pid));
    let unseen = format!("{} running", filtered.pid);
    top.shows(&["rank 1: stalled: no CUDA call for", "2 more processes in trouble", WHY, &stalled, &stuck, &blocked]);
    top.shows(&[": cuCtxSynchronize", ": cuLaunchKernel", &unseen, "rank 3 was recorded with --kernel"]);
    idle.obey(&["steps 0"]);
    top.shows(&[": stuck in cu", "1 more process in trouble", &format!("{} running", idle.pid)]);
}

#[test]
fn a_killed_rank_has_died_and_one_that_exits_or_loses_its_file_has_not() {
    let job = Job::new();
    let mut ranks = [0, 1, 2].map(|rank| job.rank(rank, &[]));
    for rank in &mut ranks {
        rank.obey(&["launch 3"]);
    }
    let top = job.watch();
    top.shows(&["3 running"]);
    ranks[0].running.end();
    let trace = job.0.path().join("trace");
    let name = names_in(&trace).into_iter().find(|name| name.contains(&format!("-{}-", ranks[1].pid)));
    std::fs::remove_file(trace.join(name.unwrap())).unwrap();
    ranks[2].kill();
    let states =
        ["exited", "unfinished", "DIED"].iter().zip(&ranks).map(|(state, rank)| format!("{} {state}", rank.pid));
    let states = Vec::from_iter(states);
    top.shows(&[
        "rank 2: gone without reaching exit",
        WHY,
        "its file has been removed",
        &states[0],
        &states[1],
        &states[2],
    ]);
}

#[test]
fn the_end_of_the_command_shows_and_then_a_later_run() {
    let job = Job::new();
    let mut first = job.recorded();
    let top = job.watch();
    first.obey(&["launch 5"]);
    top.shows(&[" 5 light"]);
    first.running.tell("exit 7");
    assert_eq!(first.running.end(), Some(7));
    top.shows(&["the command exited with 7", WHY]);
    let _second = job.recorded();
    top.shows(&["the command exited with 7", "another run has begun", "run: cudatrace why trace --run "]);
}

#[test]
fn when_the_ring_overtakes_it_it_says_so_and_memory_and_failures_stay_right() {
    let job = Job::new();
    let mut rank = job.rank(0, &[("CUDATRACE_KEEP", "1M")]);
    let top = job.watch();
    rank.obey(&["take 8", "steps 10", "large 0"]);
    let failure = "cudaErrorInvalidValue from cuLaunchKernel";
    assert!(!top.shows(&[" 9 MiB 9 MiB ", " 10 heavy", failure]).contains("--keep"));
    top.suspend();
    rank.obey(&["give 0", "take 32", "launch 300000", "steps 10"]);
    top.signal(Signal::CONT);
    top.shows(&["dropped by --keep", " 33 MiB 33 MiB ", " 20 heavy"]);
    rank.obey(&["steps 0"]);
    assert!(!top.shows(&[failure, " 33 MiB 33 MiB "]).contains("lacks"));
}

#[test]
fn a_server_that_rebuilds_its_graphs_under_keep_has_each_launch_counted_once() {
    let job = Job::new();
    let mut rank = job.rank(0, &[("CUDATRACE_KEEP", "1M")]);
    let top = job.watch();
    top.shows(&["no launch yet"]);
    // Each round fits in the ring, and together they go round it several times.
    for round in 1..=24 {
        rank.obey(&["graphs 250"]);
        top.until(|text| text.replace(',', "").contains(&format!(" 100% {} heavy", round * 250)));
    }
    let text = top.shows(&[" 1 MiB 1 MiB "]);
    assert!(!text.contains("note:"), "{text}");
    assert_has(&job.json(&[])["notes"].to_string(), &["dropped by --keep"]);
}

#[test]
fn sampled_timing_gives_estimates() {
    let job = Job::new();
    let mut rank = job.rank(0, &[("CUDATRACE_TIMING", "sampled"), ("STAND_IN_NUMBER_NS", "100")]);
    let top = job.watch();
    rank.obey(&["steps 0"]);
    top.until(|text| text.lines().any(|line| line.contains("% ~") && line.ends_with(" heavy ")));
    let heavy = &job.json(&[])["kernels"][0];
    assert!(heavy["timed"].as_u64().unwrap() < heavy["launches"].as_u64().unwrap(), "{heavy}");
}

#[test]
fn names_that_try_to_steer_the_terminal_stay_text() {
    let job = Job::new();
    let mut rank = job.rank(0, &[("NVTX_INJECTION64_PATH", shim().to_str().unwrap())]);
    rank.obey(&["awkward 0"]);
    let top = job.watch();
    let (kernel, range) = (r"evil\u{1b}c\u{1b}[2J\u{202e}", r"range\u{1b}]0;title\u{7}\u{1b}[?1049l\nforged");
    let parts = [format!("ago: {kernel} in {range}"), format!("1 {kernel}")];
    top.shows(&[&parts[0], &parts[1]]);
    assert!(top.screen().alternate_screen());
    assert_has(&succeed(&mut job.top(&[])), &[&parts[0], kernel]);
    assert_eq!(job.json(&[])["kernels"][0]["name"], "evil\x1bc\x1b[2J\u{202e}");
}
