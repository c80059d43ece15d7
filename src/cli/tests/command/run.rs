//! What `run` and `record` hand to the program, and what they refuse.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::tempdir;

use crate::support::{Build, cudatrace, json_lines, succeed, without_settings};
use crate::{assert_has, cudatrace_in, done, names_in, saxpy};

fn variables(command: &mut Command) -> HashMap<String, String> {
    let text = succeed(command.args(["--", "env", "-0"]));
    let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

#[test]
fn the_live_log_goes_to_stderr_and_leaves_no_file() {
    let folder = tempdir().unwrap();
    let ended = done(cudatrace_in(&folder, &["run"]).arg(saxpy()).arg("3"));
    assert_eq!(ended.stdout, succeed(without_settings(saxpy()).arg("3")));
    assert_eq!(ended.stderr.matches("saxpy<<<").count(), 3);
    assert_eq!(ended.stderr.lines().count(), 3, "{}", ended.stderr);
    assert!(names_in(&folder).is_empty());
}

#[test]
fn every_flag_sets_its_variable() {
    let folder = tempdir().unwrap();
    let flags = "record -o t-%r --format binary --args sizes --kernel a|b --names FULL --keep 1.5GiB \
                 --timing=events --marks --fault-dump --stacks";
    let found = variables(cudatrace_in(&folder, &[]).args(flags.split(' ')));
    let output = folder.path().canonicalize().unwrap().join("t-%r");
    for (name, value) in [
        ("OUTPUT", output.to_str().unwrap()),
        ("FORMAT", "binary"),
        ("ARGS", "sizes"),
        ("KERNEL", "a|b"),
        ("NAMES", "FULL"),
        ("KEEP", "1.5GiB"),
        ("TIMING", "events"),
        ("MARKS", "1"),
        ("FAULT_DUMP", "1"),
        ("STACKS", "1"),
    ] {
        assert_eq!(found[&format!("CUDATRACE_{name}")], value);
    }
    assert_eq!(variables(cudatrace().args(["run", "--timing"]))["CUDATRACE_TIMING"], "1");
}

#[test]
fn flags_after_the_programs_name_are_the_programs() {
    let printed = succeed(cudatrace().args(["run", "--timing", "echo", "--keep", "-o", "--", "--help"]));
    assert_eq!(printed, "--keep -o -- --help\n");
}

#[test]
fn the_users_own_preloads_and_nvtx_tool_are_kept() {
    let shim = succeed(cudatrace().arg("lib")).trim_end().to_owned();
    let own = "libm.so.6 /gone/libasan.so.8:/gone/libcudatrace.so";
    let found = variables(cudatrace().arg("run").env("LD_PRELOAD", own));
    assert_eq!(found["LD_PRELOAD"], format!("/gone/libasan.so.8:{shim}:libm.so.6"));
    assert_eq!(found["NVTX_INJECTION64_PATH"], shim);
    let found = variables(cudatrace().arg("run").env("NVTX_INJECTION64_PATH", "/gone/tool.so"));
    assert_eq!(found["NVTX_INJECTION64_PATH"], "/gone/tool.so");
}

#[test]
fn a_program_built_with_address_sanitizer_is_traced() {
    let app = Build::on_driver("hazards/saxpy.c").arg("-fsanitize=address").output("saxpy");
    let mut command = cudatrace();
    let ended = done(command.env("ASAN_OPTIONS", "detect_leaks=0").arg("run").arg(app).arg("2"));
    assert!(ended.status.success(), "{}", ended.stderr);
    assert_eq!(ended.stderr.matches("saxpy<<<").count(), 2);
}

#[test]
fn a_relative_output_stays_put_when_the_program_moves() {
    let folder = tempfile::Builder::new().prefix("100%p ").tempdir().unwrap();
    let args = ["run", "-o", "logs/a.jsonl", "sh", "-c", "cd / && $0 2"];
    succeed(cudatrace_in(&folder, &args).arg(saxpy()));
    let lines = json_lines(&fs::read_to_string(folder.path().join("logs/a.jsonl")).unwrap());
    assert_eq!(lines.iter().filter(|line| line["type"] == "launch").count(), 2);
}

#[test]
fn its_own_failures_give_125_before_the_program_starts() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("data"), "precious").unwrap();
    fs::create_dir(folder.path().join("folder.log")).unwrap();
    for (args, cause) in [
        ("run --format xml", "text, jsonl or binary"),
        ("run --args none", "values or sizes"),
        ("run --names long", "short or full"),
        ("run --timing=soon", "cupti, events or sampled"),
        ("run --kernel |", "kernel's name"),
        ("run --nonsense", "--nonsense"),
        ("run --keep 1M", "trims a recording"),
        ("record --keep lots", "256M"),
        ("record -o data", "this is a file"),
        ("record -o data/below", "Not a directory"),
        ("record -o /proc/none/trace", "/proc/none/trace"),
        ("record -o - --format binary", "is a folder"),
        ("run -o folder.log", "this is a folder"),
    ] {
        let ended = done(cudatrace_in(&folder, &[]).args(args.split(' ')).args(["--", "touch", "ran"]));
        assert_eq!(ended.status.code(), Some(125), "{args}");
        assert_has(&ended.stderr, &[cause]);
    }
    assert_eq!(done(cudatrace().arg("record")).status.code(), Some(125));
    assert_eq!(names_in(&folder), ["data", "folder.log"]);
}

#[test]
fn a_program_that_cannot_start_gives_126_or_127() {
    let folder = tempdir().unwrap();
    for (name, mode) in [("plain", 0o644), ("from-windows", 0o755)] {
        fs::write(folder.path().join(name), "#!/bin/sh\r\n").unwrap();
        fs::set_permissions(folder.path().join(name), PermissionsExt::from_mode(mode)).unwrap();
    }
    for (program, code, cause) in [
        ("./none", 127, "No such file"),
        ("./plain", 126, "Permission denied"),
        ("plain", 127, "./plain"),
        ("./from-windows", 127, r#"interpreter "/bin/sh\r""#),
    ] {
        let ended = done(&mut cudatrace_in(&folder, &["record", program]));
        assert_eq!(ended.status.code(), Some(code), "{}", ended.stderr);
        assert_has(&ended.stderr, &[program, cause]);
    }
    assert_eq!(names_in(&folder), ["from-windows", "plain"]);
}
