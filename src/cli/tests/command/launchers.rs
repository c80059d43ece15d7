//! Jobs as launchers start them: whose rank is which, restarts, and ranks that left no trace.

use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::support::{Finished, json_lines, shim, succeed, without_settings};
use crate::{assert_has, cudatrace_in, done, names_in, saxpy};

/// A step with one task on each of two nodes.
const STEP: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=2";

struct Job(TempDir);

fn variables(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split_whitespace().map(|pair| pair.split_once('=').unwrap())
}

impl Job {
    fn new() -> Self {
        Self(tempdir().unwrap())
    }

    fn trace(&self) -> PathBuf {
        self.0.path().join("trace")
    }

    /// Runs a preloaded process to its end. All have one command line, whatever they launch.
    fn worker(&self, environment: &str, launches: usize) {
        let mut command = without_settings("sh");
        command.args(["-c", "printf %s \"$1\" | LD_PRELOAD=$2 exec $0"]).arg(crate::paced());
        command.arg(launches.to_string()).arg(shim());
        succeed(command.env("CUDATRACE_OUTPUT", self.trace()).envs(variables(environment)));
    }

    fn ask(&self, args: &[&str], status: i32) -> Finished {
        let ended = done(cudatrace_in(&self.0, args).arg("trace"));
        assert_eq!(ended.status.code(), Some(status), "{args:?}: {}{}", ended.stdout, ended.stderr);
        ended
    }

    fn groups(&self, flags: &[&str], status: i32) -> Value {
        let answer = self.ask(&[&["diff", "--ranks", "--json"], flags].concat(), status).stdout;
        let answer: Value = serde_json::from_str(&answer).unwrap();
        answer["groups"].as_array().unwrap().iter().map(|group| json!([group["ranks"], group["launches"]])).collect()
    }

    fn processes(&self, field: &str) -> Value {
        let lines = json_lines(&self.ask(&["show", "--json", "--run=all"], 0).stdout);
        let mut values = Vec::from_iter(lines.iter().filter(|it| it["type"] == "process").map(|it| it[field].clone()));
        values.sort_by_key(Value::to_string);
        values.into()
    }
}

#[test]
fn workers_with_only_a_local_rank_are_numbered_and_compared() {
    for (common, per_node) in [("WORLD_SIZE=4", "NODE_RANK"), ("WORLD_SIZE=4", "UNUSED"), ("", "UNUSED")] {
        let job = Job::new();
        for (node, local) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let own = format!("SLURM_PROCID={node} SLURM_LOCALID=0 {per_node}={node} LOCAL_RANK={local}");
            job.worker(&format!("{STEP} {common} {own}"), if (node, local) == (1, 1) { 3 } else { 5 });
        }
        assert_eq!(job.groups(&[], 1), json!([[[0, 1, 2], 5], [[3], 3]]), "{common} {per_node}");
    }
}

#[test]
fn nodes_that_were_started_by_hand_are_numbered_too() {
    let job = Job::new();
    for (node, local) in [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)] {
        job.worker(&format!("WORLD_SIZE=6 NODE_RANK={node} LOCAL_RANK={local}"), 2);
    }
    assert_eq!(job.groups(&[], 0), json!([[[0, 1, 2, 3, 4, 5], 2]]));
}

#[test]
fn a_first_worker_that_used_cuda_before_it_started_the_others_is_one_of_them() {
    let job = Job::new();
    for node in 0..2 {
        job.worker(&format!("{STEP} SLURM_PROCID={node}"), 5 - node);
        job.worker(&format!("{STEP} SLURM_PROCID={node} NODE_RANK={node} LOCAL_RANK=1 WORLD_SIZE=4"), 5);
    }
    assert_eq!(job.groups(&[], 1), json!([[[0, 1, 3], 5], [[2], 4]]));
}

#[test]
fn workers_that_nothing_tells_apart_are_not_dropped_in_silence() {
    let job = Job::new();
    for (node, launches) in [(0, 5), (0, 5), (1, 5)] {
        job.worker(&format!("{STEP} SLURM_PROCID={node}"), launches);
    }
    assert_has(&job.ask(&["diff", "--ranks"], 0).stdout, &["several processes launched as rank 0"]);
    job.worker(&format!("{STEP} SLURM_PROCID=1"), 3);
    assert_has(&job.ask(&["diff", "--ranks"], 3).stdout, &["Inconclusive: pid ", "shares rank 1", "3 launches"]);
}

/// Four ranks on two nodes make 9 launches, and then 5 after a restart that only the first node counted.
fn restarted(environment: &str) -> Job {
    let job = Job::new();
    for (launches, counts) in [(9, [0, 0]), (5, [1, 0])] {
        for rank in [2, 0, 3, 1] {
            let own = format!("RANK={rank} LOCAL_RANK={} TORCHELASTIC_RESTART_COUNT={}", rank % 2, counts[rank / 2]);
            let launches = launches - usize::from(launches == 5 && rank == 3);
            job.worker(
                &format!("{environment} TORCHELASTIC_RUN_ID=abc GROUP_WORLD_SIZE=2 WORLD_SIZE=4 {own}"),
                launches,
            );
        }
    }
    job
}

#[test]
fn a_restart_is_one_run_though_each_node_has_its_own_count() {
    let job = restarted("");
    assert_eq!(job.groups(&[], 1), json!([[[0, 1, 2], 5], [[3], 4]]));
    assert_eq!(job.groups(&["--run=torchrun-abc"], 0), json!([[[0, 1, 2, 3], 9]]));
    assert_has(&job.ask(&["report"], 0).stderr, &["the newest run, torchrun-abc-restart1"]);
}

#[test]
fn a_run_that_holds_a_restart_is_read_whole_but_only_its_last_workers_are_compared() {
    let job = restarted("CUDATRACE_RUN=mine");
    assert_eq!(job.groups(&[], 1), json!([[[0, 1, 2], 5], [[3], 4]]));
    assert_has(&job.ask(&["diff", "--ranks"], 1).stdout, &["restarted the workers 1 time"]);
    assert_has(&job.ask(&["report"], 0).stdout, &["55 launches", "8 processes"]);
}

#[test]
fn a_missing_top_rank_is_never_clean() {
    let launchers = [("RANK", "WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")];
    for (rank, size) in launchers.into_iter().chain([("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")]) {
        let job = Job::new();
        let start = |number| job.worker(&format!("SLURM_JOB_ID=7 SLURM_STEP_ID=0 {rank}={number} {size}=3"), 2);
        (0..2).for_each(start);
        assert_eq!(job.processes("world_size"), json!([3, 3]));
        for (verb, status) in [(&["diff", "--ranks"][..], 3), (&["why"], 3), (&["check"], 3), (&["report"], 0)] {
            assert_has(&job.ask(verb, status).stdout, &["no recording of rank 2"]);
        }
        job.ask(&["diff", "--ranks", "--rank=0,1"], 0);
        job.ask(&["diff", "--ranks", "--rank=0-2"], 3);
        let one_file = job.trace().join(&names_in(job.trace())[0]);
        succeed(cudatrace_in(&job.0, &["why"]).arg(one_file));
        start(2);
        job.ask(&["diff", "--ranks"], 0);
        job.ask(&["why"], 0);
    }
}

#[test]
fn record_keeps_the_run_name_that_it_is_given() {
    let job = Job::new();
    for environment in ["CUDATRACE_RUN=a/b", "CUDATRACE_RUN=a/b", &format!("CUDATRACE_RUN=c {STEP} SLURM_PROCID=0")] {
        let mut command = cudatrace_in(&job.0, &["record", "-o", "trace"]);
        let ended = done(command.envs(variables(environment)).arg(saxpy()).arg("2"));
        assert_has(&ended.stderr, &["2 launches", "of 1 process"]);
    }
    assert_eq!(job.processes("run"), json!(["a/b", "a/b", "c"]));
}
