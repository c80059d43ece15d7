//! From a real program under the real shim to the answer, on the stand-in driver.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use crate::answer::{ask, command};
use crate::core_file::Core;
use crate::support::{Build, Format, Traced, cudatrace, finish, json_lines, shim, without_settings};

fn program() -> PathBuf {
    Build::on_driver("faults/on_stand_in.c").output("on_stand_in")
}

fn faulting(format: Format) -> Traced {
    Traced::new(program()).format(format).arg("freed").env("STAND_IN_FAULT_AT", "38")
}

/// A field of the trace's one process.
fn path_in(trace: &Path, field: &str) -> PathBuf {
    let lines = json_lines(&command("show --json", trace).stdout);
    lines[0][field].as_str().unwrap().into()
}

/// A program that has made its launches and goes on until it is dropped.
struct Live(Child);

impl Live {
    fn start(command: &mut Command) -> Self {
        let mut live = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(live.0.stdout.as_mut().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "launched");
        live
    }

    fn with_marks(name: &str, hang_at: &str, trace: &Path) -> Self {
        let mut command = without_settings(program());
        command.arg(name).env("LD_PRELOAD", shim()).env("STAND_IN_HANG_AT", hang_at);
        Self::start(command.env("CUDATRACE_OUTPUT", trace).env("CUDATRACE_MARKS", "1"))
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_healthy_program_is_called_healthy() {
    for format in Format::STRUCTURED {
        for marks in ["0", "1"] {
            let run = Traced::new(program()).format(format).arg("sound").env("CUDATRACE_MARKS", marks).run().success();
            ask("why", &run.trace).exits(0).finds_nothing().says("no CUDA failure or hang in 100 launches");
            assert_eq!(ask("check", &run.trace).exits(0).text, "no bad pointer in 100 launches\n");
        }
    }
}

#[test]
fn a_use_after_free_is_the_first_candidate_and_with_marks_the_cause() {
    let words = "argument 0 points 512 bytes into a 4 MiB allocation that was freed after launch #31";
    for format in Format::STRUCTURED {
        let run = faulting(format).run().success();
        let answer = ask("why", &run.trace);
        assert_eq!(answer.exits(1).says("candidates").says(words).launches()[0], 38);
        ask("check", &run.trace).is_sure_of("freed_pointer", &[38]).says(words);

        let run = faulting(format).env("CUDATRACE_MARKS", "1").run().success();
        ask("why", &run.trace).is_sure_of("device_fault", &[38]).says("62 launches earlier");
    }
}

#[test]
fn a_dump_is_found_where_the_shim_sent_it() {
    let run = faulting(Format::Recording).env("CUDATRACE_FAULT_DUMP", "1").run().success();
    let bytes = run.launches()[37]["args"][0]["value"].as_str().unwrap();
    let pointer = u64::from_str_radix(&bytes[2..], 16).unwrap();
    fs::write(path_in(&run.trace, "dump_file"), Core::of(pointer).bytes()).unwrap();
    ask("why", &run.trace).is_sure_of("device_fault", &[38]).says("scale.cu:15");
}

#[test]
fn a_fault_that_the_driver_swallowed_does_not_pass_quietly() {
    let folder = tempfile::tempdir().unwrap();
    let (dump, trace) = (folder.path().join("core"), folder.path().join("trace"));
    let mut record = cudatrace();
    record.args(["record", "--fault-dump", "-o"]).arg(&trace).arg("--").arg(program()).arg("sound");
    // The stand-in writes no dump, so this one is dated for the run to come.
    fs::write(&dump, Core::of(0).bytes()).unwrap();
    let soon = SystemTime::now() + Duration::from_secs(30);
    fs::File::open(&dump).unwrap().set_modified(soon).unwrap();
    let done = finish(record.env("CUDA_COREDUMP_FILE", &dump), Duration::from_secs(60));
    assert!(done.status.success());
    for words in ["the GPU faulted and left", "WARNING: the GPU FAULTED", "`cudatrace why"] {
        assert!(done.stderr.contains(words), "{}", done.stderr);
    }
    ask("why", &trace).exits(1).says("do not trust");
}

#[test]
fn check_finds_a_replay_that_outlived_its_memory() {
    // The fourth kernel to run faults, as it would on a GPU.
    let run = Traced::new(program()).format(Format::Recording).arg("replay").env("STAND_IN_FAULT_AT", "4").run();
    ask("check", &run.trace).is_sure_of("freed_pointer", &[8]).says("replay 2");
}

#[test]
fn rejections_are_explained_from_what_the_driver_said() {
    for format in Format::STRUCTURED {
        let traced = Traced::new(program()).format(format).arg("large-block");
        let run = traced.run();
        ask("why", &run.trace).is_sure_of("rejected_launch", &[1]).says("2,048 threads where the limit is 1,024");
        let run = traced.env("STAND_IN_NO_CODE", "1").run();
        ask("why", &run.trace).is_sure_of("no_code", &[]).says("9.0; the image has compute_75");
    }
}

#[test]
fn a_kernel_that_never_ends_is_named_live_and_after_a_kill() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, copy) = (folder.path().join("trace"), folder.path().join("copy.ctrace"));
    let live = Live::with_marks("sound", "38", &trace);
    let page = path_in(&trace, "marks_file");
    ask("why", &trace).is_sure_of("unfinished", &[38]).says("still running, and in cuStreamSynchronize");

    // A copy has no lock on it, and must not cost the live process its page.
    fs::copy(fs::read_dir(&trace).unwrap().next().unwrap().unwrap().path(), &copy).unwrap();
    ask("why", &copy).says("still running");
    assert!(page.exists());

    drop(live);
    ask("why", &trace).is_sure_of("unfinished", &[38]).says("ended inside cuStreamSynchronize");
    assert!(!page.exists());
}

#[test]
fn record_keeps_how_its_command_ended_and_opens_with_why_s_answer() {
    let record = |script: &str, fault_at: &str| {
        let folder = tempfile::tempdir().unwrap();
        let mut record = cudatrace();
        record.args(["record", "-o"]).arg(folder.path()).env("STAND_IN_FAULT_AT", fault_at);
        let done = finish(record.args(["--", "sh", "-c", script]).arg(program()), Duration::from_secs(60));
        let answer = ask("why", folder.path());
        let opens_with_it = done.stderr.contains(answer.text.lines().next().unwrap());
        assert_eq!(opens_with_it, answer.code != 0, "{}", done.stderr);
        assert_eq!(done.stderr.contains("0 failed"), answer.code == 0, "{}", done.stderr);
        (done.status.code(), answer)
    };
    let (code, answer) = record("$0 sound", "0");
    assert_eq!((code, answer.says("the command exited with 0").code), (Some(0), 0));
    let (code, answer) = record("$0 sound; exit 7", "0");
    assert_eq!((code, answer.suspects("job_failed", &[]).says("exited with 7").code), (Some(7), 3));
    let (code, answer) = record("$0 sound; kill -9 $$", "0");
    assert_eq!((code, answer.suspects("job_failed", &[]).says("killed by SIGKILL").code), (Some(137), 3));
    // The program ignores the error.
    let (code, answer) = record("$0 freed", "38");
    assert_eq!((code, answer.says("launch #38").code), (Some(0), 1));
}

#[test]
fn a_live_job_that_is_moving_is_healthy() {
    let folder = tempfile::tempdir().unwrap();
    let live = Live::with_marks("endless", "0", folder.path());
    ask("why", folder.path()).exits(0).says("launches so far");
    drop(live);
    // Removes its page.
    command("why", folder.path());
}

#[test]
fn record_folds_the_marks_of_a_program_that_was_killed() {
    let folder = tempfile::tempdir().unwrap();
    let mut record = cudatrace();
    record.args(["record", "--marks", "-o"]).arg(folder.path()).env("STAND_IN_HANG_AT", "38");
    // The program is killed once it has spoken, by the shell that started it.
    let script = r#"sh -c 'echo $$; exec "$0" sound' "$0" | { read -r pid; read -r _; kill -9 "$pid"; }"#;
    record.args(["--", "sh", "-c", script]).arg(program());
    finish(&mut record, Duration::from_secs(60));
    assert!(!path_in(folder.path(), "marks_file").exists());
    ask("why", folder.path()).is_sure_of("unfinished", &[38]);
}
