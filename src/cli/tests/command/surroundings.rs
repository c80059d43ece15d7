//! Programs and file systems that take away something that `run` and `record` rely on.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::tempdir;

use crate::running::{Running, eventually};
use crate::support::{Build, json_lines, succeed};
use crate::{assert_has, can_unshare, cudatrace_in, done, names_in, paced, saxpy, wrapped};

const EMPTY: &str = "no kernel launch was traced";

fn plugin() -> PathBuf {
    Build::on_driver("hazards/plugin.c").args(["-shared", "-fPIC"]).output("libplugin.so")
}

fn namespace(flags: &[&str]) -> PathBuf {
    Build::cc().source("command/namespace.c").args(flags).output("namespace")
}

fn without_flock(command: &Command) -> Command {
    let refuse = Build::cc().source("hazards/refuse.c").output("refuse");
    wrapped(&[refuse.to_str().unwrap(), "flock"], command)
}

fn only_file(trace: &Path) -> PathBuf {
    let [name] = &names_in(trace)[..] else { panic!("{:?}", names_in(trace)) };
    trace.join(name)
}

#[test]
fn dlmopen_is_named_as_the_cause_of_an_empty_trace() {
    for verb in ["run", "record"] {
        let folder = tempdir().unwrap();
        let ended = done(cudatrace_in(&folder, &[verb]).arg(namespace(&[])).arg(plugin()));
        assert!(ended.status.success(), "{}", ended.stderr);
        assert_has(&ended.stderr, &[EMPTY, "namespace uses dlmopen", "load the CUDA code with dlopen"]);
        assert!(!ended.stderr.contains("never loaded CUDA") && !ended.stderr.contains("likely"), "{}", ended.stderr);
    }
}

#[test]
fn dlmopen_is_named_beside_another_programs_launches() {
    let folder = tempdir().unwrap();
    let mut command = cudatrace_in(&folder, &["record", "sh", "-c", "$0 2; $1 $2"]);
    let ended = done(command.args([saxpy(), namespace(&[]), plugin()]));
    assert_has(&ended.stderr, &["recorded 2 launches", "namespace uses dlmopen"]);
    assert!(!done(cudatrace_in(&folder, &["record"]).arg(saxpy()).arg("2")).stderr.contains("dlmopen"));
}

#[test]
fn a_namespace_is_seen_though_the_program_does_not_import_dlmopen() {
    let folder = tempdir().unwrap();
    // It is found by looking now and then, so a busy machine is given longer until it has been.
    let is_seen = |seconds: &str| {
        let mut command = cudatrace_in(&folder, &["run", "sh", "-c", "sleep $0 | $1 $2", seconds]);
        done(command.args([namespace(&["-DHIDDEN"]), plugin()])).stderr.contains("namespace uses dlmopen")
    };
    assert!(["1", "5", "40"].into_iter().any(is_seen));
}

#[test]
fn without_flock_a_recording_is_still_compacted_and_takes_in_its_marks() {
    let folder = tempdir().unwrap();
    let mut command = cudatrace_in(&folder, &["record", "--marks", "-o", "trace"]);
    let ended = done(&mut without_flock(command.arg(saxpy()).arg("200")));
    assert!(ended.status.success() && !ended.stderr.contains("warning"), "{}", ended.stderr);

    // As it is written, a file has at least one block of 64 KiB.
    assert!(only_file(&folder.path().join("trace")).metadata().unwrap().len() < 32 << 10);
    let lines = json_lines(&succeed(&mut cudatrace_in(&folder, &["show", "--json", "trace"])));
    let count = |kind: &str| lines.iter().filter(|line| line["type"] == kind).count();
    assert_eq!((count("launch"), count("marks")), (200, 1));
    assert!(!Path::new(lines[0]["marks_file"].as_str().unwrap()).exists());
}

#[test]
fn without_flock_a_live_process_is_known_to_live_and_keeps_its_file() {
    let folder = tempdir().unwrap();
    let state = || {
        let report = succeed(&mut without_flock(&cudatrace_in(&folder, &["report", "--json", "trace"])));
        let report: Value = serde_json::from_str(&report).unwrap();
        (report["processes"][0]["state"].as_str().unwrap().to_owned(), report["launches"].as_u64().unwrap())
    };
    // The shell ends once its child has made one launch and the test has made the file `go`.
    let script = "exec 3<&0; $0 <&3 & until [ -e go ]; do sleep 0.02; done";
    let mut command = without_flock(cudatrace_in(&folder, &["record", "-o", "trace", "sh", "-c", script]).arg(paced()));
    let messages = folder.path().join("messages");
    let mut job = Running::start(command.stderr(fs::File::create(&messages).unwrap()));
    job.line();
    job.ask("1");
    assert_eq!(state(), ("running".to_owned(), 1));
    fs::write(folder.path().join("go"), "").unwrap();
    eventually(|| fs::read_to_string(&messages).unwrap().contains("still running"));
    assert_eq!(job.ask("5000"), "5001");
    assert_eq!(job.end(), Some(0));
    assert_eq!(job.next_line(), None);
    assert_eq!(state(), ("exited".to_owned(), 5001));
}

#[test]
fn a_full_tmpdir_does_not_hide_the_launches() {
    const MOUNT: &str = "mount -t tmpfs -o size=256k none \"$TMPDIR\" || exit";
    const FILL: &str = "cat /dev/zero >\"$TMPDIR/filler\" 2>/dev/null";
    // It is full from the start, or the program fills it.
    for (before, during) in [(FILL, "true"), ("true", FILL)] {
        let (folder, temporary) = (tempdir().unwrap(), tempdir().unwrap());
        let container = ["unshare", "--map-root-user", "--mount"];
        if !can_unshare("a full TMPDIR", &container) {
            return;
        }
        let prepare = format!("{MOUNT}; {before}; exec \"$@\"");
        let container = [&container[..], &["sh", "-c", &prepare, "sh"]].concat();
        let mut command = cudatrace_in(&folder, &["record", "-o", "trace", "sh", "-c", &format!("{during}; $0 3")]);
        command.arg(saxpy()).env("TMPDIR", temporary.path());
        let ended = done(&mut wrapped(&container, &command));
        assert_has(&ended.stderr, &["recorded 3 launches"]);
        assert!(!ended.stderr.contains(EMPTY), "{}", ended.stderr);
    }
}
