//! Real programs under the real shim.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::diff;
use crate::support::{Build, json_lines, kit, shim, succeed, test_program, without_settings};

fn traced(program: impl AsRef<Path>, output: &Path) -> Command {
    let mut command = without_settings(program.as_ref());
    command.env("LD_PRELOAD", shim()).env("CUDATRACE_OUTPUT", output);
    command
}

/// The recording, and what the program printed.
fn record(program: &Path, args: &[&str]) -> (TempDir, String) {
    let folder = tempdir().unwrap();
    let printed = succeed(traced(program, folder.path()).args(args));
    (folder, printed)
}

fn planted() -> PathBuf {
    Build::on_driver("diff/planted.c").output("planted")
}

#[test]
fn a_thousand_planted_edits_are_found_and_no_others() {
    // A short step, a long one, and none.
    for period in ["15", "700", "50000"] {
        let (a, _) = record(&planted(), &["50000", period, "0"]);
        let (b, printed) = record(&planted(), &["50000", period, "1000"]);
        let answer = diff(&[a.path(), b.path()], &[]).exits(1);
        let mut found = Vec::new();
        for change in answer.json["changes"].as_array().unwrap() {
            let launches = change["launches"].as_array().unwrap();
            assert_eq!(change["count"], launches.len());
            found.extend(
                launches
                    .iter()
                    .map(|at| json!({"kind": change["kind"], "name": change["name"], "a": at["a"], "b": at["b"]})),
            );
        }
        let edits = json_lines(&printed);
        let invented: Vec<&Value> = found.iter().filter(|edit| !edits.contains(edit)).collect();
        let missed: Vec<&Value> = edits.iter().filter(|edit| !found.contains(edit)).collect();
        assert!(invented.is_empty() && missed.is_empty(), "period {period}: invented {invented:?}, missed {missed:?}");
        assert_eq!(found.len(), 1000);
    }
}

#[test]
fn the_same_kernels_in_an_unrelated_order_are_not_aligned() {
    let [a, b] = ["1", "2"].map(|seed| record(&planted(), &["1500", "1500", "0", seed]).0);
    diff(&[a.path(), b.path()], &[]).exits(1).says("too little in common");
}

#[test]
fn racing_threads_and_a_json_log_are_no_change() {
    let app = Build::on_driver("diff/threads.c").output("threads");
    let (a, _) = record(&app, &["0"]);
    let log = a.path().join("other.jsonl");
    succeed(traced(&app, &log).arg("1"));
    diff(&[a.path(), &log], &[])
        .exits(0)
        .says("No change in the kernels, dimensions and scalar arguments of 3,000 launches");
}

#[test]
fn a_rebuild_in_another_folder_is_no_change() {
    let [(here, a), (elsewhere, b)] = [(); 2].map(|()| {
        let folder = tempdir().unwrap();
        for file in ["separate.cu", "separate_other.cu", "witness.cuh"] {
            fs::copy(test_program("cuda").join(file), folder.path().join(file)).unwrap();
        }
        let mut nvcc = Command::new(kit("13").join("bin/nvcc"));
        nvcc.current_dir(&folder).args(["-cudart=shared", "-rdc=true", "separate.cu", "separate_other.cu"]);
        succeed(&mut nvcc);
        let log = folder.path().join("log.jsonl");
        succeed(traced(folder.path().join("a.out"), &log).env("LD_LIBRARY_PATH", kit("13").join("lib")));
        (folder, log)
    });
    let symbols = |log| -> Vec<Value> {
        json_lines(&fs::read_to_string(log).unwrap()).iter().map(|line| line["symbol"].clone()).collect()
    };
    assert_ne!(symbols(&a), symbols(&b), "{here:?} and {elsewhere:?} give the same symbols, which proves nothing");
    diff(&[&a, &b], &["--fail-on=any,code"]).exits(0).changes(&[]);
}

#[test]
fn new_code_under_an_old_name_is_found() {
    let [a, b] = ["-DORIGINAL", "-DREVISED"].map(|version| {
        let app = Build::nvcc("13").source("diff/revised.cu").args(["-cudart=shared", version]).output("revised");
        record(&app, &[]).0
    });
    let answer = diff(&[a.path(), b.path()], &[]).exits(1).says("shift: (8, 4) -> (8, 8)");
    answer.changes(&["layout shift 3", "registers scale 3", "code scale 3"]);
}

fn mpirun(job: &Path, flags: &[&str], args: &[&str]) -> Command {
    let mut command = without_settings(kit("mpi").join("bin/mpirun"));
    command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "4"]);
    // All ranks are local, so a machine without ssh will do.
    command.env("PRTE_MCA_plm_ssh_agent", "false").env("CUDATRACE_SHIM", shim());
    command.args([env!("CARGO_BIN_EXE_cudatrace"), "record"]).args(flags).arg("-o").arg(job).arg("--");
    command.arg(Build::on_driver("diff/rank.c").output("rank")).args(args);
    command
}

#[test]
fn healthy_ranks_under_mpirun_are_one_group() {
    let job = tempdir().unwrap();
    succeed(&mut mpirun(job.path(), &[], &["10"]));
    diff(&[job.path()], &["--ranks"]).exits(0).groups(json!([[0, 1, 2, 3]])).says("40 launches");
}

/// Ends mpirun, which ends its ranks, even if the test fails.
struct Job(std::process::Child);

impl Drop for Job {
    fn drop(&mut self) {
        // SAFETY: takes no pointer, and the child has not been waited for, so the pid is still its own.
        unsafe { libc::kill(self.0.id().cast_signed(), libc::SIGTERM) };
        let _ = self.0.wait();
    }
}

#[test]
fn the_rank_that_hung_a_job_under_mpirun_is_named_live_and_afterwards() {
    for (flags, step) in [(&[][..], 7), (&["--keep=1M"], 60_000)] {
        let (folder, launch) = (tempdir().unwrap(), 4 * step);
        let (job, printed) = (folder.path().join("job"), folder.path().join("printed"));
        let mut command = mpirun(&job, flags, &["100000", "2", &step.to_string()]);
        command.env("STAND_IN_HANG_AT", launch.to_string()).stdin(Stdio::null());
        let running = Job(command.stdout(fs::File::create(&printed).unwrap()).spawn().unwrap());

        let blocked = json!([{"ranks": [0, 1, 3], "state": "blocked", "call": "cuCtxSynchronize"}]);
        let is_hung = || {
            let waiting = || diff(&[&job], &["--ranks"]).json["groups"][0].take();
            let has_come = |group: Value| group["states"] == blocked && group["last_launches"][2]["id"] == launch;
            fs::read_to_string(&printed).unwrap().contains("strayed") && has_come(waiting())
        };
        let deadline = Instant::now() + Duration::from_secs(120);
        while !is_hung() {
            assert!(Instant::now() < deadline, "{}", diff(&[&job], &["--ranks"]).text);
            std::thread::sleep(Duration::from_millis(100));
        }
        let check = || {
            let answer = diff(&[&job], &["--ranks"]).exits(1).groups(json!([[0, 1, 3], [2]]));
            let answer = answer.says(&format!("differs at launch #{launch}")).says("blocked in cuCtxSynchronize");
            assert_eq!(answer.text.contains("--keep"), !flags.is_empty(), "{}", answer.text);
            answer.changes(&["differs checkpoint 1"])
        };
        check().says("running, in no CUDA call");
        drop(running);
        check();
    }
}
