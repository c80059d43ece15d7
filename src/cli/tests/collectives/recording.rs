//! What the shim records of NCCL's calls, held against the stand-in's own log.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::job::{Job, program};
use crate::support::{Build, Format, Run, Traced, debug_shim, json_lines, kit, stand_in, stand_in_nccl, test_program};

const EVERY_KIND: &str = "all_reduce 8589934592 9 2; reduce 2 0 1 3; reduce_scatter 3 6 4; broadcast 4 4 0 2; \
    gather 5 8 0 1; scatter 6 2 0 3; all_gather 7 10; all_to_all 8 11; bcast 9 1 0 1; send 10 3 0 2; recv 11 5 0 3";
const DTYPES: [&str; 12] = [
    "int8",
    "uint8",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
    "bfloat16",
    "float8_e4m3",
    "float8_e5m2",
];

fn rank_1_of_4(program: &Path, script: &str) -> Traced {
    Traced::new(program).arg(script).env("RANK", "1").env("WORLD_SIZE", "4").env("STAND_IN_NCCL_LOG", "nccl.jsonl")
}

/// The script's runs in each structured format, whose output is as it is untraced.
fn runs(script: &str) -> [Run; 2] {
    let traced = rank_1_of_4(program(), script);
    let untraced = traced.untraced();
    Format::STRUCTURED.map(|format| {
        let run = traced.clone().format(format).run().success();
        assert_eq!(run.stdout, untraced.stdout);
        run
    })
}

fn column(run: &Run, field: &str) -> Value {
    run.of_type("collective").iter().map(|call| call[field].clone()).collect()
}

#[track_caller]
fn equals_the_log(run: &Run) {
    let logged = json_lines(&fs::read_to_string(run.folder.path().join("nccl.jsonl")).unwrap());
    let as_logged = |call: &&Value| {
        let place = |names: &[&str], field: &str| names.iter().position(|name| call[field] == *name).unwrap_or(0);
        let operation = call["operation"].as_str().unwrap().replace('_', "");
        let target = call["root"].as_i64().or(call["peer"].as_i64()).unwrap_or(0);
        let (dtype, op) = (place(&DTYPES, "dtype"), place(&["sum", "prod", "max", "min", "avg"], "reduction"));
        json!([call["rank"], call["ranks"], format!("nccl{operation}"), call["count"], dtype, op, target])
    };
    let expected = logged.iter().map(|it| {
        let call = it["call"].as_str().unwrap().to_lowercase();
        json!([it["rank"], it["ranks"], call, it["count"], it["dtype"], it["op"], it["target"]])
    });
    assert!(!logged.is_empty());
    assert_eq!(Vec::from_iter(run.of_type("collective").iter().map(as_logged)), Vec::from_iter(expected));
}

#[test]
fn every_kind_of_call_is_recorded_once_with_its_launch() {
    for run in runs(&format!("init; repeat 2; {EVERY_KIND}; config; done")) {
        equals_the_log(&run);
        let sequences = (1..=9).chain([1, 1]).chain(10..=18).chain([2, 2]);
        assert_eq!(column(&run, "sequence"), Value::from_iter(sequences));
        assert_eq!(column(&run, "launches"), Value::from_iter((1..=22).map(|id| json!([id]))));
        assert_eq!(column(&run, "stream"), Value::from_iter(run.launches().iter().map(|it| it["stream"].clone())));
    }
}

#[test]
fn another_thread_s_launches_carry_nothing() {
    let run = rank_1_of_4(program(), "init; beside; repeat 5000; all_reduce 1; done")
        .format(Format::Recording)
        .run()
        .success();
    let own = run.launches().into_iter().filter(|launch| launch["symbol"] == "ncclDevKernel_AllReduce");
    assert_eq!(column(&run, "launches"), Value::from_iter(own.map(|launch| json!([launch["id"]]))));
    assert_eq!(column(&run, "sequence"), Value::from_iter(1..=5000));
}

#[test]
fn calls_are_seen_however_the_library_was_loaded() {
    let by_dlsym = Build::for_nccl("collectives/rank.c").arg("-DNCCL_BY_DLSYM").finds(stand_in_nccl()).output("rank");
    let script = format!("init scalable; split mod 1; {EVERY_KIND}");
    equals_the_log(&rank_1_of_4(&by_dlsym, &script).run().success());
    equals_the_log(&rank_1_of_4(program(), &script).preload(debug_shim()).run().success());
    let python = Traced::new(kit("python").join("bin/python")).arg(test_program("collectives/by_ctypes.py"));
    equals_the_log(&python.args([stand_in(), stand_in_nccl()]).env("STAND_IN_NCCL_LOG", "nccl.jsonl").run().success());
}

#[test]
fn kernels_with_no_calls_are_said_to_be_so() {
    let linked_in = Build::for_nccl("collectives/rank.c").source("stand-in/nccl.c").output("rank");
    let run =
        Traced::new(linked_in).arg("init; all_reduce 4; sync").env("OWN_SIZE", "2").format(Format::Recording).run();
    assert!(run.of_type("collective").is_empty());
    let why = crate::answer::ask("why", &run.trace);
    why.exits(0).opens("NCCL launched 1 kernel with no recorded call, as when it is linked statically").lacks("agree");
    crate::answer::ask("report", &run.trace).says("1 kernel ran with no recorded call");
}

#[test]
fn a_group_s_calls_share_the_launch_of_their_communicator() {
    let script = "init; init; {; {; all_reduce 1; }; stream 1; send 2 7 0 0; kernel between; on 0; stream 2; recv 3 7 0 2; }; \
                  {; }; {; all_reduce 4; }; all_reduce 5";
    for run in runs(script) {
        equals_the_log(&run);
        assert_eq!(column(&run, "launches"), json!([[2], [2], [3], [4], [5]]));
        assert_eq!(column(&run, "group"), json!([1, 1, 1, 2, null]));
        assert_eq!(run.of_type("group").len(), 4);
    }
}

#[test]
fn a_group_can_be_larger_than_any_buffer() {
    for run in runs("init; repeat 2; {; repeat 3000; send 1 7 0 0; recv 1 7 0 0; done; }; done") {
        equals_the_log(&run);
        assert!(run.of_type("loss").is_empty());
        assert_eq!(column(&run, "sequence"), Value::from_iter((1..=6000).flat_map(|number| [number; 2])));
    }
}

#[test]
fn what_nccl_refuses_or_only_simulates_takes_no_number() {
    let script = "init; all_reduce 1; broadcast 2 7 0 9; {; all_reduce 3; send 4 99; }; {; all_reduce 5; simulate; }; all_reduce 6";
    for run in runs(script) {
        let calls = run.of_type("collective");
        let numbered =
            calls.iter().filter(|it| !it["sequence"].is_null()).map(|it| json!([it["count"], it["sequence"]]));
        assert_eq!(Value::from_iter(numbered), json!([[1, 1], [6, 2]]));
        assert_eq!(calls[1]["error"], "ncclInvalidArgument");
        let why = crate::answer::ask("why --all", &run.trace);
        why.exits(1).opens("NCCL refused broadcast of 2 float32, root 9").says("ncclInvalidUsage");
    }
}

#[test]
fn a_captured_call_counts_at_every_replay() {
    let script = "init; all_reduce 1; capture; kernel first; all_reduce 2; {; send 3 7 0 0; all_gather 4; }; end; \
                  replay; all_reduce 5; replay; capture; kernel first; all_reduce 6; {; send 7 7 0 0; all_gather 8; }; update; replay";
    for run in runs(script) {
        let ran = run.of_type("collective").into_iter().filter(|call| call["captured"].is_null());
        let ran = Vec::from_iter(ran.map(|call| {
            let carrier = run.launches().into_iter().find(|it| it["id"] == call["launches"][0]).unwrap();
            assert_eq!((&carrier["graph"], &carrier["stream"]), (&call["graph"], &call["stream"]));
            format!("{} #{} {}", call["count"], call["sequence"], &carrier["symbol"].as_str().unwrap()[14..17])
        }));
        let expected = "1 #1 All, 2 #2 All, 3 #1 Sen, 4 #3 Sen, 5 #4 All, 2 #5 All, 3 #2 Sen, 4 #6 Sen, 6 #7 All, 7 #3 Sen, 8 #8 Sen";
        assert_eq!(ran.join(", "), expected);
    }
}

#[test]
fn a_kernel_filter_hides_no_collective() {
    let traced = rank_1_of_4(program(), "init; capture; all_reduce 2; end; replay; replay; all_reduce 1");
    for format in Format::STRUCTURED {
        let run = traced.clone().env("CUDATRACE_KERNEL", "other").format(format).run().success();
        assert_eq!(column(&run, "sequence"), json!([null, 1, 2, 3]));
    }
}

#[test]
fn a_non_blocking_communicator_is_asked_nothing_before_it_is_ready() {
    let script = "init nonblocking; split mod 2; all_reduce 1; capture; all_reduce 2; end; replay; replay; sync";
    for run in runs(script) {
        assert_eq!(column(&run, "sequence"), json!([1, null, 2, 3]));
        assert_eq!((&column(&run, "rank")[0], &column(&run, "ranks")[0]), (&json!(0), &json!(2)));
    }
    let job = Job::run(4, |_| script.to_owned());
    job.ask("why").exits(0).finds_nothing().opens("whose 6 collectives agree").lacks("no recorded call");
}

#[test]
fn a_communicator_is_the_same_on_each_of_its_ranks_and_on_no_other() {
    // The last rank takes no part in the shrink, which must not put its later splits out of step.
    let script = |rank| {
        let shrink = if rank < 5 { "on 0; shrink 5; on 0; shrink 5" } else { "" };
        format!("init; split mod 2; split below 2; on 0; split mod 2; {shrink}; on 0; {{; split div 3; }}; init; init")
    };
    for job in [Job::of(6), Job::of(6).with("STAND_IN_NCCL_ONE_ID", 1)] {
        let lines = job.all(script).lines("communicator");
        let ids = BTreeSet::from_iter(lines.iter().map(|line| line["communicator"].as_str().unwrap()));
        let mut sizes = Vec::from_iter(ids.into_iter().map(|id| {
            let members = Vec::from_iter(lines.iter().filter(|line| line["communicator"] == id));
            let ranks = BTreeSet::from_iter(members.iter().map(|line| line["rank"].as_u64().unwrap()));
            assert!(
                members.iter().all(|line| line["ranks"] == ranks.len()) && ranks.len() == members.len(),
                "{members:?}"
            );
            members.len()
        }));
        sizes.sort_unstable();
        assert_eq!(sizes, [2, 2, 3, 3, 3, 3, 3, 3, 5, 5, 6, 6, 6]);
    }
}

#[test]
fn a_handle_that_is_used_again_is_another_communicator() {
    for run in runs("init; all_reduce 1; destroy; init; all_reduce 2") {
        assert_eq!(column(&run, "sequence"), json!([1, 1]));
        assert_ne!(column(&run, "communicator")[0], column(&run, "communicator")[1]);
    }
}

#[test]
fn a_call_that_never_returns_is_in_the_recording() {
    let mut job =
        Job::of(2).rank(0, &[("STAND_IN_NCCL_BLOCK_IN", "ncclGroupEnd")], "init; all_reduce 1; {; send 2 7 0 1; }");
    let calls = job.kill().lines("collective");
    assert_eq!(Value::from_iter(calls.iter().map(|it| json!([it["count"], it["status"]]))), json!([[1, 0], [2, null]]));
    job.ask("why").exits(1).says("ncclGroupEnd has not returned, so it probably waits for another rank");
}
