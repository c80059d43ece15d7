//! The page of two ranks with GPU times, recorded on the stand-in driver and its CUPTI.

use serde_json::json;

use super::browser::{BROWSERS, assert_shows, id_in, moment_in, shown, text, texts, tour};
use crate::support::{Build, cudatrace, stand_in_cupti, succeed};
use crate::{Recording, assert_has};

#[test]
fn ranks_with_gpu_times_share_an_axis_and_a_row_marks_the_launches_of_both() {
    let recording = Recording::empty();
    let trace = recording.path("trace");
    let mut record = cudatrace();
    record.env("LD_LIBRARY_PATH", stand_in_cupti().parent().unwrap()).env("WORLD_SIZE", "2");
    // Each kernel has eight blocks. Rank 1 begins once rank 0 has ended, so their clocks are far apart.
    let job = "RANK=0 STAND_IN_BLOCK_NS=50000 $0 5 && RANK=1 STAND_IN_BLOCK_NS=100000 $0 5";
    record.args(["record", "--timing", "-o"]).arg(&trace).args(["--", "sh", "-c", job]);
    succeed(record.arg(Build::on_driver("diff/rank.c").output("rank")));
    let (processes, launches, page) = (shown(&trace, "process"), shown(&trace, "launch"), recording.page(&[]));
    let start_of = |rank: usize| processes[rank]["start_unix_ns"].as_i64().unwrap();
    let last = launches.iter().find(|it| it["process"] == processes[1]["process"] && it["id"] == 20).unwrap();
    let last_ns = (start_of(1) - start_of(0) + last["gpu_start_ns"].as_i64().unwrap()) as f64;
    for browser in BROWSERS {
        let seen = tour(
            browser,
            json!([
                ["open", page], ["click", "#views button", "Everything"], {"painting": ["painting"]},
                ["click", "td.label", "all_reduce"], {"walked": ["walk", "n", 9]}, {"marked": ["text", "#marked"]},
                ["walk", "+", 6], {"span": ["span"]}, {"why": ["texts", "#why"]},
            ]),
        );
        let labels = texts(&seen["painting"]["texts"]).join("\n");
        assert_has(&labels, &["rank 0: GPU 0 stream 1", "rank 1: GPU 0 stream 1", "rank 1: Steps"]);
        let walked = texts(&seen["walked"]);
        assert_eq!(Vec::from_iter(walked.iter().map(|it| id_in(it))), [8, 12, 16, 20, 4, 8, 12, 16, 20]);
        assert_has(walked[3], &["Ran 400 us"]);
        assert_has(walked[8], &["Ran 800 us", "On the clock of rank 1"]);
        assert!((moment_in(walked[8], " from ") - last_ns).abs() < 1_001.0, "{last_ns} in {}", walked[8]);
        assert_shows(&seen["span"], last_ns);
        assert_eq!((text(&seen["marked"]), &seen["why"]), ("10 of 10 marked", &json!([])));
    }
}
