//! Damaged, odd and oversized input, always under a 2 GiB memory cap.

#[allow(dead_code)]
#[path = "../../../image/tests/images/synth.rs"]
mod synth;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::support::{Finished, cudatrace, finish, json_lines};
use synth::*;

/// Runs `script` with the command as `$0` and `file` as `$1`.
fn shell(script: &str, file: &Path) -> Finished {
    let mut command = Command::new("bash");
    let script = format!("set -o pipefail; ulimit -v 2097152; {script}");
    command.args(["-c", &script]).arg(cudatrace().get_program());
    finish(command.arg(file), Duration::from_secs(300))
}

fn shell_on(script: &str, bytes: &[u8]) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("the-input");
    fs::write(&file, bytes).unwrap();
    shell(script, &file)
}

fn inspect(bytes: &[u8]) -> Finished {
    shell_on(r#""$0" inspect "$1""#, bytes)
}

#[track_caller]
fn assert_ends(done: &Finished, code: i32, words: &[&str]) {
    assert_eq!(done.status.code(), Some(code), "{}", done.stderr);
    for word in words {
        assert!(done.stderr.contains(word), "{word:?} in {}", done.stderr);
    }
}

fn sound_entry() -> Vec<u8> {
    entry(CUBIN, 90, ZSTD, &cubin(8, 90, &[kernel("sound", &[4])]))
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    let code = cubin(8, 90, &[kernel("k", &[4])]);
    let program = executable(&[(".data", b"text")]);
    for (bytes, cause) in [
        (&b""[..], "empty"),
        (b"__global__ void k() {}", "not an executable"),
        (&code[..code.len() / 2], "the cubin is cut short"),
        (&code[..30], "the cubin is cut short"),
        (&fatbin(&[sound_entry()])[..100], "the fatbin is cut short"),
        (&program[..100], "damaged ELF file"),
        (b".version 8.0 .target sm_75 .entry k(", "PTX is cut short"),
        (b"!<arch>\nshort", "damaged archive"),
        (b"!<thin>\n", "thin archive"),
        (&fatbin(&[entry(LTO_IR, 90, 0, b"bitcode")]), "LTO IR"),
    ] {
        assert_ends(&inspect(bytes), 2, &["the-input", cause]);
    }
    for (path, cause) in [("/no/such/file", "No such file"), ("/usr", "Is a directory")] {
        let done = shell(r#""$0" inspect "$1""#, Path::new(path));
        assert_ends(&done, 2, &[path, cause]);
    }
}

#[test]
fn damage_costs_only_its_entry() {
    let mut damaged = header(CUBIN, 80, ZSTD);
    damaged.decompressed_size = 100;
    let done = inspect(&fatbin(&[damaged.around(&[], b"not zstd"), sound_entry()]));
    assert_ends(&done, 2, &["module 1: skipped entry 1 (sm_80)", "zstd"]);
    assert!(done.stdout.contains("sound(?:4)  registers=16"));
}

#[test]
fn an_empty_listing_is_explained() {
    let done = inspect(&executable(&[(".data", b"text")]));
    assert_ends(&done, 0, &["no CUDA kernels"]);
    let script = r#""$0" inspect "$1" --kernel other"#;
    let done = shell_on(script, &fatbin(&[sound_entry()]));
    assert_ends(&done, 0, &["--kernel matches none"]);
    assert_eq!(done.stdout, "");
}

#[test]
fn entries_are_read_up_to_the_limit_and_named_past_it() {
    let text = ptx("sm_75", ".entry roomy() { ret; }");
    let [largest, over] = [0, 1].map(|extra| inflated_ptx(75, &text, (1 << 30) + extra));
    let countless = ptx("sm_80", &".entry a{}".repeat(600_000));
    let entries = [largest.clone(), largest, over, entry(PTX, 80, ZSTD, &countless)];
    let script = r#""$0" inspect "$1" --kernel roomy"#;
    let done = shell_on(script, &fatbin(&entries));
    assert_ends(&done, 0, &["entry 3 (compute_75)", "1 GiB", "rest of entry 4"]);
    assert_eq!(done.stdout.matches("roomy()").count(), 2);
}

#[test]
fn a_hostile_name_stays_text() {
    const NAME: &str = "a\n\x1b[2J\"</script>";
    let image = cubin(8, 90, &[kernel(NAME, &[])]);
    let text = inspect(&image).stdout;
    assert_eq!(text.lines().count(), 2);
    assert!(!text.contains('\x1b'));
    let json = shell_on(r#""$0" inspect --json "$1""#, &image).stdout;
    assert_eq!(json_lines(&json)[0]["symbol"], NAME);
}

#[test]
fn pipes_work_at_both_ends() {
    let many = ptx("sm_75", &".entry a{}".repeat(100_000));
    let done = shell_on(r#"cat "$1" | "$0" inspect /dev/stdin | head -n 2"#, &many);
    assert_ends(&done, 0, &[]);
    assert_eq!(done.stdout, "module 1, compute_75\n  a()\n");
    assert_eq!(done.stderr, "");
}
