//! Each replay of a graph shows the kernels that it ran, as they stood at that replay.

use serde_json::{Value, json};

use crate::case::{Case, Outcome, PER_THREAD, ROUTES, bytes_under, caller, column, distinct, program, saxpy_lines};
use crate::support::Format;

/// A graph launch takes one id and each of its kernels the next, all on its stream.
fn assert_replays_hold_their_kernels(run: &Outcome) {
    let launches = run.launches();
    let mut claimed = 0;
    for replay in run.of_type("graph_launch").into_iter().filter(|replay| replay["status"] == 0) {
        let id = replay["id"].as_u64().unwrap();
        for next in id + 1..=id + replay["kernels"].as_u64().unwrap() {
            let kernel = launches.iter().find(|launch| launch["id"] == next).unwrap();
            let place = [&kernel["graph"]["id"], &kernel["graph"]["replay"], &kernel["stream"]];
            assert_eq!(place, [&replay["graph"], &replay["replay"], &replay["stream"]]);
            claimed += 1;
        }
    }
    assert_eq!(claimed, launches.iter().filter(|launch| launch.get("graph").is_some()).count());
}

#[test]
fn captured_launches_run_only_when_their_graph_does() {
    for route in ROUTES {
        for flags in [&[route][..], &[route, PER_THREAD]] {
            for run in Case::of(program("graph_capture", flags)).exact() {
                let captures = run.of_type("capture");
                assert_eq!(captures.iter().map(|capture| caller(capture)).collect::<Vec<_>>(), [1; 9]);
                assert_eq!(captures[1]["symbol"], "first_seen_in_capture");
                assert_eq!(column(&run.of_type("graph_launch"), "replay"), json!([1, 2, 1, 2, 1, 2]));
                assert_eq!(column(&run.of_type("graph_launch"), "graph"), json!([1, 1, 2, 2, 3, 3]));
                assert_replays_hold_their_kernels(&run);
                // A captured memset has set nothing.
                assert_eq!(run.of_type("copy"), [] as [&Value; 0]);
            }
        }
    }
}

#[test]
fn spoilt_refused_and_nested_captures_are_told_from_launches() {
    for run in Case::new("graph_odd_captures").exact() {
        assert_eq!(run.of_type("capture").iter().filter(|capture| capture["symbol"].is_string()).count(), 2);
        let refused = run.records.iter().filter(|line| line["api"] == "cuGraphLaunch" && line["status"] == 400);
        assert!(refused.count() > 0, "{}", run.log);
    }
}

#[test]
fn hand_built_nested_and_cloned_graphs_show_their_kernels() {
    for route in ROUTES {
        let case = Case::of(program("graph_build", &[route]));
        for run in case.allowing("cuKernelGetFunction").exact() {
            // One node has a library's kernel. Only that call ties its function back to the image.
            assert_eq!(run.calls("cuKernelGetFunction"), 1);
            assert!(run.launches().iter().all(|launch| launch["args_from"] == "ptx"));
            assert_replays_hold_their_kernels(&run);
            let replays = run.of_type("graph_launch");
            assert_eq!(column(&replays, "kernels"), json!([2, 3, 3, 3, 1, 3, 2, 1, 0]));
            assert_eq!(column(&replays, "replay"), json!([1, 1, 1, 2, 1, 1, 1, 1, 1]));
            assert_eq!(distinct(&replays, "graph"), 8);
            assert_eq!(run.launches().pop().unwrap()["id"], replays.len() + run.ran().len());
        }
    }
}

#[test]
fn each_replay_shows_the_updates_before_it() {
    for route in ROUTES {
        for run in Case::of(program("graph_update", &[route])).exact() {
            assert_replays_hold_their_kernels(&run);
            // A node keeps its number while another is disabled.
            let fifth = run.launches().into_iter().filter(|launch| launch["graph"]["replay"] == 5);
            assert_eq!(fifth.map(|launch| launch["graph"]["node"].clone()).collect::<Value>(), json!([1, 3, 4]));
        }
    }
}

#[test]
fn what_the_host_cannot_know_is_a_loss_and_no_launch() {
    for how in ["conditional", "device"] {
        for run in Case::new("graph_unseen").arg(how).structured() {
            assert_eq!(column(&run.launches(), "grid"), column(&run.ran(), "grid"));
            assert_eq!(column(&run.of_type("loss"), "kind"), json!(["unseen"]), "{how}");
            let shown = run.cudatrace(&["show", run.trace.to_str().unwrap()]);
            assert!(shown.stderr.contains(how), "{shown:?}");
        }
    }
}

#[test]
fn a_recording_stores_a_graph_once() {
    let size = |replays: &str| {
        let case = Case::new("graph_replays").args(["200", replays]).env("CUDATRACE_OUTPUT", "graphs");
        bytes_under(&case.unlogged().run().folder.path().join("graphs"))
    };
    let per_replay = (size("101000") - size("1000")) / 100_000;
    assert!(per_replay <= 64, "{per_replay} bytes for each replay of 200 kernels");
}

#[test]
fn text_lists_the_kernels_of_a_graph_at_its_first_replay() {
    let lines = |replays| Case::new("graph_replays").args(["5", replays]).format(Format::Text).run().log.clone();
    let (once, few, more) = (lines("1"), lines("3"), lines("13"));
    assert_eq!(saxpy_lines(&once).len(), 5, "{once}");
    assert_eq!(more.lines().count(), few.lines().count() + 10, "{more}");
}

#[test]
fn a_filter_picks_kernels_out_of_graphs_and_keeps_their_ids() {
    let [whole, _] = Case::new("graph_update").exact();
    let wanted: Vec<_> = whole.launches().into_iter().filter(|launch| launch["symbol"] == "other").collect();
    for run in Case::new("graph_update").env("CUDATRACE_KERNEL", "other").structured() {
        for field in ["id", "graph", "args"] {
            assert_eq!(column(&run.launches(), field), column(&wanted, field));
        }
    }
}

#[test]
fn updates_larger_than_a_chunk_reach_replays_on_any_thread() {
    Case::new("graph_rewrites").args(["1200", "2", "1"]).exact();
}
