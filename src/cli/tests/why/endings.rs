//! Jobs that fail, stall or run out of memory with no fault on the GPU, and errors that are survived.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cudatrace_trace::event::*;
use tempfile::TempDir;

use crate::answer::{Answer, ask, command};
use crate::story::*;

const GIB: u64 = 1 << 30;
const SECOND_NS: u64 = 1_000_000_000;

#[test]
fn a_command_that_failed_is_neither_clean_nor_a_cuda_error() {
    let ask = |code, signal| Story::new().until(3).wait().exit().ended(code, signal, 0).ask("why");
    ask(Some(0), None).exits(0).finds_nothing().says("the command exited with 0");
    let answer = ask(Some(1), None);
    assert!(answer.suspects("job_failed", &[]).exits(3).text.starts_with("the command exited with 1"));
    assert_eq!(answer.findings()[0]["command"]["exit_code"], 1);
    ask(None, Some(11)).exits(3).says("killed by SIGSEGV").says("a crash on the host");
    ask(Some(137), None).exits(3).says("SIGKILL comes from");
}

#[test]
fn how_the_command_ended_survives_a_log() {
    let mut story = Story::new();
    let log = story.folder.path().join("log.jsonl");
    story.until(3).wait().ended(None, Some(9), 60);
    std::fs::write(&log, command("show --json", story.close()).stdout).unwrap();
    assert_eq!(ask("why", &log).says("it had stalled: no CUDA call for 60.0 s").json, story.ask("why").json);
}

#[test]
fn a_failure_on_the_gpu_explains_the_exit_code() {
    let answer = Story::new().scale(X).fault().exit().ended(Some(1), None, 0).ask("why");
    assert_eq!(answer.is_sure_of("device_fault", &[1]).findings().len(), 1);
}

#[test]
fn a_kill_just_after_a_wait_began_need_not_be_a_hang() {
    let ask = |after_s| Story::new().scale(X).returning(None).wait().ended(None, Some(2), after_s).ask("why");
    ask(0).says("killed by SIGINT").says("need not be a hang");
    ask(90).says("90.0 s after that call began").lacks("need not");
}

#[test]
fn leaving_by_exit_s_back_door_is_clean_if_the_command_succeeded() {
    Story::new().until(3).wait().ended(Some(0), None, 0).ask("why").exits(0).finds_nothing();
}

/// One rank of a job that began ten minutes ago.
fn rank(folder: &Arc<TempDir>, rank: u32) -> Story {
    let began = SystemTime::now() - Duration::from_secs(600);
    Story::bare(folder.clone(), |process, _| {
        (process.key, process.pid, process.rank) = (format!("rank-{rank}"), 100 + rank, Some(rank));
        process.start_unix_ns = began.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_nanos() as u64;
    })
}

/// Asks about ranks that are alive, each of which has made the calls that `calls` gives it.
fn while_alive(ranks: u32, calls: impl Fn(u32, &mut Story)) -> Answer {
    let folder = Arc::new(tempfile::tempdir().unwrap());
    let lock = |number| {
        let mut story = rank(&folder, number);
        calls(number, &mut story);
        story.close();
        let file = File::open(&story.path).unwrap();
        file.lock().unwrap();
        file
    };
    let _locks: Vec<_> = (0..ranks).map(lock).collect();
    ask("why", folder.path())
}

#[test]
fn a_live_job_that_has_gone_quiet_is_stalled_and_each_rank_has_its_last_line() {
    let answer = while_alive(2, |rank, story| _ = story.at(5).until(20).at(10 + rank).wait());
    answer.suspects("stalled", &[]).exits(1).says("since +0.000021s").says("job.py:10").says("job.py:11");
    assert_eq!(answer.findings()[0]["last_calls"][1]["call_site"], "job.py:11 in main");

    let answer = while_alive(40, |rank, story| _ = story.until(3).at(if rank == 17 { 8 } else { 9 }).wait());
    answer.says("rank 17 is alive").says("ranks 0-16,18-39");
}

#[test]
fn a_stall_is_measured_against_the_job_s_own_step_and_not_its_start_up() {
    let with_pauses = |at: &'static [u64]| {
        while_alive(1, move |_, story| {
            for id in 1..=100 {
                story.now_ns += if at.contains(&id) { 150 * SECOND_NS } else { 0 };
                story.scale(X).wait();
            }
        })
    };
    with_pauses(&[2, 3]).suspects("stalled", &[]);
    with_pauses(&[45, 90]).exits(0).finds_nothing().says("there has been no CUDA call for");
}

#[test]
fn a_quiet_process_is_no_stall_while_another_gets_on_or_a_filter_hides_its_launches() {
    let answer = while_alive(2, |rank, story| {
        // The second rank's calls are dated ahead, so that they are recent however slow the test is.
        story.now_ns = u64::from(rank) * 6000 * SECOND_NS;
        story.until(3).wait();
    });
    answer.exits(0).finds_nothing().says("no CUDA call for");

    let mut story = Story::of(|process, _| process.modes.kernel = Some("scale".into()));
    story.scale(X).wait().close();
    let alive = File::open(&story.path).unwrap();
    alive.lock().unwrap();
    story.ask("why").finds_nothing();
}

#[test]
fn a_rank_that_is_quiet_comes_before_those_that_wait_for_it_in_a_collective() {
    let answer = while_alive(2, |rank, story| {
        story.scale(X).wait();
        if rank == 0 {
            story.scale(X).launch(&shape("ncclDevKernel_AllReduce", &[]), Some(&[])).returning(None).wait();
        }
    });
    let kinds: Vec<_> = answer.findings().iter().map(|it| (it["kind"].as_str(), it["rank"].as_u64())).collect();
    assert_eq!(kinds, [(Some("stalled"), Some(1)), (Some("unfinished"), Some(0))]);
    assert_eq!(answer.findings()[1]["launches"][0], 3);
}

/// 8 GiB from line 3, and then 1 GiB a step from line 9.
fn leaking(steps: u64) -> Story {
    let mut story = Story::new();
    story.at(3).alloc_of(Y, 8 * GIB, Memory::Device);
    for step in 0..steps {
        story.at(9).alloc_of(Y + (8 + step) * GIB, GIB, Memory::Device).until(10 * (step + 1)).wait();
    }
    story
}

#[test]
fn running_out_of_memory_says_who_holds_it() {
    let mut story = leaking(70);
    story.at(11).returning(2).alloc_of(0, 4 * GIB, Memory::Device).free(Y).exit();
    let answer = story.ended(Some(1), None, 0).ask("why");
    answer.is_sure_of("out_of_memory", &[]).says("4 GiB could not be allocated").says("called from job.py:11");
    answer.says("78.0 GiB of the GPU's 80 GiB").says("70 GiB in 70 allocations from job.py:9").lacks("nvidia-smi");

    Story::new().returning(2).alloc(0, Memory::Device).exit().ask("why").says("who else is on the GPU");
    Story::new().returning(2).alloc_of(0, 90 * GIB, Memory::Device).exit().ask("why").says("more than the GPU has");
}

#[test]
fn memory_that_was_still_growing_is_a_guess_at_why_a_job_failed() {
    let answer = leaking(20).exit().ended(Some(1), None, 0).ask("why");
    answer
        .suspects("job_failed", &[])
        .says("may have run out of memory")
        .says("20 GiB in 20 allocations from job.py:9");
    leaking(20).exit().ended(Some(0), None, 0).ask("why").exits(0).lacks("memory");
    leaking(20).until(2000).wait().exit().ended(Some(1), None, 0).ask("why").exits(3).lacks("memory");
}

#[test]
fn an_allocation_that_was_retried_is_survived_even_if_the_job_fails_later() {
    let mut story = Story::new();
    story.returning(2).alloc(0, Memory::Device).free(X).alloc(Y, Memory::Device).scale(Y).wait().exit();
    story.ended(Some(1), None, 0).ask("why").suspects("job_failed", &[]).says("went on after 1 failed call");
}

#[test]
fn a_look_up_that_was_survived_is_at_most_a_note() {
    let ask = |object: &str, goes_on: bool| {
        let image = Image { symbol: Some(SCALE.into()), object: Some(object.into()), ..Image::default() };
        let mut story = Story::new();
        story.returning(209).call("cuLibraryGetKernel", Body::Error(image));
        story.until(goes_on.into()).wait().exit().ask("why")
    };
    assert_eq!(ask("/lib/libnccl.so.2", true).exits(0).finds_nothing().text.lines().count(), 1);
    assert_eq!(ask("/srv/app", true).exits(0).suspects("recovered_call", &[]).text.lines().count(), 2);
    ask("/lib/libnccl.so.2", false).is_sure_of("no_code", &[]);
}

#[test]
fn a_rejected_launch_is_survived_only_by_a_library_that_tries_another() {
    let ask = |object: &str| {
        let shape = shape_with("tried", &[], |facts| facts.object = Some(object.into()));
        Story::new().returning(701).launch(&shape, Some(&[])).scale(X).wait().exit().ask("why")
    };
    ask("/lib/libcudnn_engines.so.9").exits(0);
    ask("/srv/app").is_sure_of("rejected_launch", &[1]);
}

#[test]
fn a_forked_child_is_told_that_its_parent_had_initialised_cuda() {
    let folder = Arc::new(tempfile::tempdir().unwrap());
    let mut child = Story::bare(folder, |process, _| process.cuda_parent = Some(41));
    child.returning(3).call("cuInit", Body::Error(Image::default())).returning(3).alloc(0, Memory::Device).exit();
    let answer = child.ask("why");
    answer.is_sure_of("failed_call", &[]).says("a fork of pid 41, which had already initialised CUDA");
    assert_eq!(answer.findings().len(), 1);
}

#[test]
fn a_log_that_stops_short_of_exit_is_not_called_clean() {
    let mut story = Story::new();
    let log = story.folder.path().join("log.jsonl");
    std::fs::write(&log, command("show --json", story.until(3).wait().close()).stdout).unwrap();
    ask("why", &log).exits(3).finds_nothing().says("may be stuck or have been killed");
}

#[test]
fn a_job_that_gave_up_after_a_time_out_had_stalled() {
    let mut story = Story::new();
    story.at(5).until(20).wait().now_ns += 70 * SECOND_NS;
    story.at(1).free(X).stack = None;
    let answer = story.wait().exit().ended(Some(1), None, 0).ask("why");
    answer.suspects("job_failed", &[]).says("no CUDA call for 70.0 s, since +0.000022s").says("last line: job.py:5");
}

#[test]
fn a_rank_that_left_comes_before_those_that_waited_for_it() {
    let folder = Arc::new(tempfile::tempdir().unwrap());
    let collective = shape("ncclDevKernel_AllReduce", &[]);
    rank(&folder, 0).scale(X).wait().launch(&collective, Some(&[])).returning(None).wait().close();
    rank(&folder, 1).at(30).scale(X).wait().exit().close();
    let answer = ask("why", folder.path());
    answer.suspects("job_failed", &[]).exits(1).says("job.py:30").says("launch #2 of ncclDevKernel_AllReduce");
    assert!(answer.text.starts_with("rank 1, pid 101 on node7: it reached exit"), "{}", answer.text);
}
