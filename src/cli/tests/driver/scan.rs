//! `--scan`, from the shim to the answer. The stand-in does the work of its kernels.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::case::{Case, Outcome, PER_THREAD, done, launches_in, program};
use crate::streamed::{Job, preloaded, wait_until};
use crate::support::{Format, cudatrace, kit, repo, succeed, without_settings};

/// Of the 1,001 values, those that are 4 overflow.
const OVERFLOWS: u64 = 200;

fn scanned(args: &[&str]) -> Case {
    Case::new("values").args(args).env("CUDATRACE_SCAN", "1").with_extra_calls().format(Format::Recording)
}

/// The exit code, the text and the JSON.
fn ask(verb: &str, runs: &[&Outcome]) -> (i32, String, Value) {
    let [text, json] = [&[][..], &["--json"]]
        .map(|flags| done(cudatrace().arg(verb).args(flags).args(runs.iter().map(|run| &run.trace))));
    (text.status.code().unwrap(), text.stdout, serde_json::from_str(&json.stdout).unwrap())
}

fn shown(run: &Outcome) -> Vec<Value> {
    launches_in(&run.cudatrace(&["show", "--json", run.trace.to_str().unwrap()]).stdout)
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    words.iter().for_each(|it| assert!(text.contains(it), "no {it:?} in:\n{text}"));
}

#[test]
fn the_first_nan_and_its_inf_are_found_however_the_kernels_are_launched() {
    for way in ["direct", "untyped", "captured", "built", "child", "enabled", "freed"] {
        for run in scanned(&[way]).structured() {
            assert_eq!((run.launches().len(), run.of_type("loss").len()), (run.ran().len(), 0), "{way}");
            assert!(run.stdout.ends_with(&format!("\n{OVERFLOWS} NaN\n")), "{way}: {}", run.stdout);
            let last = |name: &str| {
                shown(&run).into_iter().rfind(|it| it["name"].as_str().unwrap().starts_with(name)).unwrap()["id"]
                    .clone()
            };
            let (code, text, answer) = ask("why", &[&run]);
            let finding = &answer["findings"][0];
            let found = json!([
                code,
                finding["kind"],
                finding["certain"],
                finding["launches"],
                finding["nan"]["buffer"]["nan"]
            ]);
            assert_eq!(
                found,
                json!([1, "first_nan", true, [last("cancel"), last("scale")], OVERFLOWS]),
                "{way}: {text}"
            );
            assert_says(&text, &["held 200 Inf", "whose inputs were finite", "it reached the host"]);
        }
        let (code, text, _) = ask("why", &[&scanned(&[way, "3"]).run()]);
        assert_eq!(code, 0, "{way}: {text}");
        assert_says(&text, &["the scan found no NaN in their results"]);
    }
}

#[test]
fn the_scan_changes_nothing_that_awkward_programs_see() {
    let names = ["graph_capture", "graph_odd_captures", "graph_build", "graph_update", "entry_points", "streams"];
    for name in names.into_iter().chain(["odd_launches", "forks", "order"]) {
        for flags in [&[][..], &[PER_THREAD]] {
            let run =
                Case::of(program(name, flags)).env("CUDATRACE_SCAN", "1").with_extra_calls().sharing_stderr().run();
            assert_eq!(run.launches().iter().filter(|launch| launch["status"] == 0).count(), run.ran().len(), "{name}");
        }
    }
    for how in ["context", "reset"] {
        Case::new("reload").args([how, "4"]).env("CUDATRACE_SCAN", "1").with_extra_calls().exact();
    }
}

#[test]
fn memory_that_a_graph_points_to_is_not_read_once_it_is_freed() {
    let run = scanned(&["freed", "3"]).run();
    let skips = shown(&run).into_iter().filter_map(|launch| launch["buffers"].get(2).map(|it| it["skipped"].clone()));
    assert_eq!(Value::from_iter(skips), json!([null, "freed"]), "the last capture never saw it");
}

#[test]
fn nan_from_the_host_is_put_down_to_its_copy() {
    let (code, text, answer) = ask("why", &[&scanned(&["from-host", "3"]).run()]);
    let nan = &answer["findings"][0]["nan"];
    assert_eq!(json!([code, nan["source"], nan["buffer"]["nan"]]), json!([1, "host", 2]), "{text}");
    assert!(text.starts_with("NaN first comes from the host, in a copy before the first launch"), "{text}");
}

#[test]
fn a_job_that_is_killed_as_soon_as_it_has_waited_keeps_its_scans() {
    let (code, text, answer) = ask("why", &[&scanned(&["killed"]).run()]);
    assert_eq!(json!([code, answer["findings"][0]["launches"]]), json!([1, [6, 5]]), "{text}");
}

#[test]
fn a_hung_job_has_the_scans_of_what_finished() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace");
    let mut command = preloaded(program("values", &[]), &trace);
    command.arg("long").env("CUDATRACE_SCAN", "1").env("STAND_IN_HANG_AT", "7").stdout(Stdio::null());
    let _job = Job::start(&mut command);
    wait_until("why names the NaN", || {
        done(cudatrace().arg("why").arg(&trace)).stdout.starts_with("NaN first appears in launch #6")
    });
}

#[test]
fn a_launch_that_faults_has_only_the_side_before() {
    let run = scanned(&["direct"]).env("STAND_IN_FAULT_AT", "4").sharing_stderr().run();
    let sides = |launch: &Value| json!(["before", "after"].map(|side| launch["buffers"][0].get(side).is_some()));
    assert_eq!(
        Value::from_iter(shown(&run)[2..5].iter().map(sides)),
        json!([[true, true], [true, false], [false, false]])
    );
    assert_eq!(ask("why", &[&run]).2["findings"][0]["kind"], "device_fault");
}

#[test]
fn what_was_not_scanned_is_said_and_the_program_goes_on() {
    let cases = [
        (
            scanned(&["crowded", "3"]).sharing_stderr(),
            "6 launches had no scan: the scan could not start, since pinning its log failed",
        ),
        (
            scanned(&["allocating", "3"]),
            "6 launches had no scan: a graph was not scanned, since it allocates or frees memory",
        ),
        (
            scanned(&["direct", "3"]).env("CUDATRACE_SCAN_LIMIT", "9 kB"),
            "3 launches reached a buffer of up to 7.8 KiB that was not scanned",
        ),
    ];
    for (case, words) in cases {
        let (code, text, _) = ask("why", &[&case.run()]);
        assert_eq!(code, 0, "{text}");
        assert_says(&text, &[words]);
        assert!(!text.contains("no NaN in their results"), "{text}");
    }
}

#[test]
fn nan_whose_beginning_is_not_in_the_trace_is_not_put_down_to_a_later_launch() {
    let (code, text, answer) = ask("why", &[&scanned(&["long"]).unlogged().env("CUDATRACE_KEEP", "256K").run()]);
    let finding = &answer["findings"][0];
    assert_eq!(json!([code, finding["certain"], finding["nan"]["source"]]), json!([1, false, "unscanned"]), "{text}");
    assert_says(&text, &["a larger --keep"]);

    let (code, text, answer) = ask("why", &[&scanned(&["direct"]).env("CUDATRACE_KERNEL", "cancel").run()]);
    assert_eq!(json!([code, answer["findings"][0]["launches"]]), json!([1, [6]]), "{text}");
    assert_says(&text, &["held 200 Inf", "no scanned launch is known to have written those; record without --kernel"]);
}

#[test]
fn a_launch_that_races_with_another_is_not_certain() {
    let (code, text, answer) = ask("why", &[&scanned(&["unordered"]).run()]);
    assert_eq!(json!([code, answer["findings"][0]["certain"]]), json!([1, false]), "{text}");
    assert_says(&text, &["nothing to order the two"]);
}

#[test]
fn threads_that_fill_the_log_lose_no_scan() {
    let run = scanned(&["flood", "3"]).unlogged().format(Format::Jsonl).run();
    assert_eq!((run.of_type("scan").len(), run.of_type("loss").len()), (4 * 35_000 + 6 + 2, 0));
}

#[test]
fn show_gives_a_launchs_buffers() {
    let run = scanned(&["direct"]).run();
    let show = |flags: &[&str]| run.cudatrace(&[&["show", run.trace.to_str().unwrap()], flags].concat()).stdout;
    let one = show(&["--id", "6"]);
    assert_says(
        &one,
        &[
            "argument 0: float, 3.9 KiB at 0x",
            ": unchanged; 200 Inf; hash ",
            ": changed; 200 NaN (before: finite); hash ",
        ],
    );
    assert!(!show(&[]).contains("unchanged") && show(&[]).contains("200 NaN"));
    assert_says(&show(&["--all"]), &[": copied; 200 NaN if half"]);
}

#[test]
fn diff_names_the_first_different_result_and_its_cause() {
    // Only a traced run is wanted, and its output is not an untraced one's.
    let folder = tempfile::tempdir().unwrap();
    let record = |name: &str, args: &[&str]| {
        let trace = folder.path().join(name);
        succeed(preloaded(program("values", &[]), &trace).args(args).env("CUDATRACE_SCAN", "1"));
        trace
    };
    let cases: [(&[&str], &[&str], Value, &str); 4] = [
        (&["direct", "3"], &["direct", "3.5"], json!(["argument", 5]), "argument 2: 3.0 -> 3.5"),
        (&["captured", "3"], &["captured", "3.5"], json!(["argument", 12]), "argument 2: 3.0 -> 3.5"),
        (&["unsteady", "3"], &["unsteady", "3"], json!(["nondeterminism", 2]), "inputs were equal"),
        (&["other-input", "3"], &["other-input", "3"], json!(["host", null]), "different bytes from the host"),
    ];
    for (at, (a, b, expected, words)) in cases.into_iter().enumerate() {
        let traces = [record(&format!("a{at}"), a), record(&format!("b{at}"), b)];
        let [text, json] = [&[][..], &["--json"]].map(|flags| done(cudatrace().arg("diff").args(flags).args(&traces)));
        let answer: Value = serde_json::from_str(&json.stdout).unwrap();
        let change = answer["changes"].as_array().unwrap().iter().find(|it| it["kind"] == "data").expect(&text.stdout);
        assert_eq!(json!([change["data"]["cause"], change["launches"][0]["a"]]), expected, "{}", text.stdout);
        assert!(text.status.code() == Some(1) && text.stdout.starts_with("The results first differ"), "{text:?}");
        assert_says(&text.stdout, &[words]);
    }
}

#[test]
fn diff_says_whether_it_compared_results() {
    let [a, b] = [(); 2].map(|()| scanned(&["built", "3"]).run());
    let plain = Case::new("values").args(["built", "3"]).format(Format::Recording).run();
    let (code, text, _) = ask("diff", &[&a, &b]);
    assert!(
        code == 0
            && text.starts_with("No change in the kernels, dimensions, scalar arguments and results of 9 launches."),
        "{text}"
    );
    let (code, text, _) = ask("diff", &[&a, &plain]);
    assert!(code == 0 && text.contains("results were not compared, since B was not recorded with --scan"), "{text}");
    let gate = |other: &Outcome| {
        done(cudatrace().args(["diff", "--fail-on", "data"]).args([&a.trace, &other.trace])).status.code()
    };
    assert_eq!([gate(&b), gate(&plain)], [Some(0), Some(3)]);
}

#[test]
fn the_flag_takes_its_value_either_way() {
    for (flags, modes) in [
        (&["--scan"][..], "fast"),
        (&["--scan", "FULL", "--"], "full"),
        (&["--scan=full", "--scan-limit", "1 GiB"], "full"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = cudatrace();
        succeed(
            command
                .args(["record", "-o", "t.jsonl"])
                .args(flags)
                .arg(program("values", &[]))
                .arg("direct")
                .current_dir(&folder),
        );
        let log = std::fs::read_to_string(folder.path().join("t.jsonl")).unwrap();
        assert_says(log.lines().next().unwrap(), &[&format!(r#""stacks":true,"ops":true,"scan":"{modes}""#)]);
    }
}

#[test]
fn the_embedded_ptx_is_that_of_its_source_and_assembles_for_old_and_new_gpus() {
    for mode in ["scan", "snapshot"] {
        let embedded = repo().join(format!("shim/src/modes/{mode}/kernel.ptx"));
        let made = succeed(without_settings(repo().join("scripts/make-ptx")).arg(mode));
        assert!(made == std::fs::read_to_string(&embedded).unwrap(), "run scripts/make-ptx {mode}");
        for (toolkit, architecture) in [("12", "sm_60"), ("13", "sm_120")] {
            let mut ptxas = without_settings(kit(toolkit).join("bin/ptxas"));
            succeed(ptxas.args(["-arch", architecture, "-o", "/dev/null"]).arg(&embedded));
        }
    }
}
