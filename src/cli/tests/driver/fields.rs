//! Structs by field, from what nvcc leaves in a binary.

use std::fs;
use std::path::Path;

use crate::case::{Case, Outcome, done};
use crate::support::{Build, Format, cudatrace, stand_in};

fn built(flag: &str) -> std::path::PathBuf {
    Build::nvcc("13")
        .args(["-arch=sm_90", "-cudart=shared", "--no-compress", flag])
        .source("snapshot/fields.cu")
        .arg(format!("-L{}", stand_in().parent().unwrap().display()))
        .arg("-Xlinker=-l:libcuda.so.1")
        .output("fields")
}

fn run(program: &Path, stride: &str) -> Case {
    Case::of(program).arg(stride).driver(stand_in()).format(Format::Recording)
}

fn said(words: &[&str], runs: &[&Outcome]) -> String {
    done(cudatrace().args(words).args(runs.iter().map(|run| &run.trace))).stdout
}

#[test]
fn a_struct_is_shown_by_field_from_host_or_device_debug_information() {
    let fields = "in: 0x0|relu: true|stride: 7|tile.sizes[0][0]: 1|tile.sizes[0][1]: 2|tile.sizes[1][0]: 3|\
                  tile.sizes[1][1]: -4|tile.gain: 0.25|mode: 1";
    for flag in ["-g", "-G"] {
        let text = said(&["show", "--id", "4"], &[&run(&built(flag), "7").run()]);
        let shown = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("    argument 1, ")));
        assert_eq!(shown.join("|"), fields, "{flag}: {text}");
    }
}

#[test]
fn a_binary_that_has_been_rebuilt_or_has_no_types_gives_words() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("fields");
    std::os::unix::fs::symlink(built("-O1"), &program).unwrap();
    let plain = run(&program, "7").run();
    assert!(said(&["show", "--id", "4"], &[&plain]).contains("argument 1, bytes 16 to 23: 0x0000000000000007\n"));
    let log = folder.path().join("log.jsonl");
    let moved = said(&["show", "--json"], &[&run(&built("-g"), "7").run()]);
    fs::write(&log, moved.replace(built("-g").to_str().unwrap(), built("-G").to_str().unwrap())).unwrap();
    let text = done(cudatrace().args(["show", "--id", "4"]).arg(log)).stdout;
    assert!(text.contains("bytes 16 to 23") && !text.contains("stride"), "{text}");
}

#[test]
fn why_and_diff_name_the_field() {
    let faulted = run(&built("-g"), "8589934592").env("STAND_IN_FAULT_AT", "4").sharing_stderr().run();
    let text = said(&["why"], &[&faulted]);
    assert!(text.contains("the field stride of argument 1 differs: it is 8,589,934,592 where"), "{text}");
    let text = said(&["diff", "--structs"], &[&run(&built("-g"), "256").run(), &run(&built("-g"), "0").run()]);
    assert!(text.contains("stride=256") && text.contains("stride=0"), "{text}");
}
