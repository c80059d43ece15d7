//! The pages of jobs that failed on a GPU.

use serde_json::{Value, json};

use super::browser::{BROWSERS, CHROMIUM, assert_shows, fixture, id_in, moment_in, printed, shown, text, tour};
use crate::{Recording, assert_has};

#[test]
fn a_hung_job_opens_with_its_collectives_and_each_ranks_times_are_on_the_axis() {
    let (room, trace) = (Recording::empty(), fixture("nccl-skipped"));
    let (page, answer) = (room.page_of(&trace, &[]), printed("why", &trace, &[]));
    let starts = Vec::from_iter(shown(&trace, "process").iter().map(|it| it["start_unix_ns"].as_i64().unwrap()));
    for browser in BROWSERS {
        let seen = tour(
            browser,
            json!([
                ["open", page], {"first": ["text", "h1 + * p"]}, {"opening": ["text", "#detail"]},
                ["click", "#why summary"], {"why": ["text", "#why"]},
                {"rank_0": ["click", "#why button", "rank 0"]}, {"rank_1": ["click", "#why button", "rank 1"]},
                ["walk", "+", 8], {"span": ["span"]}, {"wait": ["click_painted", "cuStreamSynchronize, never"]},
            ]),
        );
        assert_eq!(seen["first"], answer.lines().next().unwrap());
        assert_has(text(&seen["why"]), &Vec::from_iter(answer.lines()));
        assert_eq!(seen["opening"], seen["rank_0"]);
        assert_has(text(&seen["rank_0"]), &["#18 ncclDevKernel_AllReduce"]);
        let late = text(&seen["rank_1"]);
        assert_has(late, &["#18 ncclDevKernel_Broadcast", "On the clock of rank 1 that is +6.559254s"]);
        let (on_axis, own) = (moment_in(late, "Launched at "), moment_in(late, "that is "));
        assert!((on_axis - own - (starts[1] - starts[0]) as f64).abs() < 2_000.0, "{late}");
        assert_shows(&seen["span"], on_axis);
        assert_has(text(&seen["wait"]), &["cuStreamSynchronize", "It never returned"]);
    }
}

#[test]
fn a_crash_is_told_whatever_the_filter_and_a_healthy_job_has_none() {
    let (room, crash, refused) = (Recording::empty(), fixture("bad-label"), fixture("out-of-memory-ops"));
    let seen = tour(
        CHROMIUM,
        json!([
            ["open", room.page_of(&crash, &[])], {"crash": ["text", "#why"]}, {"suspect": ["text", "#detail"]},
            ["open", room.page_of(&crash, &["--kernel", "layer_norm", "--until", "25.3s"])],
            {"heading": ["text", "h1"]}, {"narrowed": ["text", "#why"]}, {"absent": ["text", "#detail"]},
            ["open", room.page_of(&refused, &[])], {"refused": ["text", "#why p"]}, {"refusal": ["text", "#detail"]},
            ["open", room.page_of(&fixture("host-deadlock-flags"), &[])], {"last": ["click", "#why button", "rank 1"]},
            ["open", room.page_of(&fixture("nccl-healthy"), &[])], {"healthy": ["texts", "#why"]},
        ]),
    );
    let answer: Value = serde_json::from_str(&printed("why", &crash, &["--json"])).unwrap();
    assert_has(text(&seen["crash"]), &["cudaErrorAssert", "nll_loss_forward"]);
    assert_eq!(answer["findings"][0]["launches"][0], id_in(text(&seen["suspect"])));
    assert_has(text(&seen["heading"]), &["--kernel 'layer_norm' --until 25.3s"]);
    assert_eq!(seen["narrowed"], seen["crash"]);
    assert_has(text(&seen["absent"]), &["is not in the timeline"]);
    assert_eq!(seen["refused"], printed("why", &refused, &[]).lines().next().unwrap());
    assert_has(text(&seen["refusal"]), &["is refused: out of memory", "aten::", "out_of_memory.py:17"]);
    assert_has(text(&seen["last"]), &["cuStreamSynchronize for stream 26", "3.68 ms from +9.523291s"]);
    assert_eq!(seen["healthy"], json!([]));
}
