//! `show --follow` on jobs that are running.

use tempfile::tempdir;

use crate::running::{Running, eventually};
use crate::support::json_lines;
use crate::{assert_has, cudatrace_in, done, paced, saxpy};

/// The first argument of the next launch.
fn next_launch(follower: &Running) -> u64 {
    let mut lines = std::iter::repeat_with(|| json_lines(&follower.line()).remove(0));
    let launch = lines.find(|line| line["type"] == "launch" || line["type"] == "loss").unwrap();
    launch["args"][0]["value"].as_u64().unwrap_or_else(|| panic!("{launch}"))
}

#[test]
fn it_waits_for_the_first_process_takes_in_later_ones_and_ends_with_the_last() {
    let folder = tempdir().unwrap();
    let rank = |script| {
        let mut command = cudatrace_in(&folder, &["record", "-o", "trace", "sh", "-c", script]);
        Running::start(command.arg(paced()).env("PMI_RANK", "0"))
    };
    let mut first = rank("read go; $0");
    eventually(|| folder.path().join("trace").exists());
    let mut follower = Running::start(&mut cudatrace_in(&folder, &["show", "trace", "--json", "--follow"]));
    assert_eq!(first.ask("go"), "ready");
    let mut made = 0;
    // The large step fills several chunks between two looks.
    for count in [1, 2, 9000, 1] {
        first.ask(&count.to_string());
        for _ in 0..count {
            made += 1;
            assert_eq!(next_launch(&follower), made);
        }
    }
    let mut second = rank("exec $0");
    second.line();
    second.ask("1");
    assert_eq!(next_launch(&follower), 1);
    assert_eq!(first.end(), Some(0));
    second.ask("1");
    assert_eq!(next_launch(&follower), 2);
    second.signal(libc::SIGKILL);
    assert_eq!(follower.end(), Some(0));
    assert!(std::iter::from_fn(|| follower.next_line()).all(|line| !line.contains("\"launch\"")));
}

#[test]
fn with_last_it_starts_near_the_end_of_a_flight_recorder() {
    let folder = tempdir().unwrap();
    let mut job = Running::start(cudatrace_in(&folder, &["record", "-o", "trace", "--keep", "1M"]).arg(paced()));
    job.line();
    job.ask("100000");
    let follower = Running::start(&mut cudatrace_in(&folder, &["show", "trace", "-f", "--last", "2"]));
    assert_has(&follower.line(), &["#99999 "]);
    assert_has(&follower.line(), &["#100000 "]);
    job.ask("3000");
    for id in 100_001..=103_000 {
        assert_has(&follower.line(), &[&format!("#{id} ")]);
    }
}

#[test]
fn a_finished_recording_is_shown_whole_and_a_log_or_a_typo_refused() {
    let folder = tempdir().unwrap();
    for output in ["trace", "log.jsonl"] {
        done(cudatrace_in(&folder, &["record", "-o", output]).arg(saxpy()).arg("3"));
    }
    let follow = |trace| done(&mut cudatrace_in(&folder, &["show", "--follow", trace]));
    assert_eq!(follow("trace").stdout.lines().count(), 3);
    for (trace, cause) in [("log.jsonl", "tail -f"), ("typo", "No such file")] {
        let refused = follow(trace);
        assert_eq!(refused.status.code(), Some(2));
        assert_has(&refused.stderr, &[trace, cause]);
    }
}
