//! Runs, folders, compaction and the summary.

use std::fs;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;

use serde_json::Value;
use tempfile::tempdir;

use crate::running::{Running, eventually};
use crate::support::{Format, Traced, cudatrace, json_lines, succeed, without_settings};
use crate::{assert_has, cudatrace_in, done, names_in, paced, saxpy};

fn shown(trace: &Path, flags: &[&str], kind: &str) -> Vec<Value> {
    let mut lines = json_lines(&succeed(cudatrace().args(["show", "--json"]).args(flags).arg(trace)));
    lines.retain(|line| line["type"] == kind);
    lines
}

fn size(folder: &Path) -> u64 {
    let size = |name| folder.join(name).metadata().unwrap().len();
    names_in(folder).into_iter().map(size).sum()
}

#[test]
fn a_recording_is_named_after_the_program_compacted_and_summed_up() {
    let folder = tempdir().unwrap();
    let ended = done(cudatrace_in(&folder, &["record"]).arg(saxpy()).arg("20000"));
    assert_eq!(ended.stdout, succeed(without_settings(saxpy()).arg("20000")));
    let [name] = &names_in(&folder)[..] else { panic!("{}", ended.stderr) };
    assert!(name.starts_with("saxpy-20"), "{name}");
    let next = format!("`cudatrace report {name}`");
    assert_has(&ended.stderr, &["20000 launches (0 failed, 0 losses) of 1 process", &next]);

    let trace = folder.path().join(name);
    let launches = shown(&trace, &[], "launch");
    assert!(
        launches
            .iter()
            .map(|launch| &launch["args"][0]["value"])
            .eq((1..=20000).map(Value::from).collect::<Vec<_>>().iter())
    );
    let plain = Traced::new(saxpy()).arg("20000").format(Format::Recording).run();
    assert!(size(&trace) < size(&plain.trace) / 2);
}

#[test]
fn the_summary_of_a_failure_points_to_why() {
    let folder = tempdir().unwrap();
    let mut command = cudatrace_in(&folder, &["record", "-o", "my trace"]);
    command.env("STAND_IN_FAULT_AT", "2").env("STAND_IN_FAULT_LAG", "1");
    let ended = done(command.arg(saxpy()).arg("5"));
    assert_eq!(ended.status.code(), Some(98));
    assert_has(&ended.stderr, &["3 launches (1 failed", "`cudatrace why 'my trace'`"]);
}

#[test]
fn each_record_is_a_run_unless_a_launcher_started_them() {
    let record = |folder: &Path, variables: &[(&str, &str)]| {
        let mut command = cudatrace_in(folder, &["record", "-o", "."]);
        let ended = done(command.envs(variables.iter().copied()).arg(saxpy()).arg("2"));
        assert_has(&ended.stderr, &["2 launches", "of 1 process"]);
    };
    let folder = tempdir().unwrap();
    let batch_script = [("SLURM_JOB_ID", "7"), ("SLURM_PROCID", "0")];
    for _ in 0..2 {
        record(folder.path(), &batch_script);
    }
    assert_eq!(shown(folder.path(), &[], "process").len(), 1);
    for rank in ["0", "1"] {
        record(folder.path(), &[("SLURM_JOB_ID", "7"), ("SLURM_STEP_ID", "3"), ("SLURM_PROCID", rank)]);
    }
    let ranks = shown(folder.path(), &[], "process");
    let ranks: Vec<_> = ranks.iter().map(|p| format!("{} {}", p["run"], p["rank"])).collect();
    assert_eq!(ranks, ["\"slurm-7.3\" 0", "\"slurm-7.3\" 1"]);
    assert_eq!(shown(folder.path(), &["--run", "all"], "process").len(), 4);
}

#[test]
fn ranks_below_the_command_are_found_in_their_own_folders() {
    let folder = tempdir().unwrap();
    let args = ["record", "-o", "out/%h/rank%r", "sh", "-c", "RANK=3 $0 1; RANK=12 $0 2"];
    let ended = done(cudatrace_in(&folder, &args).arg(saxpy()));
    assert_has(&ended.stderr, &["3 launches", "of 2 processes in out/"]);
    assert_eq!(shown(&folder.path().join("out"), &["--rank", "12"], "launch").len(), 2);
}

#[test]
fn a_process_that_outlives_the_program_goes_on_recording() {
    let folder = tempdir().unwrap();
    // The shell ends once its child has made one launch and the test has made the file `go`.
    let script = "exec 3<&0; $0 <&3 & until [ -e go ]; do sleep 0.02; done";
    let mut command = cudatrace_in(&folder, &["record", "-o", "trace", "sh", "-c", script]);
    let messages = folder.path().join("messages");
    let mut job = Running::start(command.arg(paced()).stderr(fs::File::create(&messages).unwrap()));
    job.line();
    job.ask("1");
    fs::write(folder.path().join("go"), "").unwrap();
    eventually(|| fs::read_to_string(&messages).unwrap().contains("next"));
    assert_has(&fs::read_to_string(&messages).unwrap(), &["still running"]);
    assert_eq!(job.ask("5000"), "5001");
    assert_eq!(job.end(), Some(0));
    assert_eq!(shown(&folder.path().join("trace"), &[], "launch").len(), 5001);
}

#[test]
fn a_file_that_cannot_be_compacted_is_left_with_a_warning() {
    let folder = tempdir().unwrap();
    let script = "$0 9000 && truncate -s 2000 trace/*";
    let ended = done(cudatrace_in(&folder, &["record", "-o", "trace", "sh", "-c", script]).arg(saxpy()));
    assert!(ended.status.success());
    assert_has(&ended.stderr, &["left uncompacted", "cut off at byte 2000"]);
    assert_eq!(size(&folder.path().join("trace")), 2000);
}

#[test]
fn a_signal_stops_a_long_compaction_and_leaves_the_recording_and_the_exit_code() {
    const LAUNCHES: u64 = 2_000_000;
    // The pipe is full, so the command gets no further than its first message until it has been signalled.
    let (messages, mut stderr) = io::pipe().unwrap();
    // SAFETY: the descriptor is open, and this only asks.
    let room = unsafe { libc::fcntl(stderr.as_raw_fd(), libc::F_GETPIPE_SZ) };
    stderr.write_all(&vec![b' '; room.try_into().unwrap()]).unwrap();
    let (folder, script) = (tempdir().unwrap(), format!("$0 {LAUNCHES} >/dev/null && echo $$ && exit 7"));
    let mut job = Running::start(
        cudatrace_in(&folder, &["record", "-o", "trace", "sh", "-c", &script]).arg(saxpy()).stderr(stderr),
    );
    let program = Path::new("/proc").join(job.line());
    eventually(|| !program.exists());
    let trace = folder.path().join("trace");
    job.signal(libc::SIGTERM);
    let messages = io::read_to_string(messages).unwrap();
    assert_eq!(job.end(), Some(7));
    assert_has(messages.trim(), &["cudatrace: compacting ", "the recording is in trace"]);
    assert!(size(&trace) > 40 * LAUNCHES && names_in(&trace).len() == 1, "{:?}", names_in(&trace));
    let last = done(cudatrace().args(["show", "--all", "--last", "1"]).arg(&trace));
    assert_has(&last.stdout, &[&format!("#{LAUNCHES} "), "exited with 7"]);
    assert_eq!(last.stderr, "");
}

#[test]
fn variables_left_from_a_live_log_do_not_stop_a_recording() {
    let folder = tempdir().unwrap();
    let mut command = cudatrace_in(&folder, &["record"]);
    command.env("CUDATRACE_OUTPUT", "old.log").env("CUDATRACE_FORMAT", "text");
    assert_has(&done(command.arg(saxpy()).arg("1")).stderr, &["recorded 1 launch "]);
    assert!(!folder.path().join("old.log").exists());
}
